package ovs

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"strings"

	"github.com/ovn-org/libovsdb/ovsdb"
)

// RecordIn returns the Config.RecordFile of an agent's run folder. A reboot empties that, and takes the devices too.
func RecordIn(runDir string) string { return filepath.Join(runDir, "ports.json") }

// record is the workloads' ports in the integration bridge, and those that went with an earlier bridge, by interface.
type record struct {
	BridgeUUID string                  `json:"bridge_uuid"`
	Ports      map[string]recordedPort `json:"ports"`
}

type recordedPort struct {
	ExternalIDs map[string]string `json:"external_ids"`
	Ifindex     int               `json:"ifindex"`
	Lost        bool              `json:"lost,omitempty"`
	// Seen means that the workload's device has existed since the host booted.
	Seen bool `json:"seen,omitempty"`
}

func (s *Switch) readRecord() error {
	s.record = &record{}
	text, err := os.ReadFile(s.config.RecordFile)
	if err == nil {
		err = json.Unmarshal(text, s.record)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// restorePorts gives a new bridge the ports that `neutrino plug` had put in the last, and reports whether there were any.
// Other tools' devices may need more than was noted, and are only named.
func (s *Switch) restorePorts(ctx context.Context, db *Database, now observed) (restored bool, err error) {
	if s.record == nil {
		if err := s.readRecord(); err != nil {
			s.config.Log.Warn("cannot read the record of the bridge's ports, and will write it anew", "error", err)
		}
	}
	if s.record.BridgeUUID == now.integration.UUID {
		return false, nil
	}
	s.Recheck()
	var operations []ovsdb.Operation
	for name, port := range s.record.Ports {
		if port.Lost = true; port.ExternalIDs[keyTarget] != "" && now.lacks(name, port) {
			operations = append(operations, addPort(now.integration, newPort{name: name, tag: DeadVLAN, externalIDs: port.ExternalIDs})...)
		}
		s.record.Ports[name] = port
	}
	if len(operations) == 0 {
		return false, nil
	}
	s.config.Log.Warn("the integration bridge was deleted: putting its ports back", "bridge", now.integration.Name)
	return true, db.commitAndWait(ctx, operations)
}

// lacks reports whether the device is still there, while neither it nor its port is in a bridge.
func (now observed) lacks(name string, port recordedPort) bool {
	_, replaced := now.devices[portIDOf(port.ExternalIDs)]
	return port.Ifindex != 0 && now.links[name].Ifindex == port.Ifindex && now.bridgeHolding(name) == nil && !replaced
}

// keepRecord brings it up to date, and returns the devices that are still lost, by port.
func (s *Switch) keepRecord(now observed) (lost map[string]Device) {
	next, lost := record{now.integration.UUID, map[string]recordedPort{}}, map[string]Device{}
	for name, port := range s.record.Ports {
		if id := portIDOf(port.ExternalIDs); port.Lost && now.lacks(name, port) {
			next.Ports[name] = port
			lost[id] = Device{PortID: id, Name: name, Ifindex: port.Ifindex, ByMAC: port.ExternalIDs[keyPortID] == "", Problem: fmt.Sprintf(
				"device %s was in bridge %s when that was deleted: attach it again with the tool that did", name, now.integration.Name)}
		}
	}
	for name, member := range now.integration.members {
		if ids := member.iface.ExternalIDs; portIDOf(ids) != "" {
			seen := s.record.Ports[name].Seen || now.links[attachmentOf(member).Device].Ifindex != 0
			next.Ports[name] = recordedPort{ExternalIDs: maps.Clone(ids), Ifindex: now.links[name].Ifindex, Seen: seen}
		}
	}
	if changed := !reflect.DeepEqual(*s.record, next); changed && s.config.RecordFile != "" {
		text, _ := json.Marshal(next) // of plain types
		if err := os.WriteFile(s.config.RecordFile, text, 0o600); err != nil {
			s.config.Log.Warn("cannot note the bridge's ports, so only this agent could put them back", "error", err)
		}
	}
	s.record = &next
	return lost
}

// vanished returns the ports that `neutrino plug` connected to a device which is gone. A tap may come back under its name
// when its guest restarts, and so counts only after a reboot. Other tools' records are theirs to remove.
func (s *Switch) vanished(now observed) (portIDs []string) {
	for name, member := range now.integration.members {
		plugged := attachmentOf(member)
		mayReturn := strings.HasPrefix(plugged.Target, TapTarget) && s.record.Ports[name].Seen
		if plugged.Target != "" && now.links[plugged.Device].Ifindex == 0 && !mayReturn {
			portIDs = append(portIDs, plugged.PortID)
		}
	}
	return portIDs
}
