package core

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/google/uuid"

	"neutrino/control/engine"
	"neutrino/control/model"
	"neutrino/control/store"
)

// Hosts check members' health, and relay to those that are no ports, from probe ports. Each host asks for its own.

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

// moveTo gives the load balancer its hosts. One that leaves keeps its probe ports for as long as it relays a connection.
func (b *LoadBalancer) moveTo(tx *Tx, hosts []string) error {
	if slices.Equal(b.Hosts, hosts) {
		return nil
	}
	var former []string
	for _, host := range sortedSet(slices.Concat(b.FormerHosts, b.Hosts)) {
		if slices.Contains(hosts, host) {
			continue
		}
		networks, err := probedNetworks(tx, host)
		if err != nil {
			return err
		} else if slices.ContainsFunc(b.NetworkIDs, func(id string) bool { return slices.Contains(networks, id) }) {
			former = append(former, host)
		}
	}
	b.Hosts, b.FormerHosts = hosts, former
	return nil
}

// probedNetworks returns those on which a host has a probe port.
func probedNetworks(tx *Tx, host string) ([]string, error) {
	return engine.Once(tx, "networks probed by "+host, func() (ids []string, err error) {
		ports, err := Ports.Find(tx, keyPortHost, host)
		for _, port := range ports {
			if port.DeviceOwner == model.OwnerProbe {
				ids = append(ids, port.NetworkID)
			}
		}
		return sortedSet(ids), err
	})
}

// relaysFinishingOn returns the load balancers that have left a host, and for which it has yet to give a probe port back.
func relaysFinishingOn(tx *Tx, host string) (ids []string, err error) {
	networks, err := probedNetworks(tx, host)
	if alive, aliveErr := isAgentAlive(tx, host, model.AgentLB); !alive || err != nil {
		return nil, errors.Join(err, aliveErr)
	}
	for _, networkID := range networks {
		err = errors.Join(err, LoadBalancers.Each(tx, "network_ids", networkID, func(b *LoadBalancer) error {
			if slices.Contains(b.FormerHosts, host) {
				ids = append(ids, b.ID)
			}
			return nil
		}))
	}
	return ids, err
}

// UnplugPort deletes a port if it is one of the host's probe ports, or one that its proxy no longer needs.
func UnplugPort(tx *Tx, host, id string) error {
	port, err := Ports.Maybe(tx, id)
	if port == nil || !port.isAgents() || port.Host != host {
		return err
	} else if port.DeviceOwner == model.OwnerProxy {
		return releaseProxyPort(tx, port)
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

// passOverMembers keeps a probe's or a proxy's port off the address of a member, which may be a machine that is no port, or get its port later.
func passOverMembers(tx *Tx, s *Subnet, drawn store.Value, draw func() (store.Value, error)) (store.Value, error) {
	if taken, err := anyMemberIn(tx, membersWith(s.NetworkID, drawn.Address())); !taken {
		return drawn, err
	}
	next, err := draw()
	if err == nil {
		next, err = passOverMembers(tx, s, next, draw)
	}
	return next, cmp.Or(addressesOf(s.ID).Release(tx, drawn), err)
}

// A member is refused if it could never be checked or relayed to. Hosts make their probe ports later, so this reserves
// nothing. It waits for the end of the transaction, when the proxies have taken their addresses.

func needProbePortForMember(tx *Tx, before, m *Member) error {
	if m != nil && m.AdminStateUp && (before == nil || !before.AdminStateUp) {
		tx.Later("probe port for "+m.ID, func() error { return m.checkProbePort(tx) })
	}
	return nil
}

func needProbePortsForMonitor(tx *Tx, before, monitor *HealthMonitor) error {
	if monitor != nil && monitor.AdminStateUp && (before == nil || !before.AdminStateUp) {
		tx.Later("probe ports for "+monitor.ID, func() error {
			return Members.Each(tx, keyPool, monitor.PoolID, func(m *Member) error { return m.checkProbePort(tx) })
		})
	}
	return nil
}

func (m *Member) checkProbePort(tx *Tx) error {
	possible, err := engine.Once(tx, "probes of "+membersVia(m.BalancerID, m.ViaSubnetID), func() (bool, error) {
		return canProbeFrom(tx, m.BalancerID, m.ViaSubnetID)
	})
	if possible || err != nil {
		return err
	}
	if needed, err := m.needsProbePort(tx); !needed || err != nil {
		return err
	}
	return engine.Conflict("IpAddressGenerationFailure", "To check or relay to the member %s, a host needs a probe port on subnet %s, "+
		"which has no address left: free one, or widen its allocation pools.", m.endpoint(), m.ViaSubnetID)
}

func (m *Member) needsProbePort(tx *Tx) (bool, error) {
	b, balancerErr := LoadBalancers.Get(tx, m.BalancerID)
	pool, poolErr := Pools.Get(tx, m.PoolID)
	monitor, monitorErr := activeMonitor(tx, m.PoolID)
	ends, err := m.ends(tx)
	if err = errors.Join(balancerErr, poolErr, monitorErr, err); err != nil || !m.AdminStateUp {
		return false, err
	}
	// What the proxies of a proxied load balancer do not carry is all relayed.
	relayed := !b.proxies(pool.Protocol) && (b.isProxied() || ends[0].Port == nil)
	return monitor != nil || relayed, nil
}

// canProbeFrom reports whether one of a load balancer's hosts has a probe port on the subnet, or could get one.
func canProbeFrom(tx *Tx, balancerID, subnetID string) (bool, error) {
	b, balancerErr := LoadBalancers.Get(tx, balancerID)
	subnet, err := Subnets.Peek(tx, subnetID)
	if err = errors.Join(balancerErr, err); err != nil {
		return false, err
	}
	probes, err := ServicePorts(tx, subnet.NetworkID, model.OwnerProbe)
	if err != nil || slices.ContainsFunc(probes, func(p *Port) bool { return p.isOn(subnetID) && slices.Contains(b.Hosts, p.Host) }) {
		return true, err
	}
	return subnet.hasAddressForProbe(tx)
}

// hasAddressForProbe counts the released addresses that still wait for hosts, and not those of members.
func (s *Subnet) hasAddressForProbe(tx *Tx) (bool, error) {
	unclaimed, unclaimedErr := s.unclaimed(tx)
	members, err := Members.Count(tx, store.By(keyViaSubnet, s.ID))
	if err = errors.Join(unclaimedErr, err); err != nil || unclaimed > members || s.usesEUI64() {
		return true, err
	}
	for _, pool := range s.AllocationPools {
		for from := pool.Start; pool.contains(from); {
			free, err := addressesOf(s.ID).FirstFree(tx, store.Range{First: store.Address(from), Last: store.Address(pool.End)})
			if errors.Is(err, store.ErrExhausted) {
				break
			} else if err != nil {
				return false, err
			}
			if taken, err := anyMemberIn(tx, membersWith(s.NetworkID, free.Address())); !taken {
				return true, err
			}
			from = free.Address().Next()
		}
	}
	return false, nil
}
