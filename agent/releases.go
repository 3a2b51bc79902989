package agent

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"sync/atomic"
	"time"

	"neutrino/agent/tables"
	"neutrino/agent/wiring"
	"neutrino/agent/worker"
	"neutrino/control/rpc"
	"neutrino/loader"
)

const (
	// releaseRetry is how often the releases that cannot be confirmed yet are looked at.
	releaseRetry = time.Second
	// mostExceptions keeps a confirmation within one message. Later releases wait for these.
	mostExceptions = 5000
)

// confirmer tells the server which released addresses have left this host, so that other projects may have them.
// Each release waits only for the objects that had its address.
type confirmer struct {
	*Agent
	// Every release up to the id through is confirmed or open. after is where to read the open ones again.
	epoch          int64
	after, through string
	open           []openRelease
	// sent is nil while the server's copy is not known.
	sent *rpc.Confirmation
}

type openRelease struct {
	rpc.Release
	// fetched is set once the loop has been given the objects as they are after the release.
	fetched *atomic.Bool
}

func (a *Agent) confirmReleases(ctx context.Context) {
	c, failures := confirmer{Agent: a}, a.trouble("releases", "cannot confirm that released addresses have left this host")
	for wait := time.Hour; ; {
		if worker.Sleep(ctx, wait, a.releasesChanged); ctx.Err() != nil {
			return
		}
		err := c.round(ctx)
		if ctx.Err() == nil && a.fetcher.Problem() == "" {
			failures.Note(err)
		}
		if wait = time.Hour; err != nil || len(c.open) > 0 {
			wait = releaseRetry
		}
	}
}

func (c *confirmer) round(ctx context.Context) error {
	if c.confirmAgain.Swap(false) {
		c.sent = nil
	}
	if err := c.read(ctx); err != nil {
		return err
	}
	holding, open, err := c.examine(ctx)
	if err != nil {
		return err
	}
	next, shrinks := rpc.Confirmation{Holding: holding, Through: c.through, Epoch: c.epoch}, c.sent == nil || len(open) < len(c.open)
	for _, release := range open[:min(len(open), mostExceptions)] {
		next.Except = append(next.Except, release.ID)
	}
	if len(open) > mostExceptions {
		next.Through = open[mostExceptions-1].ID
	}
	if c.sent != nil {
		// What the host has newly taken on is told at once. What it has let go of waits for the disk.
		grown := *c.sent
		grown.Holding = union(grown.Holding, holding)
		if shrinks = shrinks || len(grown.Holding) > len(holding); !shrinks {
			if slices.Equal(holding, c.sent.Holding) {
				return nil
			}
		} else if err := c.send(ctx, grown); err != nil {
			return err
		}
	}
	if shrinks {
		if err := c.awaitSnapshot(ctx); err != nil {
			return err
		}
	}
	c.open = open
	return c.send(ctx, next)
}

// read finds the new releases, and has their objects fetched.
func (c *confirmer) read(ctx context.Context) error {
	known := map[string]*atomic.Bool{}
	for _, release := range c.open {
		known[release.ID] = release.fetched
	}
	var open []openRelease
	if len(c.open) == 0 {
		c.after = c.through
	}
	for page := (rpc.ReleasePage{Next: c.after, More: true}); page.More; {
		var err error
		if page, err = rpc.GetReleases.Do(ctx, c.link, rpc.ReleaseQuery{After: page.Next}); err != nil {
			return err
		} else if page.Epoch != c.epoch {
			*c = confirmer{Agent: c.Agent, epoch: page.Epoch}
			return c.read(ctx)
		}
		for _, release := range page.Releases {
			fetched := known[release.ID]
			if release.ID > c.through {
				fetched = new(atomic.Bool)
				c.fetcher.Refresh(release.From, func() {
					fetched.Store(true)
					c.releasesChanged.Raise()
				})
			}
			if fetched != nil {
				open = append(open, openRelease{release, fetched})
			} else if len(open) == 0 {
				c.after = release.ID
			}
		}
		if !page.More {
			c.open, c.through = open, page.Next
		}
	}
	return nil
}

// examine returns the networks and routers that the maps hold, and the releases that stay open.
func (c *confirmer) examine(ctx context.Context) (holding []string, open []openRelease, err error) {
	fetched := map[string]bool{}
	for _, release := range c.open {
		if release.fetched.Load() {
			fetched[release.ID] = true
		}
	}
	held, failing, troubled := []string{}, map[rpc.Ref]bool{}, false
	err = c.await(ctx, func() bool {
		if c.desired.Stage != wiring.StageAdmit || c.restored != nil || c.fetched != nil || !c.flushed() {
			return false
		}
		for object := range c.engine.Failures() {
			failing[object] = true
		}
		held, troubled = append(c.replica.Networks.IDs(), c.replica.Routers.IDs()...), c.flushTrouble.Last != ""
		return true
	})
	var addresses map[loader.AddressKey]loader.Address
	if err == nil && len(fetched) > 0 {
		addresses, err = tables.Addresses.In(c.edges.Tables).All()
	}
	if err != nil {
		return nil, nil, err
	}
	for _, release := range c.open {
		entry, present := addresses[loader.NewAddressKey(release.VNI, release.Address)]
		// An address pair's entry leads to no port. One for the project's new use is right if no old entry has been kept.
		replaced := !troubled && !slices.ContainsFunc(release.From, func(from rpc.Ref) bool { return failing[from] })
		if !fetched[release.ID] || present && entry.Kind != loader.AddressShared && (!release.InUse || !replaced) || release.Prefix.IsValid() && !replaced {
			open = append(open, release)
		}
	}
	if troubled && c.sent != nil {
		held = append(held, c.sent.Holding...) // what has left the replica may still be in the maps
	}
	return union(held), open, nil
}

func union(lists ...[]string) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(lists...))))
}

// awaitSnapshot returns once a reboot would bring back nothing that has left the maps.
func (c *confirmer) awaitSnapshot(ctx context.Context) error {
	const patience = 5 * time.Second
	if c.edges.Snapshot == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	select {
	case <-c.edges.Snapshot.Written():
		return nil
	case <-ctx.Done():
		return fmt.Errorf("wait for the snapshot to be written: %w", ctx.Err())
	}
}

func (c *confirmer) send(ctx context.Context, confirmation rpc.Confirmation) error {
	if reflect.DeepEqual(c.sent, &confirmation) {
		return nil
	}
	_, err := rpc.ConfirmReleases.Do(ctx, c.link, confirmation)
	if c.sent = &confirmation; err != nil {
		c.sent = nil
	}
	return err
}
