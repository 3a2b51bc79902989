package core

import (
	"errors"
	"slices"

	"neutrino/control/engine"
	"neutrino/control/model"
	"neutrino/control/store"
)

// QoSAttachment is the policy of a network, a port, a floating IP or a router's gateway.
type QoSAttachment struct {
	QoSPolicyID string `json:"qos_policy_id,omitempty" api:"create,update,null"`
	// QoSImposed means that an admin chose the policy, so that only an admin may clear or replace it.
	QoSImposed bool `json:"qos_imposed,omitempty" api:"hidden"`
}

const keyImposedQoS = "imposed_qos_policy_id"

func (a QoSAttachment) qosKeys() []store.Key {
	if a.QoSImposed {
		return []store.Key{store.By(keyQoSPolicy, a.QoSPolicyID), store.By(keyImposedQoS, a.QoSPolicyID)}
	}
	return []store.Key{store.By(keyQoSPolicy, a.QoSPolicyID)}
}

// settleQoS checks the policy that a request has named. An admin who names the present one imposes it.
func (a *QoSAttachment) settleQoS(tx *Tx, old QoSAttachment, given Input) error {
	switch {
	case !given.Has(keyQoSPolicy) || a.QoSPolicyID == old.QoSPolicyID && !tx.Caller.IsAdmin():
		*a = old
		return nil
	case old.QoSImposed && !tx.Caller.IsAdmin():
		return engine.Forbidden("An admin has set QoS policy %s here: only an admin may clear or replace it.", old.QoSPolicyID)
	case a.QoSPolicyID == "":
		a.QoSImposed = false
		return nil
	}
	a.QoSImposed = tx.Caller.IsAdmin()
	_, err := QoSPolicies.Lookup(tx, a.QoSPolicyID)
	return err
}

// settleNewNetworkQoS gives a network that names no policy its project's default.
func settleNewNetworkQoS(tx *Tx, n *Network, given Input) error {
	policy, err := defaultQoSPolicy(tx, n.ProjectID)
	if err != nil {
		return err
	}
	var initial QoSAttachment
	if policy != nil {
		initial = QoSAttachment{policy.ID, policy.ByAdmin}
	}
	if n.QoSPolicyID == "" {
		given = nil
	}
	return n.settleQoS(tx, initial, given)
}

// settleGatewayQoS keeps an imposed policy while a member has cleared the gateway, for the next one.
func settleGatewayQoS(tx *Tx, r *Router, given Input) error {
	old := r.GatewayQoS
	if r.GatewayPortID == "" {
		if r.Gateway != nil && r.Gateway.QoSPolicyID != "" {
			return engine.BadRequest("Invalid input for external_gateway_info. Reason: a qos_policy_id needs a network_id.")
		} else if !old.QoSImposed || tx.Caller.IsAdmin() {
			r.GatewayQoS = QoSAttachment{}
		}
		return nil
	}
	info, _ := given["external_gateway_info"].(map[string]any)
	r.GatewayQoS.QoSPolicyID = r.Gateway.QoSPolicyID
	return r.GatewayQoS.settleQoS(tx, old, info)
}

// refuseIdleQoS is a hook, and so also sees a port that is given to a router or a load balancer.
func refuseIdleQoS(_ *Tx, _, p *Port) error {
	if p.QoSPolicyID == "" || !p.IsService() {
		return nil
	}
	return engine.BadRequest("Port %s cannot have both QoS policy %s and device owner %s, since only a workload's port enforces one: "+
		"put the policy on the workloads, the floating IP or the router's gateway.", p.ID, p.QoSPolicyID, p.DeviceOwner)
}

// networkQoSPolicyID returns the policy of the port's network, if that covers the port.
func (p *Port) networkQoSPolicyID(tx *Tx) (string, error) {
	if p.DeviceOwner == model.OwnerRouterInterface || p.DeviceOwner == model.OwnerProbe {
		return "", nil
	}
	network, err := Networks.Peek(tx, p.NetworkID)
	if err != nil || p.DeviceOwner == model.OwnerVIP && !network.isExternal() {
		return "", err
	}
	return network.QoSPolicyID, nil
}

// qosUse is an object that has a policy.
type qosUse struct {
	kind string
	*engine.Meta
	// kept means a router without a gateway, on which no attribute shows the policy.
	kept bool
}

// explain tells what has the policy, as far as the caller may know, and how to end that.
func (u qosUse) explain(tx *Tx) string {
	own, name := tx.Caller.Owns(u.ProjectID), "another project's "+u.kind
	if own {
		name = u.kind + " " + u.ID
	}
	switch {
	case u.kept && tx.Caller.IsAdmin():
		return "is kept by " + name + " for its next gateway: clear that router's external_gateway_info again, as an admin"
	case u.kept:
		return "is kept by " + name + " for its next gateway: have an admin clear that router's external_gateway_info again"
	case own:
		return "is used by " + name + ": detach it first"
	}
	return "is used by " + name + ": have that project or an admin detach it first"
}

// usesOfQoSPolicy takes one of qosKeys' names.
func usesOfQoSPolicy(tx *Tx, key, policyID string) ([]qosUse, error) {
	networks, networksErr := qosUsesAmong(tx, Networks, "network", key, policyID)
	ports, portsErr := qosUsesAmong(tx, Ports, "port", key, policyID)
	floatingIPs, floatingErr := qosUsesAmong(tx, FloatingIPs, "floating IP", key, policyID)
	routers, err := qosUsesAmong(tx, Routers, "router", key, policyID)
	return slices.Concat(networks, ports, floatingIPs, routers), errors.Join(networksErr, portsErr, floatingErr, err)
}

func qosUsesAmong[T any](tx *Tx, r *engine.Resource[T], kind, key, policyID string) (uses []qosUse, err error) {
	objects, err := findCurrent(tx, r, store.By(key, policyID))
	for _, object := range objects {
		router, isRouter := any(object).(*Router)
		uses = append(uses, qosUse{kind, engine.MetaOf(object), isRouter && router.GatewayPortID == ""})
	}
	return uses, err
}
