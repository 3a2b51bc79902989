//go:build root

package lb

import (
	"context"
	"net"
	"sync"
	"testing"

	"github.com/vishvananda/netlink"

	"neutrino/agent/hostnet"
	"neutrino/agent/managertest"
	"neutrino/control/model"
	"neutrino/control/rpc"
)

// loopbackPlugger gives each port a namespace that has only its loopback, where a member listens.
type loopbackPlugger struct {
	mu        sync.Mutex
	member    net.Listener
	unplugged []string
}

func (p *loopbackPlugger) Plug(context.Context, model.Port, model.Network) (*hostnet.Namespace, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	namespace, err := hostnet.NewNamespace()
	if err != nil {
		return nil, err
	}
	return namespace, namespace.Do(func() (err error) {
		if err = netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: 1}}); err == nil {
			p.member, err = net.Listen("tcp", "127.0.0.1:8080")
		}
		return err
	})
}

func (p *loopbackPlugger) Unplug(_ context.Context, portID string) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.unplugged = append(p.unplugged, portID)
	return nil
}

func TestMembersAreProbedAndPortsGivenBack(t *testing.T) {
	plugger := &loopbackPlugger{}
	rig := newCloud(t, "h1", plugger)
	setBalancer(rig, func(b *model.LoadBalancer) {
		b.Hosts = []string{"h1"} // With no second host, it probes its own members too.
		pool := &b.Pools[0]
		pool.Monitor = &model.HealthMonitor{Type: "TCP", DelaySeconds: 1, TimeoutSeconds: 1, MaxRetries: 1, MaxRetriesDown: 1}
		pool.Members[0].MonitorAddress = ip("127.0.0.1")
		pool.Members[1].MonitorAddress, pool.Members[1].MonitorPort = ip("127.0.0.1"), 9
	})
	rig.Advance(1)
	equal(t, "ports asked for", managertest.TakeCalls(rig, rpc.PlugVIPPort), []rpc.ID{{ID: "front"}})
	addPort(rig, 15, "front", "10.0.0.15", "h1", asProbe)
	addPort(rig, 16, "back", "10.1.0.16", "h1", asProbe)

	reported := map[string]model.Status{}
	awaitReports := func(first model.Status) {
		t.Helper()
		rig.Await("the server hears of the members", func() bool {
			for _, updates := range managertest.TakeCalls(rig, rpc.UpdateStatus) {
				for _, update := range updates {
					reported[update.ObjectID] = update.Status
				}
			}
			return reported["member1"] == first && reported["member2"] == model.StatusError
		})
	}
	awaitReports(model.StatusOnline)
	equal(t, "schedule before the server's copy has changed", scheduled(rig), []model.Number{1})
	if err := plugger.member.Close(); err != nil {
		t.Fatal(err)
	}
	awaitReports(model.StatusError)
	equal(t, "schedule with both down", scheduled(rig), nil)

	awaitReturn := func(portID string) {
		t.Helper()
		var returned []rpc.ID
		rig.Await("a port is given back", func() bool {
			returned = managertest.TakeCalls(rig, rpc.UnplugVIPPort)
			return len(returned) > 0
		})
		equal(t, "port given back", returned, []rpc.ID{{ID: portID}})
		equal(t, "port unplugged", plugger.unplugged[len(plugger.unplugged)-1], portID)
	}
	equal(t, "orphans removed before a full sync", plugger.unplugged, nil)
	rig.Manager.Synced()
	awaitReturn("port16")
	setBalancer(rig)
	awaitReturn("port15")
	equal(t, "verdicts left", rig.Health.Len(), 0)
}
