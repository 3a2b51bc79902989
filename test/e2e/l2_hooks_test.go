//go:build root && long

package e2e

import (
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/link"
	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"neutrino/agent/ovs"
	"neutrino/loader"
	"neutrino/test/lab"
)

// The verdicts of a program at TC, which TCX and clsact share.
const verdictNext, verdictPass, verdictDrop = -1, 0, 2

func TestOthersOnOurDevices(t *testing.T) {
	t.Parallel()
	s := newL2Lab(t, lab.Options{Hosts: 1, Hook: "tc"})
	s.run("ports fail closed with no agent", portsFailClosed)
	s.run("the agent puts its programs first again", programsComeFirstAgain)
}

// hooks are those of one device of a host.
type hooks struct {
	t      *testing.T
	host   *lab.Node
	name   string
	index  int
	clsact bool
}

func hooksOf(t *testing.T, host *lab.Node, name string) hooks {
	t.Helper()
	attrs, err := host.Link(name)
	lab.Must(t, err)
	_, noTCX := lab.Inside(host, func() (*link.QueryResult, error) {
		return link.QueryPrograms(link.QueryOptions{Target: attrs.Index, Attach: ebpf.AttachTCXIngress})
	})
	return hooks{t, host, name, attrs.Index, noTCX != nil}
}

func deviceOf(w *lab.Workload) string { return "ntv" + w.ID[:11] }

// putFirst attaches another's program before all others, until the test ends.
func (h hooks) putFirst(side ebpf.AttachType, verdict int32) ebpf.ProgramID {
	t := h.t
	t.Helper()
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{Type: ebpf.SchedCLS, Instructions: asm.Instructions{asm.Mov.Imm(asm.R0, verdict), asm.Return()}})
	lab.Must(t, err)
	defer program.Close()
	info, err := program.Info()
	lab.Must(t, err)
	id, _ := info.ID()
	if h.clsact {
		filter := &netlink.BpfFilter{Fd: program.FD(), DirectAction: true, FilterAttrs: netlink.FilterAttrs{
			LinkIndex: h.index, Parent: filterParent(side), Handle: 1<<16 + uint32(id), Priority: 1, Protocol: unix.ETH_P_ALL,
		}}
		lab.Must(t, h.host.Do(func() error { return netlink.FilterAdd(filter) }))
		filter.Fd = -1
		t.Cleanup(func() { _ = h.host.Do(func() error { return netlink.FilterDel(filter) }) }) // The device may be gone.
		return id
	}
	attached, err := lab.Inside(h.host, func() (link.Link, error) {
		return link.AttachTCX(link.TCXOptions{Program: program, Interface: h.index, Attach: side, Anchor: link.Head()})
	})
	lab.Must(t, err)
	t.Cleanup(func() { attached.Close() })
	return id
}

func filterParent(side ebpf.AttachType) uint32 {
	if side == ebpf.AttachTCXEgress {
		return netlink.HANDLE_MIN_EGRESS
	}
	return netlink.HANDLE_MIN_INGRESS
}

// ingressChain returns the programs in the order in which they run.
func (h hooks) ingressChain() (ids []ebpf.ProgramID, err error) {
	err = h.host.Do(func() error {
		if h.clsact {
			filters, err := netlink.FilterList(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: h.index}}, netlink.HANDLE_MIN_INGRESS)
			for _, filter := range filters {
				ids = append(ids, ebpf.ProgramID(filter.(*netlink.BpfFilter).Id))
			}
			return err
		}
		chain, err := link.QueryPrograms(link.QueryOptions{Target: h.index, Attach: ebpf.AttachTCXIngress})
		if err != nil {
			return err
		}
		for _, program := range chain.Programs {
			ids = append(ids, program.ID)
		}
		return nil
	})
	return ids, err
}

// removeOurs takes the agent's programs off the device.
func (h hooks) removeOurs() {
	h.t.Helper()
	if h.clsact {
		h.host.Run(h.t, "tc", "qdisc", "del", "dev", h.name, "clsact")
		return
	}
	pins, err := filepath.Glob(filepath.Join(h.host.PinDir(), "links", fmt.Sprintf("*-%d-*", h.index)))
	lab.Must(h.t, errors.Join(err, atLeast(len(pins), 1)))
	for _, pin := range pins {
		pinned, err := link.LoadPinnedLink(pin, nil)
		lab.Must(h.t, err)
		lab.Must(h.t, errors.Join(pinned.Detach(), pinned.Close()))
	}
}

func portsFailClosed(t *testing.T, c *l2Case) {
	h1, network, open := c.lab.Node("h1"), c.Network("net", "10.0.0.0/24"), lab.Groups(c.OpenGroup())
	neighbour, witness := c.server("neighbour", "h1", network, open), c.server("witness", "h1", network, open)
	guard := lab.Groups(c.Group("guard", lab.Fields{"direction": "ingress", "protocol": "udp", "port_range_min": echoPort, "port_range_max": echoPort}))
	removed, overtaken := c.server("removed", "h1", network, guard), c.server("overtaken", "h1", network, guard)
	remade, requeued := c.server("remade", "h1", network, guard), c.server("requeued", "h1", network, guard)
	c.settle()
	c.expectPortsInTransit()
	c.lab.ExpectDrops(t, "ingress_denied", "spoofed_source", "fragment_out_of_order")

	lab.Must(t, c.lab.Stop("h1/agent"))
	hooksOf(t, h1, deviceOf(removed)).removeOurs()
	for _, side := range []ebpf.AttachType{ebpf.AttachTCXIngress, ebpf.AttachTCXEgress} {
		hooksOf(t, h1, deviceOf(overtaken)).putFirst(side, verdictPass)
	}
	// The new device takes the name at once, so that Open vSwitch may mistake it for the old one.
	h1.Run(t, "sh", "-ec", `printf 'link del %s\nlink add %s up type veth peer eth0 address %s netns %s\n' "$0" "$0" "$1" "$2" | ip -batch -`,
		deviceOf(remade), remade.MAC.String(), remade.Namespace())
	iproute(t, remade.Node, "link set eth0 up")
	blocked := hooksOf(t, h1, deviceOf(requeued))
	blocked.removeOurs()
	h1.Run(t, "tc", "qdisc", "add", "dev", blocked.name, "ingress")

	iproute(t, neighbour.Node, "link set eth0 mtu 2000")
	neighbourLink, witnessLink, links := neighbour.Capture(t, "eth0"), witness.Capture(t, "eth0"), map[*lab.Workload]*lab.Capture{}
	for _, w := range []*lab.Workload{removed, overtaken, remade, requeued} {
		links[w] = w.Capture(t, "eth0")
	}
	// A broadcast crosses Open vSwitch, and the fragments of an oversize packet go from one program to another.
	trespass := func(when string) {
		sendOversize := func(to *lab.Workload) {
			ping := &layers.ICMPv4{TypeCode: layers.CreateICMPv4TypeCode(layers.ICMPv4TypeEchoRequest, 0)}
			text := gopacket.Payload(strings.Repeat("denied "+when+" in pieces ", 100)[:1600])
			neighbourLink.Inject(ipFrame(t, 0, endpointOf(neighbour.Port), endpointOf(to.Port), layers.IPProtocolICMPv4, ping, text))
		}
		for w, link := range links {
			link.Inject(textFrame(t, 0, endpoint{w.MAC, netip.MustParseAddr("10.0.0.250"), discardPort}, wholeLink, "forged "+when))
			sendOversize(w)
		}
		sendOversize(witness)
		neighbourLink.Inject(textFrame(t, 0, endpointOf(neighbour.Port), wholeLink, "denied "+when+" to all"))
		witnessLink.Await("the fragments", arriving(when+" in pieces"))
		witnessLink.Await("the broadcast", arriving(when+" to all"))
		heardNone(t, "the witness", witnessLink, arriving("forged"))
		for w, link := range links {
			heardNone(t, w.Name, link, arriving("denied"))
		}
	}
	trespass("with no agent")
	wantWords(t, neutrinoFails(t, h1, "status"),
		deviceOf(removed)+": from_port has been removed", deviceOf(overtaken)+": another's", "one that was made in its place is closed")

	lab.Must(t, c.lab.Start(t.Context(), "h1/agent"))
	// Only clsact shares its place with an ingress qdisc.
	if blocked.clsact {
		c.Await("ports/"+requeued.ID, "status", "ERROR")
		remedy := "tc qdisc del dev " + blocked.name + " ingress"
		wantWords(t, neutrinoFails(t, h1, "status"), remedy)
		doctor, _ := h1.Command(t.Context(), "neutrino", "doctor").Output() // Other checks may fail.
		wantWords(t, doctor, remedy)
		trespass("while blocked")
		h1.Run(t, strings.Fields(remedy)...)
	}
	for w, link := range links {
		c.Await("ports/"+w.ID, "status", "ACTIVE")
		lab.Eventually(t, w.Name+" to send and receive again", func() error {
			link.Inject(textFrame(t, 0, endpointOf(w.Port), wholeLink, "allowed from "+w.Name))
			neighbourLink.Inject(textFrame(t, 0, endpointOf(neighbour.Port), endpoint{broadcastMAC, broadcastIP, echoPort}, "allowed to all"))
			return atLeast(min(len(witnessLink.Frames(arriving("allowed from "+w.Name))), len(link.Frames(arriving("allowed to all")))), 1)
		})
	}
	trespass("once repaired")
}

func programsComeFirstAgain(t *testing.T, c *l2Case) {
	// All of a provider port's traffic crosses its device, the flood link, the uplink and their legs.
	h1, w := c.lab.Node("h1"), c.publicServer("wired", "h1", lab.Groups(c.OpenGroup()))
	names := []string{deviceOf(w), ovs.FloodLinkDevice, h1.ExternalLink()}
	view, err := loader.OpenView(h1.PinDir())
	lab.Must(t, err)
	defer view.Close()
	attachments, err := view.Attachments()
	lab.Must(t, err)
	for attachment := range attachments {
		if attachment.Role == loader.RoleLeg {
			leg, err := lab.Inside(h1, func() (netlink.Link, error) { return netlink.LinkByIndex(attachment.Ifindex) })
			lab.Must(t, err)
			if name := leg.Attrs().Name; strings.HasPrefix(name, "ntu") || name[3:] == deviceOf(w)[3:] {
				names = append(names, name)
			}
		}
	}
	// disturb waits until each device has our program first, and then the others' as change says.
	disturb := func(t *testing.T, change func(device hooks, others []ebpf.ProgramID) []ebpf.ProgramID) {
		wanted := map[string][]ebpf.ProgramID{}
		for _, name := range names {
			device := hooksOf(t, h1, name)
			before, err := device.ingressChain()
			lab.Must(t, err)
			wanted[name] = append(before[:1:1], change(device, before[1:])...)
		}
		for name, want := range wanted {
			lab.Eventually(t, "the repair of "+name, func() error {
				if chain, err := hooksOf(t, h1, name).ingressChain(); err != nil || !slices.Equal(chain, want) {
					return errors.Join(err, fmt.Errorf("it runs %v, not %v", chain, want))
				}
				return nil
			})
		}
	}
	overtake := func(verdict int32) func(hooks, []ebpf.ProgramID) []ebpf.ProgramID {
		return func(device hooks, others []ebpf.ProgramID) []ebpf.ProgramID {
			return append([]ebpf.ProgramID{device.putFirst(ebpf.AttachTCXIngress, verdict)}, others...)
		}
	}
	call := lab.UDP(w.V4(), echoPort)
	c.lab.Outside().Reach(t, call)
	t.Run("a tracer costs no packet", func(t *testing.T) {
		stream := startStream(t, c.lab.Outside(), call)
		disturb(t, overtake(verdictNext))
		stream.flows(t, "after the move")
	})
	t.Run("programs that were removed", func(t *testing.T) {
		disturb(t, func(device hooks, others []ebpf.ProgramID) []ebpf.ProgramID {
			device.removeOurs()
			return others
		})
		c.lab.Outside().Reach(t, call)
	})
	t.Run("a program that drops everything", func(t *testing.T) {
		disturb(t, overtake(verdictDrop))
		c.lab.Outside().Reach(t, call)
	})
	c.Await("ports/"+w.ID, "status", "ACTIVE")
}
