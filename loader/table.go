package loader

import (
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"
)

// ErrTableFull is wrapped by the error of a Put that found no room.
var ErrTableFull = errors.New("the table is full")

// Table is a typed map, in the kernel or, for simulations, in memory.
type Table[K, V comparable] interface {
	Put(key K, value V) error
	// Delete succeeds if the key is absent.
	Delete(key K) error
	// All reads every entry.
	All() (map[K]V, error)
}

// Present is the value of a table whose contents belong to the programs. Put adds a
// zeroed entry, and leaves an existing one as it is.
type Present struct{}

// kernelTable is a hash map or a trie.
type kernelTable[K, V comparable] struct {
	name string
	bpf  *ebpf.Map
}

func (t kernelTable[K, V]) Put(key K, value V) error {
	return t.describe(putEntry(t.bpf, &key, &value, ebpf.UpdateAny))
}

// putEntry waits out a shortage of memory. The kernel takes a new entry from a small reserve that it
// refills in the background, so a run of writes can fail on a machine with plenty.
func putEntry(m *ebpf.Map, key, value any, flags ebpf.MapUpdateFlags) error {
	const longestPause = 256 * time.Millisecond
	for pause := time.Millisecond; ; pause *= 2 {
		if err := m.Update(key, value, flags); !errors.Is(err, unix.ENOMEM) || pause > longestPause {
			return err
		}
		time.Sleep(pause)
	}
}

func (t kernelTable[K, V]) Delete(key K) error {
	if err := t.bpf.Delete(&key); !errors.Is(err, ebpf.ErrKeyNotExist) {
		return t.describe(err)
	}
	return nil
}

func (t kernelTable[K, V]) All() (map[K]V, error) {
	entries := map[K]V{}
	return entries, t.each(func(key K, value V) { entries[key] = value })
}

// each visits every entry. Batches, unlike a walk from key to key, do not start over
// when the programs delete an entry meanwhile.
func (t kernelTable[K, V]) each(visit func(K, V)) error {
	const batchSize = 256
	keys, values := make([]K, batchSize), make([]V, batchSize)
	var cursor ebpf.MapBatchCursor
	for {
		count, err := t.bpf.BatchLookup(&cursor, keys, values, nil)
		for i := range count {
			visit(keys[i], values[i])
		}
		if errors.Is(err, ebpf.ErrKeyNotExist) {
			return nil
		} else if err != nil {
			return t.describe(err)
		}
	}
}

func (t kernelTable[K, V]) describe(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, unix.E2BIG), errors.Is(err, unix.ENOSPC):
		return fmt.Errorf("map %s: %w at %d entries: remove objects from this host, or raise the map's size",
			t.name, ErrTableFull, t.bpf.MaxEntries())
	default:
		return fmt.Errorf("map %s: %w", t.name, err)
	}
}

// arrayTable treats an array's zero entries as absent.
type arrayTable[V comparable] struct{ kernelTable[uint32, V] }

func (t arrayTable[V]) Delete(key uint32) error {
	var zero V
	return t.Put(key, zero)
}

func (t arrayTable[V]) All() (map[uint32]V, error) {
	var zero V
	entries, err := t.kernelTable.All()
	maps.DeleteFunc(entries, func(_ uint32, value V) bool { return value == zero })
	return entries, err
}

// presenceTable manages only the keys of a map.
type presenceTable[K comparable] struct {
	kernelTable[K, Present]
	zero any
}

func (t presenceTable[K]) Put(key K, _ Present) error {
	if err := putEntry(t.bpf, &key, t.zero, ebpf.UpdateNoExist); !errors.Is(err, ebpf.ErrKeyExist) {
		return t.describe(err)
	}
	return nil
}

func (t presenceTable[K]) All() (map[K]Present, error) {
	entries := map[K]Present{}
	var key K
	err := t.bpf.NextKey(nil, &key)
	for ; err == nil; err = t.bpf.NextKey(&key, &key) {
		entries[key] = Present{}
	}
	if errors.Is(err, ebpf.ErrKeyNotExist) {
		return entries, nil
	}
	return nil, t.describe(err)
}
