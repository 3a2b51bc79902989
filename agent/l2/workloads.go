package l2

import (
	"bytes"
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"time"

	"neutrino/agent/dhcp"
	"neutrino/agent/hostnet"
	"neutrino/agent/manager"
	"neutrino/agent/plan"
	"neutrino/agent/tables"
	"neutrino/control/model"
	"neutrino/loader"
)

// routerMACs returns the network's router interfaces that forward.
func (p planner) routerMACs(network *model.Network) dhcp.Routers {
	macs := dhcp.Routers{}
	for _, router := range p.routersOf(network) {
		for _, port := range router.Interfaces {
			if port.NetworkID == network.ID && router.AdminStateUp && port.AdminStateUp {
				for _, fixed := range port.FixedIPs {
					macs[fixed.Address] = port.MAC
				}
			}
		}
	}
	return macs
}

// workload is a workload that is up on this host.
type workload struct {
	ifindex int
	port    *model.Port
	network *model.Network
	routers dhcp.Routers
	// offers are sent when they change, and again at nextAdvertisement.
	offers            dhcp.Offers
	nextAdvertisement time.Time
	// former are earlier offers. What is gone of them is withdrawn in each of the next farewells rounds.
	former    dhcp.Offers
	farewells int
	// announcements counts down, one each round, from when it arrives on a physical network.
	announcements int
}

// repeats is how often an arrival or a withdrawal is sent, since any one frame can be lost.
const repeats = 3

// workloads tells workloads their configuration.
type workloads struct {
	env       manager.Env
	sender    Sender
	byPort    map[string]*workload
	byDevice  map[int]*workload
	nextRound time.Time
	// inherited are the routers that an earlier agent left in the maps, by VNI, until the first round.
	inherited map[uint32][]model.MAC
}

// inheritedRouters lets workloads hear of a router that went while no agent ran.
func inheritedRouters(env manager.Env) map[uint32][]model.MAC {
	routers := map[uint32][]model.MAC{}
	endpoints, err := tables.Endpoints.In(env.Tables).All()
	if err != nil {
		env.Log.Warn("cannot tell which routers went while the agent was stopped", "error", err)
	}
	for key, endpoint := range endpoints {
		if endpoint.Kind == loader.EndpointRouter && !endpoint.Gateway {
			routers[key.Vni] = append(routers[key.Vni], key.Mac.Bytes)
		}
	}
	return routers
}

// follow carries over what the same device has still to be told.
func (w *workloads) follow(now, old *workload) {
	if old == nil || old.ifindex != now.ifindex {
		if now.network.Type.IsPhysical() {
			now.announcements, w.nextRound = repeats-1, time.Time{}
			w.announce(now)
		}
		old = &workload{}
		for _, mac := range w.inherited[now.network.VNI] {
			if now.port.FixedIPs.First(true).IsValid() && !slices.Contains(slices.Collect(maps.Values(now.routers)), mac) {
				old.offers = append(old.offers, dhcp.DefaultRoutes(mac)...)
			}
		}
	} else {
		now.announcements = old.announcements
	}
	now.former, now.farewells = old.former, old.farewells
	if slices.EqualFunc(old.offers.Frames(), now.offers.Frames(), bytes.Equal) {
		now.nextAdvertisement = old.nextAdvertisement
		return
	}
	now.former, now.farewells, w.nextRound = slices.Concat(old.former, old.offers), repeats, time.Time{}
}

// review follows a port's plan, which reads all that its answers depend on.
func (w *workloads) review(id string) {
	old := w.byPort[id]
	delete(w.byPort, id)
	if old != nil && w.byDevice[old.ifindex] == old {
		delete(w.byDevice, old.ifindex)
	}
	p := planner{plan.Draft{Replica: w.env.Replica}}
	port := p.Ports.Get(nil, id)
	if port == nil || port.Host != p.Self {
		return
	}
	place, placed := p.Place(nil, port)
	if !placed {
		return
	}
	network := p.Networks.Get(nil, port.NetworkID)
	now := &workload{ifindex: int(place.Ifindex), port: port, network: network, routers: p.routerMACs(network)}
	now.offers = dhcp.Advertisements(*port, *network, now.routers)
	w.follow(now, old)
	w.byPort[id], w.byDevice[now.ifindex] = now, now
}

// announce shows the physical switches where a MAC is now, which a workload that has been moved
// here may not do for a long time. Without an IPv4 address the frame claims none.
func (w *workloads) announce(arrival *workload) {
	replica := w.env.Replica
	link, linked := replica.Wiring.Get(nil, replica.Self).Physical[arrival.network.PhysicalNetwork]
	if !linked {
		return
	}
	address := cmp.Or(arrival.port.FixedIPs.First(false), netip.IPv4Unspecified())
	if err := w.sender.Send(int(link.Ifindex), hostnet.GratuitousARP(arrival.port.MAC, address, arrival.network.VLAN), 0); err != nil {
		w.env.Log.Debug("cannot announce a port", "port", arrival.port.ID, "error", err)
	}
}

func (w *workloads) send(to *workload, frames [][]byte) {
	for _, frame := range frames {
		// A workload that is not running refuses frames, and asks again once it is.
		if err := w.sender.Send(to.ifindex, frame, loader.MarkAllowed); err != nil {
			w.env.Log.Debug("cannot send a workload its configuration", "port", to.port.ID, "error", err)
		}
	}
}

// Punt implements manager.Manager.
func (m *Manager) Punt(punt loader.Punt) {
	if asker := m.workloads.byDevice[punt.Ifindex]; asker != nil && punt.Kind == loader.PuntConfiguration {
		m.workloads.send(asker, dhcp.Reply(punt.Frame, *asker.port, *asker.network, asker.routers))
	}
}

// Tick implements manager.Manager.
func (m *Manager) Tick(now time.Time) {
	w := &m.workloads
	if now.Before(w.nextRound) {
		return
	}
	w.nextRound, w.inherited = now.Add(time.Second), nil
	for _, listener := range w.byPort {
		if listener.farewells > 0 {
			w.send(listener, listener.former.Withdrawn(listener.offers).Frames())
			if listener.farewells--; listener.farewells == 0 {
				listener.former = nil
			}
		}
		if !now.Before(listener.nextAdvertisement) {
			listener.nextAdvertisement = now.Add(dhcp.AdvertiseInterval)
			w.send(listener, listener.offers.Frames())
		}
		if listener.announcements > 0 {
			listener.announcements--
			w.announce(listener)
		}
	}
}
