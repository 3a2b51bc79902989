//go:build root && vm && long

package e2e

import (
	"fmt"
	"testing"

	"neutrino/test/lab"
)

// Only the kernel's datapath takes a device that another tool has added.
func TestCoreDevicesOfOtherTools(t *testing.T) {
	s := newL2Lab(t, lab.Options{Hosts: 1})
	s.run("a MAC names a port that is bound here", namedByMAC)
	s.run("the switch has begun to police before the agent came", func(t *testing.T, c *l2Case) {
		c.expectPortsInTransit()
		network := c.Network("net", "10.0.0.0/24")
		peer, port := c.server("peer", "h1", network), c.Port(network)
		lab.Must(t, c.lab.Stop("h1/agent"))
		guest := c.addToBridge("vnet0", port, "external-ids:iface-id="+port.ID, "ingress_policing_rate=1", "ingress_policing_burst=80")
		wantWords(t, guest.Host.Run(t, "tc", "qdisc", "show", "dev", "vnet0"), "qdisc ingress")
		lab.Must(t, c.lab.Start(t.Context(), "h1/agent"))
		c.Await("ports/"+port.ID, "status", "ACTIVE")
		checkLimited(t, c, guest, peer)
	})
}

// addToBridge makes a guest with the port's MAC and address, and adds its device to h1's bridge with these settings.
func (c *l2Case) addToBridge(device string, port *lab.Port, settings ...string) *lab.Workload {
	h1 := c.lab.Node("h1")
	node, err := c.lab.AddNode(fmt.Sprint("guest", len(c.lab.Nodes())))
	lab.Must(c.t, err)
	silenceAtEnd(c.t, node)
	iproute(c.t, h1, "link add", device, "up type veth peer name eth0 address", port.MAC.String(), "netns", node.Namespace())
	iproute(c.t, node, "address add", port.V4().String()+"/24 dev eth0")
	iproute(c.t, node, "link set eth0 up")
	h1.Run(c.t, append([]string{"ovs-vsctl", "add-port", "br-int", device, "--", "set", "Interface", device}, settings...)...)
	node.Serve(c.t, echoPort)
	return &lab.Workload{Node: node, Port: port, Host: h1}
}

func namedByMAC(t *testing.T, c *l2Case) {
	c.expectPortsInTransit()
	h1, admin := c.lab.Node("h1"), c.AsAdmin()
	network, other := c.Network("net", "10.0.0.0/24"), c.Network("other", "10.0.0.0/24")
	peer, port := c.server("peer", "h1", network), c.Port(network)
	twin := admin.Port(other, lab.Fields{"mac_address": port.MAC.String()})
	vif := func(device, guest string) *lab.Workload {
		return c.addToBridge(device, port, "external-ids:xen-vm-uuid="+guest, fmt.Sprintf("external-ids:attached-mac=%q", port.MAC))
	}
	bind := func(port *lab.Port, host string) { admin.Update("ports/"+port.ID, lab.Fields{"binding:host_id": host}) }
	call := lab.TCP(port.V4(), echoPort)
	answers := func(want *lab.Workload) {
		t.Helper()
		c.settle()
		iproute(t, peer.Node, "neighbour flush all")
		if got := peer.Reach(t, call).Server; got != want.Name {
			t.Fatalf("%s answers, not %s", got, want.Name)
		}
	}

	lab.Must(t, c.lab.Stop("h1/agent"))
	bind(port, "h1")
	bind(twin, "h1")
	iproute(t, h1, "link add vif0.0 up type veth peer name older")
	iproute(t, h1, "link set older up")
	first := vif("vif1.0", "one")
	lab.Must(t, c.lab.Start(t.Context(), "h1/agent"))
	awaitStatus(t, h1, "the ambiguous MAC", "all have its MAC")
	first.Blocked(t, lab.TCP(peer.V4(), echoPort))

	bind(twin, "")
	c.Await("ports/"+port.ID, "status", "ACTIVE")
	answers(first)

	// Neither a second port nor a second guest with that MAC cuts it off, even across a restart.
	bind(twin, "h1")
	restartAgents(t, c.lab, "h1")
	answers(first)
	bind(twin, "")
	vif("vif2.0", "two")
	awaitStatus(t, h1, "the copy", "device vif1.0 had the MAC")
	answers(first)
	iproute(t, h1, "link del vif2.0")
	vif("vif1.1", "one")
	awaitStatus(t, h1, "the guest's second NIC", `"id":"vif1.1"`)
	answers(first)
	iproute(t, h1, "link del vif1.1")
	h1.Run(t, "ovs-vsctl", "add-port", "br-int", "vif0.0", "--", "set", "Interface", "vif0.0", fmt.Sprintf("external-ids:attached-mac=%q", port.MAC))
	awaitStatus(t, h1, "the older device", `"id":"vif0.0"`)
	answers(first)
	iproute(t, h1, "link del vif0.0")

	// The guest's emulated NIC serves while its Xen driver is not connected.
	emulated := vif("vif1.0-emu", "one")
	iproute(t, first.Node, "link set eth0 down")
	answers(emulated)
	iproute(t, first.Node, "link set eth0 up")
	iproute(t, h1, "link del vif1.0-emu")
	answers(first)

	bind(port, "")
	awaitStatus(t, h1, "the unknown MAC", "no free port that is bound to this host")
	c.settle()
	first.Blocked(t, lab.TCP(peer.V4(), echoPort))
	if host := admin.Get("ports/" + port.ID)["binding:host_id"]; host != "" {
		t.Errorf("the device has bound its port to %v again", host)
	}
	iproute(t, h1, "link del vif1.0")
}
