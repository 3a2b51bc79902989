package model

import (
	"fmt"
	"iter"
	"math/bits"
	"strconv"
	"strings"
)

// A router's public ports are lent to hosts in slices. Slice n starts at port n*SliceSize.
const (
	SliceSize = 16
	Slices    = 1 << 16 / SliceSize
)

// SNATShares says which hosts have a router's public ports.
type SNATShares struct {
	// Epoch is the database's, and so changes when a backup is restored.
	Epoch int64 `json:"epoch"`
	// Lendable are the slices within the deployment's range of ports.
	Lendable SliceSet `json:"lendable"`
	// Ahead is how many free slices a host with workloads should keep. It falls as the router fills.
	Ahead  int         `json:"ahead"`
	Shares []SNATShare `json:"shares,omitempty"`
}

// SNATShare is what one host may give to its workloads.
type SNATShare struct {
	Host   string   `json:"host"`
	Slices SliceSet `json:"slices"`
	// Serial changes with the share, so that the server can ignore a statement about an earlier one.
	Serial int64 `json:"serial"`
	// Doubtful means that it comes from a backup, and that the host has not spoken since.
	Doubtful bool `json:"doubtful,omitempty"`
	// Short means that some of the host's workloads have no slice to take.
	Short bool `json:"short,omitempty"`
	// Arriving are those of the slices that have followed a port here, until the host has given them to it.
	Arriving []PortSlices `json:"arriving,omitempty"`
}

// Givable returns the slices that any workload may take.
func (s SNATShare) Givable() SliceSet {
	if s.Doubtful {
		return SliceSet{}
	}
	for _, arriving := range s.Arriving {
		s.Slices = s.Slices.Minus(arriving.Slices)
	}
	return s.Slices
}

// PortSlices are the slices that one port holds.
type PortSlices struct {
	Port   Number   `json:"port"`
	Slices SliceSet `json:"slices"`
}

// Of returns a host's share, which is zero if it has none.
func (s *SNATShares) Of(host string) SNATShare {
	for i := 0; s != nil && i < len(s.Shares); i++ {
		if s.Shares[i].Host == host {
			return s.Shares[i]
		}
	}
	return SNATShare{}
}

// MostPerWorkload is how many slices one workload may borrow.
func (s *SNATShares) MostPerWorkload() int { return max(1, s.Lendable.Len()/2) }

// SNATLease is the public ports that a router lends to one port, while some host cannot use shares.
type SNATLease struct {
	RouterID string `json:"router_id"`
	// Blocks are in the order that they were lent; see SNATBlockSize.
	Blocks []uint16 `json:"blocks"`
}

// LeaseFrom is zero if the router has shares.
func (p *Port) LeaseFrom(router *Router) SNATLease {
	for _, lease := range p.SNAT {
		if lease.RouterID == router.ID && router.SNAT == nil {
			return lease
		}
	}
	return SNATLease{}
}

// Slices returns those of the blocks.
func (l SNATLease) Slices() (set SliceSet) {
	for _, block := range l.Blocks {
		set = set.Union(BlockSlices(int(block), 1))
	}
	return set
}

// BlockSlices returns the slices of a run of blocks.
func BlockSlices(first, count int) (set SliceSet) {
	const perBlock = SNATBlockSize / SliceSize
	for slice := first * perBlock; slice < min((first+count)*perBlock, Slices); slice++ {
		set.Add(slice)
	}
	return set
}

// SliceSet has a bit for each slice. As text it is a list of ranges, such as "64-127,200".
type SliceSet [Slices / 64]uint64

// Add puts a slice in the set.
func (s *SliceSet) Add(slice int) { s[slice/64] |= 1 << (slice % 64) }

// IsZero reports whether the set is empty.
func (s SliceSet) IsZero() bool { return s == SliceSet{} }

// Len counts the slices.
func (s SliceSet) Len() (count int) {
	for _, word := range s {
		count += bits.OnesCount64(word)
	}
	return count
}

// Union returns the slices that either set has.
func (s SliceSet) Union(other SliceSet) SliceSet {
	for i := range s {
		s[i] |= other[i]
	}
	return s
}

// Minus returns the slices that the other set lacks.
func (s SliceSet) Minus(other SliceSet) SliceSet {
	for i := range s {
		s[i] &^= other[i]
	}
	return s
}

// Within returns the slices that both sets have.
func (s SliceSet) Within(other SliceSet) SliceSet { return s.Minus(s.Minus(other)) }

// All yields the slices in rising order.
func (s SliceSet) All() iter.Seq[int] {
	return func(yield func(int) bool) {
		for i, word := range s {
			for ; word != 0; word &= word - 1 {
				if !yield(i*64 + bits.TrailingZeros64(word)) {
					return
				}
			}
		}
	}
}

// Lowest returns up to so many of the slices.
func (s SliceSet) Lowest(count int) (lowest SliceSet) {
	for slice := range s.All() {
		if count--; count < 0 {
			break
		}
		lowest.Add(slice)
	}
	return lowest
}

func (s SliceSet) String() string {
	var runs []string
	first, last := 0, -2
	for slice := range s.All() {
		if slice != last+1 {
			first, runs = slice, append(runs, strconv.Itoa(slice))
		} else {
			runs[len(runs)-1] = strconv.Itoa(first) + "-" + strconv.Itoa(slice)
		}
		last = slice
	}
	return strings.Join(runs, ",")
}

// MarshalText implements encoding.TextMarshaler.
func (s SliceSet) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (s *SliceSet) UnmarshalText(text []byte) error {
	*s = SliceSet{}
	next := 0
	for run := range strings.FieldsFuncSeq(string(text), func(r rune) bool { return r == ',' }) {
		from, to, isRange := strings.Cut(run, "-")
		if !isRange {
			to = from
		}
		first, firstErr := strconv.Atoi(from)
		last, err := strconv.Atoi(to)
		if firstErr != nil || err != nil || first < next || last < first || last >= Slices {
			return fmt.Errorf("the slices %.20q are not a rising range below %d", run, Slices)
		}
		for next = first; next <= last; next++ {
			s.Add(next)
		}
	}
	return nil
}
