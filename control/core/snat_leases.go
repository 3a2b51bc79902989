package core

import (
	"cmp"
	"errors"
	"slices"

	"neutrino/control/model"
	"neutrino/control/rpc"
	"neutrino/control/store"
)

// A host without model.FeatureShares steers replies only by the blocks that each port has leased.
// A router lends that way while there is such a host, and otherwise by snat_shares.go. snat_changeover.go
// takes it from one way to the other.

// snatLease is what a router lends to one port. A port that is owed a block has a lease
// without any, and waits.
type snatLease struct {
	PortID string `json:"port_id"`
	model.SNATLease
}

const keyWaitingOn = "waiting_on"

var snatLeases = store.Table[snatLease]{
	Kind: "snat_lease",
	ID:   (*snatLease).id,
	Keys: func(l *snatLease) []store.Key {
		keys := []store.Key{store.By("port_id", l.PortID), store.By("router_id", l.RouterID)}
		if len(l.Blocks) == 0 {
			keys = append(keys, store.By(keyWaitingOn, l.RouterID), keyUnserved)
		}
		return keys
	},
}

func newLease(routerID, portID string) *snatLease {
	return &snatLease{portID, model.SNATLease{RouterID: routerID}}
}

func (l *snatLease) id() string { return l.RouterID + "/" + l.PortID }

func blocksOf(routerID string) store.Pool { return store.Pool("snat/" + routerID) }

func keepLeasesOfRouter(tx *Tx, before, after *Router) error {
	switch {
	case before == nil:
	case after == nil:
		return blocksOf(before.ID).Drop(tx) // its leases went with its interfaces
	case before.EnableSNAT != after.EnableSNAT || before.GatewayPortID != after.GatewayPortID:
		return settleRouterLeases(tx, after.ID)
	}
	return nil
}

func (p *Port) takesSNAT() bool { return p != nil && !p.IsService() }

func keepLeasesOfPort(tx *Tx, before, after *Port) error {
	if before != nil && after != nil && before.DeviceOwner == after.DeviceOwner && slices.Equal(before.FixedIPs, after.FixedIPs) {
		if before.Host != "" && before.Host != after.Host && !after.movesLive {
			return takeBackExtraBlocks(tx, after.ID)
		}
		return nil
	}
	if before.takesSNAT() || after.takesSNAT() {
		if err := settlePortLeases(tx, versions(before, after)[0].ID, after); err != nil {
			return err
		}
	}
	for _, port := range versions(before, after) {
		switch port.DeviceOwner {
		case model.OwnerRouterGateway:
			return settleRouterLeases(tx, port.DeviceID)
		case model.OwnerRouterInterface:
			return settleLeasesBehind(tx, port)
		}
	}
	return nil
}

// settleLeasesBehind leaves alone the ports behind the router's other interfaces.
func settleLeasesBehind(tx *Tx, routerPort *Port) error {
	if lends, err := leasesBlocks(tx, routerPort.DeviceID); !lends {
		return err
	}
	for _, ip := range routerPort.FixedIPs {
		if !ip.Address.Is4() {
			continue
		}
		if err := Ports.Each(tx, "subnet_id", ip.SubnetID, func(p *Port) error { return settlePortLeases(tx, p.ID, p) }); err != nil {
			return err
		}
	}
	return nil
}

// leasesBlocks reports whether a router has SNAT on, an IPv4 address to do it with, and no shares.
func leasesBlocks(tx *Tx, routerID string) (bool, error) {
	router, err := Routers.Peek(tx, routerID)
	if err == nil && router.EnableSNAT {
		var gateway *Port
		if gateway, err = Ports.Peek(tx, router.GatewayPortID); err == nil && gateway.hasIPVersion(4) {
			shared, err := isShared(tx, routerID)
			return !shared && err == nil, err
		}
	}
	if errors.Is(err, store.ErrNotFound) { // it is being made or deleted
		return false, nil
	}
	return false, err
}

// borrowersAt returns a test of the projects whose ports a router serves from one of its addresses.
// On a shared network, a neighbour's ports must not use up its blocks.
func borrowersAt(tx *Tx, routerID string, at FixedIP) (func(project string) bool, error) {
	router, routerErr := Routers.Peek(tx, routerID)
	subnet, err := Subnets.Peek(tx, at.SubnetID)
	if err = errors.Join(routerErr, err); err != nil {
		return nil, err
	}
	n, err := Networks.Peek(tx, subnet.NetworkID)
	if err != nil {
		return nil, err
	}
	view, err := viewSubnet(tx, subnet)
	network := model.Network{ProjectID: n.ProjectID, Shared: n.isShared(), External: n.isExternal(), Subnets: []model.Subnet{view}}
	return func(project string) bool { return network.StandingOf(router.ProjectID, at, project) != model.Stranger }, err
}

// lendsTo reports whether the router with this interface translates for the port.
func lendsTo(tx *Tx, routerPort, port *Port) (bool, error) {
	for _, ip := range routerPort.FixedIPs {
		if !ip.Address.Is4() || !port.isOn(ip.SubnetID) {
			continue
		}
		if borrows, err := borrowersAt(tx, routerPort.DeviceID, ip); err != nil {
			return false, err
		} else if borrows(port.ProjectID) {
			return leasesBlocks(tx, routerPort.DeviceID)
		}
	}
	return false, nil
}

// keepLeasesOfSubnet and keepLeasesOfNetwork follow what decides whom a router serves.
func keepLeasesOfSubnet(tx *Tx, before, after *Subnet) error {
	if before == nil || after == nil || before.GatewayIP == after.GatewayIP && slices.Equal(before.HostRoutes, after.HostRoutes) {
		return nil
	}
	return settleLeasesOn(tx, after.NetworkID)
}

func keepLeasesOfNetwork(tx *Tx, before, after *Network) error {
	if before == nil || after == nil || before.isShared() == after.isShared() && before.isExternal() == after.isExternal() {
		return nil
	}
	return settleLeasesOn(tx, after.ID)
}

func settleLeasesOn(tx *Tx, networkID string) error {
	routerIDs, err := routersOn(tx, networkID)
	for _, id := range routerIDs {
		if err := settleRouterLeases(tx, id); err != nil {
			return err
		}
	}
	return err
}

// settlePortLeases costs the same however many ports the router serves. port is nil if it was deleted.
func settlePortLeases(tx *Tx, id string, port *Port) error {
	var wanted []*snatLease
	if port.takesSNAT() {
		interfaces, err := ServicePorts(tx, port.NetworkID, model.OwnerRouterInterface)
		if err != nil {
			return err
		}
		for _, routerPort := range interfaces {
			if lends, err := lendsTo(tx, routerPort, port); err != nil {
				return err
			} else if lends {
				wanted = append(wanted, newLease(routerPort.DeviceID, id))
			}
		}
	}
	return settleLeases(tx, store.By("port_id", id), wanted)
}

func settleRouterLeases(tx *Tx, routerID string) error {
	if shared, err := isShared(tx, routerID); shared || err != nil {
		return err
	}
	lends, lendsErr := leasesBlocks(tx, routerID)
	attachments, err := attachmentsOf(tx, routerID)
	if err := errors.Join(lendsErr, err); err != nil {
		return err
	}
	var wanted []*snatLease
	for _, a := range attachments {
		if !lends || a.port.DeviceOwner != model.OwnerRouterInterface || !a.address.Is4() {
			continue
		}
		borrows, borrowersErr := borrowersAt(tx, routerID, FixedIP{SubnetID: a.subnet.ID, Address: a.address})
		ports, err := Ports.Find(tx, "subnet_id", a.subnet.ID)
		if err := errors.Join(borrowersErr, err); err != nil {
			return err
		}
		for _, port := range ports {
			if port.takesSNAT() && borrows(port.ProjectID) {
				wanted = append(wanted, newLease(routerID, port.ID))
			}
		}
	}
	return settleLeases(tx, store.By("router_id", routerID), wanted)
}

// settleLeases makes the leases that have a key be the wanted ones.
func settleLeases(tx *Tx, key store.Key, wanted []*snatLease) error {
	held, err := snatLeases.List(tx, store.Query{Key: key})
	if err != nil {
		return err
	}
	missing := map[string]bool{}
	for _, lease := range wanted {
		missing[lease.id()] = true
	}
	var changedRouters []string
	for _, lease := range held {
		if missing[lease.id()] {
			delete(missing, lease.id())
			continue
		}
		changedRouters = append(changedRouters, lease.RouterID)
		if err := errors.Join(tx.ReleaseAll(lease.id()), snatLeases.Delete(tx, lease.id()), logPortByID(tx, lease.PortID)); err != nil {
			return err
		}
	}
	for _, lease := range wanted {
		if !missing[lease.id()] {
			continue
		}
		// Behind a port that waits, a search through the router's blocks would find none.
		ahead, err := snatLeases.First(tx, keyWaitingOn, lease.RouterID)
		if ahead == nil {
			changedRouters = append(changedRouters, lease.RouterID)
		}
		if err := cmp.Or(err, snatLeases.Put(tx, lease)); err != nil {
			return err
		}
	}
	for _, routerID := range sortedSet(changedRouters) {
		if err := serveWaitingPorts(tx, routerID); err != nil {
			return err
		}
	}
	return nil
}

// grow adds up to so many blocks, and reports whether there were that many.
func (l *snatLease) grow(tx *Tx, more int) (enough bool, err error) {
	first, count := snatBlocks(ConfigOf(tx).SNATPorts)
	all := store.Range{First: store.Uint(uint64(first)), Last: store.Uint(uint64(first + count - 1))}
	had := len(l.Blocks)
	for range more {
		block, err := blocksOf(l.RouterID).ClaimNext(tx, l.id(), all)
		if errors.Is(err, store.ErrExhausted) {
			break
		} else if err != nil {
			return false, err
		}
		l.Blocks = append(l.Blocks, uint16(block.Uint()))
	}
	if len(l.Blocks) > had {
		err = errors.Join(snatLeases.Put(tx, l), logPortByID(tx, l.PortID))
	}
	return len(l.Blocks) == had+more, err
}

func serveWaitingPorts(tx *Tx, routerID string) error {
	for {
		lease, err := snatLeases.First(tx, keyWaitingOn, routerID)
		if lease == nil {
			return err
		}
		if served, err := lease.grow(tx, 1); !served || err != nil {
			return err
		}
	}
}

// takeBackExtraBlocks is for a port that has left its host, and its connections with it.
func takeBackExtraBlocks(tx *Tx, portID string) error {
	return snatLeases.Each(tx, "port_id", portID, func(lease *snatLease) error {
		if len(lease.Blocks) <= 1 {
			return nil
		}
		for _, block := range lease.Blocks[1:] {
			if err := blocksOf(lease.RouterID).Release(tx, store.Uint(uint64(block))); err != nil {
				return err
			}
		}
		lease.Blocks = lease.Blocks[:1]
		return errors.Join(snatLeases.Put(tx, lease), serveWaitingPorts(tx, lease.RouterID))
	})
}

// LendSNATBlocks lends a port of the host's more blocks, as far as the reserve allows. A destination may have opened the port already.
func LendSNATBlocks(tx *Tx, host string, request rpc.SNATRequest) error {
	port, err := Ports.Maybe(tx, request.PortID)
	if port == nil || port.Host != host && port.Move.Destination != host {
		return err
	}
	lease, err := snatLeases.Maybe(tx, newLease(request.RouterID, port.ID).id())
	if lease == nil {
		return err
	}
	lent, err := blocksOf(lease.RouterID).Count(tx)
	if err != nil {
		return err
	}
	_, total := snatBlocks(ConfigOf(tx).SNATPorts)
	spare := total - lent - max(1, total/snatReservePart)
	_, err = lease.grow(tx, min(request.Blocks-len(lease.Blocks), spare))
	return err
}
