package core

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"neutrino/control/engine"
	"neutrino/control/model"
	"neutrino/control/store"
)

// PortForwarding leads a port or a range of a floating IP to a workload.
type PortForwarding struct {
	engine.Meta
	FloatingIPID string     `json:"floatingip_id" api:"hidden,key"`
	Protocol     string     `json:"protocol" api:"required,update,enum=tcp|udp"`
	PortID       string     `json:"internal_port_id" api:"required,update,key"`
	FixedAddress netip.Addr `json:"internal_ip_address" api:"required,update"`
	// A request gives each side as a port or as a range. A port is shown as both.
	ExternalPort  uint16 `json:"external_port" api:"create,update,null,min=1,max=65535"`
	ExternalRange string `json:"external_port_range" api:"create,update,null"`
	InternalPort  uint16 `json:"internal_port" api:"create,update,null,min=1,max=65535"`
	InternalRange string `json:"internal_port_range" api:"create,update,null"`

	Outside  model.PortRange `json:"outside" api:"hidden"`
	Inside   model.PortRange `json:"inside" api:"hidden"`
	RouterID string          `json:"router_id" api:"hidden"`
}

const (
	keyFloatingIP   = "floatingip_id"
	keyInternalPort = "internal_port_id"
	// maxForwardings is for each floating IP, and for each port.
	maxForwardings = 2048
)

// PortForwardings are below their floating IP.
var PortForwardings = engine.Declare[PortForwarding](engine.Spec{
	Singular: "port_forwarding", Path: "floatingips/{floatingip_id}/port_forwardings",
	Parent: FloatingIPs, ParentAttribute: keyFloatingIP, Omit: []string{"name", "tags"}, Quota: true,
})

var forwardingRules = engine.Rules[PortForwarding]{
	Create: func(tx *Tx, p *PortForwarding, given Input) error {
		if lacking, err := hostsLacking(tx, model.FeatureForwarding); err != nil {
			return err
		} else if len(lacking) > 0 {
			return engine.Conflict("PortForwardingNotReady", "%d hosts run a release without port forwarding: have an admin upgrade them, or delete their agents.", len(lacking))
		}
		return checkForwarding(tx, &PortForwarding{}, p, given)
	},
	Update: checkForwarding,
}

// readPorts makes one side's port and range agree, from whichever the request gives, and sets ports.
func readPorts(side string, given Input, port *uint16, text *string, ports *model.PortRange) error {
	hasPort, hasRange := given[side+"_port"] != nil, given[side+"_port_range"] != nil
	if hasRange {
		parsed := PortRange(*text).model()
		if parsed == nil {
			return engine.BadRequest("Invalid input for %s_port_range. Reason: %s is not FIRST:LAST, rising from 1 to 65535.", side, engine.Quote(*text))
		}
		*ports = *parsed
	}
	switch single := (model.PortRange{Min: *port, Max: *port}); {
	case hasPort && hasRange && single != *ports:
		return engine.BadRequest("Bad port_forwarding request: %s_port and %[1]s_port_range differ, so give only one.", side)
	case hasPort:
		*ports = single
	case ports.Min == 0:
		return engine.BadRequest("Bad port_forwarding request: give %s_port or %[1]s_port_range.", side)
	}
	if *port, *text = 0, fmt.Sprintf("%d:%d", ports.Min, ports.Max); ports.Min == ports.Max {
		*port = ports.Min
	}
	return nil
}

func checkForwarding(tx *Tx, old, p *PortForwarding, given Input) error {
	err := cmp.Or(readPorts("external", given, &p.ExternalPort, &p.ExternalRange, &p.Outside),
		readPorts("internal", given, &p.InternalPort, &p.InternalRange, &p.Inside))
	if err != nil {
		return err
	} else if p.InternalPort == 0 && p.Inside.Max-p.Inside.Min != p.Outside.Max-p.Outside.Min {
		return engine.BadRequest("Bad port_forwarding request: the internal ports %s must be as many as the external ports %s, or only one.", p.InternalRange, p.ExternalRange)
	}
	f, err := FloatingIPs.Owned(tx, p.FloatingIPID)
	if err != nil {
		return err
	} else if f.PortID != "" {
		return engine.Conflict("FipAlreadyAssociated", "Floating IP %s stands for port %s: disassociate it, or forward the ports of another.", f.Address, f.PortID)
	}
	// An admin may have led it to another project's port, of which its owner must not open more.
	if p.PortID != old.PortID || p.FixedAddress != old.FixedAddress || p.Inside != old.Inside || p.Protocol != old.Protocol {
		if err := p.findRouter(tx, f, p.PortID != old.PortID); err != nil {
			return err
		}
	}
	others, err := PortForwardings.Find(tx, keyFloatingIP, f.ID)
	others = slices.DeleteFunc(others, func(other *PortForwarding) bool { return other.ID == p.ID })
	if len(others) >= maxForwardings {
		return engine.Conflict("OverQuota", "Floating IP %s has the limit of %d port forwardings: use ranges, or a further floating IP.", f.Address, maxForwardings)
	}
	for _, other := range others {
		if other.RouterID != p.RouterID {
			return engine.BadRequest("Bad port_forwarding request: floating IP %s forwards through router %s, and port %s is behind another: use a further floating IP.",
				f.Address, other.RouterID, p.PortID)
		} else if other.Protocol == p.Protocol && other.Outside.Min <= p.Outside.Max && p.Outside.Min <= other.Outside.Max {
			return engine.BadRequest("Bad port_forwarding request: port forwarding %s already has the %s ports %s of %s: choose others.",
				other.ID, p.Protocol, other.ExternalRange, f.Address)
		}
	}
	return err
}

// findRouter checks the port and its address.
func (p *PortForwarding) findRouter(tx *Tx, f *FloatingIP, moves bool) error {
	port, err := Ports.Owned(tx, p.PortID)
	if err != nil {
		return err
	} else if port.IsService() {
		return engine.BadRequest("Bad port_forwarding request: port %s has device owner %s: forward to a workload's port.", port.ID, port.DeviceOwner)
	}
	at := slices.IndexFunc(port.FixedIPs, func(ip FixedIP) bool { return ip.Address == p.FixedAddress })
	if at < 0 || !p.FixedAddress.Is4() {
		return engine.BadRequest("Bad port_forwarding request: internal_ip_address must name one of the IPv4 addresses of port %s.", port.ID)
	}
	if count, err := PortForwardings.Count(tx, store.By(keyInternalPort, port.ID)); count >= maxForwardings && moves || err != nil {
		return cmp.Or(err, engine.Conflict("OverQuota", "Port %s has the limit of %d port forwardings: use ranges.", port.ID, maxForwardings))
	}
	if p.RouterID, err = routerTowards(tx, port, port.FixedIPs[at].SubnetID, f.NetworkID); p.RouterID == "" {
		return cmp.Or(err, noGateway(f.NetworkID, port.FixedIPs[at].SubnetID, ""))
	}
	return nil
}

// forwardingChanged keeps the floating IP on the router of its forwardings, while it has any.
func forwardingChanged(tx *Tx, before, after *PortForwarding) error {
	for _, p := range versions(before, after) {
		if err := logPortByID(tx, p.PortID); err != nil {
			return err
		}
	}
	f, err := FloatingIPs.Maybe(tx, cmp.Or(before, after).FloatingIPID)
	if f == nil {
		return err
	}
	left, err := PortForwardings.First(tx, keyFloatingIP, f.ID)
	if routerID := cmp.Or(left, &PortForwarding{}).RouterID; routerID != f.RouterID && err == nil {
		f.RouterID, f.Status = routerID, model.StatusDown
		return FloatingIPs.Save(tx, f)
	}
	return err
}

// forwardingsFollowPort deletes those of a deleted port.
func forwardingsFollowPort(tx *Tx, before, after *Port) error {
	if before == nil || after != nil && before.DeviceOwner == after.DeviceOwner && slices.Equal(before.FixedIPs, after.FixedIPs) {
		return nil
	}
	return PortForwardings.Each(tx, keyInternalPort, before.ID, func(p *PortForwarding) error {
		switch {
		case after == nil:
			return PortForwardings.Remove(tx, p.ID)
		case !after.IsService() && after.FixedIPs.Has(p.FixedAddress):
			return nil
		case !tx.Caller.Owns(p.ProjectID):
			return engine.Conflict("FixedIpInUseByPortForwarding", "Another project's port forwarding leads to %s: have that project or an admin delete it first.", p.FixedAddress)
		}
		return engine.Conflict("FixedIpInUseByPortForwarding", "Port forwarding %s of floating IP %s leads to %s: delete that first.", p.ID, p.FloatingIPID, p.FixedAddress)
	})
}

func listForwardings(tx *Tx, f *FloatingIP) error {
	all, findErr := oldestFirst(tx, PortForwardings, keyFloatingIP, f.ID)
	shown, err := PortForwardings.RenderAll(tx, all)
	f.Forwardings = shown
	return cmp.Or(findErr, err)
}

func viewForwarding(_ *Tx, p *PortForwarding) (model.PortForwarding, error) {
	view := model.PortForwarding{
		ID: p.ID, Number: p.Number, FloatingIPID: p.FloatingIPID, RouterID: p.RouterID, Protocol: unix.IPPROTO_TCP,
		FixedAddress: p.FixedAddress, Outside: p.Outside, Inside: p.Inside,
	}
	if p.Protocol == "udp" {
		view.Protocol = unix.IPPROTO_UDP
	}
	return view, nil
}
