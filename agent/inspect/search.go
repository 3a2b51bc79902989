package inspect

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"neutrino/agent/state"
	"neutrino/agent/tables"
	"neutrino/control/model"
	"neutrino/control/rpc"
)

// Search lists what has the address or the MAC, or is the port, router, load balancer, member or host of that name or id.
func (h *Host) Search(text string) []Owner {
	owners := h.find(text)
	for i := range owners {
		owner := &owners[i]
		owner.Project = cmp.Or(h.projectOf(owner.Object), h.projectOf(*cmp.Or(owner.For, &owner.Object)))
		if owner.Role == RoleMember {
			owner.Relay = h.relayOf(owner.Object)
		}
		for _, path := range h.Objects().BrokenPaths {
			if path.Host == owner.Host && path.Largest == 0 {
				owner.Problem = cmp.Or(owner.Problem, fmt.Sprintf("%s cannot reach %s: %s", h.Self, path.Host, path.Problem()))
			}
		}
	}
	return owners
}

func (d *Directory) projectOf(object Object) string {
	kinds := map[Kind]rpc.Kind{KindPort: rpc.KindPort, KindRouter: rpc.KindRouter, KindBalancer: rpc.KindBalancer}
	if kind, owned := kinds[object.Kind]; owned {
		return d.Project(state.Ref{Kind: kind, ID: object.ID})
	}
	return ""
}

func (h *Host) relayOf(member Object) string {
	for number, object := range h.numbered {
		if object != member {
			continue
		} else if entry, _ := tables.Members.Find(h.Pins, number); entry.Relayed && entry.Place.Ifindex != 0 {
			return h.Self
		} else if host := h.HostWhere(func(host *model.Host) bool { return host.Number == entry.Place.Host }); entry.Relayed && host != nil {
			return host.Name
		}
	}
	return ""
}

func (d *Directory) find(text string) []Owner {
	if address, err := netip.ParseAddr(text); err == nil {
		address = address.Unmap()
		return append(d.Where(address), d.scopedPrefixes(func(_ *model.Router, prefix netip.Prefix) bool { return prefix.Contains(address) })...)
	}
	hardware, _ := net.ParseMAC(text)
	isMAC := func(mac model.MAC) bool { return slices.Equal(hardware, mac[:]) }
	isNamed := func(id, name string) bool { return text != "" && (id == text || name == text) }
	owners := []Owner{}
	add := func(id string, address netip.Addr) {
		for _, owner := range d.Where(address) {
			if owner.Object.ID == id || owner.Role == RoleFloating && owner.For != nil && owner.For.ID == id {
				owner.Address = address
				owners = append(owners, owner)
			}
		}
	}
	for _, port := range d.objects.Ports {
		whole, holder := isNamed(port.ID, port.Name) || isMAC(port.MAC), port.ID
		if i := slices.IndexFunc(d.objects.Balancers, func(b *model.LoadBalancer) bool { return b.VIPPortID == port.ID }); i >= 0 {
			holder = d.objects.Balancers[i].ID
			whole = whole || isNamed(holder, d.objects.Balancers[i].Name)
		}
		for _, pair := range port.AddressPairs {
			if (whole || isMAC(pair.MAC)) && pair.Prefix.IsSingleIP() && !port.FixedIPs.Has(pair.Prefix.Addr()) {
				add(holder, pair.Prefix.Addr())
			}
		}
		if !whole {
			continue
		} else if len(port.FixedIPs) == 0 {
			owners = append(owners, d.place(Owner{Role: RoleFixed, Object: PortObject(port), Host: port.Host, Problem: d.PortProblem(port)}, netip.Addr{}, port.NetworkID))
		}
		for _, fixed := range port.FixedIPs {
			add(holder, fixed.Address)
		}
		for _, floating := range port.FloatingIPs {
			add(holder, floating.Address)
		}
	}
	for _, router := range d.objects.Routers {
		for _, port := range router.Ports() {
			for i := 0; i < len(port.FixedIPs) && (isNamed(router.ID, router.Name) || isNamed(port.PortID, "") || isMAC(port.MAC)); i++ {
				add(router.ID, port.FixedIPs[i].Address)
			}
		}
	}
	owners = append(owners, d.scopedPrefixes(func(router *model.Router, _ netip.Prefix) bool { return isNamed(router.ID, router.Name) })...)
	for _, balancer := range d.objects.Balancers {
		for _, pool := range balancer.Pools {
			for _, member := range pool.Members {
				if isNamed(member.ID, member.Name) {
					add(member.ID, member.Address)
				}
			}
		}
	}
	for _, host := range d.objects.Hosts {
		if isNamed(host.Name, "") || isMAC(host.MAC) {
			owners = append(owners, Owner{Role: RoleTunnel, Address: host.TunnelIP, Object: Object{Kind: KindHost, Name: host.Name}, Host: host.Name})
		}
	}
	return owners
}
