//go:build root

package probe

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"runtime/pprof"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"neutrino/agent/hostnet"
	"neutrino/agent/ovs"
	"neutrino/agent/ovs/ovstest"
	"neutrino/agent/plug"
	"neutrino/control/model"
)

func TestMain(m *testing.M) { ovstest.Main(m) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// tenant is a prober's namespace wired to one that holds 10.1.0.0/16 and fd00::2. That
// one serves HTTP on 80 and HTTPS on 443, and takes datagrams on 53 without a word.
type tenant struct {
	from, members *hostnet.Namespace
	status        atomic.Int32
	lastRequest   atomic.Value
}

func newTenant(t testing.TB) *tenant {
	n := &tenant{from: ovstest.Namespace(t), members: ovstest.Namespace(t)}
	n.status.Store(http.StatusOK)
	ovstest.Shell(t, n.from, "ip link add eth0 type veth peer eth0 netns "+n.members.Path()+
		"; ip link set eth0 up; ip address add 10.0.0.1/8 dev eth0; ip address add fd00::1/64 dev eth0 nodad")
	ovstest.Shell(t, n.members, "ip link set lo up; ip link set eth0 up; ip address add 10.0.0.2/8 dev eth0; "+
		"ip address add fd00::2/64 dev eth0 nodad; ip route add local 10.1.0.0/16 dev lo")
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		n.lastRequest.Store(fmt.Sprint(r.Method, " ", r.URL, " ", r.Proto, " ", r.Host))
		w.WriteHeader(http.StatusEarlyHints)
		w.WriteHeader(int(n.status.Load()))
	})
	listen := func(port string) (listener net.Listener) {
		if err := n.members.Do(func() (err error) { listener, err = net.Listen("tcp", port); return err }); err != nil {
			t.Fatal(err)
		}
		return listener
	}
	for port, start := range map[string]func(*httptest.Server){":80": (*httptest.Server).Start, ":443": (*httptest.Server).StartTLS} {
		config := &http.Server{Handler: handler, ErrorLog: log.New(io.Discard, "", 0), ReadHeaderTimeout: time.Minute}
		server := &httptest.Server{Listener: listen(port), Config: config}
		start(server)
		t.Cleanup(server.Close)
	}
	var datagrams net.PacketConn
	if err := n.members.Do(func() (err error) { datagrams, err = net.ListenPacket("udp", ":53"); return err }); err != nil {
		t.Fatal(err)
	}
	mute := listen(":81")
	t.Cleanup(func() { _, _ = datagrams.Close(), mute.Close() })
	return n
}

func (n *tenant) target(kind, address string) Target {
	return Target{MemberID: address, Address: netip.MustParseAddrPort(address), Monitor: monitorOf(kind), Namespace: n.from}
}

// outcome waits for a check to pass or fail as wanted, so that no one timeout decides the test.
func outcome(t *testing.T, check check, wantFailure string) {
	t.Helper()
	ovstest.Eventually(t, fmt.Sprintf("the failure is %q", wantFailure), func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), 150*time.Millisecond)
		defer cancel()
		err := check(ctx)
		return err == nil && wantFailure == "" || err != nil && wantFailure != "" && strings.Contains(err.Error(), wantFailure)
	})
}

func TestEveryMonitorType(t *testing.T) {
	n, p := newTenant(t), New()
	for _, host := range []string{"10.0.0.2", "[fd00::2]"} {
		for _, test := range []struct{ kind, port, failure string }{
			{"PING", "0", ""},
			{"TCP", "81", ""}, {"TCP", "9", "refused"},
			{"HTTP", "80", ""}, {"HTTP", "81", "timeout"}, {"HTTP", "443", "status 400"},
			{"HTTPS", "443", ""}, {"HTTPS", "80", "TLS handshake"},
			{"TLS-HELLO", "443", ""}, {"TLS-HELLO", "80", "not TLS"},
			{"UDP-CONNECT", "53", ""}, {"UDP-CONNECT", "9", "refused"},
		} {
			t.Log(host, test)
			outcome(t, must(p.newCheck(n.target(test.kind, host+":"+test.port))), test.failure)
		}
	}
	outcome(t, must(p.newCheck(n.target("PING", "10.0.0.99:0"))), "timeout")

	t.Log("a silent UDP member fails once its host stops answering, unless it never answered pings")
	pingable := must(p.newCheck(n.target("UDP-CONNECT", "10.0.0.2:53")))
	outcome(t, pingable, "")
	ovstest.Shell(t, n.members, "echo 1 > /proc/sys/net/ipv4/icmp_echo_ignore_all")
	outcome(t, pingable, "no answer")
	outcome(t, must(p.newCheck(n.target("UDP-CONNECT", "10.0.0.2:53"))), "")
}

func TestHTTPSettings(t *testing.T) {
	n, p := newTenant(t), New()
	target := n.target("HTTP", "10.0.0.2:80")
	outcome(t, must(p.newCheck(target)), "")
	if got := n.lastRequest.Load(); got != "GET / HTTP/1.0 10.0.0.2:80" {
		t.Errorf("the default request is %q", got)
	}
	n.status.Store(http.StatusAccepted)
	m := &target.Monitor
	m.HTTPMethod, m.URLPath, m.HTTPVersion, m.DomainName = "POST", "/up?deep=1", "1.1", "shop.example"
	for codes, failure := range map[string]string{"": "status 202", "200, 202": "", "201-204": "", "200,204": "status 202"} {
		m.ExpectedCodes = codes
		outcome(t, must(p.newCheck(target)), failure)
	}
	if got := n.lastRequest.Load(); got != "POST /up?deep=1 HTTP/1.1 shop.example" {
		t.Errorf("the request is %q", got)
	}
}

func newFastProber(t testing.TB, second time.Duration) *Prober {
	p := New()
	p.second = second
	t.Cleanup(func() { _ = p.Set(nil) })
	return p
}

func set(t testing.TB, p *Prober, targets ...Target) {
	t.Helper()
	if err := p.Set(targets); err != nil {
		t.Fatal(err)
	}
}

func next(t testing.TB, p *Prober) Verdict {
	t.Helper()
	select {
	case verdict := <-p.Verdicts:
		return verdict
	case <-time.After(30 * time.Second):
		t.Fatal("no verdict")
		return Verdict{}
	}
}

func TestVerdictsWithOverlappingAddresses(t *testing.T) {
	red, blue, p := newTenant(t), newTenant(t), newFastProber(t, 10*time.Millisecond)
	a, b := red.target("HTTP", "10.0.0.2:80"), blue.target("HTTP", "10.0.0.2:80")
	a.MemberID, b.MemberID, a.Health = "a", "b", model.StatusOnline
	a.Monitor.TimeoutSeconds, b.Monitor.TimeoutSeconds = 1000, 1000
	expect := func(want Verdict) {
		t.Helper()
		if got := next(t, p); got != want {
			t.Fatalf("got %+v, want %+v", got, want)
		}
	}
	set(t, p, a, b)
	expect(Verdict{"b", model.StatusOnline, ""})
	red.status.Store(http.StatusServiceUnavailable)
	expect(Verdict{"a", model.StatusError, "unexpected HTTP status 503"})

	t.Log("a changed monitor keeps the verdict, whatever the server last heard")
	a.Monitor.ExpectedCodes = "503"
	set(t, p, a, b)
	expect(Verdict{"a", model.StatusOnline, ""})

	t.Log("a removed member is not heard of again, and a bad monitor stops no other")
	red.status.Store(http.StatusOK)
	if err := p.Set([]Target{b, red.target("SCTP", "10.0.0.2:1")}); err == nil {
		t.Error("an SCTP monitor was accepted")
	}
	blue.status.Store(http.StatusNotFound)
	expect(Verdict{"b", model.StatusError, "unexpected HTTP status 404"})
}

func (n *tenant) pool(kind string, port, size int) []Target {
	targets := make([]Target, size)
	for i := range targets {
		targets[i] = n.target(kind, fmt.Sprintf("10.1.%d.%d:%d", i/250, 1+i%250, port))
	}
	return targets
}

func TestMoreMembersThanTheKernelsNeighbourLimit(t *testing.T) {
	n, p := newTenant(t), newFastProber(t, time.Second)
	targets, threads := n.pool("PING", 0, 1500), pprof.Lookup("threadcreate").Count()
	set(t, p, targets...)
	for range targets {
		if verdict := next(t, p); verdict.Health != model.StatusOnline {
			t.Fatal(verdict)
		}
	}
	exempt := func() int {
		return strings.Count(ovstest.Shell(t, n.from, "ip neighbour show nud all"), "extern_learn")
	}
	if made := pprof.Lookup("threadcreate").Count() - threads; exempt() != len(targets) || made > 50 {
		t.Errorf("%d entries are exempt, and %d threads were made", exempt(), made)
	}
	if set(t, p, targets[0]); exempt() != 1 {
		t.Errorf("%d entries are left for one member", exempt())
	}
}

func TestANewPortAtAMembersAddressIsAskedForItsMAC(t *testing.T) {
	n, p := newTenant(t), newFastProber(t, time.Second)
	target := n.pool("PING", 0, 1)[0]
	set(t, p, target)
	next(t, p)
	ovstest.Shell(t, n.from, "ip neighbour change "+target.Address.Addr().String()+" lladdr 02:00:00:00:00:99 extern_learn nud reachable dev $(ip -o route get "+target.Address.Addr().String()+" | cut -d' ' -f3)")
	target.PortID = "another"
	set(t, p, target)
	if table := ovstest.Shell(t, n.from, "ip neighbour show nud all"); strings.Contains(table, "02:00:00:00:00:99") || !strings.Contains(table, "extern_learn") {
		t.Errorf("the neighbours are %s", table)
	}
}

func TestNamespacesAcrossARestart(t *testing.T) {
	o := ovstest.Start(t)
	o.Run("ovs-vsctl", "add-br", ovs.DefaultIntegrationBridge, "--", "set", "Bridge", ovs.DefaultIntegrationBridge, "datapath_type=netdev")
	host := plug.Host{OVSRunDir: o.RunDir}
	network := model.Network{MTU: 1450, Subnets: []model.Subnet{{ID: "s", CIDR: netip.MustParsePrefix("10.0.0.0/24")}}}
	port := model.Port{
		ID: "11111111-1111-4111-8111-111111111111", MAC: model.MAC{2, 1}, DeviceOwner: model.OwnerProbe,
		FixedIPs: []model.FixedIP{{SubnetID: "s", Address: netip.MustParseAddr("10.0.0.5")}},
	}
	namespaces := Namespaces{Host: host, Dir: t.TempDir()}
	describe := func() string {
		namespace := must(namespaces.Plug(t.Context(), port, network))
		defer func() { _ = namespace.Close() }()
		return ovstest.Shell(t, namespace, "ip -4 address show eth0")
	}
	first := describe()
	if port.Status = model.StatusActive; describe() != first {
		t.Error("an unchanged port was plugged again")
	}
	network.MTU = 1400
	if state := describe(); !strings.Contains(state, "mtu 1400") {
		t.Errorf("the new MTU is missing:\n%s", state)
	}
	if err := namespaces.Unplug(t.Context(), port.ID); err != nil {
		t.Fatal(err)
	}
	ports := strings.Fields(o.Run("ovs-vsctl", "list-ports", ovs.DefaultIntegrationBridge))
	if mounts := must(os.ReadDir(namespaces.Dir)); len(ports)+len(mounts) > 0 {
		t.Errorf("unplugging left %v and %v", ports, mounts)
	}
}

// BenchmarkFiveThousandMembers reports the cores that probing every 5 seconds takes. The
// members' own work is included, since they live in this process.
func BenchmarkFiveThousandMembers(b *testing.B) {
	cpu := func() time.Duration {
		var usage unix.Rusage
		_ = unix.Getrusage(unix.RUSAGE_SELF, &usage)
		return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	}
	for kind, port := range map[string]int{"PING": 0, "TCP": 80, "HTTP": 80, "UDP-CONNECT": 53} {
		b.Run(kind, func(b *testing.B) {
			targets, p := newTenant(b).pool(kind, port, 5000), newFastProber(b, time.Second)
			for i := range targets {
				targets[i].Monitor.DelaySeconds = 5
			}
			var used time.Duration
			for b.Loop() {
				set(b, p, targets...)
				used -= cpu()
				for range targets {
					if verdict := next(b, p); verdict.Health != model.StatusOnline {
						b.Fatal(verdict)
					}
				}
				used += cpu()
				set(b, p)
			}
			b.ReportMetric(used.Seconds()/float64(5*b.N), "cores")
		})
	}
}
