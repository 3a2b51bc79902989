package lab

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"net"
	"net/http"
	"slices"
	"sync"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
)

const dropsMetric = "neutrino_drops_total"

// Agent makes a request on the unix socket of a host's agent, and returns the body.
func (n *Node) Agent(ctx context.Context, method, path string) ([]byte, error) {
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", n.Path("run", "agent.sock"))
	}
	client := &http.Client{Transport: &http.Transport{DialContext: dial, DisableKeepAlives: true}, Timeout: 3 * Patience()}
	return request(ctx, client, method, "http://"+n.Name+path)
}

// Resync has a host's agent run a full sync, and returns when it is done.
func (n *Node) Resync(t T) {
	t.Helper()
	_, err := n.Agent(context.Background(), http.MethodPost, "/v1/resync")
	Must(t, err)
}

// Resync returns when every host has applied all that the API has accepted.
func (l *Lab) Resync(t T) {
	t.Helper()
	for _, host := range l.Hosts() {
		host.Resync(t)
	}
}

// Metrics is one reading of a daemon's /metrics, by name.
type Metrics map[string]*dto.MetricFamily

// Metrics reads a host's agent, or the server.
func (n *Node) Metrics(t T) Metrics {
	t.Helper()
	metrics, err := n.readMetrics()
	Must(t, err)
	return metrics
}

func (n *Node) readMetrics() (Metrics, error) {
	var text []byte
	var err error
	if n.isHost() {
		text, err = n.Agent(context.Background(), http.MethodGet, "/metrics")
	} else {
		text, err = request(context.Background(), n.HTTP(), http.MethodGet, "http://"+apiAddress+"/metrics")
	}
	if err != nil {
		return nil, fmt.Errorf("read the metrics of %s: %w", n.Name, err)
	}
	parser := expfmt.NewTextParser(model.UTF8Validation)
	return parser.TextToMetricFamilies(bytes.NewReader(text))
}

// By sums a metric's series by one label. A histogram counts its observations.
func (m Metrics) By(name, label string) map[string]float64 {
	sums := map[string]float64{}
	for _, series := range m[name].GetMetric() {
		key := ""
		for _, pair := range series.GetLabel() {
			if pair.GetName() == label {
				key = pair.GetValue()
			}
		}
		sums[key] += series.GetCounter().GetValue() + series.GetGauge().GetValue() +
			series.GetUntyped().GetValue() + float64(series.GetHistogram().GetSampleCount())
	}
	return sums
}

// Sum adds up all of a metric's series.
func (m Metrics) Sum(name string) float64 { return m.By(name, "")[""] }

// Drops returns how many packets a host has dropped for a reason.
func (n *Node) Drops(t T, reason string) int {
	t.Helper()
	return int(n.Metrics(t).By(dropsMetric, "reason")[reason])
}

// AwaitDrop calls provoke, and waits until the host has counted a further drop for the
// reason. The reason is expected for the rest of the test.
func (n *Node) AwaitDrop(t T, reason string, provoke func()) {
	t.Helper()
	n.lab.ExpectDrops(t, reason)
	before := n.Drops(t, reason)
	provoke()
	Eventually(t, fmt.Sprintf("%s to drop a packet as %s", n.Name, reason), func() error {
		if counts := n.Metrics(t).By(dropsMetric, "reason"); int(counts[reason]) <= before {
			maps.DeleteFunc(counts, func(_ string, count float64) bool { return count == 0 })
			return fmt.Errorf("it has counted %v", counts)
		}
		return nil
	})
}

// dropLedger is the drops that have been judged, and the reasons that are expected now.
type dropLedger struct {
	sync.Mutex
	judged   map[[2]string]float64 // by host and reason
	expected []string
}

// ExpectDrops lets the hosts drop packets for these reasons from now until t ends. A drop
// for any other reason fails the test. Subtests that share a lab each call it, with no
// reasons if they expect none, so that a drop is blamed on the right one.
func (l *Lab) ExpectDrops(t T, reasons ...string) {
	t.Helper()
	l.checkDrops(t)
	l.drops.Lock()
	defer l.drops.Unlock()
	l.drops.expected = append(l.drops.expected, reasons...)
	t.Cleanup(func() {
		l.checkDrops(t)
		l.drops.Lock()
		defer l.drops.Unlock()
		for _, reason := range reasons {
			i := slices.Index(l.drops.expected, reason)
			l.drops.expected = slices.Delete(l.drops.expected, i, i+1)
		}
	})
}

func (d *dropLedger) judge(host, reason string, count float64) (more float64) {
	if d.judged == nil {
		d.judged = map[[2]string]float64{}
	}
	key := [2]string{host, reason}
	more, d.judged[key] = count-d.judged[key], count
	return more
}

// excuseDrops keeps what the host has dropped so far for these reasons from failing a test.
func (n *Node) excuseDrops(reasons ...string) {
	n.lab.drops.Lock()
	defer n.lab.drops.Unlock()
	metrics, _ := n.readMetrics() // Without them nothing is excused.
	for reason, count := range metrics.By(dropsMetric, "reason") {
		if slices.Contains(reasons, reason) {
			n.lab.drops.judge(n.Name, reason, count)
		}
	}
}

func (l *Lab) checkDrops(t T) {
	t.Helper()
	l.drops.Lock()
	defer l.drops.Unlock()
	for _, host := range l.Hosts() {
		if !l.agentDaemon(host).running() {
			continue
		}
		metrics, err := host.readMetrics()
		if err != nil {
			t.Errorf("%v", err)
		}
		for reason, count := range metrics.By(dropsMetric, "reason") {
			if more := l.drops.judge(host.Name, reason, count); more > 0 && !slices.Contains(l.drops.expected, reason) {
				t.Errorf("%s dropped %.0f packets as %q, which was not expected", host.Name, more, reason)
			}
		}
	}
}
