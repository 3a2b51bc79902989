package trace

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"neutrino/agent/inspect"
	"neutrino/agent/tables"
	"neutrino/control/model"
	"neutrino/loader"
)

// explain ends the walk with a drop, as exactly as the events and the directory allow.
func (w *walk) explain(reason string, output loader.Output) {
	var answer inspect.Frame
	if frame := w.ReadFrame(output.Frame); output.Sent && frame.Destination == w.result.Final.Source {
		answer = frame
		w.result.Answer = fmt.Sprintf("%s %s from %s", answer.Protocol, answer.Detail, answer.Source)
	}
	var cause, remedy string
	switch reason {
	case "ingress_denied":
		cause, remedy = w.missingRule(model.Ingress)
	case "egress_denied":
		cause, remedy = w.missingRule(model.Egress)
	case "vip_denied":
		cause, remedy = w.missingVIPRule()
	case "firewall_denied", "firewall_rejected":
		cause = w.firewall()
	case "spoofed_source":
		cause, remedy = w.spoofing()
	case "no_route":
		cause, remedy = w.missingRoute()
	case "no_gateway":
		cause = fmt.Sprintf("%s has no link to the physical network, and %s has no gateway host with one", w.Self, w.Object(w.table, inspect.KindRouter))
	case "no_neighbor":
		if cause = fmt.Sprintf("nothing has answered for %s", w.neighbor); w.target.Problem != "" {
			cause += ": " + w.target.Problem
		}
	case "host_address":
		cause, remedy = w.protectedAddress(), "Give the service that the tenant needs another address."
	case "untranslated":
		cause, remedy = w.unannouncedSource()
	case "no_listener":
		cause = w.missingListener()
	case "no_member":
		cause, remedy = w.missingMembers()
	case "snat_exhausted":
		cause = w.snatShortage()
	case "port_closed":
		cause, remedy = w.missingForwarding()
	case "too_big":
		if answer.MTU != 0 {
			cause = fmt.Sprintf("the packet is too big for the way ahead, which has an MTU of %d", answer.MTU)
		}
	}
	w.drop(reason, cause, remedy)
}

func (w *walk) missingRule(direction model.Direction) (cause, remedy string) {
	if w.port == nil {
		return "", ""
	}
	port, ends := inspect.PortObject(w.port), w.result.Final
	if w.isAtProxy() {
		return port.String() + " is a load balancer's proxy, which takes clients only through its VIP", ""
	}
	if len(w.port.SecurityGroupIDs) == 0 {
		return port.String() + " is in no security group, so nothing is allowed", fmt.Sprintf("Give it one with `openstack port set --security-group GROUP %s`.", port.ID)
	} else if w.entering != (direction == model.Ingress) {
		return fmt.Sprintf("the packet answers a flow that no %s rule of %s allows any more", direction, port), ""
	}
	// Security groups see the member's port number, not the listener's.
	if member := w.memberAtPort(); member != nil && direction == model.Ingress {
		ends.DestinationPort = member.Port
	}
	cause, remedy = w.ruleFor(port, w.port.SecurityGroupIDs[0], direction, ends.DestinationPort)
	if w.stateless {
		cause += "; they are stateless, so a reply needs a rule too"
	}
	return cause, remedy
}

func (w *walk) missingVIPRule() (cause, remedy string) {
	balancer, _, _ := w.service()
	if balancer == nil || len(balancer.SecurityGroupIDs) == 0 {
		return "", ""
	}
	cause, remedy = w.ruleFor(w.Object(balancer.Number, inspect.KindBalancer), balancer.SecurityGroupIDs[0], model.Ingress, w.result.Final.DestinationPort)
	return cause, fmt.Sprintf("%s Or open the VIP to all with `openstack port set --no-security-group %s`.", remedy, balancer.VIPPortID)
}

// ruleFor says which rule the object lacks, and how to add it to the group.
func (w *walk) ruleFor(object inspect.Object, groupID string, direction model.Direction, port uint16) (cause, remedy string) {
	remote, towards := w.result.Final.Destination, "to"
	if direction == model.Ingress {
		remote, towards = w.result.Final.Source, "from"
	}
	traffic, flags := w.result.Protocol, "--protocol "+w.result.Protocol
	if port != 0 {
		traffic, flags = fmt.Sprint(traffic, " port ", port), fmt.Sprint(flags, " --dst-port ", port)
	}
	if remote.Is6() {
		flags += " --ethertype IPv6"
	}
	return fmt.Sprintf("no %s rule of the security groups of %s allows %s %s %s", direction, object, traffic, towards, remote),
		fmt.Sprintf("Allow it with `openstack security group rule create --%s %s --remote-ip %s %s`.",
			direction, flags, netip.PrefixFrom(remote, remote.BitLen()), groupID)
}

func (w *walk) firewall() string {
	group := w.Object(w.rules.Object, inspect.KindFirewall)
	if group.Kind != inspect.KindFirewall {
		return ""
	}
	for _, router := range w.Objects().Routers {
		if slices.ContainsFunc(router.Firewalls, func(f model.FirewallGroup) bool { return f.ID == group.ID && !f.AdminStateUp }) {
			return group.String() + " is disabled, and so passes nothing"
		}
	}
	if w.rules.Rule == 0 {
		return fmt.Sprintf("no rule of the %s policy of %s matches, and what matches none is denied", directionOf(w.rules), group)
	}
	rule := w.Rule(w.rules.Object, directionOf(w.rules), w.rules.Rule)
	return fmt.Sprintf("rule %s of the %s policy of %s says: %s", rule.ID, directionOf(w.rules), group, rule.Label())
}

func (w *walk) spoofing() (cause, remedy string) {
	source := w.result.Final.Source
	if w.port == nil || w.entering {
		return fmt.Sprintf("%s is an address from behind the router, so it cannot come from outside", source), "Trace with another --source."
	}
	port := inspect.PortObject(w.port)
	if _, owns := tables.Sources.Find(w.Pins, loader.NewSourceKey(w.port.Number, sourceMAC(w.port, source), netip.PrefixFrom(source, source.BitLen()))); owns || !w.port.PortSecurity {
		return fmt.Sprintf("the router's way back to %s does not lead to the network of %s", source, port), "Add a route to it with `openstack router set --route`."
	}
	return fmt.Sprintf("%s is neither a fixed nor an allowed address of %s, which may send from %v", source, port, inspect.SourcesOf(w.port)),
		fmt.Sprintf("Correct the workload's address, or allow it with `openstack port set --allowed-address ip-address=%s %s`.", source, port.ID)
}

func (w *walk) missingRoute() (cause, remedy string) {
	if w.table == 0 {
		return "", ""
	}
	table := w.Object(w.table, inspect.KindRouter)
	cause = fmt.Sprintf("%s has no route to %s", table, w.result.Final.Destination)
	if router := w.Routers.Get(nil, table.ID); router != nil && router.Gateway == nil {
		return cause + ", and no external gateway",
			fmt.Sprintf("Attach the destination's subnet or, for the world outside, run `openstack router set --external-gateway NETWORK %s`.", router.ID)
	}
	return cause, ""
}

// service finds the load balancer, listener and pool that the packet is for, as far as they exist.
func (w *walk) service() (*model.LoadBalancer, *model.Listener, *model.Pool) {
	ends := w.result.Final
	for _, balancer := range w.Objects().Balancers {
		if !w.isBalancer(balancer, ends.Destination) {
			continue
		}
		at := slices.IndexFunc(balancer.Listeners, func(l model.Listener) bool {
			return l.Port == ends.DestinationPort && inspect.ProtocolName(l.IPProtocol) == w.result.Protocol
		})
		if at < 0 {
			return balancer, nil, nil
		}
		listener := &balancer.Listeners[at]
		if at = slices.IndexFunc(balancer.Pools, func(pool model.Pool) bool { return pool.ID == listener.PoolID }); at < 0 {
			return balancer, listener, nil
		}
		return balancer, listener, &balancer.Pools[at]
	}
	return nil, nil, nil
}

// isBalancer reports whether the packet is for this load balancer. Where another host steered it, the address may be several
// tenants', so the current port must also be a member.
func (w *walk) isBalancer(balancer *model.LoadBalancer, address netip.Addr) bool {
	names := func(owner inspect.Owner) bool {
		return cmp.Or(owner.For, &owner.Object).ID == balancer.ID && owner.Role != inspect.RoleMember
	}
	if w.target.Role != "" {
		return names(w.target)
	}
	if w.isAtProxy() && w.entering {
		return w.port.DeviceID == balancer.ID
	}
	return slices.ContainsFunc(w.Where(address), names) && slices.ContainsFunc(balancer.Pools, func(pool model.Pool) bool {
		return slices.ContainsFunc(pool.Members, w.isAtPort)
	})
}

func (w *walk) isAtPort(member model.Member) bool {
	return w.port != nil && w.port.FixedIPs.Has(member.Address)
}

func (w *walk) memberAtPort() *model.Member {
	if _, _, pool := w.service(); pool != nil {
		if at := slices.IndexFunc(pool.Members, w.isAtPort); at >= 0 {
			return &pool.Members[at]
		}
	}
	return nil
}

func (w *walk) missingListener() string {
	balancer, listener, _ := w.service()
	if balancer == nil {
		return ""
	}
	whole := w.Object(balancer.Number, inspect.KindBalancer)
	if !balancer.AdminStateUp {
		return whole.String() + " is disabled"
	} else if listener != nil && !listener.AdminStateUp {
		return w.Object(listener.Number, inspect.KindListener).String() + " is disabled"
	}
	var others []string
	for _, other := range balancer.Listeners {
		others = append(others, fmt.Sprintf("%s/%d", inspect.ProtocolName(other.IPProtocol), other.Port))
	}
	return fmt.Sprintf("%s does not listen on %s/%d; it has %s", whole, w.result.Protocol, w.result.Final.DestinationPort, cmp.Or(strings.Join(others, ", "), "no listener"))
}

func (w *walk) missingMembers() (cause, remedy string) {
	balancer, listener, pool := w.service()
	if listener == nil {
		return "", ""
	}
	object := w.Object(listener.Number, inspect.KindListener)
	switch {
	case listener.Frontend != nil:
		return w.missingProxy(balancer)
	case pool == nil:
		return object.String() + " has no default pool", fmt.Sprintf("Give it one with `openstack loadbalancer pool create --listener %s`.", listener.ID)
	case !pool.AdminStateUp:
		return "the pool of " + object.String() + " is disabled", fmt.Sprintf("Enable it with `openstack loadbalancer pool set --enable %s`.", pool.ID)
	case len(pool.Members) == 0:
		return "the pool of " + object.String() + " is empty",
			fmt.Sprintf("Add a member with `openstack loadbalancer member create --address ADDRESS --protocol-port PORT %s`.", pool.ID)
	}
	const mostListed = 8
	var states []string
	for _, member := range pool.Members[:min(len(pool.Members), mostListed)] {
		states = append(states, fmt.Sprintf("%s %s", netip.AddrPortFrom(member.Address, member.Port), w.memberState(balancer, pool, member)))
	}
	if more := len(pool.Members) - mostListed; more > 0 {
		states = append(states, fmt.Sprintf("and %d more", more))
	}
	return fmt.Sprintf("no member of %s takes connections: %s", object, strings.Join(states, "; ")),
		fmt.Sprintf("Start or enable the members; `openstack loadbalancer status show %s` follows them.", balancer.ID)
}

func (w *walk) memberState(balancer *model.LoadBalancer, pool *model.Pool, member model.Member) string {
	owner, _ := w.OwnerOn(w.Networks.Get(nil, member.NetworkID), member.Address)
	switch {
	case !member.AdminStateUp:
		return "is disabled"
	case member.Weight == 0:
		return "has weight 0"
	case w.IsAstray(balancer, member):
		return inspect.Astray
	case owner.Problem != "":
		return "is down, since " + owner.Problem
	case pool.Monitor != nil && (member.Health == model.StatusError || owner.Port != nil):
		return "fails its " + pool.Monitor.Type + " health check"
	default:
		return "is down"
	}
}

func (w *walk) snatShortage() string {
	if w.port == nil || w.entering {
		return ""
	}
	holdings, _ := w.Pins.Holdings().All() // without them, it says that there are none
	ports := 0
	for key, holding := range holdings {
		if key.Port == w.port.Number {
			ports += model.SliceSet(holding.Slices.Words).Len() * model.SliceSize
		}
	}
	if ports == 0 {
		return fmt.Sprintf("%s has no public port of the router's to give to %s", w.Self, inspect.PortObject(w.port))
	}
	ends := w.result.Final
	return fmt.Sprintf("the %d public ports that %s holds are in use towards %s, and it can get no more",
		ports, inspect.PortObject(w.port), inspect.FormatEnd(ends.Destination, ends.DestinationPort))
}

func (w *walk) missingForwarding() (cause, remedy string) {
	if w.target.Role != inspect.RoleFloating {
		return "", ""
	}
	return fmt.Sprintf("%s has no port forwarding for %s/%d", w.target.Object, w.result.Protocol, w.result.Final.DestinationPort),
		fmt.Sprintf("See what it has with `openstack floating ip port forwarding list %s`.", w.target.Object.ID)
}
