// Package config is the agent's settings, and the files in its state folder. The daemon shares it
// with the commands that examine or clean a host.
package config

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"neutrino/agent/gateway/liveness"
	"neutrino/agent/ovs"
	"neutrino/control/model"
	"neutrino/loader"
)

// DefaultRouteTable is the one that the shipped configuration of BIRD reads.
const DefaultRouteTable = 242

// Hook is where the uplinks' programs run.
type Hook string

// The hooks. HookXDP falls back to HookTC on an uplink that cannot run native XDP.
const (
	HookXDP Hook = "xdp"
	HookTC  Hook = "tc"
)

// Config is how the agent behaves. Start from Default.
type Config struct {
	Host             string
	AvailabilityZone string
	LocalIP          netip.Addr
	// TunnelType is empty to accept the deployment's.
	TunnelType model.TunnelType
	// BridgeMappings and PhysicalInterfaces are by the physical network's name.
	BridgeMappings, PhysicalInterfaces map[string]string
	// RoutedNetworks are the physical networks that the host reaches by routing. It announces their addresses in RouteTable.
	RoutedNetworks               []string
	RouteTable                   uint32
	IntegrationBridge, OVSRunDir string
	Hook                         Hook
	InheritDSCP                  bool
	FlowQuota                    uint32
	Timeouts                     loader.Timeouts

	ReportInterval, ResyncInterval time.Duration
	liveness.Timers
	// LogInterval is how often the change log is read, and RetryInterval how often a failed write is tried again.
	LogInterval, RetryInterval time.Duration
}

// Default lacks only Host and LocalIP.
func Default() Config {
	return Config{
		AvailabilityZone: "nova", IntegrationBridge: ovs.DefaultIntegrationBridge, Hook: HookXDP, RouteTable: DefaultRouteTable,
		FlowQuota: 65536, Timeouts: loader.DefaultTimeouts, Timers: liveness.DefaultTimers,
		ReportInterval: 10 * time.Second, ResyncInterval: 5 * time.Minute, LogInterval: 2 * time.Second, RetryInterval: time.Second,
	}
}

// TimeoutSetting is one field of loader.Timeouts.
type TimeoutSetting struct {
	Key, Meaning string
	Seconds      *uint32
}

// TimeoutSettings names the fields of Timeouts as the configuration does.
func (c *Config) TimeoutSettings() []TimeoutSetting {
	return []TimeoutSetting{
		{"tcp_opening_timeout", "a TCP connection that is being opened", &c.Timeouts.TcpOpening},
		{"tcp_established_timeout", "an established TCP connection", &c.Timeouts.TcpEstablished},
		{"tcp_closing_timeout", "a half-closed TCP connection", &c.Timeouts.TcpClosing},
		{"tcp_closed_timeout", "a closed TCP connection", &c.Timeouts.TcpClosed},
		{"datagram_opening_timeout", "a new flow of any other protocol", &c.Timeouts.DatagramOpening},
		{"datagram_established_timeout", "an established flow of any other protocol", &c.Timeouts.DatagramEstablished},
	}
}

// Switch returns the settings of Open vSwitch.
func (c *Config) Switch() ovs.Config {
	return ovs.Config{RunDir: c.OVSRunDir, IntegrationBridge: c.IntegrationBridge, BridgeMappings: c.BridgeMappings, Uplinks: c.PhysicalInterfaces}
}

// Validate reports the first mistake, with its key.
func (c *Config) Validate() error {
	const shortestInterval = 100 * time.Millisecond
	switch {
	case c.Host == "":
		return errors.New("host: give this host a name")
	case !c.LocalIP.IsGlobalUnicast() || c.LocalIP.Is4In6() || c.LocalIP.Zone() != "":
		return fmt.Errorf("local_ip: other hosts cannot send to %s: give this host's address on the underlay", c.LocalIP)
	case c.TunnelType != "" && c.TunnelType != model.TunnelVXLAN && c.TunnelType != model.TunnelGeneve && c.TunnelType != model.TunnelGRE:
		return fmt.Errorf("tunnel_type: %q is none of vxlan, geneve and gre", c.TunnelType)
	case c.Hook != HookXDP && c.Hook != HookTC:
		return fmt.Errorf("hook: %q is neither xdp nor tc", c.Hook)
	case c.FlowQuota == 0:
		return errors.New("flow_quota: it must be above 0")
	case c.RouteTable == unix.RT_TABLE_UNSPEC || c.RouteTable == unix.RT_TABLE_LOCAL:
		return fmt.Errorf("route_table: the kernel keeps table %d for itself: give another, or 254 for the main one", c.RouteTable)
	case c.ReportInterval < shortestInterval:
		return fmt.Errorf("report_interval: %s is less than %s", c.ReportInterval, shortestInterval)
	case c.HoldDown < time.Second:
		return fmt.Errorf("hold_down: %s is less than 1s", c.HoldDown)
	case c.OutdatedAfter < 5*time.Second:
		return fmt.Errorf("outdated_after: %s is less than 5s", c.OutdatedAfter)
	case c.ResyncInterval < shortestInterval:
		return fmt.Errorf("resync_interval: %s is less than %s", c.ResyncInterval, shortestInterval)
	}
	for _, timeout := range c.TimeoutSettings() {
		const year = 365 * 24 * 3600
		if *timeout.Seconds == 0 || *timeout.Seconds > year {
			return fmt.Errorf("%s: it must be from one second to a year", timeout.Key)
		}
	}
	for i, name := range c.RoutedNetworks {
		if name == "" || strings.ContainsAny(name, ": ") || slices.Index(c.RoutedNetworks, name) != i {
			return fmt.Errorf("routed_networks: %q is empty, repeated or more than a name: list each physical network once, with no device", name)
		} else if _, bridged := c.BridgeMappings[name]; bridged {
			return fmt.Errorf("routed_networks: physical network %q is in bridge_mappings too: remove it from one", name)
		}
	}
	if err := ovs.CheckDeviceName(c.IntegrationBridge); err != nil {
		return fmt.Errorf("integration_bridge: %w", err)
	}
	if err := c.Switch().Validate(); err != nil {
		return fmt.Errorf("bridge_mappings, physical_interfaces: %w", err)
	}
	return nil
}
