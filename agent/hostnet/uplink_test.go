package hostnet

import (
	"testing"

	"github.com/vishvananda/netlink"
)

func TestVLANDeviceResolvesToItsBond(t *testing.T) {
	vlan := func(name string, index, parent, tag int) Link {
		return linkFrom(&netlink.Vlan{LinkAttrs: netlink.LinkAttrs{Name: name, Index: index, ParentIndex: parent, MTU: 1600}, VlanId: tag})
	}
	links := linkCache{2: {Name: "bond0", Ifindex: 2, MTU: 9000}, 3: vlan("bond0.20", 3, 2, 20), 4: vlan("bond0.20.5", 4, 3, 5)}
	want := Uplink{Name: "bond0", Ifindex: 2, VLAN: 20, MTU: 1600, Device: 3}
	if got, err := uplinkUnder(links[3], links.byIndex); got != want || err != nil {
		t.Errorf("got %+v, %v; want %+v", got, err, want)
	}
	if got, err := uplinkUnder(links[4], links.byIndex); err == nil {
		t.Errorf("stacked VLANs gave %+v", got)
	}
}
