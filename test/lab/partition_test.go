//go:build root

package lab_test

import (
	"testing"

	"neutrino/test/lab"
)

func TestAPartitionPartsOnlyItsPair(t *testing.T) {
	l := lab.New(t, lab.Options{Bare: true})
	h1, h2, h3 := l.Node("h1"), l.Node("h2"), l.Node("h3")
	h1.Serve(t, 7)
	call := lab.UDP(h1.TunnelAddr(), 7)
	lab.Must(t, l.Partition(h1, h2))
	lab.Must(t, l.Partition(l.Server(), h1))
	h3.Reach(t, call)
	h2.Blocked(t, call)
	lab.Must(t, l.Rejoin(h1, h2))
	h2.Reach(t, call)
	l.Server().Blocked(t, call)
}
