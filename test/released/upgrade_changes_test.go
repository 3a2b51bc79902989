//go:build root && long

package released

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"testing"

	"neutrino/test/lab"
)

const takeoversMetric = "neutrino_gateway_takeovers_total"

// awaitGateway waits until every host has heard its peers' liveness probes, and all agree that h1
// announces the router and the public VIP.
func (s *site) awaitGateway(t *testing.T) {
	t.Helper()
	for _, h := range s.hosts {
		lab.Eventually(t, h.Name+" to see h1 as the gateway", func() error {
			text, err := h.Agent(t.Context(), http.MethodGet, "/v1/status")
			lab.Must(t, err)
			gateways := decode[struct {
				Gateways struct {
					Standings []struct {
						Host, Standing string
						Stopped        bool `json:"agent_stopped"`
					}
					Addresses []struct {
						Address   netip.Addr
						Holder    string
						Announced bool
					}
				}
			}](t, text).Gateways
			fit, agreed := 0, 0
			for _, peer := range gateways.Standings {
				if peer.Host != "h3" && peer.Standing == "fit" && !peer.Stopped {
					fit++
				}
			}
			for _, held := range gateways.Addresses {
				if (held.Address == s.routerAddress || held.Address == s.front) && held.Holder == "h1" && held.Announced == (h.Name == "h1") {
					agreed++
				}
			}
			// h3 only sends through the router, so it does not follow the VIP's address.
			if fit != 2 || agreed != map[string]int{"h1": 2, "h2": 2, "h3": 1}[h.Name] {
				return fmt.Errorf("it sees %+v", gateways)
			}
			return nil
		})
	}
}

// checkGateway also notices an address that moved and came back.
func (s *site) checkGateway(t *testing.T) {
	t.Helper()
	s.awaitGateway(t)
	for _, h := range s.hosts {
		if more := h.Metrics(t).Sum(takeoversMetric) - h.takeovers; more != 0 {
			t.Errorf("%s took over %v addresses", h.Name, more)
		}
	}
}

// neighbour is the host after the one at an index.
func (s *site) neighbour(index int) *host { return s.hosts[(index+1)%len(s.hosts)] }

// checkNewRule opens a port number on every host, with no full sync.
func (s *site) checkNewRule(t *testing.T) {
	t.Run("a new rule", func(t *testing.T) {
		s.serial++
		port := 9000 + s.serial
		for i, h := range s.hosts {
			h.member.Serve(t, port)
			h.AwaitDrop(t, "ingress_denied", func() { s.neighbour(i).member.Blocked(t, lab.UDP(h.member.V4(), port)) })
		}
		s.cloud.In(t).Rule(s.group, lab.Allow("udp", port, "10.0.0.0/24"))
		for i, h := range s.hosts {
			s.neighbour(i).member.Reach(t, lab.UDP(h.member.V4(), port))
		}
	})
}

// checkNewPorts plugs a port on every host, which the server must call ACTIVE and the others must learn of.
func (s *site) checkNewPorts(t *testing.T) {
	t.Run("new ports", func(t *testing.T) {
		s.lab.ExpectDrops(t, lab.PluggingDrops...)
		for _, h := range s.hosts {
			s.serial++
			s.lab.Options.Binary = cmp.Or(s.binaries[h.Name+"/agent"], s.release)
			added := s.cloud.In(t).Workload(fmt.Sprint("added", s.serial), h.Name, s.network, lab.Groups(s.group))
			added.Serve(t, echoPort)
			for _, peer := range s.hosts {
				peer.public.Reach(t, lab.TCP(added.V4(), echoPort))
			}
			added.Reach(t, lab.TCP(lab.RemoteAddr, echoPort))
		}
	})
}

// checkHealthMonitor has each member in turn fail its checks and recover. It answers clients all the
// while, so a host that has missed the verdict is seen to pick it.
func (s *site) checkHealthMonitor(t *testing.T) {
	for _, h := range s.hosts {
		h.stopHealth()
		s.awaitPicked(t, h.member, false)
		h.stopHealth = h.member.Serve(s.owner, healthPort)
		s.awaitPicked(t, h.member, true)
	}
}

func (s *site) awaitPicked(t *testing.T, member *lab.Workload, want bool) {
	t.Helper()
	clients := map[*lab.Node]netip.Addr{s.lab.Outside(): s.front}
	for _, h := range s.hosts {
		clients[h.public.Node] = s.vip
	}
	lab.Eventually(t, "every host to follow the health of "+member.Name, func() (err error) {
		for client, vip := range clients {
			spread := client.Spread(t, lab.TCP(vip, monitoredPort), len(s.hosts))
			if picked := spread[member.Name] > 0; picked != want || len(spread) < len(s.hosts)-1 {
				err = errors.Join(err, fmt.Errorf("%s reaches %v", client.Name, spread))
			}
		}
		return err
	})
}
