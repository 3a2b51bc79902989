package sim

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"testing"

	"neutrino/agent/tables"
	"neutrino/control/model"
	"neutrino/loader"
)

// share returns the slices that a host's programs may give out, of the only router.
func (h *Host) share() (set model.SliceSet) {
	for _, share := range rowsOf(h, tables.SNATShares) {
		set = share.Slices.Words
	}
	return set
}

// use has one of a host's workloads hold so many slices of its share, as the programs would.
func (h *Host) use(count int) {
	lease := slices.MinFunc(slices.Collect(maps.Keys(rowsOf(h, tables.SNATLeases))), func(a, b loader.SNATLeaseKey) int { return int(a.Port) - int(b.Port) })
	holding := loader.SNATHolding{Slices: loader.SliceSet{Words: h.share().Lowest(count)}}
	for _, key := range []loader.SNATLeaseKey{lease, {Router: lease.Router}} {
		h.sim.must(h.Tables().Holdings().Put(key, holding))
	}
}

func (h *Host) steersTo(other *Host) error {
	number := rowsOf(h, tables.Peers)[loader.IPOf(other.Config.LocalIP)]
	for _, lent := range rowsOf(h, tables.SNATHosts) {
		for slice := range other.share().All() {
			if to := lent.Hosts[slice-loader.FirstSlice]; uint32(to) != number {
				return fmt.Errorf("slice %d goes to host %d, not %d", slice, to, number)
			}
		}
	}
	return nil
}

func (s *fixture) awaitShare(host *Host, least, most int, meanwhile func()) {
	s.t.Helper()
	s.Eventually(fmt.Sprint("a share of ", least, " to ", most, " slices on ", host.Config.Host), func() error {
		if meanwhile(); host.share().Len() < least || host.share().Len() > most {
			return fmt.Errorf("it has %d", host.share().Len())
		}
		return nil
	})
}

func TestAShareGrowsWithUseAndComesBack(t *testing.T) {
	s := newFixture(t)
	s.route()
	const half = 2016
	s.awaitShare(s.h2, half+half/8, 2*half, func() { s.h2.use(half) })
	s.awaitShare(s.h2, 1, 800, func() { s.h2.use(0) })
	s.h2.Unplug(s.port2)
	s.awaitShare(s.h2, 0, 0, func() {})
}

func TestThousandsOfWorkloadsShareARouterWithABusyOne(t *testing.T) {
	const hosts, each, busy = 4, 500, 1500
	s := newFixture(t)
	s.route()
	s.awaitShare(s.h1, busy, 2*busy, func() { s.h1.use(busy) })
	_, err := s.Request(http.MethodPut, "quotas/"+s.Get("networks", s.network)["project_id"].(string), Fields{"quota": Fields{"port": -1}})
	s.must(err)
	var crowded []*Host
	for range hosts {
		host := s.AddHost(false).Start()
		s.CreateMany("ports", each, Fields{"network_id": s.network, "security_groups": []string{}, "binding:host_id": host.Config.Host})
		crowded = append(crowded, host)
	}
	for _, host := range crowded {
		s.awaitShare(host, each, 2*each, func() {})
	}
	all := s.h1.share()
	for _, host := range crowded {
		if both := all.Within(host.share()); !both.IsZero() {
			t.Errorf("two hosts may give out %v", both)
		}
		all = all.Union(host.share())
		s.Eventually("the gateway to steer to "+host.Config.Host, func() error { return s.h1.steersTo(host) })
	}
}

// awaitRipeSlices waits until the host may give out all that it was lent. It holds new slices back for a moment, and then writes them unasked.
func (s *fixture) awaitRipeSlices(host *Host) {
	s.t.Helper()
	s.Eventually(host.Config.Host+" to use its whole share", func() error {
		for _, steering := range rowsOf(host, tables.SNATHosts) {
			lent := len(slices.DeleteFunc(steering.Hosts[:], func(number uint16) bool { return number != loader.SNATHere }))
			if usable := host.share().Len(); usable != lent {
				return fmt.Errorf("it uses %d of %d slices", usable, lent)
			}
		}
		return nil
	})
}
