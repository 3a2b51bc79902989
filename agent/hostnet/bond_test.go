//go:build root && vm

package hostnet_test

import (
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"

	"neutrino/agent/hostnet"
	"neutrino/agent/ovs/ovstest"
)

func TestCoreUnderlayOnABondsVLAN(t *testing.T) {
	ovstest.CleanLinks(t)
	peer := ovstest.Namespace(t)
	ovstest.Shell(t, nil, "ip link add nic type veth peer nic netns "+peer.Path()+`
		ip link add bond0 address `+hostMAC.String()+` type bond mode active-backup
		ip link set nic master bond0; ip link set bond0 up
		ip link add under link bond0 mtu 1400 up type vlan id 20; ip address add 192.0.2.1/24 dev under`)
	t.Cleanup(func() { _ = hostnet.DeleteLink("bond0") })
	ovstest.Shell(t, peer, "ip link set nic address "+peerMAC.String()+` up
		ip link add under link nic up type vlan id 20; ip address add 192.0.2.2/24 dev under`)

	bond := hostnet.Uplink{Name: "bond0", Ifindex: must(hostnet.LinkByName("bond0")).Ifindex, VLAN: 20, MTU: 1400, MAC: hostMAC}
	bond.Device = must(hostnet.LinkByName("under")).Ifindex
	if got := must(hostnet.UplinksOf(addr("192.0.2.1"))); !slices.Equal(got, []hostnet.Uplink{bond}) {
		t.Errorf("the uplinks are %+v", got)
	}
	if must(hostnet.Originals(t.TempDir()).PrepareUplink("bond0", true)) || !strings.Contains(ovstest.Shell(t, nil, "ethtool -k nic"), "rx-vlan-offload: off") {
		t.Error("the bond's member still strips tags")
	}
	monitor := must(hostnet.NewMonitor())
	defer func() { _ = monitor.Close() }()
	ovstest.Eventually(t, "the peer is resolved", func() bool {
		hops := must(monitor.NextHops(addr("192.0.2.1"), []netip.Addr{addr("192.0.2.2")}))
		return reflect.DeepEqual(hops[addr("192.0.2.2")], hostnet.NextHop{Uplink: bond, Source: hostMAC, Destination: peerMAC})
	})
}
