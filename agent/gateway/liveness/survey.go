package liveness

import (
	"context"
	"errors"
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"neutrino/agent/local"
	"neutrino/agent/worker"
	"neutrino/loader"
)

// These stand for a link in the keys of a Surveyor's probes.
const (
	checkLink = math.MaxUint32 - 1 + iota
	surveyLink
)

const (
	// answerWait ends a round whose answers have not all come.
	answerWait = 250 * time.Millisecond
	// roundsToBelieve is how often in a row a size must be lost.
	roundsToBelieve = 3
	// rungs is how many sizes a round tries between the largest that has passed and the smallest that has not.
	rungs          = 15
	hostsPerSurvey = 50
)

// Surveyor finds the largest packet that the tunnel to each host carries there and back. A probe's
// sequence number ends in its size, and the programs keep the highest that is answered.
type Surveyor struct {
	Answers loader.Table[loader.PeerKey, loader.ProbeAnswer]
	Sender  Sender
	Fabric  func() *Fabric

	checking sync.Mutex
	// trials and turn belong to Survey.
	trials map[uint16]*trial
	turn   int
}

// trial is what is known of the way to one host.
type trial struct {
	local.Path
	host uint16
	// lost is the smallest size above Largest that has been tried, and failures counts the rounds in a row that lost some.
	lost, failures int
	recent         [roundsToBelieve]int
}

func (t *trial) settled() bool {
	return t.failures == 0 || t.failures >= roundsToBelieve && (t.Largest == 0 || t.lost == t.Largest+1)
}

func (t *trial) sizes(least int) []int {
	sizes := []int{bareSize}
	if !t.FirstRelease {
		sizes = append(sizes, least, t.Size)
	}
	for rung := 0; t.Largest > 0 && t.failures > 0 && rung <= rungs+1; rung++ {
		sizes = append(sizes, t.Largest+(t.lost-t.Largest)*rung/(rungs+1))
	}
	return slices.Compact(slices.Sorted(slices.Values(sizes)))
}

// take notes a round in which sizes were tried, and passed was the largest to be answered, or -1.
func (t *trial) take(sizes []int, passed int, hello loader.Hello) {
	if t.Bare = passed >= 0; t.Bare {
		t.FirstRelease = !hello.Tunnels
	}
	t.recent = [roundsToBelieve]int{max(0, passed), t.recent[0], t.recent[1]}
	if t.failures++; passed == t.Size || t.Bare && t.FirstRelease {
		t.failures, t.recent = 0, [roundsToBelieve]int{}
	}
	t.Largest, t.lost = max(passed, slices.Max(t.recent[:])), t.Size
	if i := slices.IndexFunc(sizes, func(size int) bool { return size > t.Largest }); i >= 0 {
		t.lost = sizes[i]
	}
}

// newTrial begins with a bare probe, since a host of the first release would count any other as a drop.
func (f *Fabric) newTrial(host uint16, size int) *trial {
	return &trial{host: host, Path: local.Path{Host: f.Hosts[host].Name, Size: size, Tunnel: f.TunnelType, FirstRelease: true}}
}

func (s *Surveyor) round(ctx context.Context, fabric *Fabric, link uint32, trials []*trial) (err error) {
	const sizeBits = 16
	base, least := uint64(time.Now().UnixMilli())<<sizeBits, fabric.TunnelType.Overhead(fabric.Self.TunnelIP.Is6())+len(Sign(loader.Probe{}, loader.ProbeSecret{}))
	keyOf := func(t *trial) loader.PeerKey { return loader.PeerKey{Link: link, Host: t.host} }
	tried := make([][]int, len(trials))
	for i, t := range trials {
		err = errors.Join(err, s.Answers.Put(keyOf(t), loader.ProbeAnswer{Secret: secretOf(fabric.Hosts[t.host]), Sequence: base - 1}))
		tried[i] = t.sizes(least)
		for _, size := range tried[i] {
			fabric.sendOnUnderlay(s.Sender, loader.Probe{Asked: keyOf(t), Sequence: base | uint64(size)}, size)
		}
		worker.Sleep(ctx, 200*time.Microsecond, nil) // A burst would lose probes in this host's own queue.
	}
	var answers map[loader.PeerKey]loader.ProbeAnswer
	awaited := func(t *trial) bool {
		answer := answers[keyOf(t)]
		return answer.Sequence < base || answer.Sequence != base|uint64(t.Size) && !t.FirstRelease
	}
	for waited := time.Duration(0); waited < answerWait && err == nil && slices.ContainsFunc(trials, awaited); waited += retryInterval {
		worker.Sleep(ctx, retryInterval, nil)
		answers, err = s.Answers.All()
	}
	for i, t := range trials {
		if answer := answers[keyOf(t)]; err == nil {
			t.take(tried[i], max(-1, int(answer.Sequence-base)), answer.Testimony)
		}
		err = errors.Join(err, s.Answers.Delete(keyOf(t)))
	}
	return errors.Join(err, ctx.Err())
}

// Check tries the tunnels to the hosts, or to all, with packets of up to a size.
func (s *Surveyor) Check(ctx context.Context, size int, hosts ...string) (paths []local.Path, err error) {
	const mostRounds = 12
	s.checking.Lock()
	defer s.checking.Unlock()
	fabric := s.Fabric()
	if fabric == nil {
		return nil, errors.New("the agent has not synced with the server yet")
	}
	var trials []*trial
	for number, host := range fabric.Hosts {
		if number != fabric.Self.Number && (len(hosts) == 0 || slices.Contains(hosts, host.Name)) {
			trials = append(trials, fabric.newTrial(number, size))
		}
	}
	open := slices.Clone(trials)
	for round := 0; round < mostRounds && len(open) > 0 && err == nil; round++ {
		err = s.round(ctx, fabric, checkLink, open)
		open = slices.DeleteFunc(open, (*trial).settled)
	}
	for _, t := range trials {
		paths = append(paths, t.Path)
	}
	return paths, err
}

// Survey tries a few of the hosts in turn, and all that have lost a packet. It returns the paths that keep losing them.
func (s *Surveyor) Survey(ctx context.Context, size int, hosts map[string]bool) (broken []local.Path, err error) {
	fabric, before := s.Fabric(), s.trials
	if fabric == nil {
		return nil, nil
	}
	s.trials = map[uint16]*trial{}
	for number, hop := range fabric.NextHops {
		// Beyond its own device's MTU, the host tells senders so.
		if size := min(size, int(hop.MTU)); hosts[fabric.Hosts[number].Name] && number != fabric.Self.Number {
			if s.trials[number] = before[number]; before[number] == nil || before[number].Size != size {
				s.trials[number] = fabric.newTrial(number, size)
			}
		}
	}
	var due []*trial
	s.turn++
	for i, number := range slices.Sorted(maps.Keys(s.trials)) {
		if t := s.trials[number]; t.failures > 0 || i/hostsPerSurvey == s.turn%((len(s.trials)-1)/hostsPerSurvey+1) {
			due = append(due, t)
		}
	}
	err = s.round(ctx, fabric, surveyLink, due)
	for _, t := range due {
		if t.failures >= roundsToBelieve {
			broken = append(broken, t.Path)
		}
	}
	return broken, err
}
