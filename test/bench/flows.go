package main

import (
	"fmt"
	"maps"
	"math"
	"net"
	"net/netip"
	"slices"

	"github.com/gopacket/gopacket/layers"

	"neutrino/test/lab"
)

// establish checks a client's flows in full. Where they reach workloads, each is answered from
// its own, and then heard from again.
func (r *rig) establish(t lab.T, client int) {
	receivers := r.verify(t, client)
	for mac, workload := range r.workloads {
		sendToClient(t, workload, r.shape, client, func(flow int) bool { return receivers[flow] == mac })
	}
	if r.taps != nil {
		r.answerFromTaps(t, receivers)
	}
	for flow, receiver := range r.verify(t, client) {
		if receiver != receivers[flow] {
			t.Fatalf("flow %d of client %d moved from %s to %s", flow, client, receivers[flow], receiver)
		}
	}
}

// established is the rig with the flows of so many clients, which then take turns.
func (r *rig) established(t lab.T, clients int) *rig {
	r.clients = clients
	for client := range clients {
		r.establish(t, client)
	}
	return r
}

// alwaysNew is the rig with a further client for each pass, so that every packet opens a flow.
func (r *rig) alwaysNew(t lab.T) *rig {
	r.settings.NewFlows, r.clients = 1, math.MaxUint16
	r.verify(t, 0)
	return r
}

// sendToClient sends a datagram from a workload's service port on each of the chosen flows.
func sendToClient(t lab.T, workload *lab.Node, s shape, client int, chosen func(flow int) bool) {
	socket, err := lab.Inside(workload, func() (*net.UDPConn, error) { return net.ListenUDP("udp4", &net.UDPAddr{Port: servicePort}) })
	lab.Must(t, err)
	defer socket.Close()
	lab.Must(t, onOneCPU(func() error {
		for flow := range flowCount {
			if !chosen(flow) {
				continue
			}
			if _, err := socket.WriteToUDPAddrPort([]byte("hello"), s.client(client, flow)); err != nil {
				return err
			}
		}
		return nil
	}))
}

// establishOutbound has the rig's one workload open a client's flows through SNAT, and aims
// the rig's packets at the ports that they were given.
func (r *rig) establishOutbound(t lab.T, client int) {
	workload := slices.Collect(maps.Values(r.workloads))[0]
	outside := shared(t, "capture "+r.lab.Name, func(t lab.T) *lab.Capture { return r.lab.Outside().Capture(t, "eth0") })
	opened := make([]destination, flowCount)
	missing := flowCount
	lab.Eventually(t, "every flow to be translated", func() error {
		outside.Reset()
		sendToClient(t, workload, r.shape, client, func(flow int) bool { return !opened[flow].IsValid() })
		for _, frame := range outside.Frames(nil) {
			udp := lab.Layer[*layers.UDP](frame)
			if udp == nil || frame.Outgoing {
				continue
			}
			// The capture may still be reading the previous client's.
			if to, _ := netip.AddrFromSlice(frame.NetworkLayer().NetworkFlow().Dst().Raw()); to != r.shape.client(client, 0).Addr() {
				continue
			}
			if flow := int(udp.DstPort) - firstClientPort; flow >= 0 && flow < flowCount && !opened[flow].IsValid() {
				from, _ := netip.AddrFromSlice(frame.NetworkLayer().NetworkFlow().Src().Raw())
				opened[flow] = destination{netip.AddrPortFrom(from, uint16(udp.SrcPort)), r.destinations[0].mac}
				missing--
			}
		}
		if missing > 0 {
			return fmt.Errorf("%d are missing", missing)
		}
		return nil
	})
	r.aim(t, opened)
	r.want.port = servicePort
	r.verify(t, client)
	sendToClient(t, workload, r.shape, client, func(int) bool { return true })
	outside.Reset()
}
