package inspect

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"neutrino/loader"
)

// Flow is a connection at one of this host's ports, or a listener's connection entry.
type Flow struct {
	// Event is set while following: "open" for one that was there at the start, "new", "changed" or "ended".
	Event string `json:"event,omitempty"`
	// Owner is the port or the listener.
	Owner    Object `json:"owner"`
	Protocol string `json:"protocol"`
	// Ends have the opener as their source, and are as the owner sees them. Wire is how the network does, if that differs.
	Ends
	Wire *Ends `json:"wire,omitempty"`
	// Direction is "ingress" if the flow was opened from the network's side, or "egress".
	Direction   string `json:"direction"`
	State       string `json:"state"`
	IdleSeconds int    `json:"idle_seconds"`
	Translation string `json:"translation,omitempty"`
	// Through is the floating IP, the port forwarding, the listener or the router whose address the network sees.
	Through *Object `json:"through,omitempty"`
	Member  *Object `json:"member,omitempty"`
}

var flowStates = map[loader.FlowState]string{
	loader.FlowOpening: "opening", loader.FlowAnswered: "opening", loader.FlowEstablished: "established",
	loader.FlowOpenerClosed: "closing", loader.FlowAnswererClosed: "closing", loader.FlowRevoked: "revoked", loader.FlowClosed: "closed",
}

var translations = map[loader.Translation]string{
	loader.TranslationFloating: "floating_ip", loader.TranslationSNAT: "snat", loader.TranslationVIP: "vip",
	loader.TranslationRelay: "relay", loader.TranslationRemap: "remap", loader.TranslationForwarding: "port_forwarding",
}

// Through returns the object that a translation takes its address from, given the flow's own fields, or nil.
func (d *Directory) Through(translation loader.Translation, object, router uint32) *Object {
	switch translation {
	case loader.TranslationFloating:
		return new(d.Object(object, KindFloatingIP))
	case loader.TranslationVIP, loader.TranslationRelay:
		return new(d.Object(object, KindListener))
	case loader.TranslationSNAT:
		return new(d.Object(cmp.Or(object, router), KindRouter))
	case loader.TranslationForwarding:
		return new(d.Object(object, KindForwarding))
	default:
		return nil
	}
}

func (d *Directory) describeFlow(entry loader.Flow, now uint32) Flow {
	flow := Flow{
		Owner: d.Object(entry.Owner, KindPort), Protocol: ProtocolName(entry.Protocol), Direction: "egress", State: flowStates[entry.Status.State],
		IdleSeconds: max(0, int(int32(now-entry.LastSeen))), Translation: translations[entry.Translation],
		Through: d.Through(entry.Translation, entry.Object, entry.Router),
	}
	inbound := entry.Opener != loader.OpenerPort
	endsOf := func(tuple loader.Tuple, inbound bool) Ends {
		local, remote := tuple.Ends()
		if inbound {
			return NewEnds(flow.Protocol, remote, local)
		}
		return NewEnds(flow.Protocol, local, remote)
	}
	// A relay's port answers the client, and is itself the member's client.
	flow.Ends = endsOf(entry.Tuple, inbound && entry.Translation != loader.TranslationRelay)
	if inbound {
		flow.Direction = "ingress"
	}
	if entry.Translation == loader.TranslationChoice {
		flow.Owner = d.Object(entry.Owner, KindListener)
	}
	if flow.Translation != "" {
		flow.Wire = new(endsOf(entry.Wire, inbound))
	}
	if entry.Member != 0 {
		flow.Member = new(d.Object(entry.Member, KindMember))
	}
	return flow
}

// FlowSelection chooses flows.
type FlowSelection struct {
	Selection
	State string
}

func (h *Host) flowReader(selection FlowSelection) (func() (map[loader.FlowKey]loader.Flow, error), error) {
	f, err := h.newFilter(selection.Selection)
	if err != nil {
		return nil, err
	}
	if selection.State != "" && !slices.Contains(slices.Collect(maps.Values(flowStates)), selection.State) {
		return nil, fmt.Errorf("--state: %q is none of opening, established, closing, revoked and closed", selection.State)
	}
	var owner uint32
	if f.portID != "" {
		owner = h.Ports.Get(nil, f.portID).Number
	}
	return func() (map[loader.FlowKey]loader.Flow, error) {
		return h.Pins.OpenFlows(func(entry *loader.Flow) bool {
			if cmp.Or(owner, entry.Owner) != entry.Owner {
				return false
			}
			flow := h.describeFlow(*entry, 0)
			return cmp.Or(selection.State, flow.State) == flow.State && f.admits(flow.Protocol, flow.Ends, *cmp.Or(flow.Wire, &flow.Ends))
		})
	}, nil
}

// Flows lists the open flows, by owner and then by their ends.
func (h *Host) Flows(selection FlowSelection) ([]Flow, error) {
	read, err := h.flowReader(selection)
	if err != nil {
		return nil, err
	}
	entries, err := read()
	flows, now := make([]Flow, 0, len(entries)), loader.Now()
	for _, entry := range entries {
		flows = append(flows, h.describeFlow(entry, now))
	}
	sortFlows(flows)
	return flows, err
}

func sortFlows(flows []Flow) {
	slices.SortFunc(flows, func(a, b Flow) int {
		return cmp.Or(cmp.Compare(b.Owner.Kind, a.Owner.Kind), cmp.Compare(a.Owner.Label(), b.Owner.Label()), cmp.Compare(a.Protocol, b.Protocol),
			a.Source.Compare(b.Source), cmp.Compare(a.SourcePort, b.SourcePort), a.Destination.Compare(b.Destination), cmp.Compare(a.DestinationPort, b.DestinationPort))
	})
}

// FollowFlows reports the open flows, and then what has changed at each interval, until ctx ends.
// The programs send no events for flows, so it compares listings.
func (h *Host) FollowFlows(ctx context.Context, selection FlowSelection, interval time.Duration, report func([]Flow) error) error {
	read, err := h.flowReader(selection)
	if err != nil {
		return err
	}
	var before map[loader.FlowKey]loader.Flow
	for arrival := "open"; ; arrival = "new" {
		if err := h.Pins.CheckCurrent(); err != nil {
			return err
		}
		entries, err := read()
		if err != nil {
			return err
		}
		changes, err := h.flowChanges(ctx, before, entries, arrival)
		if err != nil {
			return err
		}
		if err := report(changes); err != nil {
			return err
		}
		before = entries
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(interval):
		}
	}
}

func (h *Host) flowChanges(ctx context.Context, before, after map[loader.FlowKey]loader.Flow, arrival string) (changes []Flow, err error) {
	now := loader.Now()
	note := func(event string, entry loader.Flow) {
		flow := h.describeFlow(entry, now)
		flow.Event = event
		changes = append(changes, flow)
	}
	for key, entry := range before {
		if _, lasts := after[key]; !lasts {
			note("ended", entry)
		}
	}
	for key, entry := range after {
		if old, known := before[key]; !known {
			nameless := slices.ContainsFunc([]uint32{entry.Owner, entry.Object, entry.Member}, func(n uint32) bool { return n != 0 && h.numbered[n].ID == "" })
			if err := h.refreshIf(ctx, nameless); err != nil {
				return nil, err
			}
			note(arrival, entry)
		} else if flowStates[old.Status.State] != flowStates[entry.Status.State] || old.Member != entry.Member {
			note("changed", entry)
		}
	}
	sortFlows(changes)
	return changes, nil
}
