// Package underlay follows the host's own links and routes to the other hosts' tunnel addresses,
// and keeps them in the replica.
package underlay

import (
	"errors"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"time"

	"neutrino/agent/hostnet"
	"neutrino/agent/state"
	"neutrino/agent/tables"
	"neutrino/agent/worker"
	"neutrino/loader"
)

// Routes are the host's, as package hostnet has them.
type Routes interface {
	Changed() <-chan struct{}
	NextHops(local netip.Addr, peers []netip.Addr) (map[netip.Addr]hostnet.NextHop, error)
	UplinksOf(address netip.Addr) ([]hostnet.Uplink, error)
	UplinksAt(devices []int) ([]hostnet.Uplink, error)
	ReadRouting() (hostnet.Routing, error)
	AllowRouteLookups() error
}

// Tracker belongs to the loop's goroutine.
type Tracker struct {
	// Uplinks are where tunnel packets arrive, and MTU is the least of theirs. After a failure the last answer stands.
	Uplinks []hostnet.Uplink
	MTU     int
	// Exits has those, and the further uplinks of routed networks.
	Exits []hostnet.Uplink
	// Unreachable says why each peer without a next hop has none.
	Unreachable map[netip.Addr]string
	Trouble     worker.Trouble

	routes     Routes
	replica    *state.Replica
	localIP    netip.Addr
	uplinksErr error
	// devices are those of Exits.
	devices []int
	// Changes wait until nextRead, unless a new peer's answer is awaited.
	nextRead, awaitPeersUntil time.Time
}

// New finds the uplinks. It starts from the next hops that an earlier agent wrote, since the host
// may have forgotten a neighbour that only the programs send to.
func New(routes Routes, replica *state.Replica, localIP netip.Addr, written loader.Tables, trouble worker.Trouble) (*Tracker, error) {
	t := &Tracker{Trouble: trouble, routes: routes, replica: replica, localIP: localIP}
	exits, exitsErr := tables.Exits.In(written).All()
	for device := range exits {
		t.devices = append(t.devices, int(device))
	}
	hosts, err := tables.Hosts.In(written).All()
	for _, host := range hosts {
		if host.Ifindex != 0 {
			replica.NextHops.Set(host.TunnelIp.Addr().String(), &state.NextHop{
				Uplink: state.Uplink{Ifindex: host.Ifindex, VLAN: host.Vlan},
				MTU:    host.Mtu, Source: host.Source.Bytes, Destination: host.NextHop.Bytes,
			})
		}
	}
	t.readUplinks()
	return t, errors.Join(t.uplinksErr, exitsErr, err)
}

// Changed signals that a Read is due. However busy the host's links are, they get at most a tenth of the loop's time.
func (t *Tracker) Changed() <-chan struct{} {
	if now := time.Now(); now.Before(t.nextRead) && now.After(t.awaitPeersUntil) {
		return nil
	}
	return t.routes.Changed()
}

// Read looks at the uplinks, and at the route to each host of the replica.
func (t *Tracker) Read() {
	began := time.Now()
	t.readUplinks()
	t.readNextHops()
	t.nextRead = began.Add(10 * time.Since(began))
}

func (t *Tracker) readUplinks() {
	uplinks, err := t.routes.UplinksOf(t.localIP)
	if err == nil && len(uplinks) == 0 {
		err = errors.New("no device leads from it to a router")
	}
	if t.uplinksErr = err; err != nil {
		t.uplinksErr = fmt.Errorf("local_ip %s: %w", t.localIP, err)
		return
	}
	exits, routing, err := t.readExits(uplinks)
	if t.uplinksErr = err; err != nil {
		return
	}
	t.Uplinks, t.Exits, t.MTU, t.devices = uplinks, exits, leastMTU(uplinks), nil
	if uplinks[0].ForLoopback {
		t.Uplinks = exits
	}
	t.replica.EditWiring(func(wiring *state.Wiring) {
		wiring.Underlay, wiring.Exits, wiring.ExitMTU = nil, nil, leastMTU(exits)
		wiring.Default4, wiring.Default6 = routing.Default4, routing.Default6
		for _, uplink := range t.Uplinks {
			wiring.Underlay = append(wiring.Underlay, uplinkOf(uplink))
		}
		for _, exit := range exits {
			wiring.Exits, t.devices = append(wiring.Exits, state.Exit{Uplink: uplinkOf(exit), Device: uint32(exit.Device), MAC: exit.MAC}), append(t.devices, exit.Device)
		}
	})
}

// readExits keeps an uplink that has lost its routes. They may come back while no agent runs, and their packets with them.
func (t *Tracker) readExits(underlay []hostnet.Uplink) (exits []hostnet.Uplink, routing hostnet.Routing, err error) {
	if t.replica.RoutesAny() {
		if routing, err = t.routes.ReadRouting(); err != nil {
			return nil, routing, err
		}
	} else if !underlay[0].ForLoopback {
		return underlay, routing, nil
	}
	devices := slices.Concat(t.devices, routing.Devices)
	for _, uplink := range underlay {
		devices = append(devices, uplink.Device)
	}
	exits, err = t.routes.UplinksAt(devices)
	return exits, routing, err
}

func leastMTU(uplinks []hostnet.Uplink) int {
	least := math.MaxUint16
	for _, uplink := range uplinks {
		least = min(least, uplink.MTU)
	}
	return least
}

func uplinkOf(uplink hostnet.Uplink) state.Uplink {
	return state.Uplink{Ifindex: uint32(uplink.Ifindex), VLAN: uplink.VLAN}
}

// factOf gives the first next hop the least MTU of all, since a packet's size is checked before its hop is picked.
func factOf(hop hostnet.NextHop) state.NextHop {
	fact := state.NextHop{Uplink: uplinkOf(hop.Uplink), MTU: uint16(min(hop.MTU, math.MaxUint16)), Source: hop.Source, Destination: hop.Destination}
	for _, other := range hop.Others {
		fact.Others = append(fact.Others, factOf(other))
		fact.MTU = min(fact.MTU, factOf(other).MTU)
	}
	return fact
}

// readNextHops follows the host's routes to each peer. One that cannot be resolved now keeps its last.
func (t *Tracker) readNextHops() {
	var peers []netip.Addr
	for _, name := range t.replica.Hosts.IDs() {
		if address := t.replica.Hosts.Get(nil, name).TunnelIP; name != t.replica.Self && address.IsValid() {
			peers = append(peers, address)
		}
	}
	found, err := t.routes.NextHops(t.localIP, peers)
	var lookupsErr error
	if t.replica.RoutesAny() || len(t.Uplinks) > 1 || slices.ContainsFunc(peers, func(peer netip.Addr) bool { return len(found[peer].Others) > 0 }) {
		lookupsErr = t.routes.AllowRouteLookups()
	}
	t.Trouble.Note(errors.Join(t.uplinksErr, err, lookupsErr))
	if err != nil || t.replica.Hosts.Len() == 0 {
		return
	}
	hops := map[string]state.NextHop{}
	wereUnreachable := t.Unreachable
	t.Unreachable = map[netip.Addr]string{}
	for _, peer := range peers {
		hop := found[peer]
		if hop.Problem == "" {
			hops[peer.String()] = factOf(hop)
			continue
		}
		t.Unreachable[peer] = hop.Problem
		if wereUnreachable[peer] == "" {
			t.awaitPeersUntil = time.Now().Add(time.Second)
		}
		if last := t.replica.NextHops.Get(nil, peer.String()); last != nil {
			hops[peer.String()] = *last
		}
	}
	t.replica.NextHops.Replace(hops)
}
