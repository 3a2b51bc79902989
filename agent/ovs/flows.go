package ovs

import (
	"fmt"
	"slices"
	"strings"

	"neutrino/control/model"
	"neutrino/loader"
)

// The integration bridge's tables. Between the first and the last a frame is untagged,
// reg0 holds its local VLAN, reg1 the port that its destination is behind, and reg2 the port that sent it.
//
// NORMAL is never used: it would flood to every untagged port, and so to a device that
// was added while the agent was stopped. Here a port that no flow names gets nothing.
//
// No flow relies on a device still running its programs. A leg carries only what they send it.
// A device that is itself in the bridge is heard only with their mark, and is never output to.
const (
	// tableAdmit finds the frame's network from its port and tag, or drops it.
	tableAdmit = iota
	// tableLearn notes the source of frames from ports that can have any MAC behind them.
	tableLearn
	// tableLookUp holds the known and the learnt MACs.
	tableLookUp
	// tableOutput sends to one port of the network, or floods. It ignores a learnt
	// port that has left the network since.
	tableOutput
	// tableDeliver is called once for each recipient that has no leg, with that port as in_port. It skips the sender.
	tableDeliver
)

const (
	// flowCookie marks the flows that the agent writes. Learnt ones bear their local VLAN.
	flowCookie = 0x6e65757472696e6f
	// learntPerNetwork keeps one tenant from filling the table. Further MACs are flooded.
	learntPerNetwork = 4096
	learntSeconds    = 300

	untagged = "vlan_tci=0x0000/0x1fff"
)

// ownFlows has ovs-ofctl match those with flowCookie.
var ownFlows = fmt.Sprintf("cookie=%#x/-1", uint64(flowCookie))

// segment is a network as the integration bridge sees it.
type segment struct {
	vlan uint16
	// exit is the flood link or a patch, or 0, and exitTag the VLAN that frames bear there.
	exit    int
	exitTag uint16
	// floodLink is the way to the ports that have no leg.
	floodLink int
	ports     []segmentPort
}

type segmentPort struct {
	ofport     int
	macs       []model.MAC
	unfiltered bool
	// ifindex is the device's if it is itself in the bridge, and 0 behind a leg.
	ifindex int
}

type flowList []string

func (f *flowList) add(table, priority int, match, actions string) {
	if match != "" {
		match += ","
	}
	*f = append(*f, fmt.Sprintf("cookie=%#x,table=%d,priority=%d,%sactions=%s", uint64(flowCookie), table, priority, match, actions))
}

// integrationFlows returns all of the integration bridge's flows, sorted.
func integrationFlows(segments []segment) flowList {
	var flows flowList
	for _, neverSwitched := range []string{
		// A second tag is a tenant's own, and could pass for ours once the first is gone.
		"dl_type=0x8100", "dl_type=0x88a8",
		"dl_src=01:00:00:00:00:00/01:00:00:00:00:00",
		// Spanning tree, LACP and their like would let a tenant talk to the physical switch.
		"dl_dst=01:80:c2:00:00:00/ff:ff:ff:ff:ff:f0", "dl_dst=01:00:0c:cc:cc:cc/ff:ff:ff:ff:ff:fe",
	} {
		flows.add(tableAdmit, 20, neverSwitched, "drop")
	}
	flows.add(tableAdmit, 0, "", "drop")
	flows.add(tableOutput, 0, "", "drop")
	for _, segment := range segments {
		flows.addSegment(segment)
	}
	slices.Sort(flows)
	return slices.Compact(flows)
}

func (f *flowList) addSegment(s segment) {
	if len(s.ports) == 0 {
		return
	}
	network := fmt.Sprintf("reg0=%d", s.vlan)
	enter := func(learn bool) string {
		next := lookUpAndOutput
		if learn {
			next = fmt.Sprintf("goto_table:%d", tableLearn)
		}
		return fmt.Sprintf("set_field:0->pkt_mark,set_field:%d->reg0,%s", s.vlan, next)
	}
	shared := sharedMACs(s.ports)

	// An open port may have MACs behind it that are not known to be there.
	var everyPort, openPorts []string
	for _, port := range slices.SortedFunc(slices.Values(s.ports), func(a, b segmentPort) int { return a.ofport - b.ofport }) {
		open := port.unfiltered
		for _, mac := range port.macs {
			if shared[mac] {
				open = true
			} else if mac[0]&1 == 0 {
				f.add(tableLookUp, 10, fmt.Sprintf("%s,dl_dst=%s", network, mac),
					fmt.Sprintf("set_field:%d->reg1", port.ofport))
			}
		}
		from, output := fmt.Sprintf("in_port=%d,%s", port.ofport, untagged), fmt.Sprintf("output:%d", port.ofport)
		if port.ifindex != 0 {
			from += fmt.Sprintf(",pkt_mark=%#x", loader.PassedMark(port.ifindex))
			output = f.addDelivery(port, s.floodLink)
		}
		f.add(tableAdmit, 10, from, fmt.Sprintf("set_field:%d->reg2,%s", port.ofport, enter(open)))
		f.add(tableOutput, 10, fmt.Sprintf("%s,reg1=%d", network, port.ofport), output)
		if everyPort = append(everyPort, output); open {
			openPorts = append(openPorts, output)
		}
	}

	// With no open port an unknown MAC can only be elsewhere, and nothing need be learnt.
	learns := len(openPorts) > 0
	if learns {
		f.add(tableLearn, 10, network, learnAction(s.vlan)+","+lookUpAndOutput)
	}
	if s.exit != 0 {
		tag, untag, output := untagged, "", fmt.Sprintf("output:%d", s.exit)
		if s.exitTag != 0 {
			const tagPresent = 0x1000
			tag, untag = fmt.Sprintf("dl_vlan=%d", s.exitTag), "pop_vlan,"
			output = fmt.Sprintf("push_vlan:0x8100,set_field:%d->vlan_vid,%s", tagPresent|s.exitTag, output)
		}
		f.add(tableAdmit, 10, fmt.Sprintf("in_port=%d,%s", s.exit, tag), untag+enter(learns))
		f.add(tableOutput, 10, fmt.Sprintf("%s,reg1=%d", network, s.exit), output)
		// The exit comes last in a flood, since it alters the frame.
		everyPort, openPorts = append(everyPort, output), append(openPorts, output)
	}
	f.add(tableOutput, 5, network+",dl_dst=01:00:00:00:00:00/01:00:00:00:00:00", strings.Join(everyPort, ","))
	if len(openPorts) > 0 {
		f.add(tableOutput, 1, network, strings.Join(openPorts, ","))
	}
}

// addDelivery returns the action that takes a frame to a port by way of the programs on the flood link.
func (f *flowList) addDelivery(port segmentPort, floodLink int) string {
	to := fmt.Sprintf("in_port=%d", port.ofport)
	f.add(tableDeliver, 20, fmt.Sprintf("%s,reg2=%d", to, port.ofport), "drop")
	if floodLink != 0 {
		// OVS outputs nothing to a frame's in_port, which may be the flood link.
		f.add(tableDeliver, 10, to, fmt.Sprintf("clone(set_field:0->in_port,set_field:%#x->pkt_mark,output:%d)", loader.SwitchedMark(port.ifindex), floodLink))
	}
	return fmt.Sprintf("resubmit(%d,%d)", port.ofport, tableDeliver)
}

// sharedMACs finds those that several ports may use, as VRRP peers do.
func sharedMACs(ports []segmentPort) map[model.MAC]bool {
	owners, shared := map[model.MAC]int{}, map[model.MAC]bool{}
	for _, port := range ports {
		for _, mac := range port.macs {
			if owner, claimed := owners[mac]; claimed && owner != port.ofport {
				shared[mac] = true
			}
			owners[mac] = port.ofport
		}
	}
	return shared
}

func learnAction(vlan uint16) string {
	return fmt.Sprintf("learn(table=%d,hard_timeout=%d,priority=5,cookie=%d,limit=%d,"+
		"NXM_NX_REG0[],NXM_OF_ETH_DST[]=NXM_OF_ETH_SRC[],load:NXM_OF_IN_PORT[]->NXM_NX_REG1[0..15])",
		tableLookUp, learntSeconds, vlan, learntPerNetwork)
}

// lookUpAndOutput calls the look-up as a subroutine, since a learnt flow cannot go on to a table.
var lookUpAndOutput = fmt.Sprintf("resubmit(,%d),goto_table:%d", tableLookUp, tableOutput)

// wireFlows make a physical bridge of the agent's own a plain wire between two ports.
// The integration bridge has already translated the VLANs, and admits no others.
func wireFlows(patch, leg int) flowList {
	var flows flowList
	flows.add(0, 10, fmt.Sprintf("in_port=%d", patch), fmt.Sprintf("output:%d", leg))
	flows.add(0, 10, fmt.Sprintf("in_port=%d", leg), fmt.Sprintf("output:%d", patch))
	return flows
}

// switchFlows make a physical bridge an ordinary learning switch.
func switchFlows() flowList {
	var flows flowList
	flows.add(0, 0, "", "NORMAL")
	return flows
}
