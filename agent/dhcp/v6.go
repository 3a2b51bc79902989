package dhcp

import (
	"maps"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/insomniacslk/dhcp/dhcpv6"
	"github.com/insomniacslk/dhcp/iana"

	"neutrino/agent/hostnet"
	"neutrino/control/model"
)

// The values of a subnet's two IPv6 modes. With neither set, DHCP means modeStateful.
const (
	modeSLAAC     = "slaac"
	modeStateful  = "dhcpv6-stateful"
	modeStateless = "dhcpv6-stateless"
)

// serverID is the same on every host, so that a lease survives a migration.
var serverID = &dhcpv6.DUIDLL{HWType: iana.HWTypeEthernet, LinkLayerAddr: serverMAC[:]}

// dhcpMode is the mode that DHCPv6 serves a binding in, if any.
func (b binding) dhcpMode() string {
	switch {
	case !b.address.Is6() || !b.EnableDHCP || b.IPv6AddressMode == modeSLAAC:
		return ""
	case b.IPv6AddressMode == "" && b.IPv6RAMode == "":
		return modeStateful
	}
	return b.IPv6AddressMode
}

func (w workload) replyV6(payload []byte, client netip.Addr) [][]byte {
	request, err := dhcpv6.MessageFromBytes(payload)
	served := w.bindings(func(b binding) bool { return b.dhcpMode() != "" })
	if err != nil || len(served) == 0 || !isForUs(request) {
		return nil
	}
	leases := w.bindings(func(b binding) bool { return b.dhcpMode() == modeStateful })
	if len(leases) == 0 && request.MessageType != dhcpv6.MessageTypeInformationRequest {
		return nil
	}
	w.port.DHCPOptions = model.DHCPOptionsFor(w.port.DHCPOptions,
		slices.ContainsFunc(request.Options.UserClasses(), func(class []byte) bool { return string(class) == ipxeClass }))
	reply := &dhcpv6.Message{MessageType: dhcpv6.MessageTypeReply, TransactionID: request.TransactionID}
	reply.AddOption(dhcpv6.OptServerID(serverID))
	if id := request.Options.ClientID(); id != nil {
		reply.AddOption(dhcpv6.OptClientID(id))
	}
	switch request.MessageType {
	case dhcpv6.MessageTypeSolicit:
		if request.GetOneOption(dhcpv6.OptionRapidCommit) != nil {
			dhcpv6.WithRapidCommit(reply)
		} else {
			// The highest preference spares the client its wait for other offers.
			reply.MessageType = dhcpv6.MessageTypeAdvertise
			reply.AddOption(&dhcpv6.OptionGeneric{OptionCode: dhcpv6.OptionPreference, OptionData: []byte{255}})
		}
		fallthrough
	case dhcpv6.MessageTypeRequest, dhcpv6.MessageTypeRenew, dhcpv6.MessageTypeRebind:
		assign(reply, request, leases)
		w.configureV6(reply, request, served)
	case dhcpv6.MessageTypeInformationRequest:
		reply.AddOption(dhcpv6.OptInformationRefreshTime(renewTime))
		w.configureV6(reply, request, served)
	case dhcpv6.MessageTypeConfirm:
		reply.AddOption(confirm(request, leases))
	default:
		reply.AddOption(&dhcpv6.OptStatusCode{StatusCode: iana.StatusSuccess})
	}
	server := station{serverMAC, hostnet.LinkLocal(serverMAC), dhcpv6.DefaultServerPort}
	return udpFrame(server, station{w.port.MAC, client, dhcpv6.DefaultClientPort}, reply.ToBytes())
}

// isForUs applies RFC 8415's rules on which identifiers each message must bear.
func isForUs(request *dhcpv6.Message) bool {
	named, identified := request.Options.ServerID(), request.Options.ClientID() != nil
	switch request.MessageType {
	case dhcpv6.MessageTypeSolicit, dhcpv6.MessageTypeConfirm, dhcpv6.MessageTypeRebind:
		return identified && named == nil
	case dhcpv6.MessageTypeRequest, dhcpv6.MessageTypeRenew, dhcpv6.MessageTypeRelease, dhcpv6.MessageTypeDecline:
		return identified && serverID.Equal(named)
	case dhcpv6.MessageTypeInformationRequest:
		return named == nil || serverID.Equal(named)
	default:
		return false
	}
}

// assign gives all of the port's addresses to the first association that the client asks for.
func assign(reply, request *dhcpv6.Message, leases []binding) {
	for i, asked := range request.Options.IANA() {
		answer := &dhcpv6.OptIANA{IaId: asked.IaId}
		reply.AddOption(answer)
		if i > 0 {
			answer.Options.Add(&dhcpv6.OptStatusCode{StatusCode: iana.StatusNoAddrsAvail})
			continue
		}
		answer.T1, answer.T2 = renewTime, rebindTime
		for _, lease := range leases {
			answer.Options.Add(&dhcpv6.OptIAAddress{IPv6Addr: lease.address.AsSlice(), PreferredLifetime: leaseTime, ValidLifetime: leaseTime})
		}
		for _, held := range asked.Options.Addresses() {
			if extending := request.MessageType == dhcpv6.MessageTypeRenew || request.MessageType == dhcpv6.MessageTypeRebind; extending && !isLeased(held, leases) {
				answer.Options.Add(&dhcpv6.OptIAAddress{IPv6Addr: held.IPv6Addr}) // No lifetime withdraws it.
			}
		}
	}
	for _, asked := range request.Options.IAPD() {
		answer := &dhcpv6.OptIAPD{IaId: asked.IaId}
		answer.Options.Add(&dhcpv6.OptStatusCode{StatusCode: iana.StatusNoPrefixAvail})
		reply.AddOption(answer)
	}
}

func confirm(request *dhcpv6.Message, leases []binding) dhcpv6.Option {
	for _, association := range request.Options.IANA() {
		for _, held := range association.Options.Addresses() {
			if !isLeased(held, leases) {
				return &dhcpv6.OptStatusCode{StatusCode: iana.StatusNotOnLink}
			}
		}
	}
	return &dhcpv6.OptStatusCode{StatusCode: iana.StatusSuccess}
}

func isLeased(held *dhcpv6.OptIAAddress, leases []binding) bool {
	return slices.ContainsFunc(leases, func(lease binding) bool { return held.IPv6Addr.Equal(lease.address.AsSlice()) })
}

func (w workload) configureV6(reply, request *dhcpv6.Message, served []binding) {
	options := map[uint16][]byte{uint16(dhcpv6.OptionDNSRecursiveNameServer): packAddresses(nameServers(served...))}
	maps.Copy(options, w.extraOptions(6))
	options[uint16(dhcpv6.OptionBootfileURL)] = w.bootURL()
	const ipAndUDP, optionHeader = 48, 4
	fit(options, w.network.MTU-ipAndUDP-len(reply.ToBytes()), optionHeader, func(code uint16) need {
		if request.IsOptionRequested(dhcpv6.OptionCode(code)) {
			return needAsked
		}
		return needNone
	})
	for _, code := range slices.Sorted(maps.Keys(options)) {
		reply.AddOption(&dhcpv6.OptionGeneric{OptionCode: dhcpv6.OptionCode(code), OptionData: options[code]})
	}
}

// bootURL is the port's bootfile-url, or else one made of its IPv6 boot server and its bootfile-name.
func (w workload) bootURL() []byte {
	given := map[string][]byte{}
	for _, option := range w.port.DHCPOptions {
		if code, data, err := option.Encode(); err == nil && option.IPVersion == 6 && code == uint16(dhcpv6.OptionBootfileURL) {
			given[option.Name] = data
		}
	}
	for _, name := range []string{"bootfile-url", "59"} {
		if whole, found := given[name]; found {
			return whole
		}
	}
	const bootfileName = 67
	file := url.URL{Path: strings.TrimPrefix(string(w.extraOptions(4)[bootfileName]), "/")}
	for _, name := range []string{"tftp-server", "server-ip-address"} {
		if server := given[name]; len(server) > 0 {
			return append(server, file.EscapedPath()...)
		}
	}
	return nil
}
