// Package storetest gives tests a real PostgreSQL server of their own.
package storetest

import (
	"bytes"
	"context"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
)

// Postgres is a server that listens only on a Unix socket in a private folder.
type Postgres struct {
	folder    string
	databases atomic.Int32
	// command prepares one of its programs, and Stop ends the server.
	command  func(path string, arguments ...string) *exec.Cmd
	programs string
	Stop     func()
}

// StartPostgres runs Debian's PostgreSQL until the test ends.
func StartPostgres(t testing.TB) *Postgres {
	t.Helper()
	installed, _ := filepath.Glob("/usr/lib/postgresql/*/bin/postgres")
	if len(installed) == 0 {
		t.Fatal("PostgreSQL is not installed: run apt-get install postgresql")
	}
	// Not t.TempDir: a socket's path must be short, and another user must reach it.
	folder, err := os.MkdirTemp("", "neutrino-pg")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(folder) })
	credential := unprivileged(t, folder)
	p := &Postgres{folder: folder, programs: filepath.Dir(installed[len(installed)-1])}
	p.command = func(path string, arguments ...string) *exec.Cmd {
		c := exec.Command(path, arguments...)
		c.Dir, c.SysProcAttr = folder, &syscall.SysProcAttr{Credential: credential, Pdeathsig: syscall.SIGQUIT}
		return c
	}
	p.runProgram(t, "initdb", "--pgdata=data", "--username=neutrino", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync")
	p.Start(t, "data")
	return p
}

func (p *Postgres) runProgram(t testing.TB, name string, arguments ...string) {
	t.Helper()
	if output, err := p.command(filepath.Join(p.programs, name), arguments...).CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", name, err, output)
	}
}

// Start serves a folder of data: "data", or one of CopyTo's.
func (p *Postgres) Start(t testing.TB, data string) {
	t.Helper()
	p.Stop = p.serve(t, p.url("postgres"), filepath.Join(p.programs, "postgres"), "-D", data, "-k", p.folder, "-c", "listen_addresses=", "-c", "fsync=off")
}

// CopyTo makes what a replica would have that stopped following now.
func (p *Postgres) CopyTo(t testing.TB, data string) {
	t.Helper()
	p.runProgram(t, "pg_basebackup", "--pgdata", data, "--host", p.folder, "--username=neutrino", "--checkpoint=fast", "--no-sync")
}

// Pooled runs PgBouncer in a pool_mode until the test ends, and returns the URL that leads through it to a new database.
func (p *Postgres) Pooled(t testing.TB, mode string) string {
	t.Helper()
	const port = "6432"
	location := p.NewDatabase(t) + "&port=" + port
	for name, text := range map[string]string{"users.txt": `"neutrino" ""`, "pgbouncer.ini": fmt.Sprintf(
		"[databases]\n* = host=%[1]s\n[pgbouncer]\nunix_socket_dir = %[1]s\nlisten_port = %s\nauth_type = trust\nauth_file = users.txt\npool_mode = %s\ndefault_pool_size = 30\n",
		p.folder, port, mode)} {
		if err := os.WriteFile(filepath.Join(p.folder, name), []byte(text), 0o644); err != nil { //nolint:gosec // Another user runs it.
			t.Fatal(err)
		}
	}
	p.serve(t, location, "/usr/sbin/pgbouncer", "pgbouncer.ini")
	return location
}

// serve runs a program until stop is called or the test ends, and waits until it answers at the URL.
func (p *Postgres) serve(t testing.TB, location, path string, arguments ...string) (stop func()) {
	t.Helper()
	var log bytes.Buffer
	server := p.command(path, arguments...)
	server.Stderr = &log
	if err := server.Start(); err != nil {
		t.Fatalf("%v: run apt-get install postgresql pgbouncer", err)
	}
	stop = sync.OnceFunc(func() {
		_ = server.Process.Signal(syscall.SIGINT)
		if err := server.Wait(); err != nil {
			t.Errorf("%s: %v\n%s", path, err, &log)
		}
	})
	t.Cleanup(stop)
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(20 * time.Millisecond) {
		err := Run(t.Context(), location, "SELECT 1")
		if err == nil {
			return stop
		}
		if time.Now().After(deadline) {
			t.Fatalf("%s did not start: %v", path, err)
		}
	}
}

// unprivileged hands the folder to the postgres user if we are root, whom the server refuses.
func unprivileged(t testing.TB, folder string) *syscall.Credential {
	if os.Geteuid() != 0 {
		return nil
	}
	account, err := user.Lookup("postgres")
	if err != nil {
		t.Fatal(err)
	}
	uid, _ := strconv.Atoi(account.Uid)
	gid, _ := strconv.Atoi(account.Gid)
	if err := os.Chown(folder, uid, gid); err != nil {
		t.Fatal(err)
	}
	return &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
}

// NewDatabase creates an empty database and returns its URL.
func (p *Postgres) NewDatabase(t testing.TB) string {
	t.Helper()
	name := fmt.Sprintf("test%d", p.databases.Add(1))
	if err := Run(t.Context(), p.url("postgres"), "CREATE DATABASE "+name); err != nil {
		t.Fatal(err)
	}
	return p.url(name)
}

func (p *Postgres) url(database string) string {
	return "postgres://neutrino@/" + database + "?host=" + url.QueryEscape(p.folder)
}

// Run executes a statement on a connection of its own.
func Run(ctx context.Context, location, statement string) error {
	connection, err := pgx.Connect(ctx, location)
	if err != nil {
		return err
	}
	defer func() { _ = connection.Close(ctx) }()
	_, err = connection.Exec(ctx, statement)
	return err
}
