package cni

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"

	"github.com/containernetworking/cni/pkg/types"
	current "github.com/containernetworking/cni/pkg/types/100"
	"github.com/vishvananda/netlink"

	"neutrino/agent/hostnet"
)

// checkNamespace refuses, before anything is made, what could not be plugged.
func checkNamespace(path string) error {
	namespace, err := hostnet.OpenNamespace(path)
	if err != nil {
		return failf(types.ErrInvalidNetNS, "CNI_NETNS: %w", err)
	}
	defer namespace.Close()
	theirs, theirErr := os.Stat(path)
	ours, err := os.Stat("/proc/thread-self/ns/net")
	if err = errors.Join(theirErr, err); err == nil && (os.SameFile(theirs, ours) || !filepath.IsAbs(path)) {
		return failf(types.ErrInvalidNetNS, "CNI_NETNS is %s: give the absolute path of a container's namespace, not the host's", path)
	}
	return err
}

// compareNamespace reports the first thing that a result promises and the namespace lacks.
func compareNamespace(path, ifname string, promised *current.Result) error {
	index := slices.IndexFunc(promised.Interfaces, func(i *current.Interface) bool { return i.Name == ifname && i.Sandbox != "" })
	if index < 0 {
		return fmt.Errorf("the runtime's result has no interface %s", ifname)
	}
	namespace, err := hostnet.OpenNamespace(path)
	if err != nil {
		return err
	}
	defer namespace.Close()
	return namespace.Do(func() error {
		link, err := netlink.LinkByName(ifname)
		if err != nil {
			return fmt.Errorf("interface %s: %w", ifname, err)
		}
		switch have, want := link.Attrs(), promised.Interfaces[index]; {
		case have.Flags&net.FlagUp == 0:
			return fmt.Errorf("%s is down", ifname)
		case have.HardwareAddr.String() != want.Mac:
			return fmt.Errorf("%s has the MAC %s, not %s", ifname, have.HardwareAddr, want.Mac)
		case want.Mtu != 0 && have.MTU != want.Mtu:
			return fmt.Errorf("%s has the MTU %d, not %d", ifname, have.MTU, want.Mtu)
		}
		addresses, err := netlink.AddrList(link, netlink.FAMILY_ALL)
		if err != nil {
			return err
		}
		for _, want := range promised.IPs {
			isWanted := func(have netlink.Addr) bool { return have.IPNet.String() == want.Address.String() }
			if want.Interface != nil && *want.Interface == index && !slices.ContainsFunc(addresses, isWanted) {
				return fmt.Errorf("%s lacks the address %s", ifname, &want.Address)
			}
		}
		return compareRoutes(promised.Routes)
	})
}

// compareRoutes looks in every table, since a later plugin may have moved them.
func compareRoutes(promised []*types.Route) error {
	routes, err := netlink.RouteListFiltered(netlink.FAMILY_ALL, &netlink.Route{}, netlink.RT_FILTER_TABLE)
	if err != nil {
		return err
	}
	for _, want := range promised {
		isWanted := func(have netlink.Route) bool {
			return have.Dst.String() == want.Dst.String() && (want.GW == nil || want.GW.Equal(have.Gw))
		}
		if !slices.ContainsFunc(routes, isWanted) {
			return fmt.Errorf("the route to %s is missing", &want.Dst)
		}
	}
	return nil
}
