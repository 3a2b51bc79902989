package store_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"neutrino/control/rpc"
	"neutrino/control/store"
	"neutrino/control/store/storetest"
)

type pet struct {
	ID    string
	Homes []string
}

var pets = store.Table[pet]{
	Kind: "pet",
	ID:   func(p *pet) string { return p.ID },
	Keys: func(p *pet) (keys []store.Key) {
		for _, home := range p.Homes {
			keys = append(keys, store.By("home", home))
		}
		return keys
	},
}

func sqliteFile(t testing.TB) string { return filepath.Join(t.TempDir(), "a b?.db") }

func TestOnBothDatabases(t *testing.T) {
	engines := map[string]func(testing.TB) string{"sqlite": sqliteFile, "postgres": storetest.StartPostgres(t).NewDatabase}
	for engine, newDatabase := range engines {
		for name, test := range map[string]func(*testing.T, string){
			"keys follow their record":              testKeys,
			"any text is an id or a key":            testAwkwardText,
			"a failed write leaves nothing":         testRollback,
			"a read sees one snapshot":              testSnapshot,
			"two servers never share a value":       testTwoServers,
			"claims go round in order":              testClaims,
			"the log is paged and trimmed":          testChanges,
			"heartbeats leave the clock alone":      testUnclocked,
			"a backup from SQLite is restored":      testRestore,
			"a damaged backup changes nothing":      testDamagedBackup,
			"a cancelled write frees its place":     testCancel,
			"writes go in turn by party":            testTurns,
			"a party leaves reads to others":        testReadTurns,
			"reads give way to their party's write": testReadsGiveWay,
			"a write ends at its deadline":          testDeadline,
			"a note waits for no write":             testNotes,
			"a peek follows writes":                 testPeek,
		} {
			t.Run(engine+"/"+name, func(t *testing.T) { test(t, newDatabase(t)) })
		}
	}
}

func open(t *testing.T, location string) *store.Store {
	t.Helper()
	s := must(store.Open(t.Context(), location))
	t.Cleanup(func() { check(t, s.Close()) })
	return s
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func put(t *testing.T, s *store.Store, id string, homes ...string) {
	t.Helper()
	check(t, s.Write(t.Context(), func(tx *store.Tx) error { return pets.Put(tx, &pet{id, homes}) }))
}

func read[T any](t *testing.T, s *store.Store, get func(*store.Tx) (T, error)) (value T) {
	t.Helper()
	check(t, s.Read(t.Context(), func(tx *store.Tx) (err error) {
		value, err = get(tx)
		return err
	}))
	return value
}

func expectPets(t *testing.T, s *store.Store, q store.Query, want ...string) {
	t.Helper()
	var listed []string
	for _, p := range read(t, s, func(tx *store.Tx) ([]*pet, error) { return pets.List(tx, q) }) {
		listed = append(listed, p.ID)
	}
	ids := read(t, s, func(tx *store.Tx) ([]string, error) { return pets.IDs(tx, q) })
	if !slices.Equal(listed, want) || !slices.Equal(ids, want) {
		t.Errorf("%+v: listed %q and ids %q, want %q", q, listed, ids, want)
	}
}

func at(home string) store.Query { return store.Query{Key: store.By("home", home)} }

func testKeys(t *testing.T, location string) {
	s := open(t, location)
	put(t, s, "c", "barn", "yard", "")
	put(t, s, "a", "barn")
	put(t, s, "b", "barn", "barn")
	expectPets(t, s, at("barn"), "a", "b", "c")
	expectPets(t, s, at(""))
	expectPets(t, s, store.Query{Key: store.By("home", "barn"), After: "a", Limit: 1}, "b")
	expectPets(t, s, store.Query{After: "b"}, "c")

	put(t, s, "c", "yard", "loft")
	check(t, s.Write(t.Context(), func(tx *store.Tx) error { return pets.Delete(tx, "a") }))
	s = open(t, location)
	expectPets(t, s, at("barn"), "b")
	expectPets(t, s, at("loft"), "c")
	if n := read(t, s, func(tx *store.Tx) (int, error) { return pets.Count(tx, store.By("home", "yard")) }); n != 1 {
		t.Errorf("counted %d in the yard, want 1", n)
	}
}

func testAwkwardText(t *testing.T, location string) {
	s := open(t, location)
	for _, text := range []string{"nul\x00", "'; DROP TABLE objects; --", strings.Repeat("long", 5000), "%_é"} {
		put(t, s, text, text)
		if got := read(t, s, func(tx *store.Tx) (*pet, error) { return pets.First(tx, "home", text) }); got == nil || got.ID != text {
			t.Errorf("%.20q was not found by its key", text)
		}
	}
	err := s.Read(t.Context(), func(tx *store.Tx) error { _, err := pets.Get(tx, "\xff"); return err })
	if !errors.Is(err, store.ErrNotFound) {
		t.Errorf("an id that is not UTF-8: %v", err)
	}
}

func testRollback(t *testing.T, location string) {
	s, refusal := open(t, location), errors.New("refused")
	s.OnCommit(func(changes []rpc.Change) { t.Errorf("cast %v", changes) })
	err := s.Write(t.Context(), func(tx *store.Tx) error {
		tx.Log(rpc.ScopeAll, rpc.PortUpdate, "a")
		return errors.Join(pets.Put(tx, &pet{ID: "a"}), store.Pool("p").Claim(tx, store.Uint(1), "a"), refusal)
	})
	if !errors.Is(err, refusal) {
		t.Fatal(err)
	}
	check(t, s.Write(t.Context(), func(*store.Tx) error { return nil }))
	expectPets(t, s, store.Query{})
	countClaims := func(tx *store.Tx) (int, error) { return store.Pool("p").Count(tx) }
	if clock, claims := read(t, s, (*store.Tx).Clock), read(t, s, countClaims); clock.Sequence != 0 || claims != 0 {
		t.Errorf("the clock is at %d, with %d claims", clock.Sequence, claims)
	}
}

func testSnapshot(t *testing.T, location string) {
	s := open(t, location)
	put(t, s, "a")
	check(t, s.Read(t.Context(), func(tx *store.Tx) error {
		before := must(pets.All(tx))
		put(t, s, "b")
		if after := must(pets.All(tx)); len(after) != len(before) {
			t.Error("a read saw a later write")
		}
		return nil
	}))
}

func testTwoServers(t *testing.T, location string) {
	const writers, each = 8, 10
	servers := []*store.Store{open(t, location), open(t, location)}
	var seen sync.Map
	var group sync.WaitGroup
	for i := range writers {
		group.Go(func() {
			for range each {
				err := servers[i%2].Write(t.Context(), func(tx *store.Tx) error {
					value := must(store.Pool("p").ClaimNext(tx, "x", span(1, writers*each)))
					for _, key := range []string{fmt.Sprint("value", value), fmt.Sprint("number", must(tx.NextNumber())), fmt.Sprint("tick", tx.Sequence())} {
						if _, again := seen.LoadOrStore(key, true); again {
							return fmt.Errorf("%s was handed out twice", key)
						}
					}
					return nil
				})
				if err != nil {
					t.Error(err)
				}
			}
		})
	}
	group.Wait()
	if a, b := read(t, servers[0], (*store.Tx).Clock), read(t, servers[1], (*store.Tx).Clock); a != b || a.Sequence != writers*each {
		t.Errorf("the clocks are %+v and %+v", a, b)
	}
}

func span(first, last uint64) store.Range {
	return store.Range{First: store.Uint(first), Last: store.Uint(last)}
}

func testClaims(t *testing.T, location string) {
	const pool store.Pool = "p"
	check(t, open(t, location).Write(t.Context(), func(tx *store.Tx) error {
		expect := func(want ...uint64) {
			t.Helper()
			for _, n := range want {
				if got := must(pool.ClaimNext(tx, fmt.Sprint(n), span(1000, 1001), span(1, 300))); got.Uint() != n {
					t.Errorf("drew %d, want %d", got.Uint(), n)
				}
			}
		}
		for n := uint64(3); n < 300; n++ {
			check(t, pool.Claim(tx, store.Uint(n), "crowd"))
		}
		expect(1, 2)
		check(t, pool.Release(tx, store.Uint(1)))
		expect(300, 1000, 1001, 1)
		if _, err := pool.ClaimNext(tx, "x", span(1, 300)); !errors.Is(err, store.ErrExhausted) {
			t.Errorf("a full pool: %v", err)
		}
		if err := pool.Claim(tx, store.Uint(2), "x"); !errors.Is(err, store.ErrClaimed) || must(pool.Owner(tx, store.Uint(2))) != "2" {
			t.Errorf("a second claim: %v", err)
		}
		check(t, tx.ReleaseAll("crowd"))
		expect(3)
		check(t, pool.Drop(tx))
		expect(1)
		return nil
	}))
}

func testChanges(t *testing.T, location string) {
	const large = 2100 // more than a page
	s, cast := open(t, location), 0
	s.OnCommit(func(changes []rpc.Change) { cast += len(changes) })
	for _, count := range []int{1, large, 2} {
		check(t, s.Write(t.Context(), func(tx *store.Tx) error {
			for i := range count {
				tx.Log(rpc.ScopeAll, rpc.PortUpdate, fmt.Sprint(i))
				tx.Log(rpc.HostScope("other"), rpc.PortUpdate, "repeated")
			}
			return nil
		}))
	}
	if cast != 1+large+2+3 {
		t.Errorf("cast %d changes", cast)
	}
	expect := func(after int64, changes int, cursor int64, more, lost bool) {
		t.Helper()
		got := read(t, s, func(tx *store.Tx) (rpc.ChangesReply, error) {
			return tx.Changes(rpc.ChangesRequest{After: after, Scopes: []rpc.Scope{rpc.ScopeAll}})
		})
		if len(got.Changes) != changes || got.Cursor != cursor || got.More != more || got.Lost != lost {
			t.Errorf("after %d: %d changes, cursor %d, more %t, lost %t", after, len(got.Changes), got.Cursor, got.More, got.Lost)
		}
	}
	expect(-1, 0, 3, false, false)
	expect(0, 1+large, 2, true, false)
	expect(2, 2, 3, false, false)
	expect(9, 0, 3, false, true)
	check(t, s.TrimChanges(t.Context(), 1))
	expect(1, 0, 4, false, true)
	expect(2, 2, 4, false, false)
}

func testUnclocked(t *testing.T, location string) {
	s := open(t, location)
	check(t, s.WriteUnclocked(t.Context(), func(tx *store.Tx) error { return pets.Put(tx, &pet{ID: "a"}) }))
	expectPets(t, s, store.Query{}, "a")
	if clock := read(t, s, (*store.Tx).Clock); clock.Sequence != 0 {
		t.Errorf("the clock moved to %d", clock.Sequence)
	}
	if s.WriteUnclocked(t.Context(), func(tx *store.Tx) error { tx.Log(rpc.ScopeAll, rpc.PortUpdate, "a"); return nil }) == nil {
		t.Error("a change was logged outside the clock")
	}
}

func testCancel(t *testing.T, location string) {
	s := open(t, location)
	ctx, cancel := context.WithCancel(t.Context())
	err := s.Write(ctx, func(tx *store.Tx) error {
		defer cancel()
		return pets.Put(tx, &pet{ID: "a"})
	})
	if !errors.Is(err, store.ErrUnavailable) {
		t.Errorf("a cancelled write: %v", err)
	}
	put(t, s, "b")
	expectPets(t, s, store.Query{}, "b")
}

func TestANewFileIsPrivate(t *testing.T) {
	path := sqliteFile(t)
	put(t, open(t, path), "a")
	for _, name := range []string{path, path + "-wal"} {
		if mode := must(os.Stat(name)).Mode().Perm(); mode != 0o600 {
			t.Errorf("%s has mode %o", name, mode)
		}
	}
}

func TestAFailureToOpenHidesThePassword(t *testing.T) {
	_, err := store.Open(t.Context(), "postgres://user:hunter2@/db?host="+t.TempDir())
	if err == nil || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("got %v", err)
	}
}

func TestServersCanStartTogetherOnANewPostgres(t *testing.T) {
	location := storetest.StartPostgres(t).NewDatabase(t)
	var group sync.WaitGroup
	for range 3 {
		group.Go(func() {
			s, err := store.Open(t.Context(), location)
			if err == nil {
				err = s.Close()
			}
			if err != nil {
				t.Error(err)
			}
		})
	}
	group.Wait()
}
