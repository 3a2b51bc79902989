package main

import (
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"neutrino/agent/config"
)

func withAgentSettings(command *cobra.Command, shown []string, run func(config.Options) error) *cobra.Command {
	var settings agentSettings
	borrowFlags(command, settings.addFlags, shown...)
	command.RunE = func(*cobra.Command, []string) error {
		if settings.Host == "" {
			// The agent may have had its name as a flag.
			settings.Host = settings.JoinedAs()
		}
		if err := settings.resolve(); err != nil {
			return err
		}
		return run(settings.Options)
	}
	return withConfig(command, command.Flags())
}

// addAgentDirs gives a tool flags for some of the agent's folders, which also come from the agent's
// variables and file. The tool's other flags do not, so that a stray NEUTRINO_PORT filters nothing.
func addAgentDirs(command *cobra.Command, dirs map[string]*string) {
	var agentFlags, settings pflag.FlagSet
	new(agentSettings).addFlags(&agentFlags)
	for name, dir := range dirs {
		settings.StringVar(dir, name, agentFlags.Lookup(name).DefValue, "the `directory` that the agent has as --"+name)
	}
	command.Flags().AddFlagSet(&settings)
	settings.AddFlagSet(&agentFlags)
	withConfig(command, &settings)
}
