package store

import (
	"bufio"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"
)

// A backup is gzipped JSON lines, the same from either database: a header, then one
// line for each row. Gzip's checksum shows that it is whole. The change log is left out.
const (
	backupFormat = "neutrino-backup"
	// backupVersion follows the schema's. A server upgrades the objects of an earlier one when it starts.
	backupVersion = 2
)

// restoreNumberGap skips the numbers that may have been drawn since a backup was made,
// which hosts can still hold.
const restoreNumberGap = 1 << 22

// ErrNotEmpty is why Restore refuses to overwrite a database without replace.
var ErrNotEmpty = errors.New("the database already holds objects")

type backupHeader struct {
	Format     string    `json:"format"`
	Version    int       `json:"version"`
	CreatedAt  time.Time `json:"created_at"`
	DatabaseID string    `json:"database_id"`
	Epoch      int64     `json:"epoch"`
	Sequence   int64     `json:"sequence"`
	LastNumber int64     `json:"last_number"`
}

type backupRow struct {
	Table string   `json:"table"`
	Texts []string `json:"texts"`
	// Value is the BYTEA column, in the tables that have one.
	Value []byte `json:"value,omitempty"`
}

// backupTable moves a table's rows, as its text columns followed by its value.
type backupTable struct {
	name               string
	texts              int
	hasValue           bool
	dump, clear, store statement
}

func declareBackup(name string, texts int, hasValue bool, columns, placeholders string) backupTable {
	return backupTable{
		name, texts, hasValue,
		declare("SELECT " + columns + " FROM " + name),
		declare("DELETE FROM " + name),
		declare("INSERT INTO " + name + " (" + columns + ") VALUES (" + placeholders + ")"),
	}
}

var (
	backupTables = []backupTable{
		declareBackup("objects", 3, false, "kind, id, body", "$1, $2, $3"),
		declareBackup("object_keys", 4, false, "kind, name, value, id", "$1, $2, $3, $4"),
		declareBackup("claims", 2, true, "pool, owner, value", "$1, $2, $3"),
		declareBackup("claim_cursors", 1, true, "pool, value", "$1, $2"),
	}
	readHeader = declare(`SELECT database_id, epoch, sequence, last_number FROM clock`)
	anyObject  = declare(`SELECT kind FROM objects LIMIT 1`)
	setClock   = declare(`UPDATE clock SET database_id = $1, epoch = $2, sequence = $3, log_floor = $3, last_number = $4`)
)

func (tx *Tx) header() (backupHeader, error) {
	h := backupHeader{Format: backupFormat, Version: backupVersion, CreatedAt: time.Now().UTC()}
	err := tx.scan(readHeader, nil, &h.DatabaseID, &h.Epoch, &h.Sequence, &h.LastNumber)
	return h, err
}

// Backup writes one consistent snapshot while servers go on writing. It holds password
// hashes and keys, so keep it private.
func (s *Store) Backup(ctx context.Context, to io.Writer) error {
	buffered := bufio.NewWriter(to)
	compressed := gzip.NewWriter(buffered)
	encoder := json.NewEncoder(compressed)
	err := s.Read(ctx, func(tx *Tx) error {
		header, err := tx.header()
		if err != nil {
			return err
		}
		if err := encoder.Encode(header); err != nil {
			return err
		}
		for _, table := range backupTables {
			if err := table.writeTo(tx, encoder); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return fmt.Errorf("back up: %w", err) // unclosed, so that Restore will refuse it
	}
	return errors.Join(compressed.Close(), buffered.Flush())
}

func (t backupTable) writeTo(tx *Tx, encoder *json.Encoder) error {
	row := backupRow{Table: t.name, Texts: make([]string, t.texts)}
	var columns []any
	for i := range row.Texts {
		columns = append(columns, &row.Texts[i])
	}
	if t.hasValue {
		columns = append(columns, &row.Value)
	}
	return tx.each(t.dump, nil, columns, func() error { return encoder.Encode(row) })
}

// Restore makes the database that of a backup, all at once or not at all, and raises
// the epoch so that agents sync in full. Unless replace is set, it returns ErrNotEmpty
// for a database that has objects.
func (s *Store) Restore(ctx context.Context, from io.Reader, replace bool) error {
	compressed, err := gzip.NewReader(from)
	if err != nil {
		return fmt.Errorf("this is not a backup: %w", err)
	}
	decoder := json.NewDecoder(compressed)
	var saved backupHeader
	if err := decoder.Decode(&saved); err != nil || saved.Format != backupFormat || saved.DatabaseID == "" {
		return errors.New("this is not a backup: it has no header")
	}
	if saved.Version < 1 || saved.Version > backupVersion {
		return fmt.Errorf("the backup is version %d and this release reads up to version %d: restore it with the release that made it", saved.Version, backupVersion)
	}
	return s.Write(ctx, func(tx *Tx) error {
		if s.postgres {
			if err := excludeServers(ctx, tx.sql); err != nil {
				return err
			}
		}
		if err := tx.empty(replace); err != nil {
			return err
		}
		if err := tx.readRows(decoder); err != nil {
			return err
		}
		current, err := tx.header()
		if err != nil {
			return err
		}
		// The time keeps epochs apart when one backup is restored into two new databases.
		epoch := max(saved.Epoch+1, current.Epoch+1, time.Now().Unix())
		_, err = tx.exec(setClock, saved.DatabaseID, epoch, max(saved.Sequence+1, current.Sequence),
			max(saved.LastNumber+restoreNumberGap, current.LastNumber))
		return err
	})
}

func (tx *Tx) empty(replace bool) error {
	switch err := tx.scan(anyObject, nil, new(string)); {
	case err == nil && !replace:
		return ErrNotEmpty
	case err != nil && !errors.Is(err, ErrNotFound):
		return err
	}
	for _, table := range backupTables {
		if _, err := tx.exec(table.clear); err != nil {
			return err
		}
	}
	_, err := tx.exec(trimChanges, tx.sequence)
	return err
}

func (tx *Tx) readRows(decoder *json.Decoder) error {
	for {
		var row backupRow
		err := decoder.Decode(&row)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return fmt.Errorf("the backup is damaged or cut short: %w", err)
		}
		if err := tx.storeRow(row); err != nil {
			return err
		}
	}
}

func (tx *Tx) storeRow(row backupRow) error {
	for _, table := range backupTables {
		if table.name != row.Table || table.texts != len(row.Texts) || table.hasValue != (len(row.Value) == len(Value{})) {
			continue
		}
		var columns []any
		for _, text := range row.Texts {
			columns = append(columns, text)
		}
		if table.hasValue {
			columns = append(columns, row.Value)
		}
		_, err := tx.exec(table.store, columns...)
		return err
	}
	return fmt.Errorf("the backup is damaged: it has a malformed row of %q", row.Table)
}
