package inspect

import (
	"neutrino/agent/qos"
	"neutrino/control/model"
)

// PoliciesOf returns the QoS policies of a port, a floating IP, a router's gateway or a load balancer's VIP.
func (d *Directory) PoliciesOf(object Object) (policies []Object) {
	own, networkID := d.ownPolicy(object)
	network := d.Networks.Get(nil, networkID)
	if network == nil {
		return nil
	}
	for _, id := range qos.PolicyIDs(own, network) {
		policy := Object{Kind: KindQoSPolicy, ID: id}
		if held := d.QoSPolicies.Get(nil, id); held != nil {
			policy.Name = held.Name
		}
		policies = append(policies, policy)
	}
	return policies
}

func (d *Directory) ownPolicy(object Object) (policyID, networkID string) {
	if port := d.Ports.Get(nil, object.ID); port != nil {
		return port.QoSPolicyID, port.NetworkID
	}
	if balancer := d.Balancers.Get(nil, object.ID); balancer != nil {
		return "", balancer.VIPNetworkID
	}
	for _, router := range d.objects.Routers {
		if router.Gateway == nil {
			continue
		} else if router.ID == object.ID {
			return router.Gateway.QoSPolicyID, router.Gateway.NetworkID
		} else if forwarded := router.ForwardedIP(object.ID); forwarded != nil {
			return forwarded.QoSPolicyID, router.Gateway.NetworkID
		}
	}
	floating := d.floatingIP(object.ID)
	return floating.QoSPolicyID, floating.NetworkID
}

func (d *Directory) floatingIP(id string) model.FloatingIP {
	for _, port := range d.objects.Ports {
		for _, floating := range port.FloatingIPs {
			if floating.ID == id {
				return floating
			}
		}
	}
	return model.FloatingIP{}
}
