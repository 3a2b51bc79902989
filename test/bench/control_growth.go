package main

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/cilium/ebpf"

	"neutrino/loader"
	"neutrino/test/lab"
)

const fewPorts, manyPorts = 100, 10_000

func init() {
	register(controlSection,
		row{
			name: "write-to-applied", labs: "reach", measure: measureWriteToApplied,
			work: "from creating a port until another host's maps have it, among 10,000 ports and among 100",
		},
		row{
			name: "agent-memory", labs: "reach", measure: measureAgentMemory,
			work: "an agent whose one port can reach 10,000, through a restart and three full syncs",
		})
}

// reach is a lab whose ports are all on one network, and in one group that admits its own members.
// One is plugged into h1. The others are bound to h2, whose agent is stopped, so that only h1 works.
type reach struct {
	lab    *lab.Lab
	cloud  *lab.Cloud
	fields lab.Fields
	vni    uint32
	// unused is the last address that a round took, counting down from the top of the subnet.
	unused netip.Addr
}

func reachOf(t lab.T, ports int) *reach {
	return shared(t, fmt.Sprint("reach", ports), func(t lab.T) *reach {
		l := lab.New(t, lab.Options{Hosts: 2})
		cloud := l.Admin(t) // Only the admin binds a port to a host.
		lab.Must(t, l.Stop("h2/agent"))
		network, group := cloud.Network("net", "10.0.0.0/16"), cloud.Group("members")
		cloud.Rule(group, lab.Fields{"direction": "ingress", "remote_group_id": group})
		r := &reach{
			lab: l, cloud: cloud, unused: netip.MustParseAddr("10.0.255.255"),
			fields: lab.Fields{"network_id": network.ID, "security_groups": []string{group}, "binding:host_id": "h2"},
			vni:    cloud.SegmentationID(network),
		}
		cloud.CreateAll("ports", slices.Repeat([]lab.Fields{r.fields}, ports-1))
		cloud.Workload("local", "h1", network, lab.Groups(group))
		l.CatchUp(t, l.Node("h1"))
		return r
	})
}

// writeToApplied adds a port and removes it again, and returns the milliseconds that the first took.
// The applier writes a port's address after its group's members and its MAC.
func (r *reach) writeToApplied(t lab.T) float64 {
	addresses, err := ebpf.LoadPinnedMap(r.lab.Node("h1").MapPath("addresses"), nil)
	lab.Must(t, err)
	defer addresses.Close()
	r.unused = r.unused.Prev()
	key := loader.NewAddressKey(r.vni, r.unused)
	await := func(present bool) {
		var address loader.Address
		for deadline := time.Now().Add(lab.Patience()); ; time.Sleep(50 * time.Microsecond) {
			err := addresses.Lookup(&key, &address)
			if present && err == nil || !present && errors.Is(err, ebpf.ErrKeyNotExist) {
				return
			} else if time.Now().After(deadline) {
				t.Fatalf("h1 did not apply the change to %s: %v", r.unused, err)
			}
		}
	}
	fields := lab.At(r.unused.String())
	maps.Copy(fields, r.fields)
	began := time.Now()
	port := r.cloud.Create("ports", fields)
	await(true)
	took := time.Since(began)
	r.cloud.Delete("ports/" + port.ID())
	await(false)
	return took.Seconds() * 1000
}

func measureWriteToApplied(t lab.T, rounds int) result {
	const writesPerRound = 4
	few, many := reachOf(t, fewPorts), reachOf(t, manyPorts)
	var ratios, amongFew, amongMany []float64
	for round := range rounds {
		// Means, so that a cost that only some writes pay still counts.
		means, order := map[*reach]float64{}, []*reach{few, many}
		if round%2 == 1 {
			slices.Reverse(order)
		}
		for _, r := range slices.Repeat(order, writesPerRound) {
			means[r] += r.writeToApplied(t) / writesPerRound
		}
		ratios, amongFew, amongMany = append(ratios, means[many]/means[few]), append(amongFew, means[few]), append(amongMany, means[many])
	}
	return result{Rounds: rounds, Figures: []figure{
		newFigure("growth", "x", ratios...).atMost(1.5),
		newFigure("among 100", "ms", amongFew...), newFigure("among 10,000", "ms", amongMany...),
	}}
}

func measureAgentMemory(t lab.T, _ int) result {
	l := reachOf(t, manyPorts).lab
	following := peakMiB(t, l, "h1/agent")
	lab.Must(t, l.Stop("h1/agent"))
	lab.Must(t, l.Start(t.Context(), "h1/agent"))
	for range 3 {
		l.Node("h1").Resync(t)
	}
	return result{Figures: []figure{newFigure("peak resident", "MiB", max(following, peakMiB(t, l, "h1/agent"))).atMost(150)}}
}

// peakMiB is the most memory that a unit's process has had resident.
func peakMiB(t lab.T, l *lab.Lab, unit string) float64 {
	pids, err := l.PIDs(unit)
	lab.Must(t, err)
	return procBytes(t, fmt.Sprintf("/proc/%d/status", pids[0]), "VmHWM") / mebibyte
}
