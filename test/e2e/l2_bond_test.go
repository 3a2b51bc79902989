//go:build root && vm

package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"neutrino/loader"
	"neutrino/test/lab"
)

// bondRefusesXDP gives the bond a spare member whose driver has no XDP, and starts the agent on that.
func bondRefusesXDP(t *testing.T, c *l2Case) {
	h2 := c.lab.Node("h2")
	lab.Must(t, c.lab.Stop("h2/agent"))
	pins, err := filepath.Glob(filepath.Join(h2.PinDir(), "links", string(loader.RoleXDP)+"-*"))
	lab.Must(t, err)
	for _, pin := range pins {
		lab.Must(t, os.Remove(pin))
	}
	runIP(t, h2, "link add spare type bridge")
	lab.Eventually(t, "the bond to lose its program, and take the member", func() error {
		_, err := h2.Command(t.Context(), "ip", "link", "set", "spare", "master", "bond0").Output()
		return err
	})
	lab.Must(t, c.lab.Start(t.Context(), "h2/agent"))

	bond := agentStatus(t, h2).Uplinks[0]
	if bond.Hook != loader.HookClsact || bond.Problem != "" || !strings.Contains(bond.WhyNotXDP, "no native XDP") {
		t.Errorf("the uplink is %+v", bond)
	}
	ends := c.tunnelEnds()
	ends.a.Reach(t, lab.TCP(ends.b.V4(), echoPort))
}
