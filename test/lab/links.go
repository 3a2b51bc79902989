package lab

import (
	"fmt"
	"net"
	"net/netip"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/safchain/ethtool"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// The functions in this file act on the calling thread's namespace: call them within Node.Do.

func findLink(name string) (netlink.Link, error) {
	link, err := netlink.LinkByName(name)
	if err != nil {
		return nil, fmt.Errorf("device %s: %w", name, err)
	}
	return link, nil
}

func linkAttrs(name string) netlink.LinkAttrs {
	attrs := netlink.NewLinkAttrs()
	attrs.Name = name
	return attrs
}

func addLink(link netlink.Link, addresses ...netip.Prefix) error {
	if err := netlink.LinkAdd(link); err != nil {
		return fmt.Errorf("add %s %s: %w", link.Type(), link.Attrs().Name, err)
	}
	return setUp(link.Attrs().Name, addresses...)
}

func setUp(name string, addresses ...netip.Prefix) error {
	link, err := findLink(name)
	if err != nil {
		return err
	}
	for _, address := range addresses {
		if err := netlink.AddrReplace(link, &netlink.Addr{IPNet: ipNet(address), Flags: unix.IFA_F_NODAD}); err != nil {
			return fmt.Errorf("give %s to %s: %w", address, name, err)
		}
	}
	return netlink.LinkSetUp(link)
}

// enslave puts a device in a bridge or a bond.
func enslave(name, masterName string) error {
	link, err := findLink(name)
	if err != nil {
		return err
	}
	master, err := findLink(masterName)
	if err != nil {
		return err
	}
	// A bond takes only a device that is down, and brings it up itself.
	if err := netlink.LinkSetDown(link); err != nil {
		return err
	}
	if err := netlink.LinkSetMaster(link, master); err != nil {
		return fmt.Errorf("add %s to %s: %w", name, masterName, err)
	}
	return nil
}

func vlanName(parent string, tag int) string { return fmt.Sprintf("%s.%d", parent, tag) }

func addVLAN(name, parentName string, tag int, addresses ...netip.Prefix) error {
	parent, err := findLink(parentName)
	if err != nil {
		return err
	}
	vlan := &netlink.Vlan{LinkAttrs: linkAttrs(name), VlanId: tag}
	vlan.ParentIndex = parent.Attrs().Index
	if err := addLink(vlan, addresses...); err != nil {
		return fmt.Errorf("%w (the kernel needs its 8021q module)", err)
	}
	return nil
}

func ipNet(prefix netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: prefix.Addr().AsSlice(), Mask: net.CIDRMask(prefix.Bits(), prefix.Addr().BitLen())}
}

// behaveAsWire makes the fabric's end of a veth carry frames as a cable would. A veth
// receives what its peer's XDP sends only if it has GRO or a program of its own, and GRO
// would vouch for bad checksums. With checksum offload, XDP would be given unfinished ones,
// and with VLAN offload it would not see tags.
func behaveAsWire(link netlink.Link) error {
	const xdpPass = 2
	pass, err := ebpf.NewProgram(&ebpf.ProgramSpec{
		Name:         "lab_pass",
		Type:         ebpf.XDP,
		Flags:        unix.BPF_F_XDP_HAS_FRAGS, // Or the link could not have a jumbo MTU.
		Instructions: asm.Instructions{asm.Mov.Imm(asm.R0, xdpPass), asm.Return()},
		License:      "Dual MIT/GPL",
	})
	if err != nil {
		return fmt.Errorf("load an XDP program (a lab needs Linux 6.1 or later, with BPF allowed): %w", err)
	}
	defer pass.Close()
	if err := netlink.LinkSetXdpFdWithFlags(link, pass.FD(), unix.XDP_FLAGS_DRV_MODE); err != nil {
		return fmt.Errorf("attach XDP to %s: %w", link.Attrs().Name, err)
	}
	return setFeatures(link.Attrs().Name, map[string]bool{
		"tx-checksum-ip-generic": false, "tx-checksum-sctp": false, "rx-gro": false, "tx-vlan-hw-insert": false,
	})
}

func setFeatures(link string, features map[string]bool) error {
	tool, err := ethtool.NewEthtool()
	if err != nil {
		return err
	}
	defer tool.Close()
	if err := tool.Change(link, features); err != nil {
		return fmt.Errorf("set the offloads of %s: %w", link, err)
	}
	return nil
}
