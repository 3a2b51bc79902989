package ovs

import (
	"errors"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"

	"neutrino/agent/hostnet"
	"neutrino/control/model"
)

// SocketDevice is a tunnel device that carries nothing. It is there for its socket, without which GRO does not look into a UDP tunnel.
const SocketDevice = "nt-socket"

// Socket is the kind of tunnel for GRO to merge. The zero value is none.
type Socket struct {
	Type  model.TunnelType
	Local netip.Addr
}

func (s Socket) device() netlink.Link {
	const vxlanPort, genevePort = 4789, 6081
	attrs := netlink.NewLinkAttrs()
	attrs.Name = SocketDevice
	switch s.Type {
	case model.TunnelVXLAN:
		return &netlink.Vxlan{LinkAttrs: attrs, Port: vxlanPort, SrcAddr: s.Local.AsSlice()}
	case model.TunnelGeneve:
		return &netlink.Geneve{LinkAttrs: attrs, Dport: genevePort, Remote: s.Local.AsSlice()}
	default:
		return nil
	}
}

// keepSocket makes or removes that device. The programs merge by themselves without it, so a failure
// is only logged, and tried again at the next full sync.
func (s *Switch) keepSocket(now observed) error {
	wanted, link := s.desired.Socket, now.links[SocketDevice]
	// Open vSwitch could not open its own socket beside ours. Its own serves as well.
	if slices.ContainsFunc(now.tunnels(), func(other Tunnel) bool { return other.Type == wanted.Type }) {
		wanted = Socket{}
	}
	device := wanted.device()
	if link.Alias == ownedAlias && (device == nil || link.Kind != device.Type() || !link.Up) {
		return hostnet.DeleteLink(SocketDevice)
	}
	if device == nil || link.Ifindex != 0 || s.socketRefused {
		return nil
	}
	err := netlink.LinkAdd(device)
	if err == nil {
		if err = errors.Join(hostnet.SetAlias(SocketDevice, ownedAlias), hostnet.BringUpSilent(SocketDevice, 0)); err != nil {
			err = errors.Join(err, hostnet.DeleteLink(SocketDevice))
		}
	}
	if s.linksStale.Store(true); err != nil {
		s.socketRefused = true
		s.config.Log.Debug("cannot open a tunnel socket, so TCP is merged by a slower way", "error", err)
	}
	return nil
}
