package dhcp

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"maps"
	"net"
	"net/netip"
	"slices"

	"github.com/insomniacslk/dhcp/dhcpv4"

	"neutrino/control/model"
)

var (
	// serverWithoutGateway names the server on a subnet that has no gateway to stand for it.
	serverWithoutGateway = netip.MustParseAddr("169.254.0.67")
	everyone             = station{model.MAC{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}, netip.MustParseAddr("255.255.255.255"), dhcpv4.ClientPort}
)

func (w workload) replyV4(payload []byte) [][]byte {
	request, err := dhcpv4.FromBytes(payload)
	bindings := w.bindings(func(b binding) bool { return b.address.Is4() && b.EnableDHCP })
	if err != nil || len(bindings) == 0 || request.OpCode != dhcpv4.OpcodeBootRequest ||
		!bytes.Equal(request.ClientHWAddr, w.port.MAC[:]) || ipv4From(request.GatewayIPAddr).IsValid() {
		return nil
	}
	w.port.DHCPOptions = model.DHCPOptionsFor(w.port.DHCPOptions,
		request.Options.Has(dhcpv4.OptionEtherboot) || slices.Contains(request.UserClass(), ipxeClass))
	// A workload with several addresses keeps whichever it asks for.
	current := ipv4From(request.ClientIPAddr)
	asked := cmp.Or(ipv4From(request.RequestedIPAddress()), current)
	lease := bindings[max(0, slices.IndexFunc(bindings, func(b binding) bool { return b.address == asked }))]
	server := station{cmp.Or(w.routers[lease.GatewayIP], serverMAC), cmp.Or(lease.GatewayIP, serverWithoutGateway), dhcpv4.ServerPort}
	client := station{w.port.MAC, cmp.Or(current, lease.address), dhcpv4.ClientPort}
	if request.IsBroadcast() && !current.IsValid() {
		client = everyone
	}

	reply := &dhcpv4.DHCPv4{
		OpCode: dhcpv4.OpcodeBootReply, HWType: request.HWType, TransactionID: request.TransactionID, Flags: request.Flags,
		ClientHWAddr: request.ClientHWAddr, ClientIPAddr: request.ClientIPAddr,
		Options: dhcpv4.OptionsFromList(dhcpv4.OptServerIdentifier(server.address.AsSlice()), dhcpv4.OptMessageType(dhcpv4.MessageTypeAck)),
	}
	dhcpv4.WithOptionCopied(request, dhcpv4.OptionClientIdentifier)(reply)
	switch kind, chosen := request.MessageType(), ipv4From(request.ServerIdentifier()); {
	case kind == dhcpv4.MessageTypeDiscover:
		reply.UpdateOption(dhcpv4.OptMessageType(dhcpv4.MessageTypeOffer))
		grant(reply, lease.address)
	case kind == dhcpv4.MessageTypeInform && current.IsValid():
	case kind != dhcpv4.MessageTypeRequest || chosen.IsValid() && chosen != server.address:
		return nil
	case asked == lease.address:
		grant(reply, lease.address)
	default:
		reply.ClientIPAddr = nil
		reply.UpdateOption(dhcpv4.OptMessageType(dhcpv4.MessageTypeNak))
		reply.UpdateOption(dhcpv4.OptMessage("the address is not this port's"))
		return udpFrame(server, everyone, reply.ToBytes())
	}
	w.configureV4(reply, request, lease)
	return udpFrame(server, client, reply.ToBytes())
}

func grant(reply *dhcpv4.DHCPv4, address netip.Addr) {
	reply.YourIPAddr = address.AsSlice()
	reply.UpdateOption(dhcpv4.OptIPAddressLeaseTime(leaseTime))
	reply.UpdateOption(dhcpv4.OptRenewTimeValue(renewTime))
	reply.UpdateOption(dhcpv4.OptRebindingTimeValue(rebindTime))
}

func (w workload) configureV4(reply, request *dhcpv4.DHCPv4, lease binding) {
	code := func(option dhcpv4.OptionCode) uint16 { return uint16(option.Code()) }
	extra := w.extraOptions(4)
	if routers, given := extra[code(dhcpv4.OptionRouter)]; given {
		lease.GatewayIP = ipv4From(routers[:min(len(routers), net.IPv4len)])
	}
	options := map[uint16][]byte{
		code(dhcpv4.OptionSubnetMask):           net.CIDRMask(lease.CIDR.Bits(), 32),
		code(dhcpv4.OptionRouter):               lease.GatewayIP.AsSlice(),
		code(dhcpv4.OptionDomainNameServer):     packAddresses(nameServers(lease)),
		code(dhcpv4.OptionInterfaceMTU):         binary.BigEndian.AppendUint16(nil, uint16(w.network.MTU)),
		code(dhcpv4.OptionClasslessStaticRoute): classlessRoutes(lease).ToBytes(),
	}
	maps.Copy(options, extra)
	reply.ServerIPAddr = options[model.DHCPNextServer]
	delete(options, model.DHCPNextServer)

	// A client may take less than the MTU, but no less than this (RFC 2132, 9.10).
	const ipAndUDP, fixedPart, optionHeader, leastLimit = 28, 241, 2, 576
	limit := w.network.MTU
	if most, err := request.MaxMessageSize(); err == nil {
		limit = min(limit, max(int(most), leastLimit))
	}
	fit(options, limit-ipAndUDP-fixedPart-len(reply.Options.ToBytes()), optionHeader, func(option uint16) need {
		if list := request.GetOneOption(dhcpv4.OptionParameterRequestList); list != nil && !slices.Contains(list, uint8(option)) {
			return needNone
		}
		switch option {
		case code(dhcpv4.OptionSubnetMask), code(dhcpv4.OptionRouter), code(dhcpv4.OptionInterfaceMTU), code(dhcpv4.OptionClasslessStaticRoute):
			return needToRoute
		}
		return needAsked
	})
	for code, data := range options {
		reply.Options[uint8(code)] = data
	}
	// Old boot ROMs read only the header.
	const bootFileField = 128
	if name := reply.BootFileNameOption(); len(name) < bootFileField {
		reply.BootFileName = name
	}
}

// classlessRoutes returns none when the router option says it all. Otherwise it includes
// the default route, because a client that gets these ignores that option.
func classlessRoutes(lease binding) dhcpv4.Routes {
	var routes []model.Route
	if lease.GatewayIP.IsValid() && !lease.CIDR.Contains(lease.GatewayIP) {
		routes = append(routes, model.Route{Destination: netip.PrefixFrom(lease.GatewayIP, 32), NextHop: netip.IPv4Unspecified()})
	} else if len(lease.HostRoutes) == 0 {
		return nil
	}
	var encoded dhcpv4.Routes
	for _, route := range append(routes, lease.WorkloadRoutes()...) {
		if route.Destination.Addr().Is4() && route.NextHop.Is4() && route.NextHop != lease.address {
			destination := &net.IPNet{IP: route.Destination.Addr().AsSlice(), Mask: net.CIDRMask(route.Destination.Bits(), 32)}
			encoded = append(encoded, &dhcpv4.Route{Dest: destination, Router: route.NextHop.AsSlice()})
		}
	}
	return encoded
}

// ipv4From returns the zero Addr for a missing address and for 0.0.0.0.
func ipv4From(ip net.IP) netip.Addr {
	if ip.IsUnspecified() {
		return netip.Addr{}
	}
	address, _ := netip.AddrFromSlice(ip.To4())
	return address
}
