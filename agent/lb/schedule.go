package lb

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"net/netip"
	"slices"

	"neutrino/control/model"
	"neutrino/loader"
)

// candidate is a member that accepts connections.
type candidate struct {
	number   model.Number
	endpoint netip.AddrPort
	weight   int
}

// recipe is all that a schedule is made from.
type recipe struct {
	algorithm loader.Algorithm
	// tableSize is used only by the hash algorithms.
	tableSize  int
	candidates []candidate
}

func (r recipe) equal(other recipe) bool {
	return r.algorithm == other.algorithm && r.tableSize == other.tableSize && slices.Equal(r.candidates, other.candidates)
}

// schedule is the list of members that the programs pick from.
type schedule struct {
	recipe  recipe
	version uint32
	slots   []model.Number
}

func newSchedule(from recipe) *schedule {
	s := &schedule{recipe: from}
	if len(from.candidates) == 0 {
		return s
	}
	// Every host must reach the same schedule, whatever order the members came in.
	members := slices.SortedFunc(slices.Values(from.candidates), func(a, b candidate) int {
		return cmp.Or(a.endpoint.Compare(b.endpoint), cmp.Compare(a.number, b.number))
	})
	switch from.algorithm {
	case loader.AlgorithmRoundRobin:
		s.slots = weightedCycle(members)
	case loader.AlgorithmLeastConnections:
		for _, member := range members {
			s.slots = append(s.slots, member.number)
		}
	default:
		s.slots = maglev(members, from.tableSize)
	}
	contents := make([]byte, 0, 4*len(s.slots))
	for _, number := range s.slots {
		contents = binary.BigEndian.AppendUint32(contents, number)
	}
	digest := sha256.Sum256(contents)
	s.version = binary.BigEndian.Uint32(digest[:])
	return s
}

// weightedCycle gives each member its weight's worth of turns, evenly spaced. Members of
// one weight are staggered, so that they do not bunch between a heavier one's turns.
func weightedCycle(members []candidate) []model.Number {
	divisor, peers := 0, map[int]int{}
	for _, member := range members {
		divisor = gcd(divisor, member.weight)
		peers[member.weight]++
	}
	// A turn comes at the fraction at/of of the cycle.
	type turn struct {
		at, of int64
		member model.Number
	}
	var turns []turn
	ranks := map[int]int{}
	for _, member := range members {
		count, among, rank := member.weight/divisor, peers[member.weight], ranks[member.weight]
		ranks[member.weight]++
		for i := range count {
			turns = append(turns, turn{int64(2*(i*among+rank) + 1), int64(2 * count * among), member.number})
		}
	}
	slices.SortFunc(turns, func(a, b turn) int {
		return cmp.Or(cmp.Compare(a.at*b.of, b.at*a.of), cmp.Compare(a.member, b.member))
	})
	cycle := make([]model.Number, len(turns))
	for i, turn := range turns {
		cycle[i] = turn.member
	}
	return cycle
}

func gcd(a, b int) int {
	for b != 0 {
		a, b = b, a%b
	}
	return a
}
