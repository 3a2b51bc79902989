//go:build root && long

package e2e

import (
	"net/netip"
	"strings"
	"testing"

	"neutrino/agent/inspect/trace"
	"neutrino/loader"
	"neutrino/test/lab"
)

// Only h1 and h2 have an external link, and the workloads are on h3.
func TestTwoGatewayHostsSurviveASilentLink(t *testing.T) {
	t.Parallel()
	l := newLab(t, lab.Options{NoExternal: []string{"h3"}, AgentFlags: []string{"--hold-down", "1s"}})
	l.ExpectDrops(t, strings.Fields(failoverDrops)...)
	cloud, h1, h2 := l.Cloud(t), l.Node("h1"), l.Node("h2")
	network := cloud.Network("site", "10.0.0.0/24")
	gateway := []netip.Addr{cloud.Router("site", network).Gateway.Addresses.V4()}
	inner := cloud.Workload("inner", "h3", network)
	l.Outside().Serve(t, memberPort)
	l.CatchUp(t)
	call := lab.TCP(lab.RemoteAddr, memberPort)
	call.Timeout = lab.Patience() // A fault beyond the switch takes seconds to find.
	traffic, external, underlay := startStream(t, inner.Node, call), h1.ExternalLink(), h1.UnderlayLink()

	for _, fault := range []struct {
		name        string
		matches     []string
		kind, words string
	}{
		{"the external link is silent", bothWays(h1, external), "link", "gets no answers that other hosts get"},
		{"the external link is deaf", []string{h1.To(external)}, "link", "gets no answers that other hosts get"},
		{"the external link is mute", []string{h1.From(external)}, "link", "gets no answers that other hosts get"},
		{"only the upstream router is out of reach", []string{h1.From(external) + " " + l.Outside().To("eth0")}, "link", "physical network public"},
		{"the underlay is silent", bothWays(h1, underlay), "peer", "does not answer on the underlay"},
		{"the underlay is deaf", []string{h1.To(underlay)}, "gateway", "this host is impaired"},
		{"the tunnel's port is dropped", h1.Tunnels(), "peer", "let UDP port 4789 pass"},
	} {
		t.Run(fault.name, func(t *testing.T) {
			mend := lose(t, l, fault.matches...)
			awaitAnnouncedBy(t, l, gateway, "h2")
			traffic.flows(t, "after the takeover")
			awaitProblem(t, h1, fault.kind, fault.words)
			lab.Must(t, announcedBy(t, l, gateway, "h2"))
			mend()
			awaitHAState(t, h1, loader.StateFit)
			awaitAnnouncedBy(t, l, gateway, "h1")
			awaitNoProblem(t, l)
			traffic.flows(t, "after the return")
		})
	}

	t.Run("nothing moves when no host hears the upstream router", func(t *testing.T) {
		before := takeovers(t, h1, h2)
		mend := lose(t, l, bothWays(l.Outside(), "eth0")...)
		for _, host := range []*lab.Node{h1, h2} {
			awaitProblem(t, host, "link", "203.0.113.1 does not answer, and no host is known to hear it, so nothing moves")
		}
		mend()
		awaitNoProblem(t, l)
		traffic.flows(t, "once the router is back")
		lab.Must(t, exactly(int(takeovers(t, h1, h2)-before), 0))
	})
}

func TestBrokenTunnelsAreNamed(t *testing.T) {
	for _, options := range []lab.Options{{}, {Hook: "tc", TunnelType: "geneve", IPv6Underlay: true}, {TunnelType: "gre"}} {
		t.Run(options.TunnelType, func(t *testing.T) { testBrokenTunnels(t, options) })
	}
}

func testBrokenTunnels(t *testing.T, options lab.Options) {
	t.Parallel()
	l := newLab(t, options)
	cloud, h1, h3 := l.Cloud(t), l.Node("h1"), l.Node("h3")
	network, open := cloud.Network("site", "10.0.0.0/24"), lab.Groups(cloud.OpenGroup())
	client, web := cloud.Workload("client", "h1", network, open), cloud.Workload("web", "h3", network, open)
	web.Serve(t, memberPort)
	l.CatchUp(t)
	call := lab.TCP(web.V4(), memberPort)
	outcome := func(flags string) trace.Outcome {
		return neutrinoJSON[trace.Result](t, l.Server(), "neutrino trace --from client --to web:80 "+flags).Outcome
	}
	wantWords(t, l.Server().Run(t, "neutrino", "check"), "Packets of 1500 bytes pass on 6 of 6 paths")
	wantWords(t, h1.Run(t, "neutrino", "check"), "2 of 2 paths")

	mend := lose(t, l, h3.Tunnels()...)
	client.Blocked(t, call)
	awaitProblem(t, h1, "peer", "host h3: it answers, but not through the tunnel")
	wantWords(t, neutrinoFails(t, l.Server(), "check"), "h1    h3", "h3    h2", "none", "2 of 6 paths")
	if got := outcome(""); got != trace.Lost {
		t.Errorf("without the tunnel's port, a trace ends in %s", got)
	}
	mend()
	awaitNoProblem(t, l)

	// nftables counts from the IP header.
	lose(t, l, h3.To(h3.UnderlayLink())+" meta length > 1400")
	client.MustEcho(t, call, 100)
	awaitProblem(t, h1, "peer", "packets of 1400 bytes pass through the tunnel, but not of 1500")
	wantWords(t, neutrinoFails(t, h1, "check", "--to", "h3"), "1400", "raise the MTU")
	if small, large := outcome("--size 1200"), outcome("--size 1420"); small != trace.Delivered || large != trace.Lost {
		t.Errorf("through a switch port with MTU 1400, a small packet is %s, and a large one %s", small, large)
	}
}
