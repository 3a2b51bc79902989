package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"neutrino/agent/inspect"
	"neutrino/agent/query"
	"neutrino/loader"
)

type dropsCommand struct {
	inspection
	selection inspect.DropSelection
	follow    bool
	pcap      string
	count     uint
	duration  time.Duration
}

func newDropsCommand() *cobra.Command {
	var c dropsCommand
	command := &cobra.Command{
		Use:   "drops",
		Short: "Count, watch or capture the packets that a host drops",
		Long: "Count the packets that this host has dropped, by reason. With --follow, --count, --duration or --pcap,\n" +
			"show each one as it is dropped instead. One command at a time can watch a host.",
		Example: "  neutrino drops\n  neutrino drops --follow --port web-1\n  neutrino drops --reason too_big --count 100 --pcap drops.pcapng",
		Args:    cobra.NoArgs,
		RunE:    c.run,
	}
	flags := command.Flags()
	flags.StringSliceVar(&c.selection.Reasons, "reason", nil, "only these `reasons`, such as ingress_denied,no_route")
	addSelectionFlags(flags, &c.selection.Selection)
	flags.BoolVarP(&c.follow, "follow", "f", false, "print each drop as it happens")
	flags.StringVar(&c.pcap, "pcap", "", "write the start of each dropped frame to this `file`, or - for standard output")
	flags.UintVar(&c.count, "count", 0, "stop after this `number` of drops")
	flags.DurationVar(&c.duration, "duration", 0, "stop after this long")
	c.addFlags(command)
	completeWith(command, "protocol", selectableProtocols...)
	// Listing the reasons parses the embedded programs, so it waits until the shell asks.
	cobra.CheckErr(command.RegisterFlagCompletionFunc("reason", func(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
		return loader.DropReasons(), cobra.ShellCompDirectiveNoFileComp
	}))
	return command
}

func (c *dropsCommand) run(command *cobra.Command, _ []string) error {
	if c.follow || c.pcap != "" || c.count != 0 || c.duration != 0 {
		return c.watch(command)
	}
	if c.selection.Selection != (inspect.Selection{}) {
		return errors.New("past drops are counted only by reason: add --follow to choose by port, address or protocol")
	}
	all, ok, err := collect(command, &c.inspection, query.DropCounts, c.selection.Reasons)
	if !ok {
		return err
	}
	type shownCount struct {
		Host string `json:"host,omitempty"`
		inspect.DropCount
	}
	counts := make([]shownCount, len(all))
	for i, answer := range all {
		counts[i] = shownCount{c.label(answer.host), answer.item}
	}
	slices.SortStableFunc(counts, func(a, b shownCount) int { return cmp.Compare(b.Packets, a.Packets) })
	return errors.Join(c.show(command.OutOrStdout(), counts, func(out columns) {
		if len(counts) == 0 {
			out.row("No packet has been dropped.")
			return
		}
		out.row(c.withHost("HOST", "PACKETS", "REASON", "MEANING AND REMEDY")...)
		for _, count := range counts {
			out.row(c.withHost(count.Host, fmt.Sprint(count.Packets), count.Reason, count.Meaning)...)
			out.row(c.withHost("", "", "", count.Remedy)...)
		}
	}), err)
}

// openCapture returns what closes it too.
func (c *dropsCommand) openCapture(standardOutput io.Writer) (*inspect.Capture, func() error, error) {
	packets, finish := io.Discard, func() error { return nil }
	if c.pcap == "-" {
		packets = standardOutput
	} else if c.pcap != "" {
		file, err := os.OpenFile(c.pcap, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
		if err != nil {
			return nil, finish, err
		}
		packets, finish = file, file.Close
	}
	capture, err := inspect.NewCapture(packets)
	return capture, finish, err
}

func (c *dropsCommand) watch(command *cobra.Command) error {
	if c.pcap == "-" && c.asJSON {
		return errors.New("--pcap - and --json both want standard output: give --pcap a file")
	}
	if err := c.choosePort(command, &c.selection.Port); err != nil {
		return err
	}
	var capture *inspect.Capture
	var shown uint
	finish := func() error { return nil }
	err := watch(command, &c.inspection, c.duration, query.Drops, c.selection, func(host string, captured query.Captured) (err error) {
		// The file is not touched until a watch has begun.
		if capture == nil {
			if capture, finish, err = c.openCapture(command.OutOrStdout()); err != nil {
				return fmt.Errorf("--pcap: %w", err)
			}
			command.PrintErrln("neutrino: watching for drops")
		}
		if captured.Reason == "" {
			return nil
		}
		captured.Data = captured.Bytes
		if err := capture.Write(captured.Drop); err != nil {
			return fmt.Errorf("--pcap: %w", err)
		}
		if shown++; c.pcap != "-" {
			err = c.showDrop(command.OutOrStdout(), host, captured.Drop)
		}
		if shown == c.count {
			return cmp.Or(err, errEnough)
		}
		return err
	})
	return errors.Join(err, finish())
}

func (c *dropsCommand) showDrop(out io.Writer, host string, drop inspect.Drop) error {
	event := struct {
		Host string `json:"host,omitempty"`
		inspect.Drop
	}{c.label(host), drop}
	return c.showEvent(out, event, append([]string{drop.Time.Local().Format("15:04:05.000")}, c.withHost(host, drop.Reason, drop.String(), dropPlace(drop))...)...)
}

func dropPlace(drop inspect.Drop) (place string) {
	if drop.From != nil {
		place += "from " + drop.From.String() + " "
	}
	if drop.To != nil {
		place += "to " + drop.To.String() + " "
	}
	place = fmt.Sprintf("%sat %s, %d bytes", place, drop.Device, drop.Length)
	if drop.Allowed != nil {
		var allowed []string
		for _, source := range drop.Allowed {
			allowed = append(allowed, source.String())
		}
		place += fmt.Sprintf("; sent from %s with %s, allowed %s", drop.Source, drop.SourceMAC, cmp.Or(strings.Join(allowed, ", "), "nothing"))
	}
	return place
}
