package server

import (
	"testing"
	"time"

	"neutrino/control/core"
	"neutrino/control/rpc"
)

func (c *cloud) reportRole(host string, role rpc.HAState) {
	call(c, host, rpc.UpdateHARoutersStates, rpc.HAStates{c.router("router").ID: role})
}

func TestHAStateIsWhatTheHostsReport(t *testing.T) {
	c := routed(t, Config{})
	hosts := []host{{"h1", "", wan}, {"h2", "", wan}, {"h3", "", wan}, {"h4", "", wan}}
	for _, h := range hosts {
		c.register(h)
	}
	states := func(want string) {
		t.Helper()
		c.expect(200, "GET routers/$router/l3-agents", "", "agents.*.ha_state", want)
	}
	c.reportRole("h4", rpc.HAActive)
	states("[standby standby standby]")
	c.reportRole("h1", rpc.HAActive)
	c.reportRole("h2", rpc.HAActive)
	states("[standby active standby]")
	before := c.sequence()
	c.reportRole("h2", rpc.HAActive)
	c.reportRole("h3", rpc.HAStandby)
	c.equal("writes for what is known", c.sequence()-before, "0")
	c.reportRole("h2", rpc.HAStandby)
	states("[active standby standby]")
	c.pass(core.DefaultAgentDownTime, hosts[1:]...)
	states("[standby standby standby]")
}

func TestADrainEndsOnceAnotherHostIsActive(t *testing.T) {
	c := routed(t, Config{})
	hosts := []host{{"h1", "", wan}, {name: "h5"}, {"h2", "", wan}, {"h3", "", wan}, {"h4", "", wan}}
	c.register(hosts[0])
	c.register(hosts[1])
	c.expect(404, "PUT drains/h9", "")
	c.expect(409, "PUT drains/h1", "")
	c.shows("agents/$h1_l3", "admin_state_up", "true")
	for _, h := range hosts[2:] {
		c.register(h)
	}
	c.reportRole("h1", rpc.HAActive)
	c.expect(200, "PUT drains/h1", "", "drain.draining", "true", "drain.routers", "[$router]")
	c.equal("during the handover", c.router("router").GatewayHosts, "[h2 h3 h4 h1]")
	c.pass(5*time.Second, hosts...)
	c.equal("while no successor is active", c.router("router").GatewayHosts, "[h2 h3 h4 h1]")
	c.expect(200, "GET routers/$router/l3-agents", "", "agents.*.ha_state", "[standby standby standby active]")
	c.expect(200, "GET drains/h1", "", "drain.routers", "[$router]")
	c.reportRole("h2", rpc.HAActive)
	c.equal("after it", c.router("router").GatewayHosts, "[h2 h3 h4]")
	c.expect(200, "GET drains/h1", "", "drain.routers", "[]")
	c.expect(200, "DELETE drains/h1", "", "drain.draining", "false")
	c.shows("agents/$h1_lb", "admin_state_up", "true")
}
