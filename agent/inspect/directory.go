package inspect

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"neutrino/agent/local"
	"neutrino/agent/rules"
	"neutrino/agent/state"
	"neutrino/control/model"
	"neutrino/control/rpc"
	"neutrino/loader"
)

// Objects are the kinds that the commands can name, of those that the server has told a host.
type Objects struct {
	Host      string                 `json:"host"`
	Hosts     []*model.Host          `json:"hosts"`
	Networks  []*model.Network       `json:"networks"`
	Ports     []*model.Port          `json:"ports"`
	Groups    []*model.SecurityGroup `json:"security_groups"`
	Routers   []*model.Router        `json:"routers"`
	Balancers []*model.LoadBalancer  `json:"load_balancers"`

	AddressGroups []*model.AddressGroup `json:"address_groups"`
	QoSPolicies   []*model.QoSPolicy    `json:"qos_policies"`
	// Announcers are as a running agent has elected them.
	Announcers []local.Announcer `json:"announcers,omitempty"`
	// BrokenPaths are as it has found them.
	BrokenPaths []local.Path `json:"broken_paths,omitempty"`
}

// Kind is a type of object, as the API's collections are named, in the singular.
type Kind string

// The kinds.
const (
	KindHost         Kind = "host"
	KindNetwork      Kind = "network"
	KindSubnet       Kind = "subnet"
	KindPort         Kind = "port"
	KindGroup        Kind = "security_group"
	KindGroupRule    Kind = "security_group_rule"
	KindAddressGroup Kind = "address_group"
	KindQoSPolicy    Kind = "qos_policy"
	KindRouter       Kind = "router"
	KindFirewall     Kind = "firewall_group"
	KindFirewallRule Kind = "firewall_rule"
	KindFloatingIP   Kind = "floating_ip"
	KindForwarding   Kind = "port_forwarding"
	KindBalancer     Kind = "load_balancer"
	KindListener     Kind = "listener"
	KindMember       Kind = "member"
)

// Object is how output refers to something. What has no name of its own is given a description.
// One that the directory lacks has only its kind.
type Object struct {
	Kind Kind   `json:"kind"`
	ID   string `json:"id,omitempty"`
	Name string `json:"name,omitempty"`
}

// Label is the name or, failing that, the id.
func (o Object) Label() string { return cmp.Or(o.Name, o.ID, "(unknown)") }

func (o Object) String() string {
	return strings.NewReplacer("_ip", " IP", "qos", "QoS", "_", " ").Replace(string(o.Kind)) + " " + o.Label()
}

// Directory finds objects by the numbers that the tables use.
type Directory struct {
	*state.Replica
	objects    Objects
	numbered   map[model.Number]Object
	firewalls  map[model.Number]model.FirewallGroup
	byVNI      map[uint32]*model.Network
	portsByMAC map[model.MAC]*model.Port
	// portsAt has the ports with each fixed, floating or forwarded address, and paired those with address pairs.
	portsAt map[netip.Addr][]*model.Port
	paired  []*model.Port
	elected map[addressOn]local.Announcer
	// written has the routes that are in this host's kernel.
	written map[netip.Prefix]local.Rank
	// announcesHere reads from the tables whether this host announces an address.
	announcesHere func(vni uint32, address netip.Addr) (announces, known bool)
	// lastHeard reads where a shared address was last announced. Either can be zero.
	lastHeard func(vni uint32, address netip.Addr) (model.MAC, loader.Station)
}

type addressOn struct {
	vni     uint32
	address netip.Addr
}

// NewDirectory indexes the objects.
func NewDirectory(objects Objects) *Directory {
	d := &Directory{
		Replica: state.NewReplica(objects.Host), objects: objects,
		numbered: map[model.Number]Object{}, byVNI: map[uint32]*model.Network{}, portsByMAC: map[model.MAC]*model.Port{},
		firewalls: map[model.Number]model.FirewallGroup{}, portsAt: map[netip.Addr][]*model.Port{}, elected: map[addressOn]local.Announcer{},
		announcesHere: func(uint32, netip.Addr) (bool, bool) { return false, false },
		lastHeard:     func(uint32, netip.Addr) (mac model.MAC, at loader.Station) { return mac, at },
	}
	for _, host := range objects.Hosts {
		d.Hosts.Set(host.Name, host)
	}
	for _, network := range objects.Networks {
		d.Networks.Set(network.ID, network)
		d.byVNI[network.VNI], d.numbered[network.Number] = network, NetworkObject(network)
	}
	for _, router := range objects.Routers {
		d.addRouter(router)
	}
	for _, port := range objects.Ports {
		d.addPort(port)
	}
	for _, group := range objects.Groups {
		d.Groups.Set(group.ID, group)
		d.numbered[group.Number] = Object{KindGroup, group.ID, group.Name}
	}
	for _, group := range objects.AddressGroups {
		d.AddressGroups.Set(group.ID, group)
		d.numbered[group.Number] = Object{KindAddressGroup, group.ID, group.Name}
	}
	for _, policy := range objects.QoSPolicies {
		d.QoSPolicies.Set(policy.ID, policy)
	}
	for _, balancer := range objects.Balancers {
		d.addBalancer(balancer)
	}
	for _, announcer := range objects.Announcers {
		d.elected[addressOn{announcer.VNI, announcer.Address}] = announcer
	}
	return d
}

func (d *Directory) addPort(port *model.Port) {
	d.Ports.Set(port.ID, port)
	d.portsByMAC[port.MAC], d.numbered[port.Number] = port, PortObject(port)
	for _, fixed := range port.FixedIPs {
		d.portsAt[fixed.Address] = append(d.portsAt[fixed.Address], port)
	}
	for _, floating := range port.FloatingIPs {
		d.portsAt[floating.Address] = append(d.portsAt[floating.Address], port)
		d.numbered[floating.Number] = Object{KindFloatingIP, floating.ID, floating.Address.String()}
	}
	for _, forwarding := range port.Forwardings {
		if forwarded := d.Routers.Get(nil, forwarding.RouterID).ForwardedIP(forwarding.FloatingIPID); forwarded != nil {
			if !slices.Contains(d.portsAt[forwarded.Address], port) {
				d.portsAt[forwarded.Address] = append(d.portsAt[forwarded.Address], port)
			}
			name := fmt.Sprintf("%s/%s of %s", ProtocolName(forwarding.Protocol), forwarding.Outside, forwarded.Address)
			d.numbered[forwarding.Number] = Object{KindForwarding, forwarding.ID, name}
		}
	}
	if len(port.AddressPairs) > 0 {
		d.paired = append(d.paired, port)
	}
}

func (d *Directory) addRouter(router *model.Router) {
	d.Routers.Set(router.ID, router)
	d.numbered[router.Number] = Object{KindRouter, router.ID, router.Name}
	for _, forwarded := range router.ForwardedIPs {
		d.numbered[forwarded.Number] = Object{KindFloatingIP, forwarded.ID, forwarded.Address.String()}
	}
	for _, firewall := range router.Firewalls {
		d.numbered[firewall.Number] = Object{KindFirewall, firewall.ID, firewall.Name}
		d.firewalls[firewall.Number] = firewall
	}
}

func (d *Directory) addBalancer(balancer *model.LoadBalancer) {
	d.Balancers.Set(balancer.ID, balancer)
	whole := Object{KindBalancer, balancer.ID, balancer.Name}
	d.numbered[balancer.Number] = whole
	for _, listener := range balancer.Listeners {
		d.numbered[listener.Number] = Object{KindListener, listener.ID, fmt.Sprintf("%s/%d of %s", ProtocolName(listener.IPProtocol), listener.Port, whole.Label())}
	}
	for _, pool := range balancer.Pools {
		for _, member := range pool.Members {
			d.numbered[member.Number] = Object{KindMember, member.ID, netip.AddrPortFrom(member.Address, member.Port).String()}
		}
	}
}

// PortObject refers to a port, which may be nil.
func PortObject(port *model.Port) Object {
	if port == nil {
		return Object{Kind: KindPort}
	}
	return Object{KindPort, port.ID, port.Name}
}

// NetworkObject refers to a network, which may be nil.
func NetworkObject(network *model.Network) Object {
	if network == nil {
		return Object{Kind: KindNetwork}
	}
	return Object{KindNetwork, network.ID, network.Name}
}

// Object returns what has the number, or else a nameless object of the kind expected.
func (d *Directory) Object(number model.Number, expected Kind) Object {
	return cmp.Or(d.numbered[number], Object{Kind: expected})
}

// Rule returns the rule of a security group or firewall group that has this number in the map rules.
func (d *Directory) Rule(group model.Number, direction model.Direction, number uint32) Object {
	if firewall, found := d.firewalls[group]; found {
		if rule := rules.FindFirewallRule(&firewall, direction, number); rule != nil {
			return Object{KindFirewallRule, rule.ID, describeFirewallRule(*rule)}
		}
		return Object{Kind: KindFirewallRule}
	}
	if found := d.Groups.Get(nil, d.numbered[group].ID); found != nil {
		if rule := rules.FindGroupRule(found, direction, number, func(id string) model.Number { return d.GroupNumber(nil, id) }); rule != nil {
			return Object{KindGroupRule, rule.ID, d.describeGroupRule(*rule)}
		}
	}
	return Object{Kind: KindGroupRule}
}

// Objects returns what the directory was made from.
func (d *Directory) Objects() Objects { return d.objects }

// Network returns the network with the VNI, or nil.
func (d *Directory) Network(vni uint32) *model.Network { return d.byVNI[vni] }

// HostWhere returns the first host that matches, or nil.
func (d *Directory) HostWhere(matches func(*model.Host) bool) *model.Host {
	if i := slices.IndexFunc(d.objects.Hosts, matches); i >= 0 {
		return d.objects.Hosts[i]
	}
	return nil
}

// ErrUnknownPort is wrapped by the error of a FindPort that nothing matches.
var ErrUnknownPort = fmt.Errorf("%w port", rpc.ErrUnknownHere)

// FindPort returns the one port that has this id, name or fixed address. Of several, one that is bound here wins.
func (d *Directory) FindPort(text string) (*model.Port, error) {
	address, _ := netip.ParseAddr(text)
	var anywhere, here []*model.Port
	for _, port := range d.objects.Ports {
		if text != "" && (port.ID == text || port.Name == text) || port.FixedIPs.Has(address) {
			if anywhere = append(anywhere, port); port.Host == d.Self {
				here = append(here, port)
			}
		}
	}
	switch {
	case len(here) == 1:
		return here[0], nil
	case len(anywhere) == 1:
		return anywhere[0], nil
	case len(anywhere) == 0:
		return nil, fmt.Errorf("%w %q: give a port's id, name or fixed address, on the host that `openstack port show` names", ErrUnknownPort, text)
	}
	var choices []string
	for _, port := range anywhere {
		choices = append(choices, fmt.Sprintf("%s on %s", port.ID, NetworkObject(d.Networks.Get(nil, port.NetworkID))))
	}
	return nil, fmt.Errorf("%d ports match %q: give the id of %s", len(anywhere), text, strings.Join(choices, ", or "))
}
