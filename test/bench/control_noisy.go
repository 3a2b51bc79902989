package main

import (
	"slices"
	"time"

	"neutrino/test/lab"
)

func init() {
	register(controlSection, row{
		name: "noisy-neighbour", measure: measureNoisyNeighbour,
		work: "from deleting a rule until its packets are refused, while another project sends the heaviest requests that it can",
	})
}

// victim is a project with a server on h1, and a client on h2.
type victim struct {
	cloud          *lab.Cloud
	group          string
	server, client *lab.Workload
}

// The rule for the first port comes and goes. The second is always open.
const revokedPort, controlPort = 7000, 7001

func newVictim(t lab.T, l *lab.Lab) *victim {
	v := &victim{cloud: l.Project(t, "victim")}
	network := v.cloud.Network("net", "10.0.0.0/24")
	v.group = v.cloud.Group("server", lab.Allow("udp", controlPort, "0.0.0.0/0"))
	v.server, v.client = v.cloud.Workload("server-vm", "h1", network, lab.Groups(v.group)), v.cloud.Workload("client-vm", "h2", network)
	v.server.Serve(t, revokedPort)
	v.server.Serve(t, controlPort)
	return v
}

// revoke returns the milliseconds from the start of a DELETE to the sending of the first packet that gets no answer.
func (v *victim) revoke(t lab.T) float64 {
	rule, call := v.cloud.Rule(v.group, lab.Allow("udp", revokedPort, "0.0.0.0/0")), lab.UDP(v.server.V4(), revokedPort)
	v.client.Reach(t, call)
	call.Timeout = time.Second
	conn, err := v.client.Open(call)
	lab.Must(t, err)
	defer conn.Close()
	began, refused := time.Now(), make(chan time.Time, 1)
	go func() {
		for ; ; time.Sleep(2 * time.Millisecond) {
			sent := time.Now()
			if _, err := conn.Echo(16); err != nil || sent.Sub(began) > lab.Patience() {
				refused <- sent
				return
			}
		}
	}()
	v.cloud.Delete("security-group-rules/" + rule)
	answered, at := time.Now(), <-refused
	// The silence must be the rule's, and not that of a machine too busy to answer.
	if at.Before(answered.Add(-call.Timeout)) {
		t.Fatalf("packets stopped %s before the DELETE was answered", answered.Sub(at))
	}
	v.client.Reach(t, lab.UDP(v.server.V4(), controlPort))
	v.client.Blocked(t, call)
	return at.Sub(began).Seconds() * 1000
}

func measureNoisyNeighbour(t lab.T, rounds int) result {
	l := lab.New(t, lab.Options{Hosts: 2})
	l.ExpectDrops(t, "ingress_denied")
	v := newVictim(t, l)
	var idle, noisy []float64
	for range min(rounds, 5) {
		idle = append(idle, v.revoke(t))
	}
	idleMiB := peakMiB(t, l, "server")
	n := newNoise(t, l)
	n.start()
	defer n.stop()
	for range rounds {
		noisy = append(noisy, v.revoke(t))
	}
	n.stop()
	return result{Rounds: rounds, Figures: []figure{
		newFigure("delay", "ms", noisy...), newFigure("worst delay", "ms", slices.Max(noisy)).atMost(3000), newFigure("delay when idle", "ms", idle...),
		newFigure("server's peak resident", "MiB", peakMiB(t, l, "server")).atMost(1024), newFigure("when idle", "MiB", idleMiB),
		newFigure("neighbour served", "requests", float64(n.served.Load())), newFigure("ended at the deadline", "requests", float64(n.ended.Load())),
	}}
}
