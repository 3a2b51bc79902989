//go:build root

package e2e

import (
	"cmp"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/cilium/ebpf/ringbuf"
	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"golang.org/x/sys/unix"

	"neutrino/agent/local"
	"neutrino/test/lab"
)

// smallServiceTable has room for the web tier's two listeners and one more.
const smallServiceTable = 3

func (s *overloadFixture) checkFullMap(t *testing.T) {
	cloud, h1 := s.cloud.In(t), s.a.Host
	first, second := cloud.LoadBalancer("first", s.network.Subnets[0]), cloud.LoadBalancer("second", s.network.Subnets[0])
	first.Listen("TCP", vipPort, "ROUND_ROBIN")
	cloud.Create("lbaas/listeners", lab.Fields{
		"loadbalancer_id": second.ID, "protocol": "TCP", "protocol_port": vipPort,
		"default_pool_id": second.Create("lbaas/pools", lab.Fields{"loadbalancer_id": second.ID, "protocol": "TCP", "lb_algorithm": "ROUND_ROBIN"}),
	})
	cloud.Await(second.Path(), "provisioning_status", "ERROR")
	lab.Eventually(t, "the agent to name the map and the remedy", func() error {
		failing := agentStatus(t, h1).Failing
		if !slices.ContainsFunc(failing, func(f local.Failure) bool {
			return f.ID == second.ID && strings.Contains(f.Problem, "services") && strings.Contains(f.Problem, "raise")
		}) {
			return fmt.Errorf("it says %v", failing)
		}
		metrics := h1.Metrics(t)
		return cmp.Or(
			atLeast(int(metrics.Sum("neutrino_agent_failing_objects")), 1),
			exactly(int(metrics.By("neutrino_map_entries", "map")["services"]), smallServiceTable))
	})
	s.lab.Outside().MustEcho(t, lab.TCP(s.public, vipPort), 100)

	cloud.Delete(first.Path() + "?cascade=true")
	second.AwaitActive()
	for _, host := range s.lab.Hosts() {
		lab.Eventually(t, "the error to clear", func() error { return exactly(int(host.Metrics(t).Sum("neutrino_agent_failing_objects")), 0) })
	}
}

// checkFullPuntQueue freezes an agent while its workloads ask for addresses, each within its allowance.
func (s *overloadFixture) checkFullPuntQueue(t *testing.T) {
	const pace, requestSize, lostRequests = 8 * time.Millisecond, 1400, 5
	s.lab.ExpectDrops(t, "punt_queue_full")
	host, workloads := s.b.Host, []*lab.Workload{s.b, s.client, s.sink}
	captures := map[*lab.Workload]*lab.Capture{}
	for _, workload := range workloads {
		captures[workload] = workload.Capture(t, "eth0")
	}
	askAll := func(transaction uint32) {
		for workload, capture := range captures {
			capture.Inject(paddedDiscover(t, workload, transaction, requestSize))
		}
		time.Sleep(pace)
	}
	pinned := openPinned(t, host, "punts")
	defer pinned.Close()
	queue, err := ringbuf.NewReader(pinned)
	lab.Must(t, err)
	defer queue.Close()

	unit := host.Name + "/agent"
	lab.Must(t, s.lab.Signal(unit, unix.SIGSTOP))
	resume := sync.OnceFunc(func() { lab.Must(t, s.lab.Signal(unit, unix.SIGCONT)) })
	defer resume()
	for deadline := time.Now().Add(2 * lab.Patience()); queue.BufferSize()-queue.AvailableBytes() > requestSize; askAll(1) {
		if time.Now().After(deadline) {
			t.Fatalf("the queue holds only %d bytes", queue.AvailableBytes())
		}
	}
	for range lostRequests {
		askAll(1)
	}
	s.client.MustEcho(t, lab.TCP(s.balancer.VIP, vipPort), 100)
	resume()
	lab.Must(t, atLeast(host.Drops(t, "punt_queue_full"), lostRequests*len(workloads)))

	lab.Eventually(t, "an offer", func() error {
		askAll(2)
		return atLeast(len(captures[s.b].Frames(func(f lab.Frame) bool {
			message := lab.Layer[*layers.DHCPv4](f)
			return message != nil && message.Operation == layers.DHCPOpReply && message.Xid == 2
		})), 1)
	})
}

// paddedDiscover returns a frame of this size.
func paddedDiscover(t *testing.T, workload *lab.Workload, transaction uint32, size int) []byte {
	const headers, fixedPart = 14 + 20 + 8, 244
	ip := &layers.IPv4{Version: 4, TTL: 64, Protocol: layers.IPProtocolUDP, SrcIP: net.IPv4zero, DstIP: net.IPv4bcast}
	udp := &layers.UDP{SrcPort: 68, DstPort: 67}
	return lab.Serialize(t,
		&layers.Ethernet{SrcMAC: workload.MAC[:], DstMAC: broadcastMAC[:], EthernetType: layers.EthernetTypeIPv4}, ip, udp,
		&layers.DHCPv4{
			Operation: layers.DHCPOpRequest, HardwareType: layers.LinkTypeEthernet, Xid: transaction, ClientHWAddr: workload.MAC[:],
			Options: layers.DHCPOptions{layers.NewDHCPOption(layers.DHCPOptMessageType, []byte{byte(layers.DHCPMsgTypeDiscover)})},
		},
		gopacket.Payload(make([]byte, size-headers-fixedPart)))
}
