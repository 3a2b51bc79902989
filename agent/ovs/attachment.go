package ovs

import (
	"cmp"
	"context"
	"fmt"

	"github.com/ovn-org/libovsdb/ovsdb"

	"neutrino/control/model"
)

// TapTarget starts the Target of a tap.
const TapTarget = "tap:"

// Attachment is a port's record in a bridge.
type Attachment struct {
	PortID string
	// Interface is the bridge's port: the device itself, or the far end of its leg.
	Interface string
	Device    string
	// Leg is the host's end of the leg, if there is one.
	Leg string
	// Target says what `neutrino plug` connected. It is empty in the records of other tools.
	Target string
	// Admitted means that the agent has taken the port off the dead VLAN.
	Admitted bool
}

func attachmentOf(m member) Attachment {
	ids := m.iface.ExternalIDs
	return Attachment{
		PortID: portIDOf(ids), Interface: m.iface.Name, Admitted: m.port.Tag != nil && *m.port.Tag != DeadVLAN,
		Device: cmp.Or(ids[keyDevice], m.iface.Name), Leg: ids[keyLeg], Target: ids[keyTarget],
	}
}

// Datapath returns an integration bridge's datapath. An empty name means the default.
func (d *Database) Datapath(bridge string) (Datapath, error) {
	found, err := d.view().integrationBridge(bridge)
	if err != nil {
		return "", err
	}
	return found.datapath(), nil
}

// Attachments lists every interface of every bridge. PortID is empty where it has none.
func (d *Database) Attachments() []Attachment {
	var attachments []Attachment
	for _, bridge := range d.view().bridges {
		for _, member := range bridge.members {
			attachments = append(attachments, attachmentOf(member))
		}
	}
	return attachments
}

// Attach adds a port to an integration bridge, on the dead VLAN, and waits until
// ovs-vswitchd has it. After an error the record may remain: Detach it.
func (d *Database) Attach(ctx context.Context, bridge string, attachment Attachment, mac model.MAC) error {
	found, err := d.view().integrationBridge(bridge)
	if err != nil {
		return err
	}
	ids := map[string]string{keyPortID: attachment.PortID, keyMAC: mac.String(), keyTarget: attachment.Target}
	if attachment.Leg != "" {
		ids[keyDevice], ids[keyLeg] = attachment.Device, attachment.Leg
	}
	if err := d.commitAndWait(ctx, addPort(found, newPort{name: attachment.Interface, tag: DeadVLAN, externalIDs: ids})); err != nil {
		return fmt.Errorf("add %s to %s: %w", attachment.Interface, found.Name, err)
	}
	if found, err = d.view().integrationBridge(bridge); err != nil {
		return err
	}
	if added := found.members[attachment.Interface]; added.ofport() == 0 {
		return fmt.Errorf("add %s to %s: %s", attachment.Interface, found.Name, added.failure())
	}
	return nil
}

// Detach removes an interface's port from whichever bridge has it, if any does.
func (d *Database) Detach(ctx context.Context, name string) error {
	bridge := d.view().bridgeHolding(name)
	if bridge == nil {
		return nil
	}
	// Without the wait, ovs-vswitchd could take a later port of this name for this one.
	if err := d.commitAndWait(ctx, []ovsdb.Operation{removePort(bridge, bridge.members[name].port)}); err != nil {
		return fmt.Errorf("remove %s from %s: %w", name, bridge.Name, err)
	}
	return nil
}
