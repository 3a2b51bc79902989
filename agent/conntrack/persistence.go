package conntrack

import (
	"maps"
	"net"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/time/rate"

	"neutrino/agent/tables"
	"neutrino/loader"
)

// usualPersistence is the API's default timeout.
const usualPersistence = 360 * time.Second

func (s *Sweeper) accepts(number uint32) bool {
	var member loader.Member
	return s.owners.tables.Lookup(tables.Members.Name, &number, &member) && member.State == loader.MemberAccepting
}

func (s *Sweeper) notePersistence(service loader.Service, r Report, lastSeen uint32) error {
	key := loader.AffinityKey{Pool: service.Pool}
	client := loader.IPOf(r.Client.Addr())
	copy(key.Client.Bytes[:], net.IP(client.Bytes[:]).Mask(service.PersistenceMask.Bytes[:]).To16())
	var known loader.Affinity
	if s.owners.tables.Lookup("affinities", &key, &known) {
		if int32(known.LastSeen-lastSeen) >= 0 {
			return nil
		}
	} else if r.Protocol != unix.IPPROTO_TCP && !s.admitsUnproven(service.Pool) {
		return nil
	}
	return loader.TableOf[loader.AffinityKey, loader.Affinity](s.owners.tables, "affinities").Put(key, loader.Affinity{Member: r.Member, LastSeen: lastSeen})
}

// admitsUnproven paces a pool's new clients of a protocol with no handshake. They can be forged, and must not evict other pools'.
func (s *Sweeper) admitsUnproven(pool uint32) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.newClients[pool] == nil {
		maps.DeleteFunc(s.newClients, func(_ uint32, idle *rate.Limiter) bool { return idle.Tokens() >= float64(idle.Burst()) })
		quarter := s.owners.tables.Room("affinities") / 4
		s.newClients[pool] = rate.NewLimiter(rate.Limit(float64(quarter)/usualPersistence.Seconds()), quarter)
	}
	return s.newClients[pool].Allow()
}
