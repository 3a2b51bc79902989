//go:build root && long

package chaos

import (
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/gophercloud/gophercloud/v2"

	"neutrino/test/lab"
)

// churn makes random requests that must not disturb the fixture's traffic. The API may refuse any.
type churn struct {
	*fixture
	dice     dice
	external string
	// made has the path of every object that undo must delete, oldest first.
	made []string
	// workloads come and go on the fixture's network.
	workloads   []*lab.Workload
	stopServing map[*lab.Workload]func()
	// gate is the rule that opens gatedPort, if there is one.
	gate             string
	serial, accepted int
}

// The limits keep a long run as light as a short one.
const maxObjects, maxWorkloads = 40, 3

func newChurn(s *fixture, d dice) *churn {
	return &churn{fixture: s, dice: d, external: s.cloud.Public().ID, stopServing: map[*lab.Workload]func(){}}
}

// try reports whether the API accepted a request. Anything but a refusal fails the run.
func (c *churn) try(method, target string, body, answer any) bool {
	c.t.Helper()
	err := c.cloud.Request(c.t.Context(), method, target, body, answer)
	if err == nil {
		c.accepted++
	} else if !slices.ContainsFunc([]int{http.StatusBadRequest, http.StatusNotFound, http.StatusConflict}, func(code int) bool { return gophercloud.ResponseCodeIs(err, code) }) {
		c.t.Fatalf("%s %s: %v", method, target, err)
	}
	return err == nil
}

func bodyKey(collection string) string {
	return strings.ReplaceAll(strings.TrimSuffix(path.Base(collection), "s"), "-", "_")
}

// create returns the new object, or nil.
func (c *churn) create(collection string, fields lab.Fields) lab.Fields {
	var answer map[string]lab.Fields
	if !c.try(http.MethodPost, collection, lab.Fields{bodyKey(collection): fields}, &answer) {
		return nil
	}
	c.made = append(c.made, collection+"/"+answer[bodyKey(collection)].ID())
	return answer[bodyKey(collection)]
}

func (c *churn) update(object string, fields lab.Fields) {
	c.try(http.MethodPut, object, lab.Fields{bodyKey(path.Dir(object)): fields}, nil)
}

// anyOf returns the id of a random object that churn has made, or of none.
func (c *churn) anyOf(collection string) string {
	found := slices.DeleteFunc(slices.Clone(c.made), func(object string) bool { return path.Dir(object) != collection })
	// A draw is spent either way, so that one refusal does not shift every later choice.
	draw := c.dice.IntN(1 << 30)
	if len(found) == 0 {
		return "00000000-0000-0000-0000-000000000000"
	}
	return path.Base(found[draw%len(found)])
}

func (c *churn) delete(object string) {
	target := object
	switch path.Dir(object) {
	case "lbaas/loadbalancers":
		target += "?cascade=true"
	case "routers":
		for _, port := range c.cloud.List("ports?device_owner=network:router_interface&device_id=" + path.Base(object)) {
			c.try(http.MethodPut, object+"/remove_router_interface", lab.Fields{"port_id": port.ID()}, nil)
		}
	}
	if c.try(http.MethodDelete, target, nil, nil) || !c.try(http.MethodGet, object, nil, nil) {
		c.made = slices.DeleteFunc(c.made, func(other string) bool { return other == object })
	}
}

func (c *churn) change(count int) {
	actions := []func(){
		c.toggleGate, c.addRule, c.regroupServer, c.reweigh, c.addSpareMember, c.addPort, c.addNetwork, c.addBalancer, c.floatWorkload,
		c.deleteAny, c.deleteAny, c.deleteAny,
	}
	for range count {
		pick(c.dice, actions...)()
		if len(c.made) > maxObjects {
			c.deleteAny()
			c.deleteAny()
		}
	}
}

func (c *churn) deleteAny() {
	if draw := c.dice.IntN(1 << 30); len(c.made) > 0 {
		c.delete(c.made[draw%len(c.made)])
	}
}

func (c *churn) toggleGate() {
	if c.gate == "" {
		c.gate = c.cloud.Rule(c.group, lab.Allow("tcp", gatedPort, "0.0.0.0/0"))
		return
	}
	c.cloud.Delete("security-group-rules/" + c.gate)
	c.gate = ""
}

// addRule opens ports that nobody uses, on either side of sealedPort.
func (c *churn) addRule() {
	low := pick(c.dice, sealedPort-500, sealedPort+1)
	rule := lab.Fields{
		"security_group_id": pick(c.dice, c.group, c.anyOf("security-groups")), "direction": "ingress", "protocol": pick(c.dice, "tcp", "udp"),
		"port_range_min": low + c.dice.IntN(3), "port_range_max": low + 499 - c.dice.IntN(3),
	}
	if c.dice.IntN(2) == 0 {
		rule["remote_group_id"] = c.group
	}
	c.create("security-group-rules", rule)
}

// regroupServer gives a port with open connections another rule set.
func (c *churn) regroupServer() {
	groups := []string{c.group}
	if c.dice.IntN(2) == 0 {
		groups = append(groups, c.create("security-groups", lab.Fields{"name": "extra"}).ID())
	}
	c.update("ports/"+pick(c.dice, c.a, c.b, c.client).ID, lab.Groups(groups...))
}

func (c *churn) reweigh() {
	c.update(pick(c.dice, c.members...), lab.Fields{"weight": 1 + c.dice.IntN(5)})
}

func (c *churn) addSpareMember() {
	c.create(c.pools[0].Path()+"/members", c.pools[0].Member(pick(c.dice, c.a, c.b), sparePort))
}

func (c *churn) addPort() {
	c.create("ports", lab.Fields{"network_id": pick(c.dice, c.network.ID, c.anyOf("networks")), "security_groups": []string{c.group}})
}

func (c *churn) addNetwork() {
	c.serial++
	network := c.create("networks", lab.Fields{"name": "extra"})
	subnet := c.create("subnets", lab.Fields{"network_id": network.ID(), "ip_version": 4, "cidr": fmt.Sprintf("10.%d.%d.0/24", 1+c.serial>>8&127, c.serial&255)})
	if c.dice.IntN(2) == 0 {
		c.create("routers", lab.Fields{"external_gateway_info": lab.Fields{"network_id": c.external}})
	}
	c.try(http.MethodPut, "routers/"+c.anyOf("routers")+"/add_router_interface", lab.Fields{"subnet_id": subnet.ID()}, nil)
}

// addBalancer makes one whole, in one request. Half have a monitor, and so probe ports.
func (c *churn) addBalancer() {
	pool := lab.Fields{
		"name": "extra", "protocol": "TCP", "lb_algorithm": pick(c.dice, "ROUND_ROBIN", "LEAST_CONNECTIONS", "SOURCE_IP_PORT"),
		"members": []lab.Fields{c.pools[0].Member(c.a, sparePort), c.pools[0].Member(c.b, sparePort)},
	}
	if c.dice.IntN(2) == 0 {
		pool["healthmonitor"] = lab.Fields{"type": "TCP", "delay": 2, "timeout": 1, "max_retries": 1}
	}
	c.create("lbaas/loadbalancers", lab.Fields{
		"vip_subnet_id": c.network.Subnets[0],
		"listeners":     []lab.Fields{{"protocol": "TCP", "protocol_port": vipPort, "default_pool": pool}},
	})
}

func (c *churn) floatWorkload() {
	ports := []string{c.anyOf("ports")}
	for _, workload := range c.workloads {
		ports = append(ports, workload.ID)
	}
	port, floating := pick(c.dice, ports...), c.anyOf("floatingips")
	if c.dice.IntN(2) == 0 {
		c.update("floatingips/"+floating, lab.Fields{"port_id": port})
	} else {
		c.create("floatingips", lab.Fields{"floating_network_id": c.external, "port_id": port})
	}
}

// replug adds or removes a workload. That needs a host that is well, so it comes between rounds.
func (c *churn) replug() {
	switch host := pick(c.dice, c.lab.Hosts()...); {
	case c.dice.IntN(2) == 0:
	case len(c.workloads) < maxWorkloads:
		c.serial++
		workload := c.cloud.Workload(fmt.Sprint("workload", c.serial), host.Name, c.network, lab.Groups(c.group))
		c.workloads, c.stopServing[workload] = append(c.workloads, workload), workload.Serve(c.t, echoPort)
	default:
		c.unplugOldest()
	}
}

func (c *churn) unplugOldest() {
	workload := c.workloads[0]
	c.stopServing[workload]()
	lab.Must(c.t, c.lab.Unplug(c.t.Context(), workload.Name))
	c.cloud.Delete("ports/" + workload.ID)
	c.workloads = c.workloads[1:]
}

// undo takes the API back to the fixture alone.
func (c *churn) undo() {
	c.t.Logf("the API accepted %d requests", c.accepted)
	for len(c.workloads) > 0 {
		c.unplugOldest()
	}
	if c.gate != "" {
		c.toggleGate()
	}
	for _, w := range []*lab.Workload{c.a, c.b, c.client} {
		c.cloud.Update("ports/"+w.ID, lab.Groups(c.group))
	}
	c.eventually("every object to be deleted", func() error {
		for _, object := range slices.Backward(slices.Clone(c.made)) {
			c.delete(object)
		}
		if len(c.made) > 0 {
			return fmt.Errorf("these remain: %v", c.made)
		}
		return nil
	})
	for _, member := range c.members {
		c.balancer.AwaitActive()
		c.balancer.Update(member, lab.Fields{"weight": 1})
	}
}

// awaitEffects waits until traffic shows the changes, also those that an agent slept through.
func (c *churn) awaitEffects() {
	c.t.Helper()
	echo := func(from *lab.Node, to any, port uint16) (lab.Reply, error) {
		call := lab.TCP(netip.MustParseAddr(fmt.Sprint(to)), port)
		call.Timeout = lab.Scaled(250 * time.Millisecond)
		return from.Echo(call, 16)
	}
	reaches := func(from *lab.Node, to any, port uint16, servers ...string) {
		c.t.Helper()
		c.eventually(fmt.Sprintf("%s to reach %v at %v", from.Name, servers, to), func() error {
			reply, err := echo(from, to, port)
			if err == nil && !slices.Contains(servers, reply.Server) {
				return fmt.Errorf("%s answers", reply.Server)
			}
			return err
		})
	}
	for _, w := range []*lab.Workload{c.a, c.b} {
		c.eventually(fmt.Sprintf("%s to follow the rule %q", w.Name, c.gate), func() error {
			if _, err := echo(c.client.Node, w.V4(), gatedPort); c.gate != "" {
				return err
			} else if err == nil {
				return errors.New("it answers without one")
			}
			return nil
		})
	}
	for _, workload := range c.workloads {
		reaches(c.client.Node, workload.V4(), echoPort, workload.Name)
		for _, floating := range c.cloud.List("floatingips?port_id=" + workload.ID) {
			reaches(c.lab.Outside(), floating["floating_ip_address"], echoPort, workload.Name)
		}
	}
	for _, balancer := range c.cloud.List("lbaas/loadbalancers") {
		c.eventually("a load balancer", func() error {
			return c.hasStatus("lbaas/loadbalancers/"+balancer.ID(), "provisioning_status", "ACTIVE")
		})
		reaches(c.client.Node, balancer["vip_address"], vipPort, c.a.Name, c.b.Name)
	}
}
