package server

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"neutrino/control/core"
	"neutrino/control/model"
	"neutrino/control/rpc"
)

func TestAPortAnswersOnlyToItsHost(t *testing.T) {
	c := routed(t, Config{})
	c.make("port", "ports", `'network_id':'$net'`)
	c.make("pinned", "ports", `'network_id':'$net','binding:host_id':'h2'`)
	c.make("lb", "lbaas/loadbalancers", `'vip_subnet_id':'$sub'`)
	c.ids["vip"] = c.balancer("lb").VIPPortID
	all := c.named("port", "pinned", "vip", "interface")
	states := func(want string) {
		t.Helper()
		var got []string
		for _, port := range call(c, "any", rpc.GetDevicesDetailsList, all) {
			got = append(got, port.Host+":"+string(port.Status))
		}
		c.equal("ports", got, want)
	}
	call(c, "h1", rpc.BindDevices, all)
	call(c, "h2", rpc.BindDevices, all)
	call(c, "h1", rpc.UpdateDeviceUp, all)
	states("[h1:ACTIVE h2:DOWN :DOWN]")
	c.shows("ports/$interface", "binding:host_id", "", "status", "DOWN")
	before := c.sequence()
	call(c, "h1", rpc.UpdateDeviceUp, all)
	c.equal("writes for a repeated report", c.sequence()-before, "0")
	call(c, "h2", rpc.UpdateDeviceDown, rpc.DevicesDown{IDs: all.IDs, Failed: true})
	states("[h1:ACTIVE h2:ERROR :DOWN]")
	for _, name := range []string{"h1", "h2"} {
		call(c, name, rpc.UpdateDeviceDown, rpc.DevicesDown{IDs: all.IDs, Unplugged: true})
	}
	states("[:DOWN h2:DOWN :DOWN]")
	c.equal("a router's port", call(c, "h1", rpc.GetDeviceDetails, rpc.ID{ID: c.ids["interface"]}), "<nil>")
}

func TestEveryDeclaredResourceIsServed(t *testing.T) {
	t.Parallel()
	client, _ := newCloud(t, Config{}).connect("h1")
	for _, resource := range rpc.Resources {
		if resource.Kind == rpc.KindHost {
			continue // Hosts are fetched as one list.
		}
		if found, err := resource.Fetch(t.Context(), client, []string{"missing"}); err != nil || len(found) > 0 {
			t.Errorf("a fetch of a missing %s returns %v and %v: serve its call in control/calls", resource.Kind, found, err)
		}
	}
}

func TestFetchesAreBatchedAndPagedOverTheBus(t *testing.T) {
	t.Parallel()
	const count = rpc.MaxBatch + 20
	c := newCloud(t, Config{})
	client, _ := c.connect("h1")
	c.make("net", "networks", ``)
	c.make("group", "security-groups", ``)
	cursor := c.sequence()
	// Long options make a page larger than one message.
	port := `{'network_id':'$net','binding:host_id':'h1','security_groups':['$group'],'extra_dhcp_opts':[`
	for _, name := range []string{"root-path", "bootfile-name", "path-prefix", "wpad"} {
		port += fmt.Sprintf(`{'opt_name':'%s','opt_value':'%s'},`, name, strings.Repeat("x", 250))
	}
	port = strings.TrimSuffix(port, ",") + "]}"
	c.expect(201, "POST ports", `{'ports':[`+port+strings.Repeat(","+port, count-1)+`]}`)

	for _, verb := range []rpc.Call[rpc.PortQuery, rpc.PortPage]{rpc.GetDevicesOnHost, rpc.GetPortsBySubnet, rpc.GetSecurityGroupMembers} {
		query := rpc.PortQuery{NetworkID: c.ids["net"], SecurityGroupID: c.ids["group"]}
		first := must(verb.Do(t.Context(), client, query))
		query.Marker = first.Next
		last := must(verb.Do(t.Context(), client, query))
		c.equal(verb.Verb, []any{len(first.Ports), len(last.Ports), last.Next}, "[500 20 ]")
	}
	changes := must(rpc.GetChanges.Do(t.Context(), client, rpc.ChangesRequest{After: cursor, Scopes: []rpc.Scope{rpc.HostScope("h1")}}))
	c.equal("changes", len(changes.Changes), fmt.Sprint(count))
	c.equal("rules", len(call(c, "h1", rpc.SecurityGroupRulesForDevices, c.named("group", "net"))[0].Rules), "2")
	_, err := rpc.GetDevicesDetailsList.Do(t.Context(), client, rpc.IDs{IDs: make([]string, count)})
	c.fails(err, "the limit is 500")
	_, err = rpc.Call[rpc.None, rpc.None]{Topic: rpc.TopicL2, Verb: "novelty"}.Do(t.Context(), client, rpc.None{})
	c.fails(err, "upgrade the server")
}

func TestRoutersAndFloatingIPsEarnTheirStatus(t *testing.T) {
	c := routed(t, Config{})
	c.register(host{"h1", "", wan}, host{name: "h2"})
	c.ids["policy"] = c.expect(201, "POST fwaas/firewall_policies", `{'firewall_policy':{}}`).get("firewall_policy.id")
	c.make("firewall", "fwaas/firewall_groups", `'ports':['$interface'],'egress_firewall_policy_id':'$policy'`)
	router := c.router("router")
	c.equal("firewall", []string{router.Interfaces[0].FirewallID, router.Firewalls[0].ID}, "[$firewall $firewall]")
	c.equal("external network", call(c, "h1", rpc.GetExternalNetworkID, rpc.None{}), "$public")
	networks := call(c, "h1", rpc.GetNetworksDetailsList, c.named("net", "public"))
	c.equal("routers on networks", []any{networks[0].RouterIDs, networks[1].RouterIDs}, "[[$router] []]")

	c.make("port", "ports", `'network_id':'$net'`)
	report := rpc.RouterStatus{
		RouterID: router.ID, Firewalls: map[string]int64{c.ids["firewall"]: router.Firewalls[0].Revision},
		Ports: map[string]model.Status{c.ids["interface"]: model.StatusActive, c.ids["port"]: model.StatusActive},
	}
	call(c, "h2", rpc.UpdateRouterStatus, report)
	c.shows("ports/$interface", "status", "DOWN")
	call(c, "h1", rpc.UpdateRouterStatus, rpc.RouterStatus{RouterID: router.ID, Failed: true})
	c.shows("routers/$router", "status", "ERROR")
	c.shows("fwaas/firewall_groups/$firewall", "status", "ERROR")
	call(c, "h1", rpc.UpdateRouterStatus, report)
	for path, want := range map[string]string{
		"routers/$router": "ACTIVE", "ports/$interface": "ACTIVE", "fwaas/firewall_groups/$firewall": "ACTIVE", "ports/$port": "DOWN",
	} {
		c.shows(path, "status", want)
	}

	c.make("fip", "floatingips", `'floating_network_id':'$public','port_id':'$port'`)
	claim := func(host, want string) {
		t.Helper()
		call(c, host, rpc.UpdateFloatingIPStatuses, rpc.FloatingIPStatuses{
			RouterID: router.ID, PortID: c.ids["port"], Statuses: map[string]model.Status{c.ids["fip"]: model.StatusActive},
		})
		c.equal("after "+host+" reports", c.port("port").FloatingIPs[0].Status, want)
	}
	claim("h2", "DOWN")
	claim("h1", "ACTIVE")
	call(c, "h2", rpc.BindDevices, c.named("port"))
	claim("h1", "DOWN")
	claim("h2", "ACTIVE")
}

// blocks counts each port's SNAT blocks, and checks that none is lent twice.
func (c *cloud) blocks(want string, names ...string) {
	c.Helper()
	var counts []int
	var lent []uint16
	for _, name := range names {
		before := len(lent)
		for _, lease := range c.port(name).SNAT {
			lent = append(lent, lease.Blocks...)
		}
		counts = append(counts, len(lent)-before)
	}
	c.equal("blocks", counts, want)
	if slices.Sort(lent); len(lent) > 0 && (lent[0] < 1024/model.SNATBlockSize || len(slices.Compact(slices.Clone(lent))) < len(lent)) {
		c.Errorf("the blocks %v overlap or are privileged", lent)
	}
}

// leasing is routed, in a cloud with a host that knows no shares.
func leasing(t *testing.T, config Config) *cloud {
	c := newCloud(t, config)
	call(c, "old", rpc.ReportState, model.AgentState{AgentType: model.AgentL3})
	return c.route()
}

func TestSNATBlocksFollowPortsInterfacesAndGateways(t *testing.T) {
	c := leasing(t, Config{})
	c.make("sub2", "subnets", `'network_id':'$net','ip_version':4,'cidr':'10.0.1.0/24'`)
	c.make("a", "ports", `'network_id':'$net','fixed_ips':[{'subnet_id':'$sub'}]`)
	c.make("b", "ports", `'network_id':'$net','fixed_ips':[{'subnet_id':'$sub2'}]`)
	c.make("both", "ports", `'network_id':'$net','fixed_ips':[{'subnet_id':'$sub'},{'subnet_id':'$sub2'}]`)
	c.make("lb", "lbaas/loadbalancers", `'vip_subnet_id':'$sub'`)
	c.ids["vip"] = c.balancer("lb").VIPPortID
	c.blocks("[1 0 1 0]", "a", "b", "both", "vip")
	for _, step := range []struct{ request, body, want, castToB string }{
		{"PUT routers/$router/add_router_interface", `{'subnet_id':'$sub2'}`, "[1 1 1]", "[port_update]"},
		{"PUT routers/$router/remove_router_interface", `{'subnet_id':'$sub'}`, "[0 1 1]", "[]"},
		{"PUT ports/$a", `{'port':{'fixed_ips':[{'subnet_id':'$sub2'}]}}`, "[1 1 1]", "[]"},
		{"PUT routers/$router", `{'router':{'external_gateway_info':{'network_id':'$public','enable_snat':false}}}`, "[0 0 0]", "[port_update]"},
		{"PUT routers/$router", `{'router':{'external_gateway_info':{'network_id':'$public','enable_snat':true}}}`, "[1 1 1]", "[port_update]"},
		{"PUT routers/$router", `{'router':{'external_gateway_info':null}}`, "[0 0 0]", "[port_update]"},
		{"PUT routers/$router", `{'router':{` + withGateway + `}}`, "[1 1 1]", "[port_update]"},
	} {
		c.forgetCasts()
		c.expect(200, step.request, step.body)
		c.blocks(step.want, "a", "b", "both")
		c.equal(step.request+" casts", c.heardAbout("b"), step.castToB)
	}

	c.make("v6", "networks", `'router:external':true`)
	c.make("v6sub", "subnets", `'network_id':'$v6','ip_version':6,'cidr':'2001:db8::/64'`)
	c.set("routers/$router", `'external_gateway_info':{'network_id':'$v6'}`)
	c.blocks("[0 0 0]", "a", "b", "both")
	c.make("v4sub", "subnets", `'network_id':'$v6','ip_version':4,'cidr':'198.51.100.0/24'`)
	c.blocks("[1 1 1]", "a", "b", "both")
}

func TestScarceSNATBlocks(t *testing.T) {
	c := leasing(t, Config{Config: core.Config{SNATPorts: model.PortRange{Min: 1024, Max: 1024 + 255}}})
	c.make("greedy", "ports", `'network_id':'$net'`)
	call(c, "h1", rpc.BindDevices, c.named("greedy"))
	request := rpc.SNATRequest{RouterID: c.ids["router"], PortID: c.ids["greedy"], Blocks: 100}
	call(c, "h2", rpc.LendSNATBlocks, request)
	c.blocks("[1]", "greedy")
	call(c, "h1", rpc.LendSNATBlocks, request)
	for _, name := range []string{"a", "b"} {
		c.make(name, "ports", `'network_id':'$net'`)
	}
	c.blocks("[3 1 0]", "greedy", "a", "b")
	c.forgetCasts()
	c.expect(204, "DELETE ports/$a", "")
	c.equal("casts", c.heardAbout("b"), "[port_update]")
	c.make("c", "ports", `'network_id':'$net'`)
	c.blocks("[3 1 0]", "greedy", "b", "c")
	call(c, "h1", rpc.UpdateDeviceDown, rpc.DevicesDown{IDs: c.named("greedy").IDs, Unplugged: true})
	c.blocks("[1 1 1]", "greedy", "b", "c")
}

func TestAHostLearnsWhichPhysicalNetworksAreInUse(t *testing.T) {
	c := routed(t, Config{})
	for _, tag := range []string{"7", "8"} {
		c.make("vlan", "networks", `'provider:network_type':'vlan','provider:physical_network':'dc','provider:segmentation_id':`+tag)
	}
	c.equal("physical networks", call(c, "h1", rpc.GetPhysicalNetworks, rpc.None{}), "[dc wan]")
}
