package core

import (
	"slices"
	"strings"

	"neutrino/control/engine"
	"neutrino/control/model"
)

// serves reports whether a port of a device owner gets an address from the subnet without naming it.
func (s *Subnet) serves(owner string) bool {
	return len(s.ServiceTypes) == 0 || slices.Contains(s.ServiceTypes, owner)
}

// subnetsFor returns those that serve a device owner: first the ones that name it, and then the ones for anybody.
func subnetsFor(owner string, subnets []*Subnet) []*Subnet {
	serving := slices.DeleteFunc(slices.Clone(subnets), func(s *Subnet) bool { return !s.serves(owner) })
	slices.SortStableFunc(serving, func(a, b *Subnet) int { return min(len(b.ServiceTypes), 1) - min(len(a.ServiceTypes), 1) })
	return serving
}

func noSubnetServes(networkID, owner string) error {
	return engine.Conflict("IpAddressGenerationFailureNoMatchingSubnet",
		"No subnet of network %s has the service type %s: name a subnet, or add that type to one.", networkID, engine.Quote(owner))
}

func (s *Subnet) checkServiceTypes() error {
	for _, owner := range s.ServiceTypes {
		if !strings.HasPrefix(owner, "network:") && !strings.HasPrefix(owner, "compute:") && owner != model.OwnerVIP {
			return engine.BadRequestAs("InvalidSubnetServiceType", "The service type %s is not valid: use a device owner that starts with network: or compute:, or %s.",
				engine.Quote(owner), model.OwnerVIP)
		}
	}
	if owner, found := firstDuplicate(s.ServiceTypes); found {
		return engine.BadRequest("Invalid input for service_types. Reason: %s is listed twice.", engine.Quote(owner))
	}
	if len(s.ServiceTypes) > 0 && s.usesEUI64() {
		return engine.Invalid("every workload derives an address from its MAC in this IPv6 mode, so service_types cannot keep any out: use dhcpv6-stateful.")
	}
	return nil
}
