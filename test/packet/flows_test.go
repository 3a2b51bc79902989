//go:build root

package packet

import (
	"slices"
	"testing"

	"neutrino/loader"
)

func TestCoreTCPStateDecidesWhatIsKept(t *testing.T) {
	c := newCloud(t, wiring{})
	w := outBySNAT(c, c.h1)
	a, x := w.client, w.outside
	answer := x.send(a.send(w.first(tcp)).at(x).reply()).at(a)
	blind := answer.reply()
	blind.ack += 1 << 30
	a.send(blind).at(x)
	equal(t, "after a guessed acknowledgement", a.kept(), nil)
	a.send(answer.reply()).at(x)
	equal(t, "after the handshake", a.kept(), []loader.FlowState{loader.FlowEstablished})
	seen := a.send(answer.reply().withFlags(fin | ack)).at(x)
	equal(t, "after one FIN", a.kept(), []loader.FlowState{loader.FlowOpenerClosed})
	x.send(seen.reply().withFlags(fin | ack)).at(a)
	equal(t, "after both", a.kept(), nil)
	x.send(seen.reply()).at(a)
	w.elapse(w.timeouts.TcpClosed + 1)
	x.send(seen.reply()).dropped("no_flow")
}

func TestAResetOutsideTheWindowEndsNothing(t *testing.T) {
	onEveryPath(t, func(w path) {
		v := w.connect(tcp)
		for _, l := range v.directions() {
			l.carries(func(p packet) packet { p.seq += 1 << 30; return p.withFlags(rst) })
			w.elapse(w.timeouts.TcpClosing + 1)
			v.works()
		}
	})
}

func TestAnIdleClientOfAVIPIsReset(t *testing.T) {
	inBothFamilies(t, func(c *cloud, f family) {
		c.timeouts.TcpEstablished = 50
		w := tenantVIP(c, f, c.blue)
		v := w.connect(tcp)
		for range 2 {
			c.elapse(40)
			v.works()
		}
		c.elapse(51)
		w.client.send(v.request).counting("no_flow").reaches(w.client, v.request.reset())
	})
}

func TestKernelTheSweepFreesTheQuota(t *testing.T) {
	const quota = 70 // more than one batch of the sweep
	c := newCloud(t, wiring{})
	c.quota = quota
	a, x := c.port(c.h1, c.blue, 10).lease(20, 21), c.outside
	var open []conversation
	for port := range uint16(quota + 2) {
		open = append(open, a.connect(opening(udp, a.at(v4, 4000+port), x.at(v4, 53))))
	}
	last := open[quota+1]
	last.works()
	equal(t, "flows kept", len(a.kept()), quota)

	for range 2 {
		c.elapse(c.timeouts.DatagramEstablished - 30)
		open[0].works()
		last.works()
	}
	x.send(open[1].response).dropped("no_flow")
	equal(t, "flows kept after a sweep", len(a.kept()), 1)
	c.elapse(1)
	last.works()
	equal(t, "flows kept once there is room", len(a.kept()), 2)

	a.AdminStateUp = false
	c.apply()
	a.kept()
	equal(t, "entries left by a port that is gone", len(slices.DeleteFunc(c.h1.flows(t), func(f loader.StoredFlow) bool { return !f.Status.Kept })), 0)
}
