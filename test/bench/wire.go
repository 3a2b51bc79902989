package main

import (
	"encoding/binary"
	"net/netip"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"

	"neutrino/test/lab"
)

// wireRow is one TCP stream as between two real hosts: the sender's NIC cuts it into frames of the wire's size, and the receiver has GRO.
func wireRow(name, hook string) row {
	options := lab.Options{Hosts: 2, Hook: hook}
	return row{
		name: name, work: "one TCP stream in frames of the wire's size, with GRO on for both sides, on the " + hook + " hook", against: linuxBaseline, target: 1.1,
		compare: comparison{
			per: "MiB",
			subject: func(t lab.T) load {
				d := deploy(t, options)
				client, server := d.cloud.Workload("client", "h1", d.network), d.cloud.Workload("sink", "h2", d.network)
				d.CatchUp(t)
				wireHosts(t, d.Lab)
				return bulkStream.over(t, client.Node, receiver{server.Node, server.MAC, server.V4()})
			},
			reference: func(t lab.T) load {
				b := newBaseline(t, options)
				wireHosts(t, b.Lab)
				b.bridge(t, "ip saddr 10.0.0.0/16 meta l4proto tcp accept")
				return bulkStream.over(t, b.plug(t, b.h1).node, b.plug(t, b.h2))
			},
			// The hosts themselves talk, with no tunnel and no workload's veth. On the XDP hook, a program passes each frame.
			ceiling: func(t lab.T) load {
				l := lab.New(t, lab.Options{Hosts: 2, Bare: true})
				wireHosts(t, l)
				for _, host := range l.Hosts() {
					if hook == "xdp" {
						const pass = 2
						underlayOf(host).attach(t, assemble(t, ebpf.XDP, asm.Mov.Imm(asm.R0, pass), asm.Return()))
					}
				}
				return bulkStream.over(t, l.Node("h1"), receiver{node: l.Node("h2"), address: l.Node("h2").TunnelAddr()})
			},
		},
	}
}

// wireHosts takes the packets between h1 and h2 past the lab's bridge. The fabric's ends of their links have no offloads,
// so the kernel segments and checksums there, once, in place of the sender's NIC.
func wireHosts(t lab.T, l *lab.Lab) {
	h1, h2 := underlayOf(l.Node("h1")), underlayOf(l.Node("h2"))
	for _, way := range [][2]device{{h1, h2}, {h2, h1}} {
		from, to := way[0].farEnd(l), way[1].farEnd(l)
		// An XDP program there would take segmentation offload from the sender, and copy each frame.
		ip(t, l.Fabric(), "link set %s xdp off", from.name)
		way[1].receiveAsNIC(t)
		from.attach(t, divert(t, way[1].node.TunnelAddr(), to))
	}
}

// divert returns a program that sends the packets for an IPv4 address out of a device, and leaves the rest alone.
func divert(t lab.T, destination netip.Addr, exit device) *ebpf.Program {
	const destinationOffset = 14 + 16
	return assemble(t, ebpf.SchedCLS,
		asm.Mov.Reg(asm.R6, asm.R1), asm.LoadAbs(destinationOffset, asm.Word),
		asm.JNE.Imm32(asm.R0, int32(binary.BigEndian.Uint32(destination.AsSlice())), "other"),
		asm.Mov.Imm(asm.R1, int32(exit.index(t))), asm.Mov.Imm(asm.R2, 0), asm.FnRedirect.Call(), asm.Return(),
		asm.Mov.Imm(asm.R0, 0).WithSymbol("other"), asm.Return())
}

func assemble(t lab.T, kind ebpf.ProgramType, instructions ...asm.Instruction) *ebpf.Program {
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{Type: kind, Instructions: instructions})
	lab.Must(t, err)
	t.Cleanup(func() { program.Close() })
	return program
}
