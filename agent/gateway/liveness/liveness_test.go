package liveness

import (
	"testing"
	"time"

	"neutrino/loader"
)

func TestOwnState(t *testing.T) {
	type step struct {
		after time.Duration
		edit  func(*evidence)
		want  loader.HAState
	}
	const holdDown = 10 * time.Second
	same := func(*evidence) {}
	unplugged := func(e *evidence) { e.carrier = false }
	noPeer := func(e *evidence) { e.peerFit, e.peersHeard = false, false }
	alone := func(e *evidence) { noPeer(e); e.alone, e.silent = true, [2]bool{true, true} }
	silent := func(e *evidence) { e.silent[loader.PathUnderlay] = true }
	confirmed := func(e *evidence) { silent(e); e.confirmed[loader.PathUnderlay] = true }
	for name, steps := range map[string][]step{
		"a returning host waits": {
			{0, unplugged, loader.StateUnlinked}, {0, same, loader.StateListening}, {0, same, loader.StateWaiting},
			{holdDown - 1, same, loader.StateWaiting}, {1, same, loader.StateFit},
		},
		"but not for nobody": {
			{0, unplugged, loader.StateUnlinked}, {0, noPeer, loader.StateListening}, {listeningTime, noPeer, loader.StateFit},
		},
		"a silent path with no witness moves nothing": {{0, silent, loader.StateFit}},
		"a witness's word holds until the path works": {
			{0, confirmed, loader.StateImpaired}, {time.Hour, silent, loader.StateImpaired}, {0, same, loader.StateWaiting},
		},
		"a host that was cut off waits": {{0, alone, loader.StateAlone}, {0, same, loader.StateWaiting}},
		"the last one left does not": {
			{0, alone, loader.StateAlone}, {0, noPeer, loader.StateAlone}, {listeningTime, noPeer, loader.StateFit},
		},
	} {
		own, now := ownLink{state: loader.StateFit}, time.Now()
		for i, step := range steps {
			found := evidence{carrier: true, underlayCarrier: true, peerFit: true, peersHeard: true}
			step.edit(&found)
			now = now.Add(step.after)
			if own.advance(found, now, Timers{HoldDown: holdDown}); own.state != step.want {
				t.Errorf("%s: at step %d it is %v, want %v", name, i, own.state, step.want)
			}
		}
	}
}

func TestOnlyProbesThatWereSentCanBeMissed(t *testing.T) {
	var s session
	now, sent := time.Now(), func(loader.Probe) bool { return true }
	for range 10 * missesAllowed {
		s.probe(now, func(loader.Probe) bool { return false })
	}
	for range missesAllowed {
		now = now.Add(time.Hour)
		if s.probe(now, sent); s.silent() {
			t.Fatalf("it is silent after %d probes", s.sent)
		}
	}
	if s.probe(now, sent); !s.silent() {
		t.Error("it is not silent")
	}
	if s.read(loader.ProbeAnswer{Sequence: 1}); !s.answering() {
		t.Error("a late answer does not count")
	}
}
