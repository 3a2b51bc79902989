package agent

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"time"

	"neutrino/agent/gateway"
	"neutrino/agent/ovs"
	"neutrino/agent/state"
	"neutrino/control/model"
	"neutrino/loader"
)

// Status is the answer to GET /v1/status. Every Problem is empty when all is well.
type Status struct {
	Host       string           `json:"host"`
	LocalIP    netip.Addr       `json:"local_ip"`
	TunnelType model.TunnelType `json:"tunnel_type,omitempty"`
	// Ready means that a full sync has been completed.
	Ready          bool           `json:"ready"`
	SyncAgeSeconds float64        `json:"sync_age_seconds,omitempty"`
	Server         ServerStatus   `json:"server"`
	Switch         SwitchStatus   `json:"ovs"`
	Uplinks        []UplinkStatus `json:"uplinks"`
	// Ports counts the plugged devices, and AdmittedPorts those that carry traffic.
	Ports         int            `json:"ports"`
	AdmittedPorts int            `json:"admitted_ports"`
	Gateways      gateway.Status `json:"gateways"`
	// RestoredFrom is the time of the snapshot that the agent runs on until it hears the server.
	RestoredFrom time.Time `json:"restored_from,omitzero"`
	// Disabled lists this host's agents whose admin_state_up is false.
	Disabled []model.AgentType `json:"disabled_agents"`
	Failing  []Failure         `json:"failing"`
}

// ServerStatus is the state of the link to the server.
type ServerStatus struct {
	Problem        string `json:"problem,omitempty"`
	WaitingReports int    `json:"waiting_reports"`
}

// SwitchStatus is the state of Open vSwitch.
type SwitchStatus struct {
	Datapath ovs.Datapath `json:"datapath,omitempty"`
	Problem  string       `json:"problem,omitempty"`
}

// UplinkStatus says where an uplink's programs run.
type UplinkStatus struct {
	Name      string      `json:"name"`
	Hook      loader.Hook `json:"hook,omitempty"`
	WhyNotXDP string      `json:"why_not_xdp,omitempty"`
	Problem   string      `json:"problem,omitempty"`
}

// Failure is an object that is not programmed as it should be.
type Failure struct {
	Kind    state.Kind `json:"kind"`
	ID      string     `json:"id"`
	Problem string     `json:"problem"`
}

// Status returns the agent's state.
func (a *Agent) Status(ctx context.Context) (Status, error) { return ask(ctx, a, a.status) }

func (a *Agent) status() Status {
	status := Status{
		Host: a.config.Host, LocalIP: a.config.LocalIP, TunnelType: a.replica.Wiring.Get(nil, a.replica.Self).TunnelType,
		Ready: !a.lastSync.IsZero(), Server: ServerStatus{Problem: a.fetcher.Problem()},
		Switch:  SwitchStatus{Datapath: a.found.datapath, Problem: cmp.Or(a.edges.Switch.Health().Problem(), errorText(a.found.err))},
		Uplinks: append([]UplinkStatus{}, a.found.uplinks...), Ports: len(a.found.plugs),
		Disabled: []model.AgentType{}, Failing: a.failures(), Gateways: a.GatewayStatus(),
	}
	if a.restored != nil {
		status.RestoredFrom = a.restored.Written
	}
	if status.Ready {
		status.SyncAgeSeconds = time.Since(a.lastSync).Round(time.Millisecond).Seconds()
	}
	slices.SortFunc(status.Uplinks, func(a, b UplinkStatus) int { return cmp.Compare(a.Name, b.Name) })
	for _, plug := range a.found.plugs {
		if plug.Admitted {
			status.AdmittedPorts++
		}
	}
	for _, m := range a.managers {
		problem := cmp.Or(m.heartbeat.problem.Load(), new("no heartbeat has been answered yet"))
		status.Server.Problem = cmp.Or(status.Server.Problem, *problem)
		status.Server.WaitingReports += m.calls.length()
		if m.disabled {
			status.Disabled = append(status.Disabled, m.heartbeat.state.Load().AgentType)
		}
	}
	return status
}

func (a *Agent) failures() []Failure {
	failures := []Failure{}
	for failed, news := range a.plans.failing {
		if !news {
			continue
		}
		failures = append(failures, Failure{failed.object.Kind, failed.object.ID, failed.err().Error()})
	}
	if a.covered.Plugged == a.pluggedTicket {
		for id := range a.found.plugs {
			if err := a.l2.Problem(id); err != nil {
				failures = append(failures, Failure{state.KindPlug, id, err.Error()})
			}
		}
	}
	for peer, problem := range a.unreachable {
		failures = append(failures, Failure{state.KindNextHop, peer.String(), problem})
	}
	for _, problem := range []string{a.underlayTrouble.last, a.flushTrouble.last, a.snapshotTrouble.last} {
		if problem != "" {
			failures = append(failures, Failure{state.KindHost, a.config.Host, problem})
		}
	}
	slices.SortFunc(failures, func(a, b Failure) int { return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.ID, b.ID)) })
	return failures
}
