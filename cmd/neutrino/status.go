package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"neutrino/agent"
	"neutrino/agent/plug"
)

func newStatusCommand() *cobra.Command {
	var runDir string
	var asJSON bool
	command := &cobra.Command{
		Use:   "status",
		Short: "Show how this host's agent is doing",
		Args:  cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			ctx, cancel := context.WithTimeout(command.Context(), 10*time.Second)
			defer cancel()
			status, err := agent.ReadStatus(ctx, runDir)
			if err != nil {
				return err
			}
			if !asJSON {
				return printStatus(command.OutOrStdout(), status)
			}
			encoder := json.NewEncoder(command.OutOrStdout())
			encoder.SetIndent("", "  ")
			return encoder.Encode(status)
		},
	}
	command.Flags().StringVar(&runDir, "run-dir", cmp.Or(os.Getenv("NEUTRINO_RUN_DIR"), plug.DefaultRunDir), "directory of the agent's socket (NEUTRINO_RUN_DIR)")
	command.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return command
}

func printStatus(out io.Writer, status agent.Status) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "Host\t%s, %s from %s\n", status.Host, cmp.Or(string(status.TunnelType), "tunnels"), status.LocalIP)
	fmt.Fprintf(table, "Server\t%s\n", cmp.Or(status.Server.Problem, "connected"))
	if status.Ready {
		fmt.Fprintf(table, "Full sync\t%s ago\n", time.Duration(status.SyncAgeSeconds)*time.Second)
	} else {
		fmt.Fprintln(table, "Full sync\tnone yet; traffic keeps its last configuration")
	}
	fmt.Fprintf(table, "Open vSwitch\t%s (datapath %s)\n", cmp.Or(status.Switch.Problem, "healthy"), cmp.Or(status.Switch.Datapath, "unknown"))
	for _, uplink := range status.Uplinks {
		state := cmp.Or(uplink.Problem, string(uplink.Hook))
		if uplink.WhyNotXDP != "" {
			state += " (no XDP: " + uplink.WhyNotXDP + ")"
		}
		fmt.Fprintf(table, "Uplink %s\t%s\n", uplink.Name, state)
	}
	fmt.Fprintf(table, "Ports\t%d plugged, %d admitted\n", status.Ports, status.AdmittedPorts)
	for _, disabled := range status.Disabled {
		fmt.Fprintf(table, "Disabled\t%s\n", disabled)
	}
	for _, failure := range status.Failing {
		fmt.Fprintf(table, "Failing\t%s %s: %s\n", failure.Kind, failure.ID, failure.Problem)
	}
	return table.Flush()
}
