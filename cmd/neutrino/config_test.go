package main

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/spf13/cobra"
)

// TestMain keeps every test away from the configuration of a Neutrino that is installed here.
func TestMain(m *testing.M) {
	var err error
	if configDir, err = os.MkdirTemp("", "neutrino-config"); err != nil {
		panic(err)
	}
	defer os.RemoveAll(configDir)
	m.Run()
}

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
	err := withConfig(command, command.Flags()).Execute()
	return fmt.Sprintf("%v %v %v %v %v", *dir, *mtu, *listen, *mappings, *interval), err
}

func TestConfigFileFromWindowsEditor(t *testing.T) {
	const file = "\ufeffstate_dir = 'd'\r\nunderlay_mtu = 9000 # a\u00a0note\r\nlisten = ['a', 'b']\r\n" +
		"interval = '2m'\r\n[bridge_mappings]\r\npublic = 'br-ex'\r\n"
	files := []string{file}
	for _, order := range []binary.ByteOrder{binary.LittleEndian, binary.BigEndian} {
		wide, _ := binary.Append(nil, order, utf16.Encode([]rune(file)))
		files = append(files, string(wide))
	}
	for _, file := range files {
		got, err := settingsFrom(t, file)
		if want := "d 9000 [a b] map[public:br-ex] 2m0s"; err != nil || got != want {
			t.Errorf("%.8q: got %q, %v; want %q", file, got, err, want)
		}
	}
}

func TestTheMachinesFileIsOnlyForTheMachinesInstance(t *testing.T) {
	if err := os.WriteFile(filepath.Join(configDir, "agent.toml"), []byte("host = 'from-file'"), 0o600); err != nil {
		t.Fatal(err)
	}
	defer os.Remove(filepath.Join(configDir, "agent.toml"))
	for args, want := range map[string]string{"": "from-file", "--state-dir x": "", "--config " + os.DevNull: ""} {
		flags := newAgentCommand().Flags()
		err := errors.Join(flags.Parse(strings.Fields(args)), loadSettings(flags, func(string) (string, bool) { return "", false }))
		if got := flags.Lookup("host").Value.String(); err != nil || got != want {
			t.Errorf("%q: the host is %q, %v; want %q", args, got, err, want)
		}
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
		"\nstate_dir\u00a0= 'd'":            ":2: toml: ",
		"interval = '2m\u00a0'":             `:1: interval: "2m\u00a0" is not a valid duration`,
		"state_dir = \u201cd\u201d":         `put the value of "state_dir" in straight quotes`,
		"state_dir = d # a\u00a0note":       ":1: toml: ",
		"listen = 10.0.0.1 # here":          `put the value of "listen" in straight quotes`,
		"listen = [['a']]":                  ":1: listen: give plain values",
		"listen = {a = 'b'}":                ":1: listen: give an array",
		"\n\nstate_dir = ":                  ":3: ",
	} {
		if _, err := settingsFrom(t, file); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", file, err, want)
		}
	}
}

func TestTheAgentsFileGetsAdviceThatFits(t *testing.T) {
	for file, want := range map[string]string{
		"localip = 'a'":                          `file:1: unknown key "localip": the nearest is "local_ip"`,
		"listen = 'a'":                           `file:1: unknown key "listen": the manual's configuration.md lists`,
		"port = 1":                               `file:1: unknown key "port": the manual's configuration.md lists`,
		"[agent]\nhost = 'a'":                    `file:1: unknown key "agent": the file has no such section`,
		"\nbridge_mappings = 'public'":           `file:2: bridge_mappings: "public" is not`,
		"\nphysical_interfaces = ['a:x', 'a:y']": `file:2: physical_interfaces: physical network "a" is named twice`,
	} {
		if _, err := readConfig("agent", []byte(file)); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", file, err, want)
		}
	}
}
