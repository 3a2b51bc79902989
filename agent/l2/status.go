package l2

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"neutrino/agent/plan"
	"neutrino/agent/state"
	"neutrino/control/model"
	"neutrino/control/rpc"
)

// report is what the server is to be told about a port.
type report uint8

const (
	reportNothing report = iota
	// reportPending is no report yet: the switch has still to admit the port, or a group or a policy is on its way.
	reportPending
	reportPlugged
	reportUp
	reportDown
	reportUnplugged
	reportFailed
)

// shown reports whether the server's copy of the port agrees with the report.
func (r report) shown(port *model.Port) bool {
	switch r {
	case reportUp:
		return port.Status == model.StatusActive
	case reportDown, reportUnplugged:
		return port.Status == model.StatusDown
	case reportFailed:
		return port.Status == model.StatusError
	default:
		return false
	}
}

// sentReport is a port's latest report, and the copy of the port that it was based on.
type sentReport struct {
	report report
	port   *model.Port
}

// Problem says why a plugged port cannot carry traffic, or is nil.
func (m *Manager) Problem(portID string) error {
	replica := m.env.Replica
	plug, port := replica.Plugs.Get(nil, portID), replica.Ports.Get(nil, portID)
	switch {
	case plug == nil:
		return nil
	case plug.Problem != "":
		return errors.New(plug.Problem)
	case port == nil:
		return errors.New("a device is plugged for it, but the server has no such port: unplug it")
	}
	if arrival := replica.Arrivals.Get(nil, portID); arrival != nil && arrival.Problem != "" {
		return errors.New(arrival.Problem)
	}
	switch network := replica.Networks.Get(nil, port.NetworkID); {
	case port.DeviceOwner == model.OwnerProxy && len(port.FixedIPs) == 0: // The programs bring it all its traffic.
	case replica.Routes(network):
		return fmt.Errorf("this host routes physical network %q, which so has no segment for a port: put the port on a tenant network, and give it a floating IP", network.PhysicalNetwork)
	case network != nil && network.Type.IsPhysical() && m.bridgeMappings[network.PhysicalNetwork] == "":
		return fmt.Errorf("this host has no link to physical network %q: add it to bridge_mappings, or plug the port elsewhere", network.PhysicalNetwork)
	}
	needs := []state.Ref{
		{Kind: rpc.KindPort, ID: portID}, {Kind: rpc.KindNetwork, ID: port.NetworkID}, {Kind: state.KindWiring, ID: replica.Self},
	}
	for _, group := range port.SecurityGroupIDs {
		needs = append(needs, state.Ref{Kind: rpc.KindGroup, ID: group})
		needs = append(needs, addressGroupsOf(replica.Groups.Get(nil, group))...)
	}
	for _, need := range needs {
		if err := m.failed[need]; err != nil {
			return fmt.Errorf("%s %s: %w", need.Kind, need.ID, err)
		}
	}
	return nil
}

// addressGroupsOf lists those that the rules of a group name. It may be nil.
func addressGroupsOf(group *model.SecurityGroup) (named []state.Ref) {
	for i := 0; group != nil && i < len(group.Rules); i++ {
		if id := group.Rules[i].RemoteAddressGroupID; id != "" {
			named = append(named, state.Ref{Kind: rpc.KindAddressGroup, ID: id})
		}
	}
	return named
}

func (m *Manager) reportFor(port *model.Port) report {
	if port == nil {
		return reportNothing
	}
	replica := m.env.Replica
	plug := replica.Plugs.Get(nil, port.ID)
	switch {
	case port.Host == "" && plug != nil && !plug.ByMAC:
		return reportPlugged
	case plug == nil && replica.Serves(port):
		return reportUnplugged
	case port.Host != replica.Self:
		return reportNothing
	}
	if err := m.Problem(port.ID); errors.Is(err, plan.ErrNotFetched) {
		return reportPending
	} else if err != nil {
		return reportFailed
	}
	missing := slices.DeleteFunc(slices.Clone(port.SecurityGroupIDs), func(id string) bool { return replica.Groups.Get(nil, id) != nil })
	lacksGroup, serves := len(missing) > 0, port.Status == model.StatusActive && len(missing) < len(port.SecurityGroupIDs)
	// A port that only waits for a further group goes on serving, and DOWN would take it out of its pools.
	if _, placed := replica.Place(nil, port); !placed || lacksGroup && !serves {
		return reportDown
	} else if !plug.Admitted || lacksGroup {
		return reportPending
	}
	return reportUp
}

// review tells the server about the port if it has anything to learn.
func (m *Manager) review(id string) {
	port := m.env.Replica.Ports.Get(nil, id)
	next := m.reportFor(port)
	last, reported := m.reports[id]
	switch {
	case next == reportNothing:
		delete(m.reports, id)
		m.outbox.withdraw(id)
	case next == reportPending:
	case next == last.report && (port == last.port || next.shown(port)):
	case !reported && next != reportUnplugged && next.shown(port):
		// An earlier agent reported it. An unplugged port is reported anyway, since its binding may have to end.
		m.reports[id] = sentReport{next, port}
	default:
		m.reports[id] = sentReport{next, port}
		m.outbox.put(id, next)
		m.env.Calls.Put("devices", m.outbox.send)
	}
}

// Synced implements manager.Manager. It repeats the reports that the server does not show.
func (m *Manager) Synced() {
	for id, last := range maps.Clone(m.reports) {
		m.reports[id] = sentReport{report: last.report}
		m.review(id)
	}
}

// outbox gathers reports, so that many ports share a call.
type outbox struct {
	mu      sync.Mutex
	waiting map[string]report
}

func (o *outbox) put(id string, next report) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.waiting[id] = next
}

func (o *outbox) withdraw(id string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	delete(o.waiting, id)
}

// take removes up to a batch of the ports that have this report waiting.
func (o *outbox) take(wanted report) (ids []string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for id, waiting := range o.waiting {
		if waiting == wanted && len(ids) < rpc.MaxBatch {
			ids = append(ids, id)
			delete(o.waiting, id)
		}
	}
	return ids
}

// restore puts back a batch that was not delivered, except where there is a newer report.
func (o *outbox) restore(ids []string, undelivered report) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, id := range ids {
		if _, newer := o.waiting[id]; !newer {
			o.waiting[id] = undelivered
		}
	}
}

func (o *outbox) send(ctx context.Context, caller rpc.Caller) error {
	var errs []error
	for next := reportPlugged; next <= reportFailed; next++ {
		for ids := o.take(next); len(ids) > 0; ids = o.take(next) {
			if err := next.send(ctx, caller, ids); err != nil {
				o.restore(ids, next)
				errs = append(errs, err)
				break
			}
		}
	}
	return errors.Join(errs...)
}

func (r report) send(ctx context.Context, caller rpc.Caller, ids []string) (err error) {
	switch r {
	case reportPlugged:
		_, err = rpc.BindDevices.Do(ctx, caller, rpc.IDs{IDs: ids})
	case reportUp:
		_, err = rpc.UpdateDeviceUp.Do(ctx, caller, rpc.IDs{IDs: ids})
	default:
		_, err = rpc.UpdateDeviceDown.Do(ctx, caller, rpc.DevicesDown{IDs: ids, Unplugged: r == reportUnplugged, Failed: r == reportFailed})
	}
	return err
}
