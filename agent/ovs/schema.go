package ovs

import (
	"github.com/ovn-org/libovsdb/client"
	dbmodel "github.com/ovn-org/libovsdb/model"
)

// Keys of external_ids. The first two are the convention of libvirt and Nova.
const (
	keyPortID = "iface-id"
	keyMAC    = "attached-mac"
	// keyGuest marks the queues that libvirt made.
	keyGuest = "vm-id"

	// keyOwned marks the bridges and links that the agent made.
	keyOwned = "neutrino-owned"
	// keyDevice and keyLeg name the workload's device and the host's end of its leg.
	keyDevice = "neutrino-device"
	keyLeg    = "neutrino-leg"
	keyTarget = "neutrino-target"
	// keyPortByMAC holds the port that the agent has found for a device with no keyPortID.
	keyPortByMAC = "neutrino-port"
	// keyVLANPrefix, followed by a network's id, holds its local VLAN.
	keyVLANPrefix = "neutrino-vlan-"
	keyLastVLAN   = "neutrino-last-vlan"
)

type rootRow struct {
	UUID          string            `ovsdb:"_uuid"`
	Bridges       []string          `ovsdb:"bridges"`
	DatapathTypes []string          `ovsdb:"datapath_types"`
	NextCfg       int               `ovsdb:"next_cfg"`
	CurCfg        int               `ovsdb:"cur_cfg"`
	ExternalIDs   map[string]string `ovsdb:"external_ids"`
}

type bridgeRow struct {
	UUID         string            `ovsdb:"_uuid"`
	Name         string            `ovsdb:"name"`
	Ports        []string          `ovsdb:"ports"`
	DatapathType string            `ovsdb:"datapath_type"`
	FailMode     *string           `ovsdb:"fail_mode"`
	Protocols    []string          `ovsdb:"protocols"`
	Controllers  []string          `ovsdb:"controller"`
	ExternalIDs  map[string]string `ovsdb:"external_ids"`
}

type portRow struct {
	UUID       string   `ovsdb:"_uuid"`
	Name       string   `ovsdb:"name"`
	Interfaces []string `ovsdb:"interfaces"`
	Tag        *int     `ovsdb:"tag"`
	QoS        *string  `ovsdb:"qos"`
}

type qosRow struct {
	UUID        string            `ovsdb:"_uuid"`
	Queues      map[int]string    `ovsdb:"queues"`
	OtherConfig map[string]string `ovsdb:"other_config"`
}

type queueRow struct {
	UUID        string            `ovsdb:"_uuid"`
	OtherConfig map[string]string `ovsdb:"other_config"`
	ExternalIDs map[string]string `ovsdb:"external_ids"`
}

type interfaceRow struct {
	UUID            string            `ovsdb:"_uuid"`
	Name            string            `ovsdb:"name"`
	Type            string            `ovsdb:"type"`
	OFPort          *int              `ovsdb:"ofport"`
	Error           *string           `ovsdb:"error"`
	Options         map[string]string `ovsdb:"options"`
	KilobitRate     int               `ovsdb:"ingress_policing_rate"`
	KilobitBurst    int               `ovsdb:"ingress_policing_burst"`
	KilopacketRate  int               `ovsdb:"ingress_policing_kpkts_rate"`
	KilopacketBurst int               `ovsdb:"ingress_policing_kpkts_burst"`
	ExternalIDs     map[string]string `ovsdb:"external_ids"`
}

func databaseModel() (dbmodel.ClientDBModel, error) {
	return dbmodel.NewClientDBModel("Open_vSwitch", map[string]dbmodel.Model{
		"Open_vSwitch": &rootRow{}, "Bridge": &bridgeRow{}, "Port": &portRow{}, "Interface": &interfaceRow{}, "QoS": &qosRow{}, "Queue": &queueRow{},
	})
}

// monitoredColumns must list each struct's fields: libovsdb otherwise asks for every
// column, and silently drops updates that hold one that the struct lacks.
func monitoredColumns() []client.MonitorOption {
	root, bridge, port, iface, qos, queue := &rootRow{}, &bridgeRow{}, &portRow{}, &interfaceRow{}, &qosRow{}, &queueRow{}
	return []client.MonitorOption{
		client.WithTable(root, &root.Bridges, &root.DatapathTypes, &root.NextCfg, &root.CurCfg, &root.ExternalIDs),
		client.WithTable(bridge, &bridge.Name, &bridge.Ports, &bridge.DatapathType, &bridge.FailMode, &bridge.Protocols, &bridge.Controllers, &bridge.ExternalIDs),
		client.WithTable(port, &port.Name, &port.Interfaces, &port.Tag, &port.QoS),
		client.WithTable(qos, &qos.Queues, &qos.OtherConfig),
		client.WithTable(queue, &queue.OtherConfig, &queue.ExternalIDs),
		client.WithTable(iface, &iface.Name, &iface.Type, &iface.OFPort, &iface.Error, &iface.Options, &iface.ExternalIDs,
			&iface.KilobitRate, &iface.KilobitBurst, &iface.KilopacketRate, &iface.KilopacketBurst),
	}
}
