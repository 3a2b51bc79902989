//go:build root

package hostnet_test

import (
	"bytes"
	"errors"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"neutrino/agent/hostnet"
	"neutrino/agent/ovs/ovstest"
	"neutrino/control/model"
)

func TestMain(m *testing.M) { ovstest.Main(m) }

var (
	addr             = netip.MustParseAddr
	hostMAC, peerMAC = model.MAC{2, 0, 0, 0, 0, 1}, model.MAC{2, 0, 0, 0, 0, 2}
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// underlay joins this host's nic, which is .1, to a peer's, which is .2.
func underlay(t *testing.T) (*hostnet.Namespace, hostnet.Uplink) {
	ovstest.CleanLinks(t)
	peer := ovstest.Namespace(t)
	const configure = `echo 0 > /proc/sys/net/ipv6/conf/nic/accept_dad; ip link set nic address 02:00:00:00:00:0N mtu 9000 up
		ip address add 192.0.2.N/24 dev nic; ip address add fd00::N/64 dev nic nodad`
	ovstest.Shell(t, nil, "ip link add nic type veth peer nic netns "+peer.Path()+"\n"+strings.ReplaceAll(configure, "N", "1"))
	ovstest.Shell(t, peer, strings.ReplaceAll(configure, "N", "2"))
	for _, side := range []*hostnet.Namespace{nil, peer} {
		ovstest.Eventually(t, "IPv6 is up", func() bool { return strings.Contains(ovstest.Shell(t, side, "ip address show nic"), "fe80::") })
	}
	link := must(hostnet.LinkByName("nic"))
	return peer, hostnet.Uplink{Name: "nic", Ifindex: link.Ifindex, MTU: 9000, Device: link.Ifindex, MAC: hostMAC}
}

func TestTunnelAddressAndUplinks(t *testing.T) {
	_, nic := underlay(t)
	ovstest.Shell(t, nil, "ip address add 203.0.113.1/24 dev nic")
	if got, err := hostnet.DefaultTunnelAddress(); err == nil {
		t.Errorf("with no default route, %s was picked from two addresses", got)
	}
	for _, step := range [][2]string{
		{"ip address del 203.0.113.1/24 dev nic", "192.0.2.1"},
		{"ip -6 route add default via fd00::2", "fd00::1"},
		{"ip route add default via 192.0.2.2 metric 9", "192.0.2.1"},
		{"ip address add 198.51.100.1/32 dev lo; ip route add default via 192.0.2.2 src 198.51.100.1 metric 1", "198.51.100.1"},
	} {
		ovstest.Shell(t, nil, step[0])
		got := must(hostnet.DefaultTunnelAddress())
		nic.ForLoopback = got == addr("198.51.100.1")
		if uplinks := must(hostnet.UplinksOf(got)); got != addr(step[1]) || !slices.Equal(uplinks, []hostnet.Uplink{nic}) {
			t.Errorf("after %q: %s on %v", step[0], got, uplinks)
		}
	}
	ovstest.Shell(t, nil, "ip address del 198.51.100.1/32 dev lo")
	if _, err := hostnet.UplinksOf(addr("192.0.2.77")); err == nil {
		t.Error("an address that the host lacks has an uplink")
	}
	if _, err := hostnet.LinkByName("absent"); !errors.Is(err, hostnet.ErrNoLink) {
		t.Errorf("a missing link gives %v", err)
	}
}

func TestNextHops(t *testing.T) {
	for _, test := range []struct{ local, near, far, lost string }{
		{"192.0.2.1", "192.0.2.2", "203.0.113.5", "203.0.113.99"},
		{"fd00::1", "fd00::2", "fd01::5", "fd01::99"},
	} {
		t.Run(test.local, func(t *testing.T) {
			peer, nic := underlay(t)
			ovstest.Shell(t, nil, "ip route add "+test.far+" via "+test.near+" mtu 1400")
			monitor := must(hostnet.NewMonitor())
			defer func() { _ = monitor.Close() }()
			read := func() map[netip.Addr]hostnet.NextHop {
				return must(monitor.NextHops(addr(test.local), []netip.Addr{addr(test.near), addr(test.far), addr(test.lost)}))
			}
			await := func(mac model.MAC) {
				t.Helper()
				near := hostnet.NextHop{Uplink: nic, Source: hostMAC, Destination: mac}
				far := near
				far.MTU = 1400
				for hops := read(); !reflect.DeepEqual(hops[addr(test.near)], near) || !reflect.DeepEqual(hops[addr(test.far)], far) ||
					hops[addr(test.lost)].Problem == ""; hops = read() {
					select {
					case <-monitor.Changed():
					case <-time.After(30 * time.Second):
						t.Fatalf("not woken; the hops are %+v", hops)
					}
				}
			}
			await(peerMAC)

			t.Log("a silent neighbour keeps its MAC, and its new one is found with no traffic")
			ovstest.Shell(t, peer, "ip link set nic arp off; ip address flush nic scope global")
			ovstest.Shell(t, nil, "ip neighbour flush dev nic")
			if hop := read()[addr(test.near)]; hop.Destination != peerMAC || hop.Problem != "" {
				t.Errorf("the silent neighbour is %+v", hop)
			}
			ovstest.Shell(t, peer, "ip link set nic arp on address 02:00:00:00:00:03; ip address add 192.0.2.2/24 dev nic; ip address add fd00::2/64 dev nic nodad")
			await(model.MAC{2, 0, 0, 0, 0, 3})

			t.Log("an operator's entry is used and left permanent")
			ovstest.Shell(t, nil, "ip neighbour replace "+test.near+" dev nic lladdr 02:00:00:00:00:04 nud permanent")
			await(model.MAC{2, 0, 0, 0, 0, 4})
			if entry := ovstest.Shell(t, nil, "ip neighbour show "+test.near); !strings.Contains(entry, "PERMANENT") {
				t.Errorf("the entry became %q", entry)
			}
		})
	}
}

func TestPrepareUplink(t *testing.T) {
	underlay(t)
	ovstest.Shell(t, nil, "ethtool -K nic rx-udp-gro-forwarding on rxvlan on")
	for range 2 {
		if must(hostnet.Originals(t.TempDir()).PrepareUplink("nic", true)) {
			t.Error("a veth is said to strip tags")
		}
	}
	state := ovstest.Shell(t, nil, "ethtool -k nic; ip -details address show nic")
	for _, want := range []string{"rx-vlan-offload: off", "rx-udp-gro-forwarding: off", "promiscuity 1", "192.0.2.1/24"} {
		if !strings.Contains(state, want) {
			t.Errorf("no %q in:\n%s", want, state)
		}
	}
}

func TestAKernelBelievesTheFrames(t *testing.T) {
	peer, nic := underlay(t)
	sender, wire := must(hostnet.NewSender()), ovstest.Listen(t, nil, "nic")
	defer func() { _ = sender.Close() }()
	ovstest.Shell(t, peer, "for a in 192.0.2.9 fd00::9; do ip neighbour add $a dev nic lladdr 02:00:00:00:00:77 nud stale; done")
	mac := model.MAC{2, 0, 0, 0, 0, 9}
	for _, frame := range [][]byte{
		hostnet.GratuitousARP(mac, addr("192.0.2.9"), 0), hostnet.UnsolicitedNA(mac, addr("fd00::9"), true),
		hostnet.ARPRequest(mac, addr("0.0.0.0"), addr("192.0.2.2"), 0), hostnet.NeighbourSolicitation(mac, addr("fd00::2")),
	} {
		if err := sender.Send(nic.Ifindex, frame, 0); err != nil {
			t.Fatal(err)
		}
	}
	answers := map[byte]bool{}
	ovstest.Eventually(t, "both announcements are believed and both probes answered", func() bool {
		for _, frame := range wire.Received() {
			if model.MAC(frame) == mac {
				answers[frame[13]] = true
			}
		}
		table := ovstest.Shell(t, peer, "ip neighbour")
		return len(answers) == 2 && strings.Contains(table, "192.0.2.9 dev nic lladdr "+mac.String()) &&
			strings.Contains(table, "fd00::9 dev nic lladdr "+mac.String()+" router")
	})
}

func TestSendCarriesMarkAndTag(t *testing.T) {
	peer, nic := underlay(t)
	const mark, markOffset = 0x4e54, 8
	onlyMarked := must(ebpf.NewProgram(&ebpf.ProgramSpec{Type: ebpf.SchedCLS, Instructions: asm.Instructions{
		asm.LoadMem(asm.R2, asm.R1, markOffset, asm.Word),
		asm.Mov.Imm(asm.R0, int32(netlink.TC_ACT_OK)),
		asm.JEq.Imm(asm.R2, mark, "out"),
		asm.Mov.Imm(asm.R0, int32(netlink.TC_ACT_STOLEN)),
		asm.Return().WithSymbol("out"),
	}}))
	defer func() { _ = onlyMarked.Close() }()
	ovstest.Shell(t, nil, "tc qdisc add dev nic clsact")
	sender, wire := must(hostnet.NewSender()), ovstest.Listen(t, peer, "nic")
	defer func() { _ = sender.Close() }()
	unmarked, marked := hostnet.GratuitousARP(hostMAC, addr("192.0.2.8"), 7), hostnet.GratuitousARP(hostMAC, addr("192.0.2.9"), 7)
	err := errors.Join(
		netlink.FilterAdd(&netlink.BpfFilter{Fd: onlyMarked.FD(), DirectAction: true, FilterAttrs: netlink.FilterAttrs{
			LinkIndex: nic.Ifindex, Parent: netlink.HANDLE_MIN_EGRESS, Protocol: unix.ETH_P_ALL, Priority: 1,
		}}),
		sender.Send(nic.Ifindex, unmarked, 0), sender.Send(nic.Ifindex, marked, mark))
	if err != nil {
		t.Fatal(err)
	}
	var got []byte
	ovstest.Eventually(t, "the marked frame arrives", func() bool {
		got = append(got, slices.Concat(wire.Received()...)...)
		return bytes.Contains(got, marked)
	})
	if bytes.Contains(got, unmarked) || !bytes.Equal(marked[12:18], []byte{0x81, 0, 0, 7, 0x08, 0x06}) {
		t.Errorf("received %x", got)
	}
}

func TestOurDevicesAreSilent(t *testing.T) {
	_, nic := underlay(t)
	if err := hostnet.EnsureVeth(hostnet.Veth{Name: "near", Peer: "far", Alias: "test"}); err != nil {
		t.Fatal(err)
	}
	wire := ovstest.Listen(t, nil, "near")
	wire.Send(hostnet.ARPRequest(peerMAC, addr("0.0.0.0"), addr("192.0.2.1"), 0)) // A veth's peer handles it before Send returns.
	if frames, state := wire.Received(), ovstest.Shell(t, nil, "ip address show far"); len(frames) > 0 || strings.Contains(state, "inet") {
		t.Errorf("the host answered with %x, on:\n%s", frames, state)
	}
	if err := hostnet.EnsureVeth(hostnet.Veth{Name: "near", Peer: nic.Name, Alias: "another"}); err == nil {
		t.Error("another's device was taken over")
	}
}
