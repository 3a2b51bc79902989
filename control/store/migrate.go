package store

import (
	"context"
	"embed"
	"fmt"
	"io/fs"

	"github.com/pressly/goose/v3"
	"github.com/pressly/goose/v3/lock"
)

//go:embed migrations/*.sql
var migrations embed.FS

func (s *Store) migrate(ctx context.Context) error {
	files, err := fs.Sub(migrations, "migrations")
	if err != nil {
		return err
	}
	dialect, options := goose.DialectSQLite3, []goose.ProviderOption{goose.WithDisableGlobalRegistry(true)}
	if s.postgres {
		const retrySeconds, retries = 1, 300
		locker, err := lock.NewPostgresSessionLocker(lock.WithLockTimeout(retrySeconds, retries))
		if err != nil {
			return err
		}
		dialect, options = goose.DialectPostgres, append(options, goose.WithSessionLocker(locker))
	}
	provider, err := goose.NewProvider(dialect, s.writers.db, files, options...)
	if err != nil {
		return err
	}
	// Unlike Up, UpTo takes the lock before it creates the version table, so servers
	// can start together.
	sources := provider.ListSources()
	known := sources[len(sources)-1].Version
	if _, err := provider.UpTo(ctx, known); err != nil {
		return err
	}
	found, err := provider.GetDBVersion(ctx)
	if err == nil && found > known {
		return fmt.Errorf("its schema is version %d and this release knows only %d: run a newer release", found, known)
	}
	return err
}
