package loader

import "golang.org/x/sys/unix"

// expireBatch is EXPIRE_BATCH in bpf/expire.h.
const expireBatch = 64

// Flows returns every flow entry. An established one hides its older copy among the recent ones.
func (d *Dataplane) Flows() (map[FlowKey]Flow, error) {
	flows := map[FlowKey]Flow{}
	for _, name := range []string{"recent_flows", "flows"} {
		if err := d.eachFlow(name, func(key FlowKey, flow Flow) { flows[key] = flow }); err != nil {
			return nil, err
		}
	}
	return flows, nil
}

func (d *Dataplane) eachFlow(name string, visit func(FlowKey, Flow)) error {
	return kernelTable[FlowKey, Flow]{name, d.maps[name]}.each(visit)
}

// SweepFlows removes the established flows that have timed out or whose owner is gone,
// and returns how many entries it saw. Packets never match an expired flow, so sweeping
// only frees room. A program does the removing: it looks again at a flow that may have
// just carried a packet, and lowers the shared tallies atomically.
func (d *Dataplane) SweepFlows() (entries int, err error) {
	settings, err := TableOf[uint32, Settings](d.Tables, "settings").All()
	if err != nil {
		return 0, err
	}
	owners, err := TableOf[uint32, Present](d.Tables, "tallies").All()
	if err != nil {
		return 0, err
	}
	var suspects []FlowKey
	now, snat := Now(), map[SNATLeaseKey]int{}
	err = d.eachFlow("flows", func(key FlowKey, flow Flow) {
		entries++
		_, owned := owners[key.Owner]
		expired := int32(now-flow.LastSeen) > int32(keptTimeout(settings[0].Timeouts, key, flow))
		if !owned || expired && key.View != ViewWire {
			suspects = append(suspects, key)
		} else if key.View == ViewPort && flow.Translation == TranslationSNAT {
			snat[SNATLeaseKey{Port: key.Owner, Router: flow.Router}]++
		}
	})
	if err != nil {
		return 0, err
	}
	d.snatFlows.Store(snat)
	return entries, runOnBatches(d, "expire_flows", suspects, expireBatch)
}

// SNATFlows returns how many established flows used each lease at the last sweep. Callers share the map.
func (d *Dataplane) SNATFlows() map[SNATLeaseKey]int {
	flows, _ := d.snatFlows.Load().(map[SNATLeaseKey]int)
	return flows
}

// keptTimeout is flow_timeout of bpf/flows.h, for the states that an established flow can have.
func keptTimeout(timeouts Timeouts, key FlowKey, flow Flow) uint32 {
	switch {
	case key.Protocol != unix.IPPROTO_TCP:
		return timeouts.DatagramEstablished
	case flow.State == FlowClosing:
		return timeouts.TcpClosing
	default:
		return timeouts.TcpEstablished
	}
}

// maxShortcutSeconds is MAX_SHORTCUT_SECONDS in bpf/shortcut.h.
const maxShortcutSeconds = 60

// flowTimeout is the idle time at which flow_expired of bpf/flows.h ends a flow.
func flowTimeout(timeouts Timeouts, key FlowKey, flow Flow) uint32 {
	switch tcp := key.Protocol == unix.IPPROTO_TCP; {
	case !tcp && flow.State == FlowOpening:
		return timeouts.DatagramOpening
	case tcp && key.View == ViewPort && flow.State == FlowOpening:
		return timeouts.TcpOpening
	case tcp && key.View == ViewPort && flow.State == FlowClosed:
		return timeouts.TcpClosed
	case key.View == ViewChoice && flow.Kept:
		timeout := keptTimeout(timeouts, key, flow)
		return timeout + min(timeout/16, maxShortcutSeconds)
	default:
		return keptTimeout(timeouts, key, flow)
	}
}
