//go:build root

package e2e

import (
	"errors"
	"net/netip"
	"slices"
	"testing"

	"neutrino/test/lab"
)

// Each algorithm has another kind of frontend: a public VIP of either IP version, a floating IP, and a VIP in a scoped prefix.
func (s *fabricFixture) testConnections(t *testing.T) {
	const pairs = 500 // of TCP and UDP
	type frontend struct {
		*lab.LoadBalancer
		address netip.Addr
		pools   []*lab.Pool
		first   []string
	}
	public, frontends := s.cloud.Public().Subnets, map[string]*frontend{}
	for algorithm, subnet := range map[string]string{
		"SOURCE_IP_PORT": public[1], "SOURCE_IP": public[0], "LEAST_CONNECTIONS": s.network.Subnets[0], "ROUND_ROBIN": s.network.Subnets[1],
	} {
		f := &frontend{LoadBalancer: s.cloud.LoadBalancer(algorithm, subnet)}
		if f.address = f.VIP; subnet == s.network.Subnets[0] {
			f.address = s.cloud.FloatingIP(f.PortID).Addr
		}
		for _, protocol := range []string{"TCP", "UDP"} {
			pool := f.Listen(protocol, vipPort, algorithm)
			f.pools, f.first = append(f.pools, pool), append(f.first, pool.MemberPath(pool.Add(s.a, memberPort)))
			pool.Add(s.b, memberPort)
			pool.Add(s.c, memberPort)
		}
		frontends[algorithm] = f
	}
	weight := 0
	changePools := func() {
		for _, f := range frontends {
			for _, member := range f.first {
				f.Update(member, lab.Fields{"weight": weight})
			}
		}
		weight = 3 - weight
	}
	gateway := only(s.router.Gateway.Addresses.V4())
	s.drain(t, "h3")
	lab.Must(t, s.edgesAre(gateway, "h1", "h2"))
	s.CatchUp(t)

	var open connections
	var young []lab.Call
	for algorithm, f := range frontends {
		open.open(t, algorithm, s.far, f.address, vipPort, pairs)
		young = append(young, tcpTo(f.address))
	}
	open.open(t, "through SNAT", s.a.Node, farAddr, memberPort, pairs)
	allKnow := func() error {
		return errors.Join(open.knownTo(t, s.Node("h1")), open.knownTo(t, s.Node("h2")), open.knownTo(t, s.Node("h3")))
	}

	t.Log("an edge is added, and another drained")
	opening := keepOpening(t, s.far, young...)
	changePools()
	s.drain(t, "h3", "--undo")
	s.awaitEdges(t, gateway, allEdges...)
	s.dealAnew(t)
	open.survive(t)
	changePools()
	s.dealAnew(t)
	s.drain(t, "h1")
	lab.Must(t, s.edgesAre(gateway, "h2", "h3"))
	open.survive(t)
	s.drain(t, "h1", "--undo")
	s.awaitEdges(t, gateway, allEdges...)
	opening()

	for _, cut := range []string{"h3", "h1"} {
		t.Log(cut, "is cut")
		changePools()
		s.CatchUp(t)
		lab.Eventually(t, "every edge to know the connections", allKnow)
		if cut == "h1" {
			lab.Must(t, s.Stop("server"))
		}
		lab.Must(t, s.Cut(cut))
		s.awaitEdges(t, gateway, slices.DeleteFunc(slices.Clone(allEdges), func(edge string) bool { return edge == cut })...)
		s.dealAnew(t)
		open.survive(t)
		lab.Must(t, s.Mend(cut))
		s.awaitEdges(t, gateway, allEdges...)
		s.awaitUplinks(t, s.Node(cut), 2)
		open.survive(t)
	}
	lab.Must(t, s.Start(t.Context(), "server"))
}
