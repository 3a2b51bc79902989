package main

import (
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"neutrino/test/lab"
)

func init() {
	const unlimited = "the same with no policy"
	register(packetSection, inLabs("qos",
		row{
			name: "limited-port-to-wire", work: "as port-to-wire, under a bandwidth and a packet rate limit that it does not reach", against: unlimited, target: 0.9,
			compare: comparison{per: "packet", subject: limitedReplies, reference: neutrinoReplies, rig: repliesAlone},
		},
		row{
			name: "limited-wire-to-port", work: "as wire-to-port, under such limits", against: unlimited, target: 0.9,
			compare: packetCost(udp4, turns(limitedVIPToPorts), turns(neutrinoVIPToPorts)),
		},
	)...)
	register(socketSection, row{
		name: "tcp-limit", work: "what one TCP stream and eight carry in five seconds, as a share of a port's bandwidth limit, with offloads", measure: measureLimits,
	})
}

// loosely limits the workloads to more than a CPU can send.
func (d deployment) loosely(t lab.T, workloads ...*lab.Workload) {
	const kilobits, kilopackets = 100_000_000, 100_000
	policy := d.cloud.QoSPolicy("loose", lab.BandwidthLimit("egress", kilobits), lab.BandwidthLimit("ingress", kilobits),
		lab.PacketRateLimit("egress", kilopackets), lab.PacketRateLimit("ingress", kilopackets))
	for _, workload := range workloads {
		d.cloud.Update("ports/"+workload.ID, policy)
	}
	d.CatchUp(t)
}

func limitedReplies(t lab.T) load {
	e := deployEdge(t, 0)
	member := e.workload(e.host.Name, e.network)
	e.loosely(t, member)
	return e.repliesOf(t, member)
}

// limitedVIPToPorts has a lab of its own, since a link has one sink.
func limitedVIPToPorts(t lab.T) *rig {
	e := deployEdge(t, 2)
	e.loosely(t, e.members...)
	return e.toPorts(t, e.vip(udp4, sourceIPPort, e.members), e.members...).allKept(t, 1)
}

func measureLimits(t lab.T, _ int) (measured result) {
	d := deploy(t, lab.Options{Hosts: 2, Hook: "tc", Offloads: true})
	d.ExpectDrops(t, "bandwidth_limit")
	cableHosts(t, d.Lab)
	open := lab.Groups(d.cloud.OpenGroup())
	peer := d.cloud.Workload("peer", "h2", d.network, open)
	for _, direction := range []string{"egress", "ingress"} {
		for _, megabits := range []int{10, 100, 1000} {
			name := fmt.Sprint(direction, megabits)
			policy := d.cloud.QoSPolicy(name, lab.BandwidthLimit(direction, 1000*megabits))
			for _, streams := range []int{1, 8} {
				// Each starts with a full bucket.
				from, to := d.cloud.Workload(fmt.Sprint(name, "x", streams), "h1", d.network, open, policy), peer
				if d.CatchUp(t); direction == "ingress" {
					from, to = to, from
				}
				share := 100 * goodput(t, from.Node, receiver{to.Node, to.MAC, to.V4()}, streams) / (1e6 * float64(megabits))
				measured.Figures = append(measured.Figures,
					newFigure(fmt.Sprintf("%s, %d Mbit/s, %d at once", direction, megabits, streams), "%", share).atLeast(90).atMost(110))
				fmt.Fprint(os.Stderr, ".")
			}
		}
	}
	return measured
}

// goodput returns the bits a second that so many streams deliver together.
func goodput(t lab.T, from *lab.Node, to receiver, streams int) float64 {
	const duration = 5 * time.Second
	var clients, servers []socket
	for range streams {
		client, server := connect(t, from, to)
		clients, servers = append(clients, client), append(servers, server)
	}
	var delivered atomic.Int64
	ended := make(chan error, 2*streams)
	repeat := func(call func([]byte) (int, error)) {
		for piece := make([]byte, bulkStream.pieceSize); ; {
			if n, err := uninterrupted(func() (int, error) { return call(piece) }); n == 0 {
				ended <- errors.Join(errors.New("a stream has ended"), err)
				return
			}
		}
	}
	start := time.Now()
	for i := range streams {
		go repeat(func(piece []byte) (int, error) {
			return unix.SendmsgN(int(clients[i]), piece, nil, nil, unix.MSG_NOSIGNAL)
		})
		go repeat(func(piece []byte) (int, error) {
			n, err := unix.Read(int(servers[i]), piece)
			delivered.Add(int64(max(n, 0)))
			return n, err
		})
	}
	select {
	case err := <-ended:
		lab.Must(t, err)
	case <-time.After(duration):
	}
	rate := 8 * float64(delivered.Load()) / time.Since(start).Seconds()
	for _, end := range append(clients, servers...) {
		// It fails only for an end that the other has reset already.
		_ = unix.Shutdown(int(end), unix.SHUT_RDWR)
	}
	for range 2 * streams {
		<-ended
	}
	return rate
}
