package loader

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"golang.org/x/sys/unix"
)

// EntryPoint is a program at which a packet can begin.
type EntryPoint string

// The entry points.
const (
	FromPort   EntryPoint = "from_port"
	ToPort     EntryPoint = "to_port"
	FromUplink EntryPoint = "from_uplink"
)

// MaxDryRunFrame is the largest frame that the kernel lets a program make.
const MaxDryRunFrame = 16000

// tracedFlows is how many flows between two addresses a dry run has room for.
const tracedFlows = 65536

// Arrival is a frame at a hook.
type Arrival struct {
	At      EntryPoint
	Ifindex uint32
	VLAN    uint16
	Mark    uint32
	// Frame must hold only zeros after its first kilobyte.
	Frame []byte
}

// Output is what a program did with an Arrival.
type Output struct {
	Events []TraceEvent
	// Frame and Mark are as the program left them, and Sent is whether it redirected the frame.
	Frame []byte
	Mark  uint32
	Sent  bool
}

// DryRun is a second copy of the programs, attached to nothing. It reads the live tables
// that the agent writes, and has its own copy of every other map.
type DryRun struct {
	view    *View
	spec    *ebpf.CollectionSpec
	shared  map[string]*ebpf.Map
	private map[string]*ebpf.Map
	loaded  map[EntryPoint]*ebpf.Collection
}

// NewDryRun prepares a dry run, which must be closed before the view. It shares the named maps, which no packet may change.
func (v *View) NewDryRun(shared []string) (_ *DryRun, err error) {
	r := &DryRun{view: v, shared: map[string]*ebpf.Map{}, private: map[string]*ebpf.Map{}, loaded: map[EntryPoint]*ebpf.Collection{}}
	for _, name := range shared {
		r.shared[name] = v.pins.maps[name]
	}
	if r.spec, err = tcSpec(); err != nil {
		return nil, err
	}
	if err := r.spec.Variables[tcVarTracing].Set(true); err != nil {
		return nil, fmt.Errorf("turn tracing on: %w", err)
	}
	// Seed copies few flows, but cannot tell whose each choice is.
	if err := sizeFlows(r.spec.Maps, map[string]uint32{"flows": tracedFlows, "recent_flows": 1024}); err != nil {
		return nil, err
	}
	r.spec.Maps["flow_index"].MaxEntries = v.pins.maps["flow_index"].MaxEntries()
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
	if err := tellFlowSizes(r.spec); err != nil {
		r.Close()
		return nil, err
	}
	return r, nil
}

// isSeeded leaves out counters and rings, which decide nothing, and the flows, which are not copied entry by entry.
func isSeeded(name string, live *ebpf.Map) bool {
	return !strings.HasPrefix(name, "flow") && (isKeyed(live.Type()) || live.Type() == ebpf.Array)
}

// Seed copies the live maps into the private ones, but only the flows that involve one of the addresses.
func (r *DryRun) Seed(addresses ...netip.Addr) error {
	for name := range r.private {
		if err := r.seedMap(name); err != nil {
			return err
		}
	}
	// Storing a flow needs the signals and the settings, and changes the tallies.
	return errors.Join(r.seedFlows(addresses), r.seedMap("tallies"))
}

func (r *DryRun) seedMap(name string) error {
	private, live := r.private[name], r.view.pins.maps[name]
	if !isSeeded(name, live) {
		return nil
	}
	// Most slots of a large array are zero, and each write is a system call.
	keyed, zero := isKeyed(private.Type()), make([]byte, private.ValueSize())
	err := eachEntry(private, func(key, value []byte) error {
		if keyed {
			return private.Delete(key)
		} else if bytes.Equal(value, zero) {
			return nil
		}
		return private.Put(key, zero)
	})
	err = errors.Join(err, eachEntry(live, func(key, value []byte) error {
		if !keyed && bytes.Equal(value, zero) {
			return nil
		}
		return putEntry(private, key, value, ebpf.UpdateAny)
	}))
	if err != nil {
		return fmt.Errorf("copy map %s: %w", name, err)
	}
	return nil
}

func (r *DryRun) seedFlows(addresses []netip.Addr) error {
	copied := &Dataplane{maps: r.private, programs: map[string]*ebpf.Program{}}
	for _, name := range []string{"end_flows", "adopt_flows"} {
		collection, err := r.load(EntryPoint(name))
		if err != nil {
			return err
		}
		copied.programs[name] = collection.Programs[name]
	}
	var earlier []StoredFlow
	var related []Flow
	err := errors.Join(copied.EachFlow(func(flow *StoredFlow) { earlier = append(earlier, *flow) }), r.view.pins.EachFlow(func(flow *StoredFlow) {
		has := func(address netip.Addr) bool {
			return slices.Contains([]IP{flow.Tuple.Local, flow.Tuple.Remote, flow.Wire.Local, flow.Wire.Remote}, IPOf(address))
		}
		if slices.ContainsFunc(addresses, has) {
			// Without its next hop, the trace shows the routes.
			flow.HopStamp = 0
			related = append(related, flow.Flow)
		}
	}))
	err = errors.Join(err, copied.EndFlows(earlier))
	index, indexErr := r.private["flow_index"].Memory()
	if err = errors.Join(err, indexErr); err == nil {
		err = eachEntry(r.view.pins.maps["flow_index"], func(key, value []byte) error {
			_, err := index.WriteAt(value, int64(binary.NativeEndian.Uint32(key))*int64(len(value)))
			return err
		})
	}
	if err = errors.Join(err, copied.AdoptFlows(related)); err != nil {
		return fmt.Errorf("copy the flows: %w", err)
	}
	return nil
}

// load verifies a program when it is first needed, since that is most of a trace's time.
func (r *DryRun) load(entryPoint EntryPoint) (*ebpf.Collection, error) {
	if r.loaded[entryPoint] == nil {
		spec, replacements := r.spec.Copy(), maps.Clone(r.private)
		maps.Copy(replacements, r.shared)
		maps.DeleteFunc(replacements, func(name string, _ *ebpf.Map) bool { return spec.Maps[name] == nil })
		maps.DeleteFunc(spec.Programs, func(name string, _ *ebpf.ProgramSpec) bool { return name != string(entryPoint) })
		collection, err := ebpf.NewCollectionWithOptions(spec, ebpf.CollectionOptions{MapReplacements: replacements})
		if err != nil {
			return nil, fmt.Errorf("load a copy of program %s: %w", entryPoint, err)
		}
		r.loaded[entryPoint] = collection
	}
	return r.loaded[entryPoint], nil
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
func (r *DryRun) Run(arrival Arrival) (Output, error) {
	const firstPart, redirect = 1024, 7 // TC_ACT_REDIRECT
	collection, err := r.load(arrival.At)
	if err != nil {
		return Output{}, err
	}
	trampoline, err := newTrampoline(collection.Programs[string(arrival.At)], arrival)
	if err != nil {
		return Output{}, fmt.Errorf("load the trampoline program: %w", err)
	}
	defer trampoline.Close()
	var log tcTraceLog
	var left skbContext
	var verdict uint32
	variable := collection.Variables[tcVarTrace]
	options := ebpf.RunOptions{
		Data: arrival.Frame[:min(len(arrival.Frame), firstPart)], DataOut: make([]byte, 2*MaxDryRunFrame),
		Context: skbContext{Mark: arrival.Mark, Ifindex: arrival.Ifindex}, ContextOut: &left,
	}
	if err = variable.Set(&log); err == nil {
		verdict, err = trampoline.Programs["trampoline"].Run(&options)
	}
	if err = errors.Join(err, variable.Get(&log)); err != nil {
		return Output{}, fmt.Errorf("run program %s: %w", arrival.At, err)
	} else if verdict == trampolineFailed {
		return Output{}, fmt.Errorf("the kernel cannot make a frame of %d bytes: trace a smaller one", len(arrival.Frame))
	} else if log.Count > uint64(len(log.Events)) {
		return Output{}, fmt.Errorf("the packet took %d steps, and a trace holds %d", log.Count, len(log.Events))
	}
	output := Output{Frame: options.DataOut, Mark: left.Mark, Sent: verdict == redirect}
	for i := range log.Count {
		output.Events = append(output.Events, log.Events[i].export())
	}
	return output, nil
}

const trampolineFailed = 100

// newTrampoline makes a program that does what a test run cannot, and then tail-calls the real one: it grows the frame beyond a
// page, and puts its VLAN tag where a device would have.
func newTrampoline(program *ebpf.Program, arrival Arrival) (*ebpf.Collection, error) {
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
		asm.Mov.Imm(asm.R0, trampolineFailed).WithSymbol("failed"), asm.Return())
	return ebpf.NewCollection(&ebpf.CollectionSpec{
		Maps: map[string]*ebpf.MapSpec{
			"next": {Type: ebpf.ProgramArray, KeySize: 4, ValueSize: 4, MaxEntries: 1, Contents: []ebpf.MapKV{{Key: uint32(0), Value: program}}},
		},
		Programs: map[string]*ebpf.ProgramSpec{"trampoline": {Type: ebpf.SchedCLS, Instructions: steps, License: "Dual MIT/GPL"}},
	})
}

// Close unloads the copy.
func (r *DryRun) Close() {
	for _, collection := range r.loaded {
		collection.Close()
	}
	closeMaps(r.private)
}
