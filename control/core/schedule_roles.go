package core

import (
	"fmt"
	"maps"
	"slices"

	"neutrino/control/model"
	"neutrino/control/rpc"
)

// UpdateHAStates records which of its routers, or load balancers, a host is
// active for. Hosts decide that among themselves, so the server only keeps the record.
func UpdateHAStates(tx *Tx, agentType model.AgentType, host string, states rpc.HAStates) error {
	if len(states) > rpc.MaxBatch {
		return fmt.Errorf("the report has %d states and the limit is %d: split it", len(states), rpc.MaxBatch)
	}
	table := placementsOf(agentType)
	work, err := table.GetMany(tx, slices.Sorted(maps.Keys(states)))
	if err != nil {
		return err
	}
	var handedOver []*placement
	for _, p := range work {
		active := slices.DeleteFunc(slices.Clone(p.Active), func(other string) bool { return other == host || !slices.Contains(p.Hosts, other) })
		leaver := p.Leaver
		switch state := states[p.ID]; {
		case state != rpc.HAActive && state != rpc.HAStandby:
			return fmt.Errorf("the state %.40q is neither %s nor %s", state, rpc.HAActive, rpc.HAStandby)
		case state == rpc.HAActive && slices.Contains(p.Hosts, host):
			if active = append(active, host); host != leaver {
				leaver = ""
			}
		}
		if slices.Equal(active, p.Active) && leaver == p.Leaver {
			continue
		} else if err := tx.NeedWrite(); err != nil {
			return err
		}
		if leaver != p.Leaver {
			handedOver = append(handedOver, p)
		}
		p.Active, p.Leaver = active, leaver
		if err := table.Put(tx, p); err != nil {
			return err
		}
	}
	if len(handedOver) == 0 {
		return nil
	}
	return reviewAtOnce(tx, agentType, handedOver)
}

// activeHost is the live host that last said that it is active, or "". A dead host cannot report that it no longer is.
func (p *placement) activeHost(among fleet) string {
	for _, host := range slices.Backward(p.Active) {
		if fitness := among[host].fitness; slices.Contains(p.Hosts, host) && (fitness == usable || fitness == leaving || host == p.Leaver) {
			return host
		}
	}
	return ""
}
