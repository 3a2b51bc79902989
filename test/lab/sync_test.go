//go:build root

package lab_test

import (
	"strings"
	"testing"

	"github.com/cilium/ebpf"

	"neutrino/test/lab"
)

func TestAnEntryThatOnlyAFullSyncWritesFailsATest(t *testing.T) {
	var seen recorder
	t.Run("an entry is missing", func(t *testing.T) {
		seen.T = t
		l := lab.New(&seen, lab.Options{Hosts: 1, SmallMaps: true})
		cloud := l.Cloud(t)
		cloud.Workload("w", "h1", cloud.Network("net", "10.0.0.0/24"))
		l.CatchUp(t)
		addresses, err := ebpf.LoadPinnedMap(l.Node("h1").MapPath("addresses"), nil)
		lab.Must(t, err)
		defer addresses.Close()
		key, err := addresses.NextKeyBytes(nil)
		lab.Must(t, err)
		lab.Must(t, addresses.Delete(key))
		l.CatchUp(t) // This must not repair it.
	})
	if len(seen.errors) != 1 || !strings.Contains(seen.errors[0], "a full sync changed this many map entries: map[h1:1]") {
		t.Errorf("the missing entry was reported as %q", seen.errors)
	}
}
