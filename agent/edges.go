package agent

import (
	"context"
	"fmt"
	"net/netip"

	"github.com/vishvananda/netlink"

	"neutrino/agent/fetch"
	"neutrino/agent/haproxy"
	"neutrino/agent/hostnet"
	"neutrino/agent/inspect"
	"neutrino/agent/l2"
	"neutrino/agent/manager"
	"neutrino/agent/metrics"
	"neutrino/agent/plug"
	"neutrino/agent/routes"
	"neutrino/agent/snapshot"
	"neutrino/agent/underlay"
	"neutrino/agent/wiring"
	"neutrino/control/rpc"
	"neutrino/loader"
)

// Edges is all that an Agent touches outside itself. Serve supplies the real ones.
type Edges struct {
	Bus fetch.Bus
	// BusURLs returns its nodes. Only a host with routed networks needs it.
	BusURLs   func() []string
	Tables    loader.Tables
	Dataplane Dataplane
	Switch    wiring.Switch
	Links     Links
	Plugger   manager.Plugger
	// Proxies is nil for a host that can run none.
	Proxies *haproxy.Host
	// Origin is the database that the host last followed, if any, and SaveOrigin keeps a new one.
	Origin     rpc.Origin
	SaveOrigin func(rpc.Origin) error
	// Snapshot is nil for a host that keeps none.
	Snapshot *snapshot.Store
	// Questions is nil for a host that cannot be asked. They come to the machine with MachineID, and Dirs lead to what they are about.
	Questions func(ctx context.Context, machineID string, serve rpc.Answerer) error
	MachineID string
	Dirs      inspect.Dirs
	Version   string
}

// Dataplane is the programs, as loader.Dataplane has them.
type Dataplane interface {
	manager.Readings
	metrics.Meters
	wiring.Programs
	ReadPunts(ctx context.Context, handle func(loader.Punt)) error
}

// Links is the host's own networking, as package hostnet has it.
type Links interface {
	l2.Sender
	routes.Kernel
	underlay.Routes
	wiring.Devices
}

// kernelLinks implements Links.
type kernelLinks struct {
	*hostnet.Monitor
	*hostnet.Sender
	hostnet.Originals
	hostnet.RouteTables
	plug.Host
}

func (kernelLinks) UplinksOf(address netip.Addr) ([]hostnet.Uplink, error) {
	return hostnet.UplinksOf(address)
}

func (kernelLinks) UplinksAt(devices []int) ([]hostnet.Uplink, error) {
	return hostnet.UplinksAt(devices)
}

func (kernelLinks) ReadRouting() (hostnet.Routing, error) { return hostnet.ReadRouting() }

func (kernelLinks) Members(ifindex int) ([]hostnet.Link, error) { return hostnet.Members(ifindex) }

func (kernelLinks) DeleteIngressQdisc(ifindex int) error { return hostnet.DeleteIngressQdisc(ifindex) }

func (kernelLinks) XDPAbilities(uplink string) (loader.XDPAbilities, error) {
	nics, err := hostnet.NICsOf(uplink)
	if err != nil {
		return loader.XDPAbilities{}, err
	}
	return hostnet.XDPAbilities(nics), nil
}

func (kernelLinks) HasPeer(ifindex int) (bool, error) {
	link, err := netlink.LinkByIndex(ifindex)
	if err != nil {
		return false, fmt.Errorf("read the device: %w", err)
	}
	return link.Type() == "veth" && link.Attrs().NetNsID >= 0, nil
}
