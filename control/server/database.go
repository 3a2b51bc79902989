package server

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"neutrino/control/core"
	"neutrino/control/engine"
	"neutrino/control/identity"
	"neutrino/control/sealing"
	"neutrino/control/store"
)

// OpenExisting opens a server's database beside the server. It makes no SQLite file, so
// that a mistyped directory is an error.
func OpenExisting(ctx context.Context, config Config) (*store.Store, error) {
	location := config.DatabaseLocation()
	if !store.IsPostgres(location) {
		if _, err := os.Stat(location); err != nil {
			return nil, fmt.Errorf("find the server's database: %w: give the server's --state-dir, --database or --config", err)
		}
	}
	return store.Open(ctx, location)
}

// upgradeObjects brings up to date what an earlier release stored, here or in a restored backup.
func (s *Server) upgradeObjects(ctx context.Context) error {
	var notes []string
	err := s.Core.Write(ctx, engine.System, func(tx *core.Tx) error {
		projectIDs, err := identity.ProjectIDs(tx)
		if err == nil {
			notes, err = core.Upgrade(tx, projectIDs)
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("upgrade the stored objects: %w", err)
	}
	for _, note := range notes {
		s.config.Log.Warn("upgraded the database", "note", note)
	}
	return nil
}

// checkSecretsKey does not stop the server, since little of what it serves needs the key.
func (s *Server) checkSecretsKey(ctx context.Context) error {
	err := s.Core.Read(ctx, engine.System, func(tx *core.Tx) error { return s.config.SecretsKey.Check(tx) })
	if errors.Is(err, sealing.ErrNoKey) {
		s.config.Log.Error("secrets cannot be stored or read, and hosts cannot fetch certificates here", "error", err)
		return nil
	}
	return err
}

// Backup writes a snapshot of a server's database, which may be in use.
func Backup(ctx context.Context, config Config, to io.Writer) error {
	database, err := OpenExisting(ctx, config)
	if err != nil {
		return err
	}
	return errors.Join(database.Backup(ctx, to), database.Close())
}

// Restore makes a database that no server uses that of a backup.
func Restore(ctx context.Context, config Config, from io.Reader, replace bool) error {
	lock, err := lockStateDir(config.StateDir)
	if err != nil {
		return err
	}
	defer lock.Close()
	database, err := store.Open(ctx, config.DatabaseLocation())
	if err != nil {
		return err
	}
	if err = database.Restore(ctx, from, replace); errors.Is(err, store.ErrNotEmpty) {
		err = fmt.Errorf("%w: restore into a new one, or give --replace to lose them", err)
	} else if errors.Is(err, store.ErrInUse) {
		err = fmt.Errorf("%w: stop every server first", err)
	}
	return errors.Join(err, database.Close())
}
