//go:build root && long

package install

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"neutrino/test/lab"
	"neutrino/test/vm"
)

// site is the hosts of getting started, but for the third, as whole machines.
type site struct {
	*lab.Lab
	source          string
	h1, h2, outside *machine
}

// bootHost returns before the machine is up: its shell then takes the first command.
func bootHost(t *testing.T, l *lab.Lab, options vm.HostOptions) (*machine, *vm.Host) {
	host := vm.BootHost(t, l, options)
	return &machine{name: options.Name, input: host.Shell, shared: host.Shared, inside: vm.SharedInHost}, host
}

// newSite boots the hosts, each with this package at hand.
func newSite(t *testing.T, deb string) *site {
	source, err := lab.SourceRoot()
	lab.Must(t, err)
	// The lab gives only its wires. Its own h1 has the address that the machine takes.
	s := &site{Lab: lab.New(t, lab.Options{Hosts: 1, Bare: true, Binary: os.DevNull}), source: source}
	lab.Must(t, s.Cut("h1"))
	s.h1, _ = bootHost(t, s.Lab, vm.HostOptions{Name: "h1", Address: netip.MustParsePrefix("10.99.0.11/24")})
	s.h2, _ = bootHost(t, s.Lab, vm.HostOptions{Name: "h2", Address: netip.MustParsePrefix("10.99.0.12/24"), External: true})
	s.outside = container(t, s.Lab, "outside")
	s.hand(t, deb)
	s.serveClient(t)
	s.h1.run(t, clientFunction)
	return s
}

// hand replaces the package in the hosts' working folders.
func (s *site) hand(t *testing.T, deb string) {
	for _, host := range []*machine{s.h1, s.h2} {
		local(t, host.shared, "sh", "-c", `rm -f neutrino_*.deb; cp "$0" .`, deb)
	}
}

// The openstack command takes most of a minute under emulation. So h1 has the lab run it, with h1's login and certificate.
const clientFunction = `openstack() {
	sed 's|http://127.0.0.1|https://10.99.0.11|' "$OS_CLIENT_CONFIG_FILE" >clouds.yaml
	cp /var/lib/neutrino-server/ca.pem .
	printf '%s\0' --os-cloud "$OS_CLOUD" "$@" | curl -sS --fail-with-body --data-binary @- 10.99.0.1:8000
}`

func (s *site) serveClient(t *testing.T) {
	listener, err := lab.Inside(s.Server(), func() (net.Listener, error) { return net.Listen("tcp4", ":8000") })
	lab.Must(t, err)
	t.Cleanup(func() { listener.Close() })
	go http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { //nolint:errcheck // It ends with the listener.
		body, _ := io.ReadAll(r.Body)
		argv := strings.Split("openstack\x00--os-cacert\x00ca.pem\x00"+string(bytes.TrimSuffix(body, []byte{0})), "\x00")
		client := s.Server().Command(r.Context(), argv...)
		client.Cmd.Dir = s.h1.shared
		output, err := client.Output()
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadGateway)
			return
		}
		fmt.Fprintln(w, output)
	}))
}

var (
	codeBlock  = regexp.MustCompile("(?s)```(\\w*)\n(.*?)\n```")
	whereToRun = regexp.MustCompile(`^# on (\w+)`)
	toPaste    = regexp.MustCompile(`(?m)^TOKEN=.*$`)
)

// blocks returns the code of a page of the manual, or of one of its sections, each with its language.
func (s *site) blocks(t *testing.T, page, section string) [][]string {
	text, err := os.ReadFile(filepath.Join(s.source, "docs", page))
	lab.Must(t, err)
	part := string(text)
	if section != "" {
		_, part, _ = strings.Cut(part, "\n## "+section+"\n")
		part, _, _ = strings.Cut(part, "\n## ")
	}
	blocks := codeBlock.FindAllStringSubmatch(part, -1)
	if len(blocks) == 0 {
		t.Fatalf("%s has no code under %q", page, section)
	}
	return blocks
}

// follow runs each sh block on the first machine that its first line names. A text block has lines that the one before must print.
func (s *site) follow(t *testing.T, page, section string) (printed string) {
	var output string
	for _, block := range s.blocks(t, page, section) {
		if block[1] == "text" {
			mustContain(t, output, strings.Split(block[2], "\n")...)
			continue
		}
		place := whereToRun.FindStringSubmatch(block[2])
		if place == nil {
			t.Fatalf("this block does not say where it runs:\n%s", block[0])
		}
		output = map[string]*machine{"h1": s.h1, "h2": s.h2, "outside": s.outside}[place[1]].run(t, toPaste.FindString(output)+"\n"+block[2])
		printed += output + "\n"
	}
	return printed
}

// reboot returns once the machine's shell is a new one.
func (m *machine) reboot(t *testing.T) {
	m.run(t, `printf '[Unit]\nBefore=shell.service\n[Service]\nType=oneshot\nExecStart=touch `+m.inside+`/booted\n[Install]\nWantedBy=multi-user.target\n' \
		>/etc/systemd/system/booted.service; systemctl --quiet enable booted; rm -f booted`)
	_, _ = fmt.Fprintln(m.input, "systemctl reboot")
	t.Setenv(lab.SlowdownVariable, "20")
	lab.Eventually(t, m.name+" to boot again", func() error {
		_, err := os.Stat(filepath.Join(m.shared, "booted"))
		return err
	})
}

// builtPackage returns today's, and its version.
func builtPackage(t *testing.T) (path, version string) {
	source, err := lab.SourceRoot()
	lab.Must(t, err)
	local(t, source, "make", "deb")
	path = local(t, source, "sh", "-c", "realpath bin/neutrino_*.deb")
	return path, local(t, source, "dpkg-deb", "--field", path, "Version")
}
