//go:build root && long

package e2e

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"neutrino/agent/inspect"
	"neutrino/agent/inspect/trace"
	"neutrino/test/lab"
)

// The commands run in the node "server", which has no agent.
func TestTheFleetAnswersFromOnePlace(t *testing.T) {
	t.Parallel()
	l := newLab(t, lab.Options{NoExternal: []string{"h3"}})
	w, server, h3 := newWebTier(t, l, "ROUND_ROBIN"), l.Server(), l.Node("h3")
	inner := w.cloud.Workload("inner", "h3", w.network, lab.Groups(w.group))
	floating := w.cloud.FloatingIP(inner.ID).Addr
	l.CatchUp(t)
	run := func(t *testing.T, line string) string { return server.Run(t, "sh", "-c", line) }

	t.Run("status and hosts", func(t *testing.T) {
		version := strings.Fields(run(t, "neutrino --version"))[2]
		if report := neutrinoJSON[inspect.Report](t, h3, "neutrino status --host h1"); report.Host != "h1" || report.Version != version || len(report.Maps) == 0 {
			t.Errorf("h3 is told %s", asJSON(report))
		}
		// On the server, its own file is the login.
		wantWords(t, run(t, "env -u OS_AUTH_URL neutrino status"), "h1, vxlan", "h2, vxlan", "h3, vxlan", "Gateway for")
		for _, node := range []*lab.Node{server, h3} {
			hosts := neutrinoJSON[[]lab.Fields](t, node, "neutrino hosts")
			if got := fmt.Sprintln(hosts[0]["host"], hosts[0]["state"], hosts[0]["version"], hosts[0]["hooks"], hosts[2]["ports"], hosts[0]["gateways"], hosts[2]["from"]); got !=
				fmt.Sprintln("h1 ok", version, "[xdp] 2 3 10.99.0.13") {
				t.Errorf("the overview is %s", asJSON(hosts))
			}
		}
		if _, served := h3.Metrics(t).By("neutrino_build_info", "version")[version]; !served {
			t.Error("no metric has the version")
		}
		wantWords(t, neutrinoFails(t, server, "status", "--host", "h9"), `no host named "h9"`)
		wantWords(t, neutrinoFails(t, server, "status", "--host", "h1", "--all-hosts"), "either")
	})

	t.Run("where", func(t *testing.T) {
		for _, asked := range []string{"inner", inner.ID, inner.MAC.String(), strings.ToUpper(inner.MAC.String())} {
			owners := neutrinoJSON[[]inspect.Owner](t, server, "neutrino where "+asked)
			if len(owners) != 2 || owners[0].Address != inner.V4() || owners[0].Host != "h3" || owners[1].Address != floating || owners[1].Announcer != "h1" || owners[1].AnnouncerAssumed {
				t.Errorf("%s is %s", asked, asJSON(owners))
			}
		}
		wantWords(t, h3.Run(t, "neutrino", "where", "web"), "load balancer web", w.balancer.VIP.String(), w.public.String(), "router web")
		wantWords(t, neutrinoFails(t, server, "where", "nobody"), "nothing that the hosts can reach")
	})

	t.Run("a trace is one story", func(t *testing.T) {
		for flags, hosts := range map[string][]string{
			"--from inner --to a:80": {"h3", "h1"}, "--host h2 --from inner --to a:80": {"h3", "h1"},
			"--from outside --to " + floating.String() + ":80": {"h1", "h3"},
		} {
			if story := neutrinoJSON[trace.Result](t, server, "neutrino trace "+flags); story.Outcome != trace.Delivered || !slices.Equal(story.Hosts, hosts) {
				t.Errorf("%s gives %s", flags, asJSON(story))
			}
		}
		wantWords(t, run(t, "neutrino trace --from outside --to "+floating.String()+":80"), ", on h1", "in a tunnel to h3", "port inner gets")
		wantWords(t, neutrinoFails(t, server, "trace", "--from", "nobody", "--to", "a"), "h1, h2, h3: --from: this host knows no port")
	})

	t.Run("flows", func(t *testing.T) {
		holdOpen(t, inner.Node, lab.TCP(w.a.V4(), memberPort))
		var hosts []any
		for _, flow := range neutrinoJSON[[]lab.Fields](t, server, "neutrino flows --state established --address "+inner.V4().String()) {
			hosts = append(hosts, flow["host"])
		}
		if fmt.Sprint(hosts) != "[h1 h3]" {
			t.Errorf("the connection is listed on %v", hosts)
		}
		wantWords(t, run(t, "neutrino flows --port inner --duration 2s"), "h3  open", "established")
	})

	t.Run("drops", func(t *testing.T) {
		l.ExpectDrops(t, "spoofed_source")
		iproute(t, inner.Node, "address add 10.0.0.99/24 dev eth0")
		forger := inner.Command(t.Context(), "ping", "-I", "10.0.0.99", "-i0.1", "-w", patienceInSeconds(), w.a.V4().String())
		lab.Must(t, forger.Start())
		defer func() { _, _ = forger.Cmd.Process.Kill(), forger.Cmd.Wait() }()
		capture := server.Path("drops.pcapng")
		wantWords(t, run(t, "neutrino drops --count 2 --port inner --pcap "+capture), "h3  spoofed_source",
			fmt.Sprintf("sent from 10.0.0.99 with %s, allowed %s with %[1]s", inner.MAC, inner.V4()))
		if saved, err := os.ReadFile(capture); err != nil || !strings.Contains(string(saved), string(inner.MAC[:])) {
			t.Errorf("the capture lacks the frame: %v", err)
		}
		wantWords(t, run(t, "neutrino drops --reason spoofed_source"), "HOST", "h3")
		lab.Eventually(t, "the host to end its watch", func() error {
			_, err := h3.Command(t.Context(), "neutrino", "drops", "--count", "1").Output()
			return err
		})
	})

	t.Run("two tenants with the same names and addresses", func(t *testing.T) {
		other := l.Project(t, "twin")
		twin := other.Workload("twin", "h2", other.Network("web", "10.0.0.0/24"), lab.At(w.a.V4().String()))
		other.Update("ports/"+twin.ID, lab.Fields{"name": "a"})
		l.CatchUp(t)
		for _, line := range []string{"neutrino trace --from b --to a:80", "neutrino trace --from b --to " + twin.ID + ":80"} {
			story := neutrinoJSON[trace.Result](t, server, line)
			if story.Port.ID != w.a.ID || strings.Contains(line, twin.ID) != strings.Contains(fmt.Sprint(story.Warnings), "leads to another port") {
				t.Errorf("%s gives %s", line, asJSON(story))
			}
		}
		wantWords(t, neutrinoFails(t, server, "flows", "--port", "a"), "2 ports match", twin.ID, w.a.ID)
		wantWords(t, run(t, "neutrino where a"), fmt.Sprint(other.Get("ports/" + twin.ID)["project_id"]))
		other.Update("ports/"+twin.ID, lab.Fields{"name": "twin"})
		l.CatchUp(t)
	})

	t.Run("info metrics", func(t *testing.T) {
		awaitSeries(t, h3, "neutrino_port_info", "name", "inner", true)
		awaitSeries(t, l.Node("h2"), "neutrino_lb_member_info", "name", "b", true)
	})

	t.Run("a host that does not answer is named", func(t *testing.T) {
		lab.Must(t, l.Signal("h3/agent", unix.SIGSTOP))
		wantWords(t, neutrinoFails(t, server, "status"), "h1, vxlan", "it does not answer", "host h3 has 1 problem")
		lab.Must(t, l.Signal("h3/agent", unix.SIGCONT))
		lab.Must(t, l.Stop("h3/agent"))
		wantWords(t, neutrinoFails(t, server, "where", "a"), "port a", "h3: its agent is not connected")
		wantWords(t, neutrinoFails(t, server, "trace", "--from", "a", "--to", "inner:80"), "in a tunnel to h3", "h3: its agent is not connected")
		wantWords(t, neutrinoFails(t, server, "flows", "--duration", "1s"), "h3 is not being watched")
		wantWords(t, run(t, "neutrino hosts"), "silent", "h3: its agent is not connected")
		lab.Must(t, l.Stop("server"))
		wantWords(t, run(t, "neutrino hosts"), "unknown", "10.99.0.13")
		wantWords(t, neutrinoFails(t, server, "status"), "cannot reach the server")
	})
}
