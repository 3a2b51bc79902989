package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"
)

// explainArguments adds the command's usage to a complaint about its arguments. Cobra's own would
// call a stray argument an unknown command.
func explainArguments(command *cobra.Command) {
	check := command.Args
	command.Args = func(command *cobra.Command, args []string) error {
		if check == nil {
			return nil
		}
		err := check(command, args)
		if err == nil {
			return nil
		}
		if check(command, nil) == nil {
			err = fmt.Errorf("%s takes only flags, not %q", command.Name(), args[0])
		}
		return fmt.Errorf("%w\nUsage: %s", err, command.UseLine())
	}
}

// oneArgument is the check of a command that needs exactly one, which is described by what.
func oneArgument(what string) cobra.PositionalArgs {
	return func(_ *cobra.Command, args []string) error {
		if len(args) != 1 {
			return errors.New("name one " + what)
		}
		return nil
	}
}

// selectableProtocols are the names that --protocol of flows and drops takes.
var selectableProtocols = []string{"tcp", "udp", "icmp", "sctp", "arp"}

// completeWith has the shell offer these values for a flag, instead of files.
func completeWith(command *cobra.Command, flag string, values ...string) {
	cobra.CheckErr(command.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(values, cobra.ShellCompDirectiveNoFileComp)))
}
