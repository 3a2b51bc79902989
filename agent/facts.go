package agent

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	"neutrino/agent/fetch"
	"neutrino/agent/state"
	"neutrino/control/rpc"
)

// takeUpdate puts the fetcher's news in the replica.
func (a *Agent) takeUpdate(update fetch.Update) {
	setAll(a.replica.Hosts, update.Hosts)
	setAll(a.replica.Networks, update.Networks)
	setAll(a.replica.Ports, update.Ports)
	setAll(a.replica.Groups, update.Groups)
	setAll(a.replica.Routers, update.Routers)
	setAll(a.replica.Balancers, update.Balancers)
	a.editWiring(func(wiring *state.Wiring) { wiring.TunnelType = update.TunnelType })
	a.covered = update.Tickets
	a.peersStale = a.peersStale || len(update.Hosts) > 0
	if update.Sync != nil {
		a.fetched = update.Sync
		a.readUnderlay()
	}
}

func setAll[V any](collection *state.Collection[V], changes map[string]*V) {
	for id, object := range changes {
		collection.Set(id, object)
	}
}

func (a *Agent) editWiring(edit func(*state.Wiring)) {
	wiring := *a.replica.Wiring.Get(nil, a.replica.Self)
	edit(&wiring)
	a.replica.Wiring.Set(a.replica.Self, &wiring)
}

// takeSurvey puts the wirer's news in the replica.
func (a *Agent) takeSurvey(found survey) {
	a.found = found
	// The switch logs its own ill health.
	if a.edges.Switch.Health().Problem() == "" {
		a.wiringTrouble.note(found.err)
	}
	a.trunk.Store(found.trunk)
	a.replica.Plugs.Replace(found.plugs)
	a.replica.Devices.Replace(found.devices)
	a.replica.VLANs.Replace(found.vlans)
	a.editWiring(func(wiring *state.Wiring) { wiring.TrunkIfindex, wiring.Physical = found.trunk, found.physical })
	if plugged := a.replica.Plugs.IDs(); !slices.Equal(plugged, a.plugged) {
		a.plugged, a.pluggedTicket = plugged, a.fetcher.SetPlugged(plugged)
	}
}

// readUnderlay finds where tunnel packets arrive. After a failure the last answer stands.
func (a *Agent) readUnderlay() {
	a.peersStale = true
	uplinks, err := a.edges.Links.UplinksOf(a.config.LocalIP)
	if err == nil && len(uplinks) == 0 {
		err = errors.New("no device leads from it to a router")
	}
	if a.uplinksErr = err; err != nil {
		a.uplinksErr = fmt.Errorf("local_ip %s: %w", a.config.LocalIP, err)
		return
	}
	underlay, mtu := make([]state.Uplink, len(uplinks)), uplinks[0].MTU
	for i, uplink := range uplinks {
		underlay[i], mtu = state.Uplink{Ifindex: uint32(uplink.Ifindex), VLAN: uplink.VLAN}, min(mtu, uplink.MTU)
	}
	a.wish.underlay = uplinks
	a.editWiring(func(wiring *state.Wiring) { wiring.Underlay = underlay })
	if before := a.underlayMTU.Swap(int64(mtu)); before != 0 && before != int64(mtu) {
		a.fetcher.RequestSync()
	}
}

func (a *Agent) endpoint() rpc.Endpoint {
	return rpc.Endpoint{
		TunnelIP: a.config.LocalIP, TunnelType: a.config.TunnelType, UnderlayMTU: int(a.underlayMTU.Load()),
		PhysicalNetworks: slices.Sorted(maps.Keys(a.config.BridgeMappings)),
	}
}

// readNextHops follows the host's routes to each peer. One that cannot be resolved now keeps its last.
func (a *Agent) readNextHops() {
	a.peersStale = false
	var peers []netip.Addr
	for _, name := range a.replica.Hosts.IDs() {
		if address := a.replica.Hosts.Get(nil, name).TunnelIP; name != a.replica.Self && address.IsValid() {
			peers = append(peers, address)
		}
	}
	found, err := a.edges.Links.NextHops(a.config.LocalIP, peers)
	a.underlayTrouble.note(errors.Join(a.uplinksErr, err))
	if err != nil || a.replica.Hosts.Len() == 0 {
		return
	}
	hops := map[string]state.NextHop{}
	wereUnreachable := a.unreachable
	a.unreachable = map[netip.Addr]string{}
	for _, peer := range peers {
		hop := found[peer]
		if hop.Problem == "" {
			hops[peer.String()] = state.NextHop{
				Uplink: state.Uplink{Ifindex: uint32(hop.Ifindex), VLAN: hop.VLAN},
				MTU:    uint16(min(hop.MTU, 1<<16-1)), Source: hop.Source, Destination: hop.Destination,
			}
			continue
		}
		a.unreachable[peer] = hop.Problem
		if wereUnreachable[peer] == "" {
			a.awaitingPeers = time.Now().Add(time.Second)
		}
		if last := a.replica.NextHops.Get(nil, peer.String()); last != nil {
			hops[peer.String()] = *last
		}
	}
	a.replica.NextHops.Replace(hops)
}

// adoptNextHops starts from what an earlier agent wrote, since the host may have
// forgotten a neighbour that only the programs send to.
func (a *Agent) adoptNextHops() error {
	hosts, err := a.edges.Tables.Hosts.All()
	for _, host := range hosts {
		if host.Ifindex != 0 {
			a.replica.NextHops.Set(host.TunnelIp.Addr().String(), &state.NextHop{
				Uplink: state.Uplink{Ifindex: host.Ifindex, VLAN: host.Vlan},
				MTU:    host.Mtu, Source: host.Source.Bytes, Destination: host.NextHop.Bytes,
			})
		}
	}
	return err
}
