package plug

import (
	"cmp"
	"crypto/sha256"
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

// netnsOffloads are off inside a namespace. The programs cannot put a tunnel header on a
// packet that is still to be segmented and has one already, and SCTP's checksum must be
// whole before they see it.
var netnsOffloads = []string{
	"tx-udp_tnl-segmentation", "tx-udp_tnl-csum-segmentation", "tx-gre-segmentation", "tx-gre-csum-segmentation",
	"tx-ipxip4-segmentation", "tx-ipxip6-segmentation", "tx-checksum-sctp", "tx-sctp-segmentation",
}

// netns is the endpoint of a network namespace.
type netns struct {
	names     names
	port      model.Port
	network   model.Network
	namespace *hostnet.Namespace
	inode     uint64
	ifname    string
	noDefault bool
}

func openNetns(names names, port model.Port, network model.Network, target Target) (*netns, error) {
	path := target.Namespace
	if !strings.Contains(path, "/") {
		path = filepath.Join("/run/netns", path)
	}
	namespace, err := hostnet.OpenNamespace(path)
	if err != nil {
		return nil, err
	}
	n := &netns{names: names, port: port, network: network, namespace: namespace, ifname: cmp.Or(target.Ifname, DefaultIfname), noDefault: target.NoDefaultRoute}
	var host unix.Stat_t
	n.inode, err = namespace.Inode()
	if err = errors.Join(err, unix.Stat(hostNamespace, &host)); err == nil && n.inode == host.Ino {
		err = fmt.Errorf("%s is the host's own network namespace: name a workload's", path)
	}
	if err != nil {
		n.close()
		return nil, err
	}
	return n, nil
}

func (n *netns) device() string   { return n.names.veth }
func (n *netns) identity() string { return fmt.Sprintf("netns:%d:%s", n.inode, n.ifname) }
func (n *netns) finish() error    { return nil }
func (n *netns) close()           { _ = n.namespace.Close() }

func (n *netns) create() error {
	pair := netlink.NewVeth(netlink.NewLinkAttrs())
	pair.Name, pair.MTU = n.names.veth, hostnet.DeviceMTU
	pair.PeerName, pair.PeerHardwareAddr, pair.PeerMTU = n.ifname, n.port.MAC[:], uint32(n.network.MTU)
	pair.PeerNamespace = netlink.NsFd(n.namespace.Fd())
	if err := netlink.LinkAdd(pair); errors.Is(err, unix.EEXIST) && !exists(pair.Name) {
		return fmt.Errorf("the namespace already has an interface %s: choose another name", n.ifname)
	} else if err != nil {
		return fmt.Errorf("create veth %s: %w", pair.Name, err)
	}
	if err := hostnet.SetAlias(pair.Name, n.names.alias); err != nil {
		return err
	}
	if err := hostnet.BringUpSilent(pair.Name, hostnet.DeviceMTU); err != nil {
		return err
	}
	if err := n.namespace.Do(n.configure); err != nil {
		return fmt.Errorf("configure %s in the namespace: %w", n.ifname, err)
	}
	return nil
}

// Fingerprint sums up the part of a port and its network that a plug into a namespace acts on.
func Fingerprint(port model.Port, network model.Network) string {
	wiring := fmt.Append(nil, port.MAC, port.FixedIPs, network.MTU)
	for _, subnet := range network.Subnets {
		if port.FixedIPs.On(subnet.ID).IsValid() {
			wiring = fmt.Append(wiring, subnet.WorkloadRoutes())
		}
	}
	return fmt.Sprintf("%.8x", sha256.Sum256(wiring))
}

// Reconfigure gives a plugged namespace the network's present MTU and routes. Its connections stay.
func Reconfigure(port model.Port, network model.Network, target Target) error {
	n, err := openNetns(names{}, port, network, target)
	if err != nil {
		return err
	}
	defer n.close()
	return n.namespace.Do(func() error {
		link, err := netlink.LinkByName(n.ifname)
		if err != nil {
			return err
		}
		routes, err := netlink.RouteList(link, netlink.FAMILY_ALL)
		for _, route := range routes {
			if route.Protocol != unix.RTPROT_KERNEL {
				err = errors.Join(err, netlink.RouteDel(&route))
			}
		}
		return errors.Join(err, netlink.LinkSetMTU(link, network.MTU), n.configure())
	})
}

// configure runs inside the namespace.
func (n *netns) configure() error {
	link, err := netlink.LinkByName(n.ifname)
	if err != nil {
		return err
	}
	if n.noDefault {
		err = hostnet.SetSysctl("ipv6", n.ifname, "accept_ra_defrtr", "0")
	}
	err = errors.Join(
		err,
		hostnet.DisableFeatures(n.ifname, netnsOffloads...),
		// The server has made sure that the addresses are unique.
		hostnet.SetSysctl("ipv6", n.ifname, "accept_dad", "0"),
		netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: "lo"}}),
		netlink.LinkSetUp(link),
	)
	if err != nil {
		return err
	}
	var subnets []model.Subnet
	for _, fixed := range n.port.FixedIPs {
		isOwn := func(subnet model.Subnet) bool { return subnet.ID == fixed.SubnetID }
		index := slices.IndexFunc(n.network.Subnets, isOwn)
		if index < 0 {
			return fmt.Errorf("address %s is of subnet %s, which network %s lacks", fixed.Address, fixed.SubnetID, n.network.ID)
		}
		subnet := n.network.Subnets[index]
		address := &netlink.Addr{IPNet: ipNet(netip.PrefixFrom(fixed.Address, subnet.CIDR.Bits())), Flags: unix.IFA_F_NODAD}
		if err := netlink.AddrReplace(link, address); err != nil {
			return fmt.Errorf("add address %s: %w", fixed.Address, err)
		}
		if !slices.ContainsFunc(subnets, isOwn) {
			subnets = append(subnets, subnet)
		}
	}
	for _, subnet := range subnets {
		for _, route := range subnet.WorkloadRoutes() {
			if n.port.FixedIPs.Has(route.NextHop) {
				continue // The port is that router itself.
			} else if n.noDefault && route.Destination.Bits() == 0 {
				continue
			}
			if err := addRoute(link, route); err != nil {
				return fmt.Errorf("add the route to %s via %s: %w", route.Destination, route.NextHop, err)
			}
		}
	}
	return nil
}

// addRoute gives a route a higher metric than those that the namespace already has to its destination.
func addRoute(link netlink.Link, route model.Route) error {
	const firstMetric = 100
	entry := &netlink.Route{LinkIndex: link.Attrs().Index, Dst: ipNet(route.Destination), Scope: netlink.SCOPE_LINK}
	if !route.NextHop.IsUnspecified() {
		// A gateway may lie outside its subnet.
		entry.Gw, entry.Scope, entry.Flags = route.NextHop.AsSlice(), netlink.SCOPE_UNIVERSE, unix.RTNH_F_ONLINK
	}
	family := map[bool]int{true: netlink.FAMILY_V4, false: netlink.FAMILY_V6}[route.Destination.Addr().Is4()]
	others, err := netlink.RouteListFiltered(family, entry, netlink.RT_FILTER_DST)
	entry.Priority = firstMetric
	for _, other := range others {
		// Router advertisements give a route of their own.
		if other.Protocol != unix.RTPROT_RA {
			entry.Priority = max(entry.Priority, other.Priority+1)
		}
	}
	return cmp.Or(err, netlink.RouteAdd(entry))
}

func ipNet(prefix netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: prefix.Addr().AsSlice(), Mask: net.CIDRMask(prefix.Bits(), prefix.Addr().BitLen())}
}
