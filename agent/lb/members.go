package lb

import (
	"fmt"
	"net/netip"
	"slices"

	"neutrino/agent/plan"
	"neutrino/agent/state"
	"neutrino/control/model"
	"neutrino/loader"
)

// topology reads the replica for one plan.
type topology struct {
	plan.Draft
	// routers remembers routerOn's answer for each subnet.
	routers map[string]*model.Router
}

func newTopology(draft plan.Draft) topology {
	return topology{draft, map[string]*model.Router{}}
}

// routerOn returns the router that holds the subnet's gateway address, else any on the subnet, else nil.
func (t topology) routerOn(network *model.Network, subnetID string) *model.Router {
	found, known := t.routers[subnetID]
	if known {
		return found
	}
	var gateway model.FixedIP
	for _, subnet := range network.Subnets {
		if subnet.ID == subnetID {
			gateway = model.FixedIP{SubnetID: subnetID, Address: subnet.GatewayIP}
		}
	}
	for _, id := range slices.Sorted(slices.Values(network.RouterIDs)) {
		router := t.Routers.Get(t.View, id)
		if router == nil || !router.AdminStateUp {
			continue
		}
		for _, port := range router.Interfaces {
			onSubnet := port.FixedIPs.On(subnetID).IsValid()
			if port.AdminStateUp && onSubnet && (found == nil || slices.Contains(port.FixedIPs, gateway)) {
				found = router
			}
		}
	}
	t.routers[subnetID] = found
	return found
}

// routingTable is the one that an address on the subnet sends by.
func (t topology) routingTable(network *model.Network, subnetID string) model.Number {
	if router := t.routerOn(network, subnetID); router != nil {
		return router.Number
	}
	return network.Number
}

func subnetWith(network *model.Network, address netip.Addr) (id string) {
	for _, subnet := range network.Subnets {
		if subnet.CIDR.Contains(address) {
			return subnet.ID
		}
	}
	return ""
}

// portOf returns the port that has the member's address, or nil if it is not Neutrino's.
func (t topology) portOf(network *model.Network, member *model.Member) *model.Port {
	networkIDs := []string{network.ID}
	if subnetWith(network, member.Address) == "" {
		if router := t.routerOn(network, member.SubnetID); router != nil {
			for _, port := range router.Interfaces {
				// The router may be on only some of a network's subnets.
				other := t.Networks.Get(t.View, port.NetworkID)
				if port.AdminStateUp && other != nil && port.FixedIPs.On(subnetWith(other, member.Address)).IsValid() {
					networkIDs = append(networkIDs, other.ID)
				}
			}
		}
	}
	for _, networkID := range networkIDs {
		if ids := t.AddressPorts.Get(t.View, state.AddressID(networkID, member.Address)); len(ids) > 0 {
			return t.Ports.Get(t.View, ids[0])
		}
	}
	return nil
}

// beyondSNAT reports whether a relayed member could be reached only through its router's SNAT.
func (t topology) beyondSNAT(member *model.Member) bool {
	network := t.Networks.Get(t.View, member.NetworkID)
	if network == nil || !member.Address.Is4() || subnetWith(network, member.Address) != "" {
		return false
	}
	router := t.routerOn(network, member.SubnetID)
	if router == nil || router.Gateway == nil || !router.EnableSNAT {
		return false
	}
	nextHop, longest := member.Address, -1
	for _, route := range router.Routes {
		if route.Destination.Contains(member.Address) && route.Destination.Bits() > longest {
			nextHop, longest = route.NextHop, route.Destination.Bits()
		}
	}
	return !slices.ContainsFunc(router.Interfaces, func(port model.RouterInterface) bool {
		// A network that has yet to arrive may well hold the address.
		inside := t.Networks.Get(t.View, port.NetworkID)
		return inside == nil || subnetWith(inside, member.Address) != "" || subnetWith(inside, nextHop) != ""
	})
}

// probePort returns the host's probe port on the subnet, or nil.
func (t topology) probePort(host, subnetID string) *model.Port {
	if ids := t.ProbePorts.Get(t.View, state.ProbeID(host, subnetID)); len(ids) > 0 {
		return t.Ports.Get(t.View, ids[0])
	}
	return nil
}

// leader is the host that checks most members, relays to those outside, and reports.
func leader(balancer *model.LoadBalancer) string {
	if len(balancer.Hosts) == 0 {
		return ""
	}
	return balancer.Hosts[0]
}

type placedMember struct {
	*model.Member
	entry loader.Member
	// port is the member's own or, if it is relayed, the probe port. It may be nil.
	port *model.Port
}

// place works out where each of the pool's members is, and whether it takes connections.
func (t topology) place(balancer *model.LoadBalancer, pool *model.Pool) []placedMember {
	members, primaries := make([]placedMember, len(pool.Members)), false
	for i := range pool.Members {
		member := &pool.Members[i]
		if member.Address.Is4() != balancer.VIP.Is4() {
			t.Fail(fmt.Errorf("member %s is not of the VIP's IP version: remove it", member.ID))
		}
		var reachable bool
		members[i], reachable = t.locate(balancer, member)
		entry := &members[i].entry
		entry.Pool = pool.Number
		switch {
		case !reachable || !member.AdminStateUp || pool.Monitor != nil && t.health(member) == model.StatusError:
			entry.State = loader.MemberDown
		case member.Weight <= 0:
			entry.State = loader.MemberDraining
		default:
			entry.State, primaries = loader.MemberAccepting, primaries || !member.Backup
		}
	}
	for i, member := range members {
		if primaries && member.Backup && member.entry.State == loader.MemberAccepting {
			members[i].entry.State = loader.MemberDraining
		}
	}
	return members
}

func (t topology) locate(balancer *model.LoadBalancer, member *model.Member) (placed placedMember, reachable bool) {
	placed = placedMember{Member: member, entry: loader.Member{
		Address: loader.IPOf(member.Address), Port: member.Port, Weight: uint16(member.Weight),
	}}
	network := t.Networks.Get(t.View, member.NetworkID)
	if network == nil {
		return placed, false
	}
	if placed.port = t.portOf(network, member); placed.port == nil {
		placed.entry.Relayed, placed.entry.RelayRouter = true, t.routingTable(network, member.SubnetID)
		if placed.port = t.probePort(leader(balancer), member.SubnetID); placed.port == nil || t.beyondSNAT(member) {
			return placed, false
		}
		placed.entry.RelaySource = loader.IPOf(placed.port.FixedIPs.On(member.SubnetID))
	}
	placed.entry.Place, reachable = t.Place(t.View, placed.port)
	// A port in ERROR keeps what is still allowed, and so may well be serving.
	return placed, reachable && placed.port.Status != model.StatusDown
}

func (t topology) health(member *model.Member) model.Status {
	if own := t.Health.Get(t.View, member.ID); own != nil {
		return *own
	}
	return member.Health
}
