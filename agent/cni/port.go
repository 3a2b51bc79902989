package cni

import (
	"context"
	"net/netip"
	"slices"

	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/layer3/floatingips"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/subnets"
)

func (c *call) makePort(ctx context.Context, wanted request, objects named) (*ports.Port, error) {
	options := ports.CreateOpts{
		NetworkID: objects.networkID, Name: wanted.Name, MACAddress: wanted.MAC, SecurityGroups: objects.groupIDs,
		DeviceOwner: c.host.madeOwner(), DeviceID: c.attachment().String(),
	}
	if len(wanted.Addresses) > 0 {
		fixed, err := c.fixedIPs(ctx, wanted, objects.networkID)
		if options.FixedIPs = fixed; err != nil {
			return nil, err
		}
	}
	port, err := ports.Create(ctx, c.api, options).Extract()
	if err != nil {
		return nil, explain(err, "create a port on network %q", wanted.Network)
	} else if len(port.FixedIPs) == 0 {
		return nil, badConfig("network %q has no subnet, so the container would have no address: add one", wanted.Network)
	}
	return port, nil
}

// fixedIPs asks for the wanted addresses, and for any of an IP version that they leave out.
func (c *call) fixedIPs(ctx context.Context, wanted request, networkID string) (fixed []ports.IP, err error) {
	all, err := list(ctx, subnets.List(c.api, subnets.ListOpts{NetworkID: networkID, SortKey: "created_at", SortDir: "asc"}), subnets.ExtractSubnets)
	if err != nil {
		return nil, explain(err, "list the subnets of network %q", wanted.Network)
	}
	hasVersion := map[int]bool{}
	for _, want := range wanted.Addresses {
		i := slices.IndexFunc(all, func(subnet subnets.Subnet) bool {
			prefix, _ := netip.ParsePrefix(subnet.CIDR)
			return prefix.Contains(want.Address) && (want.Bits < 0 || want.Bits == prefix.Bits())
		})
		if i < 0 {
			return nil, badConfig("address %s, or its prefix length, fits no subnet of network %q: see `openstack subnet list`", want.Address, wanted.Network)
		}
		fixed, hasVersion[all[i].IPVersion] = append(fixed, ports.IP{SubnetID: all[i].ID, IPAddress: want.Address.String()}), true
	}
	for _, subnet := range all {
		// The server adds the addresses that derive from the MAC.
		derived := subnet.IPv6AddressMode == "slaac" || subnet.IPv6AddressMode == "dhcpv6-stateless"
		if !hasVersion[subnet.IPVersion] && !derived {
			fixed, hasVersion[subnet.IPVersion] = append(fixed, ports.IP{SubnetID: subnet.ID}), true
		}
	}
	return fixed, nil
}

// takePort marks an existing port as this attachment's. The revision keeps two hosts from both doing so.
func (c *call) takePort(ctx context.Context, wanted request, objects named) (*ports.Port, error) {
	port, err := c.findPort(ctx, wanted.Port)
	if err != nil {
		return nil, err
	}
	if port.DeviceOwner != "" || port.DeviceID != "" {
		return nil, failf(CodeInUse, "port %q is in use by %q (%s): stop that, or run `openstack port unset --device --device-owner %s`",
			wanted.Port, port.DeviceID, port.DeviceOwner, port.ID)
	}
	// Undoing this ADD would unplug it from its workload.
	if device, err := c.host.Agent.DeviceOf(ctx, port.ID); err != nil {
		return nil, err
	} else if device != "" {
		return nil, failf(CodeInUse, "port %q is plugged here as %s: run `neutrino unplug %s` first", wanted.Port, device, port.ID)
	}
	if err := c.checkFits(ctx, port, wanted, objects); err != nil {
		return nil, err
	}
	claim := ports.UpdateOpts{DeviceOwner: new(c.host.takenOwner()), DeviceID: new(c.attachment().String()), RevisionNumber: &port.RevisionNumber}
	taken, err := ports.Update(ctx, c.api, port.ID, claim).Extract()
	return taken, explain(err, "take port %q", wanted.Port)
}

// checkFits refuses a port that differs from what is asked for, since a port that is taken is not changed.
func (c *call) checkFits(ctx context.Context, port ports.Port, wanted request, objects named) error {
	misfit := func(what string, which any) error {
		return badConfig("port %q lacks the %s %v, and the plugin does not change a port that it takes: change the port, or do not ask for that", wanted.Port, what, which)
	}
	switch {
	case port.NetworkID != objects.networkID:
		return badConfig("port %q is not on network %q: name one that is", wanted.Port, wanted.Network)
	case wanted.MAC != "" && wanted.MAC != port.MACAddress:
		return misfit("MAC", wanted.MAC)
	case objects.groupIDs != nil && !slices.Equal(*objects.groupIDs, slices.Sorted(slices.Values(port.SecurityGroups))):
		return misfit("exact security groups", wanted.SecurityGroups)
	}
	for _, want := range wanted.Addresses {
		if !slices.ContainsFunc(port.FixedIPs, func(ip ports.IP) bool { return ip.IPAddress == want.Address.String() }) {
			return misfit("address", want.Address)
		}
	}
	if wanted.FloatingIP == "" {
		return nil
	}
	found, err := c.floatingIPs(ctx, floatingips.ListOpts{FloatingIP: wanted.FloatingIP, PortID: port.ID})
	if err == nil && len(found) == 0 {
		return misfit("floating IP", wanted.FloatingIP)
	}
	return err
}
