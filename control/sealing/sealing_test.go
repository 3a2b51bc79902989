package sealing

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"neutrino/control/store"
)

func inWrite(t *testing.T, test func(tx *store.Tx)) {
	s, err := store.Open(t.Context(), filepath.Join(t.TempDir(), "db"))
	if err == nil {
		err = errors.Join(s.Write(t.Context(), func(tx *store.Tx) error {
			test(tx)
			return nil
		}), s.Close())
	}
	if err != nil {
		t.Fatal(err)
	}
}

func TestAValueOpensOnlyUnderItsID(t *testing.T) {
	file := KeyFile(filepath.Join(t.TempDir(), "key"))
	inWrite(t, func(tx *store.Tx) {
		sealErr := file.Seal(tx, "a", []byte("hello"))
		if value, err := file.Open(tx, "a"); string(value) != "hello" {
			t.Fatal(sealErr, err)
		}
		moved, _ := boxes.Get(tx, "a")
		moved.ID = "b"
		putErr := boxes.Put(tx, moved)
		if _, err := file.Open(tx, "b"); err == nil || putErr != nil {
			t.Errorf("it opened under another id: %v", putErr)
		}
	})
	if info, err := os.Stat(string(file)); err != nil || info.Mode() != 0o600 {
		t.Errorf("the key's file: %v, %v", info, err)
	}
}

func TestAKeyIsMadeOnlyWhileNothingIsSealed(t *testing.T) {
	first, second := KeyFile(filepath.Join(t.TempDir(), "key")), KeyFile(filepath.Join(t.TempDir(), "key"))
	inWrite(t, func(tx *store.Tx) {
		if err := errors.Join(first.Check(tx), first.Seal(tx, "a", nil), first.Check(tx)); err != nil {
			t.Fatal(err)
		}
		if err := second.Seal(tx, "b", nil); !errors.Is(err, ErrNoKey) {
			t.Errorf("without the key: %v", err)
		}
		if _, err := os.Stat(string(second)); err == nil {
			t.Error("a second key was made")
		}
		if err := errors.Join(Delete(tx, "a"), second.Seal(tx, "b", nil)); err != nil {
			t.Errorf("once nothing is sealed: %v", err)
		}
		_, err := first.Open(tx, "b")
		for _, err := range []error{err, first.Check(tx), first.Seal(tx, "c", nil)} {
			if !errors.Is(err, ErrNoKey) {
				t.Errorf("with the previous key: %v", err)
			}
		}
	})
}
