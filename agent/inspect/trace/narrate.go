package trace

import (
	"cmp"
	"net/netip"

	"neutrino/agent/inspect"
	"neutrino/control/model"
	"neutrino/loader"
)

// narrate turns a note into a step.
func (j *journey) narrate(arrival loader.Arrival, note loader.Note) {
	switch note.Kind {
	case loader.NoteFromPort:
		port := j.enterPort(note, false)
		j.step("from", "%s on %s, by %s", port, inspect.NetworkObject(j.network), j.Device(int(arrival.Ifindex)))
	case loader.NoteToPort:
		port := j.enterPort(note, true)
		j.step("to", "%s on %s", port, inspect.NetworkObject(j.network))
	case loader.NoteFromWire:
		j.network = j.Network(note.VNI)
		j.step("from", "outside, on %s, by %s", inspect.NetworkObject(j.network), j.Device(int(arrival.Ifindex)))
	case loader.NoteFromTunnel:
		j.network = j.Network(note.VNI)
		peer := inspect.Object{Kind: inspect.KindHost, Name: note.Address.String()}
		if host := j.HostWhere(func(host *model.Host) bool { return host.TunnelIP == note.Address }); host != nil {
			peer.Name = host.Name
		}
		j.step("tunnel", "from %s, on %s, by %s", peer, inspect.NetworkObject(j.network), j.Device(int(arrival.Ifindex)))
	case loader.NoteFlowFound:
		j.openFlow = true
		j.narrateFlow("it has a flow already", note)
	case loader.NoteFlowOpened:
		if j.port != nil && !j.port.PortSecurity {
			j.step("policy", "%s has no port security", inspect.PortObject(j.port))
		}
		j.narrateFlow("it opens a new flow", note)
	case loader.NoteRules:
		j.narrateRules(note)
	case loader.NoteRoute:
		j.narrateRoute(note)
	case loader.NoteAddress:
		j.narrateAddress(note)
	case loader.NoteMember:
		j.narrateMember(note)
	case loader.NoteRewrite:
		j.result.Final = inspect.NewEnds(j.result.Protocol, note.Source, note.Destination)
		j.step("translate", "it becomes %s", j.result.Final)
	}
}

func (j *journey) enterPort(note loader.Note, entering bool) inspect.Object {
	object := j.Object(note.Object, inspect.KindPort)
	j.port, j.entering, j.openFlow = j.Ports.Get(nil, object.ID), entering, false
	if j.port != nil {
		j.network = j.Networks.Get(nil, j.port.NetworkID)
	}
	return object
}

func (j *journey) narrateFlow(news string, note loader.Note) {
	switch loader.Translation(note.Outcome) {
	case loader.TranslationFloating:
		j.step("flow", news+", translated for %s", j.Object(note.Object, inspect.KindFloatingIP))
	case loader.TranslationSNAT:
		j.step("flow", "%s, with SNAT", news)
		if !j.openFlow {
			j.assume("SNAT picks this source port; each new flow gets one at random")
		}
	case loader.TranslationVIP:
		j.step("flow", news+", for %s and %s", j.Object(note.Object, inspect.KindListener), j.Object(note.Member, inspect.KindMember))
	case loader.TranslationRelay:
		j.step("flow", news+", for %s, relayed to %s", j.Object(note.Object, inspect.KindListener), j.Object(note.Member, inspect.KindMember))
	case loader.TranslationRemap:
		j.step("flow", "%s, with another remote port, since a translated flow has this one", news)
	default:
		j.step("flow", "%s", news)
	}
}

func directionOf(note loader.Note) model.Direction {
	if note.Direction == loader.DirectionIngress {
		return model.Ingress
	}
	return model.Egress
}

func (j *journey) narrateRules(note loader.Note) {
	j.rules = note
	group := j.Object(note.Object, inspect.KindGroup)
	if note.Rule == 0 {
		j.step("policy", "%s has no %s rule that matches", group, directionOf(note))
		return
	}
	verb := map[loader.Action]string{loader.ActionAllow: "allows", loader.ActionDeny: "denies", loader.ActionReject: "rejects"}[loader.Action(note.Outcome)]
	rule := j.Object(note.Rule, inspect.KindGroupRule)
	j.step("policy", "%s %s it by %s rule %s: %s", group, verb, directionOf(note), cmp.Or(rule.ID, "(unknown)"), rule.Name)
	last := &j.result.Steps[len(j.result.Steps)-1]
	last.Objects = append(last.Objects, rule)
}

func (j *journey) narrateRoute(note loader.Note) {
	j.table = note.Object
	table, network, destination := j.Object(note.Object, inspect.KindRouter), j.Network(note.VNI), j.result.Final.Destination
	switch loader.RouteKind(note.Outcome) {
	case loader.RouteLocal:
		j.step("route", "%s has the address itself", table)
	case loader.RouteConnected:
		j.step("route", "%s reaches it directly, on %s", table, inspect.NetworkObject(network))
		j.seek(network, destination)
	case loader.RouteVia:
		j.step("route", "%s sends it to %s on %s", table, note.Address, inspect.NetworkObject(network))
		j.seek(network, note.Address)
	default:
		j.step("route", "%s has no route to it", table)
	}
}

func (j *journey) seek(network *model.Network, address netip.Addr) {
	j.target, _ = j.HolderOn(network, address)
	j.sought = address
}

func (j *journey) narrateAddress(note loader.Note) {
	j.seek(j.Network(note.VNI), note.Address)
	holder := j.target
	switch {
	case holder.Role == "":
		j.step("address", "%s is in the tables, but the directory lacks it", note.Address)
	case holder.For != nil:
		j.sought = holder.Inside
		j.step("address", "%s stands for %s of %s", holder.Object, holder.Inside, *holder.For)
	case holder.Host != "":
		j.step("address", "%s belongs to %s, on %s", note.Address, holder.Object, holder.Host)
	default:
		j.step("address", "%s belongs to %s", note.Address, holder.Object)
	}
}

func (j *journey) narrateMember(note loader.Note) {
	listener, member := j.Object(note.Object, inspect.KindListener), j.Object(note.Member, inspect.KindMember)
	if note.Outcome != 0 {
		j.step("member", "%s remembers %s for this client", listener, member)
		return
	}
	j.step("member", "%s picks %s", listener, member)
	if _, _, pool := j.service(); pool != nil && pool.Algorithm != model.SourceIP && pool.Algorithm != model.SourceIPPort {
		j.assume("no other connection comes first, since %s picks by turn", pool.Algorithm)
	}
}
