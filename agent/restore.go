package agent

import (
	"context"
	"errors"
	"os"
	"time"

	"neutrino/agent/fetch"
	"neutrino/agent/snapshot"
	"neutrino/agent/state"
	"neutrino/agent/tables"
	"neutrino/agent/worker"
)

// restoreWait is how long a starting agent waits for the server before it uses the snapshot.
const restoreWait = 3 * time.Second

// restoration is what the loop remembers of the snapshot.
type restoration struct {
	// restored is what the replica holds, until the server's first answer replaces it.
	restored *snapshot.Snapshot
	// restoreDue means that it has yet to reach the tables.
	restoreDue      bool
	snapshotTrouble worker.Trouble
}

func (a *Agent) snapshotOwner() snapshot.Owner {
	return snapshot.Owner{Host: a.config.Host, DatabaseID: a.link.DatabaseID()}
}

// deliver hands the fetcher's news to the snapshot and to the loop.
func (a *Agent) deliver(update fetch.Update) {
	if a.edges.Snapshot != nil {
		a.edges.Snapshot.Save(a.snapshotOwner(), update.Objects)
	}
	a.post(func() {
		// The fetcher's first update is a whole copy, and knows nothing of what was restored.
		if a.restored != nil {
			update.Supersede(a.restored.Objects)
			a.setRestored(nil)
		}
		a.takeUpdate(update)
	})
}

func (a *Agent) setRestored(restored *snapshot.Snapshot) {
	a.restored, a.restoreDue = restored, restored != nil
	a.replica.EditWiring(func(wiring *state.Wiring) { wiring.Restored = restored != nil })
	a.measure()
}

// keepSnapshot writes the snapshot until ctx ends.
func (a *Agent) keepSnapshot(ctx context.Context) {
	if a.edges.Snapshot == nil {
		return
	}
	a.edges.Snapshot.Run(ctx, func(err error) {
		a.post(func() { a.snapshotTrouble.Note(err) })
	})
}

// restoreIfAlone falls back on the snapshot if the first sync has not come, and the server does not answer.
func (a *Agent) restoreIfAlone(ctx context.Context) {
	for a.edges.Snapshot != nil {
		select {
		case <-ctx.Done():
			return
		case <-a.ready:
			return
		case <-time.After(restoreWait):
		}
		if status, err := a.Status(ctx); err == nil && status.Server.Problem != "" && a.link.Duplicate() == "" {
			a.post(a.restore)
			return
		}
	}
}

// recall returns the objects that an earlier agent, or a restore, has written to the maps.
func (a *Agent) recall() (fetch.Objects, error) {
	if settings, err := tables.Settings.In(a.edges.Tables).All(); err != nil || len(settings) == 0 {
		return fetch.Objects{}, err
	} else if a.edges.Snapshot == nil {
		return fetch.Objects{}, errors.New("the host keeps no snapshot")
	}
	found, err := a.edges.Snapshot.Read(a.snapshotOwner())
	if err != nil {
		return fetch.Objects{}, err
	}
	return found.Objects, nil
}

func (a *Agent) restore() {
	settings, err := tables.Settings.In(a.edges.Tables).All()
	var found *snapshot.Snapshot
	if err == nil {
		found, err = a.edges.Snapshot.Restore(a.snapshotOwner(), len(settings) == 0)
	}
	switch {
	case errors.Is(err, os.ErrNotExist):
		a.log.Warn("there is no snapshot to restore, so the ports wait for the server")
	case err != nil:
		a.log.Error("cannot restore the snapshot, so the ports wait for the server", "error", err)
	case found != nil:
		a.log.Warn("the server is away: restoring the snapshot", "written", found.Written, "objects", len(found.ByRef))
		a.takeUpdate(fetch.Update{Objects: found.Objects})
		a.setRestored(found)
	}
}
