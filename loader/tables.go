package loader

import "github.com/cilium/ebpf"

// Tables are the maps that say how packets should go. Only the agent writes them.
type Tables struct {
	Settings    Table[uint32, Settings]
	Hosts       Table[uint32, Host]
	Peers       Table[IP, uint32]
	Segments    Table[SegmentKey, Segment]
	Legs        Table[uint32, uint32]
	Networks    Table[uint32, Network]
	LocalVLANs  Table[uint32, uint32]
	FloodLists  Table[uint32, FloodList]
	Ports       Table[uint32, Port]
	Endpoints   Table[EndpointKey, Endpoint]
	Addresses   Table[AddressKey, Address]
	Sources     Table[SourceKey, bool]
	PrefixSets  Table[PrefixKey, bool]
	RuleSets    Table[RuleSetKey, RuleSet]
	Matches     Table[MatchKey, RuleBits]
	Rules       Table[RuleKey, Rule]
	Routes      Table[PrefixKey, Route]
	FloatingIPs Table[AddressKey, FloatingIP]
	SNATLeases  Table[SNATLeaseKey, SNATLease]
	SNATBlocks  Table[SNATBlockKey, Place]
	Services    Table[ServiceKey, Service]
	Schedules   Table[ScheduleKey, SchedulePage]
	Members     Table[uint32, Member]
	PortMembers Table[PortMembersKey, PortMembers]
	// Tallies needs an entry for each port of this host, network, listener, pool and member.
	Tallies Table[uint32, Present]
	// Counters needs one for each port of this host, each of their floating IPs, each
	// listener, and each pair of a listener and a member whose place is on this host.
	Counters Table[CounterKey, Present]

	// Barrier is how a writer keeps in step with the programs.
	Barrier Barrier
}

// Barrier orders a writer's changes against the packets in flight.
type Barrier interface {
	// Settle returns once no packet can still hold a value that was replaced before the call.
	Settle()
	// Rejudge has every open flow judged again at its next packet.
	Rejudge() error
}

// newTables backs each table with the map of its name, or with memory where there is none.
func newTables(loaded map[string]*ebpf.Map, barrier Barrier) Tables {
	return Tables{
		Settings:    array[Settings](loaded, "settings"),
		Hosts:       array[Host](loaded, "hosts"),
		Peers:       keyed[IP, uint32](loaded, "peers"),
		Segments:    keyed[SegmentKey, Segment](loaded, "segments"),
		Legs:        keyed[uint32, uint32](loaded, "legs"),
		Networks:    keyed[uint32, Network](loaded, "networks"),
		LocalVLANs:  array[uint32](loaded, "local_vlans"),
		FloodLists:  keyed[uint32, FloodList](loaded, "flood_lists"),
		Ports:       keyed[uint32, Port](loaded, "ports"),
		Endpoints:   keyed[EndpointKey, Endpoint](loaded, "endpoints"),
		Addresses:   keyed[AddressKey, Address](loaded, "addresses"),
		Sources:     keyed[SourceKey, bool](loaded, "sources"),
		PrefixSets:  keyed[PrefixKey, bool](loaded, "prefix_sets"),
		RuleSets:    keyed[RuleSetKey, RuleSet](loaded, "rule_sets"),
		Matches:     keyed[MatchKey, RuleBits](loaded, "matches"),
		Rules:       keyed[RuleKey, Rule](loaded, "rules"),
		Routes:      keyed[PrefixKey, Route](loaded, "routes"),
		FloatingIPs: keyed[AddressKey, FloatingIP](loaded, "floating_ips"),
		SNATLeases:  keyed[SNATLeaseKey, SNATLease](loaded, "snat_leases"),
		SNATBlocks:  keyed[SNATBlockKey, Place](loaded, "snat_blocks"),
		Services:    keyed[ServiceKey, Service](loaded, "services"),
		Schedules:   keyed[ScheduleKey, SchedulePage](loaded, "schedules"),
		Members:     keyed[uint32, Member](loaded, "members"),
		PortMembers: keyed[PortMembersKey, PortMembers](loaded, "port_members"),
		Tallies:     presence[uint32](loaded, "tallies", &bpfTally{}),
		Counters:    counters(loaded),
		Barrier:     barrier,
	}
}

func keyed[K, V comparable](loaded map[string]*ebpf.Map, name string) Table[K, V] {
	if loaded == nil {
		return MemoryTable[K, V](name)
	}
	return kernelTable[K, V]{name, loaded[name]}
}

func array[V comparable](loaded map[string]*ebpf.Map, name string) Table[uint32, V] {
	if loaded == nil {
		return MemoryTable[uint32, V](name)
	}
	return arrayTable[V]{kernelTable[uint32, V]{name, loaded[name]}}
}

func presence[K comparable](loaded map[string]*ebpf.Map, name string, zero any) Table[K, Present] {
	if loaded == nil {
		return MemoryTable[K, Present](name)
	}
	return presenceTable[K]{kernelTable[K, Present]{name, loaded[name]}, zero}
}
