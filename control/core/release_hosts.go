package core

import (
	"context"
	"errors"
	"slices"
	"time"

	"neutrino/control/engine"
	"neutrino/control/model"
	"neutrino/control/rpc"
	"neutrino/control/store"
)

// confirmation is a host's latest. It is one record however many releases there are, so neither
// releasing nor confirming costs more in a large fleet.
type confirmation struct {
	Host string `json:"host"`
	rpc.Confirmation
}

var confirmations = store.Table[confirmation]{Kind: "confirmation", ID: func(c *confirmation) string { return c.Host }}

// GetReleases returns a page of the releases.
func GetReleases(tx *Tx, _ string, query rpc.ReleaseQuery) (page rpc.ReleasePage, err error) {
	clock, clockErr := tx.Clock()
	found, err := releases.List(tx, store.Query{After: query.After, Limit: rpc.MaxBatch})
	if err := errors.Join(clockErr, err, noteUse(tx, found)); err != nil {
		return page, err
	}
	page.Epoch, page.Next = clock.Epoch, releasesBefore(clock.Sequence+1)
	for _, r := range found {
		page.Releases = append(page.Releases, r.Release)
	}
	if page.More = len(found) == rpc.MaxBatch; page.More {
		page.Next = found[len(found)-1].ID
	}
	return page, nil
}

// ConfirmReleases stores a host's confirmation.
func (c *Core) ConfirmReleases(ctx context.Context, host string, confirmed rpc.Confirmation) error {
	return c.Store.WriteUnclocked(ctx, func(tx *store.Tx) error {
		if clock, err := tx.Clock(); err != nil {
			return err
		} else if clock.Epoch != confirmed.Epoch {
			return errors.New("the database has been restored: read the releases again")
		}
		return confirmations.Put(tx, &confirmation{host, confirmed})
	})
}

// confirmer is a host whose agent confirms releases. No address waits for any other.
type confirmer struct {
	through         string
	holding, except map[string]bool
	// deadSince is zero while it is heard.
	deadSince time.Time
}

type confirmers map[string]*confirmer

func readConfirmers(tx *Tx) (confirmers, error) {
	agents, err := Agents.All(tx)
	found := confirmers{}
	for _, agent := range agents {
		if found[agent.Host] != nil || !slices.Contains(agent.Features, model.FeatureReleases) {
			continue
		}
		latest, err := confirmations.Maybe(tx, agent.Host)
		if err := errors.Join(err, expandAgent(tx, agent)); err != nil {
			return nil, err
		}
		host := &confirmer{}
		if latest != nil {
			host.through, host.holding, host.except = latest.Through, setOf(latest.Holding), setOf(latest.Except)
		}
		if !agent.Alive && agent.HeardAt.unix != 0 {
			host.deadSince = time.Unix(agent.HeardAt.unix+1, 0).Add(ConfigOf(tx).AgentDownTime)
		}
		found[agent.Host] = host
	}
	return found, err
}

func setOf(items []string) map[string]bool {
	set := make(map[string]bool, len(items))
	for _, item := range items {
		set[item] = true
	}
	return set
}

// awaited returns the hosts that may still deliver the address of any of the releases.
func (c confirmers) awaited(found ...*release) (names []string) {
	for name, host := range c {
		if slices.ContainsFunc(found, func(r *release) bool {
			// A host that was dead all the while has never heard of the address.
			missedIt := !host.deadSince.IsZero() && host.deadSince.Before(r.Since)
			concerned := host.holding[r.Via] || slices.Contains(r.Hosts, name)
			return concerned && !missedIt && (host.through < r.ID || host.except[r.ID])
		}) {
			names = append(names, name)
		}
	}
	return sortedSet(names)
}

// ForgetConfirmedReleases only tidies up: an address is free as soon as its hosts have confirmed.
func (c *Core) ForgetConfirmedReleases(ctx context.Context) error {
	var confirmed []string
	err := c.Read(ctx, engine.System, func(tx *Tx) error {
		all, err := releases.All(tx)
		if len(all) == 0 {
			return err
		}
		hosts, err := readConfirmers(tx)
		for _, r := range all {
			if len(hosts.awaited(r)) == 0 {
				confirmed = append(confirmed, r.ID)
			}
		}
		return err
	})
	for batch := range slices.Chunk(confirmed, rpc.MaxBatch) {
		if err != nil {
			break
		}
		err = c.Write(ctx, engine.System, func(tx *Tx) error { return forgetReleases(tx, batch...) })
	}
	return err
}

func forgetReleases(tx *Tx, ids ...string) error {
	for _, id := range ids {
		if err := releases.Delete(tx, id); err != nil {
			return err
		}
	}
	return nil
}
