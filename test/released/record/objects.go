package main

import (
	"fmt"
	"net/http"
	"net/netip"

	"neutrino/test/lab"
	"neutrino/test/released"
)

const (
	identity, neutron, octavia = released.Identity, released.Neutron, released.Octavia
	get, put                   = http.MethodGet, http.MethodPut
)

// createObjects makes at least one of every kind, with attributes that are not the defaults. A
// release that has a new kind or attribute adds it here.
func (r *recorder) createObjects() {
	r.createAccounts()
	r.createNetworks()
	r.createPorts()
	r.createRouters()
	r.createFirewalls()
	r.createLoadBalancers()
	for _, path := range []string{"networks/$blue", "subnets/$blue4", "subnetpools/$pool4", "security-groups/$servers", "routers/$edge", "floatingips/$floating"} {
		r.admin.Do(put, neutron+path+"/tags", `{"tags": ["prod", "zürich"]}`)
	}
	r.sendTraffic()
}

// find names the first object of a list, which the server or the lab has made.
func (r *recorder) find(name, path string) {
	r.IDs[name] = released.Listed(r.admin.Do(get, path, ""))[0].ID()
}

func (r *recorder) createAccounts() {
	r.admin.Create("web", identity+"projects", `{"project": {"name": "web", "description": "The shop", "tags": ["prod"]}}`)
	r.admin.Create("closed", identity+"projects", `{"project": {"name": "closed", "enabled": false}}`)
	r.admin.Create("alice", identity+"users", `{"user": {"name": "alice", "password": "an earlier password", "description": "Runs the shop",
		"email": "alice@example.org", "default_project_id": "$web"}}`)
	r.admin.Do(http.MethodPatch, identity+"users/$alice", `{"user": {"password": "`+released.Password+`"}}`)
	r.admin.Create("bob", identity+"users", `{"user": {"name": "bob", "enabled": false}}`)
	for _, grant := range []string{"$web/users/$alice/roles/member", "$closed/users/$alice/roles/reader", "$web/users/$bob/roles/reader"} {
		r.admin.Do(put, identity+"projects/"+grant, "")
	}
	revoked := r.admin.LogIn("alice", released.Password, "web")
	revoked.Do(http.MethodDelete, identity+"auth/tokens", "")
	r.alice = r.admin.LogIn("alice", released.Password, "web")
	r.Token, r.RevokedToken = r.alice.Token, revoked.Token

	r.admin.Do(put, neutron+"quotas/$web", `{"quota": {"port": 500, "router": 2, "network": -1}}`)
	r.admin.Do(put, octavia+"quotas/$web", `{"quota": {"loadbalancer": 7, "member": 70}}`)
	r.find("disabledAgent", neutron+"agents?host=h3&agent_type=L3+agent")
	r.admin.Do(put, neutron+"agents/$disabledAgent", `{"agent": {"admin_state_up": false, "description": "Due for repair"}}`)
}

func (r *recorder) createNetworks() {
	r.find("public", neutron+"networks?name=public")
	r.find("public4", neutron+"subnets?name=public-v4")
	r.admin.Do(put, neutron+"networks/$public", `{"network": {"is_default": true}}`)
	r.admin.Create("pool4", neutron+"subnetpools", `{"subnetpool": {"name": "pool4", "description": "For all", "prefixes": ["10.64.0.0/16", "10.80.0.0/20"],
		"default_prefixlen": 26, "min_prefixlen": 22, "max_prefixlen": 28, "default_quota": 4096, "shared": true, "is_default": true}}`)
	r.alice.Create("pool6", neutron+"subnetpools", `{"subnetpool": {"name": "pool6", "prefixes": ["fd00:64::/48"], "default_prefixlen": 64}}`)

	r.alice.Create("blue", neutron+"networks", `{"network": {"name": "blue", "description": "Web servers", "mtu": 1400}}`)
	r.alice.Create("blue4", neutron+"subnets", `{"subnet": {"name": "blue4", "description": "IPv4", "network_id": "$blue", "ip_version": 4,
		"cidr": "10.0.0.0/24", "gateway_ip": "10.0.0.254", "dns_nameservers": ["10.0.0.53", "10.0.0.35"],
		"allocation_pools": [{"start": "10.0.0.10", "end": "10.0.0.99"}, {"start": "10.0.0.200", "end": "10.0.0.209"}],
		"host_routes": [{"destination": "172.16.0.0/12", "nexthop": "10.0.0.5"}]}}`)
	r.alice.Create("blue6", neutron+"subnets", `{"subnet": {"name": "blue6", "network_id": "$blue", "ip_version": 6, "cidr": "fd00:a::/64",
		"ipv6_address_mode": "dhcpv6-stateful", "ipv6_ra_mode": "dhcpv6-stateful", "dns_nameservers": ["fd00:a::53"]}}`)

	r.admin.Create("green", neutron+"networks", `{"network": {"name": "green", "project_id": "$web", "port_security_enabled": false,
		"provider:network_type": "`+released.TunnelType+`", "provider:segmentation_id": 7000}}`)
	r.alice.Create("green4", neutron+"subnets", `{"subnet": {"name": "green4", "network_id": "$green", "ip_version": 4, "subnetpool_id": "$pool4", "prefixlen": 25}}`)
	r.alice.Create("green6", neutron+"subnets", `{"subnet": {"name": "green6", "network_id": "$green", "ip_version": 6, "subnetpool_id": "$pool6",
		"ipv6_address_mode": "slaac", "ipv6_ra_mode": "slaac"}}`)

	r.admin.Create("vlan", neutron+"networks", `{"network": {"name": "vlan", "shared": true,
		"provider:network_type": "vlan", "provider:physical_network": "public", "provider:segmentation_id": 300}}`)
	r.admin.Create("vlan4", neutron+"subnets", `{"subnet": {"name": "vlan4", "network_id": "$vlan", "ip_version": 4, "cidr": "192.0.2.0/25",
		"gateway_ip": null, "enable_dhcp": false}}`)
	r.alice.Create("disabledNetwork", neutron+"networks", `{"network": {"name": "disabled", "admin_state_up": false}}`)
}

func (r *recorder) createPorts() {
	r.alice.Create("clients", neutron+"security-groups", `{"security_group": {"name": "clients"}}`)
	r.alice.Create("servers", neutron+"security-groups", `{"security_group": {"name": "servers", "description": "Web servers"}}`)
	for i, rule := range []string{
		`"direction": "ingress", "protocol": "tcp", "port_range_min": 8080, "port_range_max": 8089, "remote_ip_prefix": "0.0.0.0/0", "description": "HTTP"`,
		`"direction": "ingress", "protocol": "udp", "ethertype": "IPv6", "remote_group_id": "$clients"`,
		`"direction": "ingress", "protocol": "icmp", "port_range_min": 8, "port_range_max": 0`,
		`"direction": "egress", "protocol": "112", "remote_ip_prefix": "224.0.0.18/32"`,
	} {
		r.alice.Create(fmt.Sprint("rule", i), neutron+"security-group-rules", `{"security_group_rule": {"security_group_id": "$servers", `+rule+`}}`)
	}
	r.alice.Create("web1", neutron+"ports", `{"port": {"name": "web1", "description": "The first", "network_id": "$blue", "mac_address": "fa:16:3e:00:00:01",
		"fixed_ips": [{"ip_address": "10.0.0.11"}, {"ip_address": "10.0.0.111"}, {"ip_address": "fd00:a::11"}],
		"device_owner": "compute:east", "device_id": "vm-1", "security_groups": ["$servers", "$clients"], "tags": ["prod"],
		"allowed_address_pairs": [{"ip_address": "10.0.0.128/28"}, {"ip_address": "fd00:a::99", "mac_address": "02:00:00:00:00:99"}],
		"extra_dhcp_opts": [{"opt_name": "bootfile-name", "opt_value": "pxelinux.0"}, {"opt_name": "dns-server", "opt_value": "fd00:a::35", "ip_version": 6}]}}`)
	r.alice.Create("web2", neutron+"ports", `{"port": {"name": "web2", "network_id": "$blue", "fixed_ips": [{"ip_address": "10.0.0.12"}], "security_groups": ["$servers"]}}`)
	r.alice.Create("client", neutron+"ports", `{"port": {"name": "client", "network_id": "$green"}}`)
	r.alice.Create("onVLAN", neutron+"ports", `{"port": {"name": "on the VLAN", "network_id": "$vlan"}}`)
	r.admin.Create("bound", neutron+"ports", `{"port": {"name": "bound", "project_id": "$web", "network_id": "$blue", "admin_state_up": false,
		"binding:host_id": "h2", "binding:profile": {"rack": 4, "labels": ["a", "b"]}}}`)
	for name, host := range map[string]string{"web1": "h1", "web2": "h2", "client": "h1", "onVLAN": "h1"} {
		_, err := r.lab.Plug(r.t.Context(), r.IDs[name], host, name)
		lab.Must(r.t, err)
	}
}

func (r *recorder) createRouters() {
	r.alice.Create("edge", neutron+"routers", `{"router": {"name": "edge", "description": "To the world", "availability_zone_hints": ["east", "west"],
		"external_gateway_info": {"network_id": "$public"}}}`)
	for _, subnet := range []string{"$blue4", "$blue6", "$green4", "$green6"} {
		r.alice.Do(put, neutron+"routers/$edge/add_router_interface", `{"subnet_id": "`+subnet+`"}`)
	}
	r.alice.Do(put, neutron+"routers/$edge", `{"router": {"routes": [
		{"destination": "192.168.0.0/16", "nexthop": "10.0.0.11"}, {"destination": "fd00:b::/48", "nexthop": "fd00:a::11"}]}}`)
	r.admin.Create("spare", neutron+"routers", `{"router": {"name": "spare", "project_id": "$web", "admin_state_up": false,
		"external_gateway_info": {"network_id": "$public", "enable_snat": false, "external_fixed_ips": [{"ip_address": "203.0.113.200"}]}}}`)
	r.find("l3Agent", neutron+"agents?host=h1&agent_type=L3+agent")
	r.admin.Do(http.MethodDelete, neutron+"agents/$l3Agent/l3-routers/$spare", "")

	r.alice.Create("floating", neutron+"floatingips", `{"floatingip": {"description": "Of web1", "floating_network_id": "$public",
		"port_id": "$web1", "fixed_ip_address": "10.0.0.111"}}`)
	r.admin.Create("unused", neutron+"floatingips", `{"floatingip": {"project_id": "$web", "floating_network_id": "$public", "floating_ip_address": "203.0.113.201"}}`)
}

func (r *recorder) createFirewalls() {
	r.alice.Create("reject", neutron+"fwaas/firewall_rules", `{"firewall_rule": {"name": "reject", "description": "No mail", "action": "reject", "protocol": "tcp",
		"source_ip_address": "10.0.0.0/24", "destination_ip_address": "198.51.100.25", "source_port": "1024:65535", "destination_port": "25"}}`)
	r.alice.Create("deny", neutron+"fwaas/firewall_rules", `{"firewall_rule": {"name": "deny", "action": "deny", "ip_version": 6, "protocol": "udp", "enabled": false}}`)
	r.admin.Create("allow", neutron+"fwaas/firewall_rules", `{"firewall_rule": {"name": "allow", "action": "allow", "shared": true}}`)
	r.alice.Create("policy", neutron+"fwaas/firewall_policies", `{"firewall_policy": {"name": "policy", "description": "In order", "audited": true,
		"firewall_rules": ["$reject", "$deny", "$allow"]}}`)
	r.admin.Create("open", neutron+"fwaas/firewall_policies", `{"firewall_policy": {"name": "open", "shared": true, "firewall_rules": ["$allow"]}}`)
	r.find("interface", neutron+"ports?device_id=$edge&fixed_ips=subnet_id=$blue4")
	r.alice.Create("firewall", neutron+"fwaas/firewall_groups", `{"firewall_group": {"name": "firewall", "description": "Of blue",
		"ingress_firewall_policy_id": "$policy", "egress_firewall_policy_id": "$open", "ports": ["$interface"]}}`)
	r.admin.Create("disabledFirewall", neutron+"fwaas/firewall_groups", `{"firewall_group": {"name": "disabled", "admin_state_up": false, "shared": true}}`)
}

func (r *recorder) createLoadBalancers() {
	shop := r.alice.Create("shop", octavia+"loadbalancers", `{"loadbalancer": {"name": "shop", "description": "The shop", "tags": ["prod"],
		"vip_subnet_id": "$blue4", "vip_address": "10.0.0.80", "availability_zone": "east"}}`)
	r.IDs["vipPort"] = fmt.Sprint(shop["vip_port_id"])
	r.alice.Create("front", neutron+"floatingips", `{"floatingip": {"floating_network_id": "$public", "port_id": "$vipPort"}}`)
	r.alice.Create("http", octavia+"listeners", `{"listener": {"name": "http", "description": "Plain", "tags": ["prod"], "loadbalancer_id": "$shop",
		"protocol": "TCP", "protocol_port": 80, "connection_limit": 5000, "allowed_cidrs": ["10.0.0.0/8", "203.0.113.0/24"]}}`)
	r.alice.Create("webPool", octavia+"pools", `{"pool": {"name": "web", "description": "Sticky", "tags": ["prod"], "listener_id": "$http",
		"protocol": "TCP", "lb_algorithm": "LEAST_CONNECTIONS",
		"session_persistence": {"type": "SOURCE_IP", "persistence_timeout": 90, "persistence_granularity": "255.255.255.0"}}}`)
	r.alice.Create("healthy", octavia+"pools/$webPool/members", `{"member": {"name": "healthy", "tags": ["prod"], "address": "10.0.0.12", "protocol_port": 8080,
		"subnet_id": "$blue4", "weight": 7}}`)
	r.alice.Create("failing", octavia+"pools/$webPool/members", `{"member": {"name": "failing", "address": "10.0.0.11", "protocol_port": 8080,
		"backup": true, "monitor_address": "10.0.0.111", "monitor_port": 8089}}`)
	r.alice.Create("relayed", octavia+"pools/$webPool/members", `{"member": {"name": "relayed", "address": "10.0.0.150", "protocol_port": 8080, "admin_state_up": false}}`)
	r.alice.Create("tcpMonitor", octavia+"healthmonitors", `{"healthmonitor": {"name": "tcp", "tags": ["prod"], "pool_id": "$webPool", "type": "TCP",
		"delay": 2, "timeout": 1, "max_retries": 1, "max_retries_down": 1}}`)

	r.alice.Create("sparePool", octavia+"pools", `{"pool": {"name": "spare", "loadbalancer_id": "$shop", "protocol": "HTTP", "lb_algorithm": "ROUND_ROBIN", "admin_state_up": false}}`)
	r.alice.Create("httpMonitor", octavia+"healthmonitors", `{"healthmonitor": {"name": "http", "pool_id": "$sparePool", "type": "HTTP", "delay": 30, "timeout": 5,
		"max_retries": 4, "http_method": "HEAD", "http_version": 1.1, "url_path": "/health?deep=1", "expected_codes": "200-204", "domain_name": "shop.example.org"}}`)

	r.alice.Create("ownPort", neutron+"ports", `{"port": {"name": "own VIP", "network_id": "$blue", "fixed_ips": [{"ip_address": "fd00:a::80"}]}}`)
	r.alice.Create("dns", octavia+"loadbalancers", `{"loadbalancer": {"name": "dns", "vip_port_id": "$ownPort", "listeners": [{"protocol": "UDP", "protocol_port": 53,
		"default_pool": {"protocol": "UDP", "lb_algorithm": "SOURCE_IP_PORT", "members": [{"address": "fd00:a::11", "protocol_port": 5353}]}}]}}`)
	r.admin.Create("disabledBalancer", octavia+"loadbalancers", `{"loadbalancer": {"name": "disabled", "vip_subnet_id": "$public4", "admin_state_up": false}}`)
}

// sendTraffic waits for all that only hosts can report: statuses, members' health and statistics.
func (r *recorder) sendTraffic() {
	r.lab.Node("web2").Serve(r.t, 8080)
	for _, want := range [][3]string{
		{neutron + "routers/$edge", "status", "ACTIVE"},
		{neutron + "floatingips/$floating", "status", "ACTIVE"},
		{neutron + "fwaas/firewall_groups/$firewall", "status", "ACTIVE"},
		{octavia + "loadbalancers/$shop", "provisioning_status", "ACTIVE"},
		{octavia + "loadbalancers/$dns", "provisioning_status", "ACTIVE"},
		{octavia + "pools/$webPool/members/$healthy", "operating_status", "ONLINE"},
		{octavia + "pools/$webPool/members/$failing", "operating_status", "ERROR"},
	} {
		r.await(want[0], want[1], func(got string) bool { return got == want[2] })
	}
	r.lab.Node("client").Reach(r.t, lab.TCP(netip.MustParseAddr("10.0.0.80"), 80))
	r.await(octavia+"listeners/$http/stats", "bytes_out", func(got string) bool { return got != "0" })
}

func (r *recorder) await(path, attribute string, wanted func(string) bool) {
	lab.Eventually(r.t, attribute+" of "+path, func() error {
		if got := fmt.Sprint(r.admin.Object(get, path, "")[attribute]); !wanted(got) {
			return fmt.Errorf("it is %s", got)
		}
		return nil
	})
}
