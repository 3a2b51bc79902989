//go:build root

package e2e

import (
	"bytes"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/prometheus/common/expfmt"

	"neutrino/control/certs/certstest"
	"neutrino/test/lab"
)

// meteredFixture has some of everything that is counted.
type meteredFixture struct {
	*lab.Lab
	cloud              *lab.Cloud
	web, client        *lab.Workload
	floating, frontend *lab.FloatingIP
	router             *lab.Router
	balancer           *lab.LoadBalancer
	pool               *lab.Pool
	member             string
}

func newMeteredFixture(t *testing.T, l *lab.Lab) *meteredFixture {
	s := &meteredFixture{Lab: l, cloud: l.Cloud(t)}
	network := s.cloud.Network("net", "10.0.0.0/24")
	s.router = s.cloud.Router("router", network)
	group := lab.Groups(s.cloud.Group("web", lab.Allow("tcp", 80, "0.0.0.0/0"), lab.Allow("udp", 80, "0.0.0.0/0")))
	s.web, s.client = s.cloud.Workload("web", "h1", network, group), s.cloud.Workload("client", "h2", network, group)
	s.web.Serve(t, 80)
	l.Outside().Serve(t, 80)
	s.floating = s.cloud.FloatingIP(s.web.ID, s.cloud.QoSPolicy("loose", lab.BandwidthLimit("egress", 1_000_000)))
	newForwardedIP(s.cloud).forward("tcp", vipPort, s.web)
	s.balancer = s.cloud.LoadBalancer("web", network.Subnets[0])
	s.pool = s.balancer.Listen("UDP", 80, "ROUND_ROBIN")
	s.member = s.pool.Add(s.web, 80)
	monitored := s.balancer.Listen("TCP", 80, "ROUND_ROBIN")
	monitored.Add(s.web, 80)
	monitored.Monitor("TCP")
	certificate := certstest.Issue(nil, "web", func(c *certstest.Issued) { c.NotAfter = c.NotAfter.AddDate(1, 0, 0) })
	secured := s.cloud.LoadBalancer("proxied", network.Subnets[0], proxied)
	secured.Create("lbaas/listeners", lab.Fields{
		"loadbalancer_id": secured.ID, "protocol": "TERMINATED_HTTPS", "protocol_port": 443, "default_tls_container_ref": s.cloud.Secret(certificate.Bundle("")),
	})
	s.frontend = s.cloud.FloatingIP(s.balancer.PortID)
	l.CatchUp(t)
	return s
}

// exercise makes every counter on the dashboard move.
func (s *meteredFixture) exercise(t *testing.T) {
	s.Outside().Reach(t, lab.TCP(s.floating.Addr, 80))
	s.Outside().Reach(t, lab.TCP(s.frontend.Addr, 80))
	s.client.Reach(t, lab.TCP(lab.RemoteAddr, 80))
	s.web.Host.AwaitDrop(t, "ingress_denied", func() { s.client.Blocked(t, lab.UDP(s.web.V4(), 81)) })
	s.cloud.In(t).List("ports")
	for _, host := range s.Hosts() {
		host.Resync(t) // The dashboard shows how long full syncs take.
	}
}

func TestMetrics(t *testing.T) {
	t.Parallel()
	l := newLab(t, lab.Options{Hosts: 2, AgentFlags: []string{"--metrics-listen", ":9697"}})
	prometheus := startPrometheus(t, l)
	s := newMeteredFixture(t, l)

	t.Run("packets and bytes are exact", s.checkTraffic)
	t.Run("flows are counted in the kernel", s.checkFill)
	t.Run("one host owns the gateway", s.checkOwner)
	t.Run("every dashboard query returns data", func(t *testing.T) {
		lab.Eventually(t, "Prometheus to scrape everything", func() error { return prometheus.hasData(t, "sum(up) == 3") })
		logs := s.logs(t)
		s.exercise(t)
		for _, query := range dashboardQueries(t) {
			lab.Eventually(t, "data", func() error { return prometheus.hasData(t, query) })
		}
		lab.Eventually(t, "no alert on a healthy lab", func() error { return prometheus.isQuiet(t) })
		if now := s.logs(t); now != logs || strings.Contains(now, "level=WARN") || strings.Contains(now, "level=ERROR") {
			t.Errorf("all is well, yet the logs were\n%s\nand are\n%s", logs, now)
		}
	})
	t.Run("promtool accepts the metrics and the rules", s.checkWithPromtool)
	t.Run("the manual lists every metric", func(t *testing.T) { checkMetricsList(t, l) })
	t.Run("series end with their objects", s.checkRemoval)
}

func (s *meteredFixture) logs(t *testing.T) (all string) {
	for _, unit := range []string{"server", "h1/agent", "h2/agent"} {
		log, err := s.Log(unit)
		lab.Must(t, err)
		all += log
	}
	return all
}

func (s *meteredFixture) checkTraffic(t *testing.T) {
	const datagrams = 5
	for _, counted := range []struct {
		prefix, label, id string
		call              lab.Call
	}{
		{"floating_ip", "address", s.floating.Addr.String(), lab.UDP(s.floating.Addr, 80)},
		{"lb_listener", "listener", s.pool.ListenerID, lab.UDP(s.frontend.Addr, 80)},
		{"lb_member", "member", s.member, lab.UDP(s.frontend.Addr, 80)},
	} {
		// The first packets may wait for a neighbour.
		s.Outside().Reach(t, counted.call)
		awaitSeries(t, s.web.Host, "neutrino_"+counted.prefix+"_sent_bytes_total", counted.label, counted.id, true)
		conn, err := s.Outside().Open(counted.call)
		lab.Must(t, err)
		wire, before := s.web.Capture(t, "eth0"), s.web.Host.Metrics(t)
		for range datagrams {
			_, err := conn.Echo(300)
			lab.Must(t, err)
		}
		lab.Must(t, conn.Close())
		after := s.web.Host.Metrics(t)
		for direction, outgoing := range map[string]bool{"received": false, "sent": true} {
			size := len(wire.Await("an echo", func(f lab.Frame) bool { return f.Outgoing == outgoing && len(f.Data()) > 300 }).Data()) - 14
			for unit, want := range map[string]int{"packets": datagrams, "bytes": datagrams * size} {
				grown := func(prefix, label, id string) int {
					name := fmt.Sprintf("neutrino_%s_%s_%s_total", prefix, direction, unit)
					return int(after.By(name, label)[id] - before.By(name, label)[id])
				}
				// The port also carries the monitor's probes.
				if got, port := grown(counted.prefix, counted.label, counted.id), grown("port", "port", s.web.ID); got != want || port < want {
					t.Errorf("%s %s %d %s, and its port %d; want %d", counted.prefix, direction, got, unit, port, want)
				}
			}
		}
	}
}

func (s *meteredFixture) checkFill(t *testing.T) {
	const connections = 20
	for range connections {
		holdOpen(t, s.client.Node, lab.TCP(lab.RemoteAddr, 80))
	}
	for range connections {
		s.client.MustEcho(t, lab.UDP(lab.RemoteAddr, 80), 8) // One exchange does not establish a flow.
	}
	lab.Eventually(t, "the flows to be counted", func() error {
		m := s.client.Host.Metrics(t)
		entries := m.By("neutrino_map_entries", "map")
		counts := []float64{
			entries["flows"], entries["recent_flows"], m.By("neutrino_port_flows", "port")[s.client.ID], m.By("neutrino_snat_flows", "port")[s.client.ID],
		}
		for _, count := range counts {
			if count < connections || count > m.By("neutrino_map_capacity", "map")["flows"] {
				return fmt.Errorf("the counts are %v", counts)
			}
		}
		return nil
	})
}

func (s *meteredFixture) checkOwner(t *testing.T) {
	address := s.router.Gateway.Addresses.V4().String()
	lab.Eventually(t, "one owner", func() error {
		var owners float64
		for _, host := range s.Hosts() {
			owners += host.Metrics(t).By("neutrino_gateway_owner", "address")[address]
		}
		if owners != 1 {
			return fmt.Errorf("%s has %v", address, owners)
		}
		return nil
	})
}

func (s *meteredFixture) checkWithPromtool(t *testing.T) {
	s.Server().Run(t, "promtool", "check", "config", prometheusDir+"/prometheus.yml")
	s.Server().Run(t, "promtool", "test", "rules", prometheusDir+"/alerts_test.yml")
	for _, node := range []*lab.Node{s.Server(), s.web.Host} {
		var text bytes.Buffer
		for _, family := range node.Metrics(t) {
			_, err := expfmt.MetricFamilyToText(&text, family)
			lab.Must(t, err)
		}
		command := node.Command(t.Context(), "promtool", "check", "metrics")
		command.Cmd.Stdin = &text
		_, err := command.Output()
		lab.Must(t, err)
	}
	for _, path := range []string{"/healthz", "/readyz"} {
		_, err := s.web.Host.Agent(t.Context(), http.MethodGet, path)
		lab.Must(t, err)
	}
}

func (s *meteredFixture) checkRemoval(t *testing.T) {
	const listenerBytes = "neutrino_lb_listener_received_bytes_total"
	before := s.web.Host.Metrics(t).By(listenerBytes, "listener")[s.pool.ListenerID]
	s.cloud.In(t).Delete(s.pool.MemberPath(s.member))
	s.cloud.In(t).Delete("floatingips/" + s.floating.ID)
	awaitSeries(t, s.web.Host, "neutrino_lb_member_received_bytes_total", "member", s.member, false)
	awaitSeries(t, s.web.Host, "neutrino_floating_ip_sent_bytes_total", "address", s.floating.Addr.String(), false)
	if after := s.web.Host.Metrics(t).By(listenerBytes, "listener")[s.pool.ListenerID]; after != before || after == 0 {
		t.Errorf("the listener had received %v bytes, and without its member %v", before, after)
	}
}
