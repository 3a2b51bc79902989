//go:build root

package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"neutrino/agent/inspect"
	"neutrino/test/lab"
)

// lose lasts until mend is called, or the test ends.
func lose(t *testing.T, l *lab.Lab, matches ...string) (mend func()) {
	t.Helper()
	undo, err := l.Lose(t.Context(), matches...)
	lab.Must(t, err)
	mend = sync.OnceFunc(func() { lab.Must(t, undo()) })
	t.Cleanup(mend)
	return mend
}

func bothWays(host *lab.Node, link string) []string { return []string{host.From(link), host.To(link)} }

// awaitProblem waits until the host's status, its exit code and its metric all tell of one.
func awaitProblem(t *testing.T, host *lab.Node, kind, words string) {
	t.Helper()
	lab.Eventually(t, host.Name+" to name the problem", func() error {
		text, err := host.Command(t.Context(), "neutrino", "status").Output()
		if said := fmt.Sprint(text, err); err == nil || !strings.Contains(said, words) {
			return fmt.Errorf("it says: %s", said)
		}
		return atLeast(int(host.Metrics(t).By("neutrino_agent_problems", "kind")[kind]), 1)
	})
}

func awaitNoProblem(t *testing.T, l *lab.Lab) {
	t.Helper()
	lab.Eventually(t, "every host to be well", func() (err error) {
		text, _ := l.Server().Command(t.Context(), "sh", "-c", "neutrino status --json; true").Output()
		var reports []inspect.Report
		err = errors.Join(json.Unmarshal([]byte(text), &reports), exactly(len(reports), len(l.Hosts())))
		for _, report := range reports {
			if len(report.Problems) > 0 {
				err = errors.Join(err, fmt.Errorf("%s has %q", report.Host, report.Problems))
			}
		}
		return err
	})
}

// awaitServers waits until a client's calls reach these servers, and only these.
func awaitServers(t *testing.T, client *lab.Node, call lab.Call, servers ...string) {
	t.Helper()
	call.Timeout = lab.Scaled(500 * time.Millisecond)
	lab.Eventually(t, fmt.Sprint(client.Name, " to reach ", servers), func() error {
		reached := map[string]bool{}
		for range 4 * len(servers) {
			reply, err := client.Echo(call, 16)
			if err != nil {
				return err
			}
			reached[reply.Server] = true
		}
		for _, server := range servers {
			if !reached[server] || len(reached) != len(servers) {
				return fmt.Errorf("it reaches %v", reached)
			}
		}
		return nil
	})
}
