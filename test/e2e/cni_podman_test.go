//go:build root && long

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"neutrino/test/lab"
)

func TestPodmanRunsContainers(t *testing.T) {
	t.Parallel()
	s := newCNILab(t)
	public := s.unusedFloatingIP()
	s.cloud.Network("red", "10.1.0.0/24")
	one, two := s.podman(s.h1), s.podman(s.h2)
	one.configure("blue")
	one.configure("red", lab.Fields{"network": "red", "capabilities": nil, "defaultRoute": false})
	two.configure("blue", lab.Fields{"publishOn": public})

	lab.Must(t, s.h1.Sysctl("net/ipv4/ip_nonlocal_bind", "1"))
	one.serve("a", "--network", "blue", "--network", "red", "--publish", public+":8001:8080")
	two.serve("b", "--network", "blue", "--ip", "10.0.0.80", "--ip6", "fd00:1::80", "--mac-address", "02:00:00:00:00:80", "--publish", "8000:8080")
	wantWords(t, two.run("exec", "b", "sh", "-c", "ip address; cat /etc/resolv.conf"), "10.0.0.80/24", "fd00:1::80/64", "02:00:00:00:00:80", "nameserver 10.0.0.53")
	wantWords(t, one.address("a", "red"), "10.1.0.")
	balancer := s.cloud.LoadBalancer("web", s.blue.Subnets[0])
	pool := balancer.Listen("TCP", vipPort, "ROUND_ROBIN")
	balancer.Create(pool.Path()+"/members", lab.Fields{"address": "10.0.0.80", "subnet_id": s.blue.Subnets[0], "protocol_port": memberPort})
	wantTraffic := func() {
		t.Helper()
		one.wantPage("a", "10.0.0.80:8080", "b")
		two.wantPage("b", one.address("a", "blue")+":8080", "a")
		one.wantPage("a", balancer.VIP.String(), "b")
		for port, want := range map[string]string{":8000": "b", ":8001": "a"} {
			if page := s.Outside().Run(t, "busybox", "wget", "-qO-", "http://"+public+port); page != want {
				t.Errorf("the published port %s has the page %q, not %q", port, page, want)
			}
		}
	}
	wantTraffic()
	one.run("restart", "a")
	two.run("restart", "b")
	wantTraffic()
	// The load balancer's probe ports would look like the plugin's.
	s.cloud.Delete(balancer.Path() + "?cascade=true")
	lab.Eventually(t, "only the containers' three ports to be plugged", func() error {
		return exactly(len(slices.DeleteFunc(s.leftovers(), func(left string) bool { return !strings.HasPrefix(left, "device:ntv") })), 3)
	})

	one.configure("wrong", lab.Fields{"network": "green"})
	_, err := one.command("run", "--rm", "--network", "wrong", "busybox", "true").Output()
	wantWords(t, fmt.Sprint(err), `has no network "green"`)

	one.run("run", "--rm", "--network", "blue", "--ip", "10.0.0.81", "busybox", "sh", "-c", "ip address | grep 10.0.0.81/24")
	port := s.cloud.Port(s.blue, lab.Fields{"name": "db"}, lab.Groups(s.cloud.List("security-groups?name=open")[0].ID()))
	taking := one.command("run", "--rm", "--network", "blue", "busybox", "ip", "address")
	taking.Cmd.Env = append(taking.Cmd.Env, "CNI_ARGS=NEUTRINO_PORT=db")
	addresses, err := taking.Output()
	lab.Must(t, err)
	wantWords(t, addresses, port.V4().String()+"/24")

	one.run("rm", "--force", "a")
	two.run("rm", "--force", "b")
	s.wantNothingLeft()

	// Podman forgets a container whose DEL has failed, so the next container's calls collect its port.
	one.serve("c", "--network", "blue")
	lab.Must(t, s.Stop("server"))
	one.run("rm", "--force", "c")
	lab.Must(t, s.Start(t.Context(), "server"))
	one.run("run", "--rm", "--network", "blue", "busybox", "true")
	s.wantNothingLeft()
}

func TestPodmanLeavesNothing(t *testing.T) {
	t.Parallel()
	const starts = 200
	s := newCNILab(t)
	t.Run("hosts", func(t *testing.T) {
		for _, host := range s.Hosts() {
			own := *s
			t.Run(host.Name, func(t *testing.T) {
				t.Parallel()
				own.t = t
				startAndStop(t, &own, host, starts/len(s.Hosts()))
			})
		}
	})
	s.wantNothingLeft()
}

// startAndStop kills Podman in every fourth start or stop, when the server has just carried out one of the plugin's requests.
func startAndStop(t *testing.T, s *cniLab, host *lab.Node, starts int) {
	p := s.podman(host)
	relayed, hook := s.relay(host)
	p.configure("blue", relayed, lab.Fields{"floatingNetwork": "public"})
	interrupt := func(writes, later int, pluginToo bool, args ...string) {
		killed := make(chan error, 1)
		hook.Store(afterWrite(writes, later, func() { killed <- p.killCaller(pluginToo) }))
		// A stop may leave the DEL to another process of Podman's, and so succeed.
		_, err := p.command(args...).Output()
		select {
		case err := <-killed:
			lab.Must(t, err)
		case <-time.After(lab.Patience()):
			t.Fatalf("podman %q was not killed, and ended with: %v", args, err)
		}
		hook.Store(nil)
	}
	for i := range starts {
		name, kind := fmt.Sprint("c", i), i/4
		pluginToo := kind%2 == 1
		switch {
		case i%4 != 0:
			wantWords(t, p.run("run", "--rm", "--network", "blue", "busybox", "ip", "address"), "10.0.0.")
			continue
		case kind%5 < 3:
			// An ADD writes the port and the floating IP, and its next request comes once the port is plugged.
			point := [][2]int{{1, 0}, {2, 0}, {2, 1}}[kind%5]
			interrupt(point[0], point[1], pluginToo, "run", "--name", name, "--network", "blue", "busybox", "true")
		default:
			p.serve(name, "--network", "blue")
			interrupt(kind%5-3, 0, pluginToo, "stop", name)
		}
		p.run("rm", "--force", name)
	}
}
