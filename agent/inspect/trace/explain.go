package trace

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"neutrino/agent/inspect"
	"neutrino/control/model"
	"neutrino/loader"
)

// explain ends the journey with a drop, as exactly as the notes and the directory allow.
func (j *journey) explain(reason string, passage loader.Passage) {
	var answer inspect.Frame
	if frame := j.ReadFrame(passage.Frame); passage.Sent && frame.Destination == j.result.Final.Source {
		answer = frame
		j.result.Answer = fmt.Sprintf("%s %s from %s", answer.Protocol, answer.Detail, answer.Source)
	}
	var cause, remedy string
	switch reason {
	case "ingress_denied":
		cause, remedy = j.missingRule(model.Ingress)
	case "egress_denied":
		cause, remedy = j.missingRule(model.Egress)
	case "firewall_denied", "firewall_rejected":
		cause = j.firewall()
	case "spoofed_source":
		cause, remedy = j.spoofing()
	case "no_route":
		cause, remedy = j.missingRoute()
	case "no_gateway":
		cause = fmt.Sprintf("%s has no link to the physical network, and %s has no gateway host with one", j.Self, j.Object(j.table, inspect.KindRouter))
	case "no_neighbor":
		if cause = fmt.Sprintf("nothing has answered for %s", j.sought); j.target.Problem != "" {
			cause += ": " + j.target.Problem
		}
	case "no_listener":
		cause = j.missingListener()
	case "no_member":
		cause, remedy = j.missingMembers()
	case "snat_exhausted":
		cause = j.snatLease()
	case "too_big":
		if answer.MTU != 0 {
			cause = fmt.Sprintf("the packet is too big for the way ahead, which has an MTU of %d", answer.MTU)
		}
	}
	j.drop(reason, cause, remedy)
}

func (j *journey) missingRule(direction model.Direction) (cause, remedy string) {
	if j.port == nil {
		return "", ""
	}
	port, ends := inspect.PortObject(j.port), j.result.Final
	if len(j.port.SecurityGroupIDs) == 0 {
		return port.String() + " is in no security group, so nothing is allowed", fmt.Sprintf("Give it one with `openstack port set --security-group GROUP %s`.", port.ID)
	} else if j.entering != (direction == model.Ingress) {
		return fmt.Sprintf("the packet answers a flow that no %s rule of %s allows any more", direction, port), ""
	}
	remote, towards := ends.Destination, "to"
	if direction == model.Ingress {
		remote, towards = ends.Source, "from"
		// A member's groups judge its own port, not the listener's.
		if member := j.memberAtPort(); member != nil {
			ends.DestinationPort = member.Port
		}
	}
	traffic, flags := j.result.Protocol, "--protocol "+j.result.Protocol
	if ends.DestinationPort != 0 {
		traffic, flags = fmt.Sprint(traffic, " port ", ends.DestinationPort), fmt.Sprint(flags, " --dst-port ", ends.DestinationPort)
	}
	if remote.Is6() {
		flags += " --ethertype IPv6"
	}
	return fmt.Sprintf("no %s rule of the security groups of %s allows %s %s %s", direction, port, traffic, towards, remote),
		fmt.Sprintf("Allow it with `openstack security group rule create --%s %s --remote-ip %s %s`.",
			direction, flags, netip.PrefixFrom(remote, remote.BitLen()), j.port.SecurityGroupIDs[0])
}

func (j *journey) firewall() string {
	group := j.Object(j.rules.Object, inspect.KindFirewall)
	if group.Kind != inspect.KindFirewall {
		return ""
	}
	for _, router := range j.Objects().Routers {
		if slices.ContainsFunc(router.Firewalls, func(f model.FirewallGroup) bool { return f.ID == group.ID && !f.AdminStateUp }) {
			return group.String() + " is disabled, and so passes nothing"
		}
	}
	if j.rules.Rule == 0 {
		return fmt.Sprintf("no rule of the %s policy of %s matches, and what matches none is denied", directionOf(j.rules), group)
	}
	rule := j.Object(j.rules.Rule, inspect.KindFirewallRule)
	return fmt.Sprintf("rule %s of the %s policy of %s says: %s", rule.ID, directionOf(j.rules), group, rule.Label())
}

func (j *journey) spoofing() (cause, remedy string) {
	source := j.result.Final.Source
	if j.port == nil || j.entering {
		return fmt.Sprintf("%s is an address from behind the router, so it cannot come from outside", source), "Trace with another --source."
	}
	port := inspect.PortObject(j.port)
	if _, owns := loader.Find(j.Pins, j.Pins.Sources, loader.NewSourceKey(j.port.Number, sourceMAC(j.port, source), netip.PrefixFrom(source, source.BitLen()))); owns || !j.port.PortSecurity {
		return fmt.Sprintf("the router's way back to %s does not lead to the network of %s", source, port), "Add a route to it with `openstack router set --route`."
	}
	return fmt.Sprintf("%s is neither a fixed nor an allowed address of %s", source, port),
		fmt.Sprintf("Correct the workload's address, or allow it with `openstack port set --allowed-address ip-address=%s %s`.", source, port.ID)
}

func (j *journey) missingRoute() (cause, remedy string) {
	if j.table == 0 {
		return "", ""
	}
	table := j.Object(j.table, inspect.KindRouter)
	cause = fmt.Sprintf("%s has no route to %s", table, j.result.Final.Destination)
	if router := j.Routers.Get(nil, table.ID); router != nil && router.Gateway == nil {
		return cause + ", and no external gateway",
			fmt.Sprintf("Attach the destination's subnet or, for the world outside, run `openstack router set --external-gateway NETWORK %s`.", router.ID)
	}
	return cause, ""
}

// service finds what the packet's destination asks for, as far as it exists.
func (j *journey) service() (*model.LoadBalancer, *model.Listener, *model.Pool) {
	ends := j.result.Final
	for _, balancer := range j.Objects().Balancers {
		if !j.isBalancer(balancer, ends.Destination) {
			continue
		}
		at := slices.IndexFunc(balancer.Listeners, func(l model.Listener) bool {
			return l.Port == ends.DestinationPort && inspect.ProtocolName(l.IPProtocol) == j.result.Protocol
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

// isBalancer goes by the target where this host steered the packet, and otherwise by the address and the port's being a member.
func (j *journey) isBalancer(balancer *model.LoadBalancer, address netip.Addr) bool {
	names := func(holder inspect.Holder) bool {
		return cmp.Or(holder.For, &holder.Object).ID == balancer.ID && holder.Role != inspect.RoleMember
	}
	if j.target.Role != "" {
		return names(j.target)
	}
	return slices.ContainsFunc(j.Where(address), names) && slices.ContainsFunc(balancer.Pools, func(pool model.Pool) bool {
		return slices.ContainsFunc(pool.Members, j.isAtPort)
	})
}

func (j *journey) isAtPort(member model.Member) bool {
	return j.port != nil && slices.ContainsFunc(j.port.FixedIPs, func(fixed model.FixedIP) bool { return fixed.Address == member.Address })
}

func (j *journey) memberAtPort() *model.Member {
	if _, _, pool := j.service(); pool != nil {
		if at := slices.IndexFunc(pool.Members, j.isAtPort); at >= 0 {
			return &pool.Members[at]
		}
	}
	return nil
}

func (j *journey) missingListener() string {
	balancer, listener, _ := j.service()
	if balancer == nil {
		return ""
	}
	whole := j.Object(balancer.Number, inspect.KindBalancer)
	if !balancer.AdminStateUp {
		return whole.String() + " is disabled"
	} else if listener != nil && !listener.AdminStateUp {
		return j.Object(listener.Number, inspect.KindListener).String() + " is disabled"
	}
	var others []string
	for _, other := range balancer.Listeners {
		others = append(others, fmt.Sprintf("%s/%d", inspect.ProtocolName(other.IPProtocol), other.Port))
	}
	return fmt.Sprintf("%s does not listen on %s/%d; it has %s", whole, j.result.Protocol, j.result.Final.DestinationPort, cmp.Or(strings.Join(others, ", "), "no listener"))
}

func (j *journey) missingMembers() (cause, remedy string) {
	balancer, listener, pool := j.service()
	if listener == nil {
		return "", ""
	}
	object := j.Object(listener.Number, inspect.KindListener)
	switch {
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
		states = append(states, fmt.Sprintf("%s %s", netip.AddrPortFrom(member.Address, member.Port), j.memberState(pool, member)))
	}
	if more := len(pool.Members) - mostListed; more > 0 {
		states = append(states, fmt.Sprintf("and %d more", more))
	}
	return fmt.Sprintf("no member of %s takes connections: %s", object, strings.Join(states, "; ")),
		fmt.Sprintf("Start or enable the members; `openstack loadbalancer status show %s` follows them.", balancer.ID)
}

func (j *journey) memberState(pool *model.Pool, member model.Member) string {
	holder, _ := j.HolderOn(j.Networks.Get(nil, member.NetworkID), member.Address)
	switch {
	case !member.AdminStateUp:
		return "is disabled"
	case member.Weight == 0:
		return "has weight 0"
	case holder.Problem != "":
		return "is down, since " + holder.Problem
	case pool.Monitor != nil && (member.Health == model.StatusError || holder.Port != nil):
		return "fails its " + pool.Monitor.Type + " health check"
	default:
		return "is down"
	}
}

func (j *journey) snatLease() string {
	if j.port == nil || j.entering {
		return ""
	}
	ports := 0
	for _, lease := range j.port.SNAT {
		ports += len(lease.Blocks) * model.SNATBlockSize
	}
	if ports == 0 {
		return fmt.Sprintf("the server has lent %s no SNAT source ports", inspect.PortObject(j.port))
	}
	ends := j.result.Final
	return fmt.Sprintf("all %d SNAT source ports that are lent to %s are in use towards %s", ports, inspect.PortObject(j.port), inspect.FormatEnd(ends.Destination, ends.DestinationPort))
}
