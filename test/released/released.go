// Package released holds today's code to what each release promised: what the release stored can
// still be read, its flags and metrics are still there, and its hosts can be upgraded under traffic.
//
// testdata has a folder for each release, with files that the release's own binary wrote. Their
// passwords and keys belong to a lab that no longer exists. To add a release, append its commit to
// Commits and run, as root:
//
//	go run ./test/released/record
package released

import (
	"encoding/json"
	"time"
)

// Commits are the releases, oldest first.
var Commits = []string{"2516490bc290"}

// The files of a release. Those that end in .gz are compressed after the release has written them.
const (
	DatabaseFile   = "neutrino.db.gz"
	BackupFile     = "neutrino.bak"
	SnapshotFile   = "snapshot.gz"
	CredentialFile = "credential.json"
	// RecordFile holds a Record.
	RecordFile = "record.json.gz"
	// FlagsFile has a line for each flag of each command, such as "agent --host".
	FlagsFile = "flags.txt"
	// MetricsFile has a line for each metric that the release served: its name, and then its labels.
	MetricsFile = "metrics.txt"
)

// The deployment that is recorded.
const (
	TunnelType = "geneve"
	// Host is the one whose snapshot and credential are kept.
	Host = "h1"
	// Password is that of the user alice, a member of the project web.
	Password = "alice's throwaway password"
)

// Record is what a release said of the objects in its database.
type Record struct {
	// Time is when the server stopped. Its agents were alive then, and the tokens had not expired.
	Time time.Time `json:"time"`
	// IDs are those of the objects, by the names that the recorder gave them.
	IDs           map[string]string `json:"ids"`
	AdminPassword string            `json:"admin_password"`
	// Token and RevokedToken are alice's.
	Token        string `json:"token"`
	RevokedToken string `json:"revoked_token"`
	// Answers are the bodies of the admin's GET requests, by path.
	Answers map[string]json.RawMessage `json:"answers"`
}
