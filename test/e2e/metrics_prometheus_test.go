//go:build root

package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"neutrino/test/lab"
)

const (
	prometheusDir     = "../../deploy/prometheus"
	prometheusAddress = "127.0.0.1:9090"
)

// prometheus is the real one, beside a lab's server, on the example configuration.
type prometheus struct{ node *lab.Node }

func startPrometheus(t *testing.T, l *lab.Lab) prometheus {
	dir := t.TempDir()
	lab.Must(t, os.CopyFS(dir, os.DirFS(prometheusDir)))
	path := filepath.Join(dir, "prometheus.yml")
	settings, err := os.ReadFile(path)
	lab.Must(t, err)
	lab.Must(t, os.WriteFile(path, []byte(strings.ReplaceAll(string(settings), "15s", "1s")), 0o600))
	command := l.Server().Command(t.Context(), "prometheus", "--config.file", path, "--storage.tsdb.path", filepath.Join(dir, "data"),
		"--web.listen-address", prometheusAddress, "--log.level", "warn")
	command.Cmd.Stderr = t.Output()
	lab.Must(t, command.Start())
	t.Cleanup(func() { _ = command.Cmd.Wait() }) // The end of the test's context has killed it.
	return prometheus{l.Server()}
}

func (p prometheus) get(t *testing.T, path string, data any) error {
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+prometheusAddress+"/api/v1/"+path, nil)
	lab.Must(t, err)
	response, err := p.node.HTTP().Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	reply := struct {
		Error string
		Data  any
	}{Data: data}
	if err := json.NewDecoder(response.Body).Decode(&reply); err != nil || reply.Error == "" {
		return err
	}
	return errors.New(reply.Error)
}

// hasData fails unless the query returns a number.
func (p prometheus) hasData(t *testing.T, query string) error {
	type sample struct{ Value [2]any }
	var data struct{ Result []sample }
	if err := p.get(t, "query?query="+url.QueryEscape(query), &data); err != nil {
		return fmt.Errorf("%s: %w", query, err)
	}
	if !slices.ContainsFunc(data.Result, func(s sample) bool { return s.Value[1] != "NaN" }) {
		return fmt.Errorf("%s returns %v", query, data.Result)
	}
	return nil
}

// isQuiet fails unless every rule has been evaluated, and none is pending or firing.
func (p prometheus) isQuiet(t *testing.T) error {
	var data struct {
		Groups []struct {
			Rules []struct{ Name, Health, State, LastError string }
		}
	}
	if err := p.get(t, "rules", &data); err != nil || len(data.Groups) == 0 {
		return errors.Join(errors.New("no rules are loaded"), err)
	}
	for _, group := range data.Groups {
		for _, rule := range group.Rules {
			if rule.Health != "ok" || rule.State != "inactive" {
				return fmt.Errorf("%+v", rule)
			}
		}
	}
	return nil
}

func dashboardQueries(t *testing.T) (queries []string) {
	text, err := os.ReadFile("../../deploy/grafana/dashboard.json")
	lab.Must(t, err)
	var dashboard struct {
		Panels []struct {
			Type, Title string
			Targets     []struct{ Expr string }
		}
	}
	lab.Must(t, json.Unmarshal(text, &dashboard))
	variables := strings.NewReplacer("$host", ".*", "$__rate_interval", "5m")
	for _, panel := range dashboard.Panels {
		if panel.Type != "row" && len(panel.Targets) == 0 {
			t.Errorf("the panel %q has no query", panel.Title)
		}
		for _, target := range panel.Targets {
			queries = append(queries, variables.Replace(target.Expr))
		}
	}
	return queries
}
