package core

import (
	"cmp"
	"errors"
	"net/netip"
	"slices"

	"neutrino/control/engine"
	"neutrino/control/model"
	"neutrino/control/rpc"
)

// LoadBalancer is a VIP. Its revision rises with every change to it or to any of its
// parts, and all their provisioning statuses follow from the last one that a host deployed.
type LoadBalancer struct {
	engine.Meta
	AdminStateUp bool       `json:"admin_state_up" api:"create,update,default=true"`
	Provider     string     `json:"provider" api:"create"`
	VIP          netip.Addr `json:"vip_address" api:"create,null"`
	VIPSubnetID  string     `json:"vip_subnet_id" api:"create,key"`
	VIPNetworkID string     `json:"vip_network_id" api:"create"`
	VIPPortID    string     `json:"vip_port_id" api:"create,key"`
	Zone         string     `json:"availability_zone" api:"create,null"`

	// These are Octavia's, and must be left empty.
	FlavorID       string   `json:"flavor_id,omitempty" api:"create,null"`
	QoSPolicyID    string   `json:"vip_qos_policy_id,omitempty" api:"create,update,null"`
	AdditionalVIPs []Object `json:"additional_vips,omitempty" api:"create"`

	ProvisioningStatus model.Status `json:"provisioning_status,omitempty" api:"derived"`
	OperatingStatus    model.Status `json:"operating_status,omitempty" api:"derived"`
	// A create may give whole listeners and pools. Only their ids are shown.
	Listeners []Object `json:"listeners,omitempty" api:"create,derived"`
	Pools     []Object `json:"pools,omitempty" api:"create,derived"`

	// BorrowedPort means that the client made the VIP's port, and gets it back.
	BorrowedPort bool `json:"borrowed_port,omitempty" api:"hidden"`
	// NetworkIDs are those of its members, and that of its VIP unless it is external.
	NetworkIDs []string `json:"network_ids,omitempty" api:"hidden,key"`
	// ProxySubnets are those that its proxies need a port on, each with its network.
	ProxySubnets     map[string]string `json:"proxy_subnets,omitempty" api:"hidden"`
	Hosts            []string          `json:"hosts,omitempty" api:"hidden"`
	FormerHosts      []string          `json:"former_hosts,omitempty" api:"hidden"`
	DeployedRevision int64             `json:"deployed_revision" api:"hidden"`
	FailedRevision   int64             `json:"failed_revision" api:"hidden"`
}

// LoadBalancers are visible only to their project.
var LoadBalancers = engine.Declare[LoadBalancer](engine.Spec{
	Dialect: engine.Octavia, Singular: "loadbalancer", Path: "lbaas/loadbalancers", Title: "LoadBalancer", Quota: true, QuotaAlias: "load_balancer",
})

var balancerRules = engine.Rules[LoadBalancer]{
	Create:  createBalancer,
	Created: populateBalancer,
	Update: func(tx *Tx, _, next *LoadBalancer, _ Input) error {
		logObject(tx, rpc.UpdateVIP, next.ID)
		return next.refuseUnsupported()
	},
	Delete: refuseBalancerInUse,
	Expand: expandBalancer,
}

func (b *LoadBalancer) refuseUnsupported() error {
	switch {
	case b.FlavorID != "" || b.QoSPolicyID != "":
		return engine.BadRequest("Load balancers have neither flavors nor QoS policies: leave out flavor_id and vip_qos_policy_id.")
	case len(b.AdditionalVIPs) > 0:
		return b.notImplemented("no provider takes additional_vips. Create a load balancer for each address.")
	}
	return nil
}

func createBalancer(tx *Tx, b *LoadBalancer, _ Input) error {
	if err := cmp.Or(b.chooseProvider(tx), b.refuseUnsupported()); err != nil {
		return err
	}
	if b.Zone != "" {
		if zones, err := zonesOf(tx, model.AgentLB); err != nil {
			return err
		} else if _, known := zones[b.Zone]; !known {
			return engine.BadRequest("No load balancer agent is in the availability zone %s.", engine.Quote(b.Zone))
		}
	}
	return attachVIP(tx, b)
}

func refuseBalancerInUse(tx *Tx, b *LoadBalancer) error {
	cascade, err := tx.Flag("cascade")
	if err != nil {
		return err
	}
	if err := expandBalancer(tx, b); err != nil || cascade || len(b.Listeners)+len(b.Pools) == 0 {
		return err
	}
	return engine.BadRequest("Cannot delete Load Balancer %s with children: delete its listeners and pools, or use cascade.", b.ID)
}

func scheduleBalancer(tx *Tx, before, after *LoadBalancer) error {
	if before != nil && slices.Equal(before.NetworkIDs, after.NetworkIDs) {
		return nil
	}
	physical, err := physicalNetworksOf(tx, append([]string{after.VIPNetworkID}, after.NetworkIDs...))
	if err != nil {
		return err
	}
	needs := demand{PhysicalNetworks: physical, Driver: after.driver()}
	if after.Zone != "" {
		needs.ZoneHints = []string{after.Zone}
	}
	hosts := after.Hosts
	if err := place(tx, model.AgentLB, after.ID, needs, func(planned, _ []string) { hosts = planned }); err != nil {
		return err
	}
	return after.moveTo(tx, hosts)
}

func balancerChanged(tx *Tx, before, after *LoadBalancer) error {
	id, verb := cmp.Or(before, after).ID, verbFor(before, after, rpc.CreateVIP, rpc.UpdateVIP, rpc.DeleteVIP)
	old, next := cmp.Or(before, &LoadBalancer{}), cmp.Or(after, &LoadBalancer{})
	if verb != rpc.UpdateVIP || !slices.Equal(old.Hosts, next.Hosts) {
		logObject(tx, verb, id)
	}
	for _, host := range eitherNotBoth(old.Hosts, next.Hosts) {
		tx.Log(rpc.HostScope(host), verb, id)
	}
	for _, networkID := range eitherNotBoth(old.NetworkIDs, next.NetworkIDs) {
		logObject(tx, rpc.NetworkUpdate, networkID)
	}
	if after != nil {
		return nil
	}
	return errors.Join(
		Listeners.RemoveAll(tx, keyBalancer, id),
		Pools.RemoveAll(tx, keyBalancer, id),
		placementsOf(model.AgentLB).Delete(tx, id),
		listenerCounters.Delete(tx, id), // what the listeners had counted, now that they are gone
		detachVIP(tx, before))
}

// failOver makes the next live host the active one, and has it deploy again.
func failOver(tx *Tx, b *LoadBalancer) (any, error) {
	s, p, err := schedulerFor(tx, model.AgentLB, b.ID)
	if err != nil {
		return nil, err
	}
	for i := 1; i < len(p.Hosts); i++ {
		if s.fleet[p.Hosts[i]].fitness == usable {
			b.Hosts = slices.Concat(p.Hosts[i:], p.Hosts[:i])
			break
		}
	}
	logObject(tx, rpc.UpdateVIP, b.ID)
	return nil, errors.Join(s.move(p, b.Hosts), LoadBalancers.Save(tx, b))
}

// BalancerPart is what listeners, pools and all that is below them have in common.
type BalancerPart struct {
	BalancerID         string       `json:"loadbalancer_id" api:"create,hidden,filter,key,alias=load_balancer_id"`
	AdminStateUp       bool         `json:"admin_state_up" api:"create,update,default=true"`
	ProvisioningStatus model.Status `json:"provisioning_status,omitempty" api:"derived"`
	OperatingStatus    model.Status `json:"operating_status,omitempty" api:"derived"`
	// The load balancer's revisions that added the part, and that last changed it.
	AddedIn   int64 `json:"added_in" api:"hidden"`
	ChangedIn int64 `json:"changed_in" api:"hidden"`
}

const keyBalancer = "loadbalancer_id"

func (p *BalancerPart) part() *BalancerPart { return p }

func partOf[T any](object *T) *BalancerPart {
	return any(object).(interface{ part() *BalancerPart }).part()
}

// onlyStatus reports whether a change came from SaveStatus.
func onlyStatus[T any](before, after *T) bool {
	return before != nil && after != nil && engine.MetaOf(before).Revision == engine.MetaOf(after).Revision
}

// stampPart notes in a part which revision of its load balancer the change will be.
func stampPart[T any](tx *Tx, before, after *T) error {
	if onlyStatus(before, after) {
		return nil
	}
	part := partOf(after)
	b, err := LoadBalancers.Get(tx, part.BalancerID)
	if err == nil {
		part.AddedIn, part.ChangedIn = cmp.Or(part.AddedIn, b.Revision+1), b.Revision+1
	}
	return err
}

// partChanged makes the hook that logs a part's change. Any but one of status is a new revision of the load balancer.
func partChanged[T any](created, updated, deleted rpc.Cast) engine.Hook[T] {
	return func(tx *Tx, before, after *T) error {
		id := partOf(cmp.Or(before, after)).BalancerID
		change := rpc.Change{Scope: rpc.ObjectScope(id), Verb: verbFor(before, after, created, updated, deleted), ID: id}
		// A member's only status is its health.
		if member, isMember := any(after).(*Member); isMember && onlyStatus(before, after) && member.Health != "" {
			change.Verdict = rpc.Verdict{MemberID: member.ID, Health: member.Health}
		}
		if tx.LogChange(change); onlyStatus(before, after) {
			return nil
		}
		return LoadBalancers.Touch(tx, id)
	}
}

// adopt puts a new part in the load balancer and project of its parent.
func adopt[Child, Parent any](child *Child, parent *Parent, balancerID string) error {
	part := partOf(child)
	if part.BalancerID != "" && part.BalancerID != balancerID {
		return engine.BadRequest("%s belongs to another load balancer than %s.", engine.MetaOf(parent).ID, engine.Quote(part.BalancerID))
	}
	part.BalancerID, engine.MetaOf(child).ProjectID = balancerID, engine.MetaOf(parent).ProjectID
	return nil
}

// idObjects writes ids as Octavia does.
func idObjects(ids ...string) (objects []Object) {
	for _, id := range ids {
		objects = append(objects, Object{"id": id})
	}
	return objects
}
