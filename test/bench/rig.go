package main

import (
	"bytes"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"neutrino/control/model"
	"neutrino/test/lab"
)

//go:generate go tool bpf2go -cc clang-19 -strip llvm-strip-19 -target bpfel -go-package main -type shape rig bpf/rig.c -- -I/usr/include/x86_64-linux-gnu -I/usr/include/aarch64-linux-gnu -Wall -Werror

const (
	// batchSize datagrams go in one call, so that the host gets batches as from a NIC.
	batchSize = 64
	// maxInFlight keeps a veth's ring of 256 from overflowing when softirqs are deferred.
	maxInFlight = 2 * batchSize
	// lossTimeout is short, for passes that are taken again if they lose a packet.
	lossTimeout = time.Second
	// stallTimeout is for the others, so that a stalled virtual CPU is not taken for a loss.
	stallTimeout = 5 * time.Second
	// datagramHeaders is what the sender's kernel puts before a payload.
	datagramHeaders = 42
	// timedPasses make a turn. Their median leaves out one that was interrupted.
	timedPasses = 3
)

// destination is an address and port, and the MAC that answers for it.
type destination struct {
	netip.AddrPort
	mac model.MAC
}

// rig sends small packets into one of a lab's links, and counts them where they come out:
//
//	sender ─veth─ wire (XDP) ─veth─ host under test ─veth─ sink
type rig struct {
	lab      *lab.Lab
	shape    shape
	objects  rigObjects
	settings rigSettings
	// senders has one for each lane. Lanes share nothing that is written.
	senders []socket
	// destinations are taken in turn by the flows.
	destinations []destination
	want         outcome
	// workloads are the sinks, by MAC, if the packets go all the way.
	workloads map[model.MAC]*lab.Node
	// taps are the same for guests. Writing to one sends as its guest.
	taps map[model.MAC]*os.File
	// feed is the device that sends the packets to the host.
	feed device
	// queues are the devices that receive the packets on their way.
	queues []device
	// Passes come from this many clients in turn.
	clients int
	passes  atomic.Int64
	// uncounted is set where packets are meant to be dropped, and so reach no sink.
	uncounted bool
}

// newRig aims a rig at a node's link. It still needs a sink, and an outcome to want.
func newRig(t lab.T, l *lab.Lab, in device, s shape, destinations ...destination) *rig {
	return newRigFrom(t, l, in.farEnd(l), linkMAC(t, l.Outside(), "eth0"), in, s, destinations)
}

func newRigFrom(t lab.T, l *lab.Lab, feed device, from model.MAC, in device, s shape, destinations []destination) *rig {
	r := &rig{lab: l, shape: s, clients: 1, feed: feed, queues: []device{in}}
	lab.Must(t, loadRigObjects(&r.objects, nil))
	t.Cleanup(func() { r.objects.Close() })
	r.settings = rigSettings{
		OutIfindex:   feed.index(t),
		FirstAddress: lastWord(s.client(0, 0).Addr()),
		FirstPort:    firstClientPort,
		Shape:        uint16(s.id),
	}
	copy(r.settings.Probe[:], s.template(t, from, destinations[0].Addr()))
	r.apply(t)
	r.aim(t, destinations)
	r.addLane(t)
	return r
}

func (r *rig) aim(t lab.T, destinations []destination) {
	r.destinations = destinations
	targets := make([]rigTarget, flowCount)
	for flow := range targets {
		to := r.destination(flow)
		targets[flow] = rigTarget{Address: lastWord(to.Addr()), Port: to.Port(), Mac: to.mac}
	}
	lab.Must(t, r.objects.Targets.Set(targets))
}

func (r *rig) destination(flow int) destination { return r.destinations[flow%len(r.destinations)] }

func (r *rig) apply(t lab.T) { lab.Must(t, r.objects.Settings.Set(r.settings)) }

func (r *rig) addLane(t lab.T) {
	sender, err := r.lab.AddNode(fmt.Sprint("sender", len(r.lab.Nodes())))
	lab.Must(t, err)
	lab.Must(t, sender.Connect("eth0", lab.Unbridged, netip.MustParsePrefix("192.0.2.1/24")))
	wire := device{sender, "eth0"}.farEnd(r.lab)
	if r.feed.node.Name != wire.node.Name { // XDP redirects only within a namespace.
		ip(t, wire.node, "link set %s netns %s", wire.name, r.feed.node.Namespace())
		wire.node = r.feed.node
		ip(t, wire.node, "link set %s up", wire.name)
	}
	wire.attach(t, r.objects.Wire)
	ip(t, sender, "neighbour add 192.0.2.2 lladdr 02:00:00:00:00:02 dev eth0")

	// Go's poller would be woken, on another CPU, as each packet is freed.
	fd, err := lab.Inside(sender, func() (int, error) { return unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0) })
	lab.Must(t, err)
	t.Cleanup(func() { unix.Close(fd) })
	lab.Must(t, errors.Join(
		unix.SetsockoptInt(fd, unix.SOL_UDP, unix.UDP_SEGMENT, r.shape.size-datagramHeaders),
		unix.Connect(fd, &unix.SockaddrInet4{Addr: [4]byte{192, 0, 2, 2}, Port: 9})))
	r.senders = append(r.senders, socket(fd))
}

// send sends one packet of each of a client's flows, and returns the nanoseconds that each
// took. It fails unless every one arrives, and arrives as its flow's recorded packet did.
func (r *rig) send(lane, client int) (float64, error) {
	var lanes [2]rigLane
	if err := r.objects.Lanes.Get(&lanes); err != nil {
		return 0, err
	}
	before, now := lanes[lane], &lanes[lane]
	sent, timeout := 0, stallTimeout
	if r.settings.Recording != 0 {
		timeout = lossTimeout
	}
	awaitArrivals := func(allowance int) error {
		for waiting := time.Now(); ; {
			if err := r.objects.Lanes.Get(&lanes); err != nil {
				return err
			}
			arrived := int(now.Right + now.Wrong - before.Right - before.Wrong)
			switch {
			case arrived > sent:
				return fmt.Errorf("%d packets were sent, but %d arrived", sent, arrived)
			case sent-arrived <= allowance || r.uncounted:
				return nil
			case time.Since(waiting) > timeout:
				return fmt.Errorf("only %d of %d packets arrived within %s", arrived, sent, timeout)
			}
			_, _, _ = unix.Syscall(unix.SYS_SCHED_YIELD, 0, 0, 0) // It cannot fail.
		}
	}

	size := r.shape.size - datagramHeaders
	batch := bytes.Repeat(payload(size, lane, client, 0), batchSize)
	start := time.Now()
	for sent < flowCount {
		count := min(batchSize, flowCount-sent)
		if err := r.senders[lane].write(batch[:count*size]); err != nil {
			return 0, err
		}
		sent += count
		if err := awaitArrivals(maxInFlight); err != nil {
			return 0, err
		}
	}
	err := awaitArrivals(0)
	elapsed := time.Since(start)
	// Recorded frames are left to verify, which can say what is wrong with one.
	if err == nil && now.Wrong != before.Wrong && r.settings.Recording == 0 {
		err = fmt.Errorf("%d of %d packets went elsewhere than their flow's first", now.Wrong-before.Wrong, sent)
	}
	return float64(elapsed.Nanoseconds()) / flowCount, err
}

// turn is the rig as a load.
func (r *rig) turn() (float64, error) { return medianPass(r.pass) }

func (r *rig) pass() (float64, error) { return r.send(0, r.nextClient()) }

func (r *rig) nextClient() int { return int(r.passes.Add(1)) % r.clients }

// medianPass leaves out a first pass, which refills the caches that another contender emptied.
func medianPass(pass load) (cost float64, err error) {
	costs := make([]float64, 1+timedPasses)
	for i := range costs {
		if costs[i], err = pass(); err != nil {
			return 0, err
		}
	}
	return quantile(costs[1:], 0.5), nil
}

// record returns the frame of each of a client's flows, as the sink saw it. Later packets are held to these.
func (r *rig) record(t lab.T, client int) [][]byte {
	r.settings.Recording = 1
	r.apply(t)
	lab.Eventually(t, "every flow to arrive", func() error {
		return onOneCPU(func() error {
			_, err := r.send(0, client)
			return err
		})
	})
	r.settings.Recording = 0
	r.apply(t)

	return r.recorded(t)
}

func (r *rig) recorded(t lab.T) [][]byte {
	samples := make([]rigSample, flowCount)
	lab.Must(t, r.objects.Samples.Get(samples))
	frames := make([][]byte, flowCount)
	for flow := range samples {
		frames[flow] = samples[flow].Frame[:samples[flow].Length]
	}
	return frames
}
