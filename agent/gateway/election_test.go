package gateway

import (
	"net/netip"
	"testing"
	"time"

	"neutrino/loader"
)

const testLink Link = 7

func seatOn(self uint16, kind loader.AddressKind) Seat {
	key := loader.NewAddressKey(1, netip.MustParseAddr("203.0.113.9"))
	return Seat{Key: key, Addresses: []loader.AddressKey{key}, Kind: kind, Link: testLink, Hosts: []uint16{1, 2, 3}, Self: self}
}

// watched returns an election that behaves as it does under a Watcher.
func watched() *Election {
	e := NewElection()
	e.prepare = func() {}
	return e
}

// show gives the election the beliefs about hosts 1, 2 and so on.
func show(e *Election, seat Seat, now time.Time, hosts ...belief) Verdict {
	next := outlook{own: map[Link]loader.Standing{}, peers: map[peer]belief{}}
	for i, believed := range hosts {
		if host := uint16(i + 1); host == seat.Self {
			next.own[testLink] = believed.standing
		} else {
			next.peers[peer{host, testLink}] = believed
		}
	}
	e.review(&next, now, false)
	return e.Decide(seat)
}

var fit, silent = belief{standing: loader.StandingFit}, belief{standing: loader.StandingSilent}

func TestHostsThatSeeAlikeChooseOneAnnouncer(t *testing.T) {
	const standings = int(loader.StandingFit) + 1
	for n := range standings * standings * standings {
		var hosts []belief
		best, want := loader.StandingListening, uint16(0)
		for i, rest := 0, n; i < 3; i, rest = i+1, rest/standings {
			if hosts = append(hosts, belief{standing: loader.Standing(rest % standings)}); hosts[i].standing > best {
				best, want = hosts[i].standing, uint16(i+1)
			}
		}
		for self := uint16(1); self <= 3; self++ {
			if got := show(watched(), seatOn(self, loader.AddressRouter), time.Now(), hosts...); got.Announce != (self == want) {
				t.Errorf("with %v, host %d has %+v, and host %d should announce", hosts, self, got, want)
			}
		}
	}
}

func TestAHostWithoutItsAgentKeepsWhatItHasAndGainsNothing(t *testing.T) {
	e, seat, now := watched(), seatOn(3, loader.AddressRouter), time.Now()
	stopped := belief{loader.StandingFit, now}
	for _, step := range []struct {
		what  string
		hosts []belief
		want  uint16
	}{
		{"at first", []belief{fit, fit, fit}, 1},
		{"when the holder's agent stops", []belief{stopped, fit, fit}, 1},
		{"when the holder dies", []belief{silent, fit, fit}, 2},
		{"when its successor's agent turns out to have stopped by then", []belief{silent, stopped, fit}, 3},
		{"when the first returns without its agent", []belief{stopped, stopped, fit}, 3},
	} {
		if got := show(e, seat, now, step.hosts...).Holder; got != step.want {
			t.Errorf("%s, the holder is %d, want %d", step.what, got, step.want)
		}
	}
	if got := e.replacements(); len(got) != 2 {
		t.Errorf("it would silence %v, want both peers", got)
	}
}

func TestAPlannedMoveWaitsForTheChoicesAndLingers(t *testing.T) {
	taker, giver, now := watched(), watched(), time.Now()
	taken, given := seatOn(1, loader.AddressVIP), seatOn(2, loader.AddressVIP)
	show(taker, taken, now, belief{standing: loader.StandingWaiting}, fit, fit)
	show(giver, given, now, belief{standing: loader.StandingWaiting}, fit, fit)
	if got := show(taker, taken, now, fit, fit, fit); got.Announce || len(taker.subscriptions(now)[2].taken) != 1 {
		t.Errorf("before it has the choices, the taker has %+v and asks for %v", got, taker.subscriptions(now))
	}
	taker.release(2, now)
	if moved := taker.review(nil, now, false); len(moved) != 1 || !moved[0].Announce {
		t.Errorf("once it has them, it has %+v", moved)
	}
	if got := show(giver, given, now, fit, fit, fit); got.Announce || !got.Forward || len(giver.subscriptions(now)) > 0 {
		t.Errorf("the giver has %+v, and asks for %v", got, giver.subscriptions(now))
	}
	if moved := giver.review(nil, now.Add(linger), false); len(moved) != 1 || moved[0].Forward {
		t.Errorf("later it has %+v", moved)
	}
}

func TestOwnStanding(t *testing.T) {
	type step struct {
		after time.Duration
		edit  func(*evidence)
		want  loader.Standing
	}
	const holdDown = 10 * time.Second
	same := func(*evidence) {}
	unplugged := func(e *evidence) { e.carrier = false }
	noRival := func(e *evidence) { e.rivalFit, e.rivalsHeard = false, false }
	alone := func(e *evidence) { noRival(e); e.alone, e.deaf = true, [2]bool{true, true} }
	deaf := func(e *evidence) { e.deaf[loader.PathUnderlay] = true }
	refuted := func(e *evidence) { deaf(e); e.refuted[loader.PathUnderlay] = true }
	for name, steps := range map[string][]step{
		"a returning host waits": {
			{0, unplugged, loader.StandingUnlinked}, {0, same, loader.StandingListening}, {0, same, loader.StandingWaiting},
			{holdDown - 1, same, loader.StandingWaiting}, {1, same, loader.StandingFit},
		},
		"but not for nobody": {
			{0, unplugged, loader.StandingUnlinked}, {0, noRival, loader.StandingListening}, {listeningTime, noRival, loader.StandingFit},
		},
		"a silent path with no witness moves nothing": {{0, deaf, loader.StandingFit}},
		"a witness's word holds until the path works": {
			{0, refuted, loader.StandingImpaired}, {time.Hour, deaf, loader.StandingImpaired}, {0, same, loader.StandingWaiting},
		},
		"a host that was cut off waits": {{0, alone, loader.StandingAlone}, {0, same, loader.StandingWaiting}},
		"the last one left does not": {
			{0, alone, loader.StandingAlone}, {0, noRival, loader.StandingAlone}, {listeningTime, noRival, loader.StandingFit},
		},
	} {
		own, now := ownLink{standing: loader.StandingFit}, time.Now()
		for i, step := range steps {
			found := evidence{carrier: true, underlayCarrier: true, rivalFit: true, rivalsHeard: true}
			step.edit(&found)
			now = now.Add(step.after)
			if own.judge(found, now, Timers{HoldDown: holdDown}); own.standing != step.want {
				t.Errorf("%s: at step %d it is %v, want %v", name, i, own.standing, step.want)
			}
		}
	}
}

func TestOnlyProbesThatWereSentCanBeMissed(t *testing.T) {
	var l line
	now, sent := time.Now(), func(loader.Probe) bool { return true }
	for range 10 * missesAllowed {
		l.probe(now, func(loader.Probe) bool { return false })
	}
	for range missesAllowed {
		now = now.Add(time.Hour)
		if l.probe(now, sent); l.silent() {
			t.Fatalf("it is silent after %d probes", l.sent)
		}
	}
	if l.probe(now, sent); !l.silent() {
		t.Error("it is not silent")
	}
	if l.read(loader.ProbeAnswer{Sequence: 1}); !l.answering() {
		t.Error("a late answer does not count")
	}
}

func TestAStandbyHearsOnlyChanges(t *testing.T) {
	open := change{Listener: 1, Protocol: 17, Front: netip.MustParseAddrPort("203.0.113.9:80"), Client: netip.MustParseAddrPort("198.51.100.7:9")}
	key := open.key()
	var told map[loader.FlowKey]loader.Choice
	for i, step := range []struct {
		member, lastSeen uint32
		heard            bool
	}{{5, 100, true}, {5, 101, false}, {5, 110, true}, {6, 110, true}, {0, 0, true}, {0, 0, false}} {
		reading := map[loader.IP][]loader.Choice{}
		if step.member != 0 {
			reading[key.Tuple.Local] = []loader.Choice{{Key: key, Member: step.member, LastSeen: step.lastSeen}}
		}
		var changes []change
		changes, told = differences(told, reading, setOf([]loader.IP{key.Tuple.Local}), step.lastSeen)
		if open.Member = step.member; step.heard != (len(changes) == 1) || step.heard && changes[0] != open {
			t.Errorf("at step %d it hears %+v", i, changes)
		}
	}
}
