// Package move follows a running workload from one host to another.
//
// A device that appears for another host's port is prepared, and stays shut. At its first frame this host
// claims the port. The old host makes sure that its own device is silent, shuts it, and answers with the port's
// connections. Only then does this host open it. Both go by the new binding at once, and the server hears of it afterwards.
package move

import (
	"context"
	"sync"
	"time"

	"neutrino/agent/connsync"
	"neutrino/agent/hostnet"
	"neutrino/agent/manager"
	"neutrino/agent/state"
	"neutrino/agent/tables"
	"neutrino/control/model"
	"neutrino/control/rpc"
	"neutrino/loader"
)

// Dataplane is the programs, as loader.Dataplane has them.
type Dataplane interface {
	FlowsOf(port uint32) ([]loader.StoredFlow, error)
	EndFlows(flows []loader.StoredFlow) error
	AdoptPortFlows(port uint32, packed []byte) (int, error)
}

// Edges is what a Mover touches beside its Env. A simulated host has none, and neither claims a port nor packs one.
type Edges struct {
	Dataplane Dataplane
	// Moving is conntrack.Sweeper's, and Claim is connsync.Exchange's.
	Moving func(port uint32)
	Claim  func(ctx context.Context, host model.Host, claim connsync.Claim) (connsync.Parcel, error)
	// HasCarrier is cheap enough for each tick, but can be a second behind. Link is neither.
	HasCarrier func(ifindex int) bool
	Link       func(ifindex int) (hostnet.Link, error)
}

// Mover belongs to the loop's goroutine, but for Yield.
type Mover struct {
	env   manager.Env
	edges *Edges
	notes *Notes
	// ports are those that have a part in a move, and due those to be looked at.
	ports map[string]*moving
	due   map[string]bool
	// begun is set by the first flush, before which this host asks nothing of another.
	begun bool

	claims sync.WaitGroup
	ctx    context.Context //nolint:containedctx // It ends the claims, which outlast the calls that start them.
	stop   context.CancelFunc
}

// moving is one port's move, in either direction. Right after a handover it can be both.
type moving struct {
	arrival
	departure
}

// New starts from an earlier agent's notes.
func New(env manager.Env, edges *Edges, notes *Notes) *Mover {
	m := &Mover{env: env, edges: edges, notes: notes, ports: map[string]*moving{}, due: map[string]bool{}}
	m.ctx, m.stop = context.WithCancel(context.Background())
	return m
}

// Close ends the claims that are under way.
func (m *Mover) Close() {
	m.stop()
	m.claims.Wait()
}

// Amend must follow each update of the replica. A port that the server still shows as it was before a handover is put where it is.
func (m *Mover) Amend(updated map[rpc.Ref]any) {
	for id, note := range m.notes.byPort {
		object, found := updated[rpc.Ref{Kind: rpc.KindPort, ID: id}]
		if port, _ := object.(*model.Port); found && note.To != "" && !m.apply(port, note) {
			note.handover = handover{}
			m.keep(id, note)
			m.due[id] = true
		}
	}
}

// apply reports whether the server has yet to hear of the handover.
func (m *Mover) apply(port *model.Port, note note) bool {
	if port == nil || port.Pinned || port.Host != note.From || port.Moves != note.Moves {
		return false
	}
	moved := *port
	moved.Host, moved.Origin, moved.Destination, moved.Moves = note.To, note.From, "", note.Moves+1
	m.env.Replica.Ports.Set(port.ID, &moved)
	return true
}

func (m *Mover) keep(id string, note note) bool {
	err := m.notes.set(id, note)
	if err != nil {
		m.env.Log.Error("cannot note a port's move", "port", id, "error", err)
	}
	return err == nil
}

// Touch hears of a change in the replica.
func (m *Mover) Touch(changed state.Ref) {
	if changed.Kind != rpc.KindPort && changed.Kind != state.KindDevice && changed.Kind != state.KindPlug {
		return
	}
	replica := m.env.Replica
	port := replica.Ports.Get(nil, changed.ID)
	_, noted := m.notes.byPort[changed.ID]
	if noted || m.ports[changed.ID] != nil || port != nil && m.concerns(port) {
		m.due[changed.ID] = true
	}
}

func (m *Mover) concerns(port *model.Port) bool {
	replica := m.env.Replica
	return port.Involves(replica.Self) && port.Destination+port.Origin != "" || m.isElsewhere(port) && replica.Devices.Get(nil, port.ID) != nil
}

func (m *Mover) isElsewhere(port *model.Port) bool {
	return port.Host != "" && port.Host != m.env.Replica.Self
}

// Review acts on the changes. It must precede the flush that they cause, and may be called only once the devices are known.
func (m *Mover) Review(now time.Time) {
	for id := range m.due {
		delete(m.due, id)
		m.review(id, now)
	}
}

func (m *Mover) review(id string, now time.Time) {
	replica := m.env.Replica
	if port := replica.Ports.Get(nil, id); port == nil || !m.concerns(port) {
		delete(m.ports, id)
		replica.Arrivals.Set(id, nil)
		m.keep(id, note{})
		return
	}
	if m.ports[id] == nil {
		m.ports[id] = &moving{}
	}
	m.reviewDeparture(replica.Ports.Get(nil, id), &m.ports[id].departure)
	m.reviewArrival(replica.Ports.Get(nil, id), &m.ports[id].arrival, now)
}

// Flushed does what had to wait for the maps, and reports whether a Review is due.
func (m *Mover) Flushed() bool {
	m.begun = true
	for id, move := range m.ports {
		if port := m.env.Replica.Ports.Get(nil, id); port != nil {
			m.packIfShut(port, &move.departure)
			m.openIfWritten(port, &move.arrival)
		}
	}
	return len(m.due) > 0
}

// Tick is for the repeats and the timeouts.
func (m *Mover) Tick() {
	for id := range m.ports {
		m.due[id] = true
	}
	for id := range m.notes.byPort {
		m.due[id] = true
	}
}

// entryOf returns what the programs have for the port's device, and whether that is this port at all.
func (m *Mover) entryOf(port *model.Port) (entry loader.Port, found bool) {
	if device := m.env.Replica.Devices.Get(nil, port.ID); device != nil {
		entry = loader.Read[loader.Port](m.env.Tables, tables.Ports.Name, device.Ifindex)
	}
	return entry, entry.Number == port.Number
}

// isOpen reports whether the programs let the port's device send.
func (m *Mover) isOpen(port *model.Port) bool {
	entry, found := m.entryOf(port)
	return found && entry.Gate != loader.GateShut
}
