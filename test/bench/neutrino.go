package main

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"

	"github.com/cilium/ebpf"
	"github.com/gopacket/gopacket/layers"

	"neutrino/control/model"
	"neutrino/test/lab"
)

// deployment is a lab whose host h1 is under test, with one routed tenant network.
type deployment struct {
	*lab.Lab
	cloud   *lab.Cloud
	network *lab.Network
	host    *lab.Node
}

func deploy(t lab.T, options lab.Options) deployment {
	l := lab.New(t, options)
	d := deployment{Lab: l, cloud: l.Cloud(t), host: l.Node("h1")}
	d.network = d.cloud.Network("bench", "10.0.0.0/16")
	d.cloud.Router("bench", d.network)
	return d
}

// deployEdge has workloads on h2, which lacks the public network, so that h1 must steer to them.
func deployEdge(t lab.T, count int) (deployment, []*lab.Workload) {
	d := deploy(t, lab.Options{Hosts: 2, NoExternal: []string{"h2"}})
	group := d.cloud.Group("service", lab.Allow("udp", 0, clients.String()))
	workloads := make([]*lab.Workload, count)
	for i := range workloads {
		workloads[i] = d.cloud.Workload(fmt.Sprint("member", i), "h2", d.network, lab.Groups(group))
	}
	return d, workloads
}

// rig aims a rig at the host's external link, once the host has all that was configured.
func (d deployment) rig(t lab.T, fronts []netip.AddrPort) *rig {
	d.Resync(t)
	outside := d.Outside().Capture(t, "eth0")
	macs := map[netip.Addr]model.MAC{}
	destinations := make([]destination, len(fronts))
	for i, front := range fronts {
		if _, known := macs[front.Addr()]; !known {
			macs[front.Addr()] = resolve(t, outside, linkMAC(t, d.Outside(), "eth0"), front.Addr())
		}
		destinations[i] = destination{front, macs[front.Addr()]}
	}
	return newRig(t, d.Lab, d.host, d.host.ExternalLink(), destinations)
}

// resolve asks for a public address's MAC as the gateway would.
func resolve(t lab.T, link *lab.Capture, own model.MAC, address netip.Addr) (mac model.MAC) {
	question := lab.Serialize(t,
		&layers.Ethernet{SrcMAC: own[:], DstMAC: layers.EthernetBroadcast, EthernetType: layers.EthernetTypeARP},
		&layers.ARP{
			AddrType: layers.LinkTypeEthernet, Protocol: layers.EthernetTypeIPv4, Operation: layers.ARPRequest,
			SourceHwAddress: own[:], SourceProtAddress: lab.GatewayAddr.AsSlice(),
			DstHwAddress: make([]byte, len(own)), DstProtAddress: address.AsSlice(),
		})
	lab.Eventually(t, "an ARP reply for "+address.String(), func() error {
		link.Inject(question)
		for _, frame := range link.Frames(nil) {
			arp := lab.Layer[*layers.ARP](frame)
			if arp != nil && arp.Operation == layers.ARPReply && net.IP(arp.SourceProtAddress).Equal(address.AsSlice()) {
				mac = model.MAC(arp.SourceHwAddress)
				return nil
			}
		}
		return errors.New("no host announces it")
	})
	return mac
}

// steering is a rig whose packets must leave h1 for the workloads on h2, untranslated.
func (d deployment) steering(t lab.T, fronts []netip.AddrPort, workloads []*lab.Workload) *rig {
	r := d.rig(t, fronts)
	r.sinkOnWire(t, d.host, d.host.UnderlayLink())
	want := outcome{
		tunnel:    tunnelBetween(t, d.host, d.Node("h2"), d.network.Segment),
		receivers: map[model.MAC]netip.Addr{},
		steered:   true,
	}
	for _, workload := range workloads {
		want.receivers[workload.MAC] = netip.Addr{}
	}
	r.verify(t, want)
	return r
}

func neutrinoFloatingIP(t lab.T) *rig {
	d, workloads := deployEdge(t, 1)
	public := d.cloud.FloatingIP(workloads[0].ID).Addr
	return d.steering(t, []netip.AddrPort{netip.AddrPortFrom(public, servicePort)}, workloads)
}

// balancing is the size of a deployment's load balancers. Every listener has its own pool,
// and a pool's members are spread evenly over the workloads, on as many ports as that takes.
type balancing struct{ balancers, listenersEach, membersEach, workloads int }

var oneListenerOfTwo = balancing{balancers: 1, listenersEach: 1, membersEach: 2, workloads: 2}

// setUp spreads the flows over all the listeners.
func (b balancing) setUp(t lab.T) *rig {
	d, workloads := deployEdge(t, b.workloads)
	members := make([]lab.Fields, b.membersEach)
	for i := range members {
		members[i] = lab.Fields{
			"address":       workloads[i%b.workloads].V4(),
			"subnet_id":     d.network.Subnets[0],
			"protocol_port": servicePort + i/b.workloads,
		}
	}
	listeners := make([]lab.Fields, b.listenersEach)
	for i := range listeners {
		listeners[i] = lab.Fields{"protocol": "UDP", "protocol_port": servicePort + i, "default_pool": lab.Fields{
			"name": fmt.Sprint("pool", i), "protocol": "UDP", "lb_algorithm": "SOURCE_IP_PORT", "members": members,
		}}
	}
	var fronts []netip.AddrPort
	for i := range b.balancers {
		balancer := d.cloud.LoadBalancer(fmt.Sprint("bench", i), d.network.Subnets[0], lab.Fields{"listeners": listeners})
		public := d.cloud.FloatingIP(balancer.PortID).Addr
		for listener := range b.listenersEach {
			fronts = append(fronts, netip.AddrPortFrom(public, uint16(servicePort+listener)))
		}
	}
	return d.steering(t, fronts, workloads)
}

// filtering is the size of a host's policy. Each port has a security group of its own.
type filtering struct {
	ports, rulesEach int
	// newFlows makes every packet the first of its flow. Otherwise all are established.
	newFlows bool
}

// rules are ingress rules that differ in both source and port. Only the last admits the rig.
func (f filtering) rules(port int) []lab.Fields {
	rules := make([]lab.Fields, f.rulesEach)
	last := len(rules) - 1
	for i := range last {
		source := netip.PrefixFrom(netip.AddrFrom4([4]byte{100, byte(64 + port), byte(i / 4), byte(i % 4 * 64)}), 26+i%5)
		rules[i] = lab.Allow("udp", uint16(servicePort-f.rulesEach+2*i), source.String())
	}
	rules[last] = lab.Allow("udp", servicePort, clients.String())
	return rules
}

// setUp sends through a floating IP to the first port, whose own host announces it.
func (f filtering) setUp(t lab.T) *rig {
	d := deploy(t, lab.Options{Hosts: 1})
	workloads := make([]*lab.Workload, f.ports)
	for i := range workloads {
		name := fmt.Sprint("port", i)
		workloads[i] = d.cloud.Workload(name, d.host.Name, d.network, lab.Groups(d.cloud.Group(name, f.rules(i)...)))
	}
	receiver := workloads[0]
	r := d.rig(t, []netip.AddrPort{netip.AddrPortFrom(d.cloud.FloatingIP(receiver.ID).Addr, servicePort)})
	r.sinkInWorkload(t, receiver.Node)
	if f.newFlows {
		r.settings.NewFlows = 1
	}
	r.verify(t, outcome{receivers: map[model.MAC]netip.Addr{receiver.MAC: receiver.V4()}})
	if !f.newFlows {
		answerEveryFlow(t, receiver.Node)
	}
	return r
}

// answerEveryFlow establishes the rig's flows.
func answerEveryFlow(t lab.T, workload *lab.Node) {
	socket, err := lab.Inside(workload, func() (*net.UDPConn, error) { return net.ListenUDP("udp4", &net.UDPAddr{Port: servicePort}) })
	lab.Must(t, err)
	defer socket.Close()
	for flow := range uint16(flowCount) {
		_, err := socket.WriteToUDPAddrPort([]byte("answer"), netip.AddrPortFrom(firstClient, firstClientPort+flow))
		lab.Must(t, err)
	}
}

// mapMemory returns the MiB that a host's pinned maps take.
func mapMemory(t lab.T, host *lab.Node) float64 {
	entries, err := os.ReadDir(host.MapPath(""))
	lab.Must(t, err)
	var total uint64
	for _, entry := range entries {
		pinned, err := ebpf.LoadPinnedMap(host.MapPath(entry.Name()), nil)
		lab.Must(t, err)
		info, err := pinned.Info()
		pinned.Close()
		lab.Must(t, err)
		size, _ := info.Memlock()
		total += size
	}
	return float64(total) / (1 << 20)
}
