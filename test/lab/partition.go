package lab

import (
	"errors"
	"fmt"
	"slices"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Partition has the underlay lose every frame between two hosts, or a host and the server.
// Both keep their carrier, and still reach all others. A node's first partition gives its link a
// qdisc, and while that is put in place the kernel drops whatever is sent to the node.
func (l *Lab) Partition(a, b *Node) error { return l.eachWay(a, b, addBarrier) }

// Rejoin undoes Partition.
func (l *Lab) Rejoin(a, b *Node) error {
	return l.eachWay(a, b, func(from, to netlink.Link) error { return netlink.FilterDel(barrier(from, to)) })
}

func (l *Lab) eachWay(a, b *Node, change func(from, to netlink.Link) error) error {
	if l.Options.Bond || slices.Contains(l.Options.Routed, a.Name) != slices.Contains(l.Options.Routed, b.Name) {
		return fmt.Errorf("%s and %s have no plain links to one segment: use Cut", a.Name, b.Name)
	}
	return l.Fabric().Do(func() error {
		var ports [2]netlink.Link
		for i, node := range []*Node{a, b} {
			link := "eth0"
			if node.isHost() {
				link = node.UnderlayLink()
			}
			var err error
			if ports[i], err = findLink(node.FabricPort(link)); err != nil {
				return err
			}
		}
		if err := errors.Join(change(ports[0], ports[1]), change(ports[1], ports[0])); err != nil {
			return fmt.Errorf("change the way between %s and %s: %w", a.Name, b.Name, err)
		}
		return nil
	})
}

// barrier names the filter on the bridge's port to that stops what came in by from.
func barrier(from, to netlink.Link) *netlink.BpfFilter {
	return &netlink.BpfFilter{DirectAction: true, Fd: -1, FilterAttrs: netlink.FilterAttrs{
		LinkIndex: to.Attrs().Index, Parent: netlink.HANDLE_MIN_EGRESS, Protocol: unix.ETH_P_ALL,
		Priority: uint16(from.Attrs().Index), Handle: 1,
	}}
}

func addBarrier(from, to netlink.Link) error {
	const ingressIfindex = 36 // in struct __sk_buff
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{Name: "lab_barrier", Type: ebpf.SchedCLS, Instructions: asm.Instructions{
		asm.LoadMem(asm.R1, asm.R1, ingressIfindex, asm.Word),
		asm.Mov.Imm(asm.R0, int32(netlink.TC_ACT_UNSPEC)),
		asm.JNE.Imm(asm.R1, int32(from.Attrs().Index), "end"),
		asm.Mov.Imm(asm.R0, int32(netlink.TC_ACT_SHOT)),
		asm.Return().WithSymbol("end"),
	}})
	if err != nil {
		return err
	}
	defer program.Close()
	err = netlink.QdiscAdd(&netlink.Clsact{QdiscAttrs: netlink.QdiscAttrs{
		LinkIndex: to.Attrs().Index, Handle: netlink.MakeHandle(0xffff, 0), Parent: netlink.HANDLE_CLSACT,
	}})
	if err != nil && !errors.Is(err, unix.EEXIST) {
		return err
	}
	filter := barrier(from, to)
	filter.Fd = program.FD()
	return netlink.FilterReplace(filter)
}
