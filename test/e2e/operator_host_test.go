//go:build root

package e2e

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"github.com/vishvananda/netlink"

	"neutrino/test/lab"
)

// describeHost prints all that an agent could change outside OVSDB, and leaves out learnt flows.
const describeHost = `set -e
ip -details link show
ip -brief address show scope global; ip route
tc qdisc show
for device in $(ip -brief link show | sed 's/[@ ].*//'); do
	ethtool -k $device; tc filter show dev $device ingress; tc filter show dev $device egress
	grep . /proc/sys/net/ipv[46]/conf/$device/{disable_ipv6,forwarding,rp_filter,mtu,accept_dad,accept_ra} 2>/dev/null || true
done
for bridge in $(ovs-vsctl list-br); do ovs-ofctl -O OpenFlow13 --no-stats --sort dump-flows $bridge | sed "/hard_timeout/d; s/^/$bridge/"; done
find "$NEUTRINO_PIN_DIR" "$NEUTRINO_RUN_DIR" "$NEUTRINO_STATE_DIR" 2>/dev/null | sort
grep -F "$NEUTRINO_RUN_DIR" /proc/mounts || true`

// switchRows returns a line for each cell of OVSDB that is not a counter.
func switchRows(t *testing.T, host *lab.Node) (lines []string) {
	t.Helper()
	const list = "ovs-vsctl --format=json list Open_vSwitch -- list Bridge -- list Port -- list Interface"
	for tables := json.NewDecoder(strings.NewReader(host.Run(t, strings.Fields(list)...))); tables.More(); {
		var table struct {
			Headings []string
			Data     [][]json.RawMessage
		}
		lab.Must(t, tables.Decode(&table))
		for _, row := range table.Data {
			for i, column := range table.Headings {
				if !slices.Contains([]string{"statistics", "next_cfg", "cur_cfg", "link_resets"}, column) {
					lines = append(lines, fmt.Sprintf("%s %s %s", row[0], column, row[i]))
				}
			}
		}
	}
	if len(lines) == 0 {
		t.Fatalf("the OVSDB of %s seems empty, so comparing it would prove nothing", host.Name)
	}
	slices.Sort(lines)
	return lines
}

func hostState(t *testing.T, host *lab.Node) []string {
	t.Helper()
	lines := append(strings.Split(host.Run(t, "bash", "-c", describeHost), "\n"), switchRows(t, host)...)
	// Neither ip nor tc lists what is attached by TCX.
	lab.Must(t, host.Do(func() error {
		devices, err := netlink.LinkList()
		for _, device := range devices {
			for _, hook := range []ebpf.AttachType{ebpf.AttachTCXIngress, ebpf.AttachTCXEgress} {
				if found, err := link.QueryPrograms(link.QueryOptions{Target: device.Attrs().Index, Attach: hook}); err == nil {
					lines = append(lines, fmt.Sprint(device.Attrs().Name, hook, found.Programs))
				}
			}
		}
		return err
	}))
	return lines
}

func sameState(before, after []string) error {
	var differences []string
	for sign, pair := range map[string][2][]string{"-": {before, after}, "+": {after, before}} {
		for _, line := range pair[0] {
			if !slices.Contains(pair[1], line) {
				differences = append(differences, sign+line)
			}
		}
	}
	if !slices.Equal(before, after) {
		return fmt.Errorf("the host differs:\n%s", strings.Join(differences, "\n"))
	}
	return nil
}
