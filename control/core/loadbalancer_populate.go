package core

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strconv"

	"neutrino/control/engine"
)

// Octavia lets one request create an object with all that is below it.

func withAttribute(given Object, name, value string) Input {
	extended := Input{}
	maps.Copy(extended, given)
	extended[name] = value
	return extended
}

// poolNamedBy returns the pool that an object with nothing but a name stands for: one of the
// request's pools, or one that an earlier listener or policy described. Any other object gives no id.
func poolNamedBy(tx *Tx, balancerID string, given Object) (id string, err error) {
	name, isNamed := given["name"].(string)
	if !isNamed || len(given) != 1 {
		return "", nil
	}
	pools, err := Pools.Find(tx, keyBalancer, balancerID)
	if err != nil {
		return "", err
	}
	if pools = slices.DeleteFunc(pools, func(p *Pool) bool { return p.Name != name }); len(pools) != 1 {
		return "", engine.BadRequest("The request describes %d pools named %s: a default_pool or a redirect_pool must name exactly one.", len(pools), engine.Quote(name))
	}
	return pools[0].ID, nil
}

func populateBalancer(tx *Tx, b *LoadBalancer, _ Input) error {
	for _, given := range b.Pools {
		if _, err := Pools.CreateFrom(tx, "", withAttribute(given, keyBalancer, b.ID)); err != nil {
			return err
		}
	}
	for _, listed := range b.Listeners {
		given := withAttribute(listed, keyBalancer, b.ID)
		wanted, _ := given["default_pool"].(map[string]any)
		if id, err := poolNamedBy(tx, b.ID, wanted); err != nil {
			return err
		} else if id != "" {
			delete(given, "default_pool")
			given["default_pool_id"] = id
		}
		if _, err := Listeners.CreateFrom(tx, "", given); err != nil {
			return err
		}
	}
	return nil
}

func populateListener(tx *Tx, l *Listener, _ Input) error {
	if l.DefaultPool != nil {
		if _, err := Pools.CreateFrom(tx, "", withAttribute(l.DefaultPool, keyListener, l.ID)); err != nil {
			return err
		}
	}
	// In order of position, or one that names a later place than there are policies yet would lose it.
	position := func(given Object) int {
		n, _ := strconv.Atoi(engine.ScalarText(given["position"]))
		return cmp.Or(n, math.MaxInt)
	}
	slices.SortStableFunc(l.L7Policies, func(a, b Object) int { return cmp.Compare(position(a), position(b)) })
	for _, given := range l.L7Policies {
		if _, err := L7Policies.CreateFrom(tx, "", withAttribute(given, keyListener, l.ID)); err != nil {
			return err
		}
	}
	return nil
}

// populatePool runs before the policy is stored, which it cannot be without its pool.
func (p *L7Policy) populatePool(tx *Tx) (err error) {
	if p.Pool == nil {
		return nil
	} else if p.PoolID != "" || p.Action != "REDIRECT_TO_POOL" {
		return engine.BadRequest("A redirect_pool needs the action REDIRECT_TO_POOL, and no redirect_pool_id.")
	}
	if p.PoolID, err = poolNamedBy(tx, p.BalancerID, p.Pool); err != nil || p.PoolID != "" {
		return err
	}
	pool, err := Pools.CreateFrom(tx, "", withAttribute(p.Pool, keyBalancer, p.BalancerID))
	if err == nil {
		p.PoolID = pool.ID
	}
	return err
}

func populateL7Policy(tx *Tx, p *L7Policy, _ Input) error {
	for _, given := range p.Rules {
		if _, err := L7Rules.CreateFrom(tx, p.ID, given); err != nil {
			return err
		}
	}
	return nil
}

func populatePool(tx *Tx, p *Pool, _ Input) error {
	if p.ListenerID != "" {
		if _, err := Listeners.UpdateFrom(tx, p.ListenerID, Input{"default_pool_id": p.ID}); err != nil {
			return err
		}
	}
	for _, given := range p.Members {
		if _, err := Members.CreateFrom(tx, p.ID, given); err != nil {
			return err
		}
	}
	if p.Monitor == nil {
		return nil
	}
	_, err := HealthMonitors.CreateFrom(tx, "", withAttribute(p.Monitor, keyPool, p.ID))
	return err
}
