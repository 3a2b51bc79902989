//go:build root && long

package e2e

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"neutrino/test/lab"
)

func TestProxiesFailNoRequest(t *testing.T) {
	t.Parallel()
	s := newWebFixture(t, lab.Options{ServerFlags: []string{"--gateway-hosts", "2"}})
	balancer, web := s.site(t, nil, s.a, s.b)
	url := urlOf(s.cloud.FloatingIP(balancer.PortID).Addr, "/")
	s.CatchUp(t)

	s.run(t, "100 changes", func(s *webFixture, t *testing.T) {
		finish := startUpload(t, s.Outside(), url)
		underLoad(t, s.Outside(), url, func() {
			for i := range 25 {
				// The first gives each proxy a further port, and the last takes it away.
				member := web.MemberPath(web.Add(s.c, memberPort))
				balancer.Update("lbaas/listeners/"+web.ListenerID, lab.Fields{"timeout_member_data": 600000 + i, "timeout_client_data": 600000})
				balancer.Update(member, lab.Fields{"weight": 2 + i})
				balancer.Delete(member)
			}
		})
		finish()
		lab.Eventually(t, "the ports on the subnet that has no member to go", func() error {
			return exactly(len(s.cloud.AsAdmin().List("ports?network_id="+s.back.ID+"&device_id="+balancer.ID)), 0)
		})
	}, "no_route")

	s.run(t, "a member stops", func(s *webFixture, t *testing.T) {
		stop := serveMirror(t, s.b.Node, healthPort, nil)
		member := web.MemberPath(s.cloud.List(web.Path() + "/members?name=b")[0].ID())
		balancer.Update(member, lab.Fields{"monitor_port": healthPort})
		monitor := "lbaas/healthmonitors/" + web.Monitor("HTTP", patientProbes)
		s.cloud.Await(member, "operating_status", "ONLINE")
		host := s.proxyHosts(t, balancer)[0]
		before := host.SoleProxy(t, balancer.ID)
		stop()
		s.cloud.Await(balancer.Path(), "operating_status", "DEGRADED")
		awaitServersOf(t, s.Outside(), url, "a")
		if host.SoleProxy(t, balancer.ID) != before {
			t.Error("a member's health took a new process")
		}
		balancer.Delete(monitor)
		awaitServersOf(t, s.Outside(), url, "a b")
	})

	s.run(t, "agents restart", func(s *webFixture, t *testing.T) {
		host := s.proxyHosts(t, balancer)[0]
		before, finish := host.SoleProxy(t, balancer.ID), startUpload(t, s.Outside(), url)
		underLoad(t, s.Outside(), url, func() {
			restartAgents(t, s.Lab, "h1", "h2", "h3")
			awaitGauge(t, host, "neutrino_lb_proxy_up", 1)
			if host.SoleProxy(t, balancer.ID) != before {
				t.Error("the new agent has replaced a proxy that was right")
			}
			balancer.Update(web.Path(), lab.Fields{"lb_algorithm": "LEAST_CONNECTIONS"})
		})
		finish()
	})

	s.run(t, "a proxy dies or hangs", func(s *webFixture, t *testing.T) {
		host := s.proxyHosts(t, balancer)[0]
		signal := func(signal unix.Signal) {
			for _, pid := range host.ProxyPIDs(t, balancer.ID) {
				_ = unix.Kill(pid, signal) // a replaced one may have just ended
			}
		}
		signal(unix.SIGKILL)
		awaitGauge(t, host, "neutrino_lb_proxy_restarts_total", 1)
		awaitGauge(t, host, "neutrino_lb_proxy_up", 1)
		wantText(t, "after a restart", serversOf(t, s.Outside(), url), "a b")
		killed := host.SoleProxy(t, balancer.ID)
		lab.Must(t, errors.Join(s.Stop("server"), s.Stop(host.Name+"/agent")))
		signal(unix.SIGKILL)
		lab.Must(t, s.Launch(t.Context(), host.Name+"/agent"))
		lab.Eventually(t, "a new agent to start it without the server", func() error {
			if host.SoleProxy(t, balancer.ID) == killed {
				return errors.New("the old one is still ending")
			}
			return nil
		})
		for _, unit := range []string{"server", host.Name + "/agent"} {
			lab.Must(t, s.Start(t.Context(), unit))
		}
		s.CatchUp(t)
		awaitNoProblem(t, s.Lab)
		awaitServersOf(t, s.Outside(), url, "a b")
		lab.Eventually(t, "the revived process to be replaced", func() error {
			text, err := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", host.SoleProxy(t, balancer.ID)))
			return errors.Join(err, exactly(strings.Count(string(text), "next.cfg"), 1))
		})

		arm := s.cloud.AsAdmin().List("ports?binding:host_id=" + host.Name + "&device_id=" + balancer.ID + "&fixed_ips=subnet_id=" + s.front.Subnets[0])[0].ID()
		iproute(t, host, "link set down ntv"+arm[:11])
		wantText(t, "after its device was set down", serversOf(t, s.Outside(), url), "a b")

		hung := host.SoleProxy(t, balancer.ID)
		signal(unix.SIGSTOP)
		awaitProblem(t, host, "object", "HAProxy does not answer")
		other := s.cloud.LoadBalancer("other", s.front.Subnets[0])
		other.Listen("TCP", vipPort, "ROUND_ROBIN").Add(s.b, memberPort)
		s.CatchUp(t)
		awaitServersOf(t, s.a.Node, urlOf(other.VIP, "/"), "b")
		if host.SoleProxy(t, balancer.ID) != hung {
			t.Error("the other driver's load balancer has waited until the hung proxy was replaced")
		}
		s.cloud.Delete(other.Path() + "?cascade=true")
		awaitServersOf(t, s.Outside(), url, "a b")
		signal(unix.SIGCONT)
		awaitNoProblem(t, s.Lab)
	})

	s.run(t, "a drain", func(s *webFixture, t *testing.T) {
		leaver := s.proxyHosts(t, balancer)[0]
		var uploads []func()
		for range 16 {
			uploads = append(uploads, startUpload(t, s.Outside(), url))
		}
		underLoad(t, s.Outside(), url, func() {
			drain := s.Server().Command(t.Context(), "neutrino", "drain", leaver.Name)
			lab.Must(t, drain.Start())
			awaitGauge(t, leaver, "neutrino_lb_proxy_up", 0)
			for _, finish := range uploads {
				finish()
			}
			lab.Must(t, drain.Cmd.Wait())
		})
		if hosts := s.proxyHosts(t, balancer); len(hosts) != 2 || slices.ContainsFunc(hosts, func(h *lab.Node) bool { return h.Name == leaver.Name }) {
			t.Errorf("after the drain of %s, the proxies are on %v", leaver.Name, hosts)
		}
		s.Server().Run(t, "neutrino", "drain", "--undo", leaver.Name)
	})
}

func awaitServersOf(t *testing.T, client *lab.Node, url, want string) {
	t.Helper()
	lab.Eventually(t, "requests to reach "+want, func() error {
		command := curlCommand(append([]string{"--fail", "--fail-early", "--max-time", fmt.Sprint(lab.Scaled(2 * time.Second).Seconds()), "-H", "Connection: close"}, slices.Repeat([]string{url}, 12)...)...)
		if _, err := client.Command(t.Context(), command...).Output(); err != nil {
			return err
		}
		if got := serversOf(t, client, url); got != want {
			return errors.New("they reach " + got)
		}
		return nil
	})
}

// startUpload begins a request that stays under way until finish, which checks its answer.
func startUpload(t *testing.T, client *lab.Node, url string) (finish func()) {
	t.Helper()
	body, sender := io.Pipe()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, url, body)
	lab.Must(t, err)
	result, web := make(chan error, 1), client.HTTP()
	web.Timeout = 0
	go func() {
		response, err := web.Do(request)
		if err == nil {
			if err = response.Body.Close(); response.StatusCode != http.StatusOK {
				err = errors.New(response.Status)
			}
		}
		result <- err
	}()
	_, err = sender.Write([]byte("begun"))
	lab.Must(t, err)
	return func() {
		t.Helper()
		if err := errors.Join(sender.Close(), <-result); err != nil {
			t.Errorf("a request that was under way has failed: %v", err)
		}
	}
}

// The proxies are on h1 and h2, since h3 has no HAProxy. The members and the client are on h2 and h3.
func TestProxiesOutliveAHost(t *testing.T) {
	t.Parallel()
	s := newWebFixture(t, lab.Options{HostFlags: map[string][]string{"h3": {"--haproxy", "no-such-program"}}})
	balancer, web := s.site(t, nil, s.b, s.c)
	s.b.Serve(t, echoPort)
	balancer.Listen("TCP", echoPort, "ROUND_ROBIN").Add(s.b, echoPort)
	s.CatchUp(t)
	h1, h2, h3, url := s.Node("h1"), s.Node("h2"), s.Node("h3"), urlOf(balancer.VIP, "/")
	if _, err := os.Stat(h3.Path("run", "proxies")); err == nil {
		t.Error("a host without HAProxy was given a proxy")
	}
	awaitLogged(t, s.Lab, "h3/agent", "HAProxy is not installed")

	onH2 := addressOfProxy(t, s, balancer, "h2")
	var kept []*lab.Conn
	for len(kept) < 5 {
		conn, err := s.client.Open(lab.TCP(balancer.VIP, echoPort))
		lab.Must(t, err)
		reply, err := conn.Echo(10)
		if lab.Must(t, err); reply.Peer.Addr().String() == onH2 {
			kept = append(kept, conn)
		} else {
			conn.Close()
		}
	}
	s.ExpectDrops(t, strings.Fields(failoverDrops)...)
	lab.Must(t, s.Cut("h1"))
	// A client whose first SYN goes to the dead host sends it again.
	wantText(t, "the servers just after", serversOf(t, s.client.Node, url), "b c")
	for _, conn := range kept {
		_, err := conn.Echo(10)
		lab.Must(t, errors.Join(err, conn.Close()))
	}

	// h1 misses a change, and must take no client until it has it.
	s.cloud.Create("lbaas/l7policies", lab.Fields{
		"listener_id": web.ListenerID, "action": "REJECT", "rules": []lab.Fields{{"type": "PATH", "compare_type": "EQUAL_TO", "value": "/secret"}},
	})
	lab.Must(t, s.Mend("h1"))
	balancer.AwaitActive()
	awaitNoProblem(t, s.Lab)
	s.CatchUp(t)
	lab.Eventually(t, "both proxies to get clients", func() error {
		before := h1.Metrics(t).Sum("neutrino_lb_listener_connections_total")
		statuses := curl(t, s.client.Node, slices.Concat([]string{"-H", "Connection: close", "-w", "%{http_code}"}, slices.Repeat([]string{"-o", os.DevNull, url + "secret"}, 12))...)
		wantText(t, "the answers", statuses, strings.Repeat("403", 12))
		return atLeast(int(h1.Metrics(t).Sum("neutrino_lb_listener_connections_total")-before), 1)
	})

	// A load balancer that is deleted while an agent is stopped leaves nothing there.
	lab.Must(t, s.Stop("h2/agent"))
	s.cloud.Delete(balancer.Path() + "?cascade=true")
	lab.Must(t, s.Start(t.Context(), "h2/agent"))
	lab.Eventually(t, "the orphan to go", func() error {
		left, _ := os.ReadDir(h2.Path("run", "proxies"))
		return exactly(len(left), 0)
	})
}

func addressOfProxy(t *testing.T, s *webFixture, balancer *lab.LoadBalancer, host string) string {
	ports := s.cloud.AsAdmin().List(fmt.Sprintf("ports?binding:host_id=%s&device_id=%s&fixed_ips=subnet_id=%s", host, balancer.ID, s.front.Subnets[0]))
	lab.Must(t, exactly(len(ports), 1))
	return ports[0]["fixed_ips"].([]any)[0].(map[string]any)["ip_address"].(string)
}

// Every edge of a routed network serves the VIP, and cleanup takes a host's proxy with it.
func TestCoreProxiesOnARoutedNetwork(t *testing.T) {
	t.Parallel()
	s := newWebFixture(t, lab.Options{BGP: true})
	balancer := s.cloud.LoadBalancer("public", s.cloud.Public().Subnets[0], proxied)
	web := balancer.Listen("HTTP", vipPort, "ROUND_ROBIN")
	web.Add(s.b, memberPort)
	web.Add(s.c, memberPort)
	awaitServersOf(t, s.Outside(), urlOf(balancer.VIP, "/"), "b c")
	awaitNoProblem(t, s.Lab)

	h1 := s.Node("h1")
	pid := h1.SoleProxy(t, balancer.ID)
	lab.Must(t, s.Stop("h1/agent"))
	wantWords(t, h1.Run(t, "neutrino", "cleanup"), "stop the proxy of load balancer "+balancer.ID)
	if _, err := os.Stat(fmt.Sprintf("/proc/%d/ns/net", pid)); err == nil {
		t.Error("the proxy still runs")
	}
	awaitServersOf(t, s.Outside(), urlOf(balancer.VIP, "/"), "b c")
}
