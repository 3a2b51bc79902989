package fetch

import (
	"reflect"
	"slices"
	"time"

	"neutrino/control/model"
	"neutrino/control/rpc"
)

// cache is the host's copy of the server's objects, and the reasons for holding each.
//
// It holds what can be reached from its roots by way of each resource's Needs. Only a port that involves
// this host needs more than its floating IPs' policies, and those needs are counted in roots. So the walk never
// visits a port, and a port's change costs the same however many there are.
type cache struct {
	self    string
	objects map[rpc.Ref]any
	// changed are the objects that have yet to be delivered.
	changed map[rpc.Ref]change

	plugged   []string
	scheduled map[rpc.Kind][]string
	// roots counts the ports that need each object.
	roots map[interest]root
	// listed files each held port under every list that would return it.
	listed sets[interest, string]
	// wanted has, for each interest, the project of an object that needs it.
	wanted map[interest]string
	// walkDue means that wanted may be out of date.
	walkDue bool
}

type root struct {
	ports   int
	project string
}

type change struct {
	// deadline is when it is delivered, whatever it lacks.
	deadline time.Time
	// unneeded means that the host has let go of the object, which may still exist.
	unneeded bool
}

func newCache(self string) cache {
	return cache{
		self: self, objects: map[rpc.Ref]any{}, changed: map[rpc.Ref]change{}, scheduled: map[rpc.Kind][]string{},
		roots: map[interest]root{}, listed: sets[interest, string]{}, walkDue: true,
	}
}

// put stores the object, or removes it if it is nil, and reports whether that changed anything.
func (c *cache) put(ref rpc.Ref, object any) bool {
	old := c.objects[ref]
	if port, isPort := object.(*model.Port); isPort && !c.wants(ref) && !slices.ContainsFunc(c.listsOf(port), c.wants) {
		object = nil
	}
	if reflect.DeepEqual(old, object) {
		return false
	}
	c.noteChange(ref, old, object)
	if c.objects[ref] = object; object == nil {
		delete(c.objects, ref)
	}
	if ref.Kind == rpc.KindPort {
		c.replacePort(old, object)
	}
	return true
}

func (c *cache) noteChange(ref rpc.Ref, old, updated any) {
	deadline := time.Now().Add(changePatience)
	if old == nil || !c.isLocal(old) && c.isLocal(updated) {
		deadline = time.Now().Add(newPatience)
	}
	if earlier, waiting := c.changed[ref]; waiting && earlier.deadline.Before(deadline) {
		deadline = earlier.deadline
	}
	c.changed[ref] = change{deadline: deadline}
}

// takeChanged returns the changed objects but those that are held back, with nil for one that is gone.
func (c *cache) takeChanged(held set[rpc.Ref]) map[rpc.Ref]any {
	taken, kept := map[rpc.Ref]any{}, map[rpc.Ref]change{}
	for ref, change := range c.changed {
		if held.has(ref) {
			kept[ref] = change
		} else {
			taken[ref] = c.objects[ref]
		}
	}
	c.changed = kept
	return taken
}

func (c *cache) wants(i interest) bool {
	_, wanted := c.wanted[i]
	return wanted
}

func (c *cache) isLocal(object any) bool {
	port, isPort := object.(*model.Port)
	return isPort && port.Involves(c.self)
}

// projectOf guesses from what needs an object until that has been fetched.
func (c *cache) projectOf(i interest) string {
	if object := c.objects[i]; object != nil {
		return projectIn(object)
	}
	return c.wanted[i]
}

func projectIn(object any) string {
	if field := reflect.ValueOf(object).Elem().FieldByName("ProjectID"); field.IsValid() {
		return field.String()
	}
	return ""
}

// listsOf returns the lists that would return the port.
func (c *cache) listsOf(port *model.Port) []interest {
	lists := []interest{{Kind: rpc.KindNetworkPorts, ID: port.NetworkID}}
	if port.Involves(c.self) {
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
	port, held := object.(*model.Port)
	if !held {
		return
	}
	count := func(kind rpc.Kind, ids ...string) {
		for _, id := range ids {
			needed := interest{Kind: kind, ID: id}
			before := c.roots[needed].ports
			if c.roots[needed] = (root{before + by, port.ProjectID}); before+by == 0 {
				delete(c.roots, needed)
			}
			c.walkDue = c.walkDue || before == 0 || before+by == 0
		}
	}
	if c.isLocal(port) {
		resources[rpc.KindPort].Needs(port, count)
		return
	}
	// A member or an address pair can bring a floating IP's traffic to any host.
	for _, floating := range port.FloatingIPs {
		if floating.QoSPolicyID != "" {
			count(rpc.KindQoSPolicy, floating.QoSPolicyID)
		}
	}
}

// walk works out what is reachable, and lets go of what no longer is.
func (c *cache) walk() (added, dropped []interest) {
	before := c.wanted
	c.wanted = c.reachable()
	for wanted := range c.wanted {
		if _, known := before[wanted]; !known {
			added = append(added, wanted)
		}
	}
	for unwanted := range before {
		if !c.wants(unwanted) {
			dropped = append(dropped, unwanted)
			c.drop(unwanted)
		}
	}
	return added, dropped
}

func (c *cache) reachable() map[interest]string {
	found := map[interest]string{registration: "", allHosts: "", boundPorts: ""}
	var need func(project string, kind rpc.Kind, ids ...string)
	need = func(project string, kind rpc.Kind, ids ...string) {
		for _, id := range ids {
			next := interest{Kind: kind, ID: id}
			if _, known := found[next]; known || id == "" {
				continue
			}
			found[next] = project
			if object := c.objects[next]; object != nil && kind != rpc.KindPort {
				owner := projectIn(object)
				resources[kind].Needs(object, func(kind rpc.Kind, ids ...string) { need(owner, kind, ids...) })
			}
		}
	}
	need("", rpc.KindPort, c.plugged...)
	for needed, root := range c.roots {
		need(root.project, needed.Kind, needed.ID)
	}
	for _, resource := range rpc.Resources {
		if resource.Scheduled != nil {
			found[scheduled(resource.Kind)] = ""
			need("", resource.Kind, c.scheduled[resource.Kind]...)
		}
	}
	// A remote group is held for its number. Its own rules are not enforced here, and so need nothing.
	for list, project := range found {
		if list.Kind == rpc.KindGroupMembers {
			found[interest{Kind: rpc.KindGroup, ID: list.ID}] = project
		}
	}
	return found
}

// drop keeps the ports that are held for another reason too.
func (c *cache) drop(unwanted interest) {
	var kept any
	if unwanted.Kind == rpc.KindPort {
		kept = c.objects[unwanted]
	}
	if c.put(unwanted, kept) {
		c.changed[unwanted] = change{c.changed[unwanted].deadline, true}
	}
	for id := range c.listed[unwanted] {
		c.drop(interest{Kind: rpc.KindPort, ID: id})
	}
}
