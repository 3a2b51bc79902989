package main

import (
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"neutrino/control/rpc"
	"neutrino/control/server"
)

func TestToolsWorkBesideARunningServer(t *testing.T) {
	dir, copyDir := t.TempDir(), t.TempDir()
	running, err := server.Start(t.Context(), server.Config{StateDir: dir, Log: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	defer running.Close()
	config, backup := filepath.Join(dir, "server.toml"), filepath.Join(dir, "backup")
	if err := os.WriteFile(config, []byte("state_dir = '"+dir+"'\nsnat_ports = '2048-4095'"), 0o600); err != nil {
		t.Fatal(err)
	}
	// tool checks that a command's output, or else its error, has some text.
	tool := func(want string, args ...string) string {
		t.Helper()
		var output strings.Builder
		root := newRootCommand()
		root.SetArgs(append(args, "--config", config))
		root.SetOut(&output)
		if err := root.ExecuteContext(t.Context()); err != nil {
			output.WriteString("error: " + err.Error())
		}
		if got := output.String(); !strings.Contains(got, want) || want == "" && got != "" {
			t.Fatalf("%s: got %q, want %q", args, got, want)
		}
		return output.String()
	}
	if _, err := rpc.Join(t.Context(), running.URL(), tool("neutrino1.", "join-token"), "h1"); err != nil {
		t.Fatal(err)
	}
	tool("", "backup", backup)
	tool("already exists", "backup", backup)
	tool("", "revoke-host", "h1")
	tool("[]", "hosts", "--json")
	tool("stop the server", "restore", backup)
	tool("find the server's database", "hosts", "--state-dir", copyDir)
	tool("not a backup", "restore", config, "--state-dir", copyDir)
	tool("", "restore", backup, "--state-dir", copyDir)
	tool("\nh1 ", "hosts", "--state-dir", copyDir)
}
