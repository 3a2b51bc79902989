//go:build root

package lab_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"neutrino/test/lab"
)

// recorder keeps the errors that would have failed a test.
type recorder struct {
	*testing.T
	errors []string
}

func (r *recorder) Errorf(format string, args ...any) {
	r.errors = append(r.errors, fmt.Sprintf(format, args...))
}

func TestOnlyUnexpectedDropsFailATest(t *testing.T) {
	l := lab.New(t, lab.Options{Hosts: 2})
	cloud := l.Cloud(t)
	network := cloud.Network("net", "10.0.0.0/24", "fd00::/64")
	group := lab.Groups(cloud.Group("seven", lab.Allow("udp", 7, "::/0")))
	client, server := cloud.Workload("client", "h1", network, group), cloud.Workload("server2", "h2", network, group)
	server.Serve(t, 7)
	l.CatchUp(t)
	denied := func() { client.Blocked(t, lab.UDP(server.V6(), 8)) }

	t.Run("none", func(t *testing.T) {
		l.ExpectDrops(t)
		client.MustEcho(t, lab.UDP(server.V6(), 7), 100)
	})
	t.Run("expected", func(t *testing.T) { server.Host.AwaitDrop(t, "ingress_denied", denied) })
	var seen recorder
	t.Run("unexpected", func(t *testing.T) {
		seen.T = t
		l.ExpectDrops(&seen, "no_route")
		denied()
	})
	if len(seen.errors) != 1 || !strings.Contains(seen.errors[0], `h2 dropped 1 packets as "ingress_denied"`) {
		t.Errorf("an unexpected drop was reported as %q", seen.errors)
	}

	// What the lab's own test expects holds to the last check, through the cleanups that come before it.
	t.Cleanup(func() {
		before := server.Host.Drops(t, "ingress_denied")
		conn, err := client.Open(lab.UDP(server.V6(), 8))
		lab.Must(t, err)
		defer conn.Close()
		_, err = conn.Write([]byte("late"))
		lab.Must(t, err)
		lab.Eventually(t, "the late drop", func() error {
			if server.Host.Drops(t, "ingress_denied") == before {
				return errors.New("it is not counted")
			}
			return nil
		})
	})
	l.ExpectDrops(t, "ingress_denied")
}
