package agent

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"neutrino/agent/config"
	"neutrino/agent/hostnet"
	"neutrino/agent/inspect"
	"neutrino/agent/local"
	"neutrino/agent/ovs"
	"neutrino/agent/snapshot"
	"neutrino/control/rpc"
	"neutrino/loader"
)

// joinPatience is how long a start waits to learn whether the server takes the host. The rest of a boot may be waiting for it.
const joinPatience = 3 * time.Second

// Serve runs the agent of this network namespace until ctx ends. started runs beside it, once the host
// has joined or has tried for a while, and gets Agent.Ping.
func Serve(ctx context.Context, options config.Options, version string, started func(ctx context.Context, ping func(context.Context) error), log *slog.Logger) error {
	if err := options.CheckHost(); err != nil {
		return err
	}
	// Any other trouble with the switch may pass, and shows in the status meanwhile.
	if _, err := ovs.Examine(ctx, options.Switch()); errors.Is(err, ovs.ErrTaken) {
		return err
	}
	credential, err := options.Credential()
	if err != nil {
		return err
	}
	var open closers
	defer open.close()
	edges, err := openKernel(ctx, options, &open, log)
	if err != nil {
		return err
	}
	var running atomic.Pointer[Agent]
	socket, err := local.Listen(ctx, options.RunDir)
	if err != nil {
		return fmt.Errorf("run_dir: %w", err)
	}
	serveHTTP(&open, socket, &running, local.Routes)
	if options.MetricsListen != "" {
		public, err := new(net.ListenConfig).Listen(ctx, "tcp", options.MetricsListen)
		if err != nil {
			return fmt.Errorf("metrics_listen: %w", err)
		}
		serveHTTP(&open, public, &running, local.PublicRoutes)
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	announce := sync.OnceFunc(func() {
		go started(ctx, func(ctx context.Context) error {
			if agent := running.Load(); agent != nil {
				return agent.Ping(ctx)
			}
			return nil
		})
	})
	if credential.Host == "" {
		defer time.AfterFunc(joinPatience, announce).Stop()
		if credential, err = options.Join(ctx); err != nil && ctx.Err() != nil {
			return nil // asked to stop
		} else if err != nil {
			return err
		}
	}
	conn, err := rpc.Dial(credential, func() {
		if agent := running.Load(); agent != nil {
			agent.Reconnected()
		}
	})
	if err != nil {
		return err
	}
	open.add(conn.Close)
	client := rpc.NewClient(conn, options.Host)
	edges.Bus, edges.Questions, edges.Version = client, client.AnswerQuestions, version
	edges.BusURLs = func() []string { return append(conn.Servers(), "//"+conn.ConnectedAddr()) }
	agent, err := New(options.Config, edges, log)
	if err != nil {
		return err
	}
	running.Store(agent)
	announce()
	go func() {
		select {
		case <-agent.Ready():
			debug.FreeOSMemory() // Loading the programs takes more than all that follows.
		case <-ctx.Done():
		}
	}()
	return agent.Run(ctx)
}

// closers undo what Serve opened, last first.
type closers []func()

func (c *closers) add(undo func()) { *c = append(*c, undo) }

func (c *closers) close() {
	for i := len(*c) - 1; i >= 0; i-- {
		(*c)[i]()
	}
}

// openKernel returns every edge but the bus. The pin folder's lock keeps a second agent from going further.
func openKernel(ctx context.Context, o config.Options, open *closers, log *slog.Logger) (edges Edges, err error) {
	if edges.Origin, err = o.Origin(); err != nil {
		return edges, err
	}
	if edges.MachineID, err = hostnet.MachineID(); err != nil {
		return edges, err
	}
	edges.Dirs = inspect.Dirs{Run: o.RunDir, Pin: o.PinDir, State: o.StateDir}
	edges.SaveOrigin = o.SaveOrigin
	edges.Snapshot = snapshot.NewStore(o.StateDir)
	edges.Plugger, edges.Proxies = o.Probes(), o.Proxies()
	presence, err := hostnet.AnnounceAgent()
	if err != nil {
		return edges, err
	}
	open.add(func() { _ = presence.Close() })
	dataplane, err := loader.Open(loader.Options{PinDir: o.PinDir, MapSizes: o.MapSizes, Log: log})
	if err != nil {
		return edges, err
	}
	open.add(dataplane.Close)
	edges.Dataplane, edges.Tables = dataplane, dataplane.Tables

	links := kernelLinks{Originals: hostnet.OriginalsIn(o.RunDir), Host: o.Probes().Host}
	if links.Monitor, err = hostnet.NewMonitor(); err != nil {
		return edges, err
	}
	open.add(func() { _ = links.Monitor.Close() })
	if links.Sender, err = hostnet.NewSender(); err != nil {
		return edges, err
	}
	open.add(func() { _ = links.Sender.Close() })
	edges.Links = links

	settings := o.Switch()
	settings.Log, settings.RecordFile = log, ovs.RecordIn(o.RunDir)
	bridge, err := ovs.Open(ctx, settings)
	if err != nil {
		return edges, err
	}
	open.add(func() { _ = bridge.Close() })
	edges.Switch = bridge
	return edges, nil
}

// serveHTTP answers at once, although there is no agent until the host has joined.
func serveHTTP(open *closers, listener net.Listener, running *atomic.Pointer[Agent], routes func(local.Daemon) *http.ServeMux) {
	mux := sync.OnceValue(func() *http.ServeMux { return routes(running.Load()) })
	server := &http.Server{ReadHeaderTimeout: 10 * time.Second, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if running.Load() == nil {
			local.Joining(w, r)
		} else {
			mux().ServeHTTP(w, r)
		}
	})}
	// The listener is closed too, since Serve may not have begun.
	open.add(func() { _, _ = server.Close(), listener.Close() })
	go func() { _ = server.Serve(listener) }() // returns only once closed
}
