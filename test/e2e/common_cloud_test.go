//go:build root

package e2e

import (
	"net/netip"

	"neutrino/test/lab"
)

var withoutPortSecurity = lab.Fields{"port_security_enabled": false}

func addressPairs(addresses ...netip.Addr) lab.Fields {
	var pairs []lab.Fields
	for _, address := range addresses {
		pairs = append(pairs, lab.Fields{"ip_address": address})
	}
	return lab.Fields{"allowed_address_pairs": pairs}
}

// firewallPolicy creates each rule in both families, in order.
func firewallPolicy(cloud *lab.Cloud, rules ...lab.Fields) string {
	var ids []string
	for _, rule := range rules {
		for _, rule["ip_version"] = range []int{4, 6} {
			ids = append(ids, cloud.Create("fwaas/firewall_rules", rule).ID())
		}
	}
	return cloud.Create("fwaas/firewall_policies", lab.Fields{"firewall_rules": ids}).ID()
}
