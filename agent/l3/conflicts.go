package l3

import (
	"slices"
	"time"

	"neutrino/agent/plan"
	"neutrino/agent/state"
	"neutrino/control/model"
	"neutrino/loader"
)

const (
	// An address is probed again after these. Who answers may be a gateway host that only stands in for this one.
	takenPause, freePause = 5 * time.Second, time.Minute
	// routerPatience is how long the first probe waits for a sign that the link carries frames, as after spanning tree's delay.
	routerPatience = time.Minute
)

// conflictDetector probes for the floating IPs of this host's ports, much as in RFC 5227, while the host runs on its snapshot.
// One may have gone to another port since that was written. The zero value is ready.
type conflictDetector struct {
	probes          map[loader.AddressKey]addressProbe
	began, nextScan time.Time
}

type addressProbe struct {
	// asking means that the resolver's search is under way. free and taken are the result of the last.
	asking, free, taken bool
	due                 time.Time
}

func (p planner) restored() bool {
	wiring := p.Wiring.Get(p.View, p.Self)
	return wiring != nil && wiring.Restored
}

// probesOn reports whether a floating IP on the network must be found free before it is announced.
func (p planner) probesOn(outside *model.Network) bool {
	return outside != nil && outside.Type.IsPhysical() && !p.Routes(outside) && p.restored()
}

func (d *conflictDetector) tick(r *resolver, now time.Time) {
	p := planner{plan.Draft{Replica: r.env.Replica}}
	switch {
	case !p.restored():
		*d = conflictDetector{}
		p.FreeAddresses.Replace(nil)
		return
	case now.Before(d.nextScan):
		return
	case d.probes == nil:
		d.probes, d.began = map[loader.AddressKey]addressProbe{}, now
	}
	d.nextScan = now.Add(scanInterval)
	free := map[string]bool{}
	for _, id := range p.Ports.IDs() {
		port := p.Ports.Get(nil, id)
		for _, floating := range port.FloatingIPs {
			outside := p.Networks.Get(nil, floating.NetworkID)
			if port.Host != p.Self || !p.probesOn(outside) {
				continue
			}
			key := loader.NewAddressKey(outside.VNI, floating.Address)
			linked := p.DeadLinks.Get(nil, outside.PhysicalNetwork) == nil &&
				(r.hearsNextHop(floating.RouterID, outside.VNI) || now.Sub(d.began) >= routerPatience)
			if d.probes[key] = d.probes[key].advance(r, key, linked, now); d.probes[key].free {
				free[state.NeighborID(key)] = true
			}
		}
	}
	p.FreeAddresses.Replace(free)
}

func (a addressProbe) advance(r *resolver, key loader.AddressKey, linked bool, now time.Time) addressProbe {
	switch {
	case r.searches[key] != nil:
	case !linked:
		a.asking = false // Silence shows nothing.
	case a.asking:
		entry, err := r.env.Reports.Neighbor(key)
		if r.failed(err) {
			break
		}
		// A switch that suppresses ARP may answer with what it remembers of this host.
		replica := r.env.Replica
		if !entry.Resolved || entry.Mac == loader.MACOf(replica.Hosts.Get(nil, replica.Self).MAC) {
			return addressProbe{free: true, due: now.Add(freePause)}
		} else if !a.taken {
			r.env.Log.Warn("another machine answers for a floating IP of the snapshot, so this host does not announce it",
				"address", key.Ip.Addr(), "mac", model.MAC(entry.Mac.Bytes))
		}
		return addressProbe{taken: true, due: now.Add(takenPause)}
	case !now.Before(a.due) && r.searching[noTenant] < maxSearchesPerTenant:
		r.begin(key, loader.Neighbor{}, noTenant)
		a.asking = r.searches[key] != nil
	}
	return a
}

// hearsNextHop reports whether one of the router's next hops on the network has answered, or it has none there.
func (r *resolver) hearsNextHop(routerID string, vni uint32) bool {
	there := slices.DeleteFunc(slices.Clone(r.nextHops[routerID]), func(hop nextHop) bool { return hop.Vni != vni })
	return len(there) == 0 || slices.ContainsFunc(there, func(hop nextHop) bool {
		entry, err := r.env.Reports.Neighbor(hop.AddressKey)
		return !r.failed(err) && entry.Resolved
	})
}
