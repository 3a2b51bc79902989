//go:build root

package e2e

import (
	"fmt"
	"net/netip"
	"testing"

	"neutrino/agent/inspect"
	"neutrino/test/lab"
)

// forwardedIP is a floating IP for port forwardings.
type forwardedIP struct {
	cloud *lab.Cloud
	path  string
	addr  netip.Addr
}

func newForwardedIP(cloud *lab.Cloud) forwardedIP {
	made := cloud.Create("floatingips", lab.Fields{"floating_network_id": cloud.Public().ID})
	return forwardedIP{cloud, "floatingips/" + made.ID(), netip.MustParseAddr(made["floating_ip_address"].(string))}
}

// forward leads a port to the workload's memberPort, and returns the forwarding's id.
func (f forwardedIP) forward(protocol string, port uint16, to *lab.Workload) string {
	return f.cloud.Create(f.path+"/port_forwardings", lab.Fields{
		"protocol": protocol, "external_port": port, "internal_port_id": to.ID, "internal_ip_address": to.V4(), "internal_port": memberPort,
	}).ID()
}

func (s *routedFixture) testForwarding(t *testing.T) {
	watchForTenantAddresses(t, s.Lab)
	public, outside := newForwardedIP(s.cloud), s.Outside()
	servers, ids := map[uint16]*lab.Workload{2201: s.one, 2202: s.two, 2203: s.three, 2204: s.deep}, map[uint16]string{}
	for port, server := range servers {
		ids[port] = public.forward("tcp", port, server)
		public.forward("udp", port, server)
	}
	s.cloud.Await(public.path, "status", "ACTIVE")
	s.CatchUp(t)
	for port, server := range servers {
		for call, size := range map[lab.Call]int{lab.TCP(public.addr, port): megabyte, lab.UDP(public.addr, port): 1000} {
			if reply := outside.MustEcho(t, call.Via(lab.RemoteAddr, 0), size); reply.Server != server.Name || reply.Peer.Addr() != lab.RemoteAddr {
				t.Errorf("%v got %+v", call, reply)
			}
			for _, client := range []*lab.Workload{s.near, s.three, server} {
				if reply := client.MustEcho(t, call, size); reply.Server != server.Name {
					t.Errorf("%v from %s got %+v", call, client.Name, reply)
				}
			}
		}
	}

	h1 := s.Node("h1")
	owners := neutrinoJSON[[]inspect.Owner](t, h1, "neutrino where "+public.addr.String())
	if len(owners) != 1+2*len(servers) || owners[0].Announcer != "h1" && owners[0].Announcer != "h2" {
		t.Errorf("the address has the owners %s", asJSON(owners))
	}
	wantWords(t, h1.Run(t, "neutrino", "where", public.addr.String()), "port forwarding", "tcp/2203", s.three.Name, fmt.Sprint(memberPort))
	wantWords(t, h1.Run(t, "neutrino", "trace", "--from", s.near.Name, "--to", public.addr.String()+":2201"), "port forwarding", s.one.Name)
	lab.Eventually(t, "the forwarding's bytes", func() error {
		return atLeast(int(s.three.Host.Metrics(t).By("neutrino_port_forwarding_received_bytes_total", "port_forwarding")[ids[2203]]), megabyte)
	})

	s.cloud.Update(public.path+"/port_forwardings/"+ids[2201], lab.Fields{"internal_port_id": s.two.ID, "internal_ip_address": s.two.V4()})
	s.cloud.Delete(public.path + "/port_forwardings/" + ids[2202])
	s.CatchUp(t)
	checkShares(t, outside, lab.TCP(public.addr, 2201), map[string]int{s.two.Name: 1})
	s.ExpectDrops(t, "port_closed")
	outside.Blocked(t, lab.TCP(public.addr, 2202))
}
