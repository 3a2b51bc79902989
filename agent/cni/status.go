package cni

import (
	"context"
	"errors"

	"github.com/containernetworking/cni/pkg/types"

	"neutrino/agent/local"
)

// status reports what would fail every ADD.
func (c *call) status(ctx context.Context) error {
	agentErr := c.host.checkAgent(ctx)
	if codeOf(agentErr) == types.ErrLimitedConnectivity {
		return agentErr
	}
	if err := c.logIn(ctx); err != nil {
		return err
	}
	_, err := c.findNamed(ctx)
	for _, address := range []string{c.config.FloatingIP, c.config.PublishOn} {
		if address != "" && err == nil {
			_, err = c.findFloatingIP(ctx, address)
		}
	}
	return errors.Join(err, agentErr)
}

// asUnavailable gives an error one of the two codes that STATUS has.
func asUnavailable(err error) error {
	if e, ok := errors.AsType[*types.Error](err); ok && e.Code != types.ErrLimitedConnectivity {
		e.Code = types.ErrPluginNotAvailable
	}
	return err
}

// checkAgent reports why the agent could not bring up a new port.
func (h Host) checkAgent(ctx context.Context) error {
	status, err := local.Get[local.Status](ctx, h.Agent.RunDir, local.StatusPath)
	switch {
	case err != nil:
		return failf(types.ErrTryAgainLater, "%w", err)
	case status.Host != h.Name:
		return badConfig("the agent is host %s, and its state folder is that of %s: set agentConfig to the file that it runs with", status.Host, h.Name)
	case status.Switch.Problem != "":
		return failf(types.ErrLimitedConnectivity, "the agent cannot use Open vSwitch (see `neutrino status`): %s", status.Switch.Problem)
	case status.Server.Problem != "":
		return failf(types.ErrTryAgainLater, "the agent cannot reach the server (see `neutrino status`): %s", status.Server.Problem)
	case !status.Ready:
		return failf(types.ErrTryAgainLater, "the agent has not synced with the server yet: see `neutrino status`")
	}
	return nil
}
