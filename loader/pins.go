package loader

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"
)

// LayoutVersion names the rules by which pinned maps migrate, which docs/upgrading.md states.
// A change that keeps to them leaves it alone. An agent refuses the pins of a later one.
const LayoutVersion = 2

func lockPinDir(dir string) (*os.File, error) {
	if err := CheckPinDir(dir); err != nil {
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

// CheckPinDir reports a folder that cannot hold pins. It looks at the nearest part of the path that exists.
func CheckPinDir(dir string) error {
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

// readyMaps leaves one whole generation of maps pinned, which is new if there was none.
func readyMaps(dir string, specs map[string]*ebpf.MapSpec, log *slog.Logger) error {
	folder := filepath.Join(dir, "maps")
	if !exists(folder) {
		for _, leftover := range []string{stagedFolder, swappingFolder, swappedFolder, countersIDLink} {
			if err := os.RemoveAll(filepath.Join(dir, leftover)); err != nil {
				return fmt.Errorf("pin folder: %w", err)
			}
		}
		return createMaps(folder, specs)
	}
	if err := checkLayout(folder); err != nil {
		return err
	}
	if err := resume(dir, log); err != nil {
		return fmt.Errorf("resume the migration in %s: %w", dir, err)
	}
	return nil
}

// createMaps pins under another name and then renames, so that a crash leaves all or none.
func createMaps(folder string, specs map[string]*ebpf.MapSpec) error {
	staging := folder + "-new"
	if err := errors.Join(os.RemoveAll(staging), os.Mkdir(staging, 0o700)); err != nil {
		return fmt.Errorf("pin folder: %w", err)
	}
	specs = maps.Clone(specs)
	specs["signals"] = specs["signals"].Copy()
	specs["signals"].Contents = []ebpf.MapKV{
		{Key: bpfSignalSIGNAL_LAYOUT, Value: uint32(LayoutVersion)},
		{Key: bpfSignalSIGNAL_SECRET, Value: rand.Uint32()},
	}
	for name, spec := range specs {
		created, err := createMap(spec)
		if err == nil {
			err = errors.Join(created.Pin(filepath.Join(staging, name)), created.Close())
		}
		if err != nil {
			return fmt.Errorf("map %s: %w", name, err)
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
	if version == 0 || version > LayoutVersion {
		return fmt.Errorf("the maps in %s have layout %d, and this agent reads layouts up to %d: run the version that pinned them",
			folder, version, LayoutVersion)
	}
	return nil
}

// eachPin visits a folder's names. A folder that is gone has none.
func eachPin(folder string, visit func(name string) error) error {
	pins, err := os.ReadDir(folder)
	if errors.Is(err, os.ErrNotExist) {
		return nil
	}
	for i := 0; err == nil && i < len(pins); i++ {
		err = visit(pins[i].Name())
	}
	return err
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}
