//go:build root

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"neutrino/agent/local"
	"neutrino/test/lab"
)

// fillerRules allow ports that nothing listens on.
func fillerRules(first uint16, count int) (rules []lab.Fields) {
	for i := range uint16(count) {
		rules = append(rules, lab.Allow("tcp", first+i, "0.0.0.0/0"))
	}
	return rules
}

// stops checks that a change ends an open UDP flow.
func stops(t *testing.T, l *lab.Lab, from *lab.Node, call lab.Call, server *lab.Workload, reason string, change func()) {
	t.Helper()
	conn := holdOpen(t, from, call)
	change()
	l.CatchUp(t)
	seen := server.Capture(t, "eth0")
	server.Host.AwaitDrop(t, reason, func() { _, _ = conn.Write([]byte("too late")) })
	heardNone(t, "the server", seen, arriving("too late"))
}

func TestProjectsShareAFullMap(t *testing.T) {
	t.Parallel()
	const otherPort = echoPort + 1
	// The projects may have 60 of the 64 rules.
	l := newLab(t, lab.Options{Hosts: 1, AgentFlags: []string{"--map-size", "rules=64"}})
	l.ExpectDrops(t, "ingress_denied", "no_route")
	noisy, quiet, h1 := l.Project(t, "noisy"), l.Project(t, "quiet"), l.Node("h1")

	// Two firewalls with equal rules, in both directions, take 46 entries.
	var rules []lab.Fields
	for port := range 22 {
		rules = append(rules, lab.Fields{"action": "deny", "protocol": "tcp", "destination_port": fmt.Sprint(port + 1)})
	}
	policy := firewallPolicy(noisy, append(rules, lab.Fields{"action": "allow"})...)
	var firewall string
	var guarded *lab.Network
	for range 2 {
		guarded = noisy.Network("guarded", "10.0.0.0/24")
		noisy.Router("router", guarded)
		port := noisy.List("ports?device_owner=network:router_interface&network_id=" + guarded.ID)[0].ID()
		firewall = "fwaas/firewall_groups/" + noisy.Create("fwaas/firewall_groups",
			lab.Fields{"ingress_firewall_policy_id": policy, "egress_firewall_policy_id": policy, "ports": []string{port}}).ID()
		noisy.Await(firewall, "status", "ACTIVE")
	}
	behind := noisy.Workload("behind", "h1", guarded, withoutPortSecurity, lab.Fields{"security_groups": []string{}})
	behind.Serve(t, echoPort)
	outside := lab.UDP(noisy.FloatingIP(behind.Port.ID).Addr, echoPort)
	l.Outside().Reach(t, outside)

	network, group := quiet.Network("net", "10.0.0.0/24"), quiet.Group("servers", lab.Allow("udp", echoPort, "0.0.0.0/0"))
	rule := quiet.Rule(group, lab.Allow("udp", otherPort, "0.0.0.0/0"))
	client, server := quiet.Workload("client", "h1", network), quiet.Workload("listener", "h1", network, lab.Groups(group))
	server.Serve(t, echoPort)
	server.Serve(t, otherPort)
	grow := func(first uint16, count int) (ids []string) {
		rules := fillerRules(first, count)
		for _, rule := range rules {
			rule["security_group_id"] = group
		}
		for _, rule := range quiet.CreateAll("security-group-rules", rules) {
			ids = append(ids, rule.ID())
		}
		return ids
	}

	// The later project gets its room, and the firewalls that give it up let nothing by.
	var added []string
	stops(t, l, l.Outside(), outside, behind, "no_route", func() { added = grow(1000, 14) })
	noisy.Await(firewall, "status", "ERROR")
	if failing := agentStatus(t, h1).Failing; slices.ContainsFunc(failing, func(f local.Failure) bool {
		return f.Kind != "router" || !strings.Contains(f.Problem, "map rules is full") || !strings.Contains(f.Problem, "--map-size")
	}) {
		t.Errorf("the failures are %v", failing)
	}

	// A project that is over its own share loses a deleted rule, and keeps the others.
	added = append(added, grow(2000, 50)...)
	quiet.Await("ports/"+server.ID, "status", "ERROR")
	stops(t, l, client.Node, lab.UDP(server.V4(), otherPort), server, "ingress_denied", func() { quiet.Delete("security-group-rules/" + rule) })
	client.MustEcho(t, lab.UDP(server.V4(), echoPort), 10)

	for _, id := range added {
		quiet.Delete("security-group-rules/" + id)
	}
	quiet.Await("ports/"+server.ID, "status", "ACTIVE")
	noisy.Await(firewall, "status", "ACTIVE")
	l.Outside().Reach(t, outside)
}
