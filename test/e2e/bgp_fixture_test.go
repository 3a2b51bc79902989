//go:build root

package e2e

import (
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"testing"

	"neutrino/test/lab"
)

// grantPrefix returns a pool in the public network's address scope, where it stays until the test ends.
func grantPrefix(t *testing.T, cloud *lab.Cloud, prefix string) (poolID string) {
	t.Helper()
	admin, scope := cloud.AsAdmin(), "ipv4_address_scope"
	if netip.MustParsePrefix(prefix).Addr().Is6() {
		scope = "ipv6_address_scope"
	}
	poolID = cloud.Create("subnetpools", lab.Fields{"name": "granted", "prefixes": []string{prefix}}).ID()
	// The hosts may have yet to let go of an earlier test's.
	lab.Eventually(t, "the prefix to be free", func() error {
		fields := lab.Fields{"address_scope_id": admin.Get("networks/" + cloud.Public().ID)[scope]}
		return admin.Request(t.Context(), http.MethodPut, "subnetpools/"+poolID, lab.Fields{"subnetpool": fields}, nil)
	})
	t.Cleanup(func() { admin.Update("subnetpools/"+poolID, lab.Fields{"address_scope_id": nil}) })
	return poolID
}

// fabricFixture has the edges h1 and h2, with BIRD, and h3, with FRR. h4 routes too, but is on no list.
// The members a and c are on h4, and b on h2. The network's IPv6 subnet is announced.
type fabricFixture struct {
	*lab.Lab
	cloud   *lab.Cloud
	network *lab.Network
	router  *lab.Router
	open    lab.Fields
	far     *lab.Node
	a, b, c *lab.Workload
	hashes  int
}

var allEdges = []string{"h1", "h2", "h3"}

func newFabricFixture(t *testing.T, options lab.Options) *fabricFixture {
	t.Helper()
	options.Hosts, options.BGP, options.FRR, options.AgentFlags = 4, true, []string{"h3"}, []string{"--hold-down", "1s"}
	l := addFarMachine(t, newLab(t, options))
	s := &fabricFixture{Lab: l.Lab, far: l.far, cloud: l.Cloud(t)}
	s.drain(t, "h4")
	s.open, s.network = lab.Groups(s.cloud.OpenGroup()), s.cloud.Network("web", "10.0.0.0/24")
	s.cloud.Subnet(s.network, "2001:db8:a::/64", lab.Fields{"subnetpool_id": grantPrefix(t, s.cloud, "2001:db8:a::/48")})
	s.router = s.cloud.Router("web", s.network)
	s.a, s.b, s.c = s.serving(t, "a", "h4", s.network), s.serving(t, "b", "h2", s.network), s.serving(t, "c", "h4", s.network)
	l.CatchUp(t)
	return s
}

func (s *fabricFixture) serving(t *testing.T, name, host string, network *lab.Network, extra ...lab.Fields) *lab.Workload {
	t.Helper()
	workload := s.cloud.Workload(name, host, network, append([]lab.Fields{s.open}, extra...)...)
	workload.Serve(t, memberPort)
	return workload
}

func (s *fabricFixture) drain(t *testing.T, args ...string) {
	t.Helper()
	s.Server().Run(t, append([]string{lab.Binary(t), "drain"}, args...)...)
}

func only(address netip.Addr) netip.Prefix { return netip.PrefixFrom(address, address.BitLen()) }

func (s *fabricFixture) edgesAre(to netip.Prefix, want ...string) error {
	got, err := s.Edges(to)
	if err == nil && !slices.Equal(got, want) {
		err = fmt.Errorf("the router sends %s to %v, not to %v", to, got, want)
	}
	return err
}

func (s *fabricFixture) awaitEdges(t *testing.T, to netip.Prefix, want ...string) {
	t.Helper()
	lab.Eventually(t, "the routes", func() error { return s.edgesAre(to, want...) })
}

// dealAnew changes the fields that the router hashes, and so every flow's next hop.
func (s *fabricFixture) dealAnew(t *testing.T) {
	t.Helper()
	const addressesProtocolAndPorts, protocol, sourceAddress = 0x37, 0x04, 0x01
	s.hashes++
	fields := addressesProtocolAndPorts &^ []int{0, protocol, sourceAddress}[s.hashes%3]
	for _, family := range []string{"ipv4", "ipv6"} {
		lab.Must(t, s.Outside().Sysctl("net/"+family+"/fib_multipath_hash_fields", fmt.Sprint(fields)))
		lab.Must(t, s.Outside().Sysctl("net/"+family+"/fib_multipath_hash_policy", "3"))
	}
}
