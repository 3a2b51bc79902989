package server

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"neutrino/control/calls"
	"neutrino/control/core"
	"neutrino/control/engine"
	"neutrino/control/model"
	"neutrino/control/rpc"
	"neutrino/control/store"
)

func (c *cloud) hasMetric(sample string) bool {
	return strings.Contains(c.expect(200, "GET /metrics", "").text, "\nneutrino_server_"+sample+"\n")
}

// hold keeps a transaction open until release is called.
func (c *cloud) hold(begin func(context.Context, func(*store.Tx) error) error) (release func()) {
	held, released, ended := make(chan struct{}), make(chan struct{}), make(chan error)
	go func() {
		ended <- begin(context.Background(), func(*store.Tx) error {
			close(held)
			<-released
			return nil
		})
	}()
	<-held
	release = sync.OnceFunc(func() {
		close(released)
		c.check(<-ended)
	})
	c.Cleanup(release)
	return release
}

func TestADatabaseOutageMovesNothing(t *testing.T) {
	c := routed(t, Config{})
	hosts := []host{{"h1", "", wan}, {"h2", "", wan}}
	c.register(hosts...)
	c.make("lb", "lbaas/loadbalancers", `'vip_network_id':'$public'`)
	placed := func() string { return fmt.Sprint(c.router("router").GatewayHosts, c.balancer("lb").Hosts) }
	before, sequence := placed(), c.sequence()

	// SQLite has one connection for writes, so this lets nothing reach the database.
	release := c.hold(c.Core.Store.WriteUnclocked)
	scheduled := make(chan error)
	go func() { scheduled <- c.Schedule(t.Context()) }()
	c.elapsed.Add(int64(5 * core.DefaultAgentDownTime))
	c.expect(200, "GET agents?alive=false", "", "agents", "[]")
	release()
	c.check(<-scheduled)

	// The standby is heard first, and the leader only much later.
	c.pass(core.DefaultAgentDownTime-2*c.Core.Config.WatchInterval(), hosts[1])
	c.expect(200, "GET agents?alive=false", "", "agents", "[]")
	c.pass(core.DefaultRescheduleAfter, hosts...)
	c.equal("hosts", placed(), before)
	c.equal("writes", c.sequence()-sequence, "0")
}

func TestAFullCallQueueIsNamedAndDelaysNoHeartbeat(t *testing.T) {
	t.Parallel()
	c := newCloud(t, Config{})
	unblocked := make(chan struct{})
	unblock := sync.OnceFunc(func() { close(unblocked) })
	defer unblock()
	slow := rpc.Call[rpc.None, rpc.None]{Topic: rpc.GetChanges.Topic, Verb: "slow"}
	slow.Handle(c.Mux, func(context.Context, string, rpc.None) (rpc.None, error) {
		<-unblocked
		return rpc.None{}, nil
	})
	client, credential := c.connect("h1")
	conn := must(rpc.Dial(credential, nil))
	defer conn.Close()
	c.eventually("a second connection is up", conn.IsConnected)
	for _, topic := range slices.DeleteFunc(rpc.Topics(), func(topic rpc.Topic) bool { return topic == rpc.ReportState.Topic }) {
		for range calls.QueueLength + 100 {
			c.check(conn.PublishRequest("neutrino.call."+string(topic)+".h1.slow", rpc.InboxOfHost("h1")+".unread", []byte("{}")))
		}
		c.eventually("the queue is full, and says so", func() bool {
			return c.hasMetric(fmt.Sprintf(`calls_queued{topic="%s"} %d`, topic, calls.QueueLength)) &&
				!c.hasMetric(fmt.Sprintf(`calls_dropped_total{topic="%s"} 0`, topic))
		})
	}
	if _, err := rpc.GetRouterIDs.Do(t.Context(), client, rpc.None{}); !errors.Is(err, rpc.ErrBusy) {
		t.Errorf("a fetch got %v", err)
	}
	c.equal("heartbeat", must(rpc.ReportState.Do(t.Context(), client, model.AgentState{AgentType: model.AgentL3})).Status, "new")

	unblock()
	c.eventually("fetches are answered", func() bool { return answered(client) })
	c.eventually("the queue is empty", func() bool { return c.hasMetric(`calls_queued{topic="q-plugin"} 0`) })
}

func TestOnlySilenceLosesACall(t *testing.T) {
	t.Parallel()
	c := newCloud(t, Config{})
	unblocked := make(chan struct{})
	slow := rpc.Call[rpc.None, rpc.None]{Topic: rpc.TopicL2, Verb: "slow"}
	slow.Handle(c.Mux, func(context.Context, string, rpc.None) (rpc.None, error) {
		<-unblocked
		return rpc.None{}, nil
	})
	// This stands for a server that took a call and died.
	const deadTopic = "dead"
	must(c.Bus.Conn().SubscribeSync(rpc.CallsOfTopic(deadTopic)))
	client, _ := c.connect("h1")
	waited := make(chan error)
	go func() {
		_, err := slow.Do(t.Context(), client, rpc.None{})
		waited <- err
	}()
	if _, _, err := client.Request(t.Context(), deadTopic, "any", nil); !errors.Is(err, rpc.ErrCallLost) {
		t.Errorf("a call that nobody served got %v", err)
	}
	select {
	case err := <-waited:
		close(unblocked)
		t.Fatalf("a slow call was given up: %v", err)
	case <-time.After(rpc.ReassureInterval / 2):
	}
	close(unblocked)
	c.check(<-waited)
}

func TestAProjectsFullWriteQueueIsNamedAndClears(t *testing.T) {
	c := newCloud(t, Config{})
	c.make("net", "networks", ``)
	var project string
	c.check(c.Core.Read(t.Context(), engine.System, func(tx *core.Tx) error {
		project = must(core.Networks.All(tx))[0].ProjectID
		return nil
	}))
	release := c.hold(c.Core.Store.Write)
	var waiting sync.WaitGroup
	queue := func(name string) {
		waiting.Go(func() {
			if err := c.Core.Store.Write(store.For(t.Context(), store.Party{Name: name}), func(*store.Tx) error { return nil }); err != nil {
				t.Error(err)
			}
		})
	}
	for range store.MaxQueuedWrites {
		queue("project " + project)
	}
	c.eventually("the queue is full", func() bool { return c.hasMetric(fmt.Sprint("writes_queued ", store.MaxQueuedWrites)) })
	c.expect(503, "POST networks", `{'network':{}}`, "NeutronError.type", "ServerBusy")
	c.equal("counted", c.hasMetric(`writes_refused_total{reason="queue_full"} 1`), "true")
	c.expect(200, "GET routers", "", "routers", "[]")
	queue("another project")
	c.eventually("another can queue", func() bool { return c.hasMetric(fmt.Sprint("writes_queued ", store.MaxQueuedWrites+1)) })
	release()
	waiting.Wait()
	c.make("net", "networks", ``)
	c.equal("drained", c.hasMetric("writes_queued 0"), "true")
}

func TestHeartbeatsAndFetchesWaitForNoWrite(t *testing.T) {
	t.Parallel()
	c := newCloud(t, Config{})
	client, _ := c.connect("h1")
	beat := func(starting bool) error {
		_, err := rpc.ReportState.Do(t.Context(), client, model.AgentState{AgentType: model.AgentL2, StartFlag: starting})
		return err
	}
	c.check(beat(false))
	release := c.hold(c.Core.Store.Write)
	c.elapsed.Add(int64(time.Second)) // so that a start is news

	// On two topics, more calls wait for the writer than there are workers.
	const each = 8
	var waiting sync.WaitGroup
	for range each {
		waiting.Go(func() { _ = beat(true) })
		waiting.Go(func() { _, _ = rpc.UpdateDeviceUp.Do(t.Context(), client, rpc.IDs{}) })
	}
	c.eventually("the calls wait", func() bool { return c.Core.Store.Load().Queued >= 2*each })
	must(rpc.SecurityGroupRulesForDevices.Do(t.Context(), client, rpc.IDs{}))
	for range 2 * core.DefaultAgentDownTime / c.Core.Config.WatchInterval() {
		c.elapsed.Add(int64(c.Core.Config.WatchInterval()))
		c.check(errors.Join(c.Core.NoteListening(t.Context()), beat(false)))
	}
	c.expect(200, "GET agents?alive=false", "", "agents", "[]")
	release()
	waiting.Wait()
}
