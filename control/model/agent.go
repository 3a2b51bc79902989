package model

import (
	"net/netip"
	"slices"
)

// AgentType is one of the three Neutron agents that a host registers as.
type AgentType string

// The agent types.
const (
	AgentL2 AgentType = "Open vSwitch agent"
	AgentL3 AgentType = "L3 agent"
	AgentLB AgentType = "Loadbalancer agent"
)

// AgentState is one heartbeat.
type AgentState struct {
	AgentType        AgentType `json:"agent_type"`
	Binary           string    `json:"binary"`
	Topic            string    `json:"topic"`
	AvailabilityZone string    `json:"availability_zone,omitempty"`
	// Configurations has Neutron's keys. The server reads the l2 agent's
	// "bridge_mappings" to learn which physical networks the host reaches, and the
	// lb agent's "device_drivers".
	Configurations map[string]any `json:"configurations"`
	// StartFlag is set until one report of this process has succeeded.
	StartFlag bool `json:"start_flag,omitempty"`
	// Unsynced is set until this process has written the maps in full.
	Unsynced bool `json:"unsynced,omitempty"`
	// ResourceVersions maps each resource to the versions that the agent reads, oldest first.
	ResourceVersions map[string][]string `json:"resource_versions,omitempty"`
	// Features are what the agent can do that those of earlier releases cannot.
	Features []Feature `json:"features,omitempty"`
	// Machine is zero from the first release.
	Machine Machine `json:"machine,omitzero"`
}

// Machine tells apart two that have one host's credential, as after a disk was cloned.
type Machine struct {
	// ID lasts until the machine reboots.
	ID       string     `json:"id"`
	TunnelIP netip.Addr `json:"tunnel_ip"`
}

// Feature is something that the server asks only of the hosts that have it.
type Feature string

const (
	// FeatureReleases means that the host confirms when a released address has left it.
	FeatureReleases Feature = "confirm_releases"
	// FeatureShares means that it steers SNAT replies by SNATShares.
	FeatureShares Feature = "snat_shares"
	// FeatureForwarding means that it knows port forwardings.
	FeatureForwarding Feature = "port_forwarding"
	// FeatureAnnouncing means that it reports when it announces another host's floating IP.
	FeatureAnnouncing Feature = "report_announced"
	// FeatureMoves means that it prepares a port which is still on another host, and hands its own over.
	FeatureMoves Feature = "live_migration"
)

// Features are all that this release has.
var Features = []Feature{FeatureReleases, FeatureShares, FeatureForwarding, FeatureAnnouncing, FeatureMoves}

// Liveness is the server's answer to a heartbeat.
type Liveness string

// The answers. AgentRevived means that the previous heartbeat had expired.
const (
	AgentNew     Liveness = "new"
	AgentAlive   Liveness = "alive"
	AgentRevived Liveness = "revived"
)

// TunnelType is an encapsulation between hosts.
type TunnelType string

// The tunnel types.
const (
	TunnelVXLAN  TunnelType = "vxlan"
	TunnelGeneve TunnelType = "geneve"
	TunnelGRE    TunnelType = "gre"
)

// Overhead is how many bytes smaller than the underlay's MTU a tenant network's must be.
func (t TunnelType) Overhead(ipv6Underlay bool) int {
	const ipv4Header, ipv6Header, innerEthernet = 20, 40, 14
	encapsulation := 16 // UDP, then VXLAN or Geneve
	if t == TunnelGRE {
		encapsulation = 8 // with a key
	}
	if ipv6Underlay {
		return ipv6Header + encapsulation + innerEthernet
	}
	return ipv4Header + encapsulation + innerEthernet
}

// Host is a tunnel endpoint.
type Host struct {
	Name string `json:"host"`
	// Number is 1 to MaxHostNumber, and indexes the dataplane's table of hosts.
	Number   uint16     `json:"number"`
	TunnelIP netip.Addr `json:"ip_address"`
	// MAC is the address that the host sends to physical networks from.
	MAC MAC `json:"mac_address"`
	// Secret signs the probes of this host and its answers. Every agent knows it, and nobody else may.
	Secret []byte `json:"secret,omitempty"`
	// PhysicalNetworks are those that the host has a link to.
	PhysicalNetworks []string `json:"physical_networks,omitempty"`
	// RoutedNetworks are those of them that it reaches by routing, with no shared segment.
	RoutedNetworks []string `json:"routed_networks,omitempty"`
	// ECN means that the host copies congestion marks from a tunnel's header to its packet.
	ECN bool `json:"ecn,omitempty"`
	// KeepsRelaying means that it finishes its relayed connections when another host is on duty, and passes on those that it does not know.
	KeepsRelaying bool `json:"keeps_relaying,omitempty"`
}

// HasLink reports whether the host, which may be nil, is set up with a link to the physical network.
func (h *Host) HasLink(network *Network) bool {
	return h != nil && slices.Contains(h.PhysicalNetworks, network.PhysicalNetwork)
}

// Routes reports whether that link is a routed one.
func (h *Host) Routes(network *Network) bool {
	return h != nil && slices.Contains(h.RoutedNetworks, network.PhysicalNetwork)
}
