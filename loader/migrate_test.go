//go:build root

package loader

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"
	"github.com/vishvananda/netlink"
)

func mapID(t *testing.T, of *ebpf.Map) ebpf.MapID {
	info, err := of.Info()
	must(t, err)
	id, _ := info.ID()
	return id
}

func checkTidy(t *testing.T, dir string) {
	t.Helper()
	for _, folder := range []string{stagedFolder, swappingFolder, swappedFolder} {
		if exists(filepath.Join(dir, folder)) {
			t.Errorf("the folder %s is left", folder)
		}
	}
}

func checkEntries[K, V comparable](t *testing.T, table Table[K, V], want map[K]V) {
	t.Helper()
	if got, err := table.All(); err != nil || !maps.Equal(got, want) {
		t.Errorf("the map holds %v, with error %v; want %v", got, err, want)
	}
}

func flowTable(in *ebpf.Map) Table[FlowKey, Flow] { return kernelTable[FlowKey, Flow]{"flows", in} }

// repin puts another version's map in the place of this one's.
func repin(t *testing.T, options Options, spec *ebpf.MapSpec) {
	created, err := ebpf.NewMap(spec)
	must(t, err)
	path := filepath.Join(options.PinDir, "maps", spec.Name)
	must(t, errors.Join(os.RemoveAll(path), created.Pin(path), created.Close()))
}

func TestEveryMapCanBeResized(t *testing.T) {
	options := newOptions(t)
	specs, err := mapSpecs(nil)
	must(t, err)
	maps.DeleteFunc(specs, func(_ string, spec *ebpf.MapSpec) bool { return !resizable(spec) })
	sized := func(size uint32) Options {
		for name := range specs {
			options.MapSizes[name] = size
		}
		return options
	}
	dump := func(d *Dataplane, name string) (entries []string) {
		must(t, rawMap{d.maps[name], specLayout(specs[name])}.each(func(key, value []byte) error {
			entries = append(entries, fmt.Sprintf("%x %x", key, value))
			return nil
		}))
		return entries
	}
	first, want := open(t, sized(1024)), map[string][]string{}
	for name, spec := range specs {
		if spec.Type == ebpf.DevMapHash {
			continue
		}
		raw := rawMap{first.maps[name], specLayout(spec)}
		key, value := make([]byte, spec.KeySize), make([]byte, raw.stride())
		key[0] = 8
		for _, f := range raw.value.fields {
			value[f.offset] = byte(1 + f.offset%100)
		}
		must(t, raw.put(key, value))
		want[name] = dump(first, name)
	}
	counters, err := first.CountersID()
	must(t, err)
	shared := mapID(t, first.maps["hosts"])
	first.Close()

	second := open(t, sized(2048))
	for name := range specs {
		if got := dump(second, name); !slices.Equal(got, want[name]) || second.maps[name].MaxEntries() != 2048 {
			t.Errorf("map %s holds %v in %d, want %v", name, got, second.maps[name].MaxEntries(), want[name])
		}
	}
	if id, err := second.CountersID(); err != nil || id != counters {
		t.Errorf("the counters' id went from %d to %d, with error %v", counters, id, err)
	}
	if mapID(t, second.maps["hosts"]) != shared {
		t.Error("an unchanged map was not shared")
	}
	checkTidy(t, options.PinDir)
}

func TestAnotherVersionsMapsAreConverted(t *testing.T) {
	options := newOptions(t)
	open(t, options).Close()
	specs, err := mapSpecs(options.MapSizes)
	must(t, err)
	// The kernel would accept this one as it is.
	rules := specs["rules"]
	fields := btf.UnderlyingType(rules.Value).(*btf.Struct).Members
	fields[0].Name, fields[1].Name = fields[1].Name, fields[0].Name
	rules.Contents = []ebpf.MapKV{{Key: RuleKey{Owner: 1}, Value: Rule{Number: 5, RemoteGroup: 6}}}
	repin(t, options, rules)
	flows := specOf("flows", ebpf.Hash, record("owner", u32), record("future", u8, "last_seen", u64, "state", enum("FLOW_PAUSED", "FLOW_CLOSING")))
	flows.Contents = []ebpf.MapKV{{Key: uint32(7), Value: []byte{1, 9, 0, 0, 0, 0, 0, 0, 0, 0}}}
	repin(t, options, flows)
	repin(t, options, specOf("shortcuts", ebpf.Hash, u8, u8))
	repin(t, options, specOf("future", ebpf.Hash, u8, u8))
	must(t, os.Remove(filepath.Join(options.PinDir, "maps", "peers")))

	refused(t, options, "map flows: value.state is FLOW_PAUSED, which this version does not know")
	checkTidy(t, options.PinDir)

	flows.Contents[0].Value.([]byte)[9] = 1
	repin(t, options, flows)
	d := open(t, options)
	checkEntries(t, TableOf[RuleKey, Rule](d.Tables, "rules"), map[RuleKey]Rule{{Owner: 1}: {Number: 6, RemoteGroup: 5}})
	checkEntries(t, flowTable(d.maps["flows"]), map[FlowKey]Flow{{Owner: 7}: {LastSeen: 9, State: FlowClosing}})
	pinned, err := openGeneration(options.PinDir)
	must(t, err)
	defer pinned.close()
	if !maps.EqualFunc(pinned.maps, d.maps, func(a, b *ebpf.Map) bool { return mapID(t, a) == mapID(t, b) }) {
		t.Errorf("the pinned maps are %v, and those in use %v", pinned.maps, d.maps)
	}
}

func TestASmallerEvictingMapKeepsTheNewest(t *testing.T) {
	options := newOptions(t)
	options.MapSizes["recent_flows"] = 1 << 16
	first := open(t, options)
	const flows, room = 20_000, 1 << 14
	for i := range uint32(flows) {
		must(t, flowTable(first.maps["recent_flows"]).Put(FlowKey{Owner: i}, Flow{LastSeen: 1 + i}))
	}
	first.Close()
	var log strings.Builder
	options.MapSizes["recent_flows"], options.Log = room, slog.New(slog.NewTextHandler(&log, nil))
	kept, err := open(t, options).Flows()
	must(t, err)
	for key := range kept {
		if key.Owner < flows-room {
			t.Fatalf("flow %d was kept in the place of a newer one", key.Owner)
		}
	}
	if len(kept) < room/2 || !strings.Contains(log.String(), fmt.Sprint("map=recent_flows entries=", flows-room)) {
		t.Errorf("%d flows were kept, and the log says %s", len(kept), &log)
	}
}

// attachedScene is a dataplane with a flow, on a device at XDP and TC, and on one that is gone.
type attachedScene struct {
	options Options
	flows   map[FlowKey]Flow
	// peer is the device's other end, which has a clsact filter on any kernel.
	peer int
}

const fixtureDevice = 70

func newAttachedScene(t *testing.T) *attachedScene {
	isolate(t)
	s := &attachedScene{options: newOptions(t), flows: map[FlowKey]Flow{{Owner: 1}: {LastSeen: 1}}}
	s.options.MapSizes["flows"], s.options.Log = 64, slog.New(slog.NewTextHandler(t.Output(), nil))
	d := open(t, s.options)
	defer d.Close()
	for _, ifindex := range []int{fixtureDevice - 1, fixtureDevice} {
		device := addVeth(t, ifindex)
		for _, role := range []Role{RolePort, RoleXDP} {
			_, err := d.Attach(Attachment{role, ifindex})
			must(t, err)
		}
		peer, err := netlink.LinkByName("peer")
		must(t, err)
		s.peer = peer.Attrs().Index
		must(t, d.attachClsact(pinnedLink{Attachment{RoleLeg, s.peer}, "ingress", true}))
		if ifindex != fixtureDevice {
			must(t, netlink.LinkDel(device))
		}
	}
	must(t, errors.Join(flowTable(d.maps["flows"]).Put(FlowKey{Owner: 1}, Flow{LastSeen: 1}), TableOf[uint32, Present](d.Tables, "tallies").Put(3, Present{})))
	return s
}

// prepare begins what Open does, for flows of another size.
func (s *attachedScene) prepare(t *testing.T, size uint32) (*migration, []step) {
	sizes := maps.Clone(s.options.MapSizes)
	sizes["flows"] = size
	specs, err := mapSpecs(sizes)
	must(t, err)
	m := &migration{dir: s.options.PinDir, log: s.options.Log}
	t.Cleanup(func() {
		m.old.close()
		m.next.close()
	})
	steps, err := m.prepare(specs)
	must(t, err)
	return m, steps
}

// checkSettled checks that the device's programs and the pins all have one table of flows, which lacks none.
func (s *attachedScene) checkSettled(t *testing.T, size uint32) {
	t.Helper()
	checkTidy(t, s.options.PinDir)
	pinned, err := openGeneration(s.options.PinDir)
	must(t, err)
	defer pinned.close()
	checkEntries(t, flowTable(pinned.maps["flows"]), s.flows)
	users := 0
	for _, id := range append(running(t, fixtureDevice), running(t, s.peer)...) {
		program, err := ebpf.NewProgramFromID(id)
		must(t, err)
		info, err := program.Info()
		must(t, errors.Join(err, program.Close()))
		if ids, _ := info.MapIDs(); slices.Contains(ids, mapID(t, pinned.maps["flows"])) {
			users++
		}
	}
	if got := pinned.maps["flows"].MaxEntries(); got != size || users < 2 || users != pinned.flowUsers(t) {
		t.Errorf("flows has room for %d, and %d of the device's programs use it; want %d, and %d", got, users, size, pinned.flowUsers(t))
	}
}

func (g generation) flowUsers(t *testing.T) (users int) {
	for _, name := range []string{"from_port", "to_port", "from_leg", xdpProgram} {
		info, err := g.programs[name].Info()
		must(t, err)
		if ids, _ := info.MapIDs(); slices.Contains(ids, mapID(t, g.maps["flows"])) {
			users++
		}
	}
	return users
}

// meanwhile returns the steps, with what the programs write while the links are swapped.
func meanwhile(steps []step, write func() error) []step {
	swap := slices.IndexFunc(steps, func(s step) bool { return s.name == "swap the programs" })
	return slices.Insert(steps, swap+1, step{"write", write})
}

func TestCoreWhatBothGenerationsWriteIsMerged(t *testing.T) {
	s := newAttachedScene(t)
	m, steps := s.prepare(t, 128)
	old, next := flowTable(m.old.maps["flows"]), flowTable(m.next.maps["flows"])
	key := func(owner uint32) FlowKey { return FlowKey{Owner: owner} }
	for owner := range uint32(4) {
		must(t, old.Put(key(10+owner), Flow{}))
	}
	must(t, m.run(meanwhile(steps, func() error {
		return errors.Join(
			old.Put(key(1), Flow{LastSeen: 1, State: FlowClosing}), old.Put(key(2), Flow{}),
			old.Put(key(3), Flow{Router: 1}), next.Put(key(3), Flow{Router: 2}), m.next.maps["tallies"].Put(uint32(3), bpfCounts{Kept: 2}),
			old.Delete(key(10)), old.Put(key(11), Flow{LastSeen: 1}), next.Delete(key(11)),
			old.Put(key(12), Flow{LastSeen: 1}), next.Put(key(12), Flow{LastSeen: 2}),
			old.Put(key(13), Flow{LastSeen: 2}), next.Put(key(13), Flow{LastSeen: 1}),
		)
	})))
	s.flows = map[FlowKey]Flow{key(1): {LastSeen: 1, State: FlowClosing}, key(2): {}, key(3): {Router: 1}, key(12): {LastSeen: 2}, key(13): {LastSeen: 2}}
	s.checkSettled(t, 128)
	var counts bpfCounts
	if must(t, errors.Join(m.uncountTwins(), m.next.maps["tallies"].Lookup(uint32(3), &counts))); counts.Kept != 1 {
		t.Errorf("a flow that both generations kept is counted %d times", counts.Kept)
	}
}

func TestAMigrationThatFailsAfterTheSwapGoesBack(t *testing.T) {
	s := newAttachedScene(t)
	m, steps := s.prepare(t, 2)
	s.flows[FlowKey{Owner: 2}], s.flows[FlowKey{Owner: 3}] = Flow{}, Flow{}
	err := m.run(meanwhile(steps, func() error {
		return errors.Join(flowTable(m.old.maps["flows"]).Put(FlowKey{Owner: 2}, Flow{}), flowTable(m.next.maps["flows"]).Put(FlowKey{Owner: 3}, Flow{}))
	}))
	if !errors.Is(err, errUndone) || !strings.Contains(err.Error(), "do not fit in 2") {
		t.Errorf("the migration ended with %v", err)
	}
	s.checkSettled(t, 64)
}

// A program array empties when its last pin goes, under programs that may still be attached.
func TestNoProgramMakesATailCall(t *testing.T) {
	for _, load := range []func() (*ebpf.CollectionSpec, error){loadBpf, loadTc, loadXdp} {
		collection, err := load()
		must(t, err)
		for name, spec := range collection.Maps {
			if spec.Type == ebpf.ProgramArray {
				t.Errorf("map %s is a program array, which a migration cannot carry", name)
			}
		}
	}
}
