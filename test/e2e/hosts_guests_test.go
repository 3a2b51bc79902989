//go:build root && long

package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"neutrino/test/lab"
)

func TestWhatGuestsLeaveAndLose(t *testing.T) {
	t.Parallel()
	s := newL2Lab(t, lab.Options{Hosts: 1})
	s.run("a device that vanishes takes its records along", vanishedDevices)
	s.run("a limit in the device's record is enforced", limitInRecord)
	s.run("a router that goes is withdrawn", routerWithdrawn)
}

func vanishedDevices(t *testing.T, c *l2Case) {
	c.expectPortsInTransit()
	h1, network := c.lab.Node("h1"), c.Network("net", "10.0.0.0/24")
	records := func() []string {
		return strings.Fields(h1.Run(t, "sh", "-c", "ovs-vsctl list-ports br-int; ls /sys/class/net"))
	}
	awaitRecords := func(want []string) {
		t.Helper()
		lab.Eventually(t, "the records to go", func() error { return sameState(want, records()) })
	}
	before := records()
	for _, w := range []*lab.Workload{c.Workload("a", "h1", network), c.Workload("b", "h1", network)} {
		iproute(t, w.Node, "link del eth0")
	}
	awaitRecords(before)

	port := c.Port(network)
	h1.Run(t, "neutrino", "plug", port.ID, "--tap", "guest")
	iproute(t, h1, "link del guest")
	c.Await("ports/"+port.ID, "status", "DOWN")

	// A queue of plugs holds up the removal of a record, and no other port.
	gone := c.Workload("c", "h1", network)
	lock, err := os.Open(h1.Namespace())
	lab.Must(t, err)
	lab.Must(t, unix.Flock(int(lock.Fd()), unix.LOCK_EX))
	iproute(t, gone.Node, "link del eth0")
	c.Await("ports/"+gone.ID, "status", "DOWN")
	iproute(t, h1, "tuntap add guest mode tap")
	c.Await("ports/"+port.ID, "status", "ACTIVE")
	if problem := agentStatus(t, h1).Switch.Problem; problem != "" {
		t.Error(problem)
	}
	lab.Must(t, lock.Close())

	// This is all that a reboot leaves of it.
	lab.Must(t, c.lab.Stop("h1/agent"))
	h1.Run(t, "sh", "-ec", "ip link del guest; rm $NEUTRINO_RUN_DIR/ports.json")
	lab.Must(t, c.lab.Start(t.Context(), "h1/agent"))
	awaitRecords(before)
}

func limitInRecord(t *testing.T, c *l2Case) {
	network := c.Network("net", "10.0.0.0/24")
	a, b := c.server("a", "h1", network), c.server("b", "h1", network)
	a.Host.Run(t, "ovs-vsctl", "set", "Interface", interfaceOf(t, a), "ingress_policing_rate=1", "ingress_policing_burst=80")
	checkLimited(t, c, a, b)
	a.Host.Run(t, "ovs-vsctl", "set", "Interface", interfaceOf(t, a), "ingress_policing_rate=0")
	c.settle()
	a.MustEcho(t, lab.TCP(b.V4(), echoPort), megabyte)
}

// checkLimited wants a burst of 80 kilobits, which takes over a minute to earn again.
func checkLimited(t *testing.T, c *l2Case, from, to *lab.Workload) {
	c.settle()
	c.lab.ExpectDrops(t, "bandwidth_limit")
	out, in := from.Capture(t, "eth0"), to.Capture(t, "eth0")
	text := strings.Repeat("limited ", 120)
	from.Host.AwaitDrop(t, "bandwidth_limit", func() {
		for range 40 {
			out.Inject(textFrame(t, 0, endpointOf(from.Port), endpoint{to.MAC, to.V4(), discardPort}, text))
		}
	})
	if passed := len(in.Frames(arriving(text))); passed < 5 || passed > 15 {
		t.Errorf("%d frames of a kilobyte have passed", passed)
	}
}

func routerWithdrawn(t *testing.T, c *l2Case) {
	c.lab.ExpectDrops(t, "no_route")
	network := c.Network("net")
	subnet := c.Subnet(network, "fd00::/64", lab.Fields{"ipv6_ra_mode": "slaac", "ipv6_address_mode": "slaac"})
	router := c.Router("router")
	w := c.server("w", "h1", network)
	lab.Must(t, w.Sysctl("net/ipv6/conf/eth0/accept_ra", "1"))
	awaitRoutes := func(want int) {
		t.Helper()
		lab.Eventually(t, fmt.Sprint(want, " advertised default routes"), func() error {
			return exactly(strings.Count(iproute(t, w.Node, "-6 route show default proto ra"), "via"), want)
		})
	}
	for _, agentRuns := range []bool{true, false} {
		c.Put("routers/"+router.ID+"/add_router_interface", lab.Fields{"subnet_id": subnet})
		awaitRoutes(1)
		if !agentRuns {
			lab.Must(t, c.lab.Stop("h1/agent"))
		}
		c.Put("routers/"+router.ID+"/remove_router_interface", lab.Fields{"subnet_id": subnet})
		if !agentRuns {
			lab.Must(t, c.lab.Start(t.Context(), "h1/agent"))
		}
		awaitRoutes(0)
	}
}
