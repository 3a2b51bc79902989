//go:build root

package plug_test

import (
	"context"
	"encoding/json"
	"net"
	"net/http"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"neutrino/agent/hostnet"
	"neutrino/agent/local"
	"neutrino/agent/ovs"
	"neutrino/agent/ovs/ovstest"
	"neutrino/agent/plug"
	"neutrino/control/model"
)

func TestMain(m *testing.M) { ovstest.Main(m) }

var (
	addr, prefix = netip.MustParseAddr, netip.MustParsePrefix

	network = model.Network{ID: "net", MTU: 1450, AdminStateUp: true, Subnets: []model.Subnet{
		{ID: "v4", CIDR: prefix("10.0.0.0/24"), GatewayIP: addr("10.0.0.1"), HostRoutes: []model.Route{
			{Destination: prefix("10.9.0.0/16"), NextHop: addr("10.0.0.9")}, {Destination: prefix("10.8.0.0/16"), NextHop: addr("0.0.0.0")},
		}},
		{ID: "v6", CIDR: prefix("fd00::/64"), GatewayIP: addr("fd00::1")},
	}}
	port = model.Port{
		ID: "11111111-1111-4111-8111-111111111111", MAC: model.MAC{0xfa, 0x16, 0x3e, 0, 0, 1}, AdminStateUp: true,
		FixedIPs: []model.FixedIP{{SubnetID: "v4", Address: addr("10.0.0.5")}, {SubnetID: "v6", Address: addr("fd00::5")}},
	}
)

const otherID = "22222222-2222-4222-8222-222222222222"

type rig struct {
	*ovstest.OVS
	plug.Host
	t  *testing.T
	sw *ovs.Switch
}

func newRig(t *testing.T) rig {
	r := rig{OVS: ovstest.Start(t), t: t}
	r.OVSRunDir = r.RunDir
	var err error
	if r.sw, err = ovs.Open(t.Context(), ovs.Config{RunDir: r.RunDir}); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = r.sw.Close() })
	if _, err := r.sw.Sync(t.Context()); err != nil {
		t.Fatal(err)
	}
	return r
}

func (r rig) plug(port model.Port, target plug.Target, wantFresh bool) {
	r.t.Helper()
	if fresh, err := r.Plug(r.t.Context(), port, network, target); err != nil || fresh != wantFresh {
		r.t.Fatalf("Plug = %v, %v", fresh, err)
	}
}

func (r rig) unplug(id string) {
	r.t.Helper()
	if err := r.Unplug(r.t.Context(), id); err != nil {
		r.t.Fatal(err)
	}
}

func (r rig) device() (device ovs.Device) {
	r.t.Helper()
	ovstest.Eventually(r.t, "the switch has the device", func() bool {
		facts, _ := r.sw.Sync(r.t.Context())
		device = facts.Devices[port.ID]
		return device.LegIfindex != 0
	})
	return device
}

// plugged returns the switch's records of what Plug has connected.
func (r rig) plugged() []ovs.Attachment {
	r.t.Helper()
	db, err := ovs.Dial(r.t.Context(), r.RunDir)
	if err != nil {
		r.t.Fatal(err)
	}
	defer db.Close()
	return slices.DeleteFunc(db.Attachments(), func(attachment ovs.Attachment) bool { return attachment.Target == "" })
}

// inventory lists the host's devices and the bridge's ports.
func (r rig) inventory() string {
	return ovstest.Shell(r.t, nil, "ip -brief link | cut -d' ' -f1") + r.Run("ovs-vsctl", "list-ports", "br-int")
}

func mustContain(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("no %q in:\n%s", part, text)
		}
	}
}

func TestNamespace(t *testing.T) {
	r, inside := newRig(t), ovstest.Namespace(t)
	before, target := r.inventory(), plug.Target{Namespace: inside.Path()}
	r.plug(port, target, true)
	r.plug(port, target, false)

	mustContain(t, ovstest.Shell(t, inside, "ip address; ip route; ip -6 route; ethtool -k eth0"),
		"mtu 1450", "fa:16:3e:00:00:01", "10.0.0.5/24", "fd00::5/64 scope global nodad", "default via 10.0.0.1", "default via fd00::1",
		"10.9.0.0/16 via 10.0.0.9", "10.8.0.0/16 dev eth0 scope link", "tx-udp_tnl-segmentation: off", "tx-tcp-segmentation: on")
	device := r.device()
	leg, _ := hostnet.LinkByIndex(device.LegIfindex)
	mustContain(t, r.Run("ethtool", "-k", leg.Name), "tx-checksumming: off", "tcp-segmentation-offload: off")
	const bridgePort = "ntb11111111-11"
	mustContain(t, r.Run("ovs-vsctl", "get", "Port", bridgePort, "tag", "--", "get", "Interface", bridgePort, "external_ids"),
		"4095", `attached-mac="fa:16:3e:00:00:01"`)

	t.Log("a second port's default route ranks behind the first's")
	second := model.Port{ID: otherID, MAC: model.MAC{2}, FixedIPs: []model.FixedIP{{SubnetID: "v4", Address: addr("10.0.0.6")}}}
	r.plug(second, plug.Target{Namespace: inside.Path(), Ifname: "eth1"}, true)
	mustContain(t, ovstest.Shell(t, inside, "ip route get 192.0.2.1"), "dev eth0")
	r.unplug(otherID)

	t.Log("a new device never inherits the old one's flows")
	ofport := r.Run("ovs-vsctl", "get", "Interface", bridgePort, "ofport")
	ovstest.Shell(t, inside, "ip link del eth0")
	r.plug(port, target, true)
	if again := r.Run("ovs-vsctl", "get", "Interface", bridgePort, "ofport"); again == ofport {
		t.Errorf("port number %s was used again", ofport)
	}

	r.unplug(port.ID)
	r.unplug(port.ID)
	if after := r.inventory(); after != before {
		t.Errorf("unplug left:\n%s", after)
	}
}

func TestTaps(t *testing.T) {
	r := newRig(t)
	r.Run("ip", "tuntap", "add", "theirs", "mode", "tap")
	before := r.inventory()
	for _, name := range []string{"theirs", "ours"} {
		r.plug(port, plug.Target{Tap: name}, true)
		if plugged := r.plugged(); len(plugged) != 1 || plugged[0].PortID != port.ID || plugged[0].Device != name {
			t.Errorf("the switch records %+v", plugged)
		}
		mustContain(t, r.Run("ip", "link", "show", name), "NOARP,UP")
		r.unplug(port.ID)
		if after := r.inventory(); after != before {
			t.Errorf("after unplugging %s there is:\n%s", name, after)
		}
	}

	t.Log("a tap that its owner makes again is brought up again")
	r.plug(port, plug.Target{Tap: "theirs"}, true)
	r.Run("ip", "link", "delete", "theirs")
	r.Run("ip", "tuntap", "add", "theirs", "mode", "tap")
	r.plug(port, plug.Target{Tap: "theirs"}, false)
	mustContain(t, r.Run("ip", "link", "show", "theirs"), "NOARP,UP")
}

func TestFailedPlugLeavesNothing(t *testing.T) {
	r, inside, crowded := newRig(t), ovstest.Namespace(t), ovstest.Namespace(t)
	ovstest.Shell(t, crowded, "ip link add eth0 type veth")
	ovstest.Shell(t, nil, "ip tuntap add used mode tap; ip address add 192.0.2.1/24 dev used")
	r.plug(model.Port{ID: otherID}, plug.Target{Tap: "taken"}, true)
	const foreignID = "33333333-3333-4333-8333-333333333333"
	r.Run("ovs-vsctl", "add-port", "br-int", "vnet0", "--", "set", "Interface", "vnet0", "type=internal", "external_ids:iface-id="+foreignID)
	before := r.inventory()
	stray := port
	stray.FixedIPs = []model.FixedIP{{SubnetID: "gone", Address: addr("10.1.0.5")}}

	for _, test := range []struct {
		port   model.Port
		target plug.Target
		want   string
	}{
		{model.Port{ID: "../x"}, plug.Target{Tap: "t"}, "not a port id"},
		{port, plug.Target{}, "either a namespace or a tap"},
		{port, plug.Target{Tap: "tap%d"}, "not a device name"},
		{port, plug.Target{Namespace: "no-such-name"}, "no such file"},
		{port, plug.Target{Namespace: "/dev/null"}, "not a network namespace"},
		{port, plug.Target{Namespace: "/proc/thread-self/ns/net"}, "host's own"},
		{port, plug.Target{Namespace: crowded.Path()}, "already has an interface"},
		{stray, plug.Target{Namespace: inside.Path()}, "subnet gone"},
		{port, plug.Target{Tap: "lo"}, "not a tap"},
		{port, plug.Target{Tap: "used"}, "address of the host"},
		{port, plug.Target{Tap: "taken"}, "already in a bridge"},
		{model.Port{ID: otherID}, plug.Target{Tap: "second"}, "neutrino unplug"},
		{model.Port{ID: foreignID}, plug.Target{Tap: "second"}, "another tool"},
	} {
		if _, err := r.Plug(t.Context(), test.port, network, test.target); err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%+v: got %v, want %q", test.target, err, test.want)
		}
	}
	r.unplug(foreignID)
	if after := r.inventory(); after != before {
		t.Errorf("before:\n%s\nafter:\n%s", before, after)
	}
}

// serveAgent answers for one port, with 503 until it has a reply.
func serveAgent(t *testing.T, reply *atomic.Pointer[local.PortReply]) plug.Agent {
	agent := plug.Agent{RunDir: t.TempDir()}
	listener, err := net.Listen("unix", filepath.Join(agent.RunDir, local.SocketName))
	if err != nil {
		t.Fatal(err)
	}
	mux := http.NewServeMux()
	mux.HandleFunc("GET "+local.PortsPath+port.ID, func(w http.ResponseWriter, _ *http.Request) {
		if reply.Load() == nil {
			http.Error(w, "still syncing", http.StatusServiceUnavailable)
			return
		}
		_ = json.NewEncoder(w).Encode(reply.Load())
	})
	server := &http.Server{Handler: mux, ReadHeaderTimeout: time.Second}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { _ = server.Close() })
	return agent
}

func TestThroughTheAgent(t *testing.T) {
	r, target := newRig(t), plug.Target{Tap: "vm"}
	var reply atomic.Pointer[local.PortReply]
	agent, before := serveAgent(t, &reply), r.inventory()
	answer := func(host string, status model.Status, problem string) {
		next := local.PortReply{Port: port, Network: network, Host: "h1", OVSRunDir: r.RunDir, Error: problem}
		next.Port.Host, next.Port.Status = host, status
		reply.Store(&next)
	}
	refused := func(agent plug.Agent, id string, patience time.Duration, want string) {
		t.Helper()
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		defer cancel()
		if err := agent.Plug(ctx, id, target, true); err == nil || !strings.Contains(err.Error(), want) || r.inventory() != before {
			t.Errorf("got %v, want %q; there is:\n%s", err, want, r.inventory())
		}
	}
	refused(plug.Agent{RunDir: t.TempDir()}, port.ID, time.Minute, "start `neutrino agent`")
	refused(agent, otherID, time.Minute, "404")
	refused(agent, port.ID, 500*time.Millisecond, "still syncing")
	answer("h2", model.StatusActive, "host h2 does not answer")
	refused(agent, port.ID, time.Minute, port.ID+": host h2 does not answer")
	answer("h1", model.StatusError, "the table is full")
	refused(agent, port.ID, time.Minute, port.ID+": the agent cannot program it: the table is full") // and not "gave up waiting"

	answer("h1", model.StatusActive, "")
	done := make(chan error, 1)
	go func() { done <- agent.Plug(t.Context(), port.ID, target, true) }()
	admitted := ovs.Port{ID: port.ID, NetworkID: "net", Ifindex: r.device().Ifindex}
	if len(done) > 0 {
		t.Fatalf("plug returned %v before the port was admitted", <-done)
	}
	if err := r.sw.Apply(t.Context(), ovs.Desired{Networks: []ovs.Network{{ID: "net"}}, Ports: []ovs.Port{admitted}}); err != nil {
		t.Fatal(err)
	}
	if err := <-done; err != nil {
		t.Fatal(err)
	}
	withoutAgent := plug.Agent{RunDir: t.TempDir(), OVSRunDir: r.RunDir}
	if err := withoutAgent.Unplug(t.Context(), port.ID); err != nil || r.inventory() != before {
		t.Errorf("Unplug = %v, leaving:\n%s", err, r.inventory())
	}
}
