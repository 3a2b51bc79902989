package l3

import (
	"bytes"
	"net/netip"
	"slices"
	"testing"
	"time"

	"neutrino/agent/hostnet"
	"neutrino/agent/managertest"
	"neutrino/agent/state"
	"neutrino/control/model"
	"neutrino/control/rpc"
	"neutrino/loader"
)

func occurrences(frames []managertest.Frame, vni uint32, want []byte) (count int) {
	for _, frame := range frames {
		if frame.VNI == vni && bytes.Equal(frame.Bytes, want) {
			count++
		}
	}
	return count
}

func TestStatusesAreSentOnlyWhileTheServerDisagrees(t *testing.T) {
	rig := newCloud(t, "h1")
	addPort(rig, "h1")
	equal(t, "router", managertest.TakeCalls(rig, rpc.UpdateRouterStatus), []rpc.RouterStatus{
		{RouterID: "router", Ports: map[string]model.Status{"gateway": model.StatusActive, "interface": model.StatusActive}},
	})
	equal(t, "floating IP", managertest.TakeCalls(rig, rpc.UpdateFloatingIPStatuses), []rpc.FloatingIPStatuses{
		{RouterID: "router", PortID: "port", Statuses: map[string]model.Status{"floating": model.StatusActive}},
	})
	counts := rig.Manager.State().Configurations
	equal(t, "counts", []any{counts["routers"], counts["ex_gw_ports"], counts["interfaces"], counts["floating_ips"]}, []any{1, 1, 1, 1})

	active := func(r *model.Router) {
		r.Gateway.Status, r.Interfaces[0].Status = model.StatusActive, model.StatusActive
	}
	rig.Routers.Set("router", newRouter(active))
	addPort(rig, "h1", func(p *model.Port) { p.FloatingIPs[0].Status = model.StatusActive })
	equal(t, "reports once agreed", len(managertest.TakeCalls(rig, rpc.UpdateRouterStatus))+len(managertest.TakeCalls(rig, rpc.UpdateFloatingIPStatuses)), 0)

	rig.Routers.Set("router", newRouter(active, func(r *model.Router) { r.Gateway.AdminStateUp = false }))
	rig.Settle()
	equal(t, "disabled gateway", managertest.TakeCalls(rig, rpc.UpdateRouterStatus)[0].Ports["gateway"], model.StatusDown)
	equal(t, "its floating IP", managertest.TakeCalls(rig, rpc.UpdateFloatingIPStatuses)[0].Statuses["floating"], model.StatusDown)

	standby := newCloud(t, "h2")
	standby.Settle()
	equal(t, "a standby's reports", len(managertest.TakeCalls(standby, rpc.UpdateRouterStatus)), 0)
}

func TestAnnouncements(t *testing.T) {
	rig := newCloud(t, "h1")
	floating, router := hostnet.GratuitousARP(mac(1), ip("203.0.113.9"), 0), hostnet.UnsolicitedNA(gatewayMAC, ip("2001:db8::5"), true)
	sentIn := func(period time.Duration) [2]int {
		rig.Advance(period)
		frames := rig.TakeFrames()
		return [2]int{occurrences(frames, outsideVNI, floating), occurrences(frames, outsideVNI, router)}
	}
	addPort(rig, "h1")
	equal(t, "at first", sentIn(10*time.Second), [2]int{5, 5})
	addPort(rig, "h1", func(p *model.Port) { p.Revision++ })
	equal(t, "later, despite a replan", sentIn(time.Minute), [2]int{0, 1})
	addPort(rig, "h2")
	addPort(rig, "h1")
	equal(t, "when it returns", sentIn(100*time.Millisecond), [2]int{1, 0})
	addPort(rig, "h2")
	equal(t, "when it has left again", sentIn(10*time.Second), [2]int{0, 0})

	addPort(rig, "h1")
	rig.Disabled.Set(string(model.AgentL3), new(true))
	equal(t, "by a disabled agent", sentIn(2*time.Minute), [2]int{5, 0})
	rig.Disabled.Set(string(model.AgentL3), nil)
	equal(t, "once it is enabled", sentIn(10*time.Second), [2]int{0, 5})
}

func TestSNATBlocksDouble(t *testing.T) {
	rig := newCloud(t, "h1")
	ask := func() (blocks []int) {
		for range 3 {
			rig.Manager.Punt(loader.Punt{Kind: loader.PuntSNATLow, Ifindex: portIfindex, Router: routerNumber})
		}
		for _, request := range managertest.TakeCalls(rig, rpc.LendSNATBlocks) {
			blocks = append(blocks, request.Blocks)
		}
		return blocks
	}
	equal(t, "for an unknown device", ask(), nil)
	addPort(rig, "h1", func(p *model.Port) { p.SNAT = nil })
	equal(t, "with no lease", ask(), []int{1})
	addPort(rig, "h1")
	equal(t, "with two blocks that are not in use", ask(), nil)
	held := loader.SNATHolding{Slices: loader.SliceSet{Words: model.BlockSlices(17, 4)}}
	if err := rig.Tables.Holdings().Put(loader.SNATLeaseKey{Router: routerNumber}, held); err != nil {
		t.Fatal(err)
	}
	equal(t, "with two blocks", ask(), []int{4})
	rig.Advance(3 * time.Second)
	equal(t, "when none came", ask(), []int{4})
}

// answer does what the programs do on hearing a neighbour.
func answer(t *testing.T, rig *managertest.Rig, about loader.AddressKey, heard uint32, used bool) {
	t.Helper()
	if _, listed := rig.NeighborTable[about]; !listed {
		t.Fatalf("%v has no entry, so it would not be learnt", about)
	}
	if err := rig.Neighbors().Put(about, loader.Neighbor{Mac: loader.MACOf(mac(0x99)), Resolved: true, Heard: heard, Used: used}); err != nil {
		t.Fatal(err)
	}
}

func TestNextHopsAreResolvedRefreshedAndAged(t *testing.T) {
	rig := newCloud(t, "h2")
	uptime := uint32(1000)
	rig.Manager.(*l3Agent).resolver.uptime = func() uint32 { return uptime }
	hop := key(outsideVNI, "203.0.113.1")
	probesIn := func(period time.Duration) int {
		rig.Advance(period)
		return occurrences(rig.TakeFrames(), outsideVNI, hostnet.ARPRequest(mac(2), ip("0.0.0.0"), ip("203.0.113.1"), 0))
	}
	rig.Advance(100 * time.Millisecond)
	equal(t, "IPv6 solicitations", occurrences(rig.TakeFrames(), outsideVNI, hostnet.NeighbourSolicitation(mac(2), ip("2001:db8::1"))), 1)
	answer(t, rig, hop, uptime, false)
	equal(t, "probes while fresh", probesIn(20*time.Second), 0)

	uptime += freshSeconds
	equal(t, "probes once stale and silent", probesIn(7*time.Second), len(waits))
	equal(t, "entry after silence", rig.NeighborTable[hop], loader.Neighbor{})
	equal(t, "probes after a rest", probesIn(silentHopPause+3*time.Second), len(waits))

	unlinked := newCloud(t, "h3")
	unlinked.Advance(time.Second)
	equal(t, "frames from a host with no link", len(unlinked.TakeFrames()), 0)
}

func TestFramesWaitForTheirNeighbour(t *testing.T) {
	rig := newCloud(t, "h3")
	uptime := uint32(1000)
	rig.Manager.(*l3Agent).resolver.uptime = func() uint32 { return uptime }
	rig.Advance(time.Second)
	about, frame := key(insideVNI, "10.0.0.77"), bytes.Repeat([]byte{7}, 60)
	for range 2 * maxHeldPerSearch {
		rig.Manager.Punt(loader.Punt{Kind: loader.PuntNeighborWanted, About: about, Frame: slices.Clone(frame)})
	}
	asked := rig.TakeFrames()
	equal(t, "solicitations", len(asked), 1)
	equal(t, "sender", asked[0].Bytes[22:32], append(interfaceMAC[:], 10, 0, 0, 1))

	answer(t, rig, about, uptime, false)
	rig.Manager.Punt(loader.Punt{Kind: loader.PuntNeighborLearnt, About: about})
	neighbour := mac(0x99)
	copy(frame, neighbour[:])
	equal(t, "frames delivered", occurrences(rig.TakeFrames(), insideVNI, frame), maxHeldPerSearch)

	uptime += freshSeconds
	rig.Advance(10 * time.Second)
	equal(t, "solicitations while unused", len(rig.TakeFrames()), 0)
	answer(t, rig, about, uptime-freshSeconds, true)
	rig.Advance(10 * time.Second)
	equal(t, "solicitations once used", len(rig.TakeFrames()), len(waits))
	equal(t, "entries after silence", len(rig.NeighborTable), 0)
}

func TestAFrameThatWaitedForAVerdictGoesBackToItsPort(t *testing.T) {
	rig := newCloud(t, "h3")
	const floodLink = 4
	rig.Wiring.Set("h3", &state.Wiring{FloodLinkIfindex: floodLink})
	resolver, marks := rig.Manager.(*l3Agent).resolver, map[int]uint32{}
	about, frame := key(insideVNI, "10.0.0.77"), bytes.Repeat([]byte{7}, 60)
	resolver.env.Send = func(ifindex int, sent []byte, mark uint32) error {
		equal(t, "the frame", sent, frame)
		marks[ifindex] = mark
		return nil
	}
	rig.Advance(time.Second)
	rig.Manager.Punt(loader.Punt{Kind: loader.PuntSenderWanted, Ifindex: 8, About: about, Frame: slices.Clone(frame)})
	rig.Manager.Punt(loader.Punt{Kind: loader.PuntReceiverWanted, Ifindex: 9, About: about, Frame: slices.Clone(frame)})
	equal(t, "frames given back before the answer", len(marks), 0)
	answer(t, rig, about, resolver.uptime(), false)
	rig.Manager.Punt(loader.Punt{Kind: loader.PuntNeighborLearnt, About: about})
	equal(t, "marks", marks, map[int]uint32{floodLink: loader.TrustedMark(8), 9: loader.MarkReturned})
}

func TestASweepIsBounded(t *testing.T) {
	rig := newCloud(t, "h2")
	rig.Routers.Set("router", nil)
	rig.Advance(time.Second)
	for i := range 1000 {
		about := loader.NewAddressKey(outsideVNI, netip.AddrFrom4([4]byte{198, 18, byte(i >> 8), byte(i)}))
		rig.Manager.Punt(loader.Punt{Kind: loader.PuntNeighborWanted, About: about, Frame: make([]byte, 9000)})
	}
	r := rig.Manager.(*l3Agent).resolver
	equal(t, "searches and bytes", [2]int{len(r.searches), r.held.total}, [2]int{maxSearchesPerTenant, maxHeldPerTenant / 9000 * 9000})
	other := key(outsideVNI, "198.19.0.1")
	rig.Manager.Punt(loader.Punt{Kind: loader.PuntNeighborWanted, About: other, Tenant: 2, Frame: make([]byte, 9000)})
	equal(t, "frames held for another tenant on that network", len(r.searches[other].held), 1)
	rig.Advance(10 * time.Second)
	equal(t, "what is left", len(r.searches)+r.held.total+len(r.searching)+len(r.held.byTenant)+len(r.resting)+len(rig.NeighborTable), 0)
}
