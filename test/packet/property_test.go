//go:build root

package packet

import (
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"

	"neutrino/control/model"
)

// dice draws from small ranges, so that rules overlap and packets land on their edges.
type dice struct{ *rand.Rand }

func pick[T any](d dice, choices ...T) T { return choices[d.IntN(len(choices))] }

func (d dice) port() uint16 { return pick[uint16](d, 0, 252, 1020, 32764, 65528) + uint16(d.IntN(8)) }

func (d dice) protocol(f family) uint8 { return pick(d, tcp, udp, sctp, gre, f.icmp()) }

// service is a destination port, or an ICMP type and code that is neither an error nor the link's.
func (d dice) service(protocol uint8) uint16 {
	if protocol == icmp4 || protocol == icmp6 {
		return pick[uint16](d, 200, 201)<<8 | uint16(d.IntN(3))
	}
	return d.port()
}

func (d dice) ports(protocol uint8) *model.PortRange {
	if protocol == 0 || protocol == gre || d.IntN(4) == 0 {
		return nil
	}
	a, b := d.service(protocol), d.service(protocol)
	return &model.PortRange{Min: min(a, b), Max: max(a, b)}
}

func (d dice) prefix(f family, nodes []*node) netip.Prefix {
	if d.IntN(3) == 0 {
		return netip.Prefix{}
	}
	near := pick(d, nodes...).addresses[f]
	return netip.PrefixFrom(near, near.BitLen()-pick(d, 0, 0, 1, 2, 8, near.BitLen())).Masked()
}

func (d dice) ruleProtocol(f family) uint8 {
	if d.IntN(12) == 0 {
		return 0
	}
	return d.protocol(f)
}

func (d dice) groupRules(groups []*model.SecurityGroup, nodes []*node) (rules []model.SecurityGroupRule) {
	for range pick(d, 0, 10, 40, 200) {
		f := pick(d, v4, v6)
		rule := model.SecurityGroupRule{Direction: pick(d, model.Ingress, model.Egress), IPVersion: f.version(), Protocol: d.ruleProtocol(f)}
		if rule.Ports = d.ports(rule.Protocol); d.IntN(3) == 0 {
			rule.RemoteGroupID = pick(d, groups...).ID
		} else {
			rule.RemotePrefix = d.prefix(f, nodes)
		}
		rules = append(rules, rule)
	}
	return rules
}

func (d dice) firewallRules(nodes []*node) (rules []model.FirewallRule) {
	for range pick(d, 30, 150) {
		f := pick(d, v4, v6)
		rule := model.FirewallRule{
			Action: pick[model.FirewallAction](d, "allow", "allow", "allow", "deny", "reject"), IPVersion: f.version(),
			Protocol: d.ruleProtocol(f), Source: d.prefix(f, nodes), Destination: d.prefix(f, nodes),
		}
		if rule.Protocol == tcp || rule.Protocol == udp {
			rule.SourcePorts, rule.DestinationPorts = d.ports(rule.Protocol), d.ports(rule.Protocol)
		}
		rules = append(rules, rule)
	}
	return rules
}

func inRange(ports *model.PortRange, port uint16) bool {
	return ports == nil || ports.Min <= port && port <= ports.Max
}

func inPrefix(prefix netip.Prefix, address netip.Addr) bool {
	return !prefix.IsValid() || prefix.Contains(address)
}

func (p packet) matches(version int, protocol uint8, ports *model.PortRange) bool {
	return version == p.family().version() && (protocol == 0 || protocol == p.protocol) && inRange(ports, p.to.Port()|p.message)
}

func (n *node) allows(direction model.Direction, remote *node, p packet) bool {
	for _, group := range n.c.groups {
		for _, rule := range group.Rules {
			if slices.Contains(n.SecurityGroupIDs, group.ID) && rule.Direction == direction &&
				p.matches(rule.IPVersion, rule.Protocol, rule.Ports) && inPrefix(rule.RemotePrefix, remote.addresses[p.family()]) &&
				(rule.RemoteGroupID == "" || slices.Contains(remote.SecurityGroupIDs, rule.RemoteGroupID)) {
				return true
			}
		}
	}
	return direction == model.Egress && p.protocol == icmp6
}

func firstMatch(rules []model.FirewallRule, p packet) model.FirewallAction {
	for _, rule := range rules {
		if p.matches(rule.IPVersion, rule.Protocol, rule.DestinationPorts) && inRange(rule.SourcePorts, p.from.Port()) &&
			inPrefix(rule.Source, p.from.Addr()) && inPrefix(rule.Destination, p.to.Addr()) {
			return rule.Action
		}
	}
	return model.FirewallDeny
}

// plainVerdict reads the rules as the API describes them. It returns the drop, or "".
func plainVerdict(from, to *node, firewalls map[*model.Network]*model.FirewallGroup, p packet) string {
	if !from.allows(model.Egress, to, p) {
		return "egress_denied"
	}
	if from.network != to.network {
		for _, rules := range [][]model.FirewallRule{firewalls[from.network].EgressRules, firewalls[to.network].IngressRules} {
			switch firstMatch(rules, p) {
			case model.FirewallDeny:
				return "firewall_denied"
			case model.FirewallReject:
				return "firewall_rejected"
			}
		}
	}
	if !to.allows(model.Ingress, from, p) {
		return "ingress_denied"
	}
	return ""
}

func TestRandomRulesAgreeWithAPlainReading(t *testing.T) {
	c := newCloud(t, wiring{xdp: true})
	nodes := []*node{c.port(c.h1, c.blue, 8), c.port(c.h1, c.blue, 9), c.port(c.h2, c.blue, 11), c.port(c.h1, c.green, 8), c.port(c.h3, c.green, 10)}
	groups := []*model.SecurityGroup{c.group(), c.group(), c.group()}
	blue, green := c.firewalls()
	firewalls, verdicts := map[*model.Network]*model.FirewallGroup{c.blue: blue, c.green: green}, map[string]int{}
	for seed := range uint64(20) {
		d := dice{rand.New(rand.NewPCG(seed, 0))}
		for _, group := range groups {
			group.Rules = d.groupRules(groups, nodes)
		}
		for _, firewall := range []*model.FirewallGroup{blue, green} {
			firewall.IngressRules, firewall.EgressRules = d.firewallRules(nodes), d.firewallRules(nodes)
		}
		for _, n := range nodes {
			n.SecurityGroupIDs = slices.Compact([]string{pick(d, groups...).ID, pick(d, groups...).ID})
		}
		c.apply()
		for range 200 {
			order, f := d.Perm(len(nodes)), pick(d, v4, v6)
			from, to, protocol := nodes[order[0]], nodes[order[1]], d.protocol(f)
			p := opening(protocol, from.at(f, d.port()), to.at(f, d.port()))
			if protocol == f.icmp() {
				p.from, p.message = from.at(f, 0), d.service(protocol)
			}
			result, want := from.send(p), plainVerdict(from, to, firewalls, p)
			if arrived := len(result.framesAt(to.Name)) == 1; arrived != (want == "") || !arrived && !slices.Equal(result.drops, []string{want}) {
				t.Fatalf("seed %d: %v should end in %q, but: %v", seed, p, want, result)
			}
			verdicts[want]++
			// A later packet must not pass as this one's reply.
			from.host.forget(t)
			to.host.forget(t)
		}
	}
	equal(t, "kinds of verdict seen", len(verdicts), 5)
}
