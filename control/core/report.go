package core

import (
	"cmp"
	"fmt"
	"slices"

	"neutrino/control/model"
	"neutrino/control/rpc"
	"neutrino/control/store"
)

// A report acts only on what is bound or scheduled to the host that sends it. The rest
// is skipped without an error, since the host may not have heard yet that it has moved.
// One that changes nothing writes nothing.

func checkStatus(status model.Status, allowed ...model.Status) error {
	if !slices.Contains(allowed, status) {
		return fmt.Errorf("the status %.40q is not one of %s", status, allowed)
	}
	return nil
}

// eachPortOn visits those of the ports that are bound to a host, or unbound if it is "".
func eachPortOn(tx *Tx, host string, ids []string, visit func(*Port) error) error {
	ports, err := Ports.GetMany(tx, sortedSet(ids))
	for _, port := range ports {
		if err == nil && port.Host == host && port.IsDevice() {
			err = visit(port)
		}
	}
	return err
}

func setPortStatus(tx *Tx, port *Port, status model.Status) error {
	if status == model.StatusActive && !port.AdminStateUp {
		status = model.StatusDown
	}
	if port.Status == status {
		return nil
	}
	port.Status = status
	return Ports.SaveStatus(tx, port)
}

// BindDevices gives a host those of the ports that no host has.
func BindDevices(tx *Tx, host string, request rpc.IDs) error {
	return eachPortOn(tx, "", request.IDs, func(port *Port) error {
		if port.IsService() {
			return nil
		}
		port.Host, port.BoundImplicitly = host, true
		return Ports.Save(tx, port)
	})
}

// DevicesUp makes a host's ports ACTIVE.
func DevicesUp(tx *Tx, host string, request rpc.IDs) error {
	return eachPortOn(tx, host, request.IDs, func(port *Port) error { return setPortStatus(tx, port, model.StatusActive) })
}

// DevicesDown makes a host's ports DOWN or ERROR, and frees those that it has unplugged.
func DevicesDown(tx *Tx, host string, request rpc.DevicesDown) error {
	status := model.StatusDown
	if request.Failed {
		status = model.StatusError
	}
	if !request.Unplugged {
		return eachPortOn(tx, host, request.IDs, func(port *Port) error { return setPortStatus(tx, port, status) })
	}
	ports, err := Ports.GetMany(tx, sortedSet(request.IDs))
	for _, port := range ports {
		if err == nil {
			err = unplugDevice(tx, host, port, status)
		}
	}
	return err
}

// UpdateFloatingIPStatuses accepts a report from the port's host. A gateway host speaks for the floating IPs
// that have no such host, and confirms that it announces those that are translated.
func UpdateFloatingIPStatuses(tx *Tx, host string, report rpc.FloatingIPStatuses) error {
	port, portErr := Ports.Maybe(tx, report.PortID)
	router, err := Routers.Maybe(tx, report.RouterID)
	if port == nil && report.PortID != "" || router == nil {
		return cmp.Or(portErr, err)
	}
	key, portHost := store.By(keyForwardedBy, router.ID), ""
	if port != nil {
		key, portHost = store.By("port_id", port.ID), port.Host
	}
	gateway := slices.Contains(router.GatewayHosts, host) && report.PortHost == portHost
	return FloatingIPs.Each(tx, key.Name, key.Value, func(f *FloatingIP) (err error) {
		status, reported := report.Statuses[f.ID]
		confirms := f.Translated && status == model.StatusActive
		if !reported || f.RouterID != router.ID || host != portHost && (!gateway || portHost != "" && !confirms) {
			return nil
		}
		if err := checkStatus(status, model.StatusActive, model.StatusDown, model.StatusError); err != nil {
			return err
		}
		waits := status == model.StatusActive && f.Status != status && slices.Contains(report.AnnouncedElsewhere, f.ID)
		if waits {
			if waits, err = gatewaysReport(tx, router); waits {
				status = model.StatusDown
			}
		}
		if f.Status == status && f.Translated == waits || err != nil {
			return err
		}
		f.Status, f.Translated = status, waits
		return FloatingIPs.SaveStatus(tx, f)
	})
}

// gatewaysReport is false while one of the router's hosts would never say that it announces a floating IP.
func gatewaysReport(tx *Tx, router *Router) (bool, error) {
	for _, host := range router.GatewayHosts {
		if agent, err := agentOn(tx, host, model.AgentL3); agent == nil || !slices.Contains(agent.Features, model.FeatureAnnouncing) {
			return false, err
		}
	}
	return true, nil
}

// UpdateRouterStatus accepts a report from any of the router's gateway hosts.
func UpdateRouterStatus(tx *Tx, host string, report rpc.RouterStatus) error {
	router, err := Routers.Maybe(tx, report.RouterID)
	if router == nil || !slices.Contains(router.GatewayHosts, host) {
		return err
	}
	status := model.StatusActive
	if report.Failed {
		status = model.StatusError
	}
	if router.Status != status {
		router.Status = status
		if err := Routers.SaveStatus(tx, router); err != nil {
			return err
		}
	}
	ports, err := RouterPorts(tx, router.ID)
	for _, port := range ports {
		if err == nil {
			err = takeRouterPortReport(tx, port, report)
		}
	}
	return err
}

func takeRouterPortReport(tx *Tx, port *Port, report rpc.RouterStatus) error {
	if status, reported := report.Ports[port.ID]; reported {
		if err := checkStatus(status, model.StatusActive, model.StatusDown, model.StatusError); err != nil {
			return err
		}
		if err := setPortStatus(tx, port, status); err != nil {
			return err
		}
	}
	group, err := firewallGroupOn(tx, port.ID)
	if group == nil {
		return err
	}
	if inForce := report.Firewalls[group.ID] == group.Revision; (inForce || report.Failed) && group.isNews(report.RouterID, report.Failed) {
		return ReportFirewall(tx, report.RouterID, group.ID, group.Revision, report.Failed)
	}
	return nil
}

// balancerOn returns nil unless the load balancer exists and is scheduled to the host.
func balancerOn(tx *Tx, host, id string) (*LoadBalancer, error) {
	b, err := LoadBalancers.Maybe(tx, id)
	if b == nil || !slices.Contains(b.Hosts, host) {
		return nil, err
	}
	return b, nil
}

// BalancerDeployed makes ACTIVE all that has not changed since a revision. It casts
// only after a failure: otherwise every change would be fetched twice.
func BalancerDeployed(tx *Tx, host string, report rpc.Deployed) error {
	b, err := balancerOn(tx, host, report.LoadBalancerID)
	if b == nil || report.Revision > b.Revision || report.Revision < b.DeployedRevision {
		return err
	}
	if b.FailedRevision != 0 && b.FailedRevision <= report.Revision {
		b.FailedRevision = 0
		logObject(tx, rpc.UpdateVIP, b.ID)
	} else if report.Revision == b.DeployedRevision {
		return nil
	}
	b.DeployedRevision = report.Revision
	if err := LoadBalancers.SaveStatus(tx, b); err != nil {
		return err
	}
	port, err := Ports.Get(tx, b.VIPPortID)
	if err != nil {
		return err
	} else if !b.AdminStateUp {
		return setPortStatus(tx, port, model.StatusDown)
	}
	return setPortStatus(tx, port, model.StatusActive)
}

// UpdateBalancerStatuses takes failures to deploy, and members' health.
func UpdateBalancerStatuses(tx *Tx, host string, updates []rpc.StatusUpdate) (err error) {
	for _, update := range updates {
		switch update.ObjectType {
		case rpc.ObjectVIP:
			err = balancerFailed(tx, host, update)
		case rpc.ObjectMember:
			err = setMemberHealth(tx, host, update)
		default:
			err = fmt.Errorf("the object type %.40q is neither %s nor %s", update.ObjectType, rpc.ObjectVIP, rpc.ObjectMember)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func balancerFailed(tx *Tx, host string, update rpc.StatusUpdate) error {
	if err := checkStatus(update.Status, model.StatusError); err != nil {
		return err
	}
	b, err := balancerOn(tx, host, update.ObjectID)
	if b == nil || b.FailedRevision == b.Revision {
		return err
	}
	b.FailedRevision = b.Revision
	logObject(tx, rpc.UpdateVIP, b.ID)
	return LoadBalancers.SaveStatus(tx, b)
}

func setMemberHealth(tx *Tx, host string, update rpc.StatusUpdate) error {
	if err := checkStatus(update.Status, model.StatusOnline, model.StatusError); err != nil {
		return err
	}
	member, err := Members.Maybe(tx, update.ObjectID)
	if member == nil || member.Health == update.Status || !member.AdminStateUp {
		return err
	}
	b, balancerErr := balancerOn(tx, host, member.BalancerID)
	monitor, err := activeMonitor(tx, member.PoolID)
	if b == nil || monitor == nil {
		return cmp.Or(balancerErr, err)
	}
	member.Health = update.Status
	return Members.SaveStatus(tx, member)
}
