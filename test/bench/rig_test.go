//go:build root

package main

import (
	"net/netip"
	"strings"
	"testing"

	"neutrino/control/model"
	"neutrino/test/lab"
)

func sendPass(r *rig) error {
	return onOneCPU(func() error {
		_, err := r.send(flowCount)
		return err
	})
}

// A figure is worth only as much as the rig's checks.
func TestRigNoticesFaults(t *testing.T) {
	r := linuxVIP(t)
	edge := r.lab.Node("h1")
	lab.Must(t, sendPass(r))
	frame := r.record(t)[0]
	want := outcome{
		tunnel: tunnelBetween(t, edge, r.lab.Node("h2"), 100),
		receivers: map[model.MAC]netip.Addr{
			{0xfa, 0x16, 0x3e, 0, 0, 11}: netip.MustParseAddr("10.0.0.11"),
			{0xfa, 0x16, 0x3e, 0, 0, 12}: netip.MustParseAddr("10.0.0.12"),
		},
	}
	if _, err := want.check(frame, 0, r.destination(0).AddrPort); err != nil {
		t.Fatal(err)
	}
	for field, offset := range map[string]int{
		"next hop": 0, "outer checksum": 24, "VNI": 48, "member's MAC": 53, "inner TTL": 72, "inner UDP checksum": 90, "payload": 109,
	} {
		frame[offset] ^= 1
		if _, err := want.check(frame, 0, r.destination(0).AddrPort); err == nil {
			t.Errorf("a wrong %s passed", field)
		}
		frame[offset] ^= 1
	}

	edge.Run(t, "ip", "neighbour", "replace", "10.0.0.11", "lladdr", "02:00:00:00:00:99", "dev", "vxlan0")
	if err := sendPass(r); err == nil || !strings.Contains(err.Error(), "elsewhere") {
		t.Errorf("packets to the wrong MAC gave %v", err)
	}
	edge.Run(t, "nft", "table ip lossy { chain forward { type filter hook forward priority 0; udp sport 20123 drop; }; }")
	if err := sendPass(r); err == nil || !strings.Contains(err.Error(), "arrived") {
		t.Errorf("a lost packet gave %v", err)
	}
}
