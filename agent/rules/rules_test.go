package rules

import (
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"neutrino/agent/apply"
	"neutrino/agent/tables"
	"neutrino/control/model"
	"neutrino/loader"
)

const owner = 7

type packet struct {
	source, destination         netip.Addr
	protocol                    uint8
	sourcePort, destinationPort uint16
}

// longestMatch looks the key up as the kernel's trie would. It gets the key at each length from shorten.
func longestMatch(entries apply.Entries, longest int, shorten func(bits int) loader.MatchKey) loader.RuleBits {
	for bits := longest; bits >= 0; bits-- {
		if found, ok := tables.Matches.Rows(entries)[shorten(bits)]; ok {
			return found
		}
	}
	return loader.RuleBits{}
}

// matching returns, in order, the rules whose bit every field has.
func matching(entries apply.Entries, direction loader.Direction, p packet) (found []loader.Rule) {
	set, ok := tables.RuleSets.Rows(entries)[loader.RuleSetKey{Owner: owner, Direction: direction}]
	if !ok {
		return nil
	}
	address := func(field loader.MatchField, a netip.Addr) loader.RuleBits {
		return longestMatch(entries, a.BitLen(), func(bits int) loader.MatchKey {
			return loader.NewAddressMatch(owner, set.Version, field, netip.PrefixFrom(a, bits))
		})
	}
	port := func(field loader.MatchField, port uint16) loader.RuleBits {
		return longestMatch(entries, portFieldBits, func(bits int) loader.MatchKey {
			return loader.NewPortMatch(owner, set.Version, field, uint32(p.protocol)<<16|uint32(port), bits)
		})
	}
	fields := []loader.RuleBits{address(loader.FieldAddress, p.source), port(loader.FieldDestinationPort, p.destinationPort)}
	if set.BothEnds {
		fields = append(fields, address(loader.FieldOtherAddress, p.destination), port(loader.FieldSourcePort, p.sourcePort))
	}
	for i := range loader.MaxRules {
		if !slices.ContainsFunc(fields, func(f loader.RuleBits) bool { return f.Words[i/64]>>(i%64)&1 == 0 }) {
			found = append(found, tables.Rules.Rows(entries)[loader.RuleKey{Owner: owner, Version: set.Version, Index: uint32(i)}])
		}
	}
	return found
}

// dice draws from few values, so that rules overlap and packets land on their edges.
type dice struct{ *rand.Rand }

func pick[T any](d dice, from ...T) T { return from[d.IntN(len(from))] }

func (d dice) address(version int) netip.Addr {
	high, low := pick[byte](d, 0, 10, 255), byte(d.IntN(8))
	if version == 4 {
		return netip.AddrFrom4([4]byte{high, 0, 0, low})
	}
	return netip.AddrFrom16([16]byte{0: high, 15: low})
}

func (d dice) prefix(version int) netip.Prefix {
	a := d.address(version)
	return pick(d, netip.Prefix{}, netip.PrefixFrom(a, a.BitLen()-d.IntN(4)), netip.PrefixFrom(a, d.IntN(a.BitLen())))
}

func (d dice) port() uint16 { return pick[uint16](d, 0, 80, 1024, 32768) + uint16(d.IntN(7)) - 3 }

func (d dice) ports(protocol uint8) *model.PortRange {
	if protocol == 0 || d.IntN(3) == 0 {
		return nil
	}
	a, b := d.port(), d.port()
	return &model.PortRange{Min: min(a, b), Max: max(a, b)}
}

func (d dice) protocol() uint8 { return pick[uint8](d, 0, 1, 6, 7, 17, 255) }

func (d dice) packet() packet {
	version := pick(d, 4, 6)
	return packet{d.address(version), d.address(version), d.protocol(), d.port(), d.port()}
}

func accepts(r model.FirewallRule, p packet) bool {
	inPrefix := func(prefix netip.Prefix, a netip.Addr) bool { return !prefix.IsValid() || prefix.Contains(a) }
	inRange := func(r *model.PortRange, port uint16) bool { return r == nil || r.Min <= port && port <= r.Max }
	return p.source.Is4() == (r.IPVersion == 4) && (r.Protocol == 0 || r.Protocol == p.protocol) &&
		inPrefix(r.Source, p.source) && inPrefix(r.Destination, p.destination) &&
		inRange(r.SourcePorts, p.sourcePort) && inRange(r.DestinationPorts, p.destinationPort)
}

func TestFirewallsMatchAPlainReading(t *testing.T) {
	for seed := range uint64(60) {
		d := dice{rand.New(rand.NewPCG(seed, 0))}
		policies := [2][]model.FirewallRule{}
		for i := range pick(d, 1, 5, 40, loader.MaxRules) {
			version, protocol, side := pick(d, 4, 6), d.protocol(), d.IntN(2)
			policies[side] = append(policies[side], model.FirewallRule{
				Number: uint32(i + 1), Action: pick(d, model.FirewallAllow, model.FirewallDeny, model.FirewallReject),
				IPVersion: version, Protocol: protocol, Source: d.prefix(version), Destination: d.prefix(version),
				SourcePorts: d.ports(protocol), DestinationPorts: d.ports(protocol),
			})
		}
		entries := apply.Entries{}
		group := &model.FirewallGroup{Number: owner, AdminStateUp: true, IngressRules: policies[0], EgressRules: policies[1]}
		if err := FirewallGroup(entries, group); err != nil {
			t.Fatal(err)
		}
		for range 200 {
			p, direction := d.packet(), pick(d, loader.DirectionIngress, loader.DirectionEgress)
			var want []loader.Rule
			for _, r := range policies[direction] {
				if accepts(r, p) {
					want = append(want, loader.Rule{Number: r.Number, Action: actions[r.Action]})
				}
			}
			if got := matching(entries, direction, p); !slices.Equal(got, want) {
				t.Fatalf("seed %d, %+v: matched %v, want %v", seed, p, got, want)
			}
		}
	}
}

func TestSecurityGroupsMatchAPlainReading(t *testing.T) {
	numbers := map[string]uint32{"known": 9}
	for seed := range uint64(60) {
		d := dice{rand.New(rand.NewPCG(seed, 1))}
		group := &model.SecurityGroup{Number: owner}
		for i := range pick(d, 1, 5, 200) {
			r := model.SecurityGroupRule{
				Number: uint32(i + 1), Direction: pick(d, model.Ingress, model.Egress), IPVersion: pick(d, 4, 6),
				Protocol: d.protocol(), RemoteGroupID: pick(d, "", "", "known", "unknown"),
			}
			if r.Ports = d.ports(r.Protocol); r.RemoteGroupID == "" {
				r.RemotePrefix = d.prefix(r.IPVersion)
			}
			group.Rules = append(group.Rules, r)
		}
		entries := apply.Entries{}
		if err := SecurityGroup(entries, group, func(id string) uint32 { return numbers[id] }); err != nil {
			t.Fatal(err)
		}
		for range 200 {
			p, direction := d.packet(), pick(d, loader.DirectionIngress, loader.DirectionEgress)
			var want []loader.Rule
			for _, remote := range []string{"", "known"} {
				for _, r := range group.Rules {
					plain := model.FirewallRule{IPVersion: r.IPVersion, Protocol: r.Protocol, Source: r.RemotePrefix, DestinationPorts: r.Ports}
					if r.RemoteGroupID == remote && (r.Direction == model.Egress) == (direction == loader.DirectionEgress) && accepts(plain, p) {
						want = append(want, loader.Rule{Number: r.Number, RemoteGroup: numbers[remote], Action: loader.ActionAllow})
					}
				}
			}
			if got := matching(entries, direction, p); !slices.Equal(got, want) {
				t.Fatalf("seed %d, %+v: matched %v, want %v", seed, p, got, want)
			}
		}
	}
}

func TestVersionFollowsDirectionAndRules(t *testing.T) {
	set := func(port uint16) []rule {
		return []rule{{ipVersion: 4, protocol: 6, destinationPorts: &model.PortRange{Min: port, Max: port}}}
	}
	version := digest(loader.DirectionIngress, set(22))
	if version != digest(loader.DirectionIngress, set(22)) {
		t.Error("equal rules have different versions")
	}
	if version == digest(loader.DirectionEgress, set(22)) || version == digest(loader.DirectionIngress, set(23)) {
		t.Error("different sets share a version")
	}
}

func TestDisabledFirewallHasNoSets(t *testing.T) {
	entries := apply.Entries{}
	group := &model.FirewallGroup{IngressRules: []model.FirewallRule{{Action: model.FirewallAllow, IPVersion: 4}}}
	if err := FirewallGroup(entries, group); err != nil || len(tables.RuleSets.Rows(entries)) != 0 {
		t.Errorf("got sets %v and error %v", tables.RuleSets.Rows(entries), err)
	}
}

func TestBadRulesAreRefused(t *testing.T) {
	const allow = model.FirewallAllow
	for want, policy := range map[string][]model.FirewallRule{
		"unknown action":  {{Action: "log", IPVersion: 4}},
		"not 4 or 6":      {{Action: allow}},
		"not an IPv6":     {{Action: allow, IPVersion: 6, Source: netip.MustParsePrefix("10.0.0.0/8")}},
		"need a protocol": {{Action: allow, IPVersion: 4, SourcePorts: &model.PortRange{}}},
		"the limit":       slices.Repeat([]model.FirewallRule{{Action: allow, IPVersion: 4}}, loader.MaxRules+1),
	} {
		err := FirewallGroup(apply.Entries{}, &model.FirewallGroup{AdminStateUp: true, EgressRules: policy})
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}
