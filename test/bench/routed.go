package main

import (
	"bytes"
	"net/netip"
	"slices"

	"neutrino/control/model"
	"neutrino/test/lab"
)

// neutrinoRoutedVIP is fed on the first of two routed uplinks, and its packets must leave by both.
func neutrinoRoutedVIP(t lab.T) *rig {
	e := deployEdgeIn(t, lab.Options{BGP: true}, 2)
	front, in := e.vip(udp4, sourceIPPort, e.members), externalOf(e.host)
	e.CatchUp(t)
	r := newRig(t, e.Lab, in, udp4, destination{front, in.mac(t)})
	r.want = outcome{
		tunnel:    &tunnel{from: e.host.TunnelAddr(), to: e.Node("h2").TunnelAddr(), vni: e.cloud.SegmentationID(e.network)},
		receivers: map[model.MAC]netip.Addr{e.members[0].MAC: {}, e.members[1].MAC: {}},
		steered:   true,
	}
	r.settings.SeveralSinks = 1
	for _, uplink := range lab.RoutedUplinks {
		r.sinkOnWire(t, device{e.host, uplink})
		r.want.tunnel.nextHops = append(r.want.tunnel.nextHops, linkMAC(t, e.Outside(), e.host.RouterLink(uplink)))
	}
	frames := r.allKept(t, 1).recorded(t)
	for _, hop := range r.want.tunnel.nextHops {
		if !slices.ContainsFunc(frames, func(frame []byte) bool { return bytes.HasPrefix(frame, hop[:]) }) {
			t.Fatalf("no flow left by the next hop %s", hop)
		}
	}
	return r
}
