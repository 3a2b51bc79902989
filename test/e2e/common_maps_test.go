//go:build root

package e2e

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/cilium/ebpf"

	"neutrino/loader"
	"neutrino/test/lab"
)

func pinnedMaps(t *testing.T, host *lab.Node) (names []string) {
	pins, err := os.ReadDir(host.MapPath(""))
	lab.Must(t, err)
	for _, pin := range pins {
		names = append(names, pin.Name())
	}
	return names
}

// openPinned opens a map of a host, whose agent need not run. The caller closes it.
func openPinned(t *testing.T, host *lab.Node, name string) *ebpf.Map {
	t.Helper()
	pinned, err := ebpf.LoadPinnedMap(host.MapPath(name), nil)
	lab.Must(t, err)
	return pinned
}

// eachPinned visits every entry of a map whose layout the test knows.
func eachPinned[K, V any](t *testing.T, host *lab.Node, name string, visit func(K, V)) {
	t.Helper()
	pinned := openPinned(t, host, name)
	defer pinned.Close()
	var key K
	var value V
	entries := pinned.Iterate()
	for entries.Next(&key, &value) {
		visit(key, value)
	}
	lab.Must(t, entries.Err())
}

// pinnedMap is what a test sees of a map of any layout.
type pinnedMap struct {
	capacity, valueSize uint32
	keys                map[string]bool
}

func readPinned(t *testing.T, host *lab.Node, name string) pinnedMap {
	t.Helper()
	pinned := openPinned(t, host, name)
	defer pinned.Close()
	read := pinnedMap{pinned.MaxEntries(), pinned.ValueSize(), map[string]bool{}}
	key, err := pinned.NextKeyBytes(nil)
	// A walk starts again when its place is evicted, so it is bounded.
	for range 2 * pinned.MaxEntries() {
		if key == nil || err != nil {
			break
		}
		read.keys[string(key)] = true
		key, err = pinned.NextKeyBytes(key)
	}
	lab.Must(t, err)
	return read
}

// flowsOf reads a host's table of flows, whose agent need not run.
func flowsOf(t *testing.T, host *lab.Node, wanted func(*loader.Flow) bool) map[loader.FlowKey]loader.Flow {
	t.Helper()
	view, err := loader.OpenView(host.PinDir())
	lab.Must(t, err)
	defer view.Close()
	flows, err := view.OpenFlows(wanted)
	lab.Must(t, err)
	return flows
}

func isKept(flow *loader.Flow) bool   { return flow.Status.Kept }
func isChoice(flow *loader.Flow) bool { return flow.Translation == loader.TranslationChoice }

// dumpMap reads a pinned map with bpftool. Keys and values are its lists of hex bytes.
func dumpMap(t *testing.T, host *lab.Node, name string) map[string]string {
	t.Helper()
	var rows []struct {
		Key, Value []string
		Formatted  json.RawMessage
	}
	lab.Must(t, json.Unmarshal([]byte(host.Run(t, "bpftool", "--json", "map", "dump", "pinned", host.MapPath(name))), &rows))
	entries := map[string]string{}
	for _, row := range rows {
		if row.Formatted == nil {
			t.Fatalf("bpftool cannot name the fields of %s: the map has no BTF", name)
		}
		entries[strings.Join(row.Key, " ")] = strings.Join(row.Value, " ")
	}
	return entries
}
