package liveness

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"maps"
	"net/netip"
	"slices"
	"time"

	"neutrino/agent/gateway/election"
	"neutrino/agent/hostnet"
	"neutrino/loader"
)

const (
	mostUpstreams = 16
	// In a hello, routers are a digest with this bit, which no host's number has.
	routersBit = 0x8000
)

// upstream asks a physical network's router for its MAC. That makes it a witness where no third host is.
type upstream struct {
	election.Upstream
	session
	answers uint64
	asked   time.Time
	// heard means that it has answered at some time, and silentSince is when it last stopped.
	heard       bool
	silentSince time.Time
}

// upstreamInterval keeps a whole fleet to about 20 questions a second, since a router answers them with its CPU.
func (m *Monitor) upstreamInterval() time.Duration {
	return max(time.Second, time.Duration(len(m.fabric.Hosts))*50*time.Millisecond)
}

func (m *Monitor) setUpstreams(wanted map[election.Upstream]bool) error {
	entries, err := m.Tables.Upstreams.All()
	before := m.upstreams
	m.upstreams = nil
	sorted := slices.SortedFunc(maps.Keys(wanted), func(a, b election.Upstream) int { return a.Address.Compare(b.Address) })
	for _, router := range sorted[:min(len(sorted), mostUpstreams)] {
		if m.links[router.Link] == nil {
			continue
		} else if i := slices.IndexFunc(before, func(u *upstream) bool { return u.Upstream == router }); i >= 0 {
			m.upstreams = append(m.upstreams, before[i])
		} else {
			m.upstreams, err = append(m.upstreams, &upstream{Upstream: router}), errors.Join(err, m.Tables.Upstreams.Put(router.Address, 0))
		}
		delete(entries, router.Address)
	}
	for key := range entries {
		err = errors.Join(err, m.Tables.Upstreams.Delete(key))
	}
	return err
}

// askUpstreams returns when it is next due, if that is before next.
func (m *Monitor) askUpstreams(now, next time.Time) (time.Time, error) {
	if len(m.upstreams) == 0 {
		return next, nil
	}
	answers, err := m.Tables.Upstreams.All()
	for _, u := range m.upstreams {
		if answers[u.Address] != u.answers {
			u.answers, u.heard = answers[u.Address], true
			u.read(loader.ProbeAnswer{Sequence: u.sent})
		}
		if u.silent() && u.silentSince.IsZero() {
			u.silentSince = now
		} else if !u.silent() {
			u.silentSince = time.Time{}
		}
		due := u.asked.Add(m.upstreamInterval())
		if u.sent > u.answered && !u.silent() && !u.blocked {
			due = u.asked.Add(retryInterval)
		} else if m.inDispute(u.Link) {
			due = u.asked.Add(urgentInterval)
		}
		if !now.Before(due) {
			u.asked, due = time.Now(), now.Add(retryInterval)
			u.probe(now, func(loader.Probe) bool { return m.solicit(u) })
		}
		if due.Before(next) {
			next = due
		}
	}
	return next, err
}

// inDispute means that no peer answers on the link though one is alive, and that neither host has owned up to the fault.
func (m *Monitor) inDispute(link election.Link) (disputed bool) {
	for who, sessions := range m.sessions {
		if who.Link != link || len(sessions) < 2 {
			continue
		} else if sessions[loader.PathSegment].misses == 0 {
			return false
		}
		disputed = disputed || sessions[loader.PathUnderlay].answering() && sessions[loader.PathUnderlay].hello.Standing != loader.StateUnlinked
	}
	return disputed && m.links[link].state != loader.StateUnlinked
}

func (m *Monitor) solicit(u *upstream) bool {
	own, mac, target := m.links[u.Link], m.fabric.Self.MAC, u.Address.Ip.Addr()
	if own == nil || !own.carrier {
		return false
	}
	frame := hostnet.ARPRequest(mac, netip.IPv4Unspecified(), target, u.VLAN)
	if target.Is6() {
		const ipv6 = 0x86dd
		frame = hostnet.NeighbourSolicitation(mac, target)
		frame = hostnet.EthernetFrame(mac, [6]byte(frame), u.VLAN, ipv6, frame[14:])
	}
	return m.Sender.Send(int(own.ifindex), frame, 0) == nil
}

// routerCount sums up the upstream routers of one link.
type routerCount struct {
	// watched and answering are digests, or 0 for none.
	watched, answering uint16
	// open means that one answers or still may, and lost that one has stopped.
	open, lost bool
}

func (m *Monitor) countRouters(link election.Link) (count routerCount) {
	// The routing daemon watches the routers of a routed link, and shows what it finds by the default route.
	if m.links[link].routed {
		if count.watched, count.lost = routersBit, !m.fabric.HasDefaultRoute; !count.lost {
			count.answering = routersBit
		}
		return count
	}
	add := func(digest *uint16, u *upstream) {
		*digest = routersBit | uint16(crc32.Update(uint32(*digest), crc32.IEEETable, binary.BigEndian.AppendUint16(u.Address.Ip.Bytes[:], u.VLAN)))
	}
	for _, u := range m.upstreams {
		if u.Link != link {
			continue
		}
		if add(&count.watched, u); u.vouches() {
			add(&count.answering, u)
		}
		count.open, count.lost = count.open || !u.silent() && !u.blocked, count.lost || u.silent() && u.heard
	}
	return count
}
