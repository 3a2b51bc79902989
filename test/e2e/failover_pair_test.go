//go:build root && long

package e2e

import (
	"encoding/binary"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gopacket/gopacket/layers"

	"neutrino/agent/gateway/liveness"
	"neutrino/agent/hostnet"
	"neutrino/control/model"
	"neutrino/control/rpc"
	"neutrino/loader"
	"neutrino/test/lab"
)

// gatewayPair has the gateways h1 and h2, and a client on h3, which has no external link.
type gatewayPair struct {
	*lab.Lab
	cloud   *lab.Cloud
	network *lab.Network
	router  *lab.Router
	client  *lab.Workload
	h1, h2  *lab.Node
}

func TestFailoverPair(t *testing.T) {
	t.Parallel()
	l := newLab(t, lab.Options{Hook: "tc", IPv6Underlay: true, NoExternal: []string{"h3"}, AgentFlags: []string{
		"--hold-down", failoverHoldDown.String(), "--outdated-after", "12s", "--report-interval", "1s",
	}})
	l.ExpectDrops(t, strings.Fields(failoverDrops+" "+strayDrops)...)
	p := gatewayPair{Lab: l, cloud: l.Cloud(t), h1: l.Node("h1"), h2: l.Node("h2")}
	p.network = p.cloud.Network("pair", "10.0.0.0/24")
	p.router = p.cloud.Router("pair", p.network)
	p.client = p.cloud.Workload("client", "h3", p.network, lab.Groups(p.cloud.OpenGroup()))
	l.Outside().Serve(t, memberPort)
	l.CatchUp(t)
	for _, test := range []struct {
		name string
		run  func(gatewayPair, *testing.T)
	}{
		{"restarting agents move nothing", gatewayPair.testRestarts},
		{"forged probes move nothing", gatewayPair.testForgery},
		{"a flapping host waits", gatewayPair.testFlapping},
		{"both gateways die", gatewayPair.testBothDie},
		{"a public address moves and its first announcement is lost", gatewayPair.testLostAnnouncement},
		{"a prober that was cut off blames no member", gatewayPair.testProberReturns},
	} {
		passed := t.Run(test.name, func(t *testing.T) {
			p.ExpectDrops(t)
			p.cloud = p.cloud.In(t)
			awaitHAState(t, p.h1, loader.StateFit)
			awaitHAState(t, p.h2, loader.StateFit)
			p.await(t, "h1")
			test.run(p, t)
		})
		if !passed {
			return
		}
	}
}

func (p gatewayPair) announcedBy(t *testing.T, hosts ...string) error {
	t.Helper()
	return announcedBy(t, p.Lab, []netip.Addr{p.router.Gateway.Addresses.V4()}, hosts...)
}

func (p gatewayPair) await(t *testing.T, hosts ...string) {
	t.Helper()
	awaitAnnouncedBy(t, p.Lab, []netip.Addr{p.router.Gateway.Addresses.V4()}, hosts...)
}

func (p gatewayPair) testRestarts(t *testing.T) {
	datagrams := startStream(t, p.client.Node, lab.UDP(lab.RemoteAddr, memberPort))
	for _, hosts := range [][]string{{"h1"}, {"h1"}, {"h1"}, {"h1"}, {"h1"}, {"h1", "h2"}} {
		for _, host := range hosts {
			lab.Must(t, p.Kill(host+"/agent"))
		}
		for _, host := range slices.Backward(hosts) {
			lab.Must(t, p.Start(t.Context(), host+"/agent"))
			lab.Must(t, p.announcedBy(t, "h1"))
		}
		datagrams.flows(t, fmt.Sprint("after a restart of ", hosts))
		lab.Must(t, exactly(int(takeovers(t, p.h1, p.h2)), 0))
	}
}

func (p gatewayPair) testForgery(t *testing.T) {
	wire := p.Outside().Capture(t, "eth0")
	genuine := p.h2.Wire(t, p.h2.ExternalLink()).Await("h1's answer", func(frame lab.Frame) bool {
		return frame.Outgoing && lab.Layer[*layers.Ethernet](frame).EthernetType == loader.ProbeEtherType && frame.Data()[18] != byte(loader.ProbeAsk)
	}).Data()
	var answer loader.Probe
	_, err := binary.Decode(genuine[14:], binary.NativeEndian, &answer)
	lab.Must(t, err)
	answer.Sequence, answer.Testimony.Beat, answer.Testimony.Standing = ^uint64(0), ^uint64(0), loader.StateUnlinked
	p.h2.AwaitDrop(t, "unknown_peer", func() {
		wire.Inject(hostnet.EthernetFrame(model.MAC{2}, model.MAC(genuine[:6]), 0, loader.ProbeEtherType, liveness.Sign(answer, loader.ProbeSecret{})))
	})
	eachPinned(t, p.h2, "probe_answers", func(key loader.PeerKey, recorded loader.ProbeAnswer) {
		if recorded.Sequence == answer.Sequence {
			t.Errorf("the forged answer was recorded under %+v", key)
		}
	})
	lab.Must(t, p.announcedBy(t, "h1"))

	// A process on a peer has the right address, and not the secret.
	stranger, err := p.h2.Dial(t.Context(), "tcp", netip.AddrPortFrom(p.h1.TunnelAddr(), loader.ProbePort).String())
	lab.Must(t, err)
	defer stranger.Close()
	lab.Must(t, gob.NewEncoder(stranger).Encode(struct{ Nonce string }{"guess"}))
	if said, _ := io.ReadAll(stranger); len(said) > 0 {
		t.Errorf("h1 told a stranger %q", said)
	}
}

func (p gatewayPair) testFlapping(t *testing.T) {
	var open connections
	open.open(t, "by SNAT", p.client.Node, lab.RemoteAddr, memberPort, 1)
	setHoldDown := func(holdDown time.Duration) {
		p.Options.HostFlags = map[string][]string{"h1": {"--hold-down", holdDown.String()}}
		restartAgents(t, p.Lab, "h1")
	}
	// However slow the machine, every check below falls within this hold-down.
	setHoldDown(time.Hour)
	for range 5 {
		lab.Must(t, p.Cut("h1"))
		awaitHAState(t, p.h1, loader.StateUnlinked)
		p.await(t, "h2")
		lab.Must(t, p.Mend("h1"))
		awaitHAState(t, p.h1, loader.StateWaiting)
		awaitPeerState(t, p.h2, "h1", "waiting")
		lab.Must(t, p.announcedBy(t, "h2"))
	}
	setHoldDown(failoverHoldDown)
	p.await(t, "h1")
	open.survive(t)
}

func (p gatewayPair) testBothDie(t *testing.T) {
	var open connections
	open.open(t, "by SNAT", p.client.Node, lab.RemoteAddr, memberPort, 1)
	lab.Must(t, p.Cut("h1"))
	open.survive(t)
	awaitActive(t, p.Lab, p.router, "h2")
	lab.Must(t, p.Cut("h2"))
	p.await(t)
	// The agents take longer to give up on the bus than any timer of their gateways runs.
	for _, host := range []*lab.Node{p.h1, p.h2} {
		awaitLogged(t, p.Lab, host.Name+"/agent", "stale connection")
	}
	lab.Must(t, errors.Join(p.Mend("h2"), p.Mend("h1")))
	open.survive(t)
	awaitHAState(t, p.h1, loader.StateFit)
	p.await(t, "h1")
	awaitActive(t, p.Lab, p.router, "h1")
}

func (p gatewayPair) testLostAnnouncement(t *testing.T) {
	open := lab.Groups(p.cloud.OpenGroup())
	from, to := p.cloud.Workload("from", "h1", p.network, open), p.cloud.Workload("to", "h2", p.network, open)
	from.Serve(t, memberPort)
	to.Serve(t, memberPort)
	floating := p.cloud.FloatingIP(from.ID)
	p.CatchUp(t)
	p.Outside().Reach(t, lab.UDP(floating.Addr, memberPort))
	speaksFor := speakingFor(floating.Addr)

	newWire := p.h2.Wire(t, p.h2.ExternalLink())
	unmute := mute(t, p.Lab, p.Outside(), "eth0", lab.External)
	p.cloud.Update("floatingips/"+floating.ID, lab.Fields{"port_id": to.ID})
	mac := lab.Layer[*layers.Ethernet](newWire.Await("the first announcement", speaksFor)).SrcMAC.String()
	unmute()
	// Outside sends nothing meanwhile, so only a repeated announcement can correct it.
	lab.Eventually(t, "the neighbour to learn the new MAC", func() error {
		if entry := iproute(t, p.Outside(), "neigh show", floating.Addr.String()); !strings.Contains(entry, mac) {
			return errors.New(entry)
		}
		return nil
	})
	p.CatchUp(t)
	oldWire := p.h1.Wire(t, p.h1.ExternalLink())
	iproute(t, p.Outside(), "neigh flush", floating.Addr.String())
	if server := p.Outside().MustEcho(t, lab.UDP(floating.Addr, memberPort), 16).Server; server != "to" || len(oldWire.Frames(speaksFor)) > 0 {
		t.Errorf("%s answered, and h1 sent %v", server, oldWire.Frames(speaksFor))
	}
}

func (p gatewayPair) testProberReturns(t *testing.T) {
	p.client.Serve(t, memberPort)
	balancer := p.cloud.LoadBalancer("probed", p.network.Subnets[0])
	pool, members := roundRobin(balancer, "TCP", p.client)
	pool.Monitor("TCP", lab.Fields{"max_retries_down": 2, "max_retries": 2})
	p.cloud.Await(members[0], "operating_status", "ONLINE")
	verdictIs := func(want int) error { return exactly(int(p.h1.Metrics(t).Sum("neutrino_lb_member_healthy")), want) }
	lab.Eventually(t, "the first verdict", func() error { return verdictIs(1) })
	p.CatchUp(t)
	// A call that the reconnection cuts short is repeated, so only the answered ones count.
	reports := func() int {
		return int(p.h1.Metrics(t).Where("result", "ok").By("neutrino_agent_calls_total", "verb")[rpc.UpdateStatus.Verb])
	}
	before := reports()
	lab.Must(t, p.Cut("h1"))
	lab.Eventually(t, "the member to seem dead", func() error { return verdictIs(0) })
	time.Sleep(2 * time.Second) // a shorter outage cannot be told from a slow server
	lab.Must(t, p.Mend("h1"))
	p.CatchUp(t, p.h1)
	lab.Eventually(t, "the member to seem well", func() error {
		if status := p.cloud.Get(members[0])["operating_status"]; status != "ONLINE" {
			t.Fatalf("the member, which is well, is %v", status)
		}
		return verdictIs(1)
	})
	// Polling may miss a short ERROR, which would take one report to set and another to clear.
	p.CatchUp(t, p.h1)
	if sent := reports() - before; sent > 1 {
		t.Errorf("h1 sent %d status reports, so it blamed the member for a while", sent)
	}
}
