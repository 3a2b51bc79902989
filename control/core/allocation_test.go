package core_test

import (
	"testing"

	"neutrino/control/core"
)

func TestVNIsRotateAroundThoseThatWereChosen(t *testing.T) {
	f := newFixture(t, core.Config{})
	create(f, admin, core.Networks, "chosen", `'provider:segmentation_id':2`)
	first, second := create(f, alice, core.Networks, "first", ``), create(f, bob, core.Networks, "second", ``)
	f.check(f.remove(alice, core.Networks, "first"))
	third := create(f, alice, core.Networks, "third", ``)
	f.equal("the VNIs", []uint32{first.VNI, second.VNI, third.VNI}, "[1 3 4]")
	refuseCreate(f, "TunnelIdInUse", admin, core.Networks, `'provider:segmentation_id':3`)
	f.equal("a freed VNI that is asked for", create(f, admin, core.Networks, "again", `'provider:segmentation_id':1`).VNI, "1")
}

func TestAVLANIsHeldOnlyByANetworkThatExists(t *testing.T) {
	f := newFixture(t, core.Config{})
	const vlan = `'provider:network_type':'vlan','provider:segmentation_id':7,'provider:physical_network':`
	// The MTU is checked after the tag and a VNI have been claimed.
	refuseCreate(f, "InvalidInput", admin, core.Networks, vlan+`'wan','mtu':9000`)
	f.equal("the VNI after a refusal", create(f, admin, core.Networks, "a", vlan+`'wan'`).VNI, "1")
	refuseCreate(f, "VlanIdInUse", admin, core.Networks, vlan+`'wan'`)
	f.equal("the tag on another physical network", create(f, admin, core.Networks, "b", vlan+`'lan'`).SegmentationID, "7")
	f.check(f.remove(admin, core.Networks, "a"))
	f.equal("the tag once it is freed", create(f, admin, core.Networks, "c", vlan+`'wan'`).SegmentationID, "7")
}

func TestARefusedPortKeepsNeitherItsAddressNorItsMAC(t *testing.T) {
	f := routed(t, core.Config{})
	const port = `'network_id':'$net','mac_address':'02:00:00:00:00:01'`
	f.logged = nil
	// Groups are checked last.
	refuseCreate(f, "SecurityGroupNotFound", alice, core.Ports, port+`,'security_groups':['missing']`)
	f.expectLog()
	f.equal("the address", create(f, alice, core.Ports, "p", port).FixedIPs, "[{sub 10.0.0.2}]")
	refuseCreate(f, "MacAddressInUse", alice, core.Ports, port)
}

func TestARefusedUpdateKeepsThePortsAddress(t *testing.T) {
	f := routed(t, core.Config{})
	create(f, alice, core.Ports, "p", `'network_id':'$net'`)
	create(f, alice, core.FloatingIPs, "floating", `'floating_network_id':'$public','port_id':'$p'`)
	// A hook refuses this, when the port is already stored and its old address released.
	f.refused(f.update(alice, core.Ports, "p", `'fixed_ips':[{'ip_address':'10.0.0.9'}]`), "FixedIpInUseByFloatingIP")
	f.equal("the address", get(f, core.Ports, "p").FixedIPs, "[{sub 10.0.0.2}]")
	refuseCreate(f, "IpAddressAlreadyAllocated", alice, core.Ports, `'network_id':'$net','fixed_ips':[{'ip_address':'10.0.0.2'}]`)
	create(f, alice, core.Ports, "q", `'network_id':'$net','fixed_ips':[{'ip_address':'10.0.0.9'}]`)
}

func TestGatewaysFloatingIPsAndVIPsShareOnePool(t *testing.T) {
	f := routed(t, core.Config{})
	f.check(f.update(admin, core.Subnets, "publicsub", `'allocation_pools':[{'start':'203.0.113.2','end':'203.0.113.4'}]`))
	const floating = `'floating_network_id':'$public'`
	f.equal("the floating IP, after the gateway", create(f, bob, core.FloatingIPs, "floating", floating).Address, "203.0.113.3")
	f.equal("the VIP", create(f, bob, core.LoadBalancers, "lb", `'vip_network_id':'$public'`).VIP, "203.0.113.4")
	refuseCreate(f, "IpAddressGenerationFailure", bob, core.FloatingIPs, floating)

	f.check(f.remove(bob, core.LoadBalancers, "lb"))
	f.check(f.remove(bob, core.FloatingIPs, "floating"))
	f.check(f.update(alice, core.Routers, "router", `'external_gateway_info':null`))
	for _, want := range []string{"203.0.113.2", "203.0.113.3", "203.0.113.4"} {
		f.equal("a freed address", create(f, bob, core.FloatingIPs, want, floating).Address, want)
	}
}
