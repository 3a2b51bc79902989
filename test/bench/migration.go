package main

import (
	"net/netip"
	"slices"
	"time"

	"neutrino/test/lab"
)

func init() {
	register(failoverSection, row{
		name: "migration", work: "the longest silence of east-west, floating IP, SNAT and VIP traffic in a live migration, with 1,000 connections", measure: measureMigration,
	})
}

// measureMigration subtracts nothing for the workload's own pause, which lasts as long as the kernel takes to set an interface down.
func measureMigration(t lab.T, _ int) result {
	const port, moves, connections = 8080, 20, 250
	l := lab.New(t, lab.Options{})
	l.ExpectDrops(t, lab.MovingDrops...)
	cloud := l.Cloud(t)
	network, open := cloud.Network("moving", "10.0.0.0/24"), lab.Groups(cloud.OpenGroup())
	cloud.Router("moving", network)
	translated := netip.MustParseAddr("10.0.0.11")
	guest, peer := cloud.Workload("guest", "h1", network, open, lab.At("10.0.0.10", translated.String())), cloud.Workload("peer", "h3", network, open)
	balancer := cloud.LoadBalancer("moving", network.Subnets[0])
	for _, protocol := range []string{"TCP", "UDP"} {
		balancer.Listen(protocol, port, roundRobin).Add(guest, port)
	}
	floating, vip := cloud.FloatingIP(guest.ID, lab.Fields{"fixed_ip_address": guest.V4()}).Addr, cloud.FloatingIP(balancer.PortID).Addr
	guest.Serve(t, port)
	l.Outside().Serve(t, port)
	l.CatchUp(t)

	var pulses []*pulse
	var streams []*lab.Conn
	for to, client := range map[netip.Addr]*lab.Node{guest.V4(): peer.Node, floating: l.Outside(), vip: l.Outside(), lab.RemoteAddr: guest.Node} {
		var from netip.Addr
		if client == guest.Node {
			from = translated
		}
		pulses = append(pulses, startPulse(t, connectEcho(t, client, lab.UDP(to, port).Via(from, 0))))
		for range connections {
			streams = append(streams, connectEcho(t, client, lab.TCP(to, port).Via(from, 0)))
		}
	}
	var gaps []float64
	for move := range moves {
		migration, err := l.PrepareMove(t.Context(), guest.Name, []string{"h2", "h1"}[move%2])
		lab.Must(t, err)
		for _, p := range pulses {
			p.reset()
		}
		lab.Must(t, migration.Resume(t.Context()))
		lab.Must(t, migration.Finish(t.Context()))
		l.CatchUp(t)
		var gap time.Duration
		for _, p := range pulses {
			gap = max(gap, p.longestSilence(t))
		}
		gaps = append(gaps, float64(gap)/float64(time.Millisecond))
		for _, stream := range streams {
			_, err := stream.Echo(100)
			lab.Must(t, err)
		}
	}
	return result{Rounds: moves, Figures: []figure{
		newFigure("gap", "ms", gaps...).atMost(100), newFigure("worst gap", "ms", slices.Max(gaps)).atMost(100),
	}}
}
