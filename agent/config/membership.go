package config

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"neutrino/control/rpc"
)

// The files of the state folder.
const (
	credentialFile = "credential.json"
	originFile     = "origin.json"
)

// stateDir keeps the host's membership of a deployment.
type stateDir string

// load reads a file into value, and reports whether there is one.
func (d stateDir) load(name string, value any) (found bool, err error) {
	path := filepath.Join(string(d), name)
	text, err := os.ReadFile(path)
	if errors.Is(err, os.ErrNotExist) {
		return false, nil
	} else if err != nil {
		return false, fmt.Errorf("state_dir: %w", err)
	}
	if err := json.Unmarshal(text, value); err != nil {
		return false, fmt.Errorf("state_dir: %s is damaged: %w: restore it, or remove it, revoke the host and join again", path, err)
	}
	return true, nil
}

// save writes a file whole or not at all, for root's eyes only.
func (d stateDir) save(name string, value any) error {
	file, err := os.CreateTemp(string(d), "."+name+"-*")
	if err != nil {
		return fmt.Errorf("state_dir: %w", err)
	}
	if err = errors.Join(json.NewEncoder(file).Encode(value), file.Sync(), file.Close()); err == nil {
		err = os.Rename(file.Name(), filepath.Join(string(d), name))
	}
	if err != nil {
		return errors.Join(fmt.Errorf("state_dir: write %s: %w", name, err), os.Remove(file.Name()))
	}
	folder, err := os.Open(string(d))
	if err != nil {
		return fmt.Errorf("state_dir: %w", err)
	}
	return errors.Join(folder.Sync(), folder.Close())
}

// Credential returns that of an earlier join. Without one it returns
// the zero value, having checked that the host has what it needs to join.
func (o *Options) Credential() (credential rpc.Credential, err error) {
	found, err := stateDir(o.StateDir).load(credentialFile, &credential)
	switch {
	case err != nil:
		return credential, err
	case found && credential.Host != o.Host:
		return credential, fmt.Errorf("host: %s holds the credential of host %q, not %q: set host to that, or use another state_dir",
			o.StateDir, credential.Host, o.Host)
	case found:
		return credential, nil
	case o.Token == "":
		return credential, errors.New("token: this host has not joined yet: pass what `neutrino join-token` prints on the server")
	}
	if _, err := rpc.ParseJoinToken(o.Token); err != nil {
		return credential, fmt.Errorf("token: %w", err)
	}
	return credential, nil
}

// Join trades the token for a credential, and stores it.
func (o *Options) Join(ctx context.Context) (rpc.Credential, error) {
	if err := os.MkdirAll(o.StateDir, 0o700); err != nil {
		return rpc.Credential{}, fmt.Errorf("state_dir: %w", err)
	}
	credential, err := rpc.Join(ctx, o.Server, o.Token, o.Host)
	if err != nil {
		return credential, err
	}
	return credential, stateDir(o.StateDir).save(credentialFile, credential)
}

// Origin returns the database that the host last followed, or zero.
func (o *Options) Origin() (origin rpc.Origin, err error) {
	_, err = stateDir(o.StateDir).load(originFile, &origin)
	return origin, err
}

// SaveOrigin stores the database that the host follows.
func (o *Options) SaveOrigin(origin rpc.Origin) error {
	return stateDir(o.StateDir).save(originFile, origin)
}
