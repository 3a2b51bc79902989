package trace

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"neutrino/agent/hostnet"
	"neutrino/agent/inspect"
	"neutrino/control/model"
	"neutrino/loader"
)

// Outside is the Request.From of a packet from a physical network.
const Outside = "outside"

// Request describes a packet as the command's flags do. What is left empty is assumed.
type Request struct {
	// From is a port's id, name or address, or Outside.
	From string `json:"from,omitempty"`
	// To is an address, or the name of a port or a load balancer, with or without a port number.
	To string `json:"to,omitempty"`
	// Source is an address, a port number after a colon, or both.
	Source   string `json:"source,omitempty"`
	Protocol string `json:"protocol,omitempty"`
	// Network and Via are the physical network and the next hop, where they cannot be guessed.
	Network string `json:"network,omitempty"`
	Via     string `json:"via,omitempty"`
	Size    int    `json:"size,omitempty"`
	TTL     int    `json:"ttl,omitempty"`
	// Established makes a TCP packet an acknowledgement instead of a SYN.
	Established bool `json:"established,omitempty"`
	// Resume is what another host's trace printed. It stands for all the rest.
	Resume string `json:"resume,omitempty"`
}

const (
	// defaultSourcePort is above Linux's ephemeral range, and so seldom meets an open flow.
	defaultSourcePort = 61000
	defaultTTL        = 64
	ethernetHeader    = 14
	// maxSize leaves room for a tunnel around the packet.
	maxSize = loader.MaxDryRunFrame - 1000
)

// packet is a Request with nothing left to guess.
type packet struct {
	protocol            string
	source, destination netip.AddrPort
	via                 netip.Addr
	size, ttl           int
	established         bool
	// floating means that the destination was named, and its floating IP was taken.
	floating bool
	// named is the destination's port, if it was named.
	named *model.Port
}

// parse leaves the source's address unset unless the request has one.
func parse(d *inspect.Directory, request Request) (p packet, err error) {
	p = packet{protocol: strings.ToLower(request.Protocol), size: request.Size, ttl: cmp.Or(request.TTL, defaultTTL), established: request.Established}
	sourceText, sourcePort, err := inspect.SplitEnd(request.Source)
	var source netip.Addr
	if err == nil && sourceText != "" {
		source, err = parseAddress(sourceText)
	}
	if err != nil {
		return p, fmt.Errorf("--source: %w", err)
	}
	p.source = netip.AddrPortFrom(source, cmp.Or(sourcePort, defaultSourcePort))
	sender, _ := d.FindPort(request.From) // The walk reports one that is unknown.
	if p.destination, p.named, err = parseDestination(d, request.To, source.Is6(), sender); err != nil {
		return p, fmt.Errorf("--to: %w", err)
	}
	// With --via, the sender has a route to the fixed address.
	if p.named != nil && request.From == Outside && request.Via == "" && !source.Is6() {
		if public := floatingIPOf(d, p.named, request.Network); public.IsValid() {
			p.destination, p.floating = netip.AddrPortFrom(public, p.destination.Port()), true
		}
	}
	if request.Via != "" {
		if p.via, err = parseAddress(request.Via); err != nil {
			return p, fmt.Errorf("--via: %w", err)
		}
	}
	if p.protocol == "" {
		if p.protocol = "tcp"; p.destination.Port() == 0 {
			p.protocol = "icmp"
		}
	}
	p.size = cmp.Or(p.size, p.headers())
	return p, p.check()
}

func parseAddress(text string) (netip.Addr, error) {
	address, err := netip.ParseAddr(text)
	if err != nil || address.Zone() != "" {
		return address, fmt.Errorf("%q is not an IP address", text)
	}
	return address.Unmap(), nil
}

// parseDestination takes a named object's first address, of IPv4 unless ipv6 is set. It also returns that object's port.
// Of several, that of the sender's project wins.
func parseDestination(d *inspect.Directory, text string, ipv6 bool, sender *model.Port) (netip.AddrPort, *model.Port, error) {
	name, number, err := inspect.SplitEnd(text)
	if err != nil {
		return netip.AddrPort{}, nil, err
	}
	if address, err := parseAddress(name); err == nil {
		return netip.AddrPortFrom(address, number), nil, nil
	}
	type choice struct {
		id, project string
		address     netip.Addr
		port        *model.Port
	}
	var found []choice
	for _, balancer := range d.Objects().Balancers {
		if name != "" && (balancer.Name == name || balancer.ID == name) {
			found = append(found, choice{balancer.ID, balancer.ProjectID, balancer.VIP, d.Ports.Get(nil, balancer.VIPPortID)})
		}
	}
	for _, port := range d.Objects().Ports {
		if name != "" && (port.Name == name || port.ID == name) && len(port.FixedIPs) > 0 {
			found = append(found, choice{port.ID, port.ProjectID, cmp.Or(port.FixedIPs.First(ipv6), port.FixedIPs[0].Address), port})
		}
	}
	isForeign := func(c choice) bool { return sender == nil || c.project != sender.ProjectID }
	if own := slices.DeleteFunc(slices.Clone(found), isForeign); len(own) > 0 {
		found = own
	}
	if len(found) == 0 {
		return netip.AddrPort{}, nil, fmt.Errorf("%q is no address, and no port or load balancer that this host knows: give an address", name)
	} else if len(found) == 1 {
		return netip.AddrPortFrom(found[0].address, number), found[0].port, nil
	}
	var choices []string
	for _, c := range found {
		choices = append(choices, fmt.Sprintf("%s at %s in project %s", c.id, c.address, c.project))
	}
	return netip.AddrPort{}, nil, fmt.Errorf("%q names several things: give the id of %s", name, strings.Join(choices, ", or "))
}

// floatingIPOf returns the port's first floating IP, on the wanted network if one is named.
func floatingIPOf(d *inspect.Directory, port *model.Port, wanted string) netip.Addr {
	for _, floating := range port.FloatingIPs {
		if wanted == "" || wanted == floating.NetworkID || wanted == inspect.NetworkObject(d.Networks.Get(nil, floating.NetworkID)).Name {
			return floating.Address
		}
	}
	return netip.Addr{}
}

func (p packet) headers() int {
	ip, transport := 20, 8
	if p.destination.Addr().Is6() {
		ip = 40
	}
	if p.protocol == "tcp" {
		transport = 20
	}
	return ip + transport
}

func (p packet) check() error {
	to, from := p.destination.Addr(), p.source.Addr()
	switch {
	case p.protocol != "tcp" && p.protocol != "udp" && p.protocol != "icmp":
		return fmt.Errorf("--protocol: %q is none of tcp, udp and icmp", p.protocol)
	case p.protocol == "icmp" && p.destination.Port() != 0:
		return fmt.Errorf("--to: a ping has no port: write %s", to)
	case p.protocol != "icmp" && p.destination.Port() == 0:
		return fmt.Errorf("--to: %s needs a port: write %s", p.protocol, netip.AddrPortFrom(to, 80))
	case !to.IsGlobalUnicast():
		return fmt.Errorf("--to: %s is not one machine's routable address, and a trace follows nothing else", to)
	case from.IsValid() && from.Is4() != to.Is4():
		return fmt.Errorf("--source: %s and %s are of different IP versions", from, to)
	case p.via.IsValid() && p.via.Is4() != to.Is4():
		return fmt.Errorf("--via: %s and %s are of different IP versions", p.via, to)
	case p.established && p.protocol != "tcp":
		return fmt.Errorf("--established is for tcp: an open %s flow is found by its --source alone", p.protocol)
	case p.size < p.headers() || p.size > maxSize:
		return fmt.Errorf("--size: give from %d to %d bytes, counting the IP header", p.headers(), maxSize)
	case p.ttl < 1 || p.ttl > 255:
		return fmt.Errorf("--ttl: %d is not from 1 to 255", p.ttl)
	default:
		return nil
	}
}

func (p packet) ends() inspect.Ends { return inspect.NewEnds(p.protocol, p.source, p.destination) }

// command is the one that starts the same trace on another host.
func (p packet) request(from, network string) Request {
	r := Request{
		From: from, Network: network, Protocol: p.protocol, Source: p.source.String(), Established: p.established,
		To: inspect.FormatEnd(p.destination.Addr(), p.destination.Port()),
	}
	if p.via.IsValid() {
		r.Via = p.via.String()
	}
	if p.size != p.headers() {
		r.Size = p.size
	}
	if p.ttl != defaultTTL {
		r.TTL = p.ttl
	}
	return r
}

func (r Request) command() string {
	text := "neutrino trace"
	for _, flag := range [][2]string{
		{"resume", r.Resume}, {"from", r.From}, {"network", r.Network}, {"protocol", r.Protocol}, {"source", r.Source}, {"to", r.To},
		{"via", r.Via}, {"size", fmt.Sprint(r.Size)}, {"ttl", fmt.Sprint(r.TTL)},
	} {
		if flag[1] != "" && flag[1] != "0" {
			text += " --" + flag[0] + " " + quoteBrackets(flag[1])
		}
	}
	if r.Established {
		text += " --established"
	}
	return text
}

// quoteBrackets keeps a shell from taking an IPv6 address and port for a pattern.
func quoteBrackets(text string) string {
	if strings.HasPrefix(text, "[") {
		return "'" + text + "'"
	}
	return text
}

func (p packet) frame(from, to model.MAC) ([]byte, error) {
	ip := hostnet.IPHeader{Source: p.source.Addr(), Destination: p.destination.Addr(), HopLimit: uint8(p.ttl), Flags: layers.IPv4DontFragment}
	var stack []gopacket.SerializableLayer
	switch {
	case p.protocol == "tcp":
		ip.Protocol = layers.IPProtocolTCP
		stack = append(stack, &layers.TCP{SrcPort: layers.TCPPort(p.source.Port()), DstPort: layers.TCPPort(p.destination.Port()), SYN: !p.established, ACK: p.established})
	case p.protocol == "udp":
		ip.Protocol = layers.IPProtocolUDP
		stack = append(stack, &layers.UDP{SrcPort: layers.UDPPort(p.source.Port()), DstPort: layers.UDPPort(p.destination.Port())})
	case ip.Destination.Is4():
		ip.Protocol = layers.IPProtocolICMPv4
		stack = append(stack, &layers.ICMPv4{TypeCode: layers.CreateICMPv4TypeCode(layers.ICMPv4TypeEchoRequest, 0), Id: p.source.Port()})
	default:
		ip.Protocol = layers.IPProtocolICMPv6
		stack = append(stack, &layers.ICMPv6{TypeCode: layers.CreateICMPv6TypeCode(layers.ICMPv6TypeEchoRequest, 0)}, &layers.ICMPv6Echo{Identifier: p.source.Port()})
	}
	frame := ip.Frame(from, to, append(stack, gopacket.Payload(make([]byte, p.size-p.headers())))...)
	if frame == nil {
		return nil, fmt.Errorf("no packet can go from %s to %s: give addresses of one family", ip.Source, ip.Destination)
	}
	// A port's device adds no padding.
	return frame[:ethernetHeader+p.size], nil
}
