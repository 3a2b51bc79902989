package core

import (
	"cmp"
	"slices"
	"strings"

	"neutrino/control/engine"
	"neutrino/control/model"
	"neutrino/control/rpc"
	"neutrino/control/store"
)

// Port is a place on a network. Beside its tagged keys it has "subnet_id" and "ip_address".
//
// The server makes a port of its own with CreatePort, and deletes it with Ports.Remove.
type Port struct {
	engine.Meta
	QoSAttachment
	NetworkID    string         `json:"network_id" api:"required,key"`
	MAC          model.MAC      `json:"mac_address" api:"create,update,null,key"`
	FixedIPs     model.FixedIPs `json:"fixed_ips" api:"create,update,key,max=64"`
	AdminStateUp bool           `json:"admin_state_up" api:"create,update,default=true"`
	Status       model.Status   `json:"status" api:"default=DOWN"`
	DeviceOwner  string         `json:"device_owner" api:"create,update,key"`
	DeviceID     string         `json:"device_id" api:"create,update,key"`

	// PortSecurity is what the client set. Filtered says what is in force.
	PortSecurity     bool          `json:"port_security_enabled" api:"create,update"`
	SecurityGroupIDs []string      `json:"security_groups,omitempty" api:"create,update,key"`
	AddressPairs     []AddressPair `json:"allowed_address_pairs,omitempty" api:"create,update,max=10"`
	DHCPOptions      []DHCPOption  `json:"extra_dhcp_opts,omitempty" api:"create,update,max=32"`
	// VIPGroupsChosen means that a client has set the groups of this VIP's port, and DroppedDefault
	// that the port left the default group to become a VIP's.
	VIPGroupsChosen bool `json:"vip_groups_chosen,omitempty" api:"hidden"`
	DroppedDefault  bool `json:"dropped_default,omitempty" api:"hidden"`

	Host string `json:"binding:host_id" api:"create,update,private,clearable,key"`
	// BoundImplicitly means that Host took the port by plugging it, and gives it up on unplugging.
	BoundImplicitly    bool           `json:"bound_implicitly,omitempty" api:"hidden"`
	VNICType           string         `json:"binding:vnic_type" api:"create,update,enum=normal,default=normal"`
	Profile            map[string]any `json:"binding:profile,omitempty" api:"create,update,private"`
	VIFType            string         `json:"binding:vif_type,omitempty" api:"derived,private"`
	VIFDetails         map[string]any `json:"binding:vif_details,omitempty" api:"derived,private"`
	Move               Move           `json:"move,omitzero" api:"hidden"`
	NetworkQoSPolicyID string         `json:"qos_network_policy_id,omitempty" api:"derived,null"`
	// ServesProject is that of a proxy's load balancer. The port itself has none, so that only an admin sees it.
	ServesProject string `json:"serves_project,omitempty" api:"hidden"`

	// movesLive means that this write changes Host under a running workload, whose connections go on.
	movesLive bool
	// madeFor is the project of the floating IP that the port is being made for.
	madeFor string
}

// FixedIP is one of a port's addresses. A request may leave out either half.
type FixedIP = model.FixedIP

// AddressPair is a further source that a port may send from.
type AddressPair struct {
	// Address is an address or a CIDR, whichever the client wrote.
	Address string    `json:"ip_address" api:"required"`
	MAC     model.MAC `json:"mac_address" api:"null"`
}

// DHCPOption is one of a port's extra_dhcp_opts.
type DHCPOption struct {
	Name string `json:"opt_name" api:"required,min=1,max=64"`
	// Value is nil only in an update that removes the option.
	Value     *string `json:"opt_value"`
	IPVersion int     `json:"ip_version"`
}

// Ports are visible to their project, and to the owner of a shared network that they are on.
var Ports = engine.Declare[Port](engine.Spec{Singular: "port", Quota: true, TagsOnCreate: true}).WithKeys(func(p *Port) []store.Key {
	if !p.IsService() {
		return append(p.Move.keys(), p.qosKeys()...)
	}
	return []store.Key{store.By("service", p.NetworkID+"/"+p.DeviceOwner)}
})

var serviceOwners = []string{
	model.OwnerRouterInterface, model.OwnerRouterGateway, model.OwnerFloatingIP, model.OwnerVIP, model.OwnerProbe, model.OwnerProxy,
}

// IsService reports whether the server manages the port as a part of another object.
func (p *Port) IsService() bool { return slices.Contains(serviceOwners, p.DeviceOwner) }

// isAgents reports whether a host has the port for its own use.
func (p *Port) isAgents() bool {
	return p.DeviceOwner == model.OwnerProbe || p.DeviceOwner == model.OwnerProxy
}

// IsRouters reports whether the port is a router's interface or gateway.
func (p *Port) IsRouters() bool {
	return p.DeviceOwner == model.OwnerRouterInterface || p.DeviceOwner == model.OwnerRouterGateway
}

// IsDevice reports whether agents know the port as a model.Port.
func (p *Port) IsDevice() bool { return !p.IsRouters() && p.DeviceOwner != model.OwnerFloatingIP }

// Filtered reports whether anti-spoofing and security groups apply to the port.
func (p *Port) Filtered() bool { return p.PortSecurity && !p.isTrusted() }

func (p *Port) isTrusted() bool { return strings.HasPrefix(p.DeviceOwner, "network:") }

// ServicePorts returns a network's ports that have one of model's device owners. The caller must not change them.
func ServicePorts(tx *Tx, networkID, owner string) ([]*Port, error) {
	return Ports.PeekAll(tx, store.By("service", networkID+"/"+owner), func(a, b *Port) int { return strings.Compare(a.ID, b.ID) })
}

var portRules = engine.Rules[Port]{
	Create: createPort,
	Update: updatePort,
	Delete: deletePort,
	Expand: expandPort,

	Shared: accessToGuestPort, SharedUnder: portsOfOwnSharedNetworks, SharedMayDelete: true,
}

func portChanged(tx *Tx, before, after *Port) error {
	for _, port := range versions(before, after) {
		LogPortUpdate(tx, port)
	}
	if before != nil && after != nil && before.MAC != after.MAC {
		return macsOf(before.NetworkID).Release(tx, macValue(before.MAC))
	}
	return nil
}

// LogPortUpdate tells hosts to fetch a port again, because something that model.Port
// carries for it has changed.
func LogPortUpdate(tx *Tx, p *Port) {
	if !p.IsDevice() {
		return
	}
	logObject(tx, rpc.PortUpdate, p.ID)
	tx.Log(rpc.ObjectScope(p.NetworkID), rpc.PortUpdate, p.ID)
	for _, host := range p.hosts() {
		tx.Log(rpc.HostScope(host), rpc.PortUpdate, p.ID)
	}
	for _, groupID := range p.SecurityGroupIDs {
		tx.Log(rpc.ObjectScope(groupID), rpc.SecurityGroupMemberUpdated, p.ID)
	}
}

func logPortByID(tx *Tx, id string) error {
	port, err := Ports.Maybe(tx, id)
	if port != nil {
		LogPortUpdate(tx, port)
	}
	return err
}

// CreatePort stores a port of the server's own, up and DOWN, without asking whether the
// caller may. It draws a MAC, and turns FixedIPs from a request into addresses; nil
// asks for one of each IP version.
func CreatePort(tx *Tx, p *Port) error {
	if p.ID == "" {
		p.ID = engine.NewID()
	}
	Ports.SetDefaults(p)
	if err := claimMAC(tx, p); err != nil {
		return err
	}
	if err := assignAddresses(tx, p, nil); err != nil {
		return err
	}
	return Ports.Insert(tx, p)
}

func expandPort(tx *Tx, p *Port) (err error) {
	if p.NetworkQoSPolicyID, err = p.networkQoSPolicyID(tx); err != nil {
		return err
	}
	if p.VIFType, p.VIFDetails = "unbound", nil; p.Host == "" {
		return nil
	}
	p.VIFType = vifTypeOVS
	p.VIFDetails, err = vifDetails(tx, p.Host)
	return err
}

const vifTypeOVS = "ovs"

func vifDetails(tx *Tx, host string) (Object, error) {
	bridge, err := bridgeOf(tx, host)
	return Object{"bridge_name": bridge, "connectivity": "l2", "port_filter": true, "ovs_hybrid_plug": false}, err
}

func createPort(tx *Tx, p *Port, given Input) error {
	network, err := Networks.Lookup(tx, p.NetworkID)
	if err != nil {
		return err
	}
	if access, err := Networks.AccessFor(tx, network, engine.AsShared); err != nil {
		return err
	} else if access == engine.NoAccess {
		return engine.Forbidden("Network %s is not shared: reach it through a router or a floating IP.", network.ID)
	}
	blank := &Port{PortSecurity: network.PortSecurity}
	if !given.Has("port_security_enabled") {
		p.PortSecurity = network.PortSecurity && !p.isTrusted()
	}
	if err := checkPortPrivileges(tx, network, blank, p); err != nil {
		return err
	}
	if err := claimMAC(tx, p); err != nil {
		return err
	}
	if err := assignAddresses(tx, p, nil); err != nil {
		return err
	}
	if given["security_groups"] == nil && p.Filtered() {
		group, err := defaultSecurityGroup(tx, p.ProjectID)
		if err != nil {
			return err
		}
		p.SecurityGroupIDs = []string{group.ID}
	}
	return settlePortOptions(tx, blank, p, given)
}

func updatePort(tx *Tx, old, p *Port, given Input) error {
	network, err := Networks.Get(tx, p.NetworkID)
	if err != nil {
		return err
	}
	if err := checkPortPrivileges(tx, network, old, p); err != nil {
		return err
	}
	if err := readdressPort(tx, old, p, given); err != nil {
		return err
	}
	if old.IsService() && (p.DeviceOwner != old.DeviceOwner || p.DeviceID != old.DeviceID || p.Host != old.Host ||
		p.MAC != old.MAC || p.PortSecurity != old.PortSecurity || !sameAddresses(p.FixedIPs, old.FixedIPs)) {
		return engine.Conflict("ServicePortInUse", "Port %s has device owner %s, so its device, binding, addresses and port security cannot be changed.", p.ID, old.DeviceOwner)
	}
	if p.DeviceOwner == model.OwnerVIP && given.Has("security_groups") {
		p.VIPGroupsChosen = true
	}
	if given.Has("binding:host_id") {
		if p.BoundImplicitly = false; !p.Move.Requested {
			p.Move.dropDestination()
		}
	}
	if p.Host != old.Host {
		if p.Status = model.StatusDown; given.Has("binding:profile") {
			p.Move.Profile = p.Profile // It outranks that of an inactive binding on the new host.
		}
		if err := p.forwardFrom(tx, old.Host); err != nil {
			return err
		}
	}
	return settlePortOptions(tx, old, p, given)
}

func sameAddresses(a, b []FixedIP) bool {
	return len(a) == len(b) && !slices.ContainsFunc(a, func(ip FixedIP) bool { return !slices.Contains(b, ip) })
}

// readdressPort claims a port's new MAC and fixed IPs.
func readdressPort(tx *Tx, old, p *Port, given Input) error {
	if p.MAC == old.MAC && !given.Has("fixed_ips") {
		return nil
	}
	held := old.FixedIPs
	if p.MAC != old.MAC {
		if !tx.Caller.IsAdmin() {
			return engine.Forbidden("Only an admin may change a port's mac_address.")
		}
		if err := claimMAC(tx, p); err != nil {
			return err
		}
		var err error
		if held, err = releaseEUI64Addresses(tx, old, p); err != nil {
			return err
		}
	}
	if p.FixedIPs == nil {
		p.FixedIPs = []FixedIP{}
	}
	return assignAddresses(tx, p, held)
}

// releaseEUI64Addresses frees the addresses made from a port's old MAC, asks for new
// ones on the same subnets, and returns the addresses that it still holds.
func releaseEUI64Addresses(tx *Tx, old, p *Port) (held []FixedIP, err error) {
	for _, ip := range old.FixedIPs {
		subnet, err := Subnets.Get(tx, ip.SubnetID)
		if err != nil {
			return nil, err
		}
		if !subnet.usesEUI64() {
			held = append(held, ip)
			continue
		}
		if i := slices.Index(p.FixedIPs, ip); i >= 0 {
			p.FixedIPs[i] = FixedIP{SubnetID: subnet.ID}
		}
		if err := addressesOf(subnet.ID).Release(tx, store.Address(ip.Address)); err != nil {
			return nil, err
		}
	}
	return held, nil
}

// checkPortPrivileges keeps for a network's owner whatever lets a port pose as another.
func checkPortPrivileges(tx *Tx, network *Network, old, p *Port) error {
	if p.IsService() && !old.IsService() {
		return engine.BadRequest("The device_owner %s is kept for ports that the server makes.", p.DeviceOwner)
	}
	if tx.Caller.Owns(network.ProjectID) {
		return nil
	}
	choosesAddress := slices.ContainsFunc(p.FixedIPs, func(ip FixedIP) bool {
		return ip.Address.IsValid() && !old.FixedIPs.Has(ip.Address)
	})
	addsPair := slices.ContainsFunc(p.AddressPairs, func(pair AddressPair) bool {
		pair.MAC = cmp.Or(pair.MAC, p.MAC)
		return !slices.Contains(old.AddressPairs, pair)
	})
	if choosesAddress || addsPair || p.MAC != old.MAC || old.PortSecurity && !p.PortSecurity || p.isTrusted() && p.DeviceOwner != old.DeviceOwner {
		return engine.Forbidden("Only the owner of network %s may choose a port's addresses, give it address pairs or turn its filtering off.", network.ID)
	}
	return nil
}

func deletePort(_ *Tx, p *Port) error {
	if p.IsService() {
		return engine.Conflict("ServicePortInUse", "Port %s cannot be deleted directly via the port API: has device owner %s. Remove it from %s instead.", p.ID, p.DeviceOwner, p.DeviceID)
	}
	return nil
}
