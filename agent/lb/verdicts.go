package lb

import (
	"context"
	"maps"
	"slices"
	"time"

	"neutrino/control/model"
	"neutrino/control/rpc"
)

// promptness is how soon the server must answer for a failure to be believed. If it takes
// longer, this host may be the one that was cut off, and the member well.
const promptness = 2 * time.Second

// reporting is the state of the verdicts' way to the server.
type reporting struct {
	// unreported is the health, by member, that the server has yet to accept.
	unreported map[string]model.Status
	// since is when the report that is under way was first made, or zero.
	since time.Time
	// doubted has, for failures from before an outage, when the member will have had time to pass again.
	doubted map[string]time.Time
	// doubts counts those in a row. Each adds patience, so that a server that is only slow hears in the end.
	doubts int
}

// report sends a batch at a time, so that a lost host's members cost the server few transactions.
func (m *monitors) report() {
	var updates []rpc.StatusUpdate
	for id, health := range m.unreported {
		if _, doubted := m.doubted[id]; doubted && health == model.StatusError {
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
	deadline := m.since.Add(promptness * time.Duration(1+m.doubts))
	m.env.Calls.Put("health", func(ctx context.Context, caller rpc.Caller) error {
		if slices.ContainsFunc(updates, func(update rpc.StatusUpdate) bool { return update.Status == model.StatusError }) {
			// The report itself would wait in the connection, and arrive on this host's return.
			if _, err := rpc.GetServicePluginList.Do(ctx, caller, rpc.None{}); err != nil {
				return err
			} else if time.Now().After(deadline) {
				m.env.Post(m.doubt)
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
	m.since, m.doubts = time.Time{}, 0
	m.report()
}

// doubt holds back the failures that are still unreported. They stay in force on this host.
func (m *monitors) doubt() {
	for _, members := range m.wanted {
		for _, member := range members {
			if monitor := member.Monitor; m.unreported[member.MemberID] == model.StatusError {
				recovery := time.Duration((monitor.MaxRetries+1)*monitor.DelaySeconds+monitor.TimeoutSeconds) * time.Second
				m.doubted[member.MemberID] = time.Now().Add(recovery + promptness)
			}
		}
	}
	m.since = time.Time{}
	m.doubts++
	m.report()
}

func (m *monitors) endDoubts() {
	before := len(m.doubted)
	if maps.DeleteFunc(m.doubted, func(_ string, until time.Time) bool { return time.Now().After(until) }); len(m.doubted) < before {
		m.report()
	}
}
