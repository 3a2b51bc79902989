// Package apply makes the kernel's tables equal to what the managers planned. It
// writes only differences, in an order that is safe for packets arriving midway.
package apply

import "neutrino/loader"

// Rows are the entries that one object wants in one table.
type Rows[K, V comparable] map[K]V

// Put adds an entry.
func (r *Rows[K, V]) Put(key K, value V) {
	if *r == nil {
		*r = Rows[K, V]{}
	}
	(*r)[key] = value
}

// Entries are all that one object wants. The zero value wants nothing.
type Entries struct {
	Settings    Rows[uint32, loader.Settings]
	Tallies     Rows[uint32, loader.Present]
	Counters    Rows[loader.CounterKey, loader.Present]
	Hosts       Rows[uint32, loader.Host]
	Peers       Rows[loader.IP, uint32]
	Networks    Rows[uint32, loader.Network]
	FloodLists  Rows[uint32, loader.FloodList]
	LocalVLANs  Rows[uint32, uint32]
	PrefixSets  Rows[loader.PrefixKey, bool]
	Rules       Rows[loader.RuleKey, loader.Rule]
	Matches     Rows[loader.MatchKey, loader.RuleBits]
	RuleSets    Rows[loader.RuleSetKey, loader.RuleSet]
	Sources     Rows[loader.SourceKey, bool]
	SNATBlocks  Rows[loader.SNATBlockKey, loader.Place]
	SNATLeases  Rows[loader.SNATLeaseKey, loader.SNATLease]
	Routes      Rows[loader.PrefixKey, loader.Route]
	Ports       Rows[uint32, loader.Port]
	Legs        Rows[uint32, uint32]
	Members     Rows[uint32, loader.Member]
	PortMembers Rows[loader.PortMembersKey, loader.PortMembers]
	Schedules   Rows[loader.ScheduleKey, loader.SchedulePage]
	Services    Rows[loader.ServiceKey, loader.Service]
	Endpoints   Rows[loader.EndpointKey, loader.Endpoint]
	Addresses   Rows[loader.AddressKey, loader.Address]
	FloatingIPs Rows[loader.AddressKey, loader.FloatingIP]
	Segments    Rows[loader.SegmentKey, loader.Segment]
}

// trait says how a table's changes affect packets in flight and open flows.
type trait uint8

const (
	// revokes: replacing or deleting an entry can forbid an open flow, or outdate what a program has cached.
	revokes trait = 1 << iota
	// redirects: so can adding one.
	redirects
	// pointedAt: packets reach entries through a value in a later table, and may still
	// hold the old value for a moment after it is switched.
	pointedAt
)

// inWriteOrder lists the tables so that nothing is written before what it points at:
// a service written before its schedule would drop clients, and a port written before
// its rules would drop everything. Deletes go in reverse.
func inWriteOrder(t loader.Tables) []reconciler {
	return []reconciler{
		track(t.Settings, 0, func(e *Entries) Rows[uint32, loader.Settings] { return e.Settings }),
		track(t.Tallies, 0, func(e *Entries) Rows[uint32, loader.Present] { return e.Tallies }),
		track(t.Counters, 0, func(e *Entries) Rows[loader.CounterKey, loader.Present] { return e.Counters }),
		track(t.Hosts, 0, func(e *Entries) Rows[uint32, loader.Host] { return e.Hosts }),
		track(t.Peers, 0, func(e *Entries) Rows[loader.IP, uint32] { return e.Peers }),
		track(t.Networks, 0, func(e *Entries) Rows[uint32, loader.Network] { return e.Networks }),
		track(t.FloodLists, 0, func(e *Entries) Rows[uint32, loader.FloodList] { return e.FloodLists }),
		track(t.LocalVLANs, 0, func(e *Entries) Rows[uint32, uint32] { return e.LocalVLANs }),
		track(t.PrefixSets, revokes, func(e *Entries) Rows[loader.PrefixKey, bool] { return e.PrefixSets }),
		track(t.Rules, revokes|pointedAt, func(e *Entries) Rows[loader.RuleKey, loader.Rule] { return e.Rules }),
		track(t.Matches, revokes|pointedAt, func(e *Entries) Rows[loader.MatchKey, loader.RuleBits] { return e.Matches }),
		track(t.RuleSets, revokes, func(e *Entries) Rows[loader.RuleSetKey, loader.RuleSet] { return e.RuleSets }),
		track(t.Sources, revokes, func(e *Entries) Rows[loader.SourceKey, bool] { return e.Sources }),
		track(t.SNATBlocks, revokes, func(e *Entries) Rows[loader.SNATBlockKey, loader.Place] { return e.SNATBlocks }),
		track(t.SNATLeases, revokes, func(e *Entries) Rows[loader.SNATLeaseKey, loader.SNATLease] { return e.SNATLeases }),
		track(t.Routes, revokes|redirects, func(e *Entries) Rows[loader.PrefixKey, loader.Route] { return e.Routes }),
		track(t.Ports, revokes, func(e *Entries) Rows[uint32, loader.Port] { return e.Ports }),
		track(t.Legs, 0, func(e *Entries) Rows[uint32, uint32] { return e.Legs }),
		track(t.Members, revokes|pointedAt, func(e *Entries) Rows[uint32, loader.Member] { return e.Members }),
		track(t.PortMembers, 0, func(e *Entries) Rows[loader.PortMembersKey, loader.PortMembers] { return e.PortMembers }),
		track(t.Schedules, pointedAt, func(e *Entries) Rows[loader.ScheduleKey, loader.SchedulePage] { return e.Schedules }),
		track(t.Services, revokes, func(e *Entries) Rows[loader.ServiceKey, loader.Service] { return e.Services }),
		track(t.Endpoints, 0, func(e *Entries) Rows[loader.EndpointKey, loader.Endpoint] { return e.Endpoints }),
		track(t.Addresses, revokes, func(e *Entries) Rows[loader.AddressKey, loader.Address] { return e.Addresses }),
		track(t.FloatingIPs, revokes|redirects, func(e *Entries) Rows[loader.AddressKey, loader.FloatingIP] { return e.FloatingIPs }),
		track(t.Segments, revokes, func(e *Entries) Rows[loader.SegmentKey, loader.Segment] { return e.Segments }),
	}
}
