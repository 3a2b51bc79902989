package l3

import (
	"time"

	"neutrino/agent/manager"
	"neutrino/loader"
)

// fragmentWait is how long a fragment waits for its first, which alone has the ports.
const fragmentWait = time.Second

// fragmentHolder keeps the fragments that have overtaken their first. It reassembles nothing.
type fragmentHolder struct {
	env       manager.Env
	held      *heldFrames
	datagrams map[loader.FragmentKey]*datagram
	now       time.Time
}

type datagram struct {
	since     time.Time
	fragments []loader.Punt
}

func (h *fragmentHolder) hold(punt loader.Punt) {
	key := punt.Fragment
	if h.datagrams[key] == nil {
		h.datagrams[key] = &datagram{since: h.now}
	}
	switch d := h.datagrams[key]; {
	case h.env.Tables.KnowsFirstFragment(key):
		h.finish(key)
		h.send(punt)
	case h.held.take(punt):
		d.fragments = append(d.fragments, punt)
	default:
		h.giveUp(key)
		h.send(punt)
	}
}

func (h *fragmentHolder) tick(now time.Time) {
	h.now = now
	for key, d := range h.datagrams {
		if h.env.Tables.KnowsFirstFragment(key) {
			h.finish(key)
		} else if now.Sub(d.since) >= fragmentWait {
			h.giveUp(key)
		}
	}
}

// giveUp leaves the dropping to the programs, so that it is counted and shown as any other.
func (h *fragmentHolder) giveUp(key loader.FragmentKey) {
	if err := h.env.Tables.MissFirstFragment(key); err != nil {
		h.env.Log.Warn("cannot note that a datagram's first fragment is missing", "error", err)
	}
	h.finish(key)
}

func (h *fragmentHolder) finish(key loader.FragmentKey) {
	fragments := h.datagrams[key].fragments
	delete(h.datagrams, key)
	h.held.release(fragments)
	for _, punt := range fragments {
		h.send(punt)
	}
}

func (h *fragmentHolder) send(punt loader.Punt) {
	if punt.Fragment.Arrival == loader.ArrivalWire {
		sendOnFloodLink(h.env, punt.Frame, loader.ReceivedMark(punt.Fragment.Scope))
	} else {
		giveBack(h.env, punt, punt.Fragment.Arrival == loader.ArrivalToPort)
	}
}
