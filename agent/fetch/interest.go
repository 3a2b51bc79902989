package fetch

import "neutrino/control/rpc"

// interest is one thing to keep current: an object, a list of ports, or one of the following.
type interest = rpc.Ref

var (
	registration = interest{Kind: "registration"}
	allHosts     = interest{Kind: rpc.KindHost}
	// boundPorts are those that the server has bound to this host, or that are moving to it or from it.
	boundPorts = interest{Kind: "bound ports"}
)

// kindScheduled lists what is scheduled to this host. The id is the resource's kind.
const kindScheduled rpc.Kind = "scheduled"

func scheduled(kind rpc.Kind) interest { return interest{Kind: kindScheduled, ID: string(kind)} }

// ofHost reports whether the interest is no project's, so that its failure is the whole host's.
func ofHost(i interest) bool { return i == registration || i == allHosts || i.Kind == kindScheduled }

// resources are by kind. fetchOrder has what decides a host's needs before the long lists of ports.
var resources, fetchOrder = func() (map[rpc.Kind]*rpc.Resource, []rpc.Kind) {
	byKind, order := map[rpc.Kind]*rpc.Resource{}, []rpc.Kind{registration.Kind, rpc.KindHost, kindScheduled, rpc.KindPort, boundPorts.Kind}
	for _, resource := range rpc.Resources {
		byKind[resource.Kind], order = resource, append(order, resource.Kind)
	}
	return byKind, append(order, rpc.KindNetworkPorts, rpc.KindGroupMembers)
}()

// scopeOf is where the interest's changes are cast.
func scopeOf(i interest, host string) rpc.Scope {
	switch i.Kind {
	case registration.Kind, rpc.KindHost:
		return rpc.ScopeAll
	case kindScheduled, boundPorts.Kind:
		return rpc.HostScope(host)
	default:
		return rpc.ObjectScope(i.ID)
	}
}
