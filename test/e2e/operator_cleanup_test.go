//go:build root

package e2e

import (
	"os"
	"strings"
	"testing"

	"neutrino/test/lab"
)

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
	// The kernel takes up to a second to show that the veth's peer is down.
	lab.Eventually(t, "the veth to lose its carrier", func() error {
		return atLeast(strings.Count(host.Run(t, "ip", "link", "show", "other"), "NO-CARRIER"), 1)
	})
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
	l.CatchUp(t, h1)
	a.MustEcho(t, lab.TCP(b.V4(), memberPort), 100)
	lab.Must(t, l.Stop("server"))
	lab.Must(t, l.Stop("h1/agent"))
	lab.Must(t, l.Kill("h2/agent"))

	inUse := hostState(t, h1)
	planned := h1.Run(t, "neutrino", "cleanup", "--dry-run")
	lab.Must(t, sameState(inUse, hostState(t, h1)))
	a.MustEcho(t, lab.TCP(b.V4(), memberPort), 100)
	wantWords(t, planned, "unplug port "+a.ID, "delete bridge br-int", "uplink programs from ul0", "restore device theirs", "credential.json")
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
