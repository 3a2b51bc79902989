package cni

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"time"

	"github.com/containernetworking/cni/pkg/types"

	"neutrino/agent/plug"
)

// undoTimeout is on top of the call's own, which may be what has run out.
const undoTimeout = 15 * time.Second

func (c *call) add(ctx context.Context) error {
	wanted, err := newRequest(c.config, c.args.Netns, c.args.Args)
	if err != nil {
		return err
	}
	if err := errors.Join(c.host.checkLength(c.attachment()), checkNamespace(c.args.Netns)); err != nil {
		return err
	}
	if err := c.target().Validate(); err != nil {
		return failf(types.ErrInvalidEnvironmentVariables, "CNI_IFNAME: %w", err)
	}
	r, err := c.host.lock(ctx, c.attachment())
	if err != nil {
		return err
	}
	defer r.unlock()
	if r.Result != nil && reflect.DeepEqual(r.Request, &wanted) {
		if err := c.verify(ctx, r, r.Result); err == nil {
			return c.printResult(r.Result)
		} else if codeOf(err) != CodeBroken {
			return err
		}
	}
	if err := c.logIn(ctx); err != nil {
		return err
	}
	objects, err := c.findNamed(ctx)
	if err != nil {
		return err
	}
	if err := await(ctx, func() error { return c.host.checkAgent(ctx) }); err != nil {
		return err
	}
	// What is left may hold the quota, or the very address that is wanted.
	c.collectDead(ctx)
	if err := c.remove(ctx, r); err != nil {
		return err
	}
	if err = c.attach(ctx, r, wanted, objects); err == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), undoTimeout)
	defer cancel()
	if undoErr := c.remove(ctx, r); undoErr != nil {
		return fmt.Errorf("%w; the next call of the plugin removes what is left: %w", err, undoErr)
	}
	return err
}

// attach leaves what it has made if it fails.
func (c *call) attach(ctx context.Context, r *record, wanted request, objects named) error {
	obtain := c.makePort
	if wanted.Port != "" {
		obtain = c.takePort
	}
	port, err := obtain(ctx, wanted, objects)
	if err != nil {
		return err
	}
	r.PortID, r.Credential = port.ID, c.config.Credential
	if err := r.save(); err != nil {
		return err
	}
	public, err := c.expose(ctx, port, wanted, objects)
	if err != nil {
		return err
	}
	if err := c.host.Agent.Plug(ctx, port.ID, c.target(), true); errors.Is(err, plug.ErrDisabled) {
		if !port.AdminStateUp {
			return badConfig("port %q is disabled: run `openstack port set --enable %s`", wanted.Port, port.ID)
		}
		return badConfig("network %q is disabled: have its owner run `openstack network set --enable %s`", wanted.Network, objects.networkID)
	} else if err != nil && ctx.Err() != nil {
		return failf(types.ErrTryAgainLater, "%w", err)
	} else if err != nil {
		return err
	}
	r.Request = &wanted
	err = await(ctx, func() error {
		plugged, err := c.inspect(ctx, r)
		if err == nil {
			r.Result = c.describe(plugged)
			err = c.checkActive(ctx, public)
		}
		return err
	})
	if err == nil {
		err = r.save()
	}
	if err != nil {
		return err
	}
	// This fails if the runtime has died, which will then never ask for a DEL.
	return c.printResult(r.Result)
}
