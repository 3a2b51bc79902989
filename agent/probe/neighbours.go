package probe

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"neutrino/agent/hostnet"
)

// neighbours keeps members out of the kernel's limit on neighbour entries. That limit is
// 1,024 by default and shared by every namespace, so a large pool would fail its own
// health checks and starve the host. An entry flagged as externally learnt is not counted, and
// is still resolved as usual.
type neighbours struct {
	// exempt holds nil for an address that needs no entry, being behind a router.
	exempt map[neighbour]*netlink.Neigh
}

type neighbour struct {
	namespace *hostnet.Namespace
	address   netip.Addr
}

// keep makes the exempt entries those of the targets.
func (n *neighbours) keep(targets map[string]Target) error {
	kept := make(map[neighbour]*netlink.Neigh, len(targets))
	var firstErr error
	for _, target := range targets {
		key := neighbour{target.Namespace, target.Address.Addr()}
		if _, done := kept[key]; done || key.namespace == nil || !key.address.IsValid() {
			continue
		}
		entry, done := n.exempt[key]
		if !done {
			err := key.namespace.Do(func() (err error) {
				entry, err = exemptNeighbour(key.address)
				return err
			})
			if err != nil {
				if firstErr == nil {
					firstErr = fmt.Errorf("member %s: add a neighbour entry for %s: %w", target.MemberID, key.address, err)
				}
				continue
			}
		}
		kept[key] = entry
	}
	for key, entry := range n.exempt {
		if _, stays := kept[key]; !stays && entry != nil {
			// This fails only where the namespace or its device has gone, and the entry with it.
			_ = key.namespace.Do(func() error { return netlink.NeighDel(entry) })
		}
	}
	n.exempt = kept
	return firstErr
}

func exemptNeighbour(address netip.Addr) (*netlink.Neigh, error) {
	routes, err := netlink.RouteGet(address.AsSlice())
	if err != nil && !errors.Is(err, unix.ENETUNREACH) {
		return nil, err
	}
	if len(routes) == 0 || routes[0].Gw != nil || routes[0].Type != unix.RTN_UNICAST {
		return nil, nil //nolint:nilnil // No entry is needed.
	}
	entry := &netlink.Neigh{LinkIndex: routes[0].LinkIndex, IP: address.AsSlice(), Flags: netlink.NTF_EXT_LEARNED}
	return entry, netlink.NeighSet(entry)
}
