//go:build root

package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"neutrino/agent/local"
	"neutrino/test/lab"
)

func agentStatus(t *testing.T, host *lab.Node) (status local.Status) {
	t.Helper()
	body, err := host.Agent(t.Context(), "GET", "/v1/status")
	lab.Must(t, err)
	lab.Must(t, json.Unmarshal(body, &status))
	return status
}

// awaitStatus waits until the JSON of a host's status has these words.
func awaitStatus(t *testing.T, host *lab.Node, what, words string) {
	t.Helper()
	lab.Eventually(t, what, func() error {
		text, err := host.Agent(t.Context(), http.MethodGet, "/v1/status")
		if err == nil && !strings.Contains(string(text), words) {
			err = fmt.Errorf("the status is %s", text)
		}
		return err
	})
}

func awaitLogged(t *testing.T, l *lab.Lab, unit, words string) {
	t.Helper()
	lab.Eventually(t, unit+" to log "+words, func() error {
		log, err := l.Log(unit)
		if err == nil && !strings.Contains(log, words) {
			err = errors.New("it has not")
		}
		return err
	})
}

// restartAgents has the agents read the lab's options again.
func restartAgents(t *testing.T, l *lab.Lab, hosts ...string) {
	t.Helper()
	for _, host := range hosts {
		lab.Must(t, l.Stop(host+"/agent"))
		lab.Must(t, l.Start(t.Context(), host+"/agent"))
	}
}

// awaitSeries waits until an object's series is served, or is not. The agent names its counters once a second.
func awaitSeries(t *testing.T, host *lab.Node, name, label, object string, want bool) {
	t.Helper()
	lab.Eventually(t, name+" of "+object, func() error {
		if _, served := host.Metrics(t).By(name, label)[object]; served != want {
			return fmt.Errorf("served is %t", served)
		}
		return nil
	})
}

func awaitGauge(t *testing.T, host *lab.Node, name string, want int) {
	t.Helper()
	lab.Eventually(t, name, func() error { return exactly(int(host.Metrics(t).Sum(name)), want) })
}
