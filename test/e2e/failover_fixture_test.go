//go:build root

package e2e

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"neutrino/loader"
	"neutrino/test/lab"
)

const failoverHoldDown = 2 * time.Second

// failoverDrops come of packets that are on their way to or from a host as it fails.
const failoverDrops = "no_neighbor no_gateway peer_unreachable no_flow"

// gatewayFixture has a router and a public load balancer that are both on the list h1, h2, h3.
//
//	h1   local, with a floating IP, and beside, which uses SNAT
//	h3   the member a
//	h4   no external link: the member b, inner with a floating IP, and hidden, which uses SNAT
type gatewayFixture struct {
	*lab.Lab
	cloud                              *lab.Cloud
	router                             *lab.Router
	balancer                           *lab.LoadBalancer
	local, beside, a, b, inner, hidden *lab.Workload
	localIP, innerIP, frontendIP       netip.Addr
	forwarded                          forwardedIP
}

func newGatewayFixture(t *testing.T) *gatewayFixture {
	t.Helper()
	l := newLab(t, lab.Options{Hosts: 4, NoExternal: []string{"h4"}, AgentFlags: []string{"--hold-down", failoverHoldDown.String()}})
	l.ExpectDrops(t, strings.Fields(failoverDrops)...)
	cloud := l.Cloud(t)
	s := &gatewayFixture{Lab: l, cloud: cloud}
	network, open := cloud.Network("site", "10.0.0.0/24", "fd00:a::/64"), lab.Groups(cloud.OpenGroup())
	s.router = cloud.Router("site", network)
	serving := func(name, host string) *lab.Workload {
		workload := cloud.Workload(name, host, network, open)
		workload.Serve(t, memberPort)
		return workload
	}
	s.local, s.beside, s.a = serving("local", "h1"), serving("beside", "h1"), serving("a", "h3")
	s.b, s.inner, s.hidden = serving("b", "h4"), serving("inner", "h4"), serving("hidden", "h4")
	s.localIP, s.innerIP = cloud.FloatingIP(s.local.ID).Addr, cloud.FloatingIP(s.inner.ID).Addr
	s.balancer = cloud.LoadBalancer("public", cloud.Public().Subnets[0])
	private := cloud.LoadBalancer("private", network.Subnets[0])
	for _, balancer := range []*lab.LoadBalancer{s.balancer, private} {
		for protocol, algorithm := range map[string]string{"TCP": "ROUND_ROBIN", "UDP": "LEAST_CONNECTIONS"} {
			pool := balancer.Listen(protocol, vipPort, algorithm)
			members := []lab.Fields{pool.Member(s.a, memberPort), pool.Member(s.b, memberPort)}
			for _, member := range members {
				member["subnet_id"] = network.Subnets[0]
			}
			pool.Replace(members...)
		}
	}
	s.frontendIP = cloud.FloatingIP(private.PortID).Addr
	s.forwarded = newForwardedIP(cloud)
	s.forwarded.forward("tcp", memberPort, s.hidden)
	s.forwarded.forward("udp", memberPort, s.hidden)
	l.Outside().Serve(t, memberPort)
	lab.Must(t, l.Outside().AddRoute(netip.MustParsePrefix("fd00::/16"), s.router.Gateway.Addresses.V6()))
	l.CatchUp(t)
	return s
}

// moving are the addresses that go with the gateway.
func (s *gatewayFixture) moving() []netip.Addr {
	return []netip.Addr{s.router.Gateway.Addresses.V4(), s.router.Gateway.Addresses.V6(), s.balancer.VIP, s.frontendIP, s.innerIP, s.forwarded.addr}
}

// announcedBy checks in the hosts' maps that these hosts, and no others, announce each address.
func announcedBy(t *testing.T, l *lab.Lab, addresses []netip.Addr, hosts ...string) (err error) {
	t.Helper()
	found := map[netip.Addr][]string{}
	for _, host := range l.Hosts() {
		eachPinned(t, host, "addresses", func(key loader.AddressKey, address loader.Address) {
			if address.Announce {
				found[key.Ip.Addr()] = append(found[key.Ip.Addr()], host.Name)
			}
		})
	}
	for _, address := range addresses {
		if !slices.Equal(found[address], hosts) {
			err = errors.Join(err, fmt.Errorf("%v is announced by %v", address, found[address]))
		}
	}
	return err
}

func awaitAnnouncedBy(t *testing.T, l *lab.Lab, addresses []netip.Addr, hosts ...string) {
	t.Helper()
	lab.Eventually(t, fmt.Sprint("the gateway to be on ", hosts), func() error { return announcedBy(t, l, addresses, hosts...) })
}

func (s *gatewayFixture) awaitAnnouncer(t *testing.T, hosts ...string) {
	t.Helper()
	awaitAnnouncedBy(t, s.Lab, s.moving(), hosts...)
}

func haStateOf(t *testing.T, host *lab.Node) (standing loader.HAState) {
	t.Helper()
	eachPinned(t, host, "own_standings", func(link uint32, own loader.OwnState) {
		if link != 0 {
			standing = own.Testimony.Standing
		}
	})
	return standing
}

func awaitHAState(t *testing.T, host *lab.Node, want loader.HAState) {
	t.Helper()
	lab.Eventually(t, fmt.Sprint(host.Name, " to be ", want), func() error {
		if got := haStateOf(t, host); got != want {
			return fmt.Errorf("it is %v", got)
		}
		return nil
	})
}

// awaitPeerState waits until a host has heard that a peer is in this HA state.
func awaitPeerState(t *testing.T, host *lab.Node, peer, want string) {
	t.Helper()
	awaitStatus(t, host, host.Name+" to hear that "+peer+" is "+want, fmt.Sprintf(`{"host":%q,"physical_network":"public","standing":%q`, peer, want))
}

// awaitStoppedPeer waits until the host has noticed that some peer's agent is away.
func awaitStoppedPeer(t *testing.T, host *lab.Node) {
	t.Helper()
	lab.Eventually(t, host.Name+" to miss an agent", func() error {
		stopped := 0
		eachPinned(t, host, "peer_standings", func(_ loader.PeerKey, peer loader.PeerState) {
			if peer.AgentStopped {
				stopped++
			}
		})
		return atLeast(stopped, 1)
	})
}

// settle waits until every gateway host is fit, and so the first has the gateway.
func (s *gatewayFixture) settle(t *testing.T) {
	t.Helper()
	for _, host := range s.Hosts()[:3] {
		awaitHAState(t, host, loader.StateFit)
	}
	s.awaitAnnouncer(t, "h1")
}

func takeovers(t *testing.T, hosts ...*lab.Node) (count float64) {
	t.Helper()
	for _, host := range hosts {
		count += host.Metrics(t).Sum("neutrino_gateway_takeovers_total")
	}
	return count
}

// setCarrier pulls or plugs one cable of a host.
func setCarrier(t *testing.T, l *lab.Lab, host *lab.Node, link, state string) {
	t.Helper()
	iproute(t, l.Fabric(), "link set", host.FabricPort(link), state)
}

// mute has the switch drop all frames of a link, which keeps its carrier.
func mute(t *testing.T, l *lab.Lab, host *lab.Node, link string, segment lab.Segment) (unmute func()) {
	t.Helper()
	iproute(t, l.Fabric(), "link set", host.FabricPort(link), "nomaster")
	return func() { iproute(t, l.Fabric(), "link set", host.FabricPort(link), "master", string(segment)) }
}

// connect opens connections through the gateway whose ends are not on h1, and waits until the standbys have their connection entries.
func (s *gatewayFixture) connect(t *testing.T) (c connections) {
	t.Helper()
	c.open(t, "by SNAT", s.a.Node, lab.RemoteAddr, memberPort, 1)
	c.open(t, "by SNAT from a host with no link", s.hidden.Node, lab.RemoteAddr, memberPort, 1)
	c.open(t, "by IPv6", s.hidden.Node, lab.RemoteAddr6, memberPort, 1)
	c.open(t, "to a floating IP", s.Outside(), s.innerIP, memberPort, 1)
	c.open(t, "to a forwarded port", s.Outside(), s.forwarded.addr, memberPort, 1)
	c.open(t, "to a public VIP", s.Outside(), s.balancer.VIP, vipPort, 4)
	c.open(t, "to a VIP's floating IP", s.Outside(), s.frontendIP, vipPort, 4)
	lab.Eventually(t, "the standbys' copies", func() (err error) {
		for _, standby := range s.Hosts()[1:3] {
			err = errors.Join(err, c.knownTo(t, standby))
		}
		return err
	})
	return c
}

// awaitActive waits for the router's ha_state, which must not be ahead of the host's maps.
func awaitActive(t *testing.T, l *lab.Lab, router *lab.Router, host string) {
	t.Helper()
	admin := l.Admin(t)
	lab.Eventually(t, host+" to be called active", func() error {
		var listed struct{ Agents []lab.Fields }
		if err := admin.Request(t.Context(), "GET", "routers/"+router.ID+"/l3-agents", nil, &listed); err != nil {
			return err
		}
		for _, agent := range listed.Agents {
			if (agent["ha_state"] == "active") != (agent["host"] == host) {
				return fmt.Errorf("%v is %v", agent["host"], agent["ha_state"])
			}
		}
		return nil
	})
	lab.Must(t, announcedBy(t, l, []netip.Addr{router.Gateway.Addresses.V4()}, host))
}
