package main

import (
	"errors"
	"fmt"
	"log/slog"

	"github.com/spf13/cobra"

	"neutrino/agent/config"
	"neutrino/agent/doctor"
)

func newDoctorCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "doctor",
		Short: "Check that this host can run the agent, and say what to fix",
		Long: "Check that this host can run the agent, and say what to fix. It changes nothing.\n\n" +
			"It takes all of the agent's flags and its configuration file, and works whether or not\n" +
			"the agent runs. The exit status is 1 if a check fails; a warning leaves it 0.",
		Args: cobra.NoArgs,
	}
	var format output
	format.addFlag(command)
	shown := []string{"server", "token", "local-ip", "state-dir", "run-dir", "pin-dir", "ovs-run-dir"}
	return withAgentSettings(command, shown, func(options config.Options) error {
		slog.SetDefault(slog.New(slog.DiscardHandler)) // the report says all that the bus would log
		report := doctor.Examine(command.Context(), options)
		err := format.show(command.OutOrStdout(), report, func(out columns) {
			for _, check := range report.Checks {
				fmt.Fprintf(out.table, "%s\t%s\t%s\n", check.Result, check.Name, check.Detail)
				if check.Remedy != "" {
					fmt.Fprintf(out.table, "\t\t-> %s\n", check.Remedy)
				}
			}
		})
		if err == nil && !report.OK {
			err = errors.New("this host has a check that fails")
		}
		return err
	})
}
