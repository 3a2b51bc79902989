// Command bench measures the shipped programs, configured through the API, against the
// kernel's own way of doing the same work. Run it with `make bench`.
package main

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"strings"
	"time"
)

// exitMissed is the status when every row was measured, and one missed its aim.
const exitMissed = 3

var errMissed = errors.New("these rows missed their aims")

// settings are the command's flags.
type settings struct {
	only, jsonPath    string
	chartPath, beside string
	tables            bool
	rounds            int
	profile           time.Duration
}

func main() {
	var s settings
	flag.StringVar(&s.only, "only", "", "run only these `rows`, separated by commas")
	flag.IntVar(&s.rounds, "rounds", 25, "how many rounds a row takes at most")
	flag.StringVar(&s.jsonPath, "json", "", "also write the results to this `file`")
	flag.DurationVar(&s.profile, "profile", 0, "only keep Neutrino's side of one row under load for this long, while the command after the flags runs")
	flag.StringVar(&s.beside, "beside", "", "compare the rows with the neutrino at this `path`, in place of their references")
	flag.BoolVar(&s.tables, "tables", false, "measure nothing, but print the manual's tables from the JSON files after the flags")
	flag.StringVar(&s.chartPath, "chart", "", "measure nothing, but draw the ratios of the JSON files after the flags in this SVG `file`")
	flag.Usage = usage
	flag.Parse()
	if err := s.run(flag.Args()); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		if errors.Is(err, errMissed) {
			os.Exit(exitMissed)
		}
		os.Exit(1)
	}
}

func usage() {
	out := flag.CommandLine.Output()
	fmt.Fprintln(out, "bench measures the neutrino beside it, as root. docs/performance.md has the method.\n\nFlags:")
	flag.PrintDefaults()
	fmt.Fprintln(out, "\nRows:")
	for _, r := range rows {
		fmt.Fprintf(out, "  %-18s %s\n", r.name, r.work)
	}
}

func (s settings) run(args []string) error {
	chosen, err := choose(s.only)
	if err == nil && s.beside != "" {
		chosen, err = beside(chosen, s.beside)
	}
	switch {
	case err != nil:
		return err
	case s.tables || s.chartPath != "":
		return s.report(args)
	case s.profile > 0:
		return profile(chosen, s.profile, args)
	case len(args) > 0:
		return fmt.Errorf("%q is no flag: choose rows with --only", args[0])
	case s.rounds < 1:
		return fmt.Errorf("a row takes at least one round, not %d", s.rounds)
	}
	return measureAll(chosen, s.rounds, s.jsonPath)
}

func (s settings) report(paths []string) error {
	results, err := readRuns(paths)
	if err != nil {
		return err
	}
	if s.tables {
		fmt.Print(markdown(results, len(paths)))
	}
	if s.chartPath == "" {
		return nil
	}
	return os.WriteFile(s.chartPath, []byte(chart(results)), 0o644)
}

func measureAll(chosen []row, rounds int, jsonPath string) error {
	results := map[string]result{}
	failures := []error{runner{rounds, results}.run(chosen), printTable(os.Stdout, results), writeJSON(jsonPath, results)}
	for _, row := range chosen {
		if reason, _, _ := strings.Cut(results[row.name].Error, "\n"); reason != "" {
			failures = append(failures, fmt.Errorf("%s failed: %s", row.name, reason))
		}
	}
	if err := errors.Join(failures...); err != nil {
		return err
	}
	if names := missed(chosen, results); len(names) > 0 {
		return fmt.Errorf("%w: %s", errMissed, strings.Join(names, ", "))
	}
	return nil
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
