//go:build root

package packet

import (
	"cmp"
	"flag"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"neutrino/control/model"
)

var neighbourSeed = flag.Uint64("neighbour-seed", 0, "the seed of the neighbours' requests")

func TestNeighboursLeaveEachOtherAlone(t *testing.T) {
	liveTogether(t, *neighbourSeed, 4, map[string]int{})
}

// liveTogether has two tenants take turns at random requests. After each turn, the other's
// statuses, map entries and packets must be as they were, and everyone's packets as their own objects say.
func liveTogether(t *testing.T, seed uint64, turns int, seen map[string]int) {
	const requestsPerTurn = 25
	w := newNeighbourhood(t, seed, seen)
	defer func() {
		if t.Failed() {
			t.Logf("the requests were:\n%s\nto repeat: go test -tags root,long ./test/packet -run 'FurtherNeighbours/seed=%d$'", strings.Join(w.history, "\n"), seed)
		}
	}()
	w.settle()
	before := w.tenants[1].observe()
	for turn := 0; turn < turns && !t.Failed(); turn++ {
		actor := w.tenants[turn%2]
		for range requestsPerTurn {
			actor.act()
		}
		w.settle()
		after := actor.other.observe()
		for _, key := range slices.Sorted(maps.Keys(merged(before, after))) {
			if before[key] != after[key] {
				t.Errorf("in turn %d, %s changed %s's %s from %q to %q", turn, actor.name, actor.other.name, key, before[key], after[key])
			}
		}
		theirs := actor.other.entries()
		for key, value := range actor.entries() {
			if other, claimed := theirs[key]; claimed && other != value {
				t.Errorf("both tenants claim %s, as %s and as %s", key, value, other)
			}
		}
		before = actor.observe()
		for _, a := range w.tenants {
			a.intrude()
		}
	}
}

func merged(all ...map[string]string) map[string]string {
	union := map[string]string{}
	for _, one := range all {
		maps.Copy(union, one)
	}
	return union
}

// observe returns all that the neighbour must not change.
func (a *tenant) observe() map[string]string {
	return merged(a.statuses(), a.entries(), a.names(), a.reachability())
}

func (a *tenant) workloads() []*node {
	return slices.DeleteFunc(slices.Clone(a.w.c.nodes), func(n *node) bool { return n.ProjectID != a.project || n.host == nil })
}

func (a *tenant) balancers() []*model.LoadBalancer {
	return slices.DeleteFunc(slices.Clone(a.w.c.balancers), func(b *model.LoadBalancer) bool { return b.ProjectID != a.project })
}

func (a *tenant) isOpen(n *node) bool { return slices.Contains(n.SecurityGroupIDs, a.open) }

// target is a workload's address, its floating IP, or a VIP.
type target struct {
	name     string
	address  netip.AddrPort
	node     *node
	floating *model.FloatingIP
	balancer *model.LoadBalancer
}

func (a *tenant) targets() (all []target) {
	for _, n := range a.workloads() {
		all = append(all, target{name: "port " + n.ID, address: n.at(v4, memberPort), node: n})
		for _, floating := range n.FloatingIPs {
			all = append(all, target{name: "floating IP " + floating.ID, address: at(floating.Address, memberPort), node: n, floating: &floating})
		}
	}
	for _, b := range a.balancers() {
		all = append(all, target{name: "VIP " + b.ID, address: at(b.VIP, 80), balancer: b})
	}
	return all
}

// hopTo is the next hop that a workload would choose.
func hopTo(from *node, to netip.Addr) netip.Addr {
	if subnet := from.network.Subnets[0]; !subnet.CIDR.Contains(to) {
		return subnet.GatewayIP
	}
	return to
}

// carry sends a packet by a next hop, and returns the node that it arrives at, if any.
func (w *neighbourhood) carry(from *node, hop netip.Addr, p packet) (*node, packet) {
	mac, known := from.neighbors[hop]
	if !known {
		if answers := from.ask(hop).framesAt(from.Name); len(answers) > 0 {
			mac = model.MAC(answers[0][6:])
		}
		if from.neighbors == nil {
			from.neighbors = map[netip.Addr]model.MAC{}
		}
		from.neighbors[hop] = mac
	}
	if mac == (model.MAC{}) {
		return nil, packet{}
	}
	d := from.send(p.via(mac))
	for _, n := range append([]*node{w.c.outside}, w.c.nodes...) {
		for _, frame := range d.framesAt(n.Name) {
			if got, err := parse(frame); err == nil && got.protocol == udp && got.toMAC == n.MAC {
				return n, got
			}
		}
	}
	return nil, packet{}
}

func (w *neighbourhood) datagram(from netip.Addr, to netip.AddrPort) packet {
	w.sourcePort++
	return opening(udp, at(from, 10000+w.sourcePort%50000), to)
}

// call returns who gets a datagram, whether it was relayed, and whether the answer comes back.
func (w *neighbourhood) call(from *node, to netip.AddrPort) (server *node, relayed, answered bool) {
	request := w.datagram(from.addresses[v4], to)
	server, seen := w.carry(from, hopTo(from, to.Addr()), request)
	if relayed = w.isProbe(seen.from.Addr()); server == nil || seen.to.Addr() != server.addresses[v4] {
		return server, relayed, false
	}
	client, answer := w.carry(server, hopTo(server, seen.from.Addr()), seen.reply())
	return server, relayed, client == from && answer.from == to && answer.to == request.from
}

// reachability calls each of the tenant's addresses from each of its workloads and from outside.
func (a *tenant) reachability() map[string]string {
	w, results := a.w, map[string]string{}
	outside := target{name: "outside", address: w.c.outside.at(v4, 53), node: w.c.outside}
	for _, from := range append(a.workloads(), w.c.outside) {
		for _, to := range append(a.targets(), outside) {
			if to.node == from || a.routesAbroad(from.addresses[v4]) || a.routesAbroad(to.address.Addr()) {
				continue
			}
			server, relayed, answered := w.call(from, to.address)
			name := fmt.Sprintf("call from %s at %s to %s at %s", cmp.Or(from.ID, from.Name), from.addresses[v4], to.name, to.address)
			// A private address may also be the neighbour's on a shared network, which the caller then rightly reaches.
			ambiguous := to.floating == nil && cidr(privateCIDRs[3]).Contains(to.address.Addr())
			switch {
			case server == nil:
			case server.ProjectID == a.other.project && !ambiguous:
				w.c.t.Errorf("%s's %s went to %s's port %s", a.name, name, a.other.name, server.ID)
			case server.ProjectID == a.project && from == w.c.outside && !a.isOpen(server) && !relayed:
				w.c.t.Errorf("%s's %s passed the groups of port %s", a.name, name, server.ID)
			case server.ProjectID == a.project || server == to.node:
				results[name] = fmt.Sprint(server.Name, " answered ", answered)
			}
			if why := a.promise(from, to); why != "" {
				if w.seen[why]++; !answered {
					w.c.t.Errorf("%s's %s got no answer, though it is %s", a.name, name, why)
				}
			}
		}
	}
	return results
}

// routes are the extra ones of the tenant's routers.
func (a *tenant) routes() (routes []model.Route) {
	for _, router := range a.w.c.routers {
		if router.ProjectID == a.project {
			routes = append(routes, router.Routes...)
		}
	}
	return routes
}

// routesAbroad reports whether the tenant itself sends an address to a next hop on a shared network, where anyone may be.
func (a *tenant) routesAbroad(address netip.Addr) bool {
	return slices.ContainsFunc(a.routes(), func(route model.Route) bool {
		return route.Destination.Contains(address) && !cidr("10.0.0.0/16").Contains(route.NextHop)
	})
}

// gatewayOf returns the router at the gateway address of a workload's subnet, if it is enabled.
func (c *cloud) gatewayOf(n *node) *model.Router {
	return first(c.routers, func(r *model.Router) bool {
		return r.AdminStateUp && slices.ContainsFunc(r.Interfaces, func(port model.RouterInterface) bool {
			return port.NetworkID == n.NetworkID && port.FixedIPs.Has(n.network.Subnets[0].GatewayIP)
		})
	})
}

// promise says why the tenant's own objects make a call work. It knows only the plain cases, and is otherwise empty.
func (a *tenant) promise(from *node, to target) string {
	c := a.w.c
	hasOwnRouterOn := func(networkID string) bool {
		return slices.ContainsFunc(c.Network(networkID).RouterIDs, func(id string) bool { return c.Router(id).ProjectID == a.project })
	}
	rerouted := slices.ContainsFunc(a.routes(), func(route model.Route) bool {
		return route.Destination.Contains(from.addresses[v4]) || route.Destination.Contains(to.address.Addr())
	})
	switch b := to.balancer; {
	case rerouted:
	case b != nil:
		members := b.Pools[0].Members
		plain := len(members) > 0 && !slices.ContainsFunc(members, func(m model.Member) bool {
			n := first(a.workloads(), func(n *node) bool { return n.NetworkID == m.NetworkID && n.FixedIPs.Has(m.Address) })
			return n == nil || n == from || !a.isOpen(n) || m.MonitorAddress.IsValid() || from == c.outside && c.gatewayOf(n) == nil ||
				from != c.outside && n.NetworkID != from.NetworkID
		})
		if plain && from == c.outside && b.VIPNetworkID == c.public.ID && !hasOwnRouterOn(c.public.ID) {
			return "to a public VIP"
		} else if plain && from != c.outside && b.VIPNetworkID == from.NetworkID {
			return "to a VIP on the link"
		}
	case to.floating != nil:
		if router := c.gatewayOf(to.node); from == c.outside && a.isOpen(to.node) && router != nil && router.ID == to.floating.RouterID {
			return "to a floating IP"
		}
	case from == c.outside:
	case to.node == c.outside:
		if router := c.gatewayOf(from); router != nil && router.Gateway != nil {
			return "through a gateway"
		}
	case from.NetworkID == to.node.NetworkID:
		return "on the link"
	case c.gatewayOf(from) != nil && c.gatewayOf(from) == c.gatewayOf(to.node):
		return "through a router"
	}
	return ""
}

// intrude sends what the tenant can at the neighbour: from its workloads by every router, also with
// the neighbour's addresses as sources, and from its load balancers' probe ports.
func (a *tenant) intrude() {
	w, victim := a.w, a.other
	for _, from := range a.workloads() {
		sources := []netip.Addr{from.addresses[v4]}
		for _, n := range victim.workloads() {
			if slices.ContainsFunc(from.AddressPairs, func(pair model.AddressPair) bool { return pair.Prefix.Contains(n.addresses[v4]) }) {
				sources = append(sources, n.addresses[v4])
			}
		}
		for _, to := range victim.targets() {
			hops := []netip.Addr{hopTo(from, to.address.Addr())}
			for _, id := range from.network.RouterIDs {
				for _, port := range w.c.Router(id).Interfaces {
					if hop := port.FixedIPs.First(false); port.NetworkID == from.NetworkID && !slices.Contains(hops, hop) {
						hops = append(hops, hop)
					}
				}
			}
			for _, source := range sources {
				for _, hop := range hops {
					got, seen := w.carry(from, hop, w.datagram(source, to.address))
					if got == nil || got.ProjectID != victim.project {
						w.seen["kept out"]++
					} else if !victim.isOpen(got) && !w.isProbe(seen.from.Addr()) {
						w.c.t.Errorf("%s's port at %s, sending from %s by %s to %s at %s, passed the groups of %s's port: %v",
							a.name, from.addresses[v4], source, hop, to.name, to.address, victim.name, seen)
					}
				}
			}
		}
	}
	for _, b := range a.balancers() {
		for _, member := range b.Pools[0].Members {
			a.checkHealth(b, member)
		}
	}
}

// isProbe tells the source of relayed traffic, which the relaying load balancer's own ports admit.
func (w *neighbourhood) isProbe(source netip.Addr) bool {
	return slices.ContainsFunc(w.c.nodes, func(n *node) bool { return n.DeviceOwner == model.OwnerProbe && n.FixedIPs.Has(source) })
}

// checkHealth sends the probe of a member that is in service.
func (a *tenant) checkHealth(b *model.LoadBalancer, member model.Member) {
	w := a.w
	if _, served := w.entries[b.ID][fmt.Sprint(b.Hosts[0], " members ", member.Number)]; !served {
		w.seen["a member out of service"]++
		return
	} else if b.Pools[0].Monitor == nil {
		return
	}
	from := first(w.c.nodes, func(n *node) bool { return n.ID == w.probe(b, member).ID })
	to := cmp.Or(member.MonitorAddress, member.Address)
	got, _ := w.carry(from, hopTo(from, to), w.datagram(from.addresses[v4], at(to, memberPort)))
	own := first(a.workloads(), func(n *node) bool { return n.NetworkID == member.NetworkID && n.FixedIPs.Has(to) })
	switch {
	case got != nil && got.ProjectID == a.other.project:
		w.c.t.Errorf("%s's probe of %s reached %s's port %s", a.name, to, a.other.name, got.ID)
	case own != nil && got != own:
		w.c.t.Errorf("%s's probe of %s did not reach its own port", a.name, to)
	case own != nil:
		w.seen["a probe of one's own port"]++
	}
}
