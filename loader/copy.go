package loader

import (
	"errors"
	"fmt"
	"hash/maphash"
	"slices"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"
)

// copier copies one map's entries into its successor, in passes, while programs write to both.
type copier struct {
	name       string
	from, to   rawMap
	key, value conversion
	// resumed means that an earlier process began the copy, so what it copied is not known.
	resumed bool

	passes uint8
	seed   maphash.Seed
	copied map[string]copiedEntry
	// leftOut counts the latest pass's entries that an LRU map had no room for, or that did not convert.
	leftOut int
}

// copiedEntry tells a later pass which side has changed an entry since.
type copiedEntry struct {
	digest uint64
	pass   uint8
}

func newCopier(name string, from, to *ebpf.Map) (c *copier, err error) {
	c = &copier{name: name, from: rawMap{Map: from}, to: rawMap{Map: to}, seed: maphash.MakeSeed(), copied: map[string]copiedEntry{}}
	for _, side := range []*rawMap{&c.from, &c.to} {
		if side.entryLayout, err = kernelLayout(side.Map); err != nil {
			return nil, fmt.Errorf("map %s: read its BTF: %w", name, err)
		}
	}
	switch wasTrie, isTrie := from.Type() == ebpf.LPMTrie, to.Type() == ebpf.LPMTrie; {
	case c.from.perCPU() != c.to.perCPU() || wasTrie != isTrie:
		err = fmt.Errorf("it is a %s, and this version has a %s", from.Type(), to.Type())
	case isTrie && !c.from.key.equal(c.to.key):
		err = errors.New("its key has changed, and with it the meaning of each prefix length")
	default:
		if c.key, err = newConversion(c.from.key, c.to.key, true); err == nil {
			c.value, err = newConversion(c.from.value, c.to.value, false)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("map %s cannot be converted: %w: run the version that pinned it", name, err)
	}
	return c, nil
}

// keysOnly is true of the map in which the next generation counts its flows from zero.
func (c *copier) keysOnly() bool { return c.name == "tallies" }

func (c *copier) summary() (name string, entries, leftOut int) {
	return c.name, len(c.copied), c.leftOut
}

func (c *copier) pass() error {
	c.passes++
	c.leftOut = 0
	oldest, err := c.oldestWithRoom()
	key, value := make([]byte, c.to.key.size), []byte(nil)
	if err == nil {
		err = c.from.each(func(oldKey, oldValue []byte) error {
			size := len(oldValue) / c.from.stride() * c.to.stride()
			value = slices.Grow(value[:0], size)[:size]
			switch err := c.convert(oldKey, oldValue, key, value); {
			case err != nil && !c.to.evicts():
				return fmt.Errorf("%w: run the version that pinned it, and first remove what needs that", err)
			case err != nil || oldest != 0 && c.from.lastSeen(oldValue) < oldest:
				c.leftOut++
				return nil
			case c.to.isArray() && !slices.ContainsFunc(value, isSet):
				return nil // it is as good as absent, and may lie beyond a shorter array's end
			}
			return c.merge(key, value)
		})
	}
	if err == nil {
		err = c.removeVanished()
	}
	if errors.Is(err, unix.E2BIG) || errors.Is(err, unix.ENOSPC) {
		return c.tooSmall()
	} else if err != nil {
		return fmt.Errorf("map %s: %w", c.name, err)
	}
	return nil
}

func (c *copier) convert(oldKey, oldValue, key, value []byte) error {
	err := c.key.apply(oldKey, key)
	if c.keysOnly() {
		clear(value)
		return err
	}
	for cpu := 0; err == nil && cpu*c.to.stride() < len(value); cpu++ {
		err = c.value.apply(oldValue[cpu*c.from.stride():], value[cpu*c.to.stride():][:c.to.stride()])
	}
	return err
}

// merge writes the old map's entry, unless the new programs have written a newer one.
func (c *copier) merge(key, value []byte) error {
	digest := maphash.Bytes(c.seed, value)
	before, copied := c.copied[string(key)]
	c.copied[string(key)] = copiedEntry{digest, c.passes}
	if copied && before.digest == digest {
		return nil
	} else if c.passes == 1 && !c.resumed {
		return c.to.put(key, value)
	}
	current, err := c.to.LookupBytes(key)
	switch {
	case err != nil:
		return err
	case current == nil && copied:
		return nil // the new programs have ended it
	case current != nil && c.keysOnly():
		return nil
	case current == nil, copied && maphash.Bytes(c.seed, current) == before.digest:
	case c.to.lastSeen(value) <= c.to.lastSeen(current):
		return nil
	}
	return c.to.put(key, value)
}

func (c *copier) removeVanished() error {
	for key, entry := range c.copied {
		if entry.pass == c.passes {
			continue
		}
		delete(c.copied, key)
		// A key that was only evicted from the old map is still good in the new.
		if c.from.evicts() || c.to.isArray() {
			continue
		}
		if err := c.to.Delete([]byte(key)); err != nil && !errors.Is(err, ebpf.ErrKeyNotExist) {
			return err
		}
	}
	return nil
}

// oldestWithRoom returns the last_seen before which a smaller evicting map has no room. Such
// a map is never swept, so on a busy host it is always full, mostly of what has long ended.
func (c *copier) oldestWithRoom() (uint64, error) {
	room := int(c.to.MaxEntries())
	if !c.to.evicts() || room >= int(c.from.MaxEntries()) {
		return 0, nil
	}
	var times []uint64
	err := c.from.each(func(_, value []byte) error {
		times = append(times, c.from.lastSeen(value))
		return nil
	})
	if len(times) <= room {
		return 0, err
	}
	slices.Sort(times)
	oldest := times[len(times)-room]
	// Those of the same second are all copied, and evict each other.
	first, _ := slices.BinarySearch(times, oldest)
	c.leftOut = len(times) - room - first
	return oldest, err
}

func (c *copier) tooSmall() error {
	entries := 0
	_ = c.from.each(func(_, _ []byte) error { // the count is only for the message
		entries++
		return nil
	})
	return fmt.Errorf("map %s holds %d entries, which do not fit in %d: raise its map_size, or set it back to %d",
		c.name, entries, c.to.MaxEntries(), c.from.MaxEntries())
}
