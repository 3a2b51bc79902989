//go:build root

package e2e

import (
	"encoding/json"
	"strings"
	"testing"

	"neutrino/test/lab"
)

// iproute runs ip with the words, each of which may hold several arguments.
func iproute(t *testing.T, node *lab.Node, words ...string) string {
	t.Helper()
	return node.Run(t, strings.Fields("ip "+strings.Join(words, " "))...)
}

// neutrinoJSON runs a command line on a host as a shell would, and decodes what it prints.
func neutrinoJSON[T any](t *testing.T, host *lab.Node, line string) (value T) {
	t.Helper()
	lab.Must(t, json.Unmarshal([]byte(host.Run(t, "sh", "-c", line+" --json")), &value))
	return value
}

// neutrinoFails runs a command that must fail, and returns all that it prints.
func neutrinoFails(t *testing.T, host *lab.Node, args ...string) string {
	t.Helper()
	command := host.Command(t.Context(), append([]string{"neutrino"}, args...)...)
	var printed strings.Builder
	command.Cmd.Stdout, command.Cmd.Stderr = &printed, &printed
	lab.Must(t, command.Start())
	if err := command.Cmd.Wait(); err == nil || command.Cmd.ProcessState.ExitCode() != 1 {
		t.Errorf("neutrino %q ended with %v, not with status 1:\n%s", args, err, &printed)
	}
	return printed.String()
}

func wantWords(t *testing.T, text string, words ...string) {
	t.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			t.Errorf("%q is missing from:\n%s", word, text)
		}
	}
}

func asJSON(value any) string {
	text, _ := json.MarshalIndent(value, "", " ") // only for a failure's message
	return string(text)
}
