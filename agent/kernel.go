package agent

import (
	"context"
	"errors"
	"fmt"
	"net/netip"

	"github.com/vishvananda/netlink"

	"neutrino/agent/hostnet"
	"neutrino/agent/manager"
	"neutrino/agent/plug"
	"neutrino/control/model"
)

// kernelLinks implements Links.
type kernelLinks struct {
	*hostnet.Monitor
	*hostnet.Sender
}

func (kernelLinks) UplinksOf(address netip.Addr) ([]hostnet.Uplink, error) {
	return hostnet.UplinksOf(address)
}

func (kernelLinks) PrepareUplink(name string, promiscuous bool) (bool, error) {
	return hostnet.PrepareUplink(name, promiscuous)
}

func (kernelLinks) HasPeer(ifindex int) (bool, error) {
	link, err := netlink.LinkByIndex(ifindex)
	if err != nil {
		return false, fmt.Errorf("read the device: %w", err)
	}
	return link.Type() == "veth" && link.Attrs().NetNsID >= 0, nil
}

// probePlugger implements manager.Plugger.
type probePlugger struct{ plug.Host }

func (p probePlugger) Plug(ctx context.Context, port model.Port, network model.Network) (manager.Namespace, error) {
	if err := p.Unplug(ctx, port.ID); err != nil {
		return nil, err
	}
	namespace, err := hostnet.NewNamespace()
	if err != nil {
		return nil, err
	}
	if _, err := p.Host.Plug(ctx, port, network, plug.Target{Namespace: namespace.Path()}); err != nil {
		return nil, errors.Join(err, namespace.Close())
	}
	return namespace, nil
}
