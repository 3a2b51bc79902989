package cni

import (
	"cmp"
	"math"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/containernetworking/cni/pkg/types"
)

// request is what an ADD asks for, in the configuration, its capabilities and CNI_ARGS.
type request struct {
	Netns, Network  string
	SecurityGroups  []string
	FloatingNetwork string
	FloatingIP      string
	DefaultRoute    bool
	// Port names one to take. Name is for one that is made.
	Port, Name string
	MAC        string
	Addresses  []wantedAddress
	Published  []publishedPort
}

type wantedAddress struct {
	Address netip.Addr
	// Bits is -1 if no prefix length was given.
	Bits int
}

type publishedPort struct {
	FloatingIP      netip.Addr
	Protocol        string
	Outside, Inside int
}

func newRequest(c config, netns, cniArgs string) (r request, err error) {
	args, err := parseArgs(cniArgs)
	if err != nil {
		return r, err
	}
	r = request{
		Netns: netns, Network: c.Network, SecurityGroups: c.SecurityGroups, FloatingNetwork: c.FloatingNetwork, FloatingIP: c.FloatingIP,
		Port: cmp.Or(args["NEUTRINO_PORT"], c.Port), Name: args["K8S_POD_NAME"], DefaultRoute: c.DefaultRoute,
	}
	if text := cmp.Or(c.Runtime.MAC, args["MAC"]); text != "" {
		mac, _ := net.ParseMAC(text)
		if len(mac) != 6 {
			return r, badConfig("%q is not a MAC address: give one such as 02:00:00:00:00:01", text)
		}
		r.MAC = mac.String()
	}
	// Podman passes a single address in CNI_ARGS, and several as the capability.
	for _, text := range slices.Concat(c.Runtime.IPs, strings.FieldsFunc(args["IP"], func(r rune) bool { return r == ',' })) {
		wanted := wantedAddress{Bits: -1}
		if prefix, err := netip.ParsePrefix(text); err == nil {
			wanted = wantedAddress{prefix.Addr(), prefix.Bits()}
		} else if wanted.Address, err = netip.ParseAddr(text); err != nil {
			return r, badConfig("%q is not an IP address: give one such as 10.0.0.5", text)
		}
		if !slices.ContainsFunc(r.Addresses, func(other wantedAddress) bool { return other.Address == wanted.Address }) {
			r.Addresses = append(r.Addresses, wanted)
		}
	}
	for _, mapping := range c.Runtime.PortMappings {
		published, err := mapping.on(c.PublishOn)
		if err != nil {
			return r, err
		}
		if !slices.Contains(r.Published, published) {
			r.Published = append(r.Published, published)
		}
	}
	return r, nil
}

// parseArgs refuses a misspelt key of ours even under IgnoreUnknown, which runtimes always set.
func parseArgs(text string) (map[string]string, error) {
	args := map[string]string{}
	for pair := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ';' }) {
		key, value, ok := strings.Cut(pair, "=")
		if !ok {
			return nil, failf(types.ErrInvalidEnvironmentVariables, "CNI_ARGS has %q: write KEY=VALUE, with semicolons between", pair)
		}
		args[key] = value
	}
	lenient := args["IgnoreUnknown"] == "1" || strings.EqualFold(args["IgnoreUnknown"], "true")
	for key, value := range args {
		known := slices.Contains([]string{"IgnoreUnknown", "NEUTRINO_PORT", "IP", "MAC", "K8S_POD_NAME"}, key)
		if !known && (!lenient || strings.HasPrefix(key, "NEUTRINO_")) {
			return nil, failf(types.ErrInvalidEnvironmentVariables, "CNI_ARGS has the unknown key %q: the plugin takes NEUTRINO_PORT, IP, MAC and K8S_POD_NAME", key)
		} else if key == "NEUTRINO_PORT" && value == "" {
			return nil, failf(types.ErrInvalidEnvironmentVariables, "NEUTRINO_PORT in CNI_ARGS is empty: give a port's name or id, or leave it out")
		}
	}
	return args, nil
}

func (m portMapping) on(publishOn string) (publishedPort, error) {
	p := publishedPort{Protocol: cmp.Or(strings.ToLower(m.Protocol), "tcp"), Outside: m.HostPort, Inside: m.ContainerPort}
	text := m.HostIP
	if address, _ := netip.ParseAddr(text); text == "" || address.IsUnspecified() {
		text = publishOn
	}
	p.FloatingIP, _ = netip.ParseAddr(text)
	switch {
	case text == "":
		return p, badConfig("port %d has no address to be published on: set publishOn to a floating IP, or give that as the mapping's host IP", m.HostPort)
	case !p.FloatingIP.Is4():
		return p, badConfig("port %d cannot be published on %q: give the IPv4 address of a floating IP", m.HostPort, text)
	case p.Protocol != "tcp" && p.Protocol != "udp":
		return p, badConfig("port %d cannot be published for %q: only tcp and udp are forwarded", m.HostPort, m.Protocol)
	case min(p.Outside, p.Inside) < 1 || max(p.Outside, p.Inside) > math.MaxUint16:
		return p, badConfig("the mapping %d:%d cannot be published: give ports from 1 to 65535", p.Outside, p.Inside)
	}
	return p, nil
}
