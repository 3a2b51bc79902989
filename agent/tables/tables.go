// Package tables declares each map that plans write. bpf/tables/ says what their entries mean.
package tables

import (
	"cmp"

	"neutrino/agent/apply"
	"neutrino/control/model"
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
	Tallies = declare(apply.Map[uint32, loader.Present]{Name: "tallies"})
	// Counters needs one for each port of this host, each of their floating IPs and port forwardings, each
	// entry of PublicQoS, each listener, and each pair of a listener and a member whose place is on this host.
	Counters   = declare(apply.Map[loader.CounterKey, loader.Present]{Name: "counters"})
	Exits      = declare(apply.Map[uint32, loader.SegmentKey]{Name: "exits"})
	Hosts      = declare(apply.Map[uint32, loader.Host]{Name: "hosts"})
	Peers      = declare(apply.Map[loader.IP, uint32]{Name: "peers"})
	Networks   = declare(apply.Map[uint32, loader.Network]{Name: "networks"})
	FloodLists = declare(apply.Map[uint32, loader.FloodList]{Name: "flood_lists"})
	LocalVLANs = declare(apply.Map[uint32, uint32]{Name: "local_vlans"})
	PrefixSets = declare(apply.Map[loader.PrefixKey, bool]{
		Name: "prefix_sets", Traits: apply.Revokes,
		Concerns: func(key loader.PrefixKey, _ bool) uint32 { return key.Table },
	})
	GroupProjects = declare(apply.Map[loader.GroupProject, bool]{
		Name: "group_projects", Traits: apply.Revokes,
		Concerns: func(key loader.GroupProject, _ bool) uint32 { return key.Group },
	})
	GroupPairs = declare(apply.Map[loader.PairKey, bool]{
		Name: "group_pairs", Traits: apply.Revokes,
		Concerns: func(key loader.PairKey, _ bool) uint32 { return key.Group },
	})
	ProbeTargets = declare(apply.Map[loader.ProbeTarget, bool]{
		Name: "probe_targets", Traits: apply.Revokes,
		Concerns: func(key loader.ProbeTarget, _ bool) uint32 { return key.Vni },
	})
	Rules = declare(apply.Map[loader.RuleKey, loader.Rule]{
		Name: "rules", Traits: apply.Revokes | apply.PointedAt,
		PartOf: func(key loader.RuleKey) apply.Version { return apply.Version{Owner: key.Owner, Digest: key.Version} },
	})
	Matches = declare(apply.Map[loader.MatchKey, loader.RuleBits]{
		Name: "matches", Traits: apply.Revokes | apply.PointedAt,
		PartOf: func(key loader.MatchKey) apply.Version { return apply.Version{Owner: key.Owner, Digest: key.Version} },
	})
	RuleSets = declare(apply.Map[loader.RuleSetKey, loader.RuleSet]{
		Name: "rule_sets", Traits: apply.Revokes, PointsAt: VersionOf,
		Concerns: func(key loader.RuleSetKey, _ loader.RuleSet) uint32 { return key.Owner },
	})
	Sources = declare(apply.Map[loader.SourceKey, bool]{
		Name: "sources", Traits: apply.Revokes,
		Concerns: func(key loader.SourceKey, _ bool) uint32 { return key.Port },
	})
	SNATBlocks = declare(apply.Map[loader.SNATBlockKey, loader.Place]{
		Name: "snat_blocks", Traits: apply.Revokes,
		Concerns: func(key loader.SNATBlockKey, _ loader.Place) uint32 { return key.Router },
	})
	SNATHosts  = declare(apply.Map[uint32, loader.SNATHosts]{Name: "snat_hosts", Merge: keepSteering})
	SNATShares = declare(apply.Map[uint32, loader.SNATShare]{Name: "snat_shares", Merge: keepShare})
	SNATLeases = declare(apply.Map[loader.SNATLeaseKey, loader.SNATLease]{
		Name: "snat_leases", Traits: apply.Revokes,
		Concerns: func(key loader.SNATLeaseKey, _ loader.SNATLease) uint32 { return key.Port },
	})
	PublicQoS = declare(apply.Map[uint32, loader.PublicQoS]{
		Name: "public_qos", Restricts: func(uint32, loader.PublicQoS) bool { return true },
	})
	Multipaths = declare(apply.Map[loader.MultipathKey, loader.Multipath]{
		Name: "multipaths", Traits: apply.Revokes,
		Concerns: func(key loader.MultipathKey, _ loader.Multipath) uint32 { return key.Router },
	})
	Routes = declare(apply.Map[loader.PrefixKey, loader.Route]{
		Name: "routes", Traits: apply.Revokes | apply.Redirects,
		Concerns:  func(key loader.PrefixKey, _ loader.Route) uint32 { return key.Table },
		Restricts: func(_ loader.PrefixKey, route loader.Route) bool { return route.Firewall != 0 },
	})
	Ports = declare(apply.Map[uint32, loader.Port]{
		Name: "ports", Traits: apply.Revokes,
		Concerns: func(_ uint32, port loader.Port) uint32 { return port.Number },
	})
	Legs    = declare(apply.Map[uint32, uint32]{Name: "legs"})
	Members = declare(apply.Map[uint32, loader.Member]{
		Name: "members", Traits: apply.Revokes | apply.PointedAt,
		Concerns: func(_ uint32, member loader.Member) uint32 { return member.Vip },
	})
	Places      = declare(apply.Map[uint32, loader.Place]{Name: "places"})
	PortMembers = declare(apply.Map[loader.PortMembersKey, loader.PortMembers]{
		Name:     "port_members",
		Fallback: func(old, _ loader.PortMembers) loader.PortMembers { return old },
	})
	Schedules = declare(apply.Map[loader.ScheduleKey, loader.SchedulePage]{
		Name: "schedules", Traits: apply.PointedAt,
		PartOf: func(key loader.ScheduleKey) apply.Version { return apply.Version{Owner: key.Pool, Digest: key.Version} },
	})
	VIPGroups = declare(apply.Map[loader.AddressKey, loader.GroupList]{
		Name: "vip_groups", Traits: apply.Revokes,
		Concerns:  func(key loader.AddressKey, _ loader.GroupList) uint32 { return key.VIPNumber() },
		Restricts: func(loader.AddressKey, loader.GroupList) bool { return true },
	})
	Services = declare(apply.Map[loader.ServiceKey, loader.Service]{
		Name: "services", Traits: apply.Revokes,
		Concerns: func(key loader.ServiceKey, _ loader.Service) uint32 {
			return loader.AddressKey{Vni: key.Vni, Ip: key.Address}.VIPNumber()
		},
		Fallback: keepSchedule,
		PointsAt: func(_ loader.ServiceKey, service loader.Service) apply.Version {
			return apply.Version{Owner: service.Pool, Digest: service.ScheduleVersion}
		},
	})
	Endpoints = declare(apply.Map[loader.EndpointKey, loader.Endpoint]{
		Name: "endpoints", Traits: apply.Revokes,
		Concerns: func(key loader.EndpointKey, endpoint loader.Endpoint) uint32 { return cmp.Or(endpoint.Router, key.Vni) },
	})
	Forwardings = declare(apply.Map[loader.ForwardingKey, loader.Forwarding]{
		Name: "forwardings", Traits: apply.Revokes,
		Concerns: func(_ loader.ForwardingKey, forwarding loader.Forwarding) uint32 { return forwarding.Number },
	})
	Addresses = declare(apply.Map[loader.AddressKey, loader.Address]{
		Name: "addresses", Traits: apply.Revokes, Fallback: keepMAC,
		Concerns: func(key loader.AddressKey, address loader.Address) uint32 {
			if address.Kind == loader.AddressVIP {
				return address.Inside.VIPNumber()
			}
			return cmp.Or(address.Number, address.Router, key.Vni)
		},
	})
	FloatingIPs = declare(apply.Map[loader.AddressKey, loader.FloatingIP]{
		Name: "floating_ips", Traits: apply.Revokes | apply.Redirects,
		Concerns: func(_ loader.AddressKey, floating loader.FloatingIP) uint32 { return floating.Router },
	})
	Segments = declare(apply.Map[loader.SegmentKey, loader.Segment]{Name: "segments", Traits: apply.Revokes})
)

// VersionOf names the rules that a group's entry in RuleSets points at.
func VersionOf(key loader.RuleSetKey, set loader.RuleSet) apply.Version {
	return apply.Version{Owner: cmp.Or(set.FiledUnder, key.Owner), Digest: set.Version}
}

// keepSchedule gives a listener its new policy with its old schedule, if that is of the same pool.
func keepSchedule(old, wanted loader.Service) loader.Service {
	if wanted.Pool != old.Pool || wanted.Slots == 0 {
		old = loader.Service{}
	}
	wanted.Algorithm, wanted.ScheduleVersion, wanted.Slots = old.Algorithm, old.ScheduleVersion, old.Slots
	return wanted
}

// keepMAC keeps a VIP or a floating IP as it is while its MAC is not known.
func keepMAC(old, wanted loader.Address) loader.Address {
	if wanted.Mac == (loader.MAC{}) && wanted.Kind == old.Kind && wanted.Inside == old.Inside {
		return old
	}
	return wanted
}

// Doubtful is added to a host's number in SNATHosts if only a backup says that it has the slice.
const Doubtful = 0x8000

// keepSteering goes on sending a slice's replies where they went, until a host is known to have it.
// A restored database lacks what was lent after its backup.
func keepSteering(old, wanted loader.SNATHosts) loader.SNATHosts {
	for i, host := range wanted.Hosts {
		if host == 0 || host >= Doubtful {
			wanted.Hosts[i] = cmp.Or(old.Hosts[i], host&^Doubtful)
		}
	}
	return wanted
}

// keepShare keeps this host's share until a restored database has heard of it.
func keepShare(old, wanted loader.SNATShare) loader.SNATShare {
	restored := old.Epoch != wanted.Epoch || wanted.Most == 0
	if restored && !model.SliceSet(old.Slices.Words).Minus(wanted.Slices.Words).IsZero() {
		return old
	}
	return wanted
}

func declare[K, V comparable](m apply.Map[K, V]) *apply.Map[K, V] {
	All = append(All, &m)
	if _, counted := any(m).(apply.Map[K, loader.Present]); !counted {
		Configuration = append(Configuration, m.Name)
	}
	return &m
}
