package lab

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

// A lab with several servers also has PostgreSQL and a NATS cluster. Each of these
// programs has a node of its own on the underlay, which names its unit too.
const (
	maxServers   = 4
	natsNodes    = 3
	postgresNode = "postgres"
	// natsPackage is the makers' own nats-server. Debian 12's has no authorization callout.
	natsPackage = "github.com/nats-io/nats-server/v2"
	// natsMonitor is on the loopback of each NATS node.
	natsMonitor = "127.0.0.1:8222"
)

func (o *Options) clustered() bool { return o.Servers > 1 }

// Servers returns server, server2 and so on.
func (l *Lab) Servers() []*Node {
	servers := []*Node{l.Server()}
	for number := 2; number <= l.Options.Servers; number++ {
		servers = append(servers, l.Node(fmt.Sprint("server", number)))
	}
	return servers
}

// NATS returns nats1, nats2 and nats3, or nothing in a lab with one server.
func (l *Lab) NATS() (nodes []*Node) {
	for number := 1; l.Options.clustered() && number <= natsNodes; number++ {
		nodes = append(nodes, l.Node(fmt.Sprint("nats", number)))
	}
	return nodes
}

// controlNodes are in the order of their seats on the underlay.
func (l *Lab) controlNodes() []*Node {
	if !l.Options.clustered() {
		return l.Servers()
	}
	return slices.Concat(l.Servers(), l.NATS(), []*Node{l.Node(postgresNode)})
}

func (n *Node) indexIn(nodes []*Node) int {
	return slices.IndexFunc(nodes, func(other *Node) bool { return other.Name == n.Name })
}

func (n *Node) isServer() bool { return n.indexIn(n.lab.Servers()) >= 0 }

// UnderlayAddr is the IPv4 address of a host, a server, a NATS node or PostgreSQL.
func (n *Node) UnderlayAddr() netip.Addr { return underlayPrefixes(n.underlaySeat())[0].Addr() }

func (n *Node) endpoint(port uint16) string {
	return netip.AddrPortFrom(n.UnderlayAddr(), port).String()
}

func (l *Lab) databaseURL() string {
	return "postgres://neutrino@" + l.Node(postgresNode).endpoint(5432) + "/postgres"
}

// serverEnvironment leads the server, and the tools that act on its database, to that database.
func (n *Node) serverEnvironment() []string {
	if !n.isServer() || n.lab.Options.Bare {
		return nil
	}
	env := []string{"NEUTRINO_STATE_DIR=" + n.Path("state")}
	if n.lab.Options.clustered() {
		env = append(env, "NEUTRINO_DATABASE="+n.lab.databaseURL())
	}
	return env
}

func (n *Node) busFlag() string {
	if !n.lab.Options.clustered() {
		return "--bus-listen=" + n.endpoint(4222)
	}
	var urls []string
	for _, node := range n.lab.NATS() {
		urls = append(urls, "tls://"+node.endpoint(4222))
	}
	return "--nats=" + strings.Join(urls, ",")
}

// startControlPlane starts each tier once the one that it needs is ready.
func (l *Lab) startControlPlane(ctx context.Context) error {
	tiers := [][]*Node{l.Servers()}
	if l.Options.clustered() {
		tiers = [][]*Node{{l.Node(postgresNode)}, l.NATS(), l.Servers()}
	}
	for _, tier := range tiers {
		group, ctx := errgroup.WithContext(ctx)
		for _, node := range tier {
			group.Go(func() error { return l.Start(ctx, node.Name) })
		}
		if err := group.Wait(); err != nil {
			return err
		}
	}
	return nil
}

func (l *Lab) natsDaemon(node *Node) daemon {
	config := node.Path("nats", "nats.conf")
	argv := func(ctx context.Context) ([]string, error) {
		program, err := l.lookPath(l.Options.NATSBinary)
		if err != nil {
			return nil, fmt.Errorf("find the NATS server (run `make build`): %w", err)
		}
		if _, missing := os.Stat(config); missing != nil {
			write := []string{l.Options.Binary, "nats-config", filepath.Dir(config),
				"--node-listen", node.endpoint(4222), "--cluster-listen", node.endpoint(6222)}
			for _, peer := range l.NATS() {
				write = append(write, "--route", peer.endpoint(6222))
			}
			_, err = l.Server().Command(ctx, write...).Output()
			if err == nil {
				err = appendLine(config, fmt.Sprintf("http: %q", natsMonitor))
			}
		}
		return []string{program, "-c", config}, err
	}
	ready := func(ctx context.Context) error {
		_, err := node.NATSMonitor(ctx, "/healthz")
		return err
	}
	return daemon{node: node, name: node.Name, argv: argv, ready: ready}
}

// NATSMonitor reads a page of a NATS node's monitoring, such as "/connz".
func (n *Node) NATSMonitor(ctx context.Context, path string) ([]byte, error) {
	return request(ctx, n.HTTP(), http.MethodGet, "http://"+natsMonitor+path)
}

func appendLine(path, line string) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	return os.WriteFile(path, append(text, line+"\n"...), 0o600)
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
