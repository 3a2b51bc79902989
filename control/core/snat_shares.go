package core

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"neutrino/control/model"
	"neutrino/control/rpc"
	"neutrino/control/store"
)

// routerShares is what a router has lent to hosts. Only a host can give its slices back, since only it knows their connections.
type routerShares struct {
	RouterID string       `json:"router_id"`
	Shares   []*hostShare `json:"shares,omitempty"`
	// Ended means that the router leases blocks again.
	Ended bool `json:"ended,omitempty"`
}

type hostShare struct {
	Host     string             `json:"host"`
	Slices   model.SliceSet     `json:"slices"`
	Arriving []model.PortSlices `json:"arriving,omitempty"`
	Serial   int64              `json:"serial"`
	// Epoch is the database's when the share was made, or its host last spoke.
	Epoch int64 `json:"epoch"`
	Needs int   `json:"needs"`
}

var keySharing = store.By("sharing", "yes")

var snatShares = store.Table[routerShares]{
	Kind: "snat_shares",
	ID:   func(r *routerShares) string { return r.RouterID },
	Keys: func(r *routerShares) (keys []store.Key) {
		if !r.Ended {
			keys = append(keys, keySharing)
		}
		for _, share := range r.Shares {
			if keys = append(keys, store.By("host", share.Host)); share.waiting() > 0 {
				keys = append(keys, keyUnserved)
			}
		}
		return keys
	},
}

// waiting counts the workloads that have no slice to take.
func (s *hostShare) waiting() int { return max(0, s.Needs-s.Slices.Len()) }

func isShared(tx *Tx, routerID string) (bool, error) {
	shares, err := snatShares.Peek(tx, routerID)
	if errors.Is(err, store.ErrNotFound) {
		return false, nil
	}
	return err == nil && !shares.Ended, err
}

func (r *routerShares) find(host string) *hostShare {
	if i := slices.IndexFunc(r.Shares, func(s *hostShare) bool { return s.Host == host }); i >= 0 {
		return r.Shares[i]
	}
	return nil
}

// of adds an empty share if the host has none.
func (r *routerShares) of(host string, epoch int64) *hostShare {
	if r.find(host) == nil {
		r.Shares = append(r.Shares, &hostShare{Host: host, Epoch: epoch})
	}
	return r.find(host)
}

// ahead has all hosts together keep a third of what is not in use. It halves, so that it seldom changes.
func (r *routerShares) ahead(total int) int {
	unused := total
	for _, share := range r.Shares {
		unused -= share.Needs
	}
	ahead := total / 4
	for ahead > 1 && ahead*len(r.Shares) > unused/3 {
		ahead /= 2
	}
	return ahead
}

// lend grows a share towards what its host wants. Half of the reserve also lets a small share grow,
// and the other half is only for workloads that would have nothing.
func (r *routerShares) lend(tx *Tx, to *hostShare, wants int) {
	free := lendableSlices(tx)
	total := free.Len()
	for _, share := range r.Shares {
		free = free.Minus(share.Slices)
	}
	size, reserve := to.Slices.Len(), max(2, total/snatReservePart)
	more := max(to.Needs-size, min(min(wants, r.ahead(total))-size, free.Len()-reserve/2), min(wants-size, free.Len()-reserve))
	to.Slices = to.Slices.Union(free.Lowest(more))
}

func (r *routerShares) view(tx *Tx) (*model.SNATShares, error) {
	clock, err := tx.Clock()
	view := &model.SNATShares{Epoch: clock.Epoch, Lendable: lendableSlices(tx)}
	view.Ahead = r.ahead(view.Lendable.Len())
	for _, s := range r.Shares {
		view.Shares = append(view.Shares, model.SNATShare{
			Host: s.Host, Slices: s.Slices, Serial: s.Serial, Doubtful: s.Epoch != clock.Epoch, Short: s.waiting() > 0, Arriving: s.Arriving,
		})
	}
	return view, err
}

// save stores the shares, and tells the hosts if that changes what they know. A host holds the router while it has a share.
func (r *routerShares) save(tx *Tx) error {
	stored, err := snatShares.Maybe(tx, r.RouterID)
	r.Shares = slices.DeleteFunc(r.Shares, func(s *hostShare) bool { return s.Slices.IsZero() && s.Needs == 0 })
	if err != nil || reflect.DeepEqual(stored, r) {
		return err
	}
	before, beforeErr := cmp.Or(stored, &routerShares{}).view(tx)
	after, err := r.view(tx)
	earlier := map[string]model.SNATShare{}
	for _, share := range before.Shares {
		earlier[share.Host] = share
	}
	for i, share := range after.Shares {
		old, had := earlier[share.Host]
		if delete(earlier, share.Host); !reflect.DeepEqual(old, share) {
			r.Shares[i].Serial = tx.Sequence()
		}
		if !had {
			tx.Log(rpc.HostScope(share.Host), rpc.RouterAddedToAgent, r.RouterID)
		}
	}
	for _, host := range slices.Sorted(maps.Keys(earlier)) {
		tx.Log(rpc.HostScope(host), rpc.RouterRemovedFromAgent, r.RouterID)
	}
	if !reflect.DeepEqual(before.Shares, after.Shares) || before.Ahead != after.Ahead {
		logObject(tx, rpc.RoutersUpdated, r.RouterID)
	}
	return errors.Join(beforeErr, err, snatShares.Put(tx, r))
}

// keepSharesOfRouter comes before any hook that leases blocks.
func keepSharesOfRouter(tx *Tx, before, after *Router) error {
	if after == nil {
		return errors.Join((&routerShares{RouterID: before.ID}).save(tx), snatShares.Delete(tx, before.ID))
	} else if before != nil {
		return nil
	}
	if lacking, err := hostsLacking(tx, model.FeatureShares); len(lacking) > 0 || err != nil {
		return err
	}
	return snatShares.Put(tx, &routerShares{RouterID: after.ID})
}

// lendFirstShare gives a host its share with the port that needs it, so that the first packet finds it there.
func lendFirstShare(tx *Tx, before, port *Port) error {
	switch {
	case port == nil || !port.IsDevice():
	case before == nil || before.Host != port.Host || !slices.Equal(before.FixedIPs, port.FixedIPs):
		return lendFirstShareTo(tx, port.Host, port)
	case before.Move.Destination != port.Move.Destination:
		return lendFirstShareTo(tx, port.Move.Destination, port)
	}
	return nil
}

func lendFirstShareTo(tx *Tx, host string, port *Port) error {
	if host == "" {
		return nil
	}
	// Only an agent would give it back.
	if known, err := hosts.Maybe(tx, host); known == nil {
		return err
	}
	t := &topology{tx: tx}
	for _, router := range model.NewWays(t, port.ProjectID).SNATRouters(port.NetworkID, port.FixedIPs) {
		if router.SNAT == nil || router.SNAT.Of(host).Host != "" {
			continue
		}
		shares, err := snatShares.Get(tx, router.ID)
		if err != nil {
			return err
		}
		share := shares.of(host, router.SNAT.Epoch)
		share.Needs++
		shares.lend(tx, share, share.Needs+shares.ahead(router.SNAT.Lendable.Len()))
		if err := shares.save(tx); err != nil {
			return err
		}
	}
	return t.err
}

// UpdateSNATShare takes a host's statement.
func UpdateSNATShare(tx *Tx, host string, statement rpc.SNATStatement) error {
	if statement.Needs < 0 || statement.Wants < 0 {
		return fmt.Errorf("a host cannot need %d slices and want %d", statement.Needs, statement.Wants)
	}
	shares, err := snatShares.Maybe(tx, statement.RouterID)
	if shares == nil && err == nil && statement.Restored { // The backup is older than the router's shares.
		shares, err = startSharing(tx, statement.RouterID)
	}
	known, hostErr := hosts.Maybe(tx, host)
	clock, clockErr := tx.Clock()
	if err = errors.Join(err, hostErr, clockErr); err != nil || shares == nil || shares.Ended || known == nil {
		return err
	}
	own := shares.of(host, clock.Epoch)
	if own.Serial != statement.Serial && !statement.Restored {
		return nil
	}
	had, keep := own.Slices, statement.Keep
	for _, other := range shares.Shares {
		if other != own && (statement.Restored || other.Epoch != clock.Epoch) {
			other.Slices = other.Slices.Minus(keep)
		} else if other != own {
			keep = keep.Minus(other.Slices)
		}
	}
	own.Slices, own.Arriving, own.Epoch, own.Needs = keep, nil, clock.Epoch, statement.Needs
	if err := shares.handOver(tx, had.Minus(keep), statement.Leaving, clock.Epoch); err != nil {
		return err
	}
	// The host withholds what it has given up until the serial changes, even if it is lent the same again.
	if keep != had {
		own.Serial = tx.Sequence()
	}
	shares.lend(tx, own, statement.Wants)
	return shares.save(tx)
}

// handOver lets slices that a host has given up follow their ports.
func (r *routerShares) handOver(tx *Tx, givenUp model.SliceSet, leaving map[string][]model.PortSlices, epoch int64) error {
	for _, name := range slices.Sorted(maps.Keys(leaving)) {
		host, err := hosts.Maybe(tx, name)
		if err != nil {
			return err
		}
		for _, port := range leaving[name] {
			if port.Slices = port.Slices.Within(givenUp); host != nil && !port.Slices.IsZero() {
				r.of(name, epoch).receive(port)
				givenUp = givenUp.Minus(port.Slices)
			}
		}
	}
	return nil
}

// moveSlices sends a port's slices after it. Both shares get new serials, so no statement made before can undo that.
func moveSlices(tx *Tx, port *Port, handover rpc.Handover) error {
	clock, err := tx.Clock()
	if err != nil {
		return err
	}
	return snatShares.Each(tx, "host", port.Host, func(shares *routerShares) error {
		from := shares.find(port.Host)
		moving := handover.SNAT[shares.RouterID].Within(from.Slices)
		// A port that moves on at once may leave before its slices have arrived.
		var staying []model.PortSlices
		for _, arriving := range from.Arriving {
			if arriving.Port == port.Number {
				moving = moving.Union(arriving.Slices)
			} else {
				moving, staying = moving.Minus(arriving.Slices), append(staying, arriving)
			}
		}
		if moving.IsZero() {
			return nil
		}
		from.Slices, from.Arriving, from.Needs = from.Slices.Minus(moving), staying, max(0, from.Needs-moving.Len())
		shares.of(handover.To, clock.Epoch).receive(model.PortSlices{Port: port.Number, Slices: moving})
		return shares.save(tx)
	})
}

func (s *hostShare) receive(port model.PortSlices) {
	s.Slices, s.Arriving = s.Slices.Union(port.Slices), append(s.Arriving, port)
}

// forgetShares takes back all that a host was lent.
func forgetShares(tx *Tx, host string) error {
	return snatShares.Each(tx, "host", host, func(shares *routerShares) error {
		*shares.find(host) = hostShare{}
		return shares.save(tx)
	})
}

// RoutersOfHost returns the routers that a host must hold, whatever ports it has.
func RoutersOfHost(tx *Tx, host string, _ rpc.None) ([]string, error) {
	scheduled, scheduledErr := ScheduledTo(tx, model.AgentL3, host)
	lenders, err := snatShares.FindIDs(tx, "host", host)
	return sortedSet(append(scheduled, lenders...)), errors.Join(scheduledErr, err)
}
