package loader

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"

	"github.com/cilium/ebpf"
)

// countersIDLink is a symbolic link to the id that the counters had before their first migration.
const countersIDLink = "counters-id"

// keepCountersID spares the server from adding carried totals to those that it has.
func keepCountersID(dir string, counters *ebpf.Map) error {
	id, err := countersID(dir, counters)
	if path := filepath.Join(dir, countersIDLink); err == nil && !exists(path) {
		err = os.Symlink(fmt.Sprint(id), path)
	}
	return err
}

func countersID(dir string, counters *ebpf.Map) (uint32, error) {
	if text, err := os.Readlink(filepath.Join(dir, countersIDLink)); err == nil {
		id, err := strconv.ParseUint(text, 10, 32)
		return uint32(id), err
	}
	info, err := counters.Info()
	if err != nil {
		return 0, fmt.Errorf("map counters: %w", err)
	}
	id, _ := info.ID()
	return uint32(id), nil
}

// CountersID is the kernel's id of the first counters map. Together with the boot's id, it
// changes exactly when the counters start again from zero.
func (d *Dataplane) CountersID() (uint32, error) { return countersID(d.dir, d.maps["counters"]) }
