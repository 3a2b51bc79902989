//go:build root

package e2e

import (
	"errors"
	"fmt"
	"net/netip"
	"testing"

	"neutrino/agent/state"
	"neutrino/test/lab"
)

// l2Lab is a lab that several cases share, one after another.
type l2Lab struct {
	t     *testing.T
	lab   *lab.Lab
	cases int
}

func newL2Lab(t *testing.T, options lab.Options) *l2Lab {
	l := newLab(t, options)
	return &l2Lab{t: t, lab: l}
}

// l2Case is one subtest, with a project of its own.
type l2Case struct {
	*lab.Cloud
	t      *testing.T
	lab    *lab.Lab
	suffix string
}

func (s *l2Lab) run(name string, test func(*testing.T, *l2Case)) {
	s.cases++
	s.t.Run(name, func(t *testing.T) {
		s.lab.ExpectDrops(t)
		suffix := fmt.Sprint(s.cases)
		test(t, &l2Case{Cloud: s.lab.Project(t, "case"+suffix), t: t, lab: s.lab, suffix: suffix})
	})
}

// server plugs a workload that answers on echoPort.
func (c *l2Case) server(name, host string, network *lab.Network, extra ...lab.Fields) *lab.Workload {
	c.t.Helper()
	return c.serve(c.Workload(name+c.suffix, host, network, extra...))
}

// publicServer is server on the external network, where only the admin may create a port.
func (c *l2Case) publicServer(name, host string, extra ...lab.Fields) *lab.Workload {
	c.t.Helper()
	return c.serve(c.AsAdmin().Workload(name+c.suffix, host, c.Public(), extra...))
}

func (c *l2Case) serve(w *lab.Workload) *lab.Workload {
	c.t.Helper()
	silenceAtEnd(c.t, w.Node)
	w.Serve(c.t, echoPort)
	return w
}

// machine adds a plain Linux node with a link, named eth0, to a segment of the fabric.
func (c *l2Case) machine(name string, segment lab.Segment, addresses ...netip.Prefix) *lab.Node {
	c.t.Helper()
	node, err := c.lab.AddNode(name + c.suffix)
	lab.Must(c.t, err)
	lab.Must(c.t, node.Connect("eth0", segment, addresses...))
	silenceAtEnd(c.t, node)
	return node
}

// settle returns when every host has applied all changes so far, and knows the way to its peers.
func (c *l2Case) settle() {
	c.t.Helper()
	c.lab.CatchUp(c.t)
	for _, host := range c.lab.Hosts() {
		// Open vSwitch brings its cache into line with new flows in its own time.
		host.Run(c.t, "ovs-appctl", "revalidator/purge")
		lab.Eventually(c.t, host.Name+" to reach its peers", func() error {
			for _, failure := range agentStatus(c.t, host).Failing {
				if failure.Kind == state.KindNextHop {
					return errors.New(failure.Problem)
				}
			}
			return nil
		})
	}
}

// expectPortsInTransit allows the drops of a port that comes, goes or moves while frames are sent.
// Its device, the maps and the switch change one after another, and each host hears at its own moment.
func (c *l2Case) expectPortsInTransit() {
	c.t.Helper()
	c.lab.ExpectDrops(c.t, "unknown_port", "unknown_vlan", "unknown_vni", "not_on_this_host")
}

// denied shows that a call fails because the server's groups refuse it.
func (c *l2Case) denied(from, to *lab.Workload, call lab.Call) {
	c.t.Helper()
	to.Host.AwaitDrop(c.t, "ingress_denied", func() { from.Blocked(c.t, call) })
}

// tunnelEnds are workloads on h1 and h2.
type tunnelEnds struct {
	network *lab.Network
	a, b    *lab.Workload
}

func (c *l2Case) tunnelEnds() tunnelEnds {
	network := c.Network("net", "10.0.0.0/24", "fd00::/64")
	ends := tunnelEnds{network, c.server("a", "h1", network), c.server("b", "h2", network)}
	c.settle()
	return ends
}

// move unplugs a workload and plugs its namespace into another host.
func (c *l2Case) move(w *lab.Workload, host string) {
	c.t.Helper()
	c.expectPortsInTransit()
	w.Host.Run(c.t, "neutrino", "unplug", w.ID)
	c.Await("ports/"+w.ID, "status", "DOWN")
	w.Host = c.lab.Node(host)
	w.Host.Run(c.t, "neutrino", "plug", w.ID, "--netns", w.Namespace())
}
