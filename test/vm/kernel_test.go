//go:build root

package vm

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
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

// corePrefix starts the names of the tests that run on the stock kernel. They are built with
// the tags root and vm.
const corePrefix = "TestCore"

// suite is the folder of a package that has such tests.
type suite string

func (s suite) file(scratch, extension string) string {
	return filepath.Join(scratch, strings.ReplaceAll(string(s), "/", "-")+extension)
}

func findSuites(t *testing.T, source string) (suites []suite) {
	for _, top := range []string{"loader", "agent", "test"} {
		// grep fails if it finds none.
		files, err := output(source, "grep", "--recursive", "--files-with-matches", "--include=*_test.go", "^func "+corePrefix, top)
		if err != nil {
			t.Fatalf("no test under %s starts with %s: %v", top, corePrefix, err)
		}
		var found []suite
		for file := range strings.FieldsSeq(files) {
			found = append(found, suite(filepath.Dir(file)))
		}
		slices.Sort(found)
		suites = append(suites, slices.Compact(found)...)
	}
	return suites
}

func TestStockKernel(t *testing.T) {
	source, err := lab.SourceRoot()
	lab.Must(t, err)
	scratch, suites := t.TempDir(), findSuites(t, source)

	script := fmt.Sprintf("uname -r\nexport GOGC=400 %s=%s %s=%d\nset +e\n",
		lab.BinaryVariable, quote(lab.Binary(t)), lab.SlowdownVariable, slowdown)
	for _, s := range suites {
		_, err := output(source, "go", "test", "-c", "-vet", "off", "-tags", "root,vm", "-o", s.file(scratch, ".test"), "./"+string(s))
		lab.Must(t, err)
		script += fmt.Sprintf("cd %s && %s -test.v -test.run %s >%s 2>&1\necho $? >%s\n",
			quote(filepath.Join(source, string(s))), quote(s.file(scratch, ".test")), quote("^"+corePrefix),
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
