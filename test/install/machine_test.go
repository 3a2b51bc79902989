//go:build root && long

package install

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// machine is one root shell, which ends at the first command that fails.
type machine struct {
	name  string
	input io.Writer
	// shared is a folder that the shell sees as inside.
	shared, inside string
	scripts        int
}

// commandPatience allows for an emulated machine that boots beside another.
const commandPatience = 10 * time.Minute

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

// start types commands into the shell. The result waits for them, and returns all that they print.
func (m *machine) start(t *testing.T, commands string) (wait func() string) {
	t.Helper()
	m.scripts++
	script := fmt.Sprintf("script%d", m.scripts)
	path := filepath.Join(m.shared, script)
	if err := os.WriteFile(path, []byte(commands+"\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	began := time.Now()
	_, _ = fmt.Fprintf(m.input, "trap ': >%[1]s.failed' EXIT; source %[1]s </dev/null >%[1]s.out 2>&1; : >%[1]s.done\n", filepath.Join(m.inside, script))
	return func() string {
		t.Helper()
		for ; ; time.Sleep(20 * time.Millisecond) {
			_, pending := os.Stat(path + ".done")
			_, going := os.Stat(path + ".failed")
			output, _ := os.ReadFile(path + ".out")
			if pending == nil {
				t.Logf("%s, %s: %.60q", m.name, time.Since(began).Round(time.Second), commands)
				return strings.TrimSpace(string(output))
			} else if going == nil || time.Since(began) > commandPatience {
				t.Fatalf("on %s, this failed or did not end:\n%s\nIt said:\n%s", m.name, commands, output)
			}
		}
	}
}

func (m *machine) run(t *testing.T, commands string) string {
	t.Helper()
	return m.start(t, commands)()
}

// expect runs commands, which must print each of the parts.
func (m *machine) expect(t *testing.T, commands string, parts ...string) {
	t.Helper()
	mustContain(t, m.run(t, commands), parts...)
}

// await repeats a command until it succeeds.
func (m *machine) await(t *testing.T, command string) {
	t.Helper()
	m.run(t, "SECONDS=0; until "+command+"; do test $SECONDS -lt 400; sleep 2; done")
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
	m.expect(t, "grep ExecStart "+prefix+"/lib/systemd/system/neutrino-*", "="+prefix+"/bin/neutrino agent", "="+prefix+"/bin/neutrino server")
	m.expect(t, "stat -c '%n %a %U:%G' /etc/neutrino/*", "agent.toml 640 root:root", "server.toml 640 root:neutrino")
	m.expect(t, "cat "+prefix+"/share/bash-completion/completions/neutrino; neutrino __complete cleanup --dr", "__start_neutrino", "--dry-run")
}
