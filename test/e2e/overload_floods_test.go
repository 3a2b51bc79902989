//go:build root && long

package e2e

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"neutrino/loader"
	"neutrino/test/lab"
)

const smallFlowTable, smallFlowQuota = 4096, 1000

func TestOverload(t *testing.T) { testOverload(t, "xdp", 12_500) }

func testOverload(t *testing.T, hook string, floodPackets uint16) {
	t.Parallel()
	options := lab.Options{Hosts: 2, Hook: hook, AgentFlags: []string{
		"--map-size", fmt.Sprint("flows=", smallFlowTable), "--map-size", fmt.Sprint("recent_flows=", smallFlowTable/4),
		"--map-size", fmt.Sprint("services=", smallServiceTable), "--flow-quota", fmt.Sprint(smallFlowQuota),
	}}
	l := newLab(t, options)
	// Members go on answering forged clients after their flows are evicted, and an
	// answer can reach the gateway before it has heard of a new block of SNAT ports.
	// Their bursts can evict a real client's flow while it opens or closes.
	l.ExpectDrops(t, "no_flow", "no_neighbor", "port_closed", "ingress_denied")
	s := newOverloadFixture(t, l, floodPackets)
	atVIP := flood{from: l.Outside(), to: netip.AddrPortFrom(s.public, vipPort), targets: []*lab.Workload{s.a, s.b}}
	atFloatingIP := flood{from: l.Outside(), to: netip.AddrPortFrom(s.floating, memberPort), targets: []*lab.Workload{s.a}}
	t.Run("a SYN flood at a VIP", func(t *testing.T) { s.withstands(t, atVIP, "tcp") })
	t.Run("a UDP flood at a floating IP", func(t *testing.T) { s.withstands(t, atFloatingIP, "udp") })
	// The rest runs no code that differs between the hooks.
	if l.Options.Hook == "tc" {
		return
	}
	t.Run("a SYN flood at a floating IP", func(t *testing.T) { s.withstands(t, atFloatingIP, "tcp") })
	t.Run("a TCP flood that sends twice from each source", func(t *testing.T) {
		before, twice := len(flowsOf(t, s.b.Host, isKept)), atVIP
		twice.twice = true
		s.withstands(t, twice, "tcp")
		lab.Must(t, atLeast(before+5, len(flowsOf(t, s.b.Host, isKept))))
	})
	t.Run("a SYN flood from a tenant", func(t *testing.T) { s.withstands(t, s.fromTenant(), "tcp") })
	t.Run("a UDP flood from a tenant that has used up its quota", s.checkQuota)
	t.Run("a UDP flood at a VIP that passes for established", func(t *testing.T) {
		before := flowsOf(t, s.b.Host, isKept)
		atVIP.twice = true
		// Only a datagram that follows the member's answer establishes its flow, so these sources send again and again.
		lab.Eventually(t, "the flood's flows to be kept", func() error {
			lab.Must(t, atVIP.send("udp", 0, smallFlowQuota))
			return atLeast(len(flowsOf(t, s.b.Host, isKept)), len(before)+smallFlowQuota/4)
		})
		s.withstands(t, atVIP, "udp")
	})
	t.Run("a full map is an error that clears", s.checkFullMap)
	t.Run("a full punt queue is a drop that clears", s.checkFullPuntQueue)
}

// flood is packets that each open a flow. With no source, they bear forged ones.
type flood struct {
	from    *lab.Node
	source  netip.Addr
	to      netip.AddrPort
	targets []*lab.Workload
	twice   bool
}

func (s *overloadFixture) fromTenant() flood {
	return flood{from: s.hog.Node, source: s.hog.V4(), to: netip.AddrPortFrom(s.sink.V4(), discardPort), targets: []*lab.Workload{s.sink}}
}

// withstands floods while a new client connects, and then wakes every idle connection.
func (s *overloadFixture) withstands(t *testing.T, f flood, protocol string, others ...*lab.Conn) {
	host := f.targets[0].Host
	evictable := func(flow *loader.Flow) bool { return !flow.Status.Kept }
	recent := flowsOf(t, host, evictable)
	s.floods++
	sent := make(chan error, 1)
	go func() { sent <- f.send(protocol, s.floods, s.floodPackets) }()
	s.lab.Outside().Reach(t, lab.TCP(s.public, vipPort))
	lab.Must(t, <-sent)

	left := 0
	for key := range flowsOf(t, host, evictable) {
		if _, stayed := recent[key]; stayed {
			left++
		}
	}
	if left > len(recent)/2 {
		t.Fatalf("the flood left %d of %d recent flows in place, and so proves nothing", left, len(recent))
	}
	for i, conn := range append(others, s.idle...) {
		if _, err := conn.Echo(16); err != nil {
			t.Fatalf("idle connection %d is lost: %v", i, err)
		}
	}
	s.lab.Outside().MustEcho(t, lab.TCP(s.public, vipPort), 100)
	s.client.MustEcho(t, lab.TCP(s.balancer.VIP, vipPort), 100)
}

// send gives each round flows of its own. Forged sources are in 198.18.0.0/16, where the lab has
// no route. A tenant cannot forge, so it moves on to another closed port. It fails unless the packets arrive.
func (f flood) send(protocol string, round, packets uint16) error {
	socket, err := lab.Inside(f.from, func() (*net.IPConn, error) { return net.ListenIP("ip4:255", nil) })
	if err != nil {
		return err
	}
	defer socket.Close()
	received, err := packetsReceived(f.targets)
	if err != nil {
		return err
	}
	buffer, to := gopacket.NewSerializeBuffer(), &net.IPAddr{IP: f.to.Addr().AsSlice()}
	for i := range packets {
		ip, port, target := &layers.IPv4{Version: 4, TTL: 64, SrcIP: f.source.AsSlice(), DstIP: to.IP}, 1024+i, f.to.Port()+round
		if !f.source.IsValid() {
			ip.SrcIP, port, target = net.IP{198, 18, byte(i >> 8), byte(i)}, 1024+round, f.to.Port()
		}
		var transport interface {
			gopacket.SerializableLayer
			SetNetworkLayerForChecksum(gopacket.NetworkLayer) error
		}
		ip.Protocol, transport = layers.IPProtocolUDP, &layers.UDP{SrcPort: layers.UDPPort(port), DstPort: layers.UDPPort(target)}
		if protocol == "tcp" {
			ip.Protocol, transport = layers.IPProtocolTCP, &layers.TCP{SrcPort: layers.TCPPort(port), DstPort: layers.TCPPort(target), SYN: true, Window: 1024}
		}
		if err := transport.SetNetworkLayerForChecksum(ip); err != nil {
			return err
		}
		if err := gopacket.SerializeLayers(buffer, gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}, ip, transport); err != nil {
			return err
		}
		_, err := socket.WriteToIP(buffer.Bytes(), to)
		if tcp, is := transport.(*layers.TCP); is && f.twice && err == nil {
			tcp.SYN, tcp.ACK, tcp.Seq, tcp.Ack = false, true, 1, uint32(i)<<16
			err = gopacket.SerializeLayers(buffer, gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}, ip, tcp)
		}
		if err == nil && f.twice {
			_, err = socket.WriteToIP(buffer.Bytes(), to)
			received++
		}
		if received++; err == nil && (i%floodBurst == 0 || i == packets-1) {
			err = awaitReceived(f.targets, received)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// floodBurst fits a veth's ring, so the lab loses nothing of a flood when the machine is busy.
const floodBurst = 50

func awaitReceived(workloads []*lab.Workload, want int) error {
	for began := time.Now(); ; runtime.Gosched() {
		got, err := packetsReceived(workloads)
		if err != nil || got >= want {
			return err
		} else if time.Since(began) > lab.Patience() {
			return fmt.Errorf("%d packets of the flood did not arrive", want-got)
		}
	}
}

// packetsReceived asks the stacks, since a device does not count all that the programs hand it.
func packetsReceived(workloads []*lab.Workload) (total int, err error) {
	for _, w := range workloads {
		text, err := lab.Inside(w.Node, func() ([]byte, error) { return os.ReadFile("/proc/thread-self/net/snmp") })
		if err != nil {
			return 0, err
		}
		const inReceives = 3
		count, err := strconv.Atoi(strings.Fields(strings.Split(string(text), "\n")[1])[inReceives])
		if err != nil {
			return 0, err
		}
		total += count
	}
	return total, nil
}

// checkQuota has the second tenant establish more flows than the whole table holds.
func (s *overloadFixture) checkQuota(t *testing.T) {
	overflows := func(kind string) float64 { return s.hog.Host.Metrics(t).By("neutrino_overflows_total", "kind")[kind] }
	if early := overflows("flow_quota"); early > 0 {
		t.Errorf("the floods used up a quota %.0f times", early)
	}
	establish(t, s.hog.Node, lab.UDP(s.sink.V4(), echoPort), smallFlowTable)
	if quota, table := overflows("flow_quota"), overflows("flow_table"); quota == 0 || table > 0 {
		t.Errorf("a quota was found full %.0f times, and the table %.0f", quota, table)
	}
	late := establish(t, s.lab.Outside(), lab.TCP(s.public, vipPort), 50)
	s.withstands(t, s.fromTenant(), "udp", late...)
}
