package ovs

import (
	"context"
	"fmt"
	"path/filepath"
	"time"

	"github.com/go-logr/logr"
	"github.com/ovn-org/libovsdb/cache"
	"github.com/ovn-org/libovsdb/client"
	dbmodel "github.com/ovn-org/libovsdb/model"
	"github.com/ovn-org/libovsdb/ovsdb"
)

// Database is one connection to ovsdb-server, with a live copy of its bridges. It never
// reconnects: a new connection is the only sure way to a true copy.
type Database struct {
	client  client.Client
	cache   *cache.TableCache
	timeout time.Duration
}

// Dial connects to the ovsdb-server of a Config.RunDir. The caller must Close it.
func Dial(ctx context.Context, runDir string) (*Database, error) {
	return dial(ctx, Config{RunDir: runDir}.withDefaults(), func() {})
}

func dial(ctx context.Context, config Config, changed func()) (*Database, error) {
	schema, err := databaseModel()
	if err != nil {
		return nil, err
	}
	socket, quiet := filepath.Join(config.RunDir, "db.sock"), logr.Discard()
	connection, err := client.NewOVSDBClient(schema, client.WithEndpoint("unix:"+socket), client.WithLogger(&quiet))
	if err != nil {
		return nil, fmt.Errorf("ovsdb-server at %s: %w", socket, err)
	}
	db := &Database{client: connection, timeout: config.Timeout}
	if err := db.bounded(ctx, func(ctx context.Context) error { return db.connect(ctx, changed) }); err != nil {
		db.Close()
		return nil, fmt.Errorf("cannot reach ovsdb-server at %s (start Open vSwitch, or set OVS_RUNDIR): %w", socket, err)
	}
	return db, nil
}

func (d *Database) connect(ctx context.Context, changed func()) error {
	if err := d.client.Connect(ctx); err != nil {
		return err
	}
	if d.cache = d.client.Cache(); d.cache == nil {
		return client.ErrNotConnected
	}
	d.cache.AddEventHandler(&cache.EventHandlerFuncs{
		AddFunc:    func(string, dbmodel.Model) { changed() },
		UpdateFunc: func(string, dbmodel.Model, dbmodel.Model) { changed() },
		DeleteFunc: func(string, dbmodel.Model) { changed() },
	})
	_, err := d.client.Monitor(ctx, d.client.NewMonitor(monitoredColumns()...))
	return err
}

// Close ends the connection. It does not wait, since a request may be stuck on a paused server.
func (d *Database) Close() { go d.client.Close() }

// bounded runs a request under the timeout, which libovsdb ignores while it is writing.
func (d *Database) bounded(ctx context.Context, request func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, d.timeout)
	defer cancel()
	result := make(chan error, 1)
	go func() { result <- request(ctx) }()
	select {
	case err := <-result:
		if err == nil || ctx.Err() == nil {
			return err
		}
	case <-ctx.Done():
	}
	return fmt.Errorf("no answer: %w", ctx.Err())
}

// commit runs one transaction. The copy holds its effects by the time that it returns,
// because the server sends a client its updates before the reply.
func (d *Database) commit(ctx context.Context, operations []ovsdb.Operation) error {
	if len(operations) == 0 {
		return nil
	}
	err := d.bounded(ctx, func(ctx context.Context) error {
		results, err := d.client.Transact(ctx, operations...)
		if err != nil {
			return err
		}
		failures, err := ovsdb.CheckOperationResults(results, operations)
		for _, failure := range failures {
			err = fmt.Errorf("%w: %w", err, failure)
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("write to ovsdb-server: %w", err)
	}
	return nil
}

// commitAndWait also waits until ovs-vswitchd has acted, so that new ports have numbers.
func (d *Database) commitAndWait(ctx context.Context, operations []ovsdb.Operation) error {
	if len(operations) == 0 {
		return nil
	}
	nextConfig := mutateRow("Open_vSwitch", d.root().UUID, "next_cfg", ovsdb.MutateOperationAdd, 1)
	if err := d.commit(ctx, append(operations, nextConfig)); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, d.timeout)
	defer cancel()
	const pollInterval = 2 * time.Millisecond
	for wanted := d.root().NextCfg; d.root().CurCfg < wanted; {
		select {
		case <-ctx.Done():
			return fmt.Errorf("ovs-vswitchd has not taken up a change (is it running?): %w", ctx.Err())
		case <-time.After(pollInterval):
		}
	}
	return nil
}

func (d *Database) root() *rootRow {
	for _, row := range rowsOf[rootRow](d, "Open_vSwitch") {
		return row
	}
	return &rootRow{}
}

// rowsOf returns a table by UUID. The cache replaces rows and never alters one, so
// they can be shared as long as nobody else does either.
func rowsOf[Row any](d *Database, table string) map[string]*Row {
	rows := map[string]*Row{}
	for uuid, row := range d.cache.Table(table).RowsShallow() {
		rows[uuid] = row.(*Row)
	}
	return rows
}
