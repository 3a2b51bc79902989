package lab

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"slices"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
)

// Metrics is one reading of a daemon's /metrics, by name.
type Metrics map[string]*dto.MetricFamily

// Metrics reads a host's agent, or a server.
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

// Where keeps only the series that have a label with this value.
func (m Metrics) Where(label, value string) Metrics {
	for _, family := range m {
		family.Metric = slices.DeleteFunc(family.Metric, func(series *dto.Metric) bool {
			return !slices.ContainsFunc(series.GetLabel(), func(pair *dto.LabelPair) bool { return pair.GetName() == label && pair.GetValue() == value })
		})
	}
	return m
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
