package l3

import (
	"cmp"
	"fmt"
	"math"
	"time"

	"neutrino/agent/hostnet"
	"neutrino/agent/manager"
	"neutrino/agent/state"
	"neutrino/control/model"
	"neutrino/loader"
)

// waits follow each solicitation. A neighbour that is silent through them all is unresolved.
var waits = [...]time.Duration{200 * time.Millisecond, 800 * time.Millisecond, time.Second, time.Second}

const (
	scanInterval = 500 * time.Millisecond
	// freshSeconds is how long an answer is trusted before a neighbour in use is asked again.
	freshSeconds = 30
	// sharedFreshSeconds is for an address that workloads share. When a partition ends, one of
	// two holders gives it up without a word.
	sharedFreshSeconds = 1
	// hopFreshSeconds is for a next hop in use, and pathFreshSeconds for one of several.
	hopFreshSeconds  = 5
	pathFreshSeconds = 2
	// unreachableSeconds is NEIGHBOR_RETRY_SECONDS of bpf/route.h. Until then the programs need a
	// silent neighbour's entry, to tell senders that it is unreachable.
	unreachableSeconds = 5
	// silentHopPause is the pause between searches for a next hop that no packet is waiting for.
	silentHopPause = 10 * time.Second

	// A workload that scans a subnet can use up only its own tenant's share.
	maxSearchesPerTenant = 256
	maxHeldPerSearch     = 64
)

// noTenant is charged for the searches that no packet waits for.
const noTenant = math.MaxUint32

// search is a neighbour that is being solicited.
type search struct {
	// before is the entry as the search found it; any other resolved one is an answer.
	before loader.Neighbor
	tenant uint32
	sent   int
	due    time.Time
	held   []loader.Punt
}

// resolver finds the MACs of neighbours that are not Neutrino's ports. The programs learn
// from the answers; it only asks, and ages their table.
type resolver struct {
	env manager.Env
	// nextHops, by router, are kept resolved ahead of traffic.
	nextHops map[string][]nextHop
	searches map[loader.AddressKey]*search
	// searching counts each tenant's.
	searching map[uint32]int
	held      *heldFrames
	// resting has the time at which each silent next hop is searched for again.
	resting       map[loader.AddressKey]time.Time
	now, nextScan time.Time
	// uptime is the programs' clock.
	uptime func() uint32
}

func newResolver(env manager.Env) *resolver {
	return &resolver{
		env: env, nextHops: map[string][]nextHop{},
		searches: map[loader.AddressKey]*search{}, searching: map[uint32]int{}, held: newHeldFrames(),
		resting: map[loader.AddressKey]time.Time{}, uptime: loader.Now,
	}
}

func (r *resolver) network(vni uint32) *model.Network {
	replica := r.env.Replica
	return replica.Networks.Get(nil, cmp.Or(replica.VNINetworks.Get(nil, fmt.Sprint(vni))...))
}

func (r *resolver) routerApplied(p planner, id string) {
	delete(r.nextHops, id)
	if router := p.Routers.Get(nil, id); router != nil {
		if hops := p.nextHops(router); len(hops) > 0 {
			r.nextHops[id], r.nextScan = hops, time.Time{}
		}
	}
}

// wanted holds the frame, if there is one, until the neighbour answers.
func (r *resolver) wanted(punt loader.Punt) {
	key := punt.About
	entry, err := r.env.Reports.Neighbor(key)
	if r.failed(err) {
		return
	}
	if entry.Resolved {
		r.learnt(key)
		r.deliver(punt, entry.Mac)
		return
	}
	if r.searches[key] == nil && r.searching[punt.Tenant] < maxSearchesPerTenant {
		r.begin(key, entry, punt.Tenant)
	}
	if s := r.searches[key]; s != nil && len(punt.Frame) > 0 && len(s.held) < maxHeldPerSearch && r.held.take(punt) {
		s.held = append(s.held, punt)
	}
}

// learnt ends the search if it has been answered.
func (r *resolver) learnt(key loader.AddressKey) (answered bool) {
	s := r.searches[key]
	if s == nil {
		return false
	}
	entry, err := r.env.Reports.Neighbor(key)
	if r.failed(err) || !entry.Resolved || s.before.Resolved && entry.Heard == s.before.Heard {
		return false
	}
	for _, punt := range s.held {
		r.deliver(punt, entry.Mac)
	}
	r.end(key)
	return true
}

// deliver sends a held frame on. One that waited for a verdict meets its port's rules again.
func (r *resolver) deliver(punt loader.Punt, to loader.MAC) {
	if len(punt.Frame) < ethernetHeaderSize {
		return
	}
	hostnet.FinishChecksum(punt.Frame)
	if punt.Kind == loader.PuntNeighborWanted {
		copy(punt.Frame, to.Bytes[:])
		r.inject(punt.About.Vni, punt.Frame)
		return
	}
	giveBack(r.env, punt, punt.Kind == loader.PuntSenderWanted)
}

// begin does nothing if this host has no way to ask.
func (r *resolver) begin(key loader.AddressKey, entry loader.Neighbor, tenant uint32) {
	frame := r.solicitation(key)
	if frame == nil {
		return
	}
	// The programs learn only addresses that have an entry, so it must precede the question.
	// While it is unresolved, Used and Heard time the programs' wait for it.
	entry.Used = entry.Used && !entry.Resolved
	if r.failed(r.env.Reports.Neighbors().Put(key, entry)) {
		return
	}
	r.searches[key] = &search{before: entry, tenant: tenant, sent: 1, due: r.now.Add(waits[0])}
	r.searching[tenant]++
	r.inject(key.Vni, frame)
}

func (r *resolver) end(key loader.AddressKey) {
	s := r.searches[key]
	r.held.release(s.held)
	if r.searching[s.tenant]--; r.searching[s.tenant] == 0 {
		delete(r.searching, s.tenant)
	}
	delete(r.searches, key)
}

func (r *resolver) tick(now time.Time) {
	r.now = now
	for key, s := range r.searches {
		if now.Before(s.due) || r.learnt(key) {
			continue
		}
		frame := r.solicitation(key)
		if s.sent == len(waits) || frame == nil {
			r.end(key)
			r.resting[key] = now.Add(silentHopPause)
			if s.before.Resolved {
				r.failed(r.env.Reports.Neighbors().Put(key, loader.Neighbor{}))
			}
			continue
		}
		r.inject(key.Vni, frame)
		s.due = now.Add(waits[s.sent])
		s.sent++
	}
	if !now.Before(r.nextScan) {
		r.nextScan = now.Add(scanInterval)
		r.scan()
	}
}

// scan starts the searches that no packet has asked for, and removes what is of no use.
func (r *resolver) scan() {
	table := r.env.Reports.Neighbors()
	entries, err := table.All()
	if r.failed(err) {
		return
	}
	isNextHop, isPath := map[loader.AddressKey]bool{}, map[loader.AddressKey]bool{}
	for _, hops := range r.nextHops {
		for _, hop := range hops {
			key := hop.AddressKey
			isNextHop[key], isPath[key] = true, isPath[key] || hop.oneOfSeveral
			if _, listed := entries[key]; !listed {
				entries[key] = loader.Neighbor{}
			}
		}
	}
	for key, until := range r.resting {
		if !isNextHop[key] || !r.now.Before(until) {
			delete(r.resting, key)
		}
	}
	uptime, silent := r.uptime(), map[string]bool{}
	for key, entry := range entries {
		_, resting := r.resting[key]
		if id := state.NeighborID(key); isNextHop[key] && !entry.Resolved && (resting || r.env.Replica.SilentHops.Get(nil, id) != nil) {
			silent[id] = true
		}
		age := int32(uptime - entry.Heard)
		stale := age >= freshSeconds || isPath[key] && age >= pathFreshSeconds ||
			entry.Used && (isNextHop[key] && age >= hopFreshSeconds || age >= sharedFreshSeconds && r.isShared(key))
		switch {
		case r.searches[key] != nil:
		case !entry.Resolved && entry.Used && int32(uptime-entry.Heard) < unreachableSeconds:
		case r.network(key.Vni) == nil, !entry.Resolved && !isNextHop[key]:
			r.failed(table.Delete(key))
		case entry.Resolved && stale && (entry.Used || isNextHop[key]), !entry.Resolved && !resting:
			// A port's MAC is known, but not whether its workload lives.
			if isPath[key] || !r.isPort(key) {
				r.begin(key, entry, noTenant)
			}
		}
	}
	r.env.Replica.SilentHops.Replace(silent)
}

func (r *resolver) inject(vni uint32, frame []byte) {
	if err := r.env.Inject(vni, frame); err != nil {
		r.env.Log.Debug("cannot send to a neighbour", "vni", vni, "error", err)
	}
}

func (r *resolver) failed(err error) bool {
	if err != nil {
		r.env.Log.Warn("cannot use the table of neighbours", "error", err)
	}
	return err != nil
}
