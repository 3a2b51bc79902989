package store_test

import (
	"errors"
	"path/filepath"
	"testing"

	"neutrino/control/rpc"
	"neutrino/control/store"
)

type pet struct{ ID, Home string }

var pets = store.Table[pet]{
	Kind: "pet",
	ID:   func(p *pet) string { return p.ID },
	Keys: func(p *pet) []store.Key { return []store.Key{store.By("home", p.Home)} },
}

func TestAWriteIsIndexedClaimedAndLogged(t *testing.T) {
	s, err := store.Open(t.Context(), filepath.Join(t.TempDir(), "db"))
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	err = s.Write(t.Context(), func(tx *store.Tx) error {
		tx.Log(rpc.ScopeAll, rpc.PortUpdate, "a")
		_, err := store.Pool("p").ClaimNext(tx, "a", store.Range{First: store.Uint(1), Last: store.Uint(2)})
		return errors.Join(err, pets.Put(tx, &pet{"a", "here"}))
	})
	if err != nil {
		t.Fatal(err)
	}
	err = s.Read(t.Context(), func(tx *store.Tx) error {
		found, err1 := pets.Find(tx, "home", "here")
		log, err2 := tx.Changes(rpc.ChangesRequest{Scopes: []rpc.Scope{rpc.ScopeAll}})
		owner, err3 := store.Pool("p").Owner(tx, store.Uint(1))
		if len(found) != 1 || len(log.Changes) != 1 || owner != "a" {
			t.Errorf("found %v, log %v, owner %q", found, log, owner)
		}
		return errors.Join(err1, err2, err3)
	})
	if err != nil {
		t.Fatal(err)
	}
}
