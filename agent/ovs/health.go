package ovs

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ovn-org/libovsdb/ovsdb"
)

// reconnectInterval is short because a refused connection costs next to nothing.
const reconnectInterval = 250 * time.Millisecond

// Health returns what is wrong, as last checked. It never blocks.
func (s *Switch) Health() Health {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.health
}

// updateHealth runs change with s.mu held, and reports any difference that it makes.
func (s *Switch) updateHealth(change func(*Health)) {
	s.mu.Lock()
	before := s.health
	change(&s.health)
	after := s.health
	s.mu.Unlock()
	switch {
	case after.Problem() == before.Problem():
	case after.Problem() == "":
		s.config.Log.Info("Open vSwitch is well again")
	default:
		s.config.Log.Warn("Open vSwitch has a problem", "problem", after.Problem())
	}
	if after != before {
		s.changed.Raise()
	}
}

func (s *Switch) database() (*Database, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.db == nil {
		return nil, errors.New(s.health.Database)
	}
	return s.db, nil
}

func (s *Switch) noteOutcome(err *error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.failed = *err != nil
}

// connect returns the new connection, or nil.
func (s *Switch) connect(ctx context.Context) *Database {
	db, err := dial(ctx, s.config, s.changed.Raise)
	s.setDatabase(db, err)
	return db
}

func (s *Switch) setDatabase(db *Database, err error) {
	s.updateHealth(func(health *Health) {
		if s.db, health.Database = db, ""; err != nil {
			health.Database = err.Error()
		}
	})
}

func (s *Switch) superviseDatabase(ctx context.Context, db *Database) {
	for {
		if db != nil {
			err := s.awaitLoss(ctx, db)
			db.Close()
			if ctx.Err() == nil {
				s.setDatabase(nil, fmt.Errorf("lost ovsdb-server: %w", err))
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(min(reconnectInterval, s.config.CheckInterval)):
			db = s.connect(ctx)
		}
	}
}

// awaitLoss echoes because a paused server keeps its socket open.
func (s *Switch) awaitLoss(ctx context.Context, db *Database) error {
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-db.client.DisconnectNotify():
			return errors.New("it closed the connection")
		case <-time.After(s.config.CheckInterval):
			// libovsdb's Echo would race with a reply that comes after its timeout.
			if err := db.commit(ctx, []ovsdb.Operation{{Op: ovsdb.OperationSelect, Table: "Open_vSwitch", Columns: []string{"next_cfg"}}}); err != nil {
				return err
			}
		}
	}
}

func (s *Switch) superviseFlows(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(s.config.CheckInterval):
		}
		s.checkFlows(ctx)
		s.mu.Lock()
		if s.failed {
			s.changed.Raise()
		}
		s.mu.Unlock()
	}
}

// checkFlows uses every flow of the integration bridge as a canary, by counting them.
func (s *Switch) checkFlows(ctx context.Context) {
	s.mu.Lock()
	written, db := s.written, s.db
	s.mu.Unlock()
	integration := s.config.IntegrationBridge
	awaitingSync := db != nil && db.view().bridges[integration] == nil
	count, err := s.ofctl.countFlows(ctx, integration, ownFlows)
	if awaitingSync {
		err = nil
	}
	lost := ""
	for bridge, flows := range written.byBridge {
		if err != nil {
			break
		}
		if bridge == integration && count != len(flows) || bridge != integration && s.isEmpty(ctx, bridge) {
			lost = bridge
		}
	}
	if ctx.Err() != nil {
		return
	}
	s.updateHealth(func(health *Health) {
		if health.Switch = ""; err != nil {
			health.Switch = "cannot reach ovs-vswitchd: " + err.Error()
		}
		if s.hung = nil; errors.Is(err, context.DeadlineExceeded) {
			s.hung = err
		}
		if lost != "" && s.written == written {
			s.written, health.Flows = &writtenFlows{}, fmt.Sprintf("bridge %s has lost flows", lost)
		}
	})
}

func (s *Switch) isEmpty(ctx context.Context, bridge string) bool {
	count, err := s.ofctl.countFlows(ctx, bridge, "")
	return err != nil || count == 0
}
