package loader

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"reflect"
	"slices"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"golang.org/x/sys/unix"
)

// Entrance is a program at which a packet can begin.
type Entrance string

// The entrances.
const (
	FromPort   Entrance = "from_port"
	ToPort     Entrance = "to_port"
	FromUplink Entrance = "from_uplink"
)

// MaxRehearsedFrame is the largest frame that the kernel lets a program make.
const MaxRehearsedFrame = 16000

// Arrival is a frame at a hook.
type Arrival struct {
	At      Entrance
	Ifindex uint32
	VLAN    uint16
	Mark    uint32
	// Frame must hold only zeros after its first kilobyte.
	Frame []byte
}

// Passage is what a program did with an Arrival.
type Passage struct {
	Notes []Note
	// Frame and Mark are as the program left them, and Sent is whether it redirected the frame.
	Frame []byte
	Mark  uint32
	Sent  bool
}

// Rehearsal is a second copy of the programs, attached to nothing. It reads the live tables
// that the agent writes, and has its own copy of every other map.
type Rehearsal struct {
	view    *View
	spec    *ebpf.CollectionSpec
	shared  map[string]*ebpf.Map
	private map[string]*ebpf.Map
	loaded  map[Entrance]*ebpf.Collection
}

// Rehearse prepares a rehearsal, which must be closed before the view.
func (v *View) Rehearse() (_ *Rehearsal, err error) {
	r := &Rehearsal{view: v, shared: v.configuration(), private: map[string]*ebpf.Map{}, loaded: map[Entrance]*ebpf.Collection{}}
	if r.spec, err = loadTc(); err == nil {
		err = r.spec.Variables[tcVarTracing].Set(true)
	}
	if err != nil {
		return nil, fmt.Errorf("read the embedded programs: %w", err)
	}
	for name, live := range v.pins.maps {
		spec := r.spec.Maps[name]
		if spec == nil {
			continue
		}
		if r.shared[name] != nil || isSeeded(name, live) {
			spec.MaxEntries = live.MaxEntries()
		}
		if r.shared[name] != nil {
			continue
		}
		if spec.Type == ebpf.LRUHash {
			// An LRU takes all its memory at once, and may evict what was just copied.
			spec.Type, spec.Flags, spec.MaxEntries = ebpf.Hash, unix.BPF_F_NO_PREALLOC, spec.MaxEntries+64
		}
		if r.private[name], err = ebpf.NewMap(spec); err != nil {
			r.Close()
			return nil, fmt.Errorf("make a copy of map %s, which needs root: %w", name, err)
		}
	}
	if err := tellShortcutLines(r.spec); err != nil {
		r.Close()
		return nil, err
	}
	return r, nil
}

// configuration returns the maps that no workload's packet changes.
func (v *View) configuration() map[string]*ebpf.Map {
	found := map[string]*ebpf.Map{}
	for _, field := range reflect.ValueOf(v.Tables).Fields() {
		if table, ok := field.Interface().(interface{ Name() string }); ok {
			found[table.Name()] = v.pins.maps[table.Name()]
		}
	}
	delete(found, v.Tallies.Name())
	delete(found, v.Counters.Name())
	return found
}

// isSeeded leaves out counts and rings, which decide nothing, and the caches, which would skip the steps worth noting.
func isSeeded(name string, live *ebpf.Map) bool {
	return !slices.Contains(caches, name) && (isKeyed(live.Type()) || live.Type() == ebpf.Array)
}

// Seed makes the private maps equal to the live ones. Of the flows, it takes only those that mention one of the addresses.
func (r *Rehearsal) Seed(addresses ...netip.Addr) error {
	mentions := func(entry []byte) bool {
		return slices.ContainsFunc(addresses, func(address netip.Addr) bool { return bytes.Contains(entry, new(address.As16())[:]) })
	}
	for name, private := range r.private {
		live := r.view.pins.maps[name]
		if !isSeeded(name, live) {
			continue
		}
		var err error
		if isKeyed(private.Type()) {
			err = eachEntry(private, func(key, _ []byte) error { return private.Delete(key) })
		}
		err = errors.Join(err, eachEntry(live, func(key, value []byte) error {
			if (name == "flows" || name == "recent_flows") && !mentions(key) && !mentions(value) {
				return nil
			}
			return private.Put(key, value)
		}))
		if err != nil {
			return fmt.Errorf("copy map %s: %w", name, err)
		}
	}
	return nil
}

// load verifies a program when it is first needed, since that is most of a trace's time.
func (r *Rehearsal) load(entrance Entrance) (*ebpf.Collection, error) {
	if r.loaded[entrance] == nil {
		spec, replacements := r.spec.Copy(), maps.Clone(r.private)
		maps.Copy(replacements, r.shared)
		maps.DeleteFunc(replacements, func(name string, _ *ebpf.Map) bool { return spec.Maps[name] == nil })
		maps.DeleteFunc(spec.Programs, func(name string, _ *ebpf.ProgramSpec) bool { return name != string(entrance) })
		collection, err := ebpf.NewCollectionWithOptions(spec, ebpf.CollectionOptions{MapReplacements: replacements})
		if err != nil {
			return nil, fmt.Errorf("load a copy of program %s: %w", entrance, err)
		}
		r.loaded[entrance] = collection
	}
	return r.loaded[entrance], nil
}

// skbContext is struct __sk_buff. A test run wants zeros in what it does not take.
type skbContext struct {
	_       [2]uint32
	Mark    uint32
	_       [7]uint32
	Ifindex uint32
	_       [37]uint32
}

// Run passes a frame through one program. A program can send copies of a frame even in a test
// run, so the calling thread must be in a namespace that leads nowhere. It needs a device there
// with the arrival's ifindex.
func (r *Rehearsal) Run(arrival Arrival) (Passage, error) {
	const firstPart, redirect = 1024, 7 // TC_ACT_REDIRECT
	collection, err := r.load(arrival.At)
	if err != nil {
		return Passage{}, err
	}
	usher, err := newUsher(collection.Programs[string(arrival.At)], arrival)
	if err != nil {
		return Passage{}, fmt.Errorf("load the program that presents the packet: %w", err)
	}
	defer usher.Close()
	var notebook tcNotebook
	var left skbContext
	var verdict uint32
	trail := collection.Variables[tcVarTrail]
	options := ebpf.RunOptions{
		Data: arrival.Frame[:min(len(arrival.Frame), firstPart)], DataOut: make([]byte, 2*MaxRehearsedFrame),
		Context: skbContext{Mark: arrival.Mark, Ifindex: arrival.Ifindex}, ContextOut: &left,
	}
	if err = trail.Set(&notebook); err == nil {
		verdict, err = usher.Programs["usher"].Run(&options)
	}
	if err = errors.Join(err, trail.Get(&notebook)); err != nil {
		return Passage{}, fmt.Errorf("run program %s: %w", arrival.At, err)
	} else if verdict == usherFailed {
		return Passage{}, fmt.Errorf("the kernel cannot make a frame of %d bytes: trace a smaller one", len(arrival.Frame))
	} else if notebook.Count > uint64(len(notebook.Notes)) {
		return Passage{}, fmt.Errorf("the packet took %d steps, and a trace holds %d", notebook.Count, len(notebook.Notes))
	}
	passage := Passage{Frame: options.DataOut, Mark: left.Mark, Sent: verdict == redirect}
	for i := range notebook.Count {
		passage.Notes = append(passage.Notes, notebook.Notes[i].export())
	}
	return passage, nil
}

const usherFailed = 100

// newUsher makes a program that does what a test run cannot, and then becomes the real one: it
// grows the frame beyond a page, and puts its VLAN tag where a device would have.
func newUsher(program *ebpf.Program, arrival Arrival) (*ebpf.Collection, error) {
	const tagProtocol = unix.ETH_P_8021Q>>8 | unix.ETH_P_8021Q&0xff<<8 // in network order
	steps := asm.Instructions{
		asm.Mov.Reg(asm.R6, asm.R1),
		asm.Mov.Imm(asm.R2, int32(len(arrival.Frame))), asm.Mov.Imm(asm.R3, 0), asm.FnSkbChangeTail.Call(),
		asm.JNE.Imm(asm.R0, 0, "failed"),
	}
	if arrival.VLAN != 0 {
		steps = append(steps,
			asm.Mov.Reg(asm.R1, asm.R6), asm.Mov.Imm(asm.R2, tagProtocol), asm.Mov.Imm(asm.R3, int32(arrival.VLAN)), asm.FnSkbVlanPush.Call(),
			asm.JNE.Imm(asm.R0, 0, "failed"))
	}
	steps = append(steps,
		asm.Mov.Reg(asm.R1, asm.R6), asm.LoadMapPtr(asm.R2, 0).WithReference("next"), asm.Mov.Imm(asm.R3, 0), asm.FnTailCall.Call(),
		asm.Mov.Imm(asm.R0, usherFailed).WithSymbol("failed"), asm.Return())
	return ebpf.NewCollection(&ebpf.CollectionSpec{
		Maps: map[string]*ebpf.MapSpec{
			"next": {Type: ebpf.ProgramArray, KeySize: 4, ValueSize: 4, MaxEntries: 1, Contents: []ebpf.MapKV{{Key: uint32(0), Value: program}}},
		},
		Programs: map[string]*ebpf.ProgramSpec{"usher": {Type: ebpf.SchedCLS, Instructions: steps, License: "Dual MIT/GPL"}},
	})
}

// Close unloads the copy.
func (r *Rehearsal) Close() {
	for _, collection := range r.loaded {
		collection.Close()
	}
	closeMaps(r.private)
}

func isKeyed(kind ebpf.MapType) bool {
	return kind == ebpf.Hash || kind == ebpf.LRUHash || kind == ebpf.LPMTrie
}
