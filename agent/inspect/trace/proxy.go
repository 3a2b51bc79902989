package trace

import (
	"fmt"
	"slices"
	"strings"

	"neutrino/agent/inspect"
	"neutrino/control/model"
)

func (w *walk) isAtProxy() bool { return w.port != nil && w.port.DeviceOwner == model.OwnerProxy }

// proxyStep says how to follow the connection that the picked proxy would open, which is no packet's doing.
func (w *walk) proxyStep(picked inspect.Object) {
	balancer, listener, pool := w.service()
	if listener == nil || listener.Frontend == nil {
		return
	}
	w.step("proxy", "%s is HAProxy's: it ends the connection, and opens its own to a member", picked)
	at := slices.IndexFunc(balancer.Proxies, func(proxy model.Proxy) bool { return proxy.PortID == picked.ID })
	if at < 0 || pool == nil || len(pool.Members) == 0 {
		return
	}
	proxy, member := balancer.Proxies[at], pool.Members[0]
	for _, port := range proxy.MemberPorts {
		if port.SubnetID == member.SubnetID {
			w.step("proxy", "members see %s; follow one with `neutrino trace --host %s --from %s --to %s`",
				port.Address, proxy.Host, port.PortID, inspect.FormatEnd(member.Address, member.Port))
		}
	}
}

func (w *walk) missingProxy(balancer *model.LoadBalancer) (cause, remedy string) {
	whole := w.Object(balancer.Number, inspect.KindBalancer)
	if len(balancer.Hosts) == 0 {
		return whole.String() + " has no host to run its proxy", "Install HAProxy on a host whose load balancer agent is enabled."
	}
	return fmt.Sprintf("none of the proxies of %s serves", whole), "See `neutrino status` on " + strings.Join(balancer.Hosts, ", ") + "."
}
