package fetch

import (
	"reflect"
	"slices"

	"neutrino/control/model"
	"neutrino/control/rpc"
)

// cache is the host's copy of the server's objects, and the reasons for holding each.
//
// It holds what can be reached from its roots by way of each resource's Needs. Only a port that is bound
// here needs anything, and those needs are counted in roots. So the walk never visits a port, and a
// port's change costs the same however many there are.
type cache struct {
	self string
	// changed are the objects that the next Update will hold.
	objects, changed map[rpc.Ref]any

	plugged   []string
	scheduled map[rpc.Kind][]string
	// roots counts the local ports that need each object.
	roots map[interest]int
	// listed files each held port under every list that would return it.
	listed sets[interest, string]
	wanted set[interest]
	// walkDue means that wanted may be out of date.
	walkDue bool
}

func newCache(self string) cache {
	return cache{
		self: self, objects: map[rpc.Ref]any{}, changed: map[rpc.Ref]any{}, scheduled: map[rpc.Kind][]string{},
		roots: map[interest]int{}, listed: sets[interest, string]{}, walkDue: true,
	}
}

// put stores the object, or removes it if it is nil, and reports whether that changed anything.
func (c *cache) put(ref rpc.Ref, object any) bool {
	old := c.objects[ref]
	if port, isPort := object.(*model.Port); isPort && !c.wanted.has(ref) && !slices.ContainsFunc(c.listsOf(port), c.wanted.has) {
		object = nil
	}
	if reflect.DeepEqual(old, object) {
		return false
	}
	if c.objects[ref], c.changed[ref] = object, object; object == nil {
		delete(c.objects, ref)
	}
	if ref.Kind == rpc.KindPort {
		c.replacePort(old, object)
	}
	return true
}

// listsOf returns the lists that would return the port.
func (c *cache) listsOf(port *model.Port) []interest {
	lists := []interest{{Kind: rpc.KindNetworkPorts, ID: port.NetworkID}}
	if port.Host == c.self {
		lists = append(lists, boundPorts)
	}
	for _, group := range port.SecurityGroupIDs {
		lists = append(lists, interest{Kind: rpc.KindGroupMembers, ID: group})
	}
	return lists
}

func (c *cache) replacePort(old, updated any) {
	// Counting the new one first keeps a root that both have from touching zero.
	c.countRoots(updated, +1)
	c.countRoots(old, -1)
	if port, held := old.(*model.Port); held {
		for _, list := range c.listsOf(port) {
			c.listed.remove(list, port.ID)
		}
	}
	if port, held := updated.(*model.Port); held {
		for _, list := range c.listsOf(port) {
			c.listed.add(list, port.ID)
		}
	}
}

func (c *cache) countRoots(object any, by int) {
	if port, held := object.(*model.Port); !held || port.Host != c.self {
		return
	}
	resources[rpc.KindPort].Needs(object, func(kind rpc.Kind, ids ...string) {
		for _, id := range ids {
			root := interest{Kind: kind, ID: id}
			before := c.roots[root]
			if c.roots[root] += by; c.roots[root] == 0 {
				delete(c.roots, root)
			}
			c.walkDue = c.walkDue || before == 0 || before+by == 0
		}
	})
}

// walk works out what is reachable, and lets go of what no longer is.
func (c *cache) walk() (added, dropped []interest) {
	before := c.wanted
	c.wanted = c.reachable()
	for wanted := range c.wanted {
		if !before.has(wanted) {
			added = append(added, wanted)
		}
	}
	for unwanted := range before {
		if !c.wanted.has(unwanted) {
			dropped = append(dropped, unwanted)
			c.drop(unwanted)
		}
	}
	return added, dropped
}

func (c *cache) reachable() set[interest] {
	found := set[interest]{registration: {}, allHosts: {}, boundPorts: {}}
	var need rpc.Need
	need = func(kind rpc.Kind, ids ...string) {
		for _, id := range ids {
			if next := (interest{Kind: kind, ID: id}); id != "" && !found.has(next) {
				found.add(next)
				if object := c.objects[next]; object != nil && kind != rpc.KindPort {
					resources[kind].Needs(object, need)
				}
			}
		}
	}
	need(rpc.KindPort, c.plugged...)
	for _, resource := range rpc.Resources {
		if resource.Scheduled != nil {
			found.add(scheduled(resource.Kind))
			need(resource.Kind, c.scheduled[resource.Kind]...)
		}
	}
	for root := range c.roots {
		need(root.Kind, root.ID)
	}
	// A remote group is held for its number. Its own rules are not enforced here, and so need nothing.
	for list := range found {
		if list.Kind == rpc.KindGroupMembers {
			found.add(interest{Kind: rpc.KindGroup, ID: list.ID})
		}
	}
	return found
}

// drop keeps the ports that are held for another reason too.
func (c *cache) drop(unwanted interest) {
	if unwanted.Kind == rpc.KindPort {
		c.put(unwanted, c.objects[unwanted])
	} else {
		c.put(unwanted, nil)
	}
	for id := range c.listed[unwanted] {
		c.drop(interest{Kind: rpc.KindPort, ID: id})
	}
}
