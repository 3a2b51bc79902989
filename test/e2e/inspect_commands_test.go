//go:build root && long

package e2e

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"neutrino/agent/inspect"
	"neutrino/loader"
	"neutrino/test/lab"
)

// follower is a command that prints a line for each event.
type follower struct {
	*lab.Command
	out, errs *bufio.Reader
}

func startFollower(t *testing.T, host *lab.Node, line string) follower {
	t.Helper()
	command := host.Command(t.Context(), strings.Fields(line)...)
	pipe := func(into *io.Writer) *bufio.Reader {
		read, write, err := os.Pipe()
		lab.Must(t, err)
		lab.Must(t, read.SetDeadline(time.Now().Add(2*lab.Patience())))
		*into = write
		t.Cleanup(func() { _, _ = read.Close(), write.Close() })
		return bufio.NewReader(read)
	}
	f := follower{command, pipe(&command.Cmd.Stdout), pipe(&command.Cmd.Stderr)}
	lab.Must(t, command.Start())
	t.Cleanup(func() { _, _ = command.Cmd.Process.Kill(), command.Cmd.Wait() })
	return f
}

func nextLine(t *testing.T, from *bufio.Reader) string {
	t.Helper()
	line, err := from.ReadString('\n')
	lab.Must(t, err)
	return line
}

func nextEvent[T any](t *testing.T, f follower) (event T) {
	t.Helper()
	lab.Must(t, json.Unmarshal([]byte(nextLine(t, f.out)), &event))
	return event
}

func (s *inspectedFixture) testFlows(t *testing.T) {
	h1 := s.Node("h1")
	following := startFollower(t, h1, "neutrino flows --follow --interval 20ms --json --port web --address :4200")
	conn, err := s.Outside().Open(lab.TCP(s.webPublic, memberPort).Via(lab.RemoteAddr, 4200))
	lab.Must(t, err)
	_, err = conn.Echo(8)
	lab.Must(t, err)
	flows := neutrinoJSON[[]inspect.Flow](t, h1, "neutrino flows --protocol tcp --state established --address 198.51.100.7:4200")
	if len(flows) != 1 || flows[0].Owner.ID != s.web.ID || flows[0].Destination != s.web.V4() || flows[0].Wire.Destination != s.webPublic || flows[0].Direction != "ingress" {
		t.Errorf("the flows are %s", asJSON(flows))
	}
	if first := nextEvent[inspect.Flow](t, following); first.SourcePort != 4200 || first.Event != "new" && first.Event != "open" {
		t.Errorf("the first event is %+v", first)
	}
	lab.Must(t, conn.Close())
	for event := nextEvent[inspect.Flow](t, following); event.State != "closed"; event = nextEvent[inspect.Flow](t, following) {
		if event.Event != "changed" {
			t.Fatalf("before the flow closed came %+v", event)
		}
	}

	s.cache.MustEcho(t, lab.UDP(s.shop.VIP, vipPort).Via(netip.Addr{}, 4201), 8)
	s.cache.MustEcho(t, lab.UDP(lab.RemoteAddr, memberPort).Via(netip.Addr{}, 4201), 8)
	printed := h1.Run(t, "neutrino", "flows", "--address", ":4201")
	t.Log("\n" + printed)
	wantWords(t, printed, "port cache", "member 10.0.", s.router.Gateway.Addresses.V4().String(), "router edge")
	if others := neutrinoJSON[[]inspect.Flow](t, h1, "neutrino flows --port web --address :4201"); len(others) != 0 {
		t.Errorf("another port has the flows %s", asJSON(others))
	}
}

func (s *inspectedFixture) testDrops(t *testing.T) {
	h1, file := s.Node("h1"), filepath.Join(t.TempDir(), "drops.pcapng")
	watching := startFollower(t, h1, "neutrino drops --json --count 2 --port web --reason firewall_denied,too_big --pcap "+file)
	wantWords(t, nextLine(t, watching.errs), "watching")
	wantWords(t, neutrinoFails(t, h1, "drops", "--follow"), "another `neutrino drops` is watching")

	denied := realPacket{"tcp", netip.AddrPortFrom(s.web.V4(), 4300), netip.AddrPortFrom(s.db.V4(), firewallDenies), 1000}
	otherReason := realPacket{"udp", denied.from, netip.AddrPortFrom(s.db.V4(), firewallRejects), 100}
	otherReason.send(t, s.web.Node)
	denied.send(t, s.web.Node)
	if drop := nextEvent[inspect.Drop](t, watching); drop.Reason != "firewall_denied" || drop.From.Name != "web" || drop.Destination != s.db.V4() ||
		drop.DestinationPort != firewallDenies || drop.Length != 1014 {
		t.Errorf("the drop is %s", asJSON(drop))
	}
	realPacket{"tcp", netip.AddrPortFrom(s.web.V6(), 4301), netip.AddrPortFrom(s.db.V6(), firewallDenies), 100}.send(t, s.web.Node)
	lab.Must(t, watching.Cmd.Wait())
	wantWords(t, h1.Run(t, "tcpdump", "-Z", "root", "-nr", file), s.web.V4().String()+".4300 > ", s.web.V6().String()+".4301 > ", "Flags [S]")

	// The watch is free again. What came out of a tunnel is named too, and a tenant's name cannot reach the terminal raw.
	s.cloud.Update("ports/"+s.cache.ID, lab.Fields{"name": "cache\x1b[2J", "security_groups": []string{}})
	defer s.cloud.Update("ports/"+s.cache.ID, lab.Fields{"name": "cache", "security_groups": []string{s.open}})
	s.CatchUp(t)
	watching = startFollower(t, h1, "neutrino drops --duration 1m --address :4302")
	nextLine(t, watching.errs)
	realPacket{"udp", netip.AddrPortFrom(s.db.V4(), 4302), netip.AddrPortFrom(s.cache.V4(), 53), 100}.send(t, s.db.Node)
	line := nextLine(t, watching.out)
	t.Log(line)
	wantWords(t, line, "ingress_denied", fmt.Sprintf("udp %s:4302 > %s:53", s.db.V4(), s.cache.V4()), `from port db to port cache\x1b[2J at `)
	lab.Must(t, errors.Join(watching.Cmd.Process.Signal(os.Interrupt), watching.Cmd.Wait()))
	wantWords(t, h1.Run(t, "neutrino", "drops"), "firewall_denied", inspect.Explain("firewall_denied").Remedy)
	h1.Run(t, "neutrino", "drops", "--duration", "10ms")
}

func (s *inspectedFixture) testWhere(t *testing.T) {
	h3 := s.Node("h3")
	printed := h3.Run(t, "neutrino", "where", s.webPublic.String())
	t.Log("\n" + printed)
	wantWords(t, printed, "floating IP "+s.webPublic.String(), "network public", "port web ("+s.web.ID+")", s.web.V4().String(), "Announcer   h1")
	wantWords(t, h3.Run(t, "neutrino", "where", s.app.V4().String()), "port app", "h2", "member "+s.app.V4().String()+":8080", "load balancer shop")
	wantWords(t, h3.Run(t, "neutrino", "where", s.Node("h2").TunnelAddr().String()), "host h2")
	wantWords(t, s.Node("h1").Run(t, "neutrino", "where", "203.0.113.1"), "subnet 203.0.113.0/24", "subnet gateway", "network public")

	// Each host names as the announcer the one whose status says so.
	gateway := s.router.Gateway.Addresses.V4()
	for _, host := range s.Hosts() {
		owners := neutrinoJSON[[]inspect.Owner](t, host, "neutrino where "+gateway.String())
		if len(owners) != 1 || owners[0].Object.ID != s.router.ID || owners[0].Role != inspect.RoleGateway {
			t.Fatalf("%s says %s", host.Name, asJSON(owners))
		}
		held := slices.ContainsFunc(reportOf(t, host).Announced, func(a inspect.Announced) bool { return a.Address == gateway })
		if held != (owners[0].Announcer == host.Name) {
			t.Errorf("%s says that %s announces the gateway, and of itself: %v", host.Name, owners[0].Announcer, held)
		}
	}
}

// reportOf also checks that the exit status tells whether there are problems.
func reportOf(t *testing.T, host *lab.Node) (report inspect.Report) {
	t.Helper()
	printed := host.Run(t, "sh", "-c", "neutrino status --json 2>/dev/null; echo $?")
	lab.Must(t, json.Unmarshal([]byte(printed[:len(printed)-1]), &report))
	if exit := printed[len(printed)-1:]; (exit == "0") != (len(report.Problems) == 0) {
		t.Errorf("the exit status is %s with the problems %q", exit, report.Problems)
	}
	return report
}

func (s *inspectedFixture) testStatus(t *testing.T) {
	h2 := s.Node("h2")
	lab.Eventually(t, "the gateway hosts to be well", func() error {
		if problems := slices.Concat(reportOf(t, s.Node("h1")).Problems, reportOf(t, h2).Problems); len(problems) > 0 {
			return fmt.Errorf("%q", problems)
		}
		return nil
	})
	report := reportOf(t, h2)
	if !report.AgentAnswers || report.Uplinks[0].Hook != loader.HookXDP {
		t.Errorf("the status is %s", asJSON(report))
	}
	if ports := report.Maps[slices.IndexFunc(report.Maps, func(m loader.MapFill) bool { return m.Name == "ports" })]; ports.Entries != report.AdmittedPorts || ports.Capacity != 8192 {
		t.Errorf("with %d ports, the map has %+v", report.AdmittedPorts, ports)
	}
	printed := s.Node("h1").Run(t, "neutrino", "status") + "\n" + h2.Run(t, "neutrino", "status")
	t.Log("\n" + printed)
	wantWords(t, printed, "connected", "Fullest maps", s.router.Gateway.Addresses.V4().String()+" of router edge", s.shopPublic.String()+" of load balancer shop", "of its own ports")

	h3 := s.Node("h3")
	lab.Must(t, s.Cut("h3"))
	wantWords(t, neutrinoFails(t, h3, "status"), "uplink "+h3.UnderlayLink()+": it is down or has no carrier")
	wantWords(t, h3.Run(t, "neutrino", "trace", "--from", "db", "--to", "web"), h3.UnderlayLink()+" is down or has no carrier")
	lab.Must(t, s.Mend("h3"))
	s.db.Reach(t, lab.TCP(lab.RemoteAddr, memberPort))

	awaitSilenceWarning := func(want bool) {
		lab.Eventually(t, fmt.Sprint("the warning of a silent h2 to be ", want), func() error {
			if printed := s.Node("h1").Run(t, "neutrino", "trace", "--from", "web", "--to", "app"); strings.Contains(printed, "h2 is silent") != want {
				return fmt.Errorf("the trace says:\n%s", printed)
			}
			return nil
		})
	}
	lab.Must(t, s.Cut("h2"))
	awaitSilenceWarning(true)
	lab.Must(t, s.Mend("h2"))
	awaitSilenceWarning(false)
	awaitHAState(t, h2, loader.StateFit)
}

// testWithoutAgents is last, since it leaves them stopped.
func (s *inspectedFixture) testWithoutAgents(t *testing.T) {
	s.CatchUp(t)
	for _, host := range s.Hosts() {
		lab.Must(t, s.Stop(host.Name+"/agent"))
	}
	h1 := s.Node("h1")
	t.Run("commands", func(t *testing.T) {
		wantWords(t, s.traceByCommand(t, "h1", "--from web --to db:8080"), "router edge", "port db gets tcp")
		s.web.MustEcho(t, lab.UDP(s.app.V4(), memberPort).Via(netip.Addr{}, 4400), 8)
		wantWords(t, h1.Run(t, "neutrino", "flows", "--address", ":4400"), "port web")
		wantWords(t, h1.Run(t, "neutrino", "where", s.webPublic.String()), "port web", "Announcer   h1")
		watching := startFollower(t, h1, "neutrino drops --count 1 --port web --address :4401")
		wantWords(t, nextLine(t, watching.errs)+nextLine(t, watching.errs), "names are from its snapshot", "watching")
		realPacket{"tcp", netip.AddrPortFrom(s.web.V4(), 4401), netip.AddrPortFrom(s.db.V4(), firewallDenies), 100}.send(t, s.web.Node)
		wantWords(t, nextLine(t, watching.out), "firewall_denied", "from port web")
		lab.Must(t, watching.Cmd.Wait())
		if printed := neutrinoFails(t, h1, "status", "--json"); strings.Contains(printed, "null") {
			t.Errorf("a list is null in:\n%s", printed)
		}
		printed := neutrinoFails(t, h1, "status")
		t.Log("\n" + printed)
		wantWords(t, printed, "h1, vxlan from", "does not answer", "Uplink "+h1.UnderlayLink(), "xdp", "of its own ports", "Fullest maps")
		wantWords(t, h1.Run(t, "sh", "-c", "neutrino flows --state-dir /empty --address :4400 2>&1"), "names are missing", "port (unknown)", s.app.V4().String())
	})
	t.Run("trace changes and sends nothing", s.testTraceIsHarmless)
}
