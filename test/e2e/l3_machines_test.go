//go:build root

package e2e

import (
	"net/netip"
	"testing"

	"neutrino/test/lab"
)

// addMachine adds a plain Linux node on a segment, which echoes on memberPort. Its gateways are its subnets' first addresses.
func addMachine(t *testing.T, l *lab.Lab, name string, segment lab.Segment, addresses ...netip.Prefix) *lab.Node {
	t.Helper()
	node, err := l.AddNode(name)
	lab.Must(t, err)
	lab.Must(t, node.Connect("eth0", segment, addresses...))
	for _, address := range addresses {
		if gateway := address.Masked().Addr().Next(); gateway != address.Addr() {
			lab.Must(t, node.AddRoute(netip.PrefixFrom(gateway, 0).Masked(), gateway))
		}
	}
	node.Serve(t, memberPort)
	answerEveryProbe(t, node)
	return node
}

// addMachineBehind makes a node forward, by its eth1, for a new machine.
func addMachineBehind(t *testing.T, l *lab.Lab, gateway *lab.Node, name string, addresses ...netip.Prefix) *lab.Node {
	t.Helper()
	segment := addSegment(t, l, name)
	var own []netip.Prefix
	for _, address := range addresses {
		own = append(own, netip.PrefixFrom(address.Masked().Addr().Next(), address.Bits()))
	}
	lab.Must(t, gateway.Connect("eth1", segment, own...))
	lab.Must(t, gateway.Sysctl("net/ipv4/ip_forward", "1"))
	lab.Must(t, gateway.Sysctl("net/ipv6/conf/all/forwarding", "1"))
	answerEveryProbe(t, gateway)
	return addMachine(t, l, name, segment, addresses...)
}

func addSegment(t *testing.T, l *lab.Lab, name string) lab.Segment {
	t.Helper()
	iproute(t, l.Fabric(), "link add", name, "up type bridge mcast_snooping 0")
	return lab.Segment(name)
}
