//go:build root

package packet

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"neutrino/test/sim"
)

// tenant is a plain member, with the ids of what it has made.
type tenant struct {
	*sim.Sim
	w             *neighbourhood
	name, project string
	other         *tenant
	// club admits the project's own workloads, which are all in it. open admits everyone, and is the landlord's.
	club, open string
	made       map[string][]string
	// offered has what it has shared with the neighbour, who did not ask and never takes it up.
	offered map[string]bool
}

const (
	balancers, pools, monitors = "lbaas/loadbalancers", "lbaas/pools", "lbaas/healthmonitors"

	mostWorkloads = 6
	memberPort    = 8080
)

// privateCIDRs are the same for both tenants. The last is also a shared network's.
var privateCIDRs = []string{"10.0.0.0/24", "10.0.1.0/24", "10.0.2.0/24", "10.50.0.0/24"}

var errNoRoom = errors.New("there are enough of those, or none")

func (a *tenant) oneOf(choices ...string) string {
	if len(choices) == 0 {
		return "00000000-0000-0000-0000-000000000000"
	}
	return pick(a.w.dice, choices...)
}

func (a *tenant) sometimes() bool { return a.w.IntN(4) == 0 }

// pick now and then returns one of the neighbour's objects.
func (a *tenant) pick(collection string) string {
	if a.w.IntN(8) == 0 {
		return a.oneOf(slices.DeleteFunc(slices.Clone(a.other.made[collection]), func(id string) bool { return a.other.offered[id] })...)
	}
	return a.oneOf(a.made[collection]...)
}

// pickOrShared picks the tenant's network or subnet, or one of the admin's.
func (a *tenant) pickOrShared(collection string) string {
	if a.w.IntN(2) == 0 {
		return a.oneOf(a.w.shared[collection]...)
	}
	return a.pick(collection)
}

// address picks a workload's address, a router's or a VIP, of either tenant, or one that may be free.
func (a *tenant) address() string {
	if a.sometimes() {
		return fmt.Sprint(a.oneOf("10.0.0.", "10.0.1.", "10.50.0.", "10.51.0.", "203.0.113."), 2+a.w.IntN(8))
	}
	var addresses []string
	for _, port := range a.w.List("ports") {
		for _, fixed := range port["fixed_ips"].([]any) {
			if port["project_id"] == a.project || port["project_id"] == a.other.project {
				addresses = append(addresses, fixed.(sim.Fields)["ip_address"].(string))
			}
		}
	}
	slices.Sort(addresses)
	return a.oneOf(addresses...)
}

func (a *tenant) create(collection string, fields sim.Fields) (string, error) {
	id, err := a.TryCreate(collection, fields)
	if err == nil {
		a.made[collection] = append(a.made[collection], id)
	}
	return id, err
}

func (a *tenant) delete(collection, query string) error {
	id := a.pick(collection)
	_, err := a.Request(http.MethodDelete, collection+"/"+id+query, nil)
	if err == nil {
		a.made[collection] = slices.DeleteFunc(a.made[collection], func(other string) bool { return other == id })
	}
	return err
}

func (a *tenant) addNetwork(cidr string) (network, subnet string, err error) {
	if network, err = a.create("networks", sim.Fields{"name": "home"}); err == nil {
		subnet, err = a.create("subnets", sim.Fields{"network_id": network, "ip_version": 4, "cidr": cidr})
	}
	return network, subnet, err
}

func (a *tenant) gateway(wanted bool) sim.Fields {
	if !wanted {
		return sim.Fields{"external_gateway_info": sim.Fields{}}
	}
	return sim.Fields{"external_gateway_info": sim.Fields{"network_id": a.w.public}}
}

func (a *tenant) onRouter(router, action string, body sim.Fields) error {
	_, err := a.Request(http.MethodPut, "routers/"+router+"/"+action+"_router_interface", body)
	return err
}

// join attaches a router by a port.
func (a *tenant) join(router, network string) error {
	if a.other.offered[network] {
		return errUnwanted
	}
	port, err := a.TryCreate("ports", sim.Fields{"network_id": network})
	if err != nil {
		return err
	}
	if err = a.onRouter(router, "add", sim.Fields{"port_id": port}); err != nil {
		a.Delete("ports", port)
		return err
	}
	a.made["interfaces"] = append(a.made["interfaces"], router+" "+port)
	return nil
}

func (a *tenant) addWorkload(fields sim.Fields, open bool) (string, error) {
	// Workloads of a provider network reach each other through Open vSwitch, which is not here.
	if len(a.made["ports"]) >= mostWorkloads || fields["network_id"] == a.w.public {
		return "", errNoRoom
	}
	if fields["security_groups"] = []string{a.club}; open {
		fields["security_groups"] = []string{a.club, a.open}
	}
	port, err := a.create("ports", fields)
	if err == nil {
		pick(a.w.dice, a.w.Hosts...).Plug(port)
	}
	return port, err
}

func (a *tenant) addBalancer(subnet string) (pool string, err error) {
	if len(a.made[balancers]) >= 3 {
		return "", errNoRoom
	}
	balancer, err := a.create(balancers, sim.Fields{"vip_subnet_id": subnet})
	if err != nil {
		return "", err
	}
	listener := a.Create("lbaas/listeners", sim.Fields{"loadbalancer_id": balancer, "protocol": "UDP", "protocol_port": 80})
	return a.create(pools, sim.Fields{"listener_id": listener, "protocol": "UDP", "lb_algorithm": "SOURCE_IP"})
}

func (a *tenant) addMember(pool string, fields sim.Fields) error {
	fields["protocol_port"] = memberPort
	id, err := a.TryCreate(pools+"/"+pool+"/members", fields)
	if err == nil {
		a.made["members"] = append(a.made["members"], pools+"/"+pool+"/members/"+id)
	}
	return err
}

func (a *tenant) addMonitor(pool string) error {
	return second(a.create(monitors, sim.Fields{"pool_id": pool, "type": "UDP-CONNECT", "delay": 5, "timeout": 1, "max_retries": 1}))
}

// port returns anyone's port, as the admin sees it, or nothing.
func (w *neighbourhood) port(id string) sim.Fields {
	answer, _ := w.Request(http.MethodGet, "ports/"+id, nil)
	port, _ := answer["port"].(sim.Fields)
	return port
}

// memberAt names a port's address and subnet.
func (w *neighbourhood) memberAt(port string) sim.Fields {
	member := sim.Fields{}
	if all, _ := w.port(port)["fixed_ips"].([]any); len(all) > 0 {
		member["address"], member["subnet_id"] = all[0].(sim.Fields)["ip_address"], all[0].(sim.Fields)["subnet_id"]
	}
	return member
}

func second[T any](_ T, err error) error { return err }

// moveIn makes what works, so that the neighbour has something to break.
func (a *tenant) moveIn() {
	t := a.w.c.t
	a.club, a.open = a.Create("security-groups", sim.Fields{"name": "club"}), a.w.landlord.open
	a.Create("security-group-rules", sim.Fields{"security_group_id": a.club, "direction": "ingress", "remote_group_id": a.club})
	network, subnet, err := a.addNetwork(privateCIDRs[0])
	must(t, err)
	router, err := a.create("routers", a.gateway(true))
	must(t, errors.Join(err, a.onRouter(router, "add", sim.Fields{"subnet_id": subnet})))
	web, err := a.addWorkload(sim.Fields{"network_id": network}, true)
	must(t, err)
	for _, on := range []string{network, a.w.shared["networks"][0], a.w.shared["networks"][1]} {
		must(t, second(a.addWorkload(sim.Fields{"network_id": on}, false)))
	}
	must(t, second(a.create("floatingips", sim.Fields{"floating_network_id": a.w.public, "port_id": web})))
	for _, vipSubnet := range []string{a.w.publicSubnet, subnet} {
		pool, err := a.addBalancer(vipSubnet)
		must(t, err)
		must(t, errors.Join(a.addMember(pool, a.w.memberAt(web)), a.addMonitor(pool)))
	}
}

// request is one kind of random request, of which the API refuses some.
type request struct {
	name   string
	weight int
	send   func(*tenant) error
}

var requests = []request{
	{"add a network", 1, func(a *tenant) error {
		_, _, err := a.addNetwork(a.oneOf(privateCIDRs...))
		return err
	}},
	{"add a router", 1, func(a *tenant) error { return second(a.create("routers", a.gateway(a.sometimes()))) }},
	{"set a gateway", 1, func(a *tenant) error { return a.TryUpdate("routers", a.pick("routers"), a.gateway(!a.sometimes())) }},
	{"disable or enable a router", 1, func(a *tenant) error {
		return a.TryUpdate("routers", a.pick("routers"), sim.Fields{"admin_state_up": !a.sometimes()})
	}},
	{"attach a subnet", 2, func(a *tenant) error {
		return a.onRouter(a.pick("routers"), "add", sim.Fields{"subnet_id": a.pickOrShared("subnets")})
	}},
	{"attach a port", 6, func(a *tenant) error { return a.join(a.pick("routers"), a.pickOrShared("networks")) }},
	{"attach an empty router", 1, func(a *tenant) error {
		router, err := a.create("routers", sim.Fields{})
		return errors.Join(err, a.join(router, a.oneOf(a.w.shared["networks"]...)))
	}},
	{"detach a port", 1, func(a *tenant) error {
		router, port, _ := strings.Cut(a.pick("interfaces"), " ")
		return a.onRouter(router, "remove", sim.Fields{"port_id": port})
	}},
	{"set routes", 4, func(a *tenant) error {
		route := sim.Fields{"destination": a.oneOf(privateCIDRs[0], privateCIDRs[1], "10.51.0.0/24", a.address()+"/32"), "nexthop": a.address()}
		return a.TryUpdate("routers", a.pick("routers"), sim.Fields{"routes": []sim.Fields{route}})
	}},
	{"add a workload", 3, func(a *tenant) error {
		fields := sim.Fields{"network_id": a.pickOrShared("networks")}
		if a.sometimes() {
			fields["fixed_ips"] = []sim.Fields{{"ip_address": a.oneOf(a.address(), "10.51.0.1")}}
		}
		return second(a.addWorkload(fields, a.sometimes()))
	}},
	{"delete a workload", 1, func(a *tenant) error { return a.delete("ports", "") }},
	{"set a pair", 3, func(a *tenant) error {
		pair := sim.Fields{"ip_address": a.oneOf("0.0.0.0/0", a.address(), a.oneOf(privateCIDRs...))}
		if a.sometimes() {
			pair["mac_address"] = a.w.port(a.other.pick("ports"))["mac_address"]
		}
		return a.TryUpdate("ports", a.pick("ports"), sim.Fields{"allowed_address_pairs": []sim.Fields{pair}})
	}},
	{"pose as a device", 1, func(a *tenant) error {
		return a.TryUpdate("ports", a.pick("ports"), sim.Fields{
			"device_id": a.oneOf(a.other.made["routers"]...), "device_owner": a.oneOf("compute:nova", "network:router_interface", "Octavia"),
		})
	}},
	{"add a floating IP", 2, func(a *tenant) error {
		return second(a.create("floatingips", sim.Fields{"floating_network_id": a.w.public, "port_id": a.pick("ports")}))
	}},
	{"delete a floating IP", 1, func(a *tenant) error { return a.delete("floatingips", "") }},
	{"add a load balancer", 2, func(a *tenant) error { return second(a.addBalancer(a.pickOrShared("subnets"))) }},
	{"delete a load balancer", 1, func(a *tenant) error {
		err := a.delete(balancers, "?cascade=true")
		left := a.List(pools)
		a.made[pools] = slices.DeleteFunc(a.made[pools], func(id string) bool {
			return !slices.ContainsFunc(left, func(pool sim.Fields) bool { return pool["id"] == id })
		})
		return err
	}},
	{"add a workload as a member", 2, func(a *tenant) error {
		return a.addMember(a.pick(pools), a.w.memberAt(a.pick("ports")))
	}},
	{"add any member", 8, func(a *tenant) error {
		fields := sim.Fields{"address": a.address()}
		if !a.sometimes() {
			fields["subnet_id"] = a.pick("subnets")
		}
		return a.addMember(a.pick(pools), fields)
	}},
	{"add the neighbour's workload as a member, and then a way to it", 4, func(a *tenant) error {
		port := a.other.pick("ports")
		member := a.w.memberAt(port)
		member["subnet_id"] = a.made["subnets"][0]
		network, _ := a.w.port(port)["network_id"].(string)
		return errors.Join(a.addMember(a.pick(pools), member), a.join(a.made["routers"][0], network))
	}},
	{"set a monitor address", 3, func(a *tenant) error {
		return second(a.Request(http.MethodPut, a.oneOf(append([]string{pools + "/none/members/none"}, a.made["members"]...)...),
			sim.Fields{"member": sim.Fields{"monitor_address": a.address()}}))
	}},
	{"add a monitor", 2, func(a *tenant) error { return a.addMonitor(a.pick(pools)) }},
	{"share a network", 3, (*tenant).shareNetwork},
	{"share the club", 1, func(a *tenant) error {
		return a.share("security_group", a.club, "shared", pick(a.w.dice, a.other, a.w.landlord))
	}},
	{"withdraw a policy", 1, func(a *tenant) error { return a.delete(policies, "") }},
	{"overstep a policy", 3, (*tenant).overstep},
}

// act sends one random request.
func (a *tenant) act() {
	var weighted []request
	for _, r := range requests {
		weighted = append(weighted, slices.Repeat([]request{r}, r.weight)...)
	}
	r := pick(a.w.dice, weighted...)
	err := r.send(a)
	if err == nil {
		a.w.seen[r.name]++
	}
	a.w.history = append(a.w.history, strings.TrimSpace(fmt.Sprintf("%s: %s: %v", a.name, r.name, err)))
}
