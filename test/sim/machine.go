package sim

import (
	"fmt"
	"maps"
	"slices"
	"sync"

	"neutrino/agent/ovs"
	"neutrino/loader"
	"neutrino/loader/loadertest"
)

// The devices that every machine has. A port's device and its leg come after them.
const (
	UnderlayIfindex = 2 + iota
	ExternalIfindex
	ExternalLegIfindex
	FloodLinkIfindex
	firstPortIfindex
)

// PhysicalNetwork is the one that hosts may have a link to.
const PhysicalNetwork = "public"

// Frame is one that the agent sent.
type Frame struct {
	Ifindex int
	Mark    uint32
	Bytes   []byte
}

// Machine is a host's switch, links and attachments, which outlive its agents.
type Machine struct {
	// NoXDP and Unresolved make every driver refuse XDP, and every neighbour stay silent.
	// Set them while no agent runs.
	NoXDP, Unresolved bool

	external  bool
	changed   chan struct{}
	punts     chan loader.Punt
	neighbors loader.Table[loader.AddressKey, loader.Neighbor]
	// misuse is told of an order of work that would let packets through unfiltered.
	misuse func(error)

	mu       sync.Mutex
	ifindex  map[string]int
	devices  map[string]ovs.Device
	vlans    map[string]uint16
	admitted map[string]int
	attached map[loader.Attachment]bool
	sent     []Frame
	// switchDown is why Open vSwitch does not answer, or nil.
	switchDown error
}

func newMachine(external bool, misuse func(error)) *Machine {
	return &Machine{
		external: external, misuse: misuse, changed: make(chan struct{}, 1), punts: make(chan loader.Punt, 1),
		neighbors: loader.TableOf[loader.AddressKey, loader.Neighbor](new(loadertest.Memory).Tables(nil), "neighbors"),
		ifindex:   map[string]int{}, devices: map[string]ovs.Device{}, vlans: map[string]uint16{},
		admitted: map[string]int{}, attached: map[loader.Attachment]bool{},
	}
}

// clone returns a machine with the same devices and VLANs, and nothing attached.
func (m *Machine) clone() *Machine {
	defer m.lock()()
	twin := newMachine(m.external, m.misuse)
	twin.ifindex, twin.devices, twin.vlans = maps.Clone(m.ifindex), maps.Clone(m.devices), maps.Clone(m.vlans)
	return twin
}

func (m *Machine) lock() (unlock func()) {
	m.mu.Lock()
	return m.mu.Unlock
}

func (m *Machine) change(edit func()) {
	defer m.lock()()
	edit()
	select {
	case m.changed <- struct{}{}:
	default:
	}
}

// Plug adds a device for the port, and returns its ifindex, which is the same each time.
func (m *Machine) Plug(portID string) (ifindex int) {
	m.change(func() {
		if m.ifindex[portID] == 0 {
			m.ifindex[portID] = firstPortIfindex + 2*len(m.ifindex)
		}
		ifindex = m.ifindex[portID]
		m.devices[portID] = ovs.Device{PortID: portID, Name: fmt.Sprint("tap", ifindex), Ifindex: ifindex, LegIfindex: ifindex + 1}
	})
	return ifindex
}

// Unplug removes the port's device, if it has one.
func (m *Machine) Unplug(portID string) {
	m.change(func() {
		delete(m.devices, portID)
		delete(m.admitted, portID)
	})
}

// BreakSwitch makes Open vSwitch fail with err, or work again if it is nil.
func (m *Machine) BreakSwitch(err error) { m.change(func() { m.switchDown = err }) }

// Plugged reports whether the port has a device.
func (m *Machine) Plugged(portID string) bool {
	defer m.lock()()
	return m.devices[portID].Ifindex != 0
}

// Admitted reports whether the switch lets the port's frames through.
func (m *Machine) Admitted(portID string) bool {
	defer m.lock()()
	return m.admitted[portID] != 0
}

// Attached reports whether the device runs the role's programs.
func (m *Machine) Attached(role loader.Role, ifindex int) bool {
	defer m.lock()()
	return m.attached[loader.Attachment{Role: role, Ifindex: ifindex}]
}

// Punt hands the agent a request, as the programs would.
func (m *Machine) Punt(punt loader.Punt) { m.punts <- punt }

// Sent returns the frames that agents have sent.
func (m *Machine) Sent() []Frame {
	defer m.lock()()
	return slices.Clone(m.sent)
}
