package sim

import (
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"sync"
	"testing"
	"time"

	"neutrino/agent/tables"
	"neutrino/loader"
)

func (s *Sim) publicNetwork() string {
	id := s.Create("networks", Fields{"router:external": true, "provider:network_type": "flat", "provider:physical_network": PhysicalNetwork})
	s.Create("subnets", Fields{"network_id": id, "ip_version": 4, "cidr": "203.0.113.0/24"})
	return id
}

// awaitFresh waits until each host's maps are those of an agent with no past.
func (s *Sim) awaitFresh() {
	s.t.Helper()
	for _, host := range s.Hosts {
		s.Eventually(host.Config.Host+" to equal a fresh agent", func() error {
			want := host.FreshContents()
			return host.Contents().Diff(want)
		})
	}
}

// fixture is two hosts with a port each, on one network and in one group that admits its own members.
type fixture struct {
	*Sim
	h1, h2                 *Host
	network, subnet, group string
	port1, port2           string
}

func newFixture(t *testing.T) *fixture {
	t.Parallel()
	s := &fixture{Sim: New(t)}
	s.h1, s.h2 = s.AddHost(true).Start(), s.AddHost(false).Start()
	s.network = s.Create("networks", Fields{})
	s.subnet = s.Create("subnets", Fields{"network_id": s.network, "ip_version": 4, "cidr": "10.0.0.0/16"})
	s.group = s.Create("security-groups", Fields{"name": "members"})
	s.Create("security-group-rules", Fields{"security_group_id": s.group, "direction": "ingress", "remote_group_id": s.group})
	s.port1, s.port2 = s.workload(s.h1), s.workload(s.h2)
	s.awaitFresh()
	return s
}

func (s *fixture) portFields() Fields {
	return Fields{"network_id": s.network, "security_groups": []string{s.group}}
}

func (s *fixture) workload(on *Host) string {
	s.t.Helper()
	port := s.Create("ports", s.portFields())
	on.Plug(port)
	s.Await("ports", port, "status", "ACTIVE")
	return port
}

// route gives the network a router, and port1 a floating IP.
func (s *fixture) route() {
	public := s.publicNetwork()
	router := s.Create("routers", Fields{"external_gateway_info": Fields{"network_id": public}})
	_, err := s.Request(http.MethodPut, "routers/"+router+"/add_router_interface", Fields{"subnet_id": s.subnet})
	s.must(err)
	s.Await("floatingips", s.Create("floatingips", Fields{"floating_network_id": public, "port_id": s.port1}), "status", "ACTIVE")
	s.awaitFresh()
}

// balance gives the network a load balancer whose one member is port1.
func (s *fixture) balance() (balancer, pool, member string) {
	balancer = s.Create("lbaas/loadbalancers", Fields{"vip_subnet_id": s.subnet})
	add := func(collection string, fields Fields) string {
		s.Await("lbaas/loadbalancers", balancer, "provisioning_status", "ACTIVE")
		return s.Create(collection, fields)
	}
	listener := add("lbaas/listeners", Fields{"loadbalancer_id": balancer, "protocol": "TCP", "protocol_port": 80, "allowed_cidrs": []string{"10.0.0.0/8"}})
	pool = add("lbaas/pools", Fields{"listener_id": listener, "protocol": "TCP", "lb_algorithm": "ROUND_ROBIN"})
	member = add("lbaas/pools/"+pool+"/members", Fields{"address": s.address(s.port1), "protocol_port": 80})
	s.Await("lbaas/loadbalancers", balancer, "provisioning_status", "ACTIVE")
	return balancer, pool, member
}

func (s *fixture) address(port string) netip.Addr {
	return netip.MustParseAddr(s.Get("ports", port)["fixed_ips"].([]any)[0].(Fields)["ip_address"].(string))
}

// awaitMember waits until the host has, or lacks, the address in a prefix set.
func (s *fixture) awaitMember(host *Host, address netip.Addr, want bool) {
	s.t.Helper()
	s.Eventually(fmt.Sprintf("membership of %s to be %t", address, want), func() error {
		sets, err := tables.PrefixSets.In(host.Tables()).All()
		found := false
		for key := range sets {
			found = found || key.Address == loader.IPOf(address)
		}
		if found != want {
			return fmt.Errorf("it is %t", found)
		}
		return err
	})
}

func wantCount(got, want int) error {
	if got != want {
		return fmt.Errorf("there are %d of %d", got, want)
	}
	return nil
}

// awaitCalls waits until the host has made so many more calls of a verb.
func (s *fixture) awaitCalls(host *Host, verb string, more int) {
	s.t.Helper()
	want := host.Calls(verb) + more
	s.Eventually("calls of "+verb, func() error {
		if got := host.Calls(verb); got < want {
			return fmt.Errorf("there are %d of %d", got, want)
		}
		return nil
	})
}

// stall holds the host's answers to a verb, and returns once it holds one.
func (s *fixture) stall(host *Host, verb string, cause func()) (release func()) {
	held, released := make(chan struct{}), make(chan struct{})
	hold := sync.OnceFunc(func() { close(held) })
	host.Intercept(func(ctx context.Context, exchange *Exchange) {
		if exchange.Verb == verb {
			hold()
			select {
			case <-released:
			case <-ctx.Done():
			}
		}
	})
	cause()
	<-held
	return func() { close(released) }
}

// catchUp returns once the host has applied all that the log held at the call.
func (s *fixture) catchUp(host *Host) {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(s.t.Context(), time.Minute)
	defer cancel()
	s.must(host.Agent.CatchUp(ctx))
}
