package doctor

import (
	"context"
	"maps"
	"slices"
)

// checkNetworks looks for a misspelt physical network. A host may be set up before its networks
// are made, so an unused name is suspect only beside a used one that the host lacks.
func (e *exam) checkNetworks(context.Context) {
	own := append(slices.Sorted(maps.Keys(e.BridgeMappings)), e.RoutedNetworks...)
	switch {
	case len(own) == 0:
		return
	case e.deployment == nil:
		e.skip("it needs the server's networks, which a host can ask for once it has joined")
		return
	case e.inUseErr != nil:
		e.skip(e.inUseErr.Error())
		return
	}
	lacking := slices.DeleteFunc(slices.Clone(e.inUse), func(name string) bool { return slices.Contains(own, name) })
	for _, name := range own {
		switch {
		case slices.Contains(e.inUse, name):
			e.pass("the physical network %q is in use", name)
		case len(lacking) == 0:
			e.pass("no network is on the physical network %q yet", name)
		case slices.Contains(e.RoutedNetworks, name):
			e.warnUnused(name, "routed_networks", lacking)
		default:
			e.warnUnused(name, "bridge_mappings and physical_interfaces", lacking)
		}
	}
}

func (e *exam) warnUnused(name, settings string, lacking []string) {
	e.warn("if the name is misspelt, correct it in "+settings+", and restart the agent",
		"no network is on the physical network %q, while some are on %q, which this host lacks", name, lacking)
}
