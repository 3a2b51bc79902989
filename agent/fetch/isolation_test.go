package fetch

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"neutrino/control/model"
	"neutrino/control/rpc"
)

// target is how soon a deleted rule must be out of force.
const target = 3 * time.Second

var faults = map[string]fault{"fails": {refuse: true}, "hangs": {delay: callTimeout, refuse: true}}

func group(id, project string, rules int) *model.SecurityGroup {
	return &model.SecurityGroup{ID: id, ProjectID: project, Rules: make([]model.SecurityGroupRule, rules)}
}

// crowd gives a project so many ports on h1, each with a group of its own that has one rule.
func (s *server) crowd(project string, count int) (groups []string) {
	s.put(&model.Network{ID: project, ProjectID: project})
	for i := range count {
		groups = append(groups, fmt.Sprint(project, "-group", i))
		member := port(fmt.Sprint(project, "-port", i), project, "h1", groups[i])
		member.ProjectID = project
		s.put(member, group(groups[i], project, 1))
	}
	return groups
}

// revoke deletes the groups' rules in one burst.
func (s *server) revoke(h *host, project string, groups ...string) {
	s.loseCasts(true)
	for _, id := range groups {
		s.change(group(id, project, 0), rpc.SecurityGroupRuleUpdated, rpc.ObjectScope(id))
	}
	s.loseCasts(false)
	h.ReadLog()
}

func (h *host) hasRules(want int, groups ...string) {
	h.t.Helper()
	for _, id := range groups {
		if held, _ := h.object(rpc.KindGroup, id).(*model.SecurityGroup); held == nil || len(held.Rules) != want {
			h.t.Fatalf("group %s is %+v, and should have %d rules", id, held, want)
		}
	}
}

func (h *host) blames(want ...string) {
	h.t.Helper()
	var got []string
	for ref := range h.Failures() {
		got = append(got, ref.ID)
	}
	if !slices.Equal(got, want) || h.Problem() != "" {
		h.t.Errorf("it blames %v, not %v, and the server for %q", got, want, h.Problem())
	}
}

func TestABadObjectHoldsUpOnlyItself(t *testing.T) {
	for name, fault := range faults {
		t.Run(name, func(t *testing.T) {
			run(t, func(s *server, h *host) {
				groups := s.crowd("a", 100)
				h.start()
				s.spoil(fault, groups[0])
				s.revoke(h, "a", groups...)
				time.Sleep(target)
				h.hasRules(0, groups[1:]...)
				h.hasRules(1, groups[0])

				if calls := s.count(rpc.SecurityGroupRulesForDevices.Verb, func() { time.Sleep(time.Minute) }); calls < 2 || calls > 25 {
					t.Errorf("it tried %d times in a minute", calls)
				}
				if h.blames(groups[0]); h.seen().last.Log != 0 {
					t.Error("it claims to have caught up")
				}
				s.spoil(noFault, groups[0])
				time.Sleep(callTimeout + 2*lastRetry)
				h.hasRules(0, groups[0])
				if h.blames(); h.seen().last.Log != 1 {
					t.Error("it has not caught up")
				}
			})
		})
	}
}

func TestAFullSyncGoesOnWithoutABadObject(t *testing.T) {
	for name, fault := range faults {
		for _, bad := range []string{"a-group0", "a-port0", "a"} {
			t.Run(bad+" "+name, func(t *testing.T) {
				run(t, func(s *server, h *host) {
					s.crowd("a", 10)
					groups := s.crowd("b", 2)
					h.start()
					before := len(h.seen().held.ByRef)
					s.spoil(fault, bad)
					s.put(group(groups[0], "b", 0)) // only the sync can find this
					ticket := h.RequestSync()
					time.Sleep(time.Second)
					s.revoke(h, "b", groups[1])
					time.Sleep(target)
					h.hasRules(0, groups[1])

					time.Sleep(4 * callTimeout)
					h.hasRules(0, groups[0])
					if h.blames(bad); h.seen().syncs != 2 || h.seen().last.Resync == ticket || len(h.seen().held.ByRef) != before {
						t.Errorf("after %d syncs it covers ticket %d, and holds %d of %d objects", h.seen().syncs, h.seen().last.Resync, len(h.seen().held.ByRef), before)
					}
				})
			})
		}
	}
}

func TestAStartingHostTakesWhatItCannotFetchFromItsSnapshot(t *testing.T) {
	for name, fault := range faults {
		t.Run(name, func(t *testing.T) {
			run(t, func(s *server, h *host) {
				s.crowd("a", 1)
				s.crowd("b", 1)
				s.put(port("remote", "a", "h2"), port("deleted", "a", "h2"))
				recalled := Objects{ByRef: maps.Clone(s.objects)}
				h.config.Recall = func() (Objects, error) { return recalled, nil }
				delete(s.objects, rpc.Ref{Kind: rpc.KindPort, ID: "deleted"})
				s.put(group("b-group0", "b", 0))
				s.spoil(fault, "a")
				h.start()
				time.Sleep(target)
				h.hasRules(0, "b-group0")
				h.holds("a", "a-group0", "a-port0", "b", "b-group0", "b-port0", "h1", "remote")
			})
		})
	}
}

func TestAStartingHostThatCannotTellWhatItsMapsHoldWaits(t *testing.T) {
	run(t, func(s *server, h *host) {
		s.crowd("a", 1)
		h.config.Recall = func() (Objects, error) { return Objects{}, errors.New("no snapshot") }
		s.spoil(faults["fails"], "a-group0")
		h.start()
		time.Sleep(time.Minute)
		h.holds()
		s.spoil(noFault, "a-group0")
		time.Sleep(2 * lastRetry)
		h.holds("a", "a-group0", "a-port0", "h1")
	})
}

func TestProjectsTakeTurns(t *testing.T) {
	for _, each := range []time.Duration{slowCall / 2, 10 * time.Second} {
		run(t, func(s *server, h *host) {
			big, small := s.crowd("a", 200), s.crowd("b", 1)
			h.start()
			s.spoil(fault{delay: each}, big...)
			s.revoke(h, "a", big...)
			time.Sleep(10 * time.Second)
			s.revoke(h, "b", small...)
			time.Sleep(2 * gatherTime)
			h.hasRules(0, small...)
			time.Sleep(time.Hour / 2)
			h.hasRules(0, big...)
		})
	}
}

func TestAChangeWaitsForWhatItNeedsButNotForLong(t *testing.T) {
	run(t, func(s *server, h *host) {
		s.crowd("a", 1)
		s.put(group("next", "a", 1))
		h.start()
		s.spoil(faults["hangs"], "next")
		s.change(port("a-port0", "a", "h1", "next"), rpc.PortUpdate, rpc.HostScope("h1"))
		time.Sleep(changePatience * 9 / 10)
		h.holds("a", "a-group0", "a-port0", "h1")
		time.Sleep(changePatience / 2)
		h.holds("a", "a-port0", "h1")
		if groups := h.object(rpc.KindPort, "a-port0").(*model.Port).SecurityGroupIDs; !slices.Equal(groups, []string{"next"}) {
			t.Errorf("the port is in %v", groups)
		}
	})
}

func TestASlowPageUndoesNoNewerChange(t *testing.T) {
	run(t, func(s *server, h *host) {
		s.put(&model.Network{ID: "blue"}, port("local", "blue", "h1"), port("moving", "blue", "h2"), port("slow", "blue", "h2"))
		h.start()
		s.spoil(fault{delay: 2 * time.Second}, "slow")
		h.RequestSync()
		time.Sleep(time.Second)
		s.change(port("moving", "blue", "h3"), rpc.PortUpdate, rpc.ObjectScope("blue"))
		for range 100 {
			if time.Sleep(gatherTime); h.object(rpc.KindPort, "moving").(*model.Port).Host != "h3" {
				t.Fatal("the port is back on its old host")
			}
		}
	})
}

func TestAServerThatIsAwayMeetsNoStorm(t *testing.T) {
	for _, err := range []error{rpc.ErrNoServer, rpc.ErrCallLost, &rpc.RefusedError{Reason: "the database is unavailable"}} {
		run(t, func(s *server, h *host) {
			groups := s.crowd("a", 100)
			h.start()
			s.edit(func() { s.away = err })
			calls := s.count("", func() {
				for _, id := range groups {
					s.put(group(id, "a", 0))
					h.hear(rpc.Change{Verb: rpc.SecurityGroupRuleUpdated, ID: id})
				}
				time.Sleep(time.Minute)
			})
			if calls > 130 || h.Problem() == "" || len(h.Failures()) > 0 {
				t.Errorf("%v: after %d calls it blames %v, and the server for %q", err, calls, h.Failures(), h.Problem())
			}
			if calls = s.count("", func() { time.Sleep(time.Minute) }); calls > 20 {
				t.Errorf("%v: it goes on with %d calls a minute", err, calls)
			}
			s.edit(func() { s.away = nil })
			time.Sleep(2 * lastRetry)
			h.hasRules(0, groups...)
		})
	}
}
