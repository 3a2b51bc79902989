package model

import "slices"

// Exit is a router by whose gateway the packets of a fixed address can leave.
type Exit struct {
	*Router
	// First is the router on the address's own subnet, which may be the same.
	First *Router
}

// Exits returns those of an address, the nearest first. A further router counts only if it has a route back,
// which is its owner's consent. next_router of bpf/nat.h applies the same rule to each flow.
func (w Ways) Exits(network *Network, from FixedIP) (exits []Exit) {
	if network == nil || !from.Address.Is4() {
		return nil
	}
	var reached []Exit
	seen := map[string]bool{}
	reach := func(router, first *Router) {
		if !seen[router.ID] {
			seen[router.ID], reached = true, append(reached, Exit{router, first})
		}
	}
	w.eachRouterAt(network, func(router *Router, at FixedIP) {
		if at.SubnetID == from.SubnetID && network.StandingOf(router.ProjectID, at, w.project) != Stranger {
			reach(router, router)
		}
	})
	for crossed, done := 1, 0; crossed < maxRouters; crossed++ {
		last := reached[done:]
		done = len(reached)
		for _, exit := range last {
			for _, next := range w.routersAfter(exit.Router, network, from) {
				reach(next, exit.First)
			}
		}
	}
	return slices.DeleteFunc(reached, func(exit Exit) bool { return exit.Gateway == nil })
}

// routersAfter returns the next hops that are routers, get the address's packets untranslated, and route back to it.
func (w Ways) routersAfter(router *Router, home *Network, from FixedIP) (routers []*Router) {
	if len(router.Routes) == 0 && (router.Gateway == nil || router.EnableSNAT) {
		return nil
	}
	for _, l := range w.legsOf(router) {
		if !l.NextHop.Is4() || l.external && router.EnableSNAT {
			continue
		}
		next, standing := w.routerAt(l.network, l.NextHop)
		if next != nil && standing != Stranger && slices.ContainsFunc(longestMatches(w.legsOf(next), from.Address), func(back leg) bool {
			return !back.external && (back.network.ID == l.network.ID && back.extra || back.network.ID == home.ID)
		}) {
			routers = append(routers, next)
		}
	}
	return routers
}

// SNATRouters returns the routers that may translate what the port sends.
func (w Ways) SNATRouters(networkID string, addresses FixedIPs) (routers []*Router) {
	for _, from := range addresses {
		for _, exit := range w.Exits(w.Network(networkID), from) {
			if exit.SNATAddress().IsValid() && !slices.Contains(routers, exit.Router) {
				routers = append(routers, exit.Router)
			}
		}
	}
	return routers
}
