package local

import (
	"net/netip"
	"time"

	"neutrino/agent/hostnet"
	"neutrino/agent/ovs"
	"neutrino/agent/state"
	"neutrino/control/model"
	"neutrino/loader"
)

// Status is the answer to GET /v1/status. Every Problem is empty when all is well.
type Status struct {
	Host       string           `json:"host"`
	Version    string           `json:"version,omitempty"`
	LocalIP    netip.Addr       `json:"local_ip"`
	TunnelType model.TunnelType `json:"tunnel_type,omitempty"`
	// Ready means that a full sync has been completed.
	Ready          bool           `json:"ready"`
	SyncAgeSeconds float64        `json:"sync_age_seconds,omitempty"`
	Server         ServerStatus   `json:"server"`
	Switch         SwitchStatus   `json:"ovs"`
	Uplinks        []UplinkStatus `json:"uplinks"`
	// MergedBy names the device that merges tunnelled TCP, if the underlay runs at TC.
	MergedBy string `json:"tcp_merged_by,omitempty"`
	// Ports counts the plugged devices, and AdmittedPorts those that carry traffic.
	Ports         int      `json:"ports"`
	AdmittedPorts int      `json:"admitted_ports"`
	Gateways      Gateways `json:"gateways"`
	// RoutedNetworks are the physical networks that this host reaches by routing. RouteTable is set if there are any.
	RoutedNetworks []string `json:"routed_networks,omitempty"`
	RouteTable     uint32   `json:"route_table,omitempty"`
	// Routes are those that this host has written for its routing daemon to announce.
	Routes []hostnet.Route `json:"routes,omitempty"`
	// RouteProblem says why they are not as they should be.
	RouteProblem string `json:"route_problem,omitempty"`
	// RestoredFrom is the time of the snapshot that the agent runs on until it hears the server.
	RestoredFrom time.Time `json:"restored_from,omitzero"`
	// Disabled lists this host's agents whose admin_state_up is false.
	Disabled []model.AgentType `json:"disabled_agents"`
	Failing  []Failure         `json:"failing"`
	// LinkProblems are by physical network.
	LinkProblems map[string]string `json:"link_problems,omitempty"`
	// BrokenPaths lead to the hosts that this one may have traffic for.
	BrokenPaths []Path `json:"broken_paths,omitempty"`
	// Rival is the address of another machine that has lately tried to be this host.
	Rival string `json:"rival,omitempty"`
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
	// XDPLimit says what XDP runs here but leaves to TC.
	XDPLimit string `json:"xdp_limit,omitempty"`
	// Packets are read from the pins, so the agent's own answer has none.
	Packets *loader.UplinkCounts `json:"packets,omitempty"`
	Problem string               `json:"problem,omitempty"`
}

// Failure is an object that is not programmed as it should be.
type Failure struct {
	Kind    state.Kind `json:"kind"`
	ID      string     `json:"id"`
	Problem string     `json:"problem"`
}

// Gateways is what a host believes about gateways.
type Gateways struct {
	// Standings has this host first, and then its watched peers.
	Standings []HostStanding `json:"standings"`
	// Addresses are those that this host announces, stands by for or sends through.
	Addresses []AddressStatus `json:"addresses"`
}

// HostStanding is a host's HA state on a physical network.
type HostStanding struct {
	Host            string `json:"host"`
	PhysicalNetwork string `json:"physical_network"`
	// Standing is fit, alone, waiting, impaired, listening, unlinked or silent.
	Standing     string `json:"standing"`
	AgentStopped bool   `json:"agent_stopped,omitempty"`
}

// AddressStatus says which host announces an address.
type AddressStatus struct {
	Address netip.Addr `json:"address"`
	VNI     uint32     `json:"vni"`
	// Kind is router, floating_ip or vip.
	Kind   string `json:"kind"`
	Holder string `json:"holder"`
	// Announced means by this host.
	Announced bool `json:"announced"`
	// Hosts are the candidates, in order of preference.
	Hosts []string `json:"hosts"`
	// Routed means that all of Announcers have a route for it. Holder is then the one that sends for hosts without a link.
	Routed     bool     `json:"routed,omitempty"`
	Announcers []string `json:"announcers,omitempty"`
}

// PortReply is what the agent knows of a port, which need not be bound to its host.
type PortReply struct {
	Port    model.Port    `json:"port"`
	Network model.Network `json:"network"`
	// Host is the agent's own host.
	Host              string `json:"host"`
	IntegrationBridge string `json:"integration_bridge"`
	// OVSRunDir is set if the agent was configured with one.
	OVSRunDir string `json:"ovs_run_dir,omitempty"`
	// Prepared means that the port is on another host, and would follow its workload here.
	Prepared bool `json:"prepared,omitempty"`
	// Error says why the port cannot be programmed, if that is so.
	Error string `json:"error,omitempty"`
}

// Announcer is the host that answers for an address on a physical network.
type Announcer struct {
	VNI     uint32     `json:"vni"`
	Address netip.Addr `json:"address"`
	Host    string     `json:"host"`
	// Routed means that all of Hosts announce it, by routes.
	Routed bool     `json:"routed,omitempty"`
	Hosts  []string `json:"hosts,omitempty"`
}
