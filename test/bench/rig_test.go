//go:build root && long

package main

import (
	"strings"
	"testing"

	"neutrino/test/lab"
)

func mustFail(t *testing.T, fault string, work load, want string) {
	t.Helper()
	err := onOneCPU(func() error {
		_, err := work()
		return err
	})
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("%s gave %v; want an error with %q", fault, err, want)
	}
}

// A figure is worth only as much as the rig's checks.
func TestRigNoticesFaults(t *testing.T) {
	r := linuxVIP(udp4, sourceIPPort)(t)
	edge := r.lab.Node("h1")
	frame := r.record(t, 0)[0]
	if _, err := r.check(frame, 0, 0); err != nil {
		t.Fatal(err)
	}
	for field, offset := range map[string]int{
		"next hop": 0, "outer checksum": 24, "VNI": 48, "member's MAC": 53, "inner TTL": 72, "inner UDP checksum": 90, "payload": 109,
	} {
		frame[offset] ^= 1
		if _, err := r.check(frame, 0, 0); err == nil {
			t.Errorf("a wrong %s passed", field)
		}
		frame[offset] ^= 1
	}

	ip(t, edge, "neighbour replace 10.0.0.11 lladdr 02:00:00:00:00:99 dev vxlan0")
	mustFail(t, "a packet to the wrong MAC", r.turn, "elsewhere")
	edge.Run(t, "nft", "table ip lossy { chain forward { type filter hook forward priority 0; udp sport 20123 drop; }; }")
	mustFail(t, "a lost packet", r.turn, "arrived")
}

func TestRigNoticesFaultsAtPorts(t *testing.T) {
	r := newBaseline(t, lab.Options{}).vipToPorts(t).alwaysNew(t)
	lab.Must(t, onOneCPU(func() error {
		_, err := r.send(0, 1)
		return err
	}))
	r.lab.Node("h2").Run(t, "nft", "table ip astray { chain late { type filter hook postrouting priority 0; udp sport 20123 udp dport set 9; }; }")
	mustFail(t, "a new flow to the wrong port", r.turn, "elsewhere")
}

func TestSocketLoadsNoticeFaults(t *testing.T) {
	site := vethWebsite(t, lab.Options{})
	requests, roundTrips := site.wrk(t, "Connection: close"), pingPong.over(t, site.client, site.servers[0])
	for _, work := range []load{requests, roundTrips} {
		lab.Must(t, onOneCPU(func() error {
			_, err := work()
			return err
		}))
	}
	// The first overwrites data, which a veth's receiver does not sum.
	site.servers[0].node.Run(t, "nft", `table ip faults { chain input {
		type filter hook input priority 0
		tcp dport != 80 ip length > 100 @th,320,64 set 0
		tcp dport 80 ip length > 80 numgen inc mod 2 1 reject with tcp reset
	}; }`)
	mustFail(t, "changed bytes", roundTrips, "other bytes")
	mustFail(t, "a reset connection", requests, "whole responses")
}
