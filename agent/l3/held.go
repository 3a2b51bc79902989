package l3

import (
	"neutrino/agent/manager"
	"neutrino/loader"
)

const (
	maxHeldPerTenant = 1 << 20 // bytes
	maxHeld          = 16 << 20
)

// heldFrames bounds the frames that wait in the agent, so that no tenant can use up another's room.
type heldFrames struct {
	byTenant map[uint32]int
	total    int
}

func newHeldFrames() *heldFrames { return &heldFrames{byTenant: map[uint32]int{}} }

// take reports whether there is room for the frame.
func (h *heldFrames) take(punt loader.Punt) bool {
	size := len(punt.Frame)
	if h.byTenant[punt.Tenant]+size > maxHeldPerTenant || h.total+size > maxHeld {
		return false
	}
	h.byTenant[punt.Tenant] += size
	h.total += size
	return true
}

func (h *heldFrames) release(punts []loader.Punt) {
	for _, punt := range punts {
		h.total -= len(punt.Frame)
		if h.byTenant[punt.Tenant] -= len(punt.Frame); h.byTenant[punt.Tenant] == 0 {
			delete(h.byTenant, punt.Tenant)
		}
	}
}

// giveBack has a frame meet its port's hook again, on its way to the workload or from it.
func giveBack(env manager.Env, punt loader.Punt, toPort bool) {
	if toPort {
		sendOnFloodLink(env, punt.Frame, loader.TrustedMark(punt.Ifindex))
	} else if err := env.Send(punt.Ifindex, punt.Frame, loader.MarkReturned); err != nil {
		env.Log.Debug("cannot give a held frame back to its port", "ifindex", punt.Ifindex, "error", err)
	}
}

func sendOnFloodLink(env manager.Env, frame []byte, mark uint32) {
	if err := env.Send(int(env.Replica.Wiring.Get(nil, env.Replica.Self).FloodLinkIfindex), frame, mark); err != nil {
		env.Log.Debug("cannot give a held frame back to the programs", "error", err)
	}
}
