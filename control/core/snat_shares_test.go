package core_test

import (
	"bytes"
	"errors"
	"fmt"
	"net/netip"
	"testing"

	"neutrino/control/core"
	"neutrino/control/model"
	"neutrino/control/rpc"
)

// addSharingHosts registers hosts of this release.
func (f *fixture) addSharingHosts(names ...string) {
	for _, name := range names {
		f.hosts++
		endpoint := rpc.Endpoint{TunnelIP: netip.AddrFrom4([4]byte{192, 0, 2, byte(f.hosts)}), PhysicalNetworks: []string{"wan"}}
		f.check(f.Write(f.Context(), admin, func(tx *core.Tx) error { return core.SyncTunnel(tx, name, endpoint) }))
		_, _, err := f.CreateOrUpdateAgent(f.Context(), name, model.AgentState{AgentType: model.AgentL3, Features: model.Features})
		f.check(err)
	}
}

// shares returns the router's, of which no two may overlap.
func (f *fixture) shares() *model.SNATShares {
	f.Helper()
	lent := read(f, func(tx *core.Tx) ([]model.Router, error) { return core.ViewRouters(tx, []string{f.ids["router"]}) })[0].SNAT
	var all model.SliceSet
	for i := 0; lent != nil && i < len(lent.Shares); i++ {
		if both := all.Within(lent.Shares[i].Slices); !both.IsZero() {
			f.Errorf("two hosts have the slices %v", both)
		}
		all = all.Union(lent.Shares[i].Slices)
	}
	return lent
}

func (f *fixture) state(host string, statement rpc.SNATStatement) model.SNATShare {
	f.Helper()
	statement.RouterID = f.ids["router"]
	f.check(f.Write(f.Context(), admin, func(tx *core.Tx) error { return core.UpdateSNATShare(tx, host, statement) }))
	return f.shares().Of(host)
}

// ask keeps all that the host has, and returns how many slices it has afterwards.
func (f *fixture) ask(host string, needs, wants int) int {
	f.Helper()
	own := f.shares().Of(host)
	return f.state(host, rpc.SNATStatement{Serial: own.Serial, Keep: own.Slices, Needs: needs, Wants: wants}).Slices.Len()
}

func (f *fixture) bound(name, host string) {
	create(f, admin, core.Ports, name, `'network_id':'$net','security_groups':[],'binding:host_id':'`+host+`'`)
}

func TestAShareComesWithAHostsFirstPort(t *testing.T) {
	f := routed(t, core.Config{})
	f.addSharingHosts("h1", "h2")
	create(f, alice, core.Ports, "unplugged", `'network_id':'$net'`)
	f.bound("elsewhere", "a-host-with-no-agent")
	f.equal("shares before any port is plugged", f.shares().Shares, "[]")
	f.bound("first", "h1")
	f.equal("h1's", f.shares().Of("h1").Slices, "64-1072")
	f.bound("second", "h1")
	f.equal("h1's with a further port", f.shares().Of("h1").Slices, "64-1072")
	held := read(f, func(tx *core.Tx) ([]string, error) { return core.RoutersOfHost(tx, "h1", rpc.None{}) })
	f.equal("the routers that h1 holds", held, "[router]")

	f.state("h1", rpc.SNATStatement{Serial: f.shares().Of("h1").Serial})
	f.equal("shares once h1 has given all back", f.shares().Shares, "[]")
}

func TestABusyHostLeavesEnoughForOthers(t *testing.T) {
	f := routed(t, core.Config{})
	f.addSharingHosts("busy", "small", "crowded", "late")
	const total, reserve = 4032, 504
	f.equal("a host that wants all", f.ask("busy", 1, total), fmt.Sprint(total-reserve))
	f.equal("a small share", f.ask("small", 1, 101), "101")
	f.equal("a host that also wants all", f.ask("crowded", 1, total), fmt.Sprint(reserve/2-101))
	f.equal("its further workloads", f.ask("crowded", 400, total), "400")
	f.equal("more workloads than slices", f.ask("late", 5, 5), "3")
	f.equal("ports without SNAT", must(f.TakeCensus(t.Context())).PortsWithoutSNAT, "2")
}

func TestAStatementAboutAnEarlierShareIsIgnored(t *testing.T) {
	f := routed(t, core.Config{})
	f.addSharingHosts("h1", "h2")
	f.ask("h1", 1, 10)
	earlier := f.shares().Of("h1")
	f.ask("h1", 1, 20)
	late := rpc.SNATStatement{Serial: earlier.Serial, Keep: earlier.Slices.Lowest(1), Needs: 1, Wants: 1}
	f.equal("after a late statement", f.state("h1", late).Slices, "64-83")
	f.equal("a claim to another's slices", f.state("h2", rpc.SNATStatement{Keep: earlier.Slices, Needs: 1, Wants: 1}).Slices, "84")
}

func TestSlicesFollowAPortToItsNewHost(t *testing.T) {
	f := routed(t, core.Config{})
	f.addSharingHosts("h1", "h2")
	f.ask("h1", 1, 10)
	own := f.shares().Of("h1")
	moving := own.Slices.Lowest(3)
	f.state("h1", rpc.SNATStatement{Serial: own.Serial, Keep: own.Slices.Minus(moving), Leaving: map[string][]model.PortSlices{"h2": {{Port: 7, Slices: moving}}}})
	arrived := f.shares().Of("h2")
	f.equal("h2's slices, whose they are, and those for others", []any{arrived.Slices, arrived.Arriving, arrived.Givable()}, "[64-66 [{7 64-66}] ]")
	f.ask("h2", 3, 3)
	f.equal("once h2 has given them to the port", f.shares().Of("h2").Givable(), "64-66")
}

func TestAfterARestoreHostsKeepWhatTheyHave(t *testing.T) {
	f := routed(t, core.Config{})
	f.addSharingHosts("h1", "h2", "h3")
	f.ask("h1", 1, 20)
	var backup bytes.Buffer
	f.check(f.Store.Backup(t.Context(), &backup))
	own := f.shares().Of("h1")
	f.state("h1", rpc.SNATStatement{Serial: own.Serial, Keep: own.Slices.Lowest(10), Needs: 1, Wants: 10})
	f.ask("h2", 1, 20)
	h1, h2 := f.shares().Of("h1").Slices, f.shares().Of("h2").Slices

	f.check(f.Store.Restore(t.Context(), &backup, true))
	f.equal("what h1 may give out before it has spoken", f.shares().Of("h1").Givable(), "")
	f.equal("h2's", f.state("h2", rpc.SNATStatement{Restored: true, Keep: h2, Needs: 1}).Givable(), h2.String())
	f.equal("h1's", f.state("h1", rpc.SNATStatement{Restored: true, Keep: h1, Needs: 1}).Givable(), h1.String())
}

func TestLeasesBecomeSharesWhenTheLastHostIsUpgraded(t *testing.T) {
	f := leasing(t, core.Config{})
	f.addSharingHosts("h1")
	f.bound("a", "h1")
	create(f, alice, core.Ports, "unplugged", `'network_id':'$net'`)
	f.bound("b", "h1")
	f.check(f.ShareSNAT(t.Context()))
	f.equal("shares beside an old host", f.shares(), "<nil>")
	f.addSharingHosts("old")
	f.check(f.ShareSNAT(t.Context()))
	f.equal("the slices of blocks 16 and 18", f.shares().Of("h1").Slices, "64-67,72-75")
	f.equal("leases", [][]uint16{f.blocks("router", "a"), f.blocks("router", "unplugged")}, "[[] []]")
}

func TestRoutersLeaseAgainWhileAHostHasGoneBack(t *testing.T) {
	f := routed(t, core.Config{})
	f.addSharingHosts("h1", "h2")
	f.bound("a", "h1")
	f.oldHeartbeat("h2")
	f.check(f.ShareSNAT(t.Context()))
	f.state("h1", rpc.SNATStatement{Restored: true, Needs: 1})
	f.equal("the shares and the port's blocks", []any{f.shares(), f.blocks("router", "a")}, "[<nil> [16]]")
	_, _, err := f.CreateOrUpdateAgent(f.Context(), "h2", model.AgentState{AgentType: model.AgentL3, Features: model.Features, Unsynced: true})
	f.check(errors.Join(err, f.ShareSNAT(t.Context())))
	f.equal("the shares while h2 has yet to write its maps", f.shares(), "<nil>")
	f.addSharingHosts("h2")
	f.check(f.ShareSNAT(t.Context()))
	f.equal("h1's share", f.shares().Of("h1").Slices, "64-67")
}
