package loader

import (
	"errors"
	"reflect"
	"slices"

	"github.com/cilium/ebpf"
)

// rawMap is a map of any version, as bytes. A per-CPU value is each CPU's, a stride apart.
type rawMap struct {
	*ebpf.Map
	entryLayout
}

func (m rawMap) perCPU() bool {
	return m.Type() == ebpf.PerCPUHash || m.Type() == ebpf.PerCPUArray || m.Type() == ebpf.LRUCPUHash
}

func (m rawMap) evicts() bool { return m.Type() == ebpf.LRUHash || m.Type() == ebpf.LRUCPUHash }

func (m rawMap) isArray() bool { return m.Type() == ebpf.Array || m.Type() == ebpf.PerCPUArray }

func (m rawMap) stride() int {
	if m.perCPU() {
		return (m.value.size + 7) &^ 7
	}
	return m.value.size
}

func (m rawMap) put(key, value []byte) error {
	if !m.perCPU() {
		return putEntry(m.Map, key, value, ebpf.UpdateAny)
	}
	var values [][]byte
	for one := range slices.Chunk(value, m.stride()) {
		values = append(values, one[:m.value.size])
	}
	return putEntry(m.Map, key, values, ebpf.UpdateAny)
}

// lastSeen returns the value's field of that name, or zero.
func (m rawMap) lastSeen(value []byte) uint64 {
	for _, f := range m.value.fields {
		if f.path == "value.last_seen" {
			return f.read(value)
		}
	}
	return 0
}

// each visits every entry. The slices last only for the visit.
func (m rawMap) each(visit func(key, value []byte) error) error {
	if m.perCPU() || m.Type() == ebpf.DevMapHash {
		return m.walk(visit)
	}
	return eachEntry(m.Map, visit)
}

// walk goes from key to key, which suits only a map that the programs delete nothing from.
func (m rawMap) walk(visit func(key, value []byte) error) error {
	key, err := m.NextKeyBytes(nil)
	for ; key != nil && err == nil; key, err = m.NextKeyBytes(key) {
		value, err := m.LookupBytes(key)
		if err == nil && value != nil {
			err = visit(key, value)
		}
		if err != nil {
			return err
		}
	}
	return err
}

// eachEntry visits a map of any layout, in batches. The bytes are valid only during the visit, and
// of a per-CPU value they are the first CPU's.
func eachEntry(of *ebpf.Map, visit func(key, value []byte) error) error {
	const batchSize = 1024
	buffer := func(size uint32, count int) reflect.Value {
		return reflect.MakeSlice(reflect.SliceOf(reflect.ArrayOf(int(size), reflect.TypeFor[byte]())), count, count)
	}
	copies := 1
	if of.Type() == ebpf.PerCPUHash {
		copies = ebpf.MustPossibleCPU()
	}
	keys, values := buffer(of.KeySize(), batchSize), buffer(of.ValueSize(), batchSize*copies)
	var cursor ebpf.MapBatchCursor
	for {
		count, err := of.BatchLookup(&cursor, keys.Interface(), values.Interface(), nil)
		for i := range count {
			if err := visit(keys.Index(i).Bytes(), values.Index(i*copies).Bytes()); err != nil {
				return err
			}
		}
		if errors.Is(err, ebpf.ErrKeyNotExist) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

func isKeyed(kind ebpf.MapType) bool {
	return kind == ebpf.Hash || kind == ebpf.LRUHash || kind == ebpf.LPMTrie
}
