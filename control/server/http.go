package server

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	"neutrino/control/api"
	"neutrino/control/identity"
	"neutrino/control/rpc"
	"neutrino/control/store"
)

const shutdownGrace = 5 * time.Second

func (s *Server) routes() http.Handler {
	resources := api.New(s.Core.Engine, api.Options{Authenticate: s.Identity.Authenticate, Log: s.config.Log})
	mux := http.NewServeMux()
	for prefix, handler := range map[string]http.Handler{
		identity.Prefix:   inOwnTurn("identity", s.Identity.Handler()),
		api.NetworkPrefix: resources, api.LoadBalancerPrefix: resources, api.KeyManagerPrefix: resources,
	} {
		handler = s.metrics.measure(prefix[1:], handler)
		mux.Handle(prefix, handler)
		mux.Handle(prefix+"/", handler)
	}
	mux.Handle("POST "+api.NetworkPrefix+"/v2.0/"+rpc.QuestionsPath, s.metrics.measure("questions", http.HandlerFunc(s.serveQuestion)))
	mux.Handle("POST "+rpc.JoinPath, s.metrics.measure("join", s.Identity.JoinHandler(s.certificates, s.Bus.URLs)))
	mux.Handle("GET /metrics", s.metrics.handler())
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", s.serveReady)
	mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "This is a Neutrino server. Its auth URL ends in "+identity.Prefix+"/v3.", http.StatusNotFound)
	})
	return mux
}

// inOwnTurn keeps a handler's writes from queueing with the server's own.
func inOwnTurn(name string, handler http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		handler.ServeHTTP(w, r.WithContext(store.For(r.Context(), store.Party{Name: name})))
	})
}

func (s *Server) serveReady(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithTimeout(r.Context(), 2*time.Second)
	defer cancel()
	switch _, err := s.Core.Store.ReadOrigin(ctx); {
	case err != nil:
		http.Error(w, "the database does not answer", http.StatusServiceUnavailable)
	case !s.Bus.Connected():
		http.Error(w, "the bus is unreachable", http.StatusServiceUnavailable)
	case !s.canWrite(ctx):
		http.Error(w, "the database takes no writes: it is full, read-only, locked, or waiting for a replica", http.StatusServiceUnavailable)
	default:
		fmt.Fprintln(w, "ok")
	}
}

// listen writes clouds.yaml before it serves, so that whoever finds the server ready finds the file.
func (s *Server) listen(ctx context.Context) error {
	var listeners []net.Listener
	for _, address := range s.config.Listen {
		listener, err := (&net.ListenConfig{}).Listen(ctx, "tcp", address)
		if err != nil {
			return fmt.Errorf("serve the API: %w: choose another --listen", err)
		}
		s.onClose(func() { _ = listener.Close() }) // unless the HTTP server has
		bound := listener.Addr().(*net.TCPAddr)
		if bound.IP.IsLoopback() {
			listeners, s.urls = append(listeners, listener), append(s.urls, "http://"+bound.String())
			continue
		}
		host, _, _ := net.SplitHostPort(address)
		listeners = append(listeners, tls.NewListener(listener, s.certificates.ServerTLS()))
		s.urls = append(s.urls, "https://"+net.JoinHostPort(s.ownName(host), fmt.Sprint(bound.Port)))
	}
	slices.SortStableFunc(s.urls, func(a, b string) int { return strings.Index(a, ":") - strings.Index(b, ":") }) // http first
	if err := s.announce(ctx); err != nil {
		return err
	}
	s.serve(listeners)
	return nil
}

// ownName is what to call an address in clouds.yaml, where it must match the certificate.
func (s *Server) ownName(host string) string {
	leaf := s.certificates.Chain.Leaf
	switch {
	case leaf != nil && leaf.VerifyHostname(host) != nil && len(leaf.DNSNames) > 0:
		return leaf.DNSNames[0]
	case !isWildcard(host):
		return host
	case len(s.config.TLSNames) > 0:
		return s.config.TLSNames[0]
	}
	return hostname()
}

func (s *Server) announce(ctx context.Context) error {
	password, err := s.Identity.AdminPassword(ctx)
	if err != nil {
		return err
	}
	details := []any{"api", s.urls, "bus", s.Bus.URLs(hostname())}
	if password != "" {
		if err := writeClouds(s.config, s.URL(), password); err != nil {
			return err
		}
		details = append(details, "clouds", s.config.CloudsPath(),
			"use", "export OS_CLIENT_CONFIG_FILE="+s.config.CloudsPath()+" OS_CLOUD="+CloudName)
	}
	s.config.Log.Info("server started", details...)
	return nil
}

// httpLog passes on what the HTTP server says. A balancer's every TCP health check is a
// failed TLS handshake, so those are shown only when debugging.
type httpLog struct{ log *slog.Logger }

func (l httpLog) Write(line []byte) (int, error) {
	level, text := slog.LevelWarn, strings.TrimSpace(string(line))
	if strings.HasPrefix(text, "http: TLS handshake error") {
		level = slog.LevelDebug
	}
	l.log.Log(context.Background(), level, "HTTP server", "message", text)
	return len(line), nil
}

func (s *Server) serve(listeners []net.Listener) {
	s.Handler = s.routes()
	server := &http.Server{
		Handler:           s.Handler,
		ReadHeaderTimeout: 10 * time.Second,
		ReadTimeout:       time.Minute,
		WriteTimeout:      5 * time.Minute,
		IdleTimeout:       2 * time.Minute,
		MaxHeaderBytes:    256 << 10,
		ErrorLog:          log.New(httpLog{s.config.Log}, "", 0),
	}
	for _, listener := range listeners {
		go func() {
			if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
				s.fail(fmt.Errorf("serve the API on %s: %w", listener.Addr(), err))
			}
		}()
	}
	s.onClose(func() {
		ctx, cancel := context.WithTimeout(context.Background(), shutdownGrace)
		defer cancel()
		if server.Shutdown(ctx) != nil {
			_ = server.Close() // a request that is cut off commits nothing
		}
	})
}
