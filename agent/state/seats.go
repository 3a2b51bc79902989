package state

import (
	"errors"
	"fmt"
	"slices"

	"neutrino/agent/gateway"
	"neutrino/control/model"
	"neutrino/loader"
)

// What plans read of the election.
const (
	kindSeat  Kind = "seat"
	kindLinks Kind = "links"
)

// ErrNotFetched is wrapped by the error of a plan that needs an object which the replica
// still lacks. That is no failure to report: the object's arrival repeats the plan.
var ErrNotFetched = errors.New("has not arrived from the server yet")

// Candidates are the hosts that could announce something.
type Candidates struct {
	// Home is the host of a floating IP's port, if it has one.
	Home string
	// Hosts are in order of preference.
	Hosts []string
	// Disabled withdraws this host, unless it is the home.
	Disabled bool
}

// HasLink reports whether the host is set up with a link to the physical network.
func HasLink(host *model.Host, network *model.Network) bool {
	return host != nil && slices.Contains(host.PhysicalNetworks, network.PhysicalNetwork)
}

// Elect says who has a seat on a physical network, of which it needs the key, the
// addresses, the MAC and the kind. The verdict is zero if no candidate has a link.
func (r *Replica) Elect(view *View, network *model.Network, seat gateway.Seat, from Candidates) gateway.Verdict {
	seat.Link, seat.VLAN, seat.Abstain = gateway.LinkOf(network.PhysicalNetwork), network.VLAN, from.Disabled && from.Home != r.Self
	if self := r.Hosts.Get(view, r.Self); self != nil {
		seat.Self = self.Number
	}
	if from.Home != "" {
		if home := r.Hosts.Get(view, from.Home); HasLink(home, network) {
			seat.Home = home.Number
		}
	}
	for _, name := range from.Hosts {
		if host := r.Hosts.Get(view, name); HasLink(host, network) {
			seat.Hosts = append(seat.Hosts, host.Number)
		}
	}
	// Only its candidates need to know who has a front address.
	bystander := seat.Kind >= loader.AddressFloating && seat.Home != seat.Self && !slices.Contains(seat.Hosts, seat.Self)
	if bystander || seat.Home == 0 && len(seat.Hosts) == 0 {
		return gateway.Verdict{}
	}
	if view != nil {
		view.note(seatRef(seat.Key))
		view.seats = append(view.seats, seat.Key)
	}
	return r.Election.Decide(seat)
}

// Front begins the entry of a floating IP or a VIP on a physical network: this host's
// MAC, and whether it is the one that announces the address.
func (r *Replica) Front(view *View, network *model.Network, key loader.AddressKey, kind loader.AddressKind, from Candidates) (loader.Address, error) {
	self := r.Hosts.Get(view, r.Self)
	if self == nil {
		return loader.Address{}, fmt.Errorf("the MAC of host %s %w", r.Self, ErrNotFetched)
	}
	seat := gateway.Seat{Key: key, Addresses: []loader.AddressKey{key}, MAC: loader.MACOf(self.MAC), Kind: kind}
	return loader.Address{Mac: seat.MAC, Announce: r.Elect(view, network, seat, from).Announce}, nil
}

// LinkWorks is false while this host's link to the physical network is dead.
func (r *Replica) LinkWorks(view *View, network *model.Network) bool {
	view.note(Ref{Kind: kindLinks})
	return r.Election.Linked(gateway.LinkOf(network.PhysicalNetwork))
}

// KeepSeats follows each successful plan, whose other seats the election then forgets.
func (r *Replica) KeepSeats(plan string, view *View) { r.Election.Keep(plan, view.seats) }

// SeatsMoved has the plans made again that read these seats, or whether a link works.
func (r *Replica) SeatsMoved(seats []loader.AddressKey, links bool) {
	for _, key := range seats {
		r.changed.note(seatRef(key))
	}
	if links {
		r.changed.note(Ref{Kind: kindLinks})
	}
}

func seatRef(key loader.AddressKey) Ref {
	return Ref{kindSeat, fmt.Sprint(key.Vni, " ", key.Ip.Addr())}
}

// TakeFabric returns what the gateways' watcher must know, or false if nothing has changed since the last call.
func (r *Replica) TakeFabric() (fabric gateway.Fabric, changed bool) {
	self, wiring := r.Hosts.Get(nil, r.Self), r.Wiring.Get(nil, r.Self)
	if !r.fabricChanged || self == nil || wiring == nil {
		return fabric, false
	}
	r.fabricChanged = false
	fabric = gateway.Fabric{
		Self: *self, Hosts: map[uint16]model.Host{}, NextHops: map[uint16]gateway.Wire{}, Uplinks: map[string]uint32{}, Stale: wiring.Restored,
	}
	for _, host := range r.Hosts.items {
		fabric.Hosts[host.Number] = *host
		if hop := r.NextHops.Get(nil, host.TunnelIP.String()); hop != nil {
			fabric.NextHops[host.Number] = gateway.Wire{Ifindex: hop.Ifindex, VLAN: hop.VLAN, Source: hop.Source, Destination: hop.Destination}
		}
	}
	for _, uplink := range wiring.Underlay {
		fabric.Underlay = append(fabric.Underlay, uplink.Ifindex)
	}
	for name, link := range wiring.Physical {
		fabric.Uplinks[name] = link.Ifindex
	}
	return fabric, true
}

func (r *Replica) watchFabric() {
	r.Hosts.observers = append(r.Hosts.observers, func(_, _ *model.Host) { r.fabricChanged = true })
	r.NextHops.observers = append(r.NextHops.observers, func(_, _ *NextHop) { r.fabricChanged = true })
	r.Wiring.observers = append(r.Wiring.observers, func(_, _ *Wiring) { r.fabricChanged = true })
}
