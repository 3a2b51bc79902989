package core

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"neutrino/control/engine"
	"neutrino/control/model"
	"neutrino/control/rpc"
	"neutrino/control/store"
)

// A view is an object as agents know it. Each leaves out the ids that do not exist,
// and puts lists in an order that does not change between reads.

const keyPortHost = "binding:host_id"

// viewAll returns the views of those of the objects that exist.
func viewAll[T, View any](tx *Tx, r *engine.Resource[T], ids []string, view func(*Tx, *T) (View, error)) ([]View, error) {
	objects, err := r.GetMany(tx, ids)
	if err != nil {
		return nil, err
	}
	return viewEach(tx, objects, view)
}

func viewEach[T, View any](tx *Tx, objects []*T, view func(*Tx, *T) (View, error)) (views []View, err error) {
	views = make([]View, len(objects))
	for i, object := range objects {
		if views[i], err = view(tx, object); err != nil {
			return nil, err
		}
	}
	return views, nil
}

// MaxFetchSize is how many rules, addresses, members, subnets or interfaces one answer for several objects can hold.
// It is what a host's table of rules holds by default.
const MaxFetchSize = 1 << 17

// bounded makes a view fail once its results together are too large. One object alone is always returned.
func bounded[T, View any](ids []string, view func(*Tx, *T) (View, error), size func(View) int) func(*Tx, *T) (View, error) {
	total := 0
	return func(tx *Tx, object *T) (View, error) {
		viewed, err := view(tx, object)
		if total += size(viewed); total > MaxFetchSize && len(ids) > 1 {
			err = fmt.Errorf("these %d objects have more than the limit of %d parts for one answer: ask for fewer at once", len(ids), MaxFetchSize)
		}
		return viewed, err
	}
}

// viewFound returns the views of the objects that have a key, oldest first.
func viewFound[T, View any](tx *Tx, r *engine.Resource[T], key, value string, view func(*Tx, *T) (View, error)) ([]View, error) {
	objects, err := oldestFirst(tx, r, key, value)
	if err != nil {
		return nil, err
	}
	return viewEach(tx, objects, view)
}

func viewDevices(tx *Tx, ports []*Port) ([]model.Port, error) {
	return viewEach(tx, slices.DeleteFunc(ports, func(p *Port) bool { return !p.IsDevice() }), viewPort)
}

// ViewPorts leaves out the ports of routers and floating IPs.
func ViewPorts(tx *Tx, ids []string) ([]model.Port, error) {
	ports, err := Ports.GetMany(tx, ids)
	if err != nil {
		return nil, err
	}
	return viewDevices(tx, ports)
}

// ViewPortsOnHost returns a page of the ports that involve a host.
func ViewPortsOnHost(tx *Tx, host string, query rpc.PortQuery) (page rpc.PortPage, err error) {
	var ids []string
	for _, key := range []string{keyPortHost, keyMovingHost} {
		found, err := Ports.IDs(tx, store.Query{Key: store.By(key, host), After: query.Marker, Limit: rpc.MaxBatch})
		if err != nil {
			return page, err
		}
		ids = append(ids, found...)
	}
	if ids = sortedSet(ids); len(ids) >= rpc.MaxBatch {
		ids, page.Next = ids[:rpc.MaxBatch], ids[rpc.MaxBatch-1]
	}
	if query.OnlyIDs {
		page.IDs = ids
	} else {
		page.Ports, err = ViewPorts(tx, ids)
	}
	return page, err
}

// ViewPortsInGroup returns a page of a security group's ports.
func ViewPortsInGroup(tx *Tx, _ string, query rpc.PortQuery) (rpc.PortPage, error) {
	return viewPortPage(tx, store.By("security_groups", query.SecurityGroupID), query)
}

// ViewPortsOnSubnet returns a page of a subnet's ports or, if none is named, of a network's.
func ViewPortsOnSubnet(tx *Tx, _ string, query rpc.PortQuery) (rpc.PortPage, error) {
	if query.SubnetID == "" {
		return viewPortPage(tx, store.By("network_id", query.NetworkID), query)
	}
	return viewPortPage(tx, store.By("subnet_id", query.SubnetID), query)
}

func viewPortPage(tx *Tx, key store.Key, query rpc.PortQuery) (page rpc.PortPage, err error) {
	wanted := store.Query{Key: key, After: query.Marker, Limit: rpc.MaxBatch}
	if query.OnlyIDs {
		if page.IDs, err = Ports.IDs(tx, wanted); len(page.IDs) == rpc.MaxBatch {
			page.Next = page.IDs[rpc.MaxBatch-1]
		}
		return page, err
	}
	ports, err := Ports.List(tx, wanted)
	if err != nil {
		return page, err
	}
	if len(ports) == rpc.MaxBatch {
		page.Next = ports[len(ports)-1].ID
	}
	page.Ports, err = viewDevices(tx, ports)
	return page, err
}

func viewPort(tx *Tx, p *Port) (model.Port, error) {
	view := model.Port{
		ID: p.ID, Name: p.Name, ProjectID: p.ProjectID, Number: p.Number, Revision: p.Revision, NetworkID: p.NetworkID, MAC: p.MAC,
		FixedIPs: p.FixedIPs, Host: p.Host, Status: p.Status, AdminStateUp: p.AdminStateUp,
		DeviceOwner: p.DeviceOwner, DeviceID: p.DeviceID,
		Pinned: p.isPinned(), Destination: p.Move.Destination, Origin: p.Move.Origin, Moves: p.Move.Count,
		PortSecurity: p.Filtered() && !p.IsService(), SecurityGroupIDs: p.SecurityGroupIDs, QoSPolicyID: p.QoSPolicyID, QoSImposed: p.QoSImposed,
	}
	if p.DeviceOwner == model.OwnerProxy {
		// Hosts count it among that project's.
		view.ProjectID, view.PortSecurity = p.ServesProject, true
	}
	for _, pair := range p.AddressPairs {
		view.AddressPairs = append(view.AddressPairs, model.AddressPair{Prefix: pair.Prefix(), MAC: pair.MAC})
	}
	for _, option := range p.DHCPOptions {
		view.DHCPOptions = append(view.DHCPOptions, model.DHCPOption{Name: option.Name, Value: *option.Value, IPVersion: option.IPVersion})
	}
	leases, err := snatLeases.Find(tx, "port_id", p.ID)
	if err != nil {
		return view, err
	}
	for _, lease := range leases {
		if len(lease.Blocks) > 0 {
			view.SNAT = append(view.SNAT, lease.SNATLease)
		}
	}
	if view.Forwardings, err = viewFound(tx, PortForwardings, keyInternalPort, p.ID, viewForwarding); err != nil {
		return view, err
	}
	floatingIPs, err := floatingIPsInForce(tx, p.ID)
	if err != nil {
		return view, err
	}
	view.FloatingIPs, err = viewEach(tx, floatingIPs, func(_ *Tx, f *FloatingIP) (model.FloatingIP, error) {
		return model.FloatingIP{
			ID: f.ID, Number: f.Number, Address: f.Address, FixedAddress: f.FixedAddress,
			NetworkID: f.NetworkID, RouterID: f.RouterID, Status: f.Status, Translated: f.Translated, QoSPolicyID: f.QoSPolicyID, QoSImposed: f.QoSImposed,
		}, nil
	})
	return view, err
}

// routersOn returns the routers that have an interface on a network.
func routersOn(tx *Tx, networkID string) (ids []string, err error) {
	interfaces, err := ServicePorts(tx, networkID, model.OwnerRouterInterface)
	for _, port := range interfaces {
		ids = append(ids, port.DeviceID)
	}
	return sortedSet(ids), err
}

// ViewNetworks returns networks with their subnets.
func ViewNetworks(tx *Tx, ids []string) ([]model.Network, error) {
	return viewAll(tx, Networks, ids, bounded(ids, func(tx *Tx, n *Network) (model.Network, error) {
		view := model.Network{
			ID: n.ID, Name: n.Name, ProjectID: n.ProjectID, Number: n.Number, VNI: n.VNI, Type: n.Type, PhysicalNetwork: n.PhysicalNetwork,
			MTU: n.MTU, External: n.isExternal(), Shared: n.isShared(), AdminStateUp: n.AdminStateUp,
			QoSPolicyID: n.QoSPolicyID, QoSImposed: n.QoSImposed, QoSEnforced: n.QoSImposed || n.QoSPolicyID != "" && (n.isShared() || n.isExternal()),
		}
		if n.Type == model.NetworkVLAN {
			view.VLAN = uint16(n.SegmentationID)
		}
		var subnetsErr, routersErr, balancersErr error
		view.Subnets, subnetsErr = viewFound(tx, Subnets, "network_id", n.ID, viewSubnet)
		view.RouterIDs, routersErr = routersOn(tx, n.ID)
		view.LoadBalancerIDs, balancersErr = LoadBalancers.FindIDs(tx, "network_ids", n.ID)
		return view, errors.Join(subnetsErr, routersErr, balancersErr)
	}, func(n model.Network) int { return len(n.Subnets) }))
}

func viewSubnet(_ *Tx, s *Subnet) (model.Subnet, error) {
	return model.Subnet{
		ID: s.ID, CIDR: s.CIDR, GatewayIP: s.GatewayIP, EnableDHCP: s.EnableDHCP, DNSNameservers: s.DNSNameservers,
		HostRoutes: s.HostRoutes, IPv6AddressMode: s.IPv6AddressMode, IPv6RAMode: s.IPv6RAMode,
	}, nil
}

// ViewSecurityGroups returns groups with their rules.
func ViewSecurityGroups(tx *Tx, ids []string) ([]model.SecurityGroup, error) {
	return viewAll(tx, SecurityGroups, ids, bounded(ids, func(tx *Tx, g *SecurityGroup) (model.SecurityGroup, error) {
		rules, err := viewFound(tx, SecurityGroupRules, "security_group_id", g.ID,
			func(_ *Tx, rule *SecurityGroupRule) (model.SecurityGroupRule, error) { return rule.Model(), nil })
		return model.SecurityGroup{ID: g.ID, Name: g.Name, ProjectID: g.ProjectID, Number: g.Number, Rules: rules, Stateless: !g.Stateful}, err
	}, func(g model.SecurityGroup) int { return len(g.Rules) }))
}

// ExternalNetworkID returns the only network that is external for everyone, or "" if there is none.
func ExternalNetworkID(tx *Tx) (string, error) {
	ids, err := Networks.FindIDs(tx, "router:external", "true")
	if len(ids) > 1 {
		return "", fmt.Errorf("there are %d external networks: take the network from each router's gateway", len(ids))
	}
	return cmp.Or(ids...), err
}
