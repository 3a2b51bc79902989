// Package liveness works out the hosts' HA states. Each host decides its own, and its programs give
// that in a hello to whoever probes them. It probes the peers that its gateway groups depend on.
package liveness

import (
	"errors"
	"log/slog"
	"maps"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"neutrino/agent/gateway/election"
	"neutrino/agent/state"
	"neutrino/loader"
)

// idleInterval keeps this host's hello fresh, well within loader.AgentTimeoutMillis.
const idleInterval = 2 * urgentInterval

// Sender is the host's devices, as hostnet.Sender has them.
type Sender interface {
	Send(ifindex int, frame []byte, mark uint32) error
	HasCarrier(ifindex int) bool
}

// Config is all that a Monitor touches.
type Config struct {
	Timers
	Election *election.Election
	Tables   loader.Liveness
	Sender   Sender
	// HeardServer returns when the server last answered.
	HeardServer func() time.Time
	// ShownOutcast returns when the server last showed that hosts which this one does not reach do reach each other.
	ShownOutcast func() time.Time
	Log          *slog.Logger
}

// Monitor belongs to one goroutine.
type Monitor struct {
	Config
	// States is the result of the last Round. It is replaced, never modified.
	States election.States

	fabric          *Fabric
	underlayCarrier bool
	links           map[election.Link]*ownLink
	sessions        map[election.Peer][]*session
	upstreams       []*upstream
	revision        uint64
}

// Adopt starts from the states that the last agent left in the tables.
func (m *Monitor) Adopt() error {
	own, ownErr := m.Tables.Own.All()
	peers, err := m.Tables.Peers.All()
	m.States = election.States{Own: map[election.Link]loader.HAState{}, OtherLinks: loader.StateListening, Peers: map[election.Peer]election.PeerState{}}
	for link, entry := range own {
		if m.States.Own[link] = entry.Testimony.Standing; entry.Testimony.Replaced {
			m.States.Own[link] = loader.StateImpaired
		}
	}
	for key, entry := range peers {
		peer := election.PeerState{State: entry.Standing}
		if entry.AgentStopped {
			peer.Stopped = time.Now()
		}
		m.States.Peers[election.Peer{Host: key.Host, Link: key.Link}] = peer
	}
	return errors.Join(ownErr, err)
}

// News is what a Round has found.
type News struct {
	// Changed means that States has, and Relinked that one of this host's links has died or come back.
	Changed, Relinked bool
	// Replaced means that a peer has found this agent away, and has stopped this host's announcements.
	Replaced bool
	// Next is when the next Round is due.
	Next time.Time
}

// Round reads the answers, sends the probes that are due, and updates States.
func (m *Monitor) Round(fabric *Fabric, now time.Time) (news News, err error) {
	var probeErr, upstreamErr, helloErr error
	followErr := m.follow(fabric)
	m.underlayCarrier = slices.ContainsFunc(fabric.Underlay, func(uplink state.Uplink) bool { return m.Sender.HasCarrier(int(uplink.Ifindex)) })
	for link, own := range m.links {
		own.carrier = link == 0 || m.Sender.HasCarrier(int(own.ifindex)) ||
			own.routed && slices.ContainsFunc(fabric.Exits, func(exit state.Exit) bool { return m.Sender.HasCarrier(int(exit.Ifindex)) })
	}
	news.Next, probeErr = m.probe(now)
	news.Next, upstreamErr = m.askUpstreams(now, news.Next)
	news.Replaced, helloErr = m.updateHello(now)

	before := m.States
	next := election.States{Own: map[election.Link]loader.HAState{}, OtherLinks: loader.StateUnlinked, Peers: map[election.Peer]election.PeerState{}}
	next.Doubt, news.Relinked = m.links[0].found.doubt, before.OtherLinks != next.OtherLinks
	for link, own := range m.links {
		next.Own[link] = own.state
		next.Outcast = next.Outcast || own.routed && own.state == loader.StateAlone && now.Sub(m.ShownOutcast()) < m.currentFor()
		news.Relinked = news.Relinked || (own.state == loader.StateUnlinked) != (before.OwnOn(link) == loader.StateUnlinked)
	}
	for who, sessions := range m.sessions {
		next.Peers[who] = peerState(sessions, before.Of(who), next.OwnOn(who.Link), now)
	}
	if news.Changed = news.Replaced || news.Relinked || before.Doubt != next.Doubt || before.Outcast != next.Outcast ||
		!maps.Equal(before.Own, next.Own) || !maps.Equal(before.Peers, next.Peers); news.Changed {
		m.States = next
	}
	return news, errors.Join(followErr, probeErr, upstreamErr, helloErr)
}

// follow brings the links and the sessions up to date.
func (m *Monitor) follow(fabric *Fabric) error {
	if fabric != m.fabric {
		m.fabric, m.revision = fabric, ^uint64(0)
		before := m.links
		m.links = map[election.Link]*ownLink{}
		keep := func(link election.Link, name string, uplink state.PhysicalLink) {
			if m.links[link] = before[link]; before[link] == nil {
				m.links[link] = &ownLink{name: name, state: m.States.OwnOn(link), waitUntil: time.Now().Add(m.HoldDown)}
				if m.links[link].state == loader.StateFit {
					m.links[link].waitUntil = time.Time{}
				}
			}
			m.links[link].ifindex, m.links[link].routed = uplink.Ifindex, uplink.Routed
		}
		keep(0, "", state.PhysicalLink{})
		for name, uplink := range fabric.Uplinks {
			keep(election.LinkOf(name), name, uplink)
		}
	}
	wanted, revision := m.Election.Watched(func(link election.Link) bool { return m.links[link] != nil }, m.revision)
	if wanted == nil {
		return nil
	}
	m.addWitnesses(wanted)
	err := errors.Join(m.setSessions(wanted), m.setUpstreams(m.Election.Upstreams()))
	if err == nil {
		m.revision = revision
	}
	return err
}

// updateHello decides this host's HA states, and writes them where its programs answer probes from. It reports
// whether a peer has changed the tables, having found this agent away.
func (m *Monitor) updateHello(now time.Time) (replaced bool, err error) {
	written, err := m.Tables.Own.All()
	var clock unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &clock) // cannot fail for a valid clock
	beat := uint64(time.Duration(clock.Nano()).Milliseconds())
	for link, own := range m.links {
		if written[link].Testimony.Replaced {
			own.state, own.recovering, replaced = loader.StateImpaired, time.Time{}, true
		}
		found, hears := m.gather(link)
		found.current = now.Sub(m.HeardServer()) < m.currentFor()
		if own.advance(found, now, m.Timers) {
			for _, sessions := range m.sessions {
				for _, s := range sessions {
					s.forget()
				}
			}
		}
		// Each entry has the secret, since the kernel may give a replaced one's memory to the next while a program reads it.
		entry := loader.OwnState{Secret: secretOf(m.fabric.Self), Testimony: loader.Hello{Beat: beat, Hears: hears, Standing: own.state, Current: found.current}}
		err = errors.Join(err, m.Tables.Own.Put(link, entry))
	}
	for link := range written {
		if m.links[link] == nil {
			err = errors.Join(err, m.Tables.Own.Delete(link))
		}
	}
	return replaced, err
}

// Publish logs how States differs from before, and leaves it in peer_standings for the next agent and for the commands.
func (m *Monitor) Publish(before election.States) (err error) {
	next := m.States
	for link, own := range m.links {
		if was, known := before.Own[link]; link != 0 && was != own.state && (known || own.state != loader.StateFit) {
			m.Log.Info("this host's standing as a gateway has changed", "physical_network", own.name, "standing", own.state)
		}
	}
	for who, peer := range next.Peers {
		was, known := before.Peers[who]
		if known && was == peer {
			continue
		}
		if name := m.fabric.PhysicalNetwork(who); name != "" && (known || peer != election.PeerState{State: loader.StateFit}) {
			m.Log.Info("a peer's standing as a gateway has changed", "peer", m.fabric.Hosts[who.Host].Name, "physical_network", name,
				"standing", peer.State, "agent_stopped", !peer.Stopped.IsZero())
		}
		entry := loader.PeerState{Standing: peer.State, AgentStopped: !peer.Stopped.IsZero()}
		err = errors.Join(err, m.Tables.Peers.Put(loader.PeerKey{Link: who.Link, Host: who.Host}, entry))
	}
	for who := range before.Peers {
		if _, watched := next.Peers[who]; !watched {
			err = errors.Join(err, m.Tables.Peers.Delete(loader.PeerKey{Link: who.Link, Host: who.Host}))
		}
	}
	return err
}
