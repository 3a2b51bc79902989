package haproxy

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"neutrino/agent/hostnet"
	"neutrino/agent/plug"
)

// replyTable routes what comes from the VIP.
const replyTable = 100

// openNamespace takes over the proxy's namespace, or makes it.
func (p *Proxy) openNamespace() (err error) {
	if p.namespace != nil {
		return nil
	}
	namespace, err := hostnet.OpenNamespace(p.path("netns"))
	if err != nil {
		if namespace, err = hostnet.MountNamespace(p.path("netns")); err != nil {
			return err
		}
	}
	err = namespace.Do(func() error {
		return errors.Join(
			// All clients reach a member from one address, so its ports must go round quickly.
			setTCP("ip_local_port_range", "1024 65535"), setTCP("tcp_tw_reuse", "1"), setTCP("ip_unprivileged_port_start", "0"),
			// A client's packets come by one port, although its subnet may be another's.
			hostnet.SetSysctl("ipv4", "all", "rp_filter", "0"), hostnet.SetSysctl("ipv4", "default", "rp_filter", "0"),
			// No other port may answer for the VIP, nor carry packets between tenants' networks.
			hostnet.SetSysctl("ipv4", "all", "arp_ignore", "1"), hostnet.SetSysctl("ipv4", "all", "forwarding", "0"),
			hostnet.SetSysctl("ipv6", "default", "accept_ra", "0"))
	})
	if err != nil {
		return errors.Join(fmt.Errorf("set up the namespace: %w", err), namespace.Close())
	}
	p.namespace = namespace
	return nil
}

// setTCP sets what Linux lists under IPv4, and applies to both versions.
func setTCP(key, value string) error {
	return os.WriteFile("/proc/sys/net/ipv4/"+key, []byte(value), 0)
}

// plug connects a port, or brings its MTU and routes up to date. A proxy's entry gets the VIP.
func (p *Proxy) plug(ctx context.Context, link Link, vip netip.Addr) error {
	id, wanted := link.Port.ID, plug.Fingerprint(*link.Port, *link.Network)
	if p.plugged[id] == wanted {
		return nil
	}
	record, target := p.path("ports", id), plug.Target{Namespace: p.namespace.Path(), Ifname: link.ifname()}
	before, err := os.ReadFile(record)
	if err != nil {
		// Before the device, so that none is ever unaccounted for.
		if err := errors.Join(os.MkdirAll(filepath.Dir(record), 0o700), os.WriteFile(record, nil, 0o600)); err != nil {
			return err
		}
	}
	fresh, err := p.host.Switch.Plug(ctx, *link.Port, *link.Network, target)
	changed := fresh || string(before) != wanted
	if err == nil && changed && !fresh {
		err = plug.Reconfigure(*link.Port, *link.Network, target)
	}
	if err == nil && changed && vip.IsValid() {
		err = p.namespace.Do(func() error { return holdVIP(link.ifname(), vip) })
	}
	if err == nil {
		p.plugged[id], err = wanted, os.WriteFile(record, []byte(wanted), 0o600)
	}
	return err
}

// holdVIP has the replies leave by the entry. The programs route them by their flows, whatever their
// destination MAC, so the next hop is made up and never resolved.
func holdVIP(ifname string, vip netip.Addr) error {
	link, err := netlink.LinkByName(ifname)
	if err != nil {
		return err
	}
	own := &net.IPNet{IP: vip.AsSlice(), Mask: net.CIDRMask(vip.BitLen(), vip.BitLen())}
	route := &netlink.Route{LinkIndex: link.Attrs().Index, Table: replyTable, Gw: net.ParseIP("fe80::1")}
	if vip.Is4() {
		route.Gw, route.Flags = net.ParseIP("169.254.0.1"), unix.RTNH_F_ONLINK
	}
	rule := netlink.NewRule()
	rule.Src, rule.Table, rule.Priority = own, replyTable, replyTable
	err = errors.Join(netlink.LinkSetARPOff(link), netlink.AddrReplace(link, &netlink.Addr{IPNet: own, Flags: unix.IFA_F_NODAD}), netlink.RouteReplace(route))
	if err == nil {
		err = netlink.RuleAdd(rule)
	}
	if err != nil && !errors.Is(err, unix.EEXIST) {
		return fmt.Errorf("give the proxy the VIP %s: %w", vip, err)
	}
	return nil
}

func (p *Proxy) unplug(ctx context.Context, id string) error {
	if err := p.host.Switch.Unplug(ctx, id); err != nil {
		return err
	}
	delete(p.plugged, id)
	return os.Remove(p.path("ports", id))
}

// isSending reports whether the kernel still has bytes to deliver for a process that has ended.
func (p *Proxy) isSending() (sending bool, err error) {
	err = p.namespace.Do(func() error {
		for _, family := range []uint8{unix.AF_INET, unix.AF_INET6} {
			sockets, err := netlink.SocketDiagTCP(family)
			if err != nil {
				return fmt.Errorf("list the proxy's sockets: %w", err)
			}
			for _, socket := range sockets {
				sending = sending || socket.State != unix.BPF_TCP_LISTEN && socket.WQueue > 0
			}
		}
		return nil
	})
	return sending, err
}
