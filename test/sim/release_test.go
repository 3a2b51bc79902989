package sim

import (
	"context"
	"net/netip"
	"os"
	"strings"
	"testing"

	"neutrino/agent/snapshot"
	"neutrino/agent/tables"
	"neutrino/control/model"
	"neutrino/control/rpc"
	"neutrino/loader"
)

// claim asks for a port's address in another project's name.
func (s *fixture) claim(address netip.Addr) error {
	_, err := s.TryCreate("ports", Fields{"network_id": s.network, "project_id": "other", "fixed_ips": []Fields{{"ip_address": address}}})
	return err
}

func (s *fixture) awaitRefusal(address netip.Addr, host string) {
	s.t.Helper()
	s.Eventually("the address to wait for "+host+" alone", func() error {
		err := s.claim(address)
		if err == nil {
			s.t.Fatalf("%s was given away", address)
		} else if strings.Contains(err.Error(), "host "+host+" has not") {
			return nil
		}
		return err
	})
}

// awaitClaim also checks that the address had left the hosts by then.
func (s *fixture) awaitClaim(address netip.Addr) {
	s.t.Helper()
	s.Eventually("the address to be free", func() error { return s.claim(address) })
	for _, host := range s.Hosts {
		entries, err := tables.Addresses.In(host.Tables()).All()
		s.must(err)
		for key := range entries {
			if key == loader.NewAddressKey(key.Vni, address) {
				s.t.Fatalf("%s still delivers %s", host.Config.Host, address)
			}
		}
	}
}

// sharedFixture has a third port, on h2, to which h1's workload can send.
func sharedFixture(t *testing.T) (s *fixture, port string, address netip.Addr) {
	s = newFixture(t)
	s.Update("networks", s.network, Fields{"shared": true})
	port = s.workload(s.h2)
	s.catchUp(s.h1)
	return s, port, s.address(port)
}

func TestAReleaseWaitsOnlyForItsOwnObjectOnTheHostsThatSendToIt(t *testing.T) {
	s, port, address := sharedFixture(t)
	s.AddHost(false).Start().Crash()
	stuck := s.workload(s.h2)
	stuckAddress := s.address(stuck)
	s.catchUp(s.h1)
	s.h1.Intercept(func(_ context.Context, exchange *Exchange) {
		if exchange.Verb == rpc.GetDevicesDetailsList.Verb && strings.Contains(string(exchange.Request), stuck) {
			exchange.Err = &rpc.RefusedError{Reason: "it is too large"}
		}
	})
	s.Delete("ports", stuck)
	s.Delete("ports", port)
	s.awaitClaim(address)
	s.awaitRefusal(stuckAddress, "h1")
	s.h1.Intercept(nil)
	s.awaitClaim(stuckAddress)
}

func TestAReleaseWaitsForTheMaps(t *testing.T) {
	s, port, address := sharedFixture(t)
	s.h1.SetFaults(Faults{FailWrite: 1})
	s.Delete("ports", port)
	s.catchUp(s.h1)
	s.awaitCalls(s.h1, rpc.GetReleases.Verb, 2)
	s.awaitRefusal(address, "h1")
	s.h1.SetFaults(Faults{})
	s.awaitClaim(address)
}

func TestAReleaseWaitsForAStoppedHostAndItsSnapshot(t *testing.T) {
	s, port, address := sharedFixture(t)
	s.h1.Stop()
	s.h1.SnapshotDir = t.TempDir() + "/missing"
	s.Delete("ports", port)
	s.awaitRefusal(address, "h1")
	s.h1.Start()
	s.awaitBlame(s.h1, "h1")
	s.awaitRefusal(address, "h1")
	s.must(os.Mkdir(s.h1.SnapshotDir, 0o700))
	s.awaitClaim(address)
	saved, err := snapshot.Read(s.h1.SnapshotDir)
	s.must(err)
	if held, _ := saved.ByRef[rpc.Ref{Kind: rpc.KindPort, ID: port}].(*model.Port); held != nil {
		t.Errorf("a reboot would bring back %v", held.FixedIPs)
	}
}
