package apply

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"neutrino/loader"
	"neutrino/loader/loadertest"
)

var errRefused = errors.New("refused")

// recorder is a set of tables that logs what is done to some of them, and fails on demand.
type recorder struct {
	loader.Tables
	Legs    loader.Table[uint32, uint32]
	log     []string
	refuses func(operation string) bool
}

// These stand for an early, a middle and a late map.
var (
	tallies = &Map[uint32, loader.Present]{Name: "tallies"}
	legs    = &Map[uint32, uint32]{Name: "legs"}
	members = &Map[uint32, loader.Member]{Name: "members", Traits: Revokes | PointedAt}
	inOrder = []AnyMap{tallies, legs, members}
)

func newRecorder() *recorder {
	r := &recorder{refuses: func(string) bool { return false }}
	r.Tables = new(loadertest.Memory).Tables(func(table string, key any, deleting bool) error {
		return r.do(fmt.Sprint(map[bool]string{false: "put ", true: "delete "}[deleting], table, " ", key))
	})
	r.Barrier, r.Legs = r, legs.In(r.Tables)
	return r
}

func (r *recorder) do(operation string) error {
	if r.refuses(operation) {
		return errRefused
	}
	r.log = append(r.log, operation)
	return nil
}

func (r *recorder) Settle()                   { r.log = append(r.log, "settle") }
func (r *recorder) Revalidate([]uint32) error { return r.do("revalidate") }

// flush checks what a Flush does, and which objects it fails.
func (r *recorder) flush(t *testing.T, applier *Applier, want []string, failed ...string) {
	t.Helper()
	r.log = nil
	result, _ := applier.Flush()
	if got := slices.Sorted(maps.Keys(result.Failed)); !slices.Equal(r.log, want) || !slices.Equal(got, failed) {
		t.Fatalf("the flush did %q and failed %q, not %q and %q", r.log, got, want, failed)
	}
}

func started(t *testing.T) (*recorder, *Applier) {
	r := newRecorder()
	applier := New(inOrder, r.Tables)
	r.flush(t, applier, []string{"revalidate"})
	return r, applier
}

// version has an entry in an early, a middle and a late table.
func version(n uint32) Entries {
	entries := Entries{}
	tallies.Put(entries, n, loader.Present{})
	legs.Put(entries, 0, n)
	members.Put(entries, n, loader.Member{})
	return entries
}

func TestWritesGoForwardsAndDeletesBackwards(t *testing.T) {
	r, applier := started(t)
	applier.Set("a", Desired{Entries: version(1)})
	r.flush(t, applier, []string{"put tallies 1", "put legs 0", "put members 1"})
	applier.Set("a", Desired{Entries: version(1)})
	r.flush(t, applier, nil)
	applier.Set("a", Desired{Entries: version(2)})
	r.flush(t, applier, []string{"put tallies 2", "put legs 0", "put members 2", "settle", "delete members 1", "delete tallies 1", "revalidate"})
}

func TestAFailedObjectLosesWhatItNoLongerWantsAndHoldsUpNoOther(t *testing.T) {
	r, applier := started(t)
	applier.Set("a", Desired{Entries: version(1)})
	r.flush(t, applier, []string{"put tallies 1", "put legs 0", "put members 1"})
	r.refuses = func(operation string) bool { return operation == "put tallies 2" }
	applier.Set("a", Desired{Entries: version(2)})
	applier.Set("b", Desired{Entries: Entries{members: map[uint32]loader.Member{2: {}}}})
	r.flush(t, applier, []string{"put members 2", "put legs 0", "settle", "delete members 1", "delete tallies 1", "revalidate"}, "a")
	r.refuses = func(string) bool { return false }
	r.flush(t, applier, []string{"put tallies 2"})
}

func TestASharedEntryFailsAllItsOwners(t *testing.T) {
	r, applier := started(t)
	r.refuses = func(string) bool { return true }
	applier.Set("a", Desired{Entries: version(1)})
	applier.Set("b", Desired{Entries: version(1)})
	r.flush(t, applier, nil, "a", "b")
}

func TestAFailedRevalidationIsRetried(t *testing.T) {
	r := newRecorder()
	r.refuses = func(string) bool { return true }
	applier := New(inOrder, r.Tables)
	if _, err := applier.Flush(); !errors.Is(err, errRefused) {
		t.Fatalf("the flush returned %v", err)
	}
	r.refuses = func(string) bool { return false }
	r.flush(t, applier, []string{"revalidate"})
}

func TestStrangersStayUntilReload(t *testing.T) {
	r, applier := started(t)
	if err := r.Legs.Put(7, 7); err != nil {
		t.Fatal(err)
	}
	r.flush(t, applier, nil)
	if err := applier.Reload(); err != nil {
		t.Fatal(err)
	}
	r.flush(t, applier, []string{"delete legs 7"})
}

func TestTheTablesEndAsWhatIsWanted(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		r := newRecorder()
		applier, wanted := New(inOrder, r.Tables), map[string]map[uint32]uint32{}
		owners, small := rapid.SampledFrom([]string{"a", "b", "c"}), rapid.Uint32Range(0, 4)
		t.Repeat(map[string]func(*rapid.T){
			"set": func(t *rapid.T) {
				owner, rows := owners.Draw(t, "owner"), rapid.MapOf(small, small).Draw(t, "rows")
				wanted[owner] = rows
				applier.Set(owner, Desired{Entries: Entries{legs: rows}})
			},
			"remove": func(t *rapid.T) {
				owner := owners.Draw(t, "owner")
				delete(wanted, owner)
				applier.Set(owner, Desired{})
			},
			"drift": func(t *rapid.T) {
				if err := errors.Join(r.Legs.Put(small.Draw(t, "key"), 9), r.Legs.Delete(small.Draw(t, "lost")), applier.Reload()); err != nil {
					t.Fatal(err)
				}
			},
			"flush with failures": func(t *rapid.T) {
				key := fmt.Sprint(small.Draw(t, "refused key"))
				r.refuses = func(operation string) bool { return operation[len(operation)-1:] == key }
				_, _ = applier.Flush()
				r.refuses = func(string) bool { return false }
			},
			"flush": func(t *rapid.T) {
				result, err := applier.Flush()
				want := map[uint32]uint32{}
				for _, owner := range []string{"c", "b", "a"} {
					maps.Copy(want, wanted[owner])
				}
				if got, _ := r.Legs.All(); err != nil || len(result.Failed) > 0 || !maps.Equal(got, want) || applier.Sizes()["legs"] != len(want) {
					t.Fatalf("the table is %v, not %v, after %+v and %v", got, want, result, err)
				}
				if again, _ := applier.Flush(); again.Writes+again.Deletes > 0 || len(applier.owners) != len(wanted) {
					t.Fatalf("a second flush did %+v, and %d owners are remembered of %d", again, len(applier.owners), len(wanted))
				}
			},
		})
	})
}
