// Package hostnet reads and prepares the host's own networking: its links, the next
// hops towards its peers, the devices that Neutrino makes, and raw frames.
//
// Everything acts on the network namespace of the calling thread.
package hostnet

import (
	"errors"
	"fmt"
	"net"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"neutrino/control/model"
)

// ErrNoLink means that the host has no such network device.
var ErrNoLink = errors.New("no such network device")

// Link is a network device.
type Link struct {
	Name    string
	Ifindex int
	MAC     model.MAC
	MTU     int
	// Up means enabled and with carrier.
	Up bool
	// Kind is the kernel's word for it: "device", "bond", "vlan", "veth" and so on.
	Kind string
	// Alias is the device's free-text description.
	Alias string
	// Master is the ifindex of the bond or bridge that holds the device, or 0.
	Master int
	// Backup is true of a bond's member whose frames the bond discards.
	Backup bool
	// Ethernet means that its frames have such a header.
	Ethernet bool
	// RunsXDP means any program, natively.
	RunsXDP bool
	// Lower and VLAN are a VLAN device's parent and tag, and otherwise 0.
	Lower int
	VLAN  uint16
}

func linkFrom(link netlink.Link) Link {
	attrs := link.Attrs()
	fact := Link{
		Name: attrs.Name, Ifindex: attrs.Index, MTU: attrs.MTU, Kind: link.Type(),
		Alias: attrs.Alias, Master: attrs.MasterIndex, Ethernet: attrs.EncapType == "ether",
		Up: attrs.Flags&net.FlagUp != 0 && attrs.RawFlags&unix.IFF_LOWER_UP != 0,
	}
	copy(fact.MAC[:], attrs.HardwareAddr)
	if member, ok := attrs.Slave.(*netlink.BondSlave); ok {
		fact.Backup = member.State != netlink.BondStateActive
	}
	fact.RunsXDP = attrs.Xdp != nil && attrs.Xdp.AttachMode == nl.XDP_ATTACHED_DRV
	if vlan, ok := link.(*netlink.Vlan); ok {
		fact.Lower, fact.VLAN = attrs.ParentIndex, uint16(vlan.VlanId)
	}
	return fact
}

// LinkByName returns a device, or an error that matches ErrNoLink.
func LinkByName(name string) (Link, error) {
	link, err := lookUp(name)
	if err != nil {
		return Link{}, err
	}
	return linkFrom(link), nil
}

// LinkByIndex returns a device, or an error that matches ErrNoLink.
func LinkByIndex(ifindex int) (Link, error) {
	link, err := netlink.LinkByIndex(ifindex)
	if err != nil {
		return Link{}, fmt.Errorf("ifindex %d: %w", ifindex, lookupError(err))
	}
	return linkFrom(link), nil
}

// Links returns every device, by name.
func Links() (map[string]Link, error) {
	list, err := wholeDump(netlink.LinkList)
	if err != nil {
		return nil, fmt.Errorf("list network devices: %w", err)
	}
	links := make(map[string]Link, len(list))
	for _, link := range list {
		links[link.Attrs().Name] = linkFrom(link)
	}
	return links, nil
}

const kindBond = "bond"

// Members returns those of a bond, and none for any other device. The kernel picks them, since a host may have thousands of devices.
func Members(ifindex int) (members []Link, err error) {
	messages, err := wholeDump(func() ([][]byte, error) {
		request := nl.NewNetlinkRequest(unix.RTM_GETLINK, unix.NLM_F_DUMP)
		request.AddData(nl.NewIfInfomsg(unix.AF_UNSPEC))
		request.AddData(nl.NewRtAttr(unix.IFLA_MASTER, nl.Uint32Attr(uint32(ifindex))))
		return request.Execute(unix.NETLINK_ROUTE, unix.RTM_NEWLINK)
	})
	for _, message := range messages {
		if link, parseErr := netlink.LinkDeserialize(nil, message); parseErr != nil {
			err = parseErr
		} else if _, inBond := link.Attrs().Slave.(*netlink.BondSlave); inBond {
			members = append(members, linkFrom(link))
		}
	}
	if err != nil {
		return nil, fmt.Errorf("list the members of device %d: %w", ifindex, err)
	}
	return members, nil
}

func lookUp(name string) (netlink.Link, error) {
	link, err := netlink.LinkByName(name)
	if err != nil {
		return nil, fmt.Errorf("device %q: %w", name, lookupError(err))
	}
	return link, nil
}

func lookupError(err error) error {
	if errors.As(err, new(netlink.LinkNotFoundError)) {
		return ErrNoLink
	}
	return err
}

// wholeDump repeats a listing that a concurrent change cut short.
func wholeDump[T any](dump func() ([]T, error)) (rows []T, err error) {
	const attempts = 20
	for range attempts {
		if rows, err = dump(); !errors.Is(err, netlink.ErrDumpInterrupted) {
			break
		}
	}
	return rows, err
}
