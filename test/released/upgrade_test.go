//go:build root && long

package released

import (
	"errors"
	"os"
	"strings"
	"testing"

	"neutrino/test/lab"
)

// h1 is the gateway, and h3 has no external link. So the first order sends old hosts' traffic
// through a new gateway, and the second sends new hosts' traffic through an old one.
func TestUpgradeFromTheRelease(t *testing.T) {
	eachRelease(t, func(t *testing.T, r release) {
		old, today := Binary(t, string(r)), lab.Binary(t)
		t.Run("gateway first", func(t *testing.T) {
			t.Parallel()
			upgrade(t, lab.Options{Binary: old}, today, "h1", "h2", "h3")
		})
		t.Run("gateway last", func(t *testing.T) {
			t.Parallel()
			upgrade(t, lab.Options{Binary: old, Hook: "tc", TunnelType: "geneve", IPv6Underlay: true}, today, "h3", "h2", "h1")
		})
	})
}

func upgrade(t *testing.T, options lab.Options, today string, order ...string) {
	s := newSite(t, options)
	step := func(name string, change func(*testing.T)) {
		passed := t.Run(name, func(t *testing.T) {
			s.lab.ExpectDrops(t)
			change(t)
			s.checkGateway(t)
			s.checkNewConnections(t)
			s.checkNewRule(t)
			s.checkNewPorts(t)
			s.checkHealthMonitor(t)
			s.checkOpenConnections(t)
			s.checkGateway(t)
		})
		if !passed {
			t.FailNow()
		}
	}
	step("the release", func(*testing.T) {})
	releasedFields := s.commandFields(t, options.Binary)
	step("the server", func(t *testing.T) { s.restart(t, "server", today) })
	for _, host := range order {
		step(host, func(t *testing.T) {
			s.lab.ExpectDrops(t, "migrating") // A health check may open a flow during the swap.
			s.restart(t, host+"/agent", today)
		})
	}
	step("SNAT by shares", s.awaitShares)
	fields := s.commandFields(t, today)
	for field := range releasedFields {
		if !fields[field] {
			t.Errorf("%s is gone", field)
		}
	}
	t.Run("h1 goes back", func(t *testing.T) { s.goBack(t, today) })
}

// goBack takes the changelog's step, which ends the open connections.
func (s *site) goBack(t *testing.T, today string) {
	l := s.lab
	lab.Must(t, l.Stop("h1/agent"))
	l.Options.Binary = s.release
	if err := l.Start(t.Context(), "h1/agent"); err == nil || !strings.Contains(err.Error(), "have layout 2") {
		t.Fatalf("the release met today's maps with error %v", err)
	}
	s.checkOpenConnections(t)
	for _, c := range s.connections {
		c.Close()
	}
	l.ExpectDrops(t, append(lab.PluggingDrops, "no_flow", "no_neighbor", "no_gateway", "peer_unreachable", "port_closed", "ingress_denied", "snat_exhausted")...)
	s.connections = nil
	lab.Must(t, errors.Join(os.RemoveAll(l.Node("h1").PinDir()), l.Start(t.Context(), "h1/agent")))
	s.awaitGateway(t)
	for _, p := range s.paths {
		p.from.Reach(t, p.calls()[0])
	}
	s.checkNewConnections(t)
	// The lab ends by checking today's agents against a full sync.
	l.ExpectDrops(t, "migrating")
	s.restart(t, "h1/agent", today)
	s.awaitShares(t)
}

func (s *site) awaitShares(t *testing.T) {
	for _, h := range s.hosts {
		lab.Eventually(t, h.Name+" to forget the leased blocks", func() error {
			if dump := strings.TrimSpace(h.Run(t, "bpftool", "--json", "map", "dump", "pinned", h.MapPath("snat_blocks"))); dump != "[]" {
				return errors.New(dump)
			}
			return nil
		})
	}
}
