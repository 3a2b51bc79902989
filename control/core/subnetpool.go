package core

import (
	"cmp"
	"math"
	"net/netip"
	"slices"

	"neutrino/control/engine"
	"neutrino/control/store"
)

// SubnetPool hands out CIDRs that do not overlap.
type SubnetPool struct {
	engine.Meta
	Prefixes      []netip.Prefix `json:"prefixes" api:"required,update,min=1"`
	IPVersion     int            `json:"ip_version"`
	DefaultLength int            `json:"default_prefixlen" api:"create,update,quoted,min=0"`
	MinLength     int            `json:"min_prefixlen" api:"create,update,quoted,min=0"`
	MaxLength     int            `json:"max_prefixlen" api:"create,update,quoted,min=0"`
	// ProjectQuota is how much each project may take, in IPv4 addresses or IPv6 /64s.
	ProjectQuota *int `json:"default_quota" api:"create,update,min=0"`
	Shared       bool `json:"shared" api:"create,admin"`
	IsDefault    bool `json:"is_default" api:"create,update,admin,key"`

	ScopeID string `json:"address_scope_id" api:"create,update,null,key"`
}

// SubnetPools are visible to every project when they are a default, and can be shared.
var SubnetPools = engine.Declare[SubnetPool](engine.Spec{Singular: "subnetpool", Title: "SubnetPool", RBACType: "subnetpool", Quota: true})

var subnetPoolRules = engine.Rules[SubnetPool]{
	Create: func(tx *Tx, p *SubnetPool, _ Input) error { return settleSubnetPool(tx, p) },
	Update: updateSubnetPool,
	Delete: func(tx *Tx, p *SubnetPool) error {
		subnet, err := Subnets.First(tx, "subnetpool_id", p.ID)
		if subnet != nil {
			return engine.BadRequestAs("SubnetPoolDeleteError", "Subnet pool %s has existing allocations: delete its subnets first.", p.ID)
		}
		return err
	},
	Sharing:     subnetPoolSharing,
	Shared:      func(_ *Tx, p *SubnetPool) (engine.Access, error) { return engine.GrantedIf(p.IsDefault), nil },
	SharedUnder: func(*Tx) ([]store.Key, error) { return []store.Key{store.By("is_default", "true")}, nil },
}

// subnets are in the order of their CIDRs. The caller must not change them.
func (p *SubnetPool) subnets(tx *Tx) ([]*Subnet, error) {
	return Subnets.PeekAll(tx, store.By("subnetpool_id", p.ID), byCIDR)
}

func byCIDR(a, b *Subnet) int { return a.CIDR.Compare(b.CIDR) }

func (p *SubnetPool) holds(prefix netip.Prefix) bool {
	return slices.ContainsFunc(p.Prefixes, func(outer netip.Prefix) bool { return covers(outer, prefix) })
}

func covers(outer, inner netip.Prefix) bool {
	return outer.Bits() <= inner.Bits() && outer.Overlaps(inner)
}

// mergePrefixes returns the fewest prefixes that hold the same addresses, in order.
func mergePrefixes(prefixes []netip.Prefix) (merged []netip.Prefix) {
	for i := range prefixes {
		prefixes[i] = prefixes[i].Masked()
	}
	for _, prefix := range slices.SortedFunc(slices.Values(prefixes), netip.Prefix.Compare) {
		for len(merged) > 0 {
			last := merged[len(merged)-1]
			parent, _ := prefix.Addr().Prefix(max(prefix.Bits()-1, 0))
			if covers(last, prefix) {
				parent = last
			} else if isSibling := last.Bits() == prefix.Bits() && covers(parent, last); !isSibling {
				break
			}
			prefix, merged = parent, merged[:len(merged)-1]
		}
		merged = append(merged, prefix)
	}
	return merged
}

func settleSubnetPool(tx *Tx, p *SubnetPool) error {
	if len(p.Prefixes) == 0 {
		return engine.BadRequest("A subnet pool needs at least one prefix.")
	}
	if p.Prefixes = mergePrefixes(p.Prefixes); len(p.Prefixes) > engine.MaxListLength {
		return engine.BadRequest("A subnet pool can have at most %d prefixes.", engine.MaxListLength)
	}
	first, last := p.Prefixes[0].Addr(), p.Prefixes[len(p.Prefixes)-1].Addr()
	if first.Is4() != last.Is4() {
		return engine.BadRequestAs("PrefixVersionMismatch", "Cannot mix IPv4 and IPv6 prefixes in a subnet pool.")
	}
	p.IPVersion = ipVersionOf(first)
	p.MinLength = cmp.Or(p.MinLength, map[int]int{4: 8, 6: 64}[p.IPVersion])
	p.MaxLength, p.DefaultLength = cmp.Or(p.MaxLength, first.BitLen()), cmp.Or(p.DefaultLength, p.MinLength)
	if !slices.IsSorted([]int{p.MinLength, p.DefaultLength, p.MaxLength, first.BitLen()}) {
		return engine.BadRequestAs("IllegalSubnetPoolPrefixBounds",
			"Illegal prefix bounds: min_prefixlen %d, default_prefixlen %d and max_prefixlen %d must rise, up to %d.",
			p.MinLength, p.DefaultLength, p.MaxLength, first.BitLen())
	}
	other, err := defaultSubnetPool(tx, p.IPVersion)
	if p.IsDefault && other != nil && other.ID != p.ID {
		return engine.Invalid("subnet pool %s is already the default for IPv%d.", other.ID, p.IPVersion)
	}
	return err
}

func updateSubnetPool(tx *Tx, old, p *SubnetPool, _ Input) error {
	if err := settleSubnetPool(tx, p); err != nil {
		return err
	}
	for _, prefix := range old.Prefixes {
		if !p.holds(prefix) {
			return engine.BadRequestAs("IllegalSubnetPoolPrefixUpdate", "A subnet pool can only grow: keep %s among its prefixes.", prefix)
		}
	}
	return nil
}

func editPrefixes(edit func(*Tx, *SubnetPool, netip.Prefix) error) func(*Tx, *SubnetPool) (any, error) {
	return func(tx *Tx, p *SubnetPool) (any, error) {
		var body struct {
			Prefixes []netip.Prefix `json:"prefixes" api:"required"`
		}
		if err := tx.Body.Decode(&body); err != nil {
			return nil, err
		}
		for _, prefix := range body.Prefixes {
			if ipVersionOf(prefix.Addr()) != p.IPVersion {
				return nil, engine.BadRequestAs("PrefixVersionMismatch", "Subnet pool %s takes only IPv%d prefixes, not %s.", p.ID, p.IPVersion, prefix)
			}
			if err := edit(tx, p, prefix.Masked()); err != nil {
				return nil, err
			}
		}
		if err := settleSubnetPool(tx, p); err != nil {
			return nil, err
		}
		return Object{"prefixes": p.Prefixes}, SubnetPools.Save(tx, p)
	}
}

func addPrefix(_ *Tx, p *SubnetPool, prefix netip.Prefix) error {
	p.Prefixes = append(p.Prefixes, prefix)
	return nil
}

func removePrefix(tx *Tx, p *SubnetPool, prefix netip.Prefix) error {
	subnets, err := p.subnets(tx)
	for _, subnet := range subnets {
		if subnet.CIDR.Overlaps(prefix) {
			return engine.Conflict("IllegalSubnetPoolPrefixUpdate", "A subnet uses %s of subnet pool %s: delete it first.", subnet.CIDR, p.ID)
		}
	}
	var kept []netip.Prefix
	for _, held := range p.Prefixes {
		kept = append(kept, without(held, prefix)...)
	}
	if p.Prefixes = kept; len(kept) > engine.MaxListLength {
		return engine.BadRequest("That would split subnet pool %s into more than the limit of %d prefixes.", p.ID, engine.MaxListLength)
	}
	return err
}

// without returns the parts of a prefix that lie outside a hole.
func without(prefix, hole netip.Prefix) []netip.Prefix {
	switch {
	case covers(hole, prefix):
		return nil
	case !prefix.Overlaps(hole):
		return []netip.Prefix{prefix}
	}
	lower := netip.PrefixFrom(prefix.Addr(), prefix.Bits()+1)
	upper := netip.PrefixFrom(lastAddress(lower).Next(), lower.Bits())
	return append(without(lower, hole), without(upper, hole)...)
}

// defaultSubnetPool returns nil if there is none.
func defaultSubnetPool(tx *Tx, ipVersion int) (*SubnetPool, error) {
	pools, err := SubnetPools.Find(tx, "is_default", "true")
	for _, pool := range pools {
		if pool.IPVersion == ipVersion {
			return pool, nil
		}
	}
	return nil, err
}

// subnetPoolFor returns the pool that a new subnet asks for, or nil.
func subnetPoolFor(tx *Tx, s *Subnet) (*SubnetPool, error) {
	switch {
	case s.UseDefaultPool && s.SubnetPoolID != "":
		return nil, engine.BadRequest("subnetpool_id and use_default_subnetpool cannot both be specified.")
	case s.CIDR.IsValid() && s.PrefixLength != 0:
		return nil, engine.BadRequest("cidr and prefixlen cannot both be specified.")
	case s.SubnetPoolID != "":
		return SubnetPools.Lookup(tx, s.SubnetPoolID)
	case !s.UseDefaultPool:
		return nil, nil
	}
	pool, err := defaultSubnetPool(tx, s.IPVersion)
	if pool == nil && err == nil {
		return nil, engine.BadRequest("There is no default subnet pool for IPv%d: name a pool, or give a cidr.", s.IPVersion)
	}
	return pool, err
}

// drawFromSubnetPool gives a subnet that names a pool its CIDR, or checks the one it asks for.
func drawFromSubnetPool(tx *Tx, n *Network, s *Subnet) error {
	pool, err := subnetPoolFor(tx, s)
	if pool == nil || err != nil {
		return err
	}
	s.SubnetPoolID = pool.ID
	length := cmp.Or(s.PrefixLength, pool.DefaultLength)
	if s.CIDR.IsValid() {
		length = s.CIDR.Bits()
	}
	if pool.IPVersion != s.IPVersion || length < pool.MinLength || length > pool.MaxLength {
		return engine.BadRequest("Subnet pool %s gives IPv%d prefixes from /%d to /%d.", pool.ID, pool.IPVersion, pool.MinLength, pool.MaxLength)
	}
	taken, err := pool.subnets(tx)
	if err != nil {
		return err
	}
	within := pool.Prefixes
	if s.CIDR.IsValid() {
		within = nil
		if pool.holds(s.CIDR) {
			within = []netip.Prefix{s.CIDR}
		}
	}
	if s.CIDR, err = firstUnheldPrefix(tx, pool, n, within, taken, length); err != nil {
		return err
	} else if !s.CIDR.IsValid() {
		return engine.Conflict("SubnetAllocationError", "Subnet pool %s does not have such a /%d free: ask for another, or add a prefix to it.", pool.ID, length)
	}
	return pool.checkProjectQuota(append(taken, s), s.ProjectID)
}

// firstFreePrefix takes subnets in order, and returns the zero prefix if there is none.
func firstFreePrefix(within []netip.Prefix, taken []*Subnet, length int) netip.Prefix {
	for _, outer := range within {
		candidate := netip.PrefixFrom(outer.Addr(), length)
		for len(taken) > 0 && lastAddress(taken[0].CIDR).Less(outer.Addr()) {
			taken = taken[1:]
		}
		for _, subnet := range taken {
			if !subnet.CIDR.Overlaps(outer) {
				break
			}
			if !subnet.CIDR.Overlaps(candidate) {
				continue
			}
			if subnet.CIDR.Bits() < length {
				candidate = subnet.CIDR
			}
			candidate = netip.PrefixFrom(lastAddress(candidate).Next(), length)
		}
		if covers(outer, candidate) {
			return candidate
		}
	}
	return netip.Prefix{}
}

func (p *SubnetPool) checkProjectQuota(subnets []*Subnet, projectID string) error {
	if p.ProjectQuota == nil || *p.ProjectQuota == 0 {
		return nil
	}
	unit, used := map[int]int{4: 32, 6: 64}[p.IPVersion], 0.0
	for _, subnet := range subnets {
		if subnet.ProjectID == projectID {
			used += math.Ldexp(1, unit-subnet.CIDR.Bits())
		}
	}
	if used > float64(*p.ProjectQuota) {
		return engine.Conflict("SubnetPoolQuotaExceeded", "A project may take %d /%d prefixes from subnet pool %s: ask for less.", *p.ProjectQuota, unit, p.ID)
	}
	return nil
}
