package worker

import (
	"slices"
	"testing"
)

func TestANoisySenderNeitherDelaysNorDisplacesOthers(t *testing.T) {
	queue, lost := NewFairQueue[string, int](6), 0
	put := func(sender string, items ...int) {
		for _, item := range items {
			if queue.Put(sender, item) {
				lost++
			}
		}
	}
	put("noisy", 1, 2, 3, 4, 5, 6, 7)
	put("quiet", 101, 102)
	put("noisy", 8)
	put("late", 201)
	var got []int
	for len(queue.Ready) > 0 {
		<-queue.Ready
		item, _ := queue.Take()
		got = append(got, item)
	}
	if want := []int{1, 101, 201, 2, 102, 3}; !slices.Equal(got, want) || lost != 5 {
		t.Errorf("took %v and lost %d, want %v and 5", got, lost, want)
	}
}
