package core

import (
	"net/netip"
	"slices"
	"time"

	"neutrino/control/engine"
	"neutrino/control/rpc"
	"neutrino/control/store"
)

// scopeSegment stands for a segment in the releases of a scope's prefixes.
func scopeSegment(scopeID string) string { return "scope " + scopeID }

// releaseScopedSubnets records a release when a prefix leaves a router, since only there do hosts have it.
func releaseScopedSubnets(tx *Tx, before, after *Router) error {
	if before == nil {
		return nil
	}
	for _, s := range before.ScopedSubnets {
		if after != nil && slices.Contains(after.ScopedSubnets, s) {
			continue
		}
		r := release{Segment: scopeSegment(s.ScopeID), ProjectID: s.ProjectID, Via: before.ID, Hosts: before.GatewayHosts, Since: time.Unix(s.Since, 0).UTC()}
		r.Prefix, r.From = s.CIDR, []rpc.Ref{{Kind: rpc.KindRouter, ID: before.ID}}
		if err := r.put(tx, s.CIDR.Addr()); err != nil {
			return err
		}
	}
	return nil
}

// heldPrefix is one that hosts may still deliver to the project that had it.
type heldPrefix struct {
	netip.Prefix
	projectID string
	hosts     []string
}

// heldPrefixes returns those of a scope that a project may not take yet.
func heldPrefixes(tx *Tx, scopeID, projectID string) ([]heldPrefix, error) {
	if scopeID == "" {
		return nil, nil
	}
	all, err := engine.Once(tx, scopeID, func() (held []heldPrefix, err error) {
		guard := &addressGuard{tx: tx}
		found, err := guard.unconfirmed(store.By("segment", scopeSegment(scopeID)))
		for _, r := range found {
			held = append(held, heldPrefix{r.Prefix, r.ProjectID, guard.hosts.awaited(r)})
		}
		return held, err
	})
	return slices.DeleteFunc(slices.Clone(all), func(h heldPrefix) bool { return h.projectID == projectID }), err
}

// firstUnheldPrefix is firstFreePrefix, but passes over the prefixes that are held for other projects than the network's.
func firstUnheldPrefix(tx *Tx, pool *SubnetPool, n *Network, within []netip.Prefix, taken []*Subnet, length int) (netip.Prefix, error) {
	free := firstFreePrefix(within, taken, length)
	held, err := heldPrefixes(tx, pool.ScopeID, n.ProjectID)
	if err != nil || len(held) == 0 || !free.IsValid() {
		return free, err
	}
	var awaited []string
	taken = slices.Clone(taken)
	for _, h := range held {
		if taken = append(taken, &Subnet{CIDR: h.Prefix}); h.Overlaps(free) {
			awaited = append(awaited, h.hosts...)
		}
	}
	slices.SortFunc(taken, byCIDR)
	if unheld := firstFreePrefix(within, taken, length); unheld.IsValid() {
		return unheld, nil
	}
	return netip.Prefix{}, stillDelivered("SubnetAllocationError", "Addresses of "+free.String()+" in subnet pool "+pool.ID+" were released by another project", sortedSet(awaited))
}
