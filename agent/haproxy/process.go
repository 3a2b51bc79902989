package haproxy

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// record is what outlasts the agent of one process. Its file is named by the generation.
type record struct {
	Generation int `json:"generation"`
	PID        int `json:"pid"`
	User       int `json:"user"`
	// Started tells it from a later process with the same id.
	Started uint64 `json:"started"`
	// Digest is of its configuration.
	Digest string `json:"digest"`
	// Listens means that it has sockets for its successor, which fails if it asks for them in vain.
	Listens bool `json:"listens,omitempty"`
	// Ports are those that it may connect from.
	Ports []string `json:"ports"`
	// Retired means that it has been told to stop listening.
	Retired bool `json:"retired,omitempty"`
}

// process is a running HAProxy, which need not be this agent's child.
type process struct {
	record
	pidfd *os.File
	ended chan struct{}
}

// follow calls wake when the process ends. It takes the time of the start if the record has none.
func follow(r record, wake func()) (*process, error) {
	fd, err := unix.PidfdOpen(r.PID, unix.PIDFD_NONBLOCK)
	if err != nil {
		return nil, fmt.Errorf("process %d: %w", r.PID, err)
	}
	p := &process{r, os.NewFile(uintptr(fd), "pidfd"), make(chan struct{})}
	stat, err := p.stat()
	if err == nil && r.Started != 0 && r.Started != stat.Starttime {
		err = os.ErrProcessDone
	}
	var raw syscall.RawConn
	if err == nil {
		raw, err = p.pidfd.SyscallConn()
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("process %d: %w", r.PID, err), p.pidfd.Close())
	}
	p.Started = stat.Starttime
	go func() {
		if raw.Read(reap) == nil {
			close(p.ended)
			wake()
		}
	}()
	return p, nil
}

func reap(pidfd uintptr) (ended bool) {
	ready, err := unix.Poll([]unix.PollFd{{Fd: int32(pidfd), Events: unix.POLLIN}}, 0)
	if errors.Is(err, unix.EINTR) {
		return reap(pidfd)
	} else if ready > 0 {
		_ = unix.Waitid(unix.P_PIDFD, int(pidfd), nil, unix.WEXITED, nil) // it fails for an earlier agent's child
	}
	return ready > 0
}

func (p *process) stat() (procfs.ProcStat, error) {
	proc, err := procfs.NewProc(p.PID)
	if err != nil {
		return procfs.ProcStat{}, err
	}
	return proc.Stat()
}

// privateBytes leaves out the program and its libraries, which all processes share.
func (p *process) privateBytes() uint64 {
	proc, err := procfs.NewProc(p.PID)
	if err != nil {
		return 0
	}
	status, _ := proc.NewStatus() // it has just ended
	return status.RssAnon + status.VmSwap
}

func (p *process) hasEnded() bool {
	select {
	case <-p.ended:
		return true
	default:
		return false
	}
}

func (p *process) signal(signal unix.Signal) (err error) {
	raw, err := p.pidfd.SyscallConn()
	if err != nil {
		return err
	}
	closed := raw.Control(func(fd uintptr) { err = unix.PidfdSendSignal(int(fd), signal, nil, 0) })
	if err = errors.Join(closed, err); err != nil && !errors.Is(err, unix.ESRCH) {
		return fmt.Errorf("signal HAProxy's process %d: %w", p.PID, err)
	}
	return nil
}

func (p *process) kill(ctx context.Context) error {
	if err := p.signal(unix.SIGKILL); err != nil {
		return err
	}
	select {
	case <-p.ended:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("HAProxy's process %d does not end: %w", p.PID, ctx.Err())
	}
}
