//go:build long

package sim

import (
	"bytes"
	"context"
	"sync"
	"testing"
)

func TestJoiningALargeGroupCostsWhatJoiningASmallOneDoes(t *testing.T) {
	s := newFixture(t)
	var mu sync.Mutex
	fetched := 0
	s.h1.Intercept(func(_ context.Context, exchange *Exchange) {
		mu.Lock()
		defer mu.Unlock()
		fetched += bytes.Count(exchange.Reply, []byte(`"port_id"`))
	})
	join := func() (writes, ports int) {
		s.catchUp(s.h1)
		mu.Lock()
		writes, fetched = s.h1.Writes(), 0
		mu.Unlock()
		s.awaitMember(s.h1, s.address(s.Create("ports", s.portFields())), true)
		s.catchUp(s.h1)
		mu.Lock()
		defer mu.Unlock()
		return s.h1.Writes() - writes, fetched
	}
	small, _ := join()
	s.CreateMany("ports", 5000, s.portFields())
	s.awaitFresh()
	// The port is announced on its network and in its group, and may be fetched for each.
	if large, ports := join(); small != 1 || large != 1 || ports > 2 {
		t.Errorf("joining took %d writes in a small group, and %d writes and %d fetched ports in a large one", small, large, ports)
	}
}
