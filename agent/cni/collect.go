package cni

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/containernetworking/cni/pkg/types"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/layer3/floatingips"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"

	"neutrino/agent/hostnet"
	"neutrino/agent/plug"
)

// gc removes the attachments that the runtime does not know. Without the server it still unplugs them.
func (c *call) gc(ctx context.Context) error {
	valid, err := c.config.validAttachments()
	if err != nil {
		return err
	}
	isValid := func(a attachment) bool {
		return slices.Contains(valid, types.GCAttachment{ContainerID: a.Container, IfName: a.Ifname})
	}
	recorded, err := c.host.recorded()
	err = errors.Join(err, c.eachIdle(ctx, slices.DeleteFunc(recorded, isValid), func(ctx context.Context, r *record) error {
		if r.Credential != c.config.Credential {
			return nil // The server tells below whether it is this project's.
		}
		return c.unplug(ctx, r)
	}))
	if err := errors.Join(err, c.logIn(ctx)); err != nil {
		return err
	}
	if err := await(ctx, func() error { return c.host.checkAgent(ctx) }); err != nil {
		return err
	}
	known, err := c.knownToServer(ctx)
	return errors.Join(err, c.eachIdle(ctx, slices.DeleteFunc(slices.Collect(maps.Keys(known)), isValid), c.remove))
}

// collectDead removes what no runtime will ask to have removed: Podman never calls GC, and may not call DEL after a
// reboot or a crash. It takes a part of the call's time at most, and leaves the rest to the next call.
//
// The caller has checked the agent. That keeps a clone of this host, which the server refuses, from taking the original's ports for dead.
func (c *call) collectDead(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, c.config.timeout()/3)
	defer cancel()
	known, serverErr := c.knownToServer(ctx)
	recorded, err := c.host.recorded()
	if err = errors.Join(serverErr, err); err == nil {
		for _, a := range recorded {
			known[a] = true
		}
		err = c.removeIfDead(ctx, slices.Collect(maps.Keys(known)))
	}
	warn("collect what dead containers left", err)
}

func (c *call) removeIfDead(ctx context.Context, all []attachment) error {
	plugged, err := pluggedPorts()
	if err != nil {
		return err
	}
	return c.eachIdle(ctx, all, func(ctx context.Context, r *record) error {
		if r.halfDone() {
			return c.remove(ctx, r)
		} else if plugged[r.PortID] {
			return nil
		}
		// Look again, now that no ADD can be at work. The server is asked since the record may have been lost.
		held, serverErr := c.portsOf(ctx, r.attachment)
		now, err := pluggedPorts()
		if err = errors.Join(serverErr, err); err != nil || now[r.PortID] || slices.ContainsFunc(held, func(port ports.Port) bool { return now[port.ID] }) {
			return err
		}
		return c.remove(ctx, r)
	})
}

// eachIdle works on the attachments of this configuration that no call is working on.
func (c *call) eachIdle(ctx context.Context, all []attachment, work func(context.Context, *record) error) (err error) {
	for _, a := range all {
		if ctx.Err() != nil {
			return errors.Join(err, failf(types.ErrTryAgainLater, "some attachments are left for the next call: %w", ctx.Err()))
		} else if a.Network != c.config.Name {
			continue
		}
		r, lockErr := c.host.tryLock(a)
		if lockErr == nil {
			err = errors.Join(err, work(ctx, r))
			r.unlock()
		} else if !errors.Is(lockErr, errBusy) {
			err = errors.Join(err, lockErr)
		}
	}
	return err
}

// knownToServer returns this host's attachments that have a port or a floating IP.
func (c *call) knownToServer(ctx context.Context) (map[attachment]bool, error) {
	held, err := c.hostsPorts(ctx, portFilter{"fields": {"id", "device_id"}})
	if err != nil {
		return nil, err
	}
	known := map[attachment]bool{}
	note := func(text string) {
		if a, ok := parseAttachment(text); ok {
			known[a] = true
		}
	}
	for _, port := range held {
		note(port.DeviceID)
	}
	// One outlasts a port that somebody has deleted.
	public, err := c.floatingIPs(ctx, floatingips.ListOpts{})
	for _, floating := range public {
		if text, ours := strings.CutPrefix(floating.Description, c.host.labelPrefix()); ours {
			note(text)
		}
	}
	return known, err
}

// pluggedPorts returns the ports whose veth leads to a namespace. It goes when that does.
func pluggedPorts() (map[string]bool, error) {
	links, err := hostnet.Links()
	plugged := map[string]bool{}
	for name, link := range links {
		if id, ours := plug.PortOf(link); ours && name == plug.VethOf(id) {
			plugged[id] = true
		}
	}
	return plugged, err
}
