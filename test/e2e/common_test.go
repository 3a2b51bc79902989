//go:build root

package e2e

import (
	"fmt"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"time"

	"neutrino/test/lab"
)

const megabyte = 1 << 20

// onBothHooks runs the test in a lab of each kind.
func onBothHooks(t *testing.T, options lab.Options, test func(*testing.T, *lab.Lab)) {
	for _, options.Hook = range []string{"xdp", "tc"} {
		t.Run(options.Hook, func(t *testing.T) { test(t, lab.New(t, options)) })
	}
}

// openstack runs the stock client as the lab's admin, and returns what it prints.
func openstack(t *testing.T, l *lab.Lab, command string) string {
	t.Helper()
	return l.Server().Run(t, append([]string{"openstack"}, strings.Fields(command)...)...)
}

// webTier is two members on h1 and h2 behind a VIP with a floating IP, and a client on h3.
type webTier struct {
	cloud        *lab.Cloud
	network      *lab.Network
	router       *lab.Router
	group        string
	a, b, client *lab.Workload
	balancer     *lab.LoadBalancer
	tcp, udp     *lab.Pool
	public       netip.Addr
}

// The tier's listeners are on vipPort, and its members on memberPort.
const vipPort, memberPort = 80, 8080

func newWebTier(t *testing.T, l *lab.Lab, algorithm string) *webTier {
	t.Helper()
	w := &webTier{cloud: l.Cloud(t)}
	w.network = w.cloud.Network("web", "10.0.0.0/24")
	w.router = w.cloud.Router("web", w.network)
	w.group = w.cloud.OpenGroup()
	w.a = w.cloud.Workload("a", "h1", w.network, lab.Groups(w.group))
	w.b = w.cloud.Workload("b", "h2", w.network, lab.Groups(w.group))
	w.client = w.cloud.Workload("client", l.Hosts()[len(l.Hosts())-1].Name, w.network)
	w.balancer = w.cloud.LoadBalancer("web", w.network.Subnets[0])
	w.tcp, w.udp = w.balancer.Listen("TCP", vipPort, algorithm), w.balancer.Listen("UDP", vipPort, algorithm)
	for _, member := range []*lab.Workload{w.a, w.b} {
		member.Serve(t, memberPort)
		w.tcp.Add(member, memberPort)
		w.udp.Add(member, memberPort)
	}
	w.public = w.cloud.FloatingIP(w.balancer.PortID).Addr
	l.Resync(t)
	return w
}

// stream echoes on one connection, with no retry, until it is stopped.
type stream struct {
	mu     sync.Mutex
	echoes int
	err    error
}

func startStream(t *testing.T, from *lab.Node, call lab.Call) *stream {
	t.Helper()
	conn, err := from.Open(call)
	lab.Must(t, err)
	s, done := &stream{}, make(chan struct{})
	go func() {
		defer close(done)
		pace := time.NewTicker(lab.Scaled(2 * time.Millisecond))
		defer pace.Stop()
		for t.Context().Err() == nil && s.err == nil {
			_, err := conn.Echo(200)
			s.mu.Lock()
			s.echoes, s.err = s.echoes+1, err
			s.mu.Unlock()
			<-pace.C
		}
	}()
	t.Cleanup(func() {
		<-done
		conn.Close()
	})
	return s
}

// flows waits for further echoes, and fails the test if any so far was lost.
func (s *stream) flows(t *testing.T, when string) {
	t.Helper()
	read := func() (int, error) {
		s.mu.Lock()
		defer s.mu.Unlock()
		return s.echoes, s.err
	}
	start, _ := read()
	lab.Eventually(t, "traffic "+when, func() error {
		echoes, err := read()
		if err != nil {
			t.Fatalf("%s, echo %d was lost: %v", when, echoes, err)
		}
		return atLeast(echoes-start, 50)
	})
}

func atLeast(got, want int) error {
	if got < want {
		return fmt.Errorf("there are %d, and %d are wanted", got, want)
	}
	return nil
}

func exactly(got, want int) error {
	if got != want {
		return fmt.Errorf("there are %d, not %d", got, want)
	}
	return nil
}
