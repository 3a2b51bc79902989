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

// request asks for the choices behind some front addresses. Hosts of different versions exchange it.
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

// sharer tells the other hosts' agents this host's member choices.
type sharer struct {
	Config

	mu      sync.Mutex
	reading map[loader.IP][]loader.Connection
	readAt  time.Time
}

// read returns the choices by front address, as they were at some moment since then. Callers share the map.
func (s *sharer) read(since time.Time) (map[loader.IP][]loader.Connection, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.readAt.After(since) {
		return s.reading, nil
	}
	began, reading := time.Now(), map[loader.IP][]loader.Connection{}
	err := s.Dataplane.Connections(func(choice loader.Connection) {
		reading[choice.Key.Tuple.Local] = append(reading[choice.Key.Tuple.Local], choice)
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
				s.Log.Warn("cannot share member choices with standby hosts: free the port", "error", err)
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
				s.Log.Debug("a standby has stopped copying member choices", "peer", conn.RemoteAddr(), "error", s.serve(conn))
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
	var told map[loader.FlowKey]loader.Connection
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
		answer.Changes, told = differences(told, reading, setOf(asked.Fronts), loader.Now())
		if err := encoder.Encode(answer); err != nil {
			return err
		}
	}
}

// differences returns what a standby that knows told must hear, and what it then knows.
func differences(told map[loader.FlowKey]loader.Connection, reading map[loader.IP][]loader.Connection, fronts map[loader.IP]bool, now uint32) (
	changes []change, known map[loader.FlowKey]loader.Connection,
) {
	// A copy ages like any choice, so one in use is sent again well within its timeout.
	const datagramRefresh, streamRefresh = 5, 60
	known = make(map[loader.FlowKey]loader.Connection, len(told))
	for front := range fronts {
		for _, choice := range reading[front] {
			refresh := uint32(datagramRefresh)
			if choice.Key.Protocol == unix.IPPROTO_TCP {
				refresh = streamRefresh
			}
			if before := told[choice.Key]; before.Member == choice.Member && choice.LastSeen-before.LastSeen < refresh {
				known[choice.Key] = before
				continue
			}
			known[choice.Key], changes = choice, append(changes, changeOf(choice.Key, choice.Member, now-choice.LastSeen))
		}
	}
	for key := range told {
		if _, open := known[key]; !open && fronts[key.Tuple.Local] {
			changes = append(changes, changeOf(key, 0, 0))
		}
	}
	return changes, known
}
