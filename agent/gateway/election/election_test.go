package election

import (
	"net/netip"
	"testing"
	"time"

	"neutrino/agent/state"
	"neutrino/loader"
)

const testLink Link = 7

func groupOn(self uint16, kind loader.AddressKind) Group {
	key := loader.NewAddressKey(1, netip.MustParseAddr("203.0.113.9"))
	return Group{Key: key, Addresses: []loader.AddressKey{key}, Kind: kind, Link: testLink, Hosts: []uint16{1, 2, 3}, Self: self}
}

// watched returns an election that behaves as it does under a Watcher.
func watched() *Election {
	e := New()
	e.Adopt(e.states, nil, func() {}, func(loader.AddressKey, uint16) {})
	return e
}

// show gives the election the states of hosts 1, 2 and so on.
func show(e *Election, group Group, now time.Time, hosts ...PeerState) state.GatewayRole {
	next := States{Own: map[Link]loader.HAState{}, Peers: map[Peer]PeerState{}}
	for i, believed := range hosts {
		if host := uint16(i + 1); host == group.Self {
			next.Own[testLink] = believed.State
		} else {
			next.Peers[Peer{host, testLink}] = believed
		}
	}
	e.Review(&next, now, false)
	return e.Set("plan", []Group{group})[group.Key]
}

var fit, silent = PeerState{State: loader.StateFit}, PeerState{State: loader.StateSilent}

func TestHostsThatSeeAlikeChooseOneAnnouncer(t *testing.T) {
	const standings = int(loader.StateFit) + 1
	for n := range standings * standings * standings {
		var hosts []PeerState
		best, want := loader.StateListening, uint16(0)
		for i, rest := 0, n; i < 3; i, rest = i+1, rest/standings {
			if hosts = append(hosts, PeerState{State: loader.HAState(rest % standings)}); hosts[i].State > best {
				best, want = hosts[i].State, uint16(i+1)
			}
		}
		for self := uint16(1); self <= 3; self++ {
			if got := show(watched(), groupOn(self, loader.AddressRouter), time.Now(), hosts...); got.Announce != (self == want) {
				t.Errorf("with %v, host %d has %+v, and host %d should announce", hosts, self, got, want)
			}
		}
	}
}

func TestAHostWithoutItsAgentKeepsWhatItHasAndGainsNothing(t *testing.T) {
	e, group, now := watched(), groupOn(3, loader.AddressRouter), time.Now()
	stopped := PeerState{loader.StateFit, now}
	for _, step := range []struct {
		what  string
		hosts []PeerState
		want  uint16
	}{
		{"at first", []PeerState{fit, fit, fit}, 1},
		{"when the holder's agent stops", []PeerState{stopped, fit, fit}, 1},
		{"when the holder dies", []PeerState{silent, fit, fit}, 2},
		{"when its successor's agent turns out to have stopped by then", []PeerState{silent, stopped, fit}, 3},
		{"when the first returns without its agent", []PeerState{stopped, stopped, fit}, 3},
	} {
		if got := show(e, group, now, step.hosts...).Active; got != step.want {
			t.Errorf("%s, the holder is %d, want %d", step.what, got, step.want)
		}
	}
	if got := e.Replacements(); len(got) != 2 {
		t.Errorf("it would silence %v, want both peers", got)
	}
}

func TestAPlannedMoveHandsOverAndLingers(t *testing.T) {
	taker, giver, now := New(), watched(), time.Now()
	var asks uint16
	taker.Adopt(taker.states, nil, func() {}, func(_ loader.AddressKey, previous uint16) { asks = previous })
	taken, given := groupOn(1, loader.AddressVIP), groupOn(2, loader.AddressVIP)
	show(taker, taken, now, PeerState{State: loader.StateWaiting}, fit, fit)
	show(giver, given, now, PeerState{State: loader.StateWaiting}, fit, fit)
	if got := show(taker, taken, now, fit, fit, fit); !got.Announce || asks != 2 {
		t.Errorf("the taker has %+v, and passes what it does not know to host %d", got, asks)
	}
	if got := show(giver, given, now, fit, fit, fit); got.Announce || !got.Forward || len(giver.Frontends()) != 1 {
		t.Errorf("the giver has %+v, and follows %v", got, giver.Frontends())
	}
	if moved := giver.Review(nil, now.Add(linger), false); len(moved) != 1 || moved[0].Forward {
		t.Errorf("later it has %+v", moved)
	}
}
