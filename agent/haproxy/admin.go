package haproxy

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"time"
)

const (
	// adminFD is where a process finds the socket that it takes commands on.
	adminFD = 3
	// longestAnswer bounds what a process can make the agent read.
	longestAnswer = 16 << 10
)

func socketName(generation int) string { return fmt.Sprintf("admin-%d.sock", generation) }

// atSocket gives a name for a process's socket that is short enough, however long the folder's is.
func (p *Proxy) atSocket(generation int, use func(address string) error) error {
	home, err := os.Open(p.path("home"))
	if err != nil {
		return err
	}
	defer home.Close()
	return use(fmt.Sprintf("/proc/self/fd/%d/%s", home.Fd(), socketName(generation)))
}

// listen makes the socket for a new process, which could write nowhere. The next process connects to it too.
func (p *Proxy) listen(generation, user int) (socket *os.File, err error) {
	err = p.atSocket(generation, func(address string) error {
		_ = os.Remove(address) // of a start that was cut short
		listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: address})
		if err != nil {
			return err
		}
		listener.SetUnlinkOnClose(false)
		defer listener.Close()
		if err := os.Chown(address, user, user); err != nil {
			return err
		}
		socket, err = listener.File()
		return err
	})
	return socket, err
}

// ask runs a line of commands, and returns what they print.
func (p *Proxy) ask(ctx context.Context, generation int, line string) (answer string, err error) {
	err = p.atSocket(generation, func(address string) error {
		conn, err := new(net.Dialer).DialContext(ctx, "unix", address)
		if err != nil {
			return err
		}
		defer conn.Close()
		defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Unix(1, 0)) })()
		if _, err := io.WriteString(conn, line+"\n"); err != nil {
			return err
		}
		text, err := io.ReadAll(io.LimitReader(conn, longestAnswer))
		answer = strings.TrimSpace(string(text))
		return err
	})
	return answer, err
}

func (p *Proxy) ping(ctx context.Context, generation int) error {
	answer, err := p.ask(ctx, generation, "show version")
	if err == nil && answer == "" {
		return errors.New("it has closed its socket")
	}
	return err
}

// setStates takes members out and puts them back with no new process, and ends none of their connections.
func (p *Proxy) setStates(ctx context.Context, serving *process, servers map[string]string, down map[string]bool) error {
	var commands []string
	for server, member := range servers {
		if p.down == nil || p.down[member] != down[member] {
			commands = append(commands, "set server "+server+" state "+map[bool]string{true: "maint", false: "ready"}[down[member]])
		}
	}
	p.down = nil
	// A line must fit HAProxy's buffer.
	for batch := range slices.Chunk(commands, 100) {
		if answer, err := p.ask(ctx, serving.Generation, strings.Join(batch, ";")); err != nil {
			return fmt.Errorf("tell HAProxy of its members' health: %w", err)
		} else if answer != "" {
			return fmt.Errorf("HAProxy refuses its members' health: %.200q", answer)
		}
	}
	p.down = down
	return nil
}
