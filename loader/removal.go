package loader

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
)

// pinFolders are all that a Dataplane makes in its folder. Those that prove whose it is come last.
var pinFolders = []string{stagedFolder, swappingFolder, swappedFolder, countersIDLink, "maps-new", "maps", "programs", "links"}

// Leftovers is what an agent left in a pin folder, whatever the layout of its maps.
type Leftovers struct {
	Attachments map[Attachment]bool
	// Folders are paths.
	Folders []string
	lock    *os.File
}

// OpenLeftovers keeps agents out of the folder until Close, and changes nothing. A folder that is missing, or holds only
// another tool's pins, has no leftovers.
func OpenLeftovers(dir string) (*Leftovers, error) {
	lock, err := os.Open(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return &Leftovers{}, nil
	} else if err != nil {
		return nil, fmt.Errorf("pin folder: %w", err)
	}
	r := &Leftovers{lock: lock}
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		r.Close()
		return nil, fmt.Errorf("pin folder %s is held by an agent: stop it: %w", dir, err)
	}
	if err := r.list(dir); err != nil {
		r.Close()
		return nil, err
	}
	return r, nil
}

// PeekLeftovers takes no lock, and so works beside an agent. Its result is only to be read: it cannot Detach.
func PeekLeftovers(dir string) (*Leftovers, error) {
	r := &Leftovers{}
	return r, r.list(dir)
}

func (r *Leftovers) list(dir string) (err error) {
	if CheckPinDir(dir) != nil || !holdsOurPins(dir) {
		return nil
	}
	for _, name := range pinFolders {
		if path := filepath.Join(dir, name); exists(path) {
			r.Folders = append(r.Folders, path)
		}
	}
	if r.Attachments, err = (&Dataplane{dir: dir}).Attachments(); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func holdsOurPins(dir string) bool {
	if exists(filepath.Join(dir, "programs", "from_port")) || exists(filepath.Join(dir, "maps", "signals")) {
		return true
	}
	// A start that failed early leaves these two, empty.
	return !slices.ContainsFunc([]string{"programs", "links"}, func(folder string) bool {
		pins, err := os.ReadDir(filepath.Join(dir, folder))
		return err != nil || len(pins) > 0
	})
}

// Detach takes one of the Attachments off its device.
func (r *Leftovers) Detach(attachment Attachment) error {
	return unlink(r.lock.Name(), attachment)
}

// Close lets agents use the folder again.
func (r *Leftovers) Close() {
	if r.lock != nil {
		_ = r.lock.Close()
	}
}
