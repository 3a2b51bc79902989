package loader

import (
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strings"
	"unsafe"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"
	"golang.org/x/sys/unix"
)

// field is one number in a key or a value.
type field struct {
	// path is like "other.local.bytes[3]", and name is the same without its indices.
	path, name   string
	offset, size int
	signed       bool
	// members is set for an enumeration.
	members map[string]uint64
	// opaque is set for what has no conversion: a union, a bitfield, or bytes without BTF.
	opaque bool
}

func (f field) sameType(other field) bool {
	return f.size == other.size && f.signed == other.signed && f.opaque == other.opaque && maps.Equal(f.members, other.members)
}

// layout is a key or a value, flattened. It leaves out padding, which is any member whose name starts with "pad".
type layout struct {
	size   int
	fields []field
}

func newLayout(name string, of btf.Type, size uint32) layout {
	l := layout{size: int(size)}
	if _, void := of.(*btf.Void); of == nil || void {
		l.fields = []field{{path: name, name: name, size: l.size, opaque: true}}
	} else {
		l.add(field{path: name, name: name}, of)
	}
	return l
}

func (l *layout) add(at field, of btf.Type) {
	at.size, _ = btf.Sizeof(of) // the kernel and the compiler allow only sized types in a map
	switch of := btf.UnderlyingType(of).(type) {
	case *btf.Struct:
		for _, member := range of.Members {
			inner := field{path: at.path + "." + member.Name, name: at.name + "." + member.Name, offset: at.offset + int(member.Offset.Bytes())}
			if member.BitfieldSize != 0 {
				inner.size, inner.opaque = int(member.Offset%8+member.BitfieldSize+7)/8, true
				l.fields = append(l.fields, inner)
			} else if !isPadding(member.Name) {
				l.add(inner, member.Type)
			}
		}
		return
	case *btf.Array:
		for i := range int(of.Nelems) {
			l.add(field{path: fmt.Sprintf("%s[%d]", at.path, i), name: at.name + "[]", offset: at.offset + i*at.size/int(of.Nelems)}, of.Type)
		}
		return
	case *btf.Int:
		at.signed, at.opaque = of.Encoding == btf.Signed, at.size > 8
	case *btf.Enum:
		at.members = map[string]uint64{}
		for _, member := range of.Values {
			at.members[member.Name] = member.Value & mask(at.size)
		}
	default:
		at.opaque = true
	}
	l.fields = append(l.fields, at)
}

func isPadding(name string) bool { return strings.TrimRight(name, "0123456789_") == "pad" }

// mask has all the bits of a number of so many bytes.
func mask(size int) uint64 { return 1<<(8*size) - 1 }

func (l layout) equal(other layout) bool {
	return l.size == other.size && slices.EqualFunc(l.fields, other.fields, func(a, b field) bool {
		return a.path == b.path && a.offset == b.offset && a.sameType(b)
	})
}

// entryLayout is a map's key and value.
type entryLayout struct{ key, value layout }

func (e entryLayout) equal(other entryLayout) bool {
	return e.key.equal(other.key) && e.value.equal(other.value)
}

func specLayout(spec *ebpf.MapSpec) entryLayout {
	return entryLayout{newLayout("key", spec.Key, spec.KeySize), newLayout("value", spec.Value, spec.ValueSize)}
}

// kernelLayout reads the BTF that a map was created with, by whichever version.
func kernelLayout(of *ebpf.Map) (entryLayout, error) {
	keyID, valueID, err := typeIDs(of)
	spec := &ebpf.MapSpec{KeySize: of.KeySize(), ValueSize: of.ValueSize()}
	if err != nil || valueID == 0 {
		return specLayout(spec), err
	}
	handle, err := of.Handle()
	if err != nil {
		return entryLayout{}, err
	}
	defer handle.Close()
	types, err := handle.Spec(nil)
	if err == nil {
		spec.Key, err = types.TypeByID(keyID)
	}
	if err == nil {
		spec.Value, err = types.TypeByID(valueID)
	}
	return specLayout(spec), err
}

// typeIDs reads the two fields of struct bpf_map_info that ebpf.MapInfo leaves out.
func typeIDs(of *ebpf.Map) (key, value btf.TypeID, err error) {
	info := &struct {
		_          [68]byte
		key, value btf.TypeID
	}{}
	var pinner runtime.Pinner
	pinner.Pin(info)
	defer pinner.Unpin()
	request := struct {
		fd, size uint32
		info     uint64
	}{uint32(of.FD()), uint32(unsafe.Sizeof(*info)), uint64(uintptr(unsafe.Pointer(info)))}
	if _, _, errno := unix.Syscall(unix.SYS_BPF, unix.BPF_OBJ_GET_INFO_BY_FD, uintptr(unsafe.Pointer(&request)), unsafe.Sizeof(request)); errno != 0 {
		return 0, 0, errno
	}
	runtime.KeepAlive(of)
	return info.key, info.value, nil
}
