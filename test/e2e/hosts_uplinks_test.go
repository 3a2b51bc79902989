//go:build root && long

package e2e

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"neutrino/agent/inspect"
	"neutrino/agent/local"
	"neutrino/loader"
	"neutrino/test/lab"
)

// uplinkOf returns what `neutrino status` says of one.
func uplinkOf(t *testing.T, host *lab.Node, name string) local.UplinkStatus {
	t.Helper()
	// The status fails while a bond lacks a member.
	report := neutrinoJSON[inspect.Report](t, host, "lenient() { neutrino status $1 || true; }; lenient")
	i := slices.IndexFunc(report.Uplinks, func(uplink local.UplinkStatus) bool { return uplink.Name == name })
	if i < 0 || report.Uplinks[i].Packets == nil {
		t.Fatalf("%s has no uplink %s with counts: %s", host.Name, name, asJSON(report))
	}
	return report.Uplinks[i]
}

// steeredPath is a workload on h2 whose floating IP h1 announces.
type steeredPath struct {
	c      *l2Case
	w      *lab.Workload
	public lab.Call
}

func (c *l2Case) steeredPath() steeredPath {
	network := c.Network("net", "10.0.0.0/24")
	c.Router("router", network)
	w := c.server("w", "h2", network, lab.Groups(c.OpenGroup()))
	path := steeredPath{c, w, lab.UDP(c.FloatingIP(w.ID).Addr, echoPort)}
	c.settle()
	c.lab.Outside().Reach(c.t, path.public)
	return path
}

// inXDP sends datagrams of this size from outside, and says why XDP has not steered each on h1 and stripped it on h2.
func (p steeredPath) inXDP(t *testing.T, edge, tunnel string, size int) error {
	t.Helper()
	const count = 20
	h1, h2 := p.c.lab.Node("h1"), p.w.Host
	steered, stripped := uplinkOf(t, h1, edge).Packets.XDPSteered, uplinkOf(t, h2, tunnel).Packets.XDPStripped
	for range count {
		if _, err := p.c.lab.Outside().Echo(p.public, size); err != nil {
			return err
		}
	}
	steered, stripped = uplinkOf(t, h1, edge).Packets.XDPSteered-steered, uplinkOf(t, h2, tunnel).Packets.XDPStripped-stripped
	if steered != count || stripped != count {
		return fmt.Errorf("of %d packets XDP has steered %d and stripped %d", count, steered, stripped)
	}
	return nil
}

func TestCoreJumboFramesStayInXDP(t *testing.T) {
	t.Parallel()
	s := newL2Lab(t, lab.Options{Hosts: 2, NoExternal: []string{"h2"}, UnderlayMTU: 9000, ServerFlags: []string{"--physical-mtu", "9000"}})
	h1, outside := s.lab.Node("h1"), s.lab.Outside()
	for node, link := range map[*lab.Node]string{h1: "ext0", outside: "eth0"} {
		iproute(t, node, "link set", link, "mtu 9000")
		iproute(t, s.lab.Fabric(), "link set", node.FabricPort(link), "mtu 9000")
	}
	s.run("steered and stripped", func(t *testing.T, c *l2Case) {
		path := c.steeredPath()
		// Linux redirects such frames only since it can say what a driver takes. Before that TC steers them.
		_, early := netlink.GenlFamilyGet("netdev")
		if err := path.inXDP(t, "ext0", "ul0", 8000); (err != nil) != (early != nil) || err != nil && !strings.HasSuffix(err.Error(), "steered 0 and stripped 20") {
			t.Errorf("got %v", err)
		}
		outside.MustEcho(t, lab.TCP(path.public.To.Addr(), echoPort), megabyte)
		wantWords(t, h1.Run(t, "neutrino", "status"), "packets: XDP steered ")
	})
}

func TestCoreTunnelledTCPIsMergedInOrder(t *testing.T) {
	t.Parallel()
	for _, options := range []lab.Options{{Hook: "tc"}, {Hook: "tc", TunnelType: "geneve", IPv6Underlay: true}, {Hook: "xdp"}} {
		options.Hosts = 2
		newL2Lab(t, options).run(options.Hook+options.TunnelType, func(t *testing.T, c *l2Case) {
			ends := c.tunnelEnds()
			// As on any NIC.
			lab.Must(t, ends.b.Host.SetFeatures("ul0", map[string]bool{"rx-gro": true}))
			link := ends.b.Capture(t, "eth0")
			for _, call := range []lab.Call{lab.TCP(ends.b.V4(), echoPort), lab.TCP(ends.b.V6(), echoPort)} {
				link.Reset()
				ends.a.MustEcho(t, call, 2*megabyte)
				merged := 0
				for _, frame := range link.Frames(func(f lab.Frame) bool { return !f.Outgoing && len(f.Data()) > 4*ends.network.MTU }) {
					merged += len(frame.Data())
				}
				if merged < megabyte {
					t.Errorf("%s: only %d bytes arrived in merged packets", call, merged)
				}
			}
			ends.checkSegmentsKeepTheirOrder(t, link)
			ends.checkGuestGetsMerged(t, c)
		})
	}
}

func TestTheTunnelSocketGivesWay(t *testing.T) {
	t.Parallel()
	s := newL2Lab(t, lab.Options{Hosts: 2, Hook: "tc"})
	h2 := s.lab.Node("h2")
	awaitSocket := func(want bool) {
		t.Helper()
		lab.Eventually(t, fmt.Sprint("the socket to be open: ", want), func() error {
			if links := iproute(t, h2, "link show"); strings.Contains(links, "nt-socket") != (want && new(loader.Dataplane).CanUnmarkTunnels()) {
				return errors.New(links)
			}
			return nil
		})
	}
	awaitSocket(true)
	iproute(t, h2, "link add theirs up type vxlan id 7 dstport 4789")
	iproute(t, h2, "link del theirs")
	h2.Run(t, "sh", "-ec", "ovs-vsctl add-br other -- set Bridge other datapath_type=netdev -- add-port other far -- "+
		"set Interface far type=vxlan options:local_ip=10.99.0.112 options:remote_ip=10.99.0.77")
	awaitSocket(false)
	s.run("TCP is merged while another holds the port", func(t *testing.T, c *l2Case) {
		h2.Serve(t, 4789)
		h2.Run(t, "ovs-vsctl", "del-br", "other")
		ends := c.tunnelEnds()
		h2.Run(t, "ethtool", "-K", "nt-merge-far", "gro", "off")
		h2.Resync(t)
		ends.checkGuestGetsMerged(t, c)
		wantWords(t, h2.Run(t, "neutrino", "status"), "TCP merged by  nt-merge")

		lab.Must(t, c.lab.Stop("h2/agent"))
		iproute(t, h2, "link set nt-merge down")
		ends.a.MustEcho(t, lab.TCP(ends.b.V4(), echoPort), megabyte)
		lab.Must(t, c.lab.Start(t.Context(), "h2/agent"))
	})
	h2.Resync(t)
	awaitSocket(true)
}

// checkGuestGetsMerged has b's host deliver to a tap with a guest's offloads.
func (e tunnelEnds) checkGuestGetsMerged(t *testing.T, c *l2Case) {
	const virtioHeader, segments, segmentSize = 10, 20, 1000
	c.expectPortsInTransit()
	port := c.Port(e.network)
	e.b.Host.Run(t, "neutrino", "plug", port.ID, "--tap", "guest")
	tap := &netlink.Tuntap{LinkAttrs: netlink.LinkAttrs{Name: "guest"}, Mode: netlink.TUNTAP_MODE_TAP, Flags: netlink.TUNTAP_NO_PI | netlink.TUNTAP_VNET_HDR, Queues: 1}
	lab.Must(t, e.b.Host.Do(func() error { return netlink.LinkAdd(tap) }))
	defer tap.Fds[0].Close()
	guest := int(tap.Fds[0].Fd())
	lab.Must(t, errors.Join(unix.IoctlSetInt(guest, unix.TUNSETOFFLOAD, unix.TUN_F_CSUM|unix.TUN_F_TSO4), unix.SetNonblock(guest, true)))
	c.settle()
	// A veth would pass on the sender's note that a segment with an unfinished checksum is tunnelled. No wire does.
	lab.Must(t, e.a.Host.SetFeatures("ul0", map[string]bool{"tx-checksum-ip-generic": false}))

	// The sender is a packet socket that takes a virtio header too, since no guest is there to open a connection.
	from, to := endpointOf(e.a.Port), endpointOf(port)
	frame := ipFrame(t, 0, from, to, layers.IPProtocolTCP, &layers.TCP{SrcPort: 4000, DstPort: 80, ACK: true}, gopacket.Payload(make([]byte, segments*segmentSize)))
	const tcpAt, checksumAt = 14 + 20, 16
	pseudo := slices.Concat(from.ip.AsSlice(), to.ip.AsSlice(), []byte{0, 6}, binary.BigEndian.AppendUint16(nil, uint16(len(frame)-tcpAt)))
	binary.BigEndian.PutUint16(frame[tcpAt+checksumAt:], ^gopacket.FoldChecksum(gopacket.ComputeChecksum(pseudo, 0)))
	header, _ := binary.Append([]byte{unix.VIRTIO_NET_HDR_F_NEEDS_CSUM, unix.VIRTIO_NET_HDR_GSO_TCPV4}, binary.NativeEndian, []uint16{tcpAt + 20, segmentSize, tcpAt, checksumAt})
	link, err := e.a.Link("eth0")
	lab.Must(t, err)
	socket, err := lab.Inside(e.a.Node, func() (int, error) { return unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0) })
	lab.Must(t, errors.Join(err, unix.SetsockoptInt(socket, unix.SOL_PACKET, unix.PACKET_VNET_HDR, 1)))
	defer unix.Close(socket)
	buffer := make([]byte, 1<<16)
	lab.Eventually(t, "a merged packet at the tap", func() error {
		lab.Must(t, unix.Sendto(socket, append(header, frame...), 0, &unix.SockaddrLinklayer{Ifindex: link.Index}))
		longest := 0
		for size := 0; size >= 0; size, _ = unix.Read(guest, buffer) {
			longest = max(longest, size-virtioHeader)
		}
		return atLeast(longest, 4*segmentSize)
	})
}

// checkSegmentsKeepTheirOrder sends one packet that its device cuts into segments, the last of them short and pushed.
func (e tunnelEnds) checkSegmentsKeepTheirOrder(t *testing.T, link *lab.Capture) {
	conn := holdOpen(t, e.a.Node, lab.TCP(e.b.V4(), echoPort))
	for range 20 {
		link.Reset()
		_, err := conn.Echo(5 * e.network.MTU / 2)
		lab.Must(t, err)
		var sequence []uint32
		for _, frame := range link.Frames(func(f lab.Frame) bool { return !f.Outgoing }) {
			if tcp := lab.Layer[*layers.TCP](frame); tcp != nil && len(tcp.Payload) > 0 && !slices.Contains(sequence, tcp.Seq) {
				sequence = append(sequence, tcp.Seq)
			}
		}
		if !slices.IsSortedFunc(sequence, func(a, b uint32) int { return int(int32(a - b)) }) {
			t.Fatalf("the segments arrived as %v", sequence)
		}
	}
}

// A veth passes on what its sender's kernel has concluded, as a NIC's driver passes on the hardware's verdict.
func TestADriversVerdictOnTheOuterChecksumHidesNoDamage(t *testing.T) {
	t.Parallel()
	for _, hook := range []string{"xdp", "tc"} {
		newL2Lab(t, lab.Options{Hosts: 2, Hook: hook}).run(hook, func(t *testing.T, c *l2Case) {
			ends := c.tunnelEnds()
			h1, h2 := ends.a.Host, ends.b.Host
			socket, err := lab.Inside(ends.b.Node, func() (net.PacketConn, error) { return net.ListenPacket("udp4", ":5000") })
			lab.Must(t, err)
			defer socket.Close()
			// GRO checks the outer checksum, if it may merge the packet for forwarding.
			lab.Must(t, c.lab.Fabric().SetFeatures(h1.FabricPort("ul0"), map[string]bool{"rx-gro": true, "rx-udp-gro-forwarding": true}))
			end := func(host *lab.Node) endpoint {
				attrs, err := host.Link("ul0")
				lab.Must(t, err)
				return endpoint{[6]byte(attrs.HardwareAddr), host.TunnelAddr(), 4789}
			}
			wire := h1.Capture(t, "ul0")
			for _, text := range []string{"damaged", "intact"} {
				inner := textFrame(t, 0, endpointOf(ends.a.Port), endpoint{ends.b.MAC, ends.b.V4(), 5000}, text)
				if i := strings.Index(string(inner), "damaged"); i >= 0 {
					inner[i] = 'D'
				}
				header := lab.Serialize(t, &layers.VXLAN{ValidIDFlag: true, VNI: c.SegmentationID(ends.network)})
				wire.Inject(textFrame(t, 0, end(h1), end(h2), string(header)+string(inner)))
			}
			received := make([]byte, 100)
			lab.Must(t, socket.SetReadDeadline(time.Now().Add(lab.Patience())))
			size, _, err := socket.ReadFrom(received)
			if lab.Must(t, err); string(received[:size]) != "intact" {
				t.Errorf("the workload has accepted %q", received[:size])
			}
		})
	}
}

func TestCoreTheDriversReasonForRefusingXDPIsShown(t *testing.T) {
	t.Parallel()
	flags := []string{"--bridge-mappings", "odd:br-odd", "--physical-interfaces", "odd:odd"}
	l := newLab(t, lab.Options{Hosts: 1, Bare: true, NoExternal: []string{"h1"}, AgentFlags: flags})
	h1 := l.Node("h1")
	iproute(t, h1, "link add odd up numrxqueues 1 type veth peer name far numtxqueues 2")
	h1.Run(t, "ethtool", "-L", "far", "tx", "2")
	for _, unit := range []string{"server", "h1/ovs", "h1/agent"} {
		lab.Must(t, l.Start(t.Context(), unit))
	}
	if uplink := uplinkOf(t, h1, "odd"); uplink.Hook == loader.HookXDP || !strings.Contains(uplink.WhyNotXDP, "number of rx queues") {
		t.Errorf("the uplink is %+v", uplink)
	}
}
