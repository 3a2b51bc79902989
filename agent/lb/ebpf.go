package lb

import (
	"cmp"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"

	"neutrino/agent/apply"
	"neutrino/agent/manager"
	"neutrino/agent/state"
	"neutrino/control/model"
	"neutrino/loader"
)

var algorithms = map[model.Algorithm]loader.Algorithm{
	model.RoundRobin: loader.AlgorithmRoundRobin, model.LeastConnections: loader.AlgorithmLeastConnections,
	model.SourceIP: loader.AlgorithmSourceIP, model.SourceIPPort: loader.AlgorithmSourceIPPort,
}

// ebpfDriver balances in the dataplane, on every host that can reach the VIP or holds a member.
type ebpfDriver struct {
	replica  *state.Replica
	reports  manager.Reports
	deployed map[string]*deployment
}

// deployment is what is remembered of a load balancer's last plan.
type deployment struct {
	// schedules, by pool, spare a replan from filling again the tables that have not changed.
	schedules map[model.Number]*schedule
	listeners []countedListener
}

func newEBPFDriver(env manager.Env) *ebpfDriver {
	return &ebpfDriver{env.Replica, env.Reports, map[string]*deployment{}}
}

func (d *ebpfDriver) Name() string { return model.ProviderEBPF }

func (d *ebpfDriver) Undeploy(id string) { delete(d.deployed, id) }

func (d *ebpfDriver) RemoveOrphans(known func(id string) bool) {
	maps.DeleteFunc(d.deployed, func(id string, _ *deployment) bool { return !known(id) })
}

// plan is one Deploy in progress.
type plan struct {
	topology
	balancer       *model.LoadBalancer
	disabled       bool
	entries        *apply.Entries
	previous, next *deployment
}

func (d *ebpfDriver) Deploy(view *state.View, balancer *model.LoadBalancer, disabled bool) (*apply.Entries, error) {
	p := plan{
		topology: newTopology(d.replica, view), balancer: balancer, disabled: disabled, entries: &apply.Entries{},
		previous: cmp.Or(d.deployed[balancer.ID], &deployment{}), next: &deployment{schedules: map[model.Number]*schedule{}},
	}
	vip, err := p.vip()
	if err != nil {
		return nil, err
	}
	pools := map[string]placedPool{}
	for i := range balancer.Pools {
		if pools[balancer.Pools[i].ID], err = p.pool(&balancer.Pools[i]); err != nil {
			return nil, err
		}
	}
	for _, listener := range balancer.Listeners {
		p.listener(vip, listener, pools[listener.PoolID])
	}
	d.deployed[balancer.ID] = p.next
	return p.entries, nil
}

func (p plan) vip() (key loader.AddressKey, err error) {
	balancer := p.balancer
	network := p.Networks.Get(p.view, balancer.VIPNetworkID)
	if network == nil {
		return key, fmt.Errorf("network %s %w", balancer.VIPNetworkID, state.ErrNotFetched)
	}
	key = loader.NewAddressKey(network.VNI, balancer.VIP)
	var address loader.Address
	if network.Type.IsPhysical() {
		if address, err = p.Front(p.view, network, key, loader.AddressVIP, state.Candidates{Hosts: balancer.Hosts, Disabled: p.disabled}); err != nil {
			return key, err
		}
	} else {
		port := p.Ports.Get(p.view, balancer.VIPPortID)
		if port == nil {
			return key, fmt.Errorf("port %s %w", balancer.VIPPortID, state.ErrNotFetched)
		}
		address.Mac = loader.MACOf(port.MAC)
		p.entries.Endpoints.Put(loader.NewEndpointKey(network.VNI, port.MAC), loader.Endpoint{Kind: loader.EndpointFront})
	}
	address.Kind, address.Number, address.Inside = loader.AddressVIP, balancer.Number, key
	address.Router = p.routingTable(network, subnetWith(network, balancer.VIP))
	p.entries.Addresses.Put(key, address)
	return key, nil
}

// placedPool is zero for a listener that has no pool.
type placedPool struct {
	*model.Pool
	members []placedMember
}

// pool writes the members. What is disabled keeps its tally, which flows may still count against.
func (p plan) pool(pool *model.Pool) (placedPool, error) {
	if _, known := algorithms[pool.Algorithm]; !known {
		return placedPool{}, fmt.Errorf("pool %s has the unknown algorithm %q: upgrade this agent", pool.ID, pool.Algorithm)
	}
	members, err := p.place(p.balancer, pool)
	if err != nil {
		return placedPool{}, err
	}
	p.entries.Tallies.Put(pool.Number, loader.Present{})
	for _, member := range members {
		p.entries.Tallies.Put(member.Number, loader.Present{})
		if !p.balancer.AdminStateUp || !pool.AdminStateUp || !member.AdminStateUp {
			continue
		}
		p.entries.Members.Put(member.Number, member.entry)
		if member.entry.Place.Ifindex == 0 || member.entry.Relayed {
			continue
		}
		key := loader.PortMembersKey{Pool: pool.Number, Port: member.port.Number}
		shared := p.entries.PortMembers[key]
		if int(shared.Count) == len(shared.Members) {
			return placedPool{}, fmt.Errorf("pool %s has more than %d members on port %s: remove some", pool.ID, shared.Count, member.port.ID)
		}
		shared.Members[shared.Count] = member.Number
		if member.entry.State == loader.MemberAccepting {
			shared.Weights[shared.Count] = member.entry.Weight
		}
		shared.Count++
		p.entries.PortMembers.Put(key, shared)
	}
	return placedPool{pool, members}, nil
}

func (p plan) listener(vip loader.AddressKey, listener model.Listener, pool placedPool) {
	p.entries.Tallies.Put(listener.Number, loader.Present{})
	p.count(listener, pool.members)
	if !p.balancer.AdminStateUp || !listener.AdminStateUp {
		return
	}
	service := loader.Service{Listener: listener.Number, ConnectionLimit: loader.NoConnectionLimit, Restricted: len(listener.AllowedCIDRs) > 0}
	if listener.ConnectionLimit >= 0 {
		service.ConnectionLimit = uint32(min(int64(listener.ConnectionLimit), loader.NoConnectionLimit))
	}
	for _, prefix := range listener.AllowedCIDRs {
		p.entries.PrefixSets.Put(loader.NewPrefixKey(listener.Number, prefix), true)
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
	p.entries.Services.Put(loader.ServiceKey{Vni: vip.Vni, Address: vip.Ip, Port: listener.Port, Protocol: listener.IPProtocol}, service)
}

// clientMask keeps the first bits of an address of the VIP's family, as the tables store it.
func clientMask(vip netip.Addr, bits int) (mask loader.IP) {
	copy(mask.Bytes[:], net.CIDRMask(128-vip.BitLen()+min(bits, vip.BitLen()), 128))
	return mask
}

// schedule writes the pool's schedule, once however many listeners share it.
func (p plan) schedule(pool placedPool) *schedule {
	if written := p.next.schedules[pool.Number]; written != nil {
		return written
	}
	wanted := recipe{algorithm: algorithms[pool.Algorithm], tableSize: tableSize(pool.Members)}
	for _, member := range pool.members {
		if member.entry.State == loader.MemberAccepting {
			wanted.candidates = append(wanted.candidates, candidate{member.Number, netip.AddrPortFrom(member.Address, member.Port), member.Weight})
		}
	}
	s := p.previous.schedules[pool.Number]
	if s == nil || !s.recipe.equal(wanted) {
		s = newSchedule(wanted)
	}
	p.next.schedules[pool.Number] = s
	key := loader.ScheduleKey{Pool: pool.Number, Version: s.version}
	for slots := range slices.Chunk(s.slots, loader.SlotsPerPage) {
		var page loader.SchedulePage
		copy(page.Members[:], slots)
		p.entries.Schedules.Put(key, page)
		key.Page++
	}
	return s
}
