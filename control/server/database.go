package server

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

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

// Backup writes a snapshot of a server's database, which may be in use.
func Backup(ctx context.Context, config Config, to io.Writer) error {
	database, err := OpenExisting(ctx, config)
	if err != nil {
		return err
	}
	return errors.Join(database.Backup(ctx, to), database.Close())
}

// Restore makes a stopped server's database that of a backup. A server elsewhere that
// still uses the database stops when it notices.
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
	}
	return errors.Join(err, database.Close())
}
