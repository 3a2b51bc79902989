package lb

import (
	"neutrino/agent/connsync"
	"neutrino/agent/state"
	"neutrino/control/model"
)

// takeFindings keeps what the checking hosts say, where the server says otherwise or may come to.
// A member that passes at either of them is well, whatever lies between it and the other.
func takeFindings(replica *state.Replica, findings connsync.Findings) {
	heard := map[string]model.Status{}
	for id, members := range findings {
		balancer := replica.Balancers.Get(nil, id)
		for i := 0; balancer != nil && i < len(balancer.Pools); i++ {
			for _, member := range balancer.Pools[i].Members {
				switch found := members[member.Number]; {
				case found.Passes && (found.Fails || member.Health != model.StatusOnline):
					heard[member.ID] = model.StatusOnline
				case found.Fails && member.Health != model.StatusError:
					heard[member.ID] = model.StatusError
				}
			}
		}
	}
	replica.HeardHealth.Replace(heard)
}
