//go:build root

package ovs_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"testing"
	"time"

	"neutrino/agent/hostnet"
	"neutrino/agent/ovs"
	"neutrino/agent/ovs/ovstest"
	"neutrino/control/model"
)

func TestMain(m *testing.M) { ovstest.Main(m) }

var (
	broadcast = model.MAC{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}
	stranger  = model.MAC{0x02, 0, 0, 0, 0, 0x99}
)

// rig is a switch with a wire on every device, where the agent's programs would be.
type rig struct {
	*ovstest.OVS
	t      *testing.T
	config ovs.Config
	sw     *ovs.Switch
	wires  map[string]*ovstest.Wire
	sent   int
	kernel bool
}

func newRig(t *testing.T) *rig {
	r := &rig{OVS: ovstest.Start(t), t: t, wires: map[string]*ovstest.Wire{}}
	r.Run("ip", "link", "add", "nic", "type", "veth", "peer", "nic-peer")
	r.config = ovs.Config{
		RunDir: r.RunDir, CheckInterval: 100 * time.Millisecond, Log: slog.New(slog.DiscardHandler),
		BridgeMappings: map[string]string{"phys": "br-ex"}, Uplinks: map[string]string{"phys": "nic"},
	}
	t.Cleanup(func() { _ = r.sw.Close() })
	r.restart()
	leg, err := hostnet.LinkByIndex(r.sync().Physical["phys"].LegIfindex)
	r.must(err)
	r.wires["flood"], r.wires["uplink"] = ovstest.Listen(t, nil, ovs.FloodLinkDevice), ovstest.Listen(t, nil, leg.Name)
	return r
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

// restart stands for a restart of the agent.
func (r *rig) restart() {
	if r.sw != nil {
		r.must(r.sw.Close())
	}
	var err error
	r.sw, err = ovs.Open(r.t.Context(), r.config)
	r.must(err)
}

func (r *rig) sync() ovs.Facts {
	r.t.Helper()
	facts, err := r.sw.Sync(r.t.Context())
	r.must(err)
	return facts
}

// await plays the agent's loop, which syncs only when it is woken.
func (r *rig) await(what string, holds func(ovs.Facts, error) bool) {
	r.t.Helper()
	for timeout := time.After(30 * time.Second); ; {
		select {
		case <-r.sw.Changed():
			if holds(r.sw.Sync(r.t.Context())) {
				return
			}
		case <-timeout:
			r.t.Fatalf("not woken to find that %s; health: %+v", what, r.sw.Health())
		}
	}
}

func macOf(name string) model.MAC { return model.MAC{0xfa, 0x16, 0x3e, 0, 0, name[0]} }

// plug adds a device with no tag, and returns what would admit it. Its wire is on the leg.
func (r *rig) plug(name, network string) ovs.Port {
	r.t.Helper()
	r.Run("ip", "tuntap", "add", "tap-"+name, "mode", "tap")
	r.must(hostnet.EnsureVeth(hostnet.Veth{Name: "leg-" + name, Peer: "ovs-" + name}))
	r.Run("ovs-vsctl", "add-port", "br-int", "ovs-"+name, "--", "set", "Interface", "ovs-"+name, "external_ids:iface-id="+name,
		"external_ids:neutrino-device=tap-"+name, "external_ids:neutrino-leg=leg-"+name)
	r.wires[name] = ovstest.Listen(r.t, nil, "leg-"+name)
	var device ovs.Device
	r.await(name+" is plugged", func(facts ovs.Facts, _ error) bool {
		device = facts.Devices[name]
		return device.LegIfindex != 0
	})
	return ovs.Port{ID: name, NetworkID: network, Ifindex: device.Ifindex, MACs: []model.MAC{macOf(name)}}
}

func (r *rig) apply(desired ovs.Desired) {
	r.t.Helper()
	r.must(r.sw.Apply(r.t.Context(), desired))
	// The datapath's cache follows the flows a moment later.
	r.Run("ovs-appctl", "-t", r.RunDir+"/ovs-vswitchd.ctl", "revalidator/purge")
}

// heard maps each wire that got a frame to the VLAN that it bore there.
type heard map[string]uint16

// expect sends one frame and checks who gets it.
func (r *rig) expect(from string, source, destination model.MAC, tags []uint16, want heard) {
	r.t.Helper()
	r.sent++
	payload := fmt.Appendf(nil, "\x88\xb5%09000d", r.sent)
	frame := slices.Concat(destination[:], source[:])
	for _, tag := range tags {
		frame = binary.BigEndian.AppendUint16(append(frame, 0x81, 0), tag)
	}
	r.wires[from].Send(append(frame, payload...))
	// One loop of ovs-vswitchd both reads the ports and serves commands, so after two
	// commands it has been past the frame.
	for range 2 {
		r.Run("ovs-appctl", "-t", r.RunDir+"/ovs-vswitchd.ctl", "version")
	}
	got := heard{}
	ovstest.Eventually(r.t, fmt.Sprintf("%v hear %s", want, from), func() bool {
		r.collect(payload, got)
		return len(got) >= len(want)
	})
	if !maps.Equal(got, want) {
		r.t.Errorf("from %s to %s with tags %v: heard by %v, want %v", from, destination, tags, got, want)
	}
}

func (r *rig) collect(payload []byte, got heard) {
	r.t.Helper()
	for name, wire := range r.wires {
		for _, frame := range wire.Received() {
			// On the kernel datapath, frames for ports cross the flood link too, untagged.
			if name == "flood" && frame[12] != 0x81 && r.kernel {
				continue
			}
			if _, twice := got[name]; twice || !bytes.HasSuffix(frame, payload) {
				r.t.Errorf("%s got a stray frame: %x", name, frame[:min(len(frame), 40)])
			}
			if got[name] = 0; frame[12] == 0x81 {
				got[name] = binary.BigEndian.Uint16(frame[14:])
			}
		}
	}
}

func (r *rig) flows() string {
	return r.Run("ovs-ofctl", "--no-stats", "--sort", "dump-flows", "br-int") + r.Run("ovs-ofctl", "--no-stats", "--sort", "dump-flows", "br-ex")
}
