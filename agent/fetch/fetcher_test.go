package fetch

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"neutrino/control/model"
	"neutrino/control/rpc"
)

func TestAHostHoldsWhatItsPortsReachAndNoMore(t *testing.T) {
	run(t, func(s *server, h *host) {
		s.put(&model.Network{ID: "blue", RouterIDs: []string{"router"}}, &model.Network{ID: "green"}, &model.Network{ID: "far"})
		s.put(&model.Router{ID: "router", Interfaces: []model.RouterInterface{{NetworkID: "blue"}, {NetworkID: "green"}}})
		s.put(groupNaming("web", "clients"), groupNaming("clients", "admins"), groupNaming("admins", ""))
		s.put(port("local", "blue", "h1", "web"), port("routed", "green", "h2"))
		s.put(port("client", "far", "h2", "clients"), port("admin", "far", "h2", "admins"))
		h.start()
		// A remote group's own rules are not enforced here, so its remote group is not held.
		h.holds("blue", "client", "clients", "green", "h1", "local", "routed", "router", "web")

		s.change(port("local", "blue", "h2", "web"), rpc.PortUpdate, rpc.HostScope("h1"))
		h.holds("h1")
		if scopes := s.subscribed(); !slices.Equal(scopes, []rpc.Scope{rpc.ScopeAll, rpc.HostScope("h1")}) {
			t.Errorf("it still listens to %v", scopes)
		}
	})
}

func TestAPluggedPortIsHeldUntilItIsUnplugged(t *testing.T) {
	run(t, func(s *server, h *host) {
		s.put(&model.Network{ID: "blue"}, port("unbound", "blue", ""))
		h.start()
		ticket := h.SetPlugged([]string{"unbound"})
		h.holds("h1", "unbound")
		if h.seen().last.Plugged != ticket {
			t.Errorf("the update covers ticket %d, not %d", h.seen().last.Plugged, ticket)
		}
		h.SetPlugged(nil)
		h.holds("h1")
	})
}

func TestWhatIsScheduledToAHostIsHeldWithoutAPort(t *testing.T) {
	run(t, func(s *server, h *host) {
		s.put(&model.Network{ID: "public"})
		h.start()
		router := &model.Router{ID: "router", Gateway: &model.RouterInterface{NetworkID: "public"}, GatewayHosts: []string{"h1"}}
		s.change(router, rpc.RouterAddedToAgent, rpc.HostScope("h1"))
		h.holds("h1", "public", "router")
		s.change(&model.Router{ID: "router"}, rpc.RouterRemovedFromAgent, rpc.HostScope("h1"))
		h.holds("h1")
	})
}

func TestANewPortWaitsForAllThatItNeeds(t *testing.T) {
	run(t, func(s *server, h *host) {
		s.put(&model.Network{ID: "blue"}, groupNaming("web", "clients"), groupNaming("clients", ""), port("client", "far", "h2", "clients"))
		h.start()
		s.spoil(fault{delay: 2 * time.Second}, "client")
		s.change(port("local", "blue", "h1", "web"), rpc.PortUpdate, rpc.HostScope("h1"))
		time.Sleep(2 * time.Second * 9 / 10)
		h.holds("blue", "clients", "h1")
		time.Sleep(time.Second)
		h.holds("blue", "client", "clients", "h1", "local", "web")
	})
}

func TestTheLogMakesUpForALostCastAndRepeatsNoFetch(t *testing.T) {
	run(t, func(s *server, h *host) {
		s.put(&model.Network{ID: "blue"}, port("local", "blue", "h1"))
		h.start()
		for mtu, lost := range map[int]bool{1400: false, 1300: true} {
			s.loseCasts(lost)
			fetches := s.count(rpc.GetNetworksDetailsList.Verb, func() {
				s.change(&model.Network{ID: "blue", MTU: mtu}, rpc.NetworkUpdate, rpc.ObjectScope("blue"))
				time.Sleep(3 * logInterval)
			})
			if got := h.object(rpc.KindNetwork, "blue").(*model.Network).MTU; got != mtu || fetches != 1 {
				t.Errorf("with the cast lost: %t, the MTU is %d after %d fetches", lost, got, fetches)
			}
		}
	})
}

func TestReadLogCoversAllThatWasCommitted(t *testing.T) {
	run(t, func(s *server, h *host) {
		s.put(&model.Network{ID: "blue"})
		h.start()
		s.loseCasts(true)
		s.change(port("local", "blue", "h1"), rpc.PortUpdate, rpc.HostScope("h1"))
		h.holds("h1")
		ticket := h.ReadLog()
		if h.holds("blue", "h1", "local"); h.seen().last.Log != ticket || h.seen().syncs != 1 {
			t.Errorf("it covers ticket %d, not %d, after %d full syncs", h.seen().last.Log, ticket, h.seen().syncs)
		}
	})
}

func TestAHostThatFallsOffTheLogSyncsInFull(t *testing.T) {
	run(t, func(s *server, h *host) {
		s.put(&model.Network{ID: "blue"}, port("local", "blue", "h1"), port("gone", "blue", "h2"))
		h.start()
		s.edit(func() {
			delete(s.objects, rpc.Ref{Kind: rpc.KindPort, ID: "gone"})
			s.sequence++
			s.floor = s.sequence
		})
		time.Sleep(2 * logInterval)
		if h.holds("blue", "h1", "local"); h.seen().syncs != 2 {
			t.Errorf("it made %d full syncs", h.seen().syncs)
		}
	})
}

func TestALongListIsFetchedInPages(t *testing.T) {
	run(t, func(s *server, h *host) {
		s.put(&model.Network{ID: "blue"}, port("local", "blue", "h1"))
		want := []string{"blue", "h1", "local"}
		for i := range 2*pageSize + 1 {
			want = append(want, fmt.Sprint("port", i))
			s.put(port(want[len(want)-1], "blue", "h2"))
		}
		if pages := s.count(rpc.GetPortsBySubnet.Verb, h.start); pages != 3 {
			t.Errorf("it fetched %d pages", pages)
		}
		h.holds(want...)
	})
}

func TestAnotherTunnelTypeEndsTheFetcher(t *testing.T) {
	run(t, func(_ *server, h *host) {
		h.config.Endpoint = func() rpc.Endpoint { return rpc.Endpoint{TunnelType: model.TunnelGRE} }
		if err := h.Run(h.t.Context()); !errors.Is(err, ErrTunnelType) {
			t.Errorf("it ended with %v", err)
		}
	})
}

func TestHealthVerdicts(t *testing.T) {
	const up, down = model.StatusOnline, model.StatusError
	first, second := rpc.Verdict{MemberID: "first", Health: down}, rpc.Verdict{MemberID: "second", Health: down}
	back := rpc.Verdict{MemberID: "first", Health: up}
	for name, test := range map[string]struct {
		transactions [][]rpc.Verdict
		// heard are indexes into all the transactions' casts, in the order of their arrival.
		heard   []int
		want    []model.Status
		fetches int
	}{
		"one costs no fetch":             {[][]rpc.Verdict{{first}}, []int{0}, []model.Status{down, up}, 0},
		"nor do two in one transaction":  {[][]rpc.Verdict{{first, second}}, []int{0, 1}, []model.Status{down, down}, 0},
		"nor does a change of mind":      {[][]rpc.Verdict{{first}, {back}}, []int{0, 1}, []model.Status{up, up}, 0},
		"a lost one is fetched":          {[][]rpc.Verdict{{first}}, nil, []model.Status{down, up}, 1},
		"so is one of two":               {[][]rpc.Verdict{{first, second}}, []int{0}, []model.Status{down, down}, 1},
		"an old one undoes no newer one": {[][]rpc.Verdict{{first}, {back}}, []int{1, 0}, []model.Status{up, up}, 1},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(s *server, h *host) {
				members := []model.Member{{ID: "first", Health: up}, {ID: "second", Health: up}}
				s.put(&model.LoadBalancer{ID: "lb", Hosts: []string{"h1"}, Pools: []model.Pool{{Members: members}}})
				h.start()
				delivered := h.object(rpc.KindBalancer, "lb").(*model.LoadBalancer)
				fetches := s.count(rpc.GetLogicalDevice.Verb, func() {
					var casts []rpc.Change
					for _, verdicts := range test.transactions {
						casts = append(casts, s.commitVerdicts("lb", members, verdicts)...)
					}
					for _, i := range test.heard {
						s.cast(casts[i])
					}
					time.Sleep(2 * logInterval)
				})
				held := h.object(rpc.KindBalancer, "lb").(*model.LoadBalancer).Pools[0].Members
				if got := []model.Status{held[0].Health, held[1].Health}; !slices.Equal(got, test.want) || fetches != test.fetches {
					t.Errorf("the members are %v after %d fetches", got, fetches)
				}
				if delivered.Pools[0].Members[0].Health != up {
					t.Error("an object that had been delivered was modified")
				}
			})
		})
	}
}

func TestAFloatingIPsPolicyIsHeldWhereverItsPortIs(t *testing.T) {
	run(t, func(s *server, h *host) {
		vip := port("vip", "blue", "")
		vip.FloatingIPs = []model.FloatingIP{{QoSPolicyID: "limit"}}
		s.put(&model.Network{ID: "blue"}, &model.QoSPolicy{ID: "limit"}, port("local", "blue", "h1"), vip)
		h.start()
		h.holds("blue", "h1", "limit", "local", "vip")
		s.change(port("vip", "blue", ""), rpc.PortUpdate, rpc.ObjectScope("blue"))
		h.holds("blue", "h1", "local", "vip")
	})
}
