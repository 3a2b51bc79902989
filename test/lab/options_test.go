package lab

import (
	"strings"
	"testing"
)

func TestUpRefusesBadInput(t *testing.T) {
	for _, c := range []struct {
		name    string
		options Options
		want    string
	}{
		{"../etc", Options{}, "cannot name a lab"},
		{strings.Repeat("x", 33), Options{}, "cannot name a lab"},
		{"ok", Options{Hosts: -1}, "1 to 64 hosts"},
		{"ok", Options{Hook: "ebpf"}, "xdp or tc"},
		{"ok", Options{TunnelType: "ipip"}, "vxlan, geneve or gre"},
		{"ok", Options{UnderlayMTU: 576}, "1280 to 9216"},
		{"ok", Options{NoExternal: []string{"h4"}}, `no host "h4"`},
		{"ok", Options{Bond: true, Routed: []string{"h1"}}, "one trunk"},
		{"ok", Options{Offloads: true}, "tc hook"},
	} {
		if _, err := Up(t.Context(), c.name, c.options); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("lab %q with %+v: got %v, want %q", c.name, c.options, err, c.want)
		}
	}
}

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
