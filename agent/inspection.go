package agent

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"time"

	"neutrino/agent/inspect"
	"neutrino/agent/snapshot"
)

// objectsPath answers GET on the local socket with inspect.Objects.
const objectsPath = "/v1/objects"

// answerPatience is how long a command waits before it does without the agent.
const answerPatience = 5 * time.Second

func (a *Agent) serveObjects(w http.ResponseWriter, r *http.Request) {
	objects, err := ask(r.Context(), a, func() inspect.Objects { return inspect.ObjectsOf(a.replica) })
	if err == nil && len(objects.Hosts) == 0 {
		err = errors.New("the agent has not heard from the server yet")
	}
	for _, elected := range a.GatewayStatus().Addresses {
		objects.Announcers = append(objects.Announcers, inspect.Announcer{VNI: elected.VNI, Address: elected.Address, Host: elected.Holder})
	}
	reply(w, objects, err)
}

// Dirs are the folders through which a command reaches a host's agent, or what it has left.
type Dirs struct{ Run, Pin, State string }

// Inspect opens the pins. Their names come from the agent or, while it does not answer,
// from its snapshot. It calls warn the first time that they may be old, or are missing.
func (d Dirs) Inspect(ctx context.Context, warn func(string)) (*inspect.Host, error) {
	warned := false
	return inspect.Open(ctx, d.Pin, func(ctx context.Context) inspect.Objects {
		var objects inspect.Objects
		patient, cancel := context.WithTimeout(ctx, answerPatience)
		defer cancel()
		if readAnswer(patient, d.Run, objectsPath, &objects) == nil {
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

func (d Dirs) savedObjects() (objects inspect.Objects, warning string) {
	saved, err := snapshot.Read(d.State)
	if err != nil {
		return objects, fmt.Sprintf("names are missing, since the agent does not answer and its snapshot cannot be read (pass its --run-dir or --state-dir): %v", err)
	}
	return inspect.Objects{
		Host: saved.Host, Hosts: byID(saved.Hosts), Networks: byID(saved.Networks), Ports: byID(saved.Ports),
		Groups: byID(saved.Groups), Routers: byID(saved.Routers), Balancers: byID(saved.Balancers),
	}, "the agent does not answer, so names are from its snapshot of " + saved.Written.Local().Format(time.DateTime)
}

func byID[V any](objects map[string]*V) (sorted []*V) {
	for _, id := range slices.Sorted(maps.Keys(objects)) {
		sorted = append(sorted, objects[id])
	}
	return sorted
}
