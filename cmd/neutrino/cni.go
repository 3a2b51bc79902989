package main

import (
	"fmt"
	"os"

	"github.com/spf13/pflag"

	"neutrino/agent/cni"
	"neutrino/agent/plug"
)

// calledAsPlugin reports whether a container runtime runs this program. Those pass no arguments.
func calledAsPlugin() bool { return len(os.Args) == 1 && os.Getenv("CNI_COMMAND") != "" }

// findHost takes the host's name from the agent's state, so that it is known while the agent is stopped.
func findHost(agentConfig string) (cni.Host, error) {
	var settings agentSettings
	var flags pflag.FlagSet
	settings.addFlags(&flags)
	flags.String(configFlag, agentConfig, "")
	// The variables are those of whoever started the container, and would differ between ADD and DEL.
	if err := loadSettings(&flags, func(string) (string, bool) { return "", false }); err != nil {
		return cni.Host{}, fmt.Errorf("the agent's settings: %w", err)
	}
	host := cni.Host{Name: settings.JoinedAs(), Agent: plug.Agent{RunDir: settings.RunDir, OVSRunDir: settings.OVSRunDir}}
	if host.Name == "" {
		return host, fmt.Errorf("%s shows no host that has joined: start the agent, run the container as root, or set agentConfig to the agent's file", settings.StateDir)
	}
	return host, nil
}
