package loader

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"
)

// LayoutVersion names the keys and values of the pinned maps. The kernel checks only
// their sizes, so a reordered field would otherwise be misread.
const LayoutVersion = 1

func lockPinDir(dir string) (*os.File, error) {
	if err := checkBPFFS(dir); err != nil {
		return nil, err
	}
	for _, folder := range []string{"programs", "links"} {
		if err := os.MkdirAll(filepath.Join(dir, folder), 0o700); err != nil {
			return nil, fmt.Errorf("pin folder %s: %w: run as root, on a path without dots", dir, err)
		}
	}
	lock, err := os.Open(dir)
	if err != nil {
		return nil, fmt.Errorf("pin folder: %w", err)
	}
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		_ = lock.Close()
		return nil, fmt.Errorf("pin folder %s is held by another agent: stop it, or choose another folder: %w", dir, err)
	}
	return lock, nil
}

// checkBPFFS looks at the nearest part of the path that exists.
func checkBPFFS(dir string) error {
	var filesystem unix.Statfs_t
	existing := dir
	for errors.Is(unix.Statfs(existing, &filesystem), unix.ENOENT) && existing != filepath.Dir(existing) {
		existing = filepath.Dir(existing)
	}
	if uint32(filesystem.Type) != unix.BPF_FS_MAGIC {
		return fmt.Errorf("pin folder %s is not on a BPF filesystem: mount one, as with `mount -t bpf bpf /sys/fs/bpf`", dir)
	}
	return nil
}

// openMaps adopts the pinned maps, first creating them if there are none.
func openMaps(dir string, sizes map[string]uint32) (map[string]*ebpf.Map, error) {
	specs, err := mapSpecs(sizes)
	if err != nil {
		return nil, err
	}
	folder := filepath.Join(dir, "maps")
	if _, err := os.Stat(folder); errors.Is(err, os.ErrNotExist) {
		if err := createMaps(folder, specs); err != nil {
			return nil, err
		}
	}
	if err := checkLayout(folder); err != nil {
		return nil, err
	}
	adopted := map[string]*ebpf.Map{}
	for name, spec := range specs {
		pinned, err := ebpf.LoadPinnedMap(filepath.Join(folder, name), nil)
		if err == nil {
			adopted[name], err = pinned, spec.Compatible(pinned)
		}
		if err != nil {
			closeMaps(adopted)
			return nil, fmt.Errorf("pinned map %s: %w: configure the size that it has, or remove %s, which ends open connections", name, err, dir)
		}
	}
	return adopted, nil
}

func mapSpecs(sizes map[string]uint32) (map[string]*ebpf.MapSpec, error) {
	collection, err := loadBpf()
	if err != nil {
		return nil, fmt.Errorf("read the embedded tables: %w", err)
	}
	specs := collection.Maps
	delete(specs, ".bss") // holds only the variables that name types for bpf2go
	for name, size := range sizes {
		spec := specs[name]
		if spec == nil || spec.KeySize == 0 || spec.Type == ebpf.Array || spec.Type == ebpf.PerCPUArray || size == 0 {
			return nil, fmt.Errorf("map %q cannot be given %d entries: name a hash map or trie, such as flows, and a size above 0", name, size)
		}
		spec.MaxEntries = size
	}
	sizeShortcuts(specs)
	return specs, nil
}

// createMaps pins under another name and then renames, so that a crash leaves all or none.
func createMaps(folder string, specs map[string]*ebpf.MapSpec) error {
	staging := folder + "-new"
	if err := errors.Join(os.RemoveAll(staging), os.Mkdir(staging, 0o700)); err != nil {
		return fmt.Errorf("pin folder: %w", err)
	}
	specs["signals"].Contents = []ebpf.MapKV{
		{Key: bpfSignalSIGNAL_LAYOUT, Value: uint32(LayoutVersion)},
		{Key: bpfSignalSIGNAL_SECRET, Value: rand.Uint32()},
	}
	for name, spec := range specs {
		created, err := ebpf.NewMap(spec)
		if err == nil {
			err = errors.Join(created.Pin(filepath.Join(staging, name)), created.Close())
		}
		if err != nil {
			return fmt.Errorf("create map %s, which needs Linux 6.1 or later and root: %w", name, err)
		}
	}
	if err := os.Rename(staging, folder); err != nil {
		return fmt.Errorf("pin folder: %w", err)
	}
	return nil
}

func checkLayout(folder string) error {
	var version uint32
	signals, err := ebpf.LoadPinnedMap(filepath.Join(folder, "signals"), nil)
	if err == nil {
		err = errors.Join(signals.Lookup(bpfSignalSIGNAL_LAYOUT, &version), signals.Close())
	}
	if err != nil {
		return fmt.Errorf("read the layout version of the maps in %s: %w", folder, err)
	}
	if version != LayoutVersion {
		return fmt.Errorf("the maps in %s have layout %d, and this agent reads only layout %d: run the version that pinned them",
			folder, version, LayoutVersion)
	}
	return nil
}

func closeMaps(opened map[string]*ebpf.Map) {
	for _, bpfMap := range opened {
		_ = bpfMap.Close()
	}
}
