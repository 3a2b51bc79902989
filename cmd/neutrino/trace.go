package main

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"neutrino/agent/inspect/trace"
	"neutrino/agent/query"
)

func newTraceCommand() *cobra.Command {
	var common inspection
	var request trace.Request
	command := &cobra.Command{
		Use:   "trace --from PORT|outside --to ADDRESS[:PORT]",
		Short: "Show what would become of a packet, and why",
		Long: "Run one packet through a copy of this host's programs, over its live tables, and print each decision.\n" +
			"Nothing is sent, and no flow or counter changes. Where the packet goes on to another host, the last line\n" +
			"is the command that continues the trace there. With --host or --all-hosts, the trace goes on by itself.",
		Example: "  neutrino trace --from web-1 --to 10.0.1.7:5432\n" +
			"  neutrino trace --from outside --source 198.51.100.7 --to 203.0.113.40:443\n" +
			"  neutrino trace --from web-1 --to 2001:db8:2::7 --size 1500",
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			result, err := followTrace(command, common, request)
			if result == nil {
				return err
			}
			return errors.Join(common.show(command.OutOrStdout(), result, func(out columns) { printTrace(out, result) }), err)
		},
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

// followTrace goes from host to host if it can ask them. With an error it may return the story so far.
func followTrace(command *cobra.Command, asked inspection, request trace.Request) (*trace.Result, error) {
	const mostHosts = 24 // a packet may go round sixteen edges
	first, err := beginTrace(command, &asked, request)
	if first == nil || asked.api == nil {
		return first, err
	}
	parts := []trace.Result{*first}
	// Hosts that disagree on where the packet begins may name each other, so this counts questions and not parts.
	for next, left := first.Next, mostHosts; next != nil && left > 0; next, left = parts[len(parts)-1].Next, left-1 {
		asked.hosts, asked.allHosts = []string{next.Host}, false
		answers, _, err := collect(command, &asked, query.Trace, next.Request)
		if len(answers) == 0 {
			return new(trace.Story(parts)), err
		}
		// The packet begins where the first host says that it does, but that one knows what the user left out.
		if len(parts) == 1 && parts[0].Redirects() {
			answers[0].item.Continue(parts[0])
			parts = nil
		}
		parts = append(parts, answers[0].item)
	}
	return new(trace.Story(parts)), nil
}

// beginTrace returns the answer of the host where the packet begins, or else of one that knows where that is.
func beginTrace(command *cobra.Command, asked *inspection, request trace.Request) (*trace.Result, error) {
	answers, _, err := collect(command, asked, query.Trace, request)
	if len(answers) == 0 {
		return nil, err
	}
	best, starts := answers[0].item, map[string]bool{}
	for _, answer := range answers {
		if result := answer.item; len(result.Steps) > 0 {
			best, starts[result.Host] = result, true
		} else if result.Redirects() && request.From != trace.Outside {
			starts[result.Next.Host] = true
		}
	}
	if len(starts) > 1 && request.From != trace.Outside {
		return nil, fmt.Errorf("--from: ports on %s match %q: give an id, or --host", strings.Join(slices.Sorted(maps.Keys(starts)), " and "), request.From)
	}
	return &best, nil
}

func printTrace(out columns, result *trace.Result) {
	packet := fmt.Sprintf("%s %s", result.Protocol, result.Sent)
	if result.Size != 0 {
		packet += fmt.Sprintf(", %d bytes", result.Size)
	}
	host := cmp.Or(append(slices.Clone(result.Hosts), result.Host)...)
	out.row("packet", packet+", on "+host)
	for _, assumed := range result.Assumed {
		out.row("assumed", assumed)
	}
	for _, step := range result.Steps {
		if step.Host != "" && step.Host != host {
			host = step.Host
			out.row("on", host)
		}
		out.row(step.Stage, step.Text)
	}
	if result.Host != host {
		out.row("on", result.Host)
	}
	switch result.Outcome {
	case trace.Lost:
		out.row("LOST", result.Summary)
	case trace.Dropped:
		out.row("DROPPED", result.Reason+": "+result.Summary)
	default:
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
