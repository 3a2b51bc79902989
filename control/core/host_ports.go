package core

import (
	"cmp"

	"neutrino/control/engine"
	"neutrino/control/model"
)

// freePorts takes a dead host's workload ports from it, and pins none. Whether it is really off is for the admin to know.
func freePorts(tx *Tx) (any, error) {
	host, freed := tx.PathValue("host"), []model.FreedPort{}
	agents, agentsErr := Agents.Find(tx, "host", host)
	ports, err := Ports.Find(tx, keyPortHost, host)
	if err = cmp.Or(agentsErr, err); err != nil {
		return nil, err
	} else if len(agents)+len(ports) == 0 {
		return nil, engine.NotFound("HostNotFound", "Host %s has neither agents nor ports: see `openstack network agent list`.", engine.Quote(host))
	}
	for _, agent := range agents {
		if err := expandAgent(tx, agent); err != nil || agent.Alive {
			return nil, cmp.Or(err, engine.Conflict("HostAlive", "Host %s keeps its ports, since its agent is alive and its workloads may be too. "+
				"Migrate or unplug them, or power the host off and try again once it has been silent for %s.", engine.Quote(host), ConfigOf(tx).AgentDownTime))
		}
	}
	for _, port := range ports {
		if port.IsService() {
			continue
		}
		if port.unbind(); port.Move.Destination != "" {
			port.Host, port.BoundImplicitly = port.Move.Destination, true
		}
		if err := Ports.Save(tx, port); err != nil {
			return nil, err
		}
		freed = append(freed, model.FreedPort{ID: port.ID, Name: port.Name, Host: port.Host})
	}
	return Object{"ports": freed}, forgetMoves(tx, host)
}
