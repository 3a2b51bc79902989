//go:build root

package loader

import (
	"slices"
	"testing"

	"github.com/vishvananda/netlink"
)

func TestCoreOnlyOurOwnIdleQdiscIsRemoved(t *testing.T) {
	const ifindex = 70
	isolate(t)
	d, port := open(t, newOptions(t)), Attachment{RolePort, ifindex}
	foreignFilter := func() {
		filter := clsactFilter(ifindex, "ingress")
		filter.Priority, filter.Fd = 9, d.programs["from_leg"].FD()
		must(t, netlink.FilterAdd(filter))
	}
	for _, test := range []struct {
		name              string
		before, meanwhile func()
		stays             bool
	}{
		{"ours", func() {}, func() {}, false},
		{"another's", func() { must(t, netlink.QdiscAdd(clsactQdisc(ifindex))) }, func() {}, true},
		{"ours, with another's filter", func() {}, foreignFilter, true},
	} {
		device := addVeth(t, ifindex)
		test.before()
		for _, side := range []string{"egress", "ingress", "egress", "ingress"} {
			must(t, d.attachClsact(pinnedLink{port, side, true}))
		}
		test.meanwhile()
		must(t, d.Detach(port))
		qdiscs, err := netlink.QdiscList(device)
		must(t, err)
		if stays := slices.ContainsFunc(qdiscs, func(qdisc netlink.Qdisc) bool { return qdisc.Type() == "clsact" }); stays != test.stays {
			t.Errorf("%s: the qdiscs are %v", test.name, qdiscs)
		}
		must(t, netlink.LinkDel(device))
	}
}
