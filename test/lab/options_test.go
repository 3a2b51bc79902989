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
