//go:build root

package packet

import (
	"encoding/binary"
	"sync"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"
)

var tableSpecs = sync.OnceValues(func() (*ebpf.CollectionSpec, error) {
	return ebpf.LoadCollectionSpec("../../loader/tables_bpfel.o")
})

// timestamps names, in each map, the member that holds a time. An allowance starts with its second.
var timestamps = map[string]string{
	"flows": "last_seen", "recent_flows": "last_seen", "affinities": "last_seen",
	"fragments": "seen", "neighbors": "heard", "tallies": "errors",
}

// elapse lets time pass, by moving every time that the programs have noted into the past.
func (c *cloud) elapse(seconds uint32) {
	specs, err := tableSpecs()
	must(c.t, err)
	// None would last through a time worth testing.
	for _, h := range c.hosts {
		h.fill(c.t, "shortcuts", 0)
	}
	for name, field := range timestamps {
		for _, member := range specs.Maps[name].Value.(*btf.Struct).Members {
			if member.Name != field {
				continue
			}
			for _, h := range c.hosts {
				for key, value := range h.entries(c.t, name) {
					stamp := value[member.Offset.Bytes():]
					binary.NativeEndian.PutUint32(stamp, binary.NativeEndian.Uint32(stamp)-seconds)
					must(c.t, h.state[name].Put([]byte(key), value))
				}
			}
		}
	}
}
