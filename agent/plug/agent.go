package plug

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"neutrino/agent/hostnet"
	"neutrino/agent/local"
	"neutrino/agent/ovs"
	"neutrino/control/model"
)

func activeHere(r local.PortReply) bool {
	return r.Port.Status == model.StatusActive && r.Port.Host == r.Host
}

func isElsewhere(r local.PortReply) bool { return r.Port.Host != "" && r.Port.Host != r.Host }

const (
	pollInterval = 25 * time.Millisecond
	// errorGrace is how long a port may be in ERROR: an earlier device may have left that, and the agent retries twice.
	errorGrace = 2500 * time.Millisecond
)

// ErrDisabled is wrapped by the error of a Plug that would wait in vain.
var ErrDisabled = errors.New("it or its network is disabled, so it cannot become ACTIVE")

// Agent plugs ports by their id, with the help of this host's agent.
type Agent struct {
	// RunDir holds the agent's socket.
	RunDir string
	// OVSRunDir overrides the agent's.
	OVSRunDir string
	// Incoming lets a namespace wait for a port that is on another host, as a tap always may.
	Incoming bool
}

// Plug connects target to a port. With wait it returns once the port is ACTIVE, or is prepared to move here
// with its workload. It undoes its work if that fails, or if ctx ends first.
func (a Agent) Plug(ctx context.Context, portID string, target Target, wait bool) error {
	if _, err := namesFor(portID); err != nil {
		return err
	}
	if err := target.Validate(); err != nil {
		return err
	}
	a.Incoming = a.Incoming || target.Tap != ""
	var reply local.PortReply
	err := poll(ctx, pollInterval, func() (_ bool, err error) {
		reply, err = a.port(ctx, portID)
		return !errors.Is(err, local.ErrBusy) && (err == nil || ctx.Err() == nil), err
	})
	if err = cmp.Or(err, a.checkPluggable(reply, wait)); err != nil {
		return fmt.Errorf("plug port %s: %w", portID, err)
	}
	host := a.host(reply)
	fresh, err := host.Plug(ctx, reply.Port, reply.Network, target)
	if err != nil || !wait {
		return err
	}
	if err = a.awaitActive(ctx, host, portID); err == nil {
		return nil
	}
	err = fmt.Errorf("plug port %s: %w", portID, err)
	if !fresh {
		return err
	}
	const undoTimeout = 30 * time.Second
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), undoTimeout)
	defer cancel()
	return errors.Join(err, host.Unplug(ctx, portID))
}

func (a Agent) checkPluggable(reply local.PortReply, wait bool) error {
	switch port := reply.Port; {
	case isElsewhere(reply) && port.Pinned && port.Destination != reply.Host:
		return fmt.Errorf("an admin has bound it to host %[1]s: run `openstack port set --host %[2]s %[3]s`, or `neutrino free-ports %[1]s` if that host is dead",
			port.Host, reply.Host, port.ID)
	case isElsewhere(reply) && !a.Incoming:
		return fmt.Errorf("it is bound to host %[1]s: unplug it there, or run `neutrino free-ports %[1]s` if that host is dead", port.Host)
	case port.DeviceOwner == model.OwnerVIP || port.IsAgents():
		return errors.New("it belongs to a load balancer: create a port for the workload")
	case wait && (!port.AdminStateUp || !reply.Network.AdminStateUp):
		return fmt.Errorf("%w: enable it, or pass --no-wait", ErrDisabled)
	}
	return nil
}

// awaitActive asks the switch too, since the status may still be that of an earlier plug.
func (a Agent) awaitActive(ctx context.Context, host Host, portID string) error {
	db, err := ovs.Dial(ctx, host.OVSRunDir)
	if err != nil {
		return err
	}
	defer db.Close()
	lastWell := time.Now()
	return poll(ctx, pollInterval, func() (bool, error) {
		admitted := slices.ContainsFunc(db.Attachments(), func(have ovs.Attachment) bool { return have.PortID == portID && have.Admitted })
		reply, err := a.port(ctx, portID)
		if reply.Error == "" || reply.Port.Status != model.StatusError && !isElsewhere(reply) {
			lastWell = time.Now()
		}
		switch {
		case err != nil:
			return false, err
		case admitted && (activeHere(reply) || reply.Prepared && a.Incoming):
			return true, nil
		case reply.Error != "" && isElsewhere(reply):
			return time.Since(lastWell) > errorGrace, errors.New(reply.Error)
		case reply.Error != "":
			return time.Since(lastWell) > errorGrace, fmt.Errorf("the agent cannot program it: %s", reply.Error)
		}
		if err := a.checkPluggable(reply, true); err != nil {
			return true, err
		}
		return false, fmt.Errorf("it is %s and the agent has not finished with it: see `neutrino status`", reply.Port.Status)
	})
}

// Unplug removes what Plug made. It works without the agent; with one, it gives it a
// moment to release the port, so that another host can plug it next.
func (a Agent) Unplug(ctx context.Context, portID string) error {
	if _, err := namesFor(portID); err != nil {
		return err
	}
	const timeout = 3 * time.Second
	ask, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	reply, _ := a.port(ask, portID)
	if err := a.host(reply).Unplug(ctx, portID); err != nil {
		return err
	}
	ask, cancel = context.WithTimeout(ctx, timeout)
	defer cancel()
	_ = poll(ask, pollInterval, func() (bool, error) {
		reply, err := a.port(ask, portID)
		return err != nil || !activeHere(reply), nil
	})
	return nil
}

func (a Agent) host(reply local.PortReply) Host {
	return Host{
		OVSRunDir: cmp.Or(a.OVSRunDir, reply.OVSRunDir), IntegrationBridge: reply.IntegrationBridge,
		Originals: hostnet.OriginalsIn(cmp.Or(a.RunDir, local.DefaultRunDir)),
	}
}

func (a Agent) port(ctx context.Context, portID string) (local.PortReply, error) {
	return local.Get[local.PortReply](ctx, cmp.Or(a.RunDir, local.DefaultRunDir), local.PortsPath+portID)
}
