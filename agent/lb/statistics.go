package lb

import (
	"fmt"
	"slices"
	"time"

	"neutrino/agent/manager"
	"neutrino/control/model"
	"neutrino/control/rpc"
)

const (
	statsInterval = 2 * time.Second
	// departedMemory is how long the totals of a load balancer that has left this host are kept for its return.
	departedMemory = 7 * 24 * time.Hour
)

// statistics sends the server this host's share of each listener's traffic, where it has changed.
type statistics struct {
	env manager.Env
	// deployed is the manager's.
	deployed  map[string]*model.LoadBalancer
	due       time.Time
	counterID string
	// accounts are by load balancer, then listener. One that has counted nothing has none.
	accounts map[string]map[string]*account
	// departed has when each load balancer left this host.
	departed map[string]time.Time
	// current means that the counters have been read during the flush under way.
	current bool
}

type account struct {
	// total is carried, from before the load balancer last left, plus the programs' count.
	carried, total model.ListenerStats
	accepted       model.ListenerStats
}

func newStatistics(env manager.Env, deployed map[string]*model.LoadBalancer) *statistics {
	return &statistics{env: env, deployed: deployed, accounts: map[string]map[string]*account{}, departed: map[string]time.Time{}}
}

func (s *statistics) tick(now time.Time) {
	if now.Before(s.due) {
		return
	}
	started := time.Now()
	s.read()
	for id, left := range s.departed {
		if now.Sub(left) > departedMemory {
			delete(s.departed, id)
			delete(s.accounts, id)
		}
	}
	s.send()
	// However many counters there are, reading them takes at most a fiftieth of the loop's time.
	s.due = now.Add(max(statsInterval, 50*time.Since(started)))
}

func (s *statistics) read() {
	stats, err := readCounters(s.env.Reports, s.deployed)
	if err != nil {
		s.env.Log.Warn("cannot read the load balancers' counters", "error", err)
		return
	}
	if len(stats.listeners) > 0 && stats.counterID != s.counterID {
		s.counterID = stats.counterID
		clear(s.accounts)
	}
	for id, listeners := range stats.listeners {
		accounts := map[string]*account{}
		for _, counted := range listeners {
			a := s.accounts[id][counted.ListenerID]
			if a == nil && counted == (model.ListenerStats{ListenerID: counted.ListenerID}) {
				continue
			} else if a == nil {
				a = &account{}
			}
			counted.BytesIn += a.carried.BytesIn
			counted.BytesOut += a.carried.BytesOut
			counted.TotalConnections += a.carried.TotalConnections
			counted.RequestErrors += a.carried.RequestErrors
			a.total, accounts[counted.ListenerID] = counted, a
		}
		delete(s.departed, id)
		if s.accounts[id] = accounts; len(accounts) == 0 {
			delete(s.accounts, id)
		}
	}
}

// leaving takes a last reading before a load balancer's counters are removed. They start
// from zero if it returns, under the same CounterID, so its totals are carried over.
func (s *statistics) leaving(id string, now time.Time) {
	if !s.current {
		s.read()
		s.current = true
	}
	for _, a := range s.accounts[id] {
		a.total.ActiveConnections = 0
		a.carried, s.departed[id] = a.total, now
	}
}

func (s *statistics) flushed() { s.current = false }

// resend repairs a server that has lost totals, as in a restore.
func (s *statistics) resend() {
	for id, accounts := range s.accounts {
		if _, departed := s.departed[id]; departed {
			continue
		}
		for _, a := range accounts {
			a.accepted = model.ListenerStats{}
		}
	}
}

func (s *statistics) send() {
	var changed []*account
	for _, accounts := range s.accounts {
		for _, a := range accounts {
			if a.total != a.accepted {
				changed = append(changed, a)
			}
		}
	}
	page := 0
	for batch := range slices.Chunk(changed, rpc.MaxBatch) {
		report := rpc.Stats{CounterID: s.counterID}
		for _, a := range batch {
			report.Listeners = append(report.Listeners, a.total)
		}
		manager.Ask(s.env, fmt.Sprint("statistics ", page), rpc.UpdatePoolStats, report, func(rpc.None) {
			for i, a := range batch {
				a.accepted = report.Listeners[i]
			}
		})
		page++
	}
}
