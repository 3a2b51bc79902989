package agent

import (
	"context"
	"fmt"
	"net/netip"

	"github.com/vishvananda/netlink"

	"neutrino/agent/hostnet"
	"neutrino/agent/manager"
	"neutrino/agent/probe"
	"neutrino/control/model"
)

// kernelLinks implements Links.
type kernelLinks struct {
	*hostnet.Monitor
	*hostnet.Sender
	hostnet.Originals
}

func (kernelLinks) UplinksOf(address netip.Addr) ([]hostnet.Uplink, error) {
	return hostnet.UplinksOf(address)
}

func (kernelLinks) HasPeer(ifindex int) (bool, error) {
	link, err := netlink.LinkByIndex(ifindex)
	if err != nil {
		return false, fmt.Errorf("read the device: %w", err)
	}
	return link.Type() == "veth" && link.Attrs().NetNsID >= 0, nil
}

// probePlugger implements manager.Plugger.
type probePlugger struct{ probe.Namespaces }

func (p probePlugger) Plug(ctx context.Context, port model.Port, network model.Network) (manager.Namespace, error) {
	namespace, err := p.Namespaces.Plug(ctx, port, network)
	if err != nil {
		return nil, err
	}
	return namespace, nil
}
