package loader

import (
	"crypto/sha256"
	"fmt"
	"io"
	"maps"
	"slices"
	"testing"

	"github.com/cilium/ebpf/btf"
)

// layouts has the fingerprint of each LayoutVersion. A released version's never changes.
var layouts = map[int]string{
	1: "900f8fcb0a1ce12d6dde457a",
}

func TestLayoutVersionNamesThePinnedTypes(t *testing.T) {
	specs, err := mapSpecs(nil)
	if err != nil {
		t.Fatal(err)
	}
	hash := sha256.New()
	for _, name := range slices.Sorted(maps.Keys(specs)) {
		spec := specs[name]
		fmt.Fprintln(hash, name, uint32(spec.Type), spec.KeySize, spec.ValueSize, spec.Flags)
		writeLayout(hash, spec.Key)
		writeLayout(hash, spec.Value)
	}
	if got := fmt.Sprintf("%.12x", hash.Sum(nil)); got != layouts[LayoutVersion] {
		t.Errorf("the pinned maps no longer have layout %d: raise LayoutVersion, and add it to layouts as %q", LayoutVersion, got)
	}
}

// writeLayout includes names, since two fields of one size can trade places.
func writeLayout(w io.Writer, of btf.Type) {
	switch of := btf.UnderlyingType(of).(type) {
	case *btf.Struct:
		for _, member := range of.Members {
			fmt.Fprintln(w, member.Name, member.Offset, member.BitfieldSize)
			writeLayout(w, member.Type)
		}
	case *btf.Union:
		writeLayout(w, &btf.Struct{Members: of.Members})
	case *btf.Array:
		fmt.Fprintln(w, of.Nelems)
		writeLayout(w, of.Type)
	case *btf.Enum:
		fmt.Fprintln(w, of.Size, of.Values)
	case *btf.Int:
		fmt.Fprintln(w, of.Size, uint8(of.Encoding))
	}
}
