//go:build root

package e2e

import (
	"errors"
	"fmt"
	"path"
	"strings"
	"syscall"
	"testing"

	"neutrino/test/lab"
)

// balancedFixture has the members a on h1 and b on h2, and on h3 a client and, on a second subnet, the member c.
type balancedFixture struct {
	*lab.Lab
	cloud           *lab.Cloud
	front, back     *lab.Network
	open            lab.Fields
	a, b, c, client *lab.Workload
}

func newBalancedFixture(t *testing.T) *balancedFixture {
	t.Helper()
	l := newLab(t, lab.Options{})
	l.ExpectDrops(t, strings.Fields(strayDrops)...)
	cloud := l.Cloud(t)
	s := &balancedFixture{Lab: l, cloud: cloud, open: lab.Groups(cloud.OpenGroup())}
	s.front, s.back = cloud.Network("front", "10.0.0.0/24", "fd00:a::/64"), cloud.Network("back", "10.0.1.0/24")
	cloud.Router("site", s.front, s.back)
	s.a, s.b = cloud.Workload("a", "h1", s.front, s.open), cloud.Workload("b", "h2", s.front, s.open)
	s.c, s.client = cloud.Workload("c", "h3", s.back, s.open), cloud.Workload("client", "h3", s.front)
	for _, member := range []*lab.Workload{s.a, s.b, s.c} {
		member.Serve(t, memberPort)
		answerEveryProbe(t, member.Node)
	}
	return s
}

// balancerCase is a subtest, and the drops that it may cause.
type balancerCase struct {
	name  string
	run   func(*balancedFixture, *testing.T)
	drops string
}

func (s *balancedFixture) runAll(t *testing.T, cases []balancerCase) {
	for _, test := range cases {
		t.Run(test.name, func(t *testing.T) {
			s.ExpectDrops(t, strings.Fields(strayDrops+" "+test.drops)...)
			own := *s
			own.cloud = s.cloud.In(t)
			test.run(&own, t)
		})
	}
}

// balancer makes a load balancer on the front subnet.
func (s *balancedFixture) balancer(t *testing.T, extra ...lab.Fields) *lab.LoadBalancer {
	t.Helper()
	return s.cloud.LoadBalancer(t.Name(), s.front.Subnets[0], extra...)
}

// shares checks, once every host has the latest change, how many connections each member gets.
func (s *balancedFixture) shares(t *testing.T, client *lab.Node, call lab.Call, want map[string]int) {
	t.Helper()
	s.CatchUp(t)
	checkShares(t, client, call, want)
}

// refused checks that the client is told so, and is not left to time out.
func (s *balancedFixture) refused(t *testing.T, call lab.Call) {
	t.Helper()
	s.CatchUp(t)
	if reply, err := s.client.Echo(call, 16); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("%v gave %+v and %v, want a refusal", call, reply, err)
	}
}

// patientProbes keeps a busy machine from failing a member that is well.
var patientProbes = lab.Fields{"max_retries_down": 3}

const healthPort = 8090

// awaitVerdict waits until the probing host has found a member healthy or not, and returns that host.
func (s *balancedFixture) awaitVerdict(t *testing.T, member string, healthy bool) (prober *lab.Node) {
	t.Helper()
	lab.Eventually(t, fmt.Sprintf("the verdict %t on %s", healthy, member), func() error {
		for _, prober = range s.Hosts() {
			if value, probed := prober.Metrics(t).By("neutrino_lb_member_healthy", "member")[path.Base(member)]; probed && healthy == (value == 1) {
				return nil
			}
		}
		return errors.New("no host has it")
	})
	return prober
}
