//go:build root && long

package install

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"neutrino/test/lab"
)

var (
	codeBlock  = regexp.MustCompile("(?s)```(\\w*)\n(.*?)\n```")
	whereToRun = regexp.MustCompile(`^# on (\w+)(?: and (\w+))?`)
	toPaste    = regexp.MustCompile(`(?m)^TOKEN=.*$`)
)

// follow runs each sh block of a page where its first line says. A text block has lines that the one before must print.
func follow(t *testing.T, page string, machines map[string]*machine) {
	text, err := os.ReadFile(page)
	lab.Must(t, err)
	var output string
	for _, block := range codeBlock.FindAllStringSubmatch(string(text), -1) {
		if block[1] == "text" {
			mustContain(t, output, strings.Split(block[2], "\n")...)
			continue
		}
		places := whereToRun.FindStringSubmatch(block[2])
		if places == nil {
			t.Fatalf("this block does not say where it runs:\n%s", block[0])
		}
		pasted := toPaste.FindString(output)
		for _, name := range strings.Fields(places[1] + " " + places[2]) {
			output = machines[name].run(t, pasted+"\n"+block[2])
		}
	}
}

func TestGettingStartedFromThePackage(t *testing.T) {
	t.Parallel()
	source, err := lab.SourceRoot()
	lab.Must(t, err)
	local(t, source, "make", "deb")
	version := local(t, source, "sh", "-c", "dpkg-deb --field bin/neutrino_*.deb Version")
	// The lab's own binary is never run.
	l := lab.New(t, lab.Options{Bare: true, NoExternal: []string{"h1"}, Binary: os.DevNull})
	machines := map[string]*machine{"outside": boot(t, l, "outside")}
	for _, host := range l.Hosts() {
		lab.Must(t, l.Start(t.Context(), host.Name+"/ovs"))
		machines[host.Name] = boot(t, l, host.Name)
		local(t, source, "sh", "-c", `cp bin/neutrino_*.deb "$0"`, machines[host.Name].path("home"))
	}
	follow(t, filepath.Join(source, "docs", "getting-started.md"), machines)

	h1 := machines["h1"]
	served := func(when string) {
		t.Helper()
		t.Log(when)
		machines["outside"].expect(t, "for i in 1 2 3 4; do curl -sS --max-time 20 203.0.113.10; done", "from h1", "from h2")
	}
	h1.checkInstalled(t, "/usr", version)
	h1.expect(t, "grep Cap /proc/$(cat /run/neutrino-agent.pid)/status", "CapEff:\t0000000000203000")
	h1.expect(t, "cd /proc/$(cat /run/neutrino-server.pid); stat -c user=%U .; grep Cap status; cd -", "user=neutrino", "CapBnd:\t0000000000000000")
	for _, unit := range units {
		fed := h1.path(unit + ".WATCHDOG=1")
		lab.Must(t, os.Remove(fed))
		lab.Eventually(t, unit+" to feed the watchdog again", func() error {
			_, err := os.Stat(fed)
			return err
		})
	}
	// The monitor's namespace needs the most of the agent's capabilities.
	h1.expect(t, "ls /run/neutrino/probes | wc -l; openstack loadbalancer member list web -f value -c operating_status", "1\nONLINE\nONLINE")

	const pids = "cat /run/neutrino-{server,agent}.pid"
	before := strings.Fields(h1.run(t, pids))
	h1.run(t, "dpkg -i neutrino_*.deb")
	if after := strings.Fields(h1.run(t, pids+"; kill -0 $("+pids+")")); after[0] == before[0] || after[1] == before[1] {
		t.Errorf("an upgrade left the daemons as processes %v, which were %v", after, before)
	}
	served("after an upgrade")

	h1.run(t, `neutrino backup neutrino.bak; systemctl stop neutrino-server
		runuser -u neutrino -- neutrino restore --replace - <neutrino.bak; systemctl start neutrino-server`)
	h1.expect(t, "dpkg --purge neutrino; ls /var/lib/neutrino-*", "neutrino.db", "credential.json")
	h1.run(t, "for pid in $("+pids+"); do test ! -e /proc/$pid; done; test ! -e /usr/bin/neutrino; test ! -e /etc/neutrino")
	served("with the package purged from h1")

	machines["h2"].expect(t, "systemctl disable --now neutrino-agent; neutrino cleanup", "delete bridge br-public")
	if left := machines["h2"].run(t, "ovs-vsctl list-br; find /sys/fs/bpf /run /var/lib -maxdepth 1 -type d -name 'neutrino*'"); left != "" {
		t.Errorf("cleanup left:\n%s", left)
	}
}
