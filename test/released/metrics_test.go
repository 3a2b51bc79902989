package released

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"neutrino/test/lab"
)

// A lab test holds the manual's tables to what the daemons serve, so they stand for the daemons here.
// cmd/neutrino tests the flags, and loader's TestLayoutKeepsItsPromises the pins.
func TestTheMetricsAreStillThere(t *testing.T) {
	eachRelease(t, func(t *testing.T, r release) {
		page, err := os.ReadFile("../../docs/metrics.md")
		lab.Must(t, err)
		for line := range strings.Lines(string(r.read(t, MetricsFile))) {
			words := strings.Fields(line)
			row := regexp.MustCompile("(?m)^\\|[^|\n]*`" + words[0] + "`[^|]*\\|([^|]*)\\|").FindStringSubmatch(string(page))
			if row == nil {
				t.Errorf("the metric %s is gone", words[0])
				continue
			}
			for _, label := range words[1:] {
				if !strings.Contains(row[1], "`"+label+"`") {
					t.Errorf("the metric %s has lost its label %s", words[0], label)
				}
			}
		}
	})
}
