// Command bench measures the shipped programs, configured through the API, against the
// kernel's own way of doing the same work. Run it with `make bench`.
package main

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"text/tabwriter"

	"neutrino/test/lab"
)

func main() {
	only := flag.String("only", "", "run only these `rows`, separated by commas")
	rounds := flag.Int("rounds", 25, "how many rounds each row takes")
	jsonPath := flag.String("json", "", "also write the results to this `file`")
	flag.Parse()
	if err := run(*only, *rounds, *jsonPath); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(only string, rounds int, jsonPath string) error {
	chosen, err := choose(only)
	if err != nil {
		return err
	}
	if rounds < 1 {
		return fmt.Errorf("a row takes at least one round, not %d", rounds)
	}
	results := map[string]result{}
	var failures []error
	for i, r := range chosen {
		fmt.Fprintf(os.Stderr, "[%d/%d] %s: %s\n", i+1, len(chosen), r.name, r.work)
		var measured result
		err := lab.Script(func(t lab.T) { measured = r.run(t, rounds) })
		if errors.Is(err, lab.ErrInterrupted) {
			return err
		} else if err != nil {
			failures = append(failures, fmt.Errorf("%s: %w", r.name, err))
			continue
		}
		results[r.name] = measured
	}
	return errors.Join(append(failures, printTable(os.Stdout, results), writeJSON(jsonPath, results))...)
}

func choose(only string) ([]row, error) {
	if only == "" {
		return rows, nil
	}
	names := make([]string, len(rows))
	for i, r := range rows {
		names[i] = r.name
	}
	var chosen []row
	for name := range strings.SplitSeq(only, ",") {
		i := slices.Index(names, name)
		if i < 0 {
			return nil, fmt.Errorf("there is no row %q: choose from %s", name, strings.Join(names, ", "))
		}
		chosen = append(chosen, rows[i])
	}
	return chosen, nil
}

func printTable(out io.Writer, results map[string]result) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "\nROW\tRATIO\tQUARTILES\tTARGET\tNEUTRINO\tREFERENCE\tRIG\tAGAINST")
	for _, row := range rows {
		r, measured := results[row.name]
		if !measured {
			continue
		}
		verdict := "met"
		if r.Ratio < r.Target {
			verdict = "missed"
		}
		fmt.Fprintf(table, "%s\t%.2fx\t%.2f-%.2f\t%.2fx %s\t%.0f ns\t%.0f ns\t%.0f ns\t%s\n",
			row.name, r.Ratio, r.Low, r.High, r.Target, verdict, r.Cost, r.ReferenceCost, r.RigCost, r.Reference)
	}
	fmt.Fprintln(table, "\nAbove 1, Neutrino is the cheaper. Costs are for one packet on one CPU, less the rig's own, or for one probe.")
	return table.Flush()
}

func writeJSON(path string, results map[string]result) error {
	if path == "" {
		return nil
	}
	text, err := json.MarshalIndent(results, "", "  ")
	if err != nil {
		return err
	}
	return os.WriteFile(path, append(text, '\n'), 0o644)
}
