package rules

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"

	"neutrino/control/model"
	"neutrino/loader"
)

// topBit is in no object's number.
const topBit = 1 << 31

var actions = map[model.FirewallAction]loader.Action{
	model.FirewallAllow: loader.ActionAllow, model.FirewallDeny: loader.ActionDeny, model.FirewallReject: loader.ActionReject,
}

// rule is either kind of rule, in the terms of a rule set's fields. What is unset accepts anything.
type rule struct {
	// id is only for errors.
	id          string
	action      model.FirewallAction
	remoteGroup model.Number
	// ofAddresses means that remoteGroup is an address group's number, which no security group has.
	ofAddresses                   bool
	ipVersion                     int
	protocol                      uint8
	destinationPorts, sourcePorts *model.PortRange
	address, otherAddress         netip.Prefix
}

// appendTo appends all that the rule says, in a form of fixed length.
func (r rule) appendTo(text []byte) []byte {
	text = binary.BigEndian.AppendUint32(append(text, byte(actions[r.action]), byte(r.ipVersion), r.protocol), r.remoteGroup)
	for _, ports := range []*model.PortRange{r.destinationPorts, r.sourcePorts} {
		span := orAllPorts(ports)
		text = binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint16(text, span.Min), span.Max)
	}
	for _, prefix := range []netip.Prefix{r.address, r.otherAddress} {
		prefix = orWholeFamily(prefix, r.ipVersion)
		address := prefix.Addr().As16()
		text = append(append(text, address[:]...), byte(prefix.Bits()))
	}
	return text
}

func (r rule) compare(other rule) int {
	var own, others [64]byte
	return bytes.Compare(r.appendTo(own[:0]), other.appendTo(others[:0]))
}

// number depends only on what the rule says, since one entry serves every group that has an equal set.
func (r rule) number() uint32 {
	var text [64]byte
	sum := sha256.Sum256(r.appendTo(text[:0]))
	return binary.BigEndian.Uint32(sum[:]) | topBit
}

func (r rule) verdict() loader.Rule {
	return loader.Rule{Number: r.number(), RemoteGroup: r.remoteGroup, OfAddresses: r.ofAddresses, Action: actions[r.action]}
}

func orAllPorts(ports *model.PortRange) model.PortRange {
	if ports == nil {
		return model.PortRange{Max: 65535}
	}
	return *ports
}

func needsBothEnds(set []rule) bool {
	return slices.ContainsFunc(set, func(r rule) bool {
		return orAllPorts(r.sourcePorts) != orAllPorts(nil) || r.otherAddress.Bits() > 0
	})
}

func check(set []rule) error {
	if len(set) > loader.MaxRules {
		return fmt.Errorf("%d rules in one direction are more than the limit of %d: remove some", len(set), loader.MaxRules)
	}
	for _, r := range set {
		if err := r.check(); err != nil {
			return fmt.Errorf("rule %s must be replaced: %w", r.id, err)
		}
	}
	return nil
}

func (r rule) check() error {
	if _, known := actions[r.action]; !known {
		return fmt.Errorf("it has the unknown action %q, which takes a later agent", r.action)
	}
	if r.ipVersion != 4 && r.ipVersion != 6 {
		return fmt.Errorf("its IP version is %d, not 4 or 6", r.ipVersion)
	}
	for _, prefix := range []netip.Prefix{r.address, r.otherAddress} {
		if prefix.IsValid() && prefix.Addr().Is4() != (r.ipVersion == 4) {
			return fmt.Errorf("%s is not an IPv%d prefix", prefix, r.ipVersion)
		}
	}
	for _, ports := range []*model.PortRange{r.destinationPorts, r.sourcePorts} {
		if ports != nil && (r.protocol == 0 || ports.Min > ports.Max) {
			return fmt.Errorf("ports %d to %d need a protocol, and the lower port first", ports.Min, ports.Max)
		}
	}
	return nil
}
