package cni

import (
	"context"
	"fmt"
	"slices"

	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/layer3/floatingips"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"
)

func (c *call) del(ctx context.Context) error {
	if c.host.checkLength(c.attachment()) != nil {
		return nil // ADD has refused it.
	}
	r, err := c.host.lock(ctx, c.attachment())
	if err != nil {
		return err
	}
	defer r.unlock()
	if err := c.unplug(ctx, r); err != nil {
		return err
	}
	if err = c.logIn(ctx); err == nil {
		err = c.remove(ctx, r)
	}
	if err != nil {
		return fmt.Errorf("the container is unplugged, and the next call that can log in removes any port of its own: %w", err)
	}
	if c.host.checkAgent(ctx) == nil {
		c.collectDead(ctx)
	}
	return nil
}

// unplug needs neither the server nor the agent.
func (c *call) unplug(ctx context.Context, r *record) error {
	if r.PortID == "" {
		return nil
	}
	// From here on the attachment counts as dead, even if this call dies and its device stays.
	r.Request, r.Result = nil, nil
	warn("note a removal", r.save())
	if err := c.host.Agent.Unplug(ctx, r.PortID); err != nil {
		return err
	}
	r.unplugged, r.PortID = r.PortID, ""
	warn("note a removal", r.save())
	return nil
}

// remove takes away all that an attachment has. The port goes last, since it is what leads to the rest.
func (c *call) remove(ctx context.Context, r *record) error {
	if err := c.unplug(ctx, r); err != nil {
		return err
	}
	made, err := c.floatingIPs(ctx, floatingips.ListOpts{Description: c.host.label(r.attachment)})
	if err != nil {
		return err
	}
	held, err := c.portsToRelease(ctx, r)
	if err != nil {
		return err
	}
	for _, floating := range made {
		if floating.PortID == "" || slices.ContainsFunc(held, func(port ports.Port) bool { return port.ID == floating.PortID }) {
			err = floatingips.Delete(ctx, c.api, floating.ID).Err
		} else { // Its user has moved it to another port, and so keeps it.
			err = floatingips.Update(ctx, c.api, floating.ID, floatingips.UpdateOpts{Description: new("")}).Err
		}
		if err = unlessGone(err); err != nil {
			return explain(err, "release floating IP %s", floating.FloatingIP)
		}
	}
	for _, port := range held {
		if err == nil && port.ID != r.unplugged {
			// After a reboot there is no record, but Open vSwitch still has its own.
			err = c.host.Agent.Unplug(ctx, port.ID)
		}
		if err == nil {
			err = c.release(ctx, r.attachment, port)
		}
	}
	return err
}

// portsToRelease returns the attachment's ports, and this host's whose device_id somebody has cleared.
// Those name no attachment, so the first removal that finds one unplugged takes it along.
func (c *call) portsToRelease(ctx context.Context, r *record) ([]ports.Port, error) {
	held, err := c.hostsPorts(ctx, portFilter{"device_id": {r.attachment.String(), ""}})
	mayBeAnothers := func(port ports.Port) bool { return port.DeviceID == "" && port.ID != r.unplugged }
	if err != nil || !slices.ContainsFunc(held, mayBeAnothers) {
		return held, err
	}
	plugged, err := pluggedPorts()
	mayBeClone := c.host.checkAgent(ctx) != nil // see collectDead
	return slices.DeleteFunc(held, func(port ports.Port) bool { return mayBeAnothers(port) && (plugged[port.ID] || mayBeClone) }), err
}

func (c *call) release(ctx context.Context, a attachment, port ports.Port) error {
	if port.DeviceOwner == c.host.madeOwner() {
		return explain(unlessGone(ports.Delete(ctx, c.api, port.ID).Err), "delete port %s", port.ID)
	}
	if err := c.unpublish(ctx, a); err != nil {
		return err
	}
	free := ports.UpdateOpts{DeviceOwner: new(""), DeviceID: new("")}
	return explain(unlessGone(ports.Update(ctx, c.api, port.ID, free).Err), "give back port %s", port.ID)
}
