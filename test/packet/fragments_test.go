//go:build root

package packet

import (
	"slices"
	"testing"

	"neutrino/loader"
)

// pieces returns the IP packets that reach a node when the frames are sent.
func (n *node) pieces(frames [][]byte, to *node) (arrived [][]byte) {
	n.c.t.Helper()
	for _, frame := range frames {
		result := n.sendFrame(frame)
		if len(result.drops) > 0 || len(result.exits) != len(result.framesAt(to.Name)) {
			n.c.t.Fatalf("want pieces at %s, got %v", to.Name, result)
		}
		arrived = append(arrived, withoutEthernet(result.framesAt(to.Name))...)
	}
	return arrived
}

func withoutEthernet(frames [][]byte) (packets [][]byte) {
	for _, frame := range frames {
		packets = append(packets, frame[ethernetSize:])
	}
	return packets
}

func TestCoreFragmentsShareTheFirstOnesFate(t *testing.T) {
	onEveryPath(t, func(w path) {
		for _, l := range w.connect(udp).directions() {
			for _, id := range []uint16{1, 2} {
				arrived := l.from.pieces(l.from.addressed(large(l.sent, id)).fragments(1360), l.to)
				equal(w.t, "the fragments", arrived, withoutEthernet(large(l.seen, id).fragments(1360)))
			}
		}
	})
}

func TestFragmentsOfADeniedPacketAreDenied(t *testing.T) {
	nearAndFar(t, func(c *cloud, f family, a, b *node) {
		b.in(c.group(ingress(f, udp, 5000)))
		p := a.addressed(opening(udp, a.at(f, 4000), b.at(f, 5000)).sized(4000))
		equal(c.t, "the allowed fragments", a.pieces(p.fragments(1360), b), withoutEthernet(p.fragments(1360)))
		for _, frame := range p.withTarget(b.at(f, 5001)).fragments(1360) {
			a.sendFrame(frame).dropped("ingress_denied")
		}
	})
}

func TestKernelAFullSizePacketMeetsTheTunnel(t *testing.T) {
	for name, build := range paths {
		t.Run(name, func(t *testing.T) {
			wired(t, wiring{trunked: true}, func(c *cloud) {
				for _, l := range build(c).connect(udp).directions() {
					if l.from != c.outside {
						continue
					}
					full := l.sent.sized(1500)
					l.from.send(full).counting("too_big").reaches(l.from, full.icmpError(tooBig, full.to.Addr(), uint32(c.blue.MTU)))
					if full.family() == v6 {
						continue
					}
					want := l.seen.sized(1500)
					full.mayFragment, want.mayFragment = true, true
					arrived := l.from.pieces([][]byte{l.from.addressed(full).frame()}, l.to)
					equal(c.t, "the fragments", arrived, withoutEthernet(want.fragments((c.blue.MTU-20)&^7)))
				}
			})
		})
	}
}

func large(p packet, id uint16) packet {
	p.id, p.mayFragment, p.options = id, true, id == 2
	return p.sized(4000)
}

// held is a fragment that a host's agent has been given.
type held struct {
	loader.Punt
	by *host
}

func (d *delivery) held() held {
	d.c.t.Helper()
	return held{d.ends().punted(loader.PuntFragment), d.puntedBy}
}

// giveBack does what the agent does once the first fragment has passed, or has been missed.
func (f held) giveBack(c *cloud) *delivery {
	c.t.Helper()
	device, mark := int(f.by.floodLink.ifindex), loader.ReceivedMark(f.Fragment.Scope)
	switch f.Fragment.Arrival {
	case loader.ArrivalFromPort:
		device, mark = f.Ifindex, loader.MarkReturned
	case loader.ArrivalToPort:
		mark = loader.TrustedMark(f.Ifindex)
	}
	must(c.t, f.by.sender.Send(device, f.Frame, mark))
	return c.follow(f.by)
}

func TestCoreAFragmentWaitsForItsFirst(t *testing.T) {
	onEveryPath(t, func(w path) {
		for _, l := range w.connect(udp).directions() {
			frames := l.from.addressed(large(l.sent, 3)).fragments(1360)
			early := l.from.sendFrame(frames[2]).held()
			arrived := l.from.pieces(frames[:2], l.to)
			equal(w.t, "whether the agent would go on", early.by.KnowsFirstFragment(early.Fragment), true)
			arrived = append(arrived, withoutEthernet(early.giveBack(w.cloud).framesAt(l.to.Name))...)
			equal(w.t, "the fragments", arrived, withoutEthernet(large(l.seen, 3).fragments(1360)))

			w.elapse(31)
			lone := l.from.sendFrame(frames[2]).held()
			must(w.t, lone.by.MissFirstFragment(lone.Fragment))
			lone.giveBack(w.cloud).dropped("fragment_out_of_order")
		}
	})
}

func TestCoreWhatAPortSendsIsFragmentedToo(t *testing.T) {
	onEveryPath(t, func(w path) {
		v := w.connect(udp)
		for _, l := range v.directions() {
			if l.from == w.outside || l.sent.family() == v6 || l.from.network == l.to.network {
				continue
			}
			mtu := l.to.network.MTU
			l.to.network.MTU = 1300
			w.apply()
			sent, seen := l.sent.sized(1400), l.seen.sized(1400)
			sent.mayFragment, seen.mayFragment = true, true
			for _, result := range []*delivery{l.from.send(sent), l.from.sendUnfinished(sent, 0)} {
				equal(w.t, "drops", result.drops, nil)
				equal(w.t, "the fragments", withoutEthernet(result.framesAt(l.to.Name)), withoutEthernet(seen.fragments(1280)))
			}
			l.to.network.MTU = mtu
			w.apply()
		}
	})
}

func TestOnePortsStrayFragmentsLeaveRoomForAnothers(t *testing.T) {
	c := newCloud(t, wiring{})
	noisy, quiet, b := c.port(c.h1, c.blue, 10), c.port(c.h1, c.blue, 11), c.port(c.h2, c.green, 10)
	stray := func(n *node) []byte {
		return n.addressed(large(opening(udp, n.at(v4, 4000), b.at(v4, 53)), 1)).fragments(64)[1]
	}
	frame, limited := stray(noisy), false
	for try := 0; try < 20 && !limited; try++ {
		for range 1000 {
			noisy.device.write(t, offload{}, frame)
		}
		limited = slices.Contains(c.follow(c.h1).drops, "fragment_out_of_order")
	}
	equal(t, "whether the noisy port met its limit", limited, true)
	quiet.sendFrame(stray(quiet)).held()
}
