//go:build root && long

package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"neutrino/test/lab"
)

// laterChanges make of today's flows a later version's: most fields move, and most states get other numbers.
var laterChanges = map[string]string{
	"\tstruct tuple tuple; ":     "\t__u32 later[2];\n\tstruct tuple tuple; ",
	"sizeof(struct flow) == 128": "sizeof(struct flow) == 136",
	"\tFLOW_OPENING,\n":          "\tFLOW_OPENING,\n\tFLOW_LATER,\n",
}

// buildLaterVersion compiles the programs with laterChanges, and returns a neutrino that embeds them.
func buildLaterVersion(dir string) (binary string, err error) {
	root, err := lab.SourceRoot()
	if err != nil {
		return "", err
	}
	if err := patchSources(root, dir); err != nil {
		return "", err
	}
	run := func(in string, arguments ...string) error {
		command := exec.Command("go", arguments...)
		command.Dir = in
		if output, err := command.CombinedOutput(); err != nil {
			return fmt.Errorf("go %s: %w\n%s", strings.Join(arguments, " "), err, output)
		}
		return nil
	}
	if err := run(dir, "generate", "./loader"); err != nil {
		return "", err
	}
	generated, err := filepath.Glob(filepath.Join(dir, "loader", "*_bpfel.*"))
	replaced := map[string]string{}
	for _, path := range generated {
		replaced[filepath.Join(root, "loader", filepath.Base(path))] = path
	}
	text, marshalErr := json.Marshal(map[string]any{"Replace": replaced})
	binary, overlay := filepath.Join(dir, "neutrino"), filepath.Join(dir, "overlay.json")
	if err := errors.Join(err, marshalErr, os.WriteFile(overlay, text, 0o600)); err != nil {
		return "", err
	}
	return binary, run(root, "build", "-overlay", overlay, "-ldflags=-w", "-o", binary, "./cmd/neutrino")
}

// patchSources makes dir a module that holds only what `go generate ./loader` needs.
func patchSources(root, dir string) error {
	errs := []error{os.CopyFS(filepath.Join(dir, "bpf"), os.DirFS(filepath.Join(root, "bpf"))), os.Mkdir(filepath.Join(dir, "loader"), 0o700)}
	for _, name := range []string{"go.mod", "go.sum", "loader/generate.go"} {
		text, err := os.ReadFile(filepath.Join(root, name))
		errs = append(errs, err, os.WriteFile(filepath.Join(dir, name), text, 0o600))
	}
	header := filepath.Join(dir, "bpf", "tables", "flows.h")
	text, err := os.ReadFile(header)
	patched := string(text)
	for today, later := range laterChanges {
		if strings.Count(patched, today) != 1 {
			errs = append(errs, fmt.Errorf("%s no longer has %q once", header, today))
		}
		patched = strings.Replace(patched, today, later, 1)
	}
	return errors.Join(append(errs, err, os.WriteFile(header, []byte(patched), 0o600))...)
}
