//go:build root

package packet

import (
	"errors"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"neutrino/agent/conntrack"
	"neutrino/agent/hostnet"
	"neutrino/loader"
)

// sweeping is the part of a host's agent that looks after connections.
type sweeping struct {
	sweeper   *conntrack.Sweeper
	loads     *conntrack.Loads
	balancers []conntrack.Balancer
	// feeds are by the host that follows this one.
	feeds map[*host]*conntrack.Feed
	clock time.Time
}

func (h *host) startSweeping() {
	h.sweeper, h.loads = conntrack.NewSweeper(h.Dataplane, h.Tables, h.sender.Send), conntrack.NewLoads(h.Tables)
	h.feeds = map[*host]*conntrack.Feed{}
}

// sweep lets a second pass for the agent. It reads every block, since elapse changes flows behind its back.
func (h *host) sweep(c *cloud) {
	c.t.Helper()
	h.clock = h.clock.Add(time.Second)
	must(c.t, h.sweeper.Sweep(h.clock, c.elapsed))
}

// report has the running agents, by default all, tell each other what they would within a second.
func (c *cloud) report(running ...*host) {
	c.t.Helper()
	if running == nil {
		running = c.hosts
	}
	var frontends []loader.AddressKey
	listeners := map[uint32]bool{}
	for _, b := range c.balancers {
		frontends = append(frontends, loader.NewAddressKey(c.public.VNI, b.VIP))
		for _, n := range c.nodes {
			for _, floating := range n.FloatingIPs {
				frontends = append(frontends, loader.NewAddressKey(c.public.VNI, floating.Address))
			}
		}
		for _, listener := range b.Listeners {
			listeners[listener.Number] = true
		}
	}
	for _, from := range running {
		from.sweep(c)
		from.sweep(c)
		for _, to := range running {
			if from.feeds[to] == nil {
				from.feeds[to] = from.sweeper.NewFeed()
			}
			if to.external != nil {
				from.feeds[to].Follow(frontends)
			}
			must(c.t, to.sweeper.Learn(from.feeds[to].Take()))
			to.loads.Hear(map[bool]uint16{false: from.Number}[from == to], from.sweeper.Counts(listeners), loader.Now())
		}
	}
	for _, h := range running {
		var pools []conntrack.Pool
		for _, balancer := range h.balancers {
			pools = slices.Concat(pools, balancer.Pools)
		}
		must(c.t, h.loads.Write(pools, loader.Now()))
	}
}

// kept sweeps, and returns the states of the port's flows that no flood can evict.
func (n *node) kept() (states []loader.FlowState) {
	n.host.sweep(n.c)
	for _, flow := range n.host.flows(n.c.t) {
		if flow.Owner == n.Number && flow.Status.Kept {
			states = append(states, flow.Status.State)
		}
	}
	return states
}

// interrupt has a frame arrive from the public network again and again, in the middle of whatever
// the calling thread does, until stop. A shaper sends them from its timer.
func (h *host) interrupt(t *testing.T, frame []byte) (arrived func() uint64, stop func()) {
	const perSecond = 4000
	var all, one unix.CPUSet
	one.Set(0)
	runtime.LockOSThread()
	must(t, errors.Join(unix.SchedGetaffinity(0, &all), unix.SchedSetaffinity(0, &one)))
	shaped := &netlink.Veth{LinkAttrs: netlink.NewLinkAttrs(), PeerName: "shaped-peer"}
	shaped.Name = "shaped"
	must(t, h.namespace.Do(func() error {
		if err := errors.Join(netlink.LinkAdd(shaped), hostnet.BringUpSilent("shaped", 1500), hostnet.BringUpSilent("shaped-peer", 1500)); err != nil {
			return err
		}
		peer, linkErr := netlink.LinkByName("shaped-peer")
		// A copy goes to the host, and the frame back into the shaper.
		program, err := ebpf.NewProgram(&ebpf.ProgramSpec{Type: ebpf.SchedCLS, Instructions: asm.Instructions{
			asm.Mov.Imm(asm.R2, int32(h.external.ifindex)), asm.Mov.Imm(asm.R3, unix.BPF_F_INGRESS), asm.FnCloneRedirect.Call(),
			asm.Mov.Imm(asm.R1, int32(shaped.Index)), asm.Mov.Imm(asm.R2, 0), asm.FnRedirect.Call(), asm.Return(),
		}})
		if err = errors.Join(linkErr, err); err != nil {
			return err
		}
		defer program.Close()
		rate := uint64(perSecond * len(frame))
		return errors.Join(filterIngress(peer.Attrs().Index, program), netlink.QdiscAdd(&netlink.Tbf{
			QdiscAttrs: netlink.QdiscAttrs{LinkIndex: shaped.Index, Parent: netlink.HANDLE_ROOT},
			Rate:       rate, Limit: 4096, Buffer: netlink.Xmittime(rate, 128),
		}))
	}))
	received := func() (packets uint64) {
		counters, err := h.ReadCounters()
		must(t, err)
		for _, counter := range counters {
			packets = max(packets, counter.PacketsIn)
		}
		return packets
	}
	before := received()
	must(t, h.sender.Send(shaped.Index, frame, 0))
	stop = sync.OnceFunc(func() {
		must(t, errors.Join(h.namespace.Do(func() error { return netlink.LinkDel(shaped) }), unix.SchedSetaffinity(0, &all)))
		runtime.UnlockOSThread()
		h.drain(t)
	})
	t.Cleanup(stop)
	return func() uint64 { return received() - before }, stop
}
