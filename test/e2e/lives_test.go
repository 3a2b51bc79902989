//go:build root && long

package e2e

import (
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"neutrino/loader"
	"neutrino/test/lab"
)

// briefPort's listeners end a connection that is idle for a second.
const briefPort = 81

// lives has a load balancer on the list h1, h2, with members on h3 and h4, and clients outside and on h3.
type lives struct {
	*lab.Lab
	theatre
	t        *testing.T
	dice     *rand.Rand
	cloud    *lab.Cloud
	balancer *lab.LoadBalancer
	public   netip.Addr
	inside   *lab.Node
	pools    []*lab.Pool
	members  []*puppet
	// paths are each member's, in the order of the pools.
	paths          map[*puppet][]string
	living         []*life
	opened, played int
}

func TestRandomLivesAreCountedRight(t *testing.T) { playLives(t, 1, 170) }

func playLives(t *testing.T, seed uint64, steps int) {
	t.Parallel()
	s := newLives(t, seed)
	upheavals := []func(){s.takeover, s.replug, s.replaceMember, s.changeAlgorithm, s.changeWeights, s.timeOut, s.setTimeout, s.restartAgent}
	s.dice.Shuffle(len(upheavals), func(i, j int) { upheavals[i], upheavals[j] = upheavals[j], upheavals[i] })
	for s.played = 1; s.played <= steps; s.played++ {
		switch roll := s.dice.IntN(10); {
		case s.played%20 == 0:
			upheavals[s.played/20%len(upheavals)]()
			s.agree()
		case roll < 5 || len(s.living) == 0:
			s.living = append(s.living, s.begin(vipPort, []string{"tcp", "tcp", "udp"}[s.dice.IntN(3)]))
		default:
			s.act(s.living[s.dice.IntN(len(s.living))])
		}
	}
	s.agree()
}

func newLives(t *testing.T, seed uint64) *lives {
	l := newLab(t, lab.Options{Hosts: 4, NoExternal: []string{"h3", "h4"}, AgentFlags: []string{"--hold-down", failoverHoldDown.String()}})
	l.ExpectDrops(t, strings.Fields(failoverDrops+" "+strayDrops)...)
	s := &lives{
		Lab: l, t: t, cloud: l.Cloud(t), dice: rand.New(rand.NewPCG(seed, 0)), theatre: theatre{make(chan arrival, 1024)}, paths: map[*puppet][]string{},
	}
	network := s.cloud.Network("lives", "10.0.0.0/24")
	s.cloud.Router("lives", network)
	s.inside = s.cloud.Workload("inside", "h3", network).Node
	s.balancer = s.cloud.LoadBalancer("lives", network.Subnets[0])
	for _, protocol := range []string{"TCP", "UDP"} {
		s.pools = append(s.pools, s.balancer.Listen(protocol, vipPort, "ROUND_ROBIN"), s.balancer.Listen(protocol, briefPort, "ROUND_ROBIN"))
		s.balancer.Update("lbaas/listeners/"+s.pools[len(s.pools)-1].ListenerID, lab.Fields{"timeout_client_data": lab.Scaled(time.Second).Milliseconds()})
	}
	open := lab.Groups(s.cloud.OpenGroup())
	for i, host := range []string{"h3", "h4", "h4"} {
		member := &puppet{Workload: s.cloud.Workload(fmt.Sprint("m", i), host, network, open)}
		member.listen(t, s.arrivals)
		s.members = append(s.members, member)
		s.join(member)
	}
	s.public = s.cloud.FloatingIP(s.balancer.PortID).Addr
	l.CatchUp(t)
	s.awaitGateway("h1")
	return s
}

func (s *lives) awaitGateway(host string) { awaitAnnouncedBy(s.t, s.Lab, []netip.Addr{s.public}, host) }

func (s *lives) join(member *puppet) {
	s.paths[member] = nil
	for _, pool := range s.pools {
		s.paths[member] = append(s.paths[member], pool.MemberPath(pool.Add(member.Workload, memberPort)))
	}
}

func (s *lives) begin(port uint16, protocol string) *life {
	from, to := s.Outside(), s.public
	if s.dice.IntN(3) == 0 {
		from, to = s.inside, s.balancer.VIP
	}
	s.opened++
	return s.open(s.t, from, lab.Call{Protocol: protocol, To: netip.AddrPortFrom(to, port)})
}

func (s *lives) act(v *life) {
	byClient, ended := s.dice.IntN(2) == 0, false
	switch roll := s.dice.IntN(4); {
	case v.stream() == nil || roll == 0:
		s.talk(s.t, v)
	case roll == 1:
		v.reset(s.t, byClient)
		ended = true
	case roll == 2:
		ended = v.finish(s.t, byClient)
	default:
		v.finish(s.t, byClient)
		ended = v.finish(s.t, !byClient)
	}
	s.bury(func(other *life) bool { return ended && other == v })
}

// bury forgets lives. Their sockets stay, so that only the ending itself can have told the hosts.
func (s *lives) bury(ended func(*life) bool) { s.living = slices.DeleteFunc(s.living, ended) }

func (s *lives) anyMember() *puppet { return s.members[s.dice.IntN(len(s.members))] }

// timeOut leaves connections idle on the listeners that end them.
func (s *lives) timeOut() {
	s.begin(briefPort, "udp")
	for _, v := range []*life{s.begin(briefPort, "tcp"), s.begin(briefPort, "tcp"), s.begin(briefPort, "tcp")} {
		hears(s.t, v.client, syscall.ECONNRESET)
		hears(s.t, v.stream(), syscall.ECONNRESET)
	}
}

// setTimeout gives a listener its timeout while a connection is idle.
func (s *lives) setTimeout() {
	listener := "lbaas/listeners/" + s.pools[1].ListenerID
	s.balancer.Update(listener, lab.Fields{"timeout_client_data": 0})
	s.CatchUp(s.t)
	v := s.begin(briefPort, "tcp")
	s.talk(s.t, v)
	s.balancer.Update(listener, lab.Fields{"timeout_client_data": lab.Scaled(time.Second).Milliseconds()})
	hears(s.t, v.client, syscall.ECONNRESET)
	hears(s.t, v.stream(), syscall.ECONNRESET)
}

func (s *lives) changeAlgorithm() {
	algorithms := []string{"ROUND_ROBIN", "LEAST_CONNECTIONS", "SOURCE_IP", "SOURCE_IP_PORT"}
	for _, pool := range s.pools {
		s.balancer.Update(pool.Path(), lab.Fields{"lb_algorithm": algorithms[s.dice.IntN(len(algorithms))]})
	}
}

func (s *lives) changeWeights() {
	for i, member := range s.members {
		for _, path := range s.paths[member] {
			s.balancer.Update(path, lab.Fields{"weight": s.dice.IntN(3) + 1 - min(i, 1)})
		}
	}
}

func (s *lives) replaceMember() {
	member := s.members[1+s.dice.IntN(2)]
	for _, path := range s.paths[member] {
		s.balancer.Delete(path)
	}
	s.CatchUp(s.t)
	s.bury(func(v *life) bool { return v.member == member })
	s.join(member)
}

// replug is a member's reboot, of which its clients hear nothing.
func (s *lives) replug() {
	member := s.anyMember()
	lab.Must(s.t, s.Unplug(s.t.Context(), member.Name))
	member.stop()
	s.bury(func(v *life) bool { return v.member == member })
	member.Workload = s.cloud.Plug(fmt.Sprint("m-", s.played), member.Host.Name, member.Port)
	member.listen(s.t, s.arrivals)
}

func (s *lives) restartAgent() {
	unit := s.Hosts()[1+s.dice.IntN(3)].Name + "/agent"
	lab.Eventually(s.t, "the connections to be reported", s.checkTables)
	lab.Must(s.t, s.Kill(unit))
	// Nobody reports the connections that end meanwhile.
	for i := 0; i < 10 && len(s.living) > 0; i++ {
		s.act(s.living[s.dice.IntN(len(s.living))])
	}
	lab.Must(s.t, s.Start(s.t.Context(), unit))
}

func (s *lives) takeover() {
	awaitHAState(s.t, s.Node("h2"), loader.StateFit)
	lab.Eventually(s.t, "the standby to know the connections", s.checkTables)
	lab.Must(s.t, s.Cut("h1"))
	s.awaitGateway("h2")
	s.talkAll()
	for range 5 {
		s.living = append(s.living, s.begin(vipPort, "tcp"))
		s.act(s.living[s.dice.IntN(len(s.living))])
	}
	lab.Must(s.t, s.Mend("h1"))
	s.awaitGateway("h1")
}

func (s *lives) talkAll() {
	// Backwards, or a round robin that had forgotten them would pick the same members again.
	for _, v := range slices.Backward(s.living) {
		s.talk(s.t, v)
	}
}

func (s *lives) agree() {
	s.CatchUp(s.t)
	s.talkAll()
	lab.Eventually(s.t, fmt.Sprint("the tables to agree with the sockets, after step ", s.played), s.checkTables)
	if s.played%20 != 0 || s.played%60 == 0 { // Statistics are reported only every few seconds.
		lab.Eventually(s.t, "the statistics to agree with the sockets", func() error {
			stats := statisticsOf(s.t, s.cloud, s.balancer)
			if got, want := fmt.Sprint(stats["active_connections"], stats["total_connections"]), fmt.Sprint(len(s.living), s.opened); got != want {
				return fmt.Errorf("the active and total connections are %s, want %s", got, want)
			}
			return nil
		})
	}
}

// checkTables wants one open flow at its member's port for each life, and a choice on each gateway for those from outside.
func (s *lives) checkTables() error {
	name := func(protocol uint8, client, host string) string {
		return fmt.Sprint(protocol, " ", client, " at ", host)
	}
	want, got := map[string]bool{}, map[string]bool{}
	for _, v := range s.living {
		protocol, client := map[string]uint8{"tcp": syscall.IPPROTO_TCP, "udp": syscall.IPPROTO_UDP}[v.call.Protocol], v.client.LocalAddr().String()
		if want[name(protocol, client, v.member.Host.Name)] = true; v.call.To.Addr() == s.public {
			want[name(protocol, client, "h1")], want[name(protocol, client, "h2")] = true, true
		}
	}
	var errs []error
	for _, host := range s.Hosts() {
		counts := map[uint32][2]uint32{}
		for _, flow := range flowsOf(s.t, host, isKept) {
			counts[flow.Owner] = [2]uint32{counts[flow.Owner][0] + 1, counts[flow.Owner][1]}
			if flow.IsBalanced() && flow.IsOpen() {
				counts[flow.Object] = [2]uint32{counts[flow.Object][0], counts[flow.Object][1] + 1}
			}
			if _, client := flow.Wire.Ends(); flow.IsBalanced() || isChoice(&flow) {
				got[name(flow.Protocol, client.String(), host.Name)] = true
			}
		}
		eachPinned(s.t, host, "tallies", func(number uint32, tally []byte) {
			if kept, open := binary.NativeEndian.Uint32(tally), binary.NativeEndian.Uint32(tally[4:]); counts[number] != [2]uint32{kept, open} {
				errs = append(errs, fmt.Errorf("%s counts %d kept and %d open for object %d, and has %v", host.Name, kept, open, number, counts[number]))
			}
		})
	}
	if !maps.Equal(got, want) {
		lacking := slices.DeleteFunc(slices.Sorted(maps.Keys(want)), func(name string) bool { return got[name] })
		maps.DeleteFunc(got, func(name string, _ bool) bool { return want[name] })
		errs = append(errs, fmt.Errorf("the tables lack %q, and still have %q", lacking, slices.Sorted(maps.Keys(got))))
	}
	return errors.Join(errs...)
}
