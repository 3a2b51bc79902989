package loader

import (
	"encoding/binary"
	"fmt"
	"strings"
)

// conversion rewrites a key or a value for another layout, field by field by name.
type conversion struct {
	copies  []span
	numbers []struct{ from, to field }
	// unplaced are the fields that the new layout lacks, and that can be dropped only while zero.
	unplaced []field
}

type span struct{ from, to, size int }

// newConversion drops a value's fields that the new layout lacks. It cannot drop a key's,
// which would merge entries, or the end of an array.
func newConversion(from, to layout, isKey bool) (conversion, error) {
	var c conversion
	places, names := map[string]field{}, map[string]bool{}
	for _, place := range to.fields {
		places[place.path], names[place.name] = place, true
	}
	for _, old := range from.fields {
		switch place, kept := places[old.path]; {
		case !kept && (isKey || names[old.name]):
			c.unplaced = append(c.unplaced, old)
		case !kept:
			if err := checkDropped(old, to); err != nil {
				return c, err
			}
		case old.sameType(place):
			c.copy(span{old.offset, place.offset, old.size})
		case old.opaque || place.opaque:
			return c, fmt.Errorf("%s has changed, and is not a plain number", old.path)
		default:
			c.numbers = append(c.numbers, struct{ from, to field }{old, place})
		}
	}
	return c, nil
}

// checkDropped refuses a number that has become a structure or an array, or the reverse.
func checkDropped(old field, to layout) error {
	within := func(inner, outer string) bool {
		return strings.HasPrefix(inner, outer+".") || strings.HasPrefix(inner, outer+"[")
	}
	for _, place := range to.fields {
		if within(old.name, place.name) || within(place.name, old.name) {
			return fmt.Errorf("%s has become %s", old.name, place.name)
		}
	}
	return nil
}

func (c *conversion) copy(next span) {
	if n := len(c.copies); n > 0 {
		if last := &c.copies[n-1]; last.from+last.size == next.from && last.to+last.size == next.to {
			last.size += next.size
			return
		}
	}
	c.copies = append(c.copies, next)
}

// apply fills to. It fails if the new layout cannot represent from.
func (c *conversion) apply(from, to []byte) error {
	clear(to)
	for _, run := range c.copies {
		copy(to[run.to:][:run.size], from[run.from:])
	}
	for _, lost := range c.unplaced {
		for _, b := range from[lost.offset:][:lost.size] {
			if b != 0 {
				return fmt.Errorf("%s is in use, and this version has no place for it", lost.path)
			}
		}
	}
	for _, pair := range c.numbers {
		number, err := translate(pair.from.read(from), pair.from, pair.to)
		if err != nil {
			return err
		}
		var bytes [8]byte
		binary.LittleEndian.PutUint64(bytes[:], number)
		copy(to[pair.to.offset:][:pair.to.size], bytes[:])
	}
	return nil
}

func translate(number uint64, from, to field) (uint64, error) {
	if to.members != nil {
		unknown := ""
		for name, value := range from.members {
			if value != number {
				continue
			} else if renumbered, known := to.members[name]; known {
				return renumbered, nil
			}
			unknown = name
		}
		if unknown != "" {
			return 0, fmt.Errorf("%s is %s, which this version does not know", from.path, unknown)
		}
	}
	if to.extend(number) != number || from.signed != to.signed && int64(number) < 0 {
		return 0, fmt.Errorf("%s is %#x, which does not fit this version's %d bytes", from.path, number, to.size)
	}
	return number, nil
}

// read returns the field's number. The programs are built only for little-endian machines.
func (f field) read(from []byte) uint64 {
	var bytes [8]byte
	copy(bytes[:f.size], from[f.offset:])
	return f.extend(binary.LittleEndian.Uint64(bytes[:]))
}

// extend returns what the field would hold of the number, as 64 bits.
func (f field) extend(number uint64) uint64 {
	if spare := 64 - 8*f.size; f.signed {
		return uint64(int64(number<<spare) >> spare)
	}
	return number & mask(f.size)
}
