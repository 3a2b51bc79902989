//go:build root && long

package e2e

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"neutrino/agent/doctor"
	"neutrino/test/lab"
)

// diagnose runs a shell command that ends in `neutrino doctor`, and checks that exactly one
// named check fails, or none, and that the report says what is wanted.
func diagnose(t *testing.T, host *lab.Node, command, failing, want string) {
	t.Helper()
	output, err := host.Command(t.Context(), "sh", "-ec", command+" --json").Output()
	var report doctor.Report
	if json.Unmarshal([]byte(output), &report) != nil || report.OK != (err == nil) {
		t.Fatalf("%s: %v: %s", command, err, output)
	}
	var failed []string
	for _, check := range report.Checks {
		if check.Result == doctor.Failure {
			failed = append(failed, check.Name)
		}
		if (check.Result == doctor.Failure || check.Result == doctor.Warning) && check.Remedy == "" {
			t.Errorf("%s: %+v has no remedy", command, check)
		}
	}
	if !slices.Equal(failed, strings.Fields(failing)) || !strings.Contains(output, want) {
		t.Errorf("%s: want %q to fail, and %q, in:\n%s", command, failing, want, output)
	}
}

func TestDoctor(t *testing.T) {
	t.Parallel()
	l := newLab(t, lab.Options{Hosts: 1, Bare: true})
	h1 := l.Node("h1")
	lab.Must(t, l.Start(t.Context(), "server"))
	token := l.Server().Run(t, "neutrino", "join-token", "--state-dir", l.Server().Path("state"))
	fresh := "neutrino doctor --server https://10.99.0.1:9696 --token " + token
	diagnose(t, h1, fresh, "ovs", "restart openvswitch-switch")
	lab.Must(t, l.Start(t.Context(), "h1/ovs"))

	before := hostState(t, h1)
	diagnose(t, h1, fresh, "", "ul0 is up, and carries the tunnels of 10.99.0.11")
	lab.Must(t, sameState(before, hostState(t, h1)))
	for _, fault := range []struct{ command, failing, want string }{
		{"setpriv --bounding-set -net_raw " + fresh, "privileges", "CAP_NET_RAW"},
		{"cd $(dirname $(command -v neutrino)); setpriv --reuid 65534 ./" + fresh, "privileges", "only root can look"},
		{fresh + " --pin-dir " + t.TempDir(), "bpffs", "mount -t bpf"},
		{fresh + " --local-ip 10.99.0.99", "uplink", "no device of this host has the address"},
		{fresh + " --hook generic", "settings", "neither xdp nor tc"},
		{fresh + " --token ''", "server", "neutrino join-token"},
		{fresh + " --token neutrino1." + strings.Repeat("0", 64) + ".x", "server", "not from the server"},
		{fresh + " --server https://10.99.0.1:1", "server", "connection refused"},
		{"ip link set ext0 down; " + fresh + " --bridge-mappings a:br-a --physical-interfaces a:ext0", "uplink", "ip link set ext0 up"},
	} {
		diagnose(t, h1, fault.command, fault.failing, fault.want)
	}

	behindSmallMTU := func(command string) {
		defer lose(t, l, h1.From("ul0")+" meta length > 1400", h1.To("ul0")+" meta length > 1400")()
		diagnose(t, h1, command, "server", "compare the MTU")
	}
	behindSmallMTU(fresh)

	h1.Run(t, "ip", "link", "set", "ext0", "up")
	lab.Must(t, l.Start(t.Context(), "h1/agent"))
	diagnose(t, h1, "neutrino doctor", "", "running and in sync")
	// The agent's next full sync would turn the offload off again, and a change of the MTU starts one.
	h1.Resync(t)
	diagnose(t, h1, "ethtool -K ul0 rxvlan on; neutrino doctor", "offloads", "ethtool -K ul0")
	diagnose(t, h1, "ethtool -K ul0 rxvlan off; ip link set ul0 mtu 1400; neutrino doctor", "mtu", "give it the MTU 1500")
	h1.Run(t, "ip", "link", "set", "ul0", "mtu", "1500")
	lab.Must(t, l.Stop("h1/agent"))
	diagnose(t, h1, "neutrino doctor", "", "no agent is running")
	behindSmallMTU("neutrino doctor")
	diagnose(t, h1, "neutrino doctor --host h9", "server", "h9")
	l.Server().Run(t, "neutrino", "revoke-host", "h1", "--state-dir", l.Server().Path("state"))
	diagnose(t, h1, "neutrino doctor --host h1", "server", "refuses this host's credential")
}
