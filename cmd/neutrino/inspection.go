package main

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"neutrino/agent/inspect"
)

// inspection is the flags of every command that reads a host.
type inspection struct {
	dirs   inspect.Dirs
	asJSON bool
}

func (i *inspection) addFlags(command *cobra.Command) {
	addAgentDirs(command, map[string]*string{"run-dir": &i.dirs.Run, "pin-dir": &i.dirs.Pin, "state-dir": &i.dirs.State})
	command.Flags().BoolVar(&i.asJSON, "json", false, "print JSON")
}

// withHost makes a command's RunE of work on the open pins.
func (i *inspection) withHost(work func(*cobra.Command, *inspect.Host, []string) error) func(*cobra.Command, []string) error {
	return func(command *cobra.Command, args []string) error {
		host, err := i.dirs.Inspect(command.Context(), func(warning string) { command.PrintErrln("neutrino:", warning) })
		if err != nil {
			return err
		}
		defer host.Close()
		return work(command, host, args)
	}
}

// show prints value as JSON, or has text lay it out in columns.
func (i *inspection) show(out io.Writer, value any, text func(columns)) error {
	if i.asJSON {
		encoder := json.NewEncoder(out)
		encoder.SetEscapeHTML(false)
		encoder.SetIndent("", "  ")
		return encoder.Encode(value)
	}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	text(columns{table})
	return table.Flush()
}

// showEvent prints one line of a stream: value as JSON, or else the words.
func (i *inspection) showEvent(out io.Writer, value any, words ...string) error {
	if i.asJSON {
		return json.NewEncoder(out).Encode(value)
	}
	_, err := fmt.Fprintln(out, inspect.Printable(strings.TrimSpace(strings.Join(words, "  "))))
	return err
}

// columns keeps tenants' names from acting on the terminal.
type columns struct{ table io.Writer }

func (c columns) row(cells ...string) {
	for i, cell := range cells {
		cells[i] = inspect.Printable(cell)
	}
	fmt.Fprintln(c.table, strings.TrimRight(strings.Join(cells, "\t"), "\t"))
}

// field prints a labelled row, unless there is nothing to say.
func (c columns) field(label, text string) {
	if text != "" {
		c.row(label, text)
	}
}

func addSelectionFlags(flags *pflag.FlagSet, selection *inspect.Selection) {
	flags.StringVar(&selection.Port, "port", "", "only those of this `port`, by id, name or fixed address")
	flags.StringVar(&selection.Address, "address", "", "only those with this `address` at either end: 10.0.0.5, 10.0.0.0/24, 10.0.0.5:80 or :80")
	flags.StringVar(&selection.Protocol, "protocol", "", "only those of this `protocol`: tcp, udp, icmp, sctp, arp or a number")
}
