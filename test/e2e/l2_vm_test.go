//go:build root && vm && long

package e2e

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"neutrino/agent/ovs"
	"neutrino/loader"
	"neutrino/test/lab"
)

func TestCoreOneBondWithGeneve(t *testing.T) {
	s := newL2Lab(t, lab.Options{Hosts: 2, Bond: true, TunnelType: "geneve"})
	s.run("the host keeps its own traffic", hostTraffic)
	s.run("a machine on a provider VLAN", machineOnVLAN)
	s.run("ports plugged while the agent is stopped wait for it", pluggedWhileStopped)
	s.run("Open vSwitch restarts", switchRestarts)
	s.run("the bond fails over, and the kernel's Geneve answers", func(t *testing.T, c *l2Case) {
		ends := c.tunnelEnds()
		iproute(t, ends.a.Host, "link set nic0 down")
		ends.a.Reach(t, lab.TCP(ends.b.V4(), echoPort))
		ends.checkKernelPeer(t, c)
	})
}

// The bonding driver has no XDP in this mode.
func TestCoreABondThatRefusesXDPFallsBackToTC(t *testing.T) { testFallback(t, "bond mode broadcast") }

func TestCoreGREAtClsact(t *testing.T) {
	s := newL2Lab(t, lab.Options{Hosts: 2, TunnelType: "gre", Hook: "tc", NoExternal: []string{"h2"}})
	s.run("ports fail closed with no agent", portsFailClosed)
	s.run("the agent puts its programs first again", programsComeFirstAgain)
	s.run("the NIC may be a port of the physical bridge", func(t *testing.T, c *l2Case) {
		h1 := c.lab.Node("h1")
		h1.Run(t, "ovs-vsctl", "add-port", "br-public", h1.ExternalLink())
		lab.Eventually(t, "the agent to remove its own link to the NIC", func() error {
			return exactly(len(strings.Fields(h1.Run(t, "ovs-vsctl", "list-ports", "br-public"))), 2)
		})
		w := c.publicServer("w", "h1", lab.Groups(c.OpenGroup()))
		c.lab.Outside().MustEcho(t, lab.TCP(w.V4(), echoPort), 100_000)
	})
	s.run("the kernel's gretap answers", func(t *testing.T, c *l2Case) {
		ends := c.tunnelEnds()
		if status := agentStatus(t, ends.a.Host); status.Switch.Datapath != ovs.Kernel || status.Uplinks[0].Hook != loader.HookClsact {
			t.Errorf("the host does not run kernel Open vSwitch and clsact: %+v", status)
		}
		ends.checkKernelPeer(t, c)
	})
}

func machineOnVLAN(t *testing.T, c *l2Case) {
	const red, blue = 101, 102
	open, address := lab.Groups(c.OpenGroup()), lab.At("192.0.2.10")
	workloads := map[int]*lab.Workload{
		red: c.server("red", "h1", c.vlanNetwork(red), open, address), blue: c.server("blue", "h1", c.vlanNetwork(blue), open, address),
	}
	machines, captures := map[int]*lab.Node{}, map[int][]*lab.Capture{}
	for vlan, w := range workloads {
		machine := c.machine(fmt.Sprint("v", vlan, "-"), lab.Trunk)
		iproute(t, machine, fmt.Sprint("link add link eth0 name tagged up type vlan id ", vlan))
		iproute(t, machine, "address add 192.0.2.50/24 dev tagged")
		machine.Serve(t, echoPort)
		machines[vlan], captures[vlan] = machine, []*lab.Capture{machine.Capture(t, "tagged"), w.Capture(t, "eth0")}
	}
	for vlan, w := range workloads {
		there := machines[vlan].MustEcho(t, lab.TCP(w.V4(), echoPort), 100_000)
		back := w.MustEcho(t, lab.TCP(netip.MustParseAddr("192.0.2.50"), echoPort), 100)
		if there.Server != w.Name || back.Server != machines[vlan].Name {
			t.Errorf("on VLAN %d, %s and %s answered", vlan, there.Server, back.Server)
		}
	}
	for vlan, other := range map[int]int{red: blue, blue: red} {
		for _, capture := range captures[vlan] {
			heardNone(t, fmt.Sprint("VLAN ", vlan), capture, containing(string(workloads[other].MAC[:])))
		}
	}
}
