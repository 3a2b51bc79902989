package main

import (
	"errors"
	"fmt"

	"neutrino/test/lab"
)

// millionClients have a million flows between them.
const millionClients = 1_000_000 / flowCount

const largeFlows = 1_500_000

func init() {
	edgeRig := func(t lab.T, e edge) *rig { return e.vipToTunnel(t, udp4, sourceIPPort) }
	portRig := func(t lab.T, e edge) *rig { return e.vipToPorts(t) }
	register(growthSection,
		row{name: "idle-host", work: "a host with default sizes, a router and one port", measure: idleHost},
		row{name: "idle-proxy", work: "what a host spends on one more load balancer of the provider haproxy, with a TLS listener and two members", measure: idleProxy},
		row{name: "flow-bytes", work: "the kernel's memory for one more established flow", measure: flowBytes},
		millionRow("million-edge", "vip-edge", 0.6, edgeRig),
		millionRow("million-port", "wire-to-port", 0.5, portRig),
	)
	register(growthSection, inLabs("two CPUs",
		twoCPUsRow("two-cpus-edge", "as vip-edge, on two CPUs with 10,000 flows each", 1.7,
			func(t lab.T) *rig { return edgeRig(t, usualEdge(t)).allKept(t, 2) }),
		twoCPUsRow("two-cpus-port", "as wire-to-port, on two CPUs with 10,000 flows each", 1.7,
			func(t lab.T) *rig { return portRig(t, usualEdge(t)).allKept(t, 2) }),
		twoCPUsRow("two-cpus-new", "as new-flows, on two CPUs", 0, neutrinoNewFlows),
	)...)
}

// largeEdge has room for a million flows, and half as many again.
func largeEdge(t lab.T) edge {
	return deployEdge(t, 2, "--map-size", fmt.Sprint("flows=", largeFlows), "--flow-quota", fmt.Sprint(largeFlows))
}

// millionRow goes through all the flows in every turn, as a busy host would.
func millionRow(name, like string, target float64, setUp func(lab.T, edge) *rig) row {
	compare := packetCost(udp4,
		func(t lab.T) load { return setUp(t, largeEdge(t)).allKept(t, millionClients).sweep },
		func(t lab.T) load { return setUp(t, usualEdge(t)).allKept(t, 1).turn })
	return row{
		name: name, work: fmt.Sprintf("as %s, over 1,000,000 flows", like), against: "10,000 flows, in tables of the default size", target: target,
		compare: compare,
	}
}

// sweep sends one packet of every client's flows, and returns their mean cost.
func (r *rig) sweep() (mean float64, err error) {
	for client := range r.clients {
		cost, err := r.send(0, client)
		if err != nil {
			return 0, err
		}
		mean += cost / float64(r.clients)
	}
	return mean, nil
}

// twoCPUsRow takes the rig's cost from both sides, each measured on as many CPUs. Left in, a rig
// that scales well would hide a host that does not.
func twoCPUsRow(name, work string, target float64, setUp func(lab.T) *rig) row {
	subject := func(t lab.T) *rig { return setUp(t).withTwoLanes(t) }
	measure := func(t lab.T, count int) result {
		host, alone := subject(t), rigAlone(udp4)(t).established(t, 2).withTwoLanes(t)
		var one, two round
		var rounds []round
		var rigGains []float64
		takeTurns(t, count, []contender{
			{"the rig on one CPU", alone.lane(0), &one.rig},
			{"Neutrino on one CPU", host.lane(0), &one.subject},
			{"Neutrino on two", host.bothLanes, &two.subject},
			{"the rig on two", alone.bothLanes, &two.rig},
		}, func() {
			rounds = append(rounds, round{reference: one.subject - one.rig, subject: two.subject - two.rig})
			rigGains = append(rigGains, one.rig/two.rig)
		})
		summary, err := summarize(rounds)
		lab.Must(t, err)
		summary.Per, summary.Figures = "packet", []figure{newFigure("the rig alone", "x", rigGains...)}
		return summary
	}
	return row{
		name: name, work: work, against: "one CPU", target: target,
		measure: measure, compare: comparison{per: "packet", subject: func(t lab.T) load { return subject(t).bothLanes }},
	}
}

// withTwoLanes gives a second CPU a sender, and a receive queue at each hop, as a NIC's would be.
func (r *rig) withTwoLanes(t lab.T) *rig {
	if len(allowedCPUs()) < 2 {
		t.Fatalf("this row needs two CPUs, and the program may use only one")
	}
	for _, hop := range r.queues {
		hop.setQueues(t, uint32(allowedCPUs()[0]+1))
	}
	r.addLane(t)
	return r
}

// lane sends the flows of the client of the same number, unless they must be new.
func (r *rig) lane(lane int) load {
	return func() (float64, error) {
		return medianPass(func() (float64, error) {
			if r.settings.NewFlows != 0 {
				return r.send(lane, r.nextClient())
			}
			return r.send(lane, lane)
		})
	}
}

// bothLanes returns the time from one packet to the next, of either lane.
func (r *rig) bothLanes() (float64, error) {
	var other float64
	// The untimed first pass gives the other thread time to start.
	done := startOnCPU(allowedCPUs()[1], func() (err error) {
		other, err = r.lane(1)()
		return err
	})
	own, err := r.lane(0)()
	err = errors.Join(err, <-done)
	return 1 / (1/own + 1/other), err
}
