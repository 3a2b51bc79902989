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
	env     manager.Env
	ledgers map[Driver]*ledger
	due     time.Time
}

// ledger is one driver's totals.
type ledger struct {
	counterID string
	// accounts are by load balancer, then listener. One that has counted nothing has none.
	accounts map[string]map[string]*account
	// departed has when each load balancer left this host.
	departed map[string]time.Time
	// current means that the counters have been read during the flush under way.
	current bool
}

type account struct {
	// total is carried, from before the load balancer last left, plus the driver's count.
	carried, total model.ListenerStats
	accepted       model.ListenerStats
}

func newStatistics(env manager.Env, drivers ...Driver) *statistics {
	s := &statistics{env: env, ledgers: map[Driver]*ledger{}}
	for _, driver := range drivers {
		s.ledgers[driver] = &ledger{accounts: map[string]map[string]*account{}, departed: map[string]time.Time{}}
	}
	return s
}

func (s *statistics) tick(now time.Time) {
	if now.Before(s.due) {
		return
	}
	started := time.Now()
	for driver, l := range s.ledgers {
		s.read(driver)
		for id, left := range l.departed {
			if now.Sub(left) > departedMemory {
				delete(l.departed, id)
				delete(l.accounts, id)
			}
		}
		s.send(driver.Name(), l)
	}
	// However many counters there are, reading them takes at most a fiftieth of the loop's time.
	s.due = now.Add(max(statsInterval, 50*time.Since(started)))
}

func (s *statistics) read(driver Driver) {
	stats, err := driver.Stats()
	if err != nil {
		s.env.Log.Warn("cannot read the load balancers' counters", "driver", driver.Name(), "error", err)
		return
	}
	l := s.ledgers[driver]
	if len(stats.Listeners) > 0 && stats.CounterID != l.counterID {
		l.counterID = stats.CounterID
		clear(l.accounts)
	}
	for id, listeners := range stats.Listeners {
		accounts := map[string]*account{}
		for _, counted := range listeners {
			a := l.accounts[id][counted.ListenerID]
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
		delete(l.departed, id)
		if l.accounts[id] = accounts; len(accounts) == 0 {
			delete(l.accounts, id)
		}
	}
}

// leaving takes a last reading before a load balancer's counters are removed. They start
// from zero if it returns, under the same CounterID, so its totals are carried over.
func (s *statistics) leaving(driver Driver, id string, now time.Time) {
	l := s.ledgers[driver]
	if !l.current {
		s.read(driver)
		l.current = true
	}
	for _, a := range l.accounts[id] {
		a.total.ActiveConnections = 0
		a.carried, l.departed[id] = a.total, now
	}
}

func (s *statistics) flushed() {
	for _, l := range s.ledgers {
		l.current = false
	}
}

// resend repairs a server that has lost totals, as in a restore.
func (s *statistics) resend() {
	for _, l := range s.ledgers {
		for id, accounts := range l.accounts {
			if _, departed := l.departed[id]; departed {
				continue
			}
			for _, a := range accounts {
				a.accepted = model.ListenerStats{}
			}
		}
	}
}

func (s *statistics) send(driverName string, l *ledger) {
	var changed []*account
	for _, accounts := range l.accounts {
		for _, a := range accounts {
			if a.total != a.accepted {
				changed = append(changed, a)
			}
		}
	}
	page := 0
	for batch := range slices.Chunk(changed, rpc.MaxBatch) {
		report := rpc.Stats{CounterID: l.counterID}
		for _, a := range batch {
			report.Listeners = append(report.Listeners, a.total)
		}
		manager.Ask(s.env, fmt.Sprint("statistics ", driverName, " ", page), rpc.UpdatePoolStats, report, func(rpc.None) {
			for i, a := range batch {
				a.accepted = report.Listeners[i]
			}
		})
		page++
	}
}
