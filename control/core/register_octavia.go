package core

import (
	"neutrino/control/engine"
	"neutrino/control/rpc"
)

// registerOctavia is Register's part for load balancers.
func registerOctavia(r *engine.Registry) {
	// stampPart notes the load balancer's next revision, which partChanged then makes.
	LoadBalancers.Register(r, balancerRules).Before(scheduleBalancer).After(chargeHostPorts, balancerChanged, keepProxyPorts)
	Listeners.Register(r, listenerRules).Before(stampPart).
		After(partChanged[Listener](rpc.UpdateVIP, rpc.UpdateVIP, rpc.UpdateVIP), retireCounters, removeL7Policies,
			keepCertificates((*Listener).certificateRefs), refuseUnsuitedCiphers)
	L7Policies.Register(r, l7PolicyRules).Before(stampPart).
		After(partChanged[L7Policy](rpc.UpdateVIP, rpc.UpdateVIP, rpc.UpdateVIP), placeL7Policy, removeL7Rules)
	L7Rules.Register(r, l7RuleRules).Before(stampPart).After(partChanged[L7Rule](rpc.UpdateVIP, rpc.UpdateVIP, rpc.UpdateVIP))
	Members.Register(r, memberRules).Before(stampPart, indexMember).
		After(partChanged[Member](rpc.CreateMember, rpc.UpdateMember, rpc.DeleteMember), memberChanged, keepMemberPorts, needProbePortForMember)
	HealthMonitors.Register(r, monitorRules).Before(stampPart).
		After(partChanged[HealthMonitor](rpc.CreatePoolHealthMonitor, rpc.UpdatePoolHealthMonitor, rpc.DeletePoolHealthMonitor), forgetHealth,
			needProbePortsForMonitor)
	Pools.Register(r, poolRules).Before(stampPart).
		After(partChanged[Pool](rpc.CreatePool, rpc.UpdatePool, rpc.DeletePool), poolChanged, keepCertificates((*Pool).certificateRefs))

	r.Route(engine.Octavia, "GET lbaas/providers", listBalancerProviders).Lists()
	r.Route(engine.Octavia, "GET lbaas/availabilityzones", listBalancerZones).Lists()
	LoadBalancers.Action(r, "PUT failover", failOver).ForAdmins().Answers(202)
	LoadBalancers.Action(r, "GET status", showStatusTree)
	LoadBalancers.Action(r, "GET statuses", showStatusTree)
	LoadBalancers.Action(r, "GET stats", showStatistics[LoadBalancer](keyBalancer))
	Listeners.Action(r, "GET stats", showStatistics[Listener](keyListener))
	Pools.Action(r, "PUT members", replaceMembers).Answers(202)
}
