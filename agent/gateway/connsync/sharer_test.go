package connsync

import (
	"net/netip"
	"testing"

	"neutrino/loader"
)

func TestAStandbyHearsOnlyChanges(t *testing.T) {
	open := change{Listener: 1, Protocol: 17, Front: netip.MustParseAddrPort("203.0.113.9:80"), Client: netip.MustParseAddrPort("198.51.100.7:9")}
	key := open.key()
	var told map[loader.FlowKey]loader.Connection
	for i, step := range []struct {
		member, lastSeen uint32
		heard            bool
	}{{5, 100, true}, {5, 101, false}, {5, 110, true}, {6, 110, true}, {0, 0, true}, {0, 0, false}} {
		reading := map[loader.IP][]loader.Connection{}
		if step.member != 0 {
			reading[key.Tuple.Local] = []loader.Connection{{Key: key, Member: step.member, LastSeen: step.lastSeen}}
		}
		var changes []change
		changes, told = differences(told, reading, setOf([]loader.IP{key.Tuple.Local}), step.lastSeen)
		if open.Member = step.member; step.heard != (len(changes) == 1) || step.heard && changes[0] != open {
			t.Errorf("at step %d it hears %+v", i, changes)
		}
	}
}
