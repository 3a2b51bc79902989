package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"neutrino/agent/inspect"
	"neutrino/agent/inspect/trace"
)

func newTraceCommand() *cobra.Command {
	var common inspection
	var request trace.Request
	command := &cobra.Command{
		Use:   "trace --from PORT|outside --to ADDRESS[:PORT]",
		Short: "Show what would become of a packet, and why",
		Long: "Run one packet through a copy of this host's programs, over its live tables, and print each decision.\n" +
			"Nothing is sent, and no flow or counter changes. Where the packet goes on to another host, the last line\n" +
			"is the command that continues the trace there.",
		Example: "  neutrino trace --from web-1 --to 10.0.1.7:5432\n" +
			"  neutrino trace --from outside --source 198.51.100.7 --to 203.0.113.40:443\n" +
			"  neutrino trace --from web-1 --to 2001:db8:2::7 --size 1500",
		Args: cobra.NoArgs,
		RunE: common.withHost(func(command *cobra.Command, host *inspect.Host, _ []string) error {
			tracer, err := trace.New(host)
			if err != nil {
				return err
			}
			defer tracer.Close()
			result, err := tracer.Trace(request)
			if err != nil {
				return err
			}
			return common.show(command.OutOrStdout(), result, func(out columns) { printTrace(out, result) })
		}),
	}
	flags := command.Flags()
	flags.StringVar(&request.From, "from", "", "the `port` that sends, by id, name or fixed address, or the word outside")
	flags.StringVar(&request.To, "to", "", "the `destination`: an address, a port's or a load balancer's name, with :PORT for tcp and udp")
	flags.StringVar(&request.Protocol, "protocol", "", "the `protocol`: tcp, udp or icmp (default: tcp if --to has a port, else icmp)")
	flags.StringVar(&request.Source, "source", "", "the source `address`, :PORT or both (default: the port's own address)")
	flags.IntVar(&request.Size, "size", 0, "the IP packet's length in `bytes` (default: just its headers)")
	flags.IntVar(&request.TTL, "ttl", 0, "the packet's `hops` to live (default 64)")
	flags.BoolVar(&request.Established, "established", false, "trace a packet from the middle of a TCP connection instead of a SYN")
	flags.StringVar(&request.Via, "via", "", "the `address` of the sender's next hop (default: as its subnet says)")
	flags.StringVar(&request.Network, "network", "", "with --from outside, the physical `network` that the packet comes by")
	flags.StringVar(&request.Resume, "resume", "", "continue another host's trace from the `token` that it printed")
	common.addFlags(command)
	completeWith(command, "protocol", "tcp", "udp", "icmp")
	return command
}

func printTrace(out columns, result *trace.Result) {
	packet := fmt.Sprintf("%s %s", result.Protocol, result.Sent)
	if result.Size != 0 {
		packet += fmt.Sprintf(", %d bytes", result.Size)
	}
	out.row("packet", packet+", on "+result.Host)
	for _, assumed := range result.Assumed {
		out.row("assumed", assumed)
	}
	for _, step := range result.Steps {
		out.row(step.Stage, step.Text)
	}
	if result.Outcome == trace.Dropped {
		out.row("DROPPED", result.Reason+": "+result.Summary)
	} else {
		out.row(string(result.Outcome), result.Summary)
	}
	out.field("answer", result.Answer)
	out.field("remedy", result.Remedy)
	for _, warning := range result.Warnings {
		out.row("WARNING", warning)
	}
	if result.Next != nil {
		out.row("run on "+result.Next.Host, result.Next.Command)
	}
}
