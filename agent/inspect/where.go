package inspect

import (
	"cmp"
	"net/netip"
	"slices"

	"neutrino/agent/state"
	"neutrino/agent/tables"
	"neutrino/control/model"
)

// Role is the way in which an object has an address.
type Role string

// The roles.
const (
	RoleFixed      Role = "fixed_ip"
	RolePair       Role = "address_pair"
	RoleFloating   Role = "floating_ip"
	RoleForwarding Role = "port_forwarding"
	RoleVIP        Role = "vip"
	RoleInterface  Role = "router_interface"
	RoleGateway    Role = "router_gateway"
	RoleMember     Role = "member"
	// RoleNextHop is a subnet's gateway address that no router or port has.
	RoleNextHop Role = "subnet_gateway"
	RoleTunnel  Role = "tunnel_endpoint"
	// RolePrefix is a router's subnet that is in the address scope of its external network.
	RolePrefix Role = "scoped_prefix"
)

// Owner is something that has an address.
type Owner struct {
	Role   Role   `json:"role"`
	Object Object `json:"object"`
	// Address is set unless it is what was asked for.
	Address netip.Addr   `json:"address,omitzero"`
	Network *Object      `json:"network,omitempty"`
	Prefix  netip.Prefix `json:"prefix,omitzero"`
	// Project and Relay, the host that a member's traffic crosses, are set by Search.
	Project string `json:"project,omitempty"`
	Relay   string `json:"relay,omitempty"`
	// For is the port or load balancer that a floating IP leads to, at Inside, or a member's load balancer.
	For    *Object    `json:"for,omitempty"`
	Inside netip.Addr `json:"inside,omitzero"`
	// InsidePorts are those that a port forwarding leads to.
	InsidePorts string `json:"inside_ports,omitempty"`
	// Shared means that the port only reserves the address, for others that have it as a pair.
	// Holder is the one that announced it last, if this host has heard, and Host is then that one's.
	Shared bool    `json:"shared,omitempty"`
	Holder *Object `json:"holder,omitempty"`
	// Host is where the port is bound. Routers and load balancers are on every host that uses them.
	Host string `json:"host,omitempty"`
	// Announcer answers for the address on a physical network. Candidates are the hosts that may, in order.
	Announcer  string   `json:"announcer,omitempty"`
	Candidates []string `json:"candidates,omitempty"`
	// AnnouncerAssumed means that this host takes no part in the election, and has named the first candidate.
	AnnouncerAssumed bool `json:"announcer_assumed,omitempty"`
	// Routed means that the network is, and that each of Routes announces the address. Announcer is then the first of the best.
	Routed bool       `json:"routed,omitempty"`
	Routes HostRoutes `json:"routes,omitempty"`
	// Problem says why packets for the address go nowhere.
	Problem string `json:"problem,omitempty"`
	// Port is the workload's port, or nil.
	Port *model.Port `json:"-"`
}

// Where lists what has the address, on any network that this host knows.
func (d *Directory) Where(address netip.Addr) []Owner {
	owners := []Owner{}
	for _, router := range d.objects.Routers {
		owners = append(owners, d.forwardedOwners(router, address)...)
	}
	for _, port := range d.portsAt[address] {
		owners = append(owners, d.portOwners(port, address)...)
	}
	for _, port := range d.sharing(address) {
		owners = append(owners, d.place(d.portOwner(port, RolePair, address), address, port.NetworkID))
	}
	for _, router := range d.objects.Routers {
		owners = append(owners, d.routerOwners(router, address)...)
	}
	for _, balancer := range d.objects.Balancers {
		whole := d.Object(balancer.Number, KindBalancer)
		if balancer.VIP == address {
			owners = append(owners, d.place(Owner{Role: RoleVIP, Object: whole, Problem: disabled(whole, balancer.AdminStateUp)}, address, balancer.VIPNetworkID, balancer.Hosts...))
		}
		for _, pool := range balancer.Pools {
			for _, member := range pool.Members {
				if member.Address == address {
					network := NetworkObject(d.Networks.Get(nil, member.NetworkID))
					object := d.Object(member.Number, KindMember)
					owners = append(owners, Owner{Role: RoleMember, Object: object, Network: &network, For: &whole, Problem: d.memberProblem(object, balancer, member, pool.Monitor)})
				}
			}
		}
	}
	if host := d.hostAt(address); host != nil {
		owners = append(owners, Owner{Role: RoleTunnel, Object: Object{Kind: KindHost, Name: host.Name}, Host: host.Name})
	}
	return append(owners, d.subnetGateways(address, owners)...)
}

// subnetGateways lists the subnets whose gateway is the address, where none of the owners has it.
func (d *Directory) subnetGateways(address netip.Addr, owners []Owner) (gateways []Owner) {
	for _, network := range d.objects.Networks {
		holds := func(h Owner) bool { return h.Network != nil && h.Network.ID == network.ID && h.Role != RoleMember }
		for _, subnet := range network.Subnets {
			if subnet.GatewayIP != address || slices.ContainsFunc(owners, holds) {
				continue
			}
			gateway := Owner{Role: RoleNextHop, Object: Object{KindSubnet, subnet.ID, subnet.CIDR.String()}, Network: new(NetworkObject(network))}
			if !network.Type.IsPhysical() {
				gateway.Problem = "no router has the subnet's gateway address"
			}
			gateways = append(gateways, gateway)
		}
	}
	return gateways
}

// OwnerOn returns what answers for the address on one network, preferring one that works, and then a fixed address to a pair.
func (d *Directory) OwnerOn(network *model.Network, address netip.Addr) (Owner, bool) {
	owners := slices.DeleteFunc(d.Where(address), func(h Owner) bool {
		return network == nil || h.Network == nil || h.Network.ID != network.ID || h.Role == RoleMember || h.Role == RoleNextHop || h.Role == RoleForwarding
	})
	if len(owners) == 0 {
		return Owner{}, false
	}
	rank := func(h Owner) (rank int) {
		if h.Problem != "" {
			rank += 2
		}
		if h.Role == RolePair {
			rank++
		}
		return rank
	}
	return slices.MinFunc(owners, func(a, b Owner) int { return rank(a) - rank(b) }), true
}

// portOwner describes a port that has an address, or that a public one leads to at that address.
func (d *Directory) portOwner(port *model.Port, role Role, address netip.Addr) Owner {
	owner := Owner{Role: role, Object: PortObject(port), Host: port.Host, Problem: d.PortProblem(port), Port: port}
	if role != RolePair && port.Host == "" && port.DeviceOwner != model.OwnerVIP {
		d.followShared(&owner, address)
	}
	return owner
}

func (d *Directory) portOwners(port *model.Port, address netip.Addr) (owners []Owner) {
	if port.FixedIPs.Has(address) && port.DeviceOwner != model.OwnerVIP {
		owners = append(owners, d.place(d.portOwner(port, RoleFixed, address), address, port.NetworkID))
		if balancer := d.Balancers.Get(nil, port.DeviceID); balancer != nil && port.DeviceOwner == model.OwnerProxy {
			owners[0].For = new(d.Object(balancer.Number, KindBalancer))
		}
	}
	for _, floating := range port.FloatingIPs {
		if floating.Address != address {
			continue
		}
		owner := d.portOwner(port, RoleFloating, floating.FixedAddress)
		owner.Object, owner.For, owner.Inside = d.Object(floating.Number, KindFloatingIP), new(PortObject(port)), floating.FixedAddress
		for _, balancer := range d.objects.Balancers {
			if balancer.VIPPortID == port.ID {
				owner.For, owner.Port = new(d.Object(balancer.Number, KindBalancer)), nil
				owner.Problem = disabled(*owner.For, balancer.AdminStateUp)
			}
		}
		hosts := []string{port.Host}
		if router := d.Routers.Get(nil, floating.RouterID); router != nil {
			hosts = append(hosts, router.GatewayHosts...)
			owner.Problem = cmp.Or(disabled(d.Object(router.Number, KindRouter), router.AdminStateUp), owner.Problem)
		}
		owners = append(owners, d.place(owner, address, floating.NetworkID, hosts...))
	}
	for _, forwarding := range port.Forwardings {
		router := d.Routers.Get(nil, forwarding.RouterID)
		if forwarded := router.ForwardedIP(forwarding.FloatingIPID); forwarded != nil && forwarded.Address == address && router.Gateway != nil {
			owner := d.portOwner(port, RoleForwarding, forwarding.FixedAddress)
			owner.Object, owner.For = d.Object(forwarding.Number, KindForwarding), new(PortObject(port))
			owner.Inside, owner.InsidePorts = forwarding.FixedAddress, forwarding.Inside.String()
			owner.Network = new(NetworkObject(d.Networks.Get(nil, router.Gateway.NetworkID)))
			owners = append(owners, owner)
		}
	}
	return owners
}

func (d *Directory) forwardedOwners(router *model.Router, address netip.Addr) (owners []Owner) {
	for _, forwarded := range router.ForwardedIPs {
		if forwarded.Address == address && router.Gateway != nil {
			problem := disabled(d.Object(router.Number, KindRouter), router.AdminStateUp)
			owner := Owner{Role: RoleFloating, Object: d.Object(forwarded.Number, KindFloatingIP), Problem: problem}
			owners = append(owners, d.place(owner, address, router.Gateway.NetworkID, router.GatewayHosts...))
		}
	}
	return owners
}

func (d *Directory) routerOwners(router *model.Router, address netip.Addr) (owners []Owner) {
	for _, port := range router.Ports() {
		role := RoleInterface
		if port == router.Gateway {
			role = RoleGateway
		}
		if port.FixedIPs.Has(address) {
			object := d.Object(router.Number, KindRouter)
			problem := cmp.Or(disabled(object, router.AdminStateUp), disabled(Object{Kind: KindPort, ID: port.PortID}, port.AdminStateUp))
			owners = append(owners, d.place(Owner{Role: role, Object: object, Problem: problem}, address, port.NetworkID, router.GatewayHosts...))
		}
	}
	return owners
}

// place sets the network and, where that is physical, which of the hosts announces the address.
func (d *Directory) place(owner Owner, address netip.Addr, networkID string, hosts ...string) Owner {
	network := d.Networks.Get(nil, networkID)
	owner.Network = new(NetworkObject(network))
	if network == nil || !network.Type.IsPhysical() || owner.Role == RoleFixed || owner.Role == RolePair {
		return owner
	}
	for _, name := range hosts {
		if d.Hosts.Get(nil, name).HasLink(network) && !slices.Contains(owner.Candidates, name) {
			owner.Candidates = append(owner.Candidates, name)
		}
	}
	if d.IsRouted(network) {
		d.findRoutes(&owner, network, address)
	} else if owner.Announcer, owner.AnnouncerAssumed = d.announcer(network.VNI, address, owner.Candidates); owner.Announcer == "" {
		owner.Problem = cmp.Or(owner.Problem, owner.unannounced())
	}
	return owner
}

// announcer asks this host's tables first, then its agent's election, and last assumes the first candidate.
func (d *Directory) announcer(vni uint32, address netip.Addr, candidates []string) (host string, assumed bool) {
	here, known := d.announcesHere(vni, address)
	if here {
		return d.Self, false
	}
	assumed = len(candidates) > 1
	if elected, found := d.elected[addressOn{vni, address}]; found {
		candidates, assumed = []string{elected.Host}, false
	}
	for _, name := range candidates {
		if name != d.Self || !known {
			return name, assumed
		}
	}
	return "", false
}

// Announced is an address that this host answers for on a physical network.
type Announced struct {
	Address netip.Addr `json:"address"`
	Owner
}

// Announced lists the addresses of routers, load balancers and floating IPs that the tables have this host announce.
func (h *Host) Announced() ([]Announced, error) {
	entries, err := tables.Addresses.In(h.Pins.Tables).All()
	announced := []Announced{}
	for key, entry := range entries {
		if address := key.Ip.Addr(); entry.Announce && !address.IsLinkLocalUnicast() {
			owner, _ := h.OwnerOn(h.Network(key.Vni), address)
			announced = append(announced, Announced{address, owner})
		}
	}
	slices.SortFunc(announced, func(a, b Announced) int { return a.Address.Compare(b.Address) })
	return announced, err
}

// PortProblem says why a port carries no traffic, or is empty.
func (d *Directory) PortProblem(port *model.Port) string {
	object, network := PortObject(port), d.Networks.Get(nil, port.NetworkID)
	switch {
	case !port.AdminStateUp:
		return disabled(object, false)
	case network != nil && !network.AdminStateUp:
		return disabled(NetworkObject(network), false)
	case port.Host == "":
		return object.String() + " is not bound to a host"
	case port.Status == model.StatusDown:
		return object.String() + " is bound to " + port.Host + ", but is not plugged in there"
	default:
		return ""
	}
}

// Astray describes a member for which IsAstray holds.
const Astray = "leads to a project that was not chosen for it, until an admin adds it again"

// IsAstray reports whether the member's traffic or health checks would come to another project.
func (d *Directory) IsAstray(balancer *model.LoadBalancer, member model.Member) bool {
	ways, network := model.NewWays(state.Topology{Replica: d.Replica}, balancer.ProjectID), d.Networks.Get(nil, member.NetworkID)
	return network != nil && (!ways.Member(network, &member).IsFor(balancer.ProjectID, member.Owners) ||
		!ways.Probe(network, &member).IsFor(balancer.ProjectID, member.Owners))
}

// memberProblem says why a member is given no new connections. PortProblem covers its port.
func (d *Directory) memberProblem(object Object, balancer *model.LoadBalancer, member model.Member, monitor *model.HealthMonitor) string {
	switch {
	case !member.AdminStateUp:
		return disabled(object, false)
	case d.IsAstray(balancer, member):
		return object.String() + " " + Astray
	case monitor != nil && member.Health == model.StatusError:
		return object.String() + " fails its " + monitor.Type + " health check"
	case member.Weight == 0:
		return object.String() + " has weight 0, so it takes no new connections"
	default:
		return ""
	}
}

func disabled(object Object, adminStateUp bool) string {
	if adminStateUp {
		return ""
	}
	return object.String() + " is disabled"
}
