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

func routedGroupOn(self uint16, kind loader.AddressKind) Group {
	group := groupOn(self, kind)
	group.Routed = true
	return group
}

func TestEveryHostOfTheBestStateAnnouncesARoutedAddress(t *testing.T) {
	waiting, unlinked := PeerState{State: loader.StateWaiting}, PeerState{State: loader.StateUnlinked}
	for _, test := range []struct {
		hosts []PeerState
		home  uint16
		want  [3]bool
	}{
		{[]PeerState{fit, fit, fit}, 0, [3]bool{true, true, true}},
		{[]PeerState{waiting, fit, fit}, 0, [3]bool{false, true, true}},
		{[]PeerState{waiting, unlinked, waiting}, 0, [3]bool{true, false, true}},
		{[]PeerState{waiting, fit, fit}, 1, [3]bool{true, true, true}},
		{[]PeerState{unlinked, fit, waiting}, 1, [3]bool{false, true, false}},
	} {
		for i, want := range test.want {
			e, group := watched(), routedGroupOn(uint16(i+1), loader.AddressFloating)
			group.Home = test.home
			if got := show(e, group, time.Now(), test.hosts...).Announce; got != want {
				t.Errorf("with %v and the home %d, host %d announces: %t", test.hosts, test.home, i+1, got)
			}
		}
	}
}

func TestADrainedHostKeepsItsRouteUntilItsSuccessorHasSettled(t *testing.T) {
	e, group, now := watched(), routedGroupOn(1, loader.AddressVIP), time.Now()
	group.Hosts = []uint16{1}
	show(e, group, now, fit, fit)
	group.Hosts, group.Abstain = []uint16{2, 1}, true
	if !show(e, group, now, fit, fit).Announce {
		t.Error("it has withdrawn before its successor can have heard")
	}
	if moved := e.Review(nil, now.Add(2*settlingTime), false); len(moved) != 1 || moved[0].Announce {
		t.Errorf("later the roles change to %+v", moved)
	}
	if !show(e, group, now.Add(3*settlingTime), fit, silent).Announce {
		t.Error("it leaves the address to a dead host")
	}
}

func TestTheRingOfEdgesLeavesOutASilentOne(t *testing.T) {
	e, group := watched(), routedGroupOn(2, loader.AddressVIP)
	if role := show(e, group, time.Now(), fit, fit, fit); role.NextEdge != 3 || role.OtherEdges != 2 {
		t.Errorf("with all fit it is %+v", role)
	}
	if role := show(e, group, time.Now(), fit, fit, silent); role.NextEdge != 1 || role.OtherEdges != 1 {
		t.Errorf("without the third it is %+v", role)
	}
}
