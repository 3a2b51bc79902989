package inspect

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"neutrino/agent/local"
	"neutrino/agent/snapshot"
	"neutrino/agent/state"
)

// answerPatience is how long a command waits before it does without the agent.
const answerPatience = 5 * time.Second

// Dirs are the folders through which a command reaches a host's agent, or what it has left.
type Dirs struct{ Run, Pin, State string }

// HaveAgent reports whether one runs here, or has left its pins. A run folder that cannot be read is taken for an agent's.
func (d Dirs) HaveAgent() bool {
	_, socketErr := os.Stat(filepath.Join(d.Run, local.SocketName))
	_, pinsErr := os.Stat(d.Pin)
	return !errors.Is(socketErr, fs.ErrNotExist) || pinsErr == nil
}

// Inspect opens the pins. Their names come from the agent or, while it does not answer,
// from its snapshot. It calls warn the first time that they may be old, or are missing.
func (d Dirs) Inspect(ctx context.Context, warn func(string)) (*Host, error) {
	warned := false
	return Open(ctx, d.Pin, func(ctx context.Context) Objects {
		patient, cancel := context.WithTimeout(ctx, answerPatience)
		defer cancel()
		if objects, err := local.Get[Objects](patient, d.Run, local.ObjectsPath); err == nil {
			return objects
		}
		objects, warning := d.savedObjects()
		if !warned && ctx.Err() == nil {
			warned = true
			warn(warning)
		}
		return objects
	})
}

func (d Dirs) savedObjects() (objects Objects, warning string) {
	saved, err := snapshot.Read(d.State)
	if err == nil {
		replica := state.NewReplica(saved.Host)
		replica.Apply(saved.ByRef)
		answer, _ := json.Marshal(replica.Export()) // it was just read from JSON
		err = json.Unmarshal(answer, &objects)
	}
	if err != nil {
		return objects, fmt.Sprintf("names are missing, since the agent does not answer and its snapshot cannot be read (pass its --run-dir or --state-dir): %v", err)
	}
	return objects, "the agent does not answer, so names are from its snapshot of " + saved.Written.Local().Format(time.DateTime)
}
