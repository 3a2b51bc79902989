package store_test

import (
	"bytes"
	"errors"
	"testing"

	"neutrino/control/model"
	"neutrino/control/rpc"
	"neutrino/control/store"
)

func draw(t *testing.T, s *store.Store) (number model.Number, value uint64) {
	check(t, s.Write(t.Context(), func(tx *store.Tx) error {
		number, value = must(tx.NextNumber()), must(store.Pool("p").ClaimNext(tx, "a", span(1, 9))).Uint()
		return nil
	}))
	return number, value
}

func backUp(t *testing.T, s *store.Store) []byte {
	var backup bytes.Buffer
	check(t, s.Backup(t.Context(), &backup))
	return backup.Bytes()
}

func testRestore(t *testing.T, location string) {
	source, target := open(t, sqliteFile(t)), open(t, location)
	put(t, source, "a", "barn")
	draw(t, source)
	backup, saved := backUp(t, source), read(t, source, (*store.Tx).Clock)
	drawnSince, _ := draw(t, source)

	check(t, target.Restore(t.Context(), bytes.NewReader(backup), false))
	expectPets(t, target, at("barn"), "a")
	restored := read(t, target, (*store.Tx).Clock)
	if restored.DatabaseID != saved.DatabaseID || restored.Epoch <= saved.Epoch {
		t.Errorf("restored %+v from %+v", restored, saved)
	}
	changes := read(t, target, func(tx *store.Tx) (rpc.ChangesReply, error) {
		return tx.Changes(rpc.ChangesRequest{After: saved.Sequence})
	})
	if !changes.Lost {
		t.Error("a cursor from before the restore is still good")
	}
	if number, value := draw(t, target); number <= drawnSince || value != 2 {
		t.Errorf("drew number %d and value %d", number, value)
	}

	again := backUp(t, target)
	put(t, target, "b", "barn")
	if err := target.Restore(t.Context(), bytes.NewReader(again), false); !errors.Is(err, store.ErrNotEmpty) {
		t.Errorf("restoring over objects: %v", err)
	}
	check(t, target.Restore(t.Context(), bytes.NewReader(again), true))
	expectPets(t, target, at("barn"), "a")
	if read(t, target, (*store.Tx).Clock).Epoch <= restored.Epoch {
		t.Error("a second restore kept the epoch")
	}
}

func testDamagedBackup(t *testing.T, location string) {
	s := open(t, location)
	put(t, s, "a")
	backup := backUp(t, s)
	put(t, s, "b")
	damaged := [][]byte{nil, []byte("text"), bytes.Clone(backup)}
	damaged[2][len(backup)-6] ^= 1 // in the checksum
	for length := 1; length < len(backup); length += 7 {
		damaged = append(damaged, backup[:length])
	}
	for _, text := range append(damaged, backup[:len(backup)-1]) {
		if s.Restore(t.Context(), bytes.NewReader(text), true) == nil {
			t.Fatalf("restored a damaged backup of %d bytes out of %d", len(text), len(backup))
		}
	}
	expectPets(t, s, store.Query{}, "a", "b")
}
