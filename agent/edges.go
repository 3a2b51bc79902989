package agent

import (
	"context"
	"net/netip"

	"neutrino/agent/fetch"
	"neutrino/agent/hostnet"
	"neutrino/agent/l2"
	"neutrino/agent/manager"
	"neutrino/agent/ovs"
	"neutrino/agent/snapshot"
	"neutrino/control/rpc"
	"neutrino/loader"
)

// Edges is all that an Agent touches outside itself. Serve supplies the real ones.
type Edges struct {
	Bus       fetch.Bus
	Tables    loader.Tables
	Dataplane Dataplane
	Switch    Switch
	Links     Links
	Plugger   manager.Plugger
	// Origin is the database that the host last followed, if any, and SaveOrigin keeps a new one.
	Origin     rpc.Origin
	SaveOrigin func(rpc.Origin) error
	// Snapshot is nil for a host that keeps none.
	Snapshot *snapshot.Store
}

// Dataplane is the programs, as loader.Dataplane has them.
type Dataplane interface {
	manager.Reports
	Meters
	Attach(attachment loader.Attachment) (loader.Hook, error)
	Detach(attachment loader.Attachment) error
	Attachments() (map[loader.Attachment]bool, error)
	Distrust()
	ReadPunts(ctx context.Context, handle func(loader.Punt)) error
	SweepFlows() (entries int, err error)
}

// Switch is Open vSwitch, as ovs.Switch has it.
type Switch interface {
	Changed() <-chan struct{}
	Sync(ctx context.Context) (ovs.Facts, error)
	AssignVLANs(ctx context.Context, networkIDs []string) (map[string]uint16, error)
	Apply(ctx context.Context, desired ovs.Desired) error
	Recheck()
	Health() ovs.Health
}

// Links is the host's own networking, as package hostnet has it.
type Links interface {
	l2.Sender
	Changed() <-chan struct{}
	NextHops(local netip.Addr, peers []netip.Addr) (map[netip.Addr]hostnet.NextHop, error)
	UplinksOf(address netip.Addr) ([]hostnet.Uplink, error)
	PrepareUplink(name string, promiscuous bool) (stripsTags bool, err error)
	// HasPeer reports whether a device is a veth whose other end is in another namespace.
	HasPeer(ifindex int) (bool, error)
}
