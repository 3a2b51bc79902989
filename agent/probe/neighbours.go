package probe

import (
	"cmp"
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
	portID    string
}

// keep makes the exempt entries those of the targets.
func (n *neighbours) keep(targets map[string]Target) error {
	wanted := make(map[neighbour]string, len(targets))
	for _, target := range targets {
		if target.Namespace != nil && target.Address.IsValid() {
			wanted[neighbour{target.Namespace, target.Address.Addr(), target.PortID}] = target.MemberID
		}
	}
	for key, entry := range n.exempt {
		if _, stays := wanted[key]; !stays && entry != nil {
			// This fails only where the namespace or its device has gone, and the entry with it.
			_ = key.namespace.Do(func() error { return netlink.NeighDel(entry) })
		}
	}
	kept := make(map[neighbour]*netlink.Neigh, len(wanted))
	var firstErr error
	for key, memberID := range wanted {
		entry, done := n.exempt[key]
		if !done {
			err := key.namespace.Do(func() (err error) {
				entry, err = exemptNeighbour(key.address)
				return err
			})
			if err != nil {
				firstErr = cmp.Or(firstErr, fmt.Errorf("member %s: add a neighbour entry for %s: %w", memberID, key.address, err))
				continue
			}
		}
		kept[key] = entry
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
