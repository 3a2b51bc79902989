package core_test

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"neutrino/control/core"
	"neutrino/control/engine"
	"neutrino/control/model"
	"neutrino/control/rpc"
)

// tight is routed, with a $spare public subnet and a $shared network that each have one address. h1 and h2 confirm releases.
func tight(t *testing.T, config core.Config) *fixture {
	f := routed(t, config)
	const oneAddress = `'ip_version':4,'cidr':'198.51.100.0/24','allocation_pools':[{'start':'198.51.100.9','end':'198.51.100.9'}]`
	create(f, admin, core.Subnets, "spare", `'network_id':'$public',`+oneAddress)
	create(f, admin, core.Networks, "shared", `'shared':true`)
	create(f, admin, core.Subnets, "sharedsub", `'network_id':'$shared',`+oneAddress)
	create(f, alice, core.Ports, "vm", `'network_id':'$net'`)
	f.beat("h1", model.FeatureReleases)
	f.beat("h2", model.FeatureReleases)
	return f
}

func (f *fixture) beat(host string, features ...model.Feature) {
	_, _, err := f.CreateOrUpdateAgent(f.Context(), host, model.AgentState{AgentType: model.AgentL2, Features: features})
	f.check(err)
}

func (f *fixture) releases() rpc.ReleasePage {
	return read(f, func(tx *core.Tx) (rpc.ReleasePage, error) { return core.GetReleases(tx, "", rpc.ReleaseQuery{}) })
}

// confirm has a host confirm every release so far, and say that it holds the named objects.
func (f *fixture) confirm(host string, holding ...string) {
	page := f.releases()
	confirmed := rpc.Confirmation{Through: page.Next, Epoch: page.Epoch}
	for _, name := range holding {
		confirmed.Holding = append(confirmed.Holding, f.ids[name])
	}
	f.check(f.ConfirmReleases(f.Context(), host, confirmed))
}

func (f *fixture) waitsFor(host string, err error) {
	f.Helper()
	if !engine.HasStatus(err, 409) || !strings.Contains(err.Error(), "host "+host+" has not") || !strings.Contains(err.Error(), "delete its agents") {
		f.Fatalf("got %v, want to wait for %s alone", err, host)
	}
}

func (f *fixture) float(who engine.Caller, attributes string) error {
	_, err := tryCreate(f, who, core.FloatingIPs, "fip", `'floating_network_id':'$public',`+attributes)
	return err
}

func (f *fixture) floatAndRelease() {
	f.check(f.float(alice, `'subnet_id':'$spare','port_id':'$vm'`))
	f.check(f.remove(alice, core.FloatingIPs, "fip"))
}

func (f *fixture) bobFloats() error { return f.float(bob, `'subnet_id':'$spare'`) }

func (f *fixture) bobPlugs() error {
	_, err := tryCreate(f, bob, core.Ports, "bobs", `'network_id':'$shared'`)
	return err
}

func TestAReleasedAddressWaitsForTheHostsThatHadIt(t *testing.T) {
	for name, test := range map[string]struct {
		// via is what h1 holds. The address is taken before h1 last confirms, and released after.
		via           string
		take, release func(*fixture) error
		retake        func(*fixture) error
	}{
		"a deleted floating IP": {"router",
			func(f *fixture) error { return f.float(alice, `'subnet_id':'$spare','port_id':'$vm'`) },
			func(f *fixture) error { return f.remove(alice, core.FloatingIPs, "fip") }, (*fixture).bobFloats},
		"one that left its port first": {"router",
			func(f *fixture) error { return f.float(alice, `'subnet_id':'$spare','port_id':'$vm'`) },
			func(f *fixture) error {
				f.check(f.update(alice, core.FloatingIPs, "fip", `'port_id':null`))
				return f.remove(alice, core.FloatingIPs, "fip")
			}, (*fixture).bobFloats},
		"one whose port went first, asked for by address": {"router",
			func(f *fixture) error { return f.float(alice, `'subnet_id':'$spare','port_id':'$vm'`) },
			func(f *fixture) error {
				f.check(f.remove(alice, core.Ports, "vm"))
				return f.remove(alice, core.FloatingIPs, "fip")
			}, func(f *fixture) error {
				return f.float(admin, `'project_id':'beta','floating_ip_address':'198.51.100.9'`)
			}},
		"a gateway": {"router",
			func(f *fixture) error {
				return f.update(alice, core.Routers, "router", `'external_gateway_info':{'network_id':'$public','external_fixed_ips':[{'subnet_id':'$spare'}]}`)
			},
			func(f *fixture) error { return f.update(alice, core.Routers, "router", `'external_gateway_info':{}`) }, (*fixture).bobFloats},
		"a VIP": {"public",
			func(f *fixture) error {
				_, err := tryCreate(f, alice, core.LoadBalancers, "lb", `'vip_subnet_id':'$spare'`)
				return err
			},
			func(f *fixture) error { return f.remove(alice, core.LoadBalancers, "lb") }, (*fixture).bobFloats},
		"a changed fixed IP": {"shared",
			func(f *fixture) error {
				_, err := tryCreate(f, alice, core.Ports, "port", `'network_id':'$shared'`)
				return err
			},
			func(f *fixture) error { return f.update(alice, core.Ports, "port", `'fixed_ips':[]`) }, (*fixture).bobPlugs},
		"a port that its host never told of, on a subnet that is made again": {"net",
			func(f *fixture) error {
				_, err := tryCreate(f, admin, core.Ports, "port", `'network_id':'$shared','project_id':'alpha','binding:host_id':'h1'`)
				return err
			},
			func(f *fixture) error {
				f.check(f.remove(alice, core.Ports, "port"))
				f.check(f.remove(admin, core.Subnets, "sharedsub"))
				_, err := tryCreate(f, admin, core.Subnets, "sharedsub",
					`'network_id':'$shared','ip_version':4,'cidr':'198.51.100.8/30','gateway_ip':'198.51.100.10'`)
				return err
			}, (*fixture).bobPlugs},
		"a physical network that is made again": {"router",
			func(f *fixture) error { return f.float(alice, `'subnet_id':'$spare','port_id':'$vm'`) },
			func(f *fixture) error {
				f.check(f.remove(alice, core.FloatingIPs, "fip"))
				f.check(f.update(alice, core.Routers, "router", `'external_gateway_info':{}`))
				f.check(f.remove(admin, core.Networks, "public"))
				create(f, admin, core.Networks, "public", `'router:external':true,'provider:network_type':'flat','provider:physical_network':'wan'`)
				_, err := tryCreate(f, admin, core.Subnets, "spare",
					`'network_id':'$public','ip_version':4,'cidr':'198.51.100.8/30','gateway_ip':'198.51.100.10'`)
				return err
			}, (*fixture).bobFloats},
	} {
		t.Run(name, func(t *testing.T) {
			f := tight(t, core.Config{})
			f.check(test.take(f))
			f.confirm("h1", test.via)
			f.confirm("h2", "net") // and never again
			f.check(test.release(f))
			f.check(f.ForgetConfirmedReleases(f.Context()))
			f.waitsFor("h1", test.retake(f))
			f.confirm("h1", test.via)
			f.check(test.retake(f))
			f.check(f.ForgetConfirmedReleases(f.Context()))
			f.equal("the releases left", f.releases().Releases, "[]")
		})
	}
}

func TestWhatEndsTheWaitForAHost(t *testing.T) {
	for name, end := range map[string]func(*fixture){
		"it lets go of the router": func(f *fixture) {
			f.check(f.ConfirmReleases(f.Context(), "h1", rpc.Confirmation{Epoch: f.releases().Epoch}))
		},
		"it is removed": func(f *fixture) {
			f.ids["agent"] = read(f, func(tx *core.Tx) (*core.Agent, error) { return core.Agents.First(tx, "host", "h1") }).ID
			f.check(f.remove(admin, core.Agents, "agent"))
		},
		"it runs an agent that cannot confirm": func(f *fixture) { f.beat("h1") },
	} {
		t.Run(name, func(t *testing.T) {
			f := tight(t, core.Config{})
			f.confirm("h1", "router")
			f.floatAndRelease()
			page := f.releases()
			f.check(f.ConfirmReleases(f.Context(), "h1",
				rpc.Confirmation{Holding: []string{f.ids["router"]}, Through: page.Next, Except: []string{page.Releases[0].ID}, Epoch: page.Epoch}))
			f.waitsFor("h1", f.bobFloats())
			end(f)
			f.check(f.bobFloats())
		})
	}
}

func TestAHostThatWasDeadAllTheWhileHoldsNoAddress(t *testing.T) {
	f := tight(t, core.Config{})
	f.confirm("h1", "router")
	f.now = f.now.Add(2 * core.DefaultAgentDownTime)
	f.floatAndRelease()
	f.check(f.bobFloats())
}

func TestAReleaseSurvivesARestore(t *testing.T) {
	f := tight(t, core.Config{})
	f.confirm("h1", "router")
	f.floatAndRelease()
	var backup bytes.Buffer
	f.check(f.Store.Backup(f.Context(), &backup))
	before := f.releases()
	f.check(f.Store.Restore(f.Context(), &backup, true))
	if f.ConfirmReleases(f.Context(), "h1", rpc.Confirmation{Through: before.Next, Epoch: before.Epoch}) == nil {
		t.Error("a confirmation from before the restore was taken")
	}
	f.waitsFor("h1", f.bobFloats())
	f.confirm("h1", "router")
	f.check(f.bobFloats())
}

func TestHeldAddressesCountTowardsTheirProjectsQuota(t *testing.T) {
	f := tight(t, core.Config{DefaultQuotas: map[string]int{"floatingip": 4}})
	f.confirm("h1", "router")
	addresses := map[string]bool{}
	for range 10 {
		addresses[create(f, alice, core.FloatingIPs, "fip", `'floating_network_id':'$public','port_id':'$vm'`).Address.String()] = true
		f.check(f.remove(alice, core.FloatingIPs, "fip"))
	}
	f.equal("the addresses that it has had beside its gateway's", len(addresses), "3")
	f.waitsFor("h1", f.float(alice, `'subnet_id':'$spare'`))

	for _, route := range f.Routes {
		if route.Path == "network-ip-availabilities/{id}" {
			f.check(f.request(admin, "public", func(tx *core.Tx) error {
				shown, err := route.Handle(tx)
				network := shown.(core.Object)["network_ip_availability"].(core.Object)
				f.equal("the used and held addresses", fmt.Sprint(network["used_ips"], network["held_ips"]), "4 3")
				return err
			}))
		}
	}
	f.confirm("h1", "router")
	f.floatAndRelease()
	f.check(f.float(alice, `'subnet_id':'$spare'`)) // its own, at once
}

func TestAProjectsHeldAddressesLeaveOthersHalfOfASubnet(t *testing.T) {
	f := tight(t, core.Config{})
	create(f, admin, core.Networks, "shared", `'shared':true`)
	create(f, admin, core.Subnets, "small", `'network_id':'$shared','ip_version':4,'cidr':'10.9.0.0/28'`)
	create(f, admin, core.Ports, "there", `'network_id':'$shared','binding:host_id':'h1'`)
	f.confirm("h1", "shared")
	for range 20 {
		create(f, alice, core.Ports, "job", `'network_id':'$shared'`)
		f.check(f.remove(alice, core.Ports, "job"))
	}
	for range 6 {
		f.check(f.bobPlugs())
	}
	f.waitsFor("h1", f.bobPlugs())
}

func TestAProxysAddressIsKeptFromAnotherProjectsProxy(t *testing.T) {
	f := tight(t, core.Config{})
	plug := func(who engine.Caller) error {
		port := &core.Port{NetworkID: f.ids["shared"], DeviceOwner: model.OwnerProxy, Host: "h1", ServesProject: who.ProjectID}
		return f.Write(f.Context(), engine.System, func(tx *core.Tx) error {
			if err := core.CreatePort(tx, port); err != nil {
				return err
			}
			return core.Ports.Remove(tx, port.ID)
		})
	}
	f.confirm("h2")
	f.check(plug(alice))
	f.check(plug(alice))
	f.waitsFor("h1", plug(bob))
	f.confirm("h1")
	f.check(plug(bob))
}
