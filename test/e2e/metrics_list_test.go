//go:build root

package e2e

import (
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	dto "github.com/prometheus/client_model/go"

	"neutrino/test/lab"
)

var metricName = regexp.MustCompile(`neutrino_[a-z_]+`)

// documentedMetrics returns the labels of each metric in the manual's tables, as it writes them.
func documentedMetrics(t *testing.T) map[string]string {
	page, err := os.ReadFile("../../docs/metrics.md")
	lab.Must(t, err)
	documented := map[string]string{}
	for line := range strings.Lines(string(page)) {
		if !strings.HasPrefix(line, "| `neutrino_") {
			continue
		}
		cells := strings.Split(line, "|")
		for _, name := range metricName.FindAllString(cells[1], -1) {
			if _, twice := documented[name]; twice {
				t.Errorf("docs/metrics.md lists %s twice", name)
			}
			labels := strings.Fields(strings.NewReplacer("`", "", ",", "").Replace(cells[2]))
			documented[name] = strings.Join(slices.Sorted(slices.Values(labels)), " ")
		}
	}
	return documented
}

func checkMetricsList(t *testing.T, l *lab.Lab) {
	served := lab.Metrics{}
	for _, node := range append(l.Hosts(), l.Server()) {
		maps.Copy(served, node.Metrics(t))
	}
	maps.DeleteFunc(served, func(name string, _ *dto.MetricFamily) bool { return !strings.HasPrefix(name, "neutrino_") })
	documented := documentedMetrics(t)
	for name := range documented {
		if served[name] == nil {
			t.Errorf("docs/metrics.md lists %s, which nothing serves", name)
		}
	}
	for name, family := range served {
		var labels []string
		for _, pair := range family.GetMetric()[0].GetLabel() {
			labels = append(labels, pair.GetName())
		}
		if listed, found := documented[name]; !found || listed != strings.Join(labels, " ") {
			t.Errorf("docs/metrics.md must list %s, with the labels %q", name, labels)
		}
		kind := dto.MetricType_GAUGE
		if strings.HasSuffix(name, "_total") {
			kind = dto.MetricType_COUNTER
		} else if strings.HasSuffix(name, "_duration_seconds") {
			kind = dto.MetricType_HISTOGRAM
		}
		if family.GetType() != kind {
			t.Errorf("%s is a %s, but is named as a %s", name, family.GetType(), kind)
		}
	}
	// A rule on a metric that does not exist would pass its own tests, and never fire.
	rules, err := os.ReadFile(prometheusDir + "/alerts.yml")
	lab.Must(t, err)
	for _, name := range metricName.FindAllString(string(rules), -1) {
		if served[name] == nil && served[strings.TrimSuffix(name, "_count")] == nil {
			t.Errorf("alerts.yml uses %s, which nothing serves", name)
		}
	}
}
