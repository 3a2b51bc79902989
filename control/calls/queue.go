package calls

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"runtime/debug"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"neutrino/control/rpc"
	"neutrino/control/store"
)

const (
	// Every server subscribes in one group, so each call reaches one of them.
	queueGroup      = "neutrino"
	workersPerTopic = 4
	// QueueLength is how many calls of one topic can wait for a worker.
	QueueLength = 8192
	// A call older than this has been given up on. Serving it would only delay its retry.
	callLifetime = 20 * time.Second
	// A fleet repeats a failing call many times a second, and the log tells of each kind once in this time.
	logPause = time.Minute
)

// LatencyBuckets run from 1 ms to 16 s.
var LatencyBuckets = prometheus.ExponentialBuckets(0.001, 2, 15)

// Queues serves calls from the bus. Each topic has its own queue and workers, so a
// heartbeat never waits behind a fetch.
type Queues struct {
	conn   *nats.Conn
	mux    *rpc.Mux
	origin func() rpc.Origin
	log    *slog.Logger

	seconds  *prometheus.HistogramVec
	failures *prometheus.CounterVec
	dropped  *prometheus.CounterVec

	stop          context.CancelFunc
	subscriptions []*nats.Subscription
	workers       sync.WaitGroup

	mutex sync.Mutex
	// pending are the calls that are queued or being served, with the time that they came.
	pending  map[*nats.Msg]time.Time
	loggedAt map[string]time.Time
}

type queuedCall struct {
	message *nats.Msg
	arrived time.Time
}

// Serve answers calls until Close.
func Serve(conn *nats.Conn, mux *rpc.Mux, origin func() rpc.Origin, metrics prometheus.Registerer, log *slog.Logger) (*Queues, error) {
	ctx, stop := context.WithCancel(context.Background())
	register := promauto.With(metrics)
	q := &Queues{
		conn: conn, mux: mux, origin: origin, log: log, stop: stop,
		pending: map[*nats.Msg]time.Time{}, loggedAt: map[string]time.Time{},
		seconds: register.NewHistogramVec(prometheus.HistogramOpts{
			Name: "neutrino_server_call_duration_seconds", Help: "Time from an agent's call arriving to its answer.",
			Buckets: LatencyBuckets,
		}, []string{"verb"}),
		failures: register.NewCounterVec(prometheus.CounterOpts{
			Name: "neutrino_server_call_failures_total", Help: "Agents' calls that were answered with an error.",
		}, []string{"verb"}),
		dropped: register.NewCounterVec(prometheus.CounterOpts{
			Name: "neutrino_server_calls_dropped_total", Help: "Agents' calls that were turned away because the server was overloaded.",
		}, []string{"topic"}),
	}
	for _, verb := range mux.Verbs() {
		q.failures.WithLabelValues(verb) // so that the first failure is an increase
	}
	for _, topic := range rpc.Topics() {
		queue := make(chan queuedCall, QueueLength)
		register.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "neutrino_server_calls_queued", Help: "Agents' calls that wait for a worker.",
			ConstLabels: prometheus.Labels{"topic": string(topic)},
		}, func() float64 { return float64(len(queue)) })
		if err := q.serveTopic(ctx, topic, queue); err != nil {
			q.Close()
			return nil, fmt.Errorf("listen for calls on %s: %w", topic, err)
		}
	}
	q.workers.Go(func() { q.reassure(ctx) })
	if conn.IsConnected() {
		_ = conn.Flush() // if the connection has just dropped, it subscribes again by itself
	}
	return q, nil
}

func (q *Queues) serveTopic(ctx context.Context, topic rpc.Topic, queue chan queuedCall) error {
	dropped := q.dropped.WithLabelValues(string(topic))
	turnAway := func(call queuedCall) {
		q.forget(call)
		dropped.Inc()
		_ = rpc.TurnAway(q.conn, call.message) // the caller otherwise finds out by the silence
		q.warn(string(topic), "overloaded: turning calls away, which agents will repeat", "topic", topic)
	}
	subscription, err := q.conn.QueueSubscribe(rpc.CallsOfTopic(topic), queueGroup, func(message *nats.Msg) {
		call := queuedCall{message, time.Now()}
		q.remember(call)
		select {
		case queue <- call:
		default:
			turnAway(call)
		}
	})
	if err != nil {
		return err
	}
	q.subscriptions = append(q.subscriptions, subscription)
	workers := make(chan struct{}, workersPerTopic)
	q.workers.Go(func() {
		for {
			select {
			case <-ctx.Done():
				return
			case workers <- struct{}{}:
			}
			select {
			case <-ctx.Done():
				return
			case call := <-queue:
				// A call that waits for the writer gives up its worker, or a few would hold up every fetch and heartbeat.
				release := sync.OnceFunc(func() { <-workers })
				q.workers.Go(func() {
					defer release()
					if time.Since(call.arrived) > callLifetime {
						turnAway(call)
					} else {
						q.answer(store.For(ctx, store.Party{Name: "hosts on " + string(topic), OnWait: release}), call)
					}
				})
			}
		}
	})
	return nil
}

func (q *Queues) remember(call queuedCall) {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	q.pending[call.message] = call.arrived
}

func (q *Queues) forget(call queuedCall) {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	delete(q.pending, call.message)
}

// reassure tells the callers that have waited a while that their calls are not lost.
func (q *Queues) reassure(ctx context.Context) {
	for ticks := time.Tick(rpc.ReassureInterval); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
		q.mutex.Lock()
		pending := maps.Clone(q.pending)
		q.mutex.Unlock()
		for message, arrived := range pending {
			if waited := time.Since(arrived); waited > rpc.ReassureInterval/2 && waited < callLifetime {
				_ = rpc.Reassure(q.conn, message) // the caller otherwise repeats the call
			}
		}
	}
}

func (q *Queues) answer(ctx context.Context, call queuedCall) {
	defer q.forget(call)
	defer func() {
		if cause := recover(); cause != nil {
			q.log.Error("call panicked", "subject", call.message.Subject, "cause", cause, "stack", string(debug.Stack()))
		}
	}()
	ctx, cancel := context.WithTimeout(ctx, callLifetime)
	defer cancel()
	verb, err := q.mux.Answer(ctx, q.conn, q.origin, call.message)
	if !q.mux.Handles(verb) {
		verb = "unknown" // the caller chose it, and must not be able to add series
	}
	q.seconds.WithLabelValues(verb).Observe(time.Since(call.arrived).Seconds())
	if err != nil && !errors.Is(ctx.Err(), context.Canceled) {
		q.failures.WithLabelValues(verb).Inc()
		q.warn(verb, "call failed", "subject", call.message.Subject, "error", err)
	}
}

// warn logs the repeats of a verb's or a topic's trouble only when debugging.
func (q *Queues) warn(about, message string, details ...any) {
	level := slog.LevelDebug
	q.mutex.Lock()
	if time.Since(q.loggedAt[about]) > logPause {
		level, q.loggedAt[about] = slog.LevelWarn, time.Now()
	}
	q.mutex.Unlock()
	q.log.Log(context.Background(), level, message, details...)
}

// Close stops taking calls, and waits for those in progress.
func (q *Queues) Close() {
	for _, subscription := range q.subscriptions {
		_ = subscription.Unsubscribe() // fails only once the connection is closed
	}
	q.stop()
	q.workers.Wait()
}
