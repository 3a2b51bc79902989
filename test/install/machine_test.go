//go:build root && long

package install

import (
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"neutrino/test/lab"
)

var units = []string{"neutrino-server", "neutrino-agent"}

// machine is one root shell in a node, which ends at the first command that fails.
type machine struct {
	*lab.Node
	input   io.Writer
	ended   atomic.Bool
	scripts int
}

// path leads from outside to a file in the machine's /run. Its shell works in /run/home.
func (m *machine) path(elements ...string) string {
	return m.Path(append([]string{"machine", "run"}, elements...)...)
}

// local runs a program on the real machine, to build or copy.
func local(t *testing.T, dir string, argv ...string) string {
	t.Helper()
	command := exec.CommandContext(t.Context(), argv[0], argv[1:]...)
	command.Dir = dir
	output, err := command.CombinedOutput()
	if err != nil {
		t.Fatalf("%q: %v\n%s", argv, err, output)
	}
	return strings.TrimSpace(string(output))
}

func boot(t *testing.T, l *lab.Lab, name string) *machine {
	t.Helper()
	m := &machine{Node: l.Node(name)}
	lab.Must(t, os.MkdirAll(m.path("home"), 0o755))
	local(t, "", "cp", "testdata/systemctl", m.path())
	for _, unit := range units {
		m.holdNotifySocket(t, unit)
		lab.Must(t, os.WriteFile(m.path(unit+".log"), nil, 0o600))
		lab.Must(t, os.Symlink(m.path(unit+".log"), l.Path("logs", name+"-"+unit+".log")))
	}
	log, err := os.Create(l.Path("logs", name+"-shell.log"))
	lab.Must(t, err)
	defer log.Close()
	// All that the shell starts ends with it, being in its PID namespace.
	shell := m.Command(t.Context(), "unshare", "--mount", "--propagation", "private", "--uts", "--pid", "--kill-child",
		"testdata/boot", name, m.Path("machine"), m.Path("ovs"))
	shell.Cmd.Stdout, shell.Cmd.Stderr = log, log
	m.input, err = shell.Cmd.StdinPipe()
	lab.Must(t, err)
	lab.Must(t, shell.Start())
	go func() {
		_ = shell.Cmd.Wait()
		m.ended.Store(true)
	}()
	return m
}

func (m *machine) holdNotifySocket(t *testing.T, unit string) {
	path := m.path(unit + ".notify")
	socket, err := net.ListenUnixgram("unixgram", &net.UnixAddr{Name: path})
	lab.Must(t, err)
	t.Cleanup(func() { socket.Close() })
	lab.Must(t, os.Chmod(path, 0o666))
	go func() {
		message := make([]byte, 128)
		for size, err := socket.Read(message); err == nil; size, err = socket.Read(message) {
			_ = os.WriteFile(m.path(unit+"."+filepath.Base(string(message[:size]))), nil, 0o600) // the test then waits in vain
		}
	}()
}

// run types commands into the shell, and returns all that they print.
func (m *machine) run(t *testing.T, commands string) string {
	t.Helper()
	m.scripts++
	script := fmt.Sprintf("script%d", m.scripts)
	lab.Must(t, os.WriteFile(m.path(script), []byte(commands+"\n"), 0o600))
	_, _ = fmt.Fprintf(m.input, "source /run/%[1]s </dev/null >/run/%[1]s.out 2>&1; touch /run/%[1]s.done\n", script) // ended tells of a failure
	for deadline := time.Now().Add(15 * lab.Patience()); ; time.Sleep(20 * time.Millisecond) {
		_, pending := os.Stat(m.path(script + ".done"))
		output, _ := os.ReadFile(m.path(script + ".out"))
		if pending == nil {
			return strings.TrimSpace(string(output))
		} else if m.ended.Load() || time.Now().After(deadline) {
			t.Fatalf("on %s, this failed or did not end:\n%s\nIt said:\n%s", m.Name, commands, output)
		}
	}
}

// expect runs commands, which must print each of the parts.
func (m *machine) expect(t *testing.T, commands string, parts ...string) {
	t.Helper()
	mustContain(t, m.run(t, commands), parts...)
}

func mustContain(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("there is no %q in:\n%s", part, text)
		}
	}
}

// checkInstalled looks at what both ways of installing must give.
func (m *machine) checkInstalled(t *testing.T, prefix, version string) {
	t.Helper()
	m.expect(t, "neutrino --version", "neutrino version "+version)
	if said := m.run(t, "systemd-analyze verify "+prefix+"/lib/systemd/system/neutrino-*.service"); strings.Contains(said, "neutrino") {
		t.Errorf("systemd-analyze verify says:\n%s", said)
	}
	m.expect(t, "(source "+prefix+"/share/bash-completion/completions/neutrino; complete -p neutrino); neutrino __complete cleanup --dr",
		"__start_neutrino", "--dry-run")
	m.expect(t, "stat -c '%n %a %U:%G' /etc/neutrino/*", "agent.toml 640 root:root", "server.toml 640 root:neutrino")
}
