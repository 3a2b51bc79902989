package api_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"neutrino/control/core"
	"neutrino/control/engine"
	"neutrino/control/store"
)

// viewOf returns an object as hosts fetch it.
func viewOf[View any](c *cloud, view func(*core.Tx, []string) ([]View, error), name string) (object View) {
	c.Helper()
	err := c.core.Read(c.Context(), engine.System, func(tx *core.Tx) error {
		views, err := view(tx, []string{c.ids[name]})
		if err == nil {
			object = views[0]
		}
		return err
	})
	if err != nil {
		c.Fatal(err)
	}
	return object
}

// hostsSee compares values, printed in a row, with a text that may name objects.
func (c *cloud) hostsSee(want string, values ...any) {
	c.Helper()
	if got := strings.TrimSpace(fmt.Sprintln(values...)); got != c.expand(want) {
		c.Errorf("hosts see %s, want %s", got, c.expand(want))
	}
}

func (c *cloud) put(who, path, name, attributes string, pairs ...string) {
	c.Helper()
	for i := 0; i < len(pairs); i += 2 {
		pairs[i] = specAt(path).BodyKey + "." + pairs[i]
	}
	c.expect(200, who, "PUT "+path+"/$"+name, wrap(path, attributes), pairs...)
}

func TestAddressGroups(t *testing.T) {
	c := newCloud(t)
	c.make("office", "alice", "address-groups", `'addresses':['2001:db8::f00/64','192.0.2.9/24','192.0.2.0/24']`, "addresses", "[192.0.2.0/24 2001:db8::/64]")
	const add, remove = "PUT address-groups/$office/add_addresses", "PUT address-groups/$office/remove_addresses"
	c.expect(200, "alice", add, `{'addresses':['10.0.0.1']}`, "address_group.addresses", "[10.0.0.1/32 192.0.2.0/24 2001:db8::/64]")
	c.expectCasts("address_group_updated office@office")
	c.expect(200, "alice", remove, `{'addresses':['192.0.2.7/24']}`)
	c.hostsSee("[10.0.0.1/32 2001:db8::/64]", viewOf(c, core.ViewAddressGroups, "office").Addresses)
	c.refused(400, "AddressesAlreadyExist", "alice", add, `{'addresses':['10.9.0.0/16','10.0.0.1/32']}`)
	c.refused(404, "AddressesNotFound", "alice", remove, `{'addresses':['10.0.0.1/32','10.0.0.0/8']}`)
	for _, bad := range []string{`['junk']`, `[null]`, `'10.0.0.0/8'`, `null`} {
		c.refused(400, "HTTPBadRequest", "alice", add, `{'addresses':`+bad+`}`)
	}
	c.refused(400, "HTTPBadRequest", "alice", "POST address-groups", wrap("address-groups", `'addresses':['10.0.0.2']`))
	c.refused(400, "HTTPBadRequest", "alice", "PUT address-groups/$office", wrap("address-groups", `'addresses':[]`))

	c.make("web", "alice", "security-groups", ``)
	const rules, rule = "security-group-rules", `'security_group_id':'$web','direction':'ingress','remote_address_group_id':'$office'`
	c.make("rule", "alice", rules, rule, "remote_address_group_id", "$office", "remote_group_id", "<nil>")
	c.make("anyone", "alice", rules, `'security_group_id':'$web','direction':'ingress'`, "remote_address_group_id", "<nil>")
	viewed := viewOf(c, core.ViewSecurityGroups, "web").Rules[2]
	c.hostsSee("$office true", viewed.RemoteAddressGroupID, viewed.RemoteGroupID == "")
	c.refused(409, "SecurityGroupRuleExists", "alice", "POST "+rules, wrap(rules, rule))
	c.refused(400, "SecurityGroupMultipleRemoteEntites", "alice", "POST "+rules, wrap(rules, rule+`,'remote_group_id':'$web'`))
	c.refused(400, "SecurityGroupMultipleRemoteEntites", "alice", "POST "+rules, wrap(rules, rule+`,'remote_ip_prefix':'10.0.0.0/8'`))
	c.refused(409, "AddressGroupInUse", "alice", "DELETE address-groups/$office", "")

	// An earlier release knows no address groups, and must not read the rule as one without a remote.
	c.write(func(tx *core.Tx) error {
		stored, err := store.Table[map[string]json.RawMessage]{Kind: "security_group_rule"}.Get(tx, c.ids["rule"])
		if err == nil && string((*stored)["remote_group_id"]) != c.expand(`'$office'`) {
			t.Errorf("the rule is stored as %s", *stored)
		}
		return err
	})
	c.expect(204, "alice", "DELETE security-groups/$web", "")
	c.expect(204, "alice", "DELETE address-groups/$office", "")
}

func manyAddresses(first, count int) string {
	addresses := make([]string, count)
	for i := range addresses {
		addresses[i] = fmt.Sprintf("'2001:db8:1111:2222:3333:4444:5555:%x/128'", first+i)
	}
	return "'addresses':[" + strings.Join(addresses, ",") + "]"
}

func TestALargeAddressGroup(t *testing.T) {
	c := newCloud(t)
	c.make("large", "alice", "address-groups", manyAddresses(0, 10_000))
	c.make("web", "alice", "security-groups", ``)
	c.make("rule", "alice", "security-group-rules", `'security_group_id':'$web','direction':'ingress','ethertype':'IPv6','remote_address_group_id':'$large'`)
	c.expect(200, "alice", "PUT address-groups/$large/add_addresses", "{"+manyAddresses(10_000, 1)+"}")
	c.expectCasts("address_group_updated large@large")
	c.hostsSee("10001", len(viewOf(c, core.ViewAddressGroups, "large").Addresses))
	c.refused(409, "OverQuota", "alice", "PUT address-groups/$large/add_addresses", "{"+manyAddresses(20_000, 7_000)+"}")
}

func TestStatelessGroups(t *testing.T) {
	c := routed(t)
	c.make("stateless", "alice", "security-groups", `'stateful':false`, "stateful", "false")
	c.make("stateful", "alice", "security-groups", ``)
	c.hostsSee("true false", viewOf(c, core.ViewSecurityGroups, "stateless").Stateless, viewOf(c, core.ViewSecurityGroups, "stateful").Stateless)
	const both = `'security_groups':['$stateless','$stateful']`
	c.refused(409, "SecurityGroupConflict", "alice", "POST ports", wrap("ports", `'network_id':'$net',`+both))
	c.make("p", "alice", "ports", `'network_id':'$net','security_groups':['$stateless']`)
	c.refused(409, "SecurityGroupConflict", "alice", "PUT ports/$p", wrap("ports", both))
	c.refused(409, "SecurityGroupInUse", "alice", "PUT security-groups/$stateless", wrap("security-groups", `'stateful':true`))
	c.put("alice", "security-groups", "stateless", `'stateful':false,'name':'x'`)

	c.expect(400, "alice", "POST lbaas/loadbalancers", `{'loadbalancer':{'vip_port_id':'$p'}}`)
	c.ids["vip"] = c.make("lb", "alice", "lbaas/loadbalancers", `'vip_subnet_id':'$sub'`).get("loadbalancer.vip_port_id")
	c.refused(400, "HTTPBadRequest", "alice", "PUT ports/$vip", wrap("ports", `'security_groups':['$stateless']`))

	c.put("alice", "ports", "p", `'security_groups':['$stateful']`)
	c.put("alice", "security-groups", "stateless", `'stateful':true`)
	c.put("alice", "ports", "p", both)
}
