//go:build root

package packet

import (
	"runtime"
	"testing"

	"golang.org/x/sys/unix"

	"neutrino/control/model"
	"neutrino/loader"
)

// aliases counts the port's entries in the wire's view.
func (n *node) aliases() (count int) {
	flows, err := n.host.Flows()
	must(n.c.t, err)
	for key := range flows {
		if key.Owner == n.Number && key.View == loader.ViewWire {
			count++
		}
	}
	return count
}

func TestAFloatingIPsFlowsTakeOneEntryEach(t *testing.T) {
	onBothHooks(t, func(c *cloud) {
		a, x := c.port(c.h2, c.blue, 11), c.outside
		public := a.float(20)
		x.connect(opening(tcp, x.at(v4, 4000), at(public, 80))).works()
		a.connect(opening(udp, a.at(v4, 4001), x.at(v4, 53))).works()
		equal(c.t, "flows", len(a.kept()), 2)
		equal(c.t, "aliases", a.aliases(), 0)
	})
}

func TestAConnectionStaysWhenOtherMembersJoinItsPort(t *testing.T) {
	withBalancer(t, model.RoundRobin, func(w *lbFixture) {
		w.remove(w.b)
		old := []conversation{w.connect(tcp), w.connect(udp)}
		equal(w.t, "aliases while the member is alone", w.a.aliases(), 0)

		for port := range uint16(3) {
			w.add(w.blue, w.a.at(w.f, 8081+port))
		}
		w.pool.Members[0].Weight = 0
		w.apply()
		young := w.connect(tcp)
		equal(w.t, "aliases once it is not", w.a.aliases(), 1)
		for _, v := range append(old, young) {
			v.works()
		}
		equal(w.t, "flows", len(w.a.kept()), 3)
	})
}

// onCPU has the programs meet send's packets on one CPU: the nth of those allowed, going round.
func onCPU(t testing.TB, nth int, send func()) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var allowed, one unix.CPUSet
	must(t, unix.SchedGetaffinity(0, &allowed))
	var cpus []int
	for cpu := 0; len(cpus) < allowed.Count(); cpu++ {
		if allowed.IsSet(cpu) {
			cpus = append(cpus, cpu)
		}
	}
	one.Set(cpus[nth%len(cpus)])
	must(t, unix.SchedSetaffinity(0, &one))
	defer func() { must(t, unix.SchedSetaffinity(0, &allowed)) }()
	send()
}

func TestAnotherCPUsHintAtAReplacedMemberMisleadsNoPacket(t *testing.T) {
	withBalancer(t, model.RoundRobin, func(w *lbFixture) {
		w.remove(w.b)
		first := w.next(udp)
		onCPU(w.t, 0, func() { w.client.connect(first).works() })
		w.pool.Members = nil
		w.add(w.blue, w.a.at(w.f, 8081))
		w.apply()
		var again conversation
		onCPU(w.t, 1, func() { again = w.client.connect(first) })
		equal(w.t, "the new member", again.seen.to, w.a.at(w.f, 8081))
		onCPU(w.t, 0, again.works)
	})
}

func TestAShortcutOutlivesAnotherMemberOfItsPort(t *testing.T) {
	withBalancer(t, model.RoundRobin, func(w *lbFixture) {
		w.remove(w.b)
		first := w.connect(udp)
		first.works()
		w.add(w.blue, w.a.at(w.f, 8081))
		w.pool.Members[0].Weight = 0
		w.apply()
		first.works() // Its member now stands for the port.
		second := w.connect(udp)
		second.works()
		w.pool.Members = w.pool.Members[1:]
		w.apply()
		second.works()
	})
}

func TestAChoiceOutlivesThePacketsThatTookItsShortcut(t *testing.T) {
	onBothHooks(t, func(c *cloud) {
		a, b, x := c.port(c.h2, c.blue, 11), c.port(c.h3, c.blue, 12), c.outside
		vip := c.balance(c.public, v4, 30, model.RoundRobin, a, b)
		v := x.connect(opening(udp, x.at(v4, 4000), vip.front))
		v.works()
		// Its last packet may have come this much later than the choice knows.
		c.elapse(c.timeouts.DatagramEstablished + c.timeouts.DatagramEstablished/16 - 2)
		x.send(v.request).at(v.server)
		c.elapse(2 * c.timeouts.DatagramEstablished)
		other, _ := x.send(v.request).arrival()
		equal(c.t, "the choice is remembered for ever", other == v.server, false)
	})
}
