package main

import (
	"fmt"
	"net/netip"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"

	"neutrino/control/model"
	"neutrino/test/lab"
)

// sinkOnWire counts the packets as they leave by a device.
func (r *rig) sinkOnWire(t lab.T, out device) {
	out.farEnd(r.lab).attach(t, r.objects.WireSink)
	r.queues = append(r.queues, out.farEnd(r.lab))
}

// cable takes the packets that one host tunnels straight to another.
func (r *rig) cable(t lab.T, from, to *lab.Node) {
	r.settings.CableIfindex = underlayOf(to).farEnd(r.lab).index(t)
	r.apply(t)
	out := underlayOf(from).farEnd(r.lab)
	out.attach(t, r.objects.Cable)
	r.queues = append(r.queues, out, underlayOf(to))
}

// cableHosts takes tunnel packets between h1 and h2 past the lab's bridge, which stands for a
// switch, and whose work is no host's. It would take them past XDP too.
func cableHosts(t lab.T, l *lab.Lab) {
	h1, h2 := underlayOf(l.Node("h1")).farEnd(l), underlayOf(l.Node("h2")).farEnd(l)
	for _, way := range [][2]device{{h1, h2}, {h2, h1}} {
		var objects rigObjects
		lab.Must(t, loadRigObjects(&objects, nil))
		t.Cleanup(func() { objects.Close() })
		lab.Must(t, objects.Settings.Set(rigSettings{CableIfindex: way[1].index(t)}))
		way[0].attach(t, objects.SocketCable)
	}
}

// receiver is a workload of either contender.
type receiver struct {
	node    *lab.Node
	mac     model.MAC
	address netip.Addr
}

// sinkInWorkloads counts the packets as they reach the workloads' eth0, and wants them shared evenly.
func (r *rig) sinkInWorkloads(t lab.T, workloads ...receiver) {
	r.want = outcome{receivers: map[model.MAC]netip.Addr{}}
	r.workloads = map[model.MAC]*lab.Node{}
	for _, w := range workloads {
		device{w.node, "eth0"}.attach(t, r.objects.PortSink)
		r.want.receivers[w.mac], r.workloads[w.mac] = w.address, w.node
	}
}

// bareRig is aimed at h1 of a lab with no daemons, and wants its packets unchanged.
func bareRig(t lab.T, hosts int, s shape) *rig {
	l := lab.New(t, lab.Options{Hosts: hosts, Bare: true})
	in := externalOf(l.Node("h1"))
	r := newRig(t, l, in, s, destination{netip.AddrPortFrom(linuxPublic(s), servicePort), in.mac(t)})
	r.want = outcome{receivers: map[model.MAC]netip.Addr{in.mac(t): {}}}
	return r
}

// rigAlone has the sink directly behind the wire.
func rigAlone(s shape) func(lab.T) *rig {
	return func(t lab.T) *rig {
		r := bareRig(t, 1, s)
		r.queues[0].attach(t, r.objects.WireSink)
		r.verify(t, 0)
		return r
	}
}

// edgeCeiling is a host that only redirects.
func edgeCeiling(s shape) func(lab.T) *rig {
	return func(t lab.T) *rig {
		r := bareRig(t, 1, s)
		host := r.lab.Node("h1")
		redirect(t, externalOf(host), underlayOf(host))
		r.sinkOnWire(t, underlayOf(host))
		r.verify(t, 0)
		return r
	}
}

// portCeiling is two hosts that only redirect, the second into a workload.
func portCeiling(t lab.T) *rig {
	r := bareRig(t, 2, udp4)
	first, second := r.lab.Node("h1"), r.lab.Node("h2")
	workload, port := addVethNode(t, r.lab, second, "workload")
	device{workload, "eth0"}.receiveAsNIC(t)
	redirect(t, externalOf(first), underlayOf(first))
	redirect(t, underlayOf(first).farEnd(r.lab), underlayOf(second).farEnd(r.lab))
	redirect(t, underlayOf(second), port)
	r.sinkInWorkloads(t, receiver{node: workload, mac: r.destinations[0].mac})
	r.verify(t, 0)
	return r
}

func redirect(t lab.T, from, to device) {
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{
		Name: "redirect",
		Type: ebpf.XDP,
		Instructions: asm.Instructions{
			asm.Mov.Imm(asm.R1, int32(to.index(t))), asm.Mov.Imm(asm.R2, 0), asm.FnRedirect.Call(), asm.Return(),
		},
		License: "Dual MIT/GPL",
	})
	lab.Must(t, err)
	defer program.Close()
	from.attach(t, program)
}

// addVethNode makes a node whose eth0 is joined to a host, and returns the host's end too.
func addVethNode(t lab.T, l *lab.Lab, host *lab.Node, name string) (*lab.Node, device) {
	node, err := l.AddNode(name)
	lab.Must(t, err)
	port := device{host, fmt.Sprint("v-", name)}
	ip(t, host, "link add %s up mtu %d type veth peer name eth0 mtu %[2]d netns %s", port.name, overlayMTU, node.Namespace())
	ip(t, node, "link set eth0 up")
	return node, port
}
