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
	ways := t.waysOf(balancer)
	placed.served, placed.probed = ways.Member(network, member), ways.Probe(network, member)
	placed.astray = !placed.served.IsFor(balancer.ProjectID, member.Owners) || !placed.probed.IsFor(balancer.ProjectID, member.Owners)
	if placed.astray {
		return placed, false
	}
	if front := t.Networks.Get(t.View, balancer.VIPNetworkID); front != nil && front.Type.IsPhysical() && front.ID != network.ID {
		placed.entry.InsideRouter = t.routingTable(balancer, network, network.Subnet(member.SubnetID))
	}
	if placed.port = placed.served.Port; placed.port == nil || t.onlyReserves(placed.port, member) {
		placed.entry.Relayed, placed.entry.RelayRouter = true, t.routingTable(balancer, network, network.Subnet(member.SubnetID))
		if placed.port = t.relayPort(balancer, member); placed.port == nil {
			return placed, false
		}
		placed.entry.RelaySource = loader.IPOf(placed.port.FixedIPs.On(member.SubnetID))
	}
	placed.entry.Place, reachable = t.Place(t.View, placed.port)
	// A port in ERROR keeps what is still allowed, and so may well be serving.
	return placed, reachable && placed.port.Status != model.StatusDown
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
