// Package lab runs a whole deployment on one machine: the real server, and hosts with a
// real Open vSwitch and a real agent, each in a network namespace. It is also the toolkit
// of the end-to-end tests, the demo and the benchmarks.
//
// All that a lab is lives on one tmpfs, /run/neutrino-lab-NAME: its namespaces, pins,
// databases and logs. It makes nothing in the machine's own network namespace.
package lab

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

const dirPrefix = "/run/neutrino-lab-"

// Names become paths, and the path of a unix socket must stay short.
var validName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_-]{0,31}$`)

func checkName(kind, name string) error {
	if !validName.MatchString(name) {
		return fmt.Errorf("%q cannot name a %s: use up to 32 letters, digits, - and _", name, kind)
	}
	return nil
}

// Lab is a handle on a running lab, which outlives the process that started it.
type Lab struct {
	Name    string
	Options Options
	drops   dropCounts
	logins  logins
}

// Name returns the lab that the environment chooses with NEUTRINO_LAB.
func Name() string {
	if name := os.Getenv("NEUTRINO_LAB"); name != "" {
		return name
	}
	return "default"
}

// Up starts a lab and returns when every agent is synced. If it fails, it leaves nothing.
func Up(ctx context.Context, name string, options Options) (*Lab, error) {
	options.setDefaults()
	if err := errors.Join(checkName("lab", name), options.check()); err != nil {
		return nil, err
	}
	if err := checkMachine(options.Binary); err != nil {
		return nil, err
	}
	l := &Lab{Name: name, Options: options}
	if err := os.Mkdir(l.Path(), 0o700); errors.Is(err, fs.ErrExist) {
		return nil, fmt.Errorf("lab %q exists: remove it with `neutrino-lab down`, or choose another name with NEUTRINO_LAB", name)
	} else if err != nil {
		return nil, err
	}
	for _, step := range l.steps() {
		if options.Progress != nil {
			fmt.Fprintln(options.Progress, step.name)
		}
		if err := step.run(ctx); err != nil {
			return nil, errors.Join(fmt.Errorf("lab %q: %s: %w", name, step.name, err), Down(name))
		}
	}
	return l, nil
}

type step struct {
	name string
	run  func(context.Context) error
}

func (l *Lab) steps() []step {
	steps := []step{{"mount the lab's folder", l.mount}, {"wire the fabric", l.buildFabric}}
	if l.Options.BGP {
		steps = append(steps, step{"start the routing daemons", l.startRouting})
	}
	if l.Options.Bare {
		return steps
	}
	return append(steps,
		step{"start the server and Open vSwitch", l.startServices},
		step{"create the public network", l.createPublicNetwork},
		step{"start the agents", l.startAgents})
}

// Open returns a handle on a lab that is already up.
func Open(name string) (*Lab, error) {
	if err := errors.Join(checkName("lab", name), checkRoot()); err != nil {
		return nil, err
	}
	l := &Lab{Name: name}
	saved, err := os.ReadFile(l.Path("options.json"))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("lab %q is not up: start it with `neutrino-lab up`, or name another with NEUTRINO_LAB", name)
	} else if err != nil {
		return nil, err
	}
	return l, json.Unmarshal(saved, &l.Options)
}

// Down removes every trace of a lab, however far Up got. A lab that is not there is no error.
func Down(name string) error {
	if err := errors.Join(checkName("lab", name), checkRoot()); err != nil {
		return err
	}
	l := &Lab{Name: name}
	if err := killInside(l.Nodes()...); err != nil {
		return fmt.Errorf("lab %q: %w", name, err)
	}
	if err := unmountAndRemove(l.Path()); err != nil {
		return fmt.Errorf("lab %q: %w", name, err)
	}
	return nil
}

// Path joins elements to the lab's folder.
func (l *Lab) Path(elements ...string) string {
	return filepath.Join(append([]string{dirPrefix + l.Name}, elements...)...)
}

func (l *Lab) mount(context.Context) error {
	if err := unix.Mount("neutrino-lab", l.Path(), "tmpfs", 0, "mode=0700"); err != nil {
		return fmt.Errorf("mount a tmpfs (in a container, add --privileged): %w", err)
	}
	// Commands run in mount namespaces of their own, and must see workloads that come later.
	if err := unix.Mount("", l.Path(), "", unix.MS_SHARED, ""); err != nil {
		return fmt.Errorf("share the mount: %w", err)
	}
	for _, dir := range []string{"netns", "bpf", "nodes", "logs", "pids"} {
		if err := os.Mkdir(l.Path(dir), 0o700); err != nil {
			return err
		}
	}
	if err := unix.Mount("bpf", l.Path("bpf"), "bpf", 0, "mode=0700"); err != nil {
		return fmt.Errorf("mount the BPF file system (the kernel needs CONFIG_BPF_SYSCALL): %w", err)
	}
	saved, err := json.Marshal(l.Options)
	if err != nil {
		return err
	}
	return os.WriteFile(l.Path("options.json"), saved, 0o600)
}

func (l *Lab) startServices(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return l.startControlPlane(ctx) })
	for _, host := range l.Hosts() {
		group.Go(func() error { return l.Start(ctx, host.Name+"/ovs") })
	}
	return group.Wait()
}

func (l *Lab) startAgents(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, host := range l.Hosts() {
		group.Go(func() error { return l.Start(ctx, host.Name+"/agent") })
	}
	return group.Wait()
}

// unmountAndRemove detaches whatever is mounted at or under path, then removes path, which
// also frees the copies of those mounts that other mount namespaces hold.
func unmountAndRemove(path string) error {
	err := unix.Unmount(path, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW)
	if err != nil && !errors.Is(err, unix.EINVAL) && !errors.Is(err, unix.ENOENT) {
		return fmt.Errorf("unmount %s: %w", path, err)
	}
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func checkRoot() error {
	if os.Geteuid() != 0 {
		return errors.New("a lab needs root, to make network namespaces and load BPF programs: use sudo")
	}
	return nil
}

func checkMachine(binary string) error {
	if err := checkRoot(); err != nil {
		return err
	}
	if _, err := os.Stat(binary); err != nil {
		return fmt.Errorf("find the neutrino binary (run `make build`, or set NEUTRINO_LAB_BINARY): %w", err)
	}
	if _, err := os.Stat(ovsSchema); err != nil {
		return fmt.Errorf("find Open vSwitch (install the package openvswitch-switch): %w", err)
	}
	return nil
}
