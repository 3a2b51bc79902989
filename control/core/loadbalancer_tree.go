package core

import (
	"cmp"
	"errors"
	"slices"

	"neutrino/control/engine"
)

// statusNodes renders the objects that have a key, with only what the status tree shows.
func statusNodes[T any](tx *Tx, r *engine.Resource[T], key, value string, extra ...string) ([]Object, error) {
	objects, err := r.Find(tx, key, value)
	if err != nil {
		return nil, err
	}
	nodes, err := r.RenderAll(tx, objects)
	for i, whole := range nodes {
		nodes[i] = statusNode(whole, extra...)
	}
	return nodes, err
}

func statusNode(whole Object, extra ...string) Object {
	node := Object{}
	for _, name := range append(extra, "id", "name", "provisioning_status", "operating_status") {
		if value, isShown := whole[name]; isShown {
			node[name] = value
		}
	}
	return node
}

func poolNodes(tx *Tx, balancerID string) ([]Object, error) {
	pools, err := statusNodes(tx, Pools, keyBalancer, balancerID, "listeners")
	for _, pool := range pools {
		id := pool["id"].(string)
		monitors, monitorsErr := statusNodes(tx, HealthMonitors, keyPool, id, "type")
		members, err := statusNodes(tx, Members, keyPool, id, "address", "protocol_port")
		if err = errors.Join(monitorsErr, err); err != nil {
			return nil, err
		}
		if pool["members"] = members; len(monitors) > 0 {
			// Octavia sends the first spelling, and documents the second.
			pool["health_monitor"], pool["healthmonitor"] = monitors[0], monitors[0]
		}
	}
	return pools, err
}

func policyNodes(tx *Tx, listenerID string) ([]Object, error) {
	policies, err := statusNodes(tx, L7Policies, keyListener, listenerID, "action", "position")
	slices.SortFunc(policies, func(a, b Object) int { return cmp.Compare(a["position"].(int64), b["position"].(int64)) })
	for i := 0; err == nil && i < len(policies); i++ {
		policies[i]["rules"], err = statusNodes(tx, L7Rules, keyPolicy, policies[i]["id"].(string), "type")
	}
	return policies, err
}

func showStatusTree(tx *Tx, b *LoadBalancer) (any, error) {
	whole, wholeErr := LoadBalancers.Render(tx, b)
	pools, poolsErr := poolNodes(tx, b.ID)
	listeners, err := statusNodes(tx, Listeners, keyBalancer, b.ID)
	if err = errors.Join(wholeErr, poolsErr, err); err != nil {
		return nil, err
	}
	var unused []Object
	poolsOf := map[any][]Object{}
	for _, pool := range pools {
		users := pool["listeners"].([]any)
		if delete(pool, "listeners"); len(users) == 0 {
			unused = append(unused, pool)
		}
		for _, user := range users {
			id := user.(Object)["id"]
			poolsOf[id] = append(poolsOf[id], pool)
		}
	}
	for _, listener := range listeners {
		listener["pools"] = append([]Object{}, poolsOf[listener["id"]]...)
		if listener["l7policies"], err = policyNodes(tx, listener["id"].(string)); err != nil {
			return nil, err
		}
	}
	root := statusNode(whole)
	// Octavia's tree has no pools at the top, and so leaves out the members of these.
	if root["listeners"] = listeners; len(unused) > 0 {
		root["pools"] = unused
	}
	return Object{"statuses": Object{"loadbalancer": root}}, nil
}
