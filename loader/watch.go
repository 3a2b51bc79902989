package loader

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/ringbuf"
	"golang.org/x/sys/unix"
)

// Drop is one packet that the programs dropped.
type Drop struct {
	Reason  string
	Ifindex int
	// Frame is the start of a frame of Length bytes.
	Length int
	Frame  []byte
}

// watchLease is how many seconds the programs go on sending events for a watcher that was killed.
const watchLease = 3

// DropWatch has the programs report each drop. A ring's events go to one reader, so there is one at a time.
type DropWatch struct {
	view          *View
	lock          *os.File
	signals, ring *ebpf.Map
	reader        *ringbuf.Reader
	renewed       time.Time
}

// WatchDrops reports the drops from now until Close.
func (v *View) WatchDrops() (_ *DropWatch, err error) {
	w := &DropWatch{view: v}
	// A pin cannot be locked, and the agent locks the folder above this one.
	if w.lock, err = os.Open(filepath.Join(v.pins.dir, "links")); err != nil {
		return nil, fmt.Errorf("pin folder: %w", err)
	}
	if err := unix.Flock(int(w.lock.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		_ = w.lock.Close()
		return nil, errors.New("another `neutrino drops` is watching this host, and each event goes to only one: end it first")
	}
	defer func() {
		if err != nil {
			w.Close()
			err = fmt.Errorf("watch the drops: %w", err)
		}
	}()
	if w.signals, err = ebpf.LoadPinnedMap(v.mapPath("signals"), nil); err != nil {
		return nil, err
	}
	if w.ring, err = ebpf.LoadPinnedMap(v.mapPath("drop_events"), nil); err != nil {
		return nil, err
	}
	if w.reader, err = ringbuf.NewReader(w.ring); err != nil {
		return nil, err
	}
	// Discard the events that an earlier watcher left.
	w.reader.SetDeadline(time.Now())
	for left := w.reader.AvailableBytes(); left > 0; {
		record, err := w.reader.Read()
		if err != nil {
			break
		}
		left -= len(record.RawSample)
	}
	return w, w.renew()
}

func (w *DropWatch) renew() error {
	if err := w.view.CheckCurrent(); err != nil {
		return err
	}
	w.renewed = time.Now()
	return w.signals.Put(bpfSignalSIGNAL_WATCH_UNTIL, Now()+watchLease)
}

// Next waits for a drop, or for ctx to end.
func (w *DropWatch) Next(ctx context.Context) (Drop, error) {
	const wakeEvery = 100 * time.Millisecond
	for ctx.Err() == nil {
		if time.Since(w.renewed) > time.Second {
			if err := w.renew(); err != nil {
				return Drop{}, err
			}
		}
		w.reader.SetDeadline(time.Now().Add(wakeEvery))
		record, err := w.reader.Read()
		if errors.Is(err, os.ErrDeadlineExceeded) {
			continue
		}
		var event bpfDropEvent
		if err == nil {
			_, err = binary.Decode(record.RawSample, binary.NativeEndian, &event)
		}
		if err != nil {
			return Drop{}, fmt.Errorf("map drop_events: %w", err)
		}
		return Drop{DropReason(uint32(event.Reason)), int(event.Ifindex), int(event.Length), event.Frame[:event.Captured]}, nil
	}
	return Drop{}, ctx.Err()
}

// Close stops the reports.
func (w *DropWatch) Close() {
	if w.reader != nil {
		_ = w.signals.Put(bpfSignalSIGNAL_WATCH_UNTIL, uint32(0)) // the lease ends by itself too
		_ = w.reader.Close()
	}
	_ = errors.Join(w.ring.Close(), w.signals.Close(), w.lock.Close())
}
