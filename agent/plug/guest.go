package plug

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"neutrino/agent/hostnet"
	"neutrino/control/model"
)

const hostNamespace = "/proc/thread-self/ns/net"

// guestOffloads are off inside a namespace. The programs cannot put a tunnel header on a
// packet that is still to be segmented and has one already, and SCTP's checksum must be
// whole before they see it.
var guestOffloads = []string{
	"tx-udp_tnl-segmentation", "tx-udp_tnl-csum-segmentation", "tx-gre-segmentation", "tx-gre-csum-segmentation",
	"tx-ipxip4-segmentation", "tx-ipxip6-segmentation", "tx-checksum-sctp", "tx-sctp-segmentation",
}

// guest is the endpoint of a network namespace.
type guest struct {
	names     names
	port      model.Port
	network   model.Network
	namespace *hostnet.Namespace
	inode     uint64
	ifname    string
}

func openGuest(names names, port model.Port, network model.Network, target Target) (endpoint, error) {
	path := target.Namespace
	if !strings.Contains(path, "/") {
		path = filepath.Join("/run/netns", path)
	}
	namespace, err := hostnet.OpenNamespace(path)
	if err != nil {
		return nil, err
	}
	g := &guest{names: names, port: port, network: network, namespace: namespace, ifname: cmp.Or(target.Ifname, DefaultIfname)}
	var host unix.Stat_t
	g.inode, err = namespace.Inode()
	if err = errors.Join(err, unix.Stat(hostNamespace, &host)); err == nil && g.inode == host.Ino {
		err = fmt.Errorf("%s is the host's own network namespace: name a workload's", path)
	}
	if err != nil {
		g.close()
		return nil, err
	}
	return g, nil
}

func (g *guest) device() string   { return g.names.veth }
func (g *guest) identity() string { return fmt.Sprintf("netns:%d:%s", g.inode, g.ifname) }
func (g *guest) finish() error    { return nil }
func (g *guest) close()           { _ = g.namespace.Close() }

func (g *guest) create() error {
	pair := netlink.NewVeth(netlink.NewLinkAttrs())
	pair.Name, pair.MTU = g.names.veth, hostnet.DeviceMTU
	pair.PeerName, pair.PeerHardwareAddr, pair.PeerMTU = g.ifname, g.port.MAC[:], uint32(g.network.MTU)
	pair.PeerNamespace = netlink.NsFd(g.namespace.Fd())
	if err := netlink.LinkAdd(pair); errors.Is(err, unix.EEXIST) && !exists(pair.Name) {
		return fmt.Errorf("the namespace already has an interface %s: choose another with --ifname", g.ifname)
	} else if err != nil {
		return fmt.Errorf("create veth %s: %w", pair.Name, err)
	}
	if err := hostnet.SetAlias(pair.Name, g.names.alias); err != nil {
		return err
	}
	if err := hostnet.BringUpSilent(pair.Name, hostnet.DeviceMTU); err != nil {
		return err
	}
	if err := g.namespace.Do(g.configure); err != nil {
		return fmt.Errorf("configure %s in the namespace: %w", g.ifname, err)
	}
	return nil
}

// configure runs inside the namespace.
func (g *guest) configure() error {
	link, err := netlink.LinkByName(g.ifname)
	if err != nil {
		return err
	}
	err = errors.Join(
		hostnet.DisableFeatures(g.ifname, guestOffloads...),
		// The server has made sure that the addresses are unique.
		hostnet.SetSysctl("ipv6", g.ifname, "accept_dad", "0"),
		netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: "lo"}}),
		netlink.LinkSetUp(link),
	)
	if err != nil {
		return err
	}
	var subnets []model.Subnet
	for _, fixed := range g.port.FixedIPs {
		isOwn := func(subnet model.Subnet) bool { return subnet.ID == fixed.SubnetID }
		index := slices.IndexFunc(g.network.Subnets, isOwn)
		if index < 0 {
			return fmt.Errorf("address %s is of subnet %s, which network %s lacks", fixed.Address, fixed.SubnetID, g.network.ID)
		}
		subnet := g.network.Subnets[index]
		address := &netlink.Addr{IPNet: ipNet(netip.PrefixFrom(fixed.Address, subnet.CIDR.Bits())), Flags: unix.IFA_F_NODAD}
		if err := netlink.AddrReplace(link, address); err != nil {
			return fmt.Errorf("add address %s: %w", fixed.Address, err)
		}
		if !slices.ContainsFunc(subnets, isOwn) {
			subnets = append(subnets, subnet)
		}
	}
	for _, subnet := range subnets {
		for _, route := range subnet.GuestRoutes() {
			if slices.ContainsFunc(g.port.FixedIPs, func(own model.FixedIP) bool { return own.Address == route.NextHop }) {
				continue // The port is that router itself.
			}
			if err := addRoute(link, route); err != nil {
				return fmt.Errorf("add the route to %s via %s: %w", route.Destination, route.NextHop, err)
			}
		}
	}
	return nil
}

// addRoute ranks a route behind those that the namespace already has to its destination.
func addRoute(link netlink.Link, route model.Route) error {
	const firstMetric, lastMetric = 100, 1000
	entry := &netlink.Route{LinkIndex: link.Attrs().Index, Dst: ipNet(route.Destination), Scope: netlink.SCOPE_LINK}
	if !route.NextHop.IsUnspecified() {
		// A gateway may lie outside its subnet.
		entry.Gw, entry.Scope, entry.Flags = route.NextHop.AsSlice(), netlink.SCOPE_UNIVERSE, unix.RTNH_F_ONLINK
	}
	var err error
	for entry.Priority = firstMetric; entry.Priority <= lastMetric; entry.Priority++ {
		if err = netlink.RouteAdd(entry); !errors.Is(err, unix.EEXIST) {
			break
		}
	}
	return err
}

func ipNet(prefix netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: prefix.Addr().AsSlice(), Mask: net.CIDRMask(prefix.Bits(), prefix.Addr().BitLen())}
}
