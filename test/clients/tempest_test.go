//go:build clients

package clients

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"text/template"

	"neutrino/test/lab"
)

const (
	tempestPackage = "tempest.api.network"
	// excusable is how many of the tests that Neutron passes may fail or be skipped. docs/api.md names them.
	excusable = 5
)

var tempestPattern = flag.String("tempest", "", "run only the tempest tests whose names match this `pattern`")

// tempestEvent is a line from testdata/tempest_events.py.
type tempestEvent struct{ Test, Outcome, Detail string }

func TestTempest(t *testing.T) {
	l := lab.New(t, lab.Options{Hosts: 2})
	passed := runTempest(t, l, tempestPackage, "")

	// The list has the tests that Neutron 21 passes under tempest 33, without a compute service.
	list, err := os.ReadFile("testdata/neutron_passes.txt")
	lab.Must(t, err)
	chosen := regexp.MustCompile(*tempestPattern)
	var wanted, missed []string
	for _, name := range strings.Fields(string(list)) {
		if !chosen.MatchString(name) {
			continue
		}
		if wanted = append(wanted, name); !passed[name] {
			missed = append(missed, name)
		}
	}
	t.Logf("passed %d of the %d tests that Neutron passes; not these: %q", len(wanted)-len(missed), len(wanted), missed)
	if len(wanted) == 0 || len(missed) > excusable || len(missed) == len(wanted) {
		t.Errorf("%d tests did not pass, and at most %d are excused", len(missed), excusable)
	}
}

// runTempest returns the names of the package's tests that pass. Only Octavia's have a provider.
func runTempest(t *testing.T, l *lab.Lab, pythonPackage, provider string) (passed map[string]bool) {
	script, err := filepath.Abs("testdata/tempest_events.py")
	lab.Must(t, err)
	// Debian's tempest is installed for Debian's Python, whichever is first on PATH.
	command := l.Server().Command(t.Context(), "/usr/bin/python3", "-W", "ignore", script, pythonPackage, *tempestPattern)
	command.Cmd.Dir = configureTempest(t, l, provider)
	command.Cmd.Env = append(command.Cmd.Env, "TEMPEST_CONFIG_DIR="+command.Cmd.Dir)
	output, err := command.Output()
	lab.Must(t, err)
	passed = map[string]bool{}
	for line := range strings.Lines(output) {
		var event tempestEvent
		lab.Must(t, json.Unmarshal([]byte(line), &event))
		name := strings.ReplaceAll(event.Test, pythonPackage+".", "")
		if event.Outcome == "passed" {
			passed[name] = true
			continue
		}
		t.Logf("%s %s: %s", event.Outcome, name, lastLines(event.Detail))
		if strings.HasPrefix(name, "tearDownClass") {
			t.Errorf("tempest could not remove what it made: %s", name)
		}
	}
	return passed
}

// configureTempest returns the folder that it has written tempest.conf to.
func configureTempest(t *testing.T, l *lab.Lab, provider string) string {
	cloud, dir := l.Admin(t), t.ArtifactDir()
	var aliases, providers []string
	for _, extension := range cloud.List("extensions") {
		aliases = append(aliases, extension["alias"].(string))
	}
	for _, listed := range cloud.List("lbaas/providers") {
		providers = append(providers, fmt.Sprint(listed["name"], ":", listed["description"]))
	}
	values := map[string]string{
		"Dir": dir, "PublicNetwork": cloud.Public().ID, "Extensions": strings.Join(aliases, ","),
		"Provider": provider, "Providers": strings.Join(providers, ","),
	}
	for _, entry := range l.Server().Environment() {
		name, value, _ := strings.Cut(entry, "=")
		values[name] = value
	}
	var text bytes.Buffer
	lab.Must(t, template.Must(template.ParseFiles("testdata/tempest.conf")).Option("missingkey=error").Execute(&text, values))
	lab.Must(t, os.WriteFile(filepath.Join(dir, "tempest.conf"), text.Bytes(), 0o600))
	return dir
}

// lastLines keeps the part of a Python traceback that says what went wrong.
func lastLines(traceback string) string {
	lines := strings.Split(strings.TrimSpace(traceback), "\n")
	return strings.Join(lines[max(0, len(lines)-2):], "\n")
}
