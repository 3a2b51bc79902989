package hostnet

import (
	"encoding/hex"
	"slices"
	"testing"
)

func TestFinishChecksum(t *testing.T) {
	// Each frame is given from its EtherType on, as what comes before and after its checksum.
	for _, c := range []struct{ name, before, after, unfinished, finished string }{
		{"padded UDP", "08004500001f00004000401100000a000007c63364079c400035000b", "616263ffff", "345e", "6abe"},
		{"padded TCP", "08004500002b00004000400600000a000007c63364079c4000500000000100000000500203e8", "0000616263ffff", "345f", "16c2"},
		{"UDP after IPv6 options", "86dd6000000000133c4020010db800000000000000000000000720010db800000000000000000000000111000104000000009c400035000b", "616263", "5b96", "4386"},
	} {
		frame := func(checksum string) []byte {
			packet, err := hex.DecodeString(c.before + checksum + c.after)
			if err != nil {
				t.Fatal(err)
			}
			return append(make([]byte, ethernetHeaderSize-2), packet...)
		}
		for given, want := range map[string]string{c.unfinished: c.finished, c.finished: c.finished, "0000": "0000", "1234": "1234"} {
			got := frame(given)
			FinishChecksum(got)
			if !slices.Equal(got, frame(want)) {
				t.Errorf("%s with %s: got %x, want %x", c.name, given, got, frame(want))
			}
		}
		whole := frame(c.unfinished)
		for size := ethernetHeaderSize; size < len(whole)-2; size++ {
			short := slices.Clone(whole[:size])
			FinishChecksum(short)
			if !slices.Equal(short, whole[:size]) {
				t.Errorf("%s cut short: got %x, want %x", c.name, short, whole[:size])
			}
		}
	}
}
