package core

import (
	"cmp"
	"errors"
	"slices"

	"neutrino/control/engine"
	"neutrino/control/model"
)

// BuiltinQuotas limit a new project, other than the admin's, where Config.DefaultQuotas does not.
var BuiltinQuotas = map[string]int{
	"network": 100, "subnet": 200, "subnetpool": 50, "address_scope": 50, "port": 2000, "router": 20, "floatingip": 50, "port_forwarding": 1000,
	"security_group": 200, "security_group_rule": 5000, "address_group": 50, "qos_policy": 100, "rbac_policy": 200,
	"firewall_group": 50, "firewall_policy": 100, "firewall_rule": 2000,
	"loadbalancer": 50, "listener": 500, "pool": 500, "member": 5000, "healthmonitor": 500, "l7policy": 500, "l7rule": 2000,
	"secret": 500, "container": 200,
}

// The quota of floating IPs covers every address that a project takes on an external network.

// probePortsPerNetwork is how many hosts may probe one load balancer's members. Their ports are
// charged in advance, since hosts make them later and at each failover, when no one can be refused. So are those of proxies.
const probePortsPerNetwork = 2

// publicAddresses is what a port on an external network costs. One address of each IP version
// counts as one, and those derived from the MAC are free: a new subnet adds such addresses unasked.
func (p *Port) publicAddresses() int {
	if p == nil {
		return 0
	}
	var ipv4, ipv6 int
	for _, ip := range p.FixedIPs {
		if ip.Address.Is4() {
			ipv4++
		} else if prefix, _ := ip.Address.Prefix(64); ip.Address != eui64Address(prefix, p.MAC) {
			ipv6++
		}
	}
	return max(1, ipv4, ipv6)
}

// publicHostPorts counts the ports of a load balancer's probes and proxies on the networks.
func (b *LoadBalancer) publicHostPorts(tx *Tx, externalIDs []string) (count int) {
	for _, id := range externalIDs {
		if b != nil && slices.Contains(b.NetworkIDs, id) {
			if count += probePortsPerNetwork; b.isProxied() {
				count += ConfigOf(tx).GatewayHosts
			}
		}
	}
	return count
}

// otherPublicAddresses counts those of a project that are not floating IPs.
func otherPublicAddresses(tx *Tx, projectID string) (count int, err error) {
	externalIDs, networksErr := publicNetworkIDs(tx)
	routers, routersErr := Routers.Find(tx, "project_id", projectID)
	balancers, balancersErr := LoadBalancers.Find(tx, "project_id", projectID)
	ports, err := ownPortsOn(tx, projectID, externalIDs)
	if err = errors.Join(networksErr, routersErr, balancersErr, err); err != nil {
		return 0, err
	}
	for _, router := range routers {
		// Not by GatewayPortID, which is stored only after a new gateway has been charged.
		attached, err := RouterPorts(tx, router.ID)
		if err != nil {
			return 0, err
		}
		ports = append(ports, slices.DeleteFunc(attached, func(p *Port) bool { return p.DeviceOwner != model.OwnerRouterGateway })...)
	}
	for _, port := range ports {
		count += port.publicAddresses()
	}
	for _, b := range balancers {
		count += b.publicHostPorts(tx, externalIDs)
	}
	return count, nil
}

// ownPortsOn reads only those of a project's ports that are on the networks.
func ownPortsOn(tx *Tx, projectID string, networkIDs []string) ([]*Port, error) {
	ownIDs, err := Ports.FindIDs(tx, "project_id", projectID)
	if err != nil {
		return nil, err
	}
	there := map[string]bool{}
	for _, networkID := range networkIDs {
		ids, err := Ports.FindIDs(tx, "network_id", networkID)
		if err != nil {
			return nil, err
		}
		for _, id := range ids {
			there[id] = true
		}
	}
	return Ports.GetMany(tx, slices.DeleteFunc(ownIDs, func(id string) bool { return !there[id] }))
}

func chargePublicPort(tx *Tx, before, after *Port) error {
	port, change := cmp.Or(after, before), after.publicAddresses()-before.publicAddresses()
	switch {
	case change == 0:
		return nil
	case port.DeviceOwner == model.OwnerRouterGateway:
		router, err := Routers.Maybe(tx, port.DeviceID)
		if router == nil {
			return err
		}
		return FloatingIPs.Charge(tx, router.ProjectID, change, engine.Neutron)
	case port.ProjectID == "": // a floating IP's, a probe's or a proxy's, which are counted with what they serve
		return nil
	}
	network, err := Networks.Maybe(tx, port.NetworkID)
	if network == nil || !network.isPublic() {
		return err
	} else if before == nil && port.DeviceOwner == model.OwnerVIP {
		return FloatingIPs.Charge(tx, port.ProjectID, change, engine.Octavia)
	}
	return FloatingIPs.Charge(tx, port.ProjectID, change, engine.Neutron)
}

func chargeHostPorts(tx *Tx, before, after *LoadBalancer) error {
	if before != nil && after != nil && slices.Equal(before.NetworkIDs, after.NetworkIDs) {
		return nil
	}
	externalIDs, err := publicNetworkIDs(tx)
	if err != nil {
		return err
	}
	change := after.publicHostPorts(tx, externalIDs) - before.publicHostPorts(tx, externalIDs)
	return FloatingIPs.Charge(tx, cmp.Or(after, before).ProjectID, change, engine.Octavia)
}
