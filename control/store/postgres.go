package store

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"
	"golang.org/x/sys/unix"

	"neutrino/control/rpc"
)

// longestSilence is how long either end of a connection waits for another that may have vanished.
const longestSilence = 5 * time.Second

// serverLock is an advisory lock that each connection of a running server shares.
const serverLock = 0x6e657574

// failoverNumberGap skips the numbers that the writes which a failover has lost may have drawn.
const failoverNumberGap = 1 << 17

var errPooled = errors.New("a pooler such as PgBouncer gives one session to several connections: " +
	"set pool_mode = session for this database, or connect to PostgreSQL itself")

// ErrInUse is why Restore refuses to change a database under a server.
var ErrInUse = errors.New("a server is using the database")

func (s *Store) connectPostgres(ctx context.Context, location string) error {
	config, err := pgx.ParseConfig(location)
	if err != nil {
		return err
	}
	config.ConnectTimeout = cmp.Or(config.ConnectTimeout, longestSilence)
	config.DialFunc = (&net.Dialer{KeepAlive: time.Second, Control: boundSilence}).DialContext
	// A connection to a standby would outlive its promotion, which noticeRestart would then miss.
	if config.ValidateConnect == nil {
		config.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsPrimary
	}
	if err := refuseSharedSessions(ctx, config); err != nil {
		return err
	}
	open := func(limit int, writes bool) *connections {
		return newConnections(stdlib.OpenDB(*config, stdlib.OptionAfterConnect(func(ctx context.Context, conn *pgx.Conn) error {
			return s.setUpSession(ctx, conn, writes)
		})), limit)
	}
	s.writers, s.readers = open(postgresWriteConnections, true), open(readConnections, false)
	return nil
}

func boundSilence(network, _ string, socket syscall.RawConn) (err error) {
	if network == "unix" {
		return nil
	}
	failed := socket.Control(func(fd uintptr) {
		err = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(longestSilence.Milliseconds()))
	})
	return cmp.Or(failed, err)
}

// refuseSharedSessions finds a pooler that would lose our prepared statements, locks and timeouts. In
// a few tries, either two connections meet in one session, or one connection meets two.
func refuseSharedSessions(ctx context.Context, config *pgx.ConnConfig) error {
	owners := map[int]*pgx.Conn{}
	var conns []*pgx.Conn
	for range 2 {
		conn, err := pgx.ConnectConfig(ctx, config)
		if err != nil {
			return err
		}
		defer conn.Close(ctx)
		conns = append(conns, conn)
	}
	for try := range 8 {
		var session int
		conn := conns[try%2]
		if err := conn.QueryRow(ctx, `SELECT pg_backend_pid()`, pgx.QueryExecModeSimpleProtocol).Scan(&session); err != nil {
			return err
		}
		if owners[session] = cmp.Or(owners[session], conn); owners[session] != conn || len(owners) > len(conns) {
			return errPooled
		}
	}
	return nil
}

// setUpSession has PostgreSQL end the session of a server that vanishes, above all one that holds the clock.
func (s *Store) setUpSession(ctx context.Context, conn *pgx.Conn, writes bool) error {
	settings := fmt.Sprintf(`SET tcp_keepalives_idle = 1; SET tcp_keepalives_interval = 1; SET tcp_user_timeout = %d;`, longestSilence.Milliseconds())
	if writes {
		settings += fmt.Sprintf(`SET idle_in_transaction_session_timeout = %d;`, longestSilence.Milliseconds())
	}
	if s.serving {
		settings += fmt.Sprintf(`SELECT pg_advisory_lock_shared(%d);`, serverLock)
	}
	if _, err := conn.Exec(ctx, settings); err != nil || !s.migrated.Load() {
		return err
	}
	return s.noticeRestart(ctx, conn)
}

// noticeRestart treats a PostgreSQL other than the last as a restored backup, since it may lack the latest
// writes: a replica can lag, and a crash or a snapshot can lose some. No connection survives either.
func (s *Store) noticeRestart(ctx context.Context, conn *pgx.Conn) error {
	const started = `extract(epoch FROM pg_postmaster_start_time())::text`
	var origin rpc.Origin
	var same bool
	read := func() error {
		return conn.QueryRow(ctx, `SELECT database_id, epoch, postgres_start = `+started+` FROM clock`).Scan(&origin.DatabaseID, &origin.Epoch, &same)
	}
	err := read()
	if err == nil && !same {
		_, err = conn.Exec(ctx, `UPDATE clock SET postgres_start = `+started+`,
			epoch = CASE postgres_start WHEN '' THEN epoch ELSE greatest(epoch + 1, $1) END,
			last_number = last_number + CASE postgres_start WHEN '' THEN 0 ELSE $2 END
			WHERE postgres_start <> `+started, time.Now().Unix(), failoverNumberGap)
		err = cmp.Or(err, read())
	}
	if err == nil {
		s.origin.Store(&origin)
	}
	return err
}

// noticeFirstStart is for the connection that made the schema.
func (s *Store) noticeFirstStart(ctx context.Context) error {
	s.migrated.Store(true)
	conn, err := s.writers.db.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	return conn.Raw(func(raw any) error { return s.noticeRestart(ctx, raw.(*stdlib.Conn).Conn()) })
}

// excludeServers keeps them out until the transaction ends, which may take as long as it needs.
func excludeServers(ctx context.Context, tx *sql.Tx) error {
	var alone bool
	err := tx.QueryRowContext(ctx, `SELECT pg_try_advisory_xact_lock($1) FROM set_config('idle_in_transaction_session_timeout', '0', true)`, serverLock).Scan(&alone)
	if err == nil && !alone {
		return ErrInUse
	}
	return unavailable(err)
}
