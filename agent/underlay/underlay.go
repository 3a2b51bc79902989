// Package underlay follows the host's own links and routes to the other hosts' tunnel addresses,
// and keeps them in the replica.
package underlay

import (
	"errors"
	"fmt"
	"net/netip"
	"time"

	"neutrino/agent/hostnet"
	"neutrino/agent/state"
	"neutrino/agent/worker"
	"neutrino/loader"
)

// Routes are the host's, as package hostnet has them.
type Routes interface {
	Changed() <-chan struct{}
	NextHops(local netip.Addr, peers []netip.Addr) (map[netip.Addr]hostnet.NextHop, error)
	UplinksOf(address netip.Addr) ([]hostnet.Uplink, error)
}

// Tracker belongs to the loop's goroutine.
type Tracker struct {
	// Uplinks are where tunnel packets arrive, and MTU is the least of theirs. After a failure the last answer stands.
	Uplinks []hostnet.Uplink
	MTU     int
	// Unreachable says why each peer without a next hop has none.
	Unreachable map[netip.Addr]string
	Trouble     worker.Trouble

	routes     Routes
	replica    *state.Replica
	localIP    netip.Addr
	uplinksErr error
	// Changes wait until nextRead, unless a new peer's answer is awaited.
	nextRead, awaitPeersUntil time.Time
}

// New finds the uplinks. It starts from the next hops that an earlier agent wrote, since the host
// may have forgotten a neighbour that only the programs send to.
func New(routes Routes, replica *state.Replica, localIP netip.Addr, written loader.Table[uint32, loader.Host], trouble worker.Trouble) (*Tracker, error) {
	t := &Tracker{Trouble: trouble, routes: routes, replica: replica, localIP: localIP}
	hosts, err := written.All()
	for _, host := range hosts {
		if host.Ifindex != 0 {
			replica.NextHops.Set(host.TunnelIp.Addr().String(), &state.NextHop{
				Uplink: state.Uplink{Ifindex: host.Ifindex, VLAN: host.Vlan},
				MTU:    host.Mtu, Source: host.Source.Bytes, Destination: host.NextHop.Bytes,
			})
		}
	}
	t.readUplinks()
	return t, errors.Join(t.uplinksErr, err)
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
	t.Uplinks, t.MTU = uplinks, uplinks[0].MTU
	underlay := make([]state.Uplink, len(uplinks))
	for i, uplink := range uplinks {
		underlay[i], t.MTU = state.Uplink{Ifindex: uint32(uplink.Ifindex), VLAN: uplink.VLAN}, min(t.MTU, uplink.MTU)
	}
	t.replica.EditWiring(func(wiring *state.Wiring) { wiring.Underlay = underlay })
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
	t.Trouble.Note(errors.Join(t.uplinksErr, err))
	if err != nil || t.replica.Hosts.Len() == 0 {
		return
	}
	hops := map[string]state.NextHop{}
	wereUnreachable := t.Unreachable
	t.Unreachable = map[netip.Addr]string{}
	for _, peer := range peers {
		hop := found[peer]
		if hop.Problem == "" {
			hops[peer.String()] = state.NextHop{
				Uplink: state.Uplink{Ifindex: uint32(hop.Ifindex), VLAN: hop.VLAN},
				MTU:    uint16(min(hop.MTU, 1<<16-1)), Source: hop.Source, Destination: hop.Destination,
			}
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
