package calls

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"neutrino/control/rpc"
)

const (
	// Every server subscribes in one group, so each call reaches one of them.
	queueGroup      = "neutrino"
	workersPerTopic = 4
	queueLength     = 8192
	// A call older than this has been given up on. Serving it would only delay its retry.
	callLifetime = 20 * time.Second
)

// Queues serves calls from the bus. Each topic has its own queue and workers, so a
// heartbeat never waits behind a fetch.
type Queues struct {
	conn   *nats.Conn
	mux    *rpc.Mux
	origin rpc.Origin
	log    *slog.Logger

	seconds  *prometheus.HistogramVec
	failures *prometheus.CounterVec
	dropped  *prometheus.CounterVec

	stop          context.CancelFunc
	subscriptions []*nats.Subscription
	workers       sync.WaitGroup
}

type queuedCall struct {
	message *nats.Msg
	arrived time.Time
}

// Serve answers calls until Close.
func Serve(conn *nats.Conn, mux *rpc.Mux, origin rpc.Origin, metrics prometheus.Registerer, log *slog.Logger) (*Queues, error) {
	ctx, stop := context.WithCancel(context.Background())
	register := promauto.With(metrics)
	q := &Queues{
		conn: conn, mux: mux, origin: origin, log: log, stop: stop,
		seconds: register.NewHistogramVec(prometheus.HistogramOpts{
			Name: "neutrino_server_call_duration_seconds", Help: "Time from an agent's call arriving to its answer.",
			Buckets: prometheus.ExponentialBuckets(0.001, 4, 8),
		}, []string{"verb"}),
		failures: register.NewCounterVec(prometheus.CounterOpts{
			Name: "neutrino_server_call_failures_total", Help: "Agents' calls that were answered with an error.",
		}, []string{"verb"}),
		dropped: register.NewCounterVec(prometheus.CounterOpts{
			Name: "neutrino_server_calls_dropped_total", Help: "Agents' calls left unanswered because the server was overloaded.",
		}, []string{"topic"}),
	}
	for _, topic := range []rpc.Topic{rpc.TopicReports, rpc.TopicL2, rpc.TopicL3, rpc.TopicLB} {
		queue := make(chan queuedCall, queueLength)
		register.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "neutrino_server_calls_queued", Help: "Agents' calls that wait for a worker.",
			ConstLabels: prometheus.Labels{"topic": string(topic)},
		}, func() float64 { return float64(len(queue)) })
		if err := q.serveTopic(ctx, topic, queue); err != nil {
			q.Close()
			return nil, fmt.Errorf("listen for calls on %s: %w", topic, err)
		}
	}
	if conn.IsConnected() {
		_ = conn.Flush() // if the connection has just dropped, it subscribes again by itself
	}
	return q, nil
}

func (q *Queues) serveTopic(ctx context.Context, topic rpc.Topic, queue chan queuedCall) error {
	dropped := q.dropped.WithLabelValues(string(topic))
	subscription, err := q.conn.QueueSubscribe(rpc.CallsOfTopic(topic), queueGroup, func(message *nats.Msg) {
		select {
		case queue <- queuedCall{message, time.Now()}:
		default:
			dropped.Inc()
		}
	})
	if err != nil {
		return err
	}
	q.subscriptions = append(q.subscriptions, subscription)
	for range workersPerTopic {
		q.workers.Go(func() {
			for {
				select {
				case <-ctx.Done():
					return
				case call := <-queue:
					if time.Since(call.arrived) > callLifetime {
						dropped.Inc()
					} else {
						q.answer(ctx, call)
					}
				}
			}
		})
	}
	return nil
}

func (q *Queues) answer(ctx context.Context, call queuedCall) {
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
		q.log.Warn("call failed", "subject", call.message.Subject, "error", err)
	}
}

// Close stops taking calls, and waits for those in progress.
func (q *Queues) Close() {
	for _, subscription := range q.subscriptions {
		_ = subscription.Unsubscribe() // fails only once the connection is closed
	}
	q.stop()
	q.workers.Wait()
}
