package rules

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"math/bits"
	"net/netip"

	"neutrino/agent/apply"
	"neutrino/agent/tables"
	"neutrino/control/model"
	"neutrino/loader"
)

// put adds one direction's set. An empty set is left out, which matches nothing.
func put(entries apply.Entries, secret []byte, key loader.RuleSetKey, set []rule) error {
	if len(set) == 0 {
		return nil
	}
	tables.RuleSets.PutFallback(entries, key, func(old loader.RuleSet, written apply.Written) loader.RuleSet {
		return revoke(key, old, written, set)
	})
	if err := check(set); err != nil {
		tables.RuleSets.Put(entries, key, loader.RuleSet{})
		return err
	}
	version := digest(secret, set)
	entries.Share(version, apply.Shared{
		Count: func() map[apply.AnyMap]int { return count(set) },
		Build: func(entries apply.Entries) { compile(entries, version, set) },
	})
	tables.RuleSets.Put(entries, key, loader.RuleSet{FiledUnder: version.Owner, Version: version.Digest, BothEnds: needsBothEnds(set)})
	return nil
}

// digest names a set by its contents. It is keyed by a secret, so that no tenant can search for rules
// that would take the place of another's. The top bit keeps it apart from the numbers of objects.
func digest(secret []byte, set []rule) apply.Version {
	hash, text := hmac.New(sha256.New, secret), []byte(nil)
	for _, r := range set {
		text = r.appendTo(text[:0])
		hash.Write(text)
	}
	sum := hash.Sum(nil)
	return apply.Version{Owner: binary.BigEndian.Uint32(sum) | topBit, Digest: binary.BigEndian.Uint32(sum[4:])}
}

// eachPrefix visits the prefixes that each rule names in each field.
func eachPrefix(set []rule, address func(int, loader.MatchField, netip.Prefix), port func(int, loader.MatchField, portPrefix)) {
	bothEnds := needsBothEnds(set)
	for index, r := range set {
		address(index, loader.FieldAddress, orWholeFamily(r.address, r.ipVersion))
		for _, prefix := range portPrefixes(r.protocol, r.destinationPorts) {
			port(index, loader.FieldDestinationPort, prefix)
		}
		if bothEnds {
			address(index, loader.FieldOtherAddress, orWholeFamily(r.otherAddress, r.ipVersion))
			for _, prefix := range portPrefixes(r.protocol, r.sourcePorts) {
				port(index, loader.FieldSourcePort, prefix)
			}
		}
	}
}

// count is how many entries compile makes.
func count(set []rule) map[apply.AnyMap]int {
	// A set can name 60,000 prefixes of ports, and a map is fastest with keys of one word.
	addresses, ports := map[loader.MatchKey]struct{}{}, map[uint32]struct{}{}
	eachPrefix(set, func(_ int, name loader.MatchField, prefix netip.Prefix) {
		addresses[loader.NewAddressMatch(0, 0, name, prefix)] = struct{}{}
	}, func(_ int, name loader.MatchField, prefix portPrefix) {
		ports[uint32(name)<<30|uint32(prefix.bits)<<portFieldBits|prefix.value] = struct{}{}
	})
	return map[apply.AnyMap]int{tables.Rules: len(set), tables.Matches: len(addresses) + len(ports)}
}

func compile(entries apply.Entries, version apply.Version, set []rule) {
	for index, r := range set {
		tables.Rules.Put(entries, ruleKey(version, index), r.verdict())
	}
	addresses := map[loader.MatchField]field[netip.Prefix]{loader.FieldAddress: {}, loader.FieldOtherAddress: {}}
	ports := map[loader.MatchField]field[portPrefix]{loader.FieldDestinationPort: {}, loader.FieldSourcePort: {}}
	eachPrefix(set,
		func(index int, name loader.MatchField, prefix netip.Prefix) { addresses[name].accept(index, prefix) },
		func(index int, name loader.MatchField, prefix portPrefix) { ports[name].accept(index, prefix) })
	for name, field := range addresses {
		for prefix := range field {
			tables.Matches.Put(entries, loader.NewAddressMatch(version.Owner, version.Digest, name, prefix), field.accepting(prefix, widenAddress))
		}
	}
	for name, field := range ports {
		for prefix := range field {
			key := loader.NewPortMatch(version.Owner, version.Digest, name, prefix.value, prefix.bits)
			tables.Matches.Put(entries, key, field.accepting(prefix, widenPort))
		}
	}
}

func ruleKey(version apply.Version, index int) loader.RuleKey {
	return loader.RuleKey{Owner: version.Owner, Version: version.Digest, Index: uint32(index)}
}

// field holds, for each prefix that some rule names, the rules that name it.
type field[P comparable] map[P]loader.RuleBits

func (f field[P]) accept(index int, prefix P) {
	named := f[prefix]
	named.Words[index/64] |= 1 << (index % 64)
	f[prefix] = named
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
