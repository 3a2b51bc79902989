package store

import (
	"database/sql"
	"errors"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"

	_ "modernc.org/sqlite" // the "sqlite" driver
)

func (s *Store) connectSQLite(location string) error {
	path, err := filepath.Abs(location)
	if err != nil {
		return err
	}
	if err := createPrivateFile(path); err != nil {
		return err
	}
	name := (&url.URL{Scheme: "file", Path: path}).String() + "?_pragma=busy_timeout(30000)"
	const durable = "&_pragma=journal_mode(WAL)&_pragma=synchronous(FULL)&_pragma=cache_size(-32768)&_txlock=immediate"
	if s.writers, err = openSQLite(name+durable, 1); err != nil {
		return err
	}
	s.readers, err = openSQLite(name+"&_pragma=query_only(1)", readConnections)
	return err
}

// createPrivateFile keeps other users out of a new database, which holds credentials.
// It never opens an existing one: closing it would drop this process's locks on it.
func createPrivateFile(path string) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	if err != nil {
		return err
	}
	return file.Close()
}

func openSQLite(name string, limit int) (*connections, error) {
	db, err := sql.Open("sqlite", name)
	if err != nil {
		return nil, err
	}
	return newConnections(db, limit), nil
}
