package inspect

import (
	"net/netip"
	"slices"

	"neutrino/control/model"
)

// Source is addresses that a port may send from, with the MAC that they must have.
type Source struct {
	Prefix netip.Prefix `json:"prefix"`
	MAC    model.MAC    `json:"mac"`
}

func (s Source) String() string {
	if s.Prefix.IsSingleIP() {
		return s.Prefix.Addr().String() + " with " + s.MAC.String()
	}
	return s.Prefix.String() + " with " + s.MAC.String()
}

// SourcesOf lists a port's fixed addresses and address pairs.
func SourcesOf(port *model.Port) []Source {
	sources := []Source{}
	for _, fixed := range port.FixedIPs {
		sources = append(sources, Source{netip.PrefixFrom(fixed.Address, fixed.Address.BitLen()), port.MAC})
	}
	for _, pair := range port.AddressPairs {
		sources = append(sources, Source{pair.Prefix, pair.MAC})
	}
	return sources
}

// allowedInstead is nil if the port may send the frame, so that a router has refused it.
func allowedInstead(port *model.Port, frame Frame) []Source {
	sources := SourcesOf(port)
	if !port.PortSecurity || slices.ContainsFunc(sources, func(s Source) bool { return s.MAC == frame.SourceMAC && s.Prefix.Contains(frame.Source) }) {
		return nil
	}
	return sources
}
