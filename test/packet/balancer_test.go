//go:build root

package packet

import (
	"net/netip"
	"slices"
	"testing"

	"neutrino/control/model"
	"neutrino/loader"
)

// lbFixture has members a and b on two hosts, and a client on the third.
type lbFixture struct {
	*cloud
	balancer
	f            family
	client, a, b *node
	lastPort     uint16
}

func withBalancer(t *testing.T, algorithm model.Algorithm, test func(*lbFixture)) {
	for _, side := range []string{"inside", "outside"} {
		t.Run(side, func(t *testing.T) {
			inBothFamilies(t, func(c *cloud, f family) {
				w, network := &lbFixture{cloud: c, f: f, client: c.outside, a: c.port(c.h2, c.blue, 11), b: c.port(c.h3, c.green, 12)}, c.public
				if side == "inside" {
					w.client, network = c.port(c.h1, c.blue, 10).in(c.egressOnly), c.blue
				}
				w.balancer = c.balance(network, f, 100, algorithm, w.a, w.b)
				test(w)
			})
		})
	}
}

func (w *lbFixture) next(protocol uint8) packet {
	w.lastPort++
	return opening(protocol, w.client.at(w.f, 4000+w.lastPort), w.front)
}

func (w *lbFixture) connect(protocol uint8) conversation {
	w.t.Helper()
	return w.client.connect(w.next(protocol))
}

// shareOfA opens so many connections, and counts those that a gets.
func (w *lbFixture) shareOfA(connections int) (share int) {
	w.t.Helper()
	for range connections {
		if w.connect(tcp).server == w.a {
			share++
		}
	}
	return share
}

func TestCoreMembersSeeTheClient(t *testing.T) {
	withBalancer(t, model.RoundRobin, func(w *lbFixture) {
		for _, protocol := range []uint8{tcp, udp, sctp} {
			v := w.connect(protocol)
			for _, size := range []int{100, 101, 1024} {
				p := v.request.sized(size)
				w.client.send(p).reaches(v.server, p.withTarget(v.server.at(w.f, 8080)).withTTL(anyTTL))
			}
			v.works()
		}
		ping := w.next(icmp4)
		w.client.send(ping).reaches(w.client, ping.reply())
		w.client.send(w.next(tcp).withTarget(at(w.VIP, 81))).dropped("no_listener")
	})
}

func TestRoundRobinFollowsWeightsExactly(t *testing.T) {
	withBalancer(t, model.RoundRobin, func(w *lbFixture) {
		w.member(w.a).Weight, w.member(w.b).Weight = 3, 2
		w.apply()
		for range 3 {
			equal(w.t, "a's share of a cycle", w.shareOfA(5), 3)
		}
	})
}

func TestLeastConnectionsFillsTheEmptierMember(t *testing.T) {
	withBalancer(t, model.LeastConnections, func(w *lbFixture) {
		w.member(w.a).Weight = 2
		w.apply()
		w.report()
		var onB []conversation
		for range 9 {
			if v := w.connect(tcp); v.server == w.b {
				onB = append(onB, v)
			}
		}
		equal(w.t, "b's share", len(onB), 3)
		for _, v := range onB {
			v.close()
		}
		w.report()
		equal(w.t, "a's share while b catches up", w.shareOfA(3), 0)
	})
}

func TestHashesSpreadClients(t *testing.T) {
	withBalancer(t, model.SourceIPPort, func(w *lbFixture) {
		if share := w.shareOfA(40); share < 10 || share > 30 {
			w.t.Errorf("a got %d of 40 connections", share)
		}
		w.pool.Algorithm = model.SourceIP
		w.apply()
		equal(w.t, "connections from one address that went elsewhere", w.shareOfA(10)%10, 0)
	})
}

func TestPersistenceLastsUntilItsTimeout(t *testing.T) {
	withBalancer(t, model.RoundRobin, func(w *lbFixture) {
		w.pool.Persistence = &model.Persistence{TimeoutSeconds: 100, PrefixBits: 128}
		w.apply()
		first := w.connect(tcp).server
		for range 3 {
			w.elapse(90)
			equal(w.t, "the member", w.connect(tcp).server.Name, first.Name)
		}
		w.elapse(101)
		equal(w.t, "stays after the timeout", w.connect(tcp).server == first, false)
	})
}

func TestPoolChangesMoveOnlyWhatTheyMust(t *testing.T) {
	withBalancer(t, model.RoundRobin, func(w *lbFixture) {
		w.member(w.b).Backup = true
		w.apply()
		stream, datagrams := w.connect(tcp), w.connect(udp)
		w.member(w.a).Weight = 0
		w.apply()
		datagrams.works()
		equal(w.t, "a drained member's share", w.shareOfA(2), 0)

		w.pool.Monitor, w.member(w.a).Health = &model.HealthMonitor{}, model.StatusError
		w.apply()
		stream.works()
		w.client.send(datagrams.request).at(w.b)
		w.remove(w.a)
		w.client.send(opening(tcp, stream.request.from, w.front)).at(w.b)

		w.remove(w.b)
		w.client.send(datagrams.request).counting("no_member").reaches(w.client, datagrams.request.icmpError(portUnreachable, w.VIP, 0))
		refused := w.next(tcp)
		w.client.send(refused).counting("no_member").reaches(w.client, refused.reset())
	})
}

func TestABusyFlowFollowsItsListenerToAnotherPool(t *testing.T) {
	withBalancer(t, model.RoundRobin, func(w *lbFixture) {
		other := model.Pool{ID: "other", Number: w.number(), Algorithm: model.RoundRobin, AdminStateUp: true, Members: []model.Member{*w.member(w.b)}}
		w.remove(w.b)
		w.Pools = append(w.Pools, other)
		w.apply()
		datagrams := w.connect(udp)
		for range 20 {
			w.client.send(datagrams.request).at(w.a)
		}
		w.Listeners[1].PoolID = "other"
		w.apply()
		w.client.send(datagrams.request).at(w.b)
	})
}

func TestListenersLimitTheirClients(t *testing.T) {
	withBalancer(t, model.RoundRobin, func(w *lbFixture) {
		w.Listeners[0].ConnectionLimit = 2
		w.apply()
		first, second, third := w.connect(tcp), w.connect(tcp), w.next(tcp)
		w.report()
		w.client.send(third).counting("connection_limit").reaches(w.client, third.reset())
		first.close()
		w.report()
		w.client.connect(third).works()

		w.Listeners[0].AllowedCIDRs = []netip.Prefix{alone(w.client.addresses[w.f])}
		w.apply()
		second.works()
		w.Listeners[0].AllowedCIDRs = []netip.Prefix{alone(w.client.addresses[w.f].Next())}
		w.apply()
		w.client.send(second.request).dropped("client_not_allowed")
		w.client.send(w.next(tcp)).dropped("client_not_allowed")
	})
}

func TestMembersCountWhatTheyCarry(t *testing.T) {
	withBalancer(t, model.RoundRobin, func(w *lbFixture) {
		v := w.connect(tcp)
		counters, err := v.server.host.ReadCounters()
		must(w.t, err)
		size := uint64(len(v.request.ip()))
		equal(w.t, "the counter", counters[loader.CounterKey{Object: w.Listeners[0].Number, Member: w.member(v.server).Number}],
			loader.Counter{PacketsIn: 2, BytesIn: 2 * size, PacketsOut: 1, BytesOut: size, Connections: 1})
	})
}

func TestOneClientPortReachesOneMemberThreeWays(t *testing.T) {
	inBothFamilies(t, func(c *cloud, f family) {
		client, a := c.port(c.h1, c.blue, 10), c.port(c.h2, c.blue, 11)
		first := c.balance(c.blue, f, 100, model.RoundRobin, a)
		var open []conversation
		for _, target := range []netip.AddrPort{first.front, c.balance(c.blue, f, 101, model.RoundRobin, a).front, a.at(f, 8080)} {
			open = append(open, client.connect(opening(tcp, client.at(f, 40000), target)))
		}
		for _, v := range open {
			v.works()
		}

		// The others keep their ports once the first has gone.
		for range 2 {
			c.elapse(c.timeouts.TcpEstablished - 100)
			open[1].works()
			open[2].works()
		}
		equal(c.t, "flows left", len(a.kept()), 2)
		open[1].works()
		open[2].works()
	})
}

func TestAMemberCallsItsOwnVIP(t *testing.T) {
	inBothFamilies(t, func(c *cloud, f family) {
		a := c.port(c.h2, c.blue, 11).in(c.egressOnly, c.group(ingress(f, tcp, 8080)))
		for _, network := range []*model.Network{c.blue, c.green} {
			vip := c.balance(network, f, 100, model.RoundRobin, a)
			v := a.connect(opening(tcp, a.at(f, 40000), vip.front))
			equal(c.t, "the source", v.seen.from.Addr(), vip.VIP)
			v.works()
		}
	})
}

func TestTwoMembersShareAPort(t *testing.T) {
	withBalancer(t, model.RoundRobin, func(w *lbFixture) {
		w.add(w.blue, w.a.at(w.f, 8081))
		w.pool.Members[2].Weight = 2
		w.apply()
		shares := map[netip.AddrPort]int{}
		for range 8 {
			v := w.connect(tcp)
			v.works()
			shares[v.seen.to]++
		}
		equal(w.t, "the shares", shares, map[netip.AddrPort]int{w.a.at(w.f, 8080): 2, w.a.at(w.f, 8081): 4, w.b.at(w.f, 8080): 2})
	})
}

func TestAMemberThatIsNoPortIsRelayed(t *testing.T) {
	withBalancer(t, model.RoundRobin, func(w *lbFixture) {
		// The member is behind an appliance.
		probe, member := w.cloud.port(w.h1, w.blue, 250), at([...]netip.Addr{ip("10.7.0.9"), ip("fd00:7::9")}[w.f], 8080)
		probe.DeviceOwner, w.Hosts = model.OwnerProbe, []string{"h1"}
		probe.unfiltered()
		w.router.Routes = []model.Route{{Destination: alone(member.Addr()), NextHop: w.b.addresses[w.f]}}
		w.pool.Members = nil
		w.add(w.blue, member)
		w.b.unfiltered()
		for _, protocol := range []uint8{tcp, udp} {
			v := w.connect(protocol)
			equal(w.t, "the source", v.seen.from.Addr(), probe.addresses[w.f])
			equal(w.t, "the target", v.seen.to, member)
			v.works()
		}
	})
}

func TestCoreARelayedConnectionStaysWithItsProbePort(t *testing.T) {
	withBalancer(t, model.RoundRobin, func(w *lbFixture) {
		member, probes := at([...]netip.Addr{ip("10.7.0.9"), ip("fd00:7::9")}[w.f], 8080), map[string]*node{}
		for i, h := range w.hosts {
			probes[h.Name] = w.cloud.port(h, w.blue, 250+byte(i)).unfiltered()
			probes[h.Name].DeviceOwner = model.OwnerProbe
		}
		w.router.Routes = []model.Route{{Destination: alone(member.Addr()), NextHop: w.b.addresses[w.f]}}
		w.pool.Members, w.Hosts = nil, []string{"h1"}
		w.add(w.blue, member)
		w.b.unfiltered()
		var open []conversation
		for _, hosts := range [][]string{{"h1", "h2", "h3"}, {"h2", "h1"}, {"h3", "h1"}, {"h1", "h3"}} {
			w.Hosts, w.FormerHosts = hosts, slices.DeleteFunc([]string{"h1", "h2", "h3"}, func(host string) bool { return slices.Contains(hosts, host) })
			w.apply()
			for _, protocol := range []uint8{tcp, udp} {
				v := w.connect(protocol)
				equal(w.t, "a new connection's source", v.seen.from.Addr(), probes[hosts[0]].addresses[w.f])
				open = append(open, v)
			}
			for _, v := range open {
				v.works()
			}
			w.report()
		}
		// What no host knows comes back to the one on duty.
		stray := w.client.send(w.next(tcp).withFlags(ack))
		if w.client == w.outside {
			equal(w.t, "a stray segment's source", stray.at(w.b).from.Addr(), probes["h1"].addresses[w.f])
		} else {
			stray.counting("no_flow").at(w.client)
		}
	})
}

func TestKernelARelayedMemberMayLieBeyondSNAT(t *testing.T) {
	onBothHooks(t, func(c *cloud) {
		probe := c.port(c.h2, c.blue, 250).unfiltered()
		probe.DeviceOwner = model.OwnerProbe
		b, client := c.balance(c.blue, v4, 100, model.RoundRobin), c.port(c.h3, c.blue, 10)
		b.Hosts = []string{"h2"}
		b.add(c.blue, c.outside.at(v4, 8080))
		probe.share(2)
		for _, protocol := range []uint8{tcp, udp} {
			v := client.connect(opening(protocol, client.at(v4, 4000), b.front))
			equal(c.t, "the ends", [2]any{v.seen.from.Addr(), v.seen.to}, [2]any{address(c.public, v4, 5), c.outside.at(v4, 8080)})
			v.works()
		}
	})
}
