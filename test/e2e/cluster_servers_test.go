//go:build root && long

package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/nats-io/nats.go"

	"neutrino/control/rpc"
	"neutrino/test/lab"
)

func TestTwoServers(t *testing.T) {
	t.Parallel()
	l := newLab(t, lab.Options{Servers: 2, Hosts: 2})
	cloud := l.Cloud(t)
	network := cloud.Network("net", "10.0.0.0/16")
	open := lab.Groups(cloud.OpenGroup())
	client, web := cloud.Workload("client", "h1", network, open), cloud.Workload("web", "h2", network, open)
	web.Serve(t, 80)
	l.CatchUp(t)

	t.Run("the tools find the database", func(t *testing.T) {
		for _, server := range l.Servers() {
			if hosts := server.Run(t, "neutrino", "hosts"); !strings.Contains(hosts, "\nh1 ") || !strings.Contains(hosts, "\nh2 ") {
				t.Errorf("in %s, neutrino hosts prints:\n%s", server.Name, hosts)
			}
		}
	})

	t.Run("a host speaks only as itself, and by TLS, on every NATS node", func(t *testing.T) {
		for _, node := range l.NATS() {
			checkOnlyTLS(t, l.Node("h1"), l.Node("server2"), node)
			checkHostLimits(t, l, node)
		}
	})

	t.Run("a killed server and NATS node lose no acknowledged write", func(t *testing.T) {
		traffic := startStream(t, client.Node, lab.TCP(web.V4(), 80))
		writers := startPortWriters(t, l, network)
		writers.await(t, portWriterCount)
		node := natsNodeOf(t, l, "h1")
		lab.Must(t, errors.Join(l.Kill("server"), l.Kill(node)))
		writers.await(t, 2*portWriterCount)
		acknowledged := writers.finish(t)
		traffic.flows(t, "without a server and a NATS node")

		stored := storedPorts(t, l.Node("server2"), network)
		for address, id := range acknowledged {
			if stored[address] != id {
				t.Errorf("port %s was acknowledged with %s, which the database gives to %q", id, address, stored[address])
			}
		}
		awaitAddresses(t, l, stored)

		// Those that come back carry on alone.
		lab.Must(t, l.Start(t.Context(), node))
		lab.Must(t, l.Start(t.Context(), "server"))
		lab.Must(t, l.Stop("server2"))
		cloud.In(t).AsAdmin().Port(network, lab.Fields{"binding:host_id": "h2"})
		awaitAddresses(t, l, storedPorts(t, l.Server(), network))
		traffic.flows(t, "at the end")
	})

	t.Run("a server outlasts a crash of PostgreSQL", func(t *testing.T) {
		before := storedPorts(t, l.Server(), network)
		lab.Must(t, l.Kill("postgres"))
		err := cloud.Request(t.Context(), http.MethodGet, "networks", nil, nil)
		if !gophercloud.ResponseCodeIs(err, http.StatusServiceUnavailable) {
			t.Errorf("without its database the server answers %v", err)
		}
		lab.Must(t, exactly(int(l.Server().Metrics(t).Sum("neutrino_server_database_up")), 0))
		lab.Must(t, l.Start(t.Context(), "postgres"))
		lab.Eventually(t, "a write", func() error {
			return cloud.Request(t.Context(), http.MethodPut, "networks/"+network.ID, lab.Fields{"network": lab.Fields{"name": "back"}}, nil)
		})
		lab.Eventually(t, "a read", func() error { return cloud.Request(t.Context(), http.MethodGet, "networks", nil, nil) })
		lab.Must(t, exactly(len(storedPorts(t, l.Server(), network)), len(before)))
	})
}

// checkHostLimits uses h1's own credential on one node.
func checkHostLimits(t *testing.T, l *lab.Lab, node *lab.Node) {
	t.Helper()
	credential, err := l.Node("h1").Credential()
	lab.Must(t, err)
	credential.BusURLs = []string{"tls://" + netip.AddrPortFrom(node.UnderlayAddr(), 4222).String()}
	conn, err := rpc.Dial(credential, nil, l.Node("h1").NATSOption(), nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}))
	lab.Must(t, err)
	defer conn.Close()
	callAs := func(host string, wait time.Duration) error {
		ctx, cancel := context.WithTimeout(t.Context(), wait)
		defer cancel()
		_, err := rpc.GetRouterIDs.Do(ctx, rpc.NewClient(conn, host), rpc.None{})
		return err
	}
	lab.Eventually(t, "h1's own call through "+node.Name, func() error { return callAs("h1", lab.Patience()) })
	answered := callAs("h2", time.Millisecond) == nil
	lab.Must(t, conn.Flush())
	if refusal := conn.LastError(); answered || !errors.Is(refusal, nats.ErrPermissionViolation) || !strings.Contains(refusal.Error(), ".h2.get_router_ids") {
		t.Errorf("%s let h1 call as h2: answered %t, %v", node.Name, answered, refusal)
	}
}

// natsNodeOf returns the node that a host's agent is connected to.
func natsNodeOf(t *testing.T, l *lab.Lab, host string) string {
	t.Helper()
	for _, node := range l.NATS() {
		page, err := node.NATSMonitor(t.Context(), "/connz")
		lab.Must(t, err)
		var listed struct{ Connections []struct{ Name string } }
		lab.Must(t, json.Unmarshal(page, &listed))
		if slices.Contains(listed.Connections, struct{ Name string }{host}) {
			return node.Name
		}
	}
	t.Fatalf("%s is connected to no NATS node", host)
	return ""
}

const portWriterCount = 64

// portWriters create ports without a pause, half of them through each server. Those whose
// server stops answering go on through the other, as they would behind a load balancer.
type portWriters struct {
	stop    chan struct{}
	running sync.WaitGroup

	mu           sync.Mutex
	acknowledged map[netip.Addr]string
	cutOff       int
}

func startPortWriters(t *testing.T, l *lab.Lab, network *lab.Network) *portWriters {
	w := &portWriters{stop: make(chan struct{}), acknowledged: map[netip.Addr]string{}}
	var clients []*lab.Client
	for _, server := range l.Servers() {
		client, err := server.AdminClient(t.Context())
		lab.Must(t, err)
		clients = append(clients, client)
	}
	t.Cleanup(w.running.Wait)
	body := lab.Fields{"port": lab.Fields{"network_id": network.ID, "binding:host_id": "h2"}}
	for i := range portWriterCount {
		w.running.Go(func() {
			for through := i % 2; t.Context().Err() == nil; {
				select {
				case <-w.stop:
					return
				default:
				}
				var answer struct{ Port lab.Port }
				err := clients[through].Request(t.Context(), http.MethodPost, "ports", body, &answer)
				if _, refused := errors.AsType[gophercloud.ErrUnexpectedResponseCode](err); refused || err != nil && through == 1 {
					t.Errorf("create a port: %v", err)
					return
				}
				w.mu.Lock()
				if err != nil {
					through = 1
					w.cutOff++
				} else if other, taken := w.acknowledged[answer.Port.V4()]; taken {
					t.Errorf("%s was given to both %s and %s", answer.Port.V4(), other, answer.Port.ID)
				} else {
					w.acknowledged[answer.Port.V4()] = answer.Port.ID
				}
				w.mu.Unlock()
			}
		})
	}
	return w
}

// await returns once so many more ports have been acknowledged.
func (w *portWriters) await(t *testing.T, more int) {
	t.Helper()
	count := func() int {
		w.mu.Lock()
		defer w.mu.Unlock()
		return len(w.acknowledged)
	}
	for want := count() + more; count() < want; {
		next := count() + 1
		lab.Eventually(t, "another port", func() error { return atLeast(count(), next) })
	}
}

func (w *portWriters) finish(t *testing.T) map[netip.Addr]string {
	close(w.stop)
	w.running.Wait()
	if w.cutOff != portWriterCount/2 {
		t.Errorf("the kill cut off %d clients, not half of them", w.cutOff)
	}
	return w.acknowledged
}
