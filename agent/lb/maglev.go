package lb

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"slices"

	"neutrino/control/model"
)

// tableSizes are primes that nearly fill 4, 20, 74 and 293 pages. They are few, because
// a pool that changes size reassigns all of its slots.
var tableSizes = [...]int{887, 4463, 16381, 65521}

// slotsPerLightest makes the rounding of a share to whole slots an error of under 2%.
const slotsPerLightest = 50

// tableSize counts every member, in service or not, so that health never changes it. A drained
// member counts as the lightest of the rest, so among equal weights draining does not either.
func tableSize(members []model.Member) int {
	total, lightest, drained := 0, 0, 0
	for _, member := range members {
		total += member.Weight
		if member.Weight == 0 {
			drained++
		} else if lightest == 0 || member.Weight < lightest {
			lightest = member.Weight
		}
	}
	for _, size := range tableSizes {
		if size*lightest >= slotsPerLightest*(total+drained*lightest) {
			return size
		}
	}
	return tableSizes[len(tableSizes)-1]
}

// maglev fills a table of a prime size. Each member walks the slots in an order that its
// address and port decide, and takes free ones, as often as its weight allows, up to its share.
func maglev(members []candidate, size int) []model.Number {
	type walk struct{ slot, step, taken int }
	walks, heaviest := make([]walk, len(members)), 0
	for i, member := range members {
		hash := sha256.Sum256([]byte(member.endpoint.String()))
		walks[i].slot = int(binary.BigEndian.Uint64(hash[:]) % uint64(size))
		walks[i].step = int(binary.BigEndian.Uint64(hash[8:])%uint64(size-1)) + 1
		heaviest = max(heaviest, member.weight)
	}
	table, quotas := make([]model.Number, size), shares(members, size)
	for round, free := 1, size; free > 0; round++ {
		for i, member := range members {
			w := &walks[i]
			if w.taken == quotas[i] || w.taken*heaviest >= round*member.weight {
				continue
			}
			for table[w.slot] != 0 {
				w.slot = (w.slot + w.step) % size
			}
			table[w.slot] = member.number
			w.taken++
			free--
		}
	}
	return table
}

// shares divides size by weight. The slots left over go to the largest remainders.
func shares(members []candidate, size int) []int {
	total := 0
	for _, member := range members {
		total += member.weight
	}
	quotas, order, left := make([]int, len(members)), make([]int, len(members)), size
	for i, member := range members {
		quotas[i], order[i] = size*member.weight/total, i
		left -= quotas[i]
	}
	slices.SortStableFunc(order, func(a, b int) int {
		return cmp.Compare(size*members[b].weight%total, size*members[a].weight%total)
	})
	for _, i := range order[:left] {
		quotas[i]++
	}
	return quotas
}
