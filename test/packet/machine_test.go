//go:build root

package packet

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/ringbuf"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"neutrino/agent/hostnet"
	"neutrino/agent/state"
	"neutrino/loader"
)

// machine is a network namespace with the programs loaded. Loading is slow, so all tests share
// three. Nothing of them has a name, and they end with the process.
type machine struct {
	*loader.Dataplane
	namespace *hostnet.Namespace
	sender    *hostnet.Sender
	punts     *ringbuf.Reader
	// state has the maps that the programs write.
	state    map[string]*ebpf.Map
	taps     []*tap
	finisher state.Loop
}

// tap is a device, and the descriptor at its far end.
type tap struct {
	name    string
	fd      int
	ifindex uint32
}

// offload is the virtio header that precedes each frame on a tap.
type offload struct {
	Flags, Segmentation                                    uint8
	HeaderSize, SegmentSize, ChecksumStart, ChecksumOffset uint16
}

const keptFlows, recentFlows = 1024, 1024

var machines = sync.OnceValues(func() (all [3]*machine, err error) {
	filesystem, err := unix.Fsopen("bpf", unix.FSOPEN_CLOEXEC)
	if err == nil {
		err = unix.FsconfigCreate(filesystem)
	}
	if err != nil {
		return all, fmt.Errorf("make a BPF filesystem, which needs root: %w", err)
	}
	mount, err := unix.Fsmount(filesystem, unix.FSMOUNT_CLOEXEC, 0)
	for i := 0; i < len(all) && err == nil; i++ {
		all[i], err = newMachine(fmt.Sprintf("/proc/self/fd/%d/%d", mount, i))
	}
	return all, err
})

func newMachine(pins string) (m *machine, err error) {
	m = &machine{state: map[string]*ebpf.Map{}}
	if m.namespace, err = hostnet.NewNamespace(); err != nil {
		return nil, err
	}
	sizes := map[string]uint32{"flows": keptFlows, "recent_flows": recentFlows, "affinities": 8192, "tallies": 1024}
	if m.Dataplane, err = loader.Open(loader.Options{PinDir: pins, MapSizes: sizes}); err != nil {
		return nil, err
	}
	for _, name := range []string{"flows", "flow_index", "flow_cache", "fragments", "affinities", "neighbors", "tallies", "punts", "loads", "signals",
		"stations", "snat_holdings", "snat_slices", "snat_mappings"} {
		if m.state[name], err = ebpf.LoadPinnedMap(filepath.Join(pins, "maps", name), nil); err != nil {
			return nil, err
		}
	}
	if m.punts, err = ringbuf.NewReader(m.state["punts"]); err != nil {
		return nil, err
	}
	return m, m.namespace.Do(func() (err error) {
		m.sender, err = hostnet.NewSender()
		return errors.Join(err, m.addFinisher())
	})
}

func (m *machine) addFinisher() error {
	made := hostnet.EnsureVeth(hostnet.Veth{Name: "finish", Peer: "finish-far", FinishPackets: true})
	near, nearErr := netlink.LinkByName("finish")
	far, err := netlink.LinkByName("finish-far")
	if err = errors.Join(made, nearErr, err); err != nil {
		return err
	}
	m.finisher = state.Loop{Near: uint32(near.Attrs().Index), Far: uint32(far.Attrs().Index)}
	_, err = m.Attach(loader.Attachment{Role: loader.RoleLeg, Ifindex: far.Attrs().Index})
	return err
}

// tap returns the device with this name, first making it if need be.
func (m *machine) tap(t testing.TB, name string, roles ...loader.Role) *tap {
	t.Helper()
	if i := slices.IndexFunc(m.taps, func(d *tap) bool { return d.name == name }); i >= 0 {
		return m.taps[i]
	}
	var device, stack *tap
	if slices.Contains(roles, loader.RoleUplink) {
		stack = m.tap(t, "stack")
	}
	must(t, m.namespace.Do(func() (err error) {
		if device, err = openTap(name); err != nil {
			return err
		}
		for _, role := range roles {
			if _, err := m.Attach(loader.Attachment{Role: role, Ifindex: int(device.ifindex)}); err != nil {
				return err
			}
		}
		if stack != nil {
			return divertLeftovers(device, stack)
		}
		return nil
	}))
	m.taps = append(m.taps, device)
	return device
}

func openTap(name string) (*tap, error) {
	fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("open /dev/net/tun: %w", err)
	}
	request, err := unix.NewIfreq(name)
	if err != nil {
		return nil, err
	}
	request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI | unix.IFF_VNET_HDR)
	if err := unix.IoctlIfreq(fd, unix.TUNSETIFF, request); err != nil {
		return nil, fmt.Errorf("make tap %s: %w", name, err)
	}
	if err := hostnet.BringUpSilent(name, hostnet.DeviceMTU); err != nil {
		return nil, err
	}
	link, err := netlink.LinkByName(name)
	if err != nil {
		return nil, err
	}
	return &tap{name, fd, uint32(link.Attrs().Index)}, nil
}

// divertLeftovers puts a filter behind ours, so that what an uplink leaves to the host comes out of stack.
func divertLeftovers(uplink, stack *tap) error {
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{Type: ebpf.SchedCLS, Instructions: asm.Instructions{
		asm.Mov.Imm(asm.R1, int32(stack.ifindex)), asm.Mov.Imm(asm.R2, 0), asm.FnRedirect.Call(), asm.Return(),
	}})
	if err != nil {
		return err
	}
	defer program.Close()
	return filterIngress(int(uplink.ifindex), program)
}

func filterIngress(ifindex int, program *ebpf.Program) error {
	err := netlink.QdiscAdd(&netlink.Clsact{QdiscAttrs: netlink.QdiscAttrs{
		LinkIndex: ifindex, Handle: netlink.MakeHandle(0xffff, 0), Parent: netlink.HANDLE_CLSACT,
	}})
	if err != nil && !errors.Is(err, unix.EEXIST) {
		return err
	}
	return netlink.FilterAdd(&netlink.BpfFilter{Fd: program.FD(), DirectAction: true, FilterAttrs: netlink.FilterAttrs{
		LinkIndex: ifindex, Parent: netlink.HANDLE_MIN_INGRESS, Priority: 2, Protocol: unix.ETH_P_ALL,
	}})
}

func (d *tap) write(t testing.TB, header offload, frame []byte) {
	data, err := binary.Append(nil, binary.NativeEndian, header)
	if err == nil {
		_, err = unix.Write(d.fd, append(data, frame...))
	}
	if err != nil {
		t.Fatalf("write to %s: %v", d.name, err)
	}
}

// drain returns what each device has sent. The taps claim no offloads, so it is all finished.
func (m *machine) drain(t testing.TB) map[*tap][][]byte {
	sent, buffer := map[*tap][][]byte{}, make([]byte, hostnet.DeviceMTU+100)
	for _, device := range m.taps {
		for {
			size, err := unix.Read(device.fd, buffer)
			if errors.Is(err, unix.EAGAIN) {
				break
			}
			must(t, err)
			sent[device] = append(sent[device], slices.Clone(buffer[binary.Size(offload{}):size]))
		}
	}
	return sent
}

func (m *machine) takePunts(t testing.TB) (punts []loader.Punt) {
	for m.punts.AvailableBytes() > 0 {
		record, err := m.punts.Read()
		must(t, err)
		var header struct {
			Kind            loader.PuntKind
			Ifindex, Router uint32
			About           loader.AddressKey
			Fragment        loader.FragmentKey
			Length          uint32
		}
		size, err := binary.Decode(record.RawSample, binary.NativeEndian, &header)
		must(t, err)
		punts = append(punts, loader.Punt{
			Kind: header.Kind, Ifindex: int(header.Ifindex), Router: header.Router, About: header.About, Fragment: header.Fragment, Frame: record.RawSample[size:],
		})
	}
	return punts
}

// entries reads a map of the programs' as bytes.
func (m *machine) entries(t testing.TB, name string) map[string][]byte {
	found := map[string][]byte{}
	var key, value []byte
	walk := m.state[name].Iterate()
	for walk.Next(&key, &value) {
		found[string(key)] = slices.Clone(value)
	}
	must(t, walk.Err())
	return found
}

func (m *machine) flows(t testing.TB) (all []loader.StoredFlow) {
	must(t, m.EachFlow(func(flow *loader.StoredFlow) { all = append(all, *flow) }))
	return all
}

// array returns the memory of an array that the programs write.
func (m *machine) array(t testing.TB, name string) *ebpf.Memory {
	memory, err := m.state[name].Memory()
	must(t, err)
	return memory
}

// fill gives each of an array's bytes this value.
func (m *machine) fill(t testing.TB, name string, value byte) {
	memory := m.array(t, name)
	_, err := memory.WriteAt(bytes.Repeat([]byte{value}, int(memory.Size())), 0)
	must(t, err)
}

// forget removes what an earlier test's packets left.
func (m *machine) forget(t testing.TB) {
	must(t, m.EndFlows(m.flows(t)))
	m.fill(t, "flow_index", 0)
	m.fill(t, "flow_cache", 0)
	for _, name := range []string{"fragments", "affinities", "neighbors", "loads", "stations", "snat_holdings", "snat_slices", "snat_mappings"} {
		for key := range m.entries(t, name) {
			must(t, m.state[name].Delete([]byte(key)))
		}
	}
	m.drain(t)
	m.takePunts(t)
}

func must(t testing.TB, err error) {
	if err != nil {
		t.Helper()
		t.Fatal(err)
	}
}
