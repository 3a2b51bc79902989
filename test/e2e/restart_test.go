//go:build root

package e2e

import (
	"testing"

	"neutrino/test/lab"
)

func TestKillingTheDaemonsLosesNoPacket(t *testing.T) { testKillingTheDaemons(t, "xdp") }

func testKillingTheDaemons(t *testing.T, hook string) {
	t.Parallel()
	l := newLab(t, lab.Options{Hook: hook})
	w := newWebTier(t, l, "ROUND_ROBIN")
	floating := w.cloud.FloatingIP(w.b.Port.ID).Addr
	// UDP, since TCP would hide a loss by sending again.
	streams := []*stream{
		startStream(t, l.Outside(), lab.UDP(w.public, vipPort)),
		startStream(t, l.Outside(), lab.UDP(floating, memberPort)),
		startStream(t, w.client.Node, lab.UDP(w.balancer.VIP, vipPort)),
		startStream(t, w.client.Node, lab.UDP(w.a.V4(), memberPort)),
		startStream(t, l.Outside(), lab.TCP(w.public, vipPort)),
	}
	flowing := func(when string) {
		t.Helper()
		for _, s := range streams {
			s.flows(t, when)
		}
	}
	for _, unit := range []string{"h1/agent", "h2/agent", "h3/agent", "server"} {
		lab.Must(t, l.Kill(unit))
		flowing("with " + unit + " dead")
		l.Outside().MustEcho(t, lab.TCP(w.public, vipPort), 100)
		lab.Must(t, l.Start(t.Context(), unit))
		flowing("after " + unit + " came back")
	}

	// Both sides have resumed if a change still goes all the way.
	late := w.cloud.Workload("late", "h1", w.network, lab.Groups(w.group))
	late.Serve(t, memberPort)
	l.ExpectDrops(t, "no_neighbor")
	w.client.Reach(t, lab.TCP(late.V4(), memberPort))
	flowing("after a change")
}
