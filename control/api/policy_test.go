package api_test

import (
	"fmt"
	"strings"
	"testing"

	"neutrino/control/core"
	"neutrino/control/model"
)

func TestDefaultSecurityGroup(t *testing.T) {
	c := routed(t)
	c.ids["default"] = c.expect(200, "reader", "GET security-groups", "", "security_groups.*.name", "[default]").get("security_groups.0.id")
	c.expect(200, "alice", "GET security-group-rules?remote_group_id=$default", "", "security_group_rules.*.direction", "[ingress ingress]")
	c.refused(409, "SecurityGroupCannotRemoveDefault", "alice", "DELETE security-groups/$default", "")
	c.refused(409, "SecurityGroupDefaultAlreadyExists", "alice", "POST security-groups", `{'security_group':{'name':'default'}}`)
	c.make("p", "alice", "ports", `'network_id':'$net'`, "security_groups", "[$default]")
	c.make("q", "alice", "ports", `'network_id':'$net','security_groups':[]`, "security_groups", "[]")
	c.refused(409, "SecurityGroupInUse", "admin", "DELETE security-groups/$default", "")
}

func TestSecurityGroupRules(t *testing.T) {
	const path, ingress = "security-group-rules", `'security_group_id':'$g','direction':'ingress',`
	c := newCloud(t)
	c.make("g", "alice", "security-groups", ``, "security_group_rules.*.direction", "[egress egress]")
	for attributes, want := range map[string]string{
		`'protocol':'TCP','port_range_min':'22','port_range_max':23`: "6 22-23",
		`'protocol':112`:                                          "112 <nil>",
		`'protocol':'icmp','port_range_min':0`:                    "1 0-255",
		`'protocol':'icmp','port_range_min':3,'port_range_max':4`: "1 772",
		`'protocol':'icmp','ethertype':'ipv6'`:                    "58 <nil>",
	} {
		c.make("r", "alice", path, ingress+attributes)
		c.write(func(tx *core.Tx) error {
			rule, err := core.SecurityGroupRules.Get(tx.Tx, c.ids["r"])
			if err == nil && fmt.Sprint(rule.Model().Protocol, rule.Model().Ports) != want {
				t.Errorf("%s means %+v, want %s", attributes, rule.Model(), want)
			}
			return err
		})
	}
	c.refused(409, "SecurityGroupRuleExists", "alice", "POST "+path, wrap(path, ingress+`'protocol':'vrrp','remote_ip_prefix':'0.0.0.0/0'`))
	for _, attributes := range []string{
		`'protocol':'junk'`, `'protocol':256`, `'port_range_min':1,'port_range_max':1`, `'protocol':'tcp','port_range_min':2,'port_range_max':1`,
		`'protocol':'tcp','port_range_min':2`, `'protocol':'gre','port_range_min':1,'port_range_max':1`, `'protocol':'icmp','port_range_max':1`,
		`'remote_ip_prefix':'::/0'`, `'remote_ip_prefix':'10.0.0.0/8','remote_group_id':'$g'`, `'protocol':'ipv6-icmp'`,
	} {
		c.expect(400, "alice", "POST "+path, wrap(path, ingress+attributes))
	}

	c.make("remote", "alice", "security-groups", ``)
	c.make("r", "alice", path, ingress+`'remote_group_id':'$remote'`)
	c.expect(204, "alice", "DELETE security-groups/$remote", "")
	c.expect(404, "alice", "GET "+path+"/$r", "")
}

func TestTheDataplanesLimitsAreKept(t *testing.T) {
	c := routed(t)
	groups := c.expect(201, "alice", "POST security-groups", `{'security_groups':[{}`+strings.Repeat(",{}", model.MaxGroupsPerPort)+`]}`)
	ids := strings.Fields(strings.Trim(groups.get("security_groups.*.id"), "[]"))
	c.refused(400, "HTTPBadRequest", "alice", "POST ports", wrap("ports", `'network_id':'$net','security_groups':['`+strings.Join(ids, "','")+`']`))

	rules := func(first, count int) string {
		var list []string
		for port := first; port < first+count; port++ {
			list = append(list, fmt.Sprintf(`{'security_group_id':'%s','direction':'ingress','protocol':'tcp','port_range_min':%d,'port_range_max':%[2]d}`, ids[0], port))
		}
		return `{'security_group_rules':[` + strings.Join(list, ",") + `]}`
	}
	c.expect(201, "alice", "POST security-group-rules", rules(1, 1000))
	c.expect(201, "alice", "POST security-group-rules", rules(1001, model.MaxRulesPerSet-1000))
	c.refused(409, "OverQuota", "alice", "POST security-group-rules", rules(2000, 1))
}

const (
	firewallRules    = "fwaas/firewall_rules"
	firewallPolicies = "fwaas/firewall_policies"
	firewallGroups   = "fwaas/firewall_groups"
)

func TestFirewallPolicies(t *testing.T) {
	const insert = "PUT " + firewallPolicies + "/$policy/insert_rule"
	c := newCloud(t)
	for _, name := range []string{"a", "b", "c", "d"} {
		c.make(name, "alice", firewallRules, `'protocol':'tcp','destination_port':80`, "action", "deny", "destination_port", "80", "source_port", "<nil>")
	}
	for _, attributes := range []string{`'source_port':'80'`, `'protocol':'tcp','source_port':'9:8'`, `'source_ip_address':'::1'`, `'action':'log'`} {
		c.expect(400, "alice", "POST "+firewallRules, wrap(firewallRules, attributes))
	}
	c.make("policy", "alice", firewallPolicies, `'firewall_rules':['$a'],'audited':true`, "audited", "true")
	c.expect(200, "alice", insert, `{'firewall_rule_id':'$b','insert_before':'','insert_after':''}`, "firewall_rules", "[$b $a]", "audited", "false")
	c.expect(200, "alice", insert, `{'firewall_rule_id':'$c','insert_after':'$a'}`, "firewall_rules", "[$b $a $c]")
	c.expect(200, "alice", insert, `{'firewall_rule_id':'$d','insert_before':'$a','insert_after':'$c'}`, "firewall_rules", "[$b $d $a $c]")
	c.refused(409, "FirewallRuleAlreadyAssociated", "alice", insert, `{'firewall_rule_id':'$a'}`)
	c.refused(409, "FirewallRuleInUse", "alice", "DELETE "+firewallRules+"/$a", "")
	c.refused(409, "FirewallRuleSharingConflict", "admin", "PUT "+firewallPolicies+"/$policy", `{'firewall_policy':{'shared':true}}`)
	c.expect(200, "alice", "PUT "+firewallPolicies+"/$policy/remove_rule", `{'firewall_rule_id':'$a'}`, "firewall_rules", "[$b $d $c]")
	c.expect(200, "alice", "GET "+firewallRules+"/$b", "", "firewall_rule.firewall_policy_id", "[$policy]")
}

func TestAFirewallGroupEarnsItsStatus(t *testing.T) {
	c := routed(t)
	c.make("on", "alice", firewallRules, `'action':'allow','source_ip_address':'10.0.0.9'`)
	c.make("off", "alice", firewallRules, `'enabled':false`)
	c.make("policy", "alice", firewallPolicies, `'firewall_rules':['$off','$on']`)
	c.make("p", "alice", "ports", `'network_id':'$net'`)
	c.refused(409, "FirewallGroupPortInvalid", "alice", "POST "+firewallGroups, wrap(firewallGroups, `'ports':['$p']`))
	c.make("g", "alice", firewallGroups, `'ports':['$interface'],'egress_firewall_policy_id':'$policy'`, "status", "PENDING_CREATE")
	c.refused(409, "FirewallGroupPortInUse", "alice", "POST "+firewallGroups, wrap(firewallGroups, `'ports':['$interface']`))
	c.refused(409, "FirewallPolicyInUse", "alice", "DELETE "+firewallPolicies+"/$policy", "")

	report := func(revision int64, failed bool, want string) {
		t.Helper()
		c.write(func(tx *core.Tx) error { return core.ReportFirewall(tx, c.ids["router"], c.ids["g"], revision, failed) })
		c.expect(200, "alice", "GET "+firewallGroups+"/$g", "", "firewall_group.status", want)
	}
	report(1, false, "ACTIVE")
	c.expect(200, "alice", "PUT "+firewallRules+"/$on", `{'firewall_rule':{'action':'reject'}}`)
	report(1, false, "PENDING_UPDATE")
	report(2, true, "ERROR")
	report(2, false, "ACTIVE")
	report(2, true, "ERROR")
	report(2, false, "ACTIVE")
	c.write(func(tx *core.Tx) error {
		routers, err := core.ViewRouters(tx, []string{c.ids["router"]})
		if g := routers[0].Firewalls[0]; len(g.EgressRules) != 1 || g.EgressRules[0].Action != model.FirewallReject || g.EgressRules[0].Source.String() != "10.0.0.9/32" {
			t.Errorf("in force: %+v", g)
		}
		return err
	})
	c.refused(409, "FirewallGroupInUse", "alice", "DELETE "+firewallGroups+"/$g", "")
	c.expect(200, "alice", "PUT routers/$router/remove_router_interface", `{'subnet_id':'$sub'}`)
	c.expect(200, "alice", "GET "+firewallGroups+"/$g", "", "firewall_group.status", "INACTIVE", "firewall_group.ports", "[]")
}
