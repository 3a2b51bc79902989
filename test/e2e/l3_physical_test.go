//go:build root

package e2e

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"neutrino/test/lab"
)

// putOnVLAN makes the fabric's end of a machine's link an access port, with no need of the 8021q module.
func (s *routedFixture) putOnVLAN(t *testing.T, machine *lab.Node, vlan int32) {
	t.Helper()
	const vlanTCIOffset, etherType8021Q, pass, drop = 24, 0x0081, 0, 2
	programs := map[uint32]asm.Instructions{
		netlink.HANDLE_MIN_INGRESS: {
			asm.Mov.Imm(asm.R2, etherType8021Q), asm.Mov.Imm(asm.R3, vlan), asm.FnSkbVlanPush.Call(),
			asm.Mov.Imm(asm.R0, pass), asm.Return(),
		},
		netlink.HANDLE_MIN_EGRESS: {
			asm.LoadMem(asm.R2, asm.R1, vlanTCIOffset, asm.Word), asm.JNE.Imm(asm.R2, vlan, "drop"), asm.FnSkbVlanPop.Call(),
			asm.Mov.Imm(asm.R0, pass), asm.Return(),
			asm.Mov.Imm(asm.R0, drop).WithSymbol("drop"), asm.Return(),
		},
	}
	port, err := s.Fabric().Link(machine.FabricPort("eth0"))
	lab.Must(t, err)
	s.Fabric().Run(t, "tc", "qdisc", "add", "dev", port.Name, "clsact")
	for parent, instructions := range programs {
		program, err := ebpf.NewProgram(&ebpf.ProgramSpec{Type: ebpf.SchedCLS, Instructions: instructions, License: "Dual MIT/GPL"})
		lab.Must(t, err)
		defer program.Close()
		attrs := netlink.FilterAttrs{LinkIndex: port.Index, Parent: parent, Protocol: unix.ETH_P_ALL}
		lab.Must(t, s.Fabric().Do(func() error {
			return netlink.FilterAdd(&netlink.BpfFilter{FilterAttrs: attrs, Fd: program.FD(), DirectAction: true})
		}))
	}
}

func onPhysicalNetwork(physical string, vlan int, external bool) lab.Fields {
	fields := lab.Fields{"provider:network_type": "flat", "provider:physical_network": physical, "router:external": external}
	if vlan != 0 {
		fields["provider:network_type"], fields["provider:segmentation_id"] = "vlan", vlan
	}
	return fields
}

// awaitClosed waits until a server has finished closing its connections from an address. A floating
// IP ends its port's SNAT flows, and a FIN that found none would be repeated for minutes.
func awaitClosed(t *testing.T, server *lab.Node, client netip.Addr) {
	t.Helper()
	lab.Eventually(t, fmt.Sprint("the connections from ", client, " to close"), func() error {
		if open := strings.TrimSpace(server.Run(t, "ss", "--no-header", "--tcp", "--numeric", "dst", client.String())); open != "" {
			return fmt.Errorf("%s has %s", server.Name, open)
		}
		return nil
	})
}

func (s *routedFixture) testProviderSubnet(t *testing.T) {
	const vlan = 300
	address, address6 := netip.MustParsePrefix("10.0.3.250/24"), netip.MustParsePrefix("fd00:d::250/64")
	network := s.cloud.AsAdmin().NetworkWith(onPhysicalNetwork("public", vlan, false), address.Masked().String(), address6.Masked().String())
	s.attach(network)
	attached := s.serving(t, "attached", "h2", network)
	metal := addMachine(t, s.Lab, "metal", lab.External, address, address6)
	s.putOnVLAN(t, metal, vlan)
	s.CatchUp(t)

	for _, overlay := range []*lab.Workload{s.one, s.two, s.three} {
		echoAs(t, overlay.Node, attached.V4(), overlay.V4())
		echoAs(t, attached.Node, overlay.V6(), attached.V6())
		echoAs(t, overlay.Node, address.Addr(), overlay.V4())
		echoAs(t, overlay.Node, address6.Addr(), overlay.V6())
		echoAs(t, metal, overlay.V4(), address.Addr())
		echoAs(t, metal, overlay.V6(), address6.Addr())
		metal.MustEcho(t, lab.TCP(overlay.V4(), memberPort), megabyte)
	}
	echoAs(t, attached.Node, lab.RemoteAddr, s.snatIP())
	awaitClosed(t, s.Outside(), s.snatIP())
	floating := s.cloud.FloatingIP(attached.ID).Addr
	echoAs(t, s.far, floating, farAddr)
}

func testExternalNetworks(t *testing.T, hook string) {
	t.Parallel()
	s := newRoutedLab(t, lab.Options{Hook: hook}).newFixture(t)
	annex := addSegment(t, s.Lab, "annex")
	s.Options.HostFlags = map[string][]string{}
	for _, host := range []string{"h2", "h3"} {
		lab.Must(t, s.Node(host).Connect("ext1", annex))
		s.Options.HostFlags[host] = []string{"--bridge-mappings", "annex:br-annex", "--physical-interfaces", "annex:ext1"}
		restartAgents(t, s.Lab, host)
	}
	for i, external := range []struct {
		physical string
		segment  lab.Segment
		vlan     int
	}{{"annex", annex, 0}, {"annex", annex, 200}, {"public", lab.External, 200}} {
		// Every provider's gateway holds RemoteAddr too, so only its name tells which was reached.
		name, gateway := fmt.Sprint("isp", i), netip.MustParsePrefix(fmt.Sprintf("100.64.%d.1/24", i))
		provider := addMachine(t, s.Lab, name, external.segment, gateway)
		iproute(t, provider, "address add", lab.RemoteAddr.String(), "dev lo")
		if external.vlan != 0 {
			s.putOnVLAN(t, provider, int32(external.vlan))
		}
		outer := s.Admin(t).NetworkWith(onPhysicalNetwork(external.physical, external.vlan, true), gateway.Masked().String())
		inner := s.cloud.Network(name, "10.0.0.0/24")
		router := s.cloud.RouterWith(lab.Fields{"external_gateway_info": lab.Fields{"network_id": outer.ID}}, inner)
		// Of h1 and h3, one has a link to the network and one has not.
		workloads := []*lab.Workload{s.serving(t, name+"-h1", "h1", inner), s.serving(t, name+"-h3", "h3", inner)}
		s.CatchUp(t)
		for _, workload := range workloads {
			reply := workload.MustEcho(t, lab.TCP(lab.RemoteAddr, memberPort), megabyte)
			if want := router.Gateway.Addresses.V4(); reply.Server != name || reply.Peer.Addr() != want {
				t.Errorf("%s got %+v, want %s to see %v", workload.Name, reply, name, want)
			}
			awaitClosed(t, provider, reply.Peer.Addr())
			floating := s.cloud.FloatingIP(workload.ID, lab.Fields{"floating_network_id": outer.ID}).Addr
			s.CatchUp(t)
			echoAs(t, provider, floating, gateway.Addr())
			echoAs(t, workload.Node, lab.RemoteAddr, floating)
		}
	}
	echoAs(t, s.three.Node, lab.RemoteAddr, s.snatIP())
}
