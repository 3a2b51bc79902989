//go:build root && long

package e2e

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/gopacket/gopacket/layers"
	"golang.org/x/sys/unix"

	"neutrino/agent/inspect/trace"
	"neutrino/test/lab"
)

func (s *inspectedFixture) testTraceIsHarmless(t *testing.T) {
	s.startTracers(t)
	var captures []*lab.Capture
	for _, host := range s.Hosts() {
		captures = append(captures, host.Wire(t, host.UnderlayLink()))
		if link := host.ExternalLink(); link != "" {
			captures = append(captures, host.Wire(t, link))
		}
	}
	for _, workload := range s.workloads() {
		captures = append(captures, workload.Capture(t, "eth0"))
	}
	// The workloads' own chatter can spoil a round. Each round has new flows, so a trace that left a mark would spoil them all.
	round := 0
	lab.Eventually(t, "a round of traces that leaves no mark", func() error {
		round++
		for _, capture := range captures {
			capture.Reset()
		}
		before, outcomes := s.allEntries(t), map[trace.Outcome]bool{}
		for _, request := range []trace.Request{
			{From: "web", To: "db:8080"}, {From: "web", To: "cache"}, {From: "web", To: "10.0.0.1"}, {From: "cache", To: "shop:80"},
			{From: "db", To: "198.51.100.7:53", Protocol: "udp"}, {From: "web", To: fmt.Sprint("db:", firewallRejects), Protocol: "udp"},
			{From: "web", To: fmt.Sprint("10.0.1.", 100+round%100)}, {From: trace.Outside, To: s.shopPublic.String() + ":80"},
		} {
			request.Source = fmt.Sprint(":", 30000+round)
			parts := s.traceToEnd(t, "h1", request)
			outcomes[parts[len(parts)-1].Outcome] = true
		}
		if len(outcomes) < 5 {
			return fmt.Errorf("the traces ended only as %v", outcomes)
		}
		after := s.allEntries(t)
		for name := range before {
			if !maps.Equal(before[name], after[name]) {
				return fmt.Errorf("map %s has changed", name)
			}
		}
		for _, capture := range captures {
			if frames := capture.Frames(func(f lab.Frame) bool { return lab.Layer[*layers.ICMPv6RouterSolicitation](f) == nil }); len(frames) > 0 {
				return fmt.Errorf("a frame was sent: %v", frames[0])
			}
		}
		return nil
	})
}

// allEntries reads every pinned map of every host. Of a ring it reads how much was ever written.
func (s *inspectedFixture) allEntries(t *testing.T) map[string]map[string]string {
	all := map[string]map[string]string{}
	for _, host := range s.Hosts() {
		for _, name := range pinnedMaps(t, host) {
			pinned := openPinned(t, host, name)
			all[host.Name+"/"+name] = rawEntries(t, pinned)
			lab.Must(t, pinned.Close())
		}
	}
	return all
}

func rawEntries(t *testing.T, pinned *ebpf.Map) map[string]string {
	if pinned.Type() == ebpf.RingBuf {
		producer, err := unix.Mmap(pinned.FD(), int64(os.Getpagesize()), os.Getpagesize(), unix.PROT_READ, unix.MAP_SHARED)
		lab.Must(t, err)
		defer func() { lab.Must(t, unix.Munmap(producer)) }()
		return map[string]string{"written": string(producer[:8])}
	}
	if pinned.Flags()&unix.BPF_F_MMAPABLE != 0 {
		memory, err := unix.Mmap(pinned.FD(), 0, int(pinned.MaxEntries()*pinned.ValueSize()), unix.PROT_READ, unix.MAP_SHARED)
		lab.Must(t, err)
		defer func() { lab.Must(t, unix.Munmap(memory)) }()
		return map[string]string{"all": string(memory)}
	}
	entries := map[string]string{}
	for key, err := pinned.NextKeyBytes(nil); key != nil || err != nil; key, err = pinned.NextKeyBytes(key) {
		lab.Must(t, err)
		value, err := pinned.LookupBytes(key)
		lab.Must(t, err)
		entries[string(key)] = string(value)
	}
	return entries
}

// testMapsPage holds docs/maps.md to what is pinned, and runs its commands.
func (s *inspectedFixture) testMapsPage(t *testing.T) {
	root, err := lab.SourceRoot()
	lab.Must(t, err)
	page, err := os.ReadFile(filepath.Join(root, "docs", "maps.md"))
	lab.Must(t, err)
	h1, script := s.Node("h1"), ""
	for _, block := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllSubmatch(page, -1) {
		script += strings.ReplaceAll(string(block[1]), "/sys/fs/bpf/neutrino", h1.PinDir())
	}
	var described []string
	for _, row := range regexp.MustCompile("(?m)^\\| `([a-z0-9_]+)` \\|").FindAllSubmatch(page, -1) {
		described = append(described, string(row[1]))
	}
	pinned := pinnedMaps(t, h1)
	for _, name := range pinned {
		if !slices.Contains(described, name) || !regexp.MustCompile(`pinned maps/`+name+`\b`).MatchString(script) {
			t.Errorf("docs/maps.md needs a row and a command for map %s", name)
		}
	}
	for _, name := range described {
		if !slices.Contains(pinned, name) {
			t.Errorf("docs/maps.md describes %s, which is not pinned", name)
		}
	}
	wantWords(t, h1.Run(t, "sh", "-ec", script), `"tunnel_ip"`, `"group_count"`, `"next_hop"`, `"last_seen"`, `"packets_in"`, "from_port")
}
