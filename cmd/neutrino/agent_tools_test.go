package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

const somePort = "5d2f7c0e-8a41-4b6e-9c53-0f1e2d3c4b5a"

// hostTools are command lines, each with the folder that its error names when all are empty.
var hostTools = map[string]string{
	"status":                                "pin-dir",
	"trace --from a --to 10.0.0.1":          "pin-dir",
	"flows":                                 "pin-dir",
	"drops":                                 "pin-dir",
	"where 10.0.0.1":                        "pin-dir",
	"plug --timeout 1s --tap t " + somePort: "run-dir",
	"unplug --timeout 1s " + somePort:       "ovs-run-dir",
}

// writeAgentFile moves all of the agent's folders into the one that it returns.
func writeAgentFile(t *testing.T, more string) (dir string) {
	t.Helper()
	dir, path := t.TempDir(), filepath.Join(configDir, "agent.toml")
	for _, name := range []string{"run-dir", "pin-dir", "state-dir", "ovs-run-dir"} {
		more += fmt.Sprintf("\n%s = %q", strings.ReplaceAll(name, "-", "_"), filepath.Join(dir, name))
	}
	if err := os.WriteFile(path, []byte(more), 0o600); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { os.Remove(path) })
	return dir
}

// prepareTool takes a command as far as its settings, so that it touches no folder yet.
func prepareTool(t *testing.T, line string) (*cobra.Command, error) {
	t.Helper()
	command, args, err := newRootCommand().Find(strings.Fields(line))
	if err != nil {
		t.Fatal(err)
	}
	command.SetContext(t.Context())
	command.SetOut(io.Discard)
	command.SetErr(io.Discard)
	return command, errors.Join(command.ParseFlags(args), command.PreRunE(command, nil))
}

func TestHostToolsUseTheFoldersOfTheAgentsFile(t *testing.T) {
	dir := writeAgentFile(t, "local_ip = '192.0.2.11'\nmap_size = { flows = 9 }")
	for line, named := range hostTools {
		command, err := prepareTool(t, line)
		if err != nil {
			t.Fatalf("%s: %v", line, err)
		}
		for _, name := range []string{"run-dir", "pin-dir", "state-dir", "ovs-run-dir"} {
			if flag := command.Flag(name); flag != nil && flag.Value.String() != filepath.Join(dir, name) {
				t.Fatalf("%s has --%s %s", line, name, flag.Value)
			}
		}
		if err := command.RunE(command, command.Flags().Args()); err == nil || !strings.Contains(err.Error(), filepath.Join(dir, named)) {
			t.Errorf("%s did not look in the file's %s: %v", line, named, err)
		}
	}
}

func TestHostToolsPreferFlagsAndVariablesToTheFile(t *testing.T) {
	writeAgentFile(t, "")
	t.Setenv("NEUTRINO_RUN_DIR", "variable")
	for line := range hostTools {
		for flags, want := range map[string]string{"": "variable", "--run-dir flag": "flag"} {
			if command, err := prepareTool(t, line+" "+flags); err != nil || command.Flag("run-dir").Value.String() != want {
				t.Errorf("%s %s has --run-dir %s, %v; want %s", line, flags, command.Flag("run-dir").Value, err, want)
			}
		}
	}
}

func TestHostToolsNameAMistakeInTheFile(t *testing.T) {
	writeAgentFile(t, "pindir = 'a'")
	for line := range hostTools {
		if _, err := prepareTool(t, line); err == nil || !strings.Contains(err.Error(), `agent.toml:1: unknown key "pindir"`) {
			t.Errorf("%s: the error is %v", line, err)
		}
		if _, err := prepareTool(t, line+" --config "+os.DevNull); err != nil {
			t.Errorf("%s, with another file: %v", line, err)
		}
	}
}

// Container runtimes set NAME_PORT for each service, and one may well be named neutrino.
func TestAHostToolsOwnFlagsHaveNoVariables(t *testing.T) {
	t.Setenv("NEUTRINO_PORT", "tcp://10.0.0.1:9696")
	if command, err := prepareTool(t, "flows"); err != nil || command.Flag("port").Value.String() != "" {
		t.Errorf("flows has --port %s, %v", command.Flag("port").Value, err)
	}
}
