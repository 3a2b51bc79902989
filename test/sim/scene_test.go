package sim

import (
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"sync"
	"testing"

	"neutrino/agent/tables"
	"neutrino/control/rpc"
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

// scene is two hosts with a port each, on one network and in one group that admits its own members.
type scene struct {
	*Sim
	h1, h2                 *Host
	network, subnet, group string
	port1, port2           string
}

func newScene(t *testing.T) *scene {
	t.Parallel()
	s := &scene{Sim: New(t)}
	s.h1, s.h2 = s.AddHost(true).Start(), s.AddHost(false).Start()
	s.network = s.Create("networks", Fields{})
	s.subnet = s.Create("subnets", Fields{"network_id": s.network, "ip_version": 4, "cidr": "10.0.0.0/16"})
	s.group = s.Create("security-groups", Fields{"name": "members"})
	s.Create("security-group-rules", Fields{"security_group_id": s.group, "direction": "ingress", "remote_group_id": s.group})
	s.port1, s.port2 = s.workload(s.h1), s.workload(s.h2)
	s.awaitFresh()
	return s
}

func (s *scene) portFields() Fields {
	return Fields{"network_id": s.network, "security_groups": []string{s.group}}
}

func (s *scene) workload(on *Host) string {
	s.t.Helper()
	port := s.Create("ports", s.portFields())
	on.Plug(port)
	s.Await("ports", port, "status", "ACTIVE")
	return port
}

// route gives the network a router, and port1 a floating IP.
func (s *scene) route() {
	public := s.publicNetwork()
	router := s.Create("routers", Fields{"external_gateway_info": Fields{"network_id": public}})
	_, err := s.Request(http.MethodPut, "routers/"+router+"/add_router_interface", Fields{"subnet_id": s.subnet})
	s.must(err)
	s.Await("floatingips", s.Create("floatingips", Fields{"floating_network_id": public, "port_id": s.port1}), "status", "ACTIVE")
	s.awaitFresh()
}

func (s *scene) address(port string) netip.Addr {
	return netip.MustParseAddr(s.Get("ports", port)["fixed_ips"].([]any)[0].(Fields)["ip_address"].(string))
}

// awaitMember waits until the host has, or lacks, the address in a prefix set.
func (s *scene) awaitMember(host *Host, address netip.Addr, want bool) {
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
func (s *scene) awaitCalls(host *Host, verb string, more int) {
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
func (s *scene) stall(host *Host, verb string, cause func()) (release func()) {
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
func (s *scene) catchUp(host *Host) {
	s.t.Helper()
	s.awaitCalls(host, rpc.GetChanges.Verb, 3)
	host.Status()
	host.Status()
}
