package trace

import (
	"bytes"
	"net/netip"
	"strings"
	"testing"

	"neutrino/agent/inspect"
	"neutrino/control/model"
)

func TestImpossiblePacketsAreRefused(t *testing.T) {
	for request, complaint := range map[Request]string{
		{To: "web"}:                                            "no address",
		{To: "10.0.0.5:0"}:                                     "from 1 to 65535",
		{To: "224.0.0.1"}:                                      "routable",
		{To: "10.0.0.5", Protocol: "tcp"}:                      "needs a port",
		{To: "10.0.0.5:80", Protocol: "icmp"}:                  "has no port",
		{To: "10.0.0.5:80", Protocol: "sctp"}:                  "--protocol",
		{To: "10.0.0.5", Source: "fd00::1"}:                    "different IP versions",
		{To: "10.0.0.5", Via: "fd00::1"}:                       "different IP versions",
		{To: "10.0.0.5", Source: "web"}:                        "--source",
		{To: "[fd00::5]:80", Size: 59}:                         "from 60 to",
		{To: "10.0.0.5", Size: 65536}:                          "--size",
		{To: "10.0.0.5", TTL: 256}:                             "--ttl",
		{To: "10.0.0.5:1", Protocol: "udp", Established: true}: "is for tcp",
	} {
		if _, err := parse(inspect.NewDirectory(inspect.Objects{}), request); err == nil || !strings.Contains(err.Error(), complaint) {
			t.Errorf("%+v gives %v, not %q", request, err, complaint)
		}
	}
}

func TestATokenHoldsTheWholeFrameOrIsRefused(t *testing.T) {
	p := packet{protocol: "udp", source: netip.MustParseAddrPort("10.0.0.5:1"), destination: netip.MustParseAddrPort("10.0.0.6:2"), size: 9000, ttl: 3}
	frame, err := p.frame(model.MAC{2, 1}, model.MAC{2, 2})
	if err != nil {
		t.Fatal(err)
	}
	token := resumeRequest(7, 42, frame).Resume
	if h, err := parseToken(token); err != nil || h.Host != 7 || h.VNI != 42 || !bytes.Equal(h.frame, frame) || len(token) > 100 {
		t.Fatalf("%s gives %+v, %v", token, h.tokenHeader, err)
	}
	for length := range len(token) {
		if _, err := parseToken(token[:length]); err == nil {
			t.Errorf("the first %d characters are accepted", length)
		}
	}
}

func TestAWorkloadRoutesByItsSubnets(t *testing.T) {
	ip, prefix := netip.MustParseAddr, netip.MustParsePrefix
	port := &model.Port{FixedIPs: []model.FixedIP{{SubnetID: "own", Address: netip.MustParseAddr("10.0.0.5")}}}
	network := &model.Network{Subnets: []model.Subnet{
		{ID: "other", CIDR: prefix("10.0.9.0/24"), GatewayIP: ip("10.0.9.1")},
		{ID: "own", CIDR: prefix("10.0.0.0/24"), GatewayIP: ip("10.0.0.1"), HostRoutes: []model.Route{{Destination: prefix("172.16.0.0/12"), NextHop: ip("10.0.0.2")}}},
	}}
	for to, want := range map[string]string{"10.0.0.7": "10.0.0.7", "10.0.9.7": "10.0.0.1", "172.16.0.1": "10.0.0.2", "fd00::1": "invalid IP"} {
		if got := workloadNextHop(port, network, ip(to)); got.String() != want {
			t.Errorf("%s goes by %s, not %s", to, got, want)
		}
	}
}

func TestFromOutsideANameMeansItsFloatingIP(t *testing.T) {
	ip := netip.MustParseAddr
	d := inspect.NewDirectory(inspect.Objects{
		Networks: []*model.Network{{ID: "n", Name: "public"}},
		Ports: []*model.Port{
			{
				ID: "web", FixedIPs: []model.FixedIP{{Address: ip("10.0.0.5")}, {Address: ip("fd00::5")}},
				FloatingIPs: []model.FloatingIP{{Address: ip("203.0.113.5"), NetworkID: "n"}},
			},
			{ID: "db", FixedIPs: []model.FixedIP{{Address: ip("10.0.0.6")}}},
			{ID: "vip", FloatingIPs: []model.FloatingIP{{Address: ip("203.0.113.7"), NetworkID: "n"}}},
		},
		Balancers: []*model.LoadBalancer{{Name: "shop", VIP: ip("10.0.0.7"), VIPPortID: "vip"}},
	})
	for request, want := range map[Request]string{
		{From: Outside, To: "web:80"}:                        "203.0.113.5:80",
		{From: Outside, To: "shop:80"}:                       "203.0.113.7:80",
		{From: Outside, To: "web:80", Network: "public"}:     "203.0.113.5:80",
		{From: Outside, To: "web:80", Network: "rack"}:       "10.0.0.5:80",
		{From: Outside, To: "web:80", Via: "203.0.113.2"}:    "10.0.0.5:80",
		{From: Outside, To: "web:80", Source: "2001:db8::1"}: "[fd00::5]:80",
		{From: Outside, To: "10.0.0.5:80"}:                   "10.0.0.5:80",
		{From: Outside, To: "db:80"}:                         "10.0.0.6:80",
		{From: "db", To: "web:80"}:                           "10.0.0.5:80",
	} {
		if p, err := parse(d, request); err != nil || p.destination.String() != want {
			t.Errorf("%+v goes to %s, %v; want %s", request, p.destination, err, want)
		}
	}
}
