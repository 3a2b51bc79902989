package haproxy

import (
	"bufio"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// A configuration gets the first name once a process has started with it.
	configName, nextConfigName = "haproxy.cfg", "next.cfg"
	startTimeout               = 30 * time.Second
)

// adopt finds the processes of an earlier agent.
func (p *Proxy) adopt() error {
	names, err := namesIn(p.path("processes"))
	for _, name := range names {
		var r record
		text, err := os.ReadFile(p.path("processes", name))
		if err != nil {
			return err
		}
		var found *process
		if json.Unmarshal(text, &r) == nil {
			found, err = follow(r, p.wake)
		}
		if found != nil {
			p.processes = append(p.processes, found)
		} else if err != nil && !errors.Is(err, unix.ESRCH) && !errors.Is(err, os.ErrProcessDone) && !errors.Is(err, os.ErrNotExist) {
			return err
		} else if err := os.Remove(p.path("processes", name)); err != nil {
			return err
		} else if r.User != 0 && !r.Retired {
			p.lost = &r
		}
	}
	slices.SortFunc(p.processes, func(a, b *process) int { return a.Generation - b.Generation })
	return err
}

func (p *Proxy) save(r record) error {
	text, err := json.Marshal(r)
	return errors.Join(err, os.MkdirAll(p.path("processes"), 0o700), p.write(p.path("processes", strconv.Itoa(r.Generation)), text, 0))
}

// write replaces a file in one step, and lets the group read it.
func (p *Proxy) write(path string, content []byte, group int) error {
	unfinished := p.path("unfinished")
	if err := errors.Join(os.WriteFile(unfinished, content, 0o600), os.Chmod(unfinished, 0o640), os.Chown(unfinished, 0, group)); err != nil {
		return err
	}
	return os.Rename(unfinished, path)
}

// serving returns the process that listens, or nil.
func (p *Proxy) serving() *process {
	for _, candidate := range slices.Backward(p.processes) {
		if !candidate.Retired && !candidate.hasEnded() {
			return candidate
		}
	}
	return nil
}

// bury forgets the processes that have ended, and reports whether one of them should not have.
func (p *Proxy) bury() (died bool) {
	p.processes = slices.DeleteFunc(p.processes, func(old *process) bool {
		if !old.hasEnded() {
			return false
		}
		if !old.Retired {
			died, p.lost = true, &old.record
		}
		p.forget(old)
		return true
	})
	return died
}

func (p *Proxy) forget(old *process) {
	// What stays is overwritten, or goes with the folder.
	_, _, _ = old.pidfd.Close(), os.Remove(p.path("home", socketName(old.Generation))), os.Remove(p.path("processes", strconv.Itoa(old.Generation)))
}

// retireAllBut has the other processes stop listening, and end with their last connection.
func (p *Proxy) retireAllBut(serving *process) (err error) {
	for _, old := range p.processes {
		if old != serving && !old.Retired {
			old.Retired = true
			err = errors.Join(err, old.signal(unix.SIGUSR1), p.save(old.record))
		}
	}
	return err
}

// trim ends the oldest processes while those that are retired take more memory than one may.
func (p *Proxy) trim() (killed int, err error) {
	var total uint64
	for _, old := range slices.Backward(p.processes) {
		if !old.Retired {
			continue
		}
		if total += old.privateBytes(); total > uint64(p.host.MemoryMiB)<<20 {
			killed, err = killed+1, errors.Join(err, old.signal(unix.SIGKILL))
		}
	}
	return killed, err
}

func (p *Proxy) digest(c *config) string {
	return fmt.Sprintf("%.16x", sha256.Sum256(fmt.Append(nil, p.host.MemoryMiB, " ", c.text.String())))
}

// start runs a process, which takes the listening sockets from the one before, so no client is refused meanwhile.
// If it fails, that one goes on.
func (p *Proxy) start(ctx context.Context, next record, configFile string) (*process, error) {
	program, err := p.host.Find()
	if err != nil {
		return nil, err
	}
	cell := jail{p.namespace, next.User, program, p.path("home"), p.path("root")}
	for _, old := range p.processes {
		next.Generation = old.Generation + 1
	}
	command := &exec.Cmd{Args: []string{"haproxy", "-m", strconv.Itoa(p.host.MemoryMiB), "-f", path.Join(jailHome, configFile)}}
	if old := p.serving(); old != nil {
		if old.Listens {
			command.Args = append(command.Args, "-x", path.Join(jailHome, socketName(old.Generation)))
		}
		command.Args = append(command.Args, "-sf", strconv.Itoa(old.PID))
	}
	started, complaints, err := p.launch(cell, command, next)
	if err != nil {
		return nil, fmt.Errorf("start HAProxy: %w", err)
	}
	defer complaints.Close()
	alerts := make(chan string, 1)
	go func() { alerts <- alertsIn(complaints) }()
	p.processes = append(p.processes, started)
	waiting, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	if err = p.save(started.record); err == nil {
		err = p.ping(waiting, started.Generation)
	}
	// If this agent is stopping, the process may have taken over already. The next agent finds out.
	if err == nil || ctx.Err() != nil {
		return started, err
	}
	started.Retired = true
	if err := started.kill(ctx); err != nil {
		return nil, err
	}
	return nil, fmt.Errorf("HAProxy does not start: %.500q", cmp.Or(<-alerts, err.Error()))
}

func (p *Proxy) launch(cell jail, command *exec.Cmd, r record) (started *process, complaints *os.File, err error) {
	socket, err := p.listen(r.Generation, cell.user)
	if err != nil {
		return nil, nil, err
	}
	defer socket.Close()
	complaints, stderr, err := os.Pipe()
	if err != nil {
		return nil, nil, err
	}
	defer stderr.Close()
	command.Stderr, command.ExtraFiles = stderr, []*os.File{socket}
	if err = cell.start(command); err == nil {
		r.PID = command.Process.Pid
		if started, err = follow(r, p.wake); err == nil {
			return started, complaints, command.Process.Release()
		}
		_, _ = command.Process.Kill(), command.Wait()
	}
	return nil, nil, errors.Join(err, complaints.Close())
}

// alertsIn reads all that HAProxy prints, and returns the first lines that are no mere warning.
func alertsIn(output io.Reader) string {
	const most = 3
	var alerts []string
	for lines := bufio.NewScanner(output); lines.Scan(); {
		words := strings.Fields(lines.Text())
		if len(alerts) < most && len(words) > 0 && !slices.Contains([]string{"[NOTICE]", "[WARNING]", "|"}, words[0]) {
			alerts = append(alerts, strings.Join(words, " "))
		}
	}
	return strings.Join(alerts, " ")
}
