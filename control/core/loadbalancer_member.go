package core

import (
	"cmp"
	"errors"
	"maps"
	"net/http"
	"net/netip"
	"slices"

	"neutrino/control/engine"
	"neutrino/control/model"
	"neutrino/control/store"
)

// Member is a server in a pool.
type Member struct {
	engine.Meta
	BalancerPart
	PoolID         string     `json:"pool_id" api:"hidden,filter,key"`
	Address        netip.Addr `json:"address" api:"required"`
	Port           uint16     `json:"protocol_port" api:"required,min=1,max=65535"`
	SubnetID       string     `json:"subnet_id" api:"create,null"`
	Weight         int        `json:"weight" api:"create,update,min=0,max=256,default=1"`
	Backup         bool       `json:"backup" api:"create,update"`
	MonitorAddress netip.Addr `json:"monitor_address" api:"create,update,null"`
	MonitorPort    uint16     `json:"monitor_port" api:"create,update,null,min=1,max=65535"`

	// The member is reached from this subnet: SubnetID, or else what findSubnet chose.
	ViaSubnetID  string       `json:"via_subnet_id" api:"hidden,key"`
	ViaNetworkID string       `json:"via_network_id" api:"hidden"`
	Health       model.Status `json:"health,omitempty" api:"hidden"`
	// Foreign means that whoever chose its addresses does not own that network.
	Foreign bool `json:"guest,omitempty" api:"hidden"`
	// Owners are the projects that its addresses may lead to, its own among them. A released database has none.
	Owners []string `json:"owners,omitempty" api:"hidden"`
	// Groups are index keys, which spare reading all of a pool's members.
	Groups []string `json:"groups" api:"hidden,key"`
}

// Members are below their pool.
var Members = engine.Declare[Member](engine.Spec{
	Dialect: engine.Octavia, Singular: "member", Path: "lbaas/pools/{pool_id}/members",
	Parent: Pools, ParentAttribute: keyPool, Omit: []string{"description"}, Quota: true,
})

const (
	keyMemberGroups = "groups"
	keyViaSubnet    = "via_subnet_id"
)

// The names in Member.Groups.
func membersAt(poolID string, address netip.Addr) string { return poolID + " at " + address.String() }
func membersOn(balancerID, networkID string) string      { return balancerID + " on " + networkID }
func membersVia(balancerID, subnetID string) string      { return balancerID + " via " + subnetID }
func membersWith(networkID string, address netip.Addr) string {
	return networkID + " with " + address.String()
}
func enabledMembers(poolID string, failing bool) string {
	if failing {
		return poolID + " failing"
	}
	return poolID + " serving"
}

func anyMemberIn(tx *Tx, group string) (bool, error) {
	ids, err := Members.IDs(tx, store.Query{Key: store.By(keyMemberGroups, group), Limit: 1})
	return len(ids) > 0, err
}

var memberRules = engine.Rules[Member]{
	Create: createMember,
	Update: updateMember,
	Expand: expandMember,
}

func indexMember(_ *Tx, _, m *Member) error {
	m.Groups = []string{
		membersAt(m.PoolID, m.Address), membersOn(m.BalancerID, m.ViaNetworkID), membersVia(m.BalancerID, m.ViaSubnetID), membersWith(m.ViaNetworkID, m.Address),
	}
	if m.Foreign {
		for _, address := range m.addresses() {
			m.Groups = append(m.Groups, foreignMembersAt(m.ViaNetworkID, address))
		}
	}
	if m.AdminStateUp {
		m.Groups = append(m.Groups, enabledMembers(m.PoolID, m.Health == model.StatusError))
	}
	return nil
}

func (m *Member) checkAddresses() error {
	for _, address := range m.addresses() {
		if !address.IsGlobalUnicast() {
			return engine.BadRequest("%s is a loopback, link-local, multicast or unspecified address, and cannot be a member's.", address)
		} else if address.Is4() != m.Address.Is4() {
			return engine.BadRequest("The monitor_address %s is not of the same IP version as the member's address %s.", address, m.Address)
		}
	}
	return nil
}

func (m *Member) checkIPVersion(b *LoadBalancer, pool *Pool) error {
	switch {
	case m.Address.Is4() == b.VIP.Is4():
		return nil
	case ipProtocol(pool.Protocol) != protocolTCP:
		return b.notImplemented("%s is not of the VIP's IP version, and no provider translates %s between the two.", m.Address, pool.Protocol)
	}
	return b.needProxy("A member of another IP version than the VIP's")
}

func createMember(tx *Tx, m *Member, _ Input) error {
	pool, err := Pools.Owned(tx, m.PoolID)
	if err != nil {
		return err
	}
	b, err := LoadBalancers.Get(tx, pool.BalancerID)
	if err != nil {
		return err
	}
	if err := cmp.Or(adopt(m, pool, b.ID), m.checkAddresses(), m.checkIPVersion(b, pool)); err != nil {
		return err
	}
	subnet, err := m.findSubnet(tx, b)
	switch {
	case err != nil:
		return err
	case subnet.CIDR.Addr().Is4() != m.Address.Is4():
		return engine.BadRequest("The address %s is not of the same IP version as subnet %s.", m.Address, subnet.ID)
	case m.Address == b.VIP && subnet.NetworkID == b.VIPNetworkID:
		return engine.BadRequest("%s is the load balancer's own VIP, and cannot be its member.", m.Address)
	}
	m.ViaSubnetID, m.ViaNetworkID = subnet.ID, subnet.NetworkID
	if err := cmp.Or(m.checkSegment(tx), m.checkOwners(tx)); err != nil {
		return err
	}
	return m.checkNeighbours(tx)
}

// checkSegment refuses a member that no port could reach, be it its own or a probe port.
func (m *Member) checkSegment(tx *Tx) error {
	network, err := Networks.Get(tx, m.ViaNetworkID)
	if err != nil {
		return err
	}
	routed, err := network.isRouted(tx)
	if routed {
		return engine.BadRequest("Member %s would be reached from network %s, which is routed and so has no ports: "+
			"give the subnet_id of a tenant network, the member's own or one whose router leads to it.", m.Address, network.ID)
	}
	return err
}

func updateMember(tx *Tx, old, m *Member, _ Input) error {
	if !m.AdminStateUp || old.MonitorAddress != m.MonitorAddress || old.MonitorPort != m.MonitorPort {
		m.Health = ""
	}
	if err := m.checkAddresses(); err != nil || old.MonitorAddress == m.MonitorAddress {
		return err
	}
	return m.checkOwners(tx)
}

// findSubnet returns the subnet that the client named, or else one around the address that is
// beside the VIP or behind one of its routers, or else the VIP's own or, for the other IP version,
// the oldest beside it. A neighbour's router has no say.
func (m *Member) findSubnet(tx *Tx, b *LoadBalancer) (*Subnet, error) {
	if m.SubnetID != "" {
		subnet, err := Subnets.Lookup(tx, m.SubnetID)
		return subnet, asValidationFailure(err)
	}
	t := &topology{tx: tx}
	candidates := model.NewWays(t, b.ProjectID).SubnetsAround(b.VIPNetworkID, m.Address)
	if t.err != nil {
		return nil, t.err
	}
	for _, id := range candidates {
		subnet, err := Subnets.Get(tx, id)
		if err != nil {
			return nil, err
		}
		if visible, err := Subnets.Visible(tx, subnet); visible || err != nil {
			return subnet, err
		}
	}
	if m.Address.Is4() == b.VIP.Is4() {
		return Subnets.Get(tx, b.VIPSubnetID)
	}
	subnets, err := SubnetsOf(tx, b.VIPNetworkID)
	if err != nil {
		return nil, err
	}
	if subnets = slices.DeleteFunc(subnets, func(s *Subnet) bool { return s.CIDR.Addr().Is4() != m.Address.Is4() }); len(subnets) == 0 {
		return nil, engine.BadRequest("The VIP's network has no subnet of the IP version of %s: give the subnet_id that the member is reached from.", m.Address)
	}
	return slices.MinFunc(subnets, byAge), nil
}

// asValidationFailure follows Octavia, where a missing Neutron object is a 400.
func asValidationFailure(err error) error {
	if engine.HasStatus(err, http.StatusNotFound) {
		return engine.BadRequest("Validation failure: %v", err)
	}
	return err
}

// checkNeighbours refuses a duplicate, and more members on one port than its table holds.
func (m *Member) checkNeighbours(tx *Tx) error {
	addresses := []netip.Addr{m.Address}
	holders, err := portsAt(tx, m.ViaNetworkID, m.Address)
	if err != nil {
		return err
	}
	for _, port := range holders {
		if port.DeviceOwner == model.OwnerProxy {
			return engine.Conflict("IpAddressAlreadyAllocated", "%s is the address of a load balancer's proxy, and cannot be a member's: give the member another.", m.Address)
		}
		for _, fixed := range port.FixedIPs {
			if fixed.Address != m.Address {
				addresses = append(addresses, fixed.Address)
			}
		}
	}
	onPort := 0
	for _, address := range addresses {
		others, err := Members.Find(tx, keyMemberGroups, membersAt(m.PoolID, address))
		if err != nil {
			return err
		}
		if slices.ContainsFunc(others, func(other *Member) bool { return other.endpoint() == m.endpoint() }) {
			return engine.Conflict("DuplicateMemberEntry", "Another member on this pool is already using ip %s on protocol_port %d.", m.Address, m.Port)
		}
		onPort += len(others)
	}
	if onPort >= model.MaxMembersPerPort {
		return engine.BadRequest("The pool already has the limit of %d members on the port of %s.", model.MaxMembersPerPort, m.Address)
	}
	return nil
}

func (m *Member) endpoint() netip.AddrPort { return netip.AddrPortFrom(m.Address, m.Port) }

// memberChanged keeps the load balancer's NetworkIDs up to date.
func memberChanged(tx *Tx, before, after *Member) error {
	if before != nil && after != nil {
		return nil
	}
	m := cmp.Or(before, after)
	if after == nil {
		if err := removeIdleProbePorts(tx, m.ViaSubnetID); err != nil {
			return err
		}
	}
	b, err := LoadBalancers.Maybe(tx, m.BalancerID)
	if b == nil {
		return err
	}
	needed, err := anyMemberIn(tx, membersOn(b.ID, m.ViaNetworkID))
	if err == nil && !needed && m.ViaNetworkID == b.VIPNetworkID {
		var network *Network
		network, err = Networks.Get(tx, b.VIPNetworkID)
		needed = err == nil && !network.isExternal()
	}
	if err != nil || needed == slices.Contains(b.NetworkIDs, m.ViaNetworkID) {
		return err
	}
	b.NetworkIDs = sortedSet(eitherNotBoth(b.NetworkIDs, []string{m.ViaNetworkID}))
	return LoadBalancers.SaveStatus(tx, b)
}

func keepSubnetWithMembers(tx *Tx, before, after *Subnet) error {
	if after != nil {
		return nil
	}
	member, err := Members.First(tx, keyViaSubnet, before.ID)
	if member != nil {
		return engine.Conflict("SubnetInUse", "Subnet %s has the member %s of pool %s: delete that first.", before.ID, member.endpoint(), member.PoolID)
	}
	return err
}

// replaceMembers is Octavia's batch update. Members are matched by address and port, so
// those that stay keep their ids, their health and their connections.
func replaceMembers(tx *Tx, pool *Pool) (any, error) {
	var body struct {
		Members []Object `json:"members" api:"required,max=8192"`
	}
	if err := tx.Body.Decode(&body); err != nil {
		return nil, err
	}
	additive, err := tx.Flag("additive_only")
	if err != nil {
		return nil, err
	}
	wanted := map[netip.AddrPort]Input{}
	var order []netip.AddrPort
	for _, given := range body.Members {
		delete(given, "tenant_id") // a member is always in its pool's project
		m, err := Members.Parse(tx, given)
		if err != nil {
			return nil, err
		} else if wanted[m.endpoint()] != nil {
			return nil, engine.BadRequest("The member %s is listed twice.", m.endpoint())
		}
		wanted[m.endpoint()], order = given, append(order, m.endpoint())
	}
	current, err := Members.Find(tx, keyPool, pool.ID)
	if err != nil {
		return nil, err
	}
	for _, m := range current {
		given, stays := wanted[m.endpoint()]
		if delete(wanted, m.endpoint()); stays {
			err = m.updateInBatch(tx, given)
		} else if !additive {
			err = Members.Remove(tx, m.ID)
		}
		if err != nil {
			return nil, err
		}
	}
	for _, endpoint := range order {
		if given, isNew := wanted[endpoint]; isNew {
			if _, err := Members.CreateFrom(tx, pool.ID, given); err != nil {
				return nil, err
			}
		}
	}
	return nil, nil
}

// updateInBatch resets the attributes that the entry leaves out, but for the name and tags, as Octavia does.
func (m *Member) updateInBatch(tx *Tx, given Input) error {
	if subnetID, _ := given["subnet_id"].(string); subnetID != "" && subnetID != m.ViaSubnetID {
		removeErr := Members.Remove(tx, m.ID)
		_, err := Members.CreateFrom(tx, m.PoolID, given)
		return errors.Join(removeErr, err)
	}
	changes := Input{"admin_state_up": nil, "backup": nil, "weight": nil, "monitor_address": nil, "monitor_port": nil}
	maps.Copy(changes, given)
	return Members.UpdateIfDifferent(tx, m, changes)
}
