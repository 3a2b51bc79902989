package state

import "neutrino/loader"

// GatewayRole is the result of one gateway group's election.
type GatewayRole struct {
	// Active is a host's number. While no host is able, it is the last that was, or else the first of the list.
	Active uint16
	// Announce is true on the active host or, on a routed network, on each fit one. Forward lasts a moment longer.
	Announce, Forward bool
	// OtherEdges counts the other hosts to which a routed fabric may deal a VIP's packets. NextEdge is the one after this host.
	OtherEdges uint8
	NextEdge   uint16
}

func roleRef(group loader.AddressKey) Ref {
	return Ref{Kind: "gateway role", ID: NeighborID(group)}
}

// GatewayRole is zero for a group that no plan has asked for.
func (r *Replica) GatewayRole(view *View, group loader.AddressKey) GatewayRole {
	view.note(roleRef(group))
	return r.roles[group]
}

// SetGatewayRole reports whether the role has changed. Only the plan that asked for the group reads it, and the caller makes that again.
func (r *Replica) SetGatewayRole(group loader.AddressKey, role GatewayRole) (changed bool) {
	changed = r.roles[group] != role
	if r.roles[group] = role; role == (GatewayRole{}) {
		delete(r.roles, group)
		// While a floating IP moves, its new port's plan may have lost the group to the old one's, and must ask again.
		if changed {
			r.changed.note(roleRef(group))
		}
	}
	return changed
}

// GatewayMoved takes the result of a failover, and has the group's plan made again.
func (r *Replica) GatewayMoved(group loader.AddressKey, role GatewayRole) {
	if _, wanted := r.roles[group]; wanted {
		r.roles[group] = role
		r.changed.note(roleRef(group))
	}
}
