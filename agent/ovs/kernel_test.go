//go:build root && vm

package ovs_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"neutrino/agent/hostnet"
	"neutrino/agent/ovs"
	"neutrino/agent/ovs/ovstest"
	"neutrino/agent/plug"
	"neutrino/control/model"
	"neutrino/loader"
)

func TestKernelDatapath(t *testing.T) {
	r := &rig{OVS: ovstest.StartWithKernel(t), t: t, wires: map[string]*ovstest.Wire{}, kernel: true}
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
	for _, port := range desired.Ports {
		r.standInForPort(port.Ifindex)
	}
	r.standInForFloodLink(facts.FloodLinkIfindex)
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
	t.Log("an admitted device is heard only with its own program's mark")
	r.expect("libvirt", stranger, broadcast, nil, nil)
	r.attach(desired.Ports[3].Ifindex, markAndPass(loader.PassedMark(desired.Ports[0].Ifindex)))
	r.expect("libvirt", stranger, broadcast, nil, nil)
	r.standInForPort(desired.Ports[3].Ifindex)
	r.expect("libvirt", stranger, broadcast, nil, heard{"a": 0, "b": 0, "flood": 1})

	t.Log("a device that is made anew while the agent is stopped does not inherit the old one's flows")
	r.must(hostnet.DeleteLink("vnet0"))
	r.must(hostnet.EnsureVeth(hostnet.Veth{Name: "vnet0", Peer: "vm"}))
	r.Run("ovs-vsctl", "del-port", "vnet0", "--", "add-port", "br-int", "vnet0", "--", "set", "Interface", "vnet0", "external_ids:iface-id=next")
	r.wires["libvirt"] = ovstest.Listen(t, nil, "vm")
	r.expect("libvirt", stranger, broadcast, nil, nil)
	r.expect("a", macOf("a"), broadcast, nil, heard{"b": 0, "flood": 1})

	r.must(host.Unplug(t.Context(), desired.Ports[0].ID))
	if ports := strings.Fields(r.Run("ovs-vsctl", "list-ports", "br-int")); slices.Contains(ports, "ntva1111111-11") {
		t.Errorf("unplug left %v", ports)
	}
}

const skbMark = 8 // the offset in struct __sk_buff

func markAndPass(mark uint32) asm.Instructions {
	return asm.Instructions{asm.Mov.Imm(asm.R2, int32(mark)), asm.StoreMem(asm.R1, skbMark, asm.R2, asm.Word), asm.Mov.Imm(asm.R0, 0), asm.Return()}
}

// standInForPort passes every frame, as from_port does one that is allowed.
func (r *rig) standInForPort(ifindex int) { r.attach(ifindex, markAndPass(loader.PassedMark(ifindex))) }

// standInForFloodLink delivers every frame that is marked for a port, as from_trunk does one that is allowed.
func (r *rig) standInForFloodLink(ifindex int) {
	r.attach(ifindex, asm.Instructions{
		asm.LoadMem(asm.R1, asm.R1, skbMark, asm.Word), asm.Xor.Imm(asm.R1, int32(loader.SwitchedMark(0))),
		asm.Mov.Imm(asm.R2, 0), asm.FnRedirect.Call(), asm.Return(),
	})
}

func (r *rig) attach(ifindex int, instructions asm.Instructions) {
	r.t.Helper()
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{Type: ebpf.SchedCLS, Instructions: instructions})
	r.must(err)
	defer program.Close()
	r.must(netlink.QdiscReplace(&netlink.Clsact{QdiscAttrs: netlink.QdiscAttrs{LinkIndex: ifindex, Handle: netlink.MakeHandle(0xffff, 0), Parent: netlink.HANDLE_CLSACT}}))
	r.must(netlink.FilterReplace(&netlink.BpfFilter{Fd: program.FD(), DirectAction: true, FilterAttrs: netlink.FilterAttrs{
		LinkIndex: ifindex, Parent: netlink.HANDLE_MIN_INGRESS, Handle: 1, Priority: 1, Protocol: unix.ETH_P_ALL,
	}}))
}
