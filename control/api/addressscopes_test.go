package api_test

import "testing"

func TestAddressScopes(t *testing.T) {
	c := newCloud(t)
	c.expect(200, "alice", "GET extensions/address-scope", "")
	c.refused(400, "HTTPBadRequest", "alice", "POST address-scopes", `{'address_scope':{'name':'x'}}`)
	c.refused(400, "HTTPBadRequest", "alice", "POST address-scopes", `{'address_scope':{'ip_version':5}}`)
	c.refused(403, "PolicyNotAuthorized", "alice", "POST address-scopes", `{'address_scope':{'ip_version':4,'shared':true}}`)
	c.make("scope", "alice", "address-scopes", `'name':'x','ip_version':4`, "shared", "false", "ip_version", "4", "tenant_id", "alpha")
	c.refused(400, "HTTPBadRequest", "alice", "PUT address-scopes/$scope", `{'address_scope':{'ip_version':6}}`)
	c.refused(404, "AddressScopeNotFound", "bob", "GET address-scopes/$scope", "")
	c.expect(200, "admin", "PUT address-scopes/$scope", `{'address_scope':{'shared':true}}`)
	c.expect(200, "bob", "GET address-scopes?shared=true&ip_version=4", "", "address_scopes.*.id", "[$scope]")
	c.refused(400, "AddressScopeUpdateError", "admin", "PUT address-scopes/$scope", `{'address_scope':{'shared':false}}`)

	c.make("pool", "alice", "subnetpools", `'prefixes':['10.8.0.0/16'],'address_scope_id':'$scope'`, "address_scope_id", "$scope")
	c.make("loose", "alice", "subnetpools", `'prefixes':['10.8.0.0/16']`, "address_scope_id", "<nil>")
	c.expect(200, "alice", "GET subnetpools?address_scope_id=$scope", "", "subnetpools.*.id", "[$pool]")
	c.refused(409, "AddressScopeInUse", "alice", "DELETE address-scopes/$scope", "")
	c.expect(200, "alice", "PUT subnetpools/$pool", `{'subnetpool':{'address_scope_id':null}}`, "subnetpool.address_scope_id", "<nil>")
	c.expect(204, "alice", "DELETE address-scopes/$scope", "")
	c.refused(404, "AddressScopeNotFound", "admin", "PUT subnetpools/$pool", `{'subnetpool':{'address_scope_id':'$scope'}}`)
}

func TestThePoolsOfAScopeDoNotOverlap(t *testing.T) {
	const conflict, inScope = "AddressScopePrefixConflict", `'address_scope_id':'$scope'`
	c := newCloud(t)
	c.make("scope", "alice", "address-scopes", `'ip_version':4`)
	c.make("first", "alice", "subnetpools", inScope+`,'prefixes':['10.1.0.0/16','10.8.0.0/16']`)
	c.make("second", "alice", "subnetpools", inScope+`,'prefixes':['10.2.0.0/16']`)
	c.make("loose", "alice", "subnetpools", `'prefixes':['10.0.0.0/8']`)
	c.refused(400, "IllegalSubnetPoolIpVersionAssociationToAddressScope", "alice", "POST subnetpools", wrap("subnetpools", inScope+`,'prefixes':['fd00::/48']`))
	c.refused(409, conflict, "alice", "POST subnetpools", wrap("subnetpools", inScope+`,'prefixes':['10.0.0.0/24','10.8.9.0/24']`))
	c.refused(409, conflict, "admin", "PUT subnetpools/$loose", wrap("subnetpools", inScope))
	c.refused(409, conflict, "alice", "PUT subnetpools/$second", wrap("subnetpools", `'prefixes':['10.0.0.0/14']`))
	c.refused(409, conflict, "alice", "PUT subnetpools/$second/add_prefixes", `{'prefixes':['10.8.0.0/24']}`)
	twin := `{` + inScope + `,'prefixes':['10.9.0.0/16']}`
	c.refused(409, conflict, "alice", "POST subnetpools", `{'subnetpools':[`+twin+`,`+twin+`]}`)
	c.expect(200, "alice", "PUT subnetpools/$second/add_prefixes", `{'prefixes':['10.3.0.0/16']}`, "prefixes", "[10.2.0.0/15]")
}

func TestANetworkHasOneScopeForEachIPVersion(t *testing.T) {
	const mixed, on = "NetworkAddressScopeAffinityError", `'network_id':'$net','ip_version':4,`
	c := newCloud(t)
	c.make("scope", "alice", "address-scopes", `'ip_version':4`)
	c.make("other", "alice", "address-scopes", `'ip_version':4`)
	c.make("a", "alice", "subnetpools", `'address_scope_id':'$scope','prefixes':['10.1.0.0/16'],'default_prefixlen':24`)
	c.make("b", "alice", "subnetpools", `'address_scope_id':'$other','prefixes':['10.2.0.0/16'],'default_prefixlen':24`)
	c.make("net", "alice", "networks", ``, "ipv4_address_scope", "<nil>", "ipv6_address_scope", "<nil>")
	c.refused(400, mixed, "alice", "POST subnets", `{'subnets':[{`+on+`'cidr':'10.9.0.0/24'},{`+on+`'subnetpool_id':'$a'}]}`)
	c.make("first", "alice", "subnets", on+`'subnetpool_id':'$a'`)
	c.make("six", "alice", "subnets", `'network_id':'$net','ip_version':6,'cidr':'fd00::/64'`)
	c.expect(200, "alice", "GET networks?ipv4_address_scope=$scope", "", "networks.*.id", "[$net]", "networks.0.ipv6_address_scope", "<nil>")
	c.refused(400, mixed, "alice", "POST subnets", wrap("subnets", on+`'cidr':'10.1.9.0/24'`))
	c.refused(400, mixed, "alice", "POST subnets", wrap("subnets", on+`'subnetpool_id':'$b'`))

	c.expect(200, "alice", "PUT subnetpools/$a", `{'subnetpool':{'address_scope_id':'$other'}}`)
	c.expect(200, "alice", "GET networks/$net", "", "network.ipv4_address_scope", "$other")
	c.make("second", "alice", "subnets", on+`'subnetpool_id':'$b'`)
	c.refused(400, mixed, "alice", "PUT subnetpools/$a", `{'subnetpool':{'address_scope_id':null}}`)
	c.expect(204, "alice", "DELETE subnets/$first", "")
	c.expect(204, "alice", "DELETE subnets/$second", "")
	c.expect(200, "alice", "GET networks/$net", "", "network.ipv4_address_scope", "<nil>")
}

// keptFromScope checks that alice can neither fill $scope nor change what her $pool, which is in it, offers.
func (c *cloud) keptFromScope() {
	c.Helper()
	c.make("own", "alice", "address-scopes", `'ip_version':4`)
	c.make("loose", "alice", "subnetpools", `'prefixes':['192.0.2.0/24']`)
	for _, a := range [][2]string{
		{"POST subnetpools", `{'subnetpool':{'address_scope_id':'$scope','prefixes':['192.0.2.0/24']}}`},
		{"POST subnetpools", `{'subnetpools':[{'prefixes':['10.0.0.0/8']},{'address_scope_id':'$scope','prefixes':['192.0.2.0/24']}]}`},
		{"PUT subnetpools/$loose", `{'subnetpool':{'address_scope_id':'$scope'}}`},
		{"PUT subnetpools/$pool", `{'subnetpool':{'address_scope_id':null}}`},
		{"PUT subnetpools/$pool", `{'subnetpool':{'address_scope_id':'$own'}}`},
		{"PUT subnetpools/$pool", `{'subnetpool':{'prefixes':['198.51.100.0/23']}}`},
		{"PUT subnetpools/$pool", `{'subnetpool':{'max_prefixlen':32}}`},
		{"PUT subnetpools/$pool/add_prefixes", `{'prefixes':['192.0.2.0/24']}`},
	} {
		c.refused(403, "PolicyNotAuthorized", "alice", a[0], a[1])
	}
	c.expect(200, "alice", "PUT subnetpools/$pool", `{'subnetpool':{'name':'x','address_scope_id':'$scope','prefixes':['198.51.100.0/24']}}`)
	c.make("net", "alice", "networks", ``)
	const from = `'network_id':'$net','ip_version':4,'subnetpool_id':'$pool'`
	c.refused(409, "SubnetAllocationError", "alice", "POST subnets", wrap("subnets", from+`,'cidr':'192.0.2.0/28'`))
	c.refused(409, "SubnetAllocationError", "alice", "POST subnets", wrap("subnets", from+`,'cidr':'198.51.100.0/23'`))
	c.make("sub", "alice", "subnets", from)
}

const grantedPool = `'address_scope_id':'$scope','prefixes':['198.51.100.0/24'],'default_prefixlen':28,'max_prefixlen':28`

func TestOnlyItsOwnerFillsAScope(t *testing.T) {
	c := newCloud(t)
	c.make("scope", "admin", "address-scopes", `'ip_version':4,'shared':true`)
	c.make("pool", "admin", "subnetpools", grantedPool+`,'project_id':'alpha'`)
	c.keptFromScope()
}

func TestOnlyAnAdminFillsTheScopeOfAnExternalNetwork(t *testing.T) {
	c := newCloud(t)
	c.make("scope", "alice", "address-scopes", `'ip_version':4`)
	c.make("pool", "alice", "subnetpools", grantedPool)
	c.make("public", "admin", "networks", `'router:external':true,'project_id':'alpha'`)
	const public = `'network_id':'$public','ip_version':4,'subnetpool_id':'$pool'`
	c.refused(403, "PolicyNotAuthorized", "alice", "POST subnets", wrap("subnets", public))

	c.expect(200, "alice", "PUT subnetpools/$pool", `{'subnetpool':{'address_scope_id':null}}`)
	c.make("publicsub", "alice", "subnets", public)
	c.refused(403, "PolicyNotAuthorized", "alice", "PUT subnetpools/$pool", `{'subnetpool':{'address_scope_id':'$scope'}}`)
	c.expect(200, "admin", "PUT subnetpools/$pool", `{'subnetpool':{'address_scope_id':'$scope'}}`)
	c.keptFromScope()
	c.expect(200, "admin", "PUT subnetpools/$pool/add_prefixes", `{'prefixes':['192.0.2.0/24']}`)
}
