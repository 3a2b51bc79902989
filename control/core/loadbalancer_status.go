package core

import (
	"errors"

	"neutrino/control/model"
)

// No status of a load balancer or its parts is stored. Each is worked out from the
// revision that a host deployed, members' health and the hosts' counters.

// provisioning is the status of what was added and last changed in these revisions.
func (b *LoadBalancer) provisioning(addedIn, changedIn int64) model.Status {
	switch {
	case changedIn <= b.DeployedRevision:
		return model.StatusActive
	case changedIn <= b.FailedRevision:
		return model.StatusError
	case addedIn > b.DeployedRevision:
		return model.StatusPendingCreate
	}
	return model.StatusPendingUpdate
}

func (b *LoadBalancer) ownProvisioning() model.Status {
	if b.FailedRevision == b.Revision {
		return model.StatusError
	}
	return b.provisioning(1, b.Revision)
}

// initStatuses sets a part's statuses as they are when nothing below it is wrong, and reports
// whether it is in service.
func (p *BalancerPart) initStatuses(tx *Tx) (serving bool, err error) {
	b, err := LoadBalancers.Get(tx, p.BalancerID)
	if err != nil {
		return false, err
	}
	p.ProvisioningStatus, p.OperatingStatus = b.provisioning(p.AddedIn, p.ChangedIn), model.StatusOffline
	if serving = b.AdminStateUp && p.AdminStateUp && p.AddedIn <= b.DeployedRevision; serving {
		p.OperatingStatus = model.StatusOnline
	}
	return serving, nil
}

func expandMonitor(tx *Tx, m *HealthMonitor) error {
	m.Pools = idObjects(m.PoolID)
	_, err := m.initStatuses(tx)
	return err
}

// activeMonitor returns nil if the pool has no monitor, or a disabled one.
func activeMonitor(tx *Tx, poolID string) (*HealthMonitor, error) {
	monitor, err := HealthMonitors.First(tx, keyPool, poolID)
	if monitor == nil || !monitor.AdminStateUp {
		return nil, err
	}
	return monitor, nil
}

func expandMember(tx *Tx, m *Member) error {
	if serving, err := m.initStatuses(tx); !serving {
		return err
	}
	pool, poolErr := Pools.Get(tx, m.PoolID)
	astray, portErr := m.isAstray(tx)
	monitor, err := activeMonitor(tx, m.PoolID)
	switch err = errors.Join(poolErr, portErr, err); {
	case err != nil:
		return err
	case !pool.AdminStateUp || astray:
		m.OperatingStatus = model.StatusOffline
	case m.Health == model.StatusError:
		m.OperatingStatus = model.StatusError
	case m.Weight == 0:
		m.OperatingStatus = model.StatusDraining
	case monitor == nil:
		m.OperatingStatus = model.StatusNoMonitor
	case m.Health == "":
		m.OperatingStatus = model.StatusOffline // until its first health check
	}
	return nil
}

func (p *Pool) setStatuses(tx *Tx) error {
	if serving, err := p.initStatuses(tx); !serving {
		return err
	}
	anyFailing, err := anyMemberIn(tx, enabledMembers(p.ID, true))
	if !anyFailing {
		return err
	}
	anyServing, err := anyMemberIn(tx, enabledMembers(p.ID, false))
	if p.OperatingStatus = model.StatusError; anyServing {
		p.OperatingStatus = model.StatusDegraded
	}
	return err
}

func expandPool(tx *Tx, p *Pool) error {
	members, membersErr := Members.FindIDs(tx, keyPool, p.ID)
	listeners, listenersErr := p.listenerIDs(tx)
	monitor, err := HealthMonitors.First(tx, keyPool, p.ID)
	if monitor != nil {
		p.MonitorID = monitor.ID
	}
	p.Members, p.Listeners, p.LoadBalancers = idObjects(members...), idObjects(listeners...), idObjects(p.BalancerID)
	err = errors.Join(membersErr, listenersErr, err, p.setStatuses(tx))
	if len(members)+len(listeners) == 0 {
		p.OperatingStatus = model.StatusOffline
	}
	return err
}

func expandListener(tx *Tx, l *Listener) error {
	l.LoadBalancers, l.L7Policies = idObjects(l.BalancerID), idObjects(l.PolicyIDs...)
	if serving, err := l.initStatuses(tx); !serving || l.ConnectionLimit <= 0 {
		return err
	}
	counted, err := sumStatistics(tx, keyListener, l.ID)
	if counted.ActiveConnections >= uint64(l.ConnectionLimit) {
		l.OperatingStatus = model.StatusDegraded
	}
	return err
}

func expandBalancer(tx *Tx, b *LoadBalancer) error {
	listeners, listenersErr := Listeners.Find(tx, keyBalancer, b.ID)
	pools, err := Pools.Find(tx, keyBalancer, b.ID)
	if err := errors.Join(listenersErr, err); err != nil {
		return err
	}
	b.Listeners, b.Pools = nil, nil
	seen := map[model.Status]bool{}
	for _, listener := range listeners {
		if err := expandListener(tx, listener); err != nil {
			return err
		}
		b.Listeners, seen[listener.OperatingStatus] = append(b.Listeners, Object{"id": listener.ID}), true
	}
	for _, pool := range pools {
		if err := pool.setStatuses(tx); err != nil {
			return err
		}
		b.Pools, seen[pool.OperatingStatus] = append(b.Pools, Object{"id": pool.ID}), true
	}
	switch b.ProvisioningStatus = b.ownProvisioning(); {
	case !b.AdminStateUp || b.DeployedRevision == 0:
		b.OperatingStatus = model.StatusOffline
	case seen[model.StatusError]:
		b.OperatingStatus = model.StatusError
	case seen[model.StatusDegraded]:
		b.OperatingStatus = model.StatusDegraded
	default:
		b.OperatingStatus = model.StatusOnline
	}
	return nil
}
