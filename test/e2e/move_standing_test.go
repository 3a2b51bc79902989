//go:build root && long

package e2e

import (
	"testing"

	"github.com/vishvananda/netlink"

	"neutrino/test/lab"
)

func TestAGuestRestartsDespiteAStandingTap(t *testing.T) {
	t.Parallel()
	l := newLab(t, lab.Options{Hosts: 2})
	l.ExpectDrops(t, lab.MovingDrops...)
	cloud, h1, h2 := l.Cloud(t), l.Node("h1"), l.Node("h2")
	network, open := cloud.Network("net", "10.0.0.0/24"), lab.Groups(cloud.OpenGroup())
	peer, port := cloud.Workload("peer", "h2", network, open), cloud.Port(network, open)
	awaitHost := func(host *lab.Node) {
		t.Helper()
		cloud.AsAdmin().Await("ports/"+port.ID, "binding:host_id", host.Name)
		l.CatchUp(t)
	}
	// The guest is the test, which holds the tap open and so gives it a carrier.
	start := func() (tap *netlink.Tuntap) {
		tap = &netlink.Tuntap{LinkAttrs: netlink.NewLinkAttrs(), Mode: netlink.TUNTAP_MODE_TAP, Flags: netlink.TUNTAP_NO_PI, Queues: 1, NonPersist: true}
		tap.Name = "guest"
		lab.Must(t, h1.Do(func() error { return netlink.LinkAdd(tap) }))
		t.Cleanup(func() { tap.Fds[0].Close() })
		h1.Run(t, "neutrino", "plug", port.ID, "--tap", "guest")
		return tap
	}
	guest := start()
	h2.Run(t, "neutrino", "plug", port.ID, "--tap", "standing")
	awaitHost(h1)

	lab.Must(t, guest.Fds[0].Close())
	awaitHost(h2)

	guest = start()
	awaitHost(h1)
	atGuest, atPeer := h1.Capture(t, "guest"), peer.Capture(t, "eth0")
	atPeer.Inject(textFrame(t, 0, endpointOf(peer.Port), endpointOf(port), "to a silent guest"))
	atGuest.Await("the peer's frame", containing("to a silent guest"))
	_, err := guest.Fds[0].Write(textFrame(t, 0, endpointOf(port), endpointOf(peer.Port), "its first frame"))
	lab.Must(t, err)
	atPeer.Await("the guest's frame", arriving("its first frame"))
	awaitHost(h1)
}
