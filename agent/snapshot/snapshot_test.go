package snapshot

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"neutrino/agent/fetch"
	"neutrino/control/model"
	"neutrino/control/rpc"
)

var owner = Owner{"h1", "database"}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func port(id any) rpc.Ref { return rpc.Ref{Kind: rpc.KindPort, ID: fmt.Sprint(id)} }

func nameOf(in *Snapshot, id int) string { return in.ByRef[port(id)].(*model.Port).Name }

func ports(count int, name string) fetch.Objects {
	objects := fetch.Objects{ByRef: map[rpc.Ref]any{}, TunnelType: model.TunnelGRE}
	for i := range count {
		objects.ByRef[port(i)] = &model.Port{ID: fmt.Sprint(i), Name: name}
	}
	return objects
}

// write saves each in a line of its own, and returns the file's text.
func write(t *testing.T, store *Store, changes ...fetch.Objects) []byte {
	t.Helper()
	for _, next := range changes {
		store.Save(owner, next)
		must(t, store.Flush())
	}
	text, err := os.ReadFile(store.path(File))
	must(t, err)
	return text
}

func TestAChangeIsAppendedUntilTheFileHasDoubled(t *testing.T) {
	store := NewStore(t.TempDir())
	whole := write(t, store, ports(10_000, "first"))
	text := write(t, store, ports(1, "second"), fetch.Objects{ByRef: map[rpc.Ref]any{port(1): nil}})
	if !bytes.HasPrefix(text, whole) || len(text) > len(whole)+1000 {
		t.Errorf("two changes took the file from %d bytes to %d, or rewrote it", len(whole), len(text))
	}
	got, err := Read(store.dir)
	must(t, err)
	if len(got.ByRef) != 9_999 || nameOf(got, 0) != "second" || nameOf(got, 2) != "first" || got.TunnelType != model.TunnelGRE || got.Owner != owner {
		t.Errorf("read %d ports, of which the first is %+v", len(got.ByRef), nameOf(got, 0))
	}
	if text = write(t, store, ports(10_000, "third"), ports(10_000, "final")); len(text) > len(whole)+1000 {
		t.Errorf("the file has grown from %d bytes to %d", len(whole), len(text))
	}
	must(t, os.Remove(store.path(File)))
	if text = write(t, store, fetch.Objects{}); bytes.Count(text, []byte("final")) != 10_000 {
		t.Error("a removed file did not come back whole")
	}
}

func TestDamageIsNeverMistakenForASnapshot(t *testing.T) {
	store := NewStore(t.TempDir())
	base := len(write(t, store, ports(1, "first")))
	middle := len(write(t, store, ports(1, "second")))
	text := write(t, store, ports(1, "third"))
	read := func(text []byte) string {
		must(t, os.WriteFile(store.path(File), text, 0o600))
		got, err := Read(store.dir)
		if err != nil {
			return "refused"
		}
		return nameOf(got, 0)
	}
	for at := range len(text) {
		cut, flipped := "refused", "refused"
		if at >= middle {
			cut, flipped = "second", "second"
		} else if at >= base {
			cut = "first"
		}
		if got := read(text[:at]); got != cut {
			t.Fatalf("cut at byte %d, it reads as %s, want %s", at, got, cut)
		}
		damaged := bytes.Clone(text)
		damaged[at] ^= 1
		// Without its newline, the last line but one is part of the last.
		if got := read(damaged); got != flipped && at != middle-1 {
			t.Fatalf("with byte %d changed, it reads as %s, want %s", at, got, flipped)
		}
	}
}

func TestAForeignSnapshotIsRefused(t *testing.T) {
	for words, head := range map[string]header{
		"has format 2":       {Format: 2, Owner: owner},
		`"9.0" of Port`:      {format, owner, map[string]string{"Port": "9.0"}},
		`of host "h2"`:       {format, Owner{"h2", owner.DatabaseID}, nil},
		`database "another"`: {format, Owner{owner.Host, "another"}, nil},
	} {
		dir := t.TempDir()
		file, err := os.Create(filepath.Join(dir, File))
		must(t, err)
		_, err = writeLines(file, head, record{})
		must(t, err)
		if _, err := NewStore(dir).Restore(owner, true); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("got error %v, want one that says %s", err, words)
		}
	}
	if _, err := NewStore(t.TempDir()).Restore(owner, true); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("with no file, got error %v", err)
	}
}

func TestASnapshotNeverReplacesNewerMaps(t *testing.T) {
	running := NewStore(t.TempDir())
	write(t, running, ports(1, "first"))
	check := func(when string, store *Store, mapsEmpty, want bool) {
		t.Helper()
		if got, err := store.Restore(owner, mapsEmpty); err != nil || (got != nil) != want {
			t.Errorf("%s, got %v and error %v", when, got, err)
		}
	}
	check("once the server has answered", running, true, false)
	check("after a restart", NewStore(running.dir), false, false)
	check("after a reboot", NewStore(running.dir), true, true)
	check("after a reboot and a restart", NewStore(running.dir), false, true)
	NewStore(running.dir).Save(owner, ports(1, "never written"))
	check("after a sync and a crash", NewStore(running.dir), false, false)
}
