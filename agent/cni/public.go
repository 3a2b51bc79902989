package cni

import (
	"context"
	"fmt"
	"net/netip"
	"slices"

	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/layer3/floatingips"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/layer3/portforwarding"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"

	"neutrino/control/model"
)

// expose gives the port its floating IP and its published ports, and returns the ids of the floating IPs involved.
func (c *call) expose(ctx context.Context, port *ports.Port, wanted request, objects named) (ids []string, err error) {
	if wanted.FloatingNetwork == "" && wanted.FloatingIP == "" && len(wanted.Published) == 0 {
		return nil, nil
	}
	i := slices.IndexFunc(port.FixedIPs, func(ip ports.IP) bool {
		address, _ := netip.ParseAddr(ip.IPAddress)
		return address.Is4()
	})
	if i < 0 {
		return nil, badConfig("floating IPs and published ports need an IPv4 address: give network %q an IPv4 subnet", wanted.Network)
	}
	fixed := port.FixedIPs[i].IPAddress
	if ids, err = c.publish(ctx, port.ID, fixed, wanted.Published); err != nil {
		return nil, err
	}
	var floating *floatingips.FloatingIP
	switch {
	case wanted.FloatingIP != "":
		floating, err = c.associate(ctx, port.ID, fixed, wanted.FloatingIP)
	case wanted.FloatingNetwork != "":
		floating, err = floatingips.Create(ctx, c.api, floatingips.CreateOpts{
			FloatingNetworkID: objects.floatingNetworkID, PortID: port.ID, FixedIP: fixed, Description: c.host.label(c.attachment()),
		}).Extract()
		err = explain(err, "create a floating IP on network %q", wanted.FloatingNetwork)
	default:
		return ids, nil
	}
	if err != nil {
		return nil, err
	}
	return append(ids, floating.ID), nil
}

// associate needs no undoing: deleting the port frees the floating IP.
func (c *call) associate(ctx context.Context, portID, fixed, address string) (*floatingips.FloatingIP, error) {
	floating, err := c.findFloatingIP(ctx, address)
	if err != nil || floating.PortID == portID {
		return &floating, err
	} else if floating.PortID != "" {
		return nil, failf(CodeInUse, "floating IP %s stands for port %s: stop that workload, or run `openstack floating ip unset --port %[1]s`", address, floating.PortID)
	}
	change := floatingips.UpdateOpts{PortID: &portID, FixedIP: fixed, RevisionNumber: &floating.RevisionNumber}
	return &floating, explain(floatingips.Update(ctx, c.api, floating.ID, change).Err, "associate floating IP %s", address)
}

func (c *call) publish(ctx context.Context, portID, fixed string, published []publishedPort) (ids []string, err error) {
	idOf := map[netip.Addr]string{}
	for _, p := range published {
		if idOf[p.FloatingIP] == "" {
			floating, err := c.findFloatingIP(ctx, p.FloatingIP.String())
			if err != nil {
				return nil, fmt.Errorf("publish port %d: %w", p.Outside, err)
			}
			idOf[p.FloatingIP], ids = floating.ID, append(ids, floating.ID)
		}
		err := portforwarding.Create(ctx, c.api, idOf[p.FloatingIP], portforwarding.CreateOpts{
			Protocol: p.Protocol, ExternalPort: p.Outside, InternalPort: p.Inside, InternalPortID: portID, InternalIPAddress: fixed,
			Description: c.host.label(c.attachment()),
		}).Err
		if err != nil {
			return nil, explain(err, "publish port %d on %s", p.Outside, p.FloatingIP)
		}
	}
	return ids, nil
}

func (c *call) checkActive(ctx context.Context, floatingIDs []string) error {
	for _, id := range floatingIDs {
		floating, err := floatingips.Get(ctx, c.api, id).Extract()
		if err != nil {
			return explain(err, "read floating IP %s", id)
		} else if floating.Status != string(model.StatusActive) {
			return fmt.Errorf("floating IP %s is %s: see `neutrino status` on the gateway hosts of router %s", floating.FloatingIP, floating.Status, floating.RouterID)
		}
	}
	return nil
}

// unpublish is for a port that stays. Deleting a port deletes its forwardings.
func (c *call) unpublish(ctx context.Context, a attachment) error {
	all, err := c.floatingIPs(ctx, floatingips.ListOpts{})
	for _, floating := range all {
		if floating.PortID != "" || floating.RouterID == "" {
			continue // It has no forwardings.
		}
		ours, err := list(ctx, portforwarding.List(c.api, portforwarding.ListOpts{Description: c.host.label(a)}, floating.ID), portforwarding.ExtractPortForwardings)
		for _, forwarding := range ours {
			if err == nil {
				err = unlessGone(portforwarding.Delete(ctx, c.api, floating.ID, forwarding.ID).Err)
			}
		}
		if unlessGone(err) != nil {
			return explain(err, "delete the port forwardings of %s", floating.FloatingIP)
		}
	}
	return err
}
