//go:build root

package e2e

import (
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"maps"
	"net"
	"net/http"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"neutrino/test/lab"
)

var proxied = lab.Fields{"provider": "haproxy"}

// webFixture has the web servers a on h1 and b on h2, and on h3 a client and, on a second subnet, the server c.
// The servers admit only their own subnets.
type webFixture struct {
	*lab.Lab
	cloud           *lab.Cloud
	front, back     *lab.Network
	a, b, c, client *lab.Workload
}

func newWebFixture(t *testing.T, options lab.Options) *webFixture {
	t.Helper()
	l := newLab(t, options)
	l.ExpectDrops(t, strings.Fields(strayDrops)...)
	cloud := l.Cloud(t)
	s := &webFixture{Lab: l, cloud: cloud}
	s.front, s.back = cloud.Network("front", "10.0.0.0/24", "fd00:a::/64"), cloud.Network("back", "10.0.1.0/24")
	cloud.Router("site", s.front, s.back)
	near := lab.Groups(cloud.Group("front", lab.Allow("", 0, "10.0.0.0/24"), lab.Allow("", 0, "fd00:a::/64")))
	s.a, s.b = cloud.Workload("a", "h1", s.front, near), cloud.Workload("b", "h2", s.front, near)
	s.c = cloud.Workload("c", "h3", s.back, lab.Groups(cloud.Group("back", lab.Allow("", 0, "10.0.1.0/24"))))
	s.client = cloud.Workload("client", "h3", s.back)
	for _, server := range []*lab.Workload{s.a, s.b, s.c} {
		serveMirror(t, server.Node, memberPort, nil)
	}
	return s
}

// run gives a subtest its own copy, and lets the drops pass that it names.
func (s *webFixture) run(t *testing.T, name string, test func(*webFixture, *testing.T), drops ...string) {
	t.Run(name, func(t *testing.T) {
		s.ExpectDrops(t, append(strings.Fields(strayDrops), drops...)...)
		own := *s
		own.cloud = s.cloud.In(t)
		test(&own, t)
	})
}

// mirrored is what a web server saw of a request.
type mirrored struct {
	Server, Protocol, Client string
	Peer                     netip.AddrPort
	Header                   http.Header
}

// serveMirror answers with a mirrored. /login sets a cookie, and /slow waits for the request's body.
func serveMirror(t *testing.T, node *lab.Node, port int, secure *tls.Config) (stop func()) {
	listener, err := lab.Inside(node, func() (net.Listener, error) { return net.Listen("tcp", fmt.Sprintf("[::]:%d", port)) })
	lab.Must(t, err)
	server := &http.Server{ReadHeaderTimeout: lab.Patience(), TLSConfig: secure, ErrorLog: log.New(io.Discard, "", 0)}
	server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		seen := mirrored{Server: node.Name, Protocol: r.Proto, Peer: netip.MustParseAddrPort(r.RemoteAddr), Header: r.Header}
		if r.TLS != nil && len(r.TLS.PeerCertificates) > 0 {
			seen.Client = r.TLS.PeerCertificates[0].Subject.CommonName
		}
		if r.URL.Path == "/login" {
			// Long, and alike but for its end, as signed tokens are.
			w.Header().Set("Set-Cookie", fmt.Sprint("it's#1=", strings.Repeat("x", 100), time.Now().UnixNano()))
		}
		_, _ = io.Copy(io.Discard, r.Body)
		_ = json.NewEncoder(w).Encode(seen)
	})
	if secure != nil {
		go func() { _ = server.ServeTLS(listener, "", "") }()
	} else {
		go func() { _ = server.Serve(listener) }()
	}
	stop = func() { _ = server.Close() }
	t.Cleanup(stop)
	return stop
}

// site makes a proxied load balancer on the front subnet, with an HTTP listener over the servers.
func (s *webFixture) site(t *testing.T, pool lab.Fields, servers ...*lab.Workload) (*lab.LoadBalancer, *lab.Pool) {
	t.Helper()
	balancer := s.cloud.LoadBalancer(t.Name(), s.front.Subnets[0], proxied)
	web := balancer.Listen("HTTP", vipPort, "ROUND_ROBIN", pool)
	for _, server := range servers {
		web.Add(server, memberPort)
	}
	s.CatchUp(t)
	return balancer, web
}

func urlOf(address netip.Addr, path string) string {
	return "http://" + netip.AddrPortFrom(address, vipPort).String() + path
}

func curl(t *testing.T, client *lab.Node, arguments ...string) string {
	t.Helper()
	return client.Run(t, curlCommand(arguments...)...)
}

func curlCommand(arguments ...string) []string {
	return append([]string{"curl", "--silent", "--show-error", "--globoff", "--noproxy", "*", "--max-time", fmt.Sprint(lab.Patience().Seconds())}, arguments...)
}

// fetch returns what the servers saw, of each request that curl makes.
func fetch(t *testing.T, client *lab.Node, arguments ...string) (seen []mirrored) {
	t.Helper()
	for line := range strings.Lines(curl(t, client, arguments...)) {
		var one mirrored
		if json.Unmarshal([]byte(line), &one) != nil {
			t.Fatalf("curl %q gave %q, and no server's answer", arguments, line)
		}
		seen = append(seen, one)
	}
	return seen
}

// serversOf names the servers that a dozen requests reach, each on a connection of its own.
func serversOf(t *testing.T, client *lab.Node, url string, options ...string) string {
	t.Helper()
	return serversIn(fetch(t, client, slices.Concat(options, []string{"-H", "Connection: close"}, slices.Repeat([]string{url}, 12))...))
}

func serversIn(seen []mirrored) string {
	names := map[string]bool{}
	for _, one := range seen {
		names[one.Server] = true
	}
	return strings.Join(slices.Sorted(maps.Keys(names)), " ")
}

func wantText(t *testing.T, what, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %q, want %q", what, got, want)
	}
}

// proxyHosts returns those that run a proxy for the load balancer.
func (s *webFixture) proxyHosts(t *testing.T, balancer *lab.LoadBalancer) []*lab.Node {
	return slices.DeleteFunc(s.Hosts(), func(host *lab.Node) bool { return len(host.ProxyPIDs(t, balancer.ID)) == 0 })
}

var wrkTotal = regexp.MustCompile(`\b[1-9]\d+ requests in`)

// underLoad runs wrk, with connections that it keeps and others that it does not, and fails if one request does.
func underLoad(t *testing.T, client *lab.Node, url string, work func()) {
	t.Helper()
	script := client.Path("pace.lua")
	// At full speed it would starve the other labs.
	lab.Must(t, os.WriteFile(script, []byte("function delay() return math.random(5, 60) end"), 0o600))
	var stops []func()
	for _, header := range []string{"Connection: keep-alive", "Connection: close"} {
		var output strings.Builder
		command := client.Command(t.Context(), "wrk", "-t1", "-c4", "-d10m", "--timeout", fmt.Sprint(lab.Patience().Seconds()), "-s", script, "-H", header, url)
		command.Cmd.Stdout, command.Cmd.Stderr = &output, &output
		lab.Must(t, command.Start())
		stops = append(stops, func() {
			lab.Must(t, command.Cmd.Process.Signal(os.Interrupt))
			err := command.Cmd.Wait()
			if text := output.String(); err != nil || strings.Contains(text, "Socket errors") || strings.Contains(text, "Non-2xx") || !wrkTotal.MatchString(text) {
				t.Errorf("with %q, requests failed (%v):\n%s", header, err, text)
			}
		})
	}
	work()
	for _, stop := range stops {
		stop()
	}
}
