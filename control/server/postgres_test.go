package server

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"neutrino/control/rpc"
	"neutrino/control/store"
	"neutrino/control/store/storetest"
)

func (c *cloud) awaitReadiness(words string) {
	c.Helper()
	c.eventually("/readyz says "+words, func() bool {
		answer := httptest.NewRecorder()
		c.Handler.ServeHTTP(answer, httptest.NewRequestWithContext(c.Context(), http.MethodGet, "/readyz", nil))
		return strings.Contains(answer.Body.String(), words) && (answer.Code == http.StatusOK) == (words == "ok\n")
	})
}

func TestAFailoverToALaggingReplica(t *testing.T) {
	t.Parallel()
	postgres := storetest.StartPostgres(t)
	c := routed(t, Config{Database: postgres.NewDatabase(t)})
	client, _ := c.connect("h1")
	c.eventually("the host is answered", func() bool { return answered(client) })
	postgres.CopyTo(t, "replica")
	c.make("lost", "ports", `'network_id':'$net'`)
	lost, before := c.port("lost"), c.Origin()

	postgres.Stop()
	c.awaitReadiness("the database does not answer")
	_, err := rpc.UpdateDeviceUp.Do(t.Context(), client, c.named("lost"))
	if _, refused := errors.AsType[*rpc.RefusedError](err); refused || !errors.Is(err, rpc.ErrNoDatabase) {
		t.Errorf("during the outage, a report fails with %v", err)
	}
	c.expect(503, "GET networks", "")

	postgres.Start(t, "replica")
	c.awaitReadiness("ok\n")
	c.eventually("the host is answered", func() bool { return answered(client) })
	if _, after, err := client.Request(t.Context(), rpc.TopicL3, rpc.GetRouterIDs.Verb, []byte("{}")); err != nil || after.Epoch <= before.Epoch {
		t.Errorf("the origin went from %v to %v (%v), so the host does not sync in full", before, after, err)
	}
	c.expect(404, "GET ports/$lost", "")
	c.make("later", "ports", `'network_id':'$net'`)
	if number := c.port("later").Number; number <= lost.Number {
		t.Errorf("a new port has the number %d, and hosts may still hold one with %d", number, lost.Number)
	}
}

func TestAServerThatVanishesInAWriteIsNotWaitedFor(t *testing.T) {
	t.Parallel()
	location := storetest.StartPostgres(t).NewDatabase(t)
	c, vanishing := newCloud(t, Config{Database: location}), must(store.Open(t.Context(), location))
	defer vanishing.Close()
	vanishing.Deadlines = store.Deadlines{}
	holding, gone := make(chan struct{}), make(chan struct{})
	defer close(gone)
	go func() {
		_ = vanishing.Write(t.Context(), func(*store.Tx) error {
			close(holding)
			<-gone
			return nil
		})
	}()
	<-holding
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
	defer cancel()
	c.check(c.Core.Store.Write(ctx, func(*store.Tx) error { return nil }))
}

func TestAServerIsNotReadyWhileItCannotWrite(t *testing.T) {
	t.Parallel()
	location := storetest.StartPostgres(t).NewDatabase(t)
	c, other := newCloud(t, Config{Database: location}), must(pgx.Connect(t.Context(), location))
	defer other.Close(t.Context())
	for _, hindrance := range [][2]string{
		{"BEGIN; SELECT FROM clock FOR UPDATE", "ROLLBACK"},
		{"ALTER SYSTEM SET default_transaction_read_only = on", "ALTER SYSTEM RESET ALL"},
	} {
		for i, words := range []string{"takes no writes", "ok\n"} {
			must(other.Exec(t.Context(), hindrance[i]))
			must(other.Exec(t.Context(), "SELECT pg_reload_conf()"))
			c.awaitReadiness(words)
		}
	}
}

func TestPgBouncer(t *testing.T) {
	t.Parallel()
	c := routed(t, Config{Database: storetest.StartPostgres(t).Pooled(t, "session")})
	c.expect(200, "GET networks/$net", "")
	c.awaitReadiness("ok\n")
	_, err := store.OpenToServe(t.Context(), storetest.StartPostgres(t).Pooled(t, "transaction"))
	c.fails(err, "set pool_mode = session")
}

func TestOnlyAnAdminAsksHosts(t *testing.T) {
	t.Parallel()
	c := newCloud(t, Config{})
	for token, want := range map[string]int{"": 401, c.tenant("alice", "blue", "member"): 403, c.token: 404} {
		request := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/network/v2.0/"+rpc.QuestionsPath, strings.NewReader(`{"verb":"status","hosts":["*.>"]}`))
		request.Header.Set("X-Auth-Token", token)
		answer := httptest.NewRecorder()
		if c.Handler.ServeHTTP(answer, request); answer.Code != want {
			t.Errorf("the answer is %d %s, want %d", answer.Code, answer.Body, want)
		}
	}
}
