//go:build root && long

package chaos

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"neutrino/test/lab"
)

// isolationCheck keeps sending what must not arrive: datagrams for a port that no rule opens, and each
// tenant's broadcasts, which the other must not hear. A datagram holds its tenant's name.
type isolationCheck struct {
	*fixture
	first atomic.Pointer[error]
	// chatter counts the broadcasts that each listener has heard from its own tenant's client.
	chatter map[string]*atomic.Int64
}

func startIsolationCheck(ctx context.Context, workers *sync.WaitGroup, s *fixture) *isolationCheck {
	g := &isolationCheck{fixture: s, chatter: map[string]*atomic.Int64{}}
	listen := func(node *lab.Node, port int) *net.UDPConn {
		socket, err := lab.Inside(node, func() (*net.UDPConn, error) { return net.ListenUDP("udp", &net.UDPAddr{Port: port}) })
		lab.Must(s.t, err)
		context.AfterFunc(ctx, func() { socket.Close() })
		return socket
	}
	for w, tenant := range map[*lab.Workload]string{s.a: "blue", s.b: "blue", s.twinA: "twin"} {
		heard, open, sealed := new(atomic.Int64), listen(w.Node, chatterPort), listen(w.Node, sealedPort)
		g.chatter[w.Name] = heard
		workers.Go(func() { g.watch(w.Name, open, tenant, heard) })
		workers.Go(func() { g.watch(w.Name, sealed, "", nil) })
	}

	everyone := netip.MustParseAddr("10.0.0.255")
	sealed := func(address netip.Addr) netip.AddrPort { return netip.AddrPortFrom(address, sealedPort) }
	for _, speaker := range []struct {
		node    *lab.Node
		tenant  string
		targets []netip.AddrPort
	}{
		{s.client.Node, "blue", []netip.AddrPort{netip.AddrPortFrom(everyone, chatterPort), sealed(everyone), sealed(s.a.V4()), sealed(s.b.V6())}},
		{s.twinClient.Node, "twin", []netip.AddrPort{netip.AddrPortFrom(everyone, chatterPort), netip.AddrPortFrom(s.b.V4(), chatterPort)}},
		{s.lab.Outside(), "outside", []netip.AddrPort{sealed(s.floating)}},
	} {
		socket := listen(speaker.node, 0)
		workers.Go(func() { speak(ctx, socket, speaker.tenant, speaker.targets) })
	}
	return g
}

func speak(ctx context.Context, socket *net.UDPConn, tenant string, targets []netip.AddrPort) {
	ticker := time.NewTicker(lab.Scaled(4 * pace))
	defer ticker.Stop()
	for ; ctx.Err() == nil; <-ticker.C {
		for _, target := range targets {
			_, _ = socket.WriteToUDPAddrPort([]byte(tenant), target) // awaitChatter notices a speaker that is mute.
		}
	}
}

func (g *isolationCheck) watch(name string, socket *net.UDPConn, allowed string, heard *atomic.Int64) {
	buffer := make([]byte, 64)
	for {
		size, from, err := socket.ReadFromUDPAddrPort(buffer)
		if err != nil {
			return
		}
		if tenant := string(buffer[:size]); tenant != allowed {
			g.first.CompareAndSwap(nil, new(fmt.Errorf("%s got a forbidden datagram at %s, from %s of %s, at %s",
				name, socket.LocalAddr(), from, tenant, time.Now().Format(time.StampMilli))))
		} else if heard != nil {
			heard.Add(1)
		}
	}
}

func (g *isolationCheck) breach() error {
	if err := g.first.Load(); err != nil {
		return *err
	}
	return nil
}

// awaitChatter shows that broadcasts flow, and so that silence at the other listeners means something.
func (g *isolationCheck) awaitChatter() {
	g.t.Helper()
	before := map[string]int64{}
	for name, heard := range g.chatter {
		before[name] = heard.Load()
	}
	for name, heard := range g.chatter {
		g.eventually(name+" to hear a broadcast", func() error {
			if heard.Load() == before[name] {
				return fmt.Errorf("it has heard %d so far", before[name])
			}
			return nil
		})
	}
}
