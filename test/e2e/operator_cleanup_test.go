//go:build root

package e2e

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"github.com/vishvananda/netlink"

	"neutrino/test/lab"
)

// describeHost prints all that an agent could change, and leaves out counters and learnt flows.
const describeHost = `set -e
ip -details link show
ip -brief address show scope global; ip route
tc qdisc show
for device in $(ip -brief link show | sed 's/[@ ].*//'); do
	ethtool -k $device; tc filter show dev $device ingress; tc filter show dev $device egress
	grep . /proc/sys/net/ipv[46]/conf/$device/{disable_ipv6,forwarding,rp_filter,mtu,accept_dad,accept_ra} 2>/dev/null || true
done
for table in Open_vSwitch Bridge Port Interface; do
	ovs-vsctl --format=json list $table | python3 -c '
import json, sys
table = json.load(sys.stdin)
for row in sorted(table["data"]):
    for column, value in zip(table["headings"], row):
        if column not in ("statistics", "next_cfg", "cur_cfg", "link_resets"): print(row[0][1], column, value)'
done
for bridge in $(ovs-vsctl list-br); do ovs-ofctl -O OpenFlow13 --no-stats --sort dump-flows $bridge | sed "/hard_timeout/d; s/^/$bridge/"; done
find "$NEUTRINO_PIN_DIR" "$NEUTRINO_RUN_DIR" "$NEUTRINO_STATE_DIR" 2>/dev/null | sort
grep -F "$NEUTRINO_RUN_DIR" /proc/mounts || true`

func hostState(t *testing.T, host *lab.Node) []string {
	t.Helper()
	lines := strings.Split(host.Run(t, "bash", "-c", describeHost), "\n")
	// Neither ip nor tc lists what is attached by TCX.
	lab.Must(t, host.Do(func() error {
		devices, err := netlink.LinkList()
		for _, device := range devices {
			for _, hook := range []ebpf.AttachType{ebpf.AttachTCXIngress, ebpf.AttachTCXEgress} {
				if found, err := link.QueryPrograms(link.QueryOptions{Target: device.Attrs().Index, Attach: hook}); err == nil {
					lines = append(lines, fmt.Sprint(device.Attrs().Name, hook, found.Programs))
				}
			}
		}
		return err
	}))
	return lines
}

func sameState(before, after []string) error {
	var differences []string
	for sign, pair := range map[string][2][]string{"-": {before, after}, "+": {after, before}} {
		for _, line := range pair[0] {
			if !slices.Contains(pair[1], line) {
				differences = append(differences, sign+line)
			}
		}
	}
	if !slices.Equal(before, after) {
		return fmt.Errorf("the host differs:\n%s", strings.Join(differences, "\n"))
	}
	return nil
}

// addOthersThings gives a host what cleanup must leave, or put back.
func addOthersThings(t *testing.T, host *lab.Node, bridges string) {
	t.Helper()
	datapath := "netdev"
	if host.HasKernelOVS() {
		datapath = "system"
	}
	host.Run(t, "bash", "-ec", `
		bridge() { ovs-vsctl add-br $1 -- set Bridge "$@" datapath_type=`+datapath+`; }
		ethtool -K ul0 rx-udp-gro-forwarding on
		ip tuntap add theirs mode tap; ip link set theirs mtu 1300 up; ip link set theirs down
		ip link add other up type veth peer other-peer
		bridge br-other; ovs-vsctl add-port br-other other tag=7; ovs-ofctl add-flow br-other priority=9,udp,actions=drop
		tc qdisc add dev ul0 clsact; tc filter add dev ul0 ingress pref 9 protocol lldp bpf bytecode '1,6 0 0 0'
		mkdir -p $NEUTRINO_PIN_DIR $NEUTRINO_STATE_DIR; touch $NEUTRINO_STATE_DIR/notes
		bpftool map create $NEUTRINO_PIN_DIR/theirs type array key 4 value 4 entries 1 name theirs
		`+bridges)
}

func TestCoreCleanupRestoresTheHost(t *testing.T) {
	l := lab.New(t, lab.Options{Hosts: 2, Bare: true})
	h1, h2 := l.Node("h1"), l.Node("h2")
	start := func(units ...string) {
		for _, unit := range units {
			lab.Must(t, l.Start(t.Context(), unit))
		}
	}
	start("server", "h1/ovs", "h2/ovs")
	addOthersThings(t, h1, "")
	// On h2 the agent's own bridges are the operator's too.
	addOthersThings(t, h2, `
		bridge br-int protocols=OpenFlow10,OpenFlow13; ovs-ofctl add-flow br-int priority=9,tcp,actions=drop
		ovs-vsctl add-port br-int vnet0 tag=5 -- set Interface vnet0 type=internal external_ids:iface-id=33333333-3333-4333-8333-333333333333
		bridge br-public protocols=OpenFlow13 fail_mode=secure`)
	before := map[string][]string{"h1": hostState(t, h1), "h2": hostState(t, h2)}

	start("h1/agent", "h2/agent")
	cloud := l.Cloud(t)
	network := cloud.Network("net", "10.0.0.0/24")
	a, b := cloud.Workload("a", "h1", network), cloud.Workload("b", "h2", network)
	b.Serve(t, memberPort)
	pool := cloud.LoadBalancer("web", network.Subnets[0]).Listen("TCP", vipPort, "ROUND_ROBIN")
	pool.Add(b, memberPort)
	pool.Monitor("TCP")
	for _, tap := range []string{"theirs", "ours"} {
		h1.Run(t, "neutrino", "plug", cloud.Port(network).ID, "--tap", tap)
	}
	lab.Eventually(t, "a probe's namespace", func() error {
		first, _ := os.ReadDir(h1.Path("run", "probes"))
		second, _ := os.ReadDir(h2.Path("run", "probes"))
		return atLeast(len(first)+len(second), 1)
	})
	a.Reach(t, lab.TCP(b.V4(), memberPort))

	elsewhere := t.TempDir()
	for _, flags := range [][]string{nil, {"--pin-dir", elsewhere, "--run-dir", elsewhere}} {
		_, err := h1.Command(t.Context(), append([]string{"neutrino", "cleanup"}, flags...)...).Output()
		if err == nil || !strings.Contains(err.Error(), "an agent is running") {
			t.Fatalf("beside an agent, cleanup %v says: %v", flags, err)
		}
	}
	wantWords(t, h1.Run(t, "neutrino", "cleanup", "--dry-run"), "unplug port "+a.ID, "delete bridge br-int", "uplink programs from ul0")
	h1.Resync(t)
	a.MustEcho(t, lab.TCP(b.V4(), memberPort), 100)
	lab.Must(t, l.Stop("server"))
	lab.Must(t, l.Stop("h1/agent"))
	lab.Must(t, l.Kill("h2/agent"))

	inUse := hostState(t, h1)
	planned := h1.Run(t, "neutrino", "cleanup", "--dry-run")
	lab.Must(t, sameState(inUse, hostState(t, h1)))
	a.MustEcho(t, lab.TCP(b.V4(), memberPort), 100)
	for _, want := range []string{"unplug port " + a.ID, "delete bridge br-int", "uplink programs from ul0", "restore device theirs", "credential.json"} {
		if !strings.Contains(planned, want) {
			t.Errorf("the dry run has no %q:\n%s", want, planned)
		}
	}
	if done := h1.Run(t, "neutrino", "cleanup"); done != planned {
		t.Errorf("cleanup did:\n%s\nbut the dry run said:\n%s", done, planned)
	}
	h2.Run(t, "neutrino", "cleanup")
	for _, host := range l.Hosts() {
		if again := host.Run(t, "neutrino", "cleanup"); again != "" {
			t.Errorf("a second cleanup of %s did:\n%s", host.Name, again)
		}
		lab.Eventually(t, host.Name+" as it was", func() error { return sameState(before[host.Name], hostState(t, host)) })
	}
}
