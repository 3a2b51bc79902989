//go:build root && long

package e2e

import (
	"context"
	"strings"
	"testing"

	"neutrino/test/lab"
)

func TestArrivingBesideAnotherController(t *testing.T) {
	t.Parallel()
	l := newLab(t, lab.Options{Hosts: 1, Bare: true})
	h1 := l.Node("h1")
	for _, unit := range []string{"server", "h1/ovs"} {
		lab.Must(t, l.Start(t.Context(), unit))
	}
	shell := func(script string) string { return h1.Run(t, "sh", "-ec", script) }
	token := l.Server().Run(t, "neutrino", "join-token", "--state-dir", l.Server().Path("state"))
	settings := " --host h1 --server https://10.99.0.1:9696 --bridge-mappings public:br-ex --physical-interfaces public:ext0 --token " + token
	const pipeline = "ovs-ofctl add-flow br-int cookie=0x7e57,table=8,priority=50,actions=drop"
	const theirs = "ovs-vsctl show; ovs-vsctl list Bridge br-int br-ex; ovs-ofctl dump-flows br-int --no-stats"
	shell("for name in br-int br-ex; do ovs-vsctl add-br $name -- set Bridge $name datapath_type=netdev fail_mode=secure; done")

	shell("ovs-vsctl set Open_vSwitch . external_ids:ovn-remote-b=unix:/nowhere external_ids:ovn-bridge-b=br-b external_ids:ovn-remote-probe-interval-b=5000")
	diagnose(t, h1, "neutrino doctor"+settings, "", "no other controller")

	for _, other := range []struct{ setUp, remedy string }{
		{"ovs-vsctl set Open_vSwitch . external_ids:ovn-remote=unix:/nowhere", "ovs-vsctl remove Open_vSwitch . external_ids ovn-remote"},
		{"ovs-vsctl set-controller br-int unix:$OVS_RUNDIR/nobody", "ovs-vsctl del-controller br-int"},
		{"ovs-vsctl set-controller br-ex unix:$OVS_RUNDIR/nobody", "ovs-vsctl del-controller br-ex"},
		{pipeline, "ovs-ofctl del-flows br-int"},
	} {
		shell(other.setUp)
		before := shell(theirs)
		diagnose(t, h1, "neutrino doctor"+settings, "ovs", other.remedy)
		ctx, cancel := context.WithTimeout(t.Context(), lab.Patience())
		_, err := h1.Command(ctx, strings.Fields("neutrino agent"+settings)...).Output()
		if cancel(); err == nil || !strings.Contains(err.Error(), other.remedy) || shell(theirs) != before {
			t.Errorf("after %s, the agent ends with %v, and the switch is:\n%s", other.setUp, err, shell(theirs))
		}
		shell(other.remedy)
	}

	shell("ovs-vsctl set Open_vSwitch . external_ids:ovn-remote=unix:/nowhere; " + pipeline +
		"; ovs-vsctl add-port br-int theirs -- set Interface theirs type=vxlan options:remote_ip=10.99.0.77")
	flows := shell("ovs-ofctl dump-flows br-int --no-stats")
	diagnose(t, h1, "neutrino doctor --integration-bridge br-neutrino"+settings, "", "if the deployment sends vxlan")
	l.Options.AgentFlags = []string{"--integration-bridge", "br-neutrino"}
	lab.Must(t, l.Launch(t.Context(), "h1/agent"))
	awaitStatus(t, h1, "the clash of tunnels", "port theirs ends at 10.99.0.11 too")
	diagnose(t, h1, "neutrino doctor --integration-bridge br-neutrino", "tunnels", "second address")
	if links := shell("ls $NEUTRINO_PIN_DIR/links"); links != "" {
		t.Errorf("the agent has attached %s", links)
	}

	iproute(t, h1, "address add 10.99.0.111/24 dev ul0")
	l.Options.AgentFlags = append(l.Options.AgentFlags, "--local-ip", "10.99.0.111")
	restartAgents(t, l, "h1")
	cloud := l.Admin(t)
	network := cloud.Network("net", "10.0.0.0/24")
	a, b := cloud.Workload("a", "h1", network), cloud.Workload("b", "h1", network)
	b.Serve(t, echoPort)
	a.Reach(t, lab.TCP(b.V4(), echoPort))
	wantWords(t, asJSON(cloud.Get("ports/" + a.ID)["binding:vif_details"]), `"bridge_name": "br-neutrino"`)
	if now := shell("ovs-ofctl dump-flows br-int --no-stats"); now != flows {
		t.Errorf("the other's flows are now:\n%s", now)
	}

	// One that comes later is not fought.
	shell("ovs-vsctl set Open_vSwitch . external_ids:ovn-bridge=br-neutrino")
	awaitStatus(t, h1, "the late controller", "OVN is set up to drive bridge br-neutrino")
	shell("ovs-vsctl remove Open_vSwitch . external_ids ovn-bridge")
	l.CatchUp(t)
}
