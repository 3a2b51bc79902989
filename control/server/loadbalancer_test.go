package server

import (
	"fmt"
	"strings"
	"testing"

	"neutrino/control/core"
	"neutrino/control/model"
	"neutrino/control/rpc"
)

const (
	balancers = "lbaas/loadbalancers"
	listeners = "lbaas/listeners"
	pools     = "lbaas/pools"
	members   = "lbaas/pools/$pool/members"
	monitors  = "lbaas/healthmonitors"
	probing   = `'pool_id':'$pool','delay':2,'timeout':1,'max_retries':1,`
)

// balanced adds $lb, on h1 alone, with $listener, $pool and the members $a and $b.
func balanced(t *testing.T) *cloud {
	t.Helper()
	c := routed(t, Config{})
	c.register(host{name: "h1"})
	c.make("lb", balancers, `'vip_subnet_id':'$sub','vip_address':'10.0.0.100'`)
	c.make("listener", listeners, `'loadbalancer_id':'$lb','protocol':'HTTP','protocol_port':80`)
	c.make("pool", pools, `'listener_id':'$listener','protocol':'HTTP','lb_algorithm':'ROUND_ROBIN'`)
	c.make("a", members, `'address':'10.0.0.11','protocol_port':80`)
	c.make("b", members, `'address':'10.0.0.12','protocol_port':80,'subnet_id':'$sub'`)
	return c
}

func (c *cloud) deploy(host string) {
	call(c, host, rpc.PoolDeployed, rpc.Deployed{LoadBalancerID: c.ids["lb"], Revision: c.balancer("lb").Revision})
}

// statuses checks one kind of status of the load balancer, listener, pool, $a and $b.
func (c *cloud) statuses(kind, want string) {
	c.Helper()
	var got []string
	for _, path := range []string{balancers + "/$lb", listeners + "/$listener", pools + "/$pool", members + "/$a", members + "/$b"} {
		got = append(got, c.expect(200, "GET "+path, "").get(singular(path)+"."+kind+"_status"))
	}
	c.equal(kind, strings.Join(got, " "), want)
}

func TestProvisioningFollowsTheDeployedRevision(t *testing.T) {
	c := balanced(t)
	c.deploy("h2")
	c.statuses("provisioning", "PENDING_CREATE PENDING_CREATE PENDING_CREATE PENDING_CREATE PENDING_CREATE")
	c.statuses("operating", "OFFLINE OFFLINE OFFLINE OFFLINE OFFLINE")
	stale := rpc.Deployed{LoadBalancerID: c.ids["lb"], Revision: c.balancer("lb").Revision}
	c.forgetCasts()
	c.set(members+"/$b", `'weight':0`)
	c.equal("casts", c.heardAbout("lb"), "[update_member]")
	call(c, "h1", rpc.PoolDeployed, stale)
	c.statuses("provisioning", "PENDING_UPDATE ACTIVE ACTIVE ACTIVE PENDING_UPDATE")
	call(c, "h1", rpc.UpdateStatus, []rpc.StatusUpdate{{ObjectType: rpc.ObjectVIP, ObjectID: c.ids["lb"], Status: model.StatusError}})
	c.statuses("provisioning", "ERROR ACTIVE ACTIVE ACTIVE ERROR")
	c.deploy("h1")
	c.statuses("provisioning", "ACTIVE ACTIVE ACTIVE ACTIVE ACTIVE")
	c.statuses("operating", "ONLINE ONLINE ONLINE NO_MONITOR DRAINING")
	c.ids["vip"] = c.balancer("lb").VIPPortID
	c.shows("ports/$vip", "status", "ACTIVE", "device_owner", "Octavia", "fixed_ips.0.ip_address", "10.0.0.100")

	c.register(host{name: "h2"})
	c.statuses("provisioning", "ACTIVE ACTIVE ACTIVE ACTIVE ACTIVE")
	c.expect(202, "PUT "+balancers+"/$lb/failover", "")
	c.equal("hosts", c.balancer("lb").Hosts, "[h2 h1]")
	c.statuses("provisioning", "PENDING_UPDATE ACTIVE ACTIVE ACTIVE ACTIVE")
	c.set(balancers+"/$lb", `'admin_state_up':false`)
	c.statuses("operating", "OFFLINE OFFLINE OFFLINE OFFLINE OFFLINE")
}

func TestHealthChangesNoRevision(t *testing.T) {
	c := balanced(t)
	c.make("monitor", monitors, probing+`'type':'HTTP','http_version':1.1,'domain_name':'example.org'`)
	c.deploy("h1")
	before := c.balancer("lb")
	c.equal("monitor", *before.Pools[0].Monitor, "{$monitor HTTP 2 1 1 3 GET 1.1 / 200 example.org}")
	probe := func(host, member string, health model.Status) {
		call(c, host, rpc.UpdateStatus, []rpc.StatusUpdate{{ObjectType: rpc.ObjectMember, ObjectID: c.ids[member], Status: health}})
	}
	c.forgetCasts()
	probe("h1", "a", model.StatusOnline)
	probe("h1", "b", model.StatusError)
	probe("h1", "b", model.StatusError)
	probe("h2", "a", model.StatusError)
	c.statuses("operating", "DEGRADED ONLINE DEGRADED ONLINE ERROR")
	c.statuses("provisioning", "ACTIVE ACTIVE ACTIVE ACTIVE ACTIVE")
	c.equal("casts", c.heardAbout("lb"), "[update_member update_member]")
	after := c.balancer("lb")
	c.equal("view", []any{after.Revision - before.Revision, after.Pools[0].Members[1].Health}, "[0 ERROR]")
	probe("h1", "a", model.StatusError)
	const pool = "statuses.loadbalancer.listeners.0.pools.0."
	c.expect(200, "GET "+balancers+"/$lb/status", "", "statuses.loadbalancer.operating_status", "ERROR",
		pool+"members.*.operating_status", "[ERROR ERROR]", pool+"health_monitor.type", "HTTP")
	c.set(monitors+"/$monitor", `'admin_state_up':false`)
	c.statuses("operating", "ONLINE ONLINE ONLINE NO_MONITOR NO_MONITOR")
	c.equal("a disabled monitor", c.balancer("lb").Pools[0].Monitor, "<nil>")
}

func TestListenersTimeouts(t *testing.T) {
	c := balanced(t)
	for attributes, want := range map[string]string{
		`'timeout_client_data':50000,'timeout_member_data':20001,'timeout_member_connect':5000,'timeout_tcp_inspect':0`: "[21 5]",
		`'timeout_client_data':1,'timeout_member_data':0,'timeout_member_connect':null`:                                 "[1 0]",
		`'timeout_client_data':null,'timeout_member_data':31536000000,'timeout_member_connect':0`:                       "[31536000 0]",
	} {
		c.set(listeners+"/$listener", attributes)
		listener := c.balancer("lb").Listeners[0]
		c.equal(attributes, []uint32{listener.IdleSeconds, listener.OpeningSeconds}, want)
	}
	for _, attributes := range []string{`'timeout_tcp_inspect':-1`, `'timeout_client_data':-1`, `'timeout_member_connect':31536000001`} {
		c.expect(400, "PUT "+listeners+"/$listener", wrap(listeners, attributes))
	}
}

func TestOctaviasRefusals(t *testing.T) {
	c := balanced(t)
	c.make("other", balancers, `'vip_network_id':'$net'`)
	c.make("foreign", pools, `'loadbalancer_id':'$other','protocol':'SCTP','lb_algorithm':'SOURCE_IP'`)
	const listener, pool = `'loadbalancer_id':'$lb','protocol_port':81,`, `'loadbalancer_id':'$lb','lb_algorithm':'SOURCE_IP',`
	before := c.sequence()
	for _, refusal := range []struct {
		status                 int
		path, attributes, says string
	}{
		{400, balancers, ``, "needs one of"},
		{400, balancers, `'vip_subnet_id':'nothing'`, "could not be found"},
		{400, balancers, `'vip_subnet_id':'$sub','vip_network_id':'$public'`, "is not on network"},
		{400, balancers, `'vip_subnet_id':'$sub','provider':'f5'`, "use one of amphora, ebpf"},
		{400, balancers, `'vip_subnet_id':'$sub','availability_zone':'z'`, "availability zone"},
		{400, balancers, `'vip_port_id':'$interface'`, "already has a device"},
		{409, balancers, `'vip_subnet_id':'$sub','vip_address':'10.0.0.100'`, "already allocated"},
		{409, listeners, `'loadbalancer_id':'$lb','protocol':'TCP','protocol_port':80`, "already using"},
		{501, listeners, listener + `'protocol':'TERMINATED_HTTPS'`, "needs a proxy"},
		{501, listeners, listener + `'protocol':'HTTP','insert_headers':{'X-Forwarded-For':'true'}`, "needs a proxy"},
		{400, listeners, listener + `'protocol':'TCP','allowed_cidrs':['::/0']`, "IP version"},
		{400, listeners, listener + `'protocol':'UDP','default_pool_id':'$pool'`, "pool protocol"},
		{404, listeners, listener + `'protocol':'SCTP','default_pool_id':'$foreign'`, "could not be found"},
		{409, pools, pool + `'protocol':'HTTP','listener_id':'$listener'`, "already has the default pool"},
		{501, pools, pool + `'protocol':'PROXY'`, "needs a proxy"},
		{501, pools, pool + `'protocol':'HTTP','session_persistence':{'type':'HTTP_COOKIE'}`, "needs a proxy"},
		{400, pools, pool + `'protocol':'UDP','session_persistence':{'type':'SOURCE_IP','persistence_granularity':'255.0.255.0'}`, "netmask"},
		{409, members, `'address':'10.0.0.11','protocol_port':80`, "already using"},
		{400, members, `'address':'10.0.0.100','protocol_port':80`, "own VIP"},
		{400, members, `'address':'127.0.0.1','protocol_port':80`, "loopback"},
		{501, members, `'address':'2001:db8::1','protocol_port':80`, "IP version"},
		{400, members, `'address':'10.0.0.13','protocol_port':80,'weight':257`, "maximum is 256"},
		{400, monitors, probing + `'type':'UDP-CONNECT'`, "cannot have"},
		{400, monitors, probing + `'type':'TCP','url_path':'/'`, "not a valid option"},
		{400, monitors, probing + `'type':'HTTP','url_path':'/a b'`, "escaped"},
		{400, monitors, probing + `'type':'HTTP','expected_codes':'200,201-204'`, "expected_codes"},
		{400, monitors, probing + `'type':'HTTP','domain_name':'example.org'`, "http_version 1.1"},
		{400, monitors, `'pool_id':'$pool','type':'PING','delay':0,'timeout':2,'max_retries':1`, "minimum is 1"},
		{501, "lbaas/l7policies", `'listener_id':'$listener','action':'REJECT'`, "needs a proxy"},
	} {
		said := c.expect(refusal.status, "POST "+refusal.path, wrap(refusal.path, refusal.attributes)).get("faultstring")
		if !strings.Contains(said, refusal.says) {
			t.Errorf("%s: the refusal %q does not say %q", refusal.attributes, said, refusal.says)
		}
	}
	c.expect(400, "DELETE "+balancers+"/$lb", "")
	c.equal("writes", c.sequence()-before, "0")

	for port := range model.MaxMembersPerPort - 1 {
		c.make("more", members, fmt.Sprintf(`'address':'10.0.0.11','protocol_port':%d`, 1000+port))
	}
	c.expect(400, "POST "+members, wrap(members, `'address':'10.0.0.11','protocol_port':81`))
}

func TestAnotherProjectCannotTouchALoadBalancer(t *testing.T) {
	c := balanced(t)
	c.make("port", "ports", `'network_id':'$net'`)
	bob := c.tenant("bob", "beta", "member")
	for path, attributes := range map[string]string{
		listeners: `'loadbalancer_id':'$lb','protocol':'TCP','protocol_port':1`,
		pools:     `'loadbalancer_id':'$lb','protocol':'TCP','lb_algorithm':'SOURCE_IP'`,
		members:   `'address':'10.0.0.9','protocol_port':1`,
		monitors:  probing + `'type':'TCP'`,
	} {
		c.expectAs(bob, 404, "POST "+path, wrap(path, attributes))
	}
	for _, request := range []string{"GET " + balancers + "/$lb/status", "GET " + listeners + "/$listener/stats", "PUT " + members} {
		c.expectAs(bob, 404, request, `{'members':[]}`)
	}
	for _, vip := range []string{`'vip_subnet_id':'$sub'`, `'vip_network_id':'$net'`, `'vip_port_id':'$port'`} {
		c.expectAs(bob, 400, "POST "+balancers, wrap(balancers, vip))
	}
	c.expectAs(bob, 403, "POST "+balancers, wrap(balancers, `'vip_network_id':'$public','vip_address':'203.0.113.9'`))
	c.token = bob
	c.make("lb", balancers, `'vip_network_id':'$public'`)
	c.make("pool", pools, `'loadbalancer_id':'$lb','protocol':'TCP','lb_algorithm':'SOURCE_IP'`)
	c.expect(400, "POST "+members, wrap(members, `'address':'10.0.0.9','protocol_port':1,'subnet_id':'$sub'`))
}

func TestAMemberOnASharedNetworkMustBeOnesOwnPort(t *testing.T) {
	c := balanced(t)
	c.set("networks/$net", `'shared':true`)
	c.make("neighbour", "ports", `'network_id':'$net','fixed_ips':[{'ip_address':'10.0.0.50'}]`)
	admin := c.token
	c.token = c.tenant("bob", "beta", "member")
	c.make("own", "ports", `'network_id':'$net'`)
	c.ids["address"] = c.port("own").FixedIPs[0].Address.String()
	c.make("lb", balancers, `'vip_subnet_id':'$sub'`)
	c.make("pool", pools, `'loadbalancer_id':'$lb','protocol':'TCP','lb_algorithm':'SOURCE_IP'`)
	c.expect(400, "POST "+members, wrap(members, `'address':'10.0.0.50','protocol_port':80`))
	c.make("m", members, `'address':'$address','protocol_port':80`)
	c.expect(400, "PUT "+members+"/$m", wrap(members, `'monitor_address':'10.0.0.50'`))
	c.equal("in service", c.balancer("lb").Pools[0].Members[0].AdminStateUp, "true")

	c.forgetCasts()
	c.expect(204, "DELETE ports/$own", "")
	c.equal("casts", c.heardAbout("lb"), "[update_member]")
	c.expectAs(admin, 201, "POST ports", wrap("ports", `'network_id':'$net','fixed_ips':[{'ip_address':'$address'}]`))
	c.equal("in service once the address is another's", c.balancer("lb").Pools[0].Members[0].AdminStateUp, "false")
}

func TestMembersAreFoundThroughTheRouter(t *testing.T) {
	c := balanced(t)
	c.make("far", "networks", ``)
	c.make("farsub", "subnets", `'network_id':'$far','ip_version':4,'cidr':'10.0.1.0/24'`)
	c.expect(200, "PUT routers/$router/add_router_interface", `{'subnet_id':'$farsub'}`)
	plug := func(host string) (model.Port, error) {
		return rpc.PlugVIPPort.Do(t.Context(), c.caller(host), rpc.ID{ID: c.ids["farsub"]})
	}
	_, err := plug("h1")
	c.fails(err, "no load balancer")

	c.forgetCasts()
	c.make("m", members, `'address':'10.0.1.5','protocol_port':80`)
	c.equal("subnet", c.balancer("lb").Pools[0].Members[2].SubnetID, "$farsub")
	c.equal("casts", c.heardAbout("far"), "[network_update]")
	c.equal("on the network", call(c, "h1", rpc.GetNetworksDetailsList, c.named("far"))[0].LoadBalancerIDs, "[$lb]")
	_, err = plug("h2")
	c.fails(err, "no load balancer")
	probe := must(plug("h1"))
	call(c, "h2", rpc.UnplugVIPPort, rpc.ID{ID: probe.ID})
	c.equal("probe port", []any{probe.Host, probe.PortSecurity, probe.SNAT, must(plug("h1")).ID == probe.ID}, "[h1 false [] true]")
	c.expect(200, "PUT routers/$router/remove_router_interface", `{'subnet_id':'$farsub'}`)
	c.expect(409, "DELETE subnets/$farsub", "")

	c.expect(204, "DELETE "+members+"/$m", "")
	c.equal("on the network", call(c, "h1", rpc.GetNetworksDetailsList, c.named("far"))[0].LoadBalancerIDs, "[]")
	c.expect(200, "GET ports?network_id=$far", "", "ports", "[]")
}

func TestBatchUpdateKeepsTheMembersThatStay(t *testing.T) {
	c := balanced(t)
	c.deploy("h1")
	const same = `{'address':'10.0.0.11','protocol_port':80},{'address':'10.0.0.12','protocol_port':80}`
	c.expect(202, "PUT "+members, `{'members':[`+same+`]}`)
	c.shows(balancers+"/$lb", "provisioning_status", "ACTIVE")
	c.expect(400, "PUT "+members, `{'members':[`+same+`,`+same+`]}`)
	c.expect(202, "PUT "+members, `{'members':[{'address':'10.0.0.12','protocol_port':80,'weight':5},{'address':'10.0.0.13','protocol_port':80}]}`)
	c.expect(202, "PUT "+members+"?additive_only=True", `{'members':[{'address':'10.0.0.14','protocol_port':80,'backup':true}]}`)
	c.expect(200, "GET "+members+"?sort=address", "",
		"members.*.address", "[10.0.0.12 10.0.0.13 10.0.0.14]", "members.*.weight", "[5 1 1]", "members.0.id", "$b")

	c.expect(200, "PUT "+members+"/$b", `{'member':{'monitor_address':'10.0.0.99','monitor_port':81}}`)
	c.expect(202, "PUT "+members, `{'members':[`+same+`]}`)
	c.shows(members+"/$b", "monitor_address", "<nil>", "monitor_port", "<nil>")
}

func TestAnEmptyTagClearsALoadBalancersTags(t *testing.T) {
	c := balanced(t)
	c.expect(200, "PUT "+balancers+"/$lb", `{'loadbalancer':{'tags':['x']}}`, "loadbalancer.tags", "[x]")
	c.expect(200, "PUT "+balancers+"/$lb", `{'loadbalancer':{'tags':['']}}`, "loadbalancer.tags.*", "[]")
	c.expect(400, "PUT networks/$net/tags", `{'tags':['']}`)
}

func TestCreateWholeAndCascade(t *testing.T) {
	c := routed(t, Config{})
	c.register(host{name: "h1"})
	c.make("port", "ports", `'network_id':'$net'`)
	before := must(c.Core.TakeCensus(t.Context()))
	c.make("lb", balancers, `'vip_port_id':'$port',
		'pools':[{'name':'dns','protocol':'UDP','lb_algorithm':'SOURCE_IP','members':[{'address':'10.0.0.9','protocol_port':53}],
			'session_persistence':{'type':'SOURCE_IP','persistence_granularity':'255.255.255.0'},
			'healthmonitor':{'type':'UDP-CONNECT','delay':3,'timeout':1,'max_retries':2}}],
		'listeners':[{'protocol':'UDP','protocol_port':53,'default_pool':{'name':'dns'},'allowed_cidrs':['10.1.2.3/8']},
			{'protocol':'SCTP','protocol_port':53,'default_pool':{'protocol':'SCTP','lb_algorithm':'ROUND_ROBIN'}}]`)
	lb := c.balancer("lb")
	c.equal("view", []any{lb.Listeners[0].AllowedCIDRs, lb.Listeners[1].IPProtocol, *lb.Pools[0].Persistence, lb.Pools[0].Monitor.Type},
		"[[10.0.0.0/8] 132 {  360 24} UDP-CONNECT]")
	c.equal("pools", lb.Listeners[0].PoolID+lb.Listeners[1].PoolID, lb.Pools[0].ID+lb.Pools[1].ID)
	c.equal("the VIP's port", []any{c.port("port").PortSecurity, c.port("port").SNAT}, "[false []]")
	c.expect(409, "DELETE ports/$port", "")
	call(c, "h1", rpc.PlugVIPPort, rpc.ID{ID: c.ids["sub"]})

	c.forgetCasts()
	c.expect(204, "DELETE "+balancers+"/$lb?cascade=True", "")
	c.equal("h1 heard", c.heard(rpc.HostScope("h1")), "[delete_vip port_update]")
	c.equal("objects", must(c.Core.TakeCensus(t.Context())).Objects, fmt.Sprint(before.Objects))
	c.shows("ports/$port", "device_owner", "", "port_security_enabled", "true")
}

func TestStatisticsNeverGoBackwards(t *testing.T) {
	c := balanced(t)
	c.deploy("h1")
	c.make("port", "ports", `'network_id':'$net','binding:host_id':'h2'`)
	call(c, "h2", rpc.ReportState, model.AgentState{AgentType: model.AgentLB}) // with no driver, so it holds a port but is not scheduled
	report := func(host, counterID string, bytes, active uint64, want string) {
		t.Helper()
		call(c, host, rpc.UpdatePoolStats, rpc.Stats{CounterID: counterID, Listeners: []model.ListenerStats{
			{ListenerID: c.ids["listener"], BytesIn: bytes, ActiveConnections: active}, {ListenerID: "deleted", BytesIn: 1},
		}})
		got := c.expect(200, "GET "+listeners+"/$listener/stats", "")
		c.equal("bytes and connections", got.get("stats.bytes_in")+" "+got.get("stats.active_connections"), want)
	}
	report("h1", "boot1", 100, 1, "100 1")
	report("h2", "boot1", 20, 2, "120 3")
	report("stranger", "boot1", 1000, 9, "120 3")
	before := c.sequence()
	report("h1", "boot1", 90, 1, "120 3")
	report("h1", "boot2", 5, 0, "125 2")
	report("h1", "boot1", 100, 1, "125 2")
	c.equal("clock ticks", c.sequence()-before, "0")

	c.set(listeners+"/$listener", `'connection_limit':'2'`)
	c.statuses("operating", "DEGRADED DEGRADED ONLINE NO_MONITOR NO_MONITOR")
	c.pass(core.DefaultAgentDownTime, host{name: "h1"})
	report("h1", "boot2", 6, 1, "126 1")
	c.expect(204, "DELETE "+listeners+"/$listener", "")
	c.expect(200, "GET "+balancers+"/$lb/stats", "", "stats.bytes_in", "126")
}

func TestWhatNeedsAProbePortIsRefusedOnAFullSubnet(t *testing.T) {
	c := balanced(t)
	pool := func(last string) string { return `'allocation_pools':[{'start':'10.0.1.2','end':'` + last + `'}]` }
	const outside, monitor = `'subnet_id':'$small','protocol_port':80,'address':`, probing + `'type':'TCP'`
	c.make("small", "subnets", `'network_id':'$net','ip_version':4,'cidr':'10.0.1.0/24',`+pool("10.0.1.2"))
	c.make("server", "ports", `'network_id':'$net','fixed_ips':[{'subnet_id':'$small'}]`)
	c.make("direct", members, `'address':'10.0.1.2','protocol_port':80`)
	c.refuses(409, "POST "+members, outside+`'10.0.1.9'`, "widen its allocation pools")
	c.refuses(409, "POST "+monitors, monitor, "member 10.0.1.2:80")
	c.make("monitor", monitors, monitor+`,'admin_state_up':false`)
	c.refuses(409, "PUT "+monitors+"/$monitor", `'admin_state_up':true`, "no address left")

	c.set("subnets/$small", pool("10.0.1.3"))
	c.refuses(409, "POST "+members, outside+`'10.0.1.3'`, "no address left")
	c.set(monitors+"/$monitor", `'admin_state_up':true`)
	call(c, "h1", rpc.PlugVIPPort, rpc.ID{ID: c.ids["small"]})
	c.make("relayed", members, outside+`'10.0.1.9'`)
}

func TestAVIPKeepsAnotherProjectsDefaultGroup(t *testing.T) {
	c, admin := proxied(t, Config{})
	c.ids["theirs"] = c.expectAs(admin, 200, "GET security-groups?project_id=other", "").get("security_groups.0.id")
	c.expectAs(admin, 201, "POST rbac-policies", `{'rbac_policy':{'object_type':'security_group','object_id':'$theirs','action':'access_as_shared','target_tenant':'*'}}`)
	c.make("port", "ports", `'network_id':'$net','security_groups':['$theirs']`)
	c.make("filtered", balancers, `'vip_port_id':'$port'`)
	c.equal("groups", c.balancer("filtered").SecurityGroupIDs, "[$theirs]")
}
