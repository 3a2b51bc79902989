package connsync

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/gob"
	"errors"
	"net"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"neutrino/agent/worker"
	"neutrino/control/model"
	"neutrino/loader"
)

// request asks for some frontends' entries. Hosts of different versions exchange it, so no field may be renamed.
type request struct {
	Nonce  string
	Proof  []byte
	Fronts []loader.IP
	// Fresh asks for a reading made after the request.
	Fresh bool
}

// reply has what has changed since the connection's last one.
type reply struct {
	Proof   []byte
	Changes []change
}

type change struct {
	Listener      uint32
	Protocol      uint8
	Front, Client netip.AddrPort
	// Member is zero if the connection is over, and Idle is in seconds.
	Member, Idle uint32
}

func changeOf(key loader.FlowKey, member, idle uint32) change {
	ends := key.Tuple
	return change{
		key.Owner, key.Protocol, netip.AddrPortFrom(ends.Local.Addr(), ends.LocalPort), netip.AddrPortFrom(ends.Remote.Addr(), ends.RemotePort),
		member, idle,
	}
}

func (c change) key() loader.FlowKey {
	return loader.FlowKey{Owner: c.Listener, View: loader.ViewChoice, Protocol: c.Protocol, Tuple: loader.Tuple{
		Local: loader.IPOf(c.Front.Addr()), LocalPort: c.Front.Port(), Remote: loader.IPOf(c.Client.Addr()), RemotePort: c.Client.Port(),
	}}
}

// proof shows knowledge of the sharing host's secret, which only the deployment's agents have.
func proof(sharing model.Host, role, nonce string) []byte {
	mac := hmac.New(sha256.New, sharing.Secret)
	mac.Write([]byte(role + " " + nonce))
	return mac.Sum(nil)
}

// sharer tells the other hosts' agents this host's connection entries.
type sharer struct {
	Config

	mu      sync.Mutex
	reading map[loader.IP][]loader.Connection
	readAt  time.Time
}

// read returns the entries by frontend, as they were at some moment after since. Callers share the map.
func (s *sharer) read(since time.Time) (map[loader.IP][]loader.Connection, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.readAt.After(since) {
		return s.reading, nil
	}
	began, reading := time.Now(), map[loader.IP][]loader.Connection{}
	err := s.Dataplane.Connections(func(entry loader.Connection) {
		reading[entry.Key.Tuple.Local] = append(reading[entry.Key.Tuple.Local], entry)
	})
	if err == nil {
		s.reading, s.readAt = reading, began
	}
	return reading, err
}

func (s *sharer) run(ctx context.Context) {
	for warned := false; ctx.Err() == nil; {
		// A host with no link to a physical network announces nothing.
		if fabric := s.Fabric(); len(fabric.Uplinks) > 0 {
			if err := s.listen(ctx, fabric.Self.TunnelIP); ctx.Err() == nil && !warned {
				warned = true
				s.Log.Warn("cannot share connection entries with standby hosts: free the port", "error", err)
			}
		}
		worker.Sleep(ctx, copyInterval, nil)
	}
}

func (s *sharer) listen(ctx context.Context, address netip.Addr) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", netip.AddrPortFrom(address, loader.ProbePort).String())
	if err != nil {
		return err
	}
	var workers sync.WaitGroup
	defer workers.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	for {
		conn, err := listener.Accept()
		if err != nil {
			return err
		}
		workers.Go(func() {
			defer conn.Close()
			defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
			if s.isPeer(conn.RemoteAddr()) {
				s.Log.Debug("a standby has stopped copying connection entries", "peer", conn.RemoteAddr(), "error", s.serve(conn))
			}
		})
	}
}

func (s *sharer) isPeer(remote net.Addr) bool {
	address, _ := netip.ParseAddrPort(remote.String()) // an invalid one is no host's
	for _, host := range s.Fabric().Hosts {
		if host.TunnelIP == address.Addr() {
			return true
		}
	}
	return false
}

func (s *sharer) serve(conn net.Conn) error {
	encoder, decoder := gob.NewEncoder(conn), gob.NewDecoder(conn)
	var sent map[loader.FlowKey]loader.Connection
	for {
		var asked request
		if err := errors.Join(conn.SetDeadline(time.Now().Add(2*copyTimeout)), decoder.Decode(&asked)); err != nil {
			return err
		}
		self, since := s.Fabric().Self, time.Now()
		if !hmac.Equal(asked.Proof, proof(self, "ask", asked.Nonce)) {
			return errors.New("it does not know this host's secret")
		} else if !asked.Fresh {
			since = since.Add(-copyInterval)
		}
		reading, err := s.read(since)
		if err != nil {
			return err
		}
		answer := reply{Proof: proof(self, "answer", asked.Nonce)}
		answer.Changes, sent = differences(sent, reading, setOf(asked.Fronts), loader.Now())
		if err := encoder.Encode(answer); err != nil {
			return err
		}
	}
}

// differences returns the changes for a standby that has been sent these entries, and what it then has.
func differences(sent map[loader.FlowKey]loader.Connection, reading map[loader.IP][]loader.Connection, frontends map[loader.IP]bool, now uint32) (
	changes []change, known map[loader.FlowKey]loader.Connection,
) {
	// A copy ages like any entry, so one in use is sent again well within its timeout.
	const datagramRefresh, streamRefresh = 5, 60
	known = make(map[loader.FlowKey]loader.Connection, len(sent))
	for frontend := range frontends {
		for _, entry := range reading[frontend] {
			refresh := uint32(datagramRefresh)
			if entry.Key.Protocol == unix.IPPROTO_TCP {
				refresh = streamRefresh
			}
			if before := sent[entry.Key]; before.Member == entry.Member && entry.LastSeen-before.LastSeen < refresh {
				known[entry.Key] = before
				continue
			}
			known[entry.Key], changes = entry, append(changes, changeOf(entry.Key, entry.Member, now-entry.LastSeen))
		}
	}
	for key := range sent {
		if _, open := known[key]; !open && frontends[key.Tuple.Local] {
			changes = append(changes, changeOf(key, 0, 0))
		}
	}
	return changes, known
}
