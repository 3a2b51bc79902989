package core

import (
	"cmp"
	"net/netip"
	"reflect"
	"slices"

	"neutrino/control/engine"
	"neutrino/control/model"
)

const maxDHCPOptions = 32

// Prefix is the pair's address as a prefix.
func (pair AddressPair) Prefix() netip.Prefix {
	prefix, _ := engine.ParsePrefix(pair.Address) // checked before it was stored
	return prefix.Masked()
}

// settlePortOptions checks and completes a port's groups, QoS policy, address pairs and DHCP options.
func settlePortOptions(tx *Tx, old, p *Port, given Input) error {
	if id, found := firstDuplicate(p.SecurityGroupIDs); found {
		return engine.BadRequest("Invalid input for security_groups. Reason: %s is listed twice.", engine.Quote(id))
	}
	slices.Sort(p.SecurityGroupIDs)
	if len(p.SecurityGroupIDs) > model.MaxGroupsPerPort {
		return engine.BadRequest("A port can have at most %d security groups.", model.MaxGroupsPerPort)
	}
	for _, id := range p.SecurityGroupIDs {
		if slices.Contains(old.SecurityGroupIDs, id) {
			continue
		}
		if _, err := SecurityGroups.Lookup(tx, id); err != nil {
			return err
		}
	}
	if err := cmp.Or(p.settleQoS(tx, old.QoSAttachment, given), checkPortSecurity(p, given)); err != nil {
		return err
	}
	if err := settleAddressPairs(old, p); err != nil {
		return err
	}
	if given.Has("extra_dhcp_opts") {
		if err := mergeDHCPOptions(old, p); err != nil {
			return err
		}
	}
	return refuseIdleOptions(old, p)
}

// bindingRequests are the keys of binding:profile that ask Neutron's drivers for a kind of
// attachment. Any other key is a note of the client's.
var bindingRequests = []string{"capabilities", "parent_name", "pci_slot", "tag", "trusted", "vtep-logical-switch", "vtep-physical-switch"}

// refuseIdleOptions refuses what would have no effect on this kind of port. It lets be what
// the port already had, so that such a port can still be updated.
func refuseIdleOptions(old, p *Port) error {
	addsPair := hasNew(old.AddressPairs, p.AddressPairs)
	addsFiltering := addsPair || hasNew(old.SecurityGroupIDs, p.SecurityGroupIDs) || !old.PortSecurity || !old.isTrusted()
	switch {
	case p.isTrusted() && p.PortSecurity && addsFiltering:
		return engine.BadRequest("A port with device owner %s is never filtered: turn its port security off, or choose an owner that does not start with network:.", p.DeviceOwner)
	case p.IsService() && (addsPair || hasNew(old.DHCPOptions, p.DHCPOptions)):
		return engine.BadRequest("Port %s has device owner %s and no workload, so it can have neither address pairs nor DHCP options.", p.ID, p.DeviceOwner)
	case old.AdminStateUp && !p.AdminStateUp && p.DeviceOwner == model.OwnerVIP:
		return engine.BadRequest("Port %s holds a VIP, and cannot be disabled: disable its load balancer instead.", p.ID)
	case old.AdminStateUp && !p.AdminStateUp && p.DeviceOwner == model.OwnerProxy:
		return engine.BadRequest("Port %s is a proxy's, and cannot be disabled: disable load balancer %s, or drain host %s.", p.ID, p.DeviceID, p.Host)
	case old.AdminStateUp && !p.AdminStateUp && p.DeviceOwner == model.OwnerFloatingIP:
		return engine.BadRequest("Port %s holds floating IP %s, and cannot be disabled: disassociate that instead.", p.ID, p.DeviceID)
	}
	return checkProfile(old.Profile, p.Profile)
}

func checkProfile(old, profile map[string]any) error {
	for _, key := range bindingRequests {
		if profile[key] != nil && !reflect.DeepEqual(profile[key], old[key]) {
			return engine.BadRequest("The binding:profile key %s is not supported, since every port is a plain device of its host: leave it out.", key)
		}
	}
	return nil
}

func checkPortSecurity(p *Port, given Input) error {
	switch {
	case p.PortSecurity:
		return nil
	case len(p.AddressPairs) > 0:
		return engine.Conflict("AddressPairAndPortSecurityRequired", "Port Security must be enabled in order to have allowed address pairs on a port.")
	case len(p.SecurityGroupIDs) == 0 || p.DeviceOwner == model.OwnerVIP:
		return nil
	case given.Has("security_groups"):
		return engine.BadRequestAs("PortSecurityAndIPRequiredForSecurityGroups", "Port security must be enabled in order to use security groups.")
	}
	return engine.Conflict("PortSecurityPortHasSecurityGroup", "Port has security group associated. Cannot disable port security until they are removed.")
}

func settleAddressPairs(old, p *Port) error {
	for i := range p.AddressPairs {
		pair := &p.AddressPairs[i]
		if _, err := engine.ParsePrefix(pair.Address); err != nil {
			return engine.BadRequest("Invalid input for allowed_address_pairs. Reason: %v.", err)
		}
		if pair.MAC == (model.MAC{}) || pair.MAC == old.MAC {
			pair.MAC = p.MAC
		}
		if err := checkMAC(pair.MAC); err != nil {
			return err
		}
	}
	if pair, found := firstDuplicate(p.AddressPairs); found {
		return engine.BadRequestAs("DuplicateAddressPairInRequest", "The address pair %s, %s is listed twice.", pair.Address, pair.MAC)
	}
	return nil
}

func (o DHCPOption) validate(ipVersion int) error {
	return model.DHCPOption{Name: o.Name, Value: *o.Value, IPVersion: ipVersion}.Validate()
}

// impliedIPVersion is 4, unless only DHCPv6 can serve the option.
func (o DHCPOption) impliedIPVersion() int {
	if o.Value != nil && o.validate(4) != nil && o.validate(6) == nil {
		return 6
	}
	return 4
}

// mergeDHCPOptions lays the options that were sent over the old ones, as Neutron does.
// A null value removes one.
func mergeDHCPOptions(old, p *Port) error {
	merged := slices.Clone(old.DHCPOptions)
	for _, option := range p.DHCPOptions {
		option.IPVersion = cmp.Or(option.IPVersion, option.impliedIPVersion())
		if option.IPVersion != 4 && option.IPVersion != 6 {
			return engine.BadRequest("Invalid input for extra_dhcp_opts. Reason: ip_version %d is not 4 or 6.", option.IPVersion)
		}
		merged = slices.DeleteFunc(merged, func(o DHCPOption) bool { return o.Name == option.Name && o.IPVersion == option.IPVersion })
		if option.Value == nil {
			continue
		}
		if err := option.validate(option.IPVersion); err != nil {
			return engine.BadRequest("Invalid input for extra_dhcp_opts. Reason: %v.", err)
		}
		merged = append(merged, option)
	}
	if len(merged) > maxDHCPOptions {
		return engine.BadRequest("A port can have at most %d extra_dhcp_opts.", maxDHCPOptions)
	}
	p.DHCPOptions = merged
	return nil
}
