//go:build root

package packet

import (
	"runtime"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"neutrino/control/model"
	"neutrino/loader"
)

// onEachCPU runs fn on each of the first two, and so do the programs that its packets meet.
func onEachCPU(t testing.TB, fn func()) {
	var all unix.CPUSet
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	must(t, unix.SchedGetaffinity(0, &all))
	defer func() { must(t, unix.SchedSetaffinity(0, &all)) }()
	for cpu, ran := 0, 0; ran < min(2, all.Count()); cpu++ {
		if all.IsSet(cpu) {
			var one unix.CPUSet
			one.Set(cpu)
			must(t, unix.SchedSetaffinity(0, &one))
			fn()
			ran++
		}
	}
}

// reconnect opens a further connection with the same ports.
func (w *lbFixture) reconnect(v conversation) conversation {
	w.t.Helper()
	first := opening(tcp, v.request.from, w.front)
	first.seq = v.request.seq + 70_000
	return w.client.connect(first)
}

func TestAReusedPortGetsTheNextMemberOnEveryCPU(t *testing.T) {
	withBalancer(t, model.RoundRobin, func(w *lbFixture) {
		v := w.connect(tcp)
		for round := range 6 {
			onEachCPU(w.t, func() {
				v.works()
				v.works()
			})
			if round%2 == 0 {
				v.client.send(v.request.withFlags(rst)).at(v.server)
			} else {
				v.server.send(v.response.withFlags(rst)).at(v.client)
			}
			last := v.server
			v = w.reconnect(v)
			equal(w.t, "the member is the same", v.server == last, false)
		}
	})
}

// A busy host can evict a connection's ways within the second for which its CPU has cached them.
func TestAReusedPortIsNotTakenForItsCachedPredecessor(t *testing.T) {
	withBalancer(t, model.RoundRobin, func(w *lbFixture) {
		v := w.connect(tcp)
		onEachCPU(w.t, func() {
			for range 3 {
				v.works()
				v.works()
				v.client.send(v.request.withFlags(rst)).at(v.server)
				for _, h := range w.hosts {
					h.fill(w.t, "flow_index", 0)
				}
				v = w.reconnect(v)
				v.works()
				equal(w.t, "open connections", len(slices.Concat(w.a.kept(), w.b.kept())), 1)
			}
			v.client.send(v.request.withFlags(rst)).at(v.server)
			w.elapse(0)
			v = w.reconnect(v)
		})
	})
}

func TestALateReportMovesNoConnection(t *testing.T) {
	withBalancer(t, model.RoundRobin, func(w *lbFixture) {
		v := w.connect(tcp)
		from := v.server.host
		feed := from.sweeper.NewFeed()
		feed.Follow([]loader.AddressKey{loader.NewAddressKey(w.public.VNI, w.VIP)})
		from.sweep(w.cloud)
		from.sweep(w.cloud)
		v.client.send(v.request.withFlags(rst)).at(v.server)
		v = w.reconnect(v)
		must(w.t, w.h1.sweeper.Learn(feed.Take()))
		w.elapse(0)
		v.works()
	})
}

func TestAForgedSYNMovesNoReportedConnection(t *testing.T) {
	withBalancer(t, model.RoundRobin, func(w *lbFixture) {
		v := w.connect(tcp)
		w.report()
		blind := v.request
		blind.seq += 1 << 30
		w.client.send(blind.withFlags(syn)).at(v.server)
		v.works()
	})
}

func TestARepeatedSYNKeepsItsMemberAndItsTimeout(t *testing.T) {
	withBalancer(t, model.RoundRobin, func(w *lbFixture) {
		first := w.next(tcp)
		member, _ := w.client.send(first).arrival()
		w.elapse(10)
		w.client.send(first).at(member)
		for _, flow := range member.host.flows(w.t) {
			equal(w.t, "it counts from the first", loader.Now()-flow.LastSeen >= 10, true)
		}
	})
}
