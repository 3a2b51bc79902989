package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"neutrino/control/model"
)

func newFreePortsCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "free-ports HOST",
		Short: "Let other hosts take a dead host's ports",
		Long: "Unbind all of a dead host's workload ports, pinned ones too, so that the next host to plug one takes it. " +
			"A port that another host has prepared goes there at once.\n\n" +
			"The host must really be off, or fenced from the network. One whose agent has only stopped still forwards, " +
			"and two workloads would then send as one port. A host whose agent is alive is refused.\n\n" +
			"It logs in as the openstack client does, by OS_CLOUD or the other OS_* variables, and needs an admin.",
		Example: "  neutrino free-ports h1",
		Args:    oneArgument("host"),
		RunE: func(command *cobra.Command, args []string) error {
			if args[0] == "" {
				return errors.New("give a host's name")
			}
			api, err := logIn(command.Context(), serversLogin(""))
			if err != nil {
				return err
			}
			var freed struct{ Ports []model.FreedPort }
			if err := callAPI(command.Context(), api, http.MethodPut, api.ServiceURL("hosts", url.PathEscape(args[0]), "free_ports"), &freed); err != nil {
				return err
			}
			return printFreed(command.OutOrStdout(), args[0], freed.Ports)
		},
	}
}

func printFreed(out io.Writer, host string, ports []model.FreedPort) error {
	if len(ports) == 0 {
		_, err := fmt.Fprintf(out, "Host %q has no workload ports.\n", host)
		return err
	}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "Freed these ports of host %q:\n", host)
	columns{table}.row("PORT", "NAME", "NOW ON")
	for _, port := range ports {
		columns{table}.row(port.ID, cmp.Or(port.Name, "-"), cmp.Or(port.Host, "the next host to plug it"))
	}
	return table.Flush()
}
