package rules

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"neutrino/agent/apply"
	"neutrino/agent/tables"
	"neutrino/control/model"
	"neutrino/loader"
	"neutrino/loader/loadertest"
)

const owner = 7

type packet struct {
	source, destination         netip.Addr
	protocol                    uint8
	sourcePort, destinationPort uint16
}

// host is an applier and its tables.
type host struct {
	*testing.T
	*apply.Applier
	maps    loader.Tables
	sets    map[loader.RuleSetKey]loader.RuleSet
	matches map[loader.MatchKey]loader.RuleBits
	rules   map[loader.RuleKey]loader.Rule
	// full has the kernel refuse every new rule.
	full bool
}

func newHost(t *testing.T) *host {
	h := &host{T: t}
	h.maps = new(loadertest.Memory).Tables(func(table string, _ any, deleting bool) error {
		if h.full && table == "rules" && !deleting {
			return loader.ErrTableFull
		}
		return nil
	})
	h.Applier = apply.New(tables.All, h.maps)
	return h
}

// write returns the object's failure.
func (h *host) write(name string, plan func(apply.Entries) error) error {
	entries := apply.Entries{}
	err := plan(entries)
	h.Set(name, apply.Desired{Entries: entries, Err: err})
	// Nothing is left for later after a Reload.
	reloadErr := h.Reload()
	result, err := h.Flush()
	if err != nil || reloadErr != nil {
		h.Fatal(err, reloadErr)
	}
	h.sets, _ = tables.RuleSets.In(h.maps).All()
	h.matches, _ = tables.Matches.In(h.maps).All()
	h.rules, _ = tables.Rules.In(h.maps).All()
	return result.Failed[name]
}

func (h *host) firewall(number model.Number, ingress, egress []model.FirewallRule) error {
	group := &model.FirewallGroup{Number: number, AdminStateUp: true, IngressRules: ingress, EgressRules: egress}
	return h.write(fmt.Sprint(number), func(entries apply.Entries) error { return FirewallGroup(entries, nil, group) })
}

func (h *host) group(group *model.SecurityGroup) error {
	return h.write(fmt.Sprint(group.Number), func(entries apply.Entries) error { return SecurityGroup(entries, nil, group, numberOf) })
}

func numberOf(id string) model.Number { return map[string]uint32{"known": 9}[id] }

// longestMatch looks the key up as the kernel's trie would. It gets the key at each length from shorten.
func (h *host) longestMatch(longest int, shorten func(bits int) loader.MatchKey) loader.RuleBits {
	for bits := longest; bits >= 0; bits-- {
		if found, ok := h.matches[shorten(bits)]; ok {
			return found
		}
	}
	return loader.RuleBits{}
}

// matching returns, in order, the rules whose bit every field has.
func (h *host) matching(direction loader.Direction, p packet) (found []loader.Rule) {
	set, ok := h.sets[loader.RuleSetKey{Owner: owner, Direction: direction}]
	if !ok {
		return nil
	}
	address := func(field loader.MatchField, a netip.Addr) loader.RuleBits {
		return h.longestMatch(a.BitLen(), func(bits int) loader.MatchKey {
			return loader.NewAddressMatch(set.FiledUnder, set.Version, field, netip.PrefixFrom(a, bits))
		})
	}
	port := func(field loader.MatchField, port uint16) loader.RuleBits {
		return h.longestMatch(portFieldBits, func(bits int) loader.MatchKey {
			return loader.NewPortMatch(set.FiledUnder, set.Version, field, uint32(p.protocol)<<16|uint32(port), bits)
		})
	}
	fields := []loader.RuleBits{address(loader.FieldAddress, p.source), port(loader.FieldDestinationPort, p.destinationPort)}
	if set.BothEnds {
		fields = append(fields, address(loader.FieldOtherAddress, p.destination), port(loader.FieldSourcePort, p.sourcePort))
	}
	for i := range loader.MaxRules {
		if set.Revoked.Words[i/64]>>(i%64)&1 == 0 && !slices.ContainsFunc(fields, func(f loader.RuleBits) bool { return f.Words[i/64]>>(i%64)&1 == 0 }) {
			found = append(found, h.rules[loader.RuleKey{Owner: set.FiledUnder, Version: set.Version, Index: uint32(i)}])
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

func (d dice) firewallRule() model.FirewallRule {
	version, protocol := pick(d, 4, 6), d.protocol()
	return model.FirewallRule{
		Action:    pick(d, model.FirewallAllow, model.FirewallAllow, model.FirewallDeny, model.FirewallReject),
		IPVersion: version, Protocol: protocol, Source: d.prefix(version), Destination: d.prefix(version),
		SourcePorts: d.ports(protocol), DestinationPorts: d.ports(protocol),
	}
}

func TestFirewallsMatchAPlainReading(t *testing.T) {
	for seed := range uint64(60) {
		d, h := dice{rand.New(rand.NewPCG(seed, 0))}, newHost(t)
		policies := [2][]model.FirewallRule{}
		for range pick(d, 1, 5, 40, loader.MaxRules) {
			side := d.IntN(2)
			policies[side] = append(policies[side], d.firewallRule())
		}
		if err := h.firewall(owner, policies[0], policies[1]); err != nil {
			t.Fatal(err)
		}
		for range 200 {
			p, direction := d.packet(), pick(d, loader.DirectionIngress, loader.DirectionEgress)
			var want []loader.Rule
			for _, r := range policies[direction] {
				if accepts(r, p) {
					want = append(want, loader.Rule{Number: firewallRule(r).number(), Action: actions[r.Action]})
				}
			}
			if got := h.matching(direction, p); !slices.Equal(got, want) {
				t.Fatalf("seed %d, %+v: matched %v, want %v", seed, p, got, want)
			}
		}
		if set := policies[0]; len(policies[1]) == 0 && count(firewallRules(set))[tables.Matches] != len(h.matches) {
			t.Fatalf("seed %d: counted %v, and compiled %d matches", seed, count(firewallRules(set)), len(h.matches))
		}
	}
}

func TestSecurityGroupsMatchAPlainReading(t *testing.T) {
	for seed := range uint64(60) {
		d, h := dice{rand.New(rand.NewPCG(seed, 1))}, newHost(t)
		group := &model.SecurityGroup{Number: owner}
		for range pick(d, 1, 5, 200) {
			r := model.SecurityGroupRule{
				Direction: pick(d, model.Ingress, model.Egress), IPVersion: pick(d, 4, 6),
				Protocol: d.protocol(), RemoteGroupID: pick(d, "", "", "known", "unknown"),
			}
			if r.Ports = d.ports(r.Protocol); r.RemoteGroupID == "" {
				r.RemotePrefix = d.prefix(r.IPVersion)
			}
			group.Rules = append(group.Rules, r)
		}
		if err := h.group(group); err != nil {
			t.Fatal(err)
		}
		for range 200 {
			p, direction := d.packet(), pick(d, loader.DirectionIngress, loader.DirectionEgress)
			var want []loader.Rule
			for _, r := range group.Rules {
				plain := model.FirewallRule{IPVersion: r.IPVersion, Protocol: r.Protocol, Source: r.RemotePrefix, DestinationPorts: r.Ports}
				if r.RemoteGroupID != "unknown" && r.Direction == directions[direction] && accepts(plain, p) {
					want = append(want, loader.Rule{Number: groupRule(r, numberOf).number(), RemoteGroup: numberOf(r.RemoteGroupID), Action: loader.ActionAllow})
				}
			}
			got := h.matching(direction, p)
			plainFirst := slices.IsSortedFunc(got, func(a, b loader.Rule) int { return cmp.Compare(a.RemoteGroup, b.RemoteGroup) })
			for _, list := range [][]loader.Rule{got, want} {
				slices.SortFunc(list, func(a, b loader.Rule) int { return cmp.Compare(a.Number, b.Number) })
			}
			if !plainFirst || !slices.Equal(got, want) {
				t.Fatalf("seed %d, %+v: matched %v, want %v", seed, p, got, want)
			}
		}
	}
}

func allowing(number model.Number, ports ...uint16) *model.SecurityGroup {
	group := &model.SecurityGroup{Number: number}
	for _, port := range ports {
		group.Rules = append(group.Rules, model.SecurityGroupRule{
			ID: fmt.Sprint(number, " ", port), Number: number*1000 + uint32(port), Direction: model.Ingress,
			IPVersion: 4, Protocol: 6, Ports: &model.PortRange{Min: port, Max: port},
		})
	}
	return group
}

func toPort(port uint16) packet {
	return packet{source: netip.IPv4Unspecified(), destination: netip.IPv4Unspecified(), protocol: 6, destinationPort: port}
}

func TestEqualSetsAreStoredOnceAndStillNameTheirRules(t *testing.T) {
	h, groups := newHost(t), []*model.SecurityGroup{allowing(owner, 22, 80), allowing(owner+1, 80, 22)}
	for _, group := range groups {
		if err := h.group(group); err != nil || len(h.rules) != 2 {
			t.Fatalf("the rules are %v, with the error %v", h.rules, err)
		}
	}
	for _, group := range groups {
		if found := FindGroupRule(group, model.Ingress, h.matching(loader.DirectionIngress, toPort(80))[0].Number, numberOf); found.ID != fmt.Sprint(group.Number, " 80") {
			t.Errorf("group %d names rule %s", group.Number, found.ID)
		}
	}
}

func TestTheDigestFollowsTheSecretAndAllThatARuleSays(t *testing.T) {
	prefix, ports := netip.MustParsePrefix("10.0.0.0/8"), &model.PortRange{Min: 1, Max: 2}
	seen := map[apply.Version]bool{digest([]byte("secret"), []rule{{}}): true}
	for _, r := range []rule{
		{}, {action: model.FirewallAllow}, {remoteGroup: 1}, {ipVersion: 4}, {protocol: 6},
		{destinationPorts: ports}, {sourcePorts: ports}, {address: prefix}, {otherAddress: prefix},
	} {
		version := digest(nil, []rule{r})
		if seen[version] || version.Owner < topBit {
			t.Errorf("%+v has the digest %v", r, version)
		}
		seen[version] = true
	}
}

func TestAGroupThatCannotBeWrittenLosesOnlyItsDeletedRules(t *testing.T) {
	tooMany := []uint16{80}
	for port := range uint16(loader.MaxRules) {
		tooMany = append(tooMany, 1000+port)
	}
	for _, ports := range [][]uint16{{80, 443}, tooMany} {
		h := newHost(t)
		if err := cmp.Or(h.group(allowing(owner, 22, 80)), h.group(allowing(owner+1, 22, 80))); err != nil {
			t.Fatal(err)
		}
		h.full = len(ports) == 2
		if h.group(allowing(owner, ports...)) == nil {
			t.Fatal("the group does not fail")
		}
		for port, want := range map[uint16]int{22: 0, 80: 1, 443: 0} {
			if got := h.matching(loader.DirectionIngress, toPort(port)); len(got) != want {
				t.Errorf("with %d rules, port %d matches %v", len(ports), port, got)
			}
		}
		if other := h.sets[loader.RuleSetKey{Owner: owner + 1}]; other.Revoked != (loader.RuleBits{}) || len(h.rules) != 2 {
			t.Errorf("the group that shares the set has %+v, and the rules are %v", other, h.rules)
		}
	}
}

func TestAFirewallThatCannotBeWrittenAllowsNothingThatItForbids(t *testing.T) {
	allows := func(policy []model.FirewallRule, p packet) bool {
		i := slices.IndexFunc(policy, func(r model.FirewallRule) bool { return accepts(r, p) })
		return i >= 0 && policy[i].Action == model.FirewallAllow
	}
	kept := 0
	for seed := range uint64(150) {
		d, h := dice{rand.New(rand.NewPCG(seed, 2))}, newHost(t)
		var old []model.FirewallRule
		for range 12 {
			old = append(old, d.firewallRule())
		}
		if err := h.firewall(owner, old, nil); err != nil {
			t.Fatal(err)
		}
		wanted, onlyAllowsMore := slices.Clone(old), true
		for range 3 {
			switch i, j, added := d.IntN(len(wanted)), d.IntN(len(wanted)), d.firewallRule(); d.IntN(4) {
			case 0:
				wanted, onlyAllowsMore = slices.Delete(wanted, i, i+1), false
			case 1:
				wanted[i], wanted[j], onlyAllowsMore = wanted[j], wanted[i], false
			default:
				wanted, onlyAllowsMore = slices.Insert(wanted, i, added), onlyAllowsMore && added.Action == model.FirewallAllow
			}
			h.full = true
			_ = h.firewall(owner, wanted, nil)
			for range 100 {
				p := d.packet()
				matched := h.matching(loader.DirectionIngress, p)
				passes := len(matched) > 0 && matched[0].Action == loader.ActionAllow
				if passes && !allows(wanted, p) || onlyAllowsMore && !passes && allows(old, p) {
					t.Fatalf("seed %d: %+v matches %v", seed, p, matched)
				} else if passes {
					kept++
				}
			}
		}
	}
	if kept == 0 {
		t.Error("no packet passed")
	}
}

func TestDisabledFirewallHasNoSets(t *testing.T) {
	entries := apply.Entries{}
	group := &model.FirewallGroup{IngressRules: []model.FirewallRule{{Action: model.FirewallAllow, IPVersion: 4}}}
	if err := FirewallGroup(entries, nil, group); err != nil || len(tables.RuleSets.Rows(entries)) != 0 {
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
		err := FirewallGroup(apply.Entries{}, nil, &model.FirewallGroup{AdminStateUp: true, EgressRules: policy})
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

// The first release filed each group's rules under its own number, and so could fill the map with copies.
func TestAMapThatIsFullOfUnsharedSetsIsRewritten(t *testing.T) {
	const groups = 8
	maps := (&loadertest.Memory{Sizes: map[string]int{"rules": 2 * groups}}).Tables(nil)
	applier := apply.New(tables.All, maps)
	for number := model.Number(1); number <= groups; number++ {
		entries := apply.Entries{}
		if err := cmp.Or(
			tables.Rules.In(maps).Put(loader.RuleKey{Owner: number, Version: 4}, loader.Rule{Number: 1, Action: loader.ActionAllow}),
			tables.Rules.In(maps).Put(loader.RuleKey{Owner: number, Version: 4, Index: 1}, loader.Rule{Number: 2, Action: loader.ActionAllow}),
			tables.RuleSets.In(maps).Put(loader.RuleSetKey{Owner: number}, loader.RuleSet{Version: 4}),
			SecurityGroup(entries, nil, allowing(number, 22, uint16(80+number%3)), numberOf),
		); err != nil {
			t.Fatal(err)
		}
		applier.Set(fmt.Sprint(number), apply.Desired{Entries: entries})
	}
	reloadErr := applier.Reload()
	result, err := applier.Flush()
	if sizes := applier.Sizes(); cmp.Or(reloadErr, err) != nil || len(result.Failed) > 0 || sizes["rules"] != 6 || sizes["rule_sets"] != groups {
		t.Errorf("the flush did %+v, with the errors %v and %v, and left %v", result, reloadErr, err, sizes)
	}
}
