//go:build root

package e2e

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"neutrino/test/lab"
)

// dumpMap reads a pinned map with bpftool. Keys and values are its lists of hex bytes.
func dumpMap(t *testing.T, host *lab.Node, name string) map[string]string {
	t.Helper()
	var rows []struct {
		Key, Value []string
		Formatted  json.RawMessage
	}
	lab.Must(t, json.Unmarshal([]byte(host.Run(t, "bpftool", "--json", "map", "dump", "pinned", host.MapPath(name))), &rows))
	entries := map[string]string{}
	for _, row := range rows {
		if row.Formatted == nil {
			t.Fatalf("bpftool cannot name the fields of %s: the map has no BTF", name)
		}
		entries[strings.Join(row.Key, " ")] = strings.Join(row.Value, " ")
	}
	return entries
}

func editMap(t *testing.T, host *lab.Node, verb, name, arguments string) {
	t.Helper()
	host.Run(t, append([]string{"bpftool", "map", verb, "pinned", host.MapPath(name)}, strings.Fields(arguments)...)...)
}

func TestPeriodicSyncRepairsTheMaps(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Options{AgentFlags: []string{"--resync-interval", "1s"}})
	w := newWebTier(t, l, "SOURCE_IP_PORT")
	h3 := w.client.Host
	// Guests solicit routers every few seconds, and may do so while a table is broken.
	l.ExpectDrops(t, "unknown_peer", "unknown_port", "spoofed_source")
	for _, name := range []string{"services", "members", "schedules", "addresses", "endpoints", "routes", "ports", "rule_sets", "peers"} {
		want := dumpMap(t, h3, name)
		keys := slices.Sorted(maps.Keys(want))
		if len(keys) == 0 {
			t.Fatalf("map %s is empty", name)
		}
		garbage := strings.Repeat("0x07 ", len(strings.Fields(want[keys[0]])))
		editMap(t, h3, "update", name, "key "+keys[len(keys)-1]+" value "+garbage)
		if len(keys) > 1 {
			editMap(t, h3, "delete", name, "key "+keys[0])
		}
		if name == "members" {
			editMap(t, h3, "update", name, "key 0xff 0xff 0xff 0x7f value "+garbage)
		}
		lab.Eventually(t, "the repair of "+name, func() error {
			if got := dumpMap(t, h3, name); !maps.Equal(got, want) {
				return fmt.Errorf("it holds %v", got)
			}
			return nil
		})
	}
	checkBalanced(t, w.client.Node, w.client.V4(), w.balancer.VIP)
}

func TestKillingTheDaemonsLosesNoPacket(t *testing.T) {
	t.Parallel()
	onBothHooks(t, lab.Options{}, func(t *testing.T, l *lab.Lab) {
		w := newWebTier(t, l, "ROUND_ROBIN")
		floating := w.cloud.FloatingIP(w.b.Port.ID).Addr
		// UDP, since TCP would hide a loss by sending again.
		streams := []*stream{
			startStream(t, l.Outside(), lab.UDP(w.public, vipPort)),
			startStream(t, l.Outside(), lab.UDP(floating, memberPort)),
			startStream(t, w.client.Node, lab.UDP(w.balancer.VIP, vipPort)),
			startStream(t, w.client.Node, lab.UDP(w.a.V4(), memberPort)),
			startStream(t, l.Outside(), lab.TCP(w.public, vipPort)),
		}
		flowing := func(when string) {
			t.Helper()
			for _, s := range streams {
				s.flows(t, when)
			}
		}
		for _, unit := range []string{"h1/agent", "h2/agent", "h3/agent", "server"} {
			lab.Must(t, l.Kill(unit))
			flowing("with " + unit + " dead")
			l.Outside().MustEcho(t, lab.TCP(w.public, vipPort), 100)
			lab.Must(t, l.Start(t.Context(), unit))
			flowing("after " + unit + " came back")
		}

		// Both sides have resumed if a change still goes all the way.
		late := w.cloud.Workload("late", "h1", w.network, lab.Groups(w.group))
		late.Serve(t, memberPort)
		l.ExpectDrops(t, "no_neighbor")
		w.client.Reach(t, lab.TCP(late.V4(), memberPort))
		flowing("after a change")
	})
}
