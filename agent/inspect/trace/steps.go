package trace

import (
	"cmp"
	"net/netip"

	"neutrino/agent/inspect"
	"neutrino/control/model"
	"neutrino/loader"
)

func (w *walk) addStep(arrival loader.Arrival, event loader.TraceEvent) {
	switch event.Kind {
	case loader.TraceFromPort:
		port := w.enterPort(event, false)
		w.step("from", "%s on %s, by %s", port, inspect.NetworkObject(w.network), w.Device(int(arrival.Ifindex)))
	case loader.TraceToPort:
		port := w.enterPort(event, true)
		w.step("to", "%s on %s", port, inspect.NetworkObject(w.network))
	case loader.TraceFromWire:
		w.network = w.Network(event.VNI)
		w.step("from", "outside, on %s, by %s", inspect.NetworkObject(w.network), w.Device(int(arrival.Ifindex)))
		w.scopeStep(w.network, w.result.Final.Destination)
	case loader.TraceFromTunnel:
		w.network = w.Network(event.VNI)
		peer := inspect.Object{Kind: inspect.KindHost, Name: event.Address.String()}
		if host := w.HostWhere(func(host *model.Host) bool { return host.TunnelIP == event.Address }); host != nil {
			peer.Name = host.Name
		}
		w.step("tunnel", "from %s, on %s, by %s", peer, inspect.NetworkObject(w.network), w.Device(int(arrival.Ifindex)))
	case loader.TraceFlowFound:
		w.openFlow = true
		w.flowStep("it has a flow already", event)
	case loader.TraceFlowOpened:
		if w.port != nil && !w.port.PortSecurity {
			w.step("policy", "%s has no port security", inspect.PortObject(w.port))
		}
		w.flowStep("it opens a new flow", event)
	case loader.TraceStateless:
		w.stateless = true
		w.step("policy", "the security groups of %s are stateless, so they judge this packet by itself", inspect.PortObject(w.port))
	case loader.TraceNoFlow:
		w.step("flow", "it needs no flow")
	case loader.TraceLimit:
		w.limitStep(event)
	case loader.TraceMark:
		w.qosStep(event.Object, "gives it DSCP %d", event.Outcome)
	case loader.TraceDetour:
		w.qosStep(event.Object, "has its limits kept by %s, so the packet goes there first", w.hostNumbered(event.Place.Host))
	case loader.TraceRules:
		w.rulesStep(event)
	case loader.TracePeer:
		w.peerStep(event)
	case loader.TraceRoute:
		w.routeStep(event)
	case loader.TraceAddress:
		w.addressStep(event)
	case loader.TraceForwarding:
		w.forwardingStep(event)
	case loader.TraceMember:
		w.memberStep(event)
	case loader.TraceRewrite:
		w.result.Final = inspect.NewEnds(w.result.Protocol, event.Source, event.Destination)
		w.step("translate", "it becomes %s", w.result.Final)
	}
}

func (w *walk) enterPort(event loader.TraceEvent, entering bool) inspect.Object {
	object := w.Object(event.Object, inspect.KindPort)
	w.port, w.entering, w.openFlow, w.stateless = w.Ports.Get(nil, object.ID), entering, false, false
	if w.port != nil {
		w.network = w.Networks.Get(nil, w.port.NetworkID)
	}
	return object
}

func (w *walk) flowStep(text string, event loader.TraceEvent) {
	switch loader.Translation(event.Outcome) {
	case loader.TranslationFloating:
		w.step("flow", text+", translated for %s", w.Object(event.Object, inspect.KindFloatingIP))
	case loader.TranslationSNAT:
		w.step("flow", "%s, with SNAT", text)
		if !w.openFlow {
			w.assume("SNAT picks this source port; a socket that has none yet may get any that is free")
		}
	case loader.TranslationForwarding:
		w.step("flow", text+", translated for %s", w.Object(event.Object, inspect.KindForwarding))
	case loader.TranslationVIP:
		w.step("flow", text+", for %s and %s", w.Object(event.Object, inspect.KindListener), w.Object(event.Member, inspect.KindMember))
	case loader.TranslationRelay:
		w.step("flow", text+", for %s, relayed to %s", w.Object(event.Object, inspect.KindListener), w.Object(event.Member, inspect.KindMember))
	case loader.TranslationRemap:
		w.step("flow", "%s, with another remote port, since a translated flow has this one", text)
	default:
		w.step("flow", "%s", text)
	}
}

func directionOf(event loader.TraceEvent) model.Direction {
	if event.Direction == loader.DirectionIngress {
		return model.Ingress
	}
	return model.Egress
}

func (w *walk) rulesStep(event loader.TraceEvent) {
	w.rules = event
	group := w.Object(event.Object, inspect.KindGroup)
	if event.Rule == 0 {
		w.step("policy", "%s has no %s rule that matches", group, directionOf(event))
		return
	}
	verb := map[loader.Action]string{loader.ActionAllow: "allows", loader.ActionDeny: "denies", loader.ActionReject: "rejects"}[loader.Action(event.Outcome)]
	rule := w.Rule(event.Object, directionOf(event), event.Rule)
	w.step("policy", "%s %s it by %s rule %s: %s", group, verb, directionOf(event), cmp.Or(rule.ID, "(unknown)"), rule.Name)
	last := &w.result.Steps[len(w.result.Steps)-1]
	last.Objects = append(last.Objects, rule)
}

// peerStep comes between two evaluations of the same groups.
func (w *walk) peerStep(event loader.TraceEvent) {
	const covered = "%s is within an address pair of a remote group's member, which counts only at that port. "
	network, mac := w.Network(event.Place.Vni), model.MAC(event.Place.Mac.Bytes)
	switch {
	case network == nil:
		w.step("policy", covered+"No route leads to it", event.Address)
	case mac == model.MAC{}:
		w.step("policy", covered+"It is somewhere on %s", event.Address, inspect.NetworkObject(network))
		w.unplaced = network
		w.setTarget(network, event.Address)
	default:
		w.step("policy", covered+"It is at %s on %s", event.Address, mac, inspect.NetworkObject(network))
	}
}

func (w *walk) routeStep(event loader.TraceEvent) {
	w.table = event.Object
	table, network, destination := w.Object(event.Object, inspect.KindRouter), w.Network(event.VNI), w.result.Final.Destination
	kind := loader.RouteKind(event.Outcome)
	// On a routed network, a next hop counts only if it is one of ours.
	if w.fabric = nil; w.IsRouted(network) && (kind == loader.RouteVia || kind == loader.RouteConnected) {
		hop := map[loader.RouteKind]netip.Addr{loader.RouteVia: event.Address, loader.RouteConnected: destination}[kind]
		if _, ours := w.OwnerOn(network, hop); !ours {
			w.fabric = network
			w.step("route", "%s sends it out on %s, which is routed", table, inspect.NetworkObject(network))
			return
		}
	}
	switch kind {
	case loader.RouteLocal:
		w.step("route", "%s has the address itself", table)
	case loader.RouteConnected:
		w.step("route", "%s reaches it directly, on %s", table, inspect.NetworkObject(network))
		w.setTarget(network, destination)
	case loader.RouteVia:
		w.step("route", "%s sends it to %s on %s", table, event.Address, inspect.NetworkObject(network))
		w.setTarget(network, event.Address)
	default:
		w.step("route", "%s has no route to it", table)
	}
}

func (w *walk) setTarget(network *model.Network, address netip.Addr) {
	w.target, _ = w.OwnerOn(network, address)
	w.neighbor = address
}

func (w *walk) addressStep(event loader.TraceEvent) {
	w.setTarget(w.Network(event.VNI), event.Address)
	owner := w.target
	switch {
	case owner.Role == "":
		w.step("address", "%s is in the tables, but the directory lacks it", event.Address)
	case owner.For != nil:
		w.neighbor = owner.Inside
		w.step("address", "%s stands for %s of %s", owner.Object, owner.Inside, *owner.For)
	case owner.Holder != nil:
		w.step("address", "%s is shared, and was last announced by %s, on %s", event.Address, *owner.Holder, owner.Host)
	case owner.Host != "":
		w.step("address", "%s belongs to %s, on %s", event.Address, owner.Object, owner.Host)
	default:
		w.step("address", "%s belongs to %s", event.Address, owner.Object)
	}
}

func (w *walk) forwardingStep(event loader.TraceEvent) {
	forwarding := w.Object(event.Object, inspect.KindForwarding)
	for _, owner := range w.Where(w.neighbor) {
		if owner.Object == forwarding {
			w.target, w.neighbor = owner, owner.Inside
			w.step("address", "%s leads to port %s at %s of %s", forwarding, owner.InsidePorts, owner.Inside, *owner.For)
		}
	}
}

func (w *walk) memberStep(event loader.TraceEvent) {
	listener, member := w.Object(event.Object, inspect.KindListener), w.Object(event.Member, inspect.KindMember)
	defer w.proxyStep(member)
	if event.Outcome != 0 {
		w.step("member", "%s remembers %s for this client", listener, member)
		return
	}
	if w.asked {
		w.step("member", "no edge before this one had an entry for the connection")
	}
	w.step("member", "%s picks %s", listener, member)
	// Edges that cannot take turns agree on a hash.
	_, _, pool := w.service()
	byHash := w.asked || pool != nil && pool.Algorithm == model.RoundRobin && w.result.Protocol != "tcp" && len(w.target.Routes) > 1 && w.port == nil
	if pool != nil && pool.Backend == nil && !byHash && pool.Algorithm != model.SourceIP && pool.Algorithm != model.SourceIPPort {
		w.assume("no other connection comes first, since %s picks by turn", pool.Algorithm)
	}
}
