package main

import (
	"fmt"
	"net/netip"

	"neutrino/control/model"
	"neutrino/test/lab"
)

// replies is a rig that answers the flows of another, from its one member on h1, whose MAC for the router is given.
func (r *rig) replies(t lab.T, member receiver, router model.MAC) *rig {
	host, feed := r.lab.Node("h1"), device{member.node, "eth0"}
	port := feed.peerIn(t, host)
	port.receiveAsNIC(t)
	back := newRigFrom(t, r.lab, feed, member.mac, port, reply4, []destination{{netip.AddrPortFrom(member.address, servicePort), router}})
	back.sinkAtTC(t, externalOf(host).farEnd(r.lab))
	back.want = outcome{receivers: map[model.MAC]netip.Addr{linkMAC(t, r.lab.Outside(), "eth0"): r.destinations[0].Addr()}}
	back.verify(t, 0)
	return back
}

// sinkAtTC spares a host that sends the kernel's own packets their copy into XDP's frames.
func (r *rig) sinkAtTC(t lab.T, at device) {
	at.receiveAsNIC(t)
	ip(t, at.node, "link set %s xdp off", at.name)
	at.attach(t, r.objects.PortSink)
}

// repliesAlone includes the making of the kernel's packets, which is a workload's cost and no host's.
func repliesAlone(t lab.T) load {
	r := bareRig(t, 1, reply4)
	r.sinkAtTC(t, r.queues[0])
	r.verify(t, 0)
	return r.turn
}

func neutrinoReplies(t lab.T) load {
	e := deployEdge(t, 0)
	return e.repliesOf(t, e.workload(e.host.Name, e.network))
}

func (e edge) repliesOf(t lab.T, member *lab.Workload) load {
	r := e.toPorts(t, e.vip(udp4, sourceIPPort, []*lab.Workload{member}), member).allKept(t, 1)
	router := resolve(t, device{member.Node, "eth0"}, netip.MustParseAddr("10.0.0.1"))
	return r.replies(t, receiver{member.Node, member.MAC, member.V4()}, router).turn
}

func linuxReplies(t lab.T) load {
	b := newBaseline(t, lab.Options{})
	b.bridge(t, admitClients())
	r := b.route(t, udp4, "br0", fmt.Sprintf(`chain prerouting {
		type nat hook prerouting priority dstnat
		ip daddr %s udp dport %d dnat to %s
	}`, linuxPublic(udp4), servicePort, linuxWorkloadAddr(udp4, 0)))
	member := b.plug(t, b.h1)
	ip(t, b.h1, "neighbour add %s lladdr %s dev br0", member.address, member.mac)
	r.sinkInWorkloads(t, member)
	r.established(t, 1)
	b.admitNoMore(t)
	return r.replies(t, member, linkMAC(t, b.h1, "br0")).turn
}
