package l3

import (
	"net/netip"
	"reflect"
	"testing"

	"neutrino/agent/managertest"
	"neutrino/agent/state"
	"neutrino/control/model"
	"neutrino/loader"
)

const (
	insideVNI, outsideVNI = 100, 200
	routerNumber          = 30
	portIfindex           = 9
)

var (
	ip, cidr = netip.MustParseAddr, netip.MustParsePrefix

	interfaceMAC, gatewayMAC, portMAC = mac(0x11), mac(0x12), mac(0x13)
)

func mac(last byte) model.MAC { return model.MAC{0xfa, 0x16, 0x3e, 0, 0, last} }

func key(vni uint32, address string) loader.AddressKey { return loader.NewAddressKey(vni, ip(address)) }

func fixed(subnetID, address string) model.FixedIP {
	return model.FixedIP{SubnetID: subnetID, Address: ip(address)}
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s:\n got %+v\nwant %+v", what, got, want)
	}
}

// newCloud has a router between a tenant network and a flat one. Of its hosts h1 to h3, h3 has no link to the flat one.
func newCloud(t testing.TB, self string) *managertest.Rig {
	rig := managertest.New(t, self)
	rig.Manager = New(rig.Env())
	for i, name := range []string{"h1", "h2", "h3"} {
		host := &model.Host{Name: name, Number: uint16(i + 1), MAC: mac(byte(i + 1))}
		if name != "h3" {
			host.PhysicalNetworks = []string{"physnet"}
		}
		rig.Hosts.Set(name, host)
	}
	rig.Networks.Set("inside", &model.Network{
		ID: "inside", Number: 10, VNI: insideVNI, Type: "vxlan", MTU: 1450, AdminStateUp: true, RouterIDs: []string{"router"},
		Subnets: []model.Subnet{{ID: "a", CIDR: cidr("10.0.0.0/24"), GatewayIP: ip("10.0.0.1")}, {ID: "unrouted", CIDR: cidr("10.9.0.0/24")}},
	})
	rig.Networks.Set("outside", &model.Network{
		ID: "outside", Number: 20, VNI: outsideVNI, Type: model.NetworkFlat, PhysicalNetwork: "physnet", External: true, AdminStateUp: true,
		Subnets: []model.Subnet{
			{ID: "more", CIDR: cidr("192.0.2.0/24"), GatewayIP: ip("192.0.2.1")},
			{ID: "v4", CIDR: cidr("203.0.113.0/24"), GatewayIP: ip("203.0.113.1")},
			{ID: "v6", CIDR: cidr("2001:db8::/64"), GatewayIP: ip("2001:db8::1")},
		},
	})
	rig.Routers.Set("router", newRouter())
	return rig
}

func newRouter(changes ...func(*model.Router)) *model.Router {
	router := &model.Router{
		ID: "router", Number: routerNumber, AdminStateUp: true, EnableSNAT: true, GatewayHosts: []string{"h1", "h2"},
		Interfaces: []model.RouterInterface{{
			PortID: "interface", NetworkID: "inside", MAC: interfaceMAC, AdminStateUp: true, FixedIPs: []model.FixedIP{fixed("a", "10.0.0.1")},
		}},
		Gateway: &model.RouterInterface{
			PortID: "gateway", NetworkID: "outside", MAC: gatewayMAC, AdminStateUp: true,
			FixedIPs: []model.FixedIP{fixed("v6", "2001:db8::5"), fixed("v4", "203.0.113.5")},
		},
	}
	for _, change := range changes {
		change(router)
	}
	return router
}

// addPort binds a port with a floating IP and two SNAT blocks, and plugs it if the host is the rig's.
func addPort(rig *managertest.Rig, host string, changes ...func(*model.Port)) {
	port := &model.Port{
		ID: "port", Number: 40, NetworkID: "inside", MAC: portMAC, Host: host, AdminStateUp: true,
		FixedIPs: []model.FixedIP{fixed("a", "10.0.0.7")},
		FloatingIPs: []model.FloatingIP{{
			ID: "floating", Number: 50, Address: ip("203.0.113.9"), FixedAddress: ip("10.0.0.7"), NetworkID: "outside", RouterID: "router",
		}},
		SNAT: []model.SNATLease{{RouterID: "router", Blocks: []uint16{20, 17}}},
	}
	for _, change := range changes {
		change(port)
	}
	rig.Ports.Set(port.ID, port)
	if host == rig.Self {
		rig.Devices.Set(port.ID, &state.Device{PortID: port.ID, Ifindex: portIfindex})
	}
	rig.Settle()
}
