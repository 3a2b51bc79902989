package move

import (
	"context"
	"errors"
	"net/netip"
	"sync"
	"time"

	"neutrino/agent/connsync"
	"neutrino/agent/hostnet"
	"neutrino/agent/manager"
	"neutrino/agent/worker"
	"neutrino/control/model"
	"neutrino/control/rpc"
	"neutrino/loader"
)

// departure is the old host's part.
type departure struct {
	// parcel is for the move that gives the port this count of moves. It is kept, since an answer can be lost.
	moves  uint32
	parcel *packing
	// reported is set once the server's call is queued.
	reported bool
	// purgeAt is when this host's copies of the flows go, which can wait until the guest runs again.
	purgeAt time.Time
}

// packing is a parcel that may be read once done is closed.
type packing struct {
	connsync.Parcel
	flows []loader.StoredFlow
	read  bool
	done  chan struct{}
}

func (m *Mover) reviewDeparture(port *model.Port, d *departure) {
	replica := m.env.Replica
	vanished := port.Host == replica.Self && port.Destination != "" && replica.Plugs.Get(nil, port.ID) == nil
	// A host that died in a failed migration is still the destination, and must not get the port when its guest restarts here.
	if vanished && !port.Pinned && replica.LostHosts.Get(nil, port.Destination) == nil && m.letGo(port) {
		port = replica.Ports.Get(nil, port.ID)
	}
	switch {
	case port.Origin == replica.Self:
		m.depart(port, port.Moves, d)
	case vanished: // A tool has yet to activate the new binding.
		m.depart(port, port.Moves+1, d)
	default:
		*d = departure{}
	}
	if !d.purgeAt.IsZero() && time.Now().After(d.purgeAt) {
		d.purgeAt = time.Time{}
		m.purge(port)
	}
	if note := m.notes.byPort[port.ID]; note.From == replica.Self && !d.reported {
		d.reported = true
		report := rpc.Handover{ID: port.ID, To: note.To, Moves: note.Moves, SNAT: map[string]model.SliceSet{}}
		for _, id := range replica.Routers.IDs() {
			if held := model.SliceSet(m.env.Tables.SlicesOf(port.Number, replica.Routers.Get(nil, id).Number).Words); !held.IsZero() {
				report.SNAT[id] = held
			}
		}
		manager.Send(m.env, "handover "+port.ID, rpc.HandOverDevice, report)
	}
}

// letGo gives the port to its destination.
func (m *Mover) letGo(port *model.Port) bool {
	given := note{handover: handover{From: port.Host, To: port.Destination, Moves: port.Moves}}
	if !m.keep(port.ID, given) {
		return false
	}
	m.env.Log.Info("handing a port over", "port", port.ID, "to", port.Destination)
	return m.apply(port, given)
}

func (m *Mover) depart(port *model.Port, moves uint32, d *departure) {
	if m.edges != nil && (d.parcel == nil || d.moves != moves) {
		*d = departure{moves: moves, parcel: &packing{done: make(chan struct{})}}
	}
	if d.parcel != nil && d.parcel.Outcome != connsync.LetGo {
		m.edges.Moving(port.Number)
	}
}

// packIfShut goes by the kernel's map, so that no failure to write it can leave both hosts open.
func (m *Mover) packIfShut(port *model.Port, d *departure) {
	if d.parcel == nil || d.parcel.Outcome == connsync.LetGo || m.isOpen(port) {
		return
	}
	if err := m.pack(port, d.parcel); err != nil {
		m.env.Log.Warn("cannot hand over a port's connections", "port", port.ID, "error", err)
	}
	close(d.parcel.done)
	d.purgeAt = time.Now().Add(manager.TickInterval)
}

func (m *Mover) purge(port *model.Port) {
	m.edges.Moving(port.Number)
	flows, err := m.edges.Dataplane.FlowsOf(port.Number)
	if err = errors.Join(err, m.edges.Dataplane.EndFlows(flows)); err != nil {
		m.env.Log.Warn("cannot remove the flows of a port that has left", "port", port.ID, "error", err)
	}
}

// Yield answers another host's claim. Any goroutine but the loop's may call it.
func (m *Mover) Yield(ctx context.Context, to string, claim connsync.Claim) connsync.Parcel {
	answer := m.consider(ctx, to, claim, nil)
	if answer.watch != nil {
		// A silent workload opens and closes nothing, so its flows can be read meanwhile.
		var reading sync.WaitGroup
		reading.Go(func() { answer.watch.flows, answer.watch.readErr = m.edges.Dataplane.FlowsOf(answer.watch.port) })
		silent := answer.watch.staysSilent(ctx, m.env, claim.Silence)
		if reading.Wait(); !silent {
			return connsync.Parcel{Outcome: connsync.InUse}
		}
		answer = m.consider(ctx, to, claim, answer.watch)
	}
	if answer.parcel == nil {
		return connsync.Parcel{Outcome: answer.outcome}
	}
	const longestFlush = 3 * time.Second
	select {
	case <-answer.parcel.done:
		return answer.parcel.aged()
	case <-time.After(longestFlush):
	case <-ctx.Done():
	}
	return connsync.Parcel{}
}

// decision has at most one of its fields set.
type decision struct {
	outcome connsync.Outcome
	watch   *watch
	parcel  *packing
}

// consider has the loop decide. silent is the watch that has found nothing, if there was one.
func (m *Mover) consider(ctx context.Context, to string, claim connsync.Claim, silent *watch) decision {
	decided := make(chan decision, 1)
	m.env.Post(func() { decided <- m.decide(to, claim, silent) })
	select {
	case answer := <-decided:
		return answer
	case <-ctx.Done():
		return decision{}
	}
}

func (m *Mover) decide(to string, claim connsync.Claim, silent *watch) decision {
	replica := m.env.Replica
	port := replica.Ports.Get(nil, claim.PortID)
	if port == nil || m.ports[port.ID] == nil {
		return decision{}
	}
	if port.Host == replica.Self && port.Destination == to && port.Moves == claim.Moves {
		entry, found := m.entryOf(port)
		switch {
		case claim.Silence == 0:
			// A guest that starts there may never speak first, and must not wait behind a tap that no guest has open.
			if claim.Carrier && !port.Pinned && m.lacksCarrier(port) {
				m.letGo(port)
			}
			return decision{outcome: connsync.Ready}
		case port.Pinned || !found || entry.Gate != loader.GateWatched:
			return decision{}
		case silent == nil:
			return decision{watch: m.newWatch(port)}
		case silent.heard(m.env) || silent.ifindex != replica.Devices.Get(nil, port.ID).Ifindex:
			return decision{outcome: connsync.InUse}
		}
		m.letGo(port)
	}
	m.review(port.ID, time.Now())
	if port = replica.Ports.Get(nil, port.ID); port.Host == to && port.Origin == replica.Self && port.Moves == claim.Moves+1 && claim.Silence > 0 {
		parcel := m.ports[port.ID].parcel
		if silent != nil && silent.readErr == nil && parcel.Outcome != connsync.LetGo {
			parcel.flows, parcel.read = silent.flows, true
		}
		return decision{parcel: parcel}
	}
	return decision{}
}

func (m *Mover) lacksCarrier(port *model.Port) bool {
	device := m.env.Replica.Devices.Get(nil, port.ID)
	if device == nil {
		return false
	}
	link, err := m.edges.Link(int(device.Ifindex))
	return err == nil && !link.Up
}

// watch finds out whether a workload still runs. One that is merely idle answers ARP or a neighbour solicitation.
type watch struct {
	port, ifindex, frames uint32
	questions             [][]byte
	flows                 []loader.StoredFlow
	readErr               error
}

func (m *Mover) newWatch(port *model.Port) *watch {
	replica := m.env.Replica
	w := &watch{port: port.Number, ifindex: replica.Devices.Get(nil, port.ID).Ifindex, frames: m.env.Tables.FramesFrom(port.Number)}
	own := replica.Hosts.Get(nil, replica.Self).MAC
	if address := port.FixedIPs.First(false); address.IsValid() {
		w.questions = append(w.questions, hostnet.ARPRequest(own, netip.IPv4Unspecified(), address, 0))
	}
	if address := port.FixedIPs.First(true); address.IsValid() {
		w.questions = append(w.questions, hostnet.NeighbourSolicitation(own, address))
	}
	return w
}

func (w *watch) heard(env manager.Env) bool { return env.Tables.FramesFrom(w.port) != w.frames }

func (w *watch) staysSilent(ctx context.Context, env manager.Env, silence time.Duration) bool {
	const rounds, longestSilence = 4, 10 * time.Second
	for range rounds {
		for _, question := range w.questions {
			_ = env.Send(int(w.ifindex), question, loader.MarkAllowed) // A device that refuses frames is silent too.
		}
		if worker.Sleep(ctx, min(silence, longestSilence)/rounds, nil); w.heard(env) || ctx.Err() != nil {
			return false
		}
	}
	return true
}
