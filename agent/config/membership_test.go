package config

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"neutrino/control/rpc"
)

func TestStoredCredential(t *testing.T) {
	options := Options{Config: Config{Host: "h1"}, StateDir: t.TempDir()}
	path := filepath.Join(options.StateDir, credentialFile)
	refused := func(because string) {
		t.Helper()
		if _, err := options.Credential(); err == nil || !strings.Contains(err.Error(), because) {
			t.Errorf("the error is %v, which does not say %q", err, because)
		}
	}
	refused("has not joined")
	options.Token = "half a token"
	refused("malformed")

	if err := stateDir(options.StateDir).save(credentialFile, rpc.Credential{Host: "h1", Secret: "s"}); err != nil {
		t.Fatal(err)
	}
	if credential, err := options.Credential(); err != nil || credential.Secret != "s" {
		t.Errorf("a host that has joined got %+v, %v", credential, err)
	}
	if file, err := os.Stat(path); err != nil || file.Mode().Perm() != 0o600 {
		t.Errorf("the credential is %v, %v", file, err)
	}
	options.Host = "h2"
	refused(`of host "h1"`)
	if err := os.WriteFile(path, []byte("{"), 0o600); err != nil {
		t.Fatal(err)
	}
	refused("is damaged")
}
