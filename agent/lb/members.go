package lb

import (
	"cmp"
	"fmt"

	"neutrino/agent/plan"
	"neutrino/agent/state"
	"neutrino/control/model"
	"neutrino/loader"
)

// topology reads the replica for one plan.
type topology struct {
	plan.Draft
	// ways are by project.
	ways map[string]model.Ways
}

func newTopology(draft plan.Draft) topology {
	return topology{draft, map[string]model.Ways{}}
}

func (t topology) waysOf(balancer *model.LoadBalancer) model.Ways {
	if _, known := t.ways[balancer.ProjectID]; !known {
		t.ways[balancer.ProjectID] = model.NewWays(state.Topology{Replica: t.Replica, View: t.View}, balancer.ProjectID)
	}
	return t.ways[balancer.ProjectID]
}

// routingTable is the one that the load balancer sends by from the subnet, which may be nil.
func (t topology) routingTable(balancer *model.LoadBalancer, network *model.Network, subnet *model.Subnet) model.Number {
	if subnet != nil {
		if router := t.waysOf(balancer).RouterOn(network, subnet.ID); router != nil {
			return router.Number
		}
	}
	return network.Number
}

// probePort returns the host's probe port on the subnet, or nil.
func (t topology) probePort(host, subnetID string) *model.Port {
	if ids := t.ProbePorts.Get(t.View, state.ProbeID(host, subnetID)); len(ids) > 0 {
		return t.Ports.Get(t.View, ids[0])
	}
	return nil
}

type placedMember struct {
	*model.Member
	entry loader.Member
	// port is the member's own or, if it is relayed, the probe port. It may be nil.
	port *model.Port
	// served and probed are where its traffic and its health checks come to.
	served, probed model.End
	// astray means that one of those is not its project's to use. It is then neither probed nor relayed to.
	astray bool
	// lacksRelay means that it is relayed by a probe port that is not up.
	lacksRelay bool
}

// place works out where each of the pool's members is, and whether it takes connections.
func (t topology) place(balancer *model.LoadBalancer, pool *model.Pool) []placedMember {
	members, primaries := make([]placedMember, len(pool.Members)), false
	for i := range pool.Members {
		member := &pool.Members[i]
		if pool.Backend == nil && member.Address.Is4() != balancer.VIP.Is4() {
			t.Fail(fmt.Errorf("member %s is not of the VIP's IP version: remove it", member.ID))
		}
		var reachable bool
		members[i], reachable = t.locate(balancer, pool, member)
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

func (t topology) locate(balancer *model.LoadBalancer, pool *model.Pool, member *model.Member) (placed placedMember, reachable bool) {
	placed = placedMember{Member: member, entry: loader.Member{
		Address: loader.IPOf(member.Address), Port: member.Port, Weight: uint16(member.Weight),
	}}
	network := t.Networks.Get(t.View, member.NetworkID)
	if network == nil {
		return placed, false
	}
	ways := t.waysOf(balancer)
	placed.served, placed.probed = ways.Member(network, member), ways.Probe(network, member)
	placed.astray = !placed.served.IsFor(balancer.ProjectID, member.Owners) || !placed.probed.IsFor(balancer.ProjectID, member.Owners)
	if placed.astray {
		return placed, false
	}
	if front := t.Networks.Get(t.View, balancer.VIPNetworkID); front != nil && front.Type.IsPhysical() && front.ID != network.ID {
		placed.entry.InsideRouter = t.routingTable(balancer, network, network.Subnet(member.SubnetID))
	}
	if port := placed.served.Port; port != nil && !t.onlyReserves(port, member) {
		placed.port = port
		placed.entry.Place, reachable = t.placeOf(port)
	}
	switch {
	case pool.Backend != nil && (placed.port == nil || placed.port.DeviceOwner == model.OwnerVIP):
		placed.port = nil
		return placed, true
	case pool.Backend != nil || placed.port != nil && balancer.Provider != model.ProviderHAProxy:
		return placed, reachable
	}
	// Under haproxy all the rest is relayed, so that every member sees an address of its own subnet.
	serves := placed.port == nil || reachable
	placed.entry.Place = loader.Place{}
	placed.entry.Relayed, placed.entry.RelayRouter = true, t.routingTable(balancer, network, network.Subnet(member.SubnetID))
	if placed.port = t.relayPort(balancer, member); placed.port == nil {
		placed.lacksRelay = true
		return placed, false
	}
	placed.entry.Place, reachable = t.placeOf(placed.port)
	if own := t.probePort(t.Self, member.SubnetID); own != nil {
		place, _ := t.placeOf(own)
		placed.entry.RelayIfindex, placed.entry.RelaySource = place.Ifindex, loader.IPOf(own.FixedIPs.On(member.SubnetID))
		placed.entry.NextRelay = t.nextRelay(balancer, member, placed.port.Host)
	}
	placed.lacksRelay = !reachable
	return placed, reachable && serves
}

func (t topology) placeOf(port *model.Port) (place loader.Place, reachable bool) {
	place, reachable = t.Place(t.View, port)
	// A port in ERROR keeps what is still allowed, and so may well be serving.
	return place, reachable && port.Status != model.StatusDown
}

// onlyReserves reports whether the port is unbound, and others share the member's address as a pair, as with keepalived.
func (t topology) onlyReserves(port *model.Port, member *model.Member) bool {
	return port.Host == "" && port.DeviceOwner != model.OwnerVIP &&
		len(t.PairPorts.Get(t.View, state.AddressID(port.NetworkID, member.Address))) > 0
}

// health is this host's own verdict, or else the checking host's, or else the server's.
func (t topology) health(member *model.Member) model.Status {
	return *cmp.Or(t.Health.Get(t.View, member.ID), t.HeardHealth.Get(t.View, member.ID), &member.Health)
}
