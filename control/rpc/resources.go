package rpc

import (
	"context"
	"reflect"
	"slices"

	"neutrino/control/model"
)

// Kind is a type of object, as messages and metrics name it.
type Kind string

// Ref names one object.
type Ref struct {
	Kind Kind   `json:"kind"`
	ID   string `json:"id"`
}

// The kinds of Resources. A host's id is its name.
const (
	KindHost     Kind = "host"
	KindNetwork  Kind = "network"
	KindPort     Kind = "port"
	KindGroup    Kind = "security group"
	KindRouter   Kind = "router"
	KindBalancer Kind = "load balancer"

	KindAddressGroup Kind = "address group"
	KindQoSPolicy    Kind = "QoS policy"
)

// Lists of ports that an object can need. The id is the network's or the group's.
const (
	KindNetworkPorts Kind = "ports of network"
	KindGroupMembers Kind = "ports in security group"
)

// Need says that a host must also hold these objects. An empty id is skipped.
type Need func(kind Kind, ids ...string)

// withProject is the version in which an object names its project. A 1.0 object has none.
var withProject = []model.Version{{Name: "1.1"}}

// withRoutedNetworks is the version in which a host can route a physical network. A 1.0 host bridges them all.
var withRoutedNetworks = []model.Version{{Name: "1.1"}}

// withAddressGroups is withProject for security groups. A 1.0 host takes a stateless group for a stateful
// one, which adds only the replies to what its rules allow. Refusing it would stop that host for every project.
var withAddressGroups = []model.Version{{Name: "1.1", Down: dropAddressGroupRules}}

// dropAddressGroupRules removes the rules that a 1.0 host would take to allow every address.
func dropAddressGroupRules(group model.Object) error {
	if rules, ok := group["rules"].([]any); ok {
		group["rules"] = slices.DeleteFunc(rules, func(entry any) bool {
			rule, _ := entry.(model.Object)
			return rule["remote_address_group_id"] != nil
		})
	}
	return nil
}

// Resources declares each kind of object that agents fetch. The fetcher, the replica, the
// snapshot and the negotiation of versions all work from this list.
var Resources = []*Resource{
	// Every host holds them all, and fetches them together.
	declare(Resource{Kind: KindHost, Plural: "hosts", LaterVersions: withRoutedNetworks, Casts: []Cast{TunnelUpdate, DVRMACAddressUpdate}},
		Call[IDs, []model.Host]{}, nil),
	// Only the ports that are bound to a host need anything there.
	declare(Resource{Kind: KindPort, Plural: "ports", LaterVersions: withProject, Casts: []Cast{PortUpdate, SecurityGroupMemberUpdated}},
		GetDevicesDetailsList, func(port *model.Port, need Need) {
			need(KindNetwork, port.NetworkID)
			need(KindGroup, port.SecurityGroupIDs...)
			need(KindQoSPolicy, port.QoSPolicyID)
			for _, floating := range port.FloatingIPs {
				need(KindQoSPolicy, floating.QoSPolicyID)
			}
			if port.DeviceOwner == model.OwnerProxy {
				need(KindBalancer, port.DeviceID)
			}
		}),
	declare(Resource{
		Kind: KindRouter, Plural: "routers", LaterVersions: withProject, Scheduled: &GetRouterIDs,
		Casts: []Cast{RoutersUpdated, RouterDeleted, RouterAddedToAgent, RouterRemovedFromAgent},
	}, SyncRouters, func(router *model.Router, need Need) {
		for _, port := range router.Interfaces {
			need(KindNetwork, port.NetworkID)
		}
		if router.Gateway != nil {
			need(KindNetwork, router.Gateway.NetworkID)
			need(KindQoSPolicy, router.Gateway.QoSPolicyID)
		}
		for _, forwarded := range router.ForwardedIPs {
			need(KindQoSPolicy, forwarded.QoSPolicyID)
		}
	}),
	declare(Resource{
		Kind: KindBalancer, Plural: "load_balancers", LaterVersions: withProject, Scheduled: &GetReadyDevices,
		Casts: []Cast{
			CreateVIP, UpdateVIP, DeleteVIP, CreatePool, UpdatePool, DeletePool, CreateMember, UpdateMember, DeleteMember,
			CreatePoolHealthMonitor, UpdatePoolHealthMonitor, DeletePoolHealthMonitor,
		},
	}, GetLogicalDevice, func(balancer *model.LoadBalancer, need Need) {
		need(KindNetwork, balancer.VIPNetworkID)
		need(KindGroup, balancer.SecurityGroupIDs...)
		for _, pool := range balancer.Pools {
			for _, member := range pool.Members {
				need(KindNetwork, member.NetworkID)
			}
		}
	}),
	declare(Resource{Kind: KindNetwork, Plural: "networks", LaterVersions: withProject, Casts: []Cast{NetworkUpdate, NetworkDelete}},
		GetNetworksDetailsList, func(network *model.Network, need Need) {
			need(KindNetworkPorts, network.ID)
			need(KindRouter, network.RouterIDs...)
			need(KindBalancer, network.LoadBalancerIDs...)
			need(KindQoSPolicy, network.QoSPolicyID)
		}),
	declare(Resource{Kind: KindGroup, Plural: "security_groups", LaterVersions: withAddressGroups, Casts: []Cast{SecurityGroupRuleUpdated}},
		SecurityGroupRulesForDevices, func(group *model.SecurityGroup, need Need) {
			for _, rule := range group.Rules {
				need(KindGroupMembers, rule.RemoteGroupID)
				need(KindAddressGroup, rule.RemoteAddressGroupID)
			}
		}),
	declare(Resource{Kind: KindAddressGroup, Plural: "address_groups", Casts: []Cast{AddressGroupUpdated}}, GetAddressGroups, nil),
	declare(Resource{Kind: KindQoSPolicy, Plural: "qos_policies", Casts: []Cast{QoSPolicyUpdated}}, GetQoSPolicies, nil),
}

// Resource is one kind of object that agents fetch.
type Resource struct {
	Kind Kind
	// Plural is its key in snapshots.
	Plural string
	// Casts are those whose id names an object of this kind that has changed.
	Casts []Cast
	// Scheduled, if set, lists the objects that a host must hold whether or not anything there needs them.
	Scheduled *Call[None, []string]
	// LaterVersions follow 1.0, oldest first. The Go type is the last.
	LaterVersions []model.Version

	// The rest is set by declare. An object is a pointer to a Type.
	Type reflect.Type
	// Fetch returns, by id, those of the objects that exist.
	Fetch func(ctx context.Context, caller Caller, ids []string) (map[string]any, error)
	Needs func(object any, need Need)
}

// resourceNames has the name under which each type's versions are negotiated.
var resourceNames = map[reflect.Type]string{}

// declare completes a resource whose type has a field ID. needs is nil if it refers to nothing.
func declare[T any](resource Resource, fetch Call[IDs, []T], needs func(*T, Need)) *Resource {
	resource.Type = reflect.TypeFor[T]()
	resourceNames[resource.Type] = resource.Type.Name()
	ownCatalog[resource.Type.Name()] = append(model.History{{Name: "1.0"}}, resource.LaterVersions...)
	resource.Fetch = func(ctx context.Context, caller Caller, ids []string) (map[string]any, error) {
		objects, err := fetch.Do(ctx, caller, IDs{ids})
		byID := make(map[string]any, len(objects))
		for _, object := range objects {
			byID[reflect.ValueOf(&object).Elem().FieldByName("ID").String()] = &object
		}
		return byID, err
	}
	resource.Needs = func(object any, need Need) {
		if needs != nil {
			needs(object.(*T), need)
		}
	}
	return &resource
}
