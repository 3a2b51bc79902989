package server

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"neutrino/control/core"
	"neutrino/control/engine"
	"neutrino/control/identity"
	"neutrino/control/rpc"
)

// serveQuestion passes an admin's question on to hosts, and their answers back as they come.
func (s *Server) serveQuestion(w http.ResponseWriter, r *http.Request) {
	const longestQuestion = 1 << 20
	var question rpc.FleetQuestion
	caller, err := s.Identity.Authenticate(r.Context(), r.Header.Get("X-Auth-Token"))
	switch {
	case errors.Is(err, identity.ErrUnauthenticated):
		http.Error(w, "the token is missing, wrong or expired: log in again", http.StatusUnauthorized)
	case err != nil:
		http.Error(w, rpc.ErrNoDatabase.Error()+": see the server's log", http.StatusServiceUnavailable)
	case !caller.IsAdmin():
		http.Error(w, "only an admin may ask hosts: log in as one", http.StatusForbidden)
	case json.NewDecoder(http.MaxBytesReader(w, r.Body, longestQuestion)).Decode(&question) != nil:
		http.Error(w, "the body is not a question: use the commands of neutrino", http.StatusBadRequest)
	default:
		s.askHosts(r.Context(), w, question)
	}
}

func (s *Server) askHosts(ctx context.Context, w http.ResponseWriter, question rpc.FleetQuestion) {
	var machines map[string]string
	all, err := s.Identity.JoinedHosts(ctx)
	err = cmp.Or(err, s.Core.Read(ctx, engine.System, func(tx *core.Tx) (err error) {
		machines, err = core.MachineIDs(tx)
		return err
	}))
	if err != nil || !s.Bus.Connected() {
		http.Error(w, "the server lacks its database or its bus: see its log", http.StatusServiceUnavailable)
		return
	}
	joined, asked := map[string]json.RawMessage{}, map[string]string{}
	for _, host := range all {
		if len(question.Hosts) == 0 || slices.Contains(question.Hosts, host.Name) {
			joined[host.Name], _ = json.Marshal(host) // of a plain type
			asked[host.Name] = machines[host.Name]
		}
	}
	if i := slices.IndexFunc(question.Hosts, func(name string) bool { return joined[name] == nil }); i >= 0 {
		http.Error(w, fmt.Sprintf("no host named %q has joined: `neutrino hosts` lists those that have", question.Hosts[i]), http.StatusNotFound)
		return
	}
	w.Header().Set("Content-Type", "application/jsonl")
	encoder, control := json.NewEncoder(w), http.NewResponseController(w)
	// A watch lasts as long as its reader does.
	_ = control.SetReadDeadline(time.Time{})
	err = rpc.NewAsker(s.Bus.Conn()).Ask(ctx, asked, question.Question, func(part rpc.Part) error {
		if part.Joined = nil; part.Last {
			part.Joined = joined[part.Host]
		}
		if part.Silent && asked[part.Host] == "" {
			part.Error = "its agent has never reported, or is of the first release, which cannot be asked"
		}
		return errors.Join(control.SetWriteDeadline(time.Now().Add(time.Minute)), encoder.Encode(part), control.Flush())
	})
	if err != nil {
		panic(http.ErrAbortHandler) // so that the answer does not look whole
	}
}
