package lb

import (
	"fmt"
	"net/netip"
	"testing"

	"neutrino/agent/manager"
	"neutrino/agent/managertest"
	"neutrino/agent/state"
	"neutrino/agent/tables"
	"neutrino/control/model"
	"neutrino/loader"
)

const (
	frontVNI, backVNI                        = 100, 200
	routerNumber, listenerNumber, poolNumber = 30, 41, 42
)

var (
	ip, cidr   = netip.MustParseAddr, netip.MustParsePrefix
	vipKey     = loader.NewAddressKey(frontVNI, ip("10.0.0.100"))
	serviceKey = loader.ServiceKey{Vni: frontVNI, Address: vipKey.Ip, Port: 80, Protocol: 6}
)

func mac(last byte) model.MAC { return model.MAC{0xfa, 0x16, 0x3e, 0, 0, last} }

func fixed(subnetID, address string) []model.FixedIP {
	return []model.FixedIP{{SubnetID: subnetID, Address: ip(address)}}
}

// newCloud has two networks, each with a subnet of its own name, behind a router. The
// load balancer's VIP is on the front one, with member 1 on h1 and member 2 on h2.
func newCloud(t *testing.T, self string, plugger manager.Plugger) *managertest.Rig {
	rig := managertest.New(t, self)
	env := rig.Env()
	env.Plugger = plugger
	rig.Manager = New(env)
	t.Cleanup(rig.Manager.Close)
	rig.Hosts.Set("h1", &model.Host{Name: "h1", Number: 1, MAC: mac(0xa1)})
	rig.Hosts.Set("h2", &model.Host{Name: "h2", Number: 2, MAC: mac(0xa2), PhysicalNetworks: []string{"physnet"}})
	router := &model.Router{ID: "router", Number: routerNumber, AdminStateUp: true}
	for i, name := range []string{"front", "back"} {
		gateway := fmt.Sprintf("10.%d.0.1", i)
		rig.Networks.Set(name, &model.Network{
			ID: name, Number: uint32(20 + i), VNI: uint32(100 + 100*i), Type: "vxlan", MTU: 1450, AdminStateUp: true, RouterIDs: []string{"router"},
			Subnets: []model.Subnet{{ID: name, CIDR: cidr(gateway + "/24").Masked(), GatewayIP: ip(gateway)}},
		})
		router.Interfaces = append(router.Interfaces, model.RouterInterface{NetworkID: name, AdminStateUp: true, FixedIPs: fixed(name, gateway)})
	}
	rig.Routers.Set("router", router)
	rig.Ports.Set("vip", &model.Port{ID: "vip", NetworkID: "front", MAC: mac(100), DeviceOwner: model.OwnerVIP, FixedIPs: fixed("front", "10.0.0.100")})
	addPort(rig, 11, "front", "10.0.0.11", "h1")
	addPort(rig, 12, "front", "10.0.0.12", "h2")
	setBalancer(rig)
	return rig
}

// addPort uses number for the port's id, MAC and ifindex too.
func addPort(rig *managertest.Rig, number byte, network, address, host string, changes ...func(*model.Port)) {
	port := &model.Port{
		ID: fmt.Sprint("port", number), Number: uint32(number), NetworkID: network, MAC: mac(number), FixedIPs: fixed(network, address),
		Host: host, AdminStateUp: true, Status: model.StatusActive,
	}
	for _, change := range changes {
		change(port)
	}
	rig.Ports.Set(port.ID, port)
	if host == rig.Self {
		rig.Devices.Set(port.ID, &state.Device{Ifindex: uint32(number)})
	}
}

func asProbe(port *model.Port) { port.DeviceOwner = model.OwnerProbe }

func newMember(number model.Number, address string) model.Member {
	return model.Member{
		ID: fmt.Sprint("member", number), Number: number, Address: ip(address), Port: 8080,
		NetworkID: "front", SubnetID: "front", Weight: 1, AdminStateUp: true,
	}
}

type change = func(*model.LoadBalancer)

func withMembers(members ...model.Member) change {
	return func(b *model.LoadBalancer) { b.Pools[0].Members = append(b.Pools[0].Members, members...) }
}

func setBalancer(rig *managertest.Rig, changes ...change) {
	balancer := &model.LoadBalancer{
		ID: "lb", Number: 40, Revision: 7, Provider: model.ProviderEBPF, AdminStateUp: true, ProvisioningStatus: model.StatusActive,
		VIP: vipKey.Ip.Addr(), VIPNetworkID: "front", VIPPortID: "vip", Hosts: []string{"h1", "h2"},
		Listeners: []model.Listener{{ID: "listener", Number: listenerNumber, IPProtocol: 6, Port: 80, AdminStateUp: true, PoolID: "pool", ConnectionLimit: -1}},
		Pools: []model.Pool{{
			ID: "pool", Number: poolNumber, Algorithm: model.RoundRobin, AdminStateUp: true,
			Members: []model.Member{newMember(1, "10.0.0.11"), newMember(2, "10.0.0.12")},
		}},
	}
	for _, change := range changes {
		change(balancer)
	}
	rig.Balancers.Set(balancer.ID, balancer)
	rig.Settle()
}

// scheduled reads the listener's schedule as the programs would.
func scheduled(rig *managertest.Rig) (members []model.Number) {
	service, pages := managertest.Rows(rig, tables.Services)[serviceKey], managertest.Rows(rig, tables.Schedules)
	for slot := range int(service.Slots) {
		key := loader.ScheduleKey{Pool: service.Pool, Version: service.ScheduleVersion, Page: uint32(slot / loader.SlotsPerPage)}
		members = append(members, pages[key].Members[slot%loader.SlotsPerPage])
	}
	return members
}
