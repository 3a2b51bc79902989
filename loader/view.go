package loader

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
)

// View reads a host's pins, whether or not an agent holds them. The kernel refuses writes through it.
type View struct {
	Tables
	readings
	pins *Dataplane
}

// readings are the Dataplane's methods that a View shares.
type readings interface {
	Drops() (map[string]uint64, error)
	UplinkCounts() (map[int]UplinkCounts, error)
	Overflows() (map[string]uint64, error)
	Neighbor(key AddressKey) (Neighbor, error)
	Attachments() (map[Attachment]bool, error)
}

// OpenView opens the maps that are pinned under dir.
func OpenView(dir string) (_ *View, err error) {
	specs, err := mapSpecs(nil)
	if err != nil {
		return nil, err
	}
	v := &View{pins: &Dataplane{dir: dir, maps: map[string]*ebpf.Map{}}}
	defer func() {
		if err != nil {
			v.Close()
		}
	}()
	if err := checkLayout(filepath.Join(dir, "maps")); errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("no maps are pinned under %s: start `neutrino agent`, or pass its --pin-dir", dir)
	} else if errors.Is(err, fs.ErrPermission) {
		return nil, fmt.Errorf("the maps under %s: %w: run as root", dir, fs.ErrPermission)
	} else if err != nil {
		return nil, err
	}
	for name, spec := range specs {
		if v.pins.maps[name], err = openToRead(v.mapPath(name), spec); err != nil {
			return nil, fmt.Errorf("pinned map %s: %w: use the version of neutrino that pinned it, or restart the agent to upgrade it", name, err)
		}
	}
	v.Tables, v.readings = Tables{kernel: v.pins.maps}, v.pins
	return v, nil
}

func openToRead(path string, spec *ebpf.MapSpec) (*ebpf.Map, error) {
	pinned, err := ebpf.LoadPinnedMap(path, &ebpf.LoadPinOptions{ReadOnly: true})
	if err != nil {
		return nil, err
	}
	defer pinned.Close()
	spec.MaxEntries = pinned.MaxEntries()
	shared, err := share(pinned, spec)
	if err == nil && shared == nil {
		err = errors.New("it has another layout")
	}
	return shared, err
}

func (v *View) mapPath(name string) string { return filepath.Join(v.pins.dir, "maps", name) }

// CheckCurrent fails once the pins no longer lead to the maps that a long-running reader follows.
func (v *View) CheckCurrent() error {
	for _, name := range []string{"signals", "drop_events", "flows", "ports"} {
		if !isPinnedAt(v.pins.maps[name], v.mapPath(name)) {
			return fmt.Errorf("map %s was replaced or removed, as by an upgrade: run the command again", name)
		}
	}
	return nil
}

func isPinnedAt(held *ebpf.Map, path string) bool {
	pinned, err := ebpf.LoadPinnedMap(path, &ebpf.LoadPinOptions{ReadOnly: true})
	if err != nil {
		return false
	}
	defer pinned.Close()
	idOf := func(of *ebpf.Map) (id ebpf.MapID) {
		if info, err := of.Info(); err == nil {
			id, _ = info.ID()
		}
		return id
	}
	return idOf(pinned) == idOf(held)
}

// Close releases the handles.
func (v *View) Close() { closeMaps(v.pins.maps) }

// Find reads one entry of one of the view's tables, as a program would: in a trie, the longest match.
func Find[V any](v *View, table string, key any) (value V, found bool) {
	found = v.Lookup(table, key, &value)
	return value, found
}

// PeerStates returns the HA states of the watched peers, as the agent last wrote them.
func (v *View) PeerStates() (map[PeerKey]PeerState, error) {
	return v.pins.Liveness().Peers.All()
}

// TCHook says how an attachment's TC program is attached. Only TCX pins a link.
func (v *View) TCHook(attachment Attachment) Hook {
	pinned, err := link.LoadPinnedLink(linkPath(v.pins.dir, attachment, "ingress"), nil)
	if err != nil {
		return HookClsact
	}
	_ = pinned.Close()
	return HookTCX
}

// OpenFlows returns the ports' flows and the listeners' choices that are wanted, and have not timed out.
func (v *View) OpenFlows(wanted func(*Flow) bool) (map[FlowKey]Flow, error) {
	settings, _ := Find[Settings](v, "settings", uint32(0))
	open, now := map[FlowKey]Flow{}, Now()
	return open, v.pins.EachFlow(func(flow *StoredFlow) {
		if flow.lives(settings.Timeouts, now) && wanted(&flow.Flow) {
			open[flow.Key()] = flow.Flow
		}
	})
}
