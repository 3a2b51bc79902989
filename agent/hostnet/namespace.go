package hostnet

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"

	"golang.org/x/sys/unix"
)

const threadNamespace = "/proc/thread-self/ns/net"

// Namespace is a handle on a network namespace, which it keeps alive until closed.
// It is safe for concurrent use.
type Namespace struct{ file *os.File }

// OpenNamespace opens a path such as /run/netns/NAME or /proc/PID/ns/net.
func OpenNamespace(path string) (*Namespace, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, fmt.Errorf("network namespace: %w", err)
	}
	if kind, err := unix.IoctlRetInt(int(file.Fd()), unix.NS_GET_NSTYPE); err != nil || kind != unix.CLONE_NEWNET {
		_ = file.Close()
		return nil, fmt.Errorf("%s is not a network namespace: give a name from `ip netns` or a path like /proc/PID/ns/net", path)
	}
	return &Namespace{file}, nil
}

// NewNamespace makes a namespace with no name. It and its devices end with the last
// handle or socket in it, so a crash leaves nothing behind.
func NewNamespace() (*Namespace, error) {
	var file *os.File
	err := visit(func() error { return unix.Unshare(unix.CLONE_NEWNET) }, func() (err error) {
		file, err = os.Open(threadNamespace)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("create a network namespace: %w", err)
	}
	return &Namespace{file}, nil
}

// MountNamespace makes a namespace that lasts, with no process, until UnmountNamespace.
func MountNamespace(path string) (*Namespace, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	if err := os.WriteFile(path, nil, 0o600); err != nil {
		return nil, err
	}
	namespace, err := NewNamespace()
	if err != nil {
		return nil, err
	}
	if err := unix.Mount(namespace.Path(), path, "", unix.MS_BIND, ""); err != nil {
		return nil, errors.Join(fmt.Errorf("mount a network namespace on %s: %w", path, err), namespace.Close())
	}
	return namespace, nil
}

// UnmountNamespace also removes the file. It succeeds if there is none.
func UnmountNamespace(path string) error {
	// EINVAL means that nothing is mounted there.
	if err := unix.Unmount(path, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW); err != nil && !errors.Is(err, unix.EINVAL) && !errors.Is(err, unix.ENOENT) {
		return fmt.Errorf("unmount %s: %w", path, err)
	}
	return os.RemoveAll(path)
}

// DoOnSpareThread is Do on a thread that ends afterwards, so work may change it at will.
func (n *Namespace) DoOnSpareThread(work func() error) error {
	result := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() == unix.Getpid() {
			// The main thread cannot end. Holding it makes the next goroutine take another.
			defer runtime.UnlockOSThread()
			result <- n.DoOnSpareThread(work)
		} else if err := unix.Setns(n.Fd(), unix.CLONE_NEWNET); err != nil {
			result <- fmt.Errorf("enter network namespace: %w", err)
		} else {
			result <- work()
		}
	}()
	return <-result
}

// Do runs work inside the namespace. Sockets that it opens stay there for life;
// goroutines that it starts run outside.
func (n *Namespace) Do(work func() error) error {
	raw, err := n.file.SyscallConn()
	if err != nil {
		return err
	}
	return visit(func() (err error) {
		if closed := raw.Control(func(fd uintptr) { err = unix.Setns(int(fd), unix.CLONE_NEWNET) }); closed != nil {
			return closed
		}
		return err
	}, work)
}

// visit borrows a thread. If the thread cannot return home it stays locked, and so
// ends with its goroutine instead of running other code in the wrong namespace.
func visit(enter, work func() error) error {
	result := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		home, err := unix.Open(threadNamespace, unix.O_RDONLY|unix.O_CLOEXEC, 0)
		if err != nil {
			runtime.UnlockOSThread()
			result <- fmt.Errorf("open %s: %w", threadNamespace, err)
			return
		}
		if err = enter(); err != nil {
			err = fmt.Errorf("enter network namespace: %w", err)
		} else {
			err = work()
		}
		if unix.Setns(home, unix.CLONE_NEWNET) == nil {
			runtime.UnlockOSThread()
		}
		_ = unix.Close(home)
		result <- err
	}()
	return <-result
}

// Fd returns the descriptor, which is valid until Close.
func (n *Namespace) Fd() int { return int(n.file.Fd()) }

// Path returns a path that opens the namespace until Close.
func (n *Namespace) Path() string { return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), n.Fd()) }

// Inode tells the namespace from all others that exist now.
func (n *Namespace) Inode() (uint64, error) {
	var stat unix.Stat_t
	err := unix.Fstat(n.Fd(), &stat)
	return stat.Ino, err
}

// Close releases the handle.
func (n *Namespace) Close() error { return n.file.Close() }
