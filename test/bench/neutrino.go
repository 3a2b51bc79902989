package main

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/vishvananda/netlink"

	"neutrino/control/model"
	"neutrino/test/lab"
)

// The algorithms that rows use.
const (
	sourceIPPort = "SOURCE_IP_PORT"
	roundRobin   = "ROUND_ROBIN"
)

// deployment is a lab whose host h1 is under test, with one routed tenant network.
type deployment struct {
	*lab.Lab
	cloud   *lab.Cloud
	network *lab.Network
	router  *lab.Router
	host    *lab.Node
}

func deploy(t lab.T, options lab.Options) deployment {
	if s, ok := t.(*session); ok && s.binary != "" {
		options.Binary, options.CatchUpInFull = s.binary, true
	}
	l := lab.New(t, options)
	d := deployment{Lab: l, cloud: l.Cloud(t), host: l.Node("h1")}
	d.network = d.cloud.Network("bench", "10.0.0.0/16", "fd00::/64")
	d.router = d.cloud.Router("bench", d.network)
	return d
}

// edge has its workloads on h2, which lacks the public network, so that h1 must steer to them.
type edge struct {
	deployment
	group   string
	members []*lab.Workload
}

func deployEdge(t lab.T, members int, agentFlags ...string) edge {
	return deployEdgeIn(t, lab.Options{AgentFlags: agentFlags}, members)
}

func deployEdgeIn(t lab.T, options lab.Options, members int) edge {
	options.Hosts, options.NoExternal = 2, []string{"h2"}
	e := edge{deployment: deploy(t, options)}
	e.group = e.cloud.Group("service",
		lab.Allow("udp", 0, udp4.clients.String()), lab.Allow("tcp", 0, tcp4.clients.String()), lab.Allow("udp", 0, udp6.clients.String()))
	for range members {
		e.members = append(e.members, e.workload("h2", e.network))
	}
	return e
}

// usualEdge has default sizes and two members. Each row adds a front of its own, and so has its own flows.
func usualEdge(t lab.T) edge {
	return shared(t, "edge", func(t lab.T) edge { return deployEdge(t, 2) })
}

func (e edge) workload(host string, network *lab.Network) *lab.Workload {
	return e.cloud.Workload(fmt.Sprint("work", len(e.Nodes())), host, network, lab.Groups(e.group))
}

// vip returns the public address of a new load balancer over the workloads.
func (e edge) vip(s shape, algorithm string, members []*lab.Workload) netip.AddrPort {
	subnet := e.network.Subnets[0]
	if s == udp6 { // It has no floating IPs.
		subnet = e.cloud.Public().Subnets[1]
	}
	balancer := e.cloud.LoadBalancer("bench", subnet)
	pool := balancer.Listen(s.protocol, servicePort, algorithm)
	for _, member := range members {
		pool.Add(member, servicePort)
	}
	if s == udp6 {
		return netip.AddrPortFrom(balancer.VIP, servicePort)
	}
	return e.floating(balancer.PortID)
}

func (d deployment) floating(portID string) netip.AddrPort {
	return netip.AddrPortFrom(d.cloud.FloatingIP(portID).Addr, servicePort)
}

// rig aims a rig at the host's external link, once the host has all that was configured.
func (d deployment) rig(t lab.T, s shape, fronts ...netip.AddrPort) *rig {
	d.CatchUp(t)
	macs := map[netip.Addr]model.MAC{}
	destinations := make([]destination, len(fronts))
	for i, front := range fronts {
		if _, known := macs[front.Addr()]; !known {
			macs[front.Addr()] = resolve(t, device{d.Outside(), "eth0"}, front.Addr())
		}
		destinations[i] = destination{front, macs[front.Addr()]}
	}
	return newRig(t, d.Lab, externalOf(d.host), s, destinations...)
}

// resolve has a node ask for the MAC of an address on its link.
func resolve(t lab.T, link device, address netip.Addr) (mac model.MAC) {
	index := int(link.index(t))
	lab.Eventually(t, "the MAC of "+address.String(), func() error {
		return link.node.Do(func() error {
			err := netlink.NeighSet(&netlink.Neigh{LinkIndex: index, IP: address.AsSlice(), Flags: netlink.NTF_USE})
			neighbours, listErr := netlink.NeighList(index, netlink.FAMILY_ALL)
			for _, n := range neighbours {
				if n.IP.Equal(address.AsSlice()) && len(n.HardwareAddr) == len(mac) {
					mac = model.MAC(n.HardwareAddr)
					return nil
				}
			}
			return errors.Join(errors.New("no host announces it"), err, listErr)
		})
	})
	return mac
}

// toTunnel is a rig whose packets must leave h1 for the workloads, untranslated.
func (e edge) toTunnel(t lab.T, s shape, workloads []*lab.Workload, fronts ...netip.AddrPort) *rig {
	r := e.rig(t, s, fronts...)
	r.sinkOnWire(t, underlayOf(e.host))
	r.want = outcome{
		tunnel:    tunnelBetween(t, e.host, e.Node("h2"), e.cloud.SegmentationID(e.network)),
		receivers: map[model.MAC]netip.Addr{},
		steered:   true,
	}
	for _, workload := range workloads {
		r.want.receivers[workload.MAC] = netip.Addr{}
	}
	return r
}

// toPorts is a rig whose packets must reach the workloads, translated.
func (d deployment) toPorts(t lab.T, front netip.AddrPort, workloads ...*lab.Workload) *rig {
	r := d.rig(t, udp4, front)
	if far := workloads[0].Host; far.Name != d.host.Name {
		r.cable(t, d.host, far)
	}
	receivers := make([]receiver, len(workloads))
	for i, w := range workloads {
		receivers[i] = receiver{w.Node, w.MAC, w.V4()}
	}
	r.sinkInWorkloads(t, receivers...)
	return r
}

func (e edge) vipToTunnel(t lab.T, s shape, algorithm string) *rig {
	return e.toTunnel(t, s, e.members, e.vip(s, algorithm, e.members))
}

// vipToPorts has members of its own: on a port that another VIP serves too, a client's flows would clash.
func (e edge) vipToPorts(t lab.T) *rig {
	members := []*lab.Workload{e.workload("h2", e.network), e.workload("h2", e.network)}
	return e.toPorts(t, e.vip(udp4, sourceIPPort, members), members...)
}

// snatToPort is aimed at the router's address. Its flows are for establishOutbound to open.
func (e edge) snatToPort(t lab.T) *rig {
	return e.toPorts(t, netip.AddrPortFrom(e.router.Gateway.Addresses.V4(), 0), e.workload("h2", e.network))
}

// kept makes sure that establish leaves every flow established at its port.
func kept(t lab.T, r *rig, flows int, establish func()) *rig {
	host := r.lab.Node("h1")
	if r.settings.CableIfindex != 0 {
		host = r.lab.Node("h2")
	}
	before := keptFlows(t, host)
	establish()
	lab.Eventually(t, "the flows to be established", func() error {
		if added := keptFlows(t, host) - before; added < flows {
			return fmt.Errorf("%s has %d further entries, for %d flows", host.Name, added, flows)
		}
		return nil
	})
	return r
}

func keptFlows(t lab.T, host *lab.Node) int {
	return int(host.Metrics(t).By("neutrino_map_entries", "map")["flows"])
}

// allKept is established, for Neutrino. Flows that end at the tunnel reach no port to keep them.
func (r *rig) allKept(t lab.T, clients int) *rig {
	if r.want.tunnel != nil {
		return r.established(t, clients)
	}
	return kept(t, r, clients*flowCount, func() { r.established(t, clients) })
}

func neutrinoVIP(s shape, algorithm string) func(lab.T) *rig {
	return func(t lab.T) *rig { return usualEdge(t).vipToTunnel(t, s, algorithm).allKept(t, 1) }
}

func neutrinoFloatingIP(t lab.T) *rig {
	e := usualEdge(t)
	workload := e.workload("h2", e.network)
	return e.toTunnel(t, udp4, []*lab.Workload{workload}, e.floating(workload.ID)).established(t, 1)
}

func neutrinoVIPToPorts(t lab.T) *rig { return usualEdge(t).vipToPorts(t).allKept(t, 1) }

func neutrinoNewFlows(t lab.T) *rig { return usualEdge(t).vipToPorts(t).alwaysNew(t) }

func neutrinoSNAT(t lab.T) *rig {
	r := usualEdge(t).snatToPort(t)
	return kept(t, r, flowCount, func() { r.establishOutbound(t, 0) })
}
