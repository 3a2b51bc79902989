package l3

import (
	"slices"

	"neutrino/control/model"
	"neutrino/loader"
)

// A project can give its own networks any addresses, and send from any on them. So what a router
// brings from there must not pass for another project's traffic.

// joinsProjects reports whether the interfaces are on networks of several projects.
func joinsProjects(ports []attachment) bool {
	projects := map[string]bool{}
	for _, port := range ports {
		if !port.external {
			projects[port.network.ProjectID] = true
		}
	}
	return len(projects) > 1
}

// guest returns the router's project if the network's owner did not choose the router, else zero.
func (a attachment) guest(router *model.Router) uint32 {
	if slices.ContainsFunc(a.FixedIPs, func(at model.FixedIP) bool {
		return a.network.StandingOf(router.ProjectID, at, a.network.ProjectID) != model.Stranger
	}) {
		return 0
	}
	return loader.ProjectDigest(router.ProjectID)
}

// soleProject returns the project that decides who has which address on the network, or zero if others have ports there too.
func (a attachment) soleProject() uint32 {
	if a.network.IsOpen() {
		return 0
	}
	return loader.ProjectDigest(a.network.ProjectID)
}
