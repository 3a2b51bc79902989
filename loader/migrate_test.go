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
	"golang.org/x/sys/unix"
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

// ledger has the state of flows, by their clients' ports.
type ledger map[uint16]FlowState

const flowOwner = 3

// allowFlows gives the generation what a host has before its first flow.
func allowFlows(t *testing.T, d *Dataplane) {
	must(t, errors.Join(d.maps["tallies"].Put(uint32(flowOwner), bpfCounts{}), d.maps["settings"].Put(uint32(0), Settings{Timeouts: DefaultTimeouts, FlowQuota: 1 << 20})))
}

// storeFlows writes as packets would that came so many seconds ago.
func storeFlows(g generation, age uint32, flows ledger) error {
	var all []Flow
	for port, state := range flows {
		tuple := Tuple{RemotePort: port}
		all = append(all, Flow{Owner: flowOwner, Protocol: unix.IPPROTO_TCP, Tuple: tuple, Wire: tuple, LastSeen: Now() - age})
		all[len(all)-1].Status.State = state
	}
	return g.dataplane().AdoptFlows(all)
}

func checkFlows(t *testing.T, d *Dataplane, want ledger) {
	t.Helper()
	got, kept := ledger{}, uint32(0)
	must(t, d.EachFlow(func(flow *StoredFlow) {
		if got[flow.Tuple.RemotePort] = flow.Status.State; flow.IsOpen() {
			kept++
		}
	}))
	counts, err := d.FlowCounts()
	if !maps.Equal(got, want) || err != nil || counts[flowOwner] != kept {
		t.Errorf("the flows are %v, of which %d are counted as kept, with error %v; want %v", got, counts[flowOwner], err, want)
	}
}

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
			if name != "tallies" { // Each generation counts its own flows.
				value[f.offset] = byte(1 + f.offset%100)
			}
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
	members := specOf("members", ebpf.Hash, u32, record("future", u8, "pool", u64, "state", enum("MEMBER_PAUSED", "MEMBER_DOWN")))
	members.Contents = []ebpf.MapKV{{Key: uint32(7), Value: []byte{1, 9, 0, 0, 0, 0, 0, 0, 0, 0}}}
	repin(t, options, members)
	repin(t, options, specOf("future", ebpf.Hash, u8, u8))
	must(t, os.Remove(filepath.Join(options.PinDir, "maps", "peers")))

	refused(t, options, "map members: value.state is MEMBER_PAUSED, which this version does not know")
	checkTidy(t, options.PinDir)

	members.Contents[0].Value.([]byte)[9] = 1
	repin(t, options, members)
	d := open(t, options)
	checkEntries(t, TableOf[RuleKey, Rule](d.Tables, "rules"), map[RuleKey]Rule{{Owner: 1}: {Number: 6, RemoteGroup: 5}})
	checkEntries(t, TableOf[uint32, Member](d.Tables, "members"), map[uint32]Member{7: {Pool: 9, State: MemberDown}})
	pinned, err := openGeneration(options.PinDir)
	must(t, err)
	defer pinned.close()
	if !maps.EqualFunc(pinned.maps, d.maps, func(a, b *ebpf.Map) bool { return mapID(t, a) == mapID(t, b) }) {
		t.Errorf("the pinned maps are %v, and those in use %v", pinned.maps, d.maps)
	}
}

func TestASmallerEvictingMapKeepsTheNewest(t *testing.T) {
	options := newOptions(t)
	first := open(t, options)
	const clients, room = 20_000, 1 << 14
	for i := range uint32(clients) {
		must(t, first.maps["affinities"].Put(AffinityKey{Pool: i}, Affinity{LastSeen: 1 + i}))
	}
	first.Close()
	var log strings.Builder
	options.MapSizes["affinities"], options.Log = room, slog.New(slog.NewTextHandler(&log, nil))
	kept, err := TableOf[AffinityKey, Affinity](open(t, options).Tables, "affinities").All()
	must(t, err)
	for key := range kept {
		if key.Pool < clients-room {
			t.Fatalf("client %d was kept in the place of a newer one", key.Pool)
		}
	}
	if len(kept) < room/2 || !strings.Contains(log.String(), fmt.Sprint("map=affinities entries=", clients-room)) {
		t.Errorf("%d clients were kept, and the log says %s", len(kept), &log)
	}
}

// attachedScene is a dataplane with a flow, on a device at XDP and TC, and on one that is gone.
type attachedScene struct {
	options Options
	flows   ledger
	// peer is the device's other end, which has a clsact filter on any kernel.
	peer int
}

const fixtureDevice = 70

func newAttachedScene(t *testing.T) *attachedScene {
	isolate(t)
	s := &attachedScene{options: newOptions(t), flows: ledger{1: FlowEstablished}}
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
	allowFlows(t, d)
	must(t, storeFlows(generation{d.maps, d.programs}, 5, s.flows))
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
	checkFlows(t, pinned.dataplane(), s.flows)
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
	if got := pinned.dataplane().Capacities()["flows"].Entries; got != int(size) || users < 2 || users != pinned.flowUsers(t) {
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
	must(t, storeFlows(m.old, 5, ledger{10: FlowEstablished, 11: FlowEstablished, 12: FlowEstablished, 13: FlowOpening}))
	must(t, m.run(meanwhile(steps, func() error {
		return errors.Join(
			storeFlows(m.old, 3, ledger{1: FlowOpenerClosed, 2: FlowOpening, 3: FlowEstablished, 10: FlowFree, 11: FlowEstablished, 12: FlowOpenerClosed, 13: FlowAnswered}),
			storeFlows(m.next, 2, ledger{3: FlowEstablished, 11: FlowClosed, 12: FlowAnswererClosed}))
	})))
	s.flows = ledger{1: FlowOpenerClosed, 2: FlowOpening, 3: FlowEstablished, 11: FlowClosed, 12: FlowClosed, 13: FlowAnswered}
	s.checkSettled(t, 128)
}

func TestAMigrationThatFailsAfterTheSwapGoesBack(t *testing.T) {
	s := newAttachedScene(t)
	m, steps := s.prepare(t, 128)
	s.flows[2], s.flows[3] = FlowEstablished, FlowEstablished
	err := m.run(meanwhile(steps, func() error {
		return errors.Join(storeFlows(m.old, 0, ledger{2: FlowEstablished}), storeFlows(m.next, 0, ledger{3: FlowEstablished}), os.ErrInvalid)
	}))
	if !errors.Is(err, errUndone) || !errors.Is(err, os.ErrInvalid) {
		t.Errorf("the migration ended with %v", err)
	}
	s.checkSettled(t, 64)
}

// A program array empties when its last pin goes, under programs that may still be attached.
func TestNoProgramMakesATailCall(t *testing.T) {
	for _, load := range []func() (*ebpf.CollectionSpec, error){loadBpf, tcSpec, xdpSpec} {
		collection, err := load()
		must(t, err)
		for name, spec := range collection.Maps {
			if spec.Type == ebpf.ProgramArray {
				t.Errorf("map %s is a program array, which a migration cannot carry", name)
			}
		}
	}
}
