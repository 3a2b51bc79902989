package core

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"strings"

	"neutrino/control/engine"
	"neutrino/control/model"
	"neutrino/control/rpc"
)

// Each host of a proxied load balancer has a port on the VIP's network, and one on each subnet with members.
// The server makes them, so that a client is told at once of a full subnet. The host gives each back
// once no connection needs it.

func (b *LoadBalancer) isProxied() bool { return b.driver() == model.ProviderHAProxy }

// proxyArm is what a proxy's port is for. The one on the VIP's network has no subnet.
type proxyArm struct{ host, subnetID string }

func armOf(port *Port) proxyArm {
	if len(port.FixedIPs) == 0 {
		return proxyArm{host: port.Host}
	}
	return proxyArm{port.Host, port.FixedIPs[0].SubnetID}
}

func proxyPortsOf(tx *Tx, balancerID string) ([]*Port, error) {
	ports, err := Ports.Find(tx, "device_id", balancerID)
	return slices.DeleteFunc(ports, func(p *Port) bool { return p.DeviceOwner != model.OwnerProxy }), err
}

// proxiesOn returns the load balancers that have a proxy on the host.
func proxiesOn(tx *Tx, host string) (ids []string, err error) {
	ports, err := Ports.Find(tx, keyPortHost, host)
	for _, port := range ports {
		if port.DeviceOwner == model.OwnerProxy {
			ids = append(ids, port.DeviceID)
		}
	}
	return ids, err
}

// proxyNetworks returns, by the subnet of each arm that a host needs, the network to put its port on.
func (b *LoadBalancer) proxyNetworks() map[string]string {
	networks := map[string]string{"": b.VIPNetworkID}
	maps.Copy(networks, b.ProxySubnets)
	return networks
}

func keepProxyPorts(tx *Tx, before, after *LoadBalancer) error {
	switch b := cmp.Or(after, before); {
	case !b.isProxied():
	case after == nil:
		ports, err := proxyPortsOf(tx, b.ID)
		for _, port := range ports {
			err = cmp.Or(err, Ports.Remove(tx, port.ID))
		}
		return err
	default:
		settleProxiesLater(tx, b.ID, before == nil)
	}
	return nil
}

// keepMemberPorts keeps the load balancer's ProxySubnets up to date.
func keepMemberPorts(tx *Tx, before, after *Member) error {
	m := cmp.Or(after, before)
	b, err := LoadBalancers.Maybe(tx, m.BalancerID)
	if b == nil || !b.isProxied() || before != nil && after != nil {
		return err
	}
	if after == nil {
		if needed, err := anyMemberIn(tx, membersVia(b.ID, m.ViaSubnetID)); needed || err != nil {
			return err
		}
		delete(b.ProxySubnets, m.ViaSubnetID)
		return LoadBalancers.SaveStatus(tx, b)
	}
	pool, err := Pools.Get(tx, m.PoolID)
	if err != nil || ipProtocol(pool.Protocol) != protocolTCP || b.ProxySubnets[m.ViaSubnetID] != "" {
		return err
	}
	subnets := map[string]string{m.ViaSubnetID: m.ViaNetworkID}
	maps.Copy(subnets, b.ProxySubnets)
	b.ProxySubnets = subnets
	settleProxiesLater(tx, b.ID, true)
	return LoadBalancers.SaveStatus(tx, b)
}

// settleProxiesLater waits for the end of the transaction, which may add thousands of members. A new
// load balancer or member is refused if its ports cannot be had. A new host goes without them for now.
func settleProxiesLater(tx *Tx, id string, refuse bool) {
	name := "proxies of " + id
	if refuse {
		name += ", or a refusal"
	}
	tx.Later(name, func() error {
		b, err := LoadBalancers.Maybe(tx, id)
		if b == nil || !b.isProxied() {
			return err
		}
		return b.settleProxies(tx.AsSystem(), refuse)
	})
}

func (b *LoadBalancer) settleProxies(tx *Tx, refuse bool) error {
	networks := b.proxyNetworks()
	ports, err := proxyPortsOf(tx, b.ID)
	if err != nil {
		return err
	} else if len(b.ProxySubnets) > model.MaxProxySubnets {
		return engine.BadRequest("The members of load balancer %s would be on more than the limit of %d subnets: "+
			"give some the subnet_id of another from which a router leads to them.", b.ID, model.MaxProxySubnets)
	}
	held := map[proxyArm]bool{}
	for _, port := range ports {
		if held[armOf(port)] = true; slices.Contains(b.Hosts, port.Host) {
			continue
		}
		// A dead host would never give it back.
		if alive, err := isAgentAlive(tx, port.Host, model.AgentLB); err != nil {
			return err
		} else if !alive {
			if err := Ports.Remove(tx, port.ID); err != nil {
				return err
			}
		}
	}
	for _, host := range b.Hosts {
		for _, subnetID := range slices.Sorted(maps.Keys(networks)) {
			if held[proxyArm{host, subnetID}] {
				continue
			}
			err := b.makeProxyPort(tx, proxyArm{host, subnetID}, networks[subnetID])
			if full := engine.HasStatus(err, http.StatusConflict); full && refuse {
				return engine.Conflict("IpAddressGenerationFailure", "Each of the %d hosts of load balancer %s needs an address on subnet %s, "+
					"which has too few left: free some, or widen its allocation pools.", len(b.Hosts), b.ID, subnetID)
			} else if err != nil && !full {
				return err
			}
		}
	}
	return nil
}

func (b *LoadBalancer) makeProxyPort(tx *Tx, arm proxyArm, networkID string) error {
	port := &Port{
		Meta: engine.Meta{ID: engine.NewID(), Name: "proxy-" + arm.host}, NetworkID: networkID, FixedIPs: []FixedIP{}, Host: arm.host,
		DeviceOwner: model.OwnerProxy, DeviceID: b.ID, ServesProject: b.ProjectID,
	}
	if arm.subnetID != "" {
		port.FixedIPs = []FixedIP{{SubnetID: arm.subnetID}}
	}
	if err := CreatePort(tx, port); err != nil {
		return cmp.Or(tx.ReleaseAll(port.ID), err)
	}
	return nil
}

// logProxyPort has hosts fetch a load balancer again when its proxies gain or lose a port.
func logProxyPort(tx *Tx, before, after *Port) error {
	if port := cmp.Or(after, before); port.DeviceOwner == model.OwnerProxy && (before == nil || after == nil) {
		logObject(tx, rpc.UpdateVIP, port.DeviceID)
	}
	return nil
}

// releaseProxyPort keeps a port that is needed again, which its host will hear of.
func releaseProxyPort(tx *Tx, port *Port) error {
	b, err := LoadBalancers.Get(tx, port.DeviceID)
	if err != nil || slices.Contains(b.Hosts, port.Host) && b.proxyNetworks()[armOf(port).subnetID] != "" {
		return err
	}
	// Its address may be the one that another host lacks.
	settleProxiesLater(tx, b.ID, false)
	return Ports.Remove(tx, port.ID)
}

func (b *LoadBalancer) viewProxies(tx *Tx) (proxies []model.Proxy, err error) {
	if !b.isProxied() {
		return nil, nil
	}
	ports, err := proxyPortsOf(tx, b.ID)
	slices.SortFunc(ports, func(a, b *Port) int {
		return cmp.Or(strings.Compare(a.Host, b.Host), strings.Compare(armOf(a).subnetID, armOf(b).subnetID))
	})
	for _, port := range ports {
		if len(proxies) == 0 || proxies[len(proxies)-1].Host != port.Host {
			proxies = append(proxies, model.Proxy{Host: port.Host})
		}
		if proxy, arm := &proxies[len(proxies)-1], armOf(port); arm.subnetID == "" {
			proxy.PortID = port.ID
		} else {
			proxy.MemberPorts = append(proxy.MemberPorts, model.MemberPort{PortID: port.ID, SubnetID: arm.subnetID, Address: port.FixedIPs[0].Address})
		}
	}
	return proxies, err
}
