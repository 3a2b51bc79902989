package core_test

import (
	"testing"

	"neutrino/control/core"
	"neutrino/control/model"
	"neutrino/control/rpc"
)

const toWeb = `'protocol':'tcp','internal_port_id':'$web','internal_ip_address':'10.0.0.7',`

// forwarding has $ip, which leads nowhere yet, and the port $web.
func (f *fixture) forwarding() *fixture {
	create(f, alice, core.Ports, "web", `'network_id':'$net','fixed_ips':[{'ip_address':'10.0.0.7'}]`)
	create(f, alice, core.FloatingIPs, "ip", `'floating_network_id':'$public'`)
	return f
}

func TestThePortsOfAForwarding(t *testing.T) {
	f := routed(t, core.Config{}).forwarding()
	for ports, want := range map[string]string{
		`'external_port':80,'internal_port':8080`:                           "[80 80:80 8080 8080:8080]",
		`'external_port_range':'90:99','internal_port_range':'190:199'`:     "[0 90:99 0 190:199]",
		`'external_port_range':'100:109','internal_port':22`:                "[0 100:109 22 22:22]",
		`'external_port_range':'65535','internal_port_range':'1:1'`:         "[65535 65535:65535 1 1:1]",
		`'external_port':7,'external_port_range':'7:7','internal_port':'7'`: "[7 7:7 7 7:7]",
	} {
		p := create(f, alice, core.PortForwardings, "ip/forwarding", toWeb+ports)
		f.equal(ports, []any{p.ExternalPort, p.ExternalRange, p.InternalPort, p.InternalRange}, want)
	}
	for _, ports := range []string{
		`'external_port':80,'internal_port':1`, `'external_port_range':'81:90','internal_port':1`, `'external_port':200`, `'internal_port':200`,
		`'external_port_range':'200:201','internal_port_range':'1:3'`, `'external_port':200,'internal_port_range':'1:3'`,
		`'external_port_range':'201:200','internal_port':1`, `'external_port_range':'0:5','internal_port':1`,
		`'external_port_range':'200:65536','internal_port':1`, `'external_port':200,'external_port_range':'200:201','internal_port':1`,
	} {
		_, err := tryCreate(f, alice, core.PortForwardings, "ip/refused", toWeb+ports)
		f.refused(err, "HTTPBadRequest")
	}
	create(f, alice, core.PortForwardings, "ip/udp", toWeb+`'protocol':'udp','external_port':80,'internal_port':80`)
}

func TestAForwardingKeepsWhatItNeeds(t *testing.T) {
	f := routed(t, core.Config{}).forwarding()
	create(f, alice, core.PortForwardings, "ip/forwarding", toWeb+`'external_port':80,'internal_port':80`)
	f.equal("the floating IP's router", get(f, core.FloatingIPs, "ip").RouterID, "router")
	f.refused(f.update(alice, core.FloatingIPs, "ip", `'port_id':'$web'`), "FipInUseByPortForwarding")
	f.refused(f.update(alice, core.Ports, "web", `'fixed_ips':[{'ip_address':'10.0.0.8'}]`), "FixedIpInUseByPortForwarding")
	f.refused(f.update(alice, core.Routers, "router", `'external_gateway_info':null`), "RouterExternalGatewayInUseByFloatingIp")
	f.refused(f.act(alice, "PUT routers/{id}/remove_router_interface", "router", `'subnet_id':'$sub'`), "RouterInterfaceInUseByFloatingIP")

	f.check(f.remove(alice, core.Ports, "web"))
	f.equal("the floating IP's router once the port is deleted", get(f, core.FloatingIPs, "ip").RouterID, "")
	f.check(f.update(alice, core.Routers, "router", `'external_gateway_info':null`))
}

func TestOnlyAPortsOwnerOpensMoreOfIt(t *testing.T) {
	f := routed(t, core.Config{}).forwarding()
	create(f, admin, core.Ports, "bobs", `'project_id':'`+bob.ProjectID+`','network_id':'$net','fixed_ips':[{'ip_address':'10.0.0.99'}]`)
	create(f, admin, core.PortForwardings, "ip/lent", `'protocol':'tcp','internal_port_id':'$bobs','internal_ip_address':'10.0.0.99','external_port':80,'internal_port':80`)
	update := func(attributes string) error {
		return f.request(alice, "", func(tx *core.Tx) error {
			tx.PathValue = func(name string) string { return f.ids[map[string]string{"floatingip_id": "ip", "id": "lent"}[name]] }
			_, err := core.PortForwardings.UpdateObject(tx, f.input(attributes))
			return err
		})
	}
	f.check(update(`'external_port':81`))
	if update(`'internal_port':22`) == nil {
		t.Error("the floating IP's owner opened a further port of a neighbour's workload")
	}
}

func TestForwardingWaitsForEveryHost(t *testing.T) {
	f := leasing(t, core.Config{}).forwarding()
	const attributes = toWeb + `'external_port':80,'internal_port':80`
	_, err := tryCreate(f, alice, core.PortForwardings, "ip/forwarding", attributes)
	f.refused(err, "PortForwardingNotReady")
	f.addSharingHosts("old")
	create(f, alice, core.PortForwardings, "ip/forwarding", attributes)
}

func TestAFloatingIPIsActiveOnceItIsAnnouncedToo(t *testing.T) {
	f := newFixture(t, core.Config{})
	f.addSharingHosts("edge")
	f.route().forwarding()
	f.check(f.update(admin, core.Ports, "web", `'binding:host_id':'inner'`))
	f.check(f.update(alice, core.FloatingIPs, "ip", `'port_id':'$web'`))
	report := func(host, portHost string, elsewhere ...string) model.Status {
		f.check(f.Write(t.Context(), admin, func(tx *core.Tx) error {
			return core.UpdateFloatingIPStatuses(tx, host, rpc.FloatingIPStatuses{
				RouterID: f.ids["router"], PortID: f.ids["web"], PortHost: portHost, AnnouncedElsewhere: elsewhere,
				Statuses: map[string]model.Status{f.ids["ip"]: model.StatusActive},
			})
		}))
		return get(f, core.FloatingIPs, "ip").Status
	}
	f.equal("announced only", report("edge", "inner"), "DOWN")
	f.equal("translated", report("inner", "", f.ids["ip"]), "DOWN")
	f.equal("announced for another host", report("edge", "former"), "DOWN")
	f.equal("by a host that is no gateway", report("stranger", "inner"), "DOWN")
	f.equal("translated and announced", report("edge", "inner"), "ACTIVE")
}
