package lab

import (
	"net/http"
	"net/netip"

	"neutrino/control/model"
)

// Network is a network and its subnets.
type Network struct {
	ID  string `json:"id"`
	MTU int    `json:"mtu"`
	// Subnets are ids, in the order that Cloud.Subnet made them.
	Subnets []string `json:"subnets"`
}

// Network creates a network with a subnet for each CIDR.
func (c *Cloud) Network(name string, cidrs ...string) *Network {
	c.t.Helper()
	return c.NetworkWith(Fields{"name": name}, cidrs...)
}

// NetworkWith is Network for one with further attributes.
func (c *Cloud) NetworkWith(fields Fields, cidrs ...string) (network *Network) {
	c.t.Helper()
	c.create("networks", fields, &network)
	for _, cidr := range cidrs {
		c.Subnet(network, cidr)
	}
	return network
}

// SegmentationID returns a network's VNI, GRE key or VLAN, which only the admin may read.
func (c *Cloud) SegmentationID(network *Network) uint32 {
	c.t.Helper()
	return uint32(c.AsAdmin().Get("networks/" + network.ID)["provider:segmentation_id"].(float64))
}

// Public returns the lab's external network.
func (c *Cloud) Public() *Network {
	c.t.Helper()
	var networks []*Network
	c.call(http.MethodGet, "networks?name=public&router:external=true", "networks", nil, &networks)
	if len(networks) != 1 {
		c.t.Fatalf("there are %d external networks named public", len(networks))
	}
	return networks[0]
}

// Subnet adds a subnet to a network, and returns its id.
func (c *Cloud) Subnet(network *Network, cidr string, extra ...Fields) string {
	c.t.Helper()
	prefix, err := netip.ParsePrefix(cidr)
	Must(c.t, err)
	id := c.Create("subnets", subnetFields(network.ID, prefix).with(extra...)).ID()
	network.Subnets = append(network.Subnets, id)
	return id
}

// Router is a router and its addresses on the public network.
type Router struct {
	ID      string `json:"id"`
	Gateway struct {
		Addresses Addresses `json:"external_fixed_ips"`
	} `json:"external_gateway_info"`
}

// Router creates a router with a gateway on the public network and an interface on every
// subnet of the networks, and waits until it is ACTIVE.
func (c *Cloud) Router(name string, networks ...*Network) *Router {
	c.t.Helper()
	return c.RouterWith(Fields{"name": name, "external_gateway_info": Fields{"network_id": c.Public().ID}}, networks...)
}

// RouterWith is Router with only the attributes given, so by default without a gateway.
func (c *Cloud) RouterWith(fields Fields, networks ...*Network) (router *Router) {
	c.t.Helper()
	c.create("routers", fields, &router)
	for _, network := range networks {
		for _, subnet := range network.Subnets {
			c.Put("routers/"+router.ID+"/add_router_interface", Fields{"subnet_id": subnet})
		}
	}
	c.Await("routers/"+router.ID, "status", "ACTIVE")
	return router
}

// Allow describes a security group rule that lets a protocol in from a CIDR. An empty
// protocol is any, and so is port 0.
func Allow(protocol string, port uint16, cidr string) Fields {
	rule := Fields{"direction": "ingress", "ethertype": "IPv4", "remote_ip_prefix": cidr}
	if prefix, err := netip.ParsePrefix(cidr); err == nil && prefix.Addr().Is6() {
		rule["ethertype"] = "IPv6"
	}
	if protocol != "" {
		rule["protocol"] = protocol
	}
	if port != 0 {
		rule["port_range_min"], rule["port_range_max"] = port, port
	}
	return rule
}

// Group creates a security group with the default egress rules and these, and returns its id.
func (c *Cloud) Group(name string, rules ...Fields) string {
	c.t.Helper()
	id := c.Create("security-groups", Fields{"name": name}).ID()
	owned := make([]Fields, len(rules))
	for i, rule := range rules {
		owned[i] = rule.with(Fields{"security_group_id": id})
	}
	c.CreateAll("security-group-rules", owned)
	return id
}

// OpenGroup creates a security group that lets everything in, and returns its id.
func (c *Cloud) OpenGroup() string {
	c.t.Helper()
	return c.Group("open", Allow("", 0, "0.0.0.0/0"), Allow("", 0, "::/0"))
}

// Rule adds a rule to a security group, and returns its id.
func (c *Cloud) Rule(groupID string, rule Fields) string {
	c.t.Helper()
	return c.Create("security-group-rules", rule.with(Fields{"security_group_id": groupID})).ID()
}

// Addresses are a port's fixed addresses.
type Addresses []model.FixedIP

// V4 returns the first IPv4 address, or the zero address.
func (a Addresses) V4() netip.Addr { return a.first(32).Address }

// V6 returns the first IPv6 address, or the zero address.
func (a Addresses) V6() netip.Addr { return a.first(128).Address }

func (a Addresses) first(bits int) model.FixedIP {
	for _, fixed := range a {
		if fixed.Address.BitLen() == bits {
			return fixed
		}
	}
	return model.FixedIP{}
}

// Port is a port. Its V4 and V6 methods give its addresses.
type Port struct {
	ID        string    `json:"id"`
	MAC       model.MAC `json:"mac_address"`
	Addresses `json:"fixed_ips"`
}

// Groups is the attribute that puts a port in these security groups, and no others.
func Groups(ids ...string) Fields { return Fields{"security_groups": append([]string{}, ids...)} }

// At is the attribute that gives a port these addresses.
func At(addresses ...string) Fields {
	fixed := make([]Fields, len(addresses))
	for i, address := range addresses {
		fixed[i] = Fields{"ip_address": address}
	}
	return Fields{"fixed_ips": fixed}
}

// Port creates a port, by default in the project's default security group.
func (c *Cloud) Port(network *Network, extra ...Fields) (port *Port) {
	c.t.Helper()
	c.create("ports", Fields{"network_id": network.ID}.with(extra...), &port)
	return port
}

// Workload is a node that is plugged into a port.
type Workload struct {
	*Node
	*Port
	Host *Node
}

// Plug plugs a port into a host as a new node, and waits until the port is ACTIVE.
func (c *Cloud) Plug(name, host string, port *Port) *Workload {
	c.t.Helper()
	node, err := c.lab.Plug(c.t.Context(), port.ID, host, name)
	Must(c.t, err)
	return &Workload{Node: node, Port: port, Host: c.lab.Node(host)}
}

// Workload creates a port and plugs it.
func (c *Cloud) Workload(name, host string, network *Network, extra ...Fields) *Workload {
	c.t.Helper()
	return c.Plug(name, host, c.Port(network, Fields{"name": name}.with(extra...)))
}

// FloatingIP is a public address.
type FloatingIP struct {
	ID   string     `json:"id"`
	Addr netip.Addr `json:"floating_ip_address"`
}

// FloatingIP gives a plugged port, or a VIP's port, a public address, and waits until it is ACTIVE.
func (c *Cloud) FloatingIP(portID string, extra ...Fields) (floating *FloatingIP) {
	c.t.Helper()
	c.create("floatingips", Fields{"floating_network_id": c.Public().ID, "port_id": portID}.with(extra...), &floating)
	c.Await("floatingips/"+floating.ID, "status", "ACTIVE")
	return floating
}
