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

// grant is a project's pool in the public network's address scope.
type grant struct {
	t     *testing.T
	cloud *lab.Cloud
	id    string
}

// grantPrefix returns one that stays in the scope until the test ends.
func grantPrefix(t *testing.T, cloud *lab.Cloud, prefix string) grant {
	t.Helper()
	admin, scope := cloud.AsAdmin(), "ipv4_address_scope"
	if netip.MustParsePrefix(prefix).Addr().Is6() {
		scope = "ipv6_address_scope"
	}
	g := grant{t, cloud, cloud.Create("subnetpools", lab.Fields{"name": "granted", "prefixes": []string{prefix}}).ID()}
	admin.Update(g.path(), lab.Fields{"address_scope_id": admin.Get("networks/" + cloud.Public().ID)[scope]})
	t.Cleanup(g.revoke)
	return g
}

func (g grant) path() string { return "subnetpools/" + g.id }

func (g grant) revoke() { g.cloud.AsAdmin().Update(g.path(), lab.Fields{"address_scope_id": nil}) }

// draw waits until the hosts have let go of the prefix, if an earlier test had it.
func (g grant) draw(network *lab.Network, cidr string) {
	g.t.Helper()
	fields := lab.Fields{"network_id": network.ID, "subnetpool_id": g.id, "cidr": cidr, "ip_version": 4}
	if netip.MustParsePrefix(cidr).Addr().Is6() {
		fields["ip_version"] = 6
	}
	var made struct{ Subnet lab.Fields }
	lab.Eventually(g.t, cidr+" to be free", func() error {
		return g.cloud.Request(g.t.Context(), http.MethodPost, "subnets", lab.Fields{"subnet": fields}, &made)
	})
	network.Subnets = append(network.Subnets, made.Subnet.ID())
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
	grantPrefix(t, s.cloud, "2001:db8:a::/48").draw(s.network, "2001:db8:a::/64")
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
