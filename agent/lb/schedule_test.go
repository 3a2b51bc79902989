package lb

import (
	"math"
	"math/big"
	"math/rand/v2"
	"net/netip"
	"reflect"
	"slices"
	"testing"

	"neutrino/control/model"
	"neutrino/loader"
)

// recipeOf numbers its members from 1, and gives them consecutive addresses from first.
func recipeOf(algorithm loader.Algorithm, first string, weights ...int) recipe {
	r, address := recipe{algorithm: algorithm}, netip.MustParseAddr(first)
	var members []model.Member
	for i, weight := range weights {
		r.candidates = append(r.candidates, candidate{model.Number(i + 1), netip.AddrPortFrom(address, 80), weight})
		members, address = append(members, model.Member{Weight: weight}), address.Next()
	}
	r.tableSize = tableSize(members)
	return r
}

func ones(count int) []int { return slices.Repeat([]int{1}, count) }

func turns(s *schedule) []int {
	counts := make([]int, len(s.recipe.candidates))
	for _, number := range s.slots {
		counts[number-1]++
	}
	return counts
}

func TestMaglevFollowsWeights(t *testing.T) {
	for _, size := range tableSizes {
		if !big.NewInt(int64(size)).ProbablyPrime(0) {
			t.Fatalf("%d is not prime, so a walk could miss slots", size)
		}
	}
	pools := [][]int{{1}, {1, 256}, {256, 256, 256, 1}, ones(17), ones(18), ones(100), ones(1000)}
	random := rand.New(rand.NewPCG(1, 2))
	for range 30 {
		weights := make([]int, 1+random.IntN(40))
		for i := range weights {
			weights[i] = 1 + random.IntN(20)
		}
		pools = append(pools, weights)
	}
	for _, weights := range pools {
		s, total := newSchedule(recipeOf(loader.AlgorithmSourceIPPort, "10.0.0.1", weights...)), 0
		for _, weight := range weights {
			total += weight
		}
		for i, count := range turns(s) {
			if share := float64(len(s.slots)*weights[i]) / float64(total); math.Abs(float64(count)/share-1) > 0.02 {
				t.Errorf("weights %v: member %d has %d slots, want %.1f", weights, i, count, share)
			}
		}
	}
}

func TestOneMoreMemberMovesLittle(t *testing.T) {
	for _, first := range []string{"10.0.0.1", "192.168.7.20", "2001:db8::1", "172.16.0.200"} {
		all := recipeOf(loader.AlgorithmSourceIP, first, ones(101)...)
		after := newSchedule(all).slots
		for _, joiner := range []int{0, 17, 50, 100} {
			without := recipeOf(loader.AlgorithmSourceIP, first, ones(100)...)
			without.candidates = slices.Delete(slices.Clone(all.candidates), joiner, joiner+1)
			moved := 0
			for slot, number := range newSchedule(without).slots {
				if after[slot] != number {
					moved++
				}
			}
			if percent := 100 * float64(moved) / float64(len(after)); percent >= 3 {
				t.Errorf("from %s, member %d moved %.2f%% of the slots", first, joiner, percent)
			}
		}
	}
}

func TestMaglevIgnoresOrderAndNumbers(t *testing.T) {
	first := recipeOf(loader.AlgorithmSourceIP, "10.0.0.1", 3, 1, 2, 2)
	second := recipeOf(loader.AlgorithmSourceIP, "10.0.0.1", 3, 1, 2, 2)
	slices.Reverse(second.candidates)
	equal(t, "version in another order", newSchedule(second).version, newSchedule(first).version)
	for i := range second.candidates {
		second.candidates[i].number = 10 - second.candidates[i].number
	}
	renumbered := newSchedule(second)
	for slot, number := range newSchedule(first).slots {
		equal(t, "owner of a slot", renumbered.slots[slot], 10-number)
	}
	equal(t, "same version with other numbers", renumbered.version == newSchedule(first).version, false)
}

func TestSmallPoolsTakeFourPages(t *testing.T) {
	for _, weights := range [][]int{{1, 1}, {256, 128, 0}, ones(16)} {
		equal(t, "pages", recipeOf(loader.AlgorithmSourceIP, "10.0.0.1", weights...).tableSize/loader.SlotsPerPage+1, 4)
	}
}

func TestRoundRobinIsExactAndSmooth(t *testing.T) {
	cycle := func(weights ...int) *schedule {
		return newSchedule(recipeOf(loader.AlgorithmRoundRobin, "10.0.0.1", weights...))
	}
	equal(t, "equal weights", cycle(7, 7, 7).slots, []model.Number{1, 2, 3})
	equal(t, "one heavy member", cycle(10, 2, 2).slots, []model.Number{1, 2, 1, 1, 1, 3, 1})
	equal(t, "turns", turns(cycle(256, 255, 3, 1)), []int{256, 255, 3, 1})
	crowd := cycle(append([]int{100}, ones(100)...)...).slots
	equal(t, "a heavy member among light ones never runs twice", len(slices.Compact(crowd)), 200)
}

func TestLeastConnectionsListsEachMemberOnce(t *testing.T) {
	equal(t, "slots", newSchedule(recipeOf(loader.AlgorithmLeastConnections, "10.0.0.1", 5, 1, 9)).slots, []model.Number{1, 2, 3})
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s:\n got %+v\nwant %+v", what, got, want)
	}
}
