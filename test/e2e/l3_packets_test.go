//go:build root

package e2e

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"neutrino/test/lab"
)

func testPacketSizes(t *testing.T, options lab.Options) {
	t.Parallel()
	l := newRoutedLab(t, options)
	l.run(t, "path MTU outside", (*routedFixture).testPathMTUOutside)
	l.run(t, "path MTU inside", (*routedFixture).testPathMTUInside)
	l.run(t, "full-size packets", (*routedFixture).testFullSize)
	l.run(t, "fragments", (*routedFixture).testFragments)
	l.run(t, "merged and segmented", (*routedFixture).testMergedByTheUplink)
}

func forgetPathMTUs(t *testing.T, nodes ...*lab.Node) {
	t.Helper()
	for _, node := range nodes {
		iproute(t, node, "-4 route flush cache")
		iproute(t, node, "-6 route flush cache")
	}
}

func checkPathMTU(t *testing.T, from *lab.Node, to netip.Addr, want string) {
	t.Helper()
	if route := iproute(t, from, "route get", to.String()); !strings.Contains(route+" ", " mtu "+want+" ") {
		t.Errorf("%s should have learnt an MTU of %s: %s", from.Name, want, route)
	}
}

// sendWithoutDF lets the node's new sockets be fragmented on the way, until the test ends.
func sendWithoutDF(t *testing.T, node *lab.Node) {
	t.Helper()
	lab.Must(t, node.Sysctl("net/ipv4/ip_no_pmtu_disc", "1"))
	t.Cleanup(func() { lab.Must(t, node.Sysctl("net/ipv4/ip_no_pmtu_disc", "0")) })
}

func (s *routedFixture) testClosedPorts(t *testing.T) {
	for _, c := range s.outbound(farAddr) {
		checkFails(t, c.client, lab.UDP(farAddr, 9), syscall.ECONNREFUSED)
	}
	checkFails(t, s.far, lab.UDP(s.nearIP, 9), syscall.ECONNREFUSED)
	checkFails(t, s.far, lab.UDP(s.deepIP, 9), syscall.ECONNREFUSED)

	balancer := s.cloud.LoadBalancer("closed", s.front.Subnets[0])
	balancer.Listen("UDP", vipPort, "SOURCE_IP_PORT").Add(s.three, 9)
	public := s.cloud.FloatingIP(balancer.PortID).Addr
	s.CatchUp(t)
	checkFails(t, s.far, lab.UDP(public, vipPort), syscall.ECONNREFUSED)
	checkFails(t, s.two.Node, lab.UDP(balancer.VIP, vipPort), syscall.ECONNREFUSED)
}

func (s *routedFixture) testPathMTUOutside(t *testing.T) {
	// The default group lets in nothing from outside, so only a related error can reach this one.
	guarded := s.cloud.Workload("guarded", "h3", s.front)
	s.CatchUp(t)
	for _, to := range []netip.Addr{farAddr, farAddr6} {
		guarded.MustEcho(t, lab.TCP(to, memberPort), megabyte)
		checkPathMTU(t, guarded.Node, to, farMTU)
	}
	for _, c := range s.crossings(s.far, farAddr) {
		forgetPathMTUs(t, c.workload.Node)
		c.client.MustEcho(t, c.call("tcp"), megabyte)
		checkPathMTU(t, c.workload.Node, farAddr, farMTU)
	}
}

func (s *routedFixture) testPathMTUInside(t *testing.T) {
	s.ExpectDrops(t, "too_big")
	network := s.cloud.NetworkWith(lab.Fields{"name": "narrow", "mtu": 1300}, "10.0.4.0/24", "fd00:e::/64")
	s.attach(network)
	narrow := s.serving(t, "narrow", "h2", network)
	// It offers larger segments than its link takes, as a machine further on would.
	iproute(t, narrow.Node, "route replace default via 10.0.4.1 advmss 1460")
	iproute(t, narrow.Node, "route add fd00::/16 via fd00:e::1 advmss 1440")
	balancer := s.cloud.LoadBalancer("narrow", s.front.Subnets[0])
	balancer.Listen("TCP", vipPort, "SOURCE_IP_PORT").Add(narrow, memberPort)
	floating, public := s.cloud.FloatingIP(narrow.ID).Addr, s.cloud.FloatingIP(balancer.PortID).Addr
	s.CatchUp(t)

	upload := func(from *lab.Node, to netip.Addr, port uint16) {
		t.Helper()
		from.MustEcho(t, lab.TCP(to, port), megabyte)
		checkPathMTU(t, from, to, "1300")
	}
	for _, client := range []*lab.Workload{s.one, s.two} {
		upload(client.Node, narrow.V4(), memberPort)
		upload(client.Node, narrow.V6(), memberPort)
		upload(client.Node, balancer.VIP, vipPort)
		upload(client.Node, floating, memberPort)
	}
	upload(s.Outside(), floating, memberPort)
	upload(s.Outside(), public, vipPort)
}

func (s *routedFixture) testFullSize(t *testing.T) {
	const fullSize = 1500 - 20 - 8
	outside := s.Outside()
	t.Run("with DF", func(t *testing.T) {
		s.ExpectDrops(t, "too_big")
		for _, c := range s.inbound(outside) {
			forgetPathMTUs(t, outside)
			if _, err := outside.Echo(c.call("udp"), fullSize); !errors.Is(err, syscall.EMSGSIZE) {
				t.Errorf("%s: got %v, want to hear that it is too big", c.name, err)
			}
			checkPathMTU(t, outside, c.public, fmt.Sprint(s.front.MTU))
			outside.MustEcho(t, c.call("udp"), fullSize)
		}
		// The greeting makes the echo of the largest datagram that a workload can send too big for it.
		for _, c := range s.outbound(lab.RemoteAddr) {
			forgetPathMTUs(t, outside)
			lab.Eventually(t, "an echo "+c.name, func() error {
				_, err := c.client.Echo(lab.Call{Protocol: "udp", To: c.to, Timeout: lab.Scaled(100 * time.Millisecond)}, s.front.MTU-28)
				return err
			})
			checkPathMTU(t, outside, c.public, fmt.Sprint(s.front.MTU))
		}
	})
	t.Run("without DF", func(t *testing.T) {
		s.ExpectDrops(t)
		forgetPathMTUs(t, outside)
		sendWithoutDF(t, outside)
		for _, c := range s.inbound(outside) {
			outside.MustEcho(t, c.call("udp"), fullSize)
		}
		const port = memberPort + 1
		outside.Serve(t, port)
		for _, c := range s.outbound(lab.RemoteAddr) {
			c.client.MustEcho(t, lab.UDP(lab.RemoteAddr, port), s.front.MTU-28)
		}
	})
}

func (s *routedFixture) testFragments(t *testing.T) {
	const size = 4000
	for _, c := range s.crossings(s.Outside(), lab.RemoteAddr) {
		c.client.MustEcho(t, c.call("udp"), size)
	}

	group := s.cloud.Group("one port", lab.Allow("udp", memberPort, "0.0.0.0/0"), lab.Allow("udp", memberPort, "::/0"))
	strict := s.serving(t, "strict", "h3", s.back, lab.Groups(group))
	strict.Serve(t, memberPort+1)
	balancer := s.cloud.LoadBalancer("strict", s.front.Subnets[0])
	balancer.Listen("UDP", vipPort, "ROUND_ROBIN").Add(strict, memberPort)
	floating := s.cloud.FloatingIP(strict.ID).Addr
	s.CatchUp(t)
	for _, call := range []lab.Call{lab.UDP(strict.V4(), memberPort), lab.UDP(strict.V6(), memberPort), lab.UDP(balancer.VIP, vipPort), lab.UDP(floating, memberPort)} {
		s.one.MustEcho(t, call, size)
	}
	s.Outside().MustEcho(t, lab.UDP(floating, memberPort), size)

	capture := strict.Capture(t, "eth0")
	strict.Host.AwaitDrop(t, "ingress_denied", func() { s.Outside().Blocked(t, lab.UDP(floating, memberPort+1)) })
	s.Outside().Run(t, "ping", "-c", "1", "-s", fmt.Sprint(size), "-W", patienceInSeconds(), s.deepIP.String())
	if arrived := capture.Frames(sentFrom(lab.PublicPrefix)); len(arrived) > 0 {
		t.Errorf("a denied datagram arrived: %v", arrived)
	}
}

// checkBulk moves a megabyte each way by every crossing, and checks that the workload both
// sent and received packets that were larger than any link's MTU.
func (s *routedFixture) checkBulk(t *testing.T) {
	t.Helper()
	routed := []crossing{
		{name: "routed", client: s.one.Node, to: netip.AddrPortFrom(s.deep.V4(), memberPort), workload: s.deep},
		{name: "routed IPv6", client: s.one.Node, to: netip.AddrPortFrom(s.deep.V6(), memberPort), workload: s.deep},
	}
	for _, c := range slices.Concat(s.crossings(s.Outside(), lab.RemoteAddr), routed) {
		t.Run(c.name, func(t *testing.T) {
			capture := c.workload.Capture(t, "eth0")
			lab.Eventually(t, "large packets in both directions", func() error {
				capture.Reset()
				c.client.MustEcho(t, c.call("tcp"), megabyte)
				large := map[bool]int{}
				for _, frame := range capture.Frames(func(frame lab.Frame) bool { return len(frame.Data()) > 2000 }) {
					large[frame.Outgoing]++
				}
				// Only XDP strips a tunnel before the kernel merges.
				if s.Options.Hook == "tc" && !s.Options.Offloads {
					return atLeast(large[true], 1)
				}
				return errors.Join(atLeast(large[true], 1), atLeast(large[false], 1))
			})
			if c.client != c.workload.Node {
				return
			}
			// No cable carries unsegmented UDP inside a tunnel, and a gateway could not segment it.
			if host := c.workload.Host; s.Options.Offloads && host.ExternalLink() == "" {
				lab.Must(t, host.SetFeatures(host.UnderlayLink(), map[string]bool{"tx-udp-segmentation": false}))
			}
			checkSegmentedUDP(t, c)
		})
	}
}

// checkSegmentedUDP sends several datagrams in one call, as QUIC does.
func checkSegmentedUDP(t *testing.T, c crossing) {
	t.Helper()
	const segments, size = 8, 1000
	conn, err := c.client.Open(c.call("udp"))
	lab.Must(t, err)
	defer conn.Close()
	raw, err := conn.Conn.(*net.UDPConn).SyscallConn()
	lab.Must(t, err)
	lab.Must(t, raw.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.SOL_UDP, unix.UDP_SEGMENT, size) }))
	lab.Must(t, errors.Join(err, conn.SetDeadline(time.Now().Add(lab.Scaled(5*time.Second)))))
	sent, received := make([]byte, segments*size), make([]byte, 2*size)
	rand.Read(sent)
	_, err = conn.Write(sent)
	lab.Must(t, err)
	for i := range segments {
		length, err := conn.Read(received)
		if _, echo, _ := bytes.Cut(received[:length], []byte("\n")); err != nil || len(echo) != size || !bytes.Contains(sent, echo) {
			t.Fatalf("datagram %d of %d came back with %d bytes: %v", i+1, segments, len(echo), err)
		}
	}
}

func (s *routedFixture) testMergedByTheUplink(t *testing.T) {
	for _, host := range s.Hosts() {
		for _, link := range []string{host.UnderlayLink(), host.ExternalLink()} {
			if link != "" {
				lab.Must(t, host.SetFeatures(link, map[string]bool{"rx-gro": true}))
				defer func() { lab.Must(t, host.SetFeatures(link, map[string]bool{"rx-gro": false})) }()
			}
		}
	}
	s.checkBulk(t)
}

func TestNATWithOffloads(t *testing.T) {
	t.Parallel()
	l := newRoutedLab(t, lab.Options{Hook: "tc", Offloads: true})
	l.run(t, "bulk", (*routedFixture).checkBulk)
	l.run(t, "path MTU", (*routedFixture).testPathMTUInside)
}
