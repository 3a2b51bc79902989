package core

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	"neutrino/control/engine"
	"neutrino/control/model"
	"neutrino/control/store"
)

// Subnet is a range of a network's addresses.
type Subnet struct {
	engine.Meta
	NetworkID       string           `json:"network_id" api:"required,key"`
	IPVersion       int              `json:"ip_version" api:"required"`
	CIDR            netip.Prefix     `json:"cidr" api:"create,null"`
	GatewayIP       netip.Addr       `json:"gateway_ip" api:"create,update,null"`
	AllocationPools []AllocationPool `json:"allocation_pools" api:"create,update,max=256"`
	EnableDHCP      bool             `json:"enable_dhcp" api:"create,update,default=true"`
	DNSNameservers  []netip.Addr     `json:"dns_nameservers" api:"create,update,max=5"`
	HostRoutes      []model.Route    `json:"host_routes" api:"create,update,max=20"`
	IPv6AddressMode string           `json:"ipv6_address_mode" api:"create,null,enum=slaac|dhcpv6-stateful|dhcpv6-stateless"`
	IPv6RAMode      string           `json:"ipv6_ra_mode" api:"create,null,enum=slaac|dhcpv6-stateful|dhcpv6-stateless"`
	// ServiceTypes, if there are any, are the only device owners that get its addresses without asking for them.
	ServiceTypes []string `json:"service_types,omitempty" api:"create,update,max=32"`

	SubnetPoolID   string `json:"subnetpool_id" api:"create,null,key"`
	PrefixLength   int    `json:"prefixlen,omitempty" api:"create,input,null,min=1,max=128"`
	UseDefaultPool bool   `json:"use_default_subnetpool,omitempty" api:"create,input"`
}

// AllocationPool is addresses that a subnet hands out automatically. It includes both ends.
type AllocationPool struct {
	Start netip.Addr `json:"start" api:"required"`
	End   netip.Addr `json:"end" api:"required"`
}

// Subnets are visible to the projects that their network is shared with.
var Subnets = engine.Declare[Subnet](engine.Spec{Singular: "subnet", Quota: true})

// maxSubnets is how many a network can have, and how many a router can be on. Hosts fetch each of those whole.
const maxSubnets = 1024

var subnetRules = engine.Rules[Subnet]{
	Create:      createSubnet,
	Created:     addressExistingPorts,
	Update:      updateSubnet,
	Delete:      deleteSubnet,
	Shared:      func(tx *Tx, s *Subnet) (engine.Access, error) { return accessThrough(tx, Networks, s.NetworkID) },
	SharedUnder: subnetsOfVisibleNetworks,
	Filters: map[string]func(*Tx, *Subnet, string) (bool, error){
		"shared":          networkFilter(engine.AsShared),
		"router:external": networkFilter(engine.AsExternal),
	},
}

func subnetChanged(tx *Tx, before, after *Subnet) error {
	if after == nil {
		if err := addressesOf(before.ID).Drop(tx); err != nil {
			return err
		}
	}
	return Networks.Touch(tx, cmp.Or(after, before).NetworkID)
}

func networkFilter(action engine.Action) func(*Tx, *Subnet, string) (bool, error) {
	return func(tx *Tx, s *Subnet, value string) (bool, error) {
		wanted, err := engine.ParseBool(value)
		if err != nil {
			return false, engine.Invalid("%v.", err)
		}
		network, err := Networks.Peek(tx, s.NetworkID)
		if err != nil {
			return false, err
		}
		shown, err := Networks.Shows(tx, network, action)
		return shown == wanted, err
	}
}

// SubnetsOf returns a network's subnets, oldest first. The caller must not change them.
func SubnetsOf(tx *Tx, networkID string) ([]*Subnet, error) {
	return Subnets.PeekAll(tx, store.By("network_id", networkID), byAge)
}

// usesEUI64 reports whether guests derive their addresses from their MACs.
func (s *Subnet) usesEUI64() bool {
	mode := cmp.Or(s.IPv6AddressMode, s.IPv6RAMode)
	return mode == "slaac" || mode == "dhcpv6-stateless"
}

// hosts is the addresses that a port can have.
func (s *Subnet) hosts() AllocationPool {
	first, last := s.CIDR.Addr(), lastAddress(s.CIDR)
	switch hostBits := first.BitLen() - s.CIDR.Bits(); {
	case hostBits <= 1:
		return AllocationPool{first, last}
	case first.Is4():
		return AllocationPool{first.Next(), last.Prev()}
	}
	return AllocationPool{first.Next(), last}
}

func (p AllocationPool) contains(a netip.Addr) bool {
	return p.Start.Compare(a) <= 0 && a.Compare(p.End) <= 0
}

func lastAddress(prefix netip.Prefix) netip.Addr {
	octets := prefix.Addr().AsSlice()
	for bit := prefix.Bits(); bit < len(octets)*8; bit++ {
		octets[bit/8] |= 0x80 >> (bit % 8)
	}
	last, _ := netip.AddrFromSlice(octets)
	return last
}

func ipVersionOf(a netip.Addr) int {
	if a.Is4() {
		return 4
	}
	return 6
}

func checkIPVersion(version int) error {
	if version != 4 && version != 6 {
		return engine.BadRequest("Invalid input for ip_version. Reason: %d is not 4 or 6.", version)
	}
	return nil
}

func createSubnet(tx *Tx, s *Subnet, given Input) error {
	network, err := Networks.Owned(tx, s.NetworkID)
	if err != nil {
		return err
	}
	if err := checkIPVersion(s.IPVersion); err != nil {
		return err
	}
	if s.IPVersion == 6 && network.MTU < minIPv6MTU {
		return engine.Conflict("NetworkMTUSubnetConflict", "Network %s needs an MTU of at least %d for IPv6.", network.ID, minIPv6MTU)
	}
	if text, _ := given["cidr"].(string); s.CIDR.IsValid() && !strings.Contains(text, "/") {
		return engine.BadRequest("Invalid input for cidr. Reason: %s has no prefix length.", engine.Quote(text))
	}
	s.CIDR = s.CIDR.Masked()
	if err := drawFromSubnetPool(tx, network, s); err != nil {
		return err
	}
	if err := checkSubnetPrivileges(tx, network, s); err != nil {
		return err
	}
	if err := checkCIDR(tx, s); err != nil {
		return err
	}
	if err := checkRoomForSubnet(tx, s); err != nil {
		return err
	}
	if !given.Has("gateway_ip") {
		s.GatewayIP = s.hosts().Start
	}
	if len(s.AllocationPools) == 0 {
		s.AllocationPools = s.hosts().without(s.GatewayIP)
	}
	return cmp.Or(s.check(), s.refuseIdleOptions(&Subnet{}))
}

// refuseIdleOptions refuses new values that would have no effect.
func (s *Subnet) refuseIdleOptions(old *Subnet) error {
	for _, server := range s.DNSNameservers {
		if ipVersionOf(server) != s.IPVersion && !server.IsUnspecified() && !slices.Contains(old.DNSNameservers, server) {
			return engine.Invalid("an IPv%d subnet cannot offer the name server %s: give it to a subnet of its own IP version.", s.IPVersion, server)
		}
	}
	if s.usesEUI64() && hasNew(old.AllocationPools, s.AllocationPools) && hasNew(s.hosts().without(s.GatewayIP), s.AllocationPools) {
		return engine.Invalid("addresses are derived from MACs in this IPv6 mode, so allocation_pools cannot narrow them: use dhcpv6-stateful.")
	}
	return nil
}

func (p AllocationPool) without(a netip.Addr) (rest []AllocationPool) {
	if !p.contains(a) {
		return []AllocationPool{p}
	}
	if p.Start != a {
		rest = append(rest, AllocationPool{p.Start, a.Prev()})
	}
	if p.End != a {
		rest = append(rest, AllocationPool{a.Next(), p.End})
	}
	return rest
}

// unusablePrefixes hold addresses that mean something else to every guest.
var unusablePrefixes = []netip.Prefix{
	netip.MustParsePrefix("0.0.0.0/8"), netip.MustParsePrefix("127.0.0.0/8"), netip.MustParsePrefix("224.0.0.0/4"),
	netip.MustParsePrefix("255.255.255.255/32"), netip.MustParsePrefix("::/80"), netip.MustParsePrefix("fe80::/10"),
	netip.MustParsePrefix("ff00::/8"),
}

func checkCIDR(tx *Tx, s *Subnet) error {
	if !s.CIDR.IsValid() {
		return engine.BadRequest("A subnet needs a cidr or a subnetpool_id.")
	}
	if ipVersionOf(s.CIDR.Addr()) != s.IPVersion {
		return engine.Invalid("cidr %s does not match the ip_version %d.", s.CIDR, s.IPVersion)
	}
	if i := slices.IndexFunc(unusablePrefixes, s.CIDR.Overlaps); i >= 0 {
		return engine.Invalid("cidr %s overlaps %s, which is reserved.", s.CIDR, unusablePrefixes[i])
	}
	siblings, err := SubnetsOf(tx, s.NetworkID)
	for _, sibling := range siblings {
		if sibling.CIDR.Overlaps(s.CIDR) {
			return engine.Invalid("Requested subnet with cidr: %s for network: %s overlaps with another subnet, %s.", s.CIDR, s.NetworkID, sibling.CIDR)
		}
	}
	return err
}

func checkRoomForSubnet(tx *Tx, s *Subnet) error {
	// A new port takes an address from each of these, and one more of each IP version.
	const maxEUI64Subnets = maxFixedIPs - 2
	siblings, err := SubnetsOf(tx, s.NetworkID)
	if len(siblings) >= maxSubnets {
		return engine.Conflict("OverQuota", "Network %s has the limit of %d subnets: use a further network.", s.NetworkID, maxSubnets)
	}
	if s.usesEUI64() && len(slices.DeleteFunc(siblings, func(other *Subnet) bool { return !other.usesEUI64() })) >= maxEUI64Subnets {
		return engine.Conflict("OverQuota", "Network %s has the limit of %d SLAAC or stateless subnets, each of which gives every port an address: "+
			"use dhcpv6-stateful, or a further network.", s.NetworkID, maxEUI64Subnets)
	}
	return err
}

func (s *Subnet) check() error {
	if err := cmp.Or(s.checkModes(), s.checkServiceTypes()); err != nil {
		return err
	}
	if gateway := s.GatewayIP; gateway.IsValid() {
		usable := gateway.IsGlobalUnicast() || gateway.IsLinkLocalUnicast()
		if ipVersionOf(gateway) != s.IPVersion || !usable || gateway.Is4() && s.CIDR.Contains(gateway) && !s.hosts().contains(gateway) {
			return engine.Invalid("Gateway %s is not valid on subnet %s.", gateway, s.CIDR)
		}
	}
	if server, found := firstDuplicate(s.DNSNameservers); found {
		return engine.BadRequest("Invalid input for dns_nameservers. Reason: %s is listed twice.", server)
	}
	if err := checkRoutes(s.HostRoutes); err != nil {
		return err
	}
	for _, route := range s.HostRoutes {
		if ipVersionOf(route.NextHop) != s.IPVersion {
			return engine.Invalid("the host route to %s does not match the ip_version %d.", route.Destination, s.IPVersion)
		}
	}
	return s.checkAllocationPools()
}

func (s *Subnet) checkModes() error {
	hasMode := s.IPv6AddressMode != "" || s.IPv6RAMode != ""
	switch {
	case s.EnableDHCP && s.CIDR.Addr().BitLen()-s.CIDR.Bits() < 2:
		return engine.Invalid("%s is too small for DHCP: use a shorter prefix, or set enable_dhcp to false.", s.CIDR)
	case hasMode && s.IPVersion == 4:
		return engine.Invalid("ipv6_ra_mode and ipv6_address_mode are not valid when ip_version is 4.")
	case hasMode && !s.EnableDHCP:
		return engine.Invalid("ipv6_ra_mode and ipv6_address_mode cannot be set when enable_dhcp is false.")
	case s.IPv6AddressMode != "" && s.IPv6RAMode != "" && s.IPv6AddressMode != s.IPv6RAMode:
		return engine.Invalid("ipv6_ra_mode %s and ipv6_address_mode %s must be the same.", s.IPv6RAMode, s.IPv6AddressMode)
	case s.usesEUI64() && s.CIDR.Bits() != 64:
		return engine.Invalid("addresses are derived from MACs in this IPv6 mode, so the prefix must be /64, not %s.", s.CIDR)
	}
	return nil
}

func (s *Subnet) checkAllocationPools() error {
	slices.SortFunc(s.AllocationPools, func(a, b AllocationPool) int { return a.Start.Compare(b.Start) })
	for i, pool := range s.AllocationPools {
		switch {
		case pool.End.Less(pool.Start):
			return engine.BadRequestAs("InvalidAllocationPool", "The allocation pool %s-%s ends before it starts.", pool.Start, pool.End)
		case !s.hosts().contains(pool.Start) || !s.hosts().contains(pool.End):
			return engine.BadRequestAs("OutOfBoundsAllocationPool", "The allocation pool %s-%s spans beyond the hosts of %s.", pool.Start, pool.End, s.CIDR)
		case i > 0 && s.AllocationPools[i-1].contains(pool.Start):
			return engine.Conflict("OverlappingAllocationPools", "Two allocation pools of %s overlap at %s.", s.CIDR, pool.Start)
		case pool.contains(s.GatewayIP):
			return engine.Conflict("GatewayConflictWithAllocationPools", "Gateway ip %s conflicts with allocation pool %s-%s: leave it out of the pools.", s.GatewayIP, pool.Start, pool.End)
		}
	}
	return nil
}

// checkRoutes checks the form of a subnet's or a router's routes.
func checkRoutes(routes []model.Route) error {
	for _, route := range routes {
		switch {
		case !route.Destination.IsValid() || !route.NextHop.IsValid():
			return engine.BadRequest("A route needs a destination and a nexthop.")
		case route.Destination != route.Destination.Masked():
			return engine.BadRequest("The destination %s has host bits: write %s.", route.Destination, route.Destination.Masked())
		case route.Destination.Addr().Is4() != route.NextHop.Is4():
			return engine.BadRequest("The destination %s and its nexthop %s are of different IP versions.", route.Destination, route.NextHop)
		}
	}
	if route, found := firstDuplicate(routes); found {
		return engine.BadRequest("The route to %s via %s is listed twice.", route.Destination, route.NextHop)
	}
	return nil
}

func updateSubnet(tx *Tx, old, s *Subnet, _ Input) error {
	if old.GatewayIP != s.GatewayIP {
		interfaces, err := ServicePorts(tx, s.NetworkID, model.OwnerRouterInterface)
		if err != nil {
			return err
		}
		for _, port := range interfaces {
			if slices.Contains(port.FixedIPs, FixedIP{SubnetID: s.ID, Address: old.GatewayIP}) {
				return engine.Conflict("GatewayIpInUse", "Current gateway ip %s is in use by port %s: remove the subnet from its router first.", old.GatewayIP, port.ID)
			}
		}
	}
	return cmp.Or(s.check(), s.refuseIdleOptions(old))
}

// deleteSubnet takes with it the ports of probes and proxies, and the addresses that ports never asked for.
func deleteSubnet(tx *Tx, s *Subnet) error {
	for {
		ports, err := Ports.List(tx, store.Query{Key: store.By("subnet_id", s.ID), Limit: 100})
		if err != nil || len(ports) == 0 {
			return err
		}
		for _, port := range ports {
			switch {
			case port.isAgents():
				err = Ports.Remove(tx, port.ID)
			case s.usesEUI64() && port.takesEUI64Addresses():
				port.FixedIPs = slices.DeleteFunc(port.FixedIPs, func(ip FixedIP) bool { return ip.SubnetID == s.ID })
				err = Ports.Save(tx, port)
			default:
				err = engine.Conflict("SubnetInUse", "Unable to complete operation on subnet %s: One or more ports have an IP allocation from this subnet. Delete them first.", s.ID)
			}
			if err != nil {
				return err
			}
		}
	}
}
