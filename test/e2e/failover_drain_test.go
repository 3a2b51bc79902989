//go:build root

package e2e

import (
	"encoding/binary"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"neutrino/test/lab"
)

// numberDatagrams sends numbered datagrams without waiting for answers. The function that it
// returns stops them, and checks that each was answered once, by the server that had the connection.
func numberDatagrams(t *testing.T, open held) (check func()) {
	t.Helper()
	lab.Must(t, open.conn.SetDeadline(time.Time{}))
	var mu sync.Mutex
	var sender sync.WaitGroup
	sent, answers, stop := uint32(0), map[uint32]int{}, make(chan struct{})
	sender.Go(func() {
		for pace := time.Tick(lab.Scaled(5 * time.Millisecond)); ; sent++ {
			select {
			case <-stop:
				return
			case <-t.Context().Done():
				return
			case <-pace:
				_, _ = open.conn.Write(binary.BigEndian.AppendUint32(nil, sent)) // a failure shows as a loss
			}
		}
	})
	go func() {
		for answer := make([]byte, 256); t.Context().Err() == nil; {
			if size, _ := open.conn.Read(answer); size > 4 && strings.HasPrefix(string(answer), open.server+" ") {
				mu.Lock()
				answers[binary.BigEndian.Uint32(answer[size-4:])]++
				mu.Unlock()
			}
		}
	}()
	return func() {
		close(stop)
		sender.Wait()
		lab.Eventually(t, "every datagram "+open.name, func() error {
			mu.Lock()
			defer mu.Unlock()
			for number := range sent {
				if answers[number] != 1 {
					return fmt.Errorf("number %d of %d was answered %d times, and %d were answered in all", number, sent, answers[number], len(answers))
				}
			}
			return atLeast(int(sent), 50)
		})
	}
}

func (s *gatewayFixture) testDrain(t *testing.T) {
	neutrino := lab.Binary(t)
	open := s.connect(t)
	checks := map[string]func(){}
	var quiet connections
	for _, each := range open {
		if each.call.Protocol == "udp" && checks[each.name] == nil {
			checks[each.name] = numberDatagrams(t, each)
		} else {
			quiet = append(quiet, each)
		}
	}
	streams := []*stream{startStream(t, s.hidden.Node, lab.TCP(lab.RemoteAddr, memberPort)), startStream(t, s.Outside(), tcpTo(s.balancer.VIP))}
	quiet.open(t, "that has only just opened", s.Outside(), s.frontendIP, vipPort, 2)

	opening := keepOpening(t, s.Outside(), tcpTo(s.frontendIP), lab.UDP(s.frontendIP, vipPort))
	s.Server().Run(t, neutrino, "drain", "h1")
	lab.Must(t, announcedBy(t, s.Lab, s.moving(), "h2"))
	awaitActive(t, s.Lab, s.router, "h2")
	opening()
	quiet.survive(t)

	lab.Must(t, s.Admin(t).Request(t.Context(), "PUT", "drains/h3", lab.Fields{}, nil))
	for host, complaint := range map[string]string{"h2": "router " + s.router.ID, "h9": "has no L3"} {
		if _, err := s.Server().Command(t.Context(), neutrino, "drain", host).Output(); err == nil || !strings.Contains(err.Error(), complaint) {
			t.Errorf("draining %s gave %v, want a refusal with %q", host, err, complaint)
		}
	}
	s.Server().Run(t, neutrino, "drain", "h1", "--undo")
	lab.Eventually(t, "h1 to stand by again", func() error { return quiet.knownTo(t, s.Node("h1")) })
	for _, stream := range streams {
		stream.flows(t, "across the drain")
	}
	for _, check := range checks {
		check()
	}
	lab.Must(t, announcedBy(t, s.Lab, s.moving(), "h2"))
}
