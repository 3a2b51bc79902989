package lab

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sync/errgroup"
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

// controlNodes are in the order of their addresses on the underlay.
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
