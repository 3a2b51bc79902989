package sim

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"testing"

	"neutrino/agent/local"
	"neutrino/control/rpc"
)

// spoil fails every fetch of the host that would return the object.
func (h *Host) spoil(id string) {
	h.Intercept(func(_ context.Context, exchange *Exchange) {
		if bytes.Contains(exchange.Reply, []byte(`{"id":"`+id+`"`)) || bytes.Contains(exchange.Reply, []byte(`{"port_id":"`+id+`"`)) {
			exchange.Err = &rpc.RefusedError{Reason: "it is too large"}
		}
	})
}

func (s *Sim) awaitBlame(host *Host, id string) {
	s.t.Helper()
	s.Eventually("the status to name "+id, func() error {
		status := host.Status()
		if status.Server.Problem != "" || !slices.ContainsFunc(status.Failing, func(f local.Failure) bool { return f.ID == id }) {
			return fmt.Errorf("it is %+v", status)
		}
		return nil
	})
}

func TestAnAgentThatCannotFetchOneObjectKeepsItsEntriesAndAppliesTheRest(t *testing.T) {
	s := newFixture(t)
	s.h1.SnapshotDir = t.TempDir()
	s.h1.Stop()
	s.h1.Start()
	// The port spoils the pages of its network and of its group too.
	for _, bad := range []string{s.group, s.network, s.port2} {
		before, leaving := s.h1.Contents(), s.workload(s.h2)
		s.awaitMember(s.h1, s.address(leaving), true)
		s.h1.Stop()
		s.Delete("ports", leaving)
		s.h2.Unplug(leaving)
		s.h1.spoil(bad)
		s.h1.Start()
		s.awaitBlame(s.h1, bad)
		s.Eventually("the deleted port to go, and nothing else", func() error { return s.h1.Contents().Diff(before) })
		s.h1.Intercept(nil)
		s.catchUp(s.h1)
	}
}

func TestAPortLeavesAGroupAlthoughItsNextCannotBeFetched(t *testing.T) {
	s := newFixture(t)
	next := s.Create("security-groups", Fields{"name": "next"})
	s.h1.spoil(next)
	s.Update("ports", s.port1, Fields{"security_groups": []string{next}})
	s.awaitMember(s.h1, s.address(s.port2), false)
	s.awaitBlame(s.h1, next)
	s.Await("ports", s.port1, "status", "DOWN")
	s.h1.Intercept(nil)
	s.Await("ports", s.port1, "status", "ACTIVE")
	s.awaitFresh()
}

func TestAPortStaysUpWhileAFurtherGroupCannotBeFetched(t *testing.T) {
	s := newFixture(t)
	next := s.Create("security-groups", Fields{"name": "next"})
	s.h1.spoil(next)
	s.Update("ports", s.port1, Fields{"security_groups": []string{s.group, next}})
	s.awaitBlame(s.h1, next)
	s.h1.Intercept(nil)
	s.catchUp(s.h1)
	if reports := s.h1.Calls(rpc.UpdateDeviceDown.Verb); reports > 0 {
		t.Errorf("the host reported a port down %d times", reports)
	}
}
