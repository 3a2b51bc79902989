package main

import (
	"context"
	"fmt"
	"net/http"

	"neutrino/test/lab"
)

// neighbour is another project, with a workload beside the members.
type neighbour struct {
	*lab.Cloud
	workload *lab.Workload
	group    string
}

func neighbourOf(t lab.T, e edge) neighbour {
	return shared(t, "neighbour in "+e.Name, func(t lab.T) neighbour {
		n := neighbour{Cloud: e.Project(t, "neighbour")}
		network := n.Network("other", "10.1.0.0/24")
		n.Router("other", network)
		n.group = n.Group("other")
		n.workload = n.Workload("other", "h2", network, lab.Groups(n.group))
		return n
	})
}

// movesFloatingIP gives its workload a floating IP and takes it away, in turn.
func (n neighbour) movesFloatingIP() func() error {
	floating, ports := n.FloatingIP(n.workload.ID), [2]any{n.workload.ID, nil}
	return func() error {
		ports[0], ports[1] = ports[1], ports[0]
		return n.Request(context.Background(), http.MethodPut, "floatingips/"+floating.ID, lab.Fields{"floatingip": lab.Fields{"port_id": ports[0]}}, nil)
	}
}

// changesRule adds a rule to its workload's group and deletes it, in turn.
func (n neighbour) changesRule() func() error {
	var rule string
	return func() error {
		if id := rule; id != "" {
			rule = ""
			return n.Request(context.Background(), http.MethodDelete, "security-group-rules/"+id, nil, nil)
		}
		var reply map[string]lab.Fields
		fields := lab.Allow("tcp", 22, "0.0.0.0/0")
		fields["security_group_id"] = n.group
		err := n.Request(context.Background(), http.MethodPost, "security-group-rules", lab.Fields{"security_group_rule": fields}, &reply)
		rule = reply["security_group_rule"].ID()
		return err
	}
}

// churnRow makes a change before every pass, and waits until the host has applied it.
func churnRow(name, work, hostName string, setUp func(lab.T) *rig, changes func(neighbour) func() error) row {
	quiet := func(t lab.T) *rig { return shared(t, "quiet for "+name, setUp) }
	churned := func(t lab.T) load {
		r, e := quiet(t), usualEdge(t)
		host, change := e.Node(hostName), changes(neighbourOf(t, e))
		// The daemons share the machine's cores with the rig, so they must have finished.
		apply := func() error {
			err := change()
			e.CatchUp(t)
			return err
		}
		e.CatchUp(t)
		for range 2 {
			before := host.MapChanges(t)
			if lab.Must(t, apply()); host.MapChanges(t) == before {
				t.Fatalf("the neighbour's change does not reach the maps of %s", hostName)
			}
		}
		return func() (float64, error) {
			return medianPass(func() (float64, error) {
				if err := apply(); err != nil {
					return 0, fmt.Errorf("the neighbour's change: %w", err)
				}
				return r.pass()
			})
		}
	}
	return row{name: name, work: work, against: "the same with no change", target: 0.9, compare: packetCost(udp4, churned, turns(quiet))}
}
