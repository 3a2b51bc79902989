package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"neutrino/agent/hostnet"
	"neutrino/agent/ovs"
	"neutrino/agent/plug"
	"neutrino/agent/snapshot"
	"neutrino/control/rpc"
	"neutrino/loader"
)

// Options are a Config, and where the daemon finds and keeps things.
type Options struct {
	Config
	// Server and Token are used only to join.
	Server, Token            string
	StateDir, RunDir, PinDir string
	// MetricsListen is empty to serve metrics only on the local socket.
	MetricsListen string
	MapSizes      map[string]uint32
	// Started, if set, runs beside the agent, which does not wait for a sync to call it. It gets Agent.Ping.
	Started func(ctx context.Context, ping func(context.Context) error)
}

// Validate reports the first mistake in the Config or the map sizes, with its key.
func (o *Options) Validate() error {
	if err := o.Config.Validate(); err != nil {
		return err
	}
	if err := loader.CheckMapSizes(o.MapSizes); err != nil {
		return fmt.Errorf("map_size: %w", err)
	}
	return nil
}

// Serve runs the agent of this network namespace until ctx ends.
func Serve(ctx context.Context, options Options, log *slog.Logger) error {
	if err := options.check(); err != nil {
		return err
	}
	credential, err := options.Credential()
	if err != nil {
		return err
	}
	var open closers
	defer open.close()
	edges, err := options.openKernel(ctx, &open, log)
	if err != nil {
		return err
	}
	local, public, err := options.listen(ctx, &open)
	if err != nil {
		return err
	}
	var started atomic.Pointer[Agent]
	serveHTTP(&open, local, &started, (*Agent).LocalHandler)
	if public != nil {
		serveHTTP(&open, public, &started, (*Agent).MetricsHandler)
	}
	if credential.Host == "" {
		if credential, err = options.join(ctx); err != nil {
			return ignoreAfter(ctx, err)
		}
	}
	conn, err := rpc.Dial(credential, func() {
		if agent := started.Load(); agent != nil {
			agent.Reconnected()
		}
	})
	if err != nil {
		return err
	}
	open.add(conn.Close)
	edges.Bus = rpc.NewClient(conn, options.Host)
	agent, err := New(options.Config, edges, log)
	if err != nil {
		return err
	}
	started.Store(agent)
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	if options.Started != nil {
		go options.Started(ctx, agent.Ping)
	}
	return agent.Run(ctx)
}

// ignoreAfter drops an error that only says that the agent was asked to stop.
func ignoreAfter(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return nil
	}
	return err
}

// closers undo what Serve opened, last first.
type closers []func()

func (c *closers) add(undo func()) { *c = append(*c, undo) }

func (c *closers) close() {
	for i := len(*c) - 1; i >= 0; i-- {
		(*c)[i]()
	}
}

// check fills in the local address, and refuses what this host cannot do, before anything is touched.
func (o *Options) check() error {
	_, _, err := o.FindUplinks()
	if !o.LocalIP.IsValid() {
		return err
	}
	return cmp.Or(o.Validate(), err)
}

// openKernel returns every edge but the bus. The pin folder's lock keeps a second agent from going further.
func (o *Options) openKernel(ctx context.Context, open *closers, log *slog.Logger) (edges Edges, err error) {
	state := stateDir(o.StateDir)
	if _, err := state.load(originFile, &edges.Origin); err != nil {
		return edges, err
	}
	edges.SaveOrigin = func(origin rpc.Origin) error { return state.save(originFile, origin) }
	edges.Snapshot = snapshot.NewStore(o.StateDir)
	edges.Plugger = probePlugger{o.Probes()}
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

	links := kernelLinks{Originals: hostnet.OriginalsIn(o.RunDir)}
	if links.Monitor, err = hostnet.NewMonitor(); err != nil {
		return edges, err
	}
	open.add(func() { _ = links.Monitor.Close() })
	if links.Sender, err = hostnet.NewSender(); err != nil {
		return edges, err
	}
	open.add(func() { _ = links.Sender.Close() })
	edges.Links = links

	config := o.Switch()
	config.Log = log
	bridge, err := ovs.Open(ctx, config)
	if err != nil {
		return edges, err
	}
	open.add(func() { _ = bridge.Close() })
	edges.Switch = bridge
	return edges, nil
}

func (o *Options) listen(ctx context.Context, open *closers) (local, public net.Listener, err error) {
	socket := filepath.Join(o.RunDir, plug.SocketName)
	if err := os.MkdirAll(o.RunDir, 0o700); err != nil {
		return nil, nil, fmt.Errorf("run_dir: %w", err)
	}
	if other, err := new(net.Dialer).DialContext(ctx, "unix", socket); err == nil {
		return nil, nil, errors.Join(fmt.Errorf("run_dir: another agent answers on %s: stop it, or choose another folder", socket), other.Close())
	}
	_ = os.Remove(socket) // a crash leaves it behind; Listen reports one that stays
	if local, err = new(net.ListenConfig).Listen(ctx, "unix", socket); err != nil {
		return nil, nil, fmt.Errorf("run_dir: %w", err)
	}
	open.add(func() { _ = local.Close() })
	if err := os.Chmod(socket, 0o600); err != nil {
		return nil, nil, fmt.Errorf("run_dir: %w", err)
	}
	if o.MetricsListen != "" {
		if public, err = new(net.ListenConfig).Listen(ctx, "tcp", o.MetricsListen); err != nil {
			return nil, nil, fmt.Errorf("metrics_listen: %w", err)
		}
	}
	return local, public, nil
}

// serveHTTP answers at once, although there is no agent until the host has joined.
func serveHTTP(open *closers, listener net.Listener, started *atomic.Pointer[Agent], routes func(*Agent) *http.ServeMux) {
	var mux atomic.Pointer[http.ServeMux]
	server := &http.Server{ReadHeaderTimeout: 10 * time.Second, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		agent := started.Load()
		if agent == nil && r.URL.Path == "/healthz" {
			fmt.Fprintln(w, "ok")
			return
		} else if agent == nil {
			http.Error(w, "the agent is waiting for the server to let it join", http.StatusServiceUnavailable)
			return
		}
		if mux.Load() == nil {
			mux.Store(routes(agent))
		}
		mux.Load().ServeHTTP(w, r)
	})}
	open.add(func() { _ = server.Close() })
	go func() { _ = server.Serve(listener) }() // returns only once closed
}
