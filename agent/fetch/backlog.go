package fetch

import (
	"cmp"
	"slices"
	"time"

	"neutrino/control/rpc"
)

const (
	// After slowCall a call no longer keeps the next one waiting, and its batch is asked for again in parts.
	slowCall   = 500 * time.Millisecond
	batchParts = 8
	// A job is stuck once its call has run for stuckCall, or it has failed stuckFailures times by itself.
	stuckCall, stuckFailures = 3 * time.Second, 3
	// At most promptCalls are under way that are not slow yet. With the slow ones, a lane has laneCalls and
	// the host mostCalls, of which half are kept for lanes that have none.
	promptCalls, laneCalls, mostCalls = 4, 6, 32
)

// A lane is a project's id, or one of these, or empty for objects whose project is not known yet.
const hostLane, routineLane = " host", " routine"

// tick orders what happens in the fetcher.
type tick uint64

// job is an interest that is to be fetched. It stays in the backlog until that has succeeded.
type job struct {
	interest
	project string
	// since is the earliest reason to fetch it, and again the earliest that came after the fetch began.
	// turn is its place in its lane.
	since, again, turn tick
	// routine means that only a full sync asks for it, and awaited that the host has never had it.
	routine, awaited bool
	// call is the one under way whose answer counts.
	call *call
	// batch is how many may be asked for together with it.
	batch   int
	listing *listing

	err      error
	failures int
	retryAt  time.Time
}

// call is a fetch under way, of jobs of one kind.
type call struct {
	jobs  []*job
	lane  string
	began time.Time
	// overtaken is set for a page. It has the ports that other calls have answered for meanwhile.
	overtaken set[string]
}

func (c *call) slow(now time.Time) bool { return now.Sub(c.began) >= slowCall }
func (c *call) part() int               { return (len(c.jobs) + batchParts - 1) / batchParts }

func (j *job) lane() string {
	switch {
	case ofHost(j.interest):
		return hostLane
	case j.routine:
		return routineLane
	}
	return j.project
}

// stuck means that nothing else should wait for the job.
func (j *job) stuck(now time.Time) bool {
	return !ofHost(j.interest) && (j.failures >= stuckFailures || j.call != nil && now.Sub(j.call.began) >= stuckCall)
}

// room is the size of the batch in which the job can be asked for now, or zero.
func (j *job) room(now time.Time) int {
	switch {
	case j.call == nil && !now.Before(j.retryAt):
		return j.batch
	case j.call != nil && len(j.call.jobs) > 1 && j.call.slow(now) && !j.routine:
		return j.call.part()
	}
	return 0
}

// lane is what is remembered of one while it has jobs.
type lane struct {
	served tick
	// retryAt spaces the retries of a lane in which many jobs fail.
	retryAt time.Time
}

// backlog decides what is fetched next. Lanes take turns, and each serves its oldest job first.
type backlog struct {
	jobs    map[interest]*job
	running set[*call]
	lanes   map[string]lane
	clock   tick
}

func (b *backlog) tick() tick {
	b.clock++
	return b.clock
}

// add has the interest fetched by a call that begins after now.
func (b *backlog) add(i interest, project string, since tick, routine bool) *job {
	j := b.jobs[i]
	if j == nil {
		j = &job{interest: i, project: project, since: since, turn: b.clock, routine: true, batch: 1}
		if resources[i.Kind] != nil && i != allHosts {
			j.batch = rpc.MaxBatch
		}
		b.jobs[i] = j
	} else if j.call != nil || j.listing != nil {
		j.again = min(cmp.Or(j.again, since), since)
	}
	if j.since = min(j.since, since); !routine {
		// The change may be what mends it.
		j.routine, j.retryAt = false, time.Time{}
	}
	return j
}

// next returns a call that may begin now, or nil.
func (b *backlog) next(now time.Time) *call {
	calls, prompt := map[string]int{}, set[string]{}
	for c := range b.running {
		if calls[c.lane]++; !c.slow(now) {
			prompt.add(c.lane)
		}
	}
	if len(prompt) >= promptCalls || len(b.running) >= mostCalls {
		return nil
	}
	var first *job
	for _, j := range b.jobs {
		name := j.lane()
		switch {
		case j.room(now) == 0, prompt.has(name), calls[name] >= laneCalls, calls[name] > 0 && len(b.running) >= mostCalls/2:
		case j.failures > 0 && (calls[name] >= laneCalls/2 || now.Before(b.lanes[name].retryAt)):
		case j.interest == allHosts && b.jobs[registration] != nil:
		case first == nil || b.compare(j, first) < 0:
			first = j
		}
	}
	if first == nil {
		return nil
	}
	return b.begin(first, now)
}

func (b *backlog) compare(x, y *job) int {
	if order := cmp.Or(cmp.Compare(b.lanes[x.lane()].served, b.lanes[y.lane()].served), cmp.Compare(x.turn, y.turn)); order != 0 {
		return order
	}
	return cmp.Compare(slices.Index(fetchOrder, x.Kind), slices.Index(fetchOrder, y.Kind))
}

func (b *backlog) begin(first *job, now time.Time) *call {
	c, room := &call{jobs: []*job{first}, lane: first.lane(), began: now}, first.room(now)
	for _, j := range b.jobs {
		if len(c.jobs) == room {
			break
		} else if j != first && j.Kind == first.Kind && j.lane() == c.lane && j.room(now) == room {
			c.jobs = append(c.jobs, j)
		}
	}
	for _, j := range c.jobs {
		if j.call, j.batch = c, room; j.listing == nil {
			j.again = 0
		}
	}
	b.running.add(c)
	b.lanes[c.lane] = lane{b.tick(), b.lanes[c.lane].retryAt}
	return c
}

// end returns those of a call's jobs for which its answer counts.
func (b *backlog) end(c *call) (jobs []*job) {
	delete(b.running, c)
	for _, j := range c.jobs {
		if j.call == c && b.jobs[j.interest] == j {
			j.call, j.turn, jobs = nil, b.clock, append(jobs, j)
		}
	}
	return jobs
}

func (b *backlog) succeed(j *job) {
	j.err, j.failures = nil, 0
	switch {
	case j.listing != nil: // it has further pages
	case j.again != 0:
		j.since, j.again, j.awaited = j.again, 0, false
	default:
		if delete(b.jobs, j.interest); len(b.jobs) == 0 {
			// A Go map never shrinks, and ranging over it costs its largest size.
			b.jobs, b.lanes = map[interest]*job{}, map[string]lane{}
		}
	}
}

// fail blames a job only for a call that it had to itself.
func (b *backlog) fail(j *job, c *call, err error, now time.Time) {
	if j.batch = c.part(); len(c.jobs) > 1 {
		return
	}
	const mostDoublings = 10
	j.retryAt = now.Add(jitter(min(firstRetry<<min(j.failures, mostDoublings), lastRetry)))
	j.err, j.failures = err, j.failures+1
	b.lanes[c.lane] = lane{b.lanes[c.lane].served, now.Add(firstRetry)}
}

func (b *backlog) any(matches func(*job) bool) bool {
	for _, j := range b.jobs {
		if matches(j) {
			return true
		}
	}
	return false
}

// covers reports whether all that was asked for by then has been fetched, with all that it needs.
func (b *backlog) covers(then tick) bool {
	return !b.any(func(j *job) bool { return j.since <= then || j.awaited })
}

// awaits reports whether the host has never had the interest, and it is worth waiting for.
func (b *backlog) awaits(i interest, now time.Time) bool {
	j := b.jobs[i]
	return j != nil && j.awaited && !j.stuck(now)
}
