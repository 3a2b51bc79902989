package core_test

import (
	"fmt"
	"testing"

	"neutrino/control/core"
	"neutrino/control/model"
	"neutrino/control/rpc"
)

// leasing is routed, in a cloud with a host that knows no shares.
func leasing(t *testing.T, config core.Config) *fixture {
	f := newFixture(t, config)
	f.oldHeartbeat("old")
	return f.route()
}

func (f *fixture) oldHeartbeat(host string) {
	_, _, err := f.CreateOrUpdateAgent(f.Context(), host, model.AgentState{AgentType: model.AgentL3})
	f.check(err)
}

// blocks returns what a router has lent to a port.
func (f *fixture) blocks(router, port string) []uint16 {
	ports := read(f, func(tx *core.Tx) ([]model.Port, error) { return core.ViewPorts(tx, []string{f.ids[port]}) })
	for _, lease := range ports[0].SNAT {
		if lease.RouterID == f.ids[router] {
			return lease.Blocks
		}
	}
	return nil
}

func TestOnlyWholeBlocksOfTheRangeAreLent(t *testing.T) {
	const size = model.SNATBlockSize
	f := leasing(t, core.Config{SNATPorts: model.PortRange{Min: 100*size + 1, Max: 104*size - 2}})
	for i, want := range []string{"[101]", "[102]", "[]"} {
		name := fmt.Sprint("p", i)
		create(f, alice, core.Ports, name, `'network_id':'$net'`)
		f.equal("the blocks of "+name, f.blocks("router", name), want)
	}
	f.equal("waiting ports", must(f.TakeCensus(t.Context())).PortsWithoutSNAT, "1")
	for _, ports := range []model.PortRange{{Min: 100*size + 1, Max: 102*size - 2}, {Min: 960, Max: 2047}} {
		if _, err := core.New(f.Store, core.Config{SNATPorts: ports}); err == nil {
			t.Errorf("the SNAT ports %v were accepted", ports)
		}
	}
}

func TestAnEighthOfTheBlocksIsKeptForNewPorts(t *testing.T) {
	f := leasing(t, core.Config{SNATPorts: model.PortRange{Min: 1024, Max: 1024 + 16*model.SNATBlockSize - 1}})
	create(f, admin, core.Ports, "busy", `'network_id':'$net','binding:host_id':'h1','security_groups':[]`)
	lend := func(blocks int) int {
		f.check(f.Write(t.Context(), admin, func(tx *core.Tx) error {
			return core.LendSNATBlocks(tx, "h1", rpc.SNATRequest{RouterID: f.ids["router"], PortID: f.ids["busy"], Blocks: blocks})
		}))
		return len(f.blocks("router", "busy"))
	}
	f.equal("asking for 4", lend(4), "4")
	f.expectLog("port_update busy@busy", "port_update busy@net", "port_update busy@host.h1")
	f.equal("asking again, and for fewer", []int{lend(4), lend(2)}, "[4 4]")
	f.expectLog()
	f.equal("asking for all", lend(16), "14")

	first := f.blocks("router", "busy")[:1]
	f.check(f.update(admin, core.Ports, "busy", `'binding:host_id':'h2'`))
	f.equal("after a move", f.blocks("router", "busy"), fmt.Sprint(first))
	f.equal("the old host asking", lend(4), "1")
}

func TestEachRouterLendsItsOwnBlocks(t *testing.T) {
	f := leasing(t, core.Config{})
	create(f, alice, core.Routers, "second", withGateway)
	create(f, alice, core.Subnets, "sub2", `'network_id':'$net','ip_version':4,'cidr':'10.0.1.0/24'`)
	f.check(f.act(alice, "PUT routers/{id}/add_router_interface", "second", `'subnet_id':'$sub2'`))
	create(f, alice, core.Ports, "one", `'network_id':'$net'`)
	create(f, alice, core.Ports, "both", `'network_id':'$net','fixed_ips':[{'subnet_id':'$sub'},{'subnet_id':'$sub2'}]`)
	leases := func() [][]uint16 {
		return [][]uint16{f.blocks("router", "one"), f.blocks("second", "one"), f.blocks("router", "both"), f.blocks("second", "both")}
	}
	f.equal("the blocks", leases(), "[[16] [] [17] [16]]")
	f.check(f.update(alice, core.Routers, "second", `'external_gateway_info':null`))
	f.equal("once one router has no gateway", leases(), "[[16] [] [17] []]")
}
