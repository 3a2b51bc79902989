//go:build root

package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path"
	"strings"
	"sync/atomic"
	"testing"

	"neutrino/test/lab"
)

func TestLoadBalancerTraffic(t *testing.T) {
	t.Parallel()
	newBalancedFixture(t).runAll(t, []balancerCase{
		{"statistics", (*balancedFixture).testStatistics, ""},
		{"100 changes under load", (*balancedFixture).testChangesUnderLoad, ""},
	})
}

func statisticsOf(t *testing.T, cloud *lab.Cloud, balancer *lab.LoadBalancer) map[string]int {
	t.Helper()
	var answer struct{ Stats map[string]int }
	lab.Must(t, cloud.Request(t.Context(), http.MethodGet, balancer.Path()+"/stats", nil, &answer))
	return answer.Stats
}

func (s *balancedFixture) testStatistics(t *testing.T) {
	const payload, headers = 500, 28
	balancer := s.balancer(t)
	_, members := roundRobin(balancer, "UDP", s.a, s.b)
	s.CatchUp(t)
	var in, out, connections int
	send := func() {
		for range 10 {
			connections++
			reply := s.client.MustEcho(t, lab.UDP(balancer.VIP, vipPort).Via(s.client.V4(), uint16(21000+connections)), payload)
			in, out = in+headers+payload, out+headers+payload+len(fmt.Sprintln(reply.Server, reply.Peer))
		}
	}
	reported := func() error {
		if got := statisticsOf(t, s.cloud, balancer); got["bytes_in"] != in || got["bytes_out"] != out || got["total_connections"] != connections {
			return fmt.Errorf("they are %v, want %d bytes in, %d out and %d connections", got, in, out, connections)
		}
		return nil
	}
	send()
	lab.Eventually(t, "the statistics", reported)
	for i, host := range []*lab.Node{s.a.Host, s.b.Host} {
		awaitSeries(t, host, "neutrino_lb_member_connections_total", "member", path.Base(members[i]), true)
		for name, want := range map[string]int{"received_bytes_total": in / 2, "sent_bytes_total": out / 2, "connections_total": 5} {
			if got := host.Metrics(t).By("neutrino_lb_member_"+name, "member")[path.Base(members[i])]; int(got) != want {
				t.Errorf("%s of the member on %s is %v, want %d", name, host.Name, got, want)
			}
		}
	}
	for _, unit := range []string{"h1/agent", "server"} {
		lab.Must(t, s.Kill(unit))
		lab.Must(t, s.Start(t.Context(), unit))
		lab.Must(t, reported())
	}
	send()
	lab.Eventually(t, "the statistics after the restarts", reported)
	balancer.Delete(members[0])
	s.CatchUp(t)
	lab.Must(t, reported())
}

func (s *balancedFixture) testChangesUnderLoad(t *testing.T) {
	const firstPort = 9000
	var requests atomic.Int64
	balancer := s.balancer(t)
	echo, web := balancer.Listen("TCP", vipPort, "ROUND_ROBIN"), balancer.Listen("HTTP", vipPort+1, "SOURCE_IP_PORT")
	workloads, ports := []*lab.Workload{s.a, s.b, s.c}, map[*lab.Pool]uint16{echo: firstPort, web: firstPort + 100}
	members := map[*lab.Pool][]string{}
	add := func(pool *lab.Pool) {
		workload, port := workloads[len(members[pool])%len(workloads)], ports[pool]+uint16(len(members[pool]))
		if pool == echo {
			workload.Serve(t, port)
		} else {
			serveWeb(t, listenIn(t, workload.Node, int(port)), func(http.ResponseWriter, *http.Request) { requests.Add(1) })
		}
		members[pool] = append(members[pool], pool.MemberPath(pool.Add(workload, port)))
	}
	for _, pool := range []*lab.Pool{echo, echo, web, web} {
		add(pool)
	}
	s.CatchUp(t)
	conns := make([]*lab.Conn, 1000)
	for i := range conns {
		conns[i] = holdOpen(t, s.client.Node, tcpTo(balancer.VIP))
	}
	lab.Eventually(t, "the count of open connections", func() error {
		got := statisticsOf(t, s.cloud, balancer)
		return errors.Join(exactly(got["active_connections"], len(conns)), exactly(got["total_connections"], len(conns)))
	})

	// Each request is a new connection, and the pause between them leaves the daemons some CPU.
	script, report := s.Path("pace.lua"), &strings.Builder{}
	lab.Must(t, os.WriteFile(script, []byte("function delay() return 10 end\n"), 0o600))
	wrk := s.client.Command(t.Context(), "wrk", "-t1", "-c8", "-d10m", "--timeout", "1m", "-s", script, "-H", "Connection: close",
		fmt.Sprintf("http://%v:%d/", balancer.VIP, vipPort+1))
	wrk.Cmd.Stdout = report
	lab.Must(t, wrk.Start())
	lab.Eventually(t, "wrk to begin", func() error { return atLeast(int(requests.Load()), 20) })

	for change := range 100 {
		pool := []*lab.Pool{echo, web}[change%2]
		switch round, own := change/6, members[pool]; change / 2 % 3 {
		case 0:
			add(pool)
		case 1:
			balancer.Update(own[len(own)-1], lab.Fields{"weight": 2 + round%5})
		case 2:
			balancer.Update(own[round], lab.Fields{"weight": 0})
		}
		for _, conn := range conns[change*10:][:10] {
			answerer(t, conn)
		}
	}
	lab.Must(t, wrk.Cmd.Process.Signal(os.Interrupt))
	lab.Must(t, wrk.Cmd.Wait())
	if text := report.String(); !strings.Contains(text, "requests in") || strings.Contains(text, "Socket errors") || strings.Contains(text, "Non-2xx") {
		t.Errorf("wrk saw failures:\n%s", text)
	}
	for _, conn := range conns {
		answerer(t, conn)
	}
}
