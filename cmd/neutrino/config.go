package main

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

const configFlag = "config"

// configDir holds agent.toml and server.toml. Tests change it.
var configDir = "/etc/neutrino"

// withConfig lets each of the settings also come from NEUTRINO_<FLAG> and from --config FILE.toml.
// The command line beats the environment, which beats the file. It takes the command's PreRunE.
func withConfig(command *cobra.Command, settings *pflag.FlagSet) *cobra.Command {
	usage := "read settings from this TOML `file`; a key is a flag's name with underscores"
	if path := defaultConfigFile(settings); path != "" {
		usage += " (default " + path + ", unless a state directory is given)"
	}
	var own pflag.FlagSet
	own.String(configFlag, "", usage)
	settings.AddFlagSet(&own)
	command.Flags().AddFlagSet(&own)
	command.PreRunE = func(*cobra.Command, []string) error { return loadSettings(settings, os.LookupEnv) }
	return command
}

// defaultConfigFile is that of the daemon whose flags the command has, if there is one.
func defaultConfigFile(flags *pflag.FlagSet) string {
	switch {
	case flags.Lookup("local-ip") != nil:
		return filepath.Join(configDir, "agent.toml")
	case flags.Lookup("bus-listen") != nil:
		return filepath.Join(configDir, "server.toml")
	}
	return ""
}

func flagsByKey(flags *pflag.FlagSet) map[string]*pflag.Flag {
	byKey := map[string]*pflag.Flag{}
	flags.VisitAll(func(flag *pflag.Flag) { byKey[strings.ReplaceAll(flag.Name, "-", "_")] = flag })
	delete(byKey, "help")
	return byKey
}

func loadSettings(flags *pflag.FlagSet, lookupEnv func(string) (string, bool)) error {
	byKey := flagsByKey(flags)
	for _, key := range slices.Sorted(maps.Keys(byKey)) {
		variable := "NEUTRINO_" + strings.ToUpper(key)
		if text, _ := lookupEnv(variable); text != "" && !byKey[key].Changed {
			if err := flags.Set(byKey[key].Name, text); err != nil {
				return fmt.Errorf("environment variable %s: %w", variable, err)
			}
		}
	}
	path := byKey[configFlag].Value.String()
	delete(byKey, configFlag)
	// A state directory of its own means another instance than the machine's, such as a lab's.
	optional := path == "" && !flags.Changed("state-dir")
	if optional {
		path = defaultConfigFile(flags)
	}
	if path == "" {
		return nil
	}
	text, err := os.ReadFile(path)
	switch {
	case optional && errors.Is(err, fs.ErrNotExist):
		return nil
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("read the configuration (use sudo, or name another with --config): %w", err)
	case err != nil:
		return fmt.Errorf("read the configuration: %w", err)
	}
	return applyFile(path, text, byKey)
}

// borrowFlags gives a tool a daemon's flags, so that it can read the daemon's configuration file.
// Its help shows only those that are named.
func borrowFlags(command *cobra.Command, add func(*pflag.FlagSet), shown ...string) {
	var flags pflag.FlagSet
	add(&flags)
	flags.VisitAll(func(flag *pflag.Flag) { flag.Hidden = !slices.Contains(shown, flag.Name) })
	command.Flags().AddFlagSet(&flags)
}
