package main

import (
	"fmt"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"neutrino/test/lab"
)

const (
	probedMembers = 5000
	probeDelay    = 5 * time.Second
	// probeBudget is the share of one core that probing them may take.
	probeBudget = 0.5
	// probeRounds is few, because each lasts a whole delay.
	probeRounds = 3
)

// probing measures all the CPU time of an agent that checks its members by HTTP. The kernel
// carries a probe to its member on the sender's time, so that is included.
func probing(t lab.T, rounds int) result {
	const membersEach = 10
	d := deploy(t, lab.Options{Hosts: 1})
	d.ExpectDrops(t, lab.PluggingDrops...) // The probe port speaks as it is plugged.
	workload := d.cloud.Workload("member", d.host.Name, d.network)
	var answered atomic.Int64
	members := make([]lab.Fields, membersEach)
	for i := range members {
		countRequests(t, workload.Node, servicePort+i, &answered)
		members[i] = lab.Fields{"address": workload.V4(), "subnet_id": d.network.Subnets[0], "protocol_port": servicePort + i}
	}
	listeners := make([]lab.Fields, 100)
	for i := range listeners {
		listeners[i] = lab.Fields{"protocol": "TCP", "protocol_port": servicePort + i, "default_pool": lab.Fields{
			"name": fmt.Sprint("pool", i), "protocol": "TCP", "lb_algorithm": roundRobin, "members": members,
			"healthmonitor": lab.Fields{"type": "HTTP", "delay": probeDelay.Seconds(), "timeout": 2, "max_retries": 1},
		}}
	}
	for i := range probedMembers / membersEach / len(listeners) {
		d.cloud.LoadBalancer(fmt.Sprint("bench", i), d.network.Subnets[0], lab.Fields{"listeners": listeners})
	}
	awaitRound := func() {
		goal := answered.Load() + probedMembers
		lab.Eventually(t, "a probe of every member", func() error {
			if left := goal - answered.Load(); left > 0 {
				return fmt.Errorf("%d are missing", left)
			}
			return nil
		})
	}
	// The first round's verdicts are reported to the server, and come back as changes.
	awaitRound()
	awaitRound()
	if healthy := d.host.Metrics(t).Sum("neutrino_lb_member_healthy"); healthy != probedMembers {
		t.Fatalf("%v of %d members are healthy", healthy, probedMembers)
	}

	costs := make([]float64, min(rounds, probeRounds))
	pids, err := d.PIDs(d.host.Name + "/agent")
	lab.Must(t, err)
	for i := range costs {
		used, probes := cpuTime(t, pids[0]), answered.Load()
		awaitRound()
		costs[i] = float64(cpuTime(t, pids[0])-used) / float64(answered.Load()-probes)
	}
	budget := probeBudget * float64(probeDelay) / probedMembers
	return result{
		Ratio: budget / quantile(costs, 0.5), Low: budget / quantile(costs, 0.75), High: budget / quantile(costs, 0.25),
		Rounds: len(costs), Cost: quantile(costs, 0.5), ReferenceCost: budget, Per: "probe",
	}
}

func countRequests(t lab.T, node *lab.Node, port int, count *atomic.Int64) {
	listener, err := lab.Inside(node, func() (net.Listener, error) { return net.Listen("tcp4", fmt.Sprint(":", port)) })
	lab.Must(t, err)
	server := &http.Server{Handler: http.HandlerFunc(func(http.ResponseWriter, *http.Request) { count.Add(1) })}
	t.Cleanup(func() { server.Close() })
	go func() { _ = server.Serve(listener) }() // It ends with the server.
}

// cpuTime is what all of a process's threads have used.
func cpuTime(t lab.T, pid int) time.Duration {
	const schedulerClock = 2 // as clock_getcpuclockid(3) forms its result
	var used unix.Timespec
	lab.Must(t, unix.ClockGettime(int32(^pid<<3|schedulerClock), &used))
	return time.Duration(used.Nano())
}
