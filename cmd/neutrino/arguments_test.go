package main

import (
	"io"
	"strings"
	"testing"
)

func TestWrongArgumentsShowTheUsage(t *testing.T) {
	for args, want := range map[string]string{
		"where":         "name one address, MAC or name\nUsage: neutrino where ADDRESS|MAC|NAME",
		"drain h1 h2":   "name one host\nUsage: neutrino drain HOST",
		"trace web1 db": "trace takes only flags, not \"web1\"\nUsage: neutrino trace --from",
	} {
		root := newRootCommand()
		root.SetArgs(strings.Fields(args))
		if err := root.Execute(); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", args, err, want)
		}
	}
}

func TestWrongValuesAreRefusedInPlainWords(t *testing.T) {
	for args, want := range map[string]string{
		"drops --count -1":                  `--count: "-1" is not a whole number of 0 or more`,
		"trace --ttl many":                  `--ttl: "many" is not a whole number`,
		"trace --size 99999999999999999999": `--size: "99999999999999999999" is out of range`,
		"completion tcsh":                   `there is no completion for "tcsh": name bash, zsh, fish or powershell`,
	} {
		root := newRootCommand()
		root.SetArgs(strings.Fields(args))
		if err := root.Execute(); err == nil || err.Error() != want {
			t.Errorf("%s: got %v, want %s", args, err, want)
		}
	}
}

func TestTheShellCompletesFlagValues(t *testing.T) {
	for args, want := range map[string]string{"drops --reason": "ingress_denied", "flows --state": "closing", "trace --protocol": "udp"} {
		var offered strings.Builder
		root := newRootCommand()
		root.SetArgs(append(strings.Fields("__complete "+args), ""))
		root.SetOut(&offered)
		root.SetErr(io.Discard)
		if err := root.Execute(); err != nil || !strings.Contains(offered.String(), want+"\n") {
			t.Errorf("%s: the offer is %q, %v; want %s", args, offered.String(), err, want)
		}
	}
}
