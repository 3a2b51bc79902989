package lb

import (
	"fmt"
	"math/bits"
	"net"
	"net/netip"
	"slices"

	"neutrino/agent/gateway/election"
	"neutrino/agent/plan"
	"neutrino/agent/state"
	"neutrino/agent/tables"
	"neutrino/control/model"
	"neutrino/loader"
)

var algorithms = map[model.Algorithm]loader.Algorithm{
	model.RoundRobin: loader.AlgorithmRoundRobin, model.LeastConnections: loader.AlgorithmLeastConnections,
	model.SourceIP: loader.AlgorithmSourceIP, model.SourceIPPort: loader.AlgorithmSourceIPPort,
}

// schedules are by pool.
type schedules map[model.Number]*schedule

// planner makes one load balancer's entries.
type planner struct {
	topology
	balancer *model.LoadBalancer
	vip      loader.AddressKey
	// previous only spares it from filling again the Maglev tables that have not changed, and never alters the result.
	previous, next schedules
}

func planBalancer(draft plan.Draft, balancer *model.LoadBalancer, driver Driver, previous schedules) schedules {
	p := planner{topology: newTopology(draft), balancer: balancer, previous: previous, next: schedules{}}
	p.vip = p.putVIP()
	poolOf := driver.Route(p)
	for _, listener := range balancer.Listeners {
		p.listener(listener, poolOf(listener))
	}
	return p.next
}

func (p planner) putVIP() (key loader.AddressKey) {
	balancer, disabled := p.balancer, p.IsDisabled(p.View, model.AgentLB)
	network := p.Networks.Get(p.View, balancer.VIPNetworkID)
	if network == nil {
		p.Fail(fmt.Errorf("network %s %w", balancer.VIPNetworkID, plan.ErrNotFetched))
		return key
	}
	key = loader.NewAddressKey(network.VNI, balancer.VIP)
	var address loader.Address
	if network.Type.IsPhysical() {
		address = p.Frontend(network, key, loader.AddressVIP, plan.Candidates{Hosts: balancer.Hosts, Disabled: disabled})
	} else if port := p.Ports.Get(p.View, balancer.VIPPortID); port == nil {
		p.Fail(fmt.Errorf("port %s %w", balancer.VIPPortID, plan.ErrNotFetched))
	} else {
		address.Mac = loader.MACOf(port.MAC)
		tables.Endpoints.Put(p.Entries, loader.NewEndpointKey(network.VNI, port.MAC), loader.Endpoint{Kind: loader.EndpointFrontend})
		role := p.edgesOfPrefix(key, network)
		address.NextEdge, address.OtherEdges = role.NextEdge, role.OtherEdges
	}
	address.Kind, address.Number, address.Inside = loader.AddressVIP, balancer.Number, key
	address.Project = loader.ProjectDigest(balancer.ProjectID)
	address.Router = p.routingTable(balancer, network, network.SubnetWith(balancer.VIP))
	address.Qos = p.putQoS(network, address)
	tables.Addresses.Put(p.Entries, key, address)
	tables.Tallies.Put(p.Entries, balancer.Number, loader.Present{})
	p.putGroups(key)
	return key
}

// edgesOfPrefix is for a VIP in a scoped prefix. Its router's gateway hosts pick the members for outside clients, so each must know the others' choices.
func (p planner) edgesOfPrefix(vip loader.AddressKey, network *model.Network) state.GatewayRole {
	for _, id := range network.RouterIDs {
		router := p.Routers.Get(p.View, id)
		if router == nil || !slices.ContainsFunc(router.ScopedPrefixes, func(prefix netip.Prefix) bool { return prefix.Contains(p.balancer.VIP) }) {
			continue
		}
		if outside := p.Networks.Get(p.View, router.Gateway.NetworkID); outside != nil && outside.Type.IsPhysical() {
			return p.Gateway(outside, election.Group{Key: vip, Kind: loader.AddressVIP}, plan.Candidates{Hosts: router.GatewayHosts})
		}
	}
	return state.GatewayRole{}
}

// placedPool is zero for a listener that has no pool.
type placedPool struct {
	*model.Pool
	members []placedMember
}

// pool plans one whose members the programs pick.
func (p planner) pool(pool *model.Pool) placedPool {
	if _, known := algorithms[pool.Algorithm]; !known {
		p.Fail(fmt.Errorf("pool %s has the unknown algorithm %q: upgrade this agent", pool.ID, pool.Algorithm))
	}
	members := p.place(p.balancer, pool)
	p.planChecks(pool, members)
	return p.putMembers(pool, members)
}

func (p planner) inService(pool *model.Pool, member placedMember) bool {
	return p.balancer.AdminStateUp && pool.AdminStateUp && member.AdminStateUp && !member.astray
}

func (p planner) planChecks(pool *model.Pool, members []placedMember) {
	for _, member := range members {
		if !p.inService(pool, member) {
			continue
		}
		if p.admitProbes(pool, member); pool.Monitor != nil {
			p.checks(p.balancer, member) // The plan holds the election, which needsOf reads.
		}
	}
}

// putMembers keeps the flow count of what is disabled, which open flows may still lower.
func (p planner) putMembers(pool *model.Pool, members []placedMember) placedPool {
	tables.Tallies.Put(p.Entries, pool.Number, loader.Present{})
	for _, member := range members {
		tables.Tallies.Put(p.Entries, member.Number, loader.Present{})
		if !p.inService(pool, member) {
			continue
		}
		if member.entry.Vip = p.vip.VIPNumber(); member.port != nil && !member.entry.Relayed && member.entry.State != loader.MemberDown {
			member.entry.PortNumber = member.port.Number
			tables.Places.Put(p.Entries, member.port.Number, member.entry.Place)
		}
		tables.Members.Put(p.Entries, member.Number, member.entry)
		if member.entry.Place.Ifindex == 0 || member.entry.Relayed {
			continue
		}
		key := loader.PortMembersKey{Pool: pool.Number, Port: member.port.Number}
		shared := tables.PortMembers.Rows(p.Entries)[key]
		if int(shared.Count) == len(shared.Members) {
			p.Fail(fmt.Errorf("pool %s has more than %d members on port %s: remove some", pool.ID, shared.Count, member.port.ID))
			continue
		}
		shared.Members[shared.Count] = member.Number
		if member.entry.State == loader.MemberAccepting {
			shared.Weights[shared.Count] = member.entry.Weight
		}
		shared.Count++
		tables.PortMembers.Put(p.Entries, key, shared)
	}
	return placedPool{pool, members}
}

func (p planner) listener(listener model.Listener, pool placedPool) {
	tables.Tallies.Put(p.Entries, listener.Number, loader.Present{})
	p.count(listener, pool.members)
	network := p.Networks.Get(p.View, p.balancer.VIPNetworkID)
	if !p.balancer.AdminStateUp || !listener.AdminStateUp || network != nil && !network.AdminStateUp {
		return
	}
	service := loader.Service{
		Listener: listener.Number, ConnectionLimit: loader.NoConnectionLimit,
		Restricted: len(listener.AllowedCIDRs) > 0, Filtered: len(p.balancer.SecurityGroupIDs) > 0,
		IdleSeconds: listener.IdleSeconds, OpeningSeconds: listener.OpeningSeconds,
	}
	if longest := max(listener.IdleSeconds, listener.OpeningSeconds); longest > 0 {
		const sweepSeconds = 5
		service.TimeoutBits = uint8(bits.Len32(longest + sweepSeconds))
	}
	if listener.ConnectionLimit >= 0 {
		service.ConnectionLimit = uint32(min(int64(listener.ConnectionLimit), loader.NoConnectionLimit))
	}
	for _, prefix := range listener.AllowedCIDRs {
		tables.PrefixSets.Put(p.Entries, loader.NewPrefixKey(listener.Number, prefix), true)
	}
	if pool.Pool != nil && pool.AdminStateUp {
		schedule := p.schedule(pool)
		service.Pool, service.Algorithm = pool.Number, schedule.recipe.algorithm
		service.ScheduleVersion, service.Slots = schedule.version, uint32(len(schedule.slots))
		if persistence := pool.Persistence; persistence != nil {
			service.PersistenceSeconds = uint32(persistence.TimeoutSeconds)
			service.PersistenceMask = clientMask(p.balancer.VIP, persistence.PrefixBits)
		}
	}
	tables.Services.Put(p.Entries, loader.ServiceKey{Vni: p.vip.Vni, Address: p.vip.Ip, Port: listener.Port, Protocol: listener.IPProtocol}, service)
}

// clientMask keeps the first bits of an address of the VIP's family, as the tables store it.
func clientMask(vip netip.Addr, bits int) (mask loader.IP) {
	copy(mask.Bytes[:], net.CIDRMask(128-vip.BitLen()+min(bits, vip.BitLen()), 128))
	return mask
}

// schedule writes the pool's schedule, once however many listeners share it.
func (p planner) schedule(pool placedPool) *schedule {
	if written := p.next[pool.Number]; written != nil {
		return written
	}
	wanted := recipe{algorithm: algorithms[pool.Algorithm], tableSize: tableSize(pool.Members)}
	for _, member := range pool.members {
		if member.entry.State == loader.MemberAccepting {
			wanted.candidates = append(wanted.candidates, candidate{member.Number, netip.AddrPortFrom(member.Address, member.Port), member.Weight})
		}
	}
	s := p.previous[pool.Number]
	if s == nil || !s.recipe.equal(wanted) {
		s = newSchedule(wanted)
	}
	p.next[pool.Number] = s
	key := loader.ScheduleKey{Pool: pool.Number, Version: s.version}
	for slots := range slices.Chunk(s.slots, loader.SlotsPerPage) {
		var page loader.SchedulePage
		copy(page.Members[:], slots)
		tables.Schedules.Put(p.Entries, key, page)
		key.Page++
	}
	return s
}
