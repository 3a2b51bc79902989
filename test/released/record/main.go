// Command record writes the test files of each release that has none yet. It runs the release's own
// binary in a lab, so it needs root.
package main

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"neutrino/test/lab"
	"neutrino/test/released"
)

func main() {
	err := lab.Script(func(t lab.T) {
		root, err := lab.SourceRoot()
		lab.Must(t, err)
		for _, commit := range released.Commits {
			dir := filepath.Join(root, "test", "released", "testdata", commit)
			if _, err := os.Stat(dir); err == nil {
				t.Logf("%s is recorded already", commit)
				continue
			}
			save(t, dir, record(t, released.Binary(t, commit)))
			t.Logf("recorded %s", dir)
		}
	})
	if err != nil {
		fmt.Fprintln(os.Stderr, "record:", err)
		os.Exit(1)
	}
}

// recorder fills a lab of one release with objects.
type recorder struct {
	t            lab.T
	lab          *lab.Lab
	admin, alice released.API
	released.Record
}

// record returns the contents of a release's files, by name.
func record(t lab.T, binary string) map[string][]byte {
	l := lab.New(t, lab.Options{
		Binary: binary, TunnelType: released.TunnelType, NoExternal: []string{"h3"},
		HostFlags: map[string][]string{"h1": {"--availability-zone", "east"}, "h2": {"--availability-zone", "west"}},
	})
	r := &recorder{t: t, lab: l, Record: released.Record{IDs: map[string]string{}}}
	for _, variable := range l.Server().Environment() {
		if password, found := strings.CutPrefix(variable, "OS_PASSWORD="); found {
			r.AdminPassword = password
		}
	}
	r.admin = released.API{T: t, Client: l.Server().HTTP(), URL: "http://" + released.APIHost, IDs: r.IDs}.LogIn("admin", r.AdminPassword, "admin")
	r.createObjects()
	files := map[string][]byte{released.FlagsFile: listFlags(t, binary), released.MetricsFile: listMetrics(t, l)}
	r.writeJournal()

	// With the agents stopped nothing changes, so the files and the answers agree.
	host := l.Node(released.Host)
	for _, other := range l.Hosts()[1:] {
		lab.Must(t, l.Stop(other.Name+"/agent"))
	}
	_, err := host.Agent(t.Context(), http.MethodPost, "/v1/resync")
	lab.Must(t, errors.Join(err, l.Stop(host.Name+"/agent")))
	r.readAnswers()
	l.Server().Run(t, binary, "backup", l.Server().Path("backup"))
	lab.Must(t, l.Stop("server"))
	r.Time = time.Now().UTC()

	files[released.RecordFile], err = json.MarshalIndent(r.Record, "", " ")
	lab.Must(t, err)
	for name, path := range map[string]string{
		released.DatabaseFile:   l.Server().Path("state", "neutrino.db"),
		released.BackupFile:     l.Server().Path("backup"),
		released.SnapshotFile:   host.Path("state", "snapshot"),
		released.CredentialFile: host.Path("state", "credential.json"),
	} {
		files[name], err = os.ReadFile(path)
		lab.Must(t, err)
	}
	return files
}

// writeJournal leaves the snapshot with a line of every object, and then lines that add, change and delete.
func (r *recorder) writeJournal() {
	unit := released.Host + "/agent"
	lab.Must(r.t, errors.Join(r.lab.Stop(unit), r.lab.Start(r.t.Context(), unit)))
	written := func(text string) {
		lab.Eventually(r.t, "the snapshot to hold "+text, func() error {
			snapshot, err := os.ReadFile(r.lab.Node(released.Host).Path("state", "snapshot"))
			if err == nil && !bytes.Contains(snapshot, []byte(text)) {
				err = errors.New("it does not")
			}
			return err
		})
	}
	written(r.IDs["web1"])
	r.alice.Create("deleted", released.Neutron+"ports", `{"port": {"network_id": "$blue"}}`)
	written(r.IDs["deleted"])
	r.alice.Do(http.MethodPut, released.Neutron+"ports/$web1", `{"port": {"name": "web1, renamed"}}`)
	r.alice.Do(http.MethodDelete, released.Neutron+"ports/$deleted", "")
	written(`"` + r.IDs["deleted"] + `":null`)
}

func save(t lab.T, dir string, files map[string][]byte) {
	lab.Must(t, os.MkdirAll(dir, 0o755))
	for name, content := range files {
		if strings.HasSuffix(name, ".gz") {
			var compressed bytes.Buffer
			writer := gzip.NewWriter(&compressed)
			_, err := writer.Write(content)
			lab.Must(t, errors.Join(err, writer.Close()))
			content = compressed.Bytes()
		}
		lab.Must(t, os.WriteFile(filepath.Join(dir, name), content, 0o644))
	}
}
