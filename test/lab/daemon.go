package lab

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// daemon is a long-running program in a node.
type daemon struct {
	node *Node
	name string
	// argv may first prepare what the program needs.
	argv func(context.Context) ([]string, error)
	// ready returns nil once the program serves.
	ready func(context.Context) error
	// attributes and stopSignal are for a program that a session of its own and SIGTERM do not suit.
	attributes *unix.SysProcAttr
	stopSignal unix.Signal
}

func (d daemon) String() string {
	if d.name == d.node.Name {
		return d.name
	}
	return d.node.Name + "-" + d.name
}

func (d daemon) logPath() string { return d.node.lab.Path("logs", d.String()+".log") }
func (d daemon) pidPath() string { return d.node.lab.Path("pids", d.String()) }

// process returns the daemon's process, if it runs. The caller closes it.
func (d daemon) process() (process, bool) {
	var pid int
	var started string
	saved, _ := os.ReadFile(d.pidPath()) // No file, no process.
	if _, err := fmt.Sscan(string(saved), &pid, &started); err != nil {
		return process{}, false
	}
	p, ours := openProcess(pid, namespacesOf(d.node))
	if ours && startTime(pid) != started {
		p.close()
		return process{}, false
	}
	return p, ours
}

func (d daemon) running() bool {
	p, running := d.process()
	if running {
		p.close()
	}
	return running
}

// launch starts the daemon, unless it runs already.
func (d daemon) launch(ctx context.Context) error {
	if d.running() {
		return nil
	}
	argv, err := d.argv(ctx)
	if err != nil {
		return err
	}
	log, err := os.OpenFile(d.logPath(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	command := d.node.Command(context.WithoutCancel(ctx), argv...)
	cmd := command.Cmd
	cmd.Dir, cmd.Stdout, cmd.Stderr = d.node.Path(), log, log
	cmd.SysProcAttr = cmp.Or(d.attributes, &unix.SysProcAttr{Setsid: true})
	if err := command.Start(); err != nil {
		return fmt.Errorf("start %s: %w", d, err)
	}
	identity := fmt.Appendf(nil, "%d %s\n", cmd.Process.Pid, startTime(cmd.Process.Pid))
	go cmd.Wait() //nolint:errcheck // This only reaps it; its log says why it ended.
	return os.WriteFile(d.pidPath(), identity, 0o600)
}

func (d daemon) awaitReady(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 3*Patience())
	defer cancel()
	for {
		err := d.ready(ctx)
		switch {
		case err == nil:
			return nil
		case !d.running():
			return fmt.Errorf("%s exited; its log ends:\n%s", d, tail(d.logPath(), 20))
		case errors.Is(ctx.Err(), context.Canceled):
			return ctx.Err()
		case ctx.Err() != nil:
			return fmt.Errorf("%s is not ready: %w; its log ends:\n%s", d, err, tail(d.logPath(), 20))
		}
		time.Sleep(pollInterval())
	}
}

func (d daemon) end(signal unix.Signal) error {
	p, running := d.process()
	if !running {
		return nil
	}
	defer p.close()
	if signal == unix.SIGTERM {
		signal = cmp.Or(d.stopSignal, signal)
	}
	if err := p.end(signal); err != nil {
		return fmt.Errorf("%s: %w", d, err)
	}
	return nil
}

// tail returns the last lines of a file, or why it cannot.
func tail(path string, count int) string {
	text, err := os.ReadFile(path)
	if err != nil {
		return err.Error()
	}
	lines := strings.Split(strings.TrimSpace(string(text)), "\n")
	return strings.Join(lines[max(0, len(lines)-count):], "\n")
}
