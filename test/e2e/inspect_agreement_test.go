//go:build root && long

package e2e

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"

	"neutrino/agent/inspect"
	"neutrino/agent/inspect/trace"
	"neutrino/test/lab"
)

var (
	traceSeed    = flag.Uint64("trace-seed", 1, "the seed of the rules and packets that trace is compared on")
	tracePackets = flag.Int("trace-packets", 200, "how many packets trace is compared on")
)

// observer sees every packet that reaches a node, and every drop.
type observer struct {
	captures map[string]*lab.Capture
	reader   *inspect.Directory
	mu       sync.Mutex
	drops    map[string][]inspect.Drop
}

func (s *inspectedFixture) newObserver(t *testing.T) *observer {
	w := &observer{reader: inspect.NewDirectory(inspect.Objects{}), drops: map[string][]inspect.Drop{}}
	w.captures = map[string]*lab.Capture{"outside": s.Outside().Capture(t, "eth0")}
	for _, workload := range s.workloads() {
		w.captures[workload.Name] = workload.Capture(t, "eth0")
	}
	for _, node := range s.Hosts() {
		watch, err := inspectHost(t, node).WatchDrops(inspect.DropSelection{})
		lab.Must(t, err)
		ctx, stop := context.WithCancel(t.Context())
		var watching sync.WaitGroup
		watching.Go(func() {
			for drop, err := watch.Next(ctx); err == nil; drop, err = watch.Next(ctx) {
				w.mu.Lock()
				w.drops[node.Name] = append(w.drops[node.Name], drop)
				w.mu.Unlock()
			}
		})
		t.Cleanup(func() {
			stop()
			watching.Wait()
			watch.Close()
		})
	}
	return w
}

// fates lists what has become of the packet so far, in the words of predictedFate.
func (w *observer) fates(p realPacket, sender string, anySourcePort bool) (fates []string) {
	// An echo server's reply bears the tag too, and so may a fragment of it.
	isRequest := func(frame inspect.Frame) bool {
		return frame.Protocol == p.protocol && (frame.Detail == "EchoRequest" || frame.SourcePort > vipPort && frame.SourcePort != memberPort)
	}
	for node, capture := range w.captures {
		for _, seen := range capture.Frames(func(f lab.Frame) bool { return !f.Outgoing && bytes.Contains(f.Data(), p.tag()) }) {
			frame := w.reader.ReadFrame(seen.Data())
			if isRequest(frame) {
				if anySourcePort {
					frame.SourcePort = 0
				}
				fates = append(fates, fmt.Sprint("reaches ", node, " as ", frame.Ends))
			} else if frame.Detail == "EchoReply" && node == sender {
				fates = append(fates, "answered")
			}
		}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	for host, drops := range w.drops {
		for _, drop := range drops {
			// Whether a silent neighbour has been given up on yet is a matter of seconds.
			if bytes.Contains(drop.Data, p.tag()) && isRequest(drop.Frame) && drop.Reason != "no_neighbor" {
				fates = append(fates, fmt.Sprint("dropped on ", host, " as ", drop.Reason))
			}
		}
	}
	if len(fates) > 1 {
		// The receiver may answer a ping too.
		fates = slices.DeleteFunc(fates, func(fate string) bool { return fate == "answered" })
	}
	return fates
}

// predictedFate is empty for a packet that nothing takes, and that no program drops.
func predictedFate(parts []*trace.Result) (fate []string, snat bool) {
	for _, part := range parts {
		snat = snat || slices.ContainsFunc(part.Steps, func(step trace.Step) bool { return strings.Contains(step.Text, "SNAT") })
	}
	last := parts[len(parts)-1]
	final := last.Final
	if snat {
		final.SourcePort = 0
	}
	switch {
	case last.Outcome == trace.Delivered:
		fate = append(fate, fmt.Sprint("reaches ", last.Port.Name, " as ", final))
	case last.Outcome == trace.Leaves:
		fate = append(fate, fmt.Sprint("reaches outside as ", final))
	case last.Outcome == trace.Answered:
		fate = append(fate, "answered")
	case last.Outcome == trace.Dropped && last.Reason != "no_neighbor":
		fate = append(fate, fmt.Sprint("dropped on ", last.Host, " as ", last.Reason))
	}
	return fate, snat
}

// testAgreement gives the workloads random rules, and then traces and sends random packets.
func (s *inspectedFixture) testAgreement(t *testing.T) {
	random := rand.New(rand.NewPCG(*traceSeed, 0))
	s.randomGroups(t, random)
	s.startTracers(t)
	w, outcomes := s.newObserver(t), map[string]int{}
	var checks []func() error
	for i := range *tracePackets {
		sender, p := s.randomPacket(random, uint16(20000+i))
		request := trace.Request{From: sender.Name, Source: p.from.String(), To: inspect.FormatEnd(p.to.Addr(), p.to.Port()), Protocol: p.protocol, Size: p.size}
		parts := s.traceToEnd(t, "h1", request)
		predicted, snat := predictedFate(parts)
		p.send(t, sender)
		check := func() error {
			if fates := w.fates(p, sender.Name, snat); !slices.Equal(fates, predicted) {
				return fmt.Errorf("with seed %d, %+v really %q, but the trace says %q: %s", *traceSeed, request, fates, predicted, asJSON(parts))
			}
			return nil
		}
		lab.Eventually(t, "the packet's fate", check)
		last := parts[len(parts)-1]
		outcomes[strings.TrimSpace(string(last.Outcome)+" "+last.Reason)]++
		checks = append(checks, check)
	}
	// No packet has turned up late, or twice.
	for _, check := range checks {
		lab.Must(t, check())
	}
	t.Log(outcomes)
	for _, common := range []string{"delivered", "leaves", "dropped ingress_denied", "dropped spoofed_source"} {
		if outcomes[common] == 0 {
			t.Errorf("no packet was %s, only %v", common, slices.Sorted(maps.Keys(outcomes)))
		}
	}
}

func oneOf[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func (s *inspectedFixture) randomGroups(t *testing.T, random *rand.Rand) {
	cloud := s.cloud.In(t)
	groups := []string{cloud.Group("random 1"), cloud.Group("random 2"), cloud.Group("random 3")}
	for i, group := range groups {
		if i == 0 {
			for _, rule := range cloud.List("security-group-rules?security_group_id=" + group) {
				cloud.Delete("security-group-rules/" + rule.ID())
			}
		}
		made := map[string]bool{}
		for range 16 {
			rule := lab.Fields{"direction": oneOf(random, "ingress", "ingress", "egress"), "ethertype": oneOf(random, "IPv4", "IPv4", "IPv6"), "protocol": oneOf(random, "tcp", "udp", "icmp")}
			if port := oneOf(random, 0, 0, memberPort, firewallDenies); port != 0 && rule["protocol"] != "icmp" {
				rule["port_range_min"], rule["port_range_max"] = port, port+random.IntN(2)
			}
			switch random.IntN(4) {
			case 0:
				rule["remote_group_id"] = oneOf(random, groups...)
			case 1:
				if rule["remote_ip_prefix"] = oneOf(random, "10.0.0.0/24", "10.0.1.0/24", "198.51.100.0/24"); rule["ethertype"] == "IPv6" {
					rule["remote_ip_prefix"] = "fd00:1::/64"
				}
			}
			if !made[fmt.Sprint(rule)] {
				made[fmt.Sprint(rule)] = true
				cloud.Rule(group, rule)
			}
		}
	}
	for i, workload := range s.workloads() {
		cloud.Update("ports/"+workload.ID, lab.Groups([][]string{groups[:1], groups[1:2], groups[1:], groups}[i]...))
		t.Cleanup(func() { s.cloud.Update("ports/"+workload.ID, lab.Groups(s.open)) })
	}
	s.CatchUp(t)
}

func (s *inspectedFixture) randomPacket(random *rand.Rand, sourcePort uint16) (*lab.Node, realPacket) {
	public := []netip.Addr{s.webPublic, s.shopPublic, s.shopPublic, s.router.Gateway.Addresses.V4(), s.router.Gateway.Addresses.V6()}
	sender, own, sizes := s.Outside(), [2]netip.Addr{lab.RemoteAddr, lab.RemoteAddr6}, []int{100, 100, 1450, 1451, 1500}
	targets := append(slices.Clone(public), s.app.V6(), s.db.V6())
	if from := random.IntN(5); from < len(s.workloads()) {
		workload := s.workloads()[from]
		sender, own, sizes = workload.Node, [2]netip.Addr{workload.V4(), workload.V6()}, []int{100, 100, 1450}
		targets = append(slices.Clone(public), s.shop.VIP, s.shop.VIP, lab.RemoteAddr, lab.RemoteAddr6, netip.MustParseAddr("10.0.0.1"), netip.MustParseAddr("10.0.1.240"))
		for _, other := range slices.Delete(s.workloads(), from, from+1) {
			targets = append(targets, other.V4(), other.V6())
		}
		if random.IntN(15) == 0 {
			own = [2]netip.Addr{netip.MustParseAddr("10.0.0.250"), netip.MustParseAddr("fd00:1::250")}
		}
	}
	to, source := oneOf(random, targets...), own[0]
	if to.Is6() {
		source = own[1]
	}
	p := realPacket{oneOf(random, "tcp", "tcp", "udp", "udp", "icmp"), netip.AddrPortFrom(source, sourcePort), netip.AddrPortFrom(to, 0), oneOf(random, sizes...)}
	if p.protocol != "icmp" {
		ports := []uint16{vipPort, memberPort, firewallDenies, firewallRejects}
		if to == s.shop.VIP || to == s.shopPublic {
			ports = append(ports, vipPort, vipPort, vipPort, vipPort)
		}
		p.to = netip.AddrPortFrom(to, oneOf(random, ports...))
	}
	return sender, p
}
