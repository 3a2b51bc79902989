package inspect

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"neutrino/agent/tables"
	"neutrino/loader"
)

// DropCount is how many packets were dropped for one reason since the maps were made.
type DropCount struct {
	Reason  string `json:"reason"`
	Packets uint64 `json:"packets"`
	Explanation
}

func checkReasons(reasons []string) error {
	for _, reason := range reasons {
		if known := loader.DropReasons(); !slices.Contains(known, reason) {
			return fmt.Errorf("--reason: %q is none of %s", reason, strings.Join(known, ", "))
		}
	}
	return nil
}

// DropCounts lists the reasons given or, with none, those that have been counted. The most frequent is first.
func DropCounts(pins *loader.View, reasons []string) ([]DropCount, error) {
	if err := checkReasons(reasons); err != nil {
		return nil, err
	}
	drops, err := pins.Drops()
	counts := []DropCount{}
	for reason, packets := range drops {
		if slices.Contains(reasons, reason) || len(reasons) == 0 && packets > 0 {
			counts = append(counts, DropCount{reason, packets, Explain(reason)})
		}
	}
	slices.SortFunc(counts, func(a, b DropCount) int {
		return cmp.Or(cmp.Compare(b.Packets, a.Packets), cmp.Compare(a.Reason, b.Reason))
	})
	return counts, err
}

// Drop is one dropped packet.
type Drop struct {
	// Time is when the event was read.
	Time   time.Time `json:"time"`
	Reason string    `json:"reason"`
	// Device is the one whose hook dropped it.
	Device string `json:"device"`
	// From and To are the ports that sent it and that it was for, where the frame tells.
	From *Object `json:"from,omitempty"`
	To   *Object `json:"to,omitempty"`
	Frame
	Length int `json:"length"`
	// Allowed is what the port may send from, if it sent from something else.
	Allowed []Source `json:"allowed,omitzero"`
	// Data is the start of the frame.
	Data []byte `json:"-"`
}

// DropSelection chooses drops.
type DropSelection struct {
	Selection
	Reasons []string
}

// DropWatch yields the selected drops as they happen.
type DropWatch struct {
	host       *Host
	events     *loader.DropWatch
	filter     filter
	reasons    []string
	lostBefore uint64
}

// WatchDrops starts a watch, which the caller closes.
func (h *Host) WatchDrops(selection DropSelection) (_ *DropWatch, err error) {
	w := &DropWatch{host: h, reasons: selection.Reasons}
	if w.filter, err = h.newFilter(selection.Selection); err != nil {
		return nil, err
	}
	if err := checkReasons(selection.Reasons); err != nil {
		return nil, err
	}
	w.lostBefore = w.Lost()
	w.events, err = h.Pins.WatchDrops()
	return w, err
}

// Close ends the watch.
func (w *DropWatch) Close() { w.events.Close() }

// Lost is how many drops, selected or not, came too fast to be reported.
func (w *DropWatch) Lost() uint64 {
	overflows, _ := w.host.Pins.Overflows() // an array that is open can be read
	return overflows["drop_events"] - w.lostBefore
}

// Next waits for a drop, or for ctx to end.
func (w *DropWatch) Next(ctx context.Context) (Drop, error) {
	for {
		event, err := w.events.Next(ctx)
		if err != nil {
			return Drop{}, err
		}
		if len(w.reasons) > 0 && !slices.Contains(w.reasons, event.Reason) {
			continue
		}
		drop, err := w.host.describeDrop(ctx, event)
		if err != nil {
			return Drop{}, err
		}
		isPort := func(port *Object) bool { return port != nil && port.ID == w.filter.portID }
		if w.filter.admits(drop.Protocol, drop.Ends) && (w.filter.portID == "" || isPort(drop.From) || isPort(drop.To)) {
			return drop, nil
		}
	}
}

func (h *Host) describeDrop(ctx context.Context, event loader.Drop) (Drop, error) {
	drop := Drop{Time: time.Now(), Reason: event.Reason, Frame: h.ReadFrame(event.Frame), Length: event.Length, Data: event.Frame}
	entry, atPort := tables.Ports.Find(h.Pins, uint32(event.Ifindex))
	_, named := h.Links[event.Ifindex]
	// A port that was plugged after the directory was read may be the one that the frame is for.
	forStranger := drop.Reason == "ingress_denied" && h.portsByMAC[drop.DestinationMAC] == nil && drop.DestinationMAC[0]&1 == 0
	if err := h.refreshIf(ctx, !named || atPort && h.numbered[entry.Number].ID == "" || forStranger); err != nil {
		return drop, err
	}
	drop.Device = h.Device(event.Ifindex)
	if port := h.portsByMAC[drop.SourceMAC]; port != nil {
		drop.From = new(PortObject(port))
	}
	if port := h.portsByMAC[drop.DestinationMAC]; port != nil {
		drop.To = new(PortObject(port))
	}
	// The device is trusted over a MAC, which may be forged.
	if own := h.Object(entry.Number, KindPort); atPort && (drop.To == nil || *drop.To != own) {
		if drop.Reason == "ingress_denied" && drop.To == nil {
			drop.To = &own
		} else {
			drop.From = &own
		}
	}
	if port := h.Ports.Get(nil, h.numbered[entry.Number].ID); drop.Reason == "spoofed_source" && port != nil && drop.From != nil && drop.From.ID == port.ID {
		drop.Allowed = allowedInstead(port, drop.Frame)
	}
	return drop, nil
}
