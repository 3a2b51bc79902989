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
	token := strings.TrimPrefix(resumeCommand(7, 42, frame), "neutrino trace --resume ")
	if h, err := parseHandover(token); err != nil || h.Host != 7 || h.VNI != 42 || !bytes.Equal(h.frame, frame) || len(token) > 100 {
		t.Fatalf("%s gives %+v, %v", token, h.handoverHeader, err)
	}
	for length := range len(token) {
		if _, err := parseHandover(token[:length]); err == nil {
			t.Errorf("the first %d characters are accepted", length)
		}
	}
}

func TestAGuestRoutesByItsSubnets(t *testing.T) {
	ip, prefix := netip.MustParseAddr, netip.MustParsePrefix
	port := &model.Port{FixedIPs: []model.FixedIP{{SubnetID: "own"}}}
	network := &model.Network{Subnets: []model.Subnet{
		{ID: "other", CIDR: prefix("10.0.9.0/24"), GatewayIP: ip("10.0.9.1")},
		{ID: "own", CIDR: prefix("10.0.0.0/24"), GatewayIP: ip("10.0.0.1"), HostRoutes: []model.Route{{Destination: prefix("172.16.0.0/12"), NextHop: ip("10.0.0.2")}}},
	}}
	for to, want := range map[string]string{"10.0.0.7": "10.0.0.7", "10.0.9.7": "10.0.0.1", "172.16.0.1": "10.0.0.2", "fd00::1": "invalid IP"} {
		if got := guestNextHop(port, network, ip(to)); got.String() != want {
			t.Errorf("%s goes by %s, not %s", to, got, want)
		}
	}
}
