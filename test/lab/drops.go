package lab

import (
	"fmt"
	"maps"
	"slices"
	"sync"
)

const dropsMetric = "neutrino_drops_total"

// PluggingDrops are those of a port that speaks before hosts have written it and its network.
var PluggingDrops = []string{"unknown_port", "unknown_vlan", "unknown_vni"}

// Drops returns how many packets a host has dropped for a reason.
func (n *Node) Drops(t T, reason string) int {
	t.Helper()
	return int(n.Metrics(t).By(dropsMetric, "reason")[reason])
}

// AwaitDrop calls provoke, and waits until the host has counted a further drop for the
// reason. The reason is expected for the rest of the test.
func (n *Node) AwaitDrop(t T, reason string, provoke func()) {
	t.Helper()
	n.lab.ExpectDrops(t, reason)
	before := n.Drops(t, reason)
	provoke()
	Eventually(t, fmt.Sprintf("%s to drop a packet as %s", n.Name, reason), func() error {
		if counts := n.Metrics(t).By(dropsMetric, "reason"); int(counts[reason]) <= before {
			maps.DeleteFunc(counts, func(_ string, count float64) bool { return count == 0 })
			return fmt.Errorf("it has counted %v", counts)
		}
		return nil
	})
}

// dropCounts is the drops that have been checked, and the reasons that are expected now.
type dropCounts struct {
	sync.Mutex
	checked  map[[2]string]float64 // by host and reason
	expected []string
	// owner is the test that called New.
	owner T
}

// ExpectDrops lets the hosts drop packets for these reasons from now until t ends. A drop
// for any other reason fails the test. Subtests that share a lab each call it, with no
// reasons if they expect none, so that a drop is blamed on the right one.
func (l *Lab) ExpectDrops(t T, reasons ...string) {
	t.Helper()
	l.checkDrops(t)
	l.drops.Lock()
	defer l.drops.Unlock()
	l.drops.expected = append(l.drops.expected, reasons...)
	if t == l.drops.owner {
		return // New makes the last check, and packets keep coming until then.
	}
	t.Cleanup(func() {
		l.checkDrops(t)
		l.drops.Lock()
		defer l.drops.Unlock()
		for _, reason := range reasons {
			i := slices.Index(l.drops.expected, reason)
			l.drops.expected = slices.Delete(l.drops.expected, i, i+1)
		}
	})
}

// newDrops returns how many drops a count adds to those already checked.
func (d *dropCounts) newDrops(host, reason string, count float64) (more float64) {
	if d.checked == nil {
		d.checked = map[[2]string]float64{}
	}
	key := [2]string{host, reason}
	more, d.checked[key] = count-d.checked[key], count
	return more
}

// excuseDrops keeps what the host has dropped so far for these reasons from failing a test.
func (n *Node) excuseDrops(reasons ...string) {
	n.lab.drops.Lock()
	defer n.lab.drops.Unlock()
	metrics, _ := n.readMetrics() // Without them nothing is excused.
	for reason, count := range metrics.By(dropsMetric, "reason") {
		if slices.Contains(reasons, reason) {
			n.lab.drops.newDrops(n.Name, reason, count)
		}
	}
}

func (l *Lab) checkDrops(t T) {
	t.Helper()
	l.drops.Lock()
	defer l.drops.Unlock()
	for _, host := range l.Hosts() {
		if !l.agentDaemon(host).running() {
			continue
		}
		metrics, err := host.readMetrics()
		if err != nil {
			t.Errorf("%v", err)
		}
		for reason, count := range metrics.By(dropsMetric, "reason") {
			if more := l.drops.newDrops(host.Name, reason, count); more > 0 && !slices.Contains(l.drops.expected, reason) {
				t.Errorf("%s dropped %.0f packets as %q, which was not expected", host.Name, more, reason)
			}
		}
	}
}
