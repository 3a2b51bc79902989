package probe

import (
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"

	"neutrino/control/model"
)

func monitorOf(kind string) model.HealthMonitor {
	return model.HealthMonitor{Type: kind, DelaySeconds: 1, TimeoutSeconds: 1, MaxRetries: 2, MaxRetriesDown: 3}
}

func TestOnlyConsecutiveResultsCount(t *testing.T) {
	letters := map[model.Status]string{"": "?", model.StatusOnline: "U", model.StatusError: "d"}
	for _, test := range []struct {
		start         model.Status
		results, want string
	}{
		{model.StatusOnline, "--+--+---+-++", "UUUUUUUUddddU"},
		{"", "--+", "??U"},
		{"", "---+", "??dd"},
		{model.StatusError, "++", "dU"},
	} {
		counted, got := streak{health: test.start}, ""
		for _, result := range test.results {
			counted.health = counted.count(result == '+', monitorOf("TCP"))
			got += letters[counted.health]
		}
		if got != test.want {
			t.Errorf("%q then %s gives %s, want %s", test.start, test.results, got, test.want)
		}
	}
}

func TestProbesAreSpread(t *testing.T) {
	var perSecond [5]int
	for i := range 5000 {
		perSecond[phase(uuid.NewSHA1(uuid.Nil, []byte{byte(i), byte(i >> 8)}).String(), 5*time.Second)/time.Second]++
	}
	for _, count := range perSecond {
		if count < 900 || count > 1100 {
			t.Fatalf("probes in each second: %v", perSecond)
		}
	}
}

func TestBadMonitorsAreRefused(t *testing.T) {
	for want, spoil := range map[string]func(*model.HealthMonitor){
		"type":            func(m *model.HealthMonitor) { m.Type = "SCTP" },
		"1 or more":       func(m *model.HealthMonitor) { m.DelaySeconds = 0 },
		"printable ASCII": func(m *model.HealthMonitor) { m.URLPath = "/\r\nX: y" },
		"HTTP version":    func(m *model.HealthMonitor) { m.HTTPVersion = "2" },
		"expected codes":  func(m *model.HealthMonitor) { m.ExpectedCodes = "204-200" },
	} {
		monitor := monitorOf("HTTP")
		spoil(&monitor)
		if err := Validate(monitor); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
