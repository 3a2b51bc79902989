package core

import (
	"fmt"
	"maps"
	"slices"

	"neutrino/control/model"
	"neutrino/control/rpc"
)

// UpdateHAStates records which of its routers, or load balancers, a host is
// active for. Hosts decide that among themselves, so the server only keeps the record.
func UpdateHAStates(tx *Tx, agentType model.AgentType, host string, states rpc.HAStates) error {
	if len(states) > rpc.MaxBatch {
		return fmt.Errorf("the report has %d states and the limit is %d: split it", len(states), rpc.MaxBatch)
	}
	table := placementsOf(agentType)
	work, err := table.GetMany(tx, slices.Sorted(maps.Keys(states)))
	if err != nil {
		return err
	}
	reporter, err := hosts.Maybe(tx, host)
	if err != nil {
		return err
	}
	var handedOver []*placement
	for _, p := range work {
		state := states[p.ID]
		if state != rpc.HAActive && state != rpc.HAStandby {
			return fmt.Errorf("the state %.40q is neither %s nor %s", state, rpc.HAActive, rpc.HAStandby)
		}
		leaver := p.Leaver
		if !p.noteState(host, state, reporter != nil && p.isRoutedBy(reporter.RoutedNetworks)) {
			continue
		} else if err := tx.NeedWrite(); err != nil {
			return err
		}
		if leaver != "" {
			handedOver = append(handedOver, p)
		}
		if err := table.Put(tx, p); err != nil {
			return err
		}
	}
	if len(handedOver) == 0 {
		return nil
	}
	return reviewAtOnce(tx, agentType, handedOver)
}

// noteState reports whether the placement has changed. A host that routes takes over from no other,
// so its place among the active means nothing, and dismissLeaver decides when a leaver may go.
func (p *placement) noteState(host string, state rpc.HAState, routes bool) bool {
	isActive := state == rpc.HAActive && slices.Contains(p.Hosts, host)
	if routes && isActive == slices.Contains(p.Active, host) {
		return false
	}
	active := slices.DeleteFunc(slices.Clone(p.Active), func(other string) bool { return other == host || !slices.Contains(p.Hosts, other) })
	leaver := p.Leaver
	if isActive {
		if active = append(active, host); host != leaver && !routes {
			leaver = ""
		}
	}
	changed := !slices.Equal(active, p.Active) || leaver != p.Leaver
	p.Active, p.Leaver = active, leaver
	return changed
}

// activeHosts are the live hosts that have said that they are active: all that route, and the latest of
// those that bridge. A dead host cannot report that it no longer is.
func (p *placement) activeHosts(among fleet) (active []string) {
	bridged := false
	for _, host := range slices.Backward(p.Active) {
		c := among[host]
		if !slices.Contains(p.Hosts, host) || c.fitness != usable && c.fitness != leaving && host != p.Leaver {
			continue
		}
		if routes := p.isRoutedBy(c.routedNetworks); routes || !bridged {
			active, bridged = append(active, host), bridged || !routes
		}
	}
	return active
}
