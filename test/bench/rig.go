package main

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"syscall"
	"time"

	"github.com/cilium/ebpf"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"neutrino/control/model"
	"neutrino/test/lab"
)

//go:generate go tool bpf2go -cc clang-19 -strip llvm-strip-19 -target bpfel -go-package main rig bpf/rig.c -- -I/usr/include/x86_64-linux-gnu -I/usr/include/aarch64-linux-gnu -Wall -Werror

// These agree with bpf/rig.c.
const (
	flowCount   = 10_000
	payloadSize = 18
)

const (
	// batchSize datagrams go in one call, so that the host gets batches as from a NIC.
	batchSize = 64
	// maxInFlight keeps a veth's ring of 256 from overflowing when softirqs are deferred.
	maxInFlight     = 2 * batchSize
	firstClientPort = 20_000
	lossTimeout     = time.Second
)

// clients is the range that is set aside for benchmarks. Nothing in a lab answers from it.
var (
	clients     = netip.MustParsePrefix("198.18.0.0/15")
	firstClient = clients.Addr().Next()
)

// destination is an address and port on the public network, and the MAC that answers for it.
type destination struct {
	netip.AddrPort
	mac model.MAC
}

// rig sends small UDP packets into one of a lab's links, and counts them where they come out:
//
//	sender ─veth─ wire (XDP) ─veth─ host under test ─veth─ sink
type rig struct {
	lab      *lab.Lab
	objects  rigObjects
	settings rigSettings
	socket   *net.UDPConn
	// destinations are taken in turn by the flows.
	destinations []destination
}

// newRig aims a rig at a node's link. It still needs a sink.
func newRig(t lab.T, l *lab.Lab, node *lab.Node, link string, destinations []destination) *rig {
	r := &rig{lab: l, destinations: destinations}
	lab.Must(t, loadRigObjects(&r.objects, nil))
	t.Cleanup(func() { r.objects.Close() })

	targets := make([]rigTarget, flowCount)
	for flow := range targets {
		to := r.destination(flow)
		targets[flow] = rigTarget{Address: number(to.Addr()), Port: to.Port(), Mac: to.mac}
	}
	lab.Must(t, r.objects.Targets.Set(targets))
	out, err := l.Fabric().Link(node.FabricPort(link))
	lab.Must(t, err)
	r.settings = rigSettings{
		OutIfindex:   uint32(out.Index),
		FirstAddress: number(firstClient),
		FirstPort:    firstClientPort,
		SourceMac:    linkMAC(t, l.Outside(), "eth0"),
	}
	r.apply(t)
	r.openSender(t)
	return r
}

func (r *rig) destination(flow int) destination { return r.destinations[flow%len(r.destinations)] }

func (r *rig) apply(t lab.T) { lab.Must(t, r.objects.Settings.Set(r.settings)) }

func number(address netip.Addr) uint32 { return binary.BigEndian.Uint32(address.AsSlice()) }

func linkMAC(t lab.T, node *lab.Node, link string) model.MAC {
	attrs, err := node.Link(link)
	lab.Must(t, err)
	return model.MAC(attrs.HardwareAddr)
}

func (r *rig) openSender(t lab.T) {
	sender, err := r.lab.AddNode("sender")
	lab.Must(t, err)
	lab.Must(t, sender.Connect("eth0", lab.Unbridged, netip.MustParsePrefix("192.0.2.1/24")))
	sender.Run(t, "ip", "neighbour", "add", "192.0.2.2", "lladdr", "02:00:00:00:00:02", "dev", "eth0")
	attachXDP(t, r.lab.Fabric(), sender.FabricPort("eth0"), r.objects.Wire)

	dialer := net.Dialer{Control: func(_, _ string, socket syscall.RawConn) (err error) {
		failed := socket.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.SOL_UDP, unix.UDP_SEGMENT, payloadSize) })
		return errors.Join(failed, err)
	}}
	conn, err := lab.Inside(sender, func() (net.Conn, error) { return dialer.Dial("udp", "192.0.2.2:9") })
	lab.Must(t, err)
	t.Cleanup(func() { conn.Close() })
	r.socket = conn.(*net.UDPConn)
}

func attachXDP(t lab.T, node *lab.Node, name string, program *ebpf.Program) {
	lab.Must(t, node.Do(func() error {
		link, err := netlink.LinkByName(name)
		if err != nil {
			return err
		}
		return netlink.LinkSetXdpFdWithFlags(link, program.FD(), unix.XDP_FLAGS_DRV_MODE)
	}))
}

// sinkOnWire counts the packets as they leave a node's link.
func (r *rig) sinkOnWire(t lab.T, node *lab.Node, link string) {
	attachXDP(t, r.lab.Fabric(), node.FabricPort(link), r.objects.WireSink)
}

// sinkInWorkload counts the packets as they reach a workload's eth0.
func (r *rig) sinkInWorkload(t lab.T, workload *lab.Node) {
	link, err := workload.Link("eth0")
	lab.Must(t, err)
	lab.Must(t, workload.Do(func() error {
		clsact := netlink.QdiscAttrs{LinkIndex: link.Index, Parent: netlink.HANDLE_CLSACT, Handle: netlink.MakeHandle(0xffff, 0)}
		if err := netlink.QdiscAdd(&netlink.Clsact{QdiscAttrs: clsact}); err != nil {
			return err
		}
		return netlink.FilterAdd(&netlink.BpfFilter{
			FilterAttrs:  netlink.FilterAttrs{LinkIndex: link.Index, Parent: netlink.HANDLE_MIN_INGRESS, Protocol: unix.ETH_P_ALL},
			Fd:           r.objects.PortSink.FD(),
			DirectAction: true,
		})
	}))
}

// send sends at least count packets, and returns the nanoseconds that each took. It fails
// unless every one arrives, and arrives as its flow's recorded packet did.
func (r *rig) send(count int) (float64, error) {
	var before, now rigArrivals
	if err := r.objects.Arrivals.Get(&before); err != nil {
		return 0, err
	}
	var sent uint64
	awaitArrivals := func(allowance uint64) error {
		for waiting := time.Now(); ; {
			if err := r.objects.Arrivals.Get(&now); err != nil {
				return err
			}
			arrived := now.Right + now.Wrong - before.Right - before.Wrong
			switch {
			case arrived > sent:
				return fmt.Errorf("%d packets were sent, but %d arrived", sent, arrived)
			case sent-arrived <= allowance:
				return nil
			case time.Since(waiting) > lossTimeout:
				return fmt.Errorf("only %d of %d packets arrived", arrived, sent)
			}
			_, _, _ = unix.Syscall(unix.SYS_SCHED_YIELD, 0, 0, 0) // It cannot fail.
		}
	}

	batch := make([]byte, batchSize*payloadSize)
	start := time.Now()
	for sent < uint64(count) {
		if _, err := r.socket.Write(batch); err != nil {
			return 0, err
		}
		sent += batchSize
		if err := awaitArrivals(maxInFlight); err != nil {
			return 0, err
		}
	}
	err := awaitArrivals(0)
	elapsed := time.Since(start)
	if err == nil && now.Wrong != before.Wrong {
		err = fmt.Errorf("%d of %d packets went elsewhere than their flow's first", now.Wrong-before.Wrong, sent)
	}
	return float64(elapsed.Nanoseconds()) / float64(sent), err
}

// record waits until a whole pass arrives, and returns each flow's frame as the sink saw it.
// Later packets are held to these.
func (r *rig) record(t lab.T) [][]byte {
	r.settings.Recording = 1
	r.apply(t)
	lab.Eventually(t, "every flow to arrive", func() error {
		return onOneCPU(func() error {
			_, err := r.send(flowCount)
			return err
		})
	})
	r.settings.Recording = 0
	r.apply(t)

	samples := make([]rigSample, flowCount)
	lab.Must(t, r.objects.Samples.Get(samples))
	frames := make([][]byte, flowCount)
	for flow := range samples {
		frames[flow] = samples[flow].Frame[:samples[flow].Length]
	}
	return frames
}
