package server

import (
	"bytes"
	"fmt"
	"net"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	nats "github.com/nats-io/nats-server/v2/server"

	"neutrino/control/rpc"
	"neutrino/control/store/storetest"
)

// startCluster runs three nats-server nodes from the files that neutrino nats-config writes.
func startCluster(t *testing.T, config Config) (nodes []*nats.Server, urls []string) {
	t.Helper()
	var routes []string
	for range 3 {
		dir := t.TempDir()
		if err := WriteNATSConfig(t.Context(), config, NATSNode{"127.0.0.1:-1", "127.0.0.1:-1", routes}, dir); err != nil {
			t.Fatal(err)
		}
		options := must(nats.ProcessConfigFile(filepath.Join(dir, "nats.conf")))
		options.NoSigs = true
		node := must(nats.NewServer(options))
		node.Start()
		t.Cleanup(node.Shutdown)
		if !node.ReadyForConnections(shutdownGrace) {
			t.Fatal("nats-server did not start")
		}
		nodes, urls = append(nodes, node), append(urls, "nats://"+node.Addr().(*net.TCPAddr).String())
		routes = append(routes, node.ClusterAddr().String())
	}
	return nodes, urls
}

func TestTwoServersOnPostgresAndANATSCluster(t *testing.T) {
	t.Parallel()
	config := Config{Database: storetest.StartPostgres(t).NewDatabase(t)}
	nodes, urls := startCluster(t, config)
	config.NATS = urls
	first, second := routed(t, config), newCloud(t, config)
	second.ids, second.token = first.ids, first.token
	first.eventually("the cluster is whole", func() bool {
		return nodes[0].NumRemotes() == 2 && nodes[1].NumRemotes() == 2 && nodes[2].NumRemotes() == 2
	})
	checkHostLimits(first)

	client, _ := second.connect("h1")
	cursor := first.sequence()
	const clients, each = 64, 3
	var creating sync.WaitGroup
	var acknowledged sync.Map
	for i := range clients {
		creating.Go(func() {
			for n := range each {
				if i == 0 && n == 1 {
					nodes[0].Shutdown()
					_ = first.Close()
				}
				got, err := []*cloud{first, second}[i%2].send(first.token, "POST ports", `{'port':{'network_id':'$net'}}`)
				if err != nil && i%2 == 0 {
					continue
				} else if err != nil || got.status != 201 {
					t.Errorf("creating a port: %d %s %v", got.status, got.text, err)
				} else if _, taken := acknowledged.LoadOrStore(got.get("port.fixed_ips.0.ip_address"), got.get("port.id")); taken {
					t.Errorf("an address was given twice: %s", got.text)
				}
			}
		})
	}
	creating.Wait()

	second.eventually("the host is answered again", func() bool { return answered(client) })
	request := rpc.ChangesRequest{After: cursor, Scopes: []rpc.Scope{rpc.ObjectScope(first.ids["net"])}}
	logged := fmt.Sprint(must(rpc.GetChanges.Do(t.Context(), client, request)).Changes)
	stored := second.expect(200, "GET ports", "").text
	for _, id := range acknowledged.Range {
		if !strings.Contains(stored, id.(string)) || !strings.Contains(logged, id.(string)) {
			t.Errorf("port %s was acknowledged, and is missing from the database or the log", id)
		}
	}
}

func TestARestoredServerKeepsItsHostsAndUsers(t *testing.T) {
	t.Parallel()
	c := routed(t, Config{})
	client, _ := c.connect("h1")
	var backup bytes.Buffer
	c.check(Backup(t.Context(), c.settings, &backup))
	restore := func(replace bool) error {
		return Restore(t.Context(), c.settings, bytes.NewReader(backup.Bytes()), replace)
	}
	c.make("later", "networks", ``)
	c.fails(restore(true), "stop the server")
	before := c.Origin()
	c.check(c.Close())
	c.fails(restore(false), "--replace")

	c.settings.StateDir, c.settings.Database = t.TempDir(), storetest.StartPostgres(t).NewDatabase(t)
	c.check(restore(false))
	c.start()
	c.expect(200, "GET networks/$net", "")
	c.expect(404, "GET networks/$later", "")
	c.eventually("the host is answered", func() bool { return answered(client) })
	_, after, err := client.Request(t.Context(), rpc.TopicL3, rpc.GetRouterIDs.Verb, []byte("{}"))
	if err != nil || after.DatabaseID != before.DatabaseID || after.Epoch <= before.Epoch {
		t.Errorf("the origin went from %v to %v (%v): want the same database in a later epoch", before, after, err)
	}

	c.settings.StateDir = t.TempDir()
	c.fails(restore(true), "a server is using the database")
	c.expect(200, "GET networks/$net", "")
}
