// Command neutrino-lab runs a server and several hosts in network namespaces on one machine.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"neutrino/test/lab"
)

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "neutrino-lab",
		Short: "Run a Neutrino server and several hosts in network namespaces",
		Long: "Run a Neutrino server and several hosts in network namespaces, with no link to\n" +
			"this machine's own network. NEUTRINO_LAB=name keeps several labs apart.\n\n" +
			"A unit is server, HOST/agent or HOST/ovs. With --servers 2 there are also\n" +
			"server2, nats1, nats2, nats3 and postgres, and with --bgp, HOST/bgp and outside/bgp.",
		SilenceUsage:      true,
		SilenceErrors:     true,
		CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true},
	}
	root.AddCommand(
		newUpCommand(),
		&cobra.Command{
			Use:   "down",
			Short: "Remove every trace of the lab",
			Args:  cobra.NoArgs,
			RunE:  func(*cobra.Command, []string) error { return lab.Down(lab.Name()) },
		},
		newPlugCommand(),
		newMoveCommand(),
		newExecCommand(),
		onLab("unplug NAME", "Remove a workload", (*lab.Lab).Unplug),
		onLab("start UNIT", "Start a unit, and wait until it is ready", (*lab.Lab).Start),
		onLab("stop UNIT", "Ask a unit to exit", withoutContext((*lab.Lab).Stop)),
		onLab("kill UNIT", "End a unit as a crash would", withoutContext((*lab.Lab).Kill)),
		onLab("cut HOST", "Drop all of a host's links", withoutContext((*lab.Lab).Cut)),
		onLab("mend HOST", "Restore a host's links", withoutContext((*lab.Lab).Mend)),
	)
	return root
}

// action is what a command does to the lab, given its one argument.
type action func(l *lab.Lab, ctx context.Context, argument string) error

func withoutContext(method func(*lab.Lab, string) error) action {
	return func(l *lab.Lab, _ context.Context, argument string) error { return method(l, argument) }
}

func usage(use string) error { return fmt.Errorf("usage: neutrino-lab %s", use) }

func onLab(use, short string, act action) *cobra.Command {
	return &cobra.Command{
		Use:   use,
		Short: short,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) != 1 {
				return usage(use)
			}
			l, err := lab.Open(lab.Name())
			if err != nil {
				return err
			}
			return act(l, cmd.Context(), args[0])
		},
	}
}

func newUpCommand() *cobra.Command {
	var options lab.Options
	var verbose bool
	cmd := &cobra.Command{
		Use:   "up",
		Short: "Start a lab and return when it is ready",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if options.Hosts == 0 {
				return errors.New("a lab needs a host: give --hosts 1 or more")
			}
			if options.Servers == 0 {
				return errors.New("a lab needs a server: give --servers 1 or more")
			}
			if verbose {
				options.Progress = cmd.ErrOrStderr()
			}
			l, err := lab.Up(cmd.Context(), lab.Name(), options)
			if err == nil {
				fmt.Fprintf(cmd.OutOrStdout(), "Lab %q is ready. Its logs are in %s.\n", l.Name, l.Path("logs"))
			}
			return err
		},
	}
	flags := cmd.Flags()
	flags.IntVar(&options.Hosts, "hosts", 3, "number of hosts")
	flags.IntVar(&options.Servers, "servers", 1, "number of servers; several share PostgreSQL and three NATS nodes")
	flags.StringVar(&options.Hook, "hook", "xdp", "where the uplinks' programs run: xdp or tc")
	flags.StringVar(&options.TunnelType, "tunnel-type", "vxlan", "vxlan, geneve or gre")
	flags.IntVar(&options.UnderlayMTU, "underlay-mtu", 1500, "MTU of the links between hosts")
	flags.BoolVar(&options.IPv6Underlay, "ipv6-underlay", false, "end the tunnels on IPv6 addresses")
	flags.StringSliceVar(&options.Routed, "routed", nil, "`hosts` to put behind an underlay router")
	flags.StringSliceVar(&options.NoExternal, "no-external", nil, "`hosts` to leave without an external link")
	flags.BoolVar(&options.BGP, "bgp", false, "give each host two routed uplinks to outside and BIRD, and route the public network")
	flags.StringSliceVar(&options.FRR, "frr", nil, "with --bgp, `hosts` to run FRR in place of BIRD")
	flags.BoolVar(&options.Bond, "bond", false, "give each host one bond, with the underlay and the public network as VLANs")
	flags.BoolVar(&options.LACP, "lacp", false, "with --bond, use 802.3ad in place of active-backup")
	flags.StringArrayVar(&options.ServerFlags, "server-flag", nil, "a further `argument` for the server; may be repeated")
	flags.StringArrayVar(&options.AgentFlags, "agent-flag", nil, "a further `argument` for every agent; may be repeated")
	flags.BoolVarP(&verbose, "verbose", "v", false, "print each step")
	return cmd
}

func newPlugCommand() *cobra.Command {
	var host, name string
	cmd := onLab("plug PORT_ID --host HOST --as NAME", "Make a workload on a port, and return when the port is ACTIVE",
		func(l *lab.Lab, ctx context.Context, portID string) error {
			if host == "" || name == "" {
				return errors.New("say where the workload goes and what it is called, such as --host h1 --as web1")
			}
			_, err := l.Plug(ctx, portID, host, name)
			return err
		})
	cmd.Flags().StringVar(&host, "host", "", "the host to plug the port into")
	cmd.Flags().StringVar(&name, "as", "", "the workload's `name`, for exec and unplug")
	return cmd
}

func newMoveCommand() *cobra.Command {
	var host string
	cmd := onLab("move NAME --host HOST", "Move a workload as a live migration would, with its sockets open",
		func(l *lab.Lab, ctx context.Context, name string) error {
			if host == "" {
				return errors.New("say where the workload goes, such as --host h2")
			}
			return l.Move(ctx, name, host)
		})
	cmd.Flags().StringVar(&host, "host", "", "the host to move it to")
	return cmd
}

func newExecCommand() *cobra.Command {
	const use = "exec NODE -- CMD..."
	cmd := &cobra.Command{
		Use:   use,
		Short: "Become a command in server, outside, a host or a workload",
		RunE: func(_ *cobra.Command, args []string) error {
			if len(args) > 1 && args[1] == "--" {
				args = append(args[:1], args[2:]...)
			}
			if len(args) < 2 {
				return usage(use)
			}
			l, err := lab.Open(lab.Name())
			if err != nil {
				return err
			}
			return l.Node(args[0]).Exec(args[1:]...)
		},
	}
	cmd.Flags().SetInterspersed(false)
	return cmd
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := newRootCommand().ExecuteContext(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "neutrino-lab:", err)
		os.Exit(1)
	}
}
