package lb

import (
	"context"
	"maps"
	"slices"
	"time"

	"neutrino/control/model"
	"neutrino/control/rpc"
)

// reportTimeout is how soon the server must answer for a failure to be believed. If it takes
// longer, this host may be the one that was cut off, and the member healthy.
const reportTimeout = 2 * time.Second

// reporting is the state of the verdicts' delivery to the server.
type reporting struct {
	// unreported is the health, by member, that the server has yet to accept.
	unreported map[string]model.Status
	// since is when the report that is under way was first made, or zero.
	since time.Time
	// withheld has, for failures seen during an outage, when the member will have had time to pass again.
	withheld map[string]time.Time
	// repeated has when each verdict was last sent again.
	repeated map[string]time.Time
	// delays counts late answers in a row. Each extends the timeout, so that a slow server still gets the report.
	delays int
	// batch counts the reports that have been queued. Each replaces the one before.
	batch int
}

// repeat reports a verdict again. Two hosts that cannot hear each other both check, and must not overrule each other without pause.
func (m *monitors) repeat(id string, health model.Status) {
	const pause = 10 * time.Second
	if m.unreported[id] == health {
		return
	} else if until := m.repeated[id].Add(pause); health == model.StatusError && time.Now().Before(until) {
		m.withheld[id] = until
	}
	m.unreported[id], m.repeated[id] = health, time.Now()
}

// report sends a batch at a time, so that a lost host's members cost the server few transactions.
func (m *monitors) report() {
	var updates []rpc.StatusUpdate
	for id, health := range m.unreported {
		if _, withheld := m.withheld[id]; withheld && health == model.StatusError {
			continue
		}
		if updates = append(updates, rpc.StatusUpdate{ObjectType: rpc.ObjectMember, ObjectID: id, Status: health}); len(updates) == rpc.MaxBatch {
			break
		}
	}
	if len(updates) == 0 {
		m.since = time.Time{}
		return
	} else if m.since.IsZero() {
		m.since = time.Now()
	}
	m.batch++
	batch, deadline := m.batch, m.since.Add(reportTimeout*time.Duration(1+m.delays))
	m.env.Calls.Put("health", func(ctx context.Context, caller rpc.Caller) error {
		if slices.ContainsFunc(updates, func(update rpc.StatusUpdate) bool { return update.Status == model.StatusError }) {
			// Test the connection first: the report itself would be buffered, and arrive stale after an outage.
			if _, err := rpc.GetServicePluginList.Do(ctx, caller, rpc.None{}); err != nil {
				return err
			} else if time.Now().After(deadline) {
				m.env.Post(func() { m.withhold(batch) })
				return nil
			}
		}
		_, err := rpc.UpdateStatus.Do(ctx, caller, updates)
		if err == nil {
			m.env.Post(func() { m.reported(updates) })
		}
		return err
	})
}

func (m *monitors) reported(updates []rpc.StatusUpdate) {
	for _, update := range updates {
		if m.unreported[update.ObjectID] == update.Status {
			delete(m.unreported, update.ObjectID)
		}
	}
	m.since, m.delays = time.Time{}, 0
	m.report()
}

// withhold holds back the failures that are still unreported. They stay in force on this host.
func (m *monitors) withhold(late int) {
	if late != m.batch {
		return
	}
	for _, members := range m.wanted {
		for _, member := range members {
			if monitor := member.Monitor; m.unreported[member.MemberID] == model.StatusError {
				recovery := time.Duration((monitor.MaxRetries+1)*monitor.DelaySeconds+monitor.TimeoutSeconds) * time.Second
				m.withheld[member.MemberID] = time.Now().Add(recovery + reportTimeout)
			}
		}
	}
	m.since = time.Time{}
	m.delays++
	m.report()
}

func (m *monitors) endWithholding() {
	before := len(m.withheld)
	if maps.DeleteFunc(m.withheld, func(_ string, until time.Time) bool { return time.Now().After(until) }); len(m.withheld) < before {
		m.report()
	}
}
