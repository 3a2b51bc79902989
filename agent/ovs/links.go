package ovs

import (
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"

	"github.com/ovn-org/libovsdb/ovsdb"

	"neutrino/agent/hostnet"
)

// The two ends of the flood link, the veth between the integration bridge and the tunnels.
const (
	FloodLinkDevice = "nt-trunk"
	floodLinkPort   = "nt-trunk-ovs"
)

// The ends of two veths in no bridge: see finish in bpf/send.h, and bpf/merge.h.
const (
	finisherDevice = "nt-finish"
	finisherFarEnd = "nt-finish-far"
	MergerDevice   = "nt-merge"
	mergerFarEnd   = "nt-merge-far"
)

// ownedAlias marks the devices that this package makes.
const ownedAlias = "neutrino bridge link"

func integrationPatch(bridge string) string { return "int-" + bridge }
func physicalPatch(bridge string) string    { return "phy-" + bridge }

// uplinkLeg names the host's and the bridge's end. A bridge's name may fill all of the
// 15 bytes that a device's can have, hence the hash.
func uplinkLeg(bridge string) (device, port string) {
	device = fmt.Sprintf("ntu%08x", crc32.ChecksumIEEE([]byte(bridge)))
	return device, device + "-ovs"
}

// bridgeLink is a port that the agent keeps in a bridge: a patch, or one end of a veth.
type bridgeLink struct {
	bridge string
	// One of these is set.
	patchPeer, vethPeer string
}

// wantedLinks returns the agent's own ports by name.
func wantedLinks(config Config, now view) map[string]bridgeLink {
	wanted := map[string]bridgeLink{floodLinkPort: {bridge: config.IntegrationBridge, vethPeer: FloodLinkDevice}}
	for network, bridge := range config.BridgeMappings {
		wanted[integrationPatch(bridge)] = bridgeLink{bridge: config.IntegrationBridge, patchPeer: physicalPatch(bridge)}
		wanted[physicalPatch(bridge)] = bridgeLink{bridge: bridge, patchPeer: integrationPatch(bridge)}
		if now.bridgeHolding(config.Uplinks[network]) == nil {
			device, port := uplinkLeg(bridge)
			wanted[port] = bridgeLink{bridge: bridge, vethPeer: device}
		}
	}
	return wanted
}

func (l bridgeLink) matches(bridge *bridgeView, iface *interfaceRow, links map[string]hostnet.Link) bool {
	if l.patchPeer != "" {
		return bridge.Name == l.bridge && iface.Type == "patch" && iface.Options["peer"] == l.patchPeer
	}
	// The userspace datapath does not follow a name to a new device, so the port goes too.
	return bridge.Name == l.bridge && links[iface.Name].Ifindex != 0
}

// checkLinkNames refuses another's port that has the name of a wanted link. The very patch that
// the agent would make, as Neutron's agent leaves on a physical bridge, is used as it is.
func checkLinkNames(config Config, now view) error {
	wanted := wantedLinks(config, now)
	var clashes []string
	for _, bridge := range now.bridges {
		for name, member := range bridge.members {
			if link := wanted[name]; member.owned() || link.patchPeer != "" && link.matches(bridge, member.iface, nil) {
				continue
			}
			// A bond's name is not that of its interfaces.
			needed := name
			if wanted[needed] == (bridgeLink{}) {
				needed = member.port.Name
			}
			if link, isWanted := wanted[needed]; isWanted {
				remedy := fmt.Sprintf("del-port %s %s", bridge.Name, member.port.Name)
				if needed == bridge.Name {
					remedy = "del-br " + needed
				}
				clashes = append(clashes, fmt.Sprintf("bridge %s has a port %s that the agent did not make, and the agent needs that name for a link of bridge %s: "+
					"make yours again under another name or, if it is no longer used, run `ovs-vsctl %s`", bridge.Name, needed, link.bridge, remedy))
			}
		}
	}
	if len(clashes) == 0 {
		return nil
	}
	return fmt.Errorf("%w: %s", ErrConfig, slices.Min(clashes))
}

func (s *Switch) ensureVeths(wanted map[string]bridgeLink, links map[string]hostnet.Link, datapath Datapath) error {
	veths := []hostnet.Veth{
		{Name: finisherDevice, Peer: finisherFarEnd, Alias: ownedAlias, FinishPackets: true},
		{Name: MergerDevice, Peer: mergerFarEnd, Alias: ownedAlias, FinishPackets: true, Merge: true},
	}
	for port, link := range wanted {
		if link.vethPeer != "" {
			veths = append(veths, hostnet.Veth{Name: link.vethPeer, Peer: port, Alias: ownedAlias, FinishPackets: datapath == Userspace})
		}
	}
	ends := map[string]bool{SocketDevice: true}
	for _, veth := range veths {
		ends[veth.Name], ends[veth.Peer] = true, true
		if end := links[veth.Peer]; end.Up && end.Alias == ownedAlias && end.MTU >= hostnet.DeviceMTU && datapath == s.facts.Datapath && s.vethsChecked {
			continue
		}
		s.linksStale.Store(true)
		if err := hostnet.EnsureVeth(veth); err != nil {
			return err
		}
	}
	s.vethsChecked = true
	return deleteVeths(links, ends)
}

func deleteVeths(links map[string]hostnet.Link, keep map[string]bool) error {
	var err error
	for name, link := range links {
		if link.Alias == ownedAlias && !keep[name] {
			err = errors.Join(err, hostnet.DeleteLink(name))
		}
	}
	return err
}

func createLinks(now view, wanted map[string]bridgeLink) []ovsdb.Operation {
	var operations []ovsdb.Operation
	for _, name := range slices.Sorted(maps.Keys(wanted)) {
		link := wanted[name]
		bridge := now.bridges[link.bridge]
		if bridge == nil || bridge.members[name].iface != nil {
			continue
		}
		port := newPort{name: name, externalIDs: map[string]string{keyOwned: "true"}}
		if link.patchPeer != "" {
			port.kind, port.options = "patch", map[string]string{"peer": link.patchPeer}
		}
		operations = append(operations, addPort(bridge, port)...)
	}
	return operations
}

// checkLinks reports the agent's own ports that ovs-vswitchd cannot use.
func (now observed) checkLinks(config Config) error {
	var err error
	for name, link := range wantedLinks(config, now.view) {
		if port := now.member(link.bridge, name); port.ofport() == 0 {
			err = errors.Join(err, fmt.Errorf("port %s of bridge %s is unusable: %s", name, link.bridge, port.failure()))
		}
	}
	return err
}
