//go:build root && vm && long

package e2e

import (
	"testing"

	"neutrino/test/lab"
)

func TestCoreXDPWorksOnAnActiveBackupBond(t *testing.T) { testBond(t, false) }
func TestCoreXDPWorksOnAnLACPBond(t *testing.T)         { testBond(t, true) }

func testBond(t *testing.T, lacp bool) {
	s := newL2Lab(t, lab.Options{Hosts: 2, Bond: true, LACP: lacp, NoExternal: []string{"h2"}, UnderlayMTU: 9000, ServerFlags: []string{"--physical-mtu", "9000"}})
	s.run("members fail, return, leave and join", func(t *testing.T, c *l2Case) {
		path, fabric := c.steeredPath(), c.lab.Fabric()
		path.public.Timeout = lab.Patience() / 40
		onBoth := func(when string, change func(host *lab.Node)) {
			for _, host := range c.lab.Hosts() {
				change(host)
			}
			lab.Eventually(t, "XDP to do the work "+when, func() error { return path.inXDP(t, "bond0", "bond0", 100) })
		}
		cable := func(member, state string) func(*lab.Node) {
			return func(host *lab.Node) { iproute(t, fabric, "link set", host.FabricPort(member), state) }
		}
		onBoth("at first", func(*lab.Node) {})
		c.lab.Outside().MustEcho(t, path.public, 8000)
		onBoth("without the first member", cable("nic0", "down"))
		onBoth("with it back", cable("nic0", "up"))
		if !lacp {
			checkBackupIsSilent(t, path)
		}
		onBoth("once the second has left", func(host *lab.Node) { iproute(t, host, "link set nic1 nomaster") })
		onBoth("on a new member alone", func(host *lab.Node) {
			host.Run(t, "ethtool", "-K", "nic1", "rxvlan", "on")
			iproute(t, host, "link set nic1 master bond0")
			cable("nic0", "down")(host)
		})
		wantWords(t, c.lab.Node("h1").Run(t, "ethtool", "-k", "nic1"), "rx-vlan-offload: off")

		for _, host := range c.lab.Hosts() {
			lab.Must(t, c.lab.Stop(host.Name+"/agent"))
			cable("nic0", "up")(host)
			cable("nic1", "down")(host)
		}
		c.lab.Outside().Reach(t, path.public)
		for _, host := range c.lab.Hosts() {
			lab.Must(t, c.lab.Start(t.Context(), host.Name+"/agent"))
		}
		onBoth("after a failover with no agent", func(*lab.Node) {})
	})
}

// checkBackupIsSilent has the switch flood everything, so that both members receive each frame.
func checkBackupIsSilent(t *testing.T, path steeredPath) {
	h1, fabric := path.c.lab.Node("h1"), path.c.lab.Fabric()
	for _, member := range []string{"nic0", "nic1"} {
		iproute(t, fabric, "link set", h1.FabricPort(member), "type bridge_slave learning off fdb_flush")
		defer iproute(t, fabric, "link set", h1.FabricPort(member), "type bridge_slave learning on")
	}
	lab.Must(t, path.inXDP(t, "bond0", "bond0", 100))
}
