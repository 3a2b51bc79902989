// Package ovs keeps Open vSwitch in the shape that the agent needs: the integration
// bridge, the flood link to the tunnels, and a bridge for each physical network.
//
// One goroutine drives a Switch:
//
//	for range sw.Changed() {
//		facts, err := sw.Sync(ctx)             // which devices are plugged
//		vlans, err := sw.AssignVLANs(ctx, ids) // before writing the maps
//		...                                    // attach the programs
//		err = sw.Apply(ctx, desired)           // admit the ports
//	}
//
// Each call is cheap when nothing has changed. After any failure Changed fires again.
package ovs

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os/exec"
	"sync"
	"sync/atomic"

	"neutrino/agent/hostnet"
	"neutrino/agent/worker"
)

// Switch is the agent's hold on Open vSwitch. Health, Changed and Close may be called
// from any goroutine, and the rest from one at a time.
type Switch struct {
	config     Config
	ofctl      ofctl
	changed    worker.Signal
	stop       context.CancelFunc
	stopped    sync.WaitGroup
	linkEvents io.Closer
	linksStale atomic.Bool

	// These belong to the caller's goroutine.
	facts     Facts
	linkCache map[string]hostnet.Link
	vlans     *vlanPool
	desired   *Desired
	record    *record
	// These spare the kernel a question on every pass, until Recheck.
	socketRefused, vethsChecked bool

	mu sync.Mutex
	db *Database // nil while disconnected
	// written holds each bridge's flows as last written. It is replaced, never altered.
	written *writtenFlows
	health  Health
	// hung is set while ovs-vswitchd does not answer, so that callers need not wait to find out.
	hung error
	// failed is set while the last Sync or Apply is to be tried again.
	failed bool
}

type writtenFlows struct{ byBridge map[string]flowList }

// Open starts following Open vSwitch, which need not be running yet. It changes
// nothing there. The caller must Close the Switch.
func Open(ctx context.Context, config Config) (*Switch, error) {
	if err := config.Validate(); err != nil {
		return nil, err
	}
	if _, err := exec.LookPath("ovs-ofctl"); err != nil {
		return nil, fmt.Errorf("%w: install Open vSwitch: %w", ErrConfig, err)
	}
	config = config.withDefaults()
	s := &Switch{config: config, ofctl: ofctl{config}, changed: worker.NewSignal(), written: &writtenFlows{}}
	s.linksStale.Store(true)
	var err error
	s.linkEvents, err = hostnet.WatchLinks(func() {
		s.linksStale.Store(true)
		s.changed.Raise()
	})
	if err != nil {
		return nil, err
	}
	db := s.connect(ctx)
	ctx, s.stop = context.WithCancel(context.WithoutCancel(ctx))
	s.stopped.Go(func() { s.superviseDatabase(ctx, db) })
	s.stopped.Go(func() { s.superviseFlows(ctx) })
	s.changed.Raise()
	return s, nil
}

// Close stops following. The bridges and their flows stay as they are.
func (s *Switch) Close() error {
	s.stop()
	s.stopped.Wait()
	return s.linkEvents.Close()
}

// Changed signals that Sync has something to do or to tell, or that Health has changed.
func (s *Switch) Changed() <-chan struct{} { return s.changed }

// Sync builds what is missing of the bridges and returns the facts, which the caller
// must not alter. Once there has been an Apply it also restores that state, such as after
// a restart of Open vSwitch; until then it changes no flow. When Open vSwitch is out of
// reach it returns the last known facts with the error.
func (s *Switch) Sync(ctx context.Context) (facts Facts, err error) {
	defer s.noteOutcome(&err)
	db, err := s.database()
	if err != nil {
		return s.facts, err
	}
	if err := s.ensureBridges(ctx, db); err != nil {
		return s.facts, err
	}
	now, err := s.observe(db)
	if err != nil {
		return s.facts, err
	}
	restored, err := s.restorePorts(ctx, db, now)
	if restored && err == nil {
		now, err = s.observe(db)
	}
	if err != nil {
		return s.facts, err
	}
	s.facts = now.facts(s.config)
	maps.Copy(s.facts.Devices, s.keepRecord(now))
	s.facts.Vanished = s.vanished(now)
	if s.desired == nil {
		return s.facts, now.checkLinks(s.config)
	}
	return s.facts, s.enforce(ctx, db, now)
}

// AssignVLANs gives a local VLAN to each network that lacks one, and returns those of
// all networks by id. They survive a restart, and are freed by an Apply that leaves
// the network out. With ErrNoLocalVLAN the result holds the networks that have one.
func (s *Switch) AssignVLANs(ctx context.Context, networkIDs []string) (map[string]uint16, error) {
	if s.vlans == nil {
		if _, err := s.Sync(ctx); s.vlans == nil {
			return nil, err
		}
	}
	before := maps.Clone(s.vlans.byNetwork)
	exhausted := s.vlans.assign(networkIDs)
	if len(s.vlans.byNetwork) == len(before) {
		return before, exhausted
	}
	if err := s.saveVLANs(ctx); err != nil {
		s.vlans.byNetwork = before
		s.noteOutcome(&err)
		return maps.Clone(before), err
	}
	return maps.Clone(s.vlans.byNetwork), exhausted
}

func (s *Switch) saveVLANs(ctx context.Context) error {
	db, err := s.database()
	if err != nil {
		return err
	}
	bridge, err := db.view().integrationBridge(s.config.IntegrationBridge)
	if err != nil {
		return err
	}
	return db.commit(ctx, s.vlans.save(bridge))
}

// Apply makes the switch carry desired, which it keeps, and nothing else. A port that
// is not plugged, has a Problem, or is on a network that is not listed stays closed.
// An Apply that changes nothing runs no command and writes nothing.
func (s *Switch) Apply(ctx context.Context, desired Desired) (err error) {
	s.desired = nil
	if s.vlans == nil {
		if _, err := s.Sync(ctx); s.vlans == nil {
			return err
		}
	}
	defer s.noteOutcome(&err)
	s.desired = &desired
	ids := make([]string, len(desired.Networks))
	for i, network := range desired.Networks {
		ids[i] = network.ID
	}
	s.vlans.keepOnly(ids)
	exhausted := s.vlans.assign(ids)
	db, err := s.database()
	if err != nil {
		return err
	}
	now, err := s.observe(db)
	if err != nil {
		return err
	}
	return errors.Join(exhausted, s.enforce(ctx, db, now))
}

// Recheck makes the next Sync or Apply compare every flow with the bridges', for a
// periodic full sync. Missing flows are noticed without it; altered and added ones are not.
func (s *Switch) Recheck() {
	s.socketRefused, s.vethsChecked = false, false
	s.mu.Lock()
	defer s.mu.Unlock()
	s.written = &writtenFlows{}
}

func (s *Switch) links() (map[string]hostnet.Link, error) {
	if s.linksStale.Swap(false) {
		links, err := hostnet.Links()
		if err != nil {
			s.linksStale.Store(true)
			return nil, err
		}
		s.linkCache = links
	}
	return s.linkCache, nil
}
