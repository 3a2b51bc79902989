package loader

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"

	"github.com/cilium/ebpf"
)

// countersIDLink is a symbolic link to the id that the counters had before their first migration.
const countersIDLink = "counters-id"

// keepCountersID spares the server from adding carried totals to those that it has.
func keepCountersID(dir string, counters *ebpf.Map) error {
	id, err := countersID(dir, counters)
	if path := filepath.Join(dir, countersIDLink); err == nil && !exists(path) {
		err = os.Symlink(fmt.Sprint(id), path)
	}
	return err
}

func countersID(dir string, counters *ebpf.Map) (uint32, error) {
	if text, err := os.Readlink(filepath.Join(dir, countersIDLink)); err == nil {
		id, err := strconv.ParseUint(text, 10, 32)
		return uint32(id), err
	}
	info, err := counters.Info()
	if err != nil {
		return 0, fmt.Errorf("map counters: %w", err)
	}
	id, _ := info.ID()
	return uint32(id), nil
}

// uncountTwins undoes count_kept of bpf/flows.h for each flow that both generations kept. It
// was counted twice and will end once, which would use up quotas and connection limits for good.
func (m *migration) uncountTwins() error {
	tallies, active := map[uint32]uint32{}, map[CounterKey]int64{}
	for _, c := range m.copiers {
		if c.name != "flows" {
			continue
		}
		for _, twin := range c.twins {
			key, flow, found := decodeFlow(c.to.Map, twin)
			if !found || key.View == ViewWire {
				continue
			}
			if tallies[key.Owner]++; flow.Member != 0 && key.View == ViewChoice {
				tallies[flow.Member]++
			} else if flow.Member != 0 {
				active[CounterKey{Object: flow.Object, Member: flow.Member}]++
			}
		}
	}
	var errs []error
	for number, twice := range tallies {
		errs = append(errs, amend(m.next.maps["tallies"], number, func(counts *bpfCounts) { counts.Kept -= twice }))
	}
	for key, twice := range active {
		errs = append(errs, amend(m.next.maps["counters"], key, func(perCPU *[]Counter) { (*perCPU)[0].Active -= twice }))
	}
	return errors.Join(errs...)
}

func decodeFlow(flows *ebpf.Map, rawKey []byte) (key FlowKey, flow Flow, found bool) {
	_, err := binary.Decode(rawKey, binary.NativeEndian, &key)
	return key, flow, err == nil && flows.Lookup(&key, &flow) == nil
}

// amend changes an entry if it exists. What a program adds in the same microsecond is lost.
func amend[V any](in *ebpf.Map, key any, change func(*V)) error {
	var value V
	err := in.Lookup(key, &value)
	if err == nil {
		change(&value)
		err = in.Update(key, value, ebpf.UpdateExist)
	}
	if errors.Is(err, ebpf.ErrKeyNotExist) {
		return nil
	}
	return err
}
