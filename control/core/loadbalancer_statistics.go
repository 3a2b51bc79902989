package core

import (
	"context"
	"errors"
	"slices"

	"neutrino/control/engine"
	"neutrino/control/model"
	"neutrino/control/rpc"
	"neutrino/control/store"
)

// hostCounters is what one host has counted for one listener. A record with neither
// holds what a load balancer's deleted listeners had counted.
type hostCounters struct {
	BalancerID string `json:"loadbalancer_id"`
	ListenerID string `json:"listener_id,omitempty"`
	Host       string `json:"host,omitempty"`
	// Current is the last report under CounterID, and Earlier the sum of those under other ids.
	CounterID         string              `json:"counter_id,omitempty"`
	PreviousCounterID string              `json:"previous_counter_id,omitempty"`
	Current           model.ListenerStats `json:"current"`
	Earlier           model.ListenerStats `json:"earlier"`
}

const keyListener = "listener_id"

var listenerCounters = store.Table[hostCounters]{
	Kind: "listener_tally",
	ID: func(t *hostCounters) string {
		if t.ListenerID == "" {
			return t.BalancerID
		}
		return t.ListenerID + "/" + t.Host
	},
	Keys: func(t *hostCounters) []store.Key {
		return []store.Key{store.By(keyBalancer, t.BalancerID), store.By(keyListener, t.ListenerID)}
	},
}

// combine merges the counters that only grow. The result has no active connections.
func combine(a, b model.ListenerStats, merge func(a, b uint64) uint64) model.ListenerStats {
	return model.ListenerStats{
		BytesIn: merge(a.BytesIn, b.BytesIn), BytesOut: merge(a.BytesOut, b.BytesOut),
		TotalConnections: merge(a.TotalConnections, b.TotalConnections), RequestErrors: merge(a.RequestErrors, b.RequestErrors),
	}
}

func addCounters(a, b model.ListenerStats) model.ListenerStats {
	return combine(a, b, func(a, b uint64) uint64 { return a + b })
}

// take adds a report. It ignores one that a later report has overtaken.
func (t *hostCounters) take(counterID string, report model.ListenerStats) {
	if counterID != t.CounterID {
		if counterID == t.PreviousCounterID && counterID != "" {
			return
		}
		t.Earlier, t.Current = addCounters(t.Earlier, t.Current), model.ListenerStats{}
		t.PreviousCounterID, t.CounterID = t.CounterID, counterID
	}
	t.Current = combine(t.Current, report, func(a, b uint64) uint64 { return max(a, b) })
	t.Current.ActiveConnections = report.ActiveConnections
}

// sumStatistics leaves out the open connections of hosts that have stopped reporting.
func sumStatistics(tx *Tx, key, id string) (sum model.ListenerStats, err error) {
	found, err := listenerCounters.Find(tx, key, id)
	if err != nil {
		return sum, err
	}
	var active uint64
	for _, t := range found {
		if sum = addCounters(sum, addCounters(t.Earlier, t.Current)); t.Current.ActiveConnections == 0 {
			continue
		}
		if alive, err := isAgentAlive(tx, t.Host, model.AgentLB); err != nil {
			return sum, err
		} else if alive {
			active += t.Current.ActiveConnections
		}
	}
	sum.ActiveConnections = active
	return sum, nil
}

// showStatistics sums the records that have the object's id under a key.
func showStatistics[T any](key string) func(*Tx, *T) (any, error) {
	return func(tx *Tx, object *T) (any, error) {
		sum, err := sumStatistics(tx, key, engine.MetaOf(object).ID)
		return Object{"stats": Object{
			"bytes_in": sum.BytesIn, "bytes_out": sum.BytesOut, "request_errors": sum.RequestErrors,
			"active_connections": sum.ActiveConnections, "total_connections": sum.TotalConnections,
		}}, err
	}
}

// UpdateStatistics takes a host's counters. It writes only those that changed, and
// queues behind other writes only for a host's first report on a listener.
func (c *Core) UpdateStatistics(ctx context.Context, host string, report rpc.Stats) error {
	var changed []model.ListenerStats
	write := c.Store.WriteUnclocked
	err := c.Read(ctx, engine.System, func(tx *Tx) error {
		reach := &hostReach{tx: tx, host: host}
		for _, counted := range report.Listeners {
			stored, err := listenerCounters.Maybe(tx, listenerCounters.ID(&hostCounters{ListenerID: counted.ListenerID, Host: host}))
			news := false
			if stored != nil {
				next := *stored
				next.take(report.CounterID, counted)
				news = next != *stored
			} else if err == nil && counted != (model.ListenerStats{ListenerID: counted.ListenerID}) {
				if news, err = reach.servesListener(counted.ListenerID); news {
					write = c.Store.Write
				}
			}
			if err != nil {
				return err
			} else if news {
				changed = append(changed, counted)
			}
		}
		return nil
	})
	for batch := range slices.Chunk(changed, rpc.MaxBatch) {
		if err == nil {
			err = write(ctx, func(tx *store.Tx) error { return putCounters(tx, host, report.CounterID, batch) })
		}
	}
	return err
}

func putCounters(tx *store.Tx, host, counterID string, reports []model.ListenerStats) error {
	for _, counted := range reports {
		t := &hostCounters{ListenerID: counted.ListenerID, Host: host}
		stored, err := listenerCounters.Maybe(tx, listenerCounters.ID(t))
		if stored != nil {
			t = stored
		} else if err == nil && tx.Sequence() != 0 {
			var listener *Listener
			if listener, err = Listeners.Maybe(tx, t.ListenerID); listener != nil {
				t.BalancerID = listener.BalancerID
			}
		}
		if err == nil && t.BalancerID != "" {
			t.take(counterID, counted)
			err = listenerCounters.Put(tx, t)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// hostReach answers whether a host can have carried a listener's traffic.
type hostReach struct {
	tx       *Tx
	host     string
	networks map[string]bool // of its ports and behind their routers; read on first need
}

func (r *hostReach) servesListener(id string) (bool, error) {
	listener, err := Listeners.Maybe(r.tx, id)
	if listener == nil {
		return false, err
	}
	b, err := LoadBalancers.Get(r.tx, listener.BalancerID)
	if err != nil || slices.Contains(b.Hosts, r.host) {
		return err == nil, err
	}
	if r.networks == nil {
		if r.networks, err = networksReachedFrom(r.tx, r.host); err != nil {
			return false, err
		}
	}
	return slices.ContainsFunc(b.NetworkIDs, func(id string) bool { return r.networks[id] }), nil
}

// subnetsRoutedWith returns the subnets behind the routers that have an interface on a network.
func subnetsRoutedWith(tx *Tx, networkID string) (subnets []*Subnet, err error) {
	routerIDs, err := routersOn(tx, networkID)
	for _, id := range routerIDs {
		attachments, err := attachmentsOf(tx, id)
		if err != nil {
			return nil, err
		}
		for _, a := range attachments {
			if a.port.DeviceOwner == model.OwnerRouterInterface {
				subnets = append(subnets, a.subnet)
			}
		}
	}
	return subnets, err
}

// networksReachedFrom returns the networks of a host's ports, and those a router away.
func networksReachedFrom(tx *Tx, host string) (map[string]bool, error) {
	ports, err := Ports.Find(tx, keyPortHost, host)
	direct, reached := map[string]bool{}, map[string]bool{}
	for _, port := range ports {
		direct[port.NetworkID], reached[port.NetworkID] = true, true
	}
	for networkID := range direct {
		subnets, err := subnetsRoutedWith(tx, networkID)
		if err != nil {
			return nil, err
		}
		for _, subnet := range subnets {
			reached[subnet.NetworkID] = true
		}
	}
	return reached, err
}

// retireCounters keeps a load balancer's totals from falling when a listener is deleted.
func retireCounters(tx *Tx, before, after *Listener) error {
	if after != nil {
		return nil
	}
	found, err := listenerCounters.Find(tx, keyListener, before.ID)
	if len(found) == 0 {
		return err
	}
	retired, err := listenerCounters.Maybe(tx, before.BalancerID)
	if retired == nil {
		retired = &hostCounters{BalancerID: before.BalancerID}
	}
	for _, t := range found {
		retired.Earlier = addCounters(retired.Earlier, addCounters(t.Earlier, t.Current))
		err = errors.Join(err, listenerCounters.Delete(tx, listenerCounters.ID(t)))
	}
	return errors.Join(err, listenerCounters.Put(tx, retired))
}
