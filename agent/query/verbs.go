package query

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"time"

	"neutrino/agent/inspect"
	"neutrino/agent/inspect/trace"
	"neutrino/agent/local"
	"neutrino/control/rpc"
)

// The questions, each of which is a command's.
var (
	Status     = declare("status", status)
	Check      = declare("check", check)
	Where      = onPins("where", where)
	Trace      = onPins("trace", traceOne)
	Flows      = onPins("flows", flows)
	DropCounts = onPins("drop_counts", dropCounts)
	Drops      = onPins("drops", drops)
)

func addAll[Item any](to Sink[Item], items []Item, err error) error {
	for i := 0; i < len(items) && err == nil; i++ {
		err = to.Add(items[i])
	}
	return err
}

func status(ctx context.Context, dirs inspect.Dirs, _ rpc.None, to Sink[inspect.Report]) error {
	report, err := dirs.Report(ctx)
	return addAll(to, []inspect.Report{report}, err)
}

// LeastCheckSize has room for a probe in any tunnel.
const LeastCheckSize = 256

// CheckRequest names the hosts to try, if not all, and the size, if not the full one.
type CheckRequest struct {
	To   []string `json:"to,omitempty"`
	Size int      `json:"size,omitempty"`
}

// Checked is one host's result.
type Checked struct {
	Host    string       `json:"host"`
	Working int          `json:"working"`
	Size    int          `json:"size"`
	Broken  []local.Path `json:"broken"`
	// NotTried are the hosts of the first release, which answer only outside the tunnel.
	NotTried []string `json:"not_tried,omitempty"`
}

func check(ctx context.Context, dirs inspect.Dirs, request CheckRequest, to Sink[Checked]) error {
	const largest = 65535
	if request.Size != 0 && (request.Size < LeastCheckSize || request.Size > largest) {
		return fmt.Errorf("--size: give from %d to %d bytes", LeastCheckSize, largest)
	}
	paths, err := local.Get[[]local.Path](ctx, dirs.Run, local.CheckPath+"?"+url.Values{"to": request.To, "size": {fmt.Sprint(request.Size)}}.Encode())
	own, statusErr := local.Get[local.Status](ctx, dirs.Run, local.StatusPath)
	checked := Checked{Host: own.Host}
	for _, path := range paths {
		switch checked.Size = path.Size; {
		case path.Problem() != "":
			checked.Broken = append(checked.Broken, path)
		case path.FirstRelease:
			checked.NotTried = append(checked.NotTried, path.Host)
		default:
			checked.Working++
		}
	}
	return addAll(to, []Checked{checked}, cmp.Or(err, statusErr))
}

func where(_ context.Context, host *inspect.Host, text string, to Sink[inspect.Owner]) error {
	return addAll(to, host.Search(text), nil)
}

// tracing admits one at a time, since each loads a copy of the programs.
var tracing = make(chan struct{}, 1)

func traceOne(ctx context.Context, host *inspect.Host, request trace.Request, to Sink[trace.Result]) error {
	select {
	case tracing <- struct{}{}:
		defer func() { <-tracing }()
	case <-ctx.Done():
		return ctx.Err()
	}
	tracer, err := trace.New(host)
	if err != nil {
		return err
	}
	defer tracer.Close()
	result, err := tracer.Trace(request)
	if err != nil {
		return err
	}
	return to.Add(*result)
}

// FlowsRequest asks for the open flows and, with an Interval, goes on with their changes.
type FlowsRequest struct {
	inspect.FlowSelection
	Interval time.Duration
	// Everywhere means that every host is asked.
	Everywhere bool
}

func flows(ctx context.Context, host *inspect.Host, request FlowsRequest, to Sink[inspect.Flow]) error {
	if port, err := host.FindPort(request.Port); err == nil && port.Host != "" && port.Host != host.Self && !request.Everywhere {
		to.Note(fmt.Sprintf("%s is on %s, and its flows are listed there", inspect.PortObject(port), port.Host))
	}
	if request.Interval == 0 {
		found, err := host.Flows(request.FlowSelection)
		return addAll(to, found, err)
	} else if request.Interval < 10*time.Millisecond {
		return errors.New("--interval: give at least 10ms")
	}
	return host.FollowFlows(ctx, request.FlowSelection, request.Interval, func(changes []inspect.Flow) error { return addAll(to, changes, nil) })
}

func dropCounts(_ context.Context, host *inspect.Host, reasons []string, to Sink[inspect.DropCount]) error {
	counts, err := inspect.DropCounts(host.Pins, reasons)
	return addAll(to, counts, err)
}

// Captured is a drop with the start of its frame. A watch begins with a zero one.
type Captured struct {
	inspect.Drop
	Bytes []byte `json:"bytes"`
}

func drops(ctx context.Context, host *inspect.Host, selection inspect.DropSelection, to Sink[Captured]) error {
	watch, err := host.WatchDrops(selection)
	if err != nil {
		return err
	}
	defer watch.Close()
	var lost uint64
	var notedAt time.Time
	noteLosses := func() {
		if now := watch.Lost(); now > lost {
			to.Note(fmt.Sprintf("%d more drops came too fast to be shown; the counts include them", now-lost))
			lost = now
		}
	}
	defer noteLosses()
	for err = to.Add(Captured{}); err == nil; {
		var drop inspect.Drop
		if drop, err = watch.Next(ctx); err == nil {
			err = to.Add(Captured{drop, drop.Data})
		}
		if time.Since(notedAt) > time.Second {
			noteLosses()
			notedAt = time.Now()
		}
	}
	return err
}
