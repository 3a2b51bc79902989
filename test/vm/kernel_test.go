//go:build root

package vm

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"neutrino/test/lab"
)

const (
	machineTimeout = 15 * time.Minute
	slowdown       = 10
)

// selections say which tests run on the stock kernel: a glob of folders, and a pattern of
// test names. They are built with the tags root and vm.
var selections = []struct{ folders, pattern string }{
	{"loader", "^TestCore"},
	{"agent/*", "^TestCore"},
	{"test/*", "^TestCore"},
}

// suite is one package's share of the tests.
type suite struct{ folder, pattern string }

func (s suite) file(scratch, extension string) string {
	return filepath.Join(scratch, strings.ReplaceAll(s.folder, "/", "-")+extension)
}

var testFunction = regexp.MustCompile(`(?m)^func (Test\w+)\(`)

func findSuites(t *testing.T, source string) (suites []suite) {
	for _, selection := range selections {
		files, err := filepath.Glob(filepath.Join(source, selection.folders, "*_test.go"))
		lab.Must(t, err)
		pattern, chosen := regexp.MustCompile(selection.pattern), map[string]bool{}
		for _, file := range files {
			text, err := os.ReadFile(file)
			lab.Must(t, err)
			folder := strings.TrimPrefix(filepath.Dir(file), source+"/")
			for _, match := range testFunction.FindAllSubmatch(text, -1) {
				if pattern.Match(match[1]) && !chosen[folder] {
					chosen[folder] = true
					suites = append(suites, suite{folder, selection.pattern})
				}
			}
		}
		if len(chosen) == 0 {
			t.Fatalf("no test in %s matches %s", selection.folders, selection.pattern)
		}
	}
	return suites
}

func TestStockKernel(t *testing.T) {
	source, err := lab.SourceRoot()
	lab.Must(t, err)
	scratch, suites := t.TempDir(), findSuites(t, source)

	script := fmt.Sprintf("uname -r\nexport %s=%s %s=%d\nset +e\n",
		lab.BinaryVariable, quote(lab.Binary(t)), lab.SlowdownVariable, slowdown)
	for _, s := range suites {
		_, err := output(source, "go", "test", "-c", "-vet", "off", "-tags", "root,vm", "-o", s.file(scratch, ".test"), "./"+s.folder)
		lab.Must(t, err)
		script += fmt.Sprintf("cd %s && %s -test.v -test.run %s >%s 2>&1\necho $? >%s\n",
			quote(filepath.Join(source, s.folder)), quote(s.file(scratch, ".test")), quote(s.pattern),
			quote(s.file(scratch, ".log")), quote(s.file(scratch, ".status")))
	}

	ctx, cancel := context.WithTimeout(t.Context(), machineTimeout)
	defer cancel()
	console, err := Run(ctx, t, scratch, script)
	if err != nil {
		t.Error(err)
	} else if !strings.Contains(console, "6.1.0-") {
		t.Errorf("the machine did not run Linux 6.1:\n%s", console)
	}
	for _, s := range suites {
		t.Run(s.folder, func(t *testing.T) {
			log, _ := os.ReadFile(s.file(scratch, ".log")) // A missing status fails below.
			t.Logf("\n%s", log)
			status, err := os.ReadFile(s.file(scratch, ".status"))
			if err != nil {
				t.Fatal("its tests did not finish")
			}
			if code := strings.TrimSpace(string(status)); code != "0" {
				t.Fatalf("its tests exited with status %s; the console says:\n%s", code, console)
			}
		})
	}
}
