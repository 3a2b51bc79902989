package main

import (
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"neutrino/control/core"
	"neutrino/control/identity"
	"neutrino/control/model"
	"neutrino/control/server"
)

// serverSettings are the server's flags.
type serverSettings struct {
	server.Config
	logLevel slog.Level
}

func (s *serverSettings) addFlags(flags *pflag.FlagSet) {
	flags.StringVar(&s.StateDir, "state-dir", server.DefaultStateDir(), "the server's `directory`: clouds.yaml, ca.pem and the SQLite database")
	flags.StringVar(&s.Database, "database", "", "a postgres:// `URL`, in place of SQLite in the state directory")
	flags.StringSliceVar(&s.Listen, "listen", []string{server.DefaultListen}, "serve the API on this `address:port`, with TLS unless it is loopback; repeatable")
	flags.StringVar(&s.BusListen, "bus-listen", server.DefaultBusListen, "serve agents on this `address:port`, with TLS unless it is loopback")
	flags.StringSliceVar(&s.NATS, "nats", nil, "use the NATS cluster at these `URLs` in place of the embedded bus; see neutrino nats-config")
	flags.StringVar(&s.TLSCert, "tls-cert", "", "use the certificate chain in this PEM `file` in place of the server's own CA")
	flags.StringVar(&s.TLSKey, "tls-key", "", "the PEM `file` with the key of --tls-cert")
	flags.StringVar(&s.TLSCA, "tls-ca", "", "the PEM `file` with the CA of --tls-cert, if that is not the last of the chain")
	flags.StringSliceVar(&s.TLSNames, "tls-name", nil, "a further DNS `name` or address that clients reach the server by; repeatable")
	flags.StringVar((*string)(&s.SecretsKey), "secrets-key", "", "the `file` with the key that seals tenants' secrets (default secrets.key in the state directory)")
	flags.DurationVar(&s.TokenLifetime, "token-lifetime", identity.DefaultTokenLifetime, "how long a user's token lasts")
	flags.StringVar((*string)(&s.TunnelType), "tunnel-type", string(model.TunnelVXLAN), "vxlan, geneve or gre")
	flags.IntVar(&s.UnderlayMTU, "underlay-mtu", 1500, "the MTU between hosts; a tunnelled network's is this less the tunnel's headers")
	flags.BoolVar(&s.IPv6Underlay, "ipv6-underlay", false, "leave room for IPv6 tunnel headers in networks' MTUs")
	flags.IntVar(&s.PhysicalMTU, "physical-mtu", 0, "the MTU of flat and VLAN networks (default --underlay-mtu)")
	flags.StringToIntVar(&s.DefaultQuotas, "default-quota", nil, "limit every project, as `resource=count`, such as port=500; repeatable")
	s.SNATPorts = core.DefaultSNATPorts
	flags.Var((*portRangeValue)(&s.SNATPorts), "snat-ports", "the source ports of a router's address to lend for SNAT, in slices of 16 that begin at multiples of 16")
	flags.IntVar(&s.GatewayHosts, "gateway-hosts", core.DefaultGatewayHosts, "how many hosts each router and load balancer is scheduled to, from 1 to 16")
	flags.StringVar(&s.DefaultProvider, "default-provider", model.ProviderEBPF, "the `provider` of a load balancer whose client names none: ebpf or haproxy")
	flags.DurationVar(&s.AgentDownTime, "agent-down-time", core.DefaultAgentDownTime, "an agent is dead after this long without a heartbeat")
	flags.DurationVar(&s.RescheduleAfter, "reschedule-after", core.DefaultRescheduleAfter, "move a dead agent's work after this much longer")
	flags.TextVar(&s.logLevel, "log-level", slog.LevelInfo, "the least `level` to log: debug, info, warn or error")
}

func newServerCommand() *cobra.Command {
	var settings serverSettings
	command := &cobra.Command{
		Use:   "server",
		Short: "Serve the OpenStack API, and tell agents what to do",
		Long: "Serve the OpenStack API, and tell agents what to do.\n\n" +
			"With no flags it listens on loopback only, and writes the admin's login to clouds.yaml in its state directory.",
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if len(settings.NATS) > 0 && command.Flags().Changed("bus-listen") {
				return errors.New("--nats replaces the embedded bus: leave out --bus-listen")
			}
			// The server itself would take 0 for the default.
			if err := core.CheckGatewayHosts(settings.GatewayHosts); err != nil {
				return err
			}
			settings.Log = slog.New(slog.NewTextHandler(command.ErrOrStderr(), &slog.HandlerOptions{Level: settings.logLevel}))
			slog.SetDefault(settings.Log)
			running, err := server.Start(command.Context(), settings.Config)
			if err != nil {
				return err
			}
			go notifySystemd(command.Context(), running.Ping)
			select {
			case <-command.Context().Done():
			case err = <-running.Failed():
			}
			return errors.Join(err, running.Close())
		},
	}
	settings.addFlags(command.Flags())
	return withConfig(command, command.Flags())
}

type portRangeValue model.PortRange

func (r *portRangeValue) Type() string   { return "first-last" }
func (r *portRangeValue) String() string { return fmt.Sprintf("%d-%d", r.Min, r.Max) }

func (r *portRangeValue) Set(text string) error {
	firstText, lastText, _ := strings.Cut(text, "-")
	first, firstErr := strconv.ParseUint(firstText, 10, 16)
	last, lastErr := strconv.ParseUint(lastText, 10, 16)
	if firstErr != nil || lastErr != nil || last == 0 {
		return errors.New("write two port numbers, such as 1024-65535")
	}
	r.Min, r.Max = uint16(first), uint16(last)
	return nil
}
