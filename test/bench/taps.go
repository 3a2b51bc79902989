package main

import (
	"fmt"
	"net/netip"
	"os"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"neutrino/control/model"
	"neutrino/test/lab"
)

// guest stands for a virtual machine: the rig counts what its tap would queue for it, and answers in its place.
type guest struct {
	tap     *os.File
	mac     model.MAC
	address netip.Addr
}

func addTap(t lab.T, host *lab.Node, name string) *os.File {
	tap := &netlink.Tuntap{LinkAttrs: netlink.NewLinkAttrs(), Mode: netlink.TUNTAP_MODE_TAP, Flags: netlink.TUNTAP_NO_PI, Queues: 1}
	tap.Name = name
	lab.Must(t, host.Do(func() error { return netlink.LinkAdd(tap) }))
	t.Cleanup(func() { tap.Fds[0].Close() })
	return tap.Fds[0]
}

func (r *rig) sinkInGuests(t lab.T, guests []guest) {
	r.want, r.taps = outcome{receivers: map[model.MAC]netip.Addr{}}, map[model.MAC]*os.File{}
	for _, g := range guests {
		lab.Must(t, unix.IoctlSetPointerInt(int(g.tap.Fd()), unix.TUNSETFILTEREBPF, r.objects.TapSink.FD()))
		r.want.receivers[g.mac], r.taps[g.mac] = g.address, g.tap
	}
}

// answerFromTaps sends each recorded datagram back. Swapping its ends leaves its checksums right.
func (r *rig) answerFromTaps(t lab.T, receivers []model.MAC) {
	for flow, f := range r.recorded(t) {
		_, err := r.taps[receivers[flow]].Write(slices.Concat(f[6:12], f[:6], f[12:26], f[30:34], f[26:30], f[36:38], f[34:36], f[38:]))
		lab.Must(t, err)
	}
}

func neutrinoVIPToTaps(t lab.T) *rig {
	e := usualEdge(t)
	host := e.Node("h2")
	var members []*lab.Workload
	var guests []guest
	for i := range 2 {
		port, name := e.cloud.Port(e.network, lab.Groups(e.group)), fmt.Sprint("guest", i)
		guests = append(guests, guest{addTap(t, host, name), port.MAC, port.V4()})
		host.Run(t, e.Options.Binary, "plug", "--tap", name, "--", port.ID)
		members = append(members, &lab.Workload{Node: &lab.Node{Name: name}, Port: port, Host: host})
	}
	r := e.rig(t, udp4, e.vip(udp4, sourceIPPort, members))
	r.cable(t, e.host, host)
	r.sinkInGuests(t, guests)
	return r.allKept(t, 1)
}

func linuxVIPToTaps(t lab.T) *rig {
	b := newBaseline(t, lab.Options{})
	b.bridge(t, admitClients())
	r := b.route(t, udp4, "br0", balanceChain(udp4, sourceIPPort))
	var guests []guest
	for i := range 2 {
		name := fmt.Sprint("guest", i)
		g := guest{addTap(t, b.h2, name), model.MAC{0xfa, 0x16, 0x3e, 0, 0, byte(11 + i)}, linuxWorkloadAddr(udp4, i)}
		ip(t, b.h2, "link set %s up mtu %d master br0", name, overlayMTU)
		ip(t, b.h1, "neighbour add %s lladdr %s dev br0", g.address, g.mac)
		b.h2.Run(t, "bridge", "fdb", "add", g.mac.String(), "dev", name, "master", "static")
		guests = append(guests, g)
	}
	r.cable(t, b.h1, b.h2)
	r.sinkInGuests(t, guests)
	r.established(t, 1)
	b.admitNoMore(t)
	return r
}
