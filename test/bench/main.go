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
)

// exitMissed is the status when every row was measured, and one missed its aim.
const exitMissed = 3

var errMissed = errors.New("these rows missed their aims")

func main() {
	only := flag.String("only", "", "run only these `rows`, separated by commas")
	rounds := flag.Int("rounds", 25, "how many rounds a row takes at most")
	jsonPath := flag.String("json", "", "also write the results to this `file`")
	flag.Parse()
	if err := run(*only, *rounds, *jsonPath); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		if errors.Is(err, errMissed) {
			os.Exit(exitMissed)
		}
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
