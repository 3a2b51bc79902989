package main

import (
	"errors"
	"os"
	"reflect"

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

// countEntries reads a whole hash map, whatever its layout.
func countEntries(t lab.T, host *lab.Node, name string) (count int) {
	pinned, err := ebpf.LoadPinnedMap(host.MapPath(name), nil)
	lab.Must(t, err)
	defer pinned.Close()
	keys, values := byteArrays(pinned.KeySize()), byteArrays(pinned.ValueSize())
	for cursor := new(ebpf.MapBatchCursor); ; {
		read, err := pinned.BatchLookup(cursor, keys, values, nil)
		count += read
		if errors.Is(err, ebpf.ErrKeyNotExist) {
			return count
		}
		lab.Must(t, err)
	}
}

// byteArrays returns a [][size]byte for one batch.
func byteArrays(size uint32) any {
	const batch = 4096
	return reflect.MakeSlice(reflect.SliceOf(reflect.ArrayOf(int(size), reflect.TypeFor[byte]())), batch, batch).Interface()
}
