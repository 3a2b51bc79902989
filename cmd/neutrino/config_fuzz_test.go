package main

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"testing"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

var daemons = map[string]func() *cobra.Command{"agent": newAgentCommand, "server": newServerCommand}

// readConfig returns the values that a file gives a daemon's flags.
func readConfig(daemon string, text []byte) (values string, err error) {
	flags := daemons[daemon]().Flags()
	err = applyFile("file", text, flagsByKey(flags))
	flags.VisitAll(func(flag *pflag.Flag) {
		var value any = flag.Value
		// A map's own text has no fixed order.
		if table, err := flags.GetStringToInt64(flag.Name); err == nil {
			value = table
		} else if table, err := flags.GetStringToInt(flag.Name); err == nil {
			value = table
		}
		values += fmt.Sprintln(flag.Name, value)
	})
	return values, err
}

func exampleConfig(t testing.TB, daemon string) []byte {
	text, err := os.ReadFile(filepath.Join("..", "..", "deploy", "config", daemon+".toml"))
	if err != nil {
		t.Fatal(err)
	}
	return regexp.MustCompile(`(?m)^#(\w+ = )`).ReplaceAll(text, []byte("$1"))
}

func TestExampleConfigsHoldOnlyValidSettings(t *testing.T) {
	for daemon := range daemons {
		defaults, _ := readConfig(daemon, nil)
		if values, err := readConfig(daemon, exampleConfig(t, daemon)); err != nil || values == defaults {
			t.Errorf("%s.toml, with its settings uncommented: %v", daemon, err)
		}
	}
}

// FuzzConfigFile checks that no file crashes a daemon, that each refusal names a line, and
// that a file means the same when a Windows editor has saved it.
func FuzzConfigFile(f *testing.F) {
	for daemon := range daemons {
		f.Add(exampleConfig(f, daemon))
	}
	for _, seed := range []string{"[map_size]\nflows = 9", "[[listen]]\na.b = 1979-05-27", "\xff\xfeh\x00", "host =\u00a0'a'", `"" = [{}]`} {
		f.Add([]byte(seed))
	}
	namesLine := regexp.MustCompile(`^file:[1-9]\d*: `)
	f.Fuzz(func(t *testing.T, text []byte) {
		for daemon := range daemons {
			values, err := readConfig(daemon, text)
			if err != nil && !namesLine.MatchString(err.Error()) {
				t.Fatalf("the error names no line: %v", err)
			}
			// A string of several lines keeps its line ends.
			if err != nil || !utf8.Valid(text) || regexp.MustCompile("\r|\ufeff|'''|\"\"\"").Match(text) {
				continue
			}
			saved := append([]byte("\ufeff"), bytes.ReplaceAll(text, []byte("\n"), []byte("\r\n"))...)
			if again, err := readConfig(daemon, saved); err != nil || again != values {
				t.Fatalf("with a byte-order mark and CRLF it reads as\n%s%v\ninstead of\n%s", again, err, values)
			}
		}
	})
}
