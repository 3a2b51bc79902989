//go:build root && long

package e2e

import (
	"strings"
	"testing"

	"neutrino/test/lab"
)

func TestMovesThatMeetTrouble(t *testing.T) {
	t.Parallel()
	l := newLab(t, lab.Options{
		Hook: "tc", TunnelType: "geneve", IPv6Underlay: true,
		ServerFlags: []string{"--agent-down-time", "5s"}, AgentFlags: []string{"--report-interval", "500ms"},
	})
	s := newMoveFixture(t, l, "guest", 20)
	t.Run("the server and then both agents stop", s.testWithoutServer)
	t.Run("a cancelled one changes nothing", s.testCancelled)
	t.Run("the old host's agent is stopped", s.testStoppedOrigin)
	t.Run("the new host's agent restarts while it waits", s.testRestartedDestination)
	t.Run("an admin's binding moves only through the API", s.testPinned)
	t.Run("a client keeps its member", s.testPersistence)
	t.Run("on a provider network", s.testProvider)
	// The old workload's connections are gone, and are closed only when the test ends.
	l.ExpectDrops(t, "peer_unreachable", "no_gateway", "no_neighbor", "port_unbound", "no_flow", "egress_denied", "ingress_denied")
	t.Run("a dead host's ports are freed", s.testDeadHost)
}

func (s *moveFixture) other() string {
	if s.guest.Host.Name == "h1" {
		return "h2"
	}
	return "h1"
}

func (s *moveFixture) finish(t *testing.T, migration *lab.Migration, host string) {
	t.Helper()
	lab.Must(t, migration.Finish(t.Context()))
	s.guest.Host = s.Node(host)
	s.awaitHost(t, host)
	s.awaitTraffic(t)
	s.check(t, nil)
}

func (s *moveFixture) testCancelled(t *testing.T) {
	traffic := startStream(t, s.peer.Node, lab.UDP(s.guest.V4(), pairPort+1))
	migration := s.prepare(t, s.other())
	s.guest.MustEcho(t, s.toPeer, 100)
	s.Outside().MustEcho(t, lab.TCP(s.floating, pairPort+1), 100)
	awaitNoProblem(t, s.Lab)
	traffic.flows(t, "while the move was prepared")
	lab.Must(t, migration.Cancel(t.Context()))
	s.CatchUp(t)
	traffic.flows(t, "after it was cancelled")
	s.awaitHost(t, s.guest.Host.Name)
	s.check(t, nil)
	awaitNoProblem(t, s.Lab)
}

// With no server, no third host hears of the move, so all that they send goes by the old one.
func (s *moveFixture) testWithoutServer(t *testing.T) {
	from, to := s.guest.Host.Name, s.other()
	migration := s.prepare(t, to)
	s.CatchUp(t)
	lab.Must(t, s.Stop("server"))
	lab.Must(t, migration.Resume(t.Context()))
	s.awaitTraffic(t)
	s.check(t, nil)
	s.peer.MustEcho(t, s.echo, megabyte)
	for _, host := range []string{from, to} {
		lab.Must(t, s.Kill(host+"/agent"))
	}
	s.check(t, nil)
	lab.Must(t, s.Start(t.Context(), "server"))
	// The server still has the port on the old host, and says so to both.
	for _, host := range []string{to, from} {
		lab.Must(t, s.Start(t.Context(), host+"/agent"))
		s.check(t, nil)
	}
	s.finish(t, migration, to)
}

// That host still forwards, so the port stays until its agent has seen the device silent.
func (s *moveFixture) testStoppedOrigin(t *testing.T) {
	from, to := s.guest.Host.Name, s.other()
	migration := s.prepare(t, to)
	lab.Must(t, s.Stop(from+"/agent"))
	heard := s.peer.Capture(t, "eth0")
	lab.Must(t, migration.Switch())
	s.guest.Blocked(t, lab.UDP(s.peer.V4(), pairPort+1))
	awaitProblem(t, s.Node(to), "plug", "neutrino free-ports "+from)
	heardNone(t, "the peer", heard, containing(string(s.guest.MAC[:])))
	lab.Must(t, s.Start(t.Context(), from+"/agent"))
	s.guest.Reach(t, lab.UDP(s.peer.V4(), pairPort+1))
	s.finish(t, migration, to)
}

func (s *moveFixture) testRestartedDestination(t *testing.T) {
	to := s.other()
	migration := s.prepare(t, to)
	lab.Must(t, s.Kill(to+"/agent"))
	lab.Must(t, migration.Switch())
	// The old host lets go since its device has gone, and keeps the connections until they are asked for.
	lab.Must(t, migration.Finish(t.Context()))
	s.awaitHost(t, to)
	lab.Must(t, s.Start(t.Context(), to+"/agent"))
	s.guest.Host = s.Node(to)
	s.awaitTraffic(t)
	s.check(t, nil)
}

func (s *moveFixture) testPinned(t *testing.T) {
	from, to, admin, path := s.guest.Host.Name, s.other(), s.cloud.In(t).AsAdmin(), "ports/"+s.guest.ID
	admin.Update(path, lab.Fields{"binding:host_id": from})
	if _, err := s.PrepareMove(t.Context(), s.guest.Name, to); err == nil || !strings.Contains(err.Error(), "an admin has bound it to host "+from) {
		t.Fatalf("preparing a pinned port gave: %v", err)
	}
	admin.Create(path+"/bindings", lab.Fields{"host": to})
	migration := s.prepare(t, to)
	lab.Must(t, migration.Switch())
	s.guest.Blocked(t, lab.UDP(s.peer.V4(), pairPort+1))
	admin.Put(path+"/bindings/"+to+"/activate", nil)
	s.guest.Reach(t, lab.UDP(s.peer.V4(), pairPort+1))
	s.finish(t, migration, to)
}

func (s *moveFixture) testPersistence(t *testing.T) {
	cloud := s.cloud.In(t)
	open := lab.Groups(cloud.OpenGroup())
	client, balancer := cloud.Workload("client", "h1", s.network, open), cloud.LoadBalancer("sticky", s.network.Subnets[0])
	pool := balancer.Listen("TCP", vipPort, "ROUND_ROBIN", lab.Fields{"session_persistence": lab.Fields{"type": "SOURCE_IP"}})
	members := map[string]string{}
	for _, name := range []string{"one", "two"} {
		member := cloud.Workload(name, "h3", s.network, open)
		member.Serve(t, memberPort)
		members[name] = pool.MemberPath(pool.Add(member, memberPort))
	}
	s.CatchUp(t)
	first := client.MustEcho(t, tcpTo(balancer.VIP), 100).Server
	// A host that picked anew would now all but surely pick the other.
	for name, path := range members {
		if name != first {
			balancer.Update(path, lab.Fields{"weight": 256})
		}
	}
	s.CatchUp(t)
	lab.Must(t, s.Move(t.Context(), client.Name, "h2"))
	checkShares(t, client.Node, tcpTo(balancer.VIP), map[string]int{first: 3})
}

func (s *moveFixture) testProvider(t *testing.T) {
	cloud := s.Admin(t)
	server := cloud.Workload("public", "h1", cloud.Public(), lab.Groups(cloud.Group("public", lab.Allow("tcp", pairPort, "0.0.0.0/0"))))
	pairs := openPairs(t, "from the segment", 5, s.Outside(), lab.RemoteAddr, server.V4(), listenForPairs(t, server.Node, server.V4()))
	for i, host := range []string{"h2", "h3", "h1"} {
		lab.Must(t, s.Move(t.Context(), server.Name, host))
		for _, p := range pairs {
			lab.Must(t, p.talk(i%2 == 0))
		}
	}
}

func (s *moveFixture) testDeadHost(t *testing.T) {
	dead, next := s.guest.Host, s.Node(s.other())
	stayer := s.cloud.In(t).Workload("stayer", next.Name, s.network)
	dead.Run(t, "neutrino", "plug", stayer.ID, "--tap", "unused")
	lab.Must(t, s.Cut(dead.Name))
	if _, err := s.Plug(t.Context(), s.guest.ID, next.Name, "reborn"); err == nil || !strings.Contains(err.Error(), "neutrino free-ports "+dead.Name) {
		t.Fatalf("plugging a dead host's port gave: %v", err)
	}
	// A workload that was to move there restarts in its place.
	awaitProblem(t, next, "peer", "host "+dead.Name)
	lab.Must(t, s.Unplug(t.Context(), stayer.Name))
	s.cloud.In(t).Plug(stayer.Name, next.Name, stayer.Port)
	lab.Eventually(t, "the ports to be freed", func() error {
		_, err := next.Command(t.Context(), "neutrino", "free-ports", dead.Name).Output()
		return err
	})
	reborn := s.cloud.In(t).Plug("reborn", next.Name, s.guest.Port)
	reborn.Serve(t, pairPort+1)
	answers := func() {
		t.Helper()
		if got := s.peer.Reach(t, s.echo).Server; got != reborn.Name {
			t.Errorf("%s answered", got)
		}
	}
	answers()

	lab.Must(t, s.Mend(dead.Name))
	awaitProblem(t, dead, "plug", "host "+next.Name+" has taken it over")
	// Not even a pause of the new workload lets the old one back, nor a restart of its agent.
	lab.Must(t, s.Stop(dead.Name+"/agent"))
	lab.Must(t, s.Start(t.Context(), dead.Name+"/agent"))
	iproute(t, reborn.Node, "link set eth0 arp off")
	s.guest.Blocked(t, lab.UDP(s.peer.V4(), pairPort+1))
	iproute(t, reborn.Node, "link set eth0 arp on")
	answers()
	lab.Must(t, s.Move(t.Context(), reborn.Name, "h3"))
	answers()
}
