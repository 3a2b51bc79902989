package core

import "neutrino/control/engine"

// Register lists all that the API serves: resources with their hooks, further routes, and extensions.
//
// Hooks run from left to right, inside the transaction that makes the change. Their order
// decides the order of the entries in the change log, and which refusal a client gets.
func Register() *engine.Registry {
	r := &engine.Registry{}
	AddressGroups.Register(r, addressGroupRules).After(logAddressGroup)
	AddressScopes.Register(r, addressScopeRules)
	Agents.Register(r, agentRules).After(agentChanged)
	FirewallGroups.Register(r, firewallGroupRules).Before(awaitRouters).After(limitFirewallsPerRouter, logFirewallGroup)
	FirewallPolicies.Register(r, firewallPolicyRules).After(touchFirewallGroups)
	FirewallRules.Register(r, firewallRuleRules)
	FloatingIPs.Register(r, floatingIPRules).After(guardFloatingIP, floatingIPChanged)
	Networks.Register(r, networkRules).Before(settleNetworkScopes).
		After(keepExternalInUse, keepRoutedNetworkApart, networkChanged, keepLeasesOfNetwork, rescopeRoutersOfNetwork)
	// A port's own update is logged after its host's SNAT share, and before those of the ports that get its SNAT blocks.
	Ports.Register(r, portRules).Before(countMove, keepGroupsOfOneKind, refuseIdleQoS).
		After(chargePublicPort, guardAddresses, leaveFirewallGroup, followPort, forwardingsFollowPort, logForeignMembers,
			lendFirstShare, portChanged, logVIPGroups, logProxyPort, logRouterPort, keepLeasesOfPort)
	PortForwardings.Register(r, forwardingRules).After(forwardingChanged)
	QoSPolicies.Register(r, qosPolicyRules).After(logQoSPolicy)
	for _, kind := range qosRuleTypes {
		kind.register(r)
	}
	Routers.Register(r, routerRules).Before(scheduleRouter, settleScopedSubnets).
		After(logRouter, tellGatewayHosts, keepSharesOfRouter, keepLeasesOfRouter, releaseScopedSubnets)
	SecurityGroups.Register(r, groupRules).After(logSecurityGroup)
	SecurityGroupRules.Register(r, groupRuleRules).After(touchSecurityGroup)
	Subnets.Register(r, subnetRules).After(keepRoutedSubnetApart, keepSubnetWithMembers, subnetChanged, keepLeasesOfSubnet, rescopeRouterOfSubnet)
	SubnetPools.Register(r, subnetPoolRules).Before(fitPoolToScope).After(networksFollowPool)

	registerOctavia(r)
	registerBarbican(r)

	r.ServeExtensions()
	r.ServeRBAC()
	r.ServeQuotas()
	r.Route(engine.Neutron, "GET service-providers", listServiceProviders).Lists()
	r.Route(engine.Neutron, "GET availability_zones", listZones).Lists()
	r.Route(engine.Neutron, "GET network-ip-availabilities", listIPAvailability).Lists("ip_version").ForAdmins()
	r.Route(engine.Neutron, "GET network-ip-availabilities/{id}", showIPAvailability).ForAdmins()
	r.Route(engine.Neutron, "GET drains/{host}", showDrain(nil)).ForAdmins()
	r.Route(engine.Neutron, "PUT drains/{host}", showDrain(drain)).ForAdmins()
	r.Route(engine.Neutron, "DELETE drains/{host}", showDrain(undrain)).ForAdmins()
	r.Route(engine.Neutron, "PUT hosts/{host}/free_ports", freePorts).ForAdmins()
	r.Route(engine.Neutron, "GET floatingip_pools", listFloatingIPPools).Lists()
	r.Route(engine.Neutron, "GET floatingip-pools", listFloatingIPPools).Lists()
	r.Route(engine.Neutron, "GET qos/rule-types", listQoSRuleTypes).Lists("all_rules", "all_supported")
	r.Route(engine.Neutron, "GET qos/rule-types/{rule_type}", showQoSRuleType).ForAdmins()
	AddressGroups.Action(r, "PUT add_addresses", editAddresses((*AddressGroup).add))
	AddressGroups.Action(r, "PUT remove_addresses", editAddresses((*AddressGroup).remove))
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

	for _, extension := range extensions {
		r.Advertise(extension.alias, extension.name, extension.description)
	}
	return r
}
