package core

import (
	"cmp"
	"context"
	"errors"

	"neutrino/control/engine"
	"neutrino/control/model"
	"neutrino/control/rpc"
	"neutrino/control/store"
)

// ShareSNAT has routers give shares if every host can use them, and otherwise lease blocks.
func (c *Core) ShareSNAT(ctx context.Context) error {
	var changing []string
	change := func(tx *Tx, routerID string) error {
		_, err := startSharing(tx, routerID)
		return err
	}
	err := c.Read(ctx, engine.System, func(tx *Tx) error {
		routers, routersErr := Routers.Count(tx, store.Key{})
		sharing, sharingErr := snatShares.Count(tx, keySharing)
		lacking, err := hostsLacking(tx, model.FeatureShares)
		if err = cmp.Or(routersErr, sharingErr, err); err == nil && len(lacking) > 0 {
			change = stopSharing
			changing, err = snatShares.IDs(tx, store.Query{Key: keySharing})
		} else if err == nil && sharing < routers {
			// A host that has just been upgraded can find a slice's port only once it has written its maps.
			if synced, err := areAgentsSynced(tx, model.AgentL3); !synced {
				return err
			}
			changing, err = Routers.IDs(tx, store.Query{})
		}
		return err
	})
	for i := 0; err == nil && i < len(changing); i++ {
		err = c.Write(ctx, engine.System, func(tx *Tx) error { return change(tx, changing[i]) })
	}
	return err
}

// stopSharing ends the router's SNAT connections, whose replies a gateway of the first release could not steer.
func stopSharing(tx *Tx, routerID string) error {
	if shared, err := isShared(tx, routerID); !shared {
		return err
	}
	logObject(tx, rpc.RoutersUpdated, routerID)
	return cmp.Or((&routerShares{RouterID: routerID, Ended: true}).save(tx), settleRouterLeases(tx, routerID))
}

// startSharing returns a router's shares, or nil if it is gone. At first each host's is what its ports had
// leased, so their connections go on. No port is logged, since hosts ignore a lease from then on.
func startSharing(tx *Tx, routerID string) (*routerShares, error) {
	if shares, err := snatShares.Maybe(tx, routerID); shares != nil && !shares.Ended || err != nil {
		return shares, err
	}
	router, routerErr := Routers.Maybe(tx, routerID)
	clock, err := tx.Clock()
	if router == nil || err != nil {
		return nil, cmp.Or(routerErr, err)
	}
	shares := &routerShares{RouterID: routerID}
	err = snatLeases.Each(tx, "router_id", routerID, func(lease *snatLease) error {
		port, err := Ports.Get(tx, lease.PortID)
		if err != nil {
			return err
		}
		host, err := hosts.Maybe(tx, port.Host)
		if host != nil {
			share := shares.of(host.Name, clock.Epoch)
			share.Slices, share.Needs = share.Slices.Union(lease.Slices()), share.Needs+1
		}
		return errors.Join(err, snatLeases.Delete(tx, lease.id()))
	})
	logObject(tx, rpc.RoutersUpdated, routerID)
	return shares, errors.Join(err, blocksOf(routerID).Drop(tx), shares.save(tx))
}
