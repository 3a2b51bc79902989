//go:build root

package packet

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"

	"neutrino/agent/apply"
	"neutrino/agent/state"
	"neutrino/agent/tables"
	"neutrino/control/core"
	"neutrino/control/engine"
	"neutrino/control/model"
	"neutrino/loader"
	"neutrino/test/sim"
)

// neighbourhood is two tenants of a real server. The simulator's agents report the statuses, and
// the server's objects are also planned onto a cloud, whose programs carry the packets.
type neighbourhood struct {
	*sim.Sim
	dice
	c       *cloud
	tenants [2]*tenant
	// landlord is a third plain member, which shares a network and the group open with both.
	landlord *tenant
	// shared has networks and subnets: the admin's behind a router, the landlord's with none, and the public one.
	shared               map[string][]string
	public, publicSubnet string
	history              []string
	// seen counts the requests that were accepted, and the kinds of packet that were judged.
	seen map[string]int

	// entries are by the id of the object that wants them, and then by host, map and key.
	entries map[string]map[string]string
	// slots have the port that uses each of a host's devices.
	slots map[*host][]string
	// probes are by host and subnet. They stand in for the agents' probe ports, which come and go in their own time.
	probes     map[[2]string]*model.Port
	sourcePort uint16
}

func newNeighbourhood(t *testing.T, seed uint64, seen map[string]int) *neighbourhood {
	w := &neighbourhood{
		Sim: sim.New(t), dice: dice{rand.New(rand.NewPCG(seed, 0))}, c: newCloud(t, wiring{xdp: seed%2 == 0}), seen: seen,
		shared: map[string][]string{}, slots: map[*host][]string{}, probes: map[[2]string]*model.Port{},
	}
	for _, h := range w.c.hosts {
		w.AddHost(h.external != nil).Start()
	}
	physical := sim.Fields{"shared": true, "router:external": true, "provider:network_type": "flat", "provider:physical_network": sim.PhysicalNetwork}
	w.landlord = w.addTenant("landlord")
	w.landlord.open = w.landlord.Create("security-groups", sim.Fields{"name": "open"})
	w.landlord.Create("security-group-rules", sim.Fields{"security_group_id": w.landlord.open, "direction": "ingress"})
	for i, fields := range []sim.Fields{{"shared": true}, {}, physical} {
		owner := []*sim.Sim{w.Sim, w.landlord.Sim, w.Sim}[i]
		w.public = owner.Create("networks", fields)
		w.publicSubnet = owner.Create("subnets", sim.Fields{"network_id": w.public, "ip_version": 4, "cidr": []string{"10.50.0.0/24", "10.51.0.0/24", "203.0.113.0/24"}[i]})
		w.shared["networks"], w.shared["subnets"] = append(w.shared["networks"], w.public), append(w.shared["subnets"], w.publicSubnet)
	}
	admin := &tenant{Sim: w.Sim, w: w}
	must(t, admin.onRouter(w.Create("routers", admin.gateway(true)), "add", sim.Fields{"subnet_id": w.shared["subnets"][0]}))
	for i, name := range []string{"one", "two"} {
		a := w.addTenant(name)
		must(t, errors.Join(w.landlord.share("network", w.shared["networks"][1], "shared", a), w.landlord.share("security_group", w.landlord.open, "shared", a)))
		a.moveIn()
		w.tenants[i] = a
	}
	w.tenants[0].other, w.tenants[1].other = w.tenants[1], w.tenants[0]
	w.c.onPlan = w.notePlan
	return w
}

func (w *neighbourhood) addTenant(name string) *tenant {
	a := &tenant{w: w, name: name, made: map[string][]string{}, offered: map[string]bool{}}
	a.Sim, a.project = w.AddProject(name)
	return a
}

// viewsOf lists a collection, and returns the step that reads its views.
func viewsOf[View any](w *neighbourhood, collection string, view func(*core.Tx, []string) ([]View, error), into *[]*View) func(*core.Tx) error {
	var ids []string
	for _, object := range w.List(collection) {
		ids = append(ids, object["id"].(string))
	}
	return func(tx *core.Tx) error {
		views, err := view(tx, ids)
		*into = nil
		for i := range views {
			*into = append(*into, &views[i])
		}
		return err
	}
}

// Network, Router and PortAt make the cloud a model.Topology.
func (c *cloud) Network(id string) *model.Network {
	return first(c.networks, func(n *model.Network) bool { return n.ID == id })
}

func (c *cloud) Router(id string) *model.Router {
	return first(c.routers, func(r *model.Router) bool { return r.ID == id })
}

func (c *cloud) PortAt(networkID string, address netip.Addr) *model.Port {
	if n := first(c.nodes, func(n *node) bool { return n.NetworkID == networkID && n.FixedIPs.Has(address) }); n != nil {
		return &n.Port
	}
	return nil
}

func first[T any](all []*T, matches func(*T) bool) *T {
	if i := slices.IndexFunc(all, matches); i >= 0 {
		return all[i]
	}
	return nil
}

// settle waits until the statuses are what each tenant's own objects call for, and brings the cloud up to date.
func (w *neighbourhood) settle() {
	w.Eventually("the statuses", func() error {
		w.fetch()
		return w.unsettled()
	})
	c := w.c
	for _, b := range c.balancers {
		for _, member := range b.Pools[0].Members {
			w.probe(b, member)
		}
	}
	for _, port := range w.probes {
		c.nodes = append(c.nodes, w.node(port))
	}
	w.plug()
	w.entries = map[string]map[string]string{}
	c.apply()
	for _, h := range c.hosts {
		h.forget(c.t)
		entry := loader.Neighbor{Mac: loader.MACOf(c.outside.MAC), Resolved: true}
		must(c.t, h.Neighbors().Put(loader.NewAddressKey(c.public.VNI, c.public.Subnets[0].GatewayIP), entry))
	}
}

// fetch reads in one transaction, since the one that binds a port also lends its host a router's SNAT ports.
func (w *neighbourhood) fetch() {
	c := w.c
	var ports []*model.Port
	networks, routers := viewsOf(w, "networks", core.ViewNetworks, &c.networks), viewsOf(w, "routers", core.ViewRouters, &c.routers)
	groups, loadBalancers := viewsOf(w, "security-groups", core.ViewSecurityGroups, &c.groups), viewsOf(w, balancers, core.ViewLoadBalancers, &c.balancers)
	allPorts := viewsOf(w, "ports", core.ViewPorts, &ports)
	must(c.t, w.Server.Core.Read(c.t.Context(), engine.System, func(tx *core.Tx) error {
		return errors.Join(networks(tx), routers(tx), groups(tx), loadBalancers(tx), allPorts(tx))
	}))
	c.public = c.Network(w.public)
	c.public.PhysicalNetwork, c.outside.network, c.nodes = "physnet", c.public, nil
	for _, port := range ports {
		if port.DeviceOwner != model.OwnerProbe {
			c.nodes = append(c.nodes, w.node(port))
		}
	}
}

func (w *neighbourhood) node(port *model.Port) *node {
	n := &node{Port: *port, c: w.c, network: w.c.Network(port.NetworkID), addresses: [2]netip.Addr{port.FixedIPs.First(false)}}
	n.Name, n.host = port.ID, first(w.c.hosts, func(h *host) bool { return h.Name == port.Host })
	return n
}

func (w *neighbourhood) unsettled() error {
	var errs []error
	expect := func(what string, got model.Status, good bool, otherwise model.Status) {
		if good && got != model.StatusActive || !good && got != otherwise {
			errs = append(errs, fmt.Errorf("%s is %s", what, got))
		}
	}
	for _, n := range w.c.nodes {
		if n.DeviceOwner != model.OwnerVIP {
			expect("port "+n.ID, n.Status, true, "")
		}
		for _, floating := range n.FloatingIPs {
			expect("floating IP "+floating.ID, floating.Status, w.c.Router(floating.RouterID).AdminStateUp, model.StatusDown)
		}
	}
	for _, router := range w.c.routers {
		for _, port := range router.Ports() {
			expect("router port "+port.PortID, port.Status, router.AdminStateUp, model.StatusDown)
		}
	}
	for _, b := range w.c.balancers {
		expect("load balancer "+b.ID, b.ProvisioningStatus, true, "")
	}
	return errors.Join(errs...)
}

// probe returns the leader's probe port on the member's subnet. As in earnest, each of the load balancer's hosts gets one.
func (w *neighbourhood) probe(b *model.LoadBalancer, member model.Member) *model.Port {
	for _, name := range b.Hosts {
		key := [2]string{name, member.SubnetID}
		if w.probes[key] != nil {
			continue
		}
		number := 50000 + model.Number(len(w.probes))
		last := 250 + byte(first(w.c.hosts, func(h *host) bool { return h.Name == name }).Number)
		w.probes[key] = &model.Port{
			ID: fmt.Sprint("probe", number), Number: number, NetworkID: member.NetworkID, MAC: w.c.mac(), Host: name,
			FixedIPs:    model.FixedIPs{{SubnetID: member.SubnetID, Address: address(w.c.Network(member.NetworkID), v4, last)}},
			DeviceOwner: model.OwnerProbe, Status: model.StatusActive, AdminStateUp: true,
		}
	}
	return w.probes[[2]string{b.Hosts[0], member.SubnetID}]
}

// plug gives each bound port a device, and the same one for as long as it exists.
func (w *neighbourhood) plug() {
	c := w.c
	for _, h := range c.hosts {
		for i, id := range w.slots[h] {
			if !slices.ContainsFunc(c.nodes, func(n *node) bool { return n.ID == id }) {
				w.slots[h][i] = ""
			}
		}
	}
	for _, n := range c.nodes {
		h := n.host
		if h == nil {
			continue
		}
		if !slices.Contains(w.slots[h], n.ID) {
			w.slots[h] = append(w.slots[h], "")
			w.slots[h][slices.Index(w.slots[h], "")] = n.ID
		}
		slot := slices.Index(w.slots[h], n.ID) + 1
		n.device, n.leg = h.tap(c.t, fmt.Sprint("port", slot), loader.RolePort), h.tap(c.t, fmt.Sprint("leg", slot), loader.RoleLeg)
	}
}

func (w *neighbourhood) notePlan(h *host, object state.Ref, entries apply.Entries) {
	if w.entries[object.ID] == nil {
		w.entries[object.ID] = map[string]string{}
	}
	for table, rows := range entries {
		if version, shared := table.(apply.Version); shared {
			w.entries[object.ID][fmt.Sprint(h.Name, " version ", version)] = "held"
		}
		// Hosts adjust their SNAT shares in their own time.
		if _, isMap := table.(apply.AnyMap); !isMap || table == tables.SNATHosts || table == tables.SNATShares {
			continue
		}
		name := reflect.ValueOf(table).Elem().FieldByName("Name")
		for key, value := range reflect.ValueOf(rows).Seq2() {
			// The rest are the hosts that can route to the network, as a neighbour's on a shared one can.
			if list, ok := value.Interface().(loader.FloodList); ok {
				value = reflect.ValueOf(list.Hosts[:list.WithPorts])
			}
			w.entries[object.ID][fmt.Sprint(h.Name, " ", name, " ", key)] = fmt.Sprint(value)
		}
	}
}

// entries returns what the tenant's objects have in every host's maps.
func (a *tenant) entries() map[string]string {
	own := map[string]string{}
	for _, collection := range []string{"networks", "ports", "routers", "security-groups", balancers} {
		for _, object := range a.List(collection) {
			if object["project_id"] == a.project {
				maps.Copy(own, a.w.entries[object["id"].(string)])
			}
		}
	}
	return own
}

// statuses returns those of all the tenant's objects.
func (a *tenant) statuses() map[string]string {
	collections := []string{"ports", "routers", "floatingips", balancers, "lbaas/listeners", pools, monitors}
	for _, pool := range a.made[pools] {
		collections = append(collections, pools+"/"+pool+"/members")
	}
	statuses := map[string]string{}
	for _, collection := range collections {
		for _, object := range a.List(collection) {
			for attribute, value := range object {
				if strings.HasSuffix(attribute, "status") {
					statuses[fmt.Sprint(collection, "/", object["id"], " ", attribute)] = fmt.Sprint(value)
				}
			}
		}
	}
	return statuses
}
