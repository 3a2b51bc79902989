package main

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"neutrino/agent/local"
	"neutrino/agent/query"
)

// checkResult is the JSON of neutrino check. A pair counts once from each end that was asked.
type checkResult struct {
	Working  int          `json:"working"`
	Broken   []brokenPair `json:"broken"`
	NotTried int          `json:"not_tried"`
}

type brokenPair struct {
	From string `json:"from"`
	local.Path
	Problem string `json:"problem"`
}

func newCheckCommand() *cobra.Command {
	var common inspection
	var request query.CheckRequest
	command := &cobra.Command{
		Use:   "check",
		Short: "Try the tunnels between hosts, with small and full-size packets",
		Long: "Send small and full-size packets through the real tunnels and back, and print the pairs of hosts that lose them.\n" +
			"On a host it tries that host's tunnels, and with --all-hosts every pair. The exit status is 1 if any fails.",
		Example: "  neutrino check --all-hosts\n  neutrino check --host h1 --to h2 --size 9000",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			all, ok, failure := collect(command, &common, query.Check, request)
			if !ok {
				return failure
			}
			result, size := checkResult{Broken: []brokenPair{}}, 0
			for _, answer := range all {
				result.Working, result.NotTried, size = result.Working+answer.item.Working, result.NotTried+len(answer.item.NotTried), max(size, answer.item.Size)
				for _, path := range answer.item.Broken {
					result.Broken = append(result.Broken, brokenPair{cmp.Or(answer.host, answer.item.Host), path, path.Problem()})
				}
			}
			err := common.show(command.OutOrStdout(), result, func(out columns) { printCheck(out, result, size) })
			if err == nil && len(result.Broken) > 0 {
				err = fmt.Errorf("packets are lost on %s", counted(len(result.Broken), "path"))
			}
			return errors.Join(err, failure)
		},
	}
	command.Flags().StringSliceVar(&request.To, "to", nil, "try only the tunnel to this `host`; repeatable")
	command.Flags().IntVar(&request.Size, "size", 0, "the full size of an IP packet on the underlay, in `bytes` (default: the server's --underlay-mtu)")
	common.addFlags(command)
	return command
}

func printCheck(out columns, result checkResult, size int) {
	if len(result.Broken) > 0 {
		out.row("FROM", "TO", "LARGEST", "PROBLEM")
	}
	for _, pair := range result.Broken {
		largest := "none"
		if pair.Largest > 0 {
			largest = fmt.Sprint(pair.Largest)
		}
		out.row(pair.From, pair.Host, largest, pair.Problem)
	}
	if total := result.Working + len(result.Broken) + result.NotTried; total == 0 {
		out.row("There is no other host to try.")
	} else {
		out.row(fmt.Sprintf("Packets of %d bytes pass on %d of %s.", size, result.Working, counted(total, "path")))
	}
	if result.NotTried > 0 {
		out.row(fmt.Sprintf("%d lead to hosts of the first release, which answer only outside the tunnel.", result.NotTried))
	}
}
