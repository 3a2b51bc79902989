package main

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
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

// explainNumber replaces the words of strconv in a complaint about a flag.
func explainNumber(_ *cobra.Command, err error) error {
	invalid, isInvalid := errors.AsType[*pflag.InvalidValueError](err)
	if !isInvalid {
		return err
	}
	flag, value := invalid.GetFlag(), invalid.GetValue()
	switch kind := flag.Value.Type(); {
	case errors.Is(err, strconv.ErrRange):
		return fmt.Errorf("--%s: %q is out of range", flag.Name, value)
	case strings.HasPrefix(kind, "uint"):
		return fmt.Errorf("--%s: %q is not a whole number of 0 or more", flag.Name, value)
	case strings.HasPrefix(kind, "int"):
		return fmt.Errorf("--%s: %q is not a whole number", flag.Name, value)
	default:
		return err
	}
}

// addCompletion adds cobra's command, which by itself answers an unknown shell with its help, and succeeds.
func addCompletion(root *cobra.Command) {
	root.InitDefaultCompletionCmd()
	completion, _, err := root.Find([]string{"completion"})
	cobra.CheckErr(err)
	completion.Args = cobra.ArbitraryArgs
	completion.RunE = func(command *cobra.Command, args []string) error {
		if len(args) == 0 {
			return command.Help()
		}
		return fmt.Errorf("there is no completion for %q: name bash, zsh, fish or powershell", args[0])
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

// completeWith has the shell offer these values for a flag, instead of files.
func completeWith(command *cobra.Command, flag string, values ...string) {
	cobra.CheckErr(command.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(values, cobra.ShellCompDirectiveNoFileComp)))
}
