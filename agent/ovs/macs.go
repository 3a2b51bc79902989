package ovs

import (
	"fmt"
	"strings"

	"github.com/ovn-org/libovsdb/ovsdb"

	"neutrino/control/model"
)

// DeviceMAC is a device whose record has a MAC and no port id, as those of Xen's vif-openvswitch script do.
type DeviceMAC struct {
	MAC model.MAC
	// PortID is the port that it has been given. The record keeps it, so that a port which
	// later gets the same MAC cannot cut a running guest off, even across a restart.
	PortID  string
	Problem string
}

// Naming gives such a device a port, as long as it has this MAC.
type Naming struct {
	MAC    model.MAC
	PortID string
}

func portIDOf(ids map[string]string) string {
	if ids[keyPortID] != "" || ids[keyMAC] == "" {
		return ids[keyPortID]
	}
	return ids[keyPortByMAC]
}

func (m member) goesByMAC() bool {
	ids := m.iface.ExternalIDs
	return ids[keyPortID] == "" && ids[keyMAC] != ""
}

// SameNIC reports whether two devices are one, or are the two forms of one NIC of a Xen guest.
func SameNIC(a, b string) bool { return strings.TrimSuffix(a, "-emu") == strings.TrimSuffix(b, "-emu") }

func (now observed) deviceMACs() map[string]DeviceMAC {
	devices := map[string]DeviceMAC{}
	for name, member := range now.integration.members {
		if !member.goesByMAC() || now.links[name].Ifindex == 0 {
			continue
		}
		device := DeviceMAC{PortID: portIDOf(member.iface.ExternalIDs)}
		var err error
		if device.MAC, err = model.ParseMAC(member.iface.ExternalIDs[keyMAC]); err != nil {
			device.Problem = fmt.Sprintf("its %s is wrong: %v", keyMAC, err)
		}
		devices[name] = device
	}
	return devices
}

// rename brings the records' ports up to date.
func (now observed) rename(wanted map[string]Naming) (operations []ovsdb.Operation) {
	for name, device := range now.deviceMACs() {
		naming, iface := wanted[name], now.integration.members[name].iface
		if naming.MAC != device.MAC {
			naming.PortID = ""
		}
		if naming.PortID == device.PortID {
			continue
		}
		operations = append(operations, mutateRow("Interface", iface.UUID, "external_ids", ovsdb.MutateOperationDelete, setOf(keyPortByMAC)))
		if naming.PortID != "" {
			operations = append(operations,
				mutateRow("Interface", iface.UUID, "external_ids", ovsdb.MutateOperationInsert, mapOf(map[string]string{keyPortByMAC: naming.PortID})))
		}
	}
	return operations
}
