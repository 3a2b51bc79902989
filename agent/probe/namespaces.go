package probe

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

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
	path := filepath.Join(n.Dir, port.ID+"."+Fingerprint(port, network))
	namespace, err := hostnet.OpenNamespace(path)
	if err != nil {
		if err := n.Unplug(ctx, port.ID); err != nil {
			return nil, err
		}
		if namespace, err = mountNamespace(path); err != nil {
			return nil, fmt.Errorf("probe port %s: %w", port.ID, err)
		}
	}
	if _, err := n.Host.Plug(ctx, port, network, plug.Target{Namespace: namespace.Path()}); err != nil {
		return nil, errors.Join(err, namespace.Close())
	}
	return namespace, nil
}

// Fingerprint sums up the part of a port and its network that a plug acts on.
func Fingerprint(port model.Port, network model.Network) string {
	wiring := fmt.Append(nil, port.MAC, port.FixedIPs, network.MTU)
	for _, subnet := range network.Subnets {
		if port.FixedIPs.On(subnet.ID).IsValid() {
			wiring = fmt.Append(wiring, subnet.WorkloadRoutes())
		}
	}
	return fmt.Sprintf("%.8x", sha256.Sum256(wiring))
}

func mountNamespace(path string) (*hostnet.Namespace, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	if err := os.WriteFile(path, nil, 0o600); err != nil {
		return nil, err
	}
	namespace, err := hostnet.NewNamespace()
	if err != nil {
		return nil, err
	}
	if err := unix.Mount(namespace.Path(), path, "", unix.MS_BIND, ""); err != nil {
		return nil, errors.Join(fmt.Errorf("mount a network namespace on %s: %w", path, err), namespace.Close())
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
		path := filepath.Join(n.Dir, file.Name())
		// EINVAL means that nothing is mounted there.
		if err := unix.Unmount(path, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW); err != nil && !errors.Is(err, unix.EINVAL) {
			return fmt.Errorf("unmount %s: %w", path, err)
		}
		if err := os.Remove(path); err != nil {
			return err
		}
	}
	return nil
}
