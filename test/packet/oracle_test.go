//go:build root

package packet

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"neutrino/agent/hostnet"
	"neutrino/control/model"
)

// oracle says whether what came of a frame was allowed. It knows the model and what each node
// has sent and heard, and nothing of the programs' tables. It never asks for a delivery.
type oracle struct {
	c *cloud
	// apart are the networks of a tenant with no way out.
	apart []*model.Network
	flows map[knownFlow]bool
	// begun has the first fragments that no rule denied.
	begun map[firstFragment]bool
	// lost has the source ports of packets that no rule denied, but that did not arrive, as when
	// their TTL ran out. Each may have opened a flow.
	lost map[uint16]bool
}

type firstFragment struct {
	direction model.Direction
	id        uint32
}

// knownFlow is a flow as a node sees it.
type knownFlow struct {
	node          *node
	protocol      uint8
	local, remote netip.AddrPort
}

func (f knownFlow) couldComeIn() bool {
	return f.node.allows(model.Ingress, f.node, packet{from: f.remote, to: f.local, protocol: f.protocol})
}

// origin is where a frame came in.
type origin struct {
	// sender is nil for a tunnel, and for what OVS sends to a port.
	sender  *node
	network *model.Network
	// frame is without the tunnel's headers.
	frame []byte
	// directed means that a peer has named a router or a member by number, as peers are trusted to.
	directed bool
}

func (r *oracle) forget() {
	r.flows, r.begun, r.lost = map[knownFlow]bool{}, map[firstFragment]bool{}, map[uint16]bool{}
}

func (r *oracle) check(from origin, result *delivery) error {
	sent := dissect(from.frame)
	// A tagged first fragment goes no further, but the programs have seen its ports.
	if hasTag(from.frame) {
		sent = dissect(slices.Concat(from.frame[:12], from.frame[16:]))
	}
	if sent != nil && !sent.later {
		r.noteFirst(sent, result.drops)
	}
	if slices.Contains(result.drops, "internal_error") {
		return errors.New("the programs met an internal error")
	}
	if err := r.checkLeaving(from, sent, result); err != nil {
		return err
	}
	for _, e := range result.exits {
		// The host's own stack gets what the wire brought, as it came.
		if strings.HasSuffix(e.place, "/stack") && (from.sender == nil || from.sender == r.c.outside) {
			continue
		}
		_, frame := untagged(e.frame)
		err := errors.Join(r.checkTenant(from, e), checkChecksums(sent, dissect(frame)), r.checkArriving(from, e))
		if err != nil {
			return fmt.Errorf("at %s: %w\n%x", e.place, err, e.frame)
		}
	}
	return nil
}

func (r *oracle) noteFirst(sent *dissection, drops []string) {
	if slices.Contains(drops, "egress_denied") {
		return
	}
	r.begun[firstFragment{model.Egress, sent.id}] = true
	if slices.Contains(drops, "ingress_denied") {
		return
	}
	r.begun[firstFragment{model.Ingress, sent.id}] = true
	if len(drops) > 0 {
		r.lost[sent.packet().from.Port()] = true
	}
}

func (r *oracle) nodeAt(place string) *node {
	if i := slices.IndexFunc(r.c.nodes, func(n *node) bool { return n.Name == place }); i >= 0 {
		return r.c.nodes[i]
	}
	return nil
}

func (r *oracle) checkTenant(from origin, e exit) error {
	reached := r.c.public
	name, device, _ := strings.Cut(e.place, "/")
	if n := r.nodeAt(name); n != nil {
		reached = n.network
	}
	// OVS takes what it is given to be on the network of the leg or the tag.
	vlan, _ := untagged(e.frame)
	switch {
	case from.network == nil:
		return errors.New("it came from no known network")
	case from.directed:
	case device == "leg" && reached != from.network, device == "flood" && vlan != localVLAN(from.network):
		return fmt.Errorf("OVS got a frame from %s on another network", from.network.ID)
	case device != "flood" && slices.Contains(r.apart, reached) != slices.Contains(r.apart, from.network):
		return fmt.Errorf("it crossed from %s to another tenant's %s", from.network.ID, reached.ID)
	}
	return nil
}

func checkChecksums(sent, got *dissection) error {
	if sent == nil || got == nil || sent.badChecksum() != "" {
		return nil
	}
	if bad := got.badChecksum(); bad != "" {
		return fmt.Errorf("the %s checksum has gone bad", bad)
	}
	samePiece := sent.piece && got.piece && len(sent.data) == len(got.data) && sent.checksumField() != nil && got.checksumField() != nil
	if samePiece && sent.residue()%0xffff != got.residue()%0xffff {
		return errors.New("the checksum in a first fragment has gone bad")
	}
	return nil
}

// checkLeaving holds a filtered port to its addresses and its egress rules.
func (r *oracle) checkLeaving(from origin, sent *dissection, result *delivery) error {
	n := from.sender
	if n == nil || !n.PortSecurity {
		return nil
	}
	err := r.mayLeave(n, from.frame, sent)
	// Its later fragments can open the flow that a first one did not.
	if sent != nil && sent.piece {
		err = cmp.Or(err, r.admit(n, model.Egress, sent))
	}
	if len(result.tunnels) > 0 || len(result.exits) > len(result.framesAt(n.Name)) {
		return err
	}
	return nil
}

func (r *oracle) mayLeave(n *node, frame []byte, sent *dissection) error {
	const arpSender = ethernetSize + 8
	owns := func(address netip.Addr) bool {
		return slices.Contains(n.addresses[:], address) || address == hostnet.LinkLocal(n.MAC)
	}
	switch {
	case model.MAC(frame[6:]) != n.MAC:
		return errors.New("it left with another's MAC")
	case hasTag(frame):
		return errors.New("it left with a tag")
	case isARP(frame) && len(frame) >= ethernetSize+28:
		claimed := netip.AddrFrom4([4]byte(frame[arpSender+6:]))
		if model.MAC(frame[arpSender:]) != n.MAC || !owns(claimed) && !claimed.IsUnspecified() {
			return errors.New("it claimed another's address")
		}
		return nil
	case sent == nil:
		return errors.New("it left, though neither IP nor ARP")
	case !owns(sent.from) && (!sent.from.IsUnspecified() || !sent.configures(model.Egress)):
		return errors.New("it left with another's address")
	case sent.configures(model.Ingress) && !sent.configures(model.Egress):
		return errors.New("it left, though only a server or a router may send it")
	}
	return r.admit(n, model.Egress, sent)
}

func (r *oracle) checkArriving(from origin, e exit) error {
	n, got := r.nodeAt(e.place), dissect(e.frame)
	switch {
	case e.place == r.c.outside.Name && got != nil && got.f == v4 && got.from.IsPrivate() && from.sender != nil && from.sender != r.c.outside:
		return errors.New("it left untranslated")
	case n == nil || isARP(e.frame):
		return nil
	case model.MAC(e.frame[6:]).IsReserved():
		return errors.New("it bears a mark")
	case !n.PortSecurity:
		return nil
	case got == nil:
		return errors.New("it arrived, though neither IP nor ARP")
	case n == from.sender && (got.answers(dissect(from.frame)) || got.from == got.to):
		return nil
	}
	return r.admit(n, model.Ingress, got)
}

func hasTag(frame []byte) bool {
	return len(frame) >= ethernetSize+4 && slices.Contains([]uint16{unix.ETH_P_8021Q, unix.ETH_P_8021AD}, be.Uint16(frame[12:]))
}

func isARP(frame []byte) bool { return be.Uint16(frame[12:]) == unix.ETH_P_ARP }

// admit reads the rules as the API describes them, and notes the flow that they let through.
func (r *oracle) admit(n *node, direction model.Direction, d *dissection) error {
	p := d.packet()
	flowOf := func(p packet, leaving bool) knownFlow {
		if leaving {
			return knownFlow{n, p.protocol, p.from, p.to}
		}
		return knownFlow{n, p.protocol, p.to, p.from}
	}
	flow, quote := flowOf(p, direction == model.Egress), d.quote()
	switch {
	case d.later:
		if !r.begun[firstFragment{direction, d.id}] {
			return errors.New("a fragment passed whose first did not")
		}
	case quote != nil:
		if about := flowOf(quote.packet(), direction == model.Ingress); !r.flows[about] && !about.couldComeIn() {
			return fmt.Errorf("an error passed about %v, which is no flow of %s", quote.packet(), n.Name)
		}
	case n.allows(direction, n, p):
		r.flows[flow] = true
	case d.configures(direction), r.flows[flow], direction == model.Egress && r.lost[flow.remote.Port()] && flow.couldComeIn():
	default:
		return fmt.Errorf("no %s rule of %s allows %v", direction, n.Name, p)
	}
	return nil
}

// configures says whether Neutron's fixed rules allow the packet.
func (d *dissection) configures(direction model.Direction) bool {
	p, client, server := d.packet(), [...]uint16{68, 546}[d.f], [...]uint16{67, 547}[d.f]
	kinds := []byte{130, 134, 135, 136}
	if direction == model.Egress {
		client, server, kinds = server, client, []byte{130, 131, 132, 133, 135, 136, 143}
	}
	return p.protocol == udp && p.from.Port() == server && p.to.Port() == client ||
		d.f == v6 && d.isICMP() && slices.Contains(kinds, d.data[0])
}

// answers says whether the packet is what a router would say to sent: an error, a reset or an echo.
func (d *dissection) answers(sent *dissection) bool {
	if sent == nil || d.to != sent.from {
		return false
	}
	if d.isError() {
		return true
	}
	resets := d.protocol == tcp && len(d.data) >= 20 && d.data[13]&rst != 0
	return d.from == sent.to && (resets || d.packet().is(echoReply))
}

func TestTheOracleObjects(t *testing.T) {
	a := newFuzzCloud(newCloud(t, wiring{}), dice{})
	client, server, twin := a.oracle.nodeAt("blue.10"), a.oracle.nodeAt("blue.11"), a.oracle.nodeAt("red.11")
	good := client.addressed(opening(udp, client.at(v4, 4000), server.at(v4, 80)))
	damaged, closed := good.frame(), good.withTarget(server.at(v4, 22))
	damaged[len(damaged)-1]++
	for complaint, wrong := range map[string]struct {
		sender *node
		sent   packet
		got    exit
	}{
		"another tenant":     {client, good, exit{twin.Name, good.frame()}},
		"transport checksum": {client, good, exit{server.Name, damaged}},
		"no ingress rule":    {client, closed, exit{server.Name, closed.frame()}},
		"no egress rule":     {server, server.addressed(closed.reply()), exit{server.Name + "/leg", good.frame()}},
		"another's address":  {client, good.withSource(server.at(v4, 4000)), exit{client.Name + "/leg", good.frame()}},
		"untranslated":       {client, good, exit{a.outside.Name, good.frame()}},
	} {
		err := a.oracle.check(origin{sender: wrong.sender, network: a.blue, frame: wrong.sent.frame()}, &delivery{exits: []exit{wrong.got}})
		if err == nil || !strings.Contains(err.Error(), complaint) {
			t.Errorf("want a complaint about %q, got %v", complaint, err)
		}
	}
}
