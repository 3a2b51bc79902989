//go:build root

package e2e

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	"neutrino/test/lab"
)

// held is an open connection, and who answers it.
type held struct {
	name   string
	call   lab.Call
	conn   *lab.Conn
	server string
}

type connections []held

func (c *connections) open(t *testing.T, name string, client *lab.Node, to netip.Addr, port uint16, count int) {
	t.Helper()
	for range count {
		for _, call := range []lab.Call{lab.TCP(to, port), lab.UDP(to, port)} {
			if call.Timeout = lab.Patience(); call.Protocol == "udp" {
				call.Timeout = lab.Scaled(time.Second)
			}
			conn := holdOpen(t, client, call)
			*c = append(*c, held{name, call, conn, answerer(t, conn)})
		}
	}
}

// survive checks that each connection still reaches the same server. A datagram may be lost in the gap.
func (c connections) survive(t *testing.T) {
	t.Helper()
	// Backwards, or a round robin that had forgotten them would pick the same members again.
	for _, open := range slices.Backward(c) {
		lab.Eventually(t, fmt.Sprint("an answer ", open.name), func() error {
			reply, err := open.conn.Echo(100)
			if err != nil && open.call.Protocol == "tcp" || err == nil && reply.Server != open.server {
				t.Fatalf("the connection %s by %v was with %s, and now gives %+v, %v", open.name, open.call, open.server, reply, err)
			}
			return err
		})
	}
}

func (c connections) knownTo(t *testing.T, host *lab.Node) error {
	t.Helper()
	known := map[string]bool{}
	for key := range flowsOf(t, host, isChoice) {
		_, client := key.Tuple.Ends()
		known[client.String()] = true
	}
	for _, open := range c {
		if open.call.To.Port() == vipPort && !known[open.conn.LocalAddr().String()] {
			return fmt.Errorf("%s lacks the connection entry of %v", host.Name, open.conn.LocalAddr())
		}
	}
	return nil
}
