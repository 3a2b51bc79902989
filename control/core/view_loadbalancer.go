package core

import (
	"cmp"
	"errors"
	"net"
	"slices"

	"neutrino/control/model"
	"neutrino/control/rpc"
)

// ViewLoadBalancers returns load balancers with all their parts.
func ViewLoadBalancers(tx *Tx, ids []string) ([]model.LoadBalancer, error) {
	return viewAll(tx, LoadBalancers, ids, bounded(ids, func(tx *Tx, b *LoadBalancer) (model.LoadBalancer, error) {
		port, err := Ports.Get(tx, b.VIPPortID)
		if err != nil {
			return model.LoadBalancer{}, err
		}
		listeners, listenersErr := viewFound(tx, Listeners, keyBalancer, b.ID, b.viewListener)
		proxies, proxiesErr := b.viewProxies(tx)
		pools, err := viewFound(tx, Pools, keyBalancer, b.ID, b.viewPool)
		return model.LoadBalancer{
			ID: b.ID, Name: b.Name, ProjectID: b.ProjectID, Number: b.Number, Revision: b.Revision, Provider: b.driver(),
			AdminStateUp: b.AdminStateUp, ProvisioningStatus: b.ownProvisioning(), VIP: b.VIP, VIPNetworkID: b.VIPNetworkID, VIPPortID: b.VIPPortID,
			SecurityGroupIDs: port.SecurityGroupIDs, Listeners: listeners, Pools: pools, Hosts: b.Hosts, FormerHosts: b.FormerHosts, Proxies: proxies,
		}, errors.Join(listenersErr, proxiesErr, err)
	}, countParts))
}

func countParts(b model.LoadBalancer) int {
	parts := len(b.Listeners) + len(b.Pools)
	for _, listener := range b.Listeners {
		if listener.Frontend != nil {
			for _, policy := range listener.Frontend.Policies {
				parts += 1 + len(policy.Rules)
			}
		}
	}
	for _, pool := range b.Pools {
		parts += len(pool.Members)
	}
	return parts
}

func (b *LoadBalancer) viewListener(tx *Tx, l *Listener) (view model.Listener, err error) {
	view = model.Listener{
		ID: l.ID, Number: l.Number, IPProtocol: ipProtocol(l.Protocol), Port: l.Port, AdminStateUp: l.AdminStateUp,
		PoolID: l.PoolID, ConnectionLimit: int(l.ConnectionLimit), AllowedCIDRs: l.AllowedCIDRs,
	}
	if b.proxies(l.Protocol) {
		view.Frontend, err = viewFrontend(tx, l)
		return view, err
	}
	seconds := func(milliseconds *int64) uint32 { return uint32((orZero(milliseconds) + 999) / 1000) }
	client, member := seconds(l.TimeoutClientData), seconds(l.TimeoutMemberData)
	// A proxy closes a connection as soon as either side's has passed.
	view.IdleSeconds, view.OpeningSeconds = min(cmp.Or(client, member), cmp.Or(member, client)), seconds(l.TimeoutMemberConnect)
	return view, nil
}

func (b *LoadBalancer) viewPool(tx *Tx, p *Pool) (view model.Pool, err error) {
	view = model.Pool{ID: p.ID, Number: p.Number, Algorithm: p.Algorithm, AdminStateUp: p.AdminStateUp}
	if b.proxies(p.Protocol) {
		view.Backend = viewBackend(p)
	}
	if p.usesCookies() {
		view.Persistence = &model.Persistence{Cookie: p.Persistence.Type, CookieName: p.Persistence.CookieName}
	} else if p.Persistence != nil {
		view.Persistence = &model.Persistence{
			TimeoutSeconds: cmp.Or(int(p.Persistence.TimeoutSeconds), defaultPersistenceSeconds), PrefixBits: b.VIP.BitLen(),
		}
		if mask := p.Persistence.Granularity; mask.IsValid() {
			view.Persistence.PrefixBits, _ = net.IPMask(mask.AsSlice()).Size()
		}
	}
	if view.Members, err = viewFound(tx, Members, keyPool, p.ID, viewMember); err != nil {
		return view, err
	}
	m, err := activeMonitor(tx, p.ID)
	if m == nil {
		return view, err
	}
	view.Monitor = &model.HealthMonitor{
		ID: m.ID, Type: m.Type, DelaySeconds: m.DelaySeconds, TimeoutSeconds: m.TimeoutSeconds,
		MaxRetries: m.MaxRetries, MaxRetriesDown: m.MaxRetriesDown,
		HTTPMethod: m.HTTPMethod, URLPath: m.URLPath, ExpectedCodes: m.ExpectedCodes, DomainName: m.DomainName,
	}
	if m.HTTPVersion != nil {
		view.Monitor.HTTPVersion = m.httpVersion()
	}
	return view, nil
}

func viewMember(tx *Tx, m *Member) (model.Member, error) {
	portless, portErr := m.lacksOwnPort(tx)
	owners, err := m.otherOwners(tx)
	return model.Member{
		ID: m.ID, Name: m.Name, Number: m.Number, Address: m.Address, Port: m.Port, NetworkID: m.ViaNetworkID, SubnetID: m.ViaSubnetID,
		Weight: m.Weight, Backup: m.Backup, AdminStateUp: m.AdminStateUp && !portless, Health: m.Health,
		MonitorAddress: m.MonitorAddress, MonitorPort: m.MonitorPort, Owners: owners,
	}, errors.Join(portErr, err)
}

// logVIPGroups has hosts fetch a load balancer again when its port's groups change.
func logVIPGroups(tx *Tx, before, after *Port) error {
	if before == nil || after == nil || after.DeviceOwner != model.OwnerVIP || slices.Equal(before.SecurityGroupIDs, after.SecurityGroupIDs) {
		return nil
	}
	b, err := LoadBalancers.First(tx, "vip_port_id", after.ID)
	if b != nil {
		logObject(tx, rpc.UpdateVIP, b.ID)
	}
	return err
}
