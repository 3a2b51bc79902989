package main

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"neutrino/agent/inspect"
)

// output is the choice between text and JSON.
type output struct{ asJSON bool }

func (o *output) addFlag(command *cobra.Command) {
	command.Flags().BoolVar(&o.asJSON, "json", false, "print JSON")
}

// show prints value as JSON, or has text lay it out in columns.
func (o *output) show(out io.Writer, value any, text func(columns)) error {
	if o.asJSON {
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
func (o *output) showEvent(out io.Writer, value any, words ...string) error {
	if o.asJSON {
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

func counted(count int, noun string) string {
	if count != 1 {
		noun += "s"
	}
	return fmt.Sprint(count, " ", noun)
}
