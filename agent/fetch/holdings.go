package fetch

import (
	"maps"
	"reflect"
	"slices"

	"neutrino/control/model"
)

// shelf holds the objects of one type, and remembers which have changed.
type shelf[V any] struct{ items, changed map[string]*V }

func newShelf[V any]() shelf[V] { return shelf[V]{map[string]*V{}, map[string]*V{}} }

// put stores the object, or removes it if it is nil, and reports whether that changed anything.
func (s *shelf[V]) put(id string, object *V) bool {
	if reflect.DeepEqual(s.items[id], object) {
		return false
	}
	if s.items[id], s.changed[id] = object, object; object == nil {
		delete(s.items, id)
	}
	return true
}

func (s *shelf[V]) takeChanges() map[string]*V {
	changed := s.changed
	s.changed = map[string]*V{}
	return changed
}

// holdings is the copy, and the reasons for holding each part of it.
//
// Ports are the leaves of the graph, and never walked: only a local one leads anywhere,
// and those are counted in roots. So a port's change costs the same however many there are.
type holdings struct {
	self      string
	hosts     shelf[model.Host]
	networks  shelf[model.Network]
	ports     shelf[model.Port]
	groups    shelf[model.SecurityGroup]
	routers   shelf[model.Router]
	balancers shelf[model.LoadBalancer]

	plugged                              set[string]
	scheduledRouters, scheduledBalancers []string
	// roots counts the local ports on each network and in each group.
	roots map[interest]int
	// listed files each held port under every listing that would return it.
	listed sets[interest, string]
	wanted set[interest]
	// retraceOwed means that wanted may be out of date.
	retraceOwed bool
}

func newHoldings(self string) holdings {
	return holdings{
		self: self, hosts: newShelf[model.Host](), networks: newShelf[model.Network](), ports: newShelf[model.Port](),
		groups: newShelf[model.SecurityGroup](), routers: newShelf[model.Router](), balancers: newShelf[model.LoadBalancer](),
		roots: map[interest]int{}, listed: sets[interest, string]{}, retraceOwed: true,
	}
}

func (h *holdings) takeChanges() (update Update, changed bool) {
	o := Objects{
		Hosts: h.hosts.takeChanges(), Networks: h.networks.takeChanges(), Ports: h.ports.takeChanges(),
		Groups: h.groups.takeChanges(), Routers: h.routers.takeChanges(), Balancers: h.balancers.takeChanges(),
	}
	return Update{Objects: o}, o.Len() > 0
}

func (h *holdings) setPlugged(portIDs []string) {
	h.plugged, h.retraceOwed = set[string]{}, true
	for _, id := range portIDs {
		h.plugged.add(id)
	}
}

// listingsOf returns the listings that would return the port.
func (h *holdings) listingsOf(port *model.Port) []interest {
	listings := []interest{{kindNetworkPorts, port.NetworkID}}
	if port.Host == h.self {
		listings = append(listings, interest{kind: kindBoundPorts})
	}
	for _, group := range port.SecurityGroupIDs {
		listings = append(listings, interest{kindGroupMembers, group})
	}
	return listings
}

// putPort stores the port if there is a reason to hold it, and otherwise removes it.
func (h *holdings) putPort(id string, port *model.Port) {
	if port != nil && !h.plugged.has(id) && !slices.ContainsFunc(h.listingsOf(port), h.wanted.has) {
		port = nil
	}
	old := h.ports.items[id]
	if !h.ports.put(id, port) {
		return
	}
	// Counting the new one first keeps a root that both have from touching zero.
	h.countRoots(port, +1)
	h.countRoots(old, -1)
	if old != nil {
		for _, listing := range h.listingsOf(old) {
			h.listed.remove(listing, id)
		}
	}
	if port != nil {
		for _, listing := range h.listingsOf(port) {
			h.listed.add(listing, id)
		}
	}
}

func (h *holdings) countRoots(port *model.Port, by int) {
	if port == nil || port.Host != h.self {
		return
	}
	count := func(root interest) {
		before := h.roots[root]
		if h.roots[root] += by; h.roots[root] == 0 {
			delete(h.roots, root)
		}
		h.retraceOwed = h.retraceOwed || before == 0 || before+by == 0
	}
	count(interest{kindNetwork, port.NetworkID})
	for _, group := range port.SecurityGroupIDs {
		count(interest{kindGroup, group})
	}
}

// retrace works out what is reachable, and lets go of what no longer is.
func (h *holdings) retrace() (added, dropped []interest) {
	before := h.wanted
	h.wanted = h.reachable()
	for wanted := range h.wanted {
		if !before.has(wanted) {
			added = append(added, wanted)
		}
	}
	for unwanted := range before {
		if !h.wanted.has(unwanted) {
			dropped = append(dropped, unwanted)
			h.drop(unwanted)
		}
	}
	return added, dropped
}

func (h *holdings) reachable() set[interest] {
	found := set[interest]{}
	for _, always := range []kind{kindRegistration, kindHosts, kindScheduledRouters, kindScheduledBalancers, kindBoundPorts} {
		found.add(interest{kind: always})
	}
	var visit func(kind kind, ids ...string)
	visit = func(kind kind, ids ...string) {
		for _, id := range ids {
			if next := (interest{kind, id}); id != "" && !found.has(next) {
				found.add(next)
				h.visitNeighbours(next, visit)
			}
		}
	}
	visit(kindPort, slices.Collect(maps.Keys(h.plugged))...)
	visit(kindRouter, h.scheduledRouters...)
	visit(kindBalancer, h.scheduledBalancers...)
	for root := range h.roots {
		visit(root.kind, root.id)
		// Only a local port's rules are enforced here. A remote group is held for its number.
		if group := h.groups.items[root.id]; root.kind == kindGroup && group != nil {
			for _, rule := range group.Rules {
				visit(kindGroup, rule.RemoteGroupID)
				visit(kindGroupMembers, rule.RemoteGroupID)
			}
		}
	}
	return found
}

func (h *holdings) visitNeighbours(of interest, visit func(kind kind, ids ...string)) {
	if network := h.networks.items[of.id]; of.kind == kindNetwork && network != nil {
		visit(kindNetworkPorts, of.id)
		visit(kindRouter, network.RouterIDs...)
		visit(kindBalancer, network.LoadBalancerIDs...)
	}
	if router := h.routers.items[of.id]; of.kind == kindRouter && router != nil {
		for _, port := range router.Interfaces {
			visit(kindNetwork, port.NetworkID)
		}
		if router.Gateway != nil {
			visit(kindNetwork, router.Gateway.NetworkID)
		}
	}
	if balancer := h.balancers.items[of.id]; of.kind == kindBalancer && balancer != nil {
		visit(kindNetwork, balancer.VIPNetworkID)
		for _, pool := range balancer.Pools {
			for _, member := range pool.Members {
				visit(kindNetwork, member.NetworkID)
			}
		}
	}
}

func (h *holdings) drop(unwanted interest) {
	switch id := unwanted.id; unwanted.kind {
	case kindNetwork:
		h.networks.put(id, nil)
	case kindGroup:
		h.groups.put(id, nil)
	case kindRouter:
		h.routers.put(id, nil)
	case kindBalancer:
		h.balancers.put(id, nil)
	case kindPort:
		h.putPort(id, h.ports.items[id])
	default:
		for port := range h.listed[unwanted] {
			h.putPort(port, h.ports.items[port])
		}
	}
}
