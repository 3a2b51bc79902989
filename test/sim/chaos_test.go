package sim

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"testing"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the first seed of the random changes")
	seeds     = flag.Uint64("seeds", 3, "how many seeds to run")
)

// chaos makes random requests, of which the API refuses some.
type chaos struct {
	*Sim
	random *rand.Rand
	public string
	// made holds the ids in each collection, and accepted counts each action's successes.
	made     map[string][]string
	accepted map[string]int
	subnets  int
}

var errNothingToPick = errors.New("there is no such object yet")

func (c *chaos) pick(collection string) string { return oneOf(c, c.made[collection]...) }

func oneOf[T any](c *chaos, choices ...T) (choice T) {
	if len(choices) == 0 {
		return choice
	}
	return choices[c.random.IntN(len(choices))]
}

func (c *chaos) mostlyTrue() bool { return c.random.IntN(4) > 0 }

func (c *chaos) create(collection string, fields Fields) error {
	id, err := c.TryCreate(collection, fields)
	if err == nil {
		c.made[collection] = append(c.made[collection], id)
	}
	return err
}

func (c *chaos) update(collection string, fields Fields) error {
	if id := c.pick(collection); id != "" {
		return c.TryUpdate(collection, id, fields)
	}
	return errNothingToPick
}

func (c *chaos) delete(collection string) error {
	id := c.pick(collection)
	if id == "" {
		return errNothingToPick
	}
	path := collection + "/" + id
	if collection == "lbaas/loadbalancers" {
		path += "?cascade=true"
	}
	_, err := c.Request(http.MethodDelete, path, nil)
	if err == nil {
		c.made[collection] = slices.DeleteFunc(c.made[collection], func(other string) bool { return other == id })
	}
	return err
}

func (c *chaos) addNetwork() error {
	fields := Fields{}
	if !c.mostlyTrue() {
		fields = Fields{"provider:network_type": "vlan", "provider:physical_network": PhysicalNetwork, "provider:segmentation_id": 100 + c.subnets}
	}
	if err := c.create("networks", fields); err != nil {
		return err
	}
	network := c.made["networks"][len(c.made["networks"])-1]
	c.subnets++
	return errors.Join(
		c.create("subnets", Fields{"network_id": network, "ip_version": 4, "cidr": fmt.Sprintf("10.0.%d.0/24", c.subnets)}),
		c.create("subnets", Fields{"network_id": network, "ip_version": 6, "cidr": fmt.Sprintf("fd00:%d::/64", c.subnets)}))
}

func (c *chaos) groups() []string {
	return slices.Compact([]string{c.pick("security-groups"), c.pick("security-groups")})
}

func (c *chaos) addPort() error {
	err := c.create("ports", Fields{"network_id": c.pick("networks"), "security_groups": c.groups()})
	if err == nil && c.mostlyTrue() {
		oneOf(c, c.Hosts...).Plug(c.made["ports"][len(c.made["ports"])-1])
	}
	return err
}

func (c *chaos) movePort() error {
	port := c.pick("ports")
	for _, host := range c.Hosts {
		host.Unplug(port)
	}
	if c.mostlyTrue() {
		oneOf(c, c.Hosts...).Plug(port)
	}
	return nil
}

func (c *chaos) setPairs() error {
	pair := Fields{"ip_address": fmt.Sprintf("10.0.%d.%s", 1+c.random.IntN(c.subnets), oneOf(c, "1", "3", "200", "128/25"))}
	if !c.mostlyTrue() {
		pair["mac_address"] = "00:00:5e:00:01:01"
	}
	return c.update("ports", Fields{"allowed_address_pairs": []Fields{pair}})
}

func (c *chaos) addRule() error {
	port := 1 + c.random.IntN(1000)
	rule := Fields{
		"security_group_id": c.pick("security-groups"), "direction": oneOf(c, "ingress", "egress"),
		"protocol": "tcp", "port_range_min": port, "port_range_max": port + c.random.IntN(3),
	}
	if c.mostlyTrue() {
		rule["remote_group_id"] = c.pick("security-groups")
	} else {
		rule["remote_address_group_id"] = c.pick("address-groups")
	}
	return c.create("security-group-rules", rule)
}

func (c *chaos) changeAddresses() error {
	body := Fields{"addresses": []string{oneOf(c, "10.0.0.0/8", "10.0.1.0/24", "10.0.1.3/32", "fd00::/16")}}
	_, err := c.Request(http.MethodPut, "address-groups/"+c.pick("address-groups")+"/"+oneOf(c, "add", "add", "remove")+"_addresses", body)
	return err
}

func (c *chaos) addQoSRule() error {
	policy, direction := "qos/policies/"+c.pick("qos/policies"), oneOf(c, "ingress", "egress")
	switch c.random.IntN(3) {
	case 0:
		return c.create(policy+"/bandwidth_limit_rules", Fields{"max_kbps": 1000 + c.random.IntN(9000), "direction": direction})
	case 1:
		return c.create(policy+"/packet_rate_limit_rules", Fields{"max_kpps": 1 + c.random.IntN(9), "direction": direction})
	}
	return c.create(policy+"/dscp_marking_rules", Fields{"dscp_mark": oneOf(c, 0, 26)})
}

func (c *chaos) attachQoS() error {
	fields := Fields{"qos_policy_id": oneOf(c, c.pick("qos/policies"), c.pick("qos/policies"), "")}
	collection := oneOf(c, "ports", "networks", "floatingips", "routers")
	if collection == "routers" {
		fields["network_id"] = c.public
		fields = Fields{"external_gateway_info": fields}
	}
	return c.update(collection, fields)
}

func (c *chaos) shareNetwork() error {
	return c.create("rbac-policies", Fields{
		"object_type": "network", "object_id": c.pick("networks"), "action": "access_as_shared", "target_tenant": oneOf(c, "guest", "*"),
	})
}

func (c *chaos) changeInterface(action string) error {
	_, err := c.Request(http.MethodPut, "routers/"+c.pick("routers")+"/"+action, Fields{"subnet_id": c.pick("subnets")})
	return err
}

func (c *chaos) addListener() error {
	balancer := c.pick("lbaas/loadbalancers")
	if err := c.create("lbaas/pools", Fields{"loadbalancer_id": balancer, "protocol": "TCP", "lb_algorithm": "ROUND_ROBIN"}); err != nil {
		return err
	}
	pools := c.made["lbaas/pools"]
	return c.create("lbaas/listeners", Fields{
		"loadbalancer_id": balancer, "protocol": "TCP", "protocol_port": len(pools), "default_pool_id": pools[len(pools)-1],
	})
}

func (c *chaos) addMember() error {
	if len(c.made["ports"]) == 0 {
		return errNothingToPick
	}
	fixed := oneOf(c, c.Get("ports", c.pick("ports"))["fixed_ips"].([]any)...).(Fields)
	member := Fields{"address": fixed["ip_address"], "subnet_id": fixed["subnet_id"], "protocol_port": 80 + c.random.IntN(3)}
	_, err := c.TryCreate("lbaas/pools/"+c.pick("lbaas/pools")+"/members", member)
	return err
}

func (c *chaos) crash() error {
	host := oneOf(c, c.Hosts...)
	host.Crash()
	host.Launch()
	host.SetFaults(c.faults())
	return nil
}

func (c *chaos) faults() Faults {
	return Faults{LoseCast: oneOf(c, 0, 0.3, 1), LoseRequest: 0.01, LoseReply: 0.01, FailWrite: oneOf(c, 0, 0.02)}
}

type action struct {
	name   string
	weight int
	do     func() error
}

func (c *chaos) actions() []action {
	gateway := func() Fields {
		return oneOf(c, Fields{"network_id": c.public}, Fields{"network_id": c.public}, Fields{})
	}
	deleting := func(collection string) action {
		return action{"delete " + collection, 1, func() error { return c.delete(collection) }}
	}
	disabling := func(collection string) action {
		return action{"disable " + collection, 1, func() error { return c.update(collection, Fields{"admin_state_up": c.mostlyTrue()}) }}
	}
	return []action{
		{"add network", 1, c.addNetwork}, {"add port", 8, c.addPort}, {"move port", 4, c.movePort}, {"set pairs", 2, c.setPairs},
		{"bind port", 1, func() error { return c.update("ports", Fields{"binding:host_id": oneOf(c, "h1", "h2", "h3", "")}) }},
		{"set groups", 3, func() error { return c.update("ports", Fields{"security_groups": c.groups()}) }},
		{"set MTU", 1, func() error { return c.update("networks", Fields{"mtu": 1300 + c.random.IntN(100)}) }},
		{"add group", 1, func() error { return c.create("security-groups", Fields{"name": "group", "stateful": c.mostlyTrue()}) }},
		{"add address group", 1, func() error { return c.create("address-groups", Fields{"addresses": []string{"10.0.2.0/24"}}) }},
		{"add QoS policy", 1, func() error { return c.create("qos/policies", Fields{"is_default": !c.mostlyTrue()}) }},
		{"change addresses", 2, c.changeAddresses}, {"add QoS rule", 3, c.addQoSRule}, {"attach QoS", 3, c.attachQoS},
		{"delete QoS rule", 1, func() error {
			return c.delete("qos/policies/" + c.pick("qos/policies") + "/" + oneOf(c, "bandwidth_limit", "packet_rate_limit", "dscp_marking") + "_rules")
		}},
		{"share network", 1, c.shareNetwork}, deleting("rbac-policies"), deleting("address-groups"), deleting("qos/policies"),
		{"add rule", 4, c.addRule},
		{"add router", 1, func() error { return c.create("routers", Fields{"external_gateway_info": gateway()}) }},
		{"set gateway", 1, func() error { return c.update("routers", Fields{"external_gateway_info": gateway()}) }},
		{"add interface", 4, func() error { return c.changeInterface("add_router_interface") }},
		{"remove interface", 2, func() error { return c.changeInterface("remove_router_interface") }},
		{"add floating IP", 3, func() error {
			return c.create("floatingips", Fields{"floating_network_id": c.public, "port_id": c.pick("ports")})
		}},
		{"move floating IP", 1, func() error { return c.update("floatingips", Fields{"port_id": c.pick("ports")}) }},
		{"add balancer", 1, func() error { return c.create("lbaas/loadbalancers", Fields{"vip_subnet_id": c.pick("subnets")}) }},
		{"add listener", 2, c.addListener}, {"add member", 5, c.addMember},
		disabling("ports"), disabling("networks"), disabling("routers"), disabling("lbaas/loadbalancers"),
		deleting("ports"), deleting("ports"), deleting("security-group-rules"), deleting("security-groups"),
		deleting("routers"), deleting("floatingips"), deleting("lbaas/loadbalancers"),
		{"crash", 1, c.crash},
	}
}

func (c *chaos) act(steps int) {
	var weighted []action
	for _, next := range c.actions() {
		weighted = append(weighted, slices.Repeat([]action{next}, next.weight)...)
	}
	for range steps {
		if next := oneOf(c, weighted...); next.do() == nil {
			c.accepted[next.name]++
		}
	}
}

// checkStatuses wants ACTIVE of exactly the ports that are enabled, and admitted where they are bound.
func (c *chaos) checkStatuses() error {
	for _, port := range c.List("ports") {
		id, bound := port["id"].(string), port["binding:host_id"]
		if owner := port["device_owner"].(string); strings.HasPrefix(owner, "network:") || owner == "Octavia" {
			continue
		}
		want := "DOWN"
		for _, host := range c.Hosts {
			network := c.Get("networks", port["network_id"].(string))
			here := bound == host.Config.Host && host.Plugged(id)
			up := here && port["admin_state_up"] == true && network["admin_state_up"] == true
			if here && network["provider:physical_network"] == PhysicalNetwork && len(host.Config.BridgeMappings) == 0 {
				want = "ERROR"
			} else if up {
				want = "ACTIVE"
			}
			if host.Admitted(id) != up || host.Plugged(id) && bound == "" {
				return fmt.Errorf("port %s, bound to %q, is plugged on %s and admitted there: %t", id, bound, host.Config.Host, host.Admitted(id))
			}
		}
		if port["status"] != want {
			return fmt.Errorf("port %s is %s, not %s: %v", id, port["status"], want, port)
		}
	}
	return nil
}

func TestRandomChangesEndAsAFreshAgentWould(t *testing.T) {
	accepted := map[string]int{}
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			c := &chaos{Sim: New(t), random: rand.New(rand.NewPCG(seed, 0)), made: map[string][]string{}, accepted: accepted}
			for _, external := range []bool{true, true, false} {
				c.AddHost(external).Start()
			}
			c.public = c.publicNetwork()
			c.must(errors.Join(c.addNetwork(), c.create("security-groups", Fields{"name": "first"})))
			for range 4 {
				for _, host := range c.Hosts {
					host.SetFaults(c.faults())
				}
				c.act(60)
				for _, host := range c.Hosts {
					host.SetFaults(Faults{})
				}
				c.Eventually("statuses to be true", c.checkStatuses)
				c.awaitFresh()
			}
		})
	}
	for _, name := range []string{"add port", "add rule", "add interface", "add floating IP", "add member", "change addresses", "attach QoS", "crash"} {
		if accepted[name] == 0 && *seeds >= 3 {
			t.Errorf("the API never accepted %q, so the runs show less than they should: %v", name, accepted)
		}
	}
}
