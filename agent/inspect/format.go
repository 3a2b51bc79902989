package inspect

import (
	"fmt"
	"net/netip"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"neutrino/control/model"
)

var protocolNames = map[uint8]string{
	unix.IPPROTO_ICMP: "icmp", unix.IPPROTO_IGMP: "igmp", unix.IPPROTO_TCP: "tcp", unix.IPPROTO_UDP: "udp", unix.IPPROTO_DCCP: "dccp",
	unix.IPPROTO_GRE: "gre", unix.IPPROTO_ESP: "esp", unix.IPPROTO_AH: "ah", unix.IPPROTO_ICMPV6: "icmp", 112: "vrrp",
	unix.IPPROTO_SCTP: "sctp", unix.IPPROTO_UDPLITE: "udplite",
}

// ProtocolName names an IP protocol. ICMP has one name in both families, and what has none keeps its number.
func ProtocolName(protocol uint8) string {
	if name, known := protocolNames[protocol]; known {
		return name
	}
	return strconv.Itoa(int(protocol))
}

func parseProtocol(text string) (string, error) {
	text = strings.ToLower(text)
	if number, err := strconv.ParseUint(text, 10, 8); err == nil {
		return ProtocolName(uint8(number)), nil
	}
	for _, name := range protocolNames {
		if name == text {
			return name, nil
		}
	}
	if text == "arp" {
		return text, nil
	}
	return "", fmt.Errorf("%q is not a protocol: give tcp, udp, icmp, sctp, arp or a number", text)
}

func hasPorts(protocol string) bool {
	return protocol == "tcp" || protocol == "udp" || protocol == "sctp" || protocol == "udplite" || protocol == "dccp"
}

// Printable escapes what could move a terminal's cursor, or break a line or a column. Names are tenants' text.
func Printable(text string) string {
	var safe strings.Builder
	for _, letter := range text {
		if strconv.IsPrint(letter) {
			safe.WriteRune(letter)
		} else {
			safe.WriteString(strings.Trim(strconv.QuoteRune(letter), "'"))
		}
	}
	return safe.String()
}

func (d *Directory) describeGroupRule(rule model.SecurityGroupRule) string {
	remote, towards := describeEnd(rule.RemotePrefix, nil), "to"
	if rule.RemoteGroupID != "" {
		remote = "the ports of " + d.Object(d.GroupNumber(nil, rule.RemoteGroupID), KindGroup).String()
	} else if rule.RemoteAddressGroupID != "" {
		remote = d.Object(d.GroupNumber(nil, rule.RemoteAddressGroupID), KindAddressGroup).String()
	}
	if rule.Direction == model.Ingress {
		towards = "from"
	}
	return fmt.Sprintf("%s%s %s %s", describeProtocol(rule.IPVersion, rule.Protocol), describePorts(rule.Protocol, rule.Ports), towards, remote)
}

func describeFirewallRule(rule model.FirewallRule) string {
	return fmt.Sprintf("%s %s from %s to %s", rule.Action, describeProtocol(rule.IPVersion, rule.Protocol),
		describeEnd(rule.Source, rule.SourcePorts), describeEnd(rule.Destination, rule.DestinationPorts))
}

func describeProtocol(ipVersion int, protocol uint8) string {
	if protocol == 0 {
		return fmt.Sprintf("any IPv%d", ipVersion)
	}
	return ProtocolName(protocol)
}

func describeEnd(prefix netip.Prefix, ports *model.PortRange) string {
	if !prefix.IsValid() {
		return "anywhere" + describePorts(0, ports)
	}
	return prefix.String() + describePorts(0, ports)
}

func describePorts(protocol uint8, ports *model.PortRange) string {
	switch {
	case ports == nil:
		return ""
	case ProtocolName(protocol) == "icmp":
		return fmt.Sprintf(" type %d", ports.Min>>8)
	case ports.Min == ports.Max:
		return fmt.Sprintf(" port %d", ports.Min)
	default:
		return fmt.Sprintf(" ports %d-%d", ports.Min, ports.Max)
	}
}
