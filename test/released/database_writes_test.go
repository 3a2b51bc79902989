package released

import (
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"testing"

	"neutrino/control/model"
	"neutrino/control/rpc"
	"neutrino/control/rpc/rpctest"
	"neutrino/test/lab"
)

// checkRefusals asks for what the release has given away, and deletes what its objects use.
func (u *upgraded) checkRefusals(t *testing.T) {
	for _, taken := range [][2]string{
		{Neutron + "ports", `{"port": {"network_id": "$blue", "fixed_ips": [{"ip_address": "10.0.0.11"}]}}`},
		{Neutron + "ports", `{"port": {"network_id": "$blue", "fixed_ips": [{"ip_address": "fd00:a::11"}]}}`},
		{Neutron + "ports", `{"port": {"network_id": "$blue", "mac_address": "fa:16:3e:00:00:01"}}`},
		{Neutron + "networks", `{"network": {"provider:network_type": "` + TunnelType + `", "provider:segmentation_id": 7000}}`},
		{Neutron + "networks", `{"network": {"provider:network_type": "vlan", "provider:physical_network": "public", "provider:segmentation_id": 300}}`},
		{Neutron + "networks", `{"network": {"provider:network_type": "flat", "provider:physical_network": "public"}}`},
		{Neutron + "floatingips", `{"floatingip": {"floating_network_id": "$public", "floating_ip_address": "203.0.113.201"}}`},
		{Neutron + "security-group-rules", `{"security_group_rule": {"security_group_id": "$servers", "direction": "egress", "protocol": "112", "remote_ip_prefix": "224.0.0.18/32"}}`},
		{Neutron + "routers", `{"router": {"name": "over the quota", "project_id": "$web"}}`},
		{Octavia + "listeners", `{"listener": {"loadbalancer_id": "$shop", "protocol": "TCP", "protocol_port": 80}}`},
		{Identity + "users", `{"user": {"name": "Alice"}}`},
	} {
		if status := u.admin.Status(http.MethodPost, taken[0], taken[1]); status != http.StatusConflict {
			t.Errorf("creating %s got status %d, not a conflict", taken[1], status)
		}
	}
	for _, used := range []string{"networks/$blue", "subnets/$green6", "security-groups/$servers", "routers/$edge", "fwaas/firewall_rules/$deny", "fwaas/firewall_policies/$policy"} {
		if status := u.admin.Status(http.MethodDelete, Neutron+used, ""); status != http.StatusConflict {
			t.Errorf("deleting %s got status %d, not a conflict", used, status)
		}
	}
}

// checkAllocations makes new objects, which must get nothing that the release ever handed out.
func (u *upgraded) checkAllocations(t *testing.T) {
	alice := u.admin.LogIn("alice", Password, "web")
	alice.Create("newNetwork", Neutron+"networks", `{"network": {}}`)
	subnet := alice.Create("newSubnet", Neutron+"subnets", `{"subnet": {"network_id": "$newNetwork", "ip_version": 4, "subnetpool_id": "$pool4"}}`)
	floating := alice.Create("newFloating", Neutron+"floatingips", `{"floatingip": {"floating_network_id": "$public"}}`)
	u.admin.Create("newPort", Neutron+"ports", `{"port": {"network_id": "$blue", "project_id": "$web", "binding:host_id": "`+Host+`"}}`)
	networks, err := rpc.GetNetworksDetailsList.Do(t.Context(), u.agent, rpc.IDs{IDs: []string{u.IDs["newNetwork"]}})
	lab.Must(t, err)
	_, err = rpc.LendSNATBlocks.Do(t.Context(), u.agent, rpc.SNATRequest{RouterID: u.IDs["edge"], PortID: u.IDs["newPort"], Blocks: 3})
	lab.Must(t, err)
	ports, err := rpc.GetDevicesDetailsList.Do(t.Context(), u.agent, rpc.IDs{IDs: []string{u.IDs["newPort"]}})
	lab.Must(t, err)
	joined, err := rpc.TunnelSync.Do(t.Context(), rpctest.Caller(u.server.Mux, u.server.Origin, "h4"), rpc.Endpoint{TunnelIP: netip.MustParseAddr("10.99.0.14"), UnderlayMTU: 1500})
	lab.Must(t, err)
	network, port := networks[0], ports[0]
	host := joined.Tunnels[slices.IndexFunc(joined.Tunnels, func(host model.Host) bool { return host.Name == "h4" })]

	fresh := func(field string, value any, within ...any) {
		t.Helper()
		if used := valuesOf(field, within); len(used) == 0 || slices.Contains(used, fmt.Sprint(value)) {
			t.Errorf("a new object got the %s %v, and the release had handed out %v", field, value, used)
		}
	}
	listed := func(collection string) any { return decode[any](t, u.Answers[Neutron+collection]) }
	fresh("number", port.Number, u.journal...)
	fresh("vni", network.VNI, u.journal...)
	fresh("number", host.Number, u.fetched["hosts"])
	fresh("mac_address", host.MAC, u.fetched["hosts"])
	fresh("ip_address", floating["floating_ip_address"], listed("ports"))
	for _, fixed := range port.FixedIPs {
		fresh("ip_address", fixed.Address, listed("ports"), u.journal)
	}
	if len(port.SNAT) != 1 || len(port.SNAT[0].Blocks) != 3 {
		t.Fatalf("the new port has the SNAT leases %v, want one of three blocks", port.SNAT)
	}
	for _, block := range port.SNAT[0].Blocks {
		fresh("blocks", block, u.fetched["ports"])
	}
	for _, cidr := range valuesOf("cidr", listed("subnets")) {
		if netip.MustParsePrefix(cidr).Overlaps(netip.MustParsePrefix(subnet["cidr"].(string))) {
			t.Errorf("the pool gave a new subnet %v, which overlaps %s", subnet["cidr"], cidr)
		}
	}
}

// valuesOf returns every value that a field has at any depth of decoded JSON. A list counts as its items.
func valuesOf(field string, tree any) (values []string) {
	switch tree := tree.(type) {
	case []any:
		for _, item := range tree {
			values = append(values, valuesOf(field, item)...)
		}
	case map[string]any:
		for key, value := range tree {
			items, isList := value.([]any)
			if key != field {
				values, items = append(values, valuesOf(field, value)...), nil
			} else if !isList {
				items = []any{value}
			}
			for _, item := range items {
				values = append(values, fmt.Sprint(item))
			}
		}
	}
	return values
}
