package state

import (
	"maps"
	"net/netip"
	"slices"
	"strconv"

	"neutrino/agent/gateway"
	"neutrino/control/model"
)

// The server's objects. A host's id is its name.
const (
	KindHost     Kind = "host"
	KindNetwork  Kind = "network"
	KindPort     Kind = "port"
	KindGroup    Kind = "security group"
	KindRouter   Kind = "router"
	KindBalancer Kind = "load balancer"
)

// Replica is all that plans may read.
type Replica struct {
	// Self is this host's name.
	Self string

	Hosts     *Collection[model.Host]
	Networks  *Collection[model.Network]
	Ports     *Collection[model.Port]
	Groups    *Collection[model.SecurityGroup]
	Routers   *Collection[model.Router]
	Balancers *Collection[model.LoadBalancer]

	// Devices are by port id.
	Devices *Collection[Device]
	// Health is this host's own verdict on the members that it probes, by member id.
	// It outranks the server's copy.
	Health *Collection[model.Status]
	// Plugs are by port id, and include the devices that cannot be used.
	Plugs *Collection[Plug]
	// VLANs are the local VLANs in br-int, by network id.
	VLANs *Collection[uint16]
	// NextHops are by the peer's tunnel address.
	NextHops *Collection[NextHop]
	// Wiring has one entry, under Self.
	Wiring *Collection[Wiring]

	// Election is shared with the gateways' watcher. Plans use it through Elect.
	Election *gateway.Election

	// NetworkHosts maps a network's id to the hosts that have a port bound on it.
	NetworkHosts *Index
	// PhysicalHosts maps a physical network's name to the hosts with a link to it.
	PhysicalHosts *Index
	// AddressPorts maps AddressID to the ports that have the address as a fixed one.
	AddressPorts *Index
	// ProbePorts maps ProbeID to that host's probe ports on that subnet.
	ProbePorts *Index
	// MACPorts maps MACID to the bound ports and VIPs that have the MAC, as their own or a pair's.
	MACPorts *Index
	// LocalGroups maps a security group's id to Self while a port bound here is in it.
	LocalGroups *Index
	// groupNumbers backs GroupNumber.
	groupNumbers *Index
	// RemoteUsers maps a security group's id to the groups whose rules name it.
	RemoteUsers *Index
	// SegmentNetworks maps SegmentID to the networks that it carries.
	SegmentNetworks *Index

	fabricChanged bool
	changed       journal
	collections   map[Kind]anyCollection
}

// NewReplica returns an empty replica for the named host.
func NewReplica(self string) *Replica {
	r := &Replica{Self: self, Election: gateway.NewElection(), changed: journal{}, collections: map[Kind]anyCollection{}}
	r.Hosts = newCollection[model.Host](r, KindHost)
	r.Networks = newCollection[model.Network](r, KindNetwork)
	r.Ports = newCollection[model.Port](r, KindPort)
	r.Groups = newCollection[model.SecurityGroup](r, KindGroup)
	r.Routers = newCollection[model.Router](r, KindRouter)
	r.Balancers = newCollection[model.LoadBalancer](r, KindBalancer)
	r.Devices = newCollection[Device](r, KindDevice)
	r.Health = newCollection[model.Status](r, KindHealth)
	r.Plugs = newCollection[Plug](r, KindPlug)
	r.VLANs = newCollection[uint16](r, KindVLAN)
	r.NextHops = newCollection[NextHop](r, KindNextHop)
	r.Wiring = newCollection[Wiring](r, KindWiring)
	r.indexPlaces()
	r.indexGroups()
	r.watchFabric()
	return r
}

func (r *Replica) indexPlaces() {
	r.NetworkHosts = newIndex("network hosts", r.Ports, func(port *model.Port, emit func(key, value string)) {
		if port.Host != "" {
			emit(port.NetworkID, port.Host)
		}
	})
	r.PhysicalHosts = newIndex("physical hosts", r.Hosts, func(host *model.Host, emit func(key, value string)) {
		for _, physical := range host.PhysicalNetworks {
			emit(physical, host.Name)
		}
	})
	r.AddressPorts = newIndex("address ports", r.Ports, func(port *model.Port, emit func(key, value string)) {
		for _, fixed := range port.FixedIPs {
			emit(AddressID(port.NetworkID, fixed.Address), port.ID)
		}
	})
	r.ProbePorts = newIndex("probe ports", r.Ports, func(port *model.Port, emit func(key, value string)) {
		if port.DeviceOwner == model.OwnerProbe {
			for _, fixed := range port.FixedIPs {
				emit(ProbeID(port.Host, fixed.SubnetID), port.ID)
			}
		}
	})
	r.MACPorts = newIndex("MAC ports", r.Ports, func(port *model.Port, emit func(key, value string)) {
		if port.Host != "" || port.DeviceOwner == model.OwnerVIP {
			emit(MACID(port.NetworkID, port.MAC), port.ID)
			for _, pair := range port.AddressPairs {
				emit(MACID(port.NetworkID, pair.MAC), port.ID)
			}
		}
	})
	r.SegmentNetworks = newIndex("segment networks", r.Networks, func(network *model.Network, emit func(key, value string)) {
		if network.Type.IsPhysical() {
			emit(SegmentID(network.PhysicalNetwork, network.VLAN), network.ID)
		}
	})
}

func (r *Replica) indexGroups() {
	r.LocalGroups = newIndex("local groups", r.Ports, func(port *model.Port, emit func(key, value string)) {
		if port.Host == r.Self {
			for _, group := range port.SecurityGroupIDs {
				emit(group, r.Self)
			}
		}
	})
	r.groupNumbers = newIndex("group numbers", r.Groups, func(group *model.SecurityGroup, emit func(key, value string)) {
		emit(group.ID, strconv.FormatUint(uint64(group.Number), 10))
	})
	r.RemoteUsers = newIndex("remote users", r.Groups, func(group *model.SecurityGroup, emit func(key, value string)) {
		for _, rule := range group.Rules {
			if rule.RemoteGroupID != "" {
				emit(rule.RemoteGroupID, group.ID)
			}
		}
	})
}

// GroupNumber returns a security group's number, or zero. Unlike reading the group, it
// does not have the plan made again when a rule changes.
func (r *Replica) GroupNumber(view *View, id string) model.Number {
	view.note(Ref{r.groupNumbers.kind, id})
	if group := r.Groups.Get(nil, id); group != nil {
		return group.Number
	}
	return 0
}

// MACID is a key of Replica.MACPorts.
func MACID(networkID string, mac model.MAC) string { return networkID + " " + mac.String() }

// SegmentID is a key of Replica.SegmentNetworks. A flat network's VLAN is zero.
func SegmentID(physicalNetwork string, vlan uint16) string {
	return strconv.Itoa(int(vlan)) + " " + physicalNetwork
}

// AddressID is a key of Replica.AddressPorts.
func AddressID(networkID string, address netip.Addr) string {
	return networkID + " " + address.String()
}

// ProbeID is a key of Replica.ProbePorts.
func ProbeID(host, subnetID string) string { return subnetID + " " + host }

// TakeChanges returns what has changed since the last call.
func (r *Replica) TakeChanges() []Ref {
	changes := slices.Collect(maps.Keys(r.changed))
	// A cleared map would cost its largest size to range over for ever after.
	r.changed = journal{}
	return changes
}

// Changed reports whether TakeChanges would return any.
func (r *Replica) Changed() bool { return len(r.changed) > 0 }

// IsObject reports whether ref names an object or a fact, present or not, rather than an index's key.
func (r *Replica) IsObject(ref Ref) bool { return r.collections[ref.Kind] != nil }

// Has reports whether the object or fact is present.
func (r *Replica) Has(ref Ref) bool { return r.IsObject(ref) && r.collections[ref.Kind].has(ref.ID) }

// Objects returns every object and fact.
func (r *Replica) Objects() []Ref {
	var objects []Ref
	for kind, collection := range r.collections {
		for id := range collection.ids() {
			objects = append(objects, Ref{kind, id})
		}
	}
	return objects
}

// Sizes returns how many objects of each kind there are.
func (r *Replica) Sizes() map[Kind]int {
	sizes := map[Kind]int{}
	for kind, collection := range r.collections {
		sizes[kind] = collection.Len()
	}
	return sizes
}
