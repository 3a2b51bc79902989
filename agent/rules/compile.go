package rules

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"math/bits"
	"net/netip"
	"slices"

	"neutrino/agent/apply"
	"neutrino/agent/tables"
	"neutrino/control/model"
	"neutrino/loader"
)

// compile writes one direction's set. An empty set is left out, which matches nothing.
func compile(entries apply.Entries, owner model.Number, direction loader.Direction, set []rule) error {
	if len(set) == 0 {
		return nil
	}
	if len(set) > loader.MaxRules {
		return fmt.Errorf("%d rules in one direction are more than the limit of %d: remove some", len(set), loader.MaxRules)
	}
	version, bothEnds := digest(direction, set), slices.ContainsFunc(set, rule.needsBothEnds)
	addresses := map[loader.MatchField]field[netip.Prefix]{loader.FieldAddress: {}, loader.FieldOtherAddress: {}}
	ports := map[loader.MatchField]field[portPrefix]{loader.FieldDestinationPort: {}, loader.FieldSourcePort: {}}
	for index, r := range set {
		if err := r.check(); err != nil {
			return fmt.Errorf("rule number %d must be replaced: %w", r.verdict.Number, err)
		}
		tables.Rules.Put(entries, loader.RuleKey{Owner: owner, Version: version, Index: uint32(index)}, r.verdict)
		addresses[loader.FieldAddress].accept(index, orWholeFamily(r.address, r.ipVersion))
		ports[loader.FieldDestinationPort].accept(index, portPrefixes(r.protocol, r.destinationPorts)...)
		if bothEnds {
			addresses[loader.FieldOtherAddress].accept(index, orWholeFamily(r.otherAddress, r.ipVersion))
			ports[loader.FieldSourcePort].accept(index, portPrefixes(r.protocol, r.sourcePorts)...)
		}
	}
	for name, field := range addresses {
		for prefix := range field {
			tables.Matches.Put(entries, loader.NewAddressMatch(owner, version, name, prefix), field.accepting(prefix, widenAddress))
		}
	}
	for name, field := range ports {
		for prefix := range field {
			tables.Matches.Put(entries, loader.NewPortMatch(owner, version, name, prefix.value, prefix.bits), field.accepting(prefix, widenPort))
		}
	}
	tables.RuleSets.Put(entries, loader.RuleSetKey{Owner: owner, Direction: direction}, loader.RuleSet{Version: version, BothEnds: bothEnds})
	return nil
}

// digest has the direction as its lowest bit, since both of an owner's sets share the tables' keys.
func digest(direction loader.Direction, set []rule) uint32 {
	var text []byte
	for _, r := range set {
		text = fmt.Appendln(text, r.verdict.Number, r.verdict.RemoteGroup, uint32(r.verdict.Action),
			r.ipVersion, r.protocol, r.destinationPorts, r.sourcePorts, r.address, r.otherAddress)
	}
	sum := sha256.Sum256(text)
	return binary.BigEndian.Uint32(sum[:])<<1 | uint32(direction)
}

// field holds, for each prefix that some rule names, the rules that name it.
type field[P comparable] map[P]loader.RuleBits

func (f field[P]) accept(index int, prefixes ...P) {
	for _, prefix := range prefixes {
		named := f[prefix]
		named.Words[index/64] |= 1 << (index % 64)
		f[prefix] = named
	}
}

// accepting returns the rules that name the prefix or one around it: a lookup sees only the longest match.
func (f field[P]) accepting(prefix P, widen func(P) (P, bool)) (all loader.RuleBits) {
	for ok := true; ok; prefix, ok = widen(prefix) {
		if named, found := f[prefix]; found {
			for i, word := range named.Words {
				all.Words[i] |= word
			}
		}
	}
	return all
}

func orWholeFamily(prefix netip.Prefix, ipVersion int) netip.Prefix {
	switch {
	case prefix.IsValid():
		return prefix.Masked()
	case ipVersion == 4:
		return netip.PrefixFrom(netip.IPv4Unspecified(), 0)
	default:
		return netip.PrefixFrom(netip.IPv6Unspecified(), 0)
	}
}

func widenAddress(prefix netip.Prefix) (netip.Prefix, bool) {
	wider := netip.PrefixFrom(prefix.Addr(), prefix.Bits()-1).Masked()
	return wider, wider.IsValid()
}

// portPrefix is the first bits of the number protocol<<16 | port.
type portPrefix struct {
	value uint32
	bits  int
}

const portFieldBits = 24

// portPrefixes returns the fewest prefixes that cover exactly the protocol's range.
func portPrefixes(protocol uint8, ports *model.PortRange) (prefixes []portPrefix) {
	base := uint32(protocol) << 16
	if protocol == 0 {
		return []portPrefix{{}}
	}
	if ports == nil {
		return []portPrefix{{base, 8}}
	}
	for first, end := uint32(ports.Min), uint32(ports.Max)+1; first < end; {
		free := min(bits.TrailingZeros32(first), bits.Len32(end-first)-1)
		prefixes = append(prefixes, portPrefix{base | first, portFieldBits - free})
		first += 1 << free
	}
	return prefixes
}

func widenPort(prefix portPrefix) (portPrefix, bool) {
	return portPrefix{prefix.value &^ (1 << (portFieldBits - prefix.bits)), prefix.bits - 1}, prefix.bits > 0
}
