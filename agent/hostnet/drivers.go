package hostnet

import (
	"errors"
	"fmt"
	"slices"

	"github.com/safchain/ethtool"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"neutrino/loader"
)

// xdpFeatures are the kernel's NETDEV_XDP_ACT flags.
type xdpFeatures uint64

const (
	xdpRedirect  xdpFeatures = 1 << 1
	xdpSend      xdpFeatures = 1 << 2
	xdpSendJumbo xdpFeatures = 1 << 6

	xdpPlain = xdpRedirect | xdpSend
)

// earlyXDPFeatures stands in for the question that Linux answers only since 6.3. A driver that is not here, such as
// ixgbevf or nfp, is taken to send a frame only back out of the device that received it. Those kernels redirect no jumbo frame.
var earlyXDPFeatures = map[string]xdpFeatures{
	"mlx5_core": xdpPlain, "mvneta": xdpPlain, "veth": xdpPlain,
	"atlantic": xdpPlain, "bnxt_en": xdpPlain, "ena": xdpPlain, "hv_netvsc": xdpPlain, "i40e": xdpPlain, "ice": xdpPlain,
	"igb": xdpPlain, "igc": xdpPlain, "ixgbe": xdpPlain, "mana": xdpPlain, "mvpp2": xdpPlain, "qede": xdpPlain,
	"sfc": xdpPlain, "tun": xdpPlain, "virtio_net": xdpPlain,
	"mlx4_en": xdpRedirect,
}

// restartForXDP are the drivers that rebuild their queues when they get their first XDP program, or lose it.
var restartForXDP = []string{"bnxt_en", "ena", "i40e", "ice", "igb", "igc", "ixgbe", "ixgbevf", "mlx4_en", "mlx5_core", "qede"}

// NIC is a device that XDP runs on.
type NIC struct {
	Link
	Driver   string
	features xdpFeatures
}

// FlapsForXDP reports whether attaching XDP now may take the link down for some seconds.
func (n NIC) FlapsForXDP() bool { return !n.RunsXDP && slices.Contains(restartForXDP, n.Driver) }

// NICsOf returns a bond's members, or else the uplink itself. Many drivers can send XDP's frames only once they run a program.
func NICsOf(uplink string) ([]NIC, error) {
	link, err := LinkByName(uplink)
	if err != nil {
		return nil, err
	}
	links := []Link{link}
	if link.Kind == kindBond {
		if links, err = Members(link.Ifindex); err != nil {
			return nil, err
		}
	}
	nics := make([]NIC, len(links))
	for i, link := range links {
		nics[i].Link = link
		if nics[i].Driver, err = ethtool.DriverName(link.Name); err != nil && !errors.Is(err, unix.EOPNOTSUPP) {
			return nil, fmt.Errorf("read the driver of %s: %w", link.Name, err)
		}
		if nics[i].features, err = askXDPFeatures(link.Ifindex); errors.Is(err, unix.ENOENT) {
			nics[i].features = earlyXDPFeatures[nics[i].Driver]
		} else if err != nil {
			return nil, fmt.Errorf("read the XDP features of %s: %w", link.Name, err)
		}
	}
	return nics, nil
}

// XDPAbilities returns what XDP can do with the frames of an uplink, whichever of its NICs has them.
func XDPAbilities(nics []NIC) loader.XDPAbilities {
	can := loader.XDPAbilities{Turns: true, TurnsJumbo: true, Redirects: true, Sends: true, SendsJumbo: true}
	for _, nic := range nics {
		has := func(features xdpFeatures) bool { return nic.features&features == features }
		// A bond turns a frame round by redirecting it to the member of its choice, and a veth by sending it.
		can.Turns = can.Turns && (has(xdpPlain) || len(nics) == 1 && nic.Driver != "veth")
		can.TurnsJumbo = can.TurnsJumbo && can.Turns && (has(xdpSendJumbo) || len(nics) == 1)
		can.Redirects = can.Redirects && has(xdpRedirect)
		can.Sends = can.Sends && has(xdpSend)
		can.SendsJumbo = can.SendsJumbo && has(xdpSend|xdpSendJumbo)
	}
	return can
}

// askXDPFeatures fails with ENOENT on a kernel that cannot be asked.
func askXDPFeatures(ifindex int) (xdpFeatures, error) {
	const getDevice, ifindexAttribute, featuresAttribute = 1, 1, 3
	family, err := netlink.GenlFamilyGet("netdev")
	if err != nil {
		return 0, err
	}
	request := nl.NewNetlinkRequest(int(family.ID), 0)
	// nl.Genlmsg leaves the header's reserved bytes undefined, which newer families refuse.
	request.AddRawData([]byte{getDevice, uint8(family.Version), 0, 0})
	request.AddRawData(nl.NewRtAttr(ifindexAttribute, nl.Uint32Attr(uint32(ifindex))).Serialize())
	replies, err := request.Execute(unix.NETLINK_GENERIC, 0)
	if err != nil {
		return 0, err
	}
	attributes, err := nl.ParseRouteAttrAsMap(replies[0][nl.SizeofGenlmsg:])
	if err != nil {
		return 0, err
	}
	return xdpFeatures(nl.NativeEndian().Uint64(attributes[featuresAttribute].Value)), nil
}
