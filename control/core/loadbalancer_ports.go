package core

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/google/uuid"

	"neutrino/control/engine"
	"neutrino/control/model"
	"neutrino/control/store"
)

func keepSubnetWithMembers(tx *Tx, before, after *Subnet) error {
	if after != nil {
		return nil
	}
	member, err := Members.First(tx, keyViaSubnet, before.ID)
	if member != nil {
		return engine.Conflict("SubnetInUse", "Subnet %s has the member %s of pool %s: delete that first.", before.ID, member.endpoint(), member.PoolID)
	}
	return err
}

const keyViaSubnet = "via_subnet_id"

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
	if err == nil && !network.External {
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
// close the VIP to all but that group's members.
func dropDefaultGroup(tx *Tx, port *Port) (dropped bool, err error) {
	groups, err := SecurityGroups.GetMany(tx, port.SecurityGroupIDs)
	for _, group := range groups {
		if group.DefaultOf != "" {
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

// PlugProbePort returns the port that a host sends a subnet's health checks from, making it on first use.
func PlugProbePort(tx *Tx, host, subnetID string) (model.Port, error) {
	subnet, err := Subnets.Lookup(tx, subnetID)
	if err != nil {
		return model.Port{}, err
	}
	probes, err := ServicePorts(tx, subnet.NetworkID, model.OwnerProbe)
	if err != nil {
		return model.Port{}, err
	}
	if i := slices.IndexFunc(probes, func(p *Port) bool { return p.Host == host && p.isOn(subnetID) }); i >= 0 {
		return viewPort(tx, probes[i])
	}
	if allowed, err := balancesOn(tx, host, subnet); err != nil || !allowed {
		return model.Port{}, errors.Join(err, fmt.Errorf("no load balancer on subnet %s is scheduled to host %q", subnetID, host))
	}
	if err := tx.NeedWrite(); err != nil {
		return model.Port{}, err
	}
	// It has no project, so that no client but an admin can see or change it.
	port := &Port{
		Meta: engine.Meta{Name: "probe"}, NetworkID: subnet.NetworkID, FixedIPs: []FixedIP{{SubnetID: subnetID}}, Host: host,
		DeviceOwner: model.OwnerProbe, DeviceID: uuid.NewSHA1(uuid.NameSpaceDNS, []byte(host)).String(),
	}
	if err := CreatePort(tx, port); err != nil {
		return model.Port{}, err
	}
	return viewPort(tx, port)
}

// balancesOn reports whether a host has a load balancer with its VIP on the subnet, or
// with members on the subnet's network.
func balancesOn(tx *Tx, host string, subnet *Subnet) (bool, error) {
	withVIP, vipErr := LoadBalancers.Find(tx, "vip_subnet_id", subnet.ID)
	onNetwork, err := LoadBalancers.Find(tx, "network_ids", subnet.NetworkID)
	scheduled := func(b *LoadBalancer) bool { return slices.Contains(b.Hosts, host) }
	return slices.ContainsFunc(append(withVIP, onNetwork...), scheduled), errors.Join(vipErr, err)
}

// UnplugProbePort deletes a port if it is one of the host's probe ports.
func UnplugProbePort(tx *Tx, host, id string) error {
	port, err := Ports.Maybe(tx, id)
	if port == nil || port.DeviceOwner != model.OwnerProbe || port.Host != host {
		return err
	}
	return Ports.Remove(tx, id)
}

// removeIdleProbePorts does not wait for the hosts, which may be dead, to give their addresses back.
func removeIdleProbePorts(tx *Tx, subnetID string) error {
	member, memberErr := Members.First(tx, keyViaSubnet, subnetID)
	b, err := LoadBalancers.First(tx, "vip_subnet_id", subnetID)
	if err = errors.Join(memberErr, err); err != nil || member != nil || b != nil {
		return err
	}
	subnet, err := Subnets.Get(tx, subnetID)
	if err != nil {
		return err
	}
	probes, err := ServicePorts(tx, subnet.NetworkID, model.OwnerProbe)
	for _, port := range probes {
		if err == nil && port.isOn(subnetID) {
			err = Ports.Remove(tx, port.ID)
		}
	}
	return err
}

// subnetsRoutedWith returns the subnets behind the routers that have an interface on a network.
func subnetsRoutedWith(tx *Tx, networkID string) (subnets []*Subnet, err error) {
	routerIDs, err := routersOn(tx, networkID)
	for _, id := range routerIDs {
		attachments, err := attachmentsOf(tx, id)
		if err != nil {
			return nil, err
		}
		for _, a := range attachments {
			if a.port.DeviceOwner == model.OwnerRouterInterface {
				subnets = append(subnets, a.subnet)
			}
		}
	}
	return subnets, err
}

// networksReachedFrom returns the networks of a host's ports, and those a router away.
func networksReachedFrom(tx *Tx, host string) (map[string]bool, error) {
	ports, err := Ports.Find(tx, keyPortHost, host)
	direct, reached := map[string]bool{}, map[string]bool{}
	for _, port := range ports {
		direct[port.NetworkID], reached[port.NetworkID] = true, true
	}
	for networkID := range direct {
		subnets, err := subnetsRoutedWith(tx, networkID)
		if err != nil {
			return nil, err
		}
		for _, subnet := range subnets {
			reached[subnet.NetworkID] = true
		}
	}
	return reached, err
}
