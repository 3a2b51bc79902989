package l3

import (
	"cmp"
	"fmt"
	"math"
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

	// A workload that scans a subnet can use up only its own tenant's share.
	maxSearchesPerTenant = 256
	maxHeldPerSearch     = 64
	maxHeldPerTenant     = 1 << 20 // bytes
	maxHeld              = 16 << 20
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

// load is what a tenant's searches take up.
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
func (r *resolver) wanted(punt loader.Punt) {
	key, size := punt.About, len(punt.Frame)
	entry, err := r.env.Reports.Neighbor(key)
	if r.failed(err) {
		return
	}
	if entry.Resolved {
		r.learnt(key)
		r.deliver(punt, entry.Mac)
		return
	}
	if r.searches[key] == nil && r.loads[punt.Tenant].searches < maxSearchesPerTenant {
		r.begin(key, entry, punt.Tenant)
	}
	s := r.searches[key]
	if s == nil || size == 0 || len(s.held) == maxHeldPerSearch ||
		r.loads[punt.Tenant].heldBytes+size > maxHeldPerTenant || r.heldBytes+size > maxHeld {
		return
	}
	s.held = append(s.held, punt)
	r.account(punt.Tenant, 0, size)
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
	device, mark := punt.Ifindex, uint32(loader.MarkReturned)
	if punt.Kind == loader.PuntSenderWanted {
		device, mark = int(r.env.Replica.Wiring.Get(nil, r.env.Replica.Self).FloodLinkIfindex), loader.TrustedMark(punt.Ifindex)
	}
	if err := r.env.Send(device, punt.Frame, mark); err != nil {
		r.env.Log.Debug("cannot give a held frame back to its port", "ifindex", punt.Ifindex, "error", err)
	}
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
	r.account(tenant, 1, 0)
	r.inject(key.Vni, frame)
}

func (r *resolver) end(key loader.AddressKey) {
	for _, punt := range r.searches[key].held {
		r.account(punt.Tenant, 0, -len(punt.Frame))
	}
	r.account(r.searches[key].tenant, -1, 0)
	delete(r.searches, key)
}

func (r *resolver) account(tenant uint32, searches, heldBytes int) {
	r.heldBytes += heldBytes
	total := load{r.loads[tenant].searches + searches, r.loads[tenant].heldBytes + heldBytes}
	if r.loads[tenant] = total; total == (load{}) {
		delete(r.loads, tenant)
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
				r.begin(key, entry, noTenant)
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
