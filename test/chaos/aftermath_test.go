//go:build root && long

package chaos

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cilium/ebpf"
	"github.com/vishvananda/netlink"

	"neutrino/agent/tables"
	"neutrino/test/lab"
)

// reading is how much of something there is, and how much more there may be later without a leak.
type reading struct{ value, slack float64 }

// measure returns readings by names such as "h1 goroutines".
func (r *run) measure() map[string]reading {
	const mebibyte = 1 << 20
	readings := map[string]reading{}
	for _, node := range append(r.lab.Hosts(), r.lab.Server()) {
		metrics := node.Metrics(r.t)
		// The collector's goal is twice the live heap, and does not swing with the garbage.
		heap, resident := metrics.Sum("go_memstats_next_gc_bytes")/2, metrics.Sum("process_resident_memory_bytes")
		for name, each := range map[string]reading{
			"goroutines": {metrics.Sum("go_goroutines"), 5}, "descriptors": {metrics.Sum("process_open_fds") - r.pooledFiles(node), 5},
			"bytes of heap": {heap, 8 * mebibyte}, "resident bytes": {resident, 40 * mebibyte},
		} {
			if each.value == 0 {
				r.t.Fatalf("the metrics of %s do not count its %s", node.Name, name)
			}
			readings[node.Name+" "+name] = each
		}
	}
	for _, host := range r.lab.Hosts() {
		for name, entries := range r.tables(host) {
			readings[host.Name+" entries in "+name] = reading{value: float64(len(entries))}
		}
		// A cut can swallow a connection's end.
		readings[host.Name+" entries in flows"] = reading{host.Metrics(r.t).By("neutrino_map_entries", "map")["flows"], 32}
		devices, err := lab.Inside(host, netlink.LinkList)
		lab.Must(r.t, err)
		links, err := os.ReadDir(host.PinDir() + "/links")
		lab.Must(r.t, err)
		readings[host.Name+" devices"], readings[host.Name+" pinned links"] = reading{value: float64(len(devices))}, reading{value: float64(len(links))}
	}
	return readings
}

// pooledFiles counts the server's descriptors of its database. Their pool grows to its limit with the busiest moment.
func (r *run) pooledFiles(node *lab.Node) (count float64) {
	if node.Name != r.lab.Server().Name {
		return 0
	}
	pids, err := r.lab.PIDs("server")
	lab.Must(r.t, err)
	links, err := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pids[0]))
	lab.Must(r.t, err)
	for _, link := range links {
		if target, _ := os.Readlink(link); strings.Contains(target, "neutrino.db") {
			count++
		}
	}
	const mostConnections, filesEach = 20, 2
	return min(count, mostConnections*filesEach)
}

// settleHeaps lowers the level of a heap that still held what its daemon needed to start.
func (r *run) settleHeaps() {
	for name, now := range r.measure() {
		if strings.HasSuffix(name, "heap") && now.value < r.level[name].value {
			r.level[name] = now
		}
	}
}

func (r *run) awaitLevel() {
	level := r.level
	var now map[string]reading
	r.eventually("everything to be back at its level", func() (err error) {
		now = r.measure()
		for _, name := range slices.Sorted(maps.Keys(level)) {
			if now[name].value > level[name].value+level[name].slack {
				err = errors.Join(err, fmt.Errorf("%s: %.0f, from %.0f", name, now[name].value, level[name].value))
			}
		}
		return err
	})
	for _, node := range []*lab.Node{r.survivor, r.lab.Server()} {
		for _, what := range []string{"goroutines", "descriptors", "bytes of heap", "resident bytes"} {
			name := node.Name + " " + what
			r.t.Logf("%s: %.0f, from %.0f", name, now[name].value, level[name].value)
		}
	}
}

func (r *run) readMap(host *lab.Node, name string) map[string]string {
	pinned, err := ebpf.LoadPinnedMap(host.MapPath(name), nil)
	lab.Must(r.t, err)
	defer pinned.Close()
	entries := map[string]string{}
	key, err := pinned.NextKeyBytes(nil)
	for ; key != nil && err == nil; key, err = pinned.NextKeyBytes(key) {
		value, err := pinned.LookupBytes(key)
		lab.Must(r.t, err)
		if pinned.Type() != ebpf.Array || strings.Trim(string(value), "\x00") != "" {
			entries[string(key)] = string(value)
		}
	}
	lab.Must(r.t, err)
	return entries
}

// tables reads every map that the agent writes, by name.
func (r *run) tables(host *lab.Node) map[string]map[string]string {
	contents := map[string]map[string]string{}
	for _, name := range tables.Configuration {
		contents[name] = r.readMap(host, name)
	}
	// Of the first two the agent writes only the keys. The others follow what the workloads have used.
	for _, name := range []string{tables.Tallies.Name, tables.Counters.Name, tables.SNATHosts.Name, tables.SNATShares.Name} {
		contents[name] = map[string]string{}
		for key := range r.readMap(host, name) {
			contents[name][key] = ""
		}
	}
	return contents
}

// compareWithFreshAgents takes each host's pins and snapshot away, and wants a new agent to write what was there.
func (r *run) compareWithFreshAgents() {
	used := map[string]map[string]map[string]string{}
	for _, host := range r.lab.Hosts() {
		used[host.Name] = r.tables(host)
	}
	for _, host := range r.lab.Hosts() {
		lab.Must(r.t, r.lab.Stop(host.Name+"/agent"))
		snapshots, err := filepath.Glob(host.Path("state", "snapshot*"))
		lab.Must(r.t, err)
		for _, path := range append(snapshots, host.PinDir()) {
			lab.Must(r.t, os.RemoveAll(path))
		}
		lab.Must(r.t, r.lab.Start(r.t.Context(), host.Name+"/agent"))
	}
	for _, host := range r.lab.Hosts() {
		r.eventually("a fresh agent to write the maps that "+host.Name+" had", func() (err error) {
			for name, fresh := range r.tables(host) {
				err = errors.Join(err, difference(name, used[host.Name][name], fresh))
			}
			return err
		})
	}
}

func difference(table string, used, fresh map[string]string) error {
	for _, key := range slices.Concat(slices.Collect(maps.Keys(used)), slices.Collect(maps.Keys(fresh))) {
		had, was := used[key]
		if has, is := fresh[key]; was != is || had != has {
			return fmt.Errorf("%s had %d entries and has %d; under %x there was %.200x, and is %.200x", table, len(used), len(fresh), key, had, has)
		}
	}
	return nil
}
