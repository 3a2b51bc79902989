package server

import (
	"fmt"
	"slices"
	"testing"

	"neutrino/control/core"
)

func TestLoadBalancersAreScheduledAsRoutersAre(t *testing.T) {
	c := routed(t, Config{})
	hosts := []host{{"h1", "a", wan}, {"h2", "a", wan}, {"h3", "b", wan}, {"h4", "b", wan}, {"h5", "b", nil}}
	c.register(hosts...)
	const count = 8
	leads := func() map[string]int {
		led := map[string]int{}
		for i := range count {
			led[c.balancer(fmt.Sprint("lb", i)).Hosts[0]]++
		}
		return led
	}
	for i := range count {
		name := fmt.Sprint("lb", i)
		c.make(name, "lbaas/loadbalancers", `'vip_network_id':'$public'`)
		if list := c.balancer(name).Hosts; (list[0] <= "h2") == (list[1] <= "h2") || slices.Contains(list, "h5") {
			t.Errorf("%s should begin with both zones, and lack the host without the network", list)
		}
	}
	c.equal("leads", leads(), "map[h1:2 h2:2 h3:2 h4:2]")
	c.make("hinted", "lbaas/loadbalancers", `'vip_network_id':'$public','availability_zone':'b'`)
	c.equal("hinted", slices.Sorted(slices.Values(c.balancer("hinted").Hosts)), "[h3 h4]")

	c.set("agents/$h1_lb", `'admin_state_up':false`)
	c.equal("leads of a disabled agent", leads()["h1"], "0")
	held := leads()["h2"]
	others := slices.Delete(slices.Clone(hosts), 1, 2)
	c.pass(core.DefaultAgentDownTime, others...)
	c.equal("leads of a dead agent within the grace period", leads()["h2"], fmt.Sprint(held))
	c.pass(core.DefaultRescheduleAfter+c.Core.Config.WatchInterval(), others...)
	c.equal("and after it", leads()["h2"], "0")
}
