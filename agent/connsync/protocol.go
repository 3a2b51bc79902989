// Package connsync brings what members' hosts know of their connections, and what checking hosts know of their health, to the hosts that pick members.
// It also carries a port's connections to the host that the port moves to.
// A host only ever asks, over TCP, so nobody can send it a connection unasked.
package connsync

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"slices"
	"time"

	"neutrino/agent/conntrack"
	"neutrino/agent/worker"
	"neutrino/control/model"
	"neutrino/loader"
)

const (
	// interval is how often a host looks for something to tell, and quietInterval how often it tells its counts anyway.
	interval, quietInterval = 100 * time.Millisecond, 500 * time.Millisecond
	timeout                 = 5 * time.Second
	mostReports             = 4096
)

// subscription replaces the connection's last one. Hosts of different versions exchange these two, so no field may be renamed.
type subscription struct {
	Nonce string
	Proof []byte
	// Frontends are those whose connections are wanted, and Listeners those whose counts are.
	Frontends []loader.AddressKey
	Listeners []uint32
	// Balancers are those whose verdicts and proxies are.
	Balancers []string
	// With a Claim, the connection carries only its Parcel.
	Claim *Claim
}

func (s subscription) equal(other subscription) bool {
	return slices.Equal(s.Frontends, other.Frontends) && slices.Equal(s.Listeners, other.Listeners) && slices.Equal(s.Balancers, other.Balancers)
}

type update struct {
	Proof   []byte
	Reports []conntrack.Report
	// Counts are all that there are.
	Counts   []conntrack.Count
	Verdicts map[string]Verdicts
	// With HasProxies, these replace all that were told before.
	Proxies    Proxies
	HasProxies bool
}

// proof shows knowledge of the reporting host's secret, which only the deployment's agents have.
func proof(reporting model.Host, role, nonce string) []byte {
	mac := hmac.New(sha256.New, reporting.Secret)
	mac.Write([]byte(role + " " + nonce))
	return mac.Sum(nil)
}

// publish sends updates for the latest subscription, until there is an error or ctx ends.
func (e *Exchange) publish(ctx context.Context, subscriptions <-chan subscription, send func(update) error) error {
	feed, verdicts := e.Sweeper.NewFeed(), verdictFeed{Board: e.Board}
	defer feed.Close()
	var listeners map[uint32]bool
	var told []conntrack.Count
	var toldAt time.Time
	for ctx.Err() == nil {
		select {
		case wanted := <-subscriptions:
			feed.Follow(wanted.Frontends)
			verdicts = verdictFeed{Board: e.Board, balancers: wanted.Balancers}
			listeners, toldAt = map[uint32]bool{}, time.Time{}
			for _, listener := range wanted.Listeners {
				listeners[listener] = true
			}
		default:
		}
		reports, counts, next := feed.Take(), e.Sweeper.Counts(listeners), verdicts.due()
		for due := len(next.Verdicts) > 0 || next.HasProxies || !slices.Equal(counts, told) || time.Since(toldAt) >= quietInterval; due || len(reports) > 0; due = false {
			next.Reports, next.Counts = reports[:min(len(reports), mostReports)], counts
			if err := send(next); err != nil {
				return err
			}
			reports, next, told, toldAt = reports[len(next.Reports):], update{}, counts, time.Now()
		}
		worker.Sleep(ctx, interval, nil)
	}
	return ctx.Err()
}

// replace leaves only the latest value in a channel that has room for one, and one sender.
func replace[T any](channel chan T, value T) {
	select {
	case <-channel:
	default:
	}
	channel <- value
}
