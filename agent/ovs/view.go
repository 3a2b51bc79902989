package ovs

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
)

// view is the database at one moment.
type view struct {
	root    *rootRow
	bridges map[string]*bridgeView
}

type bridgeView struct {
	*bridgeRow
	// members are by the interface's name.
	members map[string]member
}

type member struct {
	port    *portRow
	iface   *interfaceRow
	shaping shaping
}

func (d *Database) view() view {
	for {
		bridges, ports := rowsOf[bridgeRow](d, "Bridge"), rowsOf[portRow](d, "Port")
		interfaces, records, queues := rowsOf[interfaceRow](d, "Interface"), rowsOf[qosRow](d, "QoS"), rowsOf[queueRow](d, "Queue")
		// Tables are read one at a time, so an update may have landed between them.
		if !maps.Equal(ports, rowsOf[portRow](d, "Port")) || !maps.Equal(bridges, rowsOf[bridgeRow](d, "Bridge")) {
			continue
		}
		whole := view{root: d.root(), bridges: map[string]*bridgeView{}}
		for _, row := range bridges {
			whole.bridges[row.Name] = &bridgeView{row, membersOf(row, ports, interfaces, records, queues)}
		}
		return whole
	}
}

func membersOf(bridge *bridgeRow, ports map[string]*portRow, interfaces map[string]*interfaceRow, records map[string]*qosRow, queues map[string]*queueRow) map[string]member {
	members := make(map[string]member, len(bridge.Ports))
	for _, portUUID := range bridge.Ports {
		port, ok := ports[portUUID]
		if !ok {
			continue
		}
		for _, uuid := range port.Interfaces {
			if iface, ok := interfaces[uuid]; ok {
				members[iface.Name] = member{port, iface, shapingOf(port, records, queues)}
			}
		}
	}
	return members
}

// bridgeHolding returns the bridge that has an interface, or nil.
func (v view) bridgeHolding(name string) *bridgeView {
	for _, bridge := range v.bridges {
		if _, ok := bridge.members[name]; ok {
			return bridge
		}
	}
	return nil
}

func (v view) integrationBridge(name string) (*bridgeView, error) {
	name = cmp.Or(name, DefaultIntegrationBridge)
	if bridge := v.bridges[name]; bridge != nil {
		return bridge, nil
	}
	return nil, fmt.Errorf("bridge %s does not exist: start `neutrino agent`, which creates it", name)
}

func (b *bridgeView) datapath() Datapath {
	if b.DatapathType == "" {
		return Kernel
	}
	return Datapath(b.DatapathType)
}

func (b *bridgeView) secure() bool { return b.FailMode != nil && *b.FailMode == "secure" }

func (b *bridgeView) owned() bool { return b.ExternalIDs[keyOwned] != "" }

func (b *bridgeView) speaksBundles() bool {
	return len(b.Protocols) == 0 || slices.Contains(b.Protocols, openFlowVersion)
}

// ofport returns the OpenFlow port number, or 0 for a member that is missing or unusable.
func (m member) ofport() int {
	if m.iface == nil || m.iface.OFPort == nil {
		return 0
	}
	return max(0, *m.iface.OFPort)
}

func (m member) failure() string {
	if m.iface == nil || m.iface.Error == nil {
		return "ovs-vswitchd has not given it a port number"
	}
	return *m.iface.Error
}

// owned reports whether the agent made the port.
func (m member) owned() bool { return m.iface.ExternalIDs[keyOwned] != "" }

// isWorkload reports whether the record names a port, by its id or its MAC.
func (m member) isWorkload() bool { return m.iface.ExternalIDs[keyPortID] != "" || m.goesByMAC() }
