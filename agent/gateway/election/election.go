// Package election decides which host is active for each gateway group. Every host applies the same
// rule to the same ordered list and the same HA states, so they agree without a vote or a server.
package election

import (
	"hash/crc32"
	"reflect"
	"sync"
	"time"

	"neutrino/agent/state"
	"neutrino/loader"
)

const (
	// linger is how long a host goes on forwarding for a router that it has given up, while the switches learn.
	linger = 3 * time.Second
	// programmingTime is how long a host's agent must have outlived its election to count as having acted on it.
	programmingTime = 300 * time.Millisecond
)

// Link names a physical network in probes and maps. Zero stands for a host as a whole.
type Link = uint32

// LinkOf returns the link of a physical network.
func LinkOf(physicalNetwork string) Link { return max(1, crc32.ChecksumIEEE([]byte(physicalNetwork))) }

// Group is a list of hosts, of which one must announce some addresses or, if there
// are none, do other work: send for a host that has no link, check members, or relay to them.
type Group struct {
	// Key names the group. For a floating IP or a VIP, it is that address.
	Key       loader.AddressKey
	Addresses []loader.AddressKey
	MAC       loader.MAC
	Kind      loader.AddressKind
	Link      Link
	VLAN      uint16
	// Home, if set, is the host of a floating IP's port. It gives way only while its link is dead.
	Home uint16
	// Hosts are numbers, in order of preference. Self is this host's.
	Hosts []uint16
	Self  uint16
	// Abstain keeps this host from announcing while it is first on the list.
	Abstain bool
	// NeedsAgent means that the work stops with the active host's agent.
	NeedsAgent bool
	// Upstream, if set, is the router of the physical network.
	Upstream loader.AddressKey
	// Routed means that this host announces by routes, and so beside any other that is as fit.
	Routed bool
}

// Peer is another host, on one link.
type Peer struct {
	Host uint16
	Link Link
}

// PeerState is a peer's HA state, as this host sees it.
type PeerState struct {
	State loader.HAState
	// Stopped is when the peer's agent went away, or zero while it runs.
	Stopped time.Time
}

// States are the hosts' HA states: all that elections depend on, beside the groups.
type States struct {
	Own map[Link]loader.HAState
	// OtherLinks is this host's state on a link that Own lacks.
	OtherLinks loader.HAState
	// Peers lacks those that have not been heard or missed yet, which pass for fit.
	Peers map[Peer]PeerState
	// Doubt means that this host has reason to think that its own tunnels are at fault.
	Doubt bool
	// Outcast means that it is alone, and that the hosts which it misses reach each other.
	Outcast bool
}

// OwnOn returns this host's state on a link.
func (s States) OwnOn(link Link) loader.HAState {
	if own, known := s.Own[link]; known {
		return own
	}
	return s.OtherLinks
}

// Of returns a peer's state.
func (s States) Of(peer Peer) PeerState {
	if known, ok := s.Peers[peer]; ok {
		return known
	}
	return PeerState{State: loader.StateFit}
}

func (s States) candidate(r *Result, host uint16) PeerState {
	if host == r.Self {
		return PeerState{State: s.OwnOn(r.Link)}
	}
	return s.Of(Peer{host, r.Link})
}

// Result is a group, its active host, and how that came about.
type Result struct {
	Group
	state.GatewayRole
	// Previous was active until since. Both are zero until the first failover.
	Previous uint16
	since    time.Time
	// owner is the plan that asked for the group.
	owner string
	// forwardUntil is when this host stops forwarding for the next.
	forwardUntil time.Time
	// listed has the time at which each host of a routed group came onto the list, or zero if that was before this agent's.
	listed map[uint16]time.Time
	// Announcers are the hosts that are fit to announce a routed group.
	Announcers []uint16
}

// Election holds the groups that concern this host. It is safe for concurrent use. Until
// Adopt is called, every host passes for fit, and so the first of each list wins.
type Election struct {
	mu      sync.Mutex
	states  States
	results map[loader.AddressKey]*Result
	owned   map[string][]Group
	// timed are the results that will change with time alone.
	timed map[loader.AddressKey]*Result
	// revision rises when the peers to watch may have changed, and repeats when announcements are due again.
	revision, repeats uint64

	// inherited has what the last agent announced, and is nil once every group has been decided once.
	inherited map[loader.AddressKey]bool
	// These are set by Adopt.
	changed  func()
	handOver func(frontend loader.AddressKey, previous uint16)
	// frontends is the answer of Frontends, as of its revision.
	frontends         []loader.AddressKey
	frontendsRevision uint64
}

// New returns one without groups.
func New() *Election {
	return &Election{
		states:  States{OtherLinks: loader.StateFit},
		results: map[loader.AddressKey]*Result{}, owned: map[string][]Group{}, timed: map[loader.AddressKey]*Result{},
	}
}

func (e *Election) lock() (unlock func()) {
	e.mu.Lock()
	return e.mu.Unlock
}

// Adopt starts from what the last agent believed and announced, so that a restart moves nothing. It precedes
// the first Set. changed is told when a Set has changed a role, and handOver before this host announces
// a load balancer's address in place of a live one. Neither may block.
func (e *Election) Adopt(states States, announced map[loader.AddressKey]bool, changed func(), handOver func(loader.AddressKey, uint16)) {
	defer e.lock()()
	e.states, e.inherited, e.changed, e.handOver = states, announced, changed, handOver
}

// EndAdoption says that every group which outlives the last agent has been Set.
func (e *Election) EndAdoption() {
	defer e.lock()()
	e.inherited = nil
}

// Set replaces the groups of one plan, each of which must have a host or a home. It returns
// their roles, and a zero one for each group that it has forgotten.
func (e *Election) Set(owner string, groups []Group) map[loader.AddressKey]state.GatewayRole {
	defer e.lock()()
	if len(groups)+len(e.owned[owner]) == 0 {
		return nil
	}
	roles := map[loader.AddressKey]state.GatewayRole{}
	for _, group := range groups {
		roles[group.Key] = e.enter(owner, group)
	}
	for _, old := range e.owned[owner] {
		_, kept := roles[old.Key]
		// Another plan may have taken the group, as when a floating IP moves to another port.
		if r := e.results[old.Key]; !kept && r != nil && r.owner == owner {
			delete(e.results, old.Key)
			delete(e.timed, old.Key)
			roles[old.Key] = state.GatewayRole{}
			e.revision++
		}
	}
	if e.owned[owner] = groups; len(groups) == 0 {
		delete(e.owned, owner)
	}
	return roles
}

func (e *Election) enter(owner string, group Group) state.GatewayRole {
	r := e.results[group.Key]
	if r == nil {
		r = &Result{}
		e.results[group.Key] = r
		if len(group.Addresses) > 0 && e.inherited[group.Addresses[0]] {
			r.Active = group.Self
		}
	}
	if r.owner = owner; !reflect.DeepEqual(r.Group, group) {
		r.Group = group
		e.revision++
		if e.decide(r, time.Now()) && e.changed != nil {
			e.changed()
		}
	}
	return r.GatewayRole
}

// Results returns a copy of each.
func (e *Election) Results() (results []Result) {
	defer e.lock()()
	for _, r := range e.results {
		results = append(results, *r)
	}
	return results
}

// Linked reports whether this host's link to a physical network works.
func (e *Election) Linked(link Link) bool {
	defer e.lock()()
	return e.states.OwnOn(link) != loader.StateUnlinked
}

// Doubts reports whether what this host cannot reach, through tunnels or the link, may be well.
func (e *Election) Doubts(link Link) bool {
	defer e.lock()()
	return e.states.Doubt || link != 0 && e.states.OwnOn(link) == loader.StateUnlinked
}

// Repeats rises whenever another host may have announced this one's addresses.
func (e *Election) Repeats() uint64 {
	defer e.lock()()
	return e.repeats
}
