//go:build root && vm

package lab_test

import (
	"testing"

	"github.com/gopacket/gopacket/layers"

	"neutrino/test/lab"
)

func TestCoreBondCarriesTheUnderlayTagged(t *testing.T) {
	l := lab.New(t, lab.Options{Bare: true, Hosts: 1, Bond: true})
	host := l.Node("h1")
	if !host.HasKernelOVS() {
		t.Error("the stock kernel lacks the Open vSwitch datapath")
	}
	l.Server().Serve(t, 7)
	wire := l.Server().Wire(t, "trunk0")
	host.Reach(t, lab.TCP(lab.ServerAddr, 7))
	segment := wire.Await("a TCP segment", func(f lab.Frame) bool { return lab.Layer[*layers.TCP](f) != nil })
	if tag := lab.Layer[*layers.Dot1Q](segment); tag == nil || tag.VLANIdentifier != lab.UnderlayVLAN {
		t.Errorf("the segment's tag is %v", tag)
	}

	host.Run(t, "ip", "link", "set", "nic0", "down")
	host.Reach(t, lab.TCP(lab.ServerAddr, 7))
}
