package lab

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// Start starts a unit and waits until it is ready. A unit is "server", "h1/agent" or "h1/ovs",
// and with several servers also "server2", "nats1" or "postgres". With BGP there are "h1/bgp" and "outside/bgp".
func (l *Lab) Start(ctx context.Context, unit string) error { return l.start(ctx, unit, true) }

// Launch is Start without the wait, for an agent that cannot reach the server or OVS yet.
func (l *Lab) Launch(ctx context.Context, unit string) error { return l.start(ctx, unit, false) }

// Stop asks a unit to exit, and waits until it has.
func (l *Lab) Stop(unit string) error { return l.end(unit, unix.SIGTERM) }

// Kill ends a unit as a crash would.
func (l *Lab) Kill(unit string) error { return l.end(unit, unix.SIGKILL) }

// Signal sends a signal, such as SIGSTOP, to each of a unit's processes.
func (l *Lab) Signal(unit string, signal unix.Signal) error {
	return l.eachProcess(unit, func(p process) error { return unix.PidfdSendSignal(p.fd, signal, nil, 0) })
}

// PIDs returns a unit's processes, in the order that they start.
func (l *Lab) PIDs(unit string) (pids []int, err error) {
	err = l.eachProcess(unit, func(p process) error {
		pids = append(pids, p.pid)
		return nil
	})
	return pids, err
}

// Log returns all that a unit has logged.
func (l *Lab) Log(unit string) (string, error) {
	daemons, err := l.daemons(unit)
	var log strings.Builder
	for _, d := range daemons {
		text, err := os.ReadFile(d.logPath())
		if err != nil {
			return "", err
		}
		log.Write(text)
	}
	return log.String(), err
}

func (l *Lab) eachProcess(unit string, fn func(process) error) error {
	daemons, err := l.daemons(unit)
	for _, d := range daemons {
		p, running := d.process()
		if !running {
			return fmt.Errorf("%s is not running", d)
		}
		err := fn(p)
		p.close()
		if err != nil {
			return err
		}
	}
	return err
}

func (l *Lab) start(ctx context.Context, unit string, wait bool) error {
	daemons, err := l.daemons(unit)
	for i, d := range daemons {
		if err := d.launch(ctx); err != nil {
			return err
		}
		if wait || i < len(daemons)-1 {
			if err := d.awaitReady(ctx); err != nil {
				return err
			}
		}
	}
	return err
}

func (l *Lab) end(unit string, signal unix.Signal) error {
	daemons, err := l.daemons(unit)
	for _, d := range slices.Backward(daemons) {
		if err := d.end(signal); err != nil {
			return err
		}
	}
	return err
}

// daemons returns a unit's programs, in the order that they start.
func (l *Lab) daemons(unit string) ([]daemon, error) {
	name, part, _ := strings.Cut(unit, "/")
	switch node := l.Node(name); {
	case unit == name && node.isServer():
		return []daemon{l.serverDaemon(node)}, nil
	case unit == name && node.indexIn(l.NATS()) >= 0:
		return []daemon{l.natsDaemon(node)}, nil
	case unit == postgresNode && l.Options.clustered():
		return []daemon{l.postgresDaemon()}, nil
	case node.isHost() && part == "agent":
		return []daemon{l.agentDaemon(node)}, nil
	case (node.isHost() || name == l.Outside().Name) && part == "bgp" && l.Options.BGP:
		return l.routingDaemons(node), nil
	case node.isHost() && part == "ovs":
		return []daemon{ovsdbDaemon(node), vswitchdDaemon(node)}, nil
	}
	var names []string
	for _, node := range l.controlNodes() {
		names = append(names, node.Name)
	}
	return nil, fmt.Errorf("there is no unit %q: name %s, HOST/agent or HOST/ovs, with a host from h1 to h%d",
		unit, strings.Join(names, ", "), l.Options.Hosts)
}
