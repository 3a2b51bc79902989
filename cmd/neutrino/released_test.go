package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestReleasedFlagsAndKeysAreStillThere(t *testing.T) {
	files, err := filepath.Glob("../../test/released/testdata/*/flags.txt")
	if len(files) == 0 {
		t.Fatalf("no release has its flags recorded: %v", err)
	}
	root := newRootCommand()
	for _, file := range files {
		text, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		for line := range strings.Lines(string(text)) {
			name, flag, _ := strings.Cut(strings.TrimSpace(line), " --")
			if flag == "help" {
				continue // cobra adds it when the command runs
			}
			if command, _, err := root.Find([]string{name}); err != nil || command.Flag(flag) == nil {
				t.Errorf("%s: neutrino %s --%s is gone", file, name, flag)
			}
			if daemons[name] == nil || flag == configFlag {
				continue
			}
			key := strings.ReplaceAll(flag, "-", "_")
			if _, err := readConfig(name, []byte(key+" = ''")); err != nil && strings.Contains(err.Error(), "unknown key") {
				t.Errorf("%s: the key %s of %s.toml is gone", file, key, name)
			}
		}
	}
}
