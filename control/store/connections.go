package store

import (
	"context"
	"database/sql"
	"fmt"
)

// statement names SQL that every connection keeps prepared.
type statement int

var statementTexts []string

func declare(text string) statement {
	statementTexts = append(statementTexts, text)
	return statement(len(statementTexts) - 1)
}

type connections struct {
	db       *sql.DB
	prepared []*sql.Stmt
}

func newConnections(db *sql.DB, limit int) *connections {
	db.SetMaxOpenConns(limit)
	db.SetMaxIdleConns(limit)
	return &connections{db: db}
}

func (c *connections) prepare(ctx context.Context) error {
	for _, text := range statementTexts {
		prepared, err := c.db.PrepareContext(ctx, text)
		if err != nil {
			return fmt.Errorf("prepare %q: %w", text, err)
		}
		c.prepared = append(c.prepared, prepared)
	}
	return nil
}

func (c *connections) close() error {
	if c == nil {
		return nil
	}
	return c.db.Close()
}
