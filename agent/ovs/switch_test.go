//go:build root

package ovs_test

import (
	"errors"
	"maps"
	"os"
	"strings"
	"testing"
	"time"

	"neutrino/agent/hostnet"
	"neutrino/agent/ovs"
	"neutrino/agent/ovs/ovstest"
	"neutrino/control/model"
)

func TestTunnelledNetworks(t *testing.T) {
	r := newRig(t)
	a, b, open, other := r.plug("a", "red"), r.plug("b", "red"), r.plug("o", "red"), r.plug("x", "blue")
	r.plug("dead", "red")
	open.Unfiltered, other.MACs = true, b.MACs
	desired := ovs.Desired{Networks: []ovs.Network{{ID: "red"}, {ID: "blue"}}, Ports: []ovs.Port{a, b, open, other}}
	r.apply(desired)
	r.plug("untagged", "red")
	r.Run("ovs-vsctl", "clear", "Port", "ovs-untagged", "tag")
	const red, blue = 1, 2

	r.expect("a", macOf("a"), broadcast, nil, heard{"b": 0, "o": 0, "flood": red})
	r.expect("a", macOf("a"), macOf("b"), nil, heard{"b": 0})
	r.expect("flood", stranger, macOf("b"), []uint16{blue}, heard{"x": 0})
	r.expect("a", macOf("a"), stranger, nil, heard{"o": 0, "flood": red})

	t.Log("an unknown MAC is learnt, and followed when it moves")
	r.expect("flood", stranger, broadcast, []uint16{red}, heard{"a": 0, "b": 0, "o": 0})
	r.apply(desired)
	r.expect("a", macOf("a"), stranger, nil, heard{"flood": red})
	r.expect("o", stranger, macOf("a"), nil, heard{"a": 0})
	r.apply(desired)
	r.expect("b", macOf("b"), stranger, nil, heard{"o": 0})

	t.Log("an unfiltered port cannot draw a known MAC's traffic")
	r.expect("o", macOf("b"), macOf("a"), nil, heard{"a": 0})
	r.apply(desired)
	r.expect("a", macOf("a"), macOf("b"), nil, heard{"b": 0})

	t.Log("what is not admitted passes nothing")
	for _, closed := range []string{"dead", "untagged", "uplink", "flood"} {
		r.expect(closed, stranger, broadcast, nil, nil)
		r.expect(closed, stranger, broadcast, []uint16{77}, nil)
	}
	for _, tagged := range []string{"untagged", "uplink", "o"} {
		r.expect(tagged, stranger, broadcast, []uint16{blue}, nil)
		r.expect(tagged, stranger, broadcast, []uint16{0, blue}, nil)
	}
	r.expect("flood", stranger, broadcast, []uint16{red, blue}, nil)
	r.expect("o", stranger, model.MAC{0x01, 0x80, 0xc2, 0, 0, 0}, nil, nil)
	if tags := r.Run("ovs-vsctl", "get", "Port", "ovs-x", "tag", "--", "get", "Port", "ovs-dead", "tag"); tags != "2\n4095" {
		t.Errorf("tags are %q", tags)
	}

	t.Log("a port that is left out, or whose device was replaced, closes")
	b.Ifindex++
	r.apply(ovs.Desired{Networks: desired.Networks, Ports: []ovs.Port{a, b}})
	r.expect("a", macOf("a"), broadcast, nil, heard{"flood": red})
	r.expect("a", macOf("a"), stranger, nil, heard{"flood": red})
	r.expect("b", macOf("b"), macOf("a"), nil, nil)

	t.Log("a MAC that two ports share goes where it was last heard")
	b.Ifindex--
	a.MACs, b.MACs, other.NetworkID = append(a.MACs, stranger), append(b.MACs, stranger), "red"
	other.MACs = []model.MAC{macOf("x")}
	shared := ovs.Desired{Networks: desired.Networks, Ports: []ovs.Port{a, b, other}}
	r.apply(shared)
	r.expect("b", stranger, macOf("x"), nil, heard{"x": 0})
	r.apply(shared)
	r.expect("x", macOf("x"), stranger, nil, heard{"b": 0})
}

func TestProviderNetworks(t *testing.T) {
	r := newRig(t)
	desired := ovs.Desired{
		Networks: []ovs.Network{
			{ID: "flat", PhysicalNetwork: "phys"}, {ID: "vlan", PhysicalNetwork: "phys", VLAN: 100}, {ID: "far", PhysicalNetwork: "elsewhere"},
		},
		Ports: []ovs.Port{r.plug("f", "flat"), r.plug("v", "vlan"), r.plug("e", "far")},
	}
	check := func() {
		t.Helper()
		r.apply(desired)
		r.expect("f", macOf("f"), broadcast, nil, heard{"uplink": 0})
		r.expect("v", macOf("v"), stranger, nil, heard{"uplink": 100})
		r.expect("e", macOf("e"), broadcast, nil, nil)
		r.expect("uplink", stranger, broadcast, nil, heard{"f": 0})
		r.expect("uplink", stranger, macOf("v"), []uint16{100}, heard{"v": 0})
		r.expect("uplink", stranger, broadcast, []uint16{2}, nil) // the local VLAN of "vlan"
		r.expect("flood", stranger, broadcast, []uint16{2}, nil)
	}
	check()

	t.Log("on an operator's own bridge, whose flows stay")
	r.Run("ovs-vsctl", "del-br", "br-ex")
	r.Run("ovs-vsctl", "add-br", "br-ex", "--", "set", "Bridge", "br-ex", "datapath_type=netdev")
	r.Run("ovs-ofctl", "add-flow", "br-ex", "priority=9,arp,actions=drop")
	r.restart()
	r.sync()
	check()
	if !strings.Contains(r.flows(), "priority=9,arp") {
		t.Errorf("the operator's flow is gone:\n%s", r.flows())
	}
}

func TestAgentRestartChangesNothing(t *testing.T) {
	r := newRig(t)
	desired := ovs.Desired{Networks: []ovs.Network{{ID: "red"}}, Ports: []ovs.Port{r.plug("a", "red")}}
	before, err := r.sw.AssignVLANs(t.Context(), []string{"gone", "red"})
	r.must(err)
	r.apply(desired)
	flows, facts := r.flows(), r.sync()
	log, err := os.ReadFile(r.RunDir + "/conf.db")
	r.must(err)

	r.config.CheckInterval = time.Hour
	r.restart()
	if again := r.sync(); again.FloodLinkIfindex != facts.FloodLinkIfindex || !maps.Equal(again.Devices, facts.Devices) || r.flows() != flows {
		t.Errorf("after a restart the facts are %+v, not %+v, or the flows differ:\n%s", again, facts, r.flows())
	}
	r.apply(desired)
	path := os.Getenv("PATH")
	t.Setenv("PATH", "") // Any command would now fail.
	r.must(r.sw.Apply(t.Context(), desired))
	r.sync()
	t.Setenv("PATH", path)
	if now, _ := os.ReadFile(r.RunDir + "/conf.db"); len(now) != len(log) || r.flows() != flows {
		t.Errorf("the same state wrote %s", now[len(log):])
	}

	vlans, err := r.sw.AssignVLANs(t.Context(), []string{"new"})
	if want := map[string]uint16{"red": before["red"], "new": 3}; err != nil || !maps.Equal(vlans, want) {
		t.Errorf("VLANs are %v, %v; want %v", vlans, err, want)
	}

	r.Run("ovs-ofctl", "add-flow", "br-int", "priority=99,actions=NORMAL")
	r.sw.Recheck()
	if r.sync(); r.flows() != flows {
		t.Errorf("a recheck left:\n%s", r.flows())
	}
}

func TestRepairsUnaided(t *testing.T) {
	r := newRig(t)
	desired := ovs.Desired{Networks: []ovs.Network{{ID: "red"}, {ID: "blue"}}, Ports: []ovs.Port{r.plug("a", "red"), r.plug("b", "red"), r.plug("x", "blue")}}
	r.config.Timeout = time.Second
	r.restart()
	r.apply(desired)
	recovered := func() {
		t.Helper()
		r.await("all is well", func(_ ovs.Facts, err error) bool {
			return err == nil && r.sw.Health() == ovs.Health{} && strings.Contains(r.flows(), macOf("a").String())
		})
		r.Run("ovs-appctl", "-t", r.RunDir+"/ovs-vswitchd.ctl", "revalidator/purge")
		r.expect("a", macOf("a"), broadcast, nil, heard{"b": 0, "flood": 1})
	}
	switchDown := func(ovs.Facts, error) bool { return r.sw.Health().Switch != "" }
	databaseDown := func(facts ovs.Facts, err error) bool {
		if len(facts.Devices) < len(desired.Ports) {
			t.Errorf("devices were forgotten: %v", facts.Devices)
		}
		return err != nil && r.sw.Health().Database != ""
	}

	r.Switch.Kill()
	r.await("ovs-vswitchd is down", switchDown)
	r.Switch.Start()
	r.Run("ovs-vsctl", "set", "Bridge", "br-int", "other_config:restarted=yes") // waits for ovs-vswitchd
	r.expect("a", macOf("a"), broadcast, nil, nil)
	recovered()

	r.Switch.Pause()
	r.await("ovs-vswitchd is paused", switchDown)
	r.Switch.Resume()
	recovered()

	r.Run("ovs-ofctl", "del-flows", "br-int", "table=2")
	recovered()

	r.Database.Kill()
	r.await("ovsdb-server is down", databaseDown)
	r.Database.Start()
	recovered()

	r.Database.Pause()
	r.await("ovsdb-server is paused", databaseDown)
	r.Database.Resume()
	recovered()
	r.plug("late", "red")

	old := r.sync().FloodLinkIfindex
	r.must(hostnet.DeleteLink(ovs.FloodLinkDevice))
	r.await("there is a new flood link", func(facts ovs.Facts, err error) bool { return err == nil && facts.FloodLinkIfindex > old })
	r.wires["flood"] = ovstest.Listen(t, nil, ovs.FloodLinkDevice)
	r.apply(desired)
	r.expect("a", macOf("a"), broadcast, nil, heard{"b": 0, "flood": 1})
}

func TestDirectDeviceOnUserspaceStaysDead(t *testing.T) {
	r := newRig(t)
	r.must(hostnet.EnsureVeth(hostnet.Veth{Name: "guest", Peer: "direct"}))
	r.Run("ovs-vsctl", "add-port", "br-int", "direct", "--", "set", "Interface", "direct", "external_ids:iface-id=d")
	r.wires["d"] = ovstest.Listen(t, nil, "guest")
	a := r.plug("a", "red")
	device := r.sync().Devices["d"]
	if !strings.Contains(device.Problem, "neutrino plug") {
		t.Errorf("the device is %+v", device)
	}
	r.apply(ovs.Desired{Networks: []ovs.Network{{ID: "red"}}, Ports: []ovs.Port{a, {ID: "d", NetworkID: "red", Ifindex: device.Ifindex}}})
	r.expect("d", stranger, broadcast, nil, nil)
	r.expect("a", macOf("a"), broadcast, nil, heard{"flood": 1})

	r.must(hostnet.DeleteLink("tap-a"))
	r.await("a is gone", func(facts ovs.Facts, _ error) bool { return facts.Devices["a"] == ovs.Device{} })
}

func TestMappingsComeAndGo(t *testing.T) {
	r := newRig(t)
	r.Run("ovs-vsctl", "add-port", "br-ex", "nic")
	r.await("the uplink is refused", func(_ ovs.Facts, err error) bool {
		return errors.Is(err, ovs.ErrConfig) && strings.Contains(err.Error(), "ovs-vsctl del-port br-ex nic")
	})
	r.Run("ovs-vsctl", "del-port", "br-ex", "nic", "--", "set-fail-mode", "br-int", "standalone", "--", "set", "Bridge", "br-int", "protocols=OpenFlow10")

	r.config.BridgeMappings, r.config.Uplinks = nil, nil
	r.restart()
	r.sync()
	r.apply(ovs.Desired{})
	if got := r.Run("ovs-vsctl", "list-br", "--", "list-ports", "br-int", "--", "get-fail-mode", "br-int"); got != "br-int\nnt-trunk-ovs\nsecure" {
		t.Errorf("without the mapping there is %q", got)
	}
	r.must(ovs.Remove(t.Context(), r.config))
	if left := r.Run("ovs-vsctl", "list-br") + r.Run("ip", "-brief", "link"); strings.Contains(left, "nt") {
		t.Errorf("Remove left %s", left)
	}
}

func TestAnothersPortKeepsItsName(t *testing.T) {
	r := newRig(t)
	r.must(ovs.Remove(t.Context(), r.config))
	r.Run("ovs-vsctl", "add-br", "br-own", "--", "set", "Bridge", "br-own", "datapath_type=netdev")
	for _, clash := range []struct{ create, remedy string }{
		{"add-port br-own int-br-ex -- set Interface int-br-ex type=patch options:peer=other", "del-port br-own int-br-ex"},
		{"add-port br-own nt-trunk-ovs -- set Interface nt-trunk-ovs type=patch options:peer=other", "del-port br-own nt-trunk-ovs"},
		{"add-bond br-own phy-br-ex one two", "del-port br-own phy-br-ex"},
		{"add-br phy-br-ex -- set Bridge phy-br-ex datapath_type=netdev", "del-br phy-br-ex"},
	} {
		r.Run("ovs-vsctl", strings.Fields(clash.create)...)
		before := r.Run("ovs-vsctl", "show")
		r.restart()
		_, examined := ovs.Examine(t.Context(), r.config)
		_, synced := r.sw.Sync(t.Context())
		for _, err := range []error{examined, synced} {
			if !errors.Is(err, ovs.ErrConfig) || !strings.Contains(err.Error(), "`ovs-vsctl "+clash.remedy+"`") {
				t.Errorf("after %s: got %v", clash.create, err)
			}
		}
		if after := r.Run("ovs-vsctl", "show"); after != before {
			t.Fatalf("the switch was\n%s\nand is\n%s", before, after)
		}
		r.Run("ovs-vsctl", strings.Fields(clash.remedy)...)
	}

	t.Log("the patch that Neutron's agent has left is used, and stays")
	r.Run("ovs-vsctl", strings.Fields("add-br br-ex -- set Bridge br-ex datapath_type=netdev -- "+
		"add-port br-ex phy-br-ex -- set Interface phy-br-ex type=patch options:peer=int-br-ex")...)
	patch := r.Run("ovs-vsctl", "get", "Port", "phy-br-ex", "_uuid")
	r.restart()
	r.sync()

	t.Log("a port of the agent's own is repaired")
	r.Run("ovs-vsctl", "set", "Interface", "int-br-ex", "options:peer=other")
	r.await("it is", func(_ ovs.Facts, err error) bool {
		return err == nil && r.Run("ovs-vsctl", "get", "Interface", "int-br-ex", "options:peer") == "phy-br-ex"
	})
	r.must(ovs.Remove(t.Context(), r.config))
	if now := r.Run("ovs-vsctl", "get", "Port", "phy-br-ex", "_uuid"); now != patch {
		t.Errorf("Neutron's patch was %s, and is %s", patch, now)
	}
}
