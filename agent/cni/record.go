package cni

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/containernetworking/cni/pkg/types"
	current "github.com/containernetworking/cni/pkg/types/100"
	"golang.org/x/sys/unix"
)

// RecordsIn returns the folder, within the agent's run directory, that has a file for each attachment.
func RecordsIn(runDir string) string { return filepath.Join(runDir, "cni") }

// record is what the host knows of an attachment. Its file is locked by whoever works on the attachment, so a
// lock that is free tells a killed ADD from a running one. It need not outlast a reboot, which no device does.
type record struct {
	// PortID is noted before the port is plugged, so that it can be unplugged without the server.
	PortID string `json:"port_id,omitempty"`
	// Credential is the file that it was made with. Two projects may give their configurations one name.
	Credential string `json:"credential,omitempty"`
	// Request and Result are set once an ADD is complete, until the attachment's removal begins.
	Request *request        `json:"request,omitempty"`
	Result  *current.Result `json:"result,omitempty"`

	attachment attachment
	file       *os.File
	// unplugged is the port that this call has unplugged.
	unplugged string
}

func (r *record) halfDone() bool { return r.PortID != "" && r.Result == nil }

var errBusy = errors.New("another call of the plugin is still working on it")

// tryLock returns the attachment's record, which may be empty, or errBusy.
func (h Host) tryLock(a attachment) (*record, error) {
	folder := RecordsIn(h.Agent.RunDir)
	if err := os.MkdirAll(folder, 0o700); err != nil {
		return nil, failf(types.ErrIOFailure, "keep a record (run the container as root): %w", err)
	}
	file, err := os.OpenFile(filepath.Join(folder, a.String()), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, failf(types.ErrIOFailure, "keep a record (run the container as root): %w", err)
	}
	var stat unix.Stat_t
	err = errors.Join(unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB), unix.Fstat(int(file.Fd()), &stat))
	// The last holder may have removed the file after it was opened here.
	if errors.Is(err, unix.EWOULDBLOCK) || err == nil && stat.Nlink == 0 {
		err = errBusy
	}
	if err != nil {
		_ = file.Close()
		return nil, fmt.Errorf("attachment %s: %w", a, err)
	}
	r := &record{attachment: a, file: file}
	_ = json.NewDecoder(file).Decode(r) // A new file is empty, and the server knows what a damaged one would.
	return r, nil
}

// lock waits for other calls on the attachment.
func (h Host) lock(ctx context.Context, a attachment) (r *record, err error) {
	waitErr := await(ctx, func() error {
		if r, err = h.tryLock(a); errors.Is(err, errBusy) {
			return err
		}
		return nil
	})
	if waitErr != nil {
		return nil, waitErr
	}
	return r, err
}

// save writes in place, since the lock is on the file. Readers ignore what is left of a longer text.
func (r *record) save() error {
	text, err := json.Marshal(r)
	if err == nil {
		_, err = r.file.WriteAt(text, 0)
	}
	if err == nil {
		err = r.file.Truncate(int64(len(text)))
	}
	if err != nil {
		return failf(types.ErrIOFailure, "keep a record: %w", err)
	}
	return nil
}

// unlock removes a record that says nothing.
func (r *record) unlock() {
	if r.PortID == "" {
		warn("remove a record", os.Remove(r.file.Name()))
	}
	_ = r.file.Close()
}

// recorded lists the attachments that have a file.
func (h Host) recorded() (all []attachment, err error) {
	entries, err := os.ReadDir(RecordsIn(h.Agent.RunDir))
	for _, entry := range entries {
		if a, ok := parseAttachment(entry.Name()); ok {
			all = append(all, a)
		}
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return all, err
}
