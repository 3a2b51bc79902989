//go:build root

package vm

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"neutrino/test/lab"
)

const (
	machineTimeout = 30 * time.Minute
	slowdown       = 10
)

// The start of a test's name says when it runs on the stock kernel. There it is built with the tag vm too.
const (
	// kernelPrefix is for what Linux 6.1 does otherwise than later kernels. `make test` runs these.
	kernelPrefix = "TestKernel"
	// corePrefix is for the rest, which `make test-long` runs.
	corePrefix = "TestCore"
)

// suite is the folder of a package that has such tests.
type suite string

func (s suite) file(scratch, extension string) string {
	return filepath.Join(scratch, strings.ReplaceAll(string(s), "/", "-")+extension)
}

// grepTests returns the test files that have a matching line.
func grepTests(t *testing.T, source, pattern string) []string {
	// grep fails if it finds none.
	files, err := output(source, "grep", "--recursive", "--files-with-matches", "--include=*_test.go", "--exclude-dir=bin", pattern)
	if err != nil {
		t.Fatalf("no test file matches %s: %v", pattern, err)
	}
	return strings.Fields(files)
}

func findSuites(t *testing.T, source, prefix string) (suites []suite) {
	for _, file := range grepTests(t, source, "^func "+prefix) {
		suites = append(suites, suite(filepath.Dir(file)))
	}
	slices.Sort(suites)
	return slices.Compact(suites)
}

func TestNoTagKeepsATestFromRunning(t *testing.T) {
	source, err := lab.SourceRoot()
	lab.Must(t, err)
	testsTagged := func(tag string) (names []string) {
		for _, file := range grepTests(t, source, `^//go:build .* `+tag+`\b`) {
			text, err := os.ReadFile(filepath.Join(source, file))
			lab.Must(t, err)
			for _, match := range regexp.MustCompile(`(?m)^func (Test\w+)\(t `).FindAllStringSubmatch(string(text), -1) {
				names = append(names, match[1])
			}
		}
		return names
	}
	for _, name := range testsTagged("vm") {
		if !strings.HasPrefix(name, kernelPrefix) && !strings.HasPrefix(name, corePrefix) {
			t.Errorf("%s has the tag vm, so it never runs: start its name with %s or %s", name, kernelPrefix, corePrefix)
		}
	}
	for _, name := range testsTagged("long") {
		if strings.HasPrefix(name, kernelPrefix) {
			t.Errorf("%s has the tag long, so it never runs on the stock kernel: start its name with %s", name, corePrefix)
		}
	}
}

func TestStockKernel(t *testing.T) { runOnStockKernel(t, kernelPrefix, "root,vm") }

func runOnStockKernel(t *testing.T, prefix, tags string) {
	source, err := lab.SourceRoot()
	lab.Must(t, err)
	scratch, suites := t.TempDir(), findSuites(t, source, prefix)

	script := fmt.Sprintf("uname -r\nexport GOGC=400 %s=%s %s=%d\nset +e\n",
		lab.BinaryVariable, quote(lab.Binary(t)), lab.SlowdownVariable, slowdown)
	for _, s := range suites {
		_, err := output(source, "go", "test", "-c", "-vet", "off", "-tags", tags, "-o", s.file(scratch, ".test"), "./"+string(s))
		lab.Must(t, err)
		script += fmt.Sprintf("cd %s && %s -test.v -test.run %s >%s 2>&1\necho $? >%s\n",
			quote(filepath.Join(source, string(s))), quote(s.file(scratch, ".test")), quote("^"+prefix),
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
		t.Run(string(s), func(t *testing.T) {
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
