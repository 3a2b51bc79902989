//go:build root && vm

package ovs_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"neutrino/agent/hostnet"
	"neutrino/agent/ovs"
	"neutrino/agent/ovs/ovstest"
	"neutrino/agent/plug"
	"neutrino/control/model"
)

func TestKernelDatapath(t *testing.T) {
	r := &rig{OVS: ovstest.StartWithKernel(t), t: t, wires: map[string]*ovstest.Wire{}}
	r.must(hostnet.EnsureVeth(hostnet.Veth{Name: "nic", Peer: "fabric"}))
	r.Run("ovs-vsctl", "add-br", "br-ex", "--", "add-port", "br-ex", "nic")
	r.config = ovs.Config{
		RunDir: r.RunDir, Timeout: time.Minute,
		BridgeMappings: map[string]string{"phys": "br-ex", "side": "br-side"}, Uplinks: map[string]string{"phys": "nic", "side": "absent"},
	}
	r.restart()
	t.Cleanup(func() { _ = r.sw.Close() })
	facts := r.sync()
	if facts.Datapath != ovs.Kernel || facts.Physical["phys"].LegIfindex != 0 || facts.Physical["side"].LegIfindex == 0 {
		t.Fatalf("the facts are %+v", facts)
	}
	r.wires["flood"], r.wires["uplink"] = ovstest.Listen(t, nil, ovs.FloodLinkDevice), ovstest.Listen(t, nil, "fabric")

	host := plug.Host{OVSRunDir: r.RunDir}
	desired := ovs.Desired{Networks: []ovs.Network{{ID: "red"}, {ID: "vlan", PhysicalNetwork: "phys", VLAN: 100}}}
	for _, workload := range [][2]string{{"a", "red"}, {"b", "red"}, {"c", "vlan"}} {
		name, namespace := workload[0], ovstest.Namespace(t)
		ovstest.Shell(t, namespace, "echo 1 > /proc/sys/net/ipv6/conf/default/disable_ipv6")
		port := model.Port{ID: name + "1111111-1111-4111-8111-111111111111", MAC: macOf(name)}
		_, err := host.Plug(t.Context(), port, model.Network{MTU: 9000}, plug.Target{Namespace: namespace.Path()})
		r.must(err)
		r.wires[name] = ovstest.Listen(t, namespace, plug.DefaultIfname)
		r.await(name+" is plugged", func(facts ovs.Facts, _ error) bool { return facts.Devices[port.ID].Ifindex != 0 })
		device := r.sync().Devices[port.ID]
		if device.LegIfindex != 0 || device.Problem != "" {
			t.Fatalf("the device is %+v", device)
		}
		desired.Ports = append(desired.Ports, ovs.Port{ID: port.ID, NetworkID: workload[1], Ifindex: device.Ifindex, MACs: []model.MAC{port.MAC}})
	}
	r.apply(desired)
	r.must(hostnet.EnsureVeth(hostnet.Veth{Name: "vnet0", Peer: "vm"}))
	r.Run("ovs-vsctl", "add-port", "br-int", "vnet0", "--", "set", "Interface", "vnet0", "external_ids:iface-id=libvirt")
	r.wires["libvirt"] = ovstest.Listen(t, nil, "vm")

	r.expect("a", macOf("a"), broadcast, nil, heard{"b": 0, "flood": 1})
	r.expect("flood", stranger, macOf("b"), []uint16{1}, heard{"b": 0})
	r.expect("c", macOf("c"), broadcast, nil, heard{"uplink": 100})
	r.expect("uplink", stranger, macOf("c"), []uint16{100}, heard{"c": 0})
	r.expect("uplink", stranger, broadcast, []uint16{2}, nil)
	r.expect("libvirt", stranger, broadcast, nil, nil)
	r.expect("a", macOf("a"), broadcast, []uint16{2}, nil)

	desired.Ports = append(desired.Ports, ovs.Port{ID: "libvirt", NetworkID: "red", Ifindex: r.sync().Devices["libvirt"].Ifindex, Unfiltered: true})
	r.apply(desired)
	r.expect("libvirt", stranger, broadcast, nil, heard{"a": 0, "b": 0, "flood": 1})

	t.Log("a device that is made anew while the agent is stopped does not inherit the old one's flows")
	r.must(hostnet.DeleteLink("vnet0"))
	// Until ovs-vswitchd has missed a device, it takes another of that name for the same one.
	r.Run("ovs-vsctl", "--timeout=60", "wait-until", "Interface", "vnet0", "ofport=-1")
	r.must(hostnet.EnsureVeth(hostnet.Veth{Name: "vnet0", Peer: "vm"}))
	r.Run("ovs-vsctl", "del-port", "vnet0", "--", "add-port", "br-int", "vnet0", "--", "set", "Interface", "vnet0", "external_ids:iface-id=next")
	r.wires["libvirt"] = ovstest.Listen(t, nil, "vm")
	r.expect("libvirt", stranger, broadcast, nil, nil)

	r.must(host.Unplug(t.Context(), desired.Ports[0].ID))
	if ports := strings.Fields(r.Run("ovs-vsctl", "list-ports", "br-int")); slices.Contains(ports, "ntva1111111-11") {
		t.Errorf("unplug left %v", ports)
	}
}
