package server

import (
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"neutrino/control/core"
	"neutrino/control/model"
	"neutrino/control/rpc"
)

func TestAgentsAPI(t *testing.T) {
	c := newCloud(t, Config{})
	state := model.AgentState{AgentType: model.AgentL3, Binary: "neutron-l3-agent", Configurations: map[string]any{"routers": 1}}
	report := func(want string) {
		t.Helper()
		answer := call(c, "h1", rpc.ReportState, state)
		c.equal("heartbeat", fmt.Sprint(answer.Status, " ", answer.AdminStateUp), want)
	}
	report("new true")
	before := c.sequence()
	state.Configurations["routers"] = 2
	report("alive true")
	c.equal("clock ticks for a heartbeat", c.sequence()-before, "0")
	listed := c.expect(200, "GET agents?alive=True", "", "agents.0.configurations.routers", "2", "agents.0.description", "<nil>")
	c.ids["agent"] = listed.get("agents.0.id")
	for _, name := range []string{"created_at", "started_at", "heartbeat_timestamp"} {
		if shown := listed.get("agents.0." + name); !regexp.MustCompile(`^2\d{3}-\d\d-\d\d \d\d:\d\d:\d\d$`).MatchString(shown) {
			t.Errorf("%s is %s", name, shown)
		}
	}
	c.pass(core.DefaultAgentDownTime)
	c.expect(200, "GET agents?alive=false", "", "agents.*.id", "[$agent]")
	c.set("agents/$agent", `'admin_state_up':false,'description':'draining'`)
	report("revived false")
	c.shows("agents/$agent", "description", "draining", "alive", "true")
	c.equal("casts", c.heard(rpc.HostScope("h1")), "[agent_updated]")
	c.expect(200, "GET availability_zones", "", "availability_zones", "[map[name:nova resource:router state:unavailable]]")
	c.expect(200, "GET availability_zones?state=available", "", "availability_zones", "[]")
	c.expect(400, "PUT agents/$agent", `{'agent':{'host':'h2'}}`)
	c.expect(400, "POST agents", `{'agent':{}}`)

	member := c.tenant("alice", "alpha", "member")
	c.expectAs(member, 200, "GET agents", "", "agents", "[]")
	c.expectAs(member, 404, "DELETE agents/$agent", "")
	c.expect(204, "DELETE agents/$agent", "")
	report("new true")
	if metrics := c.expect(200, "GET /metrics", "").text; !strings.Contains(metrics, `neutrino_server_agents{state="alive",type="L3 agent"} 1`) {
		t.Errorf("the agent is missing from\n%s", metrics)
	}
}

func TestResourceVersions(t *testing.T) {
	c := newCloud(t, Config{})
	state := model.AgentState{AgentType: model.AgentL2, ResourceVersions: map[string][]string{"Port": {rpc.Catalog()["Port"].Newest(), "9.0"}, "Novelty": {"1.0"}}}
	c.equal("agreed", call(c, "newer", rpc.ReportState, state).ResourceVersions, "map[Port:"+rpc.Catalog()["Port"].Newest()+"]")
	state.ResourceVersions["Port"] = []string{"9.0"}
	_, err := rpc.ReportState.Do(t.Context(), c.caller("alien"), state)
	c.fails(err, "upgrade the older of the two")
	c.expect(200, "GET agents", "", "agents.*.host", "[newer]")
}

func TestHostsTakeTheLowestFreeNumber(t *testing.T) {
	c := newCloud(t, Config{})
	c.register(host{name: "h1"}, host{name: "h2"}, host{name: "h3"})
	mac := call(c, "h3", rpc.GetDVRMACAddressByHost, rpc.None{})
	c.make("net", "networks", ``)
	c.make("port", "ports", `'network_id':'$net'`)
	call(c, "h2", rpc.BindDevices, c.named("port"))
	for _, agent := range []string{"l2", "l3", "lb"} {
		c.equal("hosts", len(call(c, "h1", rpc.GetDVRMACAddressList, rpc.None{})), "3")
		c.expect(204, "DELETE agents/$h2_"+agent, "")
	}
	c.equal("the port's host", c.port("port").Host, "")
	c.register(host{name: "h4"})
	hosts := call(c, "h1", rpc.GetDVRMACAddressList, rpc.None{})
	c.equal("h3 and h4", []any{hosts[1].Number, hosts[1].MAC == mac, hosts[2].Number}, "[3 true 2]")

	for want, endpoint := range map[string]rpc.Endpoint{
		`belongs to host "h1"`:        {TunnelIP: netip.MustParseAddr("192.0.2.1")},
		"the deployment uses vxlan":   {TunnelIP: netip.MustParseAddr("192.0.2.5"), TunnelType: model.TunnelGRE},
		"cannot be a tunnel endpoint": {},
	} {
		_, err := rpc.TunnelSync.Do(t.Context(), c.caller("h5"), endpoint)
		c.fails(err, want)
	}
}

func TestTheTunnelTypeCannotChangeUnderHosts(t *testing.T) {
	c := newCloud(t, Config{})
	c.check(c.Close())
	c.settings.TunnelType = model.TunnelGeneve
	c.start()
	c.register(host{name: "h1"})
	c.check(c.Close())
	c.settings.TunnelType = ""
	_, err := Start(t.Context(), c.settings)
	c.fails(err, "--tunnel-type geneve")
}

func TestWorkWaitsForAHostThatReachesItsNetwork(t *testing.T) {
	c := routed(t, Config{})
	c.make("lb", "lbaas/loadbalancers", `'vip_network_id':'$public'`)
	c.equal("with no agents", c.router("router").GatewayHosts, "[]")
	c.beat(host{name: "h1"})
	c.eventually("the server schedules unasked", func() bool { return len(c.balancer("lb").Hosts) == 1 })
	c.equal("only to report status", c.router("router").GatewayHosts, "[h1]")
	c.register(host{"h2", "", wan})
	c.register(host{"h3", "", wan}, host{name: "h4"})
	c.equal("router", c.router("router").GatewayHosts, "[h2 h3]")
	c.equal("load balancer", c.balancer("lb").Hosts, "[h2 h3]")
	c.equal("h1 heard", slices.Sorted(slices.Values(c.heard(rpc.HostScope("h1")))),
		"[router_added_to_agent router_removed_from_agent update_vip update_vip]")
	c.equal("h3's routers", call(c, "h3", rpc.GetRouterIDs, rpc.None{}), "[$router]")
	c.equal("h3's load balancers", call(c, "h3", rpc.GetReadyDevices, rpc.None{}), "[$lb]")
}

func TestRoutersSpreadByLoadAndZone(t *testing.T) {
	c := routed(t, Config{})
	c.expect(200, "PUT routers/$router/remove_router_interface", `{'subnet_id':'$sub'}`)
	c.expect(204, "DELETE routers/$router", "")
	c.register(host{"h1", "a", wan}, host{"h2", "a", wan}, host{"h3", "b", wan}, host{"h4", "b", wan}, host{"h5", "c", wan}, host{"h6", "c", wan})
	first, anywhere := map[string]int{}, map[string]int{}
	for range 12 {
		c.make("r", "routers", withGateway)
		c.shows("routers/$r", "availability_zones", "[a b c]")
		hosts := c.router("r").GatewayHosts
		first[hosts[0]]++
		for _, name := range hosts {
			anywhere[name]++
		}
	}
	c.equal("leads", first, "map[h1:2 h2:2 h3:2 h4:2 h5:2 h6:2]")
	for name, count := range anywhere {
		if count < 5 || count > 7 {
			t.Errorf("%s is on %d lists, and 6 would be even", name, count)
		}
	}
	c.make("hinted", "routers", withGateway+`,'availability_zone_hints':['b']`)
	c.equal("hinted", slices.Sorted(slices.Values(c.router("hinted").GatewayHosts)), "[h3 h4]")
	c.expect(404, "POST routers", `{'router':{'availability_zone_hints':['z']}}`)
}

func TestDisablingMovesWorkFirst(t *testing.T) {
	c := newCloud(t, Config{})
	hosts := []host{{name: "h1"}, {name: "h2"}}
	c.register(hosts...)
	c.make("router", "routers", ``)
	c.equal("before", c.router("router").GatewayHosts, "[h1]")
	c.set("agents/$h1_l3", `'admin_state_up':false`)
	c.equal("at once", c.router("router").GatewayHosts, "[h2 h1]")
	c.pass(5*time.Second, hosts...)
	c.equal("after the handover", c.router("router").GatewayHosts, "[h2]")
	c.set("agents/$h1_l3", `'admin_state_up':true`)
	c.expect(204, "DELETE agents/$h2_l3", "")
	c.equal("after a delete", c.router("router").GatewayHosts, "[h1]")
}

func TestADeadAgentsWorkMovesSlowly(t *testing.T) {
	const routers = core.MovesPerRound + 4
	c := newCloud(t, Config{Config: core.Config{RescheduleAfter: 10 * time.Second}})
	dying, survivor := host{name: "h1"}, host{name: "h2"}
	c.register(dying)
	c.expect(201, "POST routers", `{'routers':[{}`+strings.Repeat(",{}", routers-1)+`]}`)
	c.register(survivor)
	held := func() int { return len(call(c, "h1", rpc.GetRouterIDs, rpc.None{})) }

	c.check(c.Close())
	c.elapsed.Add(int64(30 * time.Minute))
	c.start()
	c.pass(core.DefaultAgentDownTime-5*time.Second, survivor)
	c.shows("agents/$h1_l3", "alive", "true") // the server's absence is not the agent's
	c.pass(10*time.Second, survivor)
	c.shows("agents/$h1_l3", "alive", "false")
	c.equal("within the grace period", held(), fmt.Sprint(routers))

	before := c.sequence()
	c.pass(10*time.Second, survivor)
	c.equal("afterwards", held(), "0")
	c.equal("rounds", c.sequence()-before, "2")
}

func TestAnAdminsChoiceOfGatewaysStands(t *testing.T) {
	c := routed(t, Config{})
	hosts := []host{{"h1", "", wan}, {"h2", "", wan}, {"h3", "", wan}, {"h4", "", wan}, {name: "h5"}}
	for _, h := range hosts {
		c.register(h)
	}
	const add = `{'router_id':'$router'}`
	c.expect(200, "GET routers/$router/l3-agents", "", "agents.*.host", "[h1 h2 h3]")
	c.expect(409, "POST agents/$h4_l3/l3-routers", add)
	c.expect(204, "DELETE agents/$h1_l3/l3-routers/$router", "")
	c.register(host{"h6", "", wan})
	c.expect(404, "POST agents/$h5_l3/l3-routers", add)
	c.expect(404, "POST agents/$h4_lb/l3-routers", add)
	c.expect(201, "POST agents/$h4_l3/l3-routers", add)
	c.expect(201, "POST agents/$h4_l3/l3-routers", add)
	c.expect(200, "GET agents/$h4_l3/l3-routers", "", "routers.*.id", "[$router]")
	c.pass(core.DefaultAgentDownTime, hosts[2:]...)
	c.expect(200, "GET routers/$router/l3-agents", "", "agents.*.host", "[h2 h3 h4]")
}
