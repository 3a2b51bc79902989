package core_test

import (
	"fmt"
	"log/slog"
	"testing"
	"time"

	"neutrino/control/core"
)

const withGateway = `'external_gateway_info':{'network_id':'$public'}`

func (f *fixture) reschedule() {
	f.check(f.NoteListening(f.Context()))
	f.check(core.NewRescheduler(f.Core, slog.New(slog.DiscardHandler)).Reschedule(f.Context()))
}

// pass moves the clock while the server listens and these hosts send heartbeats.
func (f *fixture) pass(duration time.Duration, alive ...string) {
	for end := f.now.Add(duration); f.now.Before(end); {
		f.now = f.now.Add(f.Config.WatchInterval())
		for _, host := range alive {
			f.heartbeat(host, "")
		}
		f.reschedule()
	}
}

func TestARouterGoesWhereItsExternalNetworkIs(t *testing.T) {
	f := routed(t, core.Config{})
	f.addHost("h1", "", "lan", "dmz")
	f.addHost("h2", "", "wan")
	f.addHost("h3", "", "wan", "lan")
	hosts := func() []string { return get(f, core.Routers, "r").GatewayHosts }
	create(f, alice, core.Routers, "r", ``)
	f.equal("with nothing to announce", hosts(), "[h1]")
	f.check(f.update(alice, core.Routers, "r", withGateway))
	f.equal("with a gateway", hosts(), "[h2 h3]")

	// h1 reaches two of the three physical networks, but not the one that the gateway is on.
	for i, name := range []string{"lan", "dmz"} {
		create(f, admin, core.Networks, name, `'provider:network_type':'flat','provider:physical_network':'`+name+`'`)
		create(f, admin, core.Subnets, name+"sub", fmt.Sprintf(`'network_id':'$%s','ip_version':4,'cidr':'10.9.%d.0/24'`, name, i))
		f.check(f.act(admin, "PUT routers/{id}/add_router_interface", "r", `'subnet_id':'$`+name+`sub'`))
	}
	f.equal("with provider networks inside", hosts(), "[h3]")
}

func TestAStandbyIsInAnotherZone(t *testing.T) {
	f := routed(t, core.Config{})
	for _, host := range []string{"a1", "a2", "a3", "b1"} {
		f.addHost(host, host[:1], "wan")
	}
	r := create(f, alice, core.Routers, "any", withGateway)
	f.equal("hosts and zones", [][]string{r.GatewayHosts, r.Zones}, "[[a1 b1 a2] [a b]]")
	r = create(f, alice, core.Routers, "hinted", withGateway+`,'availability_zone_hints':['b']`)
	f.equal("hosts and zones with a hint", [][]string{r.GatewayHosts, r.Zones}, "[[b1] [b]]")
}

func TestADeadHostIsReplacedAfterItsGracePeriod(t *testing.T) {
	f := routed(t, core.Config{AgentDownTime: 10 * time.Second, RescheduleAfter: 10 * time.Second})
	for _, host := range []string{"h1", "h2", "h3", "h4"} {
		f.addHost(host, "", "wan")
	}
	f.reschedule()
	before := get(f, core.Routers, "router")
	f.equal("at first", before.GatewayHosts, "[h1 h2 h3]")

	f.now, f.logged = f.now.Add(time.Hour), nil // no server was listening, so this does not count
	f.reschedule()
	f.pass(18*time.Second, "h2", "h3", "h4")
	f.expectLog()
	f.pass(2*time.Second, "h2", "h3", "h4")
	f.expectLog("routers_updated router@router", "router_removed_from_agent router@host.h1", "router_added_to_agent router@host.h4")

	f.pass(4*time.Second, "h1", "h2", "h3", "h4")
	f.expectLog()
	after := get(f, core.Routers, "router")
	f.equal("once it is back", after.GatewayHosts, "[h2 h3 h4]")
	f.equal("new revisions", after.Revision-before.Revision, "0")
}
