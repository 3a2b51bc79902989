//go:build root

package packet

import (
	"testing"
	"time"

	"neutrino/control/model"
	"neutrino/loader"
)

// active is what the members' hosts count, once their agents have looked.
func (c *cloud) active() (open int) {
	c.report()
	for _, h := range c.hosts {
		for _, count := range h.sweeper.Active() {
			open += count
		}
	}
	return open
}

func (h *host) choices(t testing.TB) (count int) {
	for _, flow := range h.flows(t) {
		if flow.Translation == loader.TranslationChoice {
			count++
		}
	}
	return count
}

func TestAConnectionCountsUntilItEnds(t *testing.T) {
	endings := map[string]func(*lbFixture, conversation){
		"the client's reset": func(w *lbFixture, v conversation) { v.client.send(v.request.withFlags(rst)).at(v.server) },
		"the member's reset": func(w *lbFixture, v conversation) { v.server.send(v.response.withFlags(rst)).at(v.client) },
		"both FINs": func(w *lbFixture, v conversation) {
			v.server.send(v.response.withFlags(fin | ack)).at(v.client)
			for range 3 {
				w.elapse(w.timeouts.TcpClosing - 10)
				v.works()
			}
			equal(w.t, "connections with one direction open", w.active(), 1)
			v.client.send(v.request.withFlags(fin | ack)).at(v.server)
		},
		"a timeout": func(w *lbFixture, _ conversation) { w.elapse(w.timeouts.TcpEstablished + 1) },
		"the member's new device": func(w *lbFixture, v conversation) {
			v.server.device = v.server.host.tap(w.t, "replugged", loader.RolePort)
			w.apply()
		},
		"the member's removal": func(w *lbFixture, v conversation) { w.remove(v.server) },
	}
	for name, end := range endings {
		t.Run(name, func(t *testing.T) {
			withBalancer(t, model.RoundRobin, func(w *lbFixture) {
				w.Listeners[0].ConnectionLimit = 1
				w.apply()
				v := w.connect(tcp)
				equal(w.t, "open connections", w.active(), 1)
				w.client.send(w.next(tcp)).counting("connection_limit")
				end(w, v)
				equal(w.t, "connections afterwards", w.active(), 0)
				equal(w.t, "the standby's choices", w.h2.choices(w.t), 0)
				w.connect(tcp).works()
			})
		})
	}
}

func TestForgedHandshakesCloseNoListener(t *testing.T) {
	withBalancer(t, model.LeastConnections, func(w *lbFixture) {
		w.Listeners[0].ConnectionLimit = 2
		w.apply()
		w.report()
		shares := map[*node]int{}
		for range 10 {
			first := w.next(tcp)
			member, seen := w.client.send(first).arrival()
			guess := member.send(seen.reply()).at(w.client).reply()
			guess.ack += 1 << 30
			w.client.send(guess).at(member)
			shares[member]++
			w.report()
		}
		equal(w.t, "a's share of a burst", shares[w.a], 5)
		equal(w.t, "open connections", w.active(), 0)
		w.connect(tcp).works()
	})
}

func TestAStoppedAgentLeavesNoListenerClosed(t *testing.T) {
	withBalancer(t, model.RoundRobin, func(w *lbFixture) {
		w.Listeners[0].ConnectionLimit = 2
		w.apply()
		w.connect(tcp)
		w.connect(tcp)
		w.report()
		w.client.send(w.next(tcp)).counting("connection_limit")
		w.elapse(3)
		w.connect(tcp).works()
		w.connect(tcp).works()
	})
}

func TestARevokedConnectionOutlastsAFlood(t *testing.T) {
	onBothHooks(t, func(c *cloud) {
		ssh := c.group(ingress(v4, tcp, 22))
		server, x := c.port(c.h1, c.blue, 10).in(c.egressOnly, ssh), c.outside
		v := x.connect(opening(tcp, x.at(v4, 4000), at(server.float(20), 22)))
		target := c.port(c.h1, c.blue, 11).float(21)
		ssh.Rules = nil
		c.apply()
		x.send(v.request).dropped("ingress_denied")
		c.floodAt(opening(udp, x.at(v4, 0), at(target, 53)))
		c.elapse(c.timeouts.TcpClosing + 1)
		c.report()
		server.send(v.response).dropped("ingress_denied")
	})
}

// The resets that end one are for real sockets to judge, in a lab.
func TestAListenersTimeoutMayExceedTheHosts(t *testing.T) {
	withBalancer(t, model.RoundRobin, func(w *lbFixture) {
		w.Listeners[0].IdleSeconds = 3 * w.timeouts.TcpEstablished
		w.apply()
		v := w.connect(tcp)
		w.elapse(w.timeouts.TcpEstablished + 1)
		equal(w.t, "open connections", w.active(), 1)
		v.works()
	})
}

// On Linux 6.1 a packet can interrupt a program that the agent runs, and so they must share no scratch space.
func TestKernelTheSweepRemovesNoLiveFlow(t *testing.T) {
	c := newCloud(t, wiring{})
	a, x := c.port(c.h1, c.blue, 10), c.outside
	front := at(a.float(20), 80)
	var open []conversation
	for port := range uint16(20) {
		open = append(open, x.connect(opening(udp, x.at(v4, 4000+port), front)))
	}
	arrived, stop := c.h1.interrupt(t, x.addressed(open[0].request).frame())
	for round, began := uint16(0), time.Now(); round < 150 || arrived() < 2000; round++ {
		equal(t, "packets keep coming", time.Since(began) < 5*time.Minute, true)
		var ended []loader.Flow
		for i := range uint16(48) {
			tuple := loader.TupleOf(a.at(v4, 81+round), x.at(v4, i))
			flow := loader.Flow{Owner: a.Number, Protocol: udp, Tuple: tuple, Wire: tuple, LastSeen: loader.Now() - 1000}
			flow.Status.State = loader.FlowEstablished
			ended = append(ended, flow)
		}
		must(t, c.h1.AdoptFlows(ended))
		c.h1.sweep(c)
	}
	stop()
	equal(t, "flows left", len(a.kept()), len(open))
	for _, v := range open {
		v.works()
	}
}
