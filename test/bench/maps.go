package main

import (
	"os"

	"github.com/cilium/ebpf"

	"neutrino/test/lab"
)

const mebibyte = 1 << 20

// mapMemory returns the MiB that a host's pinned maps take, by the kernel's account.
func mapMemory(t lab.T, host *lab.Node) float64 {
	entries, err := os.ReadDir(host.MapPath(""))
	lab.Must(t, err)
	var total uint64
	for _, entry := range entries {
		pinned, err := ebpf.LoadPinnedMap(host.MapPath(entry.Name()), nil)
		lab.Must(t, err)
		info, err := pinned.Info()
		pinned.Close()
		lab.Must(t, err)
		size, _ := info.Memlock()
		total += size
	}
	return float64(total) / mebibyte
}
