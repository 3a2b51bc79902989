package core

import (
	"crypto/sha256"
	"errors"
	"net/http"
	"slices"

	"neutrino/control/engine"
	"neutrino/control/model"
	"neutrino/control/store"
)

// attachVIP makes or borrows the port that holds a new load balancer's address.
func attachVIP(tx *Tx, b *LoadBalancer) error {
	attach := makeVIPPort
	if b.BorrowedPort = b.VIPPortID != ""; b.BorrowedPort {
		attach = borrowVIPPort
	}
	port, vip, err := attach(tx, b)
	if err != nil {
		return asValidationFailure(err)
	}
	b.VIPPortID, b.VIPNetworkID, b.VIPSubnetID, b.VIP = port.ID, port.NetworkID, vip.SubnetID, vip.Address
	network, err := Networks.Get(tx, b.VIPNetworkID)
	if err == nil && !network.isExternal() {
		b.NetworkIDs = []string{network.ID}
	}
	return err
}

const vipDevicePrefix = "lb-"

func (b *LoadBalancer) deviceID() string { return vipDevicePrefix + b.ID }

func makeVIPPort(tx *Tx, b *LoadBalancer) (port *Port, vip FixedIP, err error) {
	network, err := vipNetwork(tx, b)
	if err != nil {
		return nil, vip, err
	}
	if b.VIP.IsValid() && !tx.Caller.Owns(network.ProjectID) {
		return nil, vip, engine.Forbidden("Only the owner of network %s may choose a vip_address there.", network.ID)
	}
	wanted := FixedIP{SubnetID: b.VIPSubnetID, Address: b.VIP}
	if wanted == (FixedIP{}) {
		subnets, err := SubnetsOf(tx, network.ID)
		if err != nil {
			return nil, vip, err
		} else if len(subnets) == 0 {
			return nil, vip, engine.BadRequest("Network %s has no subnet to take a VIP from.", network.ID)
		} else if subnets = subnetsFor(model.OwnerVIP, subnets); len(subnets) == 0 {
			return nil, vip, noSubnetServes(network.ID, model.OwnerVIP)
		}
		wanted.SubnetID = slices.MinFunc(subnets, func(a, b *Subnet) int { return a.IPVersion - b.IPVersion }).ID
	}
	port = &Port{
		Meta: engine.Meta{Name: "octavia-" + b.deviceID(), ProjectID: b.ProjectID}, NetworkID: network.ID,
		FixedIPs: []FixedIP{wanted}, DeviceOwner: model.OwnerVIP, DeviceID: b.deviceID(),
	}
	if err := CreatePort(tx, port); err != nil {
		return nil, vip, err
	}
	return port, port.FixedIPs[0], deriveVIPMAC(tx, port)
}

// deriveVIPMAC makes the MAC depend on the address, so that a VIP which is made again suits
// the neighbour caches of its old clients. If that MAC is taken, the drawn one stays.
func deriveVIPMAC(tx *Tx, port *Port) error {
	sum := sha256.Sum256([]byte(port.NetworkID + port.FixedIPs[0].Address.String()))
	drawn, derived := port.MAC, port.MAC
	copy(derived[3:], sum[:])
	if err := macsOf(port.NetworkID).Claim(tx, macValue(derived), port.ID); errors.Is(err, store.ErrClaimed) {
		return nil
	} else if err != nil || derived == drawn {
		return err
	}
	if err := macsOf(port.NetworkID).Release(tx, macValue(drawn)); err != nil {
		return err
	}
	port.MAC = derived
	return Ports.Save(tx, port)
}

// vipNetwork accepts any subnet of a visible network, since projects cannot see an external network's subnets.
func vipNetwork(tx *Tx, b *LoadBalancer) (*Network, error) {
	if b.VIPNetworkID != "" {
		return Networks.Lookup(tx, b.VIPNetworkID)
	} else if b.VIPSubnetID == "" {
		return nil, engine.BadRequest("A load balancer needs one of vip_subnet_id, vip_network_id and vip_port_id.")
	}
	subnet, err := Subnets.Lookup(tx.AsSystem(), b.VIPSubnetID)
	if err != nil {
		return nil, err
	}
	network, err := Networks.Lookup(tx, subnet.NetworkID)
	if engine.HasStatus(err, http.StatusNotFound) {
		return nil, Subnets.NotFound(subnet.ID)
	}
	return network, err
}

func borrowVIPPort(tx *Tx, b *LoadBalancer) (port *Port, vip FixedIP, err error) {
	if port, err = Ports.Owned(tx, b.VIPPortID); err != nil {
		return nil, vip, err
	}
	if port.DeviceOwner != "" || port.DeviceID != "" || port.Host != "" {
		return nil, vip, engine.BadRequest("Port %s already has a device: give a free port, or a vip_subnet_id.", port.ID)
	}
	if !port.AdminStateUp {
		return nil, vip, engine.BadRequest("Port %s is disabled, which a VIP's port cannot be: enable it, and disable the load balancer instead.", port.ID)
	}
	candidates := slices.DeleteFunc(slices.Clone(port.FixedIPs), func(ip FixedIP) bool {
		return b.VIP.IsValid() && ip.Address != b.VIP || b.VIPSubnetID != "" && ip.SubnetID != b.VIPSubnetID
	})
	if len(candidates) != 1 || b.VIPNetworkID != "" && b.VIPNetworkID != port.NetworkID {
		return nil, vip, engine.BadRequest("vip_address, vip_subnet_id and vip_network_id must pick out one of the addresses of port %s.", port.ID)
	}
	port.DeviceOwner, port.DeviceID = model.OwnerVIP, b.deviceID()
	if port.DroppedDefault, err = dropDefaultGroup(tx, port); err != nil {
		return nil, vip, err
	}
	return port, candidates[0], Ports.Save(tx, port)
}

// dropDefaultGroup takes a VIP's port out of the group that ports are born in, which would
// close the VIP to all but that group's members. Another project's default group was chosen, and stays.
func dropDefaultGroup(tx *Tx, port *Port) (dropped bool, err error) {
	groups, err := SecurityGroups.GetMany(tx, port.SecurityGroupIDs)
	for _, group := range groups {
		if group.DefaultOf == defaultOf(port.ProjectID) {
			port.SecurityGroupIDs, dropped = slices.DeleteFunc(port.SecurityGroupIDs, func(id string) bool { return id == group.ID }), true
		}
	}
	return dropped, err
}

func detachVIP(tx *Tx, b *LoadBalancer) error {
	if err := removeIdleProbePorts(tx, b.VIPSubnetID); err != nil {
		return err
	} else if !b.BorrowedPort {
		return Ports.Remove(tx, b.VIPPortID)
	}
	port, err := Ports.Get(tx, b.VIPPortID)
	if err != nil {
		return err
	}
	if !port.PortSecurity {
		port.SecurityGroupIDs = nil // only a VIP's port can have them without port security
	} else if port.DroppedDefault && len(port.SecurityGroupIDs) == 0 {
		group, err := defaultSecurityGroup(tx, port.ProjectID)
		if err != nil {
			return err
		}
		port.SecurityGroupIDs = []string{group.ID}
	}
	port.DeviceOwner, port.DeviceID, port.Status = "", "", model.StatusDown
	port.VIPGroupsChosen, port.DroppedDefault = false, false
	return Ports.Save(tx, port)
}
