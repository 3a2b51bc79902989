package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"neutrino/agent/cleanup"
	"neutrino/agent/config"
)

func newCleanupCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "cleanup",
		Short: "Remove all that Neutrino put on this host",
		Long: "Remove all that Neutrino put on this host, and restore the devices and bridges that it changed.\n\n" +
			"This cuts off the host's workloads and forgets its credential. Stop the agent first, and give\n" +
			"this command the agent's folders. It needs Open vSwitch, and no server.",
		Args: cobra.NoArgs,
	}
	dryRun := command.Flags().Bool("dry-run", false, "print what would be done, and change nothing; the agent may be running")
	return withAgentSettings(command, []string{"state-dir", "run-dir", "pin-dir", "ovs-run-dir"}, func(options config.Options) error {
		changes, host := 0, options.JoinedAs()
		err := cleanup.Run(command.Context(), options, *dryRun, func(line string) {
			changes++
			fmt.Fprintln(command.OutOrStdout(), line)
		})
		switch {
		case err != nil:
		case changes == 0:
			fmt.Fprintln(command.ErrOrStderr(), "Nothing of Neutrino's is on this host.")
		case *dryRun:
			fmt.Fprintln(command.ErrOrStderr(), "Nothing was changed.")
		case host != "":
			fmt.Fprintf(command.ErrOrStderr(), "Before this host joins again, run `neutrino revoke-host %s` on the server.\n", host)
		}
		return err
	})
}
