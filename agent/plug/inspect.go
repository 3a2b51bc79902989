package plug

import (
	"context"
	"errors"
	"fmt"

	"neutrino/agent/local"
	"neutrino/agent/ovs"
)

// ErrNotConnected is wrapped by the error of Inspect if it could tell.
var ErrNotConnected = errors.New("it is not connected")

// VethOf names the host's end of the veth that Plug makes for a namespace. It is empty if portID is none.
func VethOf(portID string) string {
	names, _ := namesFor(portID)
	return names.veth
}

// DeviceOf names the device that a port is plugged to on this host, by whichever tool, or is empty.
func (a Agent) DeviceOf(ctx context.Context, portID string) (string, error) {
	reply, _ := a.port(ctx, portID) // It only says where the switch is.
	attachment, err := a.host(reply).attachmentOf(ctx, portID)
	return attachment.Device, err
}

// Inspect returns the agent's view of a port that is plugged to target and ACTIVE.
func (a Agent) Inspect(ctx context.Context, portID string, target Target) (local.PortReply, error) {
	names, err := namesFor(portID)
	if err != nil {
		return local.PortReply{}, err
	}
	reply, err := a.port(ctx, portID)
	if errors.Is(err, local.ErrNoSuchPort) {
		return reply, fmt.Errorf("%w, since it has been deleted", ErrNotConnected)
	} else if err != nil {
		return reply, err
	}
	host := a.host(reply)
	attachment, err := host.attachmentOf(ctx, portID)
	if err != nil {
		return reply, err
	}
	end, err := host.newEndpoint(names, reply.Port, reply.Network, target)
	if err != nil {
		return reply, fmt.Errorf("%w: %w", ErrNotConnected, err)
	}
	defer end.close()
	switch {
	case attachment.Target != end.identity():
		return reply, fmt.Errorf("%w, since its device has gone", ErrNotConnected)
	case !attachment.Admitted || !activeHere(reply):
		return reply, fmt.Errorf("%w, since it is %s or closed (see `neutrino status`)", ErrNotConnected, reply.Port.Status)
	}
	return reply, nil
}

// attachmentOf skips a record whose device has gone.
func (h Host) attachmentOf(ctx context.Context, portID string) (ovs.Attachment, error) {
	db, err := ovs.Dial(ctx, h.OVSRunDir)
	if err != nil {
		return ovs.Attachment{}, err
	}
	defer db.Close()
	for _, have := range db.Attachments() {
		if have.PortID == portID && exists(have.Device) {
			return have, nil
		}
	}
	return ovs.Attachment{}, nil
}
