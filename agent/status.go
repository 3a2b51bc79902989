package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"

	"neutrino/agent/local"
	"neutrino/agent/state"
	"neutrino/agent/worker"
	"neutrino/control/model"
	"neutrino/control/rpc"
)

// Status returns the agent's state.
func (a *Agent) Status(ctx context.Context) (local.Status, error) { return ask(ctx, a, a.status) }

func (a *Agent) status() local.Status {
	status := local.Status{
		Host: a.config.Host, Version: a.edges.Version, LocalIP: a.config.LocalIP, TunnelType: a.replica.Wiring.Get(nil, a.replica.Self).TunnelType,
		Ready: !a.lastSync.IsZero(), Server: local.ServerStatus{Problem: a.fetcher.Problem()},
		Switch:  local.SwitchStatus{Datapath: a.observed.Datapath, Problem: cmp.Or(a.edges.Switch.Health().Problem(), worker.ErrorText(a.observed.Err))},
		Uplinks: append([]local.UplinkStatus{}, a.observed.Uplinks...), MergedBy: a.observed.MergedBy, Ports: len(a.observed.Plugs),
		Disabled: []model.AgentType{}, Failing: a.failures(), Gateways: a.gatewayStatus(), BrokenPaths: a.brokenPaths,
	}
	if a.gateways != nil {
		status.LinkProblems = a.gateways.Findings()
	}
	if status.RoutedNetworks = a.config.RoutedNetworks; len(status.RoutedNetworks) > 0 {
		status.RouteTable = a.config.RouteTable
	}
	status.Routes, status.RouteProblem = a.routes.Status()
	if time.Since(a.rivalAt) < rivalMemory {
		status.Rival = a.rival
	}
	if a.restored != nil {
		status.RestoredFrom = a.restored.Written
	}
	if status.Ready {
		status.SyncAgeSeconds = time.Since(a.lastSync).Round(time.Millisecond).Seconds()
	}
	slices.SortFunc(status.Uplinks, func(a, b local.UplinkStatus) int { return cmp.Compare(a.Name, b.Name) })
	for _, plug := range a.observed.Plugs {
		if plug.Admitted {
			status.AdmittedPorts++
		}
	}
	for _, m := range a.managers {
		status.Server.Problem = cmp.Or(status.Server.Problem, *m.heartbeat.Problem.Load())
		status.Server.WaitingReports += m.calls.Len()
		if m.heartbeat.Disabled.Load() {
			status.Disabled = append(status.Disabled, m.heartbeat.State.Load().AgentType)
		}
	}
	return status
}

func (a *Agent) failures() []local.Failure {
	failures := []local.Failure{}
	for object, err := range a.engine.Failures() {
		failures = append(failures, local.Failure{Kind: object.Kind, ID: object.ID, Problem: err.Error()})
	}
	unfetched := a.fetcher.Failures()
	for object, problem := range unfetched {
		failures = append(failures, local.Failure{Kind: object.Kind, ID: object.ID, Problem: problem})
	}
	if a.covered.Plugged == a.pluggedTicket {
		for id := range a.observed.Plugs {
			if err := a.l2.Problem(id); err != nil && unfetched[rpc.Ref{Kind: rpc.KindPort, ID: id}] == "" {
				failures = append(failures, local.Failure{Kind: state.KindPlug, ID: id, Problem: err.Error()})
			}
		}
	}
	for _, m := range a.managers {
		for object, problem := range m.Problems() {
			failures = append(failures, local.Failure{Kind: object.Kind, ID: object.ID, Problem: problem})
		}
	}
	for peer, problem := range a.underlay.Unreachable {
		failures = append(failures, local.Failure{Kind: state.KindNextHop, ID: peer.String(), Problem: problem})
	}
	for _, problem := range []string{a.underlay.Trouble.Last, a.flushTrouble.Last, a.snapshotTrouble.Last} {
		if problem != "" {
			failures = append(failures, local.Failure{Kind: rpc.KindHost, ID: a.config.Host, Problem: problem})
		}
	}
	slices.SortFunc(failures, func(a, b local.Failure) int { return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.ID, b.ID)) })
	return failures
}

// Port answers from the replica for a port that is plugged here, so that ACTIVE is never
// ahead of the tables. For any other it asks the server, which knows the binding first.
func (a *Agent) Port(ctx context.Context, id string) (local.PortReply, error) {
	var plugged bool
	held, err := ask(ctx, a, func() local.PortReply {
		held := local.PortReply{Host: a.config.Host, IntegrationBridge: a.config.IntegrationBridge, OVSRunDir: a.config.OVSRunDir}
		if port := a.replica.Ports.Get(nil, id); port != nil {
			arrival := a.replica.Arrivals.Get(nil, id)
			held.Error, held.Prepared = worker.ErrorText(a.l2.Problem(id)), arrival != nil && arrival.Prepared && a.observed.Plugs[id].Admitted
			if network := a.replica.Networks.Get(nil, port.NetworkID); network != nil {
				held.Port, held.Network = *port, *network
				plugged = a.replica.Plugs.Get(nil, id) != nil
			}
		}
		return held
	})
	if err != nil || plugged {
		return held, err
	}
	fetched, err := a.fetchPort(ctx, id, held)
	if err != nil && !errors.Is(err, local.ErrNoSuchPort) && held.Port.ID != "" {
		return held, nil
	}
	return fetched, err
}

func (a *Agent) fetchPort(ctx context.Context, id string, into local.PortReply) (local.PortReply, error) {
	const timeout = 2 * time.Second
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	port, err := rpc.GetDeviceDetails.Do(ctx, a.link, rpc.ID{ID: id})
	if err != nil {
		return into, err
	} else if port == nil {
		return into, fmt.Errorf("%w, or it is a router's or a floating IP's: see `openstack port list`", local.ErrNoSuchPort)
	}
	networks, err := rpc.GetNetworksDetailsList.Do(ctx, a.link, rpc.IDs{IDs: []string{port.NetworkID}})
	if err != nil {
		return into, err
	} else if len(networks) == 0 {
		return into, fmt.Errorf("%w: its network was just deleted", local.ErrNoSuchPort)
	}
	into.Port, into.Network = *port, networks[0]
	return into, nil
}

// Objects returns what the server has told this host.
func (a *Agent) Objects(ctx context.Context) (any, error) {
	objects, err := ask(ctx, a, func() map[string]any {
		objects := a.replica.Export()
		if len(a.brokenPaths) > 0 {
			objects["broken_paths"] = a.brokenPaths
		}
		return objects
	})
	if err != nil {
		return nil, err
	} else if len(objects["hosts"].([]any)) == 0 {
		return nil, errors.New("the agent has not heard from the server yet")
	}
	var announcers []local.Announcer
	for _, elected := range a.gatewayStatus().Addresses {
		announcers = append(announcers, local.Announcer{VNI: elected.VNI, Address: elected.Address, Host: elected.Holder, Routed: elected.Routed, Hosts: elected.Announcers})
		objects["announcers"] = announcers
	}
	return objects, nil
}

// Metrics serves a scrape.
func (a *Agent) Metrics() http.Handler {
	return promhttp.HandlerFor(a.metrics.Registry, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError, Registry: a.metrics.Registry})
}
