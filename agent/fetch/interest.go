package fetch

import "neutrino/control/rpc"

// kind is a way of fetching. Work is done in this order, so that what decides the
// closure is known before ports are listed.
type kind uint8

const (
	kindRegistration kind = iota
	kindHosts
	kindScheduledRouters
	kindScheduledBalancers
	kindPort
	kindBoundPorts
	kindRouter
	kindBalancer
	kindNetwork
	kindGroup
	kindNetworkPorts
	kindGroupMembers
	kinds
)

// interest is one thing to keep current. The kinds that concern the whole host have no id.
type interest struct {
	kind kind
	id   string
}

// scope is where the interest's changes are cast.
func (i interest) scope(host string) rpc.Scope {
	switch i.kind {
	case kindRegistration, kindHosts:
		return rpc.ScopeAll
	case kindScheduledRouters, kindScheduledBalancers, kindBoundPorts:
		return rpc.HostScope(host)
	default:
		return rpc.ObjectScope(i.id)
	}
}

type set[T comparable] map[T]struct{}

func (s set[T]) add(item T) { s[item] = struct{}{} }

func (s set[T]) has(item T) bool {
	_, ok := s[item]
	return ok
}

// sets is a family of sets, none of them empty.
type sets[K, T comparable] map[K]set[T]

func (s sets[K, T]) add(key K, item T) {
	if s[key] == nil {
		s[key] = set[T]{}
	}
	s[key].add(item)
}

func (s sets[K, T]) remove(key K, item T) {
	if delete(s[key], item); len(s[key]) == 0 {
		delete(s, key)
	}
}

// backlog is interests that are to be fetched.
type backlog sets[kind, string]

func (b backlog) add(i interest)    { sets[kind, string](b).add(i.kind, i.id) }
func (b backlog) remove(i interest) { sets[kind, string](b).remove(i.kind, i.id) }
func (b backlog) empty() bool       { return len(b) == 0 }

// next returns up to one batch of ids of the first kind that has any.
func (b backlog) next() (first kind, ids []string) {
	for first < kinds && len(b[first]) == 0 {
		first++
	}
	for id := range b[first] {
		if ids = append(ids, id); len(ids) == rpc.MaxBatch {
			break
		}
	}
	return first, ids
}
