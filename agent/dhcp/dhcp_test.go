package dhcp

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/insomniacslk/dhcp/dhcpv6"
	"github.com/insomniacslk/dhcp/iana"
	"github.com/mdlayher/ndp"

	"neutrino/agent/hostnet"
	"neutrino/control/model"
)

var (
	addr, prefix           = netip.MustParseAddr, netip.MustParsePrefix
	workloadMAC, routerMAC = model.MAC{0xfa, 0x16, 0x3e, 0, 0, 5}, model.MAC{0xfa, 0x16, 0x3e, 0, 0, 1}
)

func newWorkload(raMode, addressMode string) workload {
	return workload{
		port: model.Port{MAC: workloadMAC, FixedIPs: []model.FixedIP{
			{SubnetID: "v4", Address: addr("10.0.0.5")}, {SubnetID: "v4", Address: addr("10.0.0.6")}, {SubnetID: "v6", Address: addr("fd00::5")},
		}},
		network: model.Network{MTU: 1450, Subnets: []model.Subnet{
			{
				ID: "v4", CIDR: prefix("10.0.0.0/24"), GatewayIP: addr("10.0.0.1"), EnableDHCP: true, DNSNameservers: []netip.Addr{addr("10.0.0.53")},
				HostRoutes: []model.Route{{Destination: prefix("10.9.0.0/16"), NextHop: addr("10.0.0.9")}},
			},
			{
				ID: "v6", CIDR: prefix("fd00::/64"), GatewayIP: addr("fd00::1"), EnableDHCP: true, DNSNameservers: []netip.Addr{addr("fd00::53")},
				IPv6RAMode: raMode, IPv6AddressMode: addressMode,
			},
		}},
		routers: Routers{addr("10.0.0.1"): routerMAC, addr("fd00::1"): routerMAC},
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func frameV4(kind dhcpv4.MessageType, modifiers ...dhcpv4.Modifier) []byte {
	request := must(dhcpv4.New(append([]dhcpv4.Modifier{dhcpv4.WithHwAddr(workloadMAC[:]), dhcpv4.WithMessageType(kind)}, modifiers...)...))
	return udpFrame(station{workloadMAC, addr("0.0.0.0"), 68}, station{everyone.mac, everyone.address, 67}, request.ToBytes())[0]
}

func frameV6(kind dhcpv6.MessageType, options ...dhcpv6.Option) []byte {
	request := &dhcpv6.Message{MessageType: kind}
	request.Options.Options = options
	request.AddOption(dhcpv6.OptClientID(&dhcpv6.DUIDLL{HWType: iana.HWTypeEthernet, LinkLayerAddr: workloadMAC[:]}))
	return udpFrame(station{workloadMAC, hostnet.LinkLocal(workloadMAC), 546}, station{allNodes.mac, addr("ff02::1:2"), 547}, request.ToBytes())[0]
}

func solicitation() []byte {
	return icmpFrame(station{mac: workloadMAC, address: addr("::")}, allNodes, must(ndp.MarshalMessage(&ndp.RouterSolicitation{})))[0]
}

// ask returns the one answer's destination and UDP payload, or nothing.
func (w workload) ask(t *testing.T, frame []byte) (string, []byte) {
	t.Helper()
	replies := Reply(frame, w.port, w.network, w.routers)
	if len(replies) == 0 {
		return "", nil
	}
	packet := gopacket.NewPacket(replies[0], layers.LayerTypeEthernet, gopacket.Default)
	if size := len(replies[0]) - 14; len(replies) > 1 || size > w.network.MTU {
		t.Fatalf("%d replies, the first of %d bytes", len(replies), size)
	}
	return packet.NetworkLayer().NetworkFlow().Dst().String(), packet.TransportLayer().LayerPayload()
}

func TestV4Exchanges(t *testing.T) {
	asking := func(ip string) dhcpv4.Modifier {
		return dhcpv4.WithOption(dhcpv4.OptRequestedIPAddress(net.ParseIP(ip)))
	}
	holding := func(ip string) dhcpv4.Modifier { return dhcpv4.WithClientIP(net.ParseIP(ip)) }
	const discover, request = dhcpv4.MessageTypeDiscover, dhcpv4.MessageTypeRequest
	for name, test := range map[string]struct {
		frame []byte
		want  string
	}{
		"discover":        {frameV4(discover, asking("10.0.0.99")), "OFFER 10.0.0.5 for 24h0m0s to 10.0.0.5"},
		"broadcast":       {frameV4(discover, dhcpv4.WithBroadcast(true)), "OFFER 10.0.0.5 for 24h0m0s to 255.255.255.255"},
		"second address":  {frameV4(request, asking("10.0.0.6")), "ACK 10.0.0.6 for 24h0m0s to 10.0.0.6"},
		"renewal":         {frameV4(request, holding("10.0.0.5")), "ACK 10.0.0.5 for 24h0m0s to 10.0.0.5"},
		"old lease":       {frameV4(request, holding("10.0.0.99")), "NAK 0.0.0.0 for 0s to 255.255.255.255"},
		"inform":          {frameV4(dhcpv4.MessageTypeInform, holding("10.0.0.5")), "ACK 0.0.0.0 for 0s to 10.0.0.5"},
		"other server":    {frameV4(request, asking("10.0.0.5"), dhcpv4.WithOption(dhcpv4.OptServerIdentifier(net.IP{10, 0, 0, 7}))), ""},
		"nested workload": {frameV4(discover, dhcpv4.WithHwAddr(routerMAC[:])), ""},
		"relayed":         {frameV4(discover, dhcpv4.WithGatewayIP(net.IP{10, 0, 0, 5})), ""},
		"release":         {frameV4(dhcpv4.MessageTypeRelease, holding("10.0.0.5")), ""},
		"cut short":       {frameV4(discover)[:200], ""},
	} {
		got := ""
		if to, payload := newWorkload("", "").ask(t, test.frame); payload != nil {
			reply := must(dhcpv4.FromBytes(payload))
			got = fmt.Sprintf("%s %s for %s to %s", reply.MessageType(), reply.YourIPAddr, reply.IPAddressLeaseTime(0), to)
		}
		if got != test.want {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}

func TestV4Options(t *testing.T) {
	w := newWorkload("", "")
	check := func(want string) {
		t.Helper()
		_, payload := w.ask(t, frameV4(dhcpv4.MessageTypeDiscover))
		r := must(dhcpv4.FromBytes(payload))
		got := fmt.Sprintln(r.SubnetMask(), r.Router(), r.DNS(), must(dhcpv4.GetUint16(dhcpv4.OptionInterfaceMTU, r.Options)),
			r.ClasslessStaticRoute(), r.ServerIPAddr, r.BootFileName)
		if strings.TrimSpace(got) != want {
			t.Errorf("got  %swant %s", got, want)
		}
	}
	check("ffffff00 [10.0.0.1] [10.0.0.53] 1450 [route to 10.9.0.0/16 via 10.0.0.9 route to 0.0.0.0/0 via 10.0.0.1] 0.0.0.0")

	add := func(name, value string) {
		w.port.DHCPOptions = append(w.port.DHCPOptions, model.DHCPOption{Name: name, Value: value, IPVersion: 4})
	}
	add("router", "")
	add("dns-server", "10.0.0.54")
	add("server-ip-address", "10.0.0.69")
	add("bootfile-name", "pxe.0")
	for _, long := range []string{"wpad", "root-path", "path-prefix", "tftp-server", "domain-name"} {
		add(long, strings.Repeat("x", 255))
	}
	check("ffffff00 [] [10.0.0.54] 1450 [route to 10.9.0.0/16 via 10.0.0.9] 10.0.0.69 pxe.0")

	w = newWorkload("", "")
	w.network.Subnets[0].GatewayIP, w.network.Subnets[0].HostRoutes = addr("192.0.2.1"), nil
	check("ffffff00 [192.0.2.1] [10.0.0.53] 1450 [route to 192.0.2.1/32 via 0.0.0.0 route to 0.0.0.0/0 via 192.0.2.1] 0.0.0.0")

	w.network.Subnets[0].EnableDHCP = false
	if _, payload := w.ask(t, frameV4(dhcpv4.MessageTypeDiscover)); payload != nil {
		t.Error("a subnet without DHCP was served")
	}
}

func TestIPv6Modes(t *testing.T) {
	for _, test := range []struct {
		ra, address string
		noRouter    bool
		want        string
	}{
		{modeSLAAC, modeSLAAC, false, "RA default autonomous"},
		{modeSLAAC, modeSLAAC, true, "RA autonomous"},
		{modeStateless, modeStateless, false, "RA default other autonomous information"},
		{modeStateful, modeStateful, false, "RA default managed other information addresses"},
		{modeStateful, "", false, "RA default managed other"},
		{"", modeSLAAC, false, ""},
		{"", modeStateful, false, "information addresses"},
		{"", "", false, "RA default managed other information addresses"},
		{"", "", true, "information addresses"},
	} {
		w := newWorkload(test.ra, test.address)
		if test.noRouter {
			w.routers = nil
		}
		var got []string
		note := func(word string, holds bool) {
			if holds {
				got = append(got, word)
			}
		}
		for _, frame := range Reply(solicitation(), w.port, w.network, w.routers) {
			ra := must(ndp.ParseMessage(frame[54:])).(*ndp.RouterAdvertisement)
			note("RA", ra.Options[3].(*ndp.RecursiveDNSServer).Servers[0] == addr("fd00::53"))
			note("default", ra.RouterLifetime > 0)
			note("managed", ra.ManagedConfiguration)
			note("other", ra.OtherConfiguration)
			note("autonomous", ra.Options[2].(*ndp.PrefixInformation).AutonomousAddressConfiguration)
		}
		_, information := w.ask(t, frameV6(dhcpv6.MessageTypeInformationRequest))
		_, addresses := w.ask(t, frameV6(dhcpv6.MessageTypeSolicit, &dhcpv6.OptIANA{}))
		note("information", information != nil)
		note("addresses", addresses != nil)
		if strings.Join(got, " ") != test.want {
			t.Errorf("%+v: got %v", test, got)
		}
	}
}

func TestV6Exchanges(t *testing.T) {
	holding := func(ip string) dhcpv6.Option {
		association := &dhcpv6.OptIANA{}
		association.Options.Add(&dhcpv6.OptIAAddress{IPv6Addr: net.ParseIP(ip)})
		return association
	}
	us, other := dhcpv6.OptServerID(serverID), dhcpv6.OptServerID(&dhcpv6.DUIDLL{LinkLayerAddr: routerMAC[:]})
	rapid := &dhcpv6.OptionGeneric{OptionCode: dhcpv6.OptionRapidCommit}
	for _, test := range []struct {
		frame []byte
		want  string
	}{
		{frameV6(dhcpv6.MessageTypeSolicit, &dhcpv6.OptIANA{}), "ADVERTISE [fd00::53] fd00::5 24h0m0s"},
		{frameV6(dhcpv6.MessageTypeSolicit, &dhcpv6.OptIANA{}, rapid), "REPLY [fd00::53] fd00::5 24h0m0s"},
		{frameV6(dhcpv6.MessageTypeRequest, us, holding("fd00::5")), "REPLY [fd00::53] fd00::5 24h0m0s"},
		{frameV6(dhcpv6.MessageTypeRequest, other, holding("fd00::5")), ""},
		{frameV6(dhcpv6.MessageTypeRequest, holding("fd00::5")), ""},
		{frameV6(dhcpv6.MessageTypeRenew, us, holding("fd00::99")), "REPLY [fd00::53] fd00::5 24h0m0s fd00::99 0s"},
		{frameV6(dhcpv6.MessageTypeConfirm, holding("fd00::5")), "REPLY [] Success"},
		{frameV6(dhcpv6.MessageTypeConfirm, holding("fd00::99")), "REPLY [] NotOnLink"},
		{frameV6(dhcpv6.MessageTypeRelease, us, holding("fd00::5")), "REPLY [] Success"},
	} {
		got := ""
		if _, payload := newWorkload(modeStateful, modeStateful).ask(t, test.frame); payload != nil {
			reply := must(dhcpv6.MessageFromBytes(payload))
			got = fmt.Sprint(reply.MessageType, " ", reply.Options.DNS())
			for _, association := range reply.Options.IANA() {
				for _, address := range association.Options.Addresses() {
					got += fmt.Sprint(" ", address.IPv6Addr, " ", address.ValidLifetime)
				}
			}
			if status := reply.Options.Status(); status != nil {
				got += " " + status.StatusCode.String()
			}
		}
		if got != test.want {
			t.Errorf("got %q, want %q", got, test.want)
		}
	}
}

func FuzzReply(f *testing.F) {
	workloads := []workload{newWorkload(modeStateful, modeStateful), newWorkload(modeStateless, modeStateless), newWorkload(modeSLAAC, modeSLAAC), newWorkload("", "")}
	for _, seed := range [][]byte{
		frameV4(dhcpv4.MessageTypeDiscover), frameV4(dhcpv4.MessageTypeRequest, dhcpv4.WithClientIP(net.IP{10, 0, 0, 5})), solicitation(),
		frameV6(dhcpv6.MessageTypeSolicit, &dhcpv6.OptIANA{}, &dhcpv6.OptIAPD{}), frameV6(dhcpv6.MessageTypeRenew, dhcpv6.OptServerID(serverID)),
	} {
		if w := workloads[0]; len(Reply(seed, w.port, w.network, w.routers)) == 0 {
			f.Fatalf("%x gets no answer, and so leads the fuzzer nowhere", seed)
		}
		for mode := range workloads {
			f.Add(seed, uint8(mode))
		}
	}
	f.Fuzz(func(t *testing.T, frame []byte, mode uint8) {
		w := workloads[int(mode)%len(workloads)]
		for _, reply := range Reply(frame, w.port, w.network, w.routers) {
			if to := model.MAC(reply); !slices.Contains([]model.MAC{workloadMAC, everyone.mac, allNodes.mac}, to) {
				t.Errorf("a reply is addressed to %s", to)
			}
			if len(Reply(reply, model.Port{MAC: model.MAC(reply[6:]), FixedIPs: w.port.FixedIPs}, w.network, w.routers)) > 0 {
				t.Error("a reply would itself be answered")
			}
		}
	})
}
