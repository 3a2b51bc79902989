package lab

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"strings"

	"github.com/vishvananda/netlink"
)

// Segment is a bridge in the fabric.
type Segment string

// The segments. With Options.Bond the nodes that Up makes are all on Trunk.
const (
	Underlay       Segment = "underlay"
	RoutedUnderlay Segment = "routed"
	External       Segment = "external"
	Trunk          Segment = "trunk"
	// Unbridged leaves the fabric's end of a link on no bridge.
	Unbridged Segment = ""
)

const (
	bondName    = "bond0"
	externalMTU = 1500
)

// FabricPort names the far end of a node's link, a device in the node "fabric". Capture
// there to see what XDP consumes or sends, which the node's own end does not show.
func (n *Node) FabricPort(link string) string { return n.Name + "." + link }

// Connect gives a node a link to a segment, with these addresses.
func (n *Node) Connect(link string, segment Segment, addresses ...netip.Prefix) error {
	mtu := n.lab.Options.UnderlayMTU
	if segment == External || segment == Unbridged {
		mtu = externalMTU
	}
	namespace, err := n.open()
	if err != nil {
		return err
	}
	defer namespace.Close()
	port := n.FabricPort(link)
	err = n.lab.Fabric().Do(func() error {
		attrs := linkAttrs(port)
		attrs.MTU = mtu
		veth := netlink.NewVeth(attrs)
		veth.PeerName, veth.PeerNamespace = link, netlink.NsFd(namespace.Fd())
		if err := netlink.LinkAdd(veth); err != nil {
			return fmt.Errorf("add %s (a device's name has at most 15 bytes): %w", port, err)
		}
		if !n.lab.Options.Offloads {
			if err := behaveAsWire(veth); err != nil {
				return err
			}
		}
		if segment != Unbridged {
			if err := enslave(port, string(segment)); err != nil {
				return err
			}
		}
		return setUp(port)
	})
	if err == nil {
		err = n.Do(func() error { return setUp(link, addresses...) })
	}
	if err != nil {
		return fmt.Errorf("connect %s of %s: %w", link, n.Name, err)
	}
	return nil
}

// Cut takes the carrier from all of a host's links, as a power cut would.
func (l *Lab) Cut(host string) error { return l.eachFabricPort(host, netlink.LinkSetDown) }

// Mend undoes Cut.
func (l *Lab) Mend(host string) error { return l.eachFabricPort(host, netlink.LinkSetUp) }

func (l *Lab) eachFabricPort(name string, change func(netlink.Link) error) error {
	host, err := l.host(name)
	if err != nil {
		return err
	}
	return l.Fabric().Do(func() error {
		links, err := netlink.LinkList()
		for _, link := range links {
			if strings.HasPrefix(link.Attrs().Name, host.FabricPort("")) || strings.HasPrefix(link.Attrs().Name, l.Outside().FabricPort(host.RouterLink("up"))) {
				err = errors.Join(err, change(link))
			}
		}
		return err
	})
}

func (l *Lab) buildFabric(ctx context.Context) error {
	type part struct {
		name string
		wire func(*Node) error
	}
	parts := []part{{"fabric", wireBridges}, {"outside", wireOutside}}
	for _, node := range l.controlNodes() {
		parts = append(parts, part{node.Name, wireControlNode})
	}
	if len(l.Options.Routed) > 0 {
		parts = append(parts, part{"router", wireRouter})
	}
	for _, host := range l.Hosts() {
		parts = append(parts, part{host.Name, wireHost})
	}
	for _, part := range parts {
		node, err := l.AddNode(part.name)
		if err == nil {
			err = errors.Join(part.wire(node), ctx.Err())
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func wireBridges(fabric *Node) error {
	return fabric.Do(func() error {
		// The fabric neither speaks nor filters.
		if err := sysctl("net/ipv6/conf/default/disable_ipv6", "1"); err != nil {
			return err
		}
		for _, table := range []string{"iptables", "ip6tables", "arptables"} {
			if err := sysctl("net/bridge/bridge-nf-call-"+table, "0"); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
		for _, segment := range []Segment{Underlay, RoutedUnderlay, External, Trunk} {
			if err := addBridge(segment); err != nil {
				return err
			}
		}
		return nil
	})
}

func addBridge(segment Segment) error {
	return addLink(&netlink.Bridge{LinkAttrs: linkAttrs(string(segment)), MulticastSnooping: new(false)})
}

// connectTagged is Connect for a node that shares the trunk with bonded hosts, if there are any.
func (n *Node) connectTagged(segment Segment, tag int, addresses ...netip.Prefix) error {
	if !n.lab.Options.Bond {
		return n.Connect("eth0", segment, addresses...)
	}
	if err := n.Connect("trunk0", Trunk); err != nil {
		return err
	}
	return n.Do(func() error { return addVLAN("eth0", "trunk0", tag, addresses...) })
}

func wireControlNode(node *Node) error {
	if err := node.connectTagged(Underlay, UnderlayVLAN, underlayPrefixes(node.underlayPlace())...); err != nil {
		return err
	}
	return node.routeUnderlay()
}

func wireOutside(outside *Node) error {
	err := outside.connectTagged(External, PublicVLAN,
		netip.PrefixFrom(GatewayAddr, PublicPrefix.Bits()), netip.PrefixFrom(GatewayAddr6, PublicPrefix6.Bits()))
	if err == nil && outside.lab.Options.BGP {
		err = wireFabricRouter(outside)
	}
	if err != nil {
		return err
	}
	return outside.Do(func() error {
		return setUp("lo", netip.PrefixFrom(RemoteAddr, 32), netip.PrefixFrom(RemoteAddr6, 128))
	})
}

func wireRouter(router *Node) error {
	return errors.Join(
		router.Sysctl("net/ipv4/ip_forward", "1"),
		router.Sysctl("net/ipv6/conf/all/forwarding", "1"),
		router.Connect("eth0", Underlay, underlayPrefixes(0, routerOctet)...),
		router.Connect("eth1", RoutedUnderlay, underlayPrefixes(1, routerOctet)...))
}

func wireHost(host *Node) error {
	subnet, octet := host.underlayPlace()
	addresses := underlayPrefixes(subnet, octet)
	if host.lab.Options.Bond {
		return wireBond(host, addresses)
	} else if host.lab.Options.BGP {
		return wireRoutedHost(host)
	}
	if err := host.Connect(host.UnderlayLink(), []Segment{Underlay, RoutedUnderlay}[subnet], addresses...); err != nil {
		return err
	}
	if link := host.ExternalLink(); link != "" {
		if err := host.Connect(link, External); err != nil {
			return err
		}
	}
	return host.routeUnderlay()
}

func wireBond(host *Node, addresses []netip.Prefix) error {
	options, members := &host.lab.Options, []string{"nic0", "nic1"}
	for _, member := range members {
		if err := host.Connect(member, Trunk); err != nil {
			return err
		}
	}
	if options.LACP {
		group := host.FabricPort("lag")
		err := host.lab.Fabric().Do(func() error {
			err := addBond(options, group, host.FabricPort(members[0]), host.FabricPort(members[1]))
			return errors.Join(err, enslave(group, string(Trunk)), setUp(group))
		})
		if err != nil {
			return err
		}
	}
	return host.Do(func() error {
		if err := addBond(options, bondName, members...); err != nil {
			return err
		}
		return addVLAN(host.UnderlayLink(), bondName, UnderlayVLAN, addresses...)
	})
}

func addBond(options *Options, name string, members ...string) error {
	bond := netlink.NewLinkBond(linkAttrs(name))
	bond.MTU, bond.Mode, bond.Miimon = options.UnderlayMTU, netlink.BOND_MODE_ACTIVE_BACKUP, 100
	if options.LACP {
		bond.Mode, bond.LacpRate, bond.XmitHashPolicy = netlink.BOND_MODE_802_3AD, netlink.BOND_LACP_RATE_FAST, netlink.BOND_XMIT_HASH_POLICY_LAYER3_4
	}
	if err := addLink(bond); err != nil {
		return fmt.Errorf("%w (the kernel needs its bonding module)", err)
	}
	for _, member := range members {
		if err := enslave(member, name); err != nil {
			return err
		}
	}
	return nil
}

// AddTap gives a segment a port for an emulated machine, which must run in the node "fabric".
func (l *Lab) AddTap(name string, segment Segment) error {
	return l.Fabric().Do(func() error {
		tap := &netlink.Tuntap{LinkAttrs: linkAttrs(name), Mode: netlink.TUNTAP_MODE_TAP, Flags: netlink.TUNTAP_NO_PI}
		if err := netlink.LinkAdd(tap); err != nil {
			return fmt.Errorf("add tap %s: %w", name, err)
		}
		return errors.Join(enslave(name, string(segment)), setUp(name))
	})
}

// routeUnderlay points a node at the router for the other underlay subnet, if there is one.
func (n *Node) routeUnderlay() error {
	subnet, _ := n.underlayPlace()
	far := underlayPrefixes(1-subnet, routerOctet)
	if n.lab.Options.BGP {
		far = []netip.Prefix{netip.MustParsePrefix("0.0.0.0/0"), netip.MustParsePrefix("::/0")}
	} else if len(n.lab.Options.Routed) == 0 {
		return nil
	}
	for family, gateway := range underlayPrefixes(subnet, routerOctet) {
		if err := n.AddRoute(far[family].Masked(), gateway.Addr()); err != nil {
			return err
		}
	}
	return nil
}
