package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"runtime"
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

// gatewayFault breaks the gateway host, and returns what mends it.
type gatewayFault func(t lab.T, l *lab.Lab) (mend func() error)

func cutHost(t lab.T, l *lab.Lab) func() error {
	lab.Must(t, l.Cut("h1"))
	return func() error { return l.Mend("h1") }
}

// silenceLinks takes the external link and the underlay in turn.
func silenceLinks() gatewayFault {
	turn := 0
	return func(t lab.T, l *lab.Lab) func() error {
		host := l.Node("h1")
		link := []string{host.ExternalLink(), host.UnderlayLink()}[turn%2]
		turn++
		mend, err := l.Lose(t.Context(), host.From(link), host.To(link))
		lab.Must(t, err)
		return mend
	}
}

func failoverRow(name, when string, limit float64, fault gatewayFault) row {
	return row{
		name: name, work: "the longest silence of SNAT, floating IP and VIP traffic when " + when + ", with no server",
		measure: func(t lab.T, _ int) result {
			gaps := measureGatewayCuts(t, fault)
			return result{Rounds: len(gaps), Figures: []figure{
				newFigure("gap", "ms", gaps...).atMost(limit), newFigure("worst gap", "ms", slices.Max(gaps)).atMost(limit),
			}}
		},
	}
}

func init() {
	register(failoverSection,
		failoverRow("failover", "the gateway host is cut", 300, cutHost),
		failoverRow("silent-link", "a link of one of two gateway hosts goes silent", 1000, silenceLinks()),
		row{name: "check-failover", work: "from cutting the checking host to the standby's first check, with a delay of 30 s and no server", measure: measureCheckFailover},
		row{name: "busy-cpus", work: "takeovers and problems in a minute in which each CPU has eight busy loops beside the agents", measure: measureBusyCPUs},
	)
}

func measureCheckFailover(t lab.T, rounds int) result {
	const port = 8080
	l := lab.New(t, lab.Options{AgentFlags: []string{"--hold-down", "1s"}})
	l.ExpectDrops(t, "peer_unreachable", "no_flow")
	cloud, standby := l.Cloud(t), l.Node("h2")
	network := cloud.Network("checked", "10.0.0.0/24")
	member := cloud.Workload("member", "h3", network)
	listener, err := lab.Inside(member.Node, func() (*net.TCPListener, error) { return net.ListenTCP("tcp", &net.TCPAddr{Port: port}) })
	lab.Must(t, err)
	defer listener.Close()
	awaitCheck := func() netip.Addr {
		lab.Must(t, listener.SetDeadline(time.Now().Add(2*lab.Patience())))
		conn, err := listener.AcceptTCP()
		lab.Must(t, err)
		defer conn.Close()
		return conn.RemoteAddr().(*net.TCPAddr).AddrPort().Addr()
	}
	pool := cloud.LoadBalancer("checked", network.Subnets[0]).Listen("TCP", port, roundRobin)
	pool.Add(member, port)
	pool.Monitor("TCP", lab.Fields{"delay": 30})
	leader := awaitCheck()
	lab.Eventually(t, "the standby's probe port", func() error {
		if len(standby.Metrics(t).By("neutrino_port_info", "port")) == 0 {
			return errors.New("it has none")
		}
		return nil
	})
	l.CatchUp(t)
	lab.Must(t, l.Stop("server"))
	var seconds []float64
	for range rounds {
		began := time.Now()
		lab.Must(t, l.Cut("h1"))
		for awaitCheck() == leader {
			t.Logf("the leader had just sent a check")
		}
		seconds = append(seconds, time.Since(began).Seconds())
		lab.Must(t, l.Mend("h1"))
		for awaitCheck() != leader {
			t.Logf("the standby is still checking")
		}
		lab.Eventually(t, "the standby to stop", func() error {
			if len(standby.Metrics(t).By("neutrino_lb_member_healthy", "member")) > 0 {
				return errors.New("it still checks")
			}
			return nil
		})
	}
	return result{Rounds: rounds, Figures: []figure{newFigure("time", "s", seconds...).atMost(5)}}
}

func measureBusyCPUs(t lab.T, _ int) result {
	const loopsPerCPU, duration = 8, time.Minute
	l := lab.New(t, lab.Options{NoExternal: []string{"h3"}})
	cloud := l.Cloud(t)
	network := cloud.Network("busy", "10.0.0.0/24")
	cloud.Router("busy", network)
	cloud.Workload("a", "h3", network)
	l.CatchUp(t)
	ctx, cancel := context.WithTimeout(t.Context(), duration)
	defer cancel()
	var loops sync.WaitGroup
	for range loopsPerCPU * runtime.NumCPU() {
		loops.Go(func() { _, _ = l.Outside().Command(ctx, "sh", "-c", "while :; do :; done").Output() })
	}
	var takeovers, problems float64
	for ctx.Err() == nil {
		for _, host := range l.Hosts() {
			problems += host.Metrics(t).Sum("neutrino_agent_problems")
		}
		time.Sleep(time.Second)
	}
	loops.Wait()
	for _, host := range l.Hosts() {
		takeovers += host.Metrics(t).Sum("neutrino_gateway_takeovers_total")
	}
	return result{Figures: []figure{newFigure("takeovers", "addresses", takeovers).atMost(0), newFigure("problems", "readings", problems).atMost(0)}}
}

// measureGatewayCuts returns each fault's gap in milliseconds. It fails if any TCP connection breaks.
func measureGatewayCuts(t lab.T, fault gatewayFault) (gaps []float64) {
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
		mend := fault(t, l)
		awaitAnnouncing(t, l.Node("h2"), true)
		var gap time.Duration
		for _, p := range pulses {
			gap = max(gap, p.longestSilence(t))
		}
		gaps = append(gaps, float64(gap)/float64(time.Millisecond))
		useStreams()
		lab.Must(t, mend())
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
