//go:build root

package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"testing"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"github.com/vishvananda/netlink"

	"neutrino/agent"
	"neutrino/agent/state"
	"neutrino/control/model"
	"neutrino/test/lab"
)

// echoPort is where every workload of an l2Case answers.
const echoPort = 7

var (
	broadcastMAC = model.MAC{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}
	broadcastIP  = netip.MustParseAddr("255.255.255.255")
)

// l2Lab is a lab that several cases share, one after another.
type l2Lab struct {
	t     *testing.T
	lab   *lab.Lab
	cloud *lab.Cloud
	cases int
}

func newL2Lab(t *testing.T, options lab.Options) *l2Lab {
	l := lab.New(t, options)
	return &l2Lab{t: t, lab: l, cloud: l.Cloud(t)}
}

// l2Case is one subtest, with a project of its own.
type l2Case struct {
	*lab.Cloud
	t      *testing.T
	lab    *lab.Lab
	suffix string
}

func (s *l2Lab) run(name string, test func(*testing.T, *l2Case)) {
	s.cases++
	s.t.Run(name, func(t *testing.T) {
		s.lab.ExpectDrops(t)
		suffix := fmt.Sprint(s.cases)
		test(t, &l2Case{Cloud: s.cloud.In(t).Project("case" + suffix), t: t, lab: s.lab, suffix: suffix})
	})
}

// server plugs a workload that answers on echoPort.
func (c *l2Case) server(name, host string, network *lab.Network, extra ...lab.Fields) *lab.Workload {
	c.t.Helper()
	w := c.Workload(name+c.suffix, host, network, extra...)
	c.silenceAtEnd(w.Node)
	w.Serve(c.t, echoPort)
	return w
}

// silenceAtEnd keeps a node's retransmissions from being blamed on a later case.
func (c *l2Case) silenceAtEnd(node *lab.Node) {
	c.t.Cleanup(func() {
		// The case may have removed the device.
		_ = node.Do(func() error { return netlink.LinkSetDown(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: "eth0"}}) })
	})
}

// machine adds a plain Linux node with a link, named eth0, to a segment of the fabric.
func (c *l2Case) machine(name string, segment lab.Segment, addresses ...netip.Prefix) *lab.Node {
	c.t.Helper()
	node, err := c.lab.AddNode(name + c.suffix)
	lab.Must(c.t, err)
	lab.Must(c.t, node.Connect("eth0", segment, addresses...))
	c.silenceAtEnd(node)
	return node
}

// settle returns when every host has applied all changes so far, and knows the way to its peers.
func (c *l2Case) settle() {
	c.t.Helper()
	c.lab.Resync(c.t)
	for _, host := range c.lab.Hosts() {
		// Open vSwitch brings its cache into line with new flows in its own time.
		host.Run(c.t, "ovs-appctl", "revalidator/purge")
		lab.Eventually(c.t, host.Name+" to reach its peers", func() error {
			for _, failure := range agentStatus(c.t, host).Failing {
				if failure.Kind == state.KindNextHop {
					return errors.New(failure.Problem)
				}
			}
			return nil
		})
	}
}

// expectPortsInTransit allows the drops of a port that comes, goes or moves while frames are sent.
// Its device, the maps and the switch change one after another, and each host hears at its own moment.
func (c *l2Case) expectPortsInTransit() {
	c.t.Helper()
	c.lab.ExpectDrops(c.t, "unknown_port", "unknown_vlan", "unknown_vni", "not_on_this_host")
}

func agentStatus(t *testing.T, host *lab.Node) (status agent.Status) {
	t.Helper()
	body, err := host.Agent(t.Context(), "GET", "/v1/status")
	lab.Must(t, err)
	lab.Must(t, json.Unmarshal(body, &status))
	return status
}

// denied shows that a call fails because the server's groups refuse it.
func (c *l2Case) denied(from, to *lab.Workload, call lab.Call) {
	c.t.Helper()
	to.Host.AwaitDrop(c.t, "ingress_denied", func() { from.Blocked(c.t, call) })
}

// party is one end of a hand-made frame.
type party struct {
	mac  model.MAC
	ip   netip.Addr
	port uint16
}

// discardPort has no listener.
const discardPort = 9

func partyOf(port *lab.Port) party { return party{port.MAC, port.V4(), discardPort} }

var wholeLink = party{broadcastMAC, broadcastIP, discardPort}

// ipFrame builds a frame around an IP payload. A vlan of 0 means untagged.
func ipFrame(t *testing.T, vlan uint16, from, to party, protocol layers.IPProtocol, payload ...gopacket.SerializableLayer) []byte {
	t.Helper()
	const onLink = 255
	kind := layers.EthernetTypeIPv6
	var ip gopacket.SerializableLayer = &layers.IPv6{
		Version: 6, HopLimit: onLink, NextHeader: protocol, SrcIP: from.ip.AsSlice(), DstIP: to.ip.AsSlice(),
	}
	if from.ip.Is4() {
		kind = layers.EthernetTypeIPv4
		ip = &layers.IPv4{Version: 4, TTL: onLink, Protocol: protocol, SrcIP: from.ip.AsSlice(), DstIP: to.ip.AsSlice()}
	}
	return etherFrame(t, vlan, from, to, kind, append([]gopacket.SerializableLayer{ip}, payload...)...)
}

func etherFrame(t *testing.T, vlan uint16, from, to party, kind layers.EthernetType, payload ...gopacket.SerializableLayer) []byte {
	t.Helper()
	ethernet := &layers.Ethernet{SrcMAC: from.mac[:], DstMAC: to.mac[:], EthernetType: kind}
	stack := []gopacket.SerializableLayer{ethernet}
	if vlan != 0 {
		ethernet.EthernetType = layers.EthernetTypeDot1Q
		stack = append(stack, &layers.Dot1Q{VLANIdentifier: vlan, Type: kind})
	}
	return lab.Serialize(t, append(stack, payload...)...)
}

func textFrame(t *testing.T, vlan uint16, from, to party, text string) []byte {
	t.Helper()
	udp := &layers.UDP{SrcPort: layers.UDPPort(from.port), DstPort: layers.UDPPort(to.port)}
	return ipFrame(t, vlan, from, to, layers.IPProtocolUDP, udp, gopacket.Payload(text))
}

// arpFrame asks everyone for an address, with text as its padding.
func arpFrame(t *testing.T, vlan uint16, from party, wanted netip.Addr, text string) []byte {
	t.Helper()
	return etherFrame(t, vlan, from, wholeLink, layers.EthernetTypeARP, &layers.ARP{
		AddrType: layers.LinkTypeEthernet, Protocol: layers.EthernetTypeIPv4, Operation: layers.ARPRequest,
		SourceHwAddress: from.mac[:], SourceProtAddress: from.ip.AsSlice(),
		DstHwAddress: make(net.HardwareAddr, len(from.mac)), DstProtAddress: wanted.AsSlice(),
	}, gopacket.Payload(text))
}

// arriving matches the frames with text that a device received.
func arriving(text string) func(lab.Frame) bool {
	return func(frame lab.Frame) bool { return !frame.Outgoing && containing(text)(frame) }
}

// heardNone proves something only after a later frame has been seen to take the same path.
func heardNone(t *testing.T, who string, capture *lab.Capture, match func(lab.Frame) bool) {
	t.Helper()
	if frames := capture.Frames(match); len(frames) > 0 {
		t.Errorf("%s heard %d frames that were not for it, such as %v", who, len(frames), frames[0])
	}
}

func runIP(t *testing.T, node *lab.Node, command string) string {
	t.Helper()
	return node.Run(t, append([]string{"ip"}, strings.Fields(command)...)...)
}

var withoutPortSecurity = lab.Fields{"port_security_enabled": false}
