package haproxy

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"neutrino/agent/hostnet"
	"neutrino/control/model"
)

// Paths as HAProxy sees them.
const (
	jailHome    = "/proxy"
	jailProgram = "/haproxy"
)

// userOf gives each load balancer a user and a group of its own, from a range that systemd leaves unused.
func userOf(number model.Number) int {
	const first, count = 0x70000000, 0x0ffe0000
	return first + int(number%count)
}

// jail is all that a process can reach. It has no privilege, and nowhere to write.
type jail struct {
	network *hostnet.Namespace
	user    int
	// program and home are the host's paths. root is an empty folder.
	program, home, root string
}

func (j jail) start(command *exec.Cmd) error {
	command.Path, command.Dir = jailProgram, "/"
	// Each further arena would take 64 MiB of the address space, by which HAProxy bounds its memory.
	command.Env = []string{"MALLOC_ARENA_MAX=1"}
	command.SysProcAttr = &syscall.SysProcAttr{
		Setsid: true, Chroot: j.root, Credential: &syscall.Credential{Uid: uint32(j.user), Gid: uint32(j.user)},
	}
	return j.network.DoOnSpareThread(func() error {
		if err := j.furnish(); err != nil {
			return fmt.Errorf("make HAProxy's root folder: %w", err)
		}
		if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
			return err
		}
		return command.Start()
	})
}

// furnish mounts the root where only this thread and its children see it.
func (j jail) furnish() error {
	if err := unix.Unshare(unix.CLONE_NEWNS | unix.CLONE_NEWIPC); err != nil {
		return err
	}
	unix.Umask(0o022)
	// The copies of the host's mounts still go when it unmounts them.
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
		return err
	}
	if err := unix.Mount("proxy", j.root, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, "mode=755,size=64k"); err != nil {
		return err
	}
	shown := map[string]string{jailProgram: j.program, jailHome: j.home}
	for _, path := range []string{"/usr", "/lib", "/lib64", "/etc/ld.so.cache", os.DevNull} {
		shown[path] = path
	}
	for inside, outside := range shown {
		if err := show(outside, filepath.Join(j.root, inside)); err != nil && (inside != outside || !errors.Is(err, fs.ErrNotExist)) {
			return fmt.Errorf("%s: %w", outside, err)
		}
	}
	return nil
}

// show mounts a file or a folder at another path, read-only.
func show(from, to string) error {
	info, err := os.Stat(from)
	if err != nil {
		return err
	}
	if info.IsDir() {
		err = os.MkdirAll(to, 0o755)
	} else {
		err = errors.Join(os.MkdirAll(filepath.Dir(to), 0o755), os.WriteFile(to, nil, 0o644))
	}
	if err == nil {
		err = unix.Mount(from, to, "", unix.MS_BIND, "")
	}
	if err != nil {
		return err
	}
	return unix.Mount("", to, "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY|unix.MS_NOSUID, "")
}
