package loader

import (
	"bytes"
	"strings"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"
)

var (
	u8  = &btf.Int{Name: "u8", Size: 1}
	u16 = &btf.Int{Name: "u16", Size: 2}
	u32 = &btf.Int{Name: "u32", Size: 4}
	u64 = &btf.Int{Name: "u64", Size: 8}
	s8  = &btf.Int{Name: "s8", Size: 1, Encoding: btf.Signed}
	s16 = &btf.Int{Name: "s16", Size: 2, Encoding: btf.Signed}
)

func sizeOf(of btf.Type) uint32 {
	size, _ := btf.Sizeof(of) // these tests' types all have one
	return uint32(size)
}

// record is a packed struct of names and types.
func record(members ...any) *btf.Struct {
	s := &btf.Struct{Name: "record"}
	for i := 0; i < len(members); i += 2 {
		of := members[i+1].(btf.Type)
		s.Members = append(s.Members, btf.Member{Name: members[i].(string), Type: of, Offset: btf.Bits(8 * s.Size)})
		s.Size += sizeOf(of)
	}
	return s
}

func list(of btf.Type, length uint32) btf.Type {
	return &btf.Array{Index: u32, Type: of, Nelems: length}
}

func enum(names ...string) btf.Type {
	e := &btf.Enum{Name: "choice", Size: 1}
	for value, name := range names {
		e.Values = append(e.Values, btf.EnumValue{Name: name, Value: uint64(value)})
	}
	return e
}

func specOf(name string, kind ebpf.MapType, key, value btf.Type) *ebpf.MapSpec {
	return &ebpf.MapSpec{Name: name, Type: kind, Key: key, KeySize: sizeOf(key), Value: value, ValueSize: sizeOf(value), MaxEntries: 8}
}

func TestEntriesAreConvertedByName(t *testing.T) {
	for name, test := range map[string]struct {
		from, to   btf.Type
		isKey      bool
		given, out []byte
		refusal    string
	}{
		"reordered":          {from: record("a", u8, "b", u8), to: record("b", u8, "a", u8), given: []byte{1, 2}, out: []byte{2, 1}},
		"added over padding": {from: record("a", u8, "pad", u8), to: record("a", u8, "b", u8), given: []byte{1, 9}, out: []byte{1, 0}},
		"dropped":            {from: record("a", u8, "b", u8), to: record("b", u8), given: []byte{1, 2}, out: []byte{2}},
		"widened":            {from: record("a", u8, "b", s8), to: record("a", u16, "b", s16), given: []byte{255, 255}, out: []byte{255, 0, 255, 255}},
		"narrowed":           {from: record("a", u16, "b", s16), to: record("a", u8, "b", s8), given: []byte{255, 0, 254, 255}, out: []byte{255, 254}},
		"too large":          {from: u16, to: u8, given: []byte{0, 1}, refusal: "0x100, which does not fit"},
		"negative":           {from: s8, to: u64, given: []byte{255}, refusal: "does not fit"},
		"renumbered":         {from: enum("A", "B"), to: enum("A", "C", "B"), given: []byte{1}, out: []byte{2}},
		"unknown member":     {from: enum("A", "C", "B"), to: enum("A", "B"), given: []byte{1}, refusal: "is C, which this version does not know"},
		"nested":             {from: list(record("a", u8), 2), to: list(record("z", u8, "a", u8), 3), given: []byte{1, 2}, out: []byte{0, 1, 0, 2, 0, 0}},
		"unused end":         {from: list(u8, 3), to: list(u8, 2), given: []byte{1, 2, 0}, out: []byte{1, 2}},
		"used end":           {from: list(u8, 3), to: list(u8, 2), given: []byte{1, 2, 3}, refusal: "value[2] is in use"},
		"unused key field":   {from: record("a", u8, "b", u8), to: record("a", u8), isKey: true, given: []byte{1, 0}, out: []byte{1}},
		"used key field":     {from: record("a", u8, "b", u8), to: record("a", u8), isKey: true, given: []byte{1, 2}, refusal: "value.b is in use"},
		"other shape":        {from: u8, to: record("a", u8), given: []byte{1}, refusal: "value has become value.a"},
		"union":              {from: &btf.Union{Size: 1}, to: &btf.Union{Size: 2}, given: []byte{1}, refusal: "not a plain number"},
	} {
		got := bytes.Repeat([]byte{7}, int(sizeOf(test.to)))
		c, err := newConversion(newLayout("value", test.from, sizeOf(test.from)), newLayout("value", test.to, sizeOf(test.to)), test.isKey)
		if err == nil {
			err = c.apply(test.given, got)
		}
		if test.refusal == "" && (err != nil || !bytes.Equal(got, test.out)) || test.refusal != "" && (err == nil || !strings.Contains(err.Error(), test.refusal)) {
			t.Errorf("%s: got %v and error %v, want %v and %q", name, got, err, test.out, test.refusal)
		}
	}
}
