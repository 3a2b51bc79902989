package probe

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"neutrino/agent/hostnet"
	"neutrino/agent/plug"
	"neutrino/control/model"
)

// Namespaces keeps a network namespace plugged into each probe port, the port that health checks are sent from. Relayed traffic
// crosses that port too, so each namespace is mounted in Dir, where it outlives the process.
type Namespaces struct {
	Host plug.Host
	Dir  string
}

// Plug returns a handle on the port's namespace, which the caller must Close. It keeps the
// one that the port has, unless the addresses, routes or MTU have changed.
func (n Namespaces) Plug(ctx context.Context, port model.Port, network model.Network) (*hostnet.Namespace, error) {
	path := filepath.Join(n.Dir, port.ID+"."+plug.Fingerprint(port, network))
	namespace, err := hostnet.OpenNamespace(path)
	if err != nil {
		if err := n.Unplug(ctx, port.ID); err != nil {
			return nil, err
		}
		if namespace, err = hostnet.MountNamespace(path); err != nil {
			return nil, fmt.Errorf("probe port %s: %w", port.ID, err)
		}
	}
	if _, err := n.Host.Plug(ctx, port, network, plug.Target{Namespace: namespace.Path()}); err != nil {
		return nil, errors.Join(err, namespace.Close())
	}
	return namespace, nil
}

// Unplug removes the port's device and namespace, an earlier process's too. It succeeds if there are none.
func (n Namespaces) Unplug(ctx context.Context, portID string) error {
	if err := n.Host.Unplug(ctx, portID); err != nil {
		return err
	}
	files, err := os.ReadDir(n.Dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for _, file := range files {
		if !strings.HasPrefix(file.Name(), portID+".") {
			continue
		}
		if err := hostnet.UnmountNamespace(filepath.Join(n.Dir, file.Name())); err != nil {
			return err
		}
	}
	return nil
}
