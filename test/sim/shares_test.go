package sim

import (
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"neutrino/agent/apply"
	"neutrino/agent/tables"
	"neutrino/loader"
)

func rowsOf[K, V comparable](host *Host, m *apply.Map[K, V]) map[K]V {
	rows, err := m.In(host.Tables()).All()
	host.sim.must(err)
	return rows
}

// fill restarts the agent with no free entry in any of these maps, apart from some spare ones.
func (s *fixture) fill(host *Host, spare int, names ...string) {
	host.Stop()
	for _, name := range names {
		host.tables.memory.Sizes[name] = spare
		for _, line := range host.Contents() {
			if strings.HasPrefix(line, name+" ") {
				host.tables.memory.Sizes[name]++
			}
		}
	}
	host.Start()
}

func (s *fixture) change(host *Host, path, key string, fields Fields) {
	s.t.Helper()
	_, err := s.Request(http.MethodPut, path, Fields{key: fields})
	s.must(err)
	s.catchUp(host)
}

func pairs(count int) (pairs []Fields) {
	for i := range count {
		pairs = append(pairs, Fields{"ip_address": fmt.Sprintf("10.9.%d.0/24", i)})
	}
	return pairs
}

func TestTheProjectThatIsOverItsShareFails(t *testing.T) {
	s := newFixture(t)
	s.fill(s.h1, 12, "sources")
	network := s.Create("networks", Fields{"project_id": "noisy"})
	s.Create("subnets", Fields{"project_id": "noisy", "network_id": network, "ip_version": 4, "cidr": "10.0.0.0/24"})
	noisy := s.Create("ports", Fields{"project_id": "noisy", "network_id": network, "allowed_address_pairs": pairs(10)})
	s.h1.Plug(noisy)
	s.Await("ports", noisy, "status", "ACTIVE")

	late := s.workload(s.h1)
	s.Await("ports", noisy, "status", "ERROR")
	want := s.h1.Contents()
	s.h1.Crash()
	s.h1.Start()
	s.must(s.h1.Contents().Diff(want))
	if failing := fmt.Sprint(s.h1.Status().Failing); !strings.Contains(failing, "map sources is full, and project noisy needs 12 entries of it but has a share of 10") {
		t.Errorf("the failures are %s", failing)
	}
	s.Delete("ports", late)
	s.Await("ports", noisy, "status", "ACTIVE")
	s.h1.Unplug(late)
	s.awaitFresh()
}

func TestAFailingPortLosesWhatIsTakenFromIt(t *testing.T) {
	s := newFixture(t)
	update := func(fields Fields) { s.change(s.h1, "ports/"+s.port1, "port", fields) }
	entry := func() loader.Port { return slices.Collect(maps.Values(rowsOf(s.h1, tables.Ports)))[0] }
	update(Fields{"allowed_address_pairs": pairs(1)})
	s.fill(s.h1, 0, "sources")
	update(Fields{"allowed_address_pairs": pairs(5)[1:], "security_groups": []string{}})
	s.Await("ports", s.port1, "status", "ERROR")
	if sources := rowsOf(s.h1, tables.Sources); len(sources) != 2 || entry().GroupCount != 0 {
		t.Errorf("the port is %+v, with the sources %v", entry(), sources)
	}

	update(Fields{"allowed_address_pairs": pairs(0), "port_security_enabled": false})
	s.Await("ports", s.port1, "status", "ACTIVE")
	update(Fields{"allowed_address_pairs": pairs(5), "port_security_enabled": true})
	if !entry().Filtered {
		t.Error("port security is still off")
	}
	update(Fields{"admin_state_up": false})
	s.must(wantCount(len(rowsOf(s.h1, tables.Ports)), 0))
}

func TestAFailingListenerLosesTheClientsThatAreTakenFromIt(t *testing.T) {
	s := newFixture(t)
	balancer, _, _ := s.balance()
	s.awaitFresh()
	listener := "lbaas/listeners/" + s.Get("lbaas/loadbalancers", balancer)["listeners"].([]any)[0].(Fields)["id"].(string)
	services := rowsOf(s.h1, tables.Services)
	s.fill(s.h1, 0, "prefix_sets")
	s.change(s.h1, listener, "listener", Fields{"allowed_cidrs": []string{"10.1.0.0/16", "10.2.0.0/16"}})
	s.Await("lbaas/loadbalancers", balancer, "provisioning_status", "ERROR")
	s.awaitMember(s.h1, netip.MustParseAddr("10.0.0.0"), false)
	if got := rowsOf(s.h1, tables.Services); !maps.Equal(got, services) || len(rowsOf(s.h1, tables.Schedules)) == 0 {
		t.Errorf("the services are %+v, not %+v, or have no schedule", got, services)
	}
}
