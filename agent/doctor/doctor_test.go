package doctor

import (
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/safchain/ethtool"

	"neutrino/agent/config"
	"neutrino/agent/hostnet"
	"neutrino/agent/local"
	"neutrino/control/rpc"
)

// These are the faults that a lab cannot have; test/e2e has the rest.
func TestFaultsOfOtherMachines(t *testing.T) {
	offloads := func(feature string, state ethtool.FeatureState) func(*exam) {
		return func(e *exam) { e.checkFeatures("eth0", map[string]ethtool.FeatureState{feature: state}) }
	}
	clock := func(skew time.Duration) func(*exam) {
		return func(e *exam) { e.skew = &skew; e.checkClock(t.Context()) }
	}
	frr := func(table uint32, written ...hostnet.Route) func(*exam) {
		return func(e *exam) { e.RouteTable = table; e.checkRoutingDaemon([]string{"zebra", "bgpd"}, written) }
	}
	for name, test := range map[string]struct {
		check func(*exam)
		want  Result
	}{
		"Linux 5.15":           {func(e *exam) { e.checkRelease("5.15.0-91-generic") }, Failure},
		"Linux 6.0":            {func(e *exam) { e.checkRelease("6.0.12") }, Failure},
		"Linux 6.1":            {func(e *exam) { e.checkRelease("6.1.0-18-amd64") }, OK},
		"LRO":                  {offloads("rx-lro", ethtool.FeatureState{Available: true, Active: true}), Warning},
		"tags always stripped": {offloads("rx-vlan-hw-parse", ethtool.FeatureState{Active: true}), Warning},
		"a first attach to ice": {func(e *exam) {
			e.Hook = config.HookXDP
			e.checkFlaps([]hostnet.NIC{{Driver: "ice"}, {Driver: "ice", Link: hostnet.Link{RunsXDP: true}}, {Driver: "virtio_net"}})
		}, Warning},
		"FRR and table 242":                {frr(242), Warning},
		"FRR and IPv6 in table 242":        {frr(242, hostnet.Route{Prefix: netip.MustParsePrefix("2001:db8::/64")}), Failure},
		"FRR without bgpd":                 {func(e *exam) { e.checkRoutingDaemon([]string{"zebra"}, nil) }, Warning},
		"a sysctl before the agent starts": {func(e *exam) { e.checkSysctls([]string{"a"}, nil) }, OK},
		"a sysctl that stays off":          {func(e *exam) { e.running = &local.Status{Ready: true}; e.checkSysctls([]string{"a"}, nil) }, Failure},
		"tunnels on one of two uplinks": {func(e *exam) {
			e.underlay = []hostnet.Uplink{{Device: 2}}
			e.checkTunnelAddress(hostnet.DefaultRoutes{IPv4: hostnet.Hops{{Ifindex: 2}, {Ifindex: 3}}})
		}, Warning},
		"a fast clock": {clock(time.Hour), Failure},
		"a slow clock": {clock(-time.Minute), Failure},
	} {
		var e exam
		if test.check(&e); len(e.checks) != 1 || e.checks[0].Result != test.want || (e.checks[0].Remedy == "") != (test.want == OK) {
			t.Errorf("%s: got %+v, want %s", name, e.checks, test.want)
		}
	}
}

func TestAnAgentThatLostTheServerIsNotInSync(t *testing.T) {
	e := exam{running: &local.Status{Ready: true, Server: local.ServerStatus{Problem: "not connected to the bus"}}}
	if e.checkAgent(t.Context()); len(e.checks) != 1 || e.checks[0].Result != Warning {
		t.Errorf("got %+v, want a warning", e.checks)
	}
}

func TestAMisspeltPhysicalNetwork(t *testing.T) {
	for _, test := range []struct {
		bridged, routed, inUse string
		want                   Result
		remedy                 string
	}{
		{"", "pubilc", "dc public", Warning, "routed_networks"},
		{"pubilc", "", "public", Warning, "bridge_mappings"},
		{"public", "", "dc public", OK, ""},
		{"", "public", "", OK, ""},
	} {
		e := exam{deployment: &rpc.Deployment{}, inUse: strings.Fields(test.inUse)}
		if e.RoutedNetworks = strings.Fields(test.routed); test.bridged != "" {
			e.BridgeMappings = map[string]string{test.bridged: "br-public"}
		}
		if e.checkNetworks(t.Context()); len(e.checks) != 1 || e.checks[0].Result != test.want || !strings.Contains(e.checks[0].Remedy, test.remedy) {
			t.Errorf("%+v: got %+v", test, e.checks)
		}
	}
}
