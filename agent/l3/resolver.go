package l3

import (
	"cmp"
	"fmt"
	"time"

	"neutrino/agent/apply"
	"neutrino/agent/hostnet"
	"neutrino/agent/manager"
	"neutrino/agent/tables"
	"neutrino/control/model"
	"neutrino/loader"
)

// waits follow each solicitation. A neighbour that is silent through them all is unresolved.
var waits = [...]time.Duration{200 * time.Millisecond, 800 * time.Millisecond, time.Second, time.Second}

const (
	scanInterval = 2 * time.Second
	// freshSeconds is how long an answer is trusted before a neighbour in use is asked again.
	freshSeconds = 30
	// unreachableSeconds is NEIGHBOR_RETRY_SECONDS of bpf/route.h. Until then the programs need a
	// silent neighbour's entry, to tell senders that it is unreachable.
	unreachableSeconds = 5
	// silentHopPause is the pause between searches for a next hop that no packet is waiting for.
	silentHopPause = 10 * time.Second

	// A workload that scans a subnet can use up only its own network's share.
	maxSearchesPerNetwork = 256
	maxHeldPerSearch      = 64
	maxHeldPerNetwork     = 1 << 20 // bytes
	maxHeld               = 16 << 20
)

// search is a neighbour that is being solicited.
type search struct {
	// before is the entry as the search found it; any other resolved one is an answer.
	before loader.Neighbor
	sent   int
	due    time.Time
	held   [][]byte
}

// load is what a network's searches take up.
type load struct{ searches, heldBytes int }

// resolver finds the MACs of neighbours that are not Neutrino's ports. The programs learn
// from the answers; it only asks, and ages their table.
type resolver struct {
	env manager.Env
	// nextHops, by router, are kept resolved ahead of traffic.
	nextHops  map[string][]loader.AddressKey
	searches  map[loader.AddressKey]*search
	loads     map[uint32]load
	heldBytes int
	// resting has the time at which each silent next hop is searched for again.
	resting       map[loader.AddressKey]time.Time
	now, nextScan time.Time
	// uptime is the programs' clock.
	uptime func() uint32
}

func newResolver(env manager.Env) *resolver {
	return &resolver{
		env: env, nextHops: map[string][]loader.AddressKey{},
		searches: map[loader.AddressKey]*search{}, loads: map[uint32]load{},
		resting: map[loader.AddressKey]time.Time{}, uptime: loader.Now,
	}
}

func (r *resolver) network(vni uint32) *model.Network {
	replica := r.env.Replica
	return replica.Networks.Get(nil, cmp.Or(replica.VNINetworks.Get(nil, fmt.Sprint(vni))...))
}

func (r *resolver) routerApplied(id string, entries apply.Entries) {
	delete(r.nextHops, id)
	for _, route := range tables.Routes.Rows(entries) {
		if route.Kind == loader.RouteVia {
			r.nextHops[id] = append(r.nextHops[id], loader.AddressKey{Vni: route.Vni, Ip: route.NextHop})
			r.nextScan = time.Time{}
		}
	}
}

// wanted holds the frame, if there is one, until the neighbour answers.
func (r *resolver) wanted(key loader.AddressKey, frame []byte) {
	entry, err := r.env.Reports.Neighbor(key)
	if r.failed(err) {
		return
	}
	if entry.Resolved {
		r.learnt(key)
		r.deliver(key.Vni, entry.Mac, frame)
		return
	}
	if r.searches[key] == nil && r.loads[key.Vni].searches < maxSearchesPerNetwork {
		r.begin(key, entry)
	}
	s := r.searches[key]
	if s == nil || len(frame) == 0 || len(s.held) == maxHeldPerSearch ||
		r.loads[key.Vni].heldBytes+len(frame) > maxHeldPerNetwork || r.heldBytes+len(frame) > maxHeld {
		return
	}
	s.held = append(s.held, frame)
	r.account(key.Vni, 0, len(frame))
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
	for _, frame := range s.held {
		r.deliver(key.Vni, entry.Mac, frame)
	}
	r.end(key)
	return true
}

func (r *resolver) deliver(vni uint32, to loader.MAC, frame []byte) {
	if len(frame) < ethernetHeaderSize {
		return
	}
	copy(frame, to.Bytes[:])
	hostnet.FinishChecksum(frame)
	r.inject(vni, frame)
}

// begin does nothing if this host has no way to ask.
func (r *resolver) begin(key loader.AddressKey, entry loader.Neighbor) {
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
	r.searches[key] = &search{before: entry, sent: 1, due: r.now.Add(waits[0])}
	r.account(key.Vni, 1, 0)
	r.inject(key.Vni, frame)
}

func (r *resolver) end(key loader.AddressKey) {
	for _, frame := range r.searches[key].held {
		r.account(key.Vni, 0, -len(frame))
	}
	r.account(key.Vni, -1, 0)
	delete(r.searches, key)
}

func (r *resolver) account(vni uint32, searches, heldBytes int) {
	r.heldBytes += heldBytes
	total := load{r.loads[vni].searches + searches, r.loads[vni].heldBytes + heldBytes}
	if r.loads[vni] = total; total.searches == 0 {
		delete(r.loads, vni)
	}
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
	isNextHop := map[loader.AddressKey]bool{}
	for _, hops := range r.nextHops {
		for _, key := range hops {
			isNextHop[key] = true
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
	uptime := r.uptime()
	for key, entry := range entries {
		_, resting := r.resting[key]
		stale := int32(uptime-entry.Heard) >= freshSeconds
		switch {
		case r.searches[key] != nil:
		case !entry.Resolved && entry.Used && int32(uptime-entry.Heard) < unreachableSeconds:
		case r.network(key.Vni) == nil, !entry.Resolved && !isNextHop[key]:
			r.failed(table.Delete(key))
		case entry.Resolved && stale && (entry.Used || isNextHop[key]), !entry.Resolved && !resting:
			if !r.isPort(key) {
				r.begin(key, entry)
			}
		}
	}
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
