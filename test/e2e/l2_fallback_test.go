//go:build root && long

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"neutrino/agent/local"
	"neutrino/loader"
	"neutrino/test/lab"
)

// A Linux bridge refuses native XDP with the error of a bond whose mode or members lack it, and
// every kernel has one.
func TestAnUplinkThatRefusesXDPFallsBackToTC(t *testing.T) {
	t.Parallel()
	testFallback(t, "bridge")
}

// testFallback moves a host's underlay onto a device of that kind.
func testFallback(t *testing.T, kind string) {
	t.Helper()
	s := newL2Lab(t, lab.Options{Hosts: 2})
	h2 := s.lab.Node("h2")
	lab.Must(t, s.lab.Stop("h2/agent"))
	for _, command := range []string{
		"link add joined up type " + kind, "address flush dev " + h2.UnderlayLink(), "link set " + h2.UnderlayLink() + " down",
		"link set " + h2.UnderlayLink() + " master joined", "link set " + h2.UnderlayLink() + " up",
		fmt.Sprint("address add ", h2.TunnelAddr(), "/24 dev joined"),
	} {
		iproute(t, h2, command)
	}
	lab.Must(t, s.lab.Start(t.Context(), "h2/agent"))

	s.run("the status says why, and tunnels work", func(t *testing.T, c *l2Case) {
		uplinks := agentStatus(t, h2).Uplinks
		i := slices.IndexFunc(uplinks, func(uplink local.UplinkStatus) bool { return uplink.Name == "joined" })
		if i < 0 || uplinks[i].Hook == loader.HookXDP || uplinks[i].Problem != "" || !strings.Contains(uplinks[i].WhyNotXDP, "no native XDP") {
			t.Errorf("the uplinks are %+v", uplinks)
		}
		ends := c.tunnelEnds()
		ends.a.MustEcho(t, lab.TCP(ends.b.V4(), echoPort), 100_000)
	})
}
