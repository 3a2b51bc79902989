package model

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// DHCPNextServer is the code that Encode gives "server-ip-address", which is a field of
// the DHCPv4 header and no option.
const DHCPNextServer = 255

// maxDHCPValue is what one DHCPv4 option holds.
const maxDHCPValue = 255

type dhcpOptionKind struct {
	name   string
	code   uint16
	encode func(value string) ([]byte, error)
}

// dhcpOptionKinds has dnsmasq's names, which is what Neutron's users know, by IP version.
var dhcpOptionKinds = map[int][]dhcpOptionKind{
	4: {
		{"router", 3, listOf(encodeIPv4)},
		{"dns-server", 6, listOf(encodeIPv4)},
		{"log-server", 7, listOf(encodeIPv4)},
		{"hostname", 12, encodeText},
		{"domain-name", 15, encodeText},
		{"root-path", 17, encodeText},
		{"mtu", 26, encodeMTU},
		{"ntp-server", 42, listOf(encodeIPv4)},
		{"netbios-ns", 44, listOf(encodeIPv4)},
		{"tftp-server", 66, encodeText},
		{"bootfile-name", 67, encodeText},
		{"domain-search", 119, listOf(encodeDomain)},
		{"classless-static-route", 121, encodeRoutes},
		{"tftp-server-address", 150, listOf(encodeIPv4)},
		{"path-prefix", 210, encodeText},
		{"wpad", 252, encodeText},
		{"server-ip-address", DHCPNextServer, encodeIPv4},
	},
	6: {
		{"dns-server", 23, listOf(encodeIPv6)},
		{"domain-search", 24, listOf(encodeDomain)},
		{"sntp-server", 31, listOf(encodeIPv6)},
		{"ntp-server", 56, listOf(encodeNTPServer)},
		{"bootfile-url", 59, encodeText},
		// DHCPv6 names a boot server only as the host of that URL.
		{"tftp-server", 59, encodeBootServer},
		{"server-ip-address", 59, encodeBootServer},
	},
}

// DHCPOptionNames returns the extra DHCP options that hosts serve for IP version 4 or 6.
// Each may also be named by its number.
func DHCPOptionNames(ipVersion int) []string {
	var names []string
	for _, kind := range dhcpOptionKinds[ipVersion] {
		names = append(names, kind.name)
	}
	slices.Sort(names)
	return names
}

// Validate refuses an option that hosts do not serve, or whose value does not fit it.
func (o DHCPOption) Validate() error {
	_, _, err := o.Encode()
	return err
}

// dhcpTags are those that Neutron gives dnsmasq, and say whether the client is to be iPXE. A boot ROM is sent iPXE to load, and
// that then gets another file.
var dhcpTags = map[string]bool{"tag:ipxe": true, "tag:ipxe6": true, "tag:!ipxe": false, "tag:!ipxe6": false}

// DHCPOptionsFor returns the options that a client gets, without their tags. A tagged one replaces the plain one of its number.
func DHCPOptionsFor(options []DHCPOption, isIPXE bool) (chosen []DHCPOption) {
	var tagged []DHCPOption
	for _, option := range options {
		tag, name, hasTag := strings.Cut(option.Name, ",")
		if forIPXE, known := dhcpTags[tag]; !hasTag {
			chosen = append(chosen, option)
		} else if known && forIPXE == isIPXE {
			tagged = append(tagged, DHCPOption{name, option.Value, option.IPVersion})
		}
	}
	for _, option := range tagged {
		code, _, _ := option.Encode()
		chosen = slices.DeleteFunc(chosen, func(plain DHCPOption) bool {
			other, _, _ := plain.Encode()
			return plain.IPVersion == option.IPVersion && other == code
		})
	}
	return append(chosen, tagged...)
}

// Encode returns the option as it is sent. An empty value gives no data, which means
// that the option is withheld.
func (o DHCPOption) Encode() (code uint16, data []byte, err error) {
	kinds, ok := dhcpOptionKinds[o.IPVersion]
	if !ok {
		return 0, nil, fmt.Errorf("DHCP option %q has ip_version %d: use 4 or 6", o.Name, o.IPVersion)
	}
	name := o.Name
	if tag, rest, hasTag := strings.Cut(name, ","); hasTag {
		if _, known := dhcpTags[tag]; !known {
			return 0, nil, fmt.Errorf("DHCP option %q has a tag that is not supported: use tag:ipxe or tag:!ipxe", o.Name)
		}
		name = rest
	}
	index := slices.IndexFunc(kinds, func(kind dhcpOptionKind) bool { return name == kind.name || name == strconv.Itoa(int(kind.code)) })
	if index < 0 {
		return 0, nil, fmt.Errorf("DHCP option %q is not supported for IPv%d: use one of %s",
			o.Name, o.IPVersion, strings.Join(DHCPOptionNames(o.IPVersion), ", "))
	}
	if o.Value != "" {
		data, err = kinds[index].encode(o.Value)
	}
	if len(data) > maxDHCPValue {
		err = fmt.Errorf("the value takes %d bytes: shorten it to %d", len(data), maxDHCPValue)
	}
	if err != nil {
		return 0, nil, fmt.Errorf("DHCP option %q: %w", o.Name, err)
	}
	return kinds[index].code, data, nil
}

func listOf(encode func(string) ([]byte, error)) func(string) ([]byte, error) {
	return func(value string) (data []byte, err error) {
		for item := range strings.SplitSeq(value, ",") {
			encoded, err := encode(strings.TrimSpace(item))
			if err != nil {
				return nil, err
			}
			data = append(data, encoded...)
		}
		return data, nil
	}
}

func encodeText(value string) ([]byte, error) {
	if strings.ContainsFunc(value, func(r rune) bool { return r < ' ' || r == 0x7f }) {
		return nil, errors.New("the value has a control character: remove it")
	}
	return []byte(value), nil
}

func encodeIPv4(value string) ([]byte, error) {
	address, err := netip.ParseAddr(value)
	if err != nil || !address.Is4() {
		return nil, fmt.Errorf("%q is not an IPv4 address", value)
	}
	return address.AsSlice(), nil
}

func encodeIPv6(value string) ([]byte, error) {
	address, err := netip.ParseAddr(strings.Trim(value, "[]"))
	if err != nil || !address.Is6() || address.Zone() != "" {
		return nil, fmt.Errorf("%q is not an IPv6 address", value)
	}
	return address.AsSlice(), nil
}

func encodeNTPServer(value string) ([]byte, error) {
	const serverAddressSuboption, size = 1, 16
	address, err := encodeIPv6(value)
	return append([]byte{0, serverAddressSuboption, 0, size}, address...), err
}

func encodeBootServer(value string) ([]byte, error) {
	_, err := encodeIPv6(value)
	return []byte("tftp://[" + strings.Trim(value, "[]") + "]/"), err
}

func encodeMTU(value string) ([]byte, error) {
	const smallest = 68
	mtu, err := strconv.ParseUint(value, 10, 16)
	if err != nil || mtu < smallest {
		return nil, fmt.Errorf("%q is not an MTU: give a number from %d to 65535", value, smallest)
	}
	return binary.BigEndian.AppendUint16(nil, uint16(mtu)), nil
}

func encodeDomain(value string) (data []byte, err error) {
	const longestLabel = 63
	for label := range strings.SplitSeq(strings.TrimSuffix(value, "."), ".") {
		if label == "" || len(label) > longestLabel || strings.ContainsFunc(label, func(r rune) bool { return r <= ' ' || r > '~' }) {
			return nil, fmt.Errorf("%q is not a domain name: separate names with commas", value)
		}
		data = append(append(data, byte(len(label))), label...)
	}
	return append(data, 0), nil
}

func encodeRoutes(value string) (data []byte, err error) {
	for pair := range slices.Chunk(strings.Split(value, ","), 2) {
		destination, err := netip.ParsePrefix(strings.TrimSpace(pair[0]))
		if err != nil || !destination.Addr().Is4() || len(pair) != 2 {
			return nil, fmt.Errorf("%q is not a list of routes: write destination,router pairs such as 10.1.0.0/16,10.0.0.9", value)
		}
		router, err := encodeIPv4(strings.TrimSpace(pair[1]))
		if err != nil {
			return nil, err
		}
		significant := destination.Masked().Addr().AsSlice()[:(destination.Bits()+7)/8]
		data = slices.Concat(data, []byte{byte(destination.Bits())}, significant, router)
	}
	return data, nil
}
