package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"

	"neutrino/agent/inspect"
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
		Short: "Count, watch or capture the packets that this host drops",
		Long: "Count the packets that this host has dropped, by reason. With --follow, --count, --duration or --pcap,\n" +
			"show each one as it is dropped instead. One command at a time can watch a host.",
		Example: "  neutrino drops\n  neutrino drops --follow --port web-1\n  neutrino drops --reason too_big --count 100 --pcap drops.pcapng",
		Args:    cobra.NoArgs,
		RunE:    c.withHost(c.run),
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

func (c *dropsCommand) run(command *cobra.Command, host *inspect.Host, _ []string) error {
	if c.follow || c.pcap != "" || c.count != 0 || c.duration != 0 {
		return c.watch(command, host)
	}
	if c.selection.Selection != (inspect.Selection{}) {
		return errors.New("past drops are counted only by reason: add --follow to choose by port, address or protocol")
	}
	counts, err := inspect.DropCounts(host.Pins, c.selection.Reasons)
	if err != nil {
		return err
	}
	return c.show(command.OutOrStdout(), counts, func(out columns) {
		if len(counts) == 0 {
			out.row("No packet has been dropped.")
			return
		}
		out.row("PACKETS", "REASON", "MEANING AND REMEDY")
		for _, count := range counts {
			out.row(fmt.Sprint(count.Packets), count.Reason, count.Meaning)
			out.row("", "", count.Remedy)
		}
	})
}

func (c *dropsCommand) watch(command *cobra.Command, host *inspect.Host) (err error) {
	if c.pcap == "-" && c.asJSON {
		return errors.New("--pcap - and --json both want standard output: give --pcap a file")
	}
	ctx, cancel, err := lasting(command.Context(), c.duration)
	if err != nil {
		return err
	}
	defer cancel()
	watch, err := host.WatchDrops(c.selection)
	if err != nil {
		return err
	}
	defer watch.Close()
	lines, packets := command.OutOrStdout(), io.Discard
	if c.pcap == "-" {
		lines, packets = io.Discard, lines
	} else if c.pcap != "" {
		file, openErr := os.OpenFile(c.pcap, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
		if openErr != nil {
			return fmt.Errorf("--pcap: %w", openErr)
		}
		defer func() { err = errors.Join(err, file.Close()) }()
		packets = file
	}
	capture, err := inspect.NewCapture(packets)
	if err != nil {
		return fmt.Errorf("--pcap: %w", err)
	}
	command.PrintErrln("neutrino: watching for drops")
	defer func() {
		if lost := watch.Lost(); lost > 0 {
			command.PrintErrf("neutrino: %s came too fast to be shown; the counts include them\n", counted(int(lost), "more drop"))
		}
	}()
	for shown := uint(0); c.count == 0 || shown < c.count; shown++ {
		drop, err := watch.Next(ctx)
		if err != nil && ctx.Err() != nil {
			return nil
		} else if err != nil {
			return err
		}
		if err := capture.Write(drop); err != nil {
			return fmt.Errorf("--pcap: %w", err)
		}
		if err := c.showEvent(lines, drop, drop.Time.Format("15:04:05.000"), drop.Reason, drop.String(), dropPlace(drop)); err != nil {
			return err
		}
	}
	return nil
}

func dropPlace(drop inspect.Drop) (place string) {
	if drop.From != nil {
		place += "from " + drop.From.String() + " "
	}
	if drop.To != nil {
		place += "to " + drop.To.String() + " "
	}
	return fmt.Sprintf("%sat %s, %d bytes", place, drop.Device, drop.Length)
}
