package conntrack

import (
	"errors"
	"net/netip"

	"neutrino/loader"
)

// Report tells a host that picks members of one connection. Hosts of different versions exchange it, so no field may be renamed.
type Report struct {
	Listener, Member, VNI uint32
	Protocol              uint8
	Frontend, Client      netip.AddrPort
	IdleSeconds           uint32
	Ended                 bool
}

func reportOf(flow *loader.Flow, now uint32) Report {
	frontend, client := flow.Wire.Ends()
	return Report{flow.Object, flow.Member, flow.Vni, flow.Protocol, frontend, client, uint32(max(0, int32(now-flow.LastSeen))), false}
}

func (r Report) frontend() loader.AddressKey { return loader.NewAddressKey(r.VNI, r.Frontend.Addr()) }

// Feed collects the reports about some frontends for one other host.
type Feed struct {
	sweeper   *Sweeper
	frontends map[loader.AddressKey]bool
	waiting   []Report
}

// NewFeed returns one for no frontend, which the caller must Close.
func (s *Sweeper) NewFeed() *Feed {
	feed := &Feed{sweeper: s}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.feeds[feed] = struct{}{}
	return feed
}

// Follow replaces the frontends. Each new one starts with all its open connections.
func (f *Feed) Follow(frontends []loader.AddressKey) {
	f.sweeper.mu.Lock()
	defer f.sweeper.mu.Unlock()
	before, added := f.frontends, false
	f.frontends = map[loader.AddressKey]bool{}
	for _, frontend := range frontends {
		f.frontends[frontend], added = true, added || !before[frontend]
	}
	for i := 0; added && i < len(f.sweeper.blocks); i++ {
		for _, flow := range f.sweeper.blocks[i].flows {
			if c := flow.connection; c != nil && c.reportedAt != 0 && f.frontends[c.frontend()] && !before[c.frontend()] {
				f.waiting = append(f.waiting, c.Report)
			}
		}
	}
}

func (f *Feed) offer(reports []Report) {
	for _, report := range reports {
		if f.frontends[report.frontend()] {
			f.waiting = append(f.waiting, report)
		}
	}
}

// Take returns the reports since the last call, in order.
func (f *Feed) Take() (reports []Report) {
	f.sweeper.mu.Lock()
	defer f.sweeper.mu.Unlock()
	reports, f.waiting = f.waiting, nil
	return reports
}

// Close ends the feed.
func (f *Feed) Close() {
	f.sweeper.mu.Lock()
	defer f.sweeper.mu.Unlock()
	delete(f.sweeper.feeds, f)
}

// doubt is the moment from which a choice must have been reported. A choice has that of its last report as its generation.
type doubt struct{ second, millisecond uint32 }

func newDoubt() doubt { return doubt{loader.Now(), loader.NowMilliseconds()} }

func (d doubt) covers(flow *loader.Flow) bool {
	return flow.Translation == loader.TranslationChoice && flow.LastSeen <= d.second && int32(flow.Generation-d.millisecond) < 0
}

// Doubt says that a host is about to report all its open connections. The choices that it leaves out then end.
func (s *Sweeper) Doubt(host uint16) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.newDoubts[host] = newDoubt()
}

// Learn has this host keep the choices of the reported connections, and their clients' persistence.
func (s *Sweeper) Learn(reports []Report) error {
	now, choices, persistent := loader.Now(), make([]loader.Flow, len(reports)), map[serviceKey]loader.Service{}
	learnt := loader.NowMilliseconds()
	var errs []error
	for i, r := range reports {
		tuple := loader.TupleOf(r.Frontend, r.Client)
		choices[i] = loader.Flow{
			Owner: r.Listener, Protocol: r.Protocol, Tuple: tuple, Wire: tuple, Translation: loader.TranslationChoice, Opener: loader.OpenerNetwork,
			Vni: r.VNI, Member: r.Member, LastSeen: now, Generation: learnt,
		}
		if !r.Ended {
			choices[i].Status.State = loader.FlowEstablished
		}
		key := serviceKey{r.frontend(), r.Frontend.Port(), r.Protocol, r.Member}
		service, known := persistent[key]
		if !known {
			if service = s.owners.readService(key).Service; !s.accepts(r.Member) {
				service.PersistenceSeconds = 0
			}
			persistent[key] = service
		}
		if r.IdleSeconds < service.PersistenceSeconds {
			errs = append(errs, s.notePersistence(service, r, now-r.IdleSeconds))
		}
	}
	return errors.Join(append(errs, s.dataplane.AdoptFlows(choices))...)
}
