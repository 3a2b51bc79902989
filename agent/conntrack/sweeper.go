// Package conntrack looks after the host's table of flows. It ends those that have timed out or lost
// their port, counts the members' connections, and tells the hosts that pick members of them.
package conntrack

import (
	"cmp"
	"errors"
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/time/rate"

	"neutrino/loader"
)

const (
	// reportAge spares other hosts the connections that end at once, and leaves time to report the rest within a second.
	reportAge = 400 * time.Millisecond
	// A reported connection is reported again after refreshSeconds. Its choice lasts leaseSeconds
	// without that, in case the report of its end was lost.
	refreshSeconds, leaseSeconds = 120, 600
	// doubtSeconds is the time that a host has to report its connections again.
	doubtSeconds = 5
	// movingSeconds outlasts the writing of a port's new place.
	movingSeconds = 3
)

// Dataplane is the programs, as loader.Dataplane has them.
type Dataplane interface {
	FlowBlocks() int
	TakeChangedBlocks() ([]int, error)
	ReadFlows(block int, visit func(*loader.StoredFlow)) error
	EndFlows(flows []loader.StoredFlow) error
	AdoptFlows(flows []loader.Flow) error
	KeptFlows() (kept, capacity int, err error)
	SetFlowShare(flows int) error
	Generation() (uint32, error)
	TendSlices(orders []loader.SliceOrder) error
}

// Sweeper reads only the blocks of the table in which something has changed or is due.
// One goroutine may call Sweep, and any the other methods.
type Sweeper struct {
	dataplane Dataplane
	send      func(ifindex int, frame []byte, mark uint32) error
	owners    owners
	share     int
	// doubts says when each host last began its reports anew.
	doubts map[uint16]doubt
	// lostSlices have flows, but have gone to another host. freedAt is the second in which freeSlices last ran.
	lostSlices map[loader.SliceKey]bool
	freedAt    uint32

	mu     sync.Mutex // guards what follows
	blocks []block
	census census
	feeds  map[*Feed]struct{}
	// newDoubts are those that no sweep has seen.
	newDoubts map[uint16]doubt
	// newClients is by pool; see admitsUnproven.
	newClients map[uint32]*rate.Limiter
	// movedAt has the second of each port's latest call of Moving.
	movedAt map[uint32]uint32
}

// block is what the last reading of one block found.
type block struct {
	// due is the second at which it must be read again. Zero is at the next sweep.
	due   uint32
	flows []tracked
}

// tracked is a flow that is counted or reported.
type tracked struct {
	handle uint32
	tally  tally
	// connection is nil unless the flow is a member's.
	*connection
}

type connection struct {
	Report
	port      uint32
	firstSeen time.Time
	// reportedAt is zero until it has been reported as open. told is set once it has been reported at all.
	reportedAt uint32
	told       bool
}

// NewSweeper returns one that sends its resets through send.
func NewSweeper(dataplane Dataplane, tables loader.Tables, send func(ifindex int, frame []byte, mark uint32) error) *Sweeper {
	return &Sweeper{
		dataplane: dataplane, send: send, owners: newOwners(tables),
		blocks: make([]block, dataplane.FlowBlocks()), census: newCensus(), feeds: map[*Feed]struct{}{},
		doubts: map[uint16]doubt{}, newDoubts: map[uint16]doubt{}, newClients: map[uint32]*rate.Limiter{}, movedAt: map[uint32]uint32{},
	}
}

// sweep is one call of Sweep.
type sweep struct {
	*Sweeper
	at      time.Time
	now     uint32
	ended   []loader.StoredFlow
	reports []Report
	errs    []error
}

// Sweep brings the counts and the feeds up to date. With all set, it reads the whole table.
func (s *Sweeper) Sweep(at time.Time, all bool) error {
	generation, generationErr := s.dataplane.Generation()
	changedOwners, ownersErr := s.owners.refresh(generation)
	changed, err := s.dataplane.TakeChangedBlocks()
	if err = errors.Join(generationErr, ownersErr, err); err != nil {
		return err
	}
	s.mu.Lock()
	all = all || len(s.newDoubts)+len(s.lostSlices) > 0
	maps.Copy(s.doubts, s.newDoubts)
	clear(s.newDoubts)
	maps.DeleteFunc(s.movedAt, func(_, second uint32) bool { return loader.Now()-second > movingSeconds })
	s.mu.Unlock()
	pass := &sweep{Sweeper: s, at: at, now: loader.Now()}
	for _, i := range changed {
		s.blocks[i].due = 0
	}
	for i := range s.blocks {
		if b := &s.blocks[i]; all || b.due <= pass.now || changedOwners {
			pass.read(i, b)
		}
	}
	s.owners.swept()
	s.lostSlices = nil
	if err := errors.Join(append(pass.errs, s.dataplane.EndFlows(pass.ended), s.setShare())...); err != nil {
		return err
	}
	return s.freeSlices(pass.now, all)
}

func (p *sweep) read(index int, b *block) {
	var found []tracked
	due := uint32(math.MaxUint32)
	err := p.dataplane.ReadFlows(index, func(flow *loader.StoredFlow) {
		entry := tracked{handle: flow.Handle}
		if i := slices.IndexFunc(b.flows, func(t tracked) bool { return t.handle == flow.Handle }); i >= 0 {
			entry = b.flows[i]
		}
		due = min(due, p.examine(flow, &entry))
		if entry.tally != (tally{}) || entry.connection != nil {
			found = append(found, entry)
		}
	})
	if err != nil {
		p.errs = append(p.errs, err)
		return
	}
	var ends []Report
	for _, old := range b.flows {
		if old.connection != nil && old.reportedAt != 0 && !slices.ContainsFunc(found, func(t tracked) bool { return t.connection == old.connection }) &&
			!p.isMoving(old.port) {
			ends = append(ends, old.ending())
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.census.add(b.flows, -1)
	p.census.add(found, +1)
	b.flows, b.due = found, due
	for feed := range p.feeds {
		feed.offer(ends)
		feed.offer(p.reports)
	}
	p.reports = p.reports[:0]
}

func (c *connection) ending() Report {
	report := c.Report
	report.Ended = true
	return report
}

// examine brings the entry up to date with its flow, and returns the second at which to look again.
func (p *sweep) examine(flow *loader.StoredFlow, entry *tracked) (due uint32) {
	entry.tally = tally{}
	// The others make room by being evicted, and count for nothing.
	if !flow.Status.Kept && !flow.IsOpen() && !flow.IsBalanced() {
		return math.MaxUint32
	}
	service, owned := p.owners.of(&flow.Flow)
	owned = owned && (flow.Translation != loader.TranslationSNAT || !p.lostSlices[flow.Slice()])
	if !owned && p.isMoving(flow.Owner) {
		return p.now + 1
	}
	timeout, resets := p.timeoutOf(&flow.Flow, service.Service)
	due = flow.LastSeen + timeout + 1
	for _, doubt := range [...]doubt{p.doubts[service.place.Host], p.owners.moved[flow.Member]} {
		if !service.relayed && doubt.covers(&flow.Flow) {
			due = min(due, doubt.second+doubtSeconds)
		}
	}
	if owned && flow.IsBalanced() && flow.IsOpen() && flow.TimeoutBits != service.TimeoutBits {
		if p.errs = append(p.errs, p.retime(flow.Flow, service.TimeoutBits)); flow.TimeoutBits == 0 {
			due = p.now + 1 // Its first timeout counts from now.
		}
	}
	if flow.Status.State == loader.FlowClosed || !flow.Status.Kept && !flow.IsOpen() && flow.TimeoutBits == 0 && due <= p.now {
		due = math.MaxUint32
	} else if !owned || int32(p.now-due) >= 0 {
		if resets = resets && owned && flow.Protocol == unix.IPPROTO_TCP; resets {
			p.errs = append(p.errs, p.reset(&flow.Flow))
		}
		// The resets need the flow, and close it unless they are dropped.
		if !resets || p.now-due > 1 {
			p.ended = append(p.ended, *flow)
		}
		entry.connection = nil
		return 0
	}
	entry.tally = tallyOf(&flow.Flow, p.now)
	if entry.tally.opening {
		due = 0
	} else if !flow.IsOpen() && !flow.Status.Kept && flow.TimeoutBits == 0 {
		due = math.MaxUint32
	}
	if flow.IsBalanced() {
		due = min(due, p.follow(&flow.Flow, service.Service, entry))
	}
	return due
}

// timeoutOf also says whether the timeout is a listener's own, of which both ends are told.
func (p *sweep) timeoutOf(flow *loader.Flow, service loader.Service) (seconds uint32, own bool) {
	seconds = flow.Timeout(p.owners.timeouts)
	switch {
	case flow.Translation == loader.TranslationChoice && flow.TimeoutBits == 0:
		return leaseSeconds, false
	case !flow.IsBalanced() || flow.Status.State >= loader.FlowRevoked:
		return flow.LongestTimeout(p.owners.timeouts), false
	case flow.IsOpen():
		return cmp.Or(service.IdleSeconds, seconds), service.IdleSeconds != 0
	default:
		return cmp.Or(service.OpeningSeconds, seconds), service.OpeningSeconds != 0
	}
}

// follow reports a member's connection when that is due, and returns the second of the next report.
func (p *sweep) follow(flow *loader.Flow, service loader.Service, entry *tracked) (due uint32) {
	// A connection that has ended still leaves its client's persistence behind, unless it never got through its handshake.
	lasting := service.PersistenceSeconds != 0 && flow.Status.State == loader.FlowClosed && flow.Status.Used
	if !flow.IsOpen() && !lasting {
		entry.connection = nil
		return math.MaxUint32
	}
	if entry.connection == nil {
		entry.connection = &connection{port: flow.Owner, firstSeen: p.at}
	}
	c := entry.connection
	p.mu.Lock()
	defer p.mu.Unlock()
	switch c.Report = reportOf(flow, p.now); {
	case lasting:
		if !c.told || c.reportedAt != 0 {
			p.reports, c.told, c.reportedAt = append(p.reports, c.ending()), true, 0
		}
		return math.MaxUint32
	case p.at.Sub(c.firstSeen) < reportAge:
		return 0
	case c.reportedAt == 0 || p.now-c.reportedAt >= refreshSeconds:
		p.reports, c.told, c.reportedAt = append(p.reports, c.Report), true, p.now
	}
	return c.reportedAt + refreshSeconds
}

// setShare divides the table among the owners that use it, and one more.
func (s *Sweeper) setShare() error {
	_, capacity, err := s.dataplane.KeptFlows()
	s.mu.Lock()
	share := capacity / (len(s.census.kept) + 1)
	s.mu.Unlock()
	if err != nil || share == s.share {
		return err
	}
	s.share = share
	return s.dataplane.SetFlowShare(share)
}

// Active returns the open connections of each listener's members.
func (s *Sweeper) Active() map[loader.CounterKey]int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.census.open)
}

// SNATFlows returns how many established flows use each lease.
func (s *Sweeper) SNATFlows() map[loader.SNATLeaseKey]int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.census.snat)
}

// Relays reports whether a probe port has connections.
func (s *Sweeper) Relays(port uint32) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.census.relayed[port] > 0
}
