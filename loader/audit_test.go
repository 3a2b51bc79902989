//go:build root

package loader

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/cilium/ebpf/link"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

func TestCoreDisplacedProgramsAreFoundAndRepaired(t *testing.T) {
	const ifindex = 70
	isolate(t)
	device, d := addVeth(t, ifindex), open(t, newOptions(t))
	port, xdp := Attachment{RolePort, ifindex}, Attachment{RoleXDP, ifindex}
	hook, err := d.Attach(port)
	must(t, err)
	_, err = d.Attach(xdp)
	must(t, err)
	programs := []string{"from_port", "to_port", "uplink_xdp"}
	expect := func(when string, want ...Attachment) {
		t.Helper()
		got := d.Displaced()
		if slices.SortFunc(got, func(a, b Attachment) int { return strings.Compare(string(a.Role), string(b.Role)) }); !slices.Equal(got, want) {
			t.Fatalf("%s, %v are displaced, want %v", when, got, want)
		}
		for _, attachment := range got {
			_, err := d.Attach(attachment)
			must(t, err)
		}
		if got := d.Displaced(); len(got) > 0 {
			t.Fatalf("%s, %v stay displaced", when, got)
		}
		runs(t, ifindex, when, d.ids(t, programs...))
	}
	addForeign := func(name, side string, anchor link.Anchor, priority uint16) {
		programs = append(programs, name)
		if hook == HookClsact {
			filter := clsactFilter(ifindex, side)
			filter.Handle, filter.Priority, filter.Fd = 1, priority, d.programs[name].FD()
			must(t, netlink.FilterAdd(filter))
			return
		}
		foreign, err := link.AttachTCX(link.TCXOptions{Program: d.programs[name], Interface: ifindex, Attach: tcxType(side), Anchor: anchor})
		must(t, err)
		t.Cleanup(func() { foreign.Close() })
	}

	expect("at first")
	must(t, unlink(d.dir, xdp))
	expect("without XDP", xdp)
	must(t, unlink(d.dir, port))
	expect("without the TC programs", port)
	must(t, netlink.LinkDel(device))
	addVeth(t, ifindex)
	expect("on a new device with the old one's index", port, xdp)
	addForeign("to_trunk", "ingress", link.Tail(), filterPriority+1)
	expect("with another's program behind ours")
	for _, side := range []string{"ingress", "egress"} {
		addForeign("from_leg", side, link.Head(), filterPriority)
		expect("with another's program before ours at "+side, port)
	}
}

func TestCoreWhatLeavesNoPlaceForAFilterIsNamedAndKept(t *testing.T) {
	const ifindex = 70
	isolate(t)
	d := open(t, newOptions(t))
	ingressQdisc := func() error { return netlink.QdiscAdd(&netlink.Ingress{QdiscAttrs: clsactQdisc(ifindex).QdiscAttrs}) }
	for remedy, obstruct := range map[string]func() error{
		"tc qdisc del dev device ingress": ingressQdisc,
		"tc filter show dev device egress": func() error {
			filter := clsactFilter(ifindex, "egress")
			filter.Protocol, filter.Fd = unix.ETH_P_IP, d.programs["from_leg"].FD()
			return errors.Join(netlink.QdiscAdd(clsactQdisc(ifindex)), netlink.FilterAdd(filter))
		},
	} {
		device := addVeth(t, ifindex)
		must(t, obstruct())
		before := running(t, ifindex)
		if err := d.attachClsact(pinnedLink{Attachment{RolePort, ifindex}, "egress", true}); err == nil || !strings.Contains(err.Error(), remedy) {
			t.Errorf("got the error %v, want one with %q", err, remedy)
		}
		runs(t, ifindex, "once refused", before)
		// An uplink needs no egress filter.
		must(t, d.attachClsact(pinnedLink{Attachment{RoleUplink, ifindex}, "ingress", true}))
		must(t, netlink.LinkDel(device))
	}
}
