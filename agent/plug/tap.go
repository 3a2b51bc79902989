package plug

import (
	"errors"
	"fmt"
	"slices"

	"github.com/vishvananda/netlink"

	"neutrino/agent/hostnet"
	"neutrino/agent/ovs"
)

// tap is the endpoint of a virtual machine, which configures itself by DHCP.
type tap struct {
	name, alias string
	mtu         int
	originals   hostnet.Originals
}

func (t *tap) device() string   { return t.name }
func (t *tap) identity() string { return ovs.TapTarget + t.name }
func (t *tap) close()           {}

func (t *tap) create() error {
	if _, err := hostnet.LinkByName(t.name); !errors.Is(err, hostnet.ErrNoLink) {
		return t.checkFree()
	}
	link := &netlink.Tuntap{
		LinkAttrs: netlink.NewLinkAttrs(), Mode: netlink.TUNTAP_MODE_TAP, Flags: netlink.TUNTAP_TUN_EXCL | netlink.TUNTAP_NO_PI,
	}
	link.Name = t.name
	if err := netlink.LinkAdd(link); err != nil {
		return fmt.Errorf("create tap %s: %w", t.name, err)
	}
	if err := hostnet.SetAlias(t.name, t.alias); err != nil {
		return errors.Join(err, hostnet.DeleteLink(t.name))
	}
	return nil
}

// checkFree keeps a mistyped name from taking a device away from the host.
func (t *tap) checkFree() error {
	link, err := netlink.LinkByName(t.name)
	if err != nil {
		return fmt.Errorf("device %s: %w", t.name, err)
	}
	if tuntap, ok := link.(*netlink.Tuntap); !ok || tuntap.Mode != netlink.TUNTAP_MODE_TAP {
		return fmt.Errorf("device %s exists and is not a tap: choose another name", t.name)
	}
	addresses, err := netlink.AddrList(link, netlink.FAMILY_ALL)
	if err != nil {
		return fmt.Errorf("addresses of %s: %w", t.name, err)
	}
	if link.Attrs().MasterIndex != 0 || slices.ContainsFunc(addresses, func(a netlink.Addr) bool { return a.IP.IsGlobalUnicast() }) {
		return fmt.Errorf("tap %s is in a bridge or has an address of the host: free it, or choose another name", t.name)
	}
	return nil
}

// finish comes last so that a failed plug leaves someone else's tap as it was.
func (t *tap) finish() error {
	link, err := hostnet.LinkByName(t.name)
	if err != nil {
		return err
	} else if link.Alias == t.alias {
		return hostnet.BringUpSilent(t.name, hostnet.DeviceMTU)
	}
	return t.originals.BringUpSilent(t.name, t.mtu)
}
