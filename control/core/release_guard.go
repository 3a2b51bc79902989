package core

import (
	"cmp"
	"errors"
	"math"
	"net/netip"
	"slices"
	"strings"

	"neutrino/control/engine"
	"neutrino/control/store"
)

// addressGuard decides which released addresses of a network one project may take.
type addressGuard struct {
	tx        *Tx
	network   *Network
	projectID string
	// hosts are read on first use.
	hosts confirmers
}

func guardFor(tx *Tx, p *Port) (*addressGuard, error) {
	network, networkErr := Networks.Get(tx, p.NetworkID)
	projectID, err := p.projectServed(tx)
	return &addressGuard{tx: tx, network: network, projectID: projectID}, cmp.Or(networkErr, err)
}

// errHeld is among the causes of a refusal that names hosts.
var errHeld = errors.New("released addresses are held")

type heldError struct{ error }

func (e heldError) Unwrap() []error { return []error{e.error, errHeld} }

func stillDelivered(errorType, cause string, hosts []string) error {
	const mostNamed = 5
	names := strings.Join(hosts[:min(len(hosts), mostNamed)], ", ")
	if len(hosts) > mostNamed {
		names += " and others"
	}
	return heldError{engine.Conflict(errorType, "%s, and host %s has not yet confirmed the release. "+
		"Try again in a moment. If the host is out of reach, an admin must bring it back, or power it off and delete its agents.", cause, names)}
}

// unconfirmed drops the releases that no host is awaited for.
func (g *addressGuard) unconfirmed(key store.Key) (found []*release, err error) {
	if found, err = releases.List(g.tx, store.Query{Key: key}); len(found) > 0 && g.hosts == nil {
		g.hosts, err = readConfirmers(g.tx)
	}
	return slices.DeleteFunc(found, func(r *release) bool {
		confirmed := len(g.hosts.awaited(r)) == 0
		if confirmed && err == nil && g.tx.Sequence() != 0 {
			err = forgetReleases(g.tx, r.ID)
		}
		return confirmed
	}), err
}

// awaited returns the hosts that keep an address from the project.
func (g *addressGuard) awaited(address netip.Addr) ([]string, error) {
	key := byAddress(g.network.segment(), address)
	if first, err := releases.First(g.tx, key.Name, key.Value); first == nil || first.ProjectID == g.projectID {
		return nil, err
	}
	found, err := g.unconfirmed(key)
	return g.hosts.awaited(found...), err
}

// held returns those of the unconfirmed releases whose addresses nothing has now.
func (g *addressGuard) held(key store.Key) (found []*release, err error) {
	if found, err = g.unconfirmed(key); err == nil {
		err = noteUse(g.tx, found)
	}
	return slices.DeleteFunc(found, func(r *release) bool { return r.InUse }), err
}

func addressesIn(found []*release) map[netip.Addr]bool {
	addresses := map[netip.Addr]bool{}
	for _, r := range found {
		addresses[r.Address] = true
	}
	return addresses
}

func (s *Subnet) inPools(address netip.Addr) bool {
	return slices.ContainsFunc(s.AllocationPools, func(pool AllocationPool) bool { return pool.contains(address) })
}

// claimUnheld is the subnet's ClaimNext, but passes over the addresses that are held for other projects.
func claimUnheld(tx *Tx, p *Port, s *Subnet, ranges []store.Range) (value store.Value, err error) {
	guard, err := guardFor(tx, p)
	if err != nil {
		return value, err
	}
	pool := addressesOf(s.ID)
	if own, err := guard.ownInsteadOfFresh(s); err != nil {
		return value, err
	} else if own.IsValid() {
		// It is taken already if the network has been made again since its release.
		if err := pool.Claim(tx, store.Address(own), p.ID); !errors.Is(err, store.ErrClaimed) {
			return store.Address(own), err
		}
	}
	var passed []store.Value
	var awaited []string
	for {
		var hosts []string
		if value, err = pool.ClaimNext(tx, p.ID, ranges...); err == nil {
			hosts, err = guard.awaited(value.Address())
		}
		if err != nil || len(hosts) == 0 {
			break
		}
		passed, awaited = append(passed, value), sortedSet(append(awaited, hosts...))
	}
	for _, held := range passed {
		if err := pool.Release(tx, held); err != nil {
			return value, err
		}
	}
	if errors.Is(err, store.ErrExhausted) && len(awaited) > 0 {
		err = stillDelivered("IpAddressGenerationFailure", "No more IP addresses available on network "+s.NetworkID+": the rest were released by other projects", awaited)
	}
	return value, err
}

// ownInsteadOfFresh keeps a project from hoarding. Once its held addresses fill what is left of its quota, or are as many
// as the subnet has free besides, it gets one of those back. Until then a fresh one serves it better, as no host misdelivers that.
func (g *addressGuard) ownInsteadOfFresh(s *Subnet) (none netip.Addr, err error) {
	key := byProject(g.network.segment(), g.projectID)
	if first, err := releases.First(g.tx, key.Name, key.Value); first == nil {
		return none, err
	}
	count, countErr := releases.Count(g.tx, key)
	spare, spareErr := g.spare()
	unclaimed, err := s.unclaimed(g.tx)
	most := min(spare, unclaimed/2)
	if err = errors.Join(countErr, spareErr, err); err != nil || count < most {
		return none, err
	}
	found, err := g.held(key)
	found = slices.DeleteFunc(found, func(r *release) bool { return r.Address.Is4() != s.CIDR.Addr().Is4() })
	if count = len(addressesIn(found)); err != nil || count < most {
		return none, err
	}
	for _, r := range found {
		if s.inPools(r.Address) {
			return r.Address, nil
		}
	}
	if count < spare || spare == 0 { // with none to spare the quota itself refuses, unless this takes the place of another address
		return none, nil
	}
	return none, stillDelivered("OverQuota", "Quota exceeded: the addresses that the project has released on other subnets still count", g.hosts.awaited(found...))
}

// spare returns how many more of the network's addresses the project's quota allows.
func (g *addressGuard) spare() (int, error) {
	if g.projectID == "" {
		return 0, nil // probes have no project, and no quota
	}
	spareOf := Ports.Spare
	if g.network.isPublic() {
		spareOf = FloatingIPs.Spare
	}
	spare, err := spareOf(g.tx, g.projectID)
	if spare == engine.Unlimited {
		spare = math.MaxInt32
	}
	return spare, err
}

// unclaimed counts the free and the held addresses of the subnet's pools.
func (s *Subnet) unclaimed(tx *Tx) (int, error) {
	size := s.poolSize()
	if size.BitLen() > 31 {
		return math.MaxInt32, nil
	}
	used, err := addressesOf(s.ID).Count(tx)
	return int(size.Int64()) - used, err
}

// countHeld returns how many addresses of each of a network's subnets are held, by the subnet's id.
func countHeld(tx *Tx, n *Network, subnets []*Subnet) (map[string]int, error) {
	found, err := (&addressGuard{tx: tx}).held(store.By("segment", n.segment()))
	counts := map[string]int{}
	for address := range addressesIn(found) {
		if i := slices.IndexFunc(subnets, func(s *Subnet) bool { return s.CIDR.Contains(address) }); i >= 0 {
			counts[subnets[i].ID]++
		}
	}
	return counts, err
}
