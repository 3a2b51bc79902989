//go:build root

package packet

import (
	"encoding/binary"
	"slices"
	"sync"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"
)

var tableSpecs = sync.OnceValues(func() (*ebpf.CollectionSpec, error) {
	return ebpf.LoadCollectionSpec("../../loader/tables_bpfel.o")
})

// timestamps names, in each map, the members that hold a time. An allowance starts with its second.
var timestamps = map[string][]string{
	"flows": {"last_seen"}, "flow_index": {"stamp"}, "affinities": {"last_seen"}, "loads": {"until"},
	"fragments": {"seen"}, "neighbors": {"heard"}, "tallies": {"errors", "too_big"}, "snat_slices": {"until"},
}

// offsetsOf finds the members with these names, however deep.
func offsetsOf(of btf.Type, names []string) (offsets []int) {
	within := func(inner btf.Type, at int) {
		for _, offset := range offsetsOf(inner, names) {
			offsets = append(offsets, at+offset)
		}
	}
	switch of := btf.UnderlyingType(of).(type) {
	case *btf.Struct:
		for _, member := range of.Members {
			if slices.Contains(names, member.Name) {
				offsets = append(offsets, int(member.Offset.Bytes()))
			} else {
				within(member.Type, int(member.Offset.Bytes()))
			}
		}
	case *btf.Array:
		size, _ := btf.Sizeof(of.Type)
		for i := range int(of.Nelems) {
			within(of.Type, i*size)
		}
	}
	return offsets
}

// elapse lets time pass, by moving every time that the programs have noted into the past.
func (c *cloud) elapse(seconds uint32) {
	const moments, momentsPerSecond = 1<<23 - 1, 60 // as in a way's stamp
	specs, err := tableSpecs()
	must(c.t, err)
	c.elapsed = true
	for _, h := range c.hosts {
		h.fill(c.t, "flow_cache", 0)
	}
	for name, fields := range timestamps {
		offsets := offsetsOf(specs.Maps[name].Value, fields)
		for _, h := range c.hosts {
			for key, value := range h.entries(c.t, name) {
				for _, offset := range offsets {
					stamp := binary.NativeEndian.Uint32(value[offset:])
					switch {
					case name != "flow_index" && name != "snat_slices":
						stamp -= seconds
					case stamp == 0:
					case name == "snat_slices":
						stamp -= min(stamp-1, seconds)
					default:
						stamp = stamp&^moments | (stamp-seconds*momentsPerSecond)&moments
					}
					binary.NativeEndian.PutUint32(value[offset:], stamp)
				}
				must(c.t, h.state[name].Put([]byte(key), value))
			}
		}
	}
}
