//go:build root

package packet

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"
	"time"

	"neutrino/agent/hostnet"
	"neutrino/control/model"
)

// quickSeeds has each tunnel type on each hook.
const quickSeeds = 6

var (
	firstSeed = flag.Uint64("seed", 0, "the packet mutator's first seed")
	seedCount = flag.Uint64("seeds", quickSeeds, "how many seeds the packet mutator tries")
	mutateFor = flag.Duration("duration", 0, "have the packet mutator try seeds for this long instead")
)

const mutantsPerSeed = 3000

// TestMutatedPackets gives each seed a cloud of its own, so that a seed alone repeats a failure.
// Any twelve seeds in a row cover both hooks and every tunnel type, with open flows and without.
func TestMutatedPackets(t *testing.T) {
	_, err := machines()
	must(t, err)
	end := time.Now().Add(*mutateFor)
	for tried := uint64(0); *mutateFor == 0 && tried < *seedCount || time.Now().Before(end); tried++ {
		seed := *firstSeed + tried
		if !t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) { mutateWith(t, seed) }) {
			t.Fatalf("to repeat: go test -tags root ./test/packet -run MutatedPackets -seed %d -seeds 1", seed)
		}
	}
}

func mutateWith(t *testing.T, seed uint64) {
	d := dice{rand.New(rand.NewPCG(seed, 0))}
	tunnel := [...]model.TunnelType{model.TunnelVXLAN, model.TunnelGeneve, model.TunnelGRE}[seed%3]
	a := newFuzzCloud(newCloud(t, wiring{xdp: seed%2 == 0, tunnel: tunnel, underlay: pick(d, v4, v6), trunked: d.IntN(3) == 0}), d)
	a.converse()
	if seed%4 >= 2 {
		a.closeFlows()
	}
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("wiring %+v; the last frame, %s, was\n%x", a.wiring, a.last.way, a.last.frame)
		}
	})
	var delivered, dropped int
	for range mutantsPerSeed {
		s := a.mutant(pick(d, a.corpus...))
		if s.to != nil {
			// The underlay would not have carried more.
			s.frame = s.frame[:min(len(s.frame), ethernetSize+underlayMTU)]
		}
		result := a.play(s)
		dropped += len(result.drops)
		if slices.ContainsFunc(result.exits, func(e exit) bool { return a.oracle.nodeAt(e.place) != nil }) {
			delivered++
		}
	}
	// The oracle would be content with programs that drop everything.
	if min(delivered, dropped) < mutantsPerSeed/20 {
		t.Errorf("of %d mutants, %d were delivered and %d dropped", mutantsPerSeed, delivered, dropped)
	}
}

// sample is a frame and its way in: from a node, from OVS to a node, or from a host's underlay.
type sample struct {
	way          string
	sender, port *node
	from, to     *host
	frame        []byte
}

// fuzzCloud is a cloud with every kind of path, and a second tenant that has the same addresses.
type fuzzCloud struct {
	*cloud
	mutator mutator
	oracle  oracle
	paths   []path
	corpus  []sample
	last    sample
}

func newFuzzCloud(c *cloud, d dice) *fuzzCloud {
	red, pink := c.network("red", "10.0.0.0/24", "fd00::/64"), c.network("pink", "10.0.1.0/24", "fd00:1::/64")
	c.addRouter(6, red, pink).Gateway = nil
	c.blue.Subnets[v4].EnableDHCP = true
	a := &fuzzCloud{cloud: c, oracle: oracle{c: c, apart: []*model.Network{red, pink}}}
	a.oracle.forget()

	serving := c.group()
	for _, f := range []family{v4, v6} {
		for _, protocol := range []uint8{tcp, udp, sctp} {
			serving.Rules = append(serving.Rules, ingress(f, protocol, 80), ingress(f, protocol, 8080))
		}
	}
	client, remote := c.port(c.h1, c.blue, 10).in(c.egressOnly).lease(20), c.port(c.h3, c.green, 10).in(c.egressOnly).lease(21)
	near, far, routed := c.port(c.h1, c.blue, 12).in(serving), c.port(c.h2, c.blue, 11).in(serving), c.port(c.h3, c.green, 11).in(serving)
	sealed := c.port(c.h2, c.blue, 13).in()
	redClient, redServer, pinkServer := c.port(c.h1, red, 10).unfiltered(), c.port(c.h2, red, 11), c.port(c.h3, pink, 11)

	fronts := []netip.Addr{far.float(20), routed.float(21), sealed.float(22)}
	a.paths = []path{
		{c, v4, c.outside, far, at(fronts[0], 80)},
		{c, v4, c.outside, routed, at(fronts[1], 80)},
		{c, v4, client, far, at(fronts[0], 80)},
	}
	for _, f := range []family{v4, v6} {
		private, public := c.balance(c.blue, f, 100+byte(f), model.RoundRobin, near, routed), c.balance(c.public, f, 30+byte(f), model.SourceIPPort, far, routed)
		a.paths = append(a.paths,
			path{c, f, client, near, near.at(f, 80)}, path{c, f, client, far, far.at(f, 80)}, path{c, f, client, routed, routed.at(f, 80)},
			path{c, f, client, c.outside, c.outside.at(f, 80)}, path{c, f, remote, c.outside, c.outside.at(f, 80)},
			path{c, f, client, nil, private.front}, path{c, f, c.outside, nil, public.front},
			path{c, f, redClient, redServer, redServer.at(f, 80)}, path{c, f, redClient, pinkServer, pinkServer.at(f, 80)},
		)
	}
	a.mutator = newMutator(c, d, fronts)
	return a
}

func newMutator(c *cloud, d dice, addresses []netip.Addr) mutator {
	m := mutator{dice: d, macs: []model.MAC{broadcast, {0x33, 0x33, 0, 0, 0, 1}}, ports: []uint16{0, 22, 67, 68, 80, 546, 547, 4000, 4001, 4789, 8080}}
	for _, n := range append([]*node{c.outside}, c.nodes...) {
		m.macs, addresses = append(m.macs, n.MAC), append(addresses, n.addresses[:]...)
	}
	for _, router := range c.routers {
		for _, port := range append([]model.RouterInterface{*c.router.Gateway}, router.Interfaces...) {
			m.macs, addresses = append(m.macs, port.MAC), append(addresses, port.FixedIPs[v4].Address, port.FixedIPs[v6].Address)
		}
	}
	for _, h := range c.hosts {
		m.macs, addresses = append(m.macs, h.MAC, model.MAC{0x0e, 0x4e, 0x53 + byte(h.Number), 0x12, 0, byte(h.Number)}), append(addresses, h.TunnelIP)
	}
	for _, address := range append(addresses, ip("0.0.0.0"), ip("255.255.255.255"), ip("224.0.0.1"), ip("::"), ip("ff02::1"), ip("::ffff:10.0.0.10")) {
		m.addresses[familyOf(address)] = append(m.addresses[familyOf(address)], address)
	}
	return m
}

// play sends a frame, and has the oracle check the result.
func (a *fuzzCloud) play(s sample) (result *delivery) {
	a.last = s
	from := origin{sender: s.sender, frame: s.frame}
	switch {
	case s.sender != nil:
		from.network, result = s.sender.network, s.sender.sendFrame(s.frame)
	case s.port != nil:
		from.network, result = s.port.network, a.enter(s.port.host, s.port.leg, s.frame)
	default:
		from, result = a.unwrap(s), a.enter(s.to, s.to.underlay, tagged(a.underlayVLAN, s.frame))
	}
	if err := a.oracle.check(from, result); err != nil {
		a.t.Fatalf("%v\nsent %s\ngot %v", err, describe(from.frame), result)
	}
	return result
}

// unwrap reads a tunnel packet. One that is not from a peer is from no network.
func (a *fuzzCloud) unwrap(s sample) (from origin) {
	_, s.frame = untagged(s.frame)
	outer := dissect(s.frame)
	if outer == nil || len(s.frame) < ethernetSize+len(outer.header)+16 || !slices.ContainsFunc(a.hosts, func(h *host) bool { return h.TunnelIP == outer.from }) {
		return from
	}
	header := s.frame[ethernetSize+len(outer.header):]
	vni, size := be.Uint32(header[4:]), 8
	if a.tunnel != model.TunnelGRE {
		vni, size = be.Uint32(header[12:])>>8, 16
	}
	if a.tunnel == model.TunnelGeneve {
		size += int(header[8]&0x3f) * 4
	}
	from.frame = header[min(size, len(header)):]
	if len(from.frame) >= ethernetSize {
		const steered = 0x54
		source := model.MAC(from.frame[6:])
		from.directed = source.IsReserved() && source[2] != steered
	}
	if i := slices.IndexFunc(a.networks, func(n *model.Network) bool { return n.VNI == vni }); i >= 0 {
		from.network = a.networks[i]
	}
	return from
}

// mutant changes a frame or, in a tunnel packet, the inner frame, the network or the outer headers.
func (a *fuzzCloud) mutant(s sample) sample {
	m := &a.mutator
	if s.to == nil || m.IntN(4) == 0 {
		s.frame = m.mutate(s.frame)
		return s
	}
	load := a.decapsulate(s.frame)
	if m.IntN(4) == 0 {
		load.vni = pick(m.dice, a.networks...).VNI
	} else {
		load.frame = m.mutate(load.frame)
	}
	s.frame = a.encapsulate(s.from, s.to, load).frame()
	return s
}

// record plays a good frame, and adds it to the corpus in each shape that it takes on its way.
func (a *fuzzCloud) record(n *node, frame []byte) *delivery {
	s := sample{way: "from " + n.Name, sender: n, frame: frame}
	result := a.play(s)
	a.corpus = append(a.corpus, s)
	for _, frame := range result.tunnelled {
		from, to := a.hosts[frame[11]-1], a.hosts[frame[5]-1]
		a.corpus = append(a.corpus, sample{way: "from the underlay to " + to.Name, from: from, to: to, frame: frame})
	}
	for _, e := range result.exits {
		if port := a.oracle.nodeAt(e.place); port != nil && a.mutator.IntN(4) == 0 {
			a.corpus = append(a.corpus, sample{way: "from OVS to " + port.Name, port: port, frame: e.frame})
		}
	}
	return result
}

// converse fills the corpus, and leaves a flow open for each protocol on each path.
func (a *fuzzCloud) converse() {
	say := func(n *node, p packet) *delivery { return a.record(n, n.addressed(p).frame()) }
	for i, w := range a.paths {
		protocols := []uint8{tcp, udp, sctp}
		if w.server == a.outside {
			protocols[2] = icmp4
		} else if w.client != a.outside && a.public.Subnets[v4].CIDR.Contains(w.target.Addr()) {
			protocols = protocols[:2] // SNAT takes no SCTP.
		}
		for _, protocol := range protocols {
			first := opening(protocol, w.client.at(w.f, 4000+uint16(i)), w.target)
			server, seen := say(w.client, first).arrival()
			answer := say(server, seen.reply()).at(w.client)
			say(w.client, answer.reply()).at(server)
			say(server, seen.icmpError(portUnreachable, seen.to.Addr(), 0))
			say(w.client, answer.icmpError(tooBig, answer.to.Addr(), 1280))
			if protocol == udp {
				first.id, first.mayFragment = 1+uint16(i), true
				for _, piece := range w.client.addressed(first.sized(200)).fragments(96) {
					a.record(w.client, piece)
				}
			}
		}
		a.configure(w.client, w.f, w.target.Addr())
	}
}

// configure adds what a workload sends to find its address and its neighbours.
func (a *fuzzCloud) configure(n *node, f family, neighbour netip.Addr) {
	request := opening(udp, at(netip.IPv4Unspecified(), 68), at(ip("255.255.255.255"), 67))
	if f == v6 {
		request = opening(udp, at(hostnet.LinkLocal(n.MAC), 546), at(ip("ff02::1:2"), 547))
	}
	a.record(n, n.addressed(request.via(broadcast)).frame())
	a.record(n, question(n.MAC, n.onLink(f), neighbour))
}

func (a *fuzzCloud) closeFlows() {
	a.elapse(a.timeouts.TcpEstablished + 1)
	a.oracle.forget()
}
