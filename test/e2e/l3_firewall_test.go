//go:build root

package e2e

import (
	"net/netip"
	"syscall"
	"testing"

	"neutrino/test/lab"
)

// firewall guards the router's ports on a network, and returns the group's path.
func (s *routedFixture) firewall(t *testing.T, network *lab.Network, ingress, egress string) string {
	t.Helper()
	ports := []string{s.routerPort(t, network.Subnets[0])}
	if port6 := s.routerPort(t, network.Subnets[1]); port6 != ports[0] {
		ports = append(ports, port6)
	}
	path := "fwaas/firewall_groups/" + s.cloud.Create("fwaas/firewall_groups",
		lab.Fields{"ingress_firewall_policy_id": ingress, "egress_firewall_policy_id": egress, "ports": ports}).ID()
	s.cloud.Await(path, "status", "ACTIVE")
	return path
}

func (s *routedFixture) testFirewalls(t *testing.T) {
	const deniedLeaving, rejectedLeaving, deniedEntering, rejectedEntering, unlisted = 9001, 9002, 9003, 9004, 9005
	for port := uint16(deniedLeaving); port <= unlisted; port++ {
		for _, server := range []*lab.Node{s.deep.Node, s.three.Node, s.Outside()} {
			server.Serve(t, port)
		}
	}
	rule := func(action, protocol, ports string) lab.Fields {
		return lab.Fields{"action": action, "protocol": protocol, "destination_port": ports}
	}
	early, err := s.one.Open(lab.UDP(s.deep.V4(), deniedEntering))
	lab.Must(t, err)
	defer early.Close()
	_, err = early.Echo(10)
	lab.Must(t, err)

	// Nothing may enter front or leave back, so every answer below passes only as a reply.
	s.ExpectDrops(t, "firewall_denied", "firewall_rejected")
	nothing := firewallPolicy(s.cloud, lab.Fields{"action": "deny"})
	s.firewall(t, s.front, nothing, firewallPolicy(s.cloud,
		rule("deny", "udp", "9001"), rule("reject", "udp", "9002"), rule("reject", "tcp", "9002"), lab.Fields{"action": "allow"}))
	back := s.firewall(t, s.back, firewallPolicy(s.cloud,
		rule("deny", "udp", "9003"), rule("reject", "udp", "9004"), rule("reject", "tcp", "9004"),
		rule("allow", "udp", "8080:9004"), rule("allow", "tcp", "8080:9004")), nothing)
	s.CatchUp(t)

	// denied sends one datagram, which the host must drop before the server sees it.
	denied := func(host, from *lab.Node, to netip.Addr, port uint16) {
		t.Helper()
		host.AwaitDrop(t, "firewall_denied", func() {
			conn, err := from.Open(lab.UDP(to, port))
			lab.Must(t, err)
			defer conn.Close()
			_, err = conn.Write([]byte("forbidden"))
			lab.Must(t, err)
		})
	}
	rejected := func(from *lab.Node, to netip.Addr, port uint16) {
		t.Helper()
		checkFails(t, from, lab.UDP(to, port), syscall.ECONNREFUSED)
		checkFails(t, from, lab.TCP(to, port), syscall.ECONNREFUSED)
	}
	captures := []*lab.Capture{s.deep.Capture(t, "eth0"), s.near.Capture(t, "eth0"), s.member.Capture(t, "eth0"), s.Outside().Capture(t, "eth0")}
	h1, h3 := s.one.Host, s.deep.Host

	for _, to := range []netip.Addr{s.deep.V4(), s.deep.V6()} {
		s.one.MustEcho(t, lab.TCP(to, memberPort), 100000)
		s.one.MustEcho(t, lab.UDP(to, memberPort), 1000)
		for _, port := range []uint16{deniedLeaving, deniedEntering, unlisted} {
			denied(h1, s.one.Node, to, port)
		}
		rejected(s.one.Node, to, rejectedLeaving)
		rejected(s.one.Node, to, rejectedEntering)
	}
	denied(s.two.Host, s.two.Node, s.near.V4(), memberPort)
	h1.AwaitDrop(t, "firewall_denied", func() {
		_, err := early.Write([]byte("forbidden"))
		lab.Must(t, err)
	})
	s.one.MustEcho(t, lab.UDP(s.three.V4(), deniedLeaving), 10) // Not routed, so no firewall applies.

	// To and from outside, only the one port has a say.
	s.one.MustEcho(t, lab.UDP(lab.RemoteAddr, deniedEntering), 10)
	denied(h1, s.one.Node, lab.RemoteAddr, deniedLeaving)
	rejected(s.near.Node, lab.RemoteAddr, rejectedLeaving)
	for _, to := range []netip.Addr{s.deepIP, s.deep.V6()} {
		s.far.MustEcho(t, lab.UDP(to, deniedLeaving), 10)
		denied(h3, s.far, to, deniedEntering)
		rejected(s.far, to, rejectedEntering)
	}
	denied(h1, s.far, s.nearIP, memberPort)
	denied(s.member.Host, s.far, s.publicVIP, vipPort)

	s.cloud.Update(back, lab.Fields{"admin_state_up": false})
	s.cloud.Await(back, "status", "DOWN")
	s.CatchUp(t)
	denied(h1, s.one.Node, s.deep.V4(), memberPort)
	for _, capture := range captures {
		heardNone(t, "a server", capture, arriving("forbidden"))
	}
}
