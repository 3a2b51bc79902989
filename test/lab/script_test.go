package lab

import (
	"strings"
	"testing"
)

func TestScriptCleansUpInReverseAfterFatal(t *testing.T) {
	var order []string
	err := Script(func(s T) {
		s.Cleanup(func() { order = append(order, "first") })
		s.Cleanup(func() { order = append(order, "second") })
		s.Fatalf("this failure is the test's own")
		order = append(order, "unreachable")
	})
	if got := strings.Join(order, " "); err == nil || got != "second first" {
		t.Fatalf("ran %q and returned %v", got, err)
	}
}
