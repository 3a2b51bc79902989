package snapshot

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"neutrino/agent/fetch"
	"neutrino/agent/worker"
)

const (
	// writePause gathers a burst of changes into one write, and spaces the attempts after a failure.
	writePause = 250 * time.Millisecond
	// slack is how far beyond twice its first size the file may grow before it is written anew.
	slack = 1 << 20
)

// Store keeps the file up to date. It writes on Run's goroutine, so a slow disk delays no change.
type Store struct {
	dir  string
	wake worker.Signal

	mu      sync.Mutex
	owner   Owner
	pending fetch.Objects
	// followed is set by the first Save.
	followed bool
	// written, if anyone waits, is closed by the next Flush to begin that succeeds.
	written chan struct{}

	// The rest belongs to Flush. unwritten are the changes that all has, and the file lacks.
	all, unwritten fetch.Objects
	// size is the file's, or 0 if this process has not written it. At rewriteAt it is written anew.
	size, rewriteAt int64
	waiting         []chan struct{}
}

// NewStore returns the store of a state folder, and touches nothing.
func NewStore(stateDir string) *Store { return &Store{dir: stateDir, wake: worker.NewSignal()} }

func (s *Store) path(name string) string { return filepath.Join(s.dir, name) }

// Save has the changes written soon. The first must hold every object. Call it before they reach the maps.
func (s *Store) Save(owner Owner, changes fetch.Objects) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.followed {
		_ = os.Remove(s.path(RestoredFile)) // usually there is none
	}
	s.owner, s.followed = owner, true
	s.pending.Append(changes)
	s.wake.Raise()
}

// Written returns a channel that is closed once all that has been saved so far is on the disk.
func (s *Store) Written() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.written == nil {
		s.written = make(chan struct{})
	}
	s.wake.Raise()
	return s.written
}

// Restore returns the owner's snapshot, or nil if the maps or the server have something
// newer. Maps that are not empty count as newer, unless they too came from the snapshot.
func (s *Store) Restore(owner Owner, mapsEmpty bool) (*Snapshot, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, err := os.Stat(s.path(RestoredFile)); s.followed || !mapsEmpty && err != nil {
		return nil, nil
	}
	snapshot, err := s.Read(owner)
	if err == nil {
		_ = os.WriteFile(s.path(RestoredFile), nil, 0o600) // without it the next agent only waits for the server
	}
	return snapshot, err
}

// Read returns the snapshot, if it is the owner's.
func (s *Store) Read(owner Owner) (*Snapshot, error) {
	snapshot, err := Read(s.dir)
	if err != nil {
		return nil, err
	} else if snapshot.Owner != owner {
		return nil, fmt.Errorf("%s is of host %q and database %q, not of host %q and database %q: the agent replaces it once it hears the server",
			s.path(File), snapshot.Host, snapshot.DatabaseID, owner.Host, owner.DatabaseID)
	}
	return snapshot, nil
}

// Run writes until ctx ends, and then once more. It reports how each attempt went.
func (s *Store) Run(ctx context.Context, report func(error)) {
	defer func() { report(s.Flush()) }()
	for failed := false; ctx.Err() == nil; {
		if !failed {
			select {
			case <-s.wake:
			case <-ctx.Done():
				return
			}
		}
		began := time.Now()
		err := s.Flush()
		report(err)
		failed = err != nil
		// However large the host is, writing takes at most a tenth of the time.
		worker.Sleep(ctx, max(writePause, 10*time.Since(began)), nil)
	}
}

// Flush writes what has been saved. After an error the file is as it was, and the next Flush
// tries again. It must not be called while Run runs.
func (s *Store) Flush() error {
	s.mu.Lock()
	if s.written != nil {
		s.waiting, s.written = append(s.waiting, s.written), nil
	}
	s.mu.Unlock()
	if err := s.write(); err != nil {
		return err
	}
	for _, written := range s.waiting {
		close(written)
	}
	s.waiting = nil
	return nil
}

func (s *Store) write() error {
	s.mu.Lock()
	owner, changes, followed := s.owner, s.pending, s.followed
	s.pending = fetch.Objects{}
	s.mu.Unlock()
	s.all.Apply(changes)
	s.unwritten.Append(changes)
	if info, err := os.Stat(s.path(File)); err != nil || info.Size() != s.size {
		s.size = 0
	}
	if !followed || s.size != 0 && len(s.unwritten.ByRef) == 0 {
		return nil
	}
	var err error
	if s.size == 0 {
		err = s.rewrite(owner)
	} else if err = s.append(); err == nil && s.size > s.rewriteAt && s.rewrite(owner) != nil {
		// The disk has room for a change, though not for a second copy.
		s.rewriteAt = s.size + slack
	}
	switch {
	case errors.Is(err, unix.ENOSPC), errors.Is(err, unix.EDQUOT):
		return fmt.Errorf("state_dir: cannot write the snapshot, since the disk is full: free some space in %s", s.dir)
	case err != nil:
		return fmt.Errorf("state_dir: cannot write the snapshot: %w", err)
	}
	s.unwritten = fetch.Objects{}
	return nil
}

func (s *Store) append() error {
	file, err := os.OpenFile(s.path(File), os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	written, err := writeLines(file, record{time.Now(), s.unwritten})
	if err != nil {
		return errors.Join(err, os.Truncate(s.path(File), s.size))
	}
	s.size += written
	return nil
}

func (s *Store) rewrite(owner Owner) error {
	file, err := os.OpenFile(s.path(NewFile), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	written, err := writeLines(file, newHeader(owner), record{time.Now(), s.all})
	if err == nil {
		err = os.Rename(s.path(NewFile), s.path(File))
	}
	if err != nil {
		return errors.Join(err, os.Remove(s.path(NewFile)))
	}
	s.size, s.rewriteAt = written, 2*written+slack
	folder, err := os.Open(s.dir)
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}
