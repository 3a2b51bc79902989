package worker

import "sync"

// FairQueue hands items from one goroutine to another, taking their senders in turn. When it is
// full, the sender with the most waiting loses one.
type FairQueue[Sender comparable, Item any] struct {
	// Ready is raised while an item waits.
	Ready Signal

	mu      sync.Mutex // guards what follows
	room    int
	waiting map[Sender][]Item
	turns   []Sender
}

// NewFairQueue returns a queue for this many items in all.
func NewFairQueue[Sender comparable, Item any](capacity int) *FairQueue[Sender, Item] {
	return &FairQueue[Sender, Item]{Ready: NewSignal(), room: capacity, waiting: map[Sender][]Item{}}
}

// Put never blocks. It reports whether an item was lost, which may be another sender's.
func (q *FairQueue[Sender, Item]) Put(sender Sender, item Item) (lost bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if lost = q.room == 0; lost {
		greediest := sender
		for other, items := range q.waiting {
			if len(items) > len(q.waiting[greediest]) {
				greediest = other
			}
		}
		most := len(q.waiting[greediest])
		if most <= len(q.waiting[sender])+1 {
			return true
		}
		q.waiting[greediest] = q.waiting[greediest][:most-1]
		q.room++
	}
	if len(q.waiting[sender]) == 0 {
		q.turns = append(q.turns, sender)
	}
	q.waiting[sender] = append(q.waiting[sender], item)
	q.room--
	q.Ready.Raise()
	return lost
}

// Take returns the oldest item of the sender whose turn it is, if any waits.
func (q *FairQueue[Sender, Item]) Take() (item Item, found bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.turns) == 0 {
		return item, false
	}
	sender := q.turns[0]
	items := q.waiting[sender]
	q.turns = q.turns[1:]
	q.room++
	if q.waiting[sender] = items[1:]; len(items) > 1 {
		q.turns = append(q.turns, sender)
	} else {
		delete(q.waiting, sender)
	}
	if len(q.turns) > 0 {
		q.Ready.Raise()
	}
	return items[0], true
}
