package core

import (
	"maps"
	"slices"

	"neutrino/control/engine"
)

// Octavia lets one request create an object with all that is below it.

func withAttribute(given Object, name, value string) Input {
	extended := Input{}
	maps.Copy(extended, given)
	extended[name] = value
	return extended
}

// populateBalancer lets a listener's default_pool name one of the request's pools, or
// a pool that an earlier listener described.
func populateBalancer(tx *Tx, b *LoadBalancer, _ Input) error {
	for _, given := range b.Pools {
		if _, err := Pools.CreateFrom(tx, "", withAttribute(given, keyBalancer, b.ID)); err != nil {
			return err
		}
	}
	for _, listed := range b.Listeners {
		given := withAttribute(listed, keyBalancer, b.ID)
		if wanted, ok := given["default_pool"].(map[string]any); ok && len(wanted) == 1 && wanted["name"] != nil {
			pools, err := Pools.Find(tx, keyBalancer, b.ID)
			if err != nil {
				return err
			}
			pools = slices.DeleteFunc(pools, func(p *Pool) bool { return p.Name != wanted["name"] })
			if len(pools) != 1 {
				return engine.BadRequest("The request describes %d pools named %s: a default_pool must name exactly one.", len(pools), engine.Quote(wanted["name"]))
			}
			delete(given, "default_pool")
			given["default_pool_id"] = pools[0].ID
		}
		if _, err := Listeners.CreateFrom(tx, "", given); err != nil {
			return err
		}
	}
	return nil
}

func populateListener(tx *Tx, l *Listener, _ Input) error {
	if l.DefaultPool == nil {
		return nil
	}
	_, err := Pools.CreateFrom(tx, "", withAttribute(l.DefaultPool, "listener_id", l.ID))
	return err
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
