package store_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"neutrino/control/rpc"
	"neutrino/control/store"
)

// hold keeps a transaction open until release is called.
func hold(ctx context.Context, t *testing.T, begin func(context.Context, func(*store.Tx) error) error) (release func()) {
	held, released, ended := make(chan struct{}), make(chan struct{}), make(chan error)
	go func() {
		ended <- begin(context.WithoutCancel(ctx), func(*store.Tx) error {
			close(held)
			<-released
			return nil
		})
	}()
	<-held
	release = sync.OnceFunc(func() {
		close(released)
		check(t, <-ended)
	})
	t.Cleanup(release)
	return release
}

func as(t *testing.T, name string) context.Context {
	return store.For(t.Context(), store.Party{Name: name, Client: true, HasDeadline: true})
}

func testTurns(t *testing.T, location string) {
	s := open(t, location)
	release := hold(as(t, "noisy"), t, s.Write)
	var order []string
	var writers sync.WaitGroup
	for i, name := range []string{"noisy", "noisy", "noisy", "first", "second"} {
		writers.Go(func() {
			_ = s.Write(as(t, name), func(*store.Tx) error {
				order = append(order, name)
				return nil
			})
		})
		for s.Load().Queued <= int64(i) {
			runtime.Gosched()
		}
	}
	release()
	writers.Wait()
	if got := strings.Join(order, " "); got != "first second noisy noisy noisy" {
		t.Errorf("the writes ran in the order %s", got)
	}
}

func testReadTurns(t *testing.T, location string) {
	s := open(t, location)
	hold(as(t, "noisy"), t, s.Read)
	hold(as(t, "noisy"), t, s.Read)
	ctx, giveUp := context.WithCancel(t.Context())
	defer giveUp()
	nothing := func(*store.Tx) error { return nil }
	if err := s.Read(store.For(ctx, store.Party{Name: "noisy", Client: true, OnWait: giveUp}), nothing); !errors.Is(err, context.Canceled) {
		t.Errorf("a third read did not wait: %v", err)
	}
	check(t, s.Read(as(t, "quiet"), nothing))
}

func testReadsGiveWay(t *testing.T, location string) {
	s := open(t, location)
	read := func(party string, onWait func()) error {
		return s.Read(store.For(t.Context(), store.Party{Name: party, Client: true, HasDeadline: true, OnWait: onWait}), func(tx *store.Tx) (err error) {
			for i := 0; i < 1000 && err == nil; i++ {
				_, err = tx.Clock()
			}
			return err
		})
	}
	needless := func() { t.Error("a read that was in nobody's way has waited") }
	release := hold(as(t, "noisy"), t, s.Write)
	check(t, read("noisy", needless))
	var quiet sync.WaitGroup
	defer quiet.Wait()
	defer release()
	quiet.Go(func() { _ = s.Write(as(t, "quiet"), func(*store.Tx) error { return nil }) })
	for s.Load().Queued == 0 {
		runtime.Gosched()
	}
	check(t, read("other", needless))
	waited := false
	check(t, read("noisy", func() { waited = true; release() }))
	if !waited {
		t.Error("a read competed with its own party's write, for which another was waiting")
	}
}

// endless writes until it is stopped, and hides the error.
func endless(begun func()) func(*store.Tx) error {
	return func(tx *store.Tx) error {
		for begun(); pets.Put(tx, &pet{ID: "endless"}) == nil; {
		}
		return nil
	}
}

func testDeadline(t *testing.T, location string) {
	s := open(t, location)
	s.Deadlines = store.Deadlines{Contended: time.Millisecond, Longest: time.Hour}
	other := s
	if store.IsPostgres(location) {
		other = open(t, location)
	}
	begun, ended := make(chan struct{}), make(chan error)
	go func() { ended <- s.Write(as(t, "noisy"), endless(func() { close(begun) })) }()
	<-begun
	put(t, other, "waited")
	if err := <-ended; !errors.Is(err, store.ErrDeadline) || s.Load().RefusedLate != 1 {
		t.Errorf("a write that kept another waiting got %v", err)
	}

	s.Deadlines = store.Deadlines{AssuredWork: 100}
	if err := s.Write(as(t, "noisy"), endless(func() {})); !errors.Is(err, store.ErrDeadline) {
		t.Errorf("a write that ran alone got %v", err)
	}
	check(t, s.Write(as(t, "noisy"), func(tx *store.Tx) error { return pets.Put(tx, &pet{ID: "assured"}) }))
	check(t, s.Write(t.Context(), func(tx *store.Tx) (err error) {
		for err == nil && tx.Work() < 200 {
			err = pets.Put(tx, &pet{ID: "exempt"})
		}
		return err
	}))
	expectPets(t, s, store.Query{}, "assured", "exempt", "waited")
}

func testNotes(t *testing.T, location string) {
	s, notes := open(t, location), store.Table[pet]{Kind: "note", ID: pets.ID}
	expect := func(s *store.Store, want string) {
		t.Helper()
		if got := fmt.Sprint(read(t, s, func(tx *store.Tx) (*pet, error) { return notes.Maybe(tx, "a") })); got != want {
			t.Errorf("read %s, want %s", got, want)
		}
	}
	release := hold(t.Context(), t, s.Write)
	for _, home := range []string{"barn", "yard"} {
		check(t, notes.Note(t.Context(), s, &pet{"a", []string{home}}))
		expect(s, "&{a ["+home+"]}")
	}
	release()
	check(t, s.Close())
	expect(open(t, location), "&{a [yard]}")
}

func testPeek(t *testing.T, location string) {
	s := open(t, location)
	put(t, s, "b", "barn")
	put(t, s, "d", "barn", "yard")
	check(t, s.Write(t.Context(), func(tx *store.Tx) error {
		expect := func(want string, cached bool) {
			t.Helper()
			var got []string
			before := tx.Work()
			for _, p := range must(pets.PeekAll(tx, store.By("home", "barn"), func(a, b *pet) int { return strings.Compare(a.ID, b.ID) })) {
				got = append(got, fmt.Sprint(*p))
			}
			if strings.Join(got, "") != want || cached != (tx.Work() == before) {
				t.Errorf("peeked at %s in %d steps, want %s", got, tx.Work()-before, want)
			}
		}
		expect("{b [barn]}{d [barn yard]}", false)
		if both := must(pets.FindBoth(tx, store.By("home", "barn"), store.By("home", "yard"))); len(both) != 1 || both[0].ID != "d" {
			t.Errorf("in both homes: %v", both)
		}
		must(pets.Peek(tx, "b"))
		added := &pet{"c", []string{"barn"}}
		check(t, errors.Join(pets.Put(tx, added), pets.Put(tx, &pet{"b", []string{"yard"}}), pets.Put(tx, &pet{"d", []string{"barn"}})))
		added.Homes[0] = "not stored"
		expect("{c [barn]}{d [barn]}", true)
		check(t, pets.Delete(tx, "c"))
		expect("{d [barn]}", true)
		if homes := must(pets.Peek(tx, "b")).Homes; !slices.Equal(homes, []string{"yard"}) {
			t.Errorf("peeked at the homes %s", homes)
		}
		return nil
	}))
}

func TestALongLogIsTrimmedInSeveralWrites(t *testing.T) {
	s := open(t, sqliteFile(t))
	const writes = 3
	for range writes {
		check(t, s.Write(t.Context(), func(tx *store.Tx) error {
			for i := range 9000 {
				tx.Log(rpc.ScopeAll, rpc.PortUpdate, fmt.Sprint(i))
			}
			return nil
		}))
	}
	check(t, s.TrimChanges(t.Context(), 0))
	reply := read(t, s, func(tx *store.Tx) (rpc.ChangesReply, error) { return tx.Changes(rpc.ChangesRequest{After: writes - 1}) })
	if !reply.Lost || reply.Cursor != writes+2 {
		t.Errorf("after the trim the log says %+v", reply)
	}
}
