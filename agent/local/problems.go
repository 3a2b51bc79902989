package local

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"neutrino/agent/state"
	"neutrino/loader"
)

// Problem is something that costs traffic, or soon may.
type Problem struct {
	// Kind is one of ProblemKinds.
	Kind, Text string
}

// ProblemKinds are the values of a metric's label.
var ProblemKinds = []string{"server", "sync", "ovs", "link", "gateway", "route", "peer", "rival", "plug", "object"}

// Troubles lists all that the status shows to be wrong.
func (s Status) Troubles() (problems []Problem) {
	note := func(kind, subject, problem string) {
		if problem != "" {
			problems = append(problems, Problem{kind, subject + ": " + problem})
		}
	}
	note("server", "server", s.Server.Problem)
	if !s.RestoredFrom.IsZero() {
		note("sync", "full sync", "none yet; the host runs on its snapshot of "+s.RestoredFrom.Local().Format(time.DateTime))
	} else if !s.Ready {
		note("sync", "full sync", "none yet; traffic keeps its last configuration")
	}
	note("ovs", "Open vSwitch", s.Switch.Problem)
	for _, uplink := range s.Uplinks {
		note("link", "uplink "+uplink.Name, uplink.Problem)
	}
	for _, name := range slices.Sorted(maps.Keys(s.LinkProblems)) {
		note("link", "physical network "+name, s.LinkProblems[name])
	}
	for _, own := range s.Gateways.Standings {
		if own.Host == s.Host && (own.Standing == loader.StateImpaired.String() || own.Standing == loader.StateUnlinked.String()) {
			note("gateway", "gateway on "+own.PhysicalNetwork,
				"this host is "+own.Standing+", and leaves its addresses to any better host: see its uplinks and its link to the server")
		}
	}
	note("route", "routes", s.RouteProblem)
	// A routing daemon that is killed leaves its routes in the kernel, so nothing else shows it.
	if len(s.RoutedNetworks) > 0 && len(s.BrokenPaths) > 1 && !slices.ContainsFunc(s.BrokenPaths, func(path Path) bool { return path.Bare }) {
		note("route", "routes", "several hosts do not answer, as when this host's own routing daemon has died: run `neutrino doctor`")
	}
	for _, path := range s.BrokenPaths {
		note("peer", "host "+path.Host, path.Problem())
	}
	if s.Rival != "" {
		note("rival", "credential", "another machine, at "+s.Rival+", has this host's and is being refused: empty its state folder, and join it under a name of its own")
	}
	for _, failure := range s.Failing {
		kind := "object"
		switch failure.Kind {
		case state.KindPlug, state.KindDevice:
			kind = "plug"
		case state.KindNextHop:
			kind = "peer"
		default:
		}
		note(kind, fmt.Sprintf("%s %s", failure.Kind, failure.ID), failure.Problem)
	}
	return problems
}
