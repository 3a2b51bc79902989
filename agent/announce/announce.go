// Package announce tells a physical network which addresses this host is active for, and workloads
// of a new router, by gratuitous ARP and unsolicited neighbour advertisements. A routed network is told by routes.
package announce

import (
	"time"

	"neutrino/agent/hostnet"
	"neutrino/agent/manager"
	"neutrino/agent/plan"
	"neutrino/agent/state"
	"neutrino/agent/tables"
	"neutrino/loader"
)

// gaps separate a new address's announcements. Any one can be lost, and Linux ignores
// a change of MAC for a second after the last.
var gaps = [...]time.Duration{200 * time.Millisecond, time.Second, time.Second, 3 * time.Second}

const (
	// reminderInterval keeps a router's MAC, which sends nothing else, within a switch's usual five minutes.
	reminderInterval = time.Minute
	// framesPerTick spreads a takeover of many addresses, since switches police ARP.
	framesPerTick = 256
)

// claim is what the neighbours must learn.
type claim struct {
	address loader.AddressKey
	mac     loader.MAC
	kind    loader.AddressKind
	// quiet is a router's address that this host announces only by Introduce.
	quiet bool
}

type progress struct {
	sent int
	due  time.Time
}

// Announcer follows a manager's outcomes, and announces each address that is marked
// Announce once its entry is written. It belongs to the loop's goroutine.
type Announcer struct {
	env     manager.Env
	applied map[state.Ref][]claim
	// claims counts the applied objects that make each claim.
	claims  map[claim]int
	running map[claim]progress
	repeats uint64
}

// New returns an Announcer that sends through env.Inject.
func New(env manager.Env) *Announcer {
	return &Announcer{env, map[state.Ref][]claim{}, map[claim]int{}, map[claim]progress{}, 0}
}

// Applied starts and stops announcements. The first go out at the next Tick.
func (a *Announcer) Applied(outcomes []plan.Outcome) {
	for _, outcome := range outcomes {
		a.claimRoutes(outcome)
		if outcome.Err != nil {
			continue
		}
		var claims []claim
		for key, address := range tables.Addresses.Rows(outcome.Entries) {
			if (address.Announce || address.Kind == loader.AddressRouter) && !a.isRouted(key.Vni) {
				claims = append(claims, claim{key, address.Mac, address.Kind, !address.Announce})
			}
		}
		for _, c := range claims {
			if a.claims[c]++; a.claims[c] == 1 && !c.quiet {
				a.running[c] = progress{}
			}
		}
		for _, c := range a.applied[outcome.Object] {
			if a.claims[c]--; a.claims[c] == 0 {
				delete(a.claims, c)
				delete(a.running, c)
			}
		}
		if a.applied[outcome.Object] = claims; len(claims) == 0 {
			delete(a.applied, outcome.Object)
		}
	}
}

// Introduce announces the address of a router's new interface, for which workloads may know an earlier MAC.
func (a *Announcer) Introduce(address loader.AddressKey, mac loader.MAC) {
	c := claim{address, mac, loader.AddressRouter, true}
	if _, running := a.running[c]; !running && a.claims[c] > 0 {
		a.running[c] = progress{}
	}
}

// Tick sends what is due.
func (a *Announcer) Tick(now time.Time) {
	// A host that was cut off may have announced these addresses as it came back.
	if repeats := a.env.Repeats(); repeats != a.repeats {
		a.repeats = repeats
		for c := range a.claims {
			if !c.quiet {
				a.running[c] = progress{}
			}
		}
	}
	budget := framesPerTick
	for c, p := range a.running {
		if now.Before(p.due) {
			continue
		}
		if err := a.env.Inject(c.address.Vni, Frame(c.address.Ip, c.mac, c.kind)); err != nil {
			// It stays due: the flood link may come back.
			a.env.Log.Debug("cannot announce an address", "address", c.address.Ip.Addr(), "error", err)
			return
		}
		switch {
		case p.sent < len(gaps):
			a.running[c] = progress{p.sent + 1, now.Add(gaps[p.sent])}
		case c.kind == loader.AddressRouter && !c.quiet:
			a.running[c] = progress{p.sent, now.Add(reminderInterval)}
		default:
			delete(a.running, c)
		}
		if budget--; budget == 0 {
			return
		}
	}
}

// Frame is the gratuitous ARP or the unsolicited neighbour advertisement for an address.
func Frame(ip loader.IP, mac loader.MAC, kind loader.AddressKind) []byte {
	if ip.Addr().Is4() {
		return hostnet.GratuitousARP(mac.Bytes, ip.Addr(), 0)
	}
	return hostnet.UnsolicitedNA(mac.Bytes, ip.Addr(), kind == loader.AddressRouter)
}
