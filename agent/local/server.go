package local

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"time"
)

// ErrNoSuchPort is wrapped by the error of a Daemon.Port that is answered with 404.
var ErrNoSuchPort = errors.New("there is no such port")

// ErrNoSuchHost is the same for Daemon.Check.
var ErrNoSuchHost = errors.New("there is no host")

// Daemon is the running agent, which documents these methods.
type Daemon interface {
	Metrics() http.Handler
	Ping(ctx context.Context) error
	Ready() <-chan struct{}
	Status(ctx context.Context) (Status, error)
	Objects(ctx context.Context) (any, error)
	Port(ctx context.Context, id string) (PortReply, error)
	Check(ctx context.Context, size int, hosts ...string) ([]Path, error)
	CatchUp(ctx context.Context) error
	Resync(ctx context.Context) error
}

// Listen opens the socket, for root only.
func Listen(ctx context.Context, runDir string) (net.Listener, error) {
	socket := filepath.Join(runDir, SocketName)
	if err := os.MkdirAll(runDir, 0o700); err != nil {
		return nil, err
	}
	if other, err := new(net.Dialer).DialContext(ctx, "unix", socket); err == nil {
		return nil, errors.Join(fmt.Errorf("another agent answers on %s: stop it, or choose another folder", socket), other.Close())
	}
	_ = os.Remove(socket) // a crash leaves it behind; Listen reports one that stays
	listener, err := new(net.ListenConfig).Listen(ctx, "unix", socket)
	if err != nil {
		return nil, err
	}
	if err := os.Chmod(socket, 0o600); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}

// Joining answers until the host has joined, and so has a Daemon.
func Joining(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path == "/healthz" {
		fmt.Fprintln(w, "ok")
	} else {
		http.Error(w, "the agent is waiting for the server to let it join", http.StatusServiceUnavailable)
	}
}

// PublicRoutes are those that anyone may read: /metrics, /healthz and /readyz.
func PublicRoutes(d Daemon) *http.ServeMux {
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", d.Metrics())
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, r *http.Request) {
		const timeout = 10 * time.Second
		ctx, cancel := context.WithTimeout(r.Context(), timeout)
		defer cancel()
		if err := d.Ping(ctx); err != nil {
			http.Error(w, "the agent's loop does not answer", http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	})
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		select {
		case <-d.Ready():
			fmt.Fprintln(w, "ok")
		default:
			http.Error(w, "the first full sync is not complete: see `neutrino status`", http.StatusServiceUnavailable)
		}
	})
	return mux
}

// Routes are the socket's: the public ones, and those that are only for root.
func Routes(d Daemon) *http.ServeMux {
	mux := PublicRoutes(d)
	for pattern, answer := range map[string]func(*http.Request) (any, error){
		"GET " + StatusPath:         func(r *http.Request) (any, error) { return d.Status(r.Context()) },
		"GET " + ObjectsPath:        func(r *http.Request) (any, error) { return d.Objects(r.Context()) },
		"GET " + PortsPath + "{id}": func(r *http.Request) (any, error) { return d.Port(r.Context(), r.PathValue("id")) },
		"GET " + CheckPath: func(r *http.Request) (any, error) {
			size, _ := strconv.Atoi(r.FormValue("size")) // none means the full size
			return d.Check(r.Context(), size, r.Form["to"]...)
		},
		"POST /v1/catch-up": func(r *http.Request) (any, error) { return struct{}{}, d.CatchUp(r.Context()) },
		"POST /v1/resync":   func(r *http.Request) (any, error) { return struct{}{}, d.Resync(r.Context()) },
	} {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			switch body, err := answer(r); {
			case errors.Is(err, ErrNoSuchPort), errors.Is(err, ErrNoSuchHost):
				http.Error(w, err.Error(), http.StatusNotFound)
			case err != nil:
				http.Error(w, err.Error(), http.StatusServiceUnavailable)
			default:
				w.Header().Set("Content-Type", "application/json")
				_ = json.NewEncoder(w).Encode(body) // fails only when the client has left
			}
		})
	}
	return mux
}
