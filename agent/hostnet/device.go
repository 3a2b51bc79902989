package hostnet

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"

	"github.com/cilium/ebpf"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"neutrino/control/model"
)

// DeviceMTU is the MTU of the devices that Neutrino makes. It fits any network, so
// it need not follow a network's own.
const DeviceMTU = model.MaxMTU

// Veth describes a pair of devices that BringUpSilent keeps the host's stack away from.
type Veth struct {
	Name, Peer string
	// Alias marks both ends as ours.
	Alias string
	// FinishPackets makes Name segment and checksum what it sends, for a reader of Peer
	// that cannot.
	FinishPackets bool
	// Merge has Peer merge the segments that it receives, in a queue for each CPU. It needs FinishPackets.
	Merge bool
}

// EnsureVeth makes the pair if it is missing and brings it up.
func EnsureVeth(veth Veth) error {
	link, err := LinkByName(veth.Name)
	switch {
	case errors.Is(err, ErrNoLink):
		pair := netlink.NewVeth(netlink.NewLinkAttrs())
		pair.Name, pair.PeerName, pair.MTU = veth.Name, veth.Peer, DeviceMTU
		if veth.Merge {
			cpus := ebpf.MustPossibleCPU()
			pair.NumTxQueues, pair.NumRxQueues = cpus, cpus
		}
		if err := netlink.LinkAdd(pair); err != nil {
			return fmt.Errorf("create veth pair %s and %s: %w", veth.Name, veth.Peer, err)
		}
	case err != nil:
		return err
	case link.Kind != "veth" || link.Alias != "" && link.Alias != veth.Alias:
		return fmt.Errorf("device %s exists and serves something else: rename or delete it", veth.Name)
	}
	if veth.FinishPackets {
		// The other kinds of segmentation depend on checksumming and go off with it.
		offloads := []string{"tx-checksum-ip-generic", "tx-checksum-sctp", "tx-sctp-segmentation", "tx-tcp-accecn-segmentation", "tx-gso-list"}
		if err := DisableFeatures(veth.Name, offloads...); err != nil {
			return err
		}
	}
	if veth.Merge {
		if err := enableFeatures(veth.Peer, []string{"rx-gro"}); err != nil {
			return fmt.Errorf("turn on GRO at %s: %w", veth.Peer, err)
		}
	}
	for _, name := range []string{veth.Name, veth.Peer} {
		if err := SetAlias(name, veth.Alias); err != nil {
			return err
		}
		if err := BringUpSilent(name, DeviceMTU); err != nil {
			return err
		}
	}
	return nil
}

// SetAlias sets a device's description.
func SetAlias(name, alias string) error {
	link, err := lookUp(name)
	if err != nil || link.Attrs().Alias == alias {
		return err
	}
	if err := netlink.LinkSetAlias(link, alias); err != nil {
		return fmt.Errorf("set the alias of %s: %w", name, err)
	}
	return nil
}

var silentSysctls = []struct{ family, key, value string }{
	{"ipv6", "disable_ipv6", "1"},
	{"ipv4", "forwarding", "0"},
	// On a device with no address, this refuses every source.
	{"ipv4", "rp_filter", "1"},
}

// BringUpSilent enables a device with at least the given MTU, such that the host's own
// stack neither speaks on it nor answers or forwards what arrives.
func BringUpSilent(name string, mtu int) error {
	link, err := lookUp(name)
	if err != nil {
		return err
	}
	// The MTU comes first: raising it past 1280 resets the IPv6 settings.
	if link.Attrs().MTU < mtu {
		if err := netlink.LinkSetMTU(link, mtu); err != nil {
			return fmt.Errorf("set the MTU of %s to %d: %w", name, mtu, err)
		}
	}
	for _, sysctl := range silentSysctls {
		err = errors.Join(err, SetSysctl(sysctl.family, name, sysctl.key, sysctl.value))
	}
	if err == nil && link.Attrs().RawFlags&unix.IFF_NOARP == 0 {
		err = netlink.LinkSetARPOff(link)
	}
	if err == nil && link.Attrs().Flags&net.FlagUp == 0 {
		err = netlink.LinkSetUp(link)
	}
	if err != nil {
		return fmt.Errorf("bring up %s: %w", name, err)
	}
	return nil
}

// SetSysctl sets net.FAMILY.conf.DEVICE.KEY. It does nothing where the kernel lacks IPv6.
func SetSysctl(family, device, key, value string) error {
	err := os.WriteFile(sysctlPath(family, device, key), []byte(value), 0)
	if family == "ipv6" && errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func sysctlPath(family, device, key string) string {
	return filepath.Join("/proc/sys/net", family, "conf", device, key)
}

// DeleteLink removes a device, and with a veth its peer. A missing one is no error.
func DeleteLink(name string) error {
	link, err := lookUp(name)
	if err == nil {
		err = netlink.LinkDel(link)
	}
	if err == nil || errors.Is(err, ErrNoLink) || errors.Is(err, unix.ENODEV) {
		return nil
	}
	return fmt.Errorf("delete %s: %w", name, err)
}

// DeleteIngressQdisc removes that qdisc from a device, with its filters.
func DeleteIngressQdisc(ifindex int) error {
	return netlink.QdiscDel(&netlink.Ingress{QdiscAttrs: netlink.QdiscAttrs{LinkIndex: ifindex, Parent: netlink.HANDLE_INGRESS}})
}
