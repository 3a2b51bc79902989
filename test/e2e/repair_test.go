//go:build root

package e2e

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"neutrino/test/lab"
)

func editMap(t *testing.T, host *lab.Node, verb, name, arguments string) {
	t.Helper()
	host.Run(t, append([]string{"bpftool", "map", verb, "pinned", host.MapPath(name)}, strings.Fields(arguments)...)...)
}

func TestPeriodicSyncRepairsTheMaps(t *testing.T) {
	t.Parallel()
	l := newLab(t, lab.Options{Hosts: 2, AgentFlags: []string{"--resync-interval", "1s"}})
	w := newWebTier(t, l, "SOURCE_IP_PORT")
	host := w.client.Host
	// Workloads solicit routers every few seconds, and may do so while a table is broken.
	l.ExpectDrops(t, "unknown_peer", "unknown_port", "spoofed_source", "no_route")
	for _, name := range []string{"services", "members", "schedules", "addresses", "endpoints", "routes", "ports", "rule_sets", "peers"} {
		want := dumpMap(t, host, name)
		keys := slices.Sorted(maps.Keys(want))
		if len(keys) == 0 {
			t.Fatalf("map %s is empty", name)
		}
		garbage := strings.Repeat("0x07 ", len(strings.Fields(want[keys[0]])))
		editMap(t, host, "update", name, "key "+keys[len(keys)-1]+" value "+garbage)
		if len(keys) > 1 {
			editMap(t, host, "delete", name, "key "+keys[0])
		}
		if name == "members" {
			editMap(t, host, "update", name, "key 0xff 0xff 0xff 0x7f value "+garbage)
		}
		lab.Eventually(t, "the repair of "+name, func() error {
			if got := dumpMap(t, host, name); !maps.Equal(got, want) {
				return fmt.Errorf("it holds %v", got)
			}
			return nil
		})
	}
	checkBalanced(t, w.client.Node, w.client.V4(), w.balancer.VIP)
}
