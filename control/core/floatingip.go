package core

import (
	"cmp"
	"net/netip"
	"slices"

	"neutrino/control/engine"
	"neutrino/control/model"
	"neutrino/control/rpc"
	"neutrino/control/store"
)

// FloatingIP is a public address that can stand for a port's.
type FloatingIP struct {
	engine.Meta
	QoSAttachment
	NetworkID    string       `json:"floating_network_id" api:"required,key"`
	Address      netip.Addr   `json:"floating_ip_address" api:"create,admin,null,key"`
	SubnetID     string       `json:"subnet_id,omitempty" api:"create,input,null"`
	PortID       string       `json:"port_id" api:"create,update,null,key"`
	FixedAddress netip.Addr   `json:"fixed_ip_address" api:"create,update,null"`
	RouterID     string       `json:"router_id" api:"null,key"`
	Status       model.Status `json:"status" api:"default=DOWN"`
	// HolderPortID is the port on the external network that reserves the address.
	HolderPortID string   `json:"floating_port_id" api:"hidden"`
	PortDetails  Object   `json:"port_details,omitempty" api:"derived,null"`
	Forwardings  []Object `json:"port_forwardings,omitempty" api:"derived"`
	// Translated means that the port's host is ready, and the host that announces the address not yet.
	Translated bool `json:"translated,omitempty" api:"hidden"`

	NetworkQoSPolicyID string `json:"qos_network_policy_id,omitempty" api:"derived,null"`
}

// isForwarded reports whether it has port forwardings.
func (f *FloatingIP) isForwarded() bool { return f.PortID == "" && f.RouterID != "" }

// describe names the floating IP in a refusal, if the caller may see it.
func (f *FloatingIP) describe(tx *Tx) string {
	if tx.Caller.Owns(f.ProjectID) {
		return "floating IP " + f.Address.String()
	}
	return "another project's floating IP"
}

// howToFree is what the caller can do about a floating IP that is in its way.
func (f *FloatingIP) howToFree(tx *Tx) string {
	remedy := "disassociate it"
	if f.isForwarded() {
		remedy = "delete its port forwardings"
	}
	if tx.Caller.Owns(f.ProjectID) {
		return remedy
	}
	return "have that project or an admin " + remedy
}

const keyForwardedBy = "forwarded_by"

// FloatingIPs are visible only to their project.
var FloatingIPs = engine.Declare[FloatingIP](engine.Spec{
	Singular: "floatingip", Title: "FloatingIP", Omit: []string{"name"},
	Quota: true, QuotaUnit: "addresses on external networks, whether of floating IPs, gateways, load balancers or ports",
}).WithKeys(func(f *FloatingIP) []store.Key {
	if !f.isForwarded() {
		return f.qosKeys()
	}
	return append(f.qosKeys(), store.By(keyForwardedBy, f.RouterID))
})

var floatingIPRules = engine.Rules[FloatingIP]{
	Create:   createFloatingIP,
	Update:   updateFloatingIP,
	Expand:   expandFloatingIP,
	AlsoUses: otherPublicAddresses,
}

func floatingIPChanged(tx *Tx, before, after *FloatingIP) error {
	for _, f := range versions(before, after) {
		if f.isForwarded() {
			logObject(tx, rpc.RoutersUpdated, f.RouterID)
		} else if err := logPortByID(tx, f.PortID); err != nil {
			return err
		}
	}
	if after == nil {
		return cmp.Or(PortForwardings.RemoveAll(tx, keyFloatingIP, before.ID), Ports.Remove(tx, before.HolderPortID))
	}
	return nil
}

// followPort frees the floating IPs of a deleted port, and sets those of a moved port DOWN
// until its new host reports them, unless it has moved live.
func followPort(tx *Tx, before, after *Port) error {
	if before == nil || after != nil && before.Host == after.Host && slices.Equal(before.FixedIPs, after.FixedIPs) {
		return nil
	}
	return FloatingIPs.Each(tx, "port_id", before.ID, func(f *FloatingIP) error {
		switch {
		case after == nil:
			f.disassociate()
			return FloatingIPs.Save(tx, f)
		case !after.FixedIPs.Has(f.FixedAddress):
			return engine.Conflict("FixedIpInUseByFloatingIP", "Port %s needs the address %s for %s: %s first.", before.ID, f.FixedAddress, f.describe(tx), f.howToFree(tx))
		case before.Host != after.Host && !after.movesLive:
			f.Status, f.Translated = model.StatusDown, false
			return FloatingIPs.SaveStatus(tx, f)
		}
		return nil
	})
}

func (f *FloatingIP) disassociate() {
	f.PortID, f.FixedAddress, f.RouterID, f.Status, f.Translated = "", netip.Addr{}, "", model.StatusDown, false
}

func expandFloatingIP(tx *Tx, f *FloatingIP) error {
	network, err := Networks.Peek(tx, f.NetworkID)
	if err != nil {
		return err
	}
	f.NetworkQoSPolicyID = network.QoSPolicyID
	if f.isForwarded() {
		return listForwardings(tx, f)
	} else if f.PortID == "" {
		return nil
	}
	p, err := Ports.Get(tx, f.PortID)
	if err == nil && tx.Caller.Owns(p.ProjectID) {
		f.PortDetails = Object{
			"name": p.Name, "network_id": p.NetworkID, "mac_address": p.MAC, "admin_state_up": p.AdminStateUp,
			"status": p.Status, "device_id": p.DeviceID, "device_owner": p.DeviceOwner,
		}
	}
	return err
}

func createFloatingIP(tx *Tx, f *FloatingIP, given Input) error {
	if _, err := externalNetwork(tx, f.NetworkID); err != nil {
		return err
	}
	if err := f.settleQoS(tx, QoSAttachment{}, given); err != nil {
		return err
	}
	holder := &Port{Meta: engine.Meta{ID: engine.NewID()}, NetworkID: f.NetworkID, DeviceOwner: model.OwnerFloatingIP, DeviceID: f.ID, madeFor: f.ProjectID}
	if err := addressHolder(tx, f, holder); err != nil {
		return err
	}
	f.Address, f.HolderPortID = holder.FixedIPs[0].Address, holder.ID
	Ports.SetDefaults(holder)
	if err := claimMAC(tx, holder); err != nil {
		return err
	}
	if err := Ports.Insert(tx, holder); err != nil {
		return err
	}
	return associate(tx, f)
}

// addressHolder gives the port that reserves a floating IP its one IPv4 address.
func addressHolder(tx *Tx, f *FloatingIP, holder *Port) error {
	subnets, err := SubnetsOf(tx, f.NetworkID)
	if err != nil {
		return err
	}
	if wanted := (FixedIP{SubnetID: f.SubnetID, Address: f.Address}); wanted != (FixedIP{}) {
		holder.FixedIPs = []FixedIP{wanted}
		err = assignWantedAddresses(tx, holder, subnets, nil)
	} else {
		err = assignAnyAddresses(tx, holder, subnets, 4)
	}
	if err == nil && !holder.hasIPVersion(4) {
		return engine.BadRequest("Bad floatingip request: a floating IP needs an IPv4 subnet of network %s.", f.NetworkID)
	}
	return err
}

func updateFloatingIP(tx *Tx, old, f *FloatingIP, given Input) error {
	if err := f.settleQoS(tx, old.QoSAttachment, given); err != nil {
		return err
	}
	if len(given) == 0 { // Neutron's older way to disassociate
		f.PortID = ""
	}
	if f.PortID != old.PortID && !given.Has("fixed_ip_address") {
		f.FixedAddress = netip.Addr{}
	}
	if f.PortID == old.PortID && f.FixedAddress == old.FixedAddress {
		return nil
	} else if old.isForwarded() {
		return engine.Conflict("FipInUseByPortForwarding", "Floating IP %s has port forwardings, so it cannot stand for one port: delete those first.", f.Address)
	}
	return associate(tx, f)
}

// associate checks a floating IP's port, and chooses its fixed address and its router.
func associate(tx *Tx, f *FloatingIP) error {
	if f.PortID == "" {
		if f.FixedAddress.IsValid() {
			return engine.BadRequest("Bad floatingip request: fixed_ip_address cannot be specified without a port_id.")
		}
		f.disassociate()
		return nil
	}
	port, err := Ports.Owned(tx, f.PortID)
	if err != nil {
		return err
	}
	if !port.IsDevice() || port.isAgents() {
		return engine.BadRequest("Bad floatingip request: port %s has device owner %s, and cannot have a floating IP.", port.ID, port.DeviceOwner)
	}
	candidates := slices.DeleteFunc(slices.Clone(port.FixedIPs), func(ip FixedIP) bool {
		return !ip.Address.Is4() || f.FixedAddress.IsValid() && ip.Address != f.FixedAddress
	})
	if len(candidates) != 1 {
		return engine.BadRequest("Bad floatingip request: fixed_ip_address must name one of the IPv4 addresses of port %s.", port.ID)
	}
	f.FixedAddress, f.Status, f.Translated = candidates[0].Address, model.StatusDown, false
	if f.RouterID, err = exitTowards(tx, port, candidates[0], f.NetworkID); err != nil {
		return err
	}
	// What the port sends from a fixed address can leave with only one public source.
	others, err := FloatingIPs.Find(tx, "port_id", port.ID)
	for _, other := range others {
		if other.ID != f.ID && other.FixedAddress == f.FixedAddress {
			return engine.Conflict("FloatingIPPortAlreadyAssociated",
				"Fixed IP %s of port %s already has %s: %s, or give the port a further fixed IP.", f.FixedAddress, port.ID, other.describe(tx), other.howToFree(tx))
		}
	}
	return err
}

// floatingIPsInForce returns a port's floating IPs, oldest first. Schema 1 let a fixed address
// have several, of which only the newest is in force.
func floatingIPsInForce(tx *Tx, portID string) (inForce []*FloatingIP, err error) {
	all, err := oldestFirst(tx, FloatingIPs, "port_id", portID)
	for _, f := range all {
		inForce = append(slices.DeleteFunc(inForce, func(older *FloatingIP) bool { return older.FixedAddress == f.FixedAddress }), f)
	}
	return inForce, err
}

// exitTowards finds the router by which a port's address reaches an external network, however many lie between.
func exitTowards(tx *Tx, port *Port, from FixedIP, externalNetworkID string) (string, error) {
	if routerID, err := routerTowards(tx, port, from.SubnetID, externalNetworkID); routerID != "" || err != nil {
		return routerID, err
	}
	t := &topology{tx: tx}
	for _, exit := range model.NewWays(t, port.ProjectID).Exits(t.Network(port.NetworkID), from) {
		if exit.First != exit.Router && exit.Gateway.NetworkID == externalNetworkID {
			return exit.ID, t.err
		}
	}
	return "", cmp.Or(t.err, noGateway(externalNetworkID, from.SubnetID, ", or give both routers routes to each other"))
}

func noGateway(externalNetworkID, subnetID, alternative string) error {
	return engine.NotFound("ExternalGatewayForFloatingIPNotFound",
		"External network %s is not reachable from subnet %s: add the subnet to a router that has its gateway there%s.", externalNetworkID, subnetID, alternative)
}

// routerTowards finds the router between a port's subnet and an external network, or "": the
// subnet's gateway, or else one of the port's own project, never a neighbour's.
func routerTowards(tx *Tx, port *Port, subnetID, externalNetworkID string) (routerID string, err error) {
	subnet, err := Subnets.Get(tx, subnetID)
	if err != nil {
		return "", err
	}
	interfaces, err := ServicePorts(tx, port.NetworkID, model.OwnerRouterInterface)
	if err != nil {
		return "", err
	}
	for _, candidate := range interfaces {
		router, err := Routers.Get(tx, candidate.DeviceID)
		switch {
		case err != nil:
			return "", err
		case !candidate.isOn(subnetID) || router.GatewayNetworkID != externalNetworkID:
		case slices.Contains(candidate.FixedIPs, FixedIP{SubnetID: subnetID, Address: subnet.GatewayIP}):
			return router.ID, nil
		case router.ProjectID == port.ProjectID || router.ProjectID == subnet.ProjectID:
			routerID = router.ID
		}
	}
	return routerID, nil
}
