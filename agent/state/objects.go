package state

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"

	"neutrino/control/model"
	"neutrino/control/rpc"
	"neutrino/loader"
)

// Replica is all that plans may read.
type Replica struct {
	// Self is this host's name.
	Self string

	// These are the kinds of rpc.Resources that many plans read. Of returns any other.
	Hosts     Collection[model.Host]
	Networks  Collection[model.Network]
	Ports     Collection[model.Port]
	Groups    Collection[model.SecurityGroup]
	Routers   Collection[model.Router]
	Balancers Collection[model.LoadBalancer]

	AddressGroups Collection[model.AddressGroup]
	QoSPolicies   Collection[model.QoSPolicy]

	// Devices are by port id.
	Devices Collection[Device]
	// DeviceMACs are by the device's name.
	DeviceMACs Collection[DeviceMAC]
	// Health is this host's own verdict on the members that it checks, by member id.
	// It outranks the server's copy.
	Health Collection[model.Status]
	// HeardHealth is another checking host's, where the server's differs.
	HeardHealth Collection[model.Status]
	// Proxies says whether a load balancer's proxy wants new clients, by its entry's id. It lacks those whose hosts
	// have not said, or that have fallen behind.
	Proxies Collection[bool]
	// LostHosts are those to which this host's tunnel carries nothing.
	LostHosts Collection[bool]
	// Plugs are by port id, and include the devices that cannot be used.
	Plugs Collection[Plug]
	// VLANs are the local VLANs in br-int, by network id.
	VLANs Collection[uint16]
	// NextHops are by the peer's tunnel address.
	NextHops Collection[NextHop]
	// Wiring has one entry, under Self.
	Wiring Collection[Wiring]
	// Disabled has those of this host's agents whose admin_state_up is false, by type.
	Disabled Collection[bool]
	// DeadLinks has the physical networks on which this host's link does not work, by name.
	DeadLinks Collection[bool]
	// UsableSlices narrow this host's SNAT shares, by router id.
	UsableSlices Collection[model.SliceSet]
	// SilentHops has the routers' next hops that do not answer, by NeighborID.
	SilentHops Collection[bool]
	// FreeAddresses has the floating IPs of a restored snapshot for which nobody else answers, by NeighborID.
	FreeAddresses Collection[bool]
	// Arrivals are by port id.
	Arrivals Collection[Arrival]

	// NetworkHosts maps a network's id to the hosts that have a port bound on it, or are about to.
	NetworkHosts *Index
	// PhysicalHosts maps a physical network's name to the hosts with a link to it.
	PhysicalHosts *Index
	// RoutingHosts has those of them that route it.
	RoutingHosts *Index
	// AddressPorts maps AddressID to the ports that have the address as a fixed one, and PairPorts to those that have it as a pair.
	AddressPorts, PairPorts *Index
	// VNINetworks maps a VNI, in decimal, to its network, and DevicePorts an ifindex to its port.
	VNINetworks, DevicePorts *Index
	// ProbePorts maps ProbeID to that host's probe ports on that subnet or, with no subnet, on any.
	ProbePorts *Index
	// MACPorts maps MACID to the bound ports and VIPs that have the MAC, as their own or a pair's.
	MACPorts *Index
	// BoundMACs maps a MAC to the workloads' ports that are bound here and have it as their own.
	BoundMACs *Index
	// LocalGroups maps a security group's id to Self while a port that involves this host is in it.
	LocalGroups *Index
	// VIPGroups does the same while the VIP of a load balancer is in it.
	VIPGroups *Index
	// StatelessGroups maps the id of such a security group to itself. It does not change with the group's rules.
	StatelessGroups *Index
	// These two back GroupNumber.
	groupNumbers, addressGroupNumbers *Index
	// RemoteUsers maps a security group's id to the groups whose rules name it.
	RemoteUsers *Index
	// SegmentNetworks maps SegmentID to the networks that it carries.
	SegmentNetworks *Index

	roles       map[loader.AddressKey]GatewayRole
	changed     journal
	collections map[Kind]*collection
}

// NewReplica returns an empty replica for the named host.
func NewReplica(self string) *Replica {
	r := &Replica{Self: self, roles: map[loader.AddressKey]GatewayRole{}, changed: journal{}, collections: map[Kind]*collection{}}
	for _, resource := range rpc.Resources {
		Of[any](r, resource.Kind)
	}
	r.Hosts = Of[model.Host](r, rpc.KindHost)
	r.Networks = Of[model.Network](r, rpc.KindNetwork)
	r.Ports = Of[model.Port](r, rpc.KindPort)
	r.Groups = Of[model.SecurityGroup](r, rpc.KindGroup)
	r.Routers = Of[model.Router](r, rpc.KindRouter)
	r.Balancers = Of[model.LoadBalancer](r, rpc.KindBalancer)
	r.AddressGroups = Of[model.AddressGroup](r, rpc.KindAddressGroup)
	r.QoSPolicies = Of[model.QoSPolicy](r, rpc.KindQoSPolicy)
	r.Devices = Of[Device](r, KindDevice)
	r.DeviceMACs = Of[DeviceMAC](r, KindDeviceMAC)
	r.Proxies = Of[bool](r, KindProxy)
	r.LostHosts = Of[bool](r, KindLostHost)
	r.Health, r.HeardHealth = Of[model.Status](r, KindHealth), Of[model.Status](r, KindHeardHealth)
	r.Plugs = Of[Plug](r, KindPlug)
	r.VLANs = Of[uint16](r, KindVLAN)
	r.NextHops = Of[NextHop](r, KindNextHop)
	r.Wiring = Of[Wiring](r, KindWiring)
	r.Disabled = Of[bool](r, KindDisabled)
	r.DeadLinks = Of[bool](r, KindDeadLink)
	r.UsableSlices = Of[model.SliceSet](r, KindUsableSlices)
	r.SilentHops = Of[bool](r, KindSilentHop)
	r.FreeAddresses = Of[bool](r, KindFreeAddress)
	r.Arrivals = Of[Arrival](r, KindArrival)
	r.indexPlaces()
	r.indexGroups()
	return r
}

func (r *Replica) indexPlaces() {
	r.NetworkHosts = newIndex("network hosts", r.Ports, func(port *model.Port, emit emitter) {
		if port.Host != "" {
			emit(port.NetworkID, port.Host)
		}
		if port.Destination != "" {
			emit(port.NetworkID, port.Destination)
		}
	})
	r.PhysicalHosts = newIndex("physical hosts", r.Hosts, func(host *model.Host, emit emitter) {
		for _, physical := range host.PhysicalNetworks {
			emit(physical, host.Name)
		}
	})
	r.RoutingHosts = newIndex("routing hosts", r.Hosts, func(host *model.Host, emit emitter) {
		for _, physical := range host.RoutedNetworks {
			emit(physical, host.Name)
		}
	})
	r.AddressPorts = newIndex("address ports", r.Ports, func(port *model.Port, emit emitter) {
		for _, fixed := range port.FixedIPs {
			emit(AddressID(port.NetworkID, fixed.Address), port.ID)
		}
	})
	r.PairPorts = newIndex("pair ports", r.Ports, func(port *model.Port, emit emitter) {
		for _, pair := range port.AddressPairs {
			if pair.Prefix.IsSingleIP() {
				emit(AddressID(port.NetworkID, pair.Prefix.Addr()), port.ID)
			}
		}
	})
	r.ProbePorts = newIndex("probe ports", r.Ports, func(port *model.Port, emit emitter) {
		if port.DeviceOwner == model.OwnerProbe {
			emit(ProbeID(port.Host, ""), port.ID)
			for _, fixed := range port.FixedIPs {
				emit(ProbeID(port.Host, fixed.SubnetID), port.ID)
			}
		}
	})
	r.MACPorts = newIndex("MAC ports", r.Ports, func(port *model.Port, emit emitter) {
		if port.Host != "" || port.DeviceOwner == model.OwnerVIP {
			emit(MACID(port.NetworkID, port.MAC), port.ID)
			for _, pair := range port.AddressPairs {
				emit(MACID(port.NetworkID, pair.MAC), port.ID)
			}
		}
	})
	r.BoundMACs = newIndex("bound MACs", r.Ports, func(port *model.Port, emit emitter) {
		if port.Host == r.Self && !port.IsAgents() && port.DeviceOwner != model.OwnerVIP {
			emit(port.MAC.String(), port.ID)
		}
	})
	r.VNINetworks = newIndex("VNI networks", r.Networks, func(network *model.Network, emit emitter) {
		emit(fmt.Sprint(network.VNI), network.ID)
	})
	r.DevicePorts = newIndex("device ports", r.Devices, func(device *Device, emit emitter) {
		emit(fmt.Sprint(device.Ifindex), device.PortID)
	})
	r.SegmentNetworks = newIndex("segment networks", r.Networks, func(network *model.Network, emit emitter) {
		if network.Type.IsPhysical() {
			emit(SegmentID(network.PhysicalNetwork, network.VLAN), network.ID)
		}
	})
}

func (r *Replica) indexGroups() {
	r.LocalGroups = newIndex("local groups", r.Ports, func(port *model.Port, emit emitter) {
		if port.Involves(r.Self) {
			for _, group := range port.SecurityGroupIDs {
				emit(group, r.Self)
			}
		}
	})
	r.VIPGroups = newIndex("VIP groups", r.Balancers, func(balancer *model.LoadBalancer, emit emitter) {
		for _, group := range balancer.SecurityGroupIDs {
			emit(group, r.Self)
		}
	})
	r.groupNumbers = newIndex("group numbers", r.Groups, func(group *model.SecurityGroup, emit emitter) {
		emit(group.ID, strconv.FormatUint(uint64(group.Number), 10))
	})
	r.addressGroupNumbers = newIndex("address group numbers", r.AddressGroups, func(group *model.AddressGroup, emit emitter) {
		emit(group.ID, strconv.FormatUint(uint64(group.Number), 10))
	})
	r.StatelessGroups = newIndex("stateless groups", r.Groups, func(group *model.SecurityGroup, emit emitter) {
		if group.Stateless {
			emit(group.ID, group.ID)
		}
	})
	r.RemoteUsers = newIndex("remote users", r.Groups, func(group *model.SecurityGroup, emit emitter) {
		for _, rule := range group.Rules {
			if rule.RemoteGroupID != "" {
				emit(rule.RemoteGroupID, group.ID)
			}
		}
	})
}

// GroupNumber returns a security group's or an address group's number, or zero. Unlike reading
// the group, it does not have the plan made again when a rule or an address changes.
func (r *Replica) GroupNumber(view *View, id string) model.Number {
	view.note(Ref{Kind: r.groupNumbers.kind, ID: id})
	if group := r.Groups.Get(nil, id); group != nil {
		return group.Number
	}
	view.note(Ref{Kind: r.addressGroupNumbers.kind, ID: id})
	if group := r.AddressGroups.Get(nil, id); group != nil {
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

// NeighborID is a key of Replica.SilentHops and Replica.FreeAddresses.
func NeighborID(key loader.AddressKey) string { return fmt.Sprint(key.Vni, " ", key.Ip.Addr()) }

// ProbeID is a key of Replica.ProbePorts.
func ProbeID(host, subnetID string) string { return subnetID + " " + host }

// Apply stores the server's objects, and removes those that are nil.
func (r *Replica) Apply(objects map[Ref]any) {
	for ref, object := range objects {
		r.collections[ref.Kind].set(ref.ID, object)
	}
}

// Export lists the server's objects by each resource's Plural, less the hosts' secrets, beside the key "host".
// Objects never change, so any goroutine may read the result.
func (r *Replica) Export() map[string]any {
	lists := map[string]any{"host": r.Self}
	for _, resource := range rpc.Resources {
		list := []any{}
		for _, id := range r.collections[resource.Kind].IDs() {
			object := r.collections[resource.Kind].items[id]
			if host, isHost := object.(*model.Host); isHost {
				public := *host
				public.Secret, object = nil, &public
			}
			list = append(list, object)
		}
		lists[resource.Plural] = list
	}
	return lists
}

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
func (r *Replica) Has(ref Ref) bool {
	return r.IsObject(ref) && r.collections[ref.Kind].items[ref.ID] != nil
}

// Objects returns every object and fact.
func (r *Replica) Objects() []Ref {
	var objects []Ref
	for kind, collection := range r.collections {
		for id := range collection.items {
			objects = append(objects, Ref{Kind: kind, ID: id})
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
