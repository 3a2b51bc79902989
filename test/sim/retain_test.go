package sim

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"neutrino/agent/state"
	"neutrino/control/rpc"
)

// A newer server may send what an agent that has just gone back a version cannot plan.
// The object keeps its keys, and only the policy in them changes.
func TestAnObjectThatFailsInTheFirstSyncKeepsItsEntries(t *testing.T) {
	s := newFixture(t)
	s.route()
	s.balance()
	s.awaitFresh()

	for _, forgery := range []struct {
		kind           state.Kind
		verb, old, new string
		// policy are the tables whose values change.
		policy []string
	}{
		{rpc.KindBalancer, rpc.GetLogicalDevice.Verb, "ROUND_ROBIN", "FUTURE", nil},
		{rpc.KindBalancer, rpc.GetLogicalDevice.Verb, `"ebpf"`, `"future"`, nil},
		{rpc.KindRouter, rpc.SyncRouters.Verb, `"port_id":`, `"firewall_group_id":"future","port_id":`, []string{"endpoints", "routes"}},
		{rpc.KindGroup, rpc.SecurityGroupRulesForDevices.Verb, `"ip_version":4`, `"ip_version":5`, []string{"rule_sets"}},
		{state.KindWiring, rpc.TunnelSync.Verb, `"vxlan"`, `"future"`, nil},
		{rpc.KindPort, "", `"security_groups":[`, `"security_groups":[` + strings.Repeat(`"`+s.group+`",`, 40), []string{"ports"}},
	} {
		// What nothing owns is pruned all the same.
		leaving := s.Create("ports", s.portFields())
		s.awaitMember(s.h1, s.address(leaving), true)
		s.h1.Crash()
		s.Delete("ports", leaving)
		want := s.h1.FreshContents()
		s.h1.Intercept(func(_ context.Context, exchange *Exchange) {
			if forgery.verb == "" || exchange.Verb == forgery.verb {
				exchange.Reply = bytes.ReplaceAll(exchange.Reply, []byte(forgery.old), []byte(forgery.new))
			}
		})
		s.h1.Start().Resync()
		if failing := fmt.Sprint(s.h1.Status().Failing); !strings.Contains(failing, "{"+string(forgery.kind)+" ") {
			t.Errorf("no %s fails, but only %s", forgery.kind, failing)
		}
		if got := s.h1.Contents(); (got.Diff(want) == nil) != (forgery.policy == nil) {
			t.Errorf("with a failing %s, the difference is: %v", forgery.kind, got.Diff(want))
		} else if err := withoutValues(got, forgery.policy).Diff(withoutValues(want, forgery.policy)); err != nil {
			t.Errorf("with a failing %s, %v", forgery.kind, err)
		}
		s.h1.Intercept(nil)
		s.h1.Resync()
		s.awaitFresh()
	}
}

func withoutValues(contents Contents, tables []string) (cut Contents) {
	for _, line := range contents {
		if slices.Contains(tables, strings.Fields(line)[0]) {
			line, _, _ = strings.Cut(line, ": ")
		}
		cut = append(cut, line)
	}
	slices.Sort(cut)
	return cut
}
