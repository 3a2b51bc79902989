package api_test

import (
	"fmt"
	"strings"
	"sync"
	"testing"

	"neutrino/control/store/storetest"
)

func TestSegmentsAndMTU(t *testing.T) {
	c := newCloud(t)
	c.make("first", "admin", "networks", ``, "provider:network_type", "vxlan", "provider:segmentation_id", "1", "mtu", "1450")
	c.expect(204, "admin", "DELETE networks/$first", "")
	c.make("second", "admin", "networks", ``, "provider:segmentation_id", "2")
	const vlan = `'provider:network_type':'vlan','provider:physical_network':'wan','provider:segmentation_id':'7'`
	const flat = `'provider:network_type':'flat','provider:physical_network':'wan'`
	c.make("vlan", "admin", "networks", `'segments':[{`+vlan+`}]`, "provider:segmentation_id", "7", "mtu", "1500", "segments", "<absent>")
	c.make("flat", "admin", "networks", flat, "provider:segmentation_id", "<nil>")
	c.refused(409, "VlanIdInUse", "admin", "POST networks", wrap("networks", vlan))
	c.refused(409, "FlatNetworkInUse", "admin", "POST networks", wrap("networks", flat))
	c.refused(409, "TunnelIdInUse", "admin", "POST networks", wrap("networks", `'provider:segmentation_id':3`)) // the VLAN's VNI
	for _, attributes := range []string{`'mtu':1451`, `'provider:network_type':'gre'`, `'provider:network_type':'flat'`, flat + `,'provider:segmentation_id':1`} {
		c.refused(400, "InvalidInput", "admin", "POST networks", wrap("networks", attributes))
	}
	c.refused(403, "PolicyNotAuthorized", "alice", "POST networks", wrap("networks", vlan))
	c.expect(204, "admin", "DELETE networks/$vlan", "")
	c.make("again", "admin", "networks", vlan+`,'router:external':true,'is_default':true`)
	c.refused(409, "DefaultExternalNetworkExists", "admin", "PUT networks/$flat", `{'network':{'router:external':true,'is_default':true}}`)
}

func TestSubnetRules(t *testing.T) {
	c := routed(t)
	const v4, v6 = `'network_id':'$net','ip_version':4,`, `'network_id':'$net','ip_version':6,`
	c.make("split", "alice", "subnets", v4+`'cidr':'10.1.0.0/24','gateway_ip':'10.1.0.9'`,
		"allocation_pools", "[map[end:10.1.0.8 start:10.1.0.1] map[end:10.1.0.254 start:10.1.0.10]]")
	c.make("six", "alice", "subnets", v6+`'cidr':'2001:DB8::/64'`,
		"gateway_ip", "2001:db8::1", "allocation_pools", "[map[end:2001:db8::ffff:ffff:ffff:ffff start:2001:db8::2]]")
	for _, attributes := range []string{
		v4 + `'cidr':'10.0.0.128/25'`, v4 + `'cidr':'2001:db8:1::/64'`, v4 + `'cidr':'224.1.0.0/24'`, v4 + `'cidr':'10.2.0.0/31'`,
		v4 + `'cidr':'10.2.0.0/24','gateway_ip':'10.2.0.255'`, v4 + `'cidr':'10.2.0.0/24','ipv6_ra_mode':'slaac'`,
		v6 + `'cidr':'2001:db8:1::/80','ipv6_ra_mode':'slaac'`, v6 + `'cidr':'2001:db8:1::/64','ipv6_ra_mode':'slaac','ipv6_address_mode':'dhcpv6-stateful'`,
	} {
		c.refused(400, "InvalidInput", "alice", "POST subnets", wrap("subnets", attributes))
	}
	pools := func(list string) string { return `{'subnet':{'allocation_pools':[` + list + `]}}` }
	c.refused(409, "GatewayConflictWithAllocationPools", "alice", "PUT subnets/$sub", pools(`{'start':'10.0.0.1','end':'10.0.0.9'}`))
	c.refused(400, "OutOfBoundsAllocationPool", "alice", "PUT subnets/$sub", pools(`{'start':'10.0.0.2','end':'10.0.1.9'}`))
	c.refused(409, "OverlappingAllocationPools", "alice", "PUT subnets/$sub", pools(`{'start':'10.0.0.9','end':'10.0.0.20'},{'start':'10.0.0.2','end':'10.0.0.9'}`))
	c.refused(409, "GatewayIpInUse", "alice", "PUT subnets/$sub", `{'subnet':{'gateway_ip':null}}`)
	c.refused(409, "NetworkMTUSubnetConflict", "alice", "PUT networks/$net", `{'network':{'mtu':1200}}`)
	c.refused(409, "SubnetInUse", "alice", "DELETE subnets/$sub", "")
	c.refused(409, "NetworkInUse", "alice", "DELETE networks/$net", "")
}

func TestAddressAllocation(t *testing.T) {
	const addresses = "fixed_ips.*.ip_address"
	c := newCloud(t)
	c.make("net", "alice", "networks", ``)
	c.make("sub", "alice", "subnets", `'network_id':'$net','ip_version':4,'cidr':'10.0.0.0/29','allocation_pools':[{'start':'10.0.0.2','end':'10.0.0.4'}]`)
	c.make("a", "alice", "ports", `'network_id':'$net','fixed_ips':[{'subnet_id':'$sub'},{'ip_address':'10.0.0.2'}]`, addresses, "[10.0.0.3 10.0.0.2]", "status", "DOWN")
	c.expect(200, "alice", "PUT ports/$a", `{'port':{'fixed_ips':[{'subnet_id':'$sub'}]}}`, "port."+addresses, "[10.0.0.3]")
	c.make("b", "alice", "ports", `'network_id':'$net'`, addresses, "[10.0.0.4]")
	c.make("c", "alice", "ports", `'network_id':'$net'`, addresses, "[10.0.0.2]")
	c.refused(409, "IpAddressGenerationFailure", "alice", "POST ports", `{'port':{'network_id':'$net'}}`)
	c.refused(400, "InvalidIpForSubnet", "alice", "POST ports", `{'port':{'network_id':'$net','fixed_ips':[{'ip_address':'10.0.0.7'}]}}`)
	c.refused(409, "IpAddressAlreadyAllocated", "alice", "PUT ports/$a", `{'port':{'fixed_ips':[{'ip_address':'10.0.0.4'}]}}`)
	c.make("bare", "alice", "ports", `'network_id':'$net','fixed_ips':[]`, addresses, "[]")
	c.make("more", "alice", "subnets", `'network_id':'$net','ip_version':4,'cidr':'10.0.1.0/24'`)
	c.make("d", "alice", "ports", `'network_id':'$net'`, addresses, "[10.0.1.2]")
	c.expect(204, "alice", "DELETE ports/$b", "")
	c.make("e", "alice", "ports", `'network_id':'$net'`, addresses, "[10.0.0.4]")
	c.expect(200, "admin", "GET network-ip-availabilities/$net", "", "network_ip_availability.used_ips", "4", "network_ip_availability.total_ips", "256")
}

func TestSLAACAddressesFollowTheMAC(t *testing.T) {
	const addresses = "port.fixed_ips.*.ip_address"
	c := routed(t)
	c.make("p", "alice", "ports", `'network_id':'$net','mac_address':'02:00:00:00:00:01'`)
	c.make("six", "alice", "subnets", `'network_id':'$net','ip_version':6,'cidr':'2001:db8::/64','ipv6_address_mode':'slaac','ipv6_ra_mode':'slaac'`)
	c.expect(200, "alice", "GET ports/$p", "", addresses, "[10.0.0.2 2001:db8::ff:fe00:1]")
	c.expect(200, "alice", "GET ports/$interface", "", addresses, "[10.0.0.1]")
	c.expect(200, "admin", "PUT ports/$p", `{'port':{'mac_address':'02:00:00:00:00:02'}}`, addresses, "[10.0.0.2 2001:db8::ff:fe00:2]")
	c.make("q", "alice", "ports", `'network_id':'$net','mac_address':'02:00:00:00:00:01'`)
	c.refused(400, "InvalidInput", "alice", "POST ports", `{'port':{'network_id':'$net','fixed_ips':[{'ip_address':'2001:db8::9'}]}}`)
	c.expect(204, "alice", "DELETE subnets/$six", "")
	c.expect(200, "alice", "GET ports/$p", "", addresses, "[10.0.0.2]")
}

func TestPortRules(t *testing.T) {
	c := routed(t)
	port := func(attributes string) string { return wrap("ports", `'network_id':'$net',`+attributes) }
	c.make("p", "alice", "ports", `'network_id':'$net','mac_address':'02:00:00:00:00:01','allowed_address_pairs':[{'ip_address':'10.9.0.1'}],
		'extra_dhcp_opts':[{'opt_name':'hostname','opt_value':'1'},{'opt_name':'wpad','opt_value':'2'}]`,
		"allowed_address_pairs", "[map[ip_address:10.9.0.1 mac_address:02:00:00:00:00:01]]")
	c.expect(200, "alice", "PUT ports/$p", `{'port':{'extra_dhcp_opts':[{'opt_name':'hostname','opt_value':null},{'opt_name':'67','opt_value':'3'}]}}`,
		"port.extra_dhcp_opts.*.opt_name", "[wpad 67]")
	for _, option := range []string{`'opt_name':'unheard-of','opt_value':'1'`, `'opt_name':'router','opt_value':'nowhere'`} {
		c.expect(400, "alice", "PUT ports/$p", `{'port':{'extra_dhcp_opts':[{`+option+`}]}}`)
	}
	c.refused(409, "MacAddressInUse", "alice", "POST ports", port(`'mac_address':'02:00:00:00:00:01'`))
	for _, attributes := range []string{
		`'mac_address':'0e:4e:55:00:00:01'`, `'mac_address':'01:00:5e:00:00:01'`, `'device_owner':'network:router_interface'`,
		`'allowed_address_pairs':[{'ip_address':'10.9.0.1','mac_address':'0e:4e:54:00:00:01'}]`, `'binding:vnic_type':'direct'`,
	} {
		c.refused(400, "HTTPBadRequest", "alice", "POST ports", port(attributes))
	}
	c.refused(409, "AddressPairAndPortSecurityRequired", "alice", "PUT ports/$p", `{'port':{'port_security_enabled':false}}`)
	c.refused(409, "PortSecurityPortHasSecurityGroup", "alice", "PUT ports/$p", `{'port':{'port_security_enabled':false,'allowed_address_pairs':null}}`)
	c.make("open", "alice", "ports", `'network_id':'$net','port_security_enabled':false`, "security_groups", "[]")
	c.refused(403, "PolicyNotAuthorized", "alice", "PUT ports/$p", `{'port':{'binding:host_id':'h1'}}`)
	c.expect(200, "admin", "PUT ports/$p", `{'port':{'binding:host_id':'h1'}}`, "port.binding:vif_type", "ovs")
	c.expect(200, "admin", "PUT ports/$p", `{'port':{'binding:host_id':null}}`, "port.binding:host_id", "", "port.binding:vif_type", "unbound")
	c.refused(409, "ServicePortInUse", "alice", "DELETE ports/$interface", "")
	c.refused(409, "ServicePortInUse", "alice", "PUT ports/$interface", `{'port':{'device_owner':''}}`)
}

func TestTenantsOfASharedNetworkCannotPoseAsOthers(t *testing.T) {
	c := routed(t)
	c.expect(200, "admin", "PUT networks/$net", `{'network':{'shared':true}}`)
	c.expect(200, "bob", "GET subnets", "", "subnets.*.id", "[$sub]")
	c.make("p", "bob", "ports", `'network_id':'$net','fixed_ips':[{'subnet_id':'$sub'}]`)
	c.expect(200, "bob", "PUT ports/$p", `{'port':{'fixed_ips':[{'ip_address':'10.0.0.2'}]}}`)
	for _, attributes := range []string{
		`'fixed_ips':[{'ip_address':'10.0.0.9'}]`, `'mac_address':'02:00:00:00:00:01'`, `'port_security_enabled':false,'security_groups':[]`,
		`'allowed_address_pairs':[{'ip_address':'10.0.0.1'}]`, `'device_owner':'network:dhcp'`,
	} {
		c.refused(403, "PolicyNotAuthorized", "bob", "POST ports", wrap("ports", `'network_id':'$net',`+attributes))
		c.refused(403, "PolicyNotAuthorized", "bob", "PUT ports/$p", wrap("ports", attributes))
	}
	for _, who := range []string{"admin", "bob"} { // What an admin has given, the tenant may send again.
		c.expect(200, who, "PUT ports/$p", wrap("ports", `'allowed_address_pairs':[{'ip_address':'10.0.0.50'}]`))
	}
	c.make("theirs", "bob", "routers", ``)
	c.refused(403, "PolicyNotAuthorized", "bob", "PUT routers/$theirs/add_router_interface", `{'subnet_id':'$sub'}`)
	c.refused(403, "PolicyNotAuthorized", "bob", "POST subnets", `{'subnet':{'network_id':'$net','ip_version':4,'cidr':'10.1.0.0/24'}}`)
	c.refused(403, "PolicyNotAuthorized", "bob", "DELETE networks/$net", "")
	c.refused(403, "PolicyNotAuthorized", "bob", "POST ports", `{'port':{'network_id':'$public'}}`)
	c.refused(409, "InvalidSharedSetting", "admin", "PUT networks/$net", `{'network':{'shared':false}}`)
}

func TestANetworkStaysExternalWhileItHasAVIP(t *testing.T) {
	c := newCloud(t)
	c.make("net", "admin", "networks", `'router:external':true`)
	c.make("sub", "admin", "subnets", `'network_id':'$net','ip_version':4,'cidr':'10.0.0.0/24'`)
	c.make("balancer", "admin", "lbaas/loadbalancers", `'vip_subnet_id':'$sub'`)
	const internal = `{'network':{'router:external':false}}`
	c.refused(409, "ExternalNetworkInUse", "admin", "PUT networks/$net", internal)
	c.expect(204, "admin", "DELETE lbaas/loadbalancers/$balancer", "")
	c.expect(200, "admin", "PUT networks/$net", internal)
}

func TestANetworksMTUFitsThePortsDevices(t *testing.T) {
	c := newCloud(t)
	c.core.Config.UnderlayMTU = 9600
	c.make("net", "alice", "networks", ``, "mtu", "9216")
	c.expect(400, "alice", "PUT networks/$net", `{'network':{'mtu':9217}}`)
}

func TestSubnetPools(t *testing.T) {
	c := newCloud(t)
	c.make("net", "alice", "networks", ``)
	c.make("pool", "admin", "subnetpools", `'prefixes':['10.0.1.0/24','10.0.0.0/24','10.0.0.0/25'],'default_prefixlen':'26','is_default':true,'default_quota':400`,
		"prefixes", "[10.0.0.0/23]", "ip_version", "4", "max_prefixlen", "32")
	const from = `'network_id':'$net','ip_version':4,'subnetpool_id':'$pool'`
	c.make("a", "alice", "subnets", from, "cidr", "10.0.0.0/26")
	c.make("b", "alice", "subnets", from+`,'prefixlen':24`, "cidr", "10.0.1.0/24")
	c.make("c", "alice", "subnets", `'network_id':'$net','ip_version':4,'use_default_subnetpool':true`, "cidr", "10.0.0.64/26", "subnetpool_id", "$pool")
	c.refused(409, "SubnetAllocationError", "alice", "POST subnets", wrap("subnets", from+`,'prefixlen':24`))
	c.refused(409, "SubnetAllocationError", "alice", "POST subnets", wrap("subnets", from+`,'cidr':'10.5.0.0/28'`))
	c.refused(409, "SubnetPoolQuotaExceeded", "alice", "POST subnets", wrap("subnets", from))
	c.make("d", "alice", "subnets", from+`,'cidr':'10.0.0.240/28'`, "cidr", "10.0.0.240/28")
	c.refused(400, "IllegalSubnetPoolPrefixUpdate", "admin", "PUT subnetpools/$pool", `{'subnetpool':{'prefixes':['10.0.0.0/24']}}`)
	c.refused(400, "SubnetPoolDeleteError", "admin", "DELETE subnetpools/$pool", "")
	c.expect(204, "alice", "DELETE networks/$net", "")
	c.expect(204, "admin", "DELETE subnetpools/$pool", "")
}

func TestClientsOfTwoServersGetDistinctAddresses(t *testing.T) {
	const clients = 64
	database := storetest.StartPostgres(t).NewDatabase(t)
	servers := []*cloud{openCloud(t, database), openCloud(t, database)}
	servers[1].ids = servers[0].ids
	servers[0].make("net", "alice", "networks", ``)
	servers[1].make("sub", "alice", "subnets", `'network_id':'$net','ip_version':4,'cidr':'10.0.0.0/24'`)
	var addresses sync.Map
	var group sync.WaitGroup
	for i := range clients {
		group.Go(func() {
			got := servers[i%2].send("alice", "POST ports", `{'port':{'network_id':'$net'}}`)
			if _, again := addresses.LoadOrStore(got.get("port.fixed_ips.0.ip_address"), true); again || got.status != 201 {
				t.Errorf("%d %s", got.status, got.text)
			}
		})
	}
	group.Wait()
	servers[0].expect(200, "alice", "GET security-groups", "", "security_groups.*.name", "[default]")
	listed := servers[1].expect(200, "alice", fmt.Sprint("GET ports?limit=", clients), "").get("ports.*.id")
	if count := len(strings.Fields(listed)); count != clients {
		t.Errorf("listed %d ports", count)
	}
}
