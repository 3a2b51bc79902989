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
	policies = "lbaas/l7policies"
	rules    = "lbaas/l7policies/$policy/rules"
)

// proxied has $lb on h1 and h2, with the HTTP $listener and its $pool, all made by alice. h3 lacks HAProxy.
func proxied(t *testing.T, config Config) (c *cloud, admin string) {
	t.Helper()
	c = newCloud(t, config)
	c.withHAProxy = []string{"h1", "h2"}
	c.register(host{name: "h1"}, host{name: "h2"}, host{name: "h3"})
	admin, c.token = c.token, c.tenant("alice", "alpha", "member")
	c.make("net", "networks", ``)
	c.make("sub", "subnets", `'network_id':'$net','ip_version':4,'cidr':'10.0.0.0/24'`)
	c.make("lb", balancers, `'vip_subnet_id':'$sub','provider':'amphora'`)
	c.make("listener", listeners, `'loadbalancer_id':'$lb','protocol':'HTTP','protocol_port':80`)
	c.make("pool", pools, `'listener_id':'$listener','protocol':'HTTP','lb_algorithm':'ROUND_ROBIN'`)
	return c, admin
}

// refuses checks a refusal of Octavia's, and that it wrote nothing.
func (c *cloud) refuses(status int, request, attributes, says string) {
	c.Helper()
	_, path, _ := strings.Cut(request, " ")
	before := c.sequence()
	if said := c.expect(status, request, wrap(path, attributes)).get("faultstring"); !strings.Contains(said, says) {
		c.Errorf("%s: the refusal %q does not say %q", attributes, said, says)
	}
	c.equal("writes", c.sequence()-before, "0")
}

func TestProvidersAndTheirNames(t *testing.T) {
	c := routed(t, Config{Config: core.Config{DefaultProvider: "octavia"}})
	c.make("early", balancers, `'vip_subnet_id':'$sub'`)
	c.shows(balancers+"/$early", "provider", "octavia")
	c.register(host{name: "h1"})
	c.refuses(400, "POST "+balancers, `'vip_subnet_id':'$sub'`, "install HAProxy")
	c.withHAProxy = []string{"h2"}
	c.register(host{name: "h2"})
	c.equal("hosts", c.balancer("early").Hosts, "[h2]")
	for name, driver := range map[string]string{"ebpf": "ebpf", "ovn": "ebpf", "haproxy": "haproxy", "amphora": "haproxy"} {
		c.make("lb", balancers, `'vip_subnet_id':'$sub','provider':'`+name+`'`)
		c.shows(balancers+"/$lb", "provider", name)
		c.equal("the driver of "+name, c.balancer("lb").Provider, driver)
	}
	c.expect(200, "GET lbaas/providers", "", "providers.*.name", "[amphora ebpf haproxy octavia ovn]")
	_, err := Start(t.Context(), Config{StateDir: t.TempDir(), Config: core.Config{DefaultProvider: "f5"}})
	c.fails(err, "--default-provider")
}

func TestWhatProxiesAreToldOfListenersAndPools(t *testing.T) {
	c, _ := proxied(t, Config{})
	c.shows(listeners+"/$listener", "timeout_client_data", "50000", "timeout_member_connect", "5000", "timeout_tcp_inspect", "0")
	c.set(listeners+"/$listener", `'timeout_client_data':0,'timeout_member_data':null,'timeout_tcp_inspect':7,
		'insert_headers':{'X-Forwarded-Proto':'True','X-Forwarded-Port':'false','X-Forwarded-For':true}`)
	c.set(pools+"/$pool", `'session_persistence':{'type':'APP_COOKIE','cookie_name':'session'}`)
	c.make("tcp", listeners, `'loadbalancer_id':'$lb','protocol':'TCP','protocol_port':25,'default_pool':{'protocol':'PROXYV2','lb_algorithm':'ROUND_ROBIN',
		'session_persistence':{'type':'SOURCE_IP','persistence_timeout':9,'persistence_granularity':'255.255.0.0'}}`)
	c.make("udp", listeners, `'loadbalancer_id':'$lb','protocol':'UDP','protocol_port':53,'default_pool':{'protocol':'UDP','lb_algorithm':'ROUND_ROBIN'}`)
	lb := c.balancer("lb")
	c.equal("HTTP", []any{*lb.Listeners[0].Frontend, lb.Listeners[0].IdleSeconds, *lb.Pools[0].Backend, *lb.Pools[0].Persistence},
		"[{true 0 5000 50000 7 [X-Forwarded-For X-Forwarded-Proto] <nil> []} 0 {0 <nil>} {APP_COOKIE session 0 0}]")
	c.equal("TCP", []any{lb.Listeners[1].Frontend.HTTP, *lb.Pools[1].Backend, *lb.Pools[1].Persistence}, "[false {2 <nil>} {  9 16}]")
	c.equal("UDP", []any{lb.Listeners[2].Frontend, lb.Listeners[2].IdleSeconds, lb.Pools[2].Backend}, "[<nil> 50 <nil>]")

	c.ids["datagrams"] = lb.Pools[2].ID
	const pool, persists = `'loadbalancer_id':'$lb','lb_algorithm':'SOURCE_IP',`, `'session_persistence':`
	c.refuses(400, "PUT "+listeners+"/$listener", `'insert_headers':{'X-Other':'true'}`, "X-Forwarded-For")
	c.refuses(400, "PUT "+listeners+"/$listener", `'insert_headers':{'X-SSL-Issuer':'true'}`, "TERMINATED_HTTPS")
	c.refuses(400, "PUT "+listeners+"/$listener", `'tls_versions':['TLSv1.3']`, "TERMINATED_HTTPS")
	c.refuses(400, "PUT "+listeners+"/$tcp", `'insert_headers':{'X-Forwarded-For':'true'}`, "reads requests")
	c.refuses(400, "PUT "+listeners+"/$tcp", `'default_pool_id':'$pool'`, "reads requests")
	c.refuses(400, "PUT "+pools+"/$pool", persists+`{'type':'APP_COOKIE'}`, "needs a cookie_name")
	c.refuses(400, "PUT "+pools+"/$pool", persists+`{'type':'APP_COOKIE','cookie_name':'a b'}`, "that HTTP allows")
	c.refuses(400, "PUT "+pools+"/$pool", persists+`{'type':'HTTP_COOKIE','persistence_timeout':9}`, "Only SOURCE_IP")
	c.refuses(400, "POST "+pools, pool+`'protocol':'UDP',`+persists+`{'type':'HTTP_COOKIE'}`, "no cookies")
	c.refuses(400, "POST "+pools, pool+`'protocol':'UDP','tls_enabled':true`, "no TLS")
	c.refuses(501, "POST "+listeners, `'loadbalancer_id':'$lb','protocol':'PROMETHEUS','protocol_port':9`, "no provider")
	c.refuses(501, "POST "+monitors, `'pool_id':'$datagrams','type':'SCTP','delay':2,'timeout':1,'max_retries':1`, "no provider")
	c.refuses(501, "POST "+balancers, `'vip_subnet_id':'$sub','additional_vips':[{'subnet_id':'$sub'}]`, "no provider")

	const ipv6 = `'address':'fd00::9','protocol_port':80`
	c.refuses(400, "POST "+members, ipv6, "give the subnet_id")
	c.make("sub6", "subnets", `'network_id':'$net','ip_version':6,'cidr':'fd01::/64'`)
	c.make("far", members, ipv6)
	c.equal("its subnet", c.balancer("lb").Pools[0].Members[0].SubnetID, "$sub6")
	c.refuses(400, "PUT "+members+"/$far", `'monitor_address':'10.0.0.9'`, "same IP version")
	c.refuses(501, "POST "+pools+"/$datagrams/members", ipv6, "UDP")
}

func (c *cloud) policyOrder() (names []string) {
	for _, policy := range c.balancer("lb").Listeners[0].Frontend.Policies {
		names = append(names, policy.Rules[0].Value)
	}
	return names
}

func TestPoliciesKeepTheirOrder(t *testing.T) {
	c, _ := proxied(t, Config{})
	for _, made := range [][2]string{{"a", "null"}, {"b", "9"}, {"c", "1"}, {"d", "2"}} {
		c.make(made[0], policies, `'listener_id':'$listener','action':'REJECT','name':'`+made[0]+`','position':`+made[1]+`,
			'rules':[{'type':'PATH','compare_type':'CONTAINS','value':'`+made[0]+`'}]`)
	}
	c.equal("made", c.policyOrder(), "[c d a b]")
	c.set(policies+"/$c", `'position':3`)
	c.set(policies+"/$d", `'description':'stays'`)
	c.expect(204, "DELETE "+policies+"/$a", "")
	c.expect(200, "GET "+policies+"?sort=position", "", "l7policies.*.name", "[d c b]", "l7policies.*.position", "[1 2 3]")
	c.shows(listeners+"/$listener", "l7policies.*.id", "[$d $c $b]")

	c.set(policies+"/$d", `'admin_state_up':false`)
	c.ids["rule"] = c.expect(200, "GET "+policies+"/$c", "").get("l7policy.rules.0.id")
	c.set(policies+"/$c/rules/$rule", `'admin_state_up':false`)
	c.equal("those that act", c.policyOrder(), "[b]")
	c.shows(policies+"/$b", "provisioning_status", "PENDING_CREATE")
	c.deploy(c.balancer("lb").Hosts[0])
	const tree = "statuses.loadbalancer.listeners.0.l7policies.*."
	c.expect(200, "GET "+balancers+"/$lb/status", "", tree+"operating_status", "[OFFLINE ONLINE ONLINE]",
		tree+"rules.0.operating_status", "[ONLINE OFFLINE ONLINE]", "statuses.loadbalancer.pools", "<absent>")

	c.expect(204, "DELETE "+listeners+"/$listener", "")
	objects := must(c.Core.TakeCensus(t.Context())).Objects
	c.equal("what is left", objects["l7policy"]+objects["l7rule"], "0")
	c.expect(200, "GET "+balancers+"/$lb/status", "", "statuses.loadbalancer.pools.*.operating_status", "[OFFLINE]")
}

func TestPoliciesAndRulesAreChecked(t *testing.T) {
	c, admin := proxied(t, Config{})
	c.make("spare", pools, `'loadbalancer_id':'$lb','protocol':'HTTP','lb_algorithm':'ROUND_ROBIN'`)
	c.make("bytes", pools, `'loadbalancer_id':'$lb','protocol':'TCP','lb_algorithm':'ROUND_ROBIN'`)
	c.make("tcp", listeners, `'loadbalancer_id':'$lb','protocol':'TCP','protocol_port':25`)
	c.make("policy", policies, `'listener_id':'$listener','action':'REDIRECT_PREFIX','redirect_prefix':'https://example.org'`)
	c.shows(policies+"/$policy", "redirect_http_code", "302")
	c.set(policies+"/$policy", `'redirect_pool_id':'$spare'`)
	c.shows(policies+"/$policy", "action", "REDIRECT_TO_POOL", "redirect_prefix", "<nil>", "redirect_http_code", "<nil>")
	c.shows(pools+"/$spare", "listeners.*.id", "[$listener]")
	c.expect(409, "DELETE "+pools+"/$spare", "")
	c.refuses(400, "POST "+policies, `'listener_id':'$tcp','action':'REJECT'`, "reads requests")
	for attributes, says := range map[string]string{
		`'action':'REDIRECT_TO_URL'`:                         "needs a redirect_url",
		`'action':'REJECT','redirect_url':'http://a'`:        "takes no redirect_url",
		`'redirect_http_code':301`:                           "sends no redirect",
		`'redirect_url':'http://a','redirect_http_code':200`: "301",
		`'redirect_url':'/here'`:                             "not to a URL",
		`'redirect_url':'ftp://a'`:                           "not to a URL",
		`'redirect_prefix':'http://a/b c'`:                   "not to a URL",
		`'redirect_pool_id':'$bytes'`:                        "pool protocol",
		`'position':0`:                                       "minimum is 1",
	} {
		c.refuses(400, "PUT "+policies+"/$policy", attributes, says)
	}

	c.make("rule", rules, `'type':'HEADER','compare_type':'EQUAL_TO','key':'Accept','value':'a b'`)
	for attributes, says := range map[string]string{
		`'key':'a b'`: "needs a key", `'key':null`: "needs a key", `'type':'PATH','key':'a'`: "takes no key",
		`'value':''`: "minimum length", `'value':'a\nb'`: "control character", `'compare_type':'REGEX','value':'('`: "missing closing",
		`'type':'FILE_TYPE','compare_type':'CONTAINS'`: "cannot compare", `'type':'SSL_CONN_HAS_CERT'`: "must be True",
		`'type':'SSL_VERIFY_RESULT'`: "OpenSSL's numbers", `'type':'SSL_DN_FIELD'`: "asks for none",
	} {
		c.refuses(400, "PUT "+rules+"/$rule", attributes, says)
	}
	c.set(rules+"/$rule", `'type':'HOST_NAME','invert':true`)
	c.equal("view", c.balancer("lb").Listeners[0].Frontend.Policies, "[{$policy false $spare   0 [{HOST_NAME EQUAL_TO  a b true}]}]")

	const rule = `'type':'PATH','compare_type':'CONTAINS','value':'a'`
	c.expectAs(admin, 202, "PUT lbaas/quotas/$alpha", `{'quota':{'l7policy':1,'l7rule':1}}`)
	c.refuses(403, "POST "+rules, rule, "1 L7 rules")
	c.refuses(403, "POST "+policies, `'listener_id':'$listener','action':'REJECT'`, "l7policy")
	c.expectAs(admin, 202, "DELETE lbaas/quotas/$alpha", "")
	for range 49 {
		c.make("more", rules, rule)
	}
	c.refuses(409, "POST "+rules, rule, "limit of 50")
}

func TestCreateWholeWithPolicies(t *testing.T) {
	c, _ := proxied(t, Config{})
	before := must(c.Core.TakeCensus(t.Context())).Objects
	policy := func(value, rest string) string {
		return fmt.Sprintf(`{'rules':[{'type':'PATH','compare_type':'STARTS_WITH','value':'%s'}],%s}`, value, rest)
	}
	const redirect = `'action':'REDIRECT_TO_POOL','redirect_pool':`
	c.make("lb", balancers, `'vip_subnet_id':'$sub','provider':'haproxy','pools':[{'name':'api','protocol':'HTTP','lb_algorithm':'ROUND_ROBIN'}],
		'listeners':[{'protocol':'HTTP','protocol_port':80,'timeout_client_data':3600000,'l7policies':[`+
		policy("c", `'position':3,'action':'REJECT'`)+","+policy("b", `'position':2,`+redirect+`{'name':'api'}`)+","+
		policy("a", `'position':1,`+redirect+`{'protocol':'PROXY','lb_algorithm':'ROUND_ROBIN','members':[{'address':'10.0.0.9','protocol_port':80}]}`)+`]}]`)
	lb := c.balancer("lb")
	frontend := lb.Listeners[0].Frontend
	c.equal("view", []any{c.policyOrder(), frontend.ClientData, frontend.Policies[0].PoolID, frontend.Policies[1].PoolID},
		fmt.Sprintf("[[a b c] 3600000 %s %s]", lb.Pools[1].ID, lb.Pools[0].ID))
	c.expect(204, "DELETE "+balancers+"/$lb?cascade=true", "")
	c.equal("objects", must(c.Core.TakeCensus(t.Context())).Objects, fmt.Sprint(before))
}

func TestProxiesPorts(t *testing.T) {
	c, admin := proxied(t, Config{})
	ports := func() string {
		return c.expectAs(admin, 200, "GET ports?sort_key=binding:host_id&sort_dir=asc&device_owner="+model.OwnerProxy, "").get("ports.*.binding:host_id")
	}
	c.equal("without members", ports(), "[h1 h2]")
	c.make("a", members, `'address':'10.0.0.3','protocol_port':80`)
	c.make("b", members, `'address':'10.0.0.78','protocol_port':80`)
	c.make("late", "ports", `'network_id':'$net','fixed_ips':[{'ip_address':'10.0.0.3'}]`)
	c.expect(204, "DELETE ports/$late", "")
	c.refuses(409, "POST "+members, `'address':'10.0.0.4','protocol_port':80`, "of a load balancer's proxy")
	c.equal("with members on one subnet", ports(), "[h1 h1 h2 h2]")
	proxy := c.balancer("lb").Proxies[0]
	c.ids["arm"] = proxy.MemberPorts[0].PortID
	c.equal("the first proxy", []any{proxy.Host, proxy.MemberPorts[0].SubnetID}, "[h1 $sub]")

	c.expect(200, "GET ports", "", "ports.*.device_owner", "[Octavia]")
	c.expect(404, "DELETE ports/$arm", "")
	c.expectAs(admin, 400, "PUT ports/$arm", `{'port':{'admin_state_up':false}}`)
	c.expect(400, "POST ports", `{'port':{'network_id':'$net','device_id':'$lb','device_owner':'`+model.OwnerProxy+`'}}`)

	c.make("small", "subnets", `'network_id':'$net','ip_version':4,'cidr':'10.0.1.0/24','allocation_pools':[{'start':'10.0.1.2','end':'10.0.1.2'}]`)
	c.refuses(409, "POST "+members, `'address':'10.0.1.9','protocol_port':80`, "too few left")

	call(c, "h1", rpc.UnplugVIPPort, rpc.ID{ID: c.ids["arm"]})
	c.equal("when a host gives back one that is needed", ports(), "[h1 h1 h2 h2]")
	c.expect(202, "PUT "+members, `{'members':[]}`)
	call(c, "h2", rpc.UnplugVIPPort, rpc.ID{ID: c.ids["arm"]})
	c.equal("when it gives back another's", ports(), "[h1 h1 h2 h2]")
	call(c, "h1", rpc.UnplugVIPPort, rpc.ID{ID: c.ids["arm"]})
	c.equal("when it gives back its own", ports(), "[h1 h2 h2]")
	c.expect(204, "DELETE "+balancers+"/$lb?cascade=true", "")
	c.equal("in the end", ports(), "[]")
}

func TestWhatClientsExpectOfTheAPI(t *testing.T) {
	c, _ := proxied(t, Config{})
	c.expect(200, "GET v3/projects", "", "projects.*.name", "[alpha]")
	c.expect(200, "GET v3/projects?name=admin", "", "projects", "[]")
	tags := "'0'"
	for i := 1; i < 100; i++ {
		tags += fmt.Sprintf(",'%d'", i)
	}
	c.set(listeners+"/$listener", `'tags':[`+tags+`]`)
	c.refuses(400, "PUT "+listeners+"/$listener", `'tags':['x',`+tags+`]`, "at most 100")
	for path, feature := range map[string]string{
		"trunks": "Neutron's trunks", "vpn/vpnservices/x": "Neutron's VPNs", "lbaas/flavors": "Octavia's flavors",
		"/key-manager/v1/orders": "Barbican's orders", "nothing": "does not offer that path",
	} {
		if said := c.expect(404, "GET "+path, "").text; !strings.Contains(said, feature) {
			t.Errorf("%s: %s does not name %s", path, said, feature)
		}
	}
}
