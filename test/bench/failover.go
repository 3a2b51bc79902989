package main

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"neutrino/test/lab"
)

const (
	gatewayCuts = 20
	// pulseInterval is the resolution of a gap.
	pulseInterval = 2 * time.Millisecond
)

func init() {
	register(failoverSection, row{
		name: "failover", work: "the longest silence of SNAT, floating IP and VIP traffic when the gateway host is cut, with no server",
		measure: func(t lab.T, _ int) result {
			const limit = 500
			gaps := measureGatewayCuts(t)
			return result{Rounds: len(gaps), Figures: []figure{
				newFigure("gap", "ms", gaps...).atMost(limit), newFigure("worst gap", "ms", slices.Max(gaps)).atMost(limit),
			}}
		},
	})
}

// measureGatewayCuts returns each cut's gap in milliseconds. It fails if any TCP connection breaks.
func measureGatewayCuts(t lab.T) (gaps []float64) {
	const port, copyTime = 8080, 5 * time.Second
	l := lab.New(t, lab.Options{NoExternal: []string{"h3"}, AgentFlags: []string{"--hold-down", "1s"}})
	l.ExpectDrops(t, "no_neighbor", "no_gateway", "peer_unreachable", "no_flow")
	cloud := l.Cloud(t)
	network, open := cloud.Network("failover", "10.0.0.0/24"), lab.Groups(cloud.OpenGroup())
	cloud.Router("failover", network)
	a, b := cloud.Workload("a", "h3", network, open), cloud.Workload("b", "h3", network, open)
	balancer := cloud.LoadBalancer("failover", network.Subnets[0])
	for _, protocol := range []string{"TCP", "UDP"} {
		pool := balancer.Listen(protocol, port, roundRobin)
		pool.Replace(pool.Member(a, port), pool.Member(b, port))
	}
	floating, vip := cloud.FloatingIP(a.ID).Addr, cloud.FloatingIP(balancer.PortID).Addr
	for _, server := range []*lab.Node{a.Node, b.Node, l.Outside()} {
		server.Serve(t, port)
	}
	l.CatchUp(t)
	lab.Must(t, l.Stop("server"))

	var pulses []*pulse
	var streams []*lab.Conn
	for to, client := range map[netip.Addr]*lab.Node{lab.RemoteAddr: b.Node, floating: l.Outside(), vip: l.Outside()} {
		pulses = append(pulses, startPulse(t, connectEcho(t, client, lab.UDP(to, port))))
		for range 5 {
			streams = append(streams, connectEcho(t, client, lab.TCP(to, port)))
		}
	}
	time.Sleep(copyTime) // the age from which a round robin's connections are promised to survive
	useStreams := func() {
		for _, stream := range streams {
			_, err := stream.Echo(100)
			lab.Must(t, err)
		}
	}
	for range gatewayCuts {
		for _, p := range pulses {
			p.reset()
		}
		lab.Must(t, l.Cut("h1"))
		awaitAnnouncing(t, l.Node("h2"), true)
		var gap time.Duration
		for _, p := range pulses {
			gap = max(gap, p.longestSilence(t))
		}
		gaps = append(gaps, float64(gap)/float64(time.Millisecond))
		useStreams()
		lab.Must(t, l.Mend("h1"))
		awaitAnnouncing(t, l.Node("h2"), false)
		awaitAnnouncing(t, l.Node("h1"), true)
		useStreams()
	}
	return gaps
}

func connectEcho(t lab.T, client *lab.Node, call lab.Call) *lab.Conn {
	conn, err := client.Open(call)
	lab.Must(t, err)
	t.Cleanup(func() { conn.Close() })
	_, err = conn.Echo(100)
	lab.Must(t, err)
	return conn
}

// awaitAnnouncing waits until the host announces the router's two addresses and the two floating IPs, or nothing.
func awaitAnnouncing(t lab.T, host *lab.Node, wanted bool) {
	lab.Eventually(t, host.Name+"'s role", func() error {
		if count := host.Metrics(t).Sum("neutrino_gateway_announced_addresses"); wanted && count < 4 || !wanted && count > 0 {
			return fmt.Errorf("it announces %v addresses", count)
		}
		return nil
	})
}

// pulse sends datagrams at a steady rate, and times the silences between their answers.
type pulse struct {
	mu      sync.Mutex
	last    time.Time
	longest time.Duration
}

func startPulse(t lab.T, conn *lab.Conn) *pulse {
	p := &pulse{last: time.Now()}
	lab.Must(t, conn.SetDeadline(time.Time{}))
	go func() {
		pace := time.NewTicker(pulseInterval)
		defer pace.Stop()
		for range pace.C {
			// Any other failure shows as silence.
			if _, err := conn.Write([]byte("pulse")); errors.Is(err, net.ErrClosed) {
				return
			}
		}
	}()
	go func() {
		for answer := make([]byte, 256); ; {
			if _, err := conn.Read(answer); errors.Is(err, net.ErrClosed) {
				return
			} else if err == nil {
				p.mu.Lock()
				p.longest, p.last = max(p.longest, time.Since(p.last)), time.Now()
				p.mu.Unlock()
			}
		}
	}()
	return p
}

func (p *pulse) reset() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.longest = 0
}

// longestSilence waits for a further answer, so that a silence which is still going on counts.
func (p *pulse) longestSilence(t lab.T) (longest time.Duration) {
	asked := time.Now()
	lab.Eventually(t, "traffic to resume", func() error {
		p.mu.Lock()
		defer p.mu.Unlock()
		if longest = p.longest; p.last.Before(asked) {
			return fmt.Errorf("there has been no answer for %v", time.Since(p.last))
		}
		return nil
	})
	return longest
}
