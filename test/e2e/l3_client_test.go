//go:build root && long

package e2e

import (
	"fmt"
	"net/netip"
	"syscall"
	"testing"

	"neutrino/test/lab"
)

func TestL3WithTheStockClient(t *testing.T) {
	t.Parallel()
	l := newLab(t, lab.Options{Hosts: 2})
	s := &routedFixture{Lab: l, cloud: l.Cloud(t)}
	s.open = lab.Groups(s.cloud.OpenGroup())
	s.front, s.back = s.cloud.Network("front", "10.0.0.0/24"), s.cloud.Network("back", "10.0.1.0/24")
	a, b, outside := s.serving(t, "a", "h1", s.front), s.serving(t, "b", "h2", s.back), l.Outside()
	outside.Serve(t, memberPort)
	runAs := func(user *lab.Cloud, command string) {
		t.Helper()
		user.OpenStack(command)
		l.CatchUp(t)
	}
	run := func(command string) {
		t.Helper()
		runAs(s.cloud, command)
	}
	admin := l.Admin(t) // Only the admin chooses a public address, or turns SNAT off.
	snat, floating, hidden := netip.MustParseAddr("203.0.113.50"), netip.MustParseAddr("203.0.113.60"), netip.MustParseAddr("172.16.0.7")

	s.router = &lab.Router{ID: s.cloud.OpenStack("router create edge -f value -c id")}
	run("router add subnet edge " + s.front.Subnets[0])
	run("router add subnet edge " + s.back.Subnets[0])
	echoAs(t, a.Node, b.V4(), a.V4())
	l.ExpectDrops(t, "no_route")
	checkFails(t, a.Node, lab.TCP(lab.RemoteAddr, memberPort), syscall.ENETUNREACH)

	iproute(t, b.Node, "address add", hidden.String(), "dev lo")
	s.cloud.Update("ports/"+b.ID, addressPairs(hidden))
	runAs(admin, "router set edge --external-gateway public --fixed-ip ip-address="+snat.String()+
		" --route destination=172.16.0.0/24,gateway="+b.V4().String())
	echoAs(t, a.Node, lab.RemoteAddr, snat)
	echoAs(t, a.Node, hidden, a.V4())

	runAs(admin, "floating ip create public --project "+s.cloud.ProjectID+" --port a --floating-ip-address "+floating.String())
	echoAs(t, a.Node, lab.RemoteAddr, floating)
	echoAs(t, outside, floating, lab.GatewayAddr)
	// Outside may still send to h1, until it hears h2's announcement.
	run("floating ip set --port b " + floating.String())
	if reply := outside.Reach(t, lab.UDP(floating, memberPort)); reply.Server != "b" {
		t.Errorf("after its move, the floating IP led to %s", reply.Server)
	}

	l.ExpectDrops(t, "firewall_denied", "firewall_rejected")
	run("firewall group rule create --name web --protocol tcp --destination-port 8080 --action allow")
	run("firewall group policy create --firewall-rule web inbound")
	run("firewall group create --name back --ingress-firewall-policy inbound --port " + s.routerPort(t, s.back.Subnets[0]))
	a.MustEcho(t, lab.TCP(b.V4(), memberPort), 100)
	outside.MustEcho(t, lab.TCP(floating, memberPort), 100)
	b.Host.AwaitDrop(t, "firewall_denied", func() { outside.Blocked(t, lab.UDP(floating, memberPort)) })
	run("firewall group rule set web --action reject")
	checkFails(t, a.Node, lab.TCP(b.V4(), memberPort), syscall.ECONNREFUSED)
	run("firewall group unset back --all-port")
	echoAs(t, a.Node, b.V4(), a.V4())

	// Outside still sends the address's packets to h2.
	l.ExpectDrops(t, "not_on_this_host")
	run("floating ip delete " + floating.String())
	outside.Blocked(t, lab.UDP(floating, memberPort))
	echoAs(t, b.Node, lab.RemoteAddr, snat)

	lab.Must(t, outside.AddRoute(netip.MustParsePrefix("10.0.0.0/16"), snat))
	runAs(admin, "router set edge --external-gateway public --disable-snat")
	echoAs(t, b.Node, lab.RemoteAddr, b.V4())
	run("router set edge --disable")
	a.Blocked(t, lab.UDP(b.V4(), memberPort))
}

func TestPortForwardingWithTheStockClient(t *testing.T) {
	t.Parallel()
	l := newLab(t, lab.Options{Hosts: 2})
	s := &routedFixture{Lab: l, cloud: l.Cloud(t)}
	s.open, s.front = lab.Groups(s.cloud.OpenGroup()), s.cloud.Network("front", "10.0.0.0/24")
	s.cloud.Router("edge", s.front)
	a, b := s.serving(t, "a", "h1", s.front), s.serving(t, "b", "h2", s.front)
	public := netip.MustParseAddr(s.cloud.OpenStack("floating ip create public -f value -c floating_ip_address"))
	run := func(verb, arguments string) string {
		t.Helper()
		defer l.CatchUp(t)
		return s.cloud.OpenStack(fmt.Sprint("floating ip port forwarding ", verb, " ", public, " ", arguments))
	}
	to := func(w *lab.Workload) string { return fmt.Sprint("--port ", w.Name, " --internal-ip-address ", w.V4()) }
	ssh := run("create", to(a)+" --protocol tcp --external-protocol-port 2222 --internal-protocol-port 8080 --description ssh -f value -c id")
	run("create", to(b)+" --protocol udp --external-protocol-port 5005 --internal-protocol-port 8080")
	// Debian's client is too old to give ranges, but must bear with them.
	s.cloud.Create("floatingips/"+s.cloud.List("floatingips")[0].ID()+"/port_forwardings", lab.Fields{
		"protocol": "udp", "internal_port_id": a.ID, "internal_ip_address": a.V4(), "external_port_range": "6000:6010", "internal_port_range": "8075:8085",
	})
	l.CatchUp(t)
	checkShares(t, l.Outside(), lab.UDP(public, 6005), map[string]int{"a": 1})
	checkShares(t, l.Outside(), lab.TCP(public, 2222), map[string]int{"a": 1})
	checkShares(t, l.Outside(), lab.UDP(public, 5005), map[string]int{"b": 1})
	wantWords(t, run("list", ""), ssh, "2222", "5005", a.ID, b.ID)
	wantWords(t, run("show", ssh), "ssh", a.ID)

	run("set", ssh+" "+to(b)+" --external-protocol-port 2223")
	checkShares(t, l.Outside(), lab.TCP(public, 2223), map[string]int{"b": 1})
	run("delete", ssh)
	l.ExpectDrops(t, "port_closed")
	checkFails(t, l.Outside(), lab.TCP(public, 2223), syscall.ECONNREFUSED)
}
