package gateway

import (
	"errors"
	"maps"
	"slices"
	"time"

	"neutrino/loader"
)

// witnesses is how many hosts are probed only to tell a peer's lost underlay from this host's.
const witnesses = 2

// addWitnesses adds the hosts whose numbers follow this one's, unless enough are watched closely anyway.
func (w *Watcher) addWitnesses(wanted map[peer]interest) {
	closely := map[uint16]bool{}
	for who, why := range wanted {
		if why.urgent {
			closely[who.host] = true
		}
	}
	numbers := slices.Sorted(maps.Keys(w.fabric.Hosts))
	own, _ := slices.BinarySearch(numbers, w.fabric.Self.Number)
	for _, host := range slices.Concat(numbers[own:], numbers[:own]) {
		if len(closely) > 0 && len(closely) <= witnesses && len(w.links) > 0 && !closely[host] && host != w.fabric.Self.Number {
			closely[host], wanted[peer{host: host}] = true, interest{urgent: true}
		}
	}
}

func (w *Watcher) setLines(wanted map[peer]interest) error {
	entries, err := w.liveness.Answers.All()
	if err != nil {
		return err
	}
	before := w.lines
	w.lines = map[peer][]*line{}
	for who, why := range wanted {
		host, known := w.fabric.Hosts[who.host]
		for _, path := range []loader.ProbePath{loader.PathUnderlay, loader.PathSegment} {
			if !known || path == loader.PathSegment && w.links[who.link] == nil {
				continue
			}
			// The clock keeps the sequence above any whose answer may have been recorded for a replay.
			l := &line{key: loader.PeerKey{Link: who.link, Host: who.host, Path: path}, secret: secretOf(host), sent: uint64(time.Now().UnixNano())}
			if i := slices.IndexFunc(before[who], func(old *line) bool { return old.key == l.key && old.secret == l.secret }); i >= 0 {
				l = before[who][i]
			} else if failure := w.liveness.Answers.Put(l.key, loader.ProbeAnswer{Secret: l.secret, Sequence: l.sent}); failure != nil {
				err = failure
				continue
			} else {
				l.forget()
			}
			l.interest, w.lines[who] = why, append(w.lines[who], l)
			delete(entries, l.key)
		}
	}
	for key := range entries {
		err = errors.Join(err, w.liveness.Answers.Delete(key))
	}
	return err
}

func (w *Watcher) probe(now time.Time) (next time.Time, err error) {
	next = now.Add(idleInterval)
	if len(w.lines) == 0 {
		return next, nil
	}
	answers, err := w.liveness.Answers.All()
	if err != nil {
		return next, err
	}
	for _, lines := range w.lines {
		for _, l := range lines {
			l.read(answers[l.key])
			if !now.Before(l.due) {
				// A round can be held up, and the probe must still get its time.
				l.probe(time.Now(), func(probe loader.Probe) bool { return w.send(l, probe) })
			}
			if l.due.Before(next) {
				next = l.due
			}
		}
	}
	return next, nil
}
