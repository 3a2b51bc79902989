package core

import (
	"neutrino/control/engine"
	"neutrino/control/rpc"
)

// Register lists all that the API serves: resources with their hooks, further routes, and extensions.
//
// Hooks run from left to right, inside the transaction that makes the change. Their order
// decides the order of the entries in the change log, and which refusal a client gets.
func Register() *engine.Registry {
	r := &engine.Registry{}
	AddressScopes.Register(r, addressScopeRules)
	Agents.Register(r, agentRules).After(agentChanged)
	FirewallGroups.Register(r, firewallGroupRules).Before(awaitRouters).After(limitFirewallsPerRouter, logFirewallGroup)
	FirewallPolicies.Register(r, firewallPolicyRules).After(touchFirewallGroups)
	FirewallRules.Register(r, firewallRuleRules)
	FloatingIPs.Register(r, floatingIPRules).After(guardFloatingIP, floatingIPChanged)
	Networks.Register(r, networkRules).Before(settleNetworkScopes).After(keepRoutedNetworkApart, networkChanged, keepLeasesOfNetwork, rescopeRoutersOfNetwork)
	// A port's own update is logged after its host's SNAT share, and before those of the ports that get its SNAT blocks.
	Ports.Register(r, portRules).Before(countMove).
		After(chargePublicPort, guardAddresses, leaveFirewallGroup, followPort, forwardingsFollowPort, logForeignMembers,
			lendFirstShare, portChanged, logVIPGroups, logRouterPort, keepLeasesOfPort)
	PortForwardings.Register(r, forwardingRules).After(forwardingChanged)
	Routers.Register(r, routerRules).Before(scheduleRouter, settleScopedSubnets).
		After(logRouter, tellGatewayHosts, keepSharesOfRouter, keepLeasesOfRouter, releaseScopedSubnets)
	SecurityGroups.Register(r, groupRules).After(logSecurityGroup)
	SecurityGroupRules.Register(r, groupRuleRules).After(touchSecurityGroup)
	Subnets.Register(r, subnetRules).After(keepRoutedSubnetApart, keepSubnetWithMembers, subnetChanged, keepLeasesOfSubnet, rescopeRouterOfSubnet)
	SubnetPools.Register(r, subnetPoolRules).Before(fitPoolToScope).After(networksFollowPool)

	// stampPart notes the load balancer's next revision, which partChanged then makes.
	LoadBalancers.Register(r, balancerRules).Before(scheduleBalancer).After(chargeProbePorts, balancerChanged)
	Listeners.Register(r, listenerRules).Before(stampPart).
		After(partChanged[Listener](rpc.UpdateVIP, rpc.UpdateVIP, rpc.UpdateVIP), retireCounters)
	Members.Register(r, memberRules).Before(stampPart, indexMember).
		After(partChanged[Member](rpc.CreateMember, rpc.UpdateMember, rpc.DeleteMember), memberChanged)
	HealthMonitors.Register(r, monitorRules).Before(stampPart).
		After(partChanged[HealthMonitor](rpc.CreatePoolHealthMonitor, rpc.UpdatePoolHealthMonitor, rpc.DeletePoolHealthMonitor), forgetHealth)
	Pools.Register(r, poolRules).Before(stampPart).
		After(partChanged[Pool](rpc.CreatePool, rpc.UpdatePool, rpc.DeletePool), poolChanged)

	r.ServeExtensions()
	r.ServeQuotas()
	r.Route(engine.Neutron, "GET service-providers", listServiceProviders).Lists()
	r.Route(engine.Neutron, "GET availability_zones", listZones).Lists()
	r.Route(engine.Neutron, "GET network-ip-availabilities", listIPAvailability).Lists("ip_version").ForAdmins()
	r.Route(engine.Neutron, "GET network-ip-availabilities/{id}", showIPAvailability).ForAdmins()
	r.Route(engine.Neutron, "GET drains/{host}", showDrain(nil)).ForAdmins()
	r.Route(engine.Neutron, "PUT drains/{host}", showDrain(drain)).ForAdmins()
	r.Route(engine.Neutron, "DELETE drains/{host}", showDrain(undrain)).ForAdmins()
	r.Route(engine.Neutron, "PUT hosts/{host}/free_ports", freePorts).ForAdmins()
	Agents.Action(r, "GET l3-routers", listRoutersOfAgent).Lists().ForAdmins()
	Agents.Action(r, "POST l3-routers", addRouterToAgent).ForAdmins().Answers(201)
	Agents.Action(r, "DELETE l3-routers/{router_id}", removeRouterFromAgent).ForAdmins().Answers(204)
	FirewallPolicies.Action(r, "PUT insert_rule", editFirewallPolicy(insertFirewallRule))
	FirewallPolicies.Action(r, "PUT remove_rule", editFirewallPolicy(removeFirewallRule))
	Networks.Action(r, "GET dhcp-agents", listDHCPAgents).Lists().ForAdmins()
	Ports.Action(r, "GET bindings", listBindings).Lists().ForAdmins()
	Ports.Action(r, "POST bindings", createBinding).ForAdmins().Answers(201)
	Ports.Action(r, "GET bindings/{host}", showBinding).ForAdmins()
	Ports.Action(r, "PUT bindings/{host}", updateBinding).ForAdmins()
	Ports.Action(r, "DELETE bindings/{host}", deleteBinding).ForAdmins().Answers(204)
	Ports.Action(r, "PUT bindings/{host}/activate", activateBinding).ForAdmins()
	Routers.Action(r, "PUT add_router_interface", addRouterInterface)
	Routers.Action(r, "PUT remove_router_interface", removeRouterInterface)
	Routers.Action(r, "PUT add_extraroutes", editRoutes(true))
	Routers.Action(r, "PUT remove_extraroutes", editRoutes(false))
	Routers.Action(r, "GET l3-agents", listAgentsOfRouter).Lists().ForAdmins()
	SubnetPools.Action(r, "PUT add_prefixes", editPrefixes(addPrefix))
	SubnetPools.Action(r, "PUT remove_prefixes", editPrefixes(removePrefix))
	r.Route(engine.Octavia, "GET lbaas/providers", listBalancerProviders).Lists()
	r.Route(engine.Octavia, "GET lbaas/l7policies", listL7Policies)
	r.Route(engine.Octavia, "POST lbaas/l7policies", createL7Policy)
	LoadBalancers.Action(r, "PUT failover", failOver).ForAdmins().Answers(202)
	LoadBalancers.Action(r, "GET status", showStatusTree)
	LoadBalancers.Action(r, "GET statuses", showStatusTree)
	LoadBalancers.Action(r, "GET stats", showStatistics[LoadBalancer](keyBalancer))
	Listeners.Action(r, "GET stats", showStatistics[Listener](keyListener))
	Pools.Action(r, "PUT members", replaceMembers).Answers(202)

	for _, extension := range extensions {
		r.Advertise(extension.alias, extension.name, extension.description)
	}
	return r
}

var extensions = []struct{ alias, name, description string }{
	{"empty-string-filtering", "Empty String Filtering Extension", "An empty filter matches an empty attribute."},
	{"filter-validation", "Filter parameters validation", "An unknown filter is refused."},
	{"pagination", "Pagination support", "Lists take limit, marker and page_reverse."},
	{"project-id", "project_id field enabled", "Objects have project_id as well as tenant_id."},
	{"revision-if-match", "If-Match constraints based on revision_number", "A write can depend on a revision."},
	{"sorting", "Sorting support", "Lists take sort_key and sort_dir."},
	{"sort-key-validation", "Sort keys validation", "An unknown sort key is refused."},
	{"standard-attr-description", "standard-attr-description", "Objects have a description."},
	{"standard-attr-revisions", "Resource revision numbers", "Objects have a revision_number."},
	{"standard-attr-tag", "Tag support for resources with standard attribute", "Objects have tags."},
	{"standard-attr-timestamp", "Resource timestamps", "Objects have created_at and updated_at."},
	{"quotas", "Quota management support", "An admin can limit how many objects a project has."},
	{"quota_details", "Quota details management support", "A project can see how much of its quota it uses."},
	{"external-net", "Neutron external network", "A network can be marked router:external."},
	{"net-mtu", "Network MTU", "A network has an MTU."},
	{"net-mtu-writable", "Network MTU (writable)", "A network's MTU can be lowered."},
	{"provider", "Provider Network", "An admin can put a network on a flat or VLAN physical network."},
	{"subnet_allocation", "Subnet Allocation", "Subnets can take their CIDRs from a pool."},
	{"default-subnetpools", "Default Subnetpools", "Each IP version can have a default pool."},
	{"subnetpool-prefix-ops", "Subnet Pool Prefix Operations", "A pool's prefixes can be added and removed singly."},
	{"address-scope", "Address scope", "Subnets in the scope of a router's external network are not translated."},
	{"allowed-address-pairs", "Allowed Address Pairs", "A port can send from further addresses."},
	{"binding", "Port Binding", "An admin can bind a port to a host."},
	{"binding-extended", "Port Bindings Extended", "An admin can prepare a port on a second host, and move it there."},
	{"extra_dhcp_opt", "Neutron Extra DHCP options", "A port can have DHCP options of its own."},
	{"ip-substring-filtering", "IP address substring filtering", "Ports can be found by a part of an address."},
	{"port-security", "Port Security", "A port's filtering can be turned off."},
	{"port-security-groups-filtering", "Port filtering on security groups", "Ports can be found by their groups."},
	{"tag-ports-during-bulk-creation", "Tag Ports During Bulk Creation", "A port can be created with its tags."},
	{"security-group", "security-group", "Ports are filtered by groups of rules."},
	{"router", "Neutron L3 Router", "Routers join subnets, and floating IPs stand for ports."},
	{"dvr", "Distributed Virtual Router", "Every router routes on the sender's host."},
	{"ext-gw-mode", "Neutron L3 Configurable external gateway mode", "A gateway's SNAT can be turned off."},
	{"extraroute", "Neutron Extra Route", "A router can have static routes."},
	{"extraroute-atomic", "Atomically add/remove extra routes", "Routes can be added and removed singly."},
	{"fip-port-details", "Floating IP Port Details Extension", "A floating IP shows its port."},
	{"floating-ip-port-forwarding", "Floating IP Port Forwarding", "Ports of one floating IP can lead to many workloads."},
	{"floating-ip-port-forwarding-description", "Floating IP Port Forwarding new attribute description", "A port forwarding has a description."},
	{"floating-ip-port-forwarding-port-ranges", "Floating IP Port Forwarding support port ranges", "A port forwarding can cover a range."},
	{"expose-port-forwarding-in-fip", "Expose Floating IP Port Forwarding in Floating IP", "A floating IP shows its port forwardings."},
	{"floating-ip-port-forwarding-detail", "Floating IP Port Forwarding Detail", "It shows their ids and ports too."},
	{"fwaas_v2", "Firewall service v2", "Firewall groups filter what routers forward."},
	{"agent", "agent", "An admin can list, disable and delete agents."},
	{"availability_zone", "Availability Zone", "Agents are in zones."},
	{"availability_zone_filter", "Availability Zone Filter Extension", "Zones can be filtered."},
	{"l3_agent_scheduler", "L3 Agent Scheduler", "An admin can see and choose a router's gateway hosts."},
	{"router_availability_zone", "Router Availability Zone", "A router can be kept to some zones."},
	{"network-ip-availability", "Network IP Availability", "An admin can see how full each subnet is."},
	{"service-type", "Neutron Service Type Management", "Lists what provides each service."},
}
