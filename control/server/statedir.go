package server

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"neutrino/control/identity"
)

// CloudName is the entry in clouds.yaml.
const CloudName = "neutrino"

// lockStateDir makes the directory, and keeps other servers out of it until the result is closed.
func lockStateDir(dir string) (*os.File, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("make the state directory: %w: choose another --state-dir", err)
	}
	lock, err := os.OpenFile(filepath.Join(dir, "lock"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, fmt.Errorf("lock the state directory: %w: choose another --state-dir", err)
	}
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		_ = lock.Close()
		return nil, fmt.Errorf("lock %s: %w: stop the server that uses it, or choose another --state-dir", dir, err)
	}
	return lock, nil
}

// writeFile replaces a file in one step, so that no reader sees half of it or a wider mode.
func writeFile(path string, content []byte, mode os.FileMode) error {
	file, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path))
	if err != nil {
		return fmt.Errorf("write %s: %w", path, err)
	}
	defer os.Remove(file.Name())
	_, err = file.Write(content)
	if err = errors.Join(err, file.Chmod(mode), file.Close()); err == nil {
		err = os.Rename(file.Name(), path)
	}
	if err != nil {
		return fmt.Errorf("write %s: %w", path, err)
	}
	return nil
}

func writeClouds(config Config, apiURL, password string) error {
	quote := func(text string) []byte {
		quoted, _ := json.Marshal(text) // a JSON string is a YAML string
		return quoted
	}
	text := fmt.Appendf(nil, `# neutrino server rewrites this file when it starts, until the admin's password is changed.
clouds:
  %s:
    auth:
      auth_url: %s
      username: %s
      password: %s
      project_name: %[3]s
      user_domain_name: Default
      project_domain_name: Default
    region_name: %[5]s
    identity_api_version: 3
`, CloudName, quote(apiURL+identity.Prefix+"/v3"), identity.AdminName, quote(password), identity.Region)
	if strings.HasPrefix(apiURL, "https:") {
		text = fmt.Appendf(text, "    cacert: %s\n", quote(config.CAPath()))
	}
	return writeFile(config.CloudsPath(), text, 0o600)
}
