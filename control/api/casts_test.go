package api_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

// expectCasts compares the last write's casts, each written "verb id@scope" with
// objects' names for their ids.
func (c *cloud) expectCasts(want ...string) {
	c.Helper()
	names := []string{"object.", "", "host.", ""}
	for name, id := range c.ids {
		names = append(names, id, name)
	}
	var got []string
	for _, cast := range c.casts {
		got = append(got, strings.NewReplacer(names...).Replace(fmt.Sprintf("%s %s@%s", cast.Verb, cast.ID, cast.Scope)))
	}
	slices.Sort(got)
	if slices.Sort(want); !slices.Equal(got, want) {
		c.Errorf("cast %q\nwant %q", got, want)
	}
	c.casts = nil
}

func TestEachWriteIsCastInEveryScopeThatItConcerns(t *testing.T) {
	c := routed(t)
	c.expectCasts("network_update net@net", "routers_updated router@router")
	c.make("red", "alice", "security-groups", ``)
	c.make("blue", "alice", "security-groups", ``)
	c.make("rule", "alice", "security-group-rules", `'security_group_id':'$red','direction':'ingress','remote_group_id':'$blue'`)
	c.expectCasts("security_groups_rule_updated red@red")

	c.make("p", "admin", "ports", `'project_id':'alpha','network_id':'$net','binding:host_id':'h1','security_groups':['$blue']`)
	c.expectCasts("port_update p@p", "port_update p@net", "port_update p@h1", "security_groups_member_updated p@blue")
	c.expect(200, "admin", "PUT ports/$p", `{'port':{'binding:host_id':'h2','security_groups':['$red']}}`)
	c.expectCasts("port_update p@p", "port_update p@net", "port_update p@h1", "port_update p@h2",
		"security_groups_member_updated p@blue", "security_groups_member_updated p@red")
	c.expect(204, "alice", "DELETE security-groups/$blue", "")
	c.expectCasts("security_groups_rule_updated blue@blue", "security_groups_rule_updated red@red")

	c.make("q", "alice", "ports", `'network_id':'$net','security_groups':[]`)
	c.make("f", "alice", "floatingips", `'floating_network_id':'$public','port_id':'$q'`)
	c.expectCasts("port_update q@q", "port_update q@net")
	c.expect(200, "alice", "PUT floatingips/$f", `{'floatingip':{'port_id':'$p'}}`)
	ofP := []string{"port_update p@p", "port_update p@net", "port_update p@h2", "security_groups_member_updated p@red"}
	c.expectCasts(append(ofP, "port_update q@q", "port_update q@net", "address_released router@router")...)
	c.expect(204, "alice", "DELETE ports/$p", "")
	c.expectCasts(append(ofP, "address_released router@router", "address_released router@h2")...)
	c.expect(204, "alice", "DELETE ports/$q", "")

	c.make("deny", "alice", firewallRules, ``)
	c.make("policy", "alice", firewallPolicies, `'firewall_rules':['$deny']`)
	c.make("firewall", "alice", firewallGroups, `'ports':['$interface'],'ingress_firewall_policy_id':'$policy'`)
	c.expectCasts("routers_updated router@router")
	c.expect(200, "alice", "PUT "+firewallRules+"/$deny", `{'firewall_rule':{'enabled':false}}`)
	c.expectCasts("routers_updated router@router")

	c.expect(200, "alice", "PUT subnets/$sub", `{'subnet':{'enable_dhcp':false}}`)
	c.expectCasts("network_update net@net")
	c.expect(200, "alice", "PUT routers/$router/remove_router_interface", `{'subnet_id':'$sub'}`)
	c.expectCasts("network_update net@net", "routers_updated router@router")
	c.expect(204, "alice", "DELETE routers/$router", "")
	c.expectCasts("routers_updated router@router", "router_deleted router@router", "address_released router@router")
	c.expect(204, "alice", "DELETE networks/$net", "")
	c.expectCasts("network_update net@net", "network_delete net@net")
}
