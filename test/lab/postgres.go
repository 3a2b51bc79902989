package lab

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

func (l *Lab) databaseURL() string {
	return "postgres://neutrino@" + l.Node(postgresNode).endpoint(5432) + "/postgres"
}

func (l *Lab) postgresDaemon() daemon {
	node := l.Node(postgresNode)
	data := node.Path("data")
	// When the first process of a PID namespace is killed, the others and their shared memory go with it.
	attributes := &unix.SysProcAttr{Setsid: true, Cloneflags: unix.CLONE_NEWPID | unix.CLONE_NEWIPC}
	argv := func(ctx context.Context) ([]string, error) {
		program, err := postgresProgram("postgres")
		if err == nil {
			attributes.Credential, err = postgresAccount()
		}
		if _, missing := os.Stat(data); err == nil && missing != nil {
			err = createPostgres(ctx, node, attributes)
		}
		return []string{program, "-D", data, "-c", "listen_addresses=" + node.UnderlayAddr().String(),
			"-c", "unix_socket_directories=", "-c", "dynamic_shared_memory_type=mmap"}, err
	}
	ready := func(ctx context.Context) error {
		program, err := postgresProgram("pg_isready")
		if err == nil {
			_, err = l.Server().Command(ctx, program, "--dbname", l.databaseURL()).Output()
		}
		return err
	}
	// On SIGTERM it would wait for its clients to leave.
	return daemon{node: node, name: node.Name, argv: argv, ready: ready, attributes: attributes, stopSignal: unix.SIGINT}
}

func postgresProgram(name string) (string, error) {
	installed, _ := filepath.Glob("/usr/lib/postgresql/*/bin/postgres") // The pattern is well formed.
	if len(installed) == 0 {
		return "", errors.New("several servers need PostgreSQL: install the package postgresql")
	}
	return filepath.Join(filepath.Dir(installed[len(installed)-1]), name), nil
}

// postgresAccount is who runs PostgreSQL, which refuses root.
func postgresAccount() (*syscall.Credential, error) {
	account, err := user.Lookup("postgres")
	if err != nil {
		return nil, fmt.Errorf("find PostgreSQL's account (install the package postgresql): %w", err)
	}
	uid, uidErr := strconv.ParseUint(account.Uid, 10, 32)
	gid, gidErr := strconv.ParseUint(account.Gid, 10, 32)
	return &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}, errors.Join(uidErr, gidErr)
}

func createPostgres(ctx context.Context, node *Node, as *unix.SysProcAttr) error {
	program, err := postgresProgram("initdb")
	// The account can pass through to its own folder. All else in the lab stays root's.
	err = errors.Join(err, os.Chmod(node.lab.Path(), 0o711), os.Chmod(node.lab.Path("nodes"), 0o711),
		os.Chown(node.Path(), int(as.Credential.Uid), int(as.Credential.Gid)))
	if err != nil {
		return err
	}
	create := node.Command(ctx, program, "--pgdata=data", "--username=neutrino", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync")
	create.Cmd.Dir, create.Cmd.SysProcAttr = node.Path(), &unix.SysProcAttr{Credential: as.Credential, Cloneflags: unix.CLONE_NEWIPC}
	if _, err := create.Output(); err != nil {
		return err
	}
	var access []string
	for _, server := range node.lab.Servers() {
		access = append(access, fmt.Sprintf("host all neutrino %s/32 trust", server.UnderlayAddr()))
	}
	return appendLine(node.Path("data", "pg_hba.conf"), strings.Join(access, "\n"))
}
