package main

import (
	"fmt"
	"io"
	"math"
	"strings"
	"text/tabwriter"
)

// printTable is the summary of a run, for a terminal.
func printTable(out io.Writer, results map[string]result) error {
	if len(results) == 0 {
		return nil
	}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "\nROW\tRESULT\tQUARTILES\tAIM\tVERDICT\tNEUTRINO\tREFERENCE\tCEILING\tAGAINST")
	for _, row := range rows {
		r := results[row.name]
		if r.Error != "" {
			fmt.Fprintf(table, "%s\t\t\t\tFAILED\t\t\t\t\n", row.name)
		}
		for _, f := range r.all() {
			name, costs := row.name+": "+f.Name, "\t\t\t"
			if f.Name == "" {
				name = row.name
				costs = strings.Join([]string{duration(r.Cost), duration(r.ReferenceCost), r.ceiling(), r.Reference}, "\t")
			}
			fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s\n", name, f.amount(), f.spread(), f.aim(), f.verdict(), costs)
		}
	}
	fmt.Fprintln(table, "\nA row's ratio is the reference's cost over Neutrino's, round by round. docs/performance.md has the method.")
	return table.Flush()
}

func (f figure) amount() string {
	if f.Unit == "x" {
		return digits(f.Value) + f.Unit
	}
	return digits(f.Value) + " " + f.Unit
}

func (f figure) spread() string {
	switch {
	case math.IsInf(f.High, 1):
		return digits(f.Low) + " or more"
	case digits(f.Low) == digits(f.High):
		return ""
	}
	return digits(f.Low) + " to " + digits(f.High)
}

func (f figure) verdict() string {
	switch {
	case f.aim() == "":
		return ""
	case f.missed():
		return "MISSED"
	}
	return "met"
}

func duration(nanoseconds float64) string {
	switch {
	case nanoseconds == 0:
		return ""
	case nanoseconds >= 1e7:
		return digits(nanoseconds/1e6) + " ms"
	case nanoseconds >= 1e4:
		return digits(nanoseconds/1e3) + " µs"
	}
	return fmt.Sprintf("%.0f ns", nanoseconds)
}
