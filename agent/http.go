package agent

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"

	"neutrino/agent/plug"
	"neutrino/control/rpc"
)

// StatusPath answers GET on the local socket with a Status.
const StatusPath = "/v1/status"

var errNoSuchPort = errors.New("there is no such port")

// MetricsHandler serves what anyone may read: /metrics, /healthz and /readyz.
func (a *Agent) MetricsHandler() *http.ServeMux {
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(a.metrics.registry, promhttp.HandlerOpts{
		ErrorHandling: promhttp.ContinueOnError, Registry: a.metrics.registry,
	}))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, r *http.Request) {
		const patience = 10 * time.Second
		ctx, cancel := context.WithTimeout(r.Context(), patience)
		defer cancel()
		if err := a.Ping(ctx); err != nil {
			http.Error(w, "the agent's loop does not answer", http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	})
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		select {
		case <-a.ready:
			fmt.Fprintln(w, "ok")
		default:
			http.Error(w, "the first full sync is not complete: see `neutrino status`", http.StatusServiceUnavailable)
		}
	})
	return mux
}

// LocalHandler serves the unix socket: MetricsHandler's paths, and those that are only for root.
func (a *Agent) LocalHandler() *http.ServeMux {
	mux := a.MetricsHandler()
	mux.HandleFunc("GET "+StatusPath, func(w http.ResponseWriter, r *http.Request) {
		status, err := a.Status(r.Context())
		reply(w, status, err)
	})
	mux.HandleFunc("GET "+objectsPath, a.serveObjects)
	mux.HandleFunc("POST /v1/resync", func(w http.ResponseWriter, r *http.Request) {
		reply(w, struct{}{}, a.Resync(r.Context()))
	})
	mux.HandleFunc("POST /v1/catch-up", func(w http.ResponseWriter, r *http.Request) {
		reply(w, struct{}{}, a.CatchUp(r.Context()))
	})
	mux.HandleFunc("GET "+plug.PortsPath+"{id}", func(w http.ResponseWriter, r *http.Request) {
		port, err := a.port(r.Context(), r.PathValue("id"))
		reply(w, port, err)
	})
	return mux
}

func reply(w http.ResponseWriter, body any, err error) {
	switch {
	case errors.Is(err, errNoSuchPort):
		http.Error(w, err.Error(), http.StatusNotFound)
	case err != nil:
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
	default:
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(body) // fails only when the client has left
	}
}

// port answers from the replica for a port that is plugged here, so that ACTIVE is never
// ahead of the tables. For any other it asks the server, whose word on the binding is newer.
func (a *Agent) port(ctx context.Context, id string) (plug.PortReply, error) {
	var plugged bool
	held, err := ask(ctx, a, func() plug.PortReply {
		held := plug.PortReply{Host: a.config.Host, IntegrationBridge: a.config.IntegrationBridge, OVSRunDir: a.config.OVSRunDir}
		if port := a.replica.Ports.Get(nil, id); port != nil {
			if network := a.replica.Networks.Get(nil, port.NetworkID); network != nil {
				held.Port, held.Network, held.Error = *port, *network, errorText(a.l2.Problem(id))
				plugged = a.replica.Plugs.Get(nil, id) != nil
			}
		}
		return held
	})
	if err != nil || plugged {
		return held, err
	}
	fetched, err := a.fetchPort(ctx, id, held)
	if err != nil && !errors.Is(err, errNoSuchPort) && held.Port.ID != "" {
		return held, nil
	}
	return fetched, err
}

func (a *Agent) fetchPort(ctx context.Context, id string, into plug.PortReply) (plug.PortReply, error) {
	const patience = 2 * time.Second
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	port, err := rpc.GetDeviceDetails.Do(ctx, a.link, rpc.ID{ID: id})
	if err != nil {
		return into, err
	} else if port == nil {
		return into, fmt.Errorf("%w, or it is a router's or a floating IP's: see `openstack port list`", errNoSuchPort)
	}
	networks, err := rpc.GetNetworksDetailsList.Do(ctx, a.link, rpc.IDs{IDs: []string{port.NetworkID}})
	if err != nil {
		return into, err
	} else if len(networks) == 0 {
		return into, fmt.Errorf("%w: its network was just deleted", errNoSuchPort)
	}
	into.Port, into.Network = *port, networks[0]
	return into, nil
}
