package move

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"neutrino/agent/connsync"
	"neutrino/agent/hostnet"
	"neutrino/agent/manager"
	"neutrino/agent/state"
	"neutrino/agent/tables"
	"neutrino/control/model"
	"neutrino/control/rpc"
	"neutrino/loader"
)

const (
	// shortSilence tells a paused guest from an idle one. A device that has once spoken while the other still answered is
	// probably a second copy, which must not win the port from a guest that is only busy, so it asks for longSilence.
	// So does one whose port has no address to ask for.
	shortSilence, longSilence = 20 * time.Millisecond, 2 * time.Second
	// patience is how long a port that the server has moved waits for its connections, and how long a frame is held.
	patience = time.Second
	// problemDelay passes before a host that is not ready counts as a problem.
	problemDelay = 3 * time.Second
	// settleTime is how long the old host forwards after the server has told the others.
	settleTime = 30 * time.Second
	mostHeld   = 64
)

// arrival is the new host's part.
type arrival struct {
	// ifindex is the device, and moves the port's count before the move, that the rest is about.
	ifindex, moves uint32
	since          time.Time

	held    [][]byte
	spokeAt time.Time
	// offeredAt is when the server was last told of the device.
	offeredAt time.Time

	claiming  bool
	nextClaim time.Time
	// answered is the old host's last outcome, and failure why there was none.
	answered connsync.Outcome
	failure  error
	// carrier is the device's, and toldCarrier what the old host has last heard of it.
	carrier, toldCarrier bool
	// refused means that it has answered InUse, and announced that QEMU has resumed a guest here since.
	refused, announced bool
	// insists means that the device has sent more than any interface does as it comes up.
	insists bool

	// unpacked means that the connections are here, or are given up. open means that the maps have all that they need.
	unpacked, open      bool
	awaitedAt, settleAt time.Time
}

func (m *Mover) reviewArrival(port *model.Port, a *arrival, now time.Time) {
	replica := m.env.Replica
	device, arrived := replica.Devices.Get(nil, port.ID), port.Host == replica.Self && port.Origin != ""
	moves := port.Moves
	if arrived {
		moves--
		m.settle(port, a, now)
	}
	if device == nil || !arrived && !m.isElsewhere(port) {
		*a = arrival{settleAt: a.settleAt}
		replica.Arrivals.Set(port.ID, nil)
		return
	}
	if a.ifindex != device.Ifindex || a.moves != moves {
		*a = arrival{ifindex: device.Ifindex, moves: moves, since: now}
		// An earlier agent has opened it.
		a.open = arrived && (m.edges == nil || m.isOpen(port))
	}
	if arrived {
		m.await(port, a, now)
		replica.Arrivals.Set(port.ID, &state.Arrival{Awaited: !a.open})
		return
	}
	note := m.notes.byPort[port.ID]
	if port.Origin != replica.Self && m.isOpen(port) {
		note.Superseded = device.Ifindex
		m.keep(port.ID, note)
	}
	fact := state.Arrival{Superseded: note.Superseded == device.Ifindex}
	if !fact.Superseded {
		m.prepare(port, a, now)
	}
	_, written := m.entryOf(port)
	fact.Prepared = port.Destination == replica.Self && written && a.answered != connsync.NotReady
	fact.Problem = m.problemOf(port, a, fact, now)
	replica.Arrivals.Set(port.ID, &fact)
}

// prepare is for a port that is still elsewhere.
func (m *Mover) prepare(port *model.Port, a *arrival, now time.Time) {
	speaks := now.Sub(a.spokeAt) < patience && !port.Pinned
	if !speaks {
		a.held = nil
	}
	a.carrier = m.edges != nil && m.edges.HasCarrier(int(a.ifindex))
	a.toldCarrier = a.toldCarrier && a.carrier
	switch self := m.env.Replica.Self; {
	case port.Destination == self && speaks && !a.announced && (a.refused || len(port.FixedIPs) == 0):
		m.claim(port, port.Host, a, longSilence, now)
	case port.Destination == self && speaks:
		m.claim(port, port.Host, a, shortSilence, now)
	case port.Destination == self && (a.answered == connsync.NotReady || a.carrier && !a.toldCarrier):
		m.claim(port, port.Host, a, 0, now)
	case port.Destination == self || port.Pinned:
	// Of several hosts with a device, the destination is the one whose workload has spoken, or else the last to come.
	case a.offeredAt.IsZero() || now.Sub(a.offeredAt) > patience && (speaks || port.Destination == "" && a.offeredAt.Sub(a.since) < problemDelay):
		a.offeredAt = now
		manager.Send(m.env, "prepare "+port.ID, rpc.PrepareDevices, rpc.IDs{IDs: []string{port.ID}})
	}
}

// await is for a port that the server, or its old host, has moved here.
func (m *Mover) await(port *model.Port, a *arrival, now time.Time) {
	if a.open || a.unpacked || !m.begun {
		return
	}
	if a.awaitedAt.IsZero() {
		a.since, a.awaitedAt, a.nextClaim = now, now, now
	}
	if !a.claiming && now.Sub(a.awaitedAt) > patience {
		m.env.Log.Warn("opening a port without its connections, since its former host has not sent them", "port", port.ID, "from", port.Origin, "error", a.failure)
		a.unpacked = true
		return
	}
	m.claim(port, port.Origin, a, shortSilence, now)
}

func (m *Mover) claim(port *model.Port, from string, a *arrival, silence time.Duration, now time.Time) {
	host := m.env.Replica.Hosts.Get(nil, from)
	if m.edges == nil || !m.begun || host == nil || a.claiming || now.Before(a.nextClaim) {
		return
	}
	a.claiming = true
	ifindex, claim := a.ifindex, connsync.Claim{PortID: port.ID, Moves: a.moves, Silence: silence, Carrier: a.carrier}
	m.claims.Go(func() {
		parcel, err := m.edges.Claim(m.ctx, *host, claim)
		m.env.Post(func() {
			if move := m.ports[port.ID]; move != nil && move.ifindex == ifindex && move.arrival.moves == claim.Moves {
				move.toldCarrier = claim.Carrier
				m.takeAnswer(port.ID, &move.arrival, parcel, err)
			}
		})
	})
}

func (m *Mover) takeAnswer(id string, a *arrival, parcel connsync.Parcel, err error) {
	const retry, refusedRetry = 10 * time.Millisecond, 5 * time.Second
	a.claiming, a.answered, a.failure, m.due[id] = false, parcel.Outcome, err, true
	switch now := time.Now(); parcel.Outcome {
	case connsync.NotReady:
		// Soon at first, since the other host is usually just about to hear of this one.
		pause := min(retry+now.Sub(later(a.since, a.spokeAt))/4, patience)
		a.nextClaim = now.Add(pause)
		time.AfterFunc(pause, func() { m.env.Post(func() { m.due[id] = true }) })
	case connsync.InUse:
		a.refused, a.announced, a.held, a.spokeAt, a.nextClaim = true, false, nil, time.Time{}, now.Add(refusedRetry)
	case connsync.LetGo:
		m.take(m.env.Replica.Ports.Get(nil, id), a, parcel)
	case connsync.Ready:
	}
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// take makes the port this host's, unless the server has said something else meanwhile.
func (m *Mover) take(port *model.Port, a *arrival, parcel connsync.Parcel) {
	self := m.env.Replica.Self
	if port == nil || a.unpacked {
		return
	}
	taken := note{handover: handover{From: port.Host, To: self, Moves: a.moves}}
	if m.apply(port, taken) {
		m.keep(port.ID, taken)
	} else if port.Host != self || port.Moves != a.moves+1 {
		return
	}
	if err := m.unpack(port, parcel); err != nil {
		m.env.Log.Warn("cannot keep all of a port's connections", "port", port.ID, "error", err)
	}
	a.unpacked = true
}

// openIfWritten takes two flushes: a flow that met the maps half written would be judged gone, and so the gate opens last.
func (m *Mover) openIfWritten(port *model.Port, a *arrival) {
	replica := m.env.Replica
	if place, placed := replica.Place(nil, port); a.unpacked && !a.open {
		a.open = !placed || loader.Read[loader.Endpoint](m.env.Tables, tables.Endpoints.Name, loader.NewEndpointKey(place.Vni, port.MAC)).Ifindex == a.ifindex
		if a.open {
			m.due[port.ID] = true
		}
	}
	if len(a.held) == 0 || !m.isOpen(port) {
		return
	}
	for _, frame := range a.held {
		hostnet.FinishChecksum(frame)
		_ = m.env.Send(int(a.ifindex), frame, loader.MarkReturned) // It is then lost, as any frame can be.
	}
	a.held = nil
}

// Punt takes a frame from a device that is shut.
func (m *Mover) Punt(punt loader.Punt) {
	if punt.Kind != loader.PuntArrival {
		return
	}
	id := cmp.Or(m.env.Replica.DevicePorts.Get(nil, fmt.Sprint(punt.Ifindex))...)
	if m.ports[id] == nil {
		return
	}
	a := &m.ports[id].arrival
	// QEMU sends RARP only when it resumes a guest that it has received.
	if binary.BigEndian.Uint16(punt.Frame[12:]) == unix.ETH_P_RARP {
		a.refused, a.announced = false, true
	}
	const ipv6Multicast = 0x3333
	a.insists = a.insists || binary.BigEndian.Uint16(punt.Frame) != ipv6Multicast
	if a.spokeAt, m.due[id] = time.Now(), true; !a.refused && a.failure == nil {
		a.nextClaim = time.Time{}
	}
	if a.held = append(a.held, punt.Frame); len(a.held) > mostHeld {
		a.held = slices.Delete(a.held, 0, 1)
	}
}

// settle lets the old host off, once the server has long known of the move.
func (m *Mover) settle(port *model.Port, a *arrival, now time.Time) {
	if a.settleAt.IsZero() || m.notes.byPort[port.ID].To != "" {
		a.settleAt = now.Add(settleTime)
	} else if now.After(a.settleAt) {
		a.settleAt = now.Add(settleTime)
		manager.Send(m.env, "settle "+port.ID, rpc.SettleDevices, rpc.IDs{IDs: []string{port.ID}})
	}
}

// problemOf is for a port that is still elsewhere.
func (m *Mover) problemOf(port *model.Port, a *arrival, fact state.Arrival, now time.Time) string {
	self, late := m.env.Replica.Self, now.Sub(a.since) > problemDelay
	switch {
	case fact.Superseded:
		return fmt.Sprintf("host %s has taken it over, so its device here stays closed: stop the workload here", port.Host)
	case port.Pinned && port.Destination != self:
		return fmt.Sprintf("a device is plugged for it here, but an admin has bound it to host %[1]s: unplug it, or run `openstack port set --host %[2]s %[3]s`, "+
			"or `neutrino free-ports %[1]s` if that host is dead", port.Host, self, port.ID)
	case port.Destination == "" && late:
		return fmt.Sprintf("a device is plugged for it here, but the server has not prepared it to leave host %[1]s: see that the server runs and that host's agent is upgraded, "+
			"or run `neutrino free-ports %[1]s` if that host is dead", port.Host)
	case port.Destination != self:
	case a.failure != nil && late:
		return fmt.Sprintf("it is on host %[1]s, whose agent does not answer (%[2]v): start that agent, or run `neutrino free-ports %[1]s` if the host is dead", port.Host, a.failure)
	case a.refused && a.insists:
		return fmt.Sprintf("its workload runs both here and on host %s, which keeps it: stop one of them", port.Host)
	}
	return ""
}
