package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"neutrino/agent/plug"
)

// plugFlags are shared by plug and unplug.
type plugFlags struct {
	agent   plug.Agent
	timeout time.Duration
}

func (f *plugFlags) register(command *cobra.Command) {
	addAgentDirs(command, map[string]*string{"run-dir": &f.agent.RunDir, "ovs-run-dir": &f.agent.OVSRunDir})
	command.Flags().DurationVar(&f.timeout, "timeout", time.Minute, "how long to wait in all")
}

func (f *plugFlags) run(command *cobra.Command, work func(context.Context) error) error {
	if f.timeout <= 0 {
		return fmt.Errorf("--timeout is %s: give a positive time, such as 30s", f.timeout)
	}
	ctx, cancel := context.WithTimeout(command.Context(), f.timeout)
	defer cancel()
	return work(ctx)
}

var onePortID = oneArgument("port, by the id that `openstack port list` shows")

func newPlugCommand() *cobra.Command {
	var (
		shared plugFlags
		target plug.Target
		noWait bool
	)
	command := &cobra.Command{
		Use:   "plug PORT_ID (--netns NAME|PATH [--ifname eth0] | --tap NAME)",
		Short: "Connect a network namespace or a tap to a port on this host",
		Long: "Connect a network namespace or a tap to a port on this host, and wait until the port is ACTIVE.\n\n" +
			"A namespace gets an interface with the port's MAC, addresses, routes and MTU. A tap is\n" +
			"created if it is missing; give its guest the port's MAC. A plug that fails leaves nothing.\n\n" +
			"A tap for a port that is on another host is prepared for a live migration, and stays closed until its guest arrives.",
		Example: "  neutrino plug $PORT --netns web1\n  neutrino plug $PORT --netns /proc/$PID/ns/net --ifname eth1\n  neutrino plug $PORT --tap vm1",
		Args:    onePortID,
		RunE: func(command *cobra.Command, args []string) error {
			if (target.Namespace == "") == (target.Tap == "") {
				return errors.New("say what to connect, with either --netns NAME or --tap NAME")
			}
			return shared.run(command, func(ctx context.Context) error { return shared.agent.Plug(ctx, args[0], target, !noWait) })
		},
	}
	shared.register(command)
	flags := command.Flags()
	flags.StringVar(&target.Namespace, "netns", "", "network namespace, by name or path")
	flags.StringVar(&target.Ifname, "ifname", "", "interface to create in the namespace (default \""+plug.DefaultIfname+"\")")
	flags.StringVar(&target.Tap, "tap", "", "tap device")
	flags.BoolVar(&shared.agent.Incoming, "incoming", false, "prepare the namespace to take the port over from the host that has it")
	flags.BoolVar(&noWait, "no-wait", false, "return without waiting for the port to become ACTIVE")
	return command
}

func newUnplugCommand() *cobra.Command {
	var shared plugFlags
	command := &cobra.Command{
		Use:   "unplug PORT_ID",
		Short: "Remove what plug made for a port",
		Long: "Remove what plug made for a port. The namespace stays, and so does a tap that plug did not\n" +
			"create. A port that is not plugged is no error, and the agent need not be running.",
		Args: onePortID,
		RunE: func(command *cobra.Command, args []string) error {
			return shared.run(command, func(ctx context.Context) error { return shared.agent.Unplug(ctx, args[0]) })
		},
	}
	shared.register(command)
	return command
}
