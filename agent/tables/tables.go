// Package tables declares each map that plans write. bpf/tables/ says what their entries mean.
package tables

import (
	"cmp"

	"neutrino/agent/apply"
	"neutrino/loader"
)

// All has the maps in the order in which they are declared below.
var All []apply.AnyMap

// Configuration names those of them that no packet changes.
var Configuration []string

// The maps are written in this order, so that nothing is written before what it points at: a service
// written before its schedule would drop clients, and a port written before its rules would drop
// everything. Deletes go in reverse.
var (
	Settings = declare(apply.Map[uint32, loader.Settings]{Name: "settings"})
	// Tallies (flow counts, rate limits) needs an entry for each port of this host, network, router,
	// floating IP, load balancer, listener, pool and member.
	Tallies = declare(apply.Map[uint32, loader.Present]{
		Name:  "tallies",
		Under: func(number uint32, _ loader.Present) parent { return object(number) },
		Leads: func(number uint32, _ loader.Present) []parent { return []parent{object(number)} },
	})
	// Counters needs one for each port of this host, each of their floating IPs, each
	// listener, and each pair of a listener and a member whose place is on this host.
	Counters = declare(apply.Map[loader.CounterKey, loader.Present]{
		Name:  "counters",
		Under: func(key loader.CounterKey, _ loader.Present) parent { return object(key.Object) },
	})
	Hosts      = declare(apply.Map[uint32, loader.Host]{Name: "hosts"})
	Peers      = declare(apply.Map[loader.IP, uint32]{Name: "peers"})
	Networks   = declare(apply.Map[uint32, loader.Network]{Name: "networks"})
	FloodLists = declare(apply.Map[uint32, loader.FloodList]{Name: "flood_lists"})
	LocalVLANs = declare(apply.Map[uint32, uint32]{Name: "local_vlans"})
	PrefixSets = declare(apply.Map[loader.PrefixKey, bool]{
		Name: "prefix_sets", Traits: apply.Revokes,
		Under: func(key loader.PrefixKey, _ bool) parent { return object(key.Table) },
	})
	GroupPairs = declare(apply.Map[loader.PairKey, bool]{
		Name: "group_pairs", Traits: apply.Revokes,
		Under: func(key loader.PairKey, _ bool) parent { return object(key.Group) },
	})
	ProbeTargets = declare(apply.Map[loader.ProbeTarget, bool]{Name: "probe_targets", Traits: apply.Revokes})
	Rules        = declare(apply.Map[loader.RuleKey, loader.Rule]{
		Name: "rules", Traits: apply.Revokes | apply.PointedAt,
		Under: func(key loader.RuleKey, _ loader.Rule) parent { return rulesOf(key.Owner) },
	})
	Matches = declare(apply.Map[loader.MatchKey, loader.RuleBits]{
		Name: "matches", Traits: apply.Revokes | apply.PointedAt,
		Under: func(key loader.MatchKey, _ loader.RuleBits) parent { return rulesOf(key.Owner) },
	})
	RuleSets = declare(apply.Map[loader.RuleSetKey, loader.RuleSet]{
		Name: "rule_sets", Traits: apply.Revokes,
		Under: func(key loader.RuleSetKey, _ loader.RuleSet) parent { return rulesOf(key.Owner) },
		Leads: func(key loader.RuleSetKey, _ loader.RuleSet) []parent { return []parent{rulesOf(key.Owner)} },
	})
	Sources = declare(apply.Map[loader.SourceKey, bool]{
		Name: "sources", Traits: apply.Revokes,
		Under: func(key loader.SourceKey, _ bool) parent { return object(key.Port) },
	})
	SNATBlocks = declare(apply.Map[loader.SNATBlockKey, loader.Place]{Name: "snat_blocks", Traits: apply.Revokes})
	SNATLeases = declare(apply.Map[loader.SNATLeaseKey, loader.SNATLease]{Name: "snat_leases", Traits: apply.Revokes})
	Routes     = declare(apply.Map[loader.PrefixKey, loader.Route]{
		Name: "routes", Traits: apply.Revokes | apply.Redirects,
		Under: func(key loader.PrefixKey, _ loader.Route) parent { return object(key.Table) },
		Leads: func(key loader.PrefixKey, route loader.Route) []parent {
			return []parent{object(key.Table), rulesOf(route.Firewall)}
		},
	})
	Ports = declare(apply.Map[uint32, loader.Port]{
		Name: "ports", Traits: apply.Revokes,
		Leads: func(_ uint32, port loader.Port) []parent { return rulesOfAll(port.Groups[:]) },
	})
	Legs    = declare(apply.Map[uint32, uint32]{Name: "legs"})
	Members = declare(apply.Map[uint32, loader.Member]{
		Name: "members", Traits: apply.Revokes | apply.PointedAt,
		Under: func(_ uint32, member loader.Member) parent { return object(member.Pool) },
		Leads: func(number uint32, _ loader.Member) []parent { return []parent{object(number)} },
	})
	PortMembers = declare(apply.Map[loader.PortMembersKey, loader.PortMembers]{
		Name:  "port_members",
		Under: func(key loader.PortMembersKey, _ loader.PortMembers) parent { return object(key.Pool) },
	})
	Schedules = declare(apply.Map[loader.ScheduleKey, loader.SchedulePage]{
		Name: "schedules", Traits: apply.PointedAt,
		Under: func(key loader.ScheduleKey, _ loader.SchedulePage) parent { return object(key.Pool) },
	})
	VIPGroups = declare(apply.Map[loader.AddressKey, loader.GroupList]{
		Name: "vip_groups", Traits: apply.Revokes,
		Leads: func(_ loader.AddressKey, list loader.GroupList) []parent { return rulesOfAll(list.Groups[:]) },
	})
	Services = declare(apply.Map[loader.ServiceKey, loader.Service]{
		Name: "services", Traits: apply.Revokes,
		Under: func(_ loader.ServiceKey, service loader.Service) parent { return object(service.Listener) },
		Leads: func(_ loader.ServiceKey, service loader.Service) []parent {
			return []parent{object(service.Listener), object(service.Pool)}
		},
	})
	Endpoints = declare(apply.Map[loader.EndpointKey, loader.Endpoint]{
		Name:  "endpoints",
		Under: func(_ loader.EndpointKey, endpoint loader.Endpoint) parent { return object(endpoint.Router) },
	})
	Addresses = declare(apply.Map[loader.AddressKey, loader.Address]{
		Name: "addresses", Traits: apply.Revokes,
		// Only a router's own addresses have no number.
		Under: func(_ loader.AddressKey, address loader.Address) parent {
			return object(cmp.Or(address.Number, address.Router))
		},
	})
	FloatingIPs = declare(apply.Map[loader.AddressKey, loader.FloatingIP]{Name: "floating_ips", Traits: apply.Revokes | apply.Redirects})
	Segments    = declare(apply.Map[loader.SegmentKey, loader.Segment]{Name: "segments", Traits: apply.Revokes})
)

type parent = apply.Parent

func object(number uint32) parent  { return parent{Number: number} }
func rulesOf(number uint32) parent { return parent{Number: number, Rules: true} }

func rulesOfAll(groups []uint32) (rules []parent) {
	for _, group := range groups {
		rules = append(rules, rulesOf(group))
	}
	return rules
}

func declare[K, V comparable](m apply.Map[K, V]) *apply.Map[K, V] {
	All = append(All, &m)
	if _, counted := any(m).(apply.Map[K, loader.Present]); !counted {
		Configuration = append(Configuration, m.Name)
	}
	return &m
}
