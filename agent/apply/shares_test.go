package apply

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"neutrino/loader"
	"neutrino/loader/loadertest"
)

type pageKey struct{ version, index uint32 }

type grantKey struct {
	object string
	index  int
}

// An object has some grants, and a pointer to a version whose number is its count of pages plus a multiple of a million.
var (
	grants   = &Map[grantKey, bool]{Name: "grants", Traits: Revokes}
	pages    = &Map[pageKey, bool]{Name: "pages", Traits: PointedAt, PartOf: func(key pageKey) Version { return Version{Digest: key.version} }}
	guards   = &Map[string, bool]{Name: "guards", Traits: Revokes, Restricts: func(string, bool) bool { return true }}
	pointers = &Map[string, uint32]{
		Name: "pointers", Traits: Revokes, Fallback: func(old, _ uint32) uint32 { return old },
		PointsAt: func(_ string, version uint32) Version { return Version{Digest: version} },
	}
)

const million = 1_000_000

// object is named after its project, as in "a/1".
type object struct {
	first, grants int
	version       uint32
	guarded       bool
	err           error
}

type host struct {
	rapid.TB
	*Applier
	tables  loader.Tables
	objects map[string]object
	refuses func(table string) bool
	builds  int
}

func newHost(t rapid.TB, sizes map[string]int) *host {
	h := &host{TB: t, objects: map[string]object{}, refuses: func(string) bool { return false }}
	h.tables = (&loadertest.Memory{Sizes: sizes}).Tables(func(table string, _ any, deleting bool) error {
		if !deleting && h.refuses(table) {
			return errRefused
		}
		return nil
	})
	h.restart()
	h.flush()
	return h
}

func (h *host) restart() {
	h.Applier = New([]AnyMap{grants, pages, guards, pointers}, h.tables)
	for name, o := range h.objects {
		h.set(name, o)
	}
	if err := h.Reload(); err != nil {
		h.Fatal(err)
	}
}

func projectOf(name string) string { return strings.Split(name, "/")[0] }

func (h *host) set(name string, o object) {
	entries := Entries{}
	for i := range o.grants {
		grants.Put(entries, grantKey{name, o.first + i}, true)
	}
	if o.guarded {
		guards.Put(entries, name, true)
	}
	if o.version != 0 {
		pointers.Put(entries, name, o.version)
		entries.Share(Version{Digest: o.version}, Shared{
			Count: func() map[AnyMap]int { return map[AnyMap]int{pages: int(o.version % million)} },
			Build: func(entries Entries) {
				h.builds++
				for i := range o.version % million {
					pages.Put(entries, pageKey{o.version, i}, true)
				}
			},
		})
	}
	h.objects[name] = o
	h.Set(name, Desired{Project: projectOf(name), Entries: entries, Err: o.err})
}

func (h *host) remove(name string) {
	delete(h.objects, name)
	h.Set(name, Desired{})
}

func (h *host) flush() Result {
	result, err := h.Flush()
	if err != nil {
		h.Fatal(err)
	}
	return result
}

func (h *host) expectFailed(want ...string) Result {
	h.Helper()
	result := h.flush()
	if got := slices.Sorted(maps.Keys(result.Failed)); !slices.Equal(got, want) {
		h.Fatalf("the failures are %v, not those of %v", result.Failed, want)
	}
	return result
}

func rows[K, V comparable](h *host, m *Map[K, V]) map[K]V {
	all, _ := m.In(h.tables).All()
	return all
}

func TestALateProjectGetsItsRoomFromTheLargest(t *testing.T) {
	h := newHost(t, map[string]int{"grants": 10})
	h.set("big/1", object{grants: 4})
	h.set("big/2", object{grants: 6})
	h.expectFailed()
	h.set("late/1", object{grants: 3})
	const message = "map grants is full, and project big needs 10 entries of it but has a share of 7: remove some of its objects, or raise the agent's --map-size grants"
	if err := h.expectFailed("big/2").Failed["big/2"]; err.Error() != message {
		t.Errorf("the error is %q", err)
	}
	h.restart()
	if result := h.expectFailed("big/2"); result.Writes+result.Deletes > 0 {
		t.Errorf("a restart did %+v", result)
	}
	h.remove("late/1")
	if h.expectFailed(); len(rows(h, grants)) != 10 {
		t.Errorf("the grants are %v", rows(h, grants))
	}
}

func TestWhatIsNewFailsBeforeWhatIsRunning(t *testing.T) {
	h := newHost(t, map[string]int{"grants": 10})
	h.set("a/2", object{grants: 9})
	h.expectFailed()
	h.set("a/1", object{grants: 2})
	h.expectFailed("a/1")
	h.restart()
	h.expectFailed("a/1")
	h.remove("a/1")
	h.set("a/2", object{grants: 11})
	if h.expectFailed("a/2"); len(rows(h, grants)) != 9 {
		t.Errorf("a failed addition leaves the grants %v", rows(h, grants))
	}
}

func TestAVersionIsBuiltAndCountedOnce(t *testing.T) {
	h := newHost(t, map[string]int{"pages": 32})
	for i := range 20 {
		h.set(fmt.Sprint(i, "/1"), object{version: 20})
		h.set(fmt.Sprint(i, "/2"), object{version: 20})
	}
	h.set("noisy/1", object{version: 25})
	if h.expectFailed("noisy/1"); h.builds != 1 || len(rows(h, pages)) != 20 {
		t.Errorf("%d versions were built, and there are %d pages", h.builds, len(rows(h, pages)))
	}
}

func TestAFullTableHasRoomToSwitchVersions(t *testing.T) {
	h := newHost(t, map[string]int{"pages": 32})
	for i := range uint32(16) {
		h.set(fmt.Sprintf("a/%02d", i), object{version: i*million + 2})
	}
	h.expectFailed("a/15")
	h.remove("a/15")
	for i := range uint32(15) {
		h.set(fmt.Sprintf("a/%02d", i), object{version: (100+i)*million + 2})
	}
	// A pointer that was deleted would be one more.
	if result := h.expectFailed(); result.Deletes != 30 {
		t.Errorf("the flush did %+v", result)
	}
}

func TestALargeChangeTakesTurnsWithOtherProjects(t *testing.T) {
	h := newHost(t, nil)
	for i := range uint32(3) {
		h.set(fmt.Sprint("noisy/", i), object{version: i*million + turnSize})
	}
	h.set("quiet/1", object{version: 1})
	for turn := 1; turn <= 3; turn++ {
		if result := h.expectFailed(); len(rows(h, pointers)) != 1+turn || result.Busy["quiet"] || result.Busy["noisy"] != (turn < 3) {
			t.Fatalf("turn %d did %+v, and left the pointers %v", turn, result, rows(h, pointers))
		}
	}
}

// check holds the tables to what must be true after any flush.
func (h *host) check(result Result) {
	granted, pointed, guarded, written := rows(h, grants), rows(h, pointers), rows(h, guards), map[uint32]uint32{}
	for key := range rows(h, pages) {
		written[key.version]++
	}
	counts := map[string]int{}
	for key := range granted {
		if o := h.objects[key.object]; key.index < o.first || key.index >= o.first+o.grants || o.guarded && !guarded[key.object] {
			h.Fatalf("%v is still granted, and its object is %+v", key, o)
		}
		counts[key.object]++
	}
	for name, version := range pointed {
		if written[version] != version%million || h.objects[name].version == 0 {
			h.Fatalf("%s points at version %d, which has %d pages", name, version, written[version])
		}
	}
	for version := range written {
		if !slices.Contains(slices.Collect(maps.Values(pointed)), version) {
			h.Fatalf("nothing points at version %d", version)
		}
	}
	for name, o := range h.objects {
		if result.Failed[name] == nil && (o.err != nil || counts[name] != o.grants || pointed[name] != o.version) {
			h.Fatalf("%s has not failed, but has %d grants and version %d instead of %+v", name, counts[name], pointed[name], o)
		}
	}
}

func TestSharesAreFairAndNothingForbiddenStays(t *testing.T) {
	const size, projects = 48, 3
	rapid.Check(t, func(t *rapid.T) {
		h := newHost(t, map[string]int{"grants": size, "pages": size, "guards": 6})
		names := rapid.SampledFrom([]string{"a/1", "a/2", "a/3", "a/4", "b/1", "b/2", "b/3", "c/1", "c/2"})
		t.Repeat(map[string]func(*rapid.T){
			"set": func(t *rapid.T) {
				for range rapid.IntRange(1, 4).Draw(t, "objects") {
					h.set(names.Draw(t, "name"), object{
						first: rapid.IntRange(0, 3).Draw(t, "first"), grants: rapid.IntRange(0, 30).Draw(t, "grants"),
						version: rapid.SampledFrom([]uint32{0, 1, 2, 7, 15, million + 15, 30, 44, 60}).Draw(t, "version"),
						guarded: rapid.Bool().Draw(t, "guarded"), err: rapid.SampledFrom([]error{nil, nil, nil, nil, errRefused}).Draw(t, "error"),
					})
				}
			},
			"remove":  func(t *rapid.T) { h.remove(names.Draw(t, "name")) },
			"restart": func(*rapid.T) { h.restart() },
			"flush with refusals": func(t *rapid.T) {
				refused, after := rapid.SampledFrom([]string{"grants", "pages", "guards", "pointers", ""}).Draw(t, "table"), rapid.IntRange(0, 9).Draw(t, "after")
				h.refuses = func(table string) bool { after--; return after < 0 && strings.HasPrefix(table, refused) }
				h.check(h.flush())
				h.refuses = func(string) bool { return false }
			},
			"flush": func(t *rapid.T) {
				result := h.flush()
				h.check(result)
				for name, err := range result.Failed {
					over, ok := errors.AsType[*ShareError](err)
					if fair := ok && over.Wanted > over.Share && over.Share >= h.tables.Room(over.Map)*15/16/projects; !fair && h.objects[name].err == nil {
						t.Fatalf("%s fails with: %v", name, err)
					}
				}
				// What one flush has freed, the next few may give to another.
				for range len(h.objects) {
					h.check(h.flush())
				}
				if again := h.flush(); again.Writes+again.Deletes > 0 {
					t.Fatalf("the tables do not come to rest: %+v", again)
				}
			},
		})
		for name := range h.objects {
			h.remove(name)
		}
		if h.check(h.flush()); len(h.owners)+len(h.versions)+len(h.wanted.parts)+len(h.granted.parts)+h.granted.total.sum() > 0 {
			t.Fatalf("the applier still has %+v", h.Applier)
		}
	})
}

func TestAFallbacksRestrictionWaitsForRoom(t *testing.T) {
	h := newHost(t, map[string]int{"grants": 8, "pages": 8, "guards": 2})
	h.set("a/1", object{grants: 1, guarded: true})
	h.set("a/2", object{grants: 1})
	h.flush()
	h.set("a/1", object{grants: 1})
	h.set("a/2", object{grants: 2, guarded: true, err: errRefused})
	h.set("b/1", object{guarded: true})
	result := h.flush()
	h.check(result)
	if guarded, _ := guards.In(h.tables).All(); len(result.Failed) != 1 || !guarded["a/2"] || !guarded["b/1"] {
		t.Errorf("%v failed, and %v are guarded", result.Failed, guarded)
	}
}
