package model

import (
	"cmp"
	"net/netip"
	"slices"
)

// Any project can attach a router to a shared network, and give its own networks any addresses.
// So an address means something only along a way, and a neighbour's router is on nobody else's.

// IsOpen reports whether projects other than the owner can put things on the network.
func (n *Network) IsOpen() bool { return n.Shared || n.External }

// Subnet returns the subnet with the id, or nil.
func (n *Network) Subnet(id string) *Subnet {
	return n.findSubnet(func(s Subnet) bool { return s.ID == id })
}

// SubnetWith returns the subnet around the address, or nil.
func (n *Network) SubnetWith(address netip.Addr) *Subnet {
	return n.findSubnet(func(s Subnet) bool { return s.CIDR.Contains(address) })
}

func (n *Network) findSubnet(matches func(Subnet) bool) *Subnet {
	if i := slices.IndexFunc(n.Subnets, matches); i >= 0 {
		return &n.Subnets[i]
	}
	return nil
}

// sendsTo reports whether the subnet's owner has made the address its gateway or a next hop.
func (s *Subnet) sendsTo(address netip.Addr) bool {
	return s != nil && (s.GatewayIP == address || slices.ContainsFunc(s.HostRoutes, func(r Route) bool { return r.NextHop == address }))
}

// Standing is why a router on a subnet may carry a project's packets. A higher one is preferred.
type Standing int

// The standings.
const (
	// Stranger is a neighbour's router, which carries none.
	Stranger Standing = iota
	// Invited is there by the choice of the network's owner or of an admin.
	Invited
	// Own is the project's.
	Own
	// Gateway holds the subnet's gateway address.
	Gateway
)

// StandingOf judges, for a project, the router of routerProject that has an address on the network.
func (n *Network) StandingOf(routerProject string, at FixedIP, project string) Standing {
	switch subnet := n.Subnet(at.SubnetID); {
	case subnet != nil && subnet.GatewayIP == at.Address:
		return Gateway
	case routerProject == project:
		return Own
	case !n.IsOpen() || routerProject == n.ProjectID || subnet.sendsTo(at.Address):
		return Invited
	}
	return Stranger
}

// Topology finds objects, in the server's database or in an agent's replica. Each result may be nil.
type Topology interface {
	Network(id string) *Network
	Router(id string) *Router
	PortAt(networkID string, address netip.Addr) *Port
}

// Ways follows one project's packets as the programs would. It remembers, so it must not outlive a change of routers.
type Ways struct {
	Topology
	project string
	routers map[string]*Router
	ends    map[crossing]End
}

// NewWays returns the ways of a project.
func NewWays(topology Topology, project string) Ways {
	return Ways{topology, project, map[string]*Router{}, map[crossing]End{}}
}

// eachRouterAt visits the addresses that routers have in service on the network.
func (w Ways) eachRouterAt(network *Network, visit func(*Router, FixedIP)) {
	for _, id := range slices.Sorted(slices.Values(network.RouterIDs)) {
		router := w.Router(id)
		if router == nil || !router.AdminStateUp {
			continue
		}
		for _, port := range router.Interfaces {
			if port.AdminStateUp && port.NetworkID == network.ID {
				for _, fixed := range port.FixedIPs {
					visit(router, fixed)
				}
			}
		}
	}
}

// RouterOn returns the router of the highest standing on the subnet, or nil if there are only strangers.
func (w Ways) RouterOn(network *Network, subnetID string) *Router {
	found, known := w.routers[subnetID]
	if known {
		return found
	}
	best := Stranger
	w.eachRouterAt(network, func(router *Router, at FixedIP) {
		if at.SubnetID != subnetID {
			return
		}
		if standing := network.StandingOf(router.ProjectID, at, w.project); standing > best {
			found, best = router, standing
		}
	})
	w.routers[subnetID] = found
	return found
}

// SubnetsAround returns the subnets around an address that are on the network, then those behind
// the project's own routers there, and then those behind the other routers that are no strangers.
func (w Ways) SubnetsAround(networkID string, address netip.Addr) (ids []string) {
	network := w.Network(networkID)
	if network == nil {
		return nil
	}
	if subnet := network.SubnetWith(address); subnet != nil {
		ids = append(ids, subnet.ID)
	}
	var others []string
	for _, id := range network.RouterIDs {
		router := w.Router(id)
		if router == nil || !w.mayUse(router, network) {
			continue
		}
		for _, port := range router.Interfaces {
			behind := w.Network(port.NetworkID)
			if behind == nil {
				continue
			}
			switch subnet := behind.SubnetWith(address); {
			case subnet == nil || !port.FixedIPs.On(subnet.ID).IsValid():
			case router.ProjectID == w.project:
				ids = append(ids, subnet.ID)
			default:
				others = append(others, subnet.ID)
			}
		}
	}
	return append(ids, others...)
}

func (w Ways) mayUse(router *Router, network *Network) bool {
	return slices.ContainsFunc(router.Interfaces, func(port RouterInterface) bool {
		return port.NetworkID == network.ID &&
			slices.ContainsFunc(port.FixedIPs, func(at FixedIP) bool { return network.StandingOf(router.ProjectID, at, w.project) != Stranger })
	})
}

// End is where the packets for an address come to.
type End struct {
	// Network is nil if they leave the deployment, or get nowhere.
	Network *Network
	// Owner is the project of the port or router that takes them or, if there is none, of the network.
	Owner string
	// Port has the address itself, and is at most one router away.
	Port *Port
	// Others are the ends of the flows that take another of several equal routes.
	Others []End
}

// All returns the end and its others.
func (e End) All() []End { return append([]End{e}, e.Others...) }

// maxRouters is MAX_ROUTERS of the programs.
const maxRouters = 4

// Member returns the end of what a load balancer sends to a member.
func (w Ways) Member(network *Network, m *Member) End {
	if port := w.PortAt(network.ID, m.Address); port != nil {
		return End{Network: network, Owner: cmp.Or(port.ProjectID, network.ProjectID), Port: port}
	}
	if router := w.RouterOn(network, m.SubnetID); router != nil {
		return w.route(router, m.Address, 1)
	}
	if network.SubnetWith(m.Address) != nil {
		return w.onLink(network, m.Address)
	}
	return End{}
}

// Probe returns the end of a member's health checks, which follow their subnet's routes as a workload does.
func (w Ways) Probe(network *Network, m *Member) End {
	address, subnet := cmp.Or(m.MonitorAddress, m.Address), network.Subnet(m.SubnetID)
	if subnet == nil {
		return End{}
	}
	var best Route
	for _, route := range append([]Route{{Destination: subnet.CIDR}}, subnet.WorkloadRoutes()...) {
		if route.Destination.Contains(address) && route.Destination.Bits() > best.Destination.Bits() {
			best = route
		}
	}
	switch {
	case !best.Destination.IsValid():
		return End{}
	case !best.NextHop.IsValid() || best.NextHop.IsUnspecified():
		return w.onLink(network, address)
	}
	return w.via(network, best.NextHop, address, 0)
}

func (w Ways) routerAt(network *Network, address netip.Addr) (found *Router, standing Standing) {
	w.eachRouterAt(network, func(router *Router, at FixedIP) {
		if at.Address == address {
			found, standing = router, network.StandingOf(router.ProjectID, at, w.project)
		}
	})
	return found, standing
}

func (w Ways) onLink(network *Network, address netip.Addr) End {
	if port := w.PortAt(network.ID, address); port != nil {
		return End{Network: network, Owner: cmp.Or(port.ProjectID, network.ProjectID), Port: port}
	}
	if router, _ := w.routerAt(network, address); router != nil {
		return End{Network: network, Owner: router.ProjectID}
	}
	return End{Network: network, Owner: network.ProjectID}
}

// via goes on from a next hop, after so many routers.
func (w Ways) via(network *Network, nextHop, address netip.Addr, crossed int) End {
	if router, standing := w.routerAt(network, nextHop); router != nil && standing != Stranger {
		return w.route(router, address, crossed+1)
	}
	end := w.onLink(network, nextHop)
	end.Port = nil
	// The network's owner offers everyone its gateway.
	if slices.ContainsFunc(network.Subnets, func(s Subnet) bool { return s.sendsTo(nextHop) }) && end.Owner == network.ProjectID {
		return End{}
	}
	return end
}

// leg is one of a router's routes. A connected one has no next hop.
type leg struct {
	Route
	network         *Network
	external, extra bool
}

// longestMatches returns the routes that share the flows for an address, of legs in order of rank.
func longestMatches(legs []leg, address netip.Addr) (best []leg) {
	for _, l := range legs {
		switch {
		case !l.Destination.Contains(address):
		case best == nil || l.Destination.Bits() > best[0].Destination.Bits():
			best = []leg{l}
		case l.Destination.Bits() == best[0].Destination.Bits() && l.extra && best[0].extra:
			best = append(best, l)
		}
	}
	return best
}

// legsOf returns a router's routes in order of rank.
func (w Ways) legsOf(router *Router) (legs []leg) {
	var defaults []leg
	for _, port := range slices.Backward(router.Ports()) {
		network, external := w.Network(port.NetworkID), port == router.Gateway
		if network == nil || !port.AdminStateUp {
			continue
		}
		for _, subnet := range network.Subnets {
			on := port.FixedIPs.On(subnet.ID).IsValid()
			if on || external {
				legs = append(legs, leg{Route{Destination: subnet.CIDR}, network, external, false})
			}
			if on && external && subnet.GatewayIP.IsValid() {
				defaults = append(defaults, leg{Route{netip.PrefixFrom(subnet.GatewayIP, 0).Masked(), subnet.GatewayIP}, network, true, false})
			}
		}
	}
	connected := legs
	for _, route := range router.Routes {
		for _, l := range longestMatches(connected, route.NextHop) {
			legs = append(legs, leg{route, l.network, l.external, true})
		}
	}
	return append(legs, defaults...)
}

// route goes on from the router that is the crossed'th of the way.
func (w Ways) route(router *Router, address netip.Addr, crossed int) End {
	key := crossing{router.ID, address, crossed}
	if end, known := w.ends[key]; known || crossed > maxRouters {
		return end
	}
	var ends []End
	for _, l := range longestMatches(w.legsOf(router), address) {
		for _, end := range w.follow(router, l, address, crossed).All() {
			end.Others = nil
			if !slices.ContainsFunc(ends, func(e End) bool { return e.Network == end.Network && e.Owner == end.Owner }) {
				ends = append(ends, end)
			}
		}
	}
	if len(ends) > 1 {
		ends[0].Port, ends[0].Others = nil, ends[1:]
	}
	w.ends[key] = append(ends, End{})[0]
	return w.ends[key]
}

// crossing is a call of route. Without their results, each router's equal routes would multiply the next one's.
type crossing struct {
	routerID string
	address  netip.Addr
	crossed  int
}

func (w Ways) follow(router *Router, l leg, address netip.Addr, crossed int) (end End) {
	switch {
	case l.external && router.EnableSNAT && address.Is4():
		return End{} // From here on they are anybody's traffic, and bypass nothing.
	case l.NextHop.IsValid() && (!l.external || w.PortAt(l.network.ID, address) == nil):
		return w.via(l.network, l.NextHop, address, crossed)
	}
	if end = w.onLink(l.network, address); crossed > 1 {
		end.Port = nil
	}
	return end
}

// IsFor reports whether a member of the project may end here, if the others were chosen for it.
// An object of version 1.0 has no project, and is trusted.
func (e End) IsFor(project string, others []string) bool {
	if slices.ContainsFunc(e.Others, func(other End) bool { return !other.IsFor(project, others) }) {
		return false
	}
	if e.Network == nil || project == "" || e.Owner == "" && !e.Network.Shared {
		return true
	}
	return e.Owner == project || e.Network.ProjectID == project && !e.Network.IsOpen() || slices.Contains(others, e.Owner)
}
