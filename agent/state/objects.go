package state

import (
	"maps"
	"net/netip"
	"slices"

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

// Facts that the agent finds out for itself.
const (
	KindDevice Kind = "device"
	KindHealth Kind = "member health"
)

// Device is a port's device on this host, with its programs attached.
type Device struct {
	Ifindex uint32
	// LegIfindex is the veth that stands in for it in OVS, or zero.
	LegIfindex uint32
	// HasPeer is true of a veth whose other end is in another namespace.
	HasPeer bool
}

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

	// NetworkHosts maps a network's id to the hosts that have a port bound on it.
	NetworkHosts *Index
	// PhysicalHosts maps a physical network's name to the hosts with a link to it.
	PhysicalHosts *Index
	// AddressPorts maps AddressID to the ports that have the address as a fixed one.
	AddressPorts *Index
	// ProbePorts maps ProbeID to that host's probe ports on that subnet.
	ProbePorts *Index

	changed journal
}

// NewReplica returns an empty replica for the named host.
func NewReplica(self string) *Replica {
	changed := journal{}
	r := &Replica{
		Self:      self,
		Hosts:     newCollection[model.Host](KindHost, changed),
		Networks:  newCollection[model.Network](KindNetwork, changed),
		Ports:     newCollection[model.Port](KindPort, changed),
		Groups:    newCollection[model.SecurityGroup](KindGroup, changed),
		Routers:   newCollection[model.Router](KindRouter, changed),
		Balancers: newCollection[model.LoadBalancer](KindBalancer, changed),
		Devices:   newCollection[Device](KindDevice, changed),
		Health:    newCollection[model.Status](KindHealth, changed),
		changed:   changed,
	}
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
	return r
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
	clear(r.changed)
	return changes
}
