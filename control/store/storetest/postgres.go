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
	command := func(name string, arguments ...string) *exec.Cmd {
		c := exec.Command(filepath.Join(filepath.Dir(installed[len(installed)-1]), name), arguments...)
		c.Dir, c.SysProcAttr = folder, &syscall.SysProcAttr{Credential: credential, Pdeathsig: syscall.SIGQUIT}
		return c
	}
	initialise := command("initdb", "--pgdata=data", "--username=neutrino", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync")
	if output, err := initialise.CombinedOutput(); err != nil {
		t.Fatalf("initdb: %v\n%s", err, output)
	}
	var log bytes.Buffer
	server := command("postgres", "-D", "data", "-k", folder, "-c", "listen_addresses=", "-c", "fsync=off")
	server.Stderr = &log
	if err := server.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = server.Process.Signal(syscall.SIGINT)
		if err := server.Wait(); err != nil {
			t.Errorf("postgres: %v\n%s", err, &log)
		}
	})
	p := &Postgres{folder: folder}
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(20 * time.Millisecond) {
		err := p.run(t.Context(), "SELECT 1")
		if err == nil {
			return p
		}
		if time.Now().After(deadline) {
			t.Fatalf("PostgreSQL did not start: %v", err)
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
	if err := p.run(t.Context(), "CREATE DATABASE "+name); err != nil {
		t.Fatal(err)
	}
	return p.url(name)
}

func (p *Postgres) url(database string) string {
	return "postgres://neutrino@/" + database + "?host=" + url.QueryEscape(p.folder)
}

func (p *Postgres) run(ctx context.Context, statement string) error {
	connection, err := pgx.Connect(ctx, p.url("postgres"))
	if err != nil {
		return err
	}
	defer func() { _ = connection.Close(ctx) }()
	_, err = connection.Exec(ctx, statement)
	return err
}
