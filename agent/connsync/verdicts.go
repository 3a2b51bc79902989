package connsync

import (
	"maps"
	"sync"
	"time"
)

const (
	// A host's verdicts outrank others' while it has been heard within freshFor, and are forgotten after keptFor,
	// since another may be checking by then, which this host cannot hear.
	freshFor, keptFor = 4 * quietInterval, 15 * time.Second
	// reviewInterval is how often TakeFindings returns them unchanged.
	reviewInterval = 5 * time.Second
)

// Verdicts say, by number, whether a load balancer's members pass their health checks.
type Verdicts map[uint32]bool

// Finding is what the checking hosts say of one member. It can be both, when only one of them reaches it.
type Finding struct{ Passes, Fails bool }

// Findings are by load balancer, and then by member.
type Findings map[string]map[uint32]Finding

// Board holds the verdicts that this host tells others, and those that it has heard, by load balancer.
type Board struct {
	mu         sync.Mutex
	own        map[string]Verdicts
	ownProxies Proxies
	revision   uint64
	heard      map[uint16]*peerReport
	// reviewAt is zero if there is news.
	reviewAt time.Time
}

type peerReport struct {
	verdicts map[string]Verdicts
	proxies  Proxies
	at       time.Time
	stale    bool
}

// TellVerdicts replaces this host's, which the caller must not change afterwards.
func (b *Board) TellVerdicts(own map[string]Verdicts) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !maps.EqualFunc(b.own, own, maps.Equal) {
		b.own = own
		b.revision++
	}
}

// TakeFindings returns all that other hosts say, or nil if that is as it was a moment ago.
func (b *Board) TakeFindings(now time.Time) Findings {
	b.mu.Lock()
	defer b.mu.Unlock()
	for host, heard := range b.heard {
		if stale := now.Sub(heard.at) > freshFor; stale != heard.stale || now.Sub(heard.at) > keptFor {
			heard.stale, b.reviewAt = stale, time.Time{}
		}
		if now.Sub(heard.at) > keptFor {
			delete(b.heard, host)
		}
	}
	if now.Before(b.reviewAt) {
		return nil
	}
	b.reviewAt = now.Add(reviewInterval)
	all := b.merge(true)
	for id, fresh := range b.merge(false) {
		if all[id] == nil {
			all[id] = fresh
		}
		maps.Copy(all[id], fresh)
	}
	return all
}

func (b *Board) merge(stale bool) Findings {
	all := Findings{}
	for _, heard := range b.heard {
		for id, verdicts := range heard.verdicts {
			if all[id] == nil {
				all[id] = map[uint32]Finding{}
			}
			for member, passes := range verdicts {
				if found := all[id][member]; heard.stale == stale {
					all[id][member] = Finding{found.Passes || passes, found.Fails || !passes}
				}
			}
		}
	}
	return all
}

// hear takes an update, which shows that the host stands by its earlier ones. It can speak only of the load balancers that it was asked about.
func (b *Board) hear(host uint16, asked []string, told map[string]Verdicts, now time.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	before := b.heard[host]
	if before != nil && len(told) == 0 && len(asked) == len(before.verdicts) {
		before.at = now
		return
	} else if before == nil && len(asked) == 0 {
		return
	}
	next := &peerReport{verdicts: map[string]Verdicts{}, at: now}
	if before != nil {
		next.proxies = before.proxies
	}
	for _, id := range asked {
		verdicts, changed := told[id]
		if next.verdicts[id] = verdicts; !changed && before != nil {
			next.verdicts[id] = before.verdicts[id]
		}
	}
	if b.heard == nil {
		b.heard = map[uint16]*peerReport{}
	}
	b.heard[host], b.reviewAt = next, time.Time{}
}

// verdictFeed is what one subscriber has been told.
type verdictFeed struct {
	*Board
	balancers   []string
	told        map[string]Verdicts
	toldProxies Proxies
	seen        uint64
	begun       bool
}

// due returns all verdicts at first, and then those that have changed. The proxies come whole, or not at all.
func (f *verdictFeed) due() (news update) {
	f.mu.Lock()
	own, ownProxies, revision := f.own, f.ownProxies, f.revision
	f.mu.Unlock()
	if f.begun && revision == f.seen {
		return news
	}
	verdicts, proxies := map[string]Verdicts{}, Proxies{}
	for _, id := range f.balancers {
		if !f.begun || !maps.Equal(own[id], f.told[id]) {
			verdicts[id] = own[id]
		}
		if proxy, has := ownProxies[id]; has {
			proxies[id] = proxy
		}
	}
	if news.Verdicts = verdicts; !f.begun || !maps.Equal(proxies, f.toldProxies) {
		news.Proxies, news.HasProxies = proxies, true
	}
	f.told, f.toldProxies, f.seen, f.begun = own, proxies, revision, true
	return news
}
