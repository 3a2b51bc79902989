package api_test

import (
	"slices"
	"testing"

	"neutrino/control/core"
	"neutrino/control/engine"
	"neutrino/control/model"
)

// sample is a valid create that sets as many attributes as it can. Its object is named
// by the resource's singular, and later samples refer to it.
type sample struct{ path, attributes string }

const (
	forwardings    = "floatingips/$spare_floatingip/port_forwardings"
	qosPolicies    = "qos/policies"
	bandwidthRules = "qos/policies/$qos_policy/bandwidth_limit_rules"
	packetRules    = "qos/policies/$qos_policy/packet_rate_limit_rules"
	dscpRules      = "qos/policies/$qos_policy/dscp_marking_rules"
)

var samples = []sample{
	{qosPolicies, `'name':'x','is_default':false,'shared':false`},
	{bandwidthRules, `'max_kbps':1000,'max_burst_kbps':100,'direction':'ingress'`},
	{packetRules, `'max_kpps':10,'max_burst_kpps':1,'direction':'egress'`},
	{dscpRules, `'dscp_mark':26`},
	{"address-groups", `'name':'x','addresses':['192.0.2.0/24','2001:db8::/64']`},
	{"rbac-policies", `'object_type':'address_group','object_id':'$address_group','action':'access_as_shared','target_tenant':'gamma'`},
	{"address-scopes", `'name':'x','ip_version':4,'shared':false`},
	{"subnetpools", `'name':'x','prefixes':['10.8.0.0/16'],'default_prefixlen':24,'min_prefixlen':16,'max_prefixlen':28,'default_quota':9999,
		'address_scope_id':'$address_scope'`},
	{"networks", `'name':'x','description':'x','mtu':1400,'admin_state_up':true,'port_security_enabled':true,'qos_policy_id':'$qos_policy'`},
	{"subnets", `'network_id':'$network','ip_version':4,'subnetpool_id':'$subnetpool','prefixlen':24,'dns_nameservers':['10.0.0.53'],'service_types':['compute:x'],
		'host_routes':[{'destination':'10.7.0.0/16','nexthop':'10.8.0.9'}]`},
	{"security-groups", `'name':'x','stateful':true`},
	{"security-group-rules", `'security_group_id':'$security_group','direction':'ingress','ethertype':'IPv4','protocol':'tcp',
		'port_range_min':1,'port_range_max':2,'remote_group_id':'$security_group'`},
	{"ports", `'network_id':'$net','fixed_ips':[{'subnet_id':'$sub'}],'security_groups':['$security_group'],'device_id':'x','qos_policy_id':'$qos_policy',
		'allowed_address_pairs':[{'ip_address':'10.0.0.0/28','mac_address':'02:00:00:00:00:01'}],
		'extra_dhcp_opts':[{'opt_name':'hostname','opt_value':'x','ip_version':4}]`},
	{"routers", `'availability_zone_hints':[],'external_gateway_info':{'network_id':'$public','enable_snat':true,'external_fixed_ips':[{'subnet_id':'$publicsub'}]}`},
	{"floatingips", `'floating_network_id':'$public','subnet_id':'$publicsub','port_id':'$port','qos_policy_id':'$qos_policy'`},
	{forwardings, `'protocol':'tcp','internal_port_id':'$spare_port','internal_ip_address':'10.0.0.200','external_port_range':'80:81','internal_port':80,'description':'x'`},
	{firewallRules, `'protocol':'udp','source_port':'1:2','destination_port':'3','source_ip_address':'10.0.0.1','destination_ip_address':'10.0.0.0/8'`},
	{firewallPolicies, `'firewall_rules':['$firewall_rule']`},
	{firewallGroups, `'ingress_firewall_policy_id':'$firewall_policy','egress_firewall_policy_id':'$firewall_policy','ports':['$interface']`},
	{"lbaas/loadbalancers", `'vip_subnet_id':'$sub','tags':['x'],'provider':'haproxy'`},
	{"lbaas/pools", `'loadbalancer_id':'$loadbalancer','protocol':'HTTP','lb_algorithm':'ROUND_ROBIN','session_persistence':{'type':'SOURCE_IP'}`},
	{"lbaas/listeners", `'loadbalancer_id':'$loadbalancer','protocol':'HTTP','protocol_port':80,'default_pool_id':'$pool','allowed_cidrs':['10.0.0.0/8'],
		'insert_headers':{'X-Forwarded-For':'true'}`},
	{"lbaas/l7policies", `'listener_id':'$listener','action':'REDIRECT_TO_POOL','redirect_pool_id':'$pool','position':1`},
	{"lbaas/l7policies/$l7policy/rules", `'type':'HEADER','compare_type':'REGEX','key':'Accept','value':'^text/','invert':true`},
	{"lbaas/pools/$pool/members", `'address':'10.0.0.77','protocol_port':80,'subnet_id':'$sub','weight':2`},
	{"lbaas/healthmonitors", `'pool_id':'$pool','type':'HTTP','delay':2,'timeout':1,'max_retries':1,'url_path':'/','expected_codes':'200'`},
	{"secrets", `'name':'x','payload':'eA==','payload_content_type':'application/octet-stream','payload_content_encoding':'base64','bit_length':256,
		'expiration':'2999-01-01T00:00:00'`},
	{"containers", `'name':'x','type':'generic','secret_refs':[{'name':'x','secret_ref':'$secret'}]`},
}

// actions are valid bodies for the routes that are not a collection's own, by the end of their path.
var actions = map[string]string{
	"/add_router_interface":    `{'subnet_id':'$subnet'}`,
	"/remove_router_interface": `{'port_id':'$interface','subnet_id':'$sub'}`,
	"/add_extraroutes":         `{'router':{'routes':[{'destination':'10.7.0.0/16','nexthop':'10.0.0.9'}]}}`,
	"/remove_extraroutes":      `{'router':{'routes':[{'destination':'10.7.0.0/16','nexthop':'10.0.0.9'}]}}`,
	"/insert_rule":             `{'firewall_rule_id':'$spare_rule','insert_before':'$firewall_rule','insert_after':''}`,
	"/remove_rule":             `{'firewall_rule_id':'$firewall_rule'}`,
	"/l3-routers":              `{'router_id':'$router'}`,
	"_prefixes":                `{'prefixes':['10.8.128.0/24']}`,
	"/add_addresses":           `{'addresses':['198.51.100.1/32']}`,
	"/remove_addresses":        `{'addresses':['192.0.2.0/24']}`,
	"/tags":                    `{'tags':['x']}`,
	"/members":                 `{'members':[{'address':'10.0.0.78','protocol_port':80,'subnet_id':'$sub'}]}`,
	"/{id}/secrets":            `{'name':'x','secret_ref':'$secret'}`,
	"/metadata":                `{'metadata':{'x':'y'}}`,
	"/metadata/{key}":          `{'key':'x','value':'z'}`,
	"/acl":                     `{'read':{'project-access':true,'users':[]}}`,
	"-quotas/{project_id}":     `{'project_quotas':{'secrets':9}}`,
	"/quotas/{project_id}":     `{'quota':{}}`,
}

// world is routed, with one sample of everything, tagged x and owned by alice.
func world(t *testing.T) *cloud { return routed(t).furnish() }

func (c *cloud) furnish() *cloud {
	c.write(func(tx *core.Tx) error {
		agent := &core.Agent{Host: "h1", Type: model.AgentL3, Features: model.Features}
		err := core.Agents.Insert(tx, agent)
		c.ids["agent"] = agent.ID
		return err
	})
	c.populate("alice")
	return c
}

// populate gives a caller who has a $router, with an $interface on $sub, the samples.
func (c *cloud) populate(who string) {
	router := c.ids["router"]
	c.make("spare_rule", who, firewallRules, ``)
	c.make("spare_floatingip", who, "floatingips", `'floating_network_id':'$public'`)
	c.make("spare_port", who, "ports", `'network_id':'$net','fixed_ips':[{'ip_address':'10.0.0.200'}]`)
	for _, s := range samples {
		name := specAt(s.path).Singular
		c.make(name, who, s.path, s.attributes)
		c.ids["router"] = router
		if spec := specAt(s.path); spec.Dialect == engine.Neutron && !slices.Contains(spec.Omit, "tags") {
			c.expect(201, who, "PUT "+s.path+"/$"+name+"/tags/x", "")
		}
	}
	c.expect(201, who, "PUT secrets/$secret/metadata", actions["/metadata"])
}
