package main

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"
)

// settingsFrom runs a command with a configuration file, and describes its flags' values.
func settingsFrom(t *testing.T, file string, args ...string) (string, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "neutrino.toml")
	if err := os.WriteFile(path, []byte(file), 0o600); err != nil {
		t.Fatal(err)
	}
	command := &cobra.Command{Run: func(*cobra.Command, []string) {}}
	dir := command.Flags().String("state-dir", "default", "")
	mtu := command.Flags().Int("underlay-mtu", 1500, "")
	listen := command.Flags().StringSlice("listen", []string{"lo"}, "")
	mappings := command.Flags().StringToString("bridge-mappings", nil, "")
	interval := command.Flags().Duration("interval", time.Second, "")
	command.SetArgs(append(args, "--config", path))
	command.SetOut(io.Discard)
	command.SetErr(io.Discard)
	err := withConfig(command).Execute()
	return fmt.Sprintf("%v %v %v %v %v", *dir, *mtu, *listen, *mappings, *interval), err
}

func TestConfigFileFromWindowsEditor(t *testing.T) {
	got, err := settingsFrom(t, "\ufeffstate_dir = 'd'\r\nunderlay_mtu = 9000\r\nlisten = ['a', 'b']\r\n"+
		"interval = '2m'\r\n[bridge_mappings]\r\npublic = 'br-ex'\r\n")
	if want := "d 9000 [a b] map[public:br-ex] 2m0s"; err != nil || got != want {
		t.Errorf("got %q, %v; want %q", got, err, want)
	}
}

func TestFlagBeatsEnvironmentBeatsFile(t *testing.T) {
	t.Setenv("NEUTRINO_STATE_DIR", "environment")
	t.Setenv("NEUTRINO_LISTEN", "x,y")
	got, err := settingsFrom(t, "state_dir = 'file'\nlisten = ['file']\nunderlay_mtu = 1400", "--state-dir", "flag")
	if want := "flag 1400 [x y] map[] 1s"; err != nil || got != want {
		t.Errorf("got %q, %v; want %q", got, err, want)
	}
}

func TestConfigErrorsNameTheLine(t *testing.T) {
	for file, want := range map[string]string{
		"# note\n\nstate-dirr = 'd'":        `:3: unknown key "state-dirr": the nearest is "state_dir"`,
		"listen = []\n[server]\nlisten = 1": `:2: unknown key "server"`,
		"\nunderlay_mtu = 'big'":            `:2: underlay_mtu: "big" is not a valid int`,
		"state_dir = ['a']":                 ":1: state_dir: give one value",
		"\n\nstate_dir = ":                  ":3: ",
	} {
		if _, err := settingsFrom(t, file); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", file, err, want)
		}
	}
}
