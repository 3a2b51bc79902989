//go:build root

package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"neutrino/agent/local"
	"neutrino/agent/plug"
	"neutrino/control/model"
	"neutrino/test/lab"
)

func TestPortsAndTheSwitch(t *testing.T) {
	t.Parallel()
	s := newL2Lab(t, lab.Options{})
	s.run("floods reach only the network's hosts", floodsStayOnTheirNetwork)
	s.run("a port moves", portMoves)
	s.run("a second copy of a workload waits for the first to go", secondCopy)
	s.run("a deleted network leaves nothing", networkDeleted)
	s.run("the agent uses each verb", verbsUsed)
	s.run("ports plugged while the agent is stopped wait for it", pluggedWhileStopped)
	s.run("Open vSwitch restarts", switchRestarts)
}

func portMoves(t *testing.T, c *l2Case) {
	ends := c.tunnelEnds()
	a, b := ends.a, ends.b
	conn, err := a.Open(lab.TCP(b.V4(), echoPort))
	lab.Must(t, err)
	defer conn.Close()
	_, err = conn.Echo(100)
	lab.Must(t, err)
	_, err = c.lab.Node("h3").Command(t.Context(), "neutrino", "plug", b.ID, "--netns", a.Namespace(), "--ifname", "second").Output()
	if err == nil || !strings.Contains(err.Error(), "bound to host h2") {
		t.Errorf("plugging a port into a second host gave: %v", err)
	}
	for _, host := range []string{"h3", "h1"} {
		c.move(b, host)
		a.Reach(t, lab.UDP(b.V6(), echoPort))
		if _, err := conn.Echo(100_000); err != nil {
			t.Fatalf("the connection did not follow the port to %s: %v", host, err)
		}
	}
}

// prepareToPlug returns a new node, and a function that wires it to a port without asking the agent.
func (c *l2Case) prepareToPlug(name string, host *lab.Node, port *lab.Port) (node *lab.Node, wire func()) {
	t := c.t
	t.Helper()
	node, err := c.lab.AddNode(name + c.suffix)
	lab.Must(t, err)
	silenceAtEnd(t, node)
	var details local.PortReply
	body, err := host.Agent(t.Context(), "GET", local.PortsPath+port.ID)
	lab.Must(t, errors.Join(err, json.Unmarshal(body, &details)))
	return node, func() {
		lab.Must(t, host.Do(func() error {
			_, err := plug.Host{OVSRunDir: host.Path("ovs")}.Plug(t.Context(), details.Port, details.Network, plug.Target{Namespace: node.Namespace()})
			return err
		}))
	}
}

func secondCopy(t *testing.T, c *l2Case) {
	ends, h3 := c.tunnelEnds(), c.lab.Node("h3")
	c.expectPortsInTransit()
	successor, wire := c.prepareToPlug("successor", h3, ends.b.Port)
	wire()
	successor.Serve(t, echoPort)
	c.settle()
	call := lab.UDP(ends.b.V4(), echoPort)
	successor.Blocked(t, lab.UDP(ends.a.V4(), echoPort))
	awaitProblem(t, h3, "plug", "its workload runs both here and on host h2")
	if reply := ends.a.MustEcho(t, call, 100); reply.Server != ends.b.Name {
		t.Errorf("%s answered while the first device was still plugged", reply.Server)
	}
	lab.Must(t, c.lab.Unplug(t.Context(), ends.b.Name))
	ends.a.Reach(t, call)
	c.AsAdmin().Await("ports/"+ends.b.ID, "binding:host_id", h3.Name)
	c.Await("ports/"+ends.b.ID, "status", "ACTIVE")
}

func networkDeleted(t *testing.T, c *l2Case) {
	h1 := c.lab.Node("h1")
	held := func() string {
		return fmt.Sprintf("%d networks, %d ports, %d flows and %s", len(dumpMap(t, h1, "networks")), len(dumpMap(t, h1, "ports")),
			len(switchFlows(t, h1)), h1.Run(t, "ovs-vsctl", "list-ports", "br-int"))
	}
	c.settle()
	before := held()
	network := c.Network("net", "10.0.0.0/24")
	w := c.server("w", "h1", network)
	c.expectPortsInTransit()
	c.Delete("ports/" + w.ID)
	c.Delete("networks/" + network.ID)
	h1.Run(t, "neutrino", "unplug", w.ID)
	lab.Eventually(t, "the host to forget the network", func() error {
		if now := held(); now != before {
			return fmt.Errorf("it holds %s, and held %s", now, before)
		}
		return nil
	})
}

func verbsUsed(t *testing.T, c *l2Case) {
	calls := c.lab.Node("h2").Metrics(t).By("neutrino_agent_calls_total", "verb")
	for _, verb := range []string{
		"get_device_details", "get_devices_details_list", "update_device_up", "update_device_down", "tunnel_sync",
		"security_group_rules_for_devices", "get_dvr_mac_address_list", "report_state",
	} {
		if calls[verb] == 0 {
			t.Errorf("the agent never called %s; its calls are %v", verb, calls)
		}
	}
}

var flowAge = regexp.MustCompile(`duration=([\d.]+)s, (table=\d+).*(priority=.*)`)

// switchFlows returns the age in seconds of each flow that the agent wrote in br-int.
func switchFlows(t *testing.T, host *lab.Node) map[string]float64 {
	t.Helper()
	ages := map[string]float64{}
	dump := host.Run(t, "ovs-ofctl", "-O", "OpenFlow14", "dump-flows", "br-int", "cookie=0x6e65757472696e6f/-1")
	for _, match := range flowAge.FindAllStringSubmatch(dump, -1) {
		age, err := strconv.ParseFloat(match[1], 64)
		lab.Must(t, err)
		ages[match[2]+" "+match[3]] = age
	}
	return ages
}

// addTapAsLibvirt makes a tap and adds it to br-int with no tag. Writing to the file sends as the guest.
func addTapAsLibvirt(t *testing.T, host *lab.Node, name string, port *lab.Port) *os.File {
	t.Helper()
	tap := &netlink.Tuntap{
		LinkAttrs: netlink.NewLinkAttrs(), Mode: netlink.TUNTAP_MODE_TAP, Flags: netlink.TUNTAP_NO_PI, Queues: 1, NonPersist: true,
	}
	tap.Name = name
	lab.Must(t, host.Do(func() error { return netlink.LinkAdd(tap) }))
	t.Cleanup(func() { tap.Fds[0].Close() })
	iproute(t, host, "link set "+name+" up")
	host.Run(t, "ovs-vsctl", "add-port", "br-int", name, "--", "set", "Interface", name,
		"external-ids:iface-id="+port.ID, `external-ids:attached-mac="`+port.MAC.String()+`"`, "external-ids:iface-status=active")
	return tap.Fds[0]
}

func pluggedWhileStopped(t *testing.T, c *l2Case) {
	h1, open := c.lab.Node("h1"), lab.Groups(c.OpenGroup())
	network := c.Network("net", "10.0.0.0/24")
	resident, bystander := c.server("resident", "h1", network, open), c.server("bystander", "h1", network, open)
	// All of a provider port's traffic crosses Open vSwitch, so it would notice a gap in the flows.
	onTheWire := c.publicServer("wired", "h1", open)
	latePort, tapPort := c.Port(network, open), c.Port(network, open)
	late, plugLate := c.prepareToPlug("late", h1, latePort)
	stream := startStream(t, c.lab.Outside(), lab.UDP(onTheWire.V4(), echoPort))
	stream.flows(t, "before the agent stops")
	c.expectPortsInTransit()

	flowsBefore, stopped := switchFlows(t, h1), time.Now()
	lab.Must(t, c.lab.Stop("h1/agent"))
	plugLate()
	guest := addTapAsLibvirt(t, h1, "vnet0", tapPort)
	residentLink, bystanderLink, lateLink, tapLink := resident.Capture(t, "eth0"), bystander.Capture(t, "eth0"), late.Capture(t, "eth0"), h1.Capture(t, "vnet0")
	speak := func(when string) {
		for _, to := range []endpoint{wholeLink, endpointOf(bystander.Port)} {
			lateLink.Inject(textFrame(t, 0, endpointOf(latePort), to, when+" from the namespace"))
			_, err := guest.Write(textFrame(t, 0, endpointOf(tapPort), to, when+" from the tap"))
			lab.Must(t, err)
		}
		for _, to := range []endpoint{endpointOf(latePort), endpointOf(tapPort), wholeLink} {
			residentLink.Inject(textFrame(t, 0, endpointOf(resident.Port), to, when+" from the resident"))
		}
		bystanderLink.Await("the resident's broadcast", arriving(when+" from the resident"))
	}
	speak("early")

	lab.Must(t, c.lab.Start(t.Context(), "h1/agent"))
	c.Await("ports/"+latePort.ID, "status", "ACTIVE")
	kernel := h1.HasKernelOVS()
	c.Await("ports/"+tapPort.ID, "status", map[bool]string{true: "ACTIVE", false: "ERROR"}[kernel])
	c.settle()
	speak("admitted")
	bystanderLink.Await("the namespace's frame", arriving("admitted from the namespace"))
	lateLink.Await("the resident's frame", arriving("admitted from the resident"))
	if kernel {
		bystanderLink.Await("the tap's frame", arriving("admitted from the tap"))
		tapLink.Await("the resident's frame", containing("admitted from the resident"))
	} else {
		// The userspace datapath would read the tap before its security groups do.
		heardNone(t, "the bystander", bystanderLink, arriving("from the tap"))
		heardNone(t, "the tap", tapLink, containing("from the resident"))
		if status := neutrinoFails(t, h1, "status"); !strings.Contains(status, "ovs-vsctl del-port vnet0") {
			t.Errorf("the status does not say how to mend the tap:\n%s", status)
		}
	}
	heardNone(t, "the bystander", bystanderLink, arriving("early from the namespace"))
	heardNone(t, "the bystander", bystanderLink, arriving("early from the tap"))
	heardNone(t, "the namespace", lateLink, arriving("early"))
	heardNone(t, "the tap", tapLink, containing("early from the resident"))

	stream.flows(t, "after the agent's restart")
	away, flowsAfter := time.Since(stopped).Seconds(), switchFlows(t, h1)
	var rewritten []string
	for flow := range flowsBefore {
		if flowsAfter[flow] < away {
			rewritten = append(rewritten, flow)
		}
	}
	if len(rewritten) != 1 {
		t.Errorf("of %d flows, only the network's flood should have changed, and these did: %q", len(flowsBefore), rewritten)
	}
	h1.Run(t, "ovs-vsctl", "del-port", "vnet0")
	c.Await("ports/"+tapPort.ID, "status", "DOWN")
}

// keepBroadcasting sends text to the workload's whole network until the test ends.
func keepBroadcasting(t *testing.T, w *lab.Workload, text string) {
	conn, err := w.Open(lab.UDP(broadcastIP, discardPort))
	lab.Must(t, err)
	done := make(chan struct{})
	go func() {
		defer close(done)
		pace := time.NewTicker(lab.Scaled(10 * time.Millisecond))
		defer pace.Stop()
		for ; t.Context().Err() == nil; <-pace.C {
			_, _ = conn.Write([]byte(text)) // The listeners notice what is missing.
		}
	}()
	t.Cleanup(func() {
		<-done
		conn.Close()
	})
}

func switchRestarts(t *testing.T, c *l2Case) {
	h1, open := c.lab.Node("h1"), lab.Groups(c.OpenGroup())
	red, blue := c.Network("red", "10.0.0.0/24"), c.Network("blue", "10.0.0.0/24")
	redSpeaker, blueSpeaker := c.server("red", "h1", red, open), c.server("blue", "h1", blue, open)
	farRed, nearBlue := c.server("far-red", "h2", red, open), c.server("near-blue", "h1", blue, open)
	c.settle()
	captures := map[string][]*lab.Capture{
		"red":  {farRed.Capture(t, "eth0"), redSpeaker.Capture(t, "eth0")},
		"blue": {nearBlue.Capture(t, "eth0"), blueSpeaker.Capture(t, "eth0")},
	}
	wire := h1.Wire(t, map[bool]string{false: "ext0", true: "nic0"}[c.lab.Options.Bond])
	keepBroadcasting(t, redSpeaker, "red calling")
	keepBroadcasting(t, blueSpeaker, "blue calling")
	unicast := startStream(t, redSpeaker.Node, lab.UDP(farRed.V4(), echoPort))

	for i, daemon := range []string{"ovsdb-server", "ovs-vswitchd"} {
		pids, err := c.lab.PIDs("h1/ovs")
		lab.Must(t, err)
		lab.Must(t, unix.Kill(pids[i], unix.SIGKILL))
		lab.Eventually(t, "the agent to miss "+daemon, func() error {
			if _, gone := c.lab.PIDs("h1/ovs"); gone == nil || agentStatus(t, h1).Switch.Problem == "" {
				return errors.New("it sees no problem")
			}
			return nil
		})
		unicast.flows(t, "without "+daemon)
		lab.Must(t, c.lab.Start(t.Context(), "h1/ovs"))
		lab.Eventually(t, "the agent to repair the switch", func() error {
			if problem := agentStatus(t, h1).Switch.Problem; problem != "" {
				return errors.New(problem)
			}
			return nil
		})
		for own, other := range map[string]string{"red": "blue", "blue": "red"} {
			listener := captures[own][0]
			heard := len(listener.Frames(arriving(own + " calling")))
			lab.Eventually(t, own+"'s broadcasts", func() error { return atLeast(len(listener.Frames(arriving(own+" calling")))-heard, 3) })
			for _, capture := range captures[own] {
				heardNone(t, own, capture, containing(other+" calling"))
			}
		}
		// Open vSwitch sets up a device's queueing when it starts, and must have left the programs there.
		forged := textFrame(t, 0, endpoint{redSpeaker.MAC, farRed.V4(), discardPort}, wholeLink, "forged")
		h1.AwaitDrop(t, "spoofed_source", func() { captures["red"][1].Inject(forged) })
	}
	heardNone(t, "the physical network", wire, func(frame lab.Frame) bool {
		return containing(" calling")(frame) && !isTunnelled(frame, c.lab.Options.TunnelType)
	})
	c.server("newcomer", "h1", blue, open).MustEcho(t, lab.TCP(nearBlue.V4(), echoPort), 100)
	unicast.flows(t, "after both restarts")
}

func floodsStayOnTheirNetwork(t *testing.T, c *l2Case) {
	network, other := c.NetworkWith(withoutPortSecurity, "10.0.0.0/24"), c.Network("other", "10.0.0.0/24")
	a, b := c.server("a", "h1", network), c.server("b", "h2", network)
	c.server("other", "h3", other)
	h3 := c.lab.Node("h3")
	link, seen, wire := a.Capture(t, "eth0"), b.Capture(t, "eth0"), h3.Wire(t, h3.UnderlayLink())
	flood := func(round string, listeners ...*lab.Capture) {
		t.Helper()
		c.settle()
		for kind, to := range map[string]endpoint{
			"broadcast": wholeLink,
			"multicast": {model.MAC{1, 0, 0x5e, 1, 2, 3}, netip.MustParseAddr("239.1.2.3"), discardPort},
			"unknown":   {model.MAC{2, 0, 0, 0, 0, 0x99}, netip.MustParseAddr("10.0.0.99"), discardPort},
		} {
			link.Inject(textFrame(t, 0, endpointOf(a.Port), to, round+" "+kind))
			for _, listener := range listeners {
				listener.Await(round+" "+kind, arriving(round+" "+kind))
			}
		}
		if copies := seen.Frames(arriving(round)); len(copies) != 3 {
			t.Errorf("%s, three frames arrived as %d", round, len(copies))
		}
	}
	flood("before joining", seen)
	joiner := c.server("joiner", "h3", network)
	flood("after joining", seen, joiner.Capture(t, "eth0"))
	c.expectPortsInTransit()
	lab.Must(t, c.lab.Unplug(t.Context(), joiner.Name))
	c.Await("ports/"+joiner.ID, "status", "DOWN")
	flood("after leaving", seen)
	heardNone(t, "h3", wire, containing("before joining"))
	heardNone(t, "h3", wire, containing("after leaving"))
}
