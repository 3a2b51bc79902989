package fetch

import (
	"cmp"
	"errors"
	"time"

	"neutrino/agent/worker"
	"neutrino/control/rpc"
)

// Problem says why the latest attempt to follow the server failed, or is empty.
func (i *inbox) Problem() string {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.problem
}

// Failures says why objects, or lists of ports, cannot be fetched from a server that answers. Do not modify the result.
func (i *inbox) Failures() map[rpc.Ref]string {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.failures
}

var errNoAnswer = errors.New("the server has not answered yet")

// noteProblems publishes how a round went.
func (f *Fetcher) noteProblems(ofServer error) {
	err, failures, now := ofServer, map[rpc.Ref]string{}, time.Now()
	for i, j := range f.backlog.jobs {
		switch {
		case ofServer != nil:
			j.err, j.failures, j.retryAt = nil, 0, time.Time{}
		case ofHost(i):
			err = cmp.Or(err, j.err)
		case j.stuck(now) && (j.call == nil || len(j.call.jobs) == 1):
			failures[i] = "cannot be fetched, so the host keeps what it had and tries again: " + cmp.Or(j.err, errNoAnswer).Error()
		}
	}
	problem, log := worker.ErrorText(err), f.config.Log
	f.mu.Lock()
	before, failedBefore := f.problem, f.failures
	f.problem, f.failures = problem, failures
	f.mu.Unlock()
	if problem == "" && before != "" {
		log.Info("following the server again")
	} else if problem != before {
		log.Warn("cannot follow the server; traffic keeps its last configuration", "error", err)
	}
	for i, failure := range failures {
		if failedBefore[i] == "" {
			log.Warn("an object is out of date", "kind", i.Kind, "id", i.ID, "error", failure)
		}
	}
}
