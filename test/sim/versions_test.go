package sim

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"neutrino/agent/tables"
	"neutrino/control/model"
	"neutrino/control/rpc"
	"neutrino/control/server"
)

// nextRelease has a version of Network that follows this release's, and a history that makes the
// difference visible: in the older version, every network's MTU is taken to be olderMTU.
func nextRelease() model.Catalog {
	assume := func(network model.Object) error {
		network["mtu"] = olderMTU
		return nil
	}
	catalog := rpc.Catalog()
	catalog["Network"] = append(catalog["Network"], model.Version{Name: "next", Up: assume, Down: assume})
	return catalog
}

const olderMTU, ownMTU = 1300, 1400

// mtuOn starts an agent of a release, gives it a port, and returns the MTU in its maps.
func (s *Sim) mtuOn(release model.Catalog) (mtu int, heardNext bool) {
	network := s.Create("networks", Fields{"mtu": ownMTU})
	s.Create("subnets", Fields{"network_id": network, "ip_version": 4, "cidr": "10.0.0.0/24"})
	host, port := s.AddHost(false), s.Create("ports", Fields{"network_id": network})
	var next atomic.Bool
	host.Catalog = release
	host.Intercept(func(_ context.Context, exchange *Exchange) {
		if bytes.Contains(exchange.Reply, []byte(`"resource_version":"next"`)) {
			next.Store(true)
		}
	})
	ifindex := host.Start().Plug(port)
	s.Await("ports", port, "status", "ACTIVE")
	ports, err := tables.Ports.In(host.Tables()).All()
	s.must(err)
	return int(ports[uint32(ifindex)].Mtu), next.Load()
}

func TestTwoReleasesRunTogether(t *testing.T) {
	t.Parallel()
	older, newer := New(t), NewWith(t, server.Config{Catalog: nextRelease()})
	for _, pair := range []struct {
		name   string
		server *Sim
		agent  model.Catalog
		mtu    int
	}{
		{"both new", newer, nextRelease(), ownMTU},
		{"an old agent of a new server", newer, rpc.Catalog(), olderMTU},
		{"a new agent of an old server", older, nextRelease(), olderMTU},
		{"both old", older, rpc.Catalog(), ownMTU},
	} {
		if mtu, heardNext := pair.server.mtuOn(pair.agent); mtu != pair.mtu || heardNext != (pair.name == "both new") {
			t.Errorf("%s: the MTU is %d, not %d, and the new version was sent: %t", pair.name, mtu, pair.mtu, heardNext)
		}
	}

	alien := older.AddHost(false)
	alien.Catalog = nextRelease()
	alien.Catalog["Network"] = []model.Version{{Name: "next"}}
	alien.Launch()
	older.Eventually("the refusal of an agent with no common version", func() error {
		if problem := alien.Status().Server.Problem; !strings.Contains(problem, `no version of Network is common: the agent reads "next"`) {
			return fmt.Errorf("its status says %q", problem)
		}
		return nil
	})
	registered := slices.ContainsFunc(older.List("agents"), func(agent Fields) bool { return agent["host"] == alien.Config.Host })
	if registered || alien.Writes() != 0 {
		t.Errorf("it is registered: %t, and wrote %d entries", registered, alien.Writes())
	}
}
