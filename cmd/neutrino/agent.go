package main

import (
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net/netip"
	"os"
	"runtime/debug"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"neutrino/agent"
	"neutrino/agent/config"
	"neutrino/agent/haproxy"
	"neutrino/agent/local"
)

// agentSettings are the agent's flags.
type agentSettings struct {
	config.Options
	mapSizes map[string]int64
	logLevel slog.Level
}

func (s *agentSettings) addFlags(flags *pflag.FlagSet) {
	s.Config, s.Proxy = config.Default(), haproxy.DefaultSettings
	flags.StringVar(&s.Host, "host", "", "this host's `name`, as ports are bound to it (default: the system's)")
	flags.StringVar(&s.Server, "server", "http://127.0.0.1:9696", "the `URL` of the server to join")
	flags.StringVar(&s.Token, "token", "", "join with this `token` from neutrino join-token; not needed once the host has joined")
	flags.StringVar(&s.StateDir, "state-dir", "/var/lib/neutrino-agent", "keep the host's credential in this `directory`")
	flags.StringVar(&s.RunDir, "run-dir", local.DefaultRunDir, "serve agent.sock in this `directory`")
	flags.StringVar(&s.PinDir, "pin-dir", "/sys/fs/bpf/neutrino", "pin programs and maps in this `directory` of a BPF filesystem")
	flags.TextVar(&s.LocalIP, "local-ip", netip.Addr{}, "this host's `address` on the underlay (default: the default route's source)")
	flags.StringVar((*string)(&s.TunnelType), "tunnel-type", "", "stop unless the deployment sends this `type`: vxlan, geneve or gre")
	flags.Var((*mappingsValue)(&s.BridgeMappings), "bridge-mappings", "the OVS bridge of each physical network, as `network:bridge`,...")
	flags.Var((*mappingsValue)(&s.PhysicalInterfaces), "physical-interfaces", "the NIC or bond of each physical network, as `network:device`,...")
	flags.StringSliceVar(&s.RoutedNetworks, "routed-networks", nil, "the physical `networks` that this host reaches by routing, with no bridge")
	flags.Uint32Var(&s.RouteTable, "route-table", s.RouteTable, "the kernel `table` into which to write their routes, for a routing daemon to announce")
	flags.StringVar(&s.IntegrationBridge, "integration-bridge", s.IntegrationBridge, "the OVS `bridge` that holds the ports")
	flags.StringVar(&s.OVSRunDir, "ovs-run-dir", "", "the `directory` of Open vSwitch's sockets (default: OVS_RUNDIR, or /var/run/openvswitch)")
	flags.StringVar((*string)(&s.Hook), "hook", string(s.Hook), "where the uplinks' programs run: xdp, which falls back to tc, or tc")
	flags.BoolVar(&s.InheritDSCP, "dscp-inherit", false, "copy the DSCP of tenants' packets to their tunnel headers, where the underlay can act on it")
	flags.StringVar(&s.AvailabilityZone, "availability-zone", s.AvailabilityZone, "this host's `zone`")
	flags.StringVar(&s.MetricsListen, "metrics-listen", "127.0.0.1:9697", "serve /metrics, /healthz and /readyz on this `address:port`; empty for none")
	flags.DurationVar(&s.ReportInterval, "report-interval", s.ReportInterval, "the time between heartbeats")
	flags.DurationVar(&s.ResyncInterval, "resync-interval", s.ResyncInterval, "about how long between full syncs, which repair drift")
	flags.DurationVar(&s.HoldDown, "hold-down", s.HoldDown, "how long this host waits, after a failure, before it takes its gateways back")
	flags.DurationVar(&s.OutdatedAfter, "outdated-after", s.OutdatedAfter, "how long this host may miss a server that its peers hear, before it gives up its gateways")
	flags.StringToInt64Var(&s.mapSizes, "map-size", nil, "a map's capacity, as `name=entries`, such as flows=4000000; repeatable")
	flags.Uint32Var(&s.FlowQuota, "flow-quota", s.FlowQuota, "how many established `flows` one port or listener may hold")
	flags.StringVar(&s.Proxy.Program, "haproxy", s.Proxy.Program, "run load balancers' proxies with this `program`; empty for none")
	flags.IntVar(&s.Proxy.MemoryMiB, "proxy-memory", s.Proxy.MemoryMiB, "the most memory that one load balancer's proxy may take, in `MiB`")
	flags.IntVar(&s.Proxy.Threads, "proxy-threads", s.Proxy.Threads, "the most `threads` that it has")
	for _, timeout := range s.TimeoutSettings() {
		flags.Var((*secondsValue)(timeout.Seconds), strings.ReplaceAll(timeout.Key, "_", "-"), "the idle time that ends "+timeout.Meaning)
	}
	flags.TextVar(&s.logLevel, "log-level", slog.LevelInfo, "the least `level` to log: debug, info, warn or error")
}

// resolve fills in the options that differ from their flags.
func (s *agentSettings) resolve() (err error) {
	if s.Host == "" {
		if s.Host, err = os.Hostname(); err != nil {
			return fmt.Errorf("host: %w", err)
		}
	}
	s.MapSizes = map[string]uint32{}
	for name, size := range s.mapSizes {
		if size < 1 || size > math.MaxUint32 {
			return fmt.Errorf("map_size: %s cannot have %d entries: give a number from 1 to %d", name, size, uint32(math.MaxUint32))
		}
		s.MapSizes[name] = uint32(size)
	}
	return nil
}

func newAgentCommand() *cobra.Command {
	var settings agentSettings
	command := &cobra.Command{
		Use:   "agent",
		Short: "Program this host's dataplane as the server says",
		Long: "Program this host's dataplane as the server says. It needs root and a running Open vSwitch.\n\n" +
			"Stopping the agent stops no traffic.",
		Example: "  neutrino agent --server https://192.0.2.1:9696 --token $TOKEN --local-ip 192.0.2.11",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if err := settings.resolve(); err != nil {
				return err
			}
			log := slog.New(slog.NewTextHandler(command.ErrOrStderr(), &slog.HandlerOptions{Level: settings.logLevel}))
			slog.SetDefault(log)
			if os.Getenv("GOGC") == "" {
				// The heap is mostly the replica, which lasts, and a host's memory is its workloads'.
				debug.SetGCPercent(50)
			}
			return agent.Serve(command.Context(), settings.Options, buildVersion(), notifySystemd, log)
		},
	}
	settings.addFlags(command.Flags())
	return withConfig(command, command.Flags())
}

// secondsValue is a whole number of seconds, written as a duration or as a bare number.
type secondsValue uint32

func (s *secondsValue) Type() string   { return "duration" }
func (s *secondsValue) String() string { return (time.Duration(*s) * time.Second).String() }

func (s *secondsValue) Set(text string) error {
	if _, err := strconv.ParseUint(text, 10, 32); err == nil {
		text += "s"
	}
	duration, err := time.ParseDuration(text)
	if err != nil || duration < 0 || duration%time.Second != 0 || duration/time.Second > math.MaxUint32 {
		return errors.New("write a whole number of seconds, such as 90s or 2h")
	}
	*s = secondsValue(duration / time.Second)
	return nil
}
