package core

import (
	"cmp"
	"net/netip"
	"slices"

	"neutrino/control/engine"
	"neutrino/control/model"
)

// setGateway makes the gateway port agree with r.Gateway. The caller saves the router.
func setGateway(tx *Tx, r *Router, given Input) error {
	var wanted GatewayInfo
	if r.Gateway != nil {
		wanted = *r.Gateway
	}
	if wanted.NetworkID == "" && (wanted.EnableSNAT != nil || wanted.FixedIPs != nil) {
		return engine.BadRequest("Invalid input for external_gateway_info. Reason: it needs a network_id, or to be empty.")
	}
	if wanted.NetworkID != r.GatewayNetworkID {
		if err := replaceGateway(tx, r, wanted); err != nil {
			return err
		}
	} else if len(wanted.FixedIPs) > 0 {
		if err := readdressGateway(tx, r, wanted.FixedIPs); err != nil {
			return err
		}
	}
	if wanted.EnableSNAT != nil && *wanted.EnableSNAT != r.EnableSNAT {
		if !tx.Caller.IsAdmin() {
			return engine.Forbidden("Only an admin may change enable_snat.")
		}
		r.EnableSNAT = *wanted.EnableSNAT
	}
	return cmp.Or(settleGatewayQoS(tx, r, given), checkAttachments(tx, r.ID))
}

func replaceGateway(tx *Tx, r *Router, wanted GatewayInfo) error {
	if wanted.NetworkID != "" {
		if _, err := externalNetwork(tx, wanted.NetworkID); err != nil {
			return err
		}
	}
	dependant, err := FloatingIPs.First(tx, "router_id", r.ID)
	if err != nil {
		return err
	}
	if dependant != nil {
		return neededByFloatingIP(tx, "RouterExternalGatewayInUseByFloatingIp", r, "its gateway", dependant)
	}
	if err := Ports.Remove(tx, r.GatewayPortID); err != nil {
		return err
	}
	r.GatewayPortID, r.GatewayNetworkID, r.EnableSNAT = "", wanted.NetworkID, wanted.NetworkID != ""
	if wanted.NetworkID == "" {
		return nil
	}
	if err := checkGatewayAddresses(tx, wanted.FixedIPs, nil); err != nil {
		return err
	}
	// The port has no project, so that the router's cannot see or change it.
	port := &Port{NetworkID: wanted.NetworkID, DeviceOwner: model.OwnerRouterGateway, DeviceID: r.ID}
	port.FixedIPs = append(port.FixedIPs, wanted.FixedIPs...) // nil, and so automatic, if empty
	err = CreatePort(tx, port)
	r.GatewayPortID = port.ID
	return err
}

func readdressGateway(tx *Tx, r *Router, wanted []FixedIP) error {
	port, err := Ports.Get(tx, r.GatewayPortID)
	if err != nil {
		return err
	}
	held := port.FixedIPs
	if err := checkGatewayAddresses(tx, wanted, held); err != nil {
		return err
	}
	port.FixedIPs = wanted
	if err := assignAddresses(tx, port, held); err != nil {
		return err
	}
	return Ports.Save(tx, port)
}

// checkGatewayAddresses lets a member choose subnets, one address from each, but not addresses.
func checkGatewayAddresses(tx *Tx, wanted, held model.FixedIPs) error {
	if tx.Caller.IsAdmin() {
		return nil
	}
	var subnetIDs []string
	for _, ip := range wanted {
		if held.Has(ip.Address) {
			continue
		}
		if ip.Address.IsValid() || slices.Contains(subnetIDs, ip.SubnetID) || len(wanted) > max(2, len(held)) {
			return engine.Forbidden("Only an admin may choose a gateway's addresses, or give it several.")
		}
		subnetIDs = append(subnetIDs, ip.SubnetID)
	}
	return nil
}

func externalNetwork(tx *Tx, id string) (*Network, error) {
	network, err := Networks.Lookup(tx, id)
	if err != nil {
		return nil, err
	}
	external, err := Networks.Shows(tx, network, engine.AsExternal)
	if err == nil && !external {
		return nil, engine.BadRequest("Network %s is not an external network: choose one with router:external set.", id)
	}
	return network, err
}

type interfaceRequest struct {
	SubnetID string `json:"subnet_id" api:"null"`
	PortID   string `json:"port_id" api:"null"`
}

func describeInterface(r *Router, port *Port) Object {
	var subnetIDs []string
	for _, ip := range port.FixedIPs {
		subnetIDs = append(subnetIDs, ip.SubnetID)
	}
	return Object{
		"id": r.ID, "project_id": r.ProjectID, "tenant_id": r.ProjectID,
		"port_id": port.ID, "network_id": port.NetworkID, "subnet_id": subnetIDs[0], "subnet_ids": subnetIDs,
	}
}

func addRouterInterface(tx *Tx, r *Router) (any, error) {
	var body interfaceRequest
	if err := tx.Body.Decode(&body); err != nil {
		return nil, err
	}
	if (body.SubnetID == "") == (body.PortID == "") {
		return nil, engine.BadRequest("Bad router request: give either a subnet_id or a port_id.")
	}
	attach, id := attachSubnet, body.SubnetID
	if body.PortID != "" {
		attach, id = attachPort, body.PortID
	}
	port, err := attach(tx, r, id)
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(checkAttachments(tx, r.ID), checkInterfaceCount(tx, r.ID)); err != nil {
		return nil, err
	}
	return describeInterface(r, port), Routers.Touch(tx, r.ID)
}

func checkInterfaceCount(tx *Tx, routerID string) error {
	attachments, err := attachmentsOf(tx, routerID)
	if len(slices.DeleteFunc(attachments, func(a attachment) bool { return a.port.DeviceOwner != model.OwnerRouterInterface })) > maxSubnets {
		return engine.Conflict("OverQuota", "The interfaces of router %s have the limit of %d addresses: use a further router.", routerID, maxSubnets)
	}
	return err
}

func attachSubnet(tx *Tx, r *Router, subnetID string) (*Port, error) {
	subnet, err := Subnets.Lookup(tx, subnetID)
	if err != nil {
		return nil, err
	}
	if !tx.Caller.Owns(subnet.ProjectID) {
		if _, err := Networks.Owned(tx, subnet.NetworkID); err != nil {
			return nil, err
		}
	}
	if !subnet.CIDR.Contains(subnet.GatewayIP) {
		return nil, engine.BadRequest("Bad router request: subnet %s must have a gateway IP inside its cidr.", subnet.ID)
	}
	if subnet.IPv6AddressMode != "" && subnet.IPv6RAMode == "" {
		return nil, engine.BadRequest("Bad router request: subnet %s has no ipv6_ra_mode, so it expects an external router.", subnet.ID)
	}
	ports, err := RouterPorts(tx, r.ID)
	if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(ports, func(p *Port) bool { return p.isOn(subnet.ID) }) {
		return nil, engine.BadRequest("Bad router request: Router already has a port on subnet %s.", subnet.ID)
	}
	port := &Port{
		Meta: engine.Meta{ProjectID: r.ProjectID}, NetworkID: subnet.NetworkID, FixedIPs: []FixedIP{{SubnetID: subnet.ID, Address: subnet.GatewayIP}},
		DeviceOwner: model.OwnerRouterInterface, DeviceID: r.ID,
	}
	return port, CreatePort(tx, port)
}

func attachPort(tx *Tx, r *Router, portID string) (*Port, error) {
	port, err := Ports.Owned(tx, portID)
	if err != nil {
		return nil, err
	}
	floatingIP, err := FloatingIPs.First(tx, "port_id", port.ID)
	switch {
	case err != nil:
		return nil, err
	case port.DeviceID != "" || port.IsService() || port.Status == model.StatusActive || floatingIP != nil:
		return nil, engine.Conflict("PortInUse", "Port %s already has a device or a floating IP: use a free port.", port.ID)
	case len(port.FixedIPs) == 0:
		return nil, engine.BadRequest("Bad router request: port %s must have at least one fixed IP.", port.ID)
	}
	port.DeviceOwner, port.DeviceID, port.Status = model.OwnerRouterInterface, r.ID, model.StatusDown
	port.Host, port.BoundImplicitly = "", false
	port.PortSecurity, port.SecurityGroupIDs, port.AddressPairs, port.DHCPOptions = false, nil, nil, nil
	return port, Ports.Save(tx, port)
}

func removeRouterInterface(tx *Tx, r *Router) (any, error) {
	var body interfaceRequest
	if err := tx.Body.Decode(&body); err != nil {
		return nil, err
	}
	port, err := findInterface(tx, r, body)
	if err != nil {
		return nil, err
	}
	leaving := slices.DeleteFunc(slices.Clone(port.FixedIPs), func(ip FixedIP) bool { return body.PortID == "" && ip.SubnetID != body.SubnetID })
	if err := checkNoFloatingIPCrosses(tx, r, leaving); err != nil {
		return nil, err
	}
	reply := describeInterface(r, port)
	remaining := slices.DeleteFunc(slices.Clone(port.FixedIPs), func(ip FixedIP) bool { return ip.SubnetID == body.SubnetID })
	if body.PortID != "" || len(remaining) == 0 {
		err = Ports.Remove(tx, port.ID)
	} else {
		reply["subnet_id"], reply["subnet_ids"] = body.SubnetID, []string{body.SubnetID}
		held := port.FixedIPs
		port.FixedIPs = remaining
		if err = assignAddresses(tx, port, held); err == nil {
			err = Ports.Save(tx, port)
		}
	}
	if err != nil {
		return nil, err
	}
	if err := checkNothingStranded(tx, r, port.NetworkID); err != nil {
		return nil, err
	}
	return reply, Routers.Touch(tx, r.ID)
}

func findInterface(tx *Tx, r *Router, body interfaceRequest) (*Port, error) {
	if body == (interfaceRequest{}) {
		return nil, engine.BadRequest("Bad router request: give a subnet_id or a port_id.")
	}
	ports, err := RouterPorts(tx, r.ID)
	if err != nil {
		return nil, err
	}
	for _, port := range ports {
		switch onSubnet := body.SubnetID == "" || port.isOn(body.SubnetID); {
		case port.DeviceOwner != model.OwnerRouterInterface:
		case onSubnet && (body.PortID == "" || body.PortID == port.ID):
			return port, nil
		case body.PortID == port.ID:
			return nil, engine.Conflict("SubnetMismatchForPort", "Port %s is not on subnet %s.", port.ID, body.SubnetID)
		}
	}
	if body.PortID != "" {
		return nil, engine.NotFound("RouterInterfaceNotFound", "Router %s does not have an interface with id %s.", r.ID, body.PortID)
	}
	return nil, engine.NotFound("RouterInterfaceNotFoundForSubnet", "Router %s has no interface on subnet %s.", r.ID, body.SubnetID)
}

// checkNothingStranded runs after an interface has left a network, and refuses if a route or a
// floating IP needed it.
func checkNothingStranded(tx *Tx, r *Router, networkID string) error {
	route, err := unreachableRoute(tx, r)
	if err != nil {
		return err
	}
	if route != nil {
		return engine.Conflict("RouterInterfaceInUseByRoute", "Router %s needs this interface for its route to %s: remove that first.", r.ID, route.Destination)
	}
	attachments, err := attachmentsOf(tx, r.ID)
	if err != nil {
		return err
	}
	check := func(f *FloatingIP, portID string, fixed netip.Addr) error {
		if slices.ContainsFunc(attachments, func(a attachment) bool { return a.subnet.CIDR.Contains(fixed) }) {
			return nil
		}
		// A port behind a further router needs a route.
		if port, err := Ports.Get(tx, portID); err != nil || port.NetworkID != networkID {
			return err
		}
		return interfaceInUse(tx, r, f)
	}
	return FloatingIPs.Each(tx, "router_id", r.ID, func(f *FloatingIP) error {
		if !f.isForwarded() {
			return check(f, f.PortID, f.FixedAddress)
		}
		return PortForwardings.Each(tx, keyFloatingIP, f.ID, func(p *PortForwarding) error { return check(f, p.PortID, p.FixedAddress) })
	})
}

func interfaceInUse(tx *Tx, r *Router, f *FloatingIP) error {
	return neededByFloatingIP(tx, "RouterInterfaceInUseByFloatingIP", r, "this interface", f)
}

// neededByFloatingIP refuses to remove a part of a router. The owner of a shared network
// cannot touch a guest's floating IP, but can free it by deleting the guest's port.
func neededByFloatingIP(tx *Tx, errorType string, r *Router, part string, f *FloatingIP) error {
	remedy := f.howToFree(tx) + " first"
	if !tx.Caller.Owns(f.ProjectID) && !f.isForwarded() {
		port, err := Ports.Get(tx, f.PortID)
		if err != nil {
			return err
		}
		if visible, err := Ports.Visible(tx, port); err != nil {
			return err
		} else if visible && !port.IsService() {
			remedy += ", or delete its port " + port.ID
		}
	}
	return engine.Conflict(errorType, "Router %s needs %s for %s: %s.", r.ID, part, f.describe(tx), remedy)
}

// checkNoFloatingIPCrosses refuses if a further router's floating IP reaches its port by one of the router's addresses.
func checkNoFloatingIPCrosses(tx *Tx, r *Router, addresses []FixedIP) (err error) {
	t := &topology{tx: tx}
	for i := 0; i < len(addresses) && len(r.Routes) > 0 && err == nil; i++ {
		err = Ports.Each(tx, "subnet_id", addresses[i].SubnetID, func(port *Port) error {
			return FloatingIPs.Each(tx, "port_id", port.ID, func(f *FloatingIP) error {
				from := FixedIP{SubnetID: addresses[i].SubnetID, Address: f.FixedAddress}
				if f.RouterID == r.ID || !slices.Contains(port.FixedIPs, from) {
					return nil
				}
				for _, exit := range model.NewWays(t, port.ProjectID).Exits(t.Network(port.NetworkID), from) {
					if exit.ID == f.RouterID && exit.First.ID == r.ID {
						return interfaceInUse(tx, r, f)
					}
				}
				return t.err
			})
		})
	}
	return err
}
