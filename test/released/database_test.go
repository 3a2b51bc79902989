package released

import (
	"bytes"
	"database/sql"
	"errors"
	"log/slog"
	"maps"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"neutrino/control/rpc"
	"neutrino/control/server"
	"neutrino/control/store/storetest"
	"neutrino/test/lab"
)

func TestTheDatabaseIsWhole(t *testing.T) {
	eachRelease(t, func(t *testing.T, r release) {
		r.checkServer(t, server.Config{StateDir: r.stateDir(t, DatabaseFile)})
	})
}

func TestTheBackupIsWholeInSQLite(t *testing.T) {
	eachRelease(t, func(t *testing.T, r release) { r.checkBackup(t, "") })
}

func TestTheBackupIsWholeInPostgres(t *testing.T) {
	eachRelease(t, func(t *testing.T, r release) { r.checkBackup(t, storetest.StartPostgres(t).NewDatabase(t)) })
}

func (r release) checkBackup(t *testing.T, database string) {
	config := server.Config{StateDir: t.TempDir(), Database: database}
	lab.Must(t, server.Restore(t.Context(), config, bytes.NewReader(r.read(t, BackupFile)), false))
	if database != "" { // Restore has migrated the tables, and no dump of PostgreSQL is recorded
		db, err := sql.Open("pgx", database)
		lab.Must(t, err)
		_, err = db.ExecContext(t.Context(), `DELETE FROM goose_db_version WHERE version_id > 1; ALTER TABLE clock DROP COLUMN postgres_start`)
		lab.Must(t, errors.Join(err, db.Close()))
	}
	r.checkServer(t, config)
}

// upgraded is today's server on a release's data.
type upgraded struct {
	Record
	server *server.Server
	admin  API
	// agent calls over the bus, with the credential that the release gave the host.
	agent rpc.Caller
	// fetched is what the release's server had told that host, by kind and id.
	fetched map[string]map[string]any
	// journal is all that it ever told it, with the objects that were then deleted.
	journal []any
}

func (r release) checkServer(t *testing.T, config server.Config) {
	u := &upgraded{Record: decode[Record](t, r.read(t, RecordFile)), fetched: r.snapshotObjects(t), journal: r.snapshotLines(t)}
	config.TunnelType, config.Log = TunnelType, slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn}))
	config.Now = func() time.Time { return u.Time }
	var err error
	u.server, err = server.Start(t.Context(), config)
	lab.Must(t, err)
	defer func() { lab.Must(t, u.server.Close()) }()
	client := &http.Client{Transport: &http.Transport{}}
	defer client.CloseIdleConnections()
	u.admin = API{T: t, Client: client, URL: u.server.URL(), IDs: u.IDs}.LogIn("admin", u.AdminPassword, "admin")

	credential := decode[rpc.Credential](t, r.read(t, CredentialFile))
	if authority, err := os.ReadFile(config.CAPath()); err != nil || string(authority) != credential.CA {
		t.Errorf("the server's CA is not the one that its hosts trust: %v", err)
	}
	credential.BusURLs = u.server.Bus.URLs("localhost")
	bus, err := rpc.Dial(credential, nil)
	lab.Must(t, err)
	defer bus.Close()
	lab.Eventually(t, "the bus to accept the host's credential", func() error { return bus.FlushTimeout(time.Second) })
	u.agent = rpc.NewClient(bus, Host)

	u.checkAnswers(t)
	u.checkFilters(t)
	u.checkFetches(t)
	u.checkLogins(t)
	u.checkRefusals(t)
	u.checkAllocations(t)
	u.checkMigration(t, config)
}

func (u *upgraded) checkAnswers(t *testing.T) {
	for _, path := range slices.Sorted(maps.Keys(u.Answers)) {
		was := u.withoutMigrated(decode[any](t, u.Answers[path]))
		// A status tree now has the pools that listeners use only below those, as in Octavia.
		if tree, isTree := was.(map[string]any)["statuses"].(map[string]any); isTree {
			delete(tree["loadbalancer"].(map[string]any), "pools")
		}
		checkWhole(t, path, was, u.admin.Do(http.MethodGet, path, ""))
	}
}

// checkFilters finds each object by its name and by what it refers to, which reads the stored indexes.
func (u *upgraded) checkFilters(t *testing.T) {
	for path, answer := range u.Answers {
		queries := map[string][]string{}
		for _, object := range Listed(answer) {
			for key, value := range object {
				if text, _ := value.(string); text != "" && object["revision_number"] != nil && (key == "name" || strings.HasSuffix(key, "_id")) {
					query := url.Values{key: {text}}.Encode()
					queries[query] = append(queries[query], object.ID())
				}
			}
		}
		for query, want := range queries {
			var got []string
			for _, object := range Listed(u.admin.Do(http.MethodGet, path+"?"+query, "")) {
				got = append(got, object.ID())
			}
			if !slices.Equal(got, want) {
				t.Errorf("%s?%s lists %v, want %v", path, query, got, want)
			}
		}
	}
}

// checkFetches covers what the API hides, such as objects' numbers, VNIs, SNAT leases and hosts' secrets.
func (u *upgraded) checkFetches(t *testing.T) {
	checkFetch(t, u, "networks", rpc.GetNetworksDetailsList)
	checkFetch(t, u, "ports", rpc.GetDevicesDetailsList)
	checkFetch(t, u, "security_groups", rpc.SecurityGroupRulesForDevices)
	checkFetch(t, u, "routers", rpc.SyncRouters)
	checkFetch(t, u, "load_balancers", rpc.GetLogicalDevice)
	hosts, err := rpc.GetDVRMACAddressList.Do(t.Context(), u.agent, rpc.None{})
	lab.Must(t, err)
	byName := map[string]any{}
	for _, host := range hosts {
		byName[host.Name] = host
	}
	checkWhole(t, "fetched hosts", u.fetched["hosts"], byName)
}

func checkFetch[V any](t *testing.T, u *upgraded, kind string, call rpc.Call[rpc.IDs, []V]) {
	for id, object := range u.fetched[kind] {
		today, err := call.Do(t.Context(), u.agent, rpc.IDs{IDs: []string{id}})
		lab.Must(t, err)
		checkWhole(t, "fetched "+kind+" "+id, []any{u.withoutMigrated(object)}, today)
	}
}

func (u *upgraded) checkLogins(t *testing.T) {
	alice := u.admin.LogIn("alice", Password, "web")
	for token, want := range map[string]int{alice.Token: http.StatusOK, u.Token: http.StatusOK, u.RevokedToken: http.StatusUnauthorized} {
		alice.Token = token
		if got := alice.Status(http.MethodGet, Neutron+"ports/$web1", ""); got != want {
			t.Errorf("the token %s got status %d, want %d", token, got, want)
		}
	}
}
