package conntrack

import (
	"errors"
	"maps"
	"slices"

	"neutrino/agent/apply"
	"neutrino/agent/tables"
	"neutrino/loader"
)

// freshSeconds is how long a host's counts are believed.
const freshSeconds = 2

// Balancer is what a host must know of a load balancer to follow its connections.
type Balancer struct {
	VIP   loader.AddressKey
	Pools []Pool
	// Checkers are the other hosts that may check its members, or that run its proxies.
	Checkers []uint16
	// Relays are the hosts that may have connections to its relayed members, on duty or not. This host is zero.
	Relays []uint16
}

// Pool is one that some listener uses.
type Pool struct {
	// Hosts has each member's, by its number. This host is zero.
	Hosts map[uint32]uint16
	// Limited are its listeners whose limit this host enforces, and Compared all of them if it is under least connections.
	Limited, Compared []uint32
}

// BalancerOf reads a load balancer's plan.
func BalancerOf(entries apply.Entries) (balancer Balancer) {
	pools, local := map[uint32]*Pool{}, map[uint32]bool{}
	for number, member := range tables.Members.Rows(entries) {
		if member.Place.Host != 0 || member.Place.Ifindex != 0 {
			if pools[member.Pool] == nil {
				pools[member.Pool] = &Pool{Hosts: map[uint32]uint16{}}
			}
			pools[member.Pool].Hosts[number] = member.Place.Host
			local[member.Pool] = local[member.Pool] || member.Place.Host == 0
		}
	}
	for key, service := range tables.Services.Rows(entries) {
		balancer.VIP = loader.AddressKey{Vni: key.Vni, Ip: key.Address}
		pool := pools[service.Pool]
		if local[service.Pool] && service.ConnectionLimit != loader.NoConnectionLimit {
			pool.Limited = append(pool.Limited, service.Listener)
		}
		if pool != nil && service.Algorithm == loader.AlgorithmLeastConnections {
			pool.Compared = append(pool.Compared, service.Listener)
		}
	}
	for _, number := range slices.Sorted(maps.Keys(pools)) {
		slices.Sort(pools[number].Limited)
		slices.Sort(pools[number].Compared)
		balancer.Pools = append(balancer.Pools, *pools[number])
	}
	return balancer
}

// Loads keeps the map loads, from the counts that the members' hosts send. One goroutine owns it.
type Loads struct {
	table loader.Table[uint32, loader.Load]
	hosts map[uint16]*hostCounts
	// written has the map's entries, and is nil until it has been read. blind are the members that are dealt in turn.
	written map[uint32]loader.Load
	blind   map[uint32]bool
}

type hostCounts struct {
	heard uint32
	// unused is set until the counts have been written.
	unused bool
	counts map[loader.CounterKey]Count
	// open is by listener.
	open map[uint32]int
}

// NewLoads returns one that has heard from no host.
func NewLoads(tables loader.Tables) *Loads {
	return &Loads{table: loader.TableOf[uint32, loader.Load](tables, "loads"), hosts: map[uint16]*hostCounts{}}
}

// Hear replaces a host's counts.
func (l *Loads) Hear(host uint16, counts []Count, now uint32) {
	l.hosts[host] = &hostCounts{now, true, map[loader.CounterKey]Count{}, map[uint32]int{}}
	for _, count := range counts {
		l.hosts[host].counts[loader.CounterKey{Object: count.Listener, Member: count.Member}] = count
		l.hosts[host].open[count.Listener] += count.Open
	}
}

// Write brings the map up to date. A count that is stale admits: it is left out of a limit, and has its pool dealt in turn.
func (l *Loads) Write(pools []Pool, now uint32) (err error) {
	if l.written == nil {
		if l.written, err = l.table.All(); err != nil {
			l.written = nil
			return err
		}
	}
	maps.DeleteFunc(l.hosts, func(_ uint16, host *hostCounts) bool { return now-host.heard > freshSeconds })
	var errs []error
	wanted, blind := map[uint32]loader.Load{}, map[uint32]bool{}
	put := func(number uint32, load loader.Load, again bool) {
		if old, exists := l.written[number]; again || !exists || old != load {
			errs = append(errs, l.table.Put(number, load))
		}
		wanted[number] = load
	}
	for _, pool := range pools {
		for _, listener := range pool.Limited {
			put(listener, loader.Load{Connections: l.elsewhere(listener), Until: now + freshSeconds}, false)
		}
		if len(pool.Compared) == 0 {
			continue
		}
		stale := slices.ContainsFunc(slices.Collect(maps.Values(pool.Hosts)), func(host uint16) bool { return l.hosts[host] == nil })
		for member, host := range pool.Hosts {
			// Writing an entry also sets its picks back to zero.
			if blind[member] = stale; stale {
				put(member, loader.Load{}, !l.blind[member])
			} else {
				put(member, loader.Load{Connections: l.hosts[host].of(pool.Compared, member)}, l.hosts[host].unused)
			}
		}
	}
	for number := range l.written {
		if _, stays := wanted[number]; !stays {
			errs = append(errs, l.table.Delete(number))
		}
	}
	for _, host := range l.hosts {
		host.unused = false
	}
	l.written, l.blind = wanted, blind
	return errors.Join(errs...)
}

func (l *Loads) elsewhere(listener uint32) (open uint32) {
	for number, host := range l.hosts {
		if number != 0 {
			open += uint32(host.open[listener])
		}
	}
	return open
}

func (h *hostCounts) of(listeners []uint32, member uint32) (connections uint32) {
	for _, listener := range listeners {
		count := h.counts[loader.CounterKey{Object: listener, Member: member}]
		connections += uint32(count.Open + count.Opening)
	}
	return connections
}
