//go:build root && long

package chaos

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"path"
	"slices"
	"testing"
	"time"

	"neutrino/agent/local"
	"neutrino/test/lab"
)

const (
	vipPort = 80
	// The servers answer on these. Members come and go on sparePort, and a rule for gatedPort.
	echoPort, sparePort, gatedPort = 8080, 8081, 7000
	// Datagrams for chatterPort are allowed, and those for sealedPort are not.
	chatterPort, sealedPort = 9998, 9999
)

// fixture is what stays for the whole run: a web tier, and a second tenant with the same addresses.
type fixture struct {
	t     *testing.T
	lab   *lab.Lab
	cloud *lab.Cloud

	network           *lab.Network
	group             string
	a, b, client      *lab.Workload
	twinA, twinClient *lab.Workload
	balancer          *lab.LoadBalancer
	pools             []*lab.Pool
	// members are the paths of a and b in the pools.
	members []string
	// public is in front of the VIP, and floating in front of b.
	public, floating netip.Addr
}

func newFixture(t *testing.T, l *lab.Lab) *fixture {
	s := &fixture{t: t, lab: l, cloud: l.Cloud(t)}
	// A node's first partition loses others' packets too, so it comes before there are any.
	for _, host := range l.Hosts() {
		lab.Must(t, errors.Join(l.Partition(host, l.Server()), l.Rejoin(host, l.Server())))
	}
	s.network = s.cloud.Network("blue", "10.0.0.0/24", "fd00::/64")
	s.cloud.Router("blue", s.network)
	s.group = s.cloud.Group("blue",
		lab.Allow("tcp", echoPort, "0.0.0.0/0"), lab.Allow("udp", echoPort, "0.0.0.0/0"), lab.Allow("tcp", sparePort, "0.0.0.0/0"),
		lab.Allow("tcp", echoPort, "::/0"), lab.Allow("udp", echoPort, "::/0"), lab.Allow("udp", chatterPort, "0.0.0.0/0"))
	s.a = s.cloud.Workload("a", "h1", s.network, lab.Groups(s.group))
	s.b = s.cloud.Workload("b", "h2", s.network, lab.Groups(s.group))
	s.client = s.cloud.Workload("client", "h3", s.network, lab.Groups(s.group))
	s.balancer = s.cloud.LoadBalancer("blue", s.network.Subnets[0])
	for _, protocol := range []string{"TCP", "UDP"} {
		pool := s.balancer.Listen(protocol, vipPort, "ROUND_ROBIN")
		s.pools, s.members = append(s.pools, pool), append(s.members, pool.MemberPath(pool.Add(s.a, echoPort)), pool.MemberPath(pool.Add(s.b, echoPort)))
	}
	s.public, s.floating = s.cloud.FloatingIP(s.balancer.PortID).Addr, s.cloud.FloatingIP(s.b.Port.ID).Addr

	other := l.Project(t, "twin")
	network, open := other.Network("twin", "10.0.0.0/24"), lab.Groups(other.OpenGroup())
	s.twinA = other.Workload("twin-a", "h1", network, open, lab.At(s.a.V4().String()))
	s.twinClient = other.Workload("twin-client", "h2", network, open, lab.At(s.client.V4().String()))

	for _, node := range []*lab.Node{s.a.Node, s.b.Node, s.twinA.Node, l.Outside()} {
		for _, port := range []uint16{echoPort, sparePort, gatedPort} {
			node.Serve(t, port)
		}
	}
	// The UDP pool has none, since its flows would leave a member that a fault has failed.
	s.pools[0].Monitor("TCP")
	l.CatchUp(t)
	return s
}

// eventually is lab.Eventually for long runs: it looks seldom, and waits out TCP's back-off.
func (s *fixture) eventually(what string, check func() error) {
	s.t.Helper()
	deadline := time.Now().Add(3 * lab.Patience())
	for err := check(); err != nil; err = check() {
		if time.Now().After(deadline) {
			s.t.Fatalf("waiting for %s: %v", what, err)
		}
		time.Sleep(100 * time.Millisecond)
	}
}

func (s *fixture) awaitHealth() {
	s.t.Helper()
	for _, host := range s.lab.Hosts() {
		s.eventually(host.Name+" to be well", func() error {
			var status local.Status
			body, err := host.Agent(s.t.Context(), http.MethodGet, "/v1/status")
			if err != nil {
				return err
			}
			if err := json.Unmarshal(body, &status); err != nil {
				return err
			}
			if len(status.Troubles()) > 0 || status.AdmittedPorts != status.Ports {
				return errors.New(string(body))
			}
			return nil
		})
	}
}

// awaitMembers waits until the server and every host find the monitored members well, and one host checks each.
func (s *fixture) awaitMembers() {
	s.t.Helper()
	s.eventually("the members to be well", func() (err error) {
		checks := map[string][]float64{}
		for _, host := range s.lab.Hosts() {
			for member, healthy := range host.Metrics(s.t).By("neutrino_lb_member_healthy", "member") {
				checks[member] = append(checks[member], healthy)
			}
		}
		for _, member := range s.members[:2] {
			if !slices.Equal(checks[path.Base(member)], []float64{1}) {
				err = fmt.Errorf("the checks are %v", checks)
			}
			err = errors.Join(err, s.hasStatus(member, "operating_status", "ONLINE"))
		}
		return err
	})
}

func (s *fixture) awaitGateways() {
	s.t.Helper()
	for _, host := range s.lab.Hosts() {
		s.eventually(host.Name+" to find every gateway fit", func() error {
			peers := host.Metrics(s.t).By("neutrino_gateway_peers", "standing")
			for standing, count := range peers {
				if standing != "fit" && count > 0 {
					return fmt.Errorf("its peers are %v", peers)
				}
			}
			return nil
		})
	}
}

func (s *fixture) hasStatus(path, attribute, want string) error {
	if got := s.cloud.Get(path)[attribute]; got != want {
		return fmt.Errorf("%s of %s is %v", attribute, path, got)
	}
	return nil
}
