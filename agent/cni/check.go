package cni

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/containernetworking/cni/pkg/types"
	current "github.com/containernetworking/cni/pkg/types/100"
	"golang.org/x/sys/unix"

	"neutrino/agent/local"
	"neutrino/agent/plug"
	"neutrino/control/model"
)

// check asks the agent and not the server, without which a container works as before.
func (c *call) check(ctx context.Context) error {
	promised, err := c.previous()
	if err != nil {
		return err
	}
	r, err := c.host.lock(ctx, c.attachment())
	if err != nil {
		return err
	}
	defer r.unlock()
	if r.Result == nil {
		return failf(types.ErrUnknownContainer, "container %s has no interface %s on %s: start it again", c.args.ContainerID, c.args.IfName, c.config.Name)
	}
	return c.verify(ctx, r, cmp.Or(promised, r.Result))
}

// verify compares the port with what ADD found, and the namespace with the result that the runtime has.
func (c *call) verify(ctx context.Context, r *record, promised *current.Result) error {
	plugged, err := c.inspect(ctx, r)
	if err != nil {
		return err
	}
	sameAddress := func(a, b *current.IPConfig) bool { return a.Address.String() == b.Address.String() }
	if !slices.EqualFunc(c.describe(plugged).IPs, r.Result.IPs, sameAddress) {
		return broken(r, errors.New("its addresses have been changed"))
	}
	if err := compareNamespace(c.args.Netns, c.args.IfName, promised); err != nil {
		return broken(r, err)
	}
	return nil
}

func broken(r *record, cause error) error {
	return failf(CodeBroken, "port %s of container %s: %w: mend that, or start the container again", r.PortID, r.attachment.Container, cause)
}

// inspect returns the agent's view of the port, if that is ACTIVE and has the public addresses that were asked for.
func (c *call) inspect(ctx context.Context, r *record) (local.PortReply, error) {
	plugged, err := c.host.Agent.Inspect(ctx, r.PortID, c.target())
	if errors.Is(err, plug.ErrNotConnected) {
		return plugged, broken(r, err)
	} else if err != nil {
		return plugged, failf(types.ErrTryAgainLater, "port %s: %w", r.PortID, err)
	}
	wanted := r.Request
	isWanted := func(f model.FloatingIP) bool {
		return wanted.FloatingIP == "" || f.Address.String() == wanted.FloatingIP
	}
	if cmp.Or(wanted.FloatingIP, wanted.FloatingNetwork) != "" && !slices.ContainsFunc(plugged.Port.FloatingIPs, isWanted) {
		return plugged, broken(r, errors.New("it lacks its floating IP"))
	}
	for _, p := range wanted.Published {
		if !slices.ContainsFunc(plugged.Port.Forwardings, p.is) {
			return plugged, broken(r, fmt.Errorf("%s port %d of %s is not forwarded to it", p.Protocol, p.Outside, p.FloatingIP))
		}
	}
	return plugged, nil
}

func (p publishedPort) is(f model.PortForwarding) bool {
	return int(f.Outside.Min) == p.Outside && int(f.Inside.Min) == p.Inside && (f.Protocol == unix.IPPROTO_UDP) == (p.Protocol == "udp")
}
