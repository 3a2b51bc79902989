package inspect

import (
	"cmp"
	"fmt"
	"net/netip"
	"strconv"
	"strings"
)

// Ends say who talks to whom. The ports are zero where the protocol has none.
type Ends struct {
	Source          netip.Addr `json:"source,omitzero"`
	SourcePort      uint16     `json:"source_port,omitempty"`
	Destination     netip.Addr `json:"destination,omitzero"`
	DestinationPort uint16     `json:"destination_port,omitempty"`
}

// NewEnds leaves out the ports that the programs make up for a protocol without any.
func NewEnds(protocol string, source, destination netip.AddrPort) Ends {
	if !hasPorts(protocol) {
		return Ends{Source: source.Addr(), Destination: destination.Addr()}
	}
	return Ends{source.Addr(), source.Port(), destination.Addr(), destination.Port()}
}

func (e Ends) String() string {
	return FormatEnd(e.Source, e.SourcePort) + " > " + FormatEnd(e.Destination, e.DestinationPort)
}

// FormatEnd writes an address, with its port unless that is zero.
func FormatEnd(address netip.Addr, port uint16) string {
	if port == 0 {
		return address.String()
	}
	return netip.AddrPortFrom(address, port).String()
}

// SplitEnd takes the port, if there is one, from text such as 10.0.0.5:80, [fd00::5]:80, fd00::5, web:80 or :80.
func SplitEnd(text string) (host string, port uint16, err error) {
	colon := strings.LastIndexByte(text, ':')
	if _, err := netip.ParseAddr(text); err == nil || colon < 0 || strings.HasSuffix(text, "]") {
		return strings.Trim(text, "[]"), 0, nil
	}
	number, err := strconv.ParseUint(text[colon+1:], 10, 16)
	if err != nil || number == 0 {
		return "", 0, fmt.Errorf("%q does not end in a port from 1 to 65535: write 10.0.0.5:80 or [fd00::5]:80", text)
	}
	return strings.Trim(text[:colon], "[]"), uint16(number), nil
}

// Selection is a filter as the user writes it. What is empty selects everything.
type Selection struct {
	// Port is a port's id, name or address, and Address an address or prefix, with or without a port.
	Port, Address, Protocol string
}

// filter is a Selection that has been checked.
type filter struct {
	portID, protocol string
	prefix           netip.Prefix
	number           uint16
}

func (d *Directory) newFilter(selection Selection) (f filter, err error) {
	if selection.Port != "" {
		port, err := d.FindPort(selection.Port)
		if err != nil {
			return f, fmt.Errorf("--port: %w", err)
		}
		f.portID = port.ID
	}
	if selection.Protocol != "" {
		if f.protocol, err = parseProtocol(selection.Protocol); err != nil {
			return f, fmt.Errorf("--protocol: %w", err)
		}
	}
	if f.prefix, err = netip.ParsePrefix(selection.Address); err == nil {
		return f, nil
	}
	host, number, err := SplitEnd(selection.Address)
	address, bad := netip.ParseAddr(host)
	if err != nil || host != "" && bad != nil {
		return f, fmt.Errorf("--address: %q is none of 10.0.0.5, 10.0.0.0/24, 10.0.0.5:80, [fd00::5]:80 and :80", selection.Address)
	}
	f.prefix, f.number = netip.PrefixFrom(address.Unmap(), address.Unmap().BitLen()), number
	return f, nil
}

func (f filter) admits(protocol string, views ...Ends) bool {
	if cmp.Or(f.protocol, protocol) != protocol {
		return false
	}
	matches := func(address netip.Addr, port uint16) bool {
		return (!f.prefix.IsValid() || f.prefix.Contains(address)) && cmp.Or(f.number, port) == port
	}
	for _, ends := range views {
		if matches(ends.Source, ends.SourcePort) || matches(ends.Destination, ends.DestinationPort) {
			return true
		}
	}
	return false
}
