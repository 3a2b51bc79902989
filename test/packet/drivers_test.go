//go:build root

package packet

import (
	"testing"

	"neutrino/loader"
)

// counted returns what the hooks of an uplink count while work runs.
func (h *host) counted(t *testing.T, uplink *tap, work func()) loader.UplinkCounts {
	t.Helper()
	read := func() loader.UplinkCounts {
		all, err := h.UplinkCounts()
		must(t, err)
		return all[int(uplink.ifindex)]
	}
	before := read()
	work()
	after := read()
	return loader.UplinkCounts{
		XDPSteered: after.XDPSteered - before.XDPSteered, XDPStripped: after.XDPStripped - before.XDPStripped,
		XDPDropped: after.XDPDropped - before.XDPDropped, TC: after.TC - before.TC,
	}
}

func TestKernelXDPStripsOnlyPacketsWhoseChecksumHolds(t *testing.T) {
	wired(t, wiring{}, func(c *cloud) {
		a, b := c.port(c.h1, c.blue, 10), c.port(c.h2, c.blue, 11)
		arrives := func(frame []byte) loader.UplinkCounts {
			return c.h2.counted(c.t, c.h2.underlay, func() {
				c.fromUnderlay(c.h2, c.encapsulate(c.h1, c.h2, innerFrame{vni: c.blue.VNI, sourcePort: 50000, frame: frame})).ends(exit{b.Name, frame})
			})
		}
		stripped, left := loader.UplinkCounts{XDPStripped: 1}, loader.UplinkCounts{TC: 1}
		if !c.xdp {
			stripped = left
		}
		for _, f := range []family{v4, v6} {
			for _, protocol := range []uint8{tcp, udp} {
				first := a.addressed(opening(protocol, a.at(f, 4000), b.at(f, 80)))
				// Every remainder of a word, on both sides of the pieces in which the sum is taken.
				for _, length := range []int{61, 62, 63, 64, 135, 136, 137, 139, 140, 141, 519, 520, 521, 523, 524, 525, 1037, c.blue.MTU} {
					frame := first.sized(length).frame()
					equal(c.t, "an intact packet", arrives(frame), stripped)
					frame[len(frame)-1] ^= 0x10
					equal(c.t, "a damaged packet", arrives(frame), left)
				}
			}
			equal(c.t, "a ping", arrives(a.addressed(opening(icmp4, a.at(f, 1), b.at(f, 0))).frame()), left)
		}
		unsummed := a.addressed(opening(udp, a.at(v4, 4000), b.at(v4, 80)))
		unsummed.noChecksum = true
		equal(c.t, "UDP without a checksum", arrives(unsummed.frame()), stripped)
	})
}

func TestXDPLeavesToTCWhatADriverCannotSend(t *testing.T) {
	all := loader.XDPAbilities{Turns: true, Redirects: true, Sends: true}
	for name, test := range map[string]struct {
		trunked            bool
		external, underlay loader.XDPAbilities
		inXDP              bool
	}{
		"two able NICs":              {false, all, all, true},
		"from mlx4":                  {false, loader.XDPAbilities{Turns: true, Redirects: true}, all, true},
		"to mlx4":                    {false, all, loader.XDPAbilities{Turns: true, Redirects: true}, false},
		"from ixgbevf":               {false, loader.XDPAbilities{Turns: true}, all, false},
		"one ixgbevf":                {true, all, loader.XDPAbilities{Turns: true}, true},
		"one that cannot turn round": {true, all, loader.XDPAbilities{}, false},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCloud(t, wiring{xdp: true, trunked: test.trunked})
			uplinks := []loader.Uplink{{Ifindex: int(c.h1.underlay.ifindex), XDP: test.underlay}}
			if !test.trunked {
				uplinks = append(uplinks, loader.Uplink{Ifindex: int(c.h1.external.ifindex), XDP: test.external})
			}
			must(t, c.h1.SetUplinks(uplinks))
			b := c.port(c.h3, c.blue, 11)
			in, want := c.outside.addressed(opening(tcp, c.outside.at(v4, 4000), at(b.float(20), 80))), loader.UplinkCounts{TC: 1}
			if test.inXDP {
				want = loader.UplinkCounts{XDPSteered: 1}
			}
			equal(t, "the counts", c.h1.counted(t, c.h1.external, func() { c.outside.send(in).reaches(b, in.withTarget(b.at(v4, 80)).hops(1)) }), want)
		})
	}
}
