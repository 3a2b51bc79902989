package server

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"neutrino/control/model"
	"neutrino/control/rpc"
)

var movers = []host{{"h1", "", wan}, {"h2", "", wan}, {"h3", "", wan}}

// moving has $vm, which h1 has plugged, and its floating IP $fip. Both are ACTIVE.
func moving(t *testing.T) *cloud {
	t.Parallel()
	c := newCloud(t, Config{})
	c.features = map[string][]model.Feature{"h1": model.Features, "h2": model.Features, "h3": model.Features}
	c.register(movers...)
	c.route().plug("vm", "h1")
	c.make("fip", "floatingips", `'floating_network_id':'$public','port_id':'$vm'`)
	call(c, "h1", rpc.UpdateFloatingIPStatuses, rpc.FloatingIPStatuses{
		RouterID: c.ids["router"], PortID: c.ids["vm"], Statuses: map[string]model.Status{c.ids["fip"]: model.StatusActive},
	})
	return c
}

func (c *cloud) plug(name, host string) {
	c.make(name, "ports", `'network_id':'$net','name':'`+name+`'`)
	call(c, host, rpc.BindDevices, c.named(name))
	call(c, host, rpc.UpdateDeviceUp, c.named(name))
}

func (c *cloud) unplug(name, host string) {
	call(c, host, rpc.UpdateDeviceDown, rpc.DevicesDown{IDs: c.named(name).IDs, Unplugged: true})
}

func (c *cloud) handOver(from, to string, moves uint32, slices model.SliceSet) {
	call(c, from, rpc.HandOverDevice, rpc.Handover{ID: c.ids["vm"], To: to, Moves: moves, SNAT: map[string]model.SliceSet{c.ids["router"]: slices}})
}

// isAt checks a port's "origin>host>destination status moves", and that just those hosts list it.
func (c *cloud) isAt(when, name, want string) {
	c.Helper()
	p := c.port(name)
	place := fmt.Sprintf("%s>%s>%s %s %d", p.Origin, p.Host, p.Destination, p.Status, p.Moves)
	if p.Pinned {
		place += " pinned"
	}
	c.equal(when, place, want)
	for _, h := range movers {
		listed := slices.ContainsFunc(call(c, h.name, rpc.GetDevicesOnHost, rpc.PortQuery{}).Ports, func(other model.Port) bool { return other.ID == p.ID })
		c.equal(when+", "+h.name+" lists it", listed, fmt.Sprint(p.Involves(h.name)))
	}
}

// told returns the hosts that have been cast a port's update since the last call.
func (c *cloud) told() (names []string) {
	for _, h := range movers {
		if slices.Contains(c.heard(rpc.HostScope(h.name)), rpc.PortUpdate) {
			names = append(names, h.name)
		}
	}
	c.forgetCasts()
	return names
}

func TestHostsHandAPortOverAndBack(t *testing.T) {
	c := moving(t)
	call(c, "h3", rpc.PrepareDevices, c.named("vm"))
	c.forgetCasts()
	call(c, "h2", rpc.PrepareDevices, c.named("vm"))
	c.equal("told of the new destination", c.told(), "[h1 h2 h3]")
	c.equal("the destination has a share", c.router("router").SNAT.Of("h2").Givable().IsZero(), "false")
	c.handOver("h1", "h2", 0, model.SliceSet{})
	c.handOver("h2", "h3", 1, model.SliceSet{})
	c.isAt("after handovers that do not fit", "vm", ">h1>h2 ACTIVE 1")

	c.handOver("h1", "h2", 1, model.SliceSet{})
	call(c, "h1", rpc.UpdateDeviceDown, rpc.DevicesDown{IDs: c.named("vm").IDs})
	c.unplug("vm", "h1")
	call(c, "h1", rpc.SettleDevices, c.named("vm"))
	c.isAt("handed over", "vm", "h1>h2> ACTIVE 2")
	c.shows("floatingips/$fip", "status", "ACTIVE")

	call(c, "h1", rpc.PrepareDevices, c.named("vm"))
	c.isAt("about to return", "vm", "h1>h2>h1 ACTIVE 2")
	c.unplug("vm", "h1")
	c.handOver("h2", "h1", 2, model.SliceSet{})
	c.handOver("h1", "h2", 1, model.SliceSet{})
	c.isAt("back, with the first handover repeated", "vm", "h2>h1> ACTIVE 3")
	c.forgetCasts()
	call(c, "h1", rpc.SettleDevices, c.named("vm"))
	c.equal("told that it has settled", c.told(), "[h1 h2]")
	c.isAt("settled", "vm", ">h1> ACTIVE 3")
}

func TestSlicesChangeSharesWithTheHandover(t *testing.T) {
	c := moving(t)
	share := func(host string) model.SNATShare { return c.router("router").SNAT.Of(host) }
	call(c, "h2", rpc.PrepareDevices, c.named("vm"))
	h1, h2 := share("h1"), share("h2")
	held := h1.Slices.Lowest(3)
	c.handOver("h1", "h2", 1, held.Union(h2.Slices))
	for _, stale := range []model.SNATShare{h1, h2} {
		call(c, stale.Host, rpc.UpdateSNATShare, rpc.SNATStatement{RouterID: c.ids["router"], Serial: stale.Serial, Keep: stale.Slices, Needs: 1})
	}
	arriving := fmt.Sprint([]model.PortSlices{{Port: c.port("vm").Number, Slices: held}})
	c.equal("h1's", share("h1").Slices, h1.Slices.Minus(held).String())
	c.equal("arriving at h2", share("h2").Arriving, arriving)
	c.equal("h2's for other ports", share("h2").Givable(), h2.Slices.String())

	c.handOver("h2", "h1", 2, model.SliceSet{})
	c.equal("h2's, which never took them", []any{share("h2").Slices, share("h2").Arriving}, "["+h2.Slices.String()+" []]")
	c.equal("arriving back at h1", share("h1").Arriving, arriving)
}

func TestALeaseStaysWholeInAHandover(t *testing.T) {
	c := moving(t)
	c.register(host{"h4", "", wan})
	call(c, "h2", rpc.PrepareDevices, c.named("vm"))
	call(c, "h2", rpc.LendSNATBlocks, rpc.SNATRequest{RouterID: c.ids["router"], PortID: c.ids["vm"], Blocks: 3})
	c.handOver("h1", "h2", 1, model.SliceSet{})
	c.equal("blocks", len(c.port("vm").SNAT[0].Blocks), "3")
}

func TestOnlyAPortThatItsHostCanHandOverIsPrepared(t *testing.T) {
	c := moving(t)
	c.register(host{"h4", "", wan})
	c.plug("old", "h4")
	c.make("unbound", "ports", `'network_id':'$net'`)
	call(c, "h1", rpc.PrepareDevices, c.named("vm", "old", "unbound", "interface"))
	c.isAt("on the caller", "vm", ">h1> ACTIVE 1")
	c.isAt("on a host of an earlier release", "old", ">h4> ACTIVE 1")
	c.isAt("on no host", "unbound", ">> DOWN 0")

	call(c, "h3", rpc.PrepareDevices, c.named("vm"))
	c.set("ports/$vm", `'binding:host_id':'h1'`)
	call(c, "h2", rpc.PrepareDevices, c.named("vm"))
	c.handOver("h1", "h2", 1, model.SliceSet{})
	c.isAt("pinned", "vm", ">h1> ACTIVE 1 pinned")
}

func TestAMoveEndsWithItsDevicesHostsOrTime(t *testing.T) {
	c := moving(t)
	c.handOver("h1", "h2", 1, model.SliceSet{})
	call(c, "h3", rpc.PrepareDevices, c.named("vm"))
	c.unplug("vm", "h2")
	c.isAt("unplugged", "vm", ">> DOWN 3")

	call(c, "h1", rpc.BindDevices, c.named("vm"))
	c.handOver("h1", "h2", 4, model.SliceSet{})
	c.pass(115*time.Second, movers...)
	c.check(c.Core.SettleOldMoves(t.Context()))
	c.isAt("within two minutes", "vm", "h1>h2> DOWN 5")
	c.pass(5*time.Second, movers...)
	c.check(c.Core.SettleOldMoves(t.Context()))
	c.isAt("after them", "vm", ">h2> DOWN 5")

	c.handOver("h2", "h3", 5, model.SliceSet{})
	call(c, "h2", rpc.PrepareDevices, c.named("vm"))
	for _, agent := range []string{"l2", "l3", "lb"} {
		c.expect(204, "DELETE agents/$h2_"+agent, "")
	}
	c.isAt("without h2", "vm", ">h3> DOWN 6")
	c.handOver("h3", "h2", 6, model.SliceSet{})
	c.isAt("handed to a deleted host", "vm", ">> DOWN 7")
}

func TestOnlyALiveHostForwardsForAPortThatAnAdminMoves(t *testing.T) {
	c := moving(t)
	call(c, "h3", rpc.PrepareDevices, c.named("vm"))
	c.set("ports/$vm", `'binding:host_id':'h2'`)
	c.isAt("from a live host", "vm", "h1>h2> DOWN 2 pinned")
	c.shows("floatingips/$fip", "status", "DOWN")
	c.pass(c.Core.Config.AgentDownTime, movers[0], movers[2])
	c.set("ports/$vm", `'binding:host_id':'h3'`)
	c.isAt("from a dead one", "vm", ">h3> DOWN 3 pinned")
}

const bindings = "ports/$vm/bindings"

func TestAToolMovesAPinnedPortByItsBindings(t *testing.T) {
	c := moving(t)
	c.set("ports/$vm", `'binding:host_id':'h1'`)
	c.expect(201, "POST "+bindings, `{'binding':{'host':'h2','vnic_type':'normal','profile':{'note':1}}}`,
		"binding.status", "INACTIVE", "binding.vif_type", "ovs", "binding.vif_details.bridge_name", "br-int")
	c.expect(200, "PUT "+bindings+"/h2", `{'binding':{'profile':{'note':2}}}`, "binding.profile.note", "2")
	c.expect(200, "GET "+bindings+"?status=INACTIVE", "", "bindings.*.host", "[h2]")
	c.unplug("vm", "h2")
	c.isAt("prepared", "vm", ">h1>h2 ACTIVE 1 pinned")

	c.expect(200, "PUT "+bindings+"/h2/activate", "", "binding.status", "ACTIVE")
	c.isAt("activated", "vm", "h1>h2> ACTIVE 2 pinned")
	c.shows("ports/$vm", "binding:profile.note", "2")
	c.shows("floatingips/$fip", "status", "ACTIVE")
	c.expect(200, "GET "+bindings, "", "bindings.*.host", "[h2 h1]", "bindings.*.status", "[ACTIVE INACTIVE]")

	c.expect(200, "PUT "+bindings+"/h1/activate", "")
	c.expect(204, "DELETE "+bindings+"/h2", "")
	c.expect(404, "GET "+bindings+"/h2", "", "NeutronError.type", "PortBindingNotFound")
	c.isAt("rolled back", "vm", "h2>h1> ACTIVE 3 pinned")
	c.expect(204, "DELETE "+bindings+"/h1", "")
	c.isAt("with no binding", "vm", ">> DOWN 4")
	c.expect(201, "POST "+bindings, `{'binding':{'host':'h3'}}`, "binding.status", "ACTIVE")
	c.isAt("bound again", "vm", ">h3> DOWN 5 pinned")
}

func TestABindingOutlastsTheOldDeviceOfAPinnedPort(t *testing.T) {
	c := moving(t)
	c.set("ports/$vm", `'binding:host_id':'h1'`)
	c.expect(201, "POST "+bindings, `{'binding':{'host':'h2'}}`)
	c.unplug("vm", "h1")
	c.isAt("unplugged", "vm", ">h1>h2 DOWN 1 pinned")
}

func TestAToolCanFinishAMoveThatHostsHaveOvertaken(t *testing.T) {
	c := moving(t)
	call(c, "h2", rpc.PrepareDevices, c.named("vm"))
	c.expect(201, "POST "+bindings, `{'binding':{'host':'h2'}}`)
	c.handOver("h1", "h2", 1, model.SliceSet{})
	c.expect(409, "PUT "+bindings+"/h2/activate", "", "NeutronError.type", "PortBindingAlreadyActive")
	call(c, "h2", rpc.SettleDevices, c.named("vm"))
	c.expect(200, "GET "+bindings, "", "bindings.*.host", "[h2]")
	c.expect(204, "DELETE "+bindings+"/h1", "")
	c.expect(404, "DELETE "+bindings+"/h1", "")

	c.expect(201, "POST "+bindings, `{'binding':{'host':'h3'}}`)
	c.expect(200, "PUT "+bindings+"/h3/activate", "")
	c.isAt("activated, and still not pinned", "vm", "h2>h3> ACTIVE 3")
}

func TestBindingsThatAreRefused(t *testing.T) {
	c := moving(t)
	for _, attributes := range []string{``, `'host':''`, `'host':'h2','vnic_type':'direct'`, `'host':'h2','status':'ACTIVE'`,
		`'host':'h2','profile':{'pci_slot':'0'}`, `'host':'h2','project_id':'other'`} {
		c.expect(400, "POST "+bindings, `{'binding':{`+attributes+`}}`)
	}
	c.expect(400, "POST "+bindings, `{'host':'h2'}`)
	c.expect(400, "POST ports/$interface/bindings", `{'binding':{'host':'h2'}}`)
	c.expect(409, "POST "+bindings, `{'binding':{'host':'h9'}}`, "NeutronError.type", "PortBindingError")
	c.expect(404, "PUT "+bindings+"/h2/activate", "")
	c.expect(201, "POST "+bindings, `{'binding':{'host':'h2'}}`)
	for host, want := range map[string]string{"h1": "PortBindingAlreadyExists", "h2": "PortBindingAlreadyExists", "h3": "PortBindingError"} {
		c.expect(409, "POST "+bindings, `{'binding':{'host':'`+host+`'}}`, "NeutronError.type", want)
	}
	c.expect(400, "PUT "+bindings+"/h2", `{'binding':{'host':'h3'}}`)
	c.expect(409, "DELETE "+bindings+"/h1", "")
	c.expect(204, "DELETE "+bindings+"/h2", "")
	c.isAt("cancelled", "vm", ">h1> ACTIVE 1")
}

func TestADeadHostsPortsAreFreed(t *testing.T) {
	c := moving(t)
	c.make("pinned", "ports", `'network_id':'$net','binding:host_id':'h1'`)
	c.plug("left", "h1")
	c.plug("other", "h3")
	c.make("lb", "lbaas/loadbalancers", `'vip_subnet_id':'$sub'`)
	c.ids["probe"] = call(c, "h1", rpc.PlugVIPPort, rpc.ID{ID: c.ids["sub"]}).ID
	call(c, "h2", rpc.PrepareDevices, c.named("vm"))
	call(c, "h1", rpc.PrepareDevices, c.named("other"))
	c.expect(404, "PUT hosts/h9/free_ports", "")
	c.expect(409, "PUT hosts/h1/free_ports", "", "NeutronError.type", "HostAlive")
	c.pass(c.Core.Config.AgentDownTime, movers[1:]...)
	c.expect(200, "PUT hosts/h1/free_ports", "")
	c.expect(200, "PUT hosts/h1/free_ports", "", "ports", "[]")
	c.isAt("one with a destination", "vm", ">h2> DOWN 2")
	c.isAt("one that was to come", "other", ">h3> ACTIVE 1")
	c.shows("ports/$probe", "binding:host_id", "h1")

	call(c, "h3", rpc.BindDevices, c.named("pinned"))
	c.beat(movers[0])
	call(c, "h1", rpc.BindDevices, c.named("vm", "pinned", "left"))
	call(c, "h1", rpc.UpdateDeviceUp, c.named("vm", "pinned", "left"))
	c.handOver("h1", "h3", 1, model.SliceSet{})
	c.isAt("after h1's return", "vm", ">h2> DOWN 2")
	c.isAt("one that another host has taken", "pinned", ">h3> DOWN 2")
	c.isAt("one that none has", "left", ">h1> ACTIVE 3")
}

func TestAHostsPagesMixItsOwnPortsWithThoseThatMove(t *testing.T) {
	c := moving(t)
	const own = `{'network_id':'$net','fixed_ips':[],'binding:host_id':'h2'}`
	c.expect(201, "POST ports", `{'ports':[`+strings.Repeat(own+",", rpc.MaxBatch-1)+own+`]}`)
	call(c, "h2", rpc.PrepareDevices, c.named("vm"))
	first := call(c, "h2", rpc.GetDevicesOnHost, rpc.PortQuery{OnlyIDs: true})
	last := call(c, "h2", rpc.GetDevicesOnHost, rpc.PortQuery{OnlyIDs: true, Marker: first.Next})
	c.equal("pages", []any{len(first.IDs), len(last.IDs), last.Next == "", slices.Contains(append(first.IDs, last.IDs...), c.ids["vm"])}, "[500 1 true true]")
}
