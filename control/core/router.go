package core

import (
	"cmp"
	"net/netip"
	"slices"

	"neutrino/control/engine"
	"neutrino/control/model"
	"neutrino/control/rpc"
	"neutrino/control/store"
)

// Router joins subnets. Its interfaces and gateway are the ports whose device_id is its id.
type Router struct {
	engine.Meta
	AdminStateUp bool          `json:"admin_state_up" api:"create,update,default=true"`
	Status       model.Status  `json:"status" api:"default=ACTIVE"`
	Routes       []model.Route `json:"routes" api:"update,max=30"`
	Distributed  bool          `json:"distributed" api:"create,update,private,default=true"`
	HA           bool          `json:"ha" api:"create,update,private,default=true"`

	Gateway          *GatewayInfo  `json:"external_gateway_info,omitempty" api:"create,update,derived"`
	GatewayPortID    string        `json:"gw_port_id,omitempty" api:"hidden"`
	GatewayNetworkID string        `json:"gw_network_id,omitempty" api:"hidden,key"`
	EnableSNAT       bool          `json:"enable_snat,omitempty" api:"hidden"`
	GatewayQoS       QoSAttachment `json:"gw_qos,omitzero" api:"hidden"`
	// ScopedSubnets are stored so that a hook sees which have left.
	ScopedSubnets []scopedSubnet `json:"scoped_subnets,omitempty" api:"hidden"`

	ZoneHints []string `json:"availability_zone_hints" api:"create,max=16"`
	// The scheduler sets GatewayHosts, in order of preference, and their Zones.
	GatewayHosts []string `json:"gateway_hosts,omitempty" api:"hidden,key"`
	Zones        []string `json:"availability_zones"`
}

// GatewayInfo is a router's link to an external network.
type GatewayInfo struct {
	NetworkID   string    `json:"network_id"`
	EnableSNAT  *bool     `json:"enable_snat"`
	FixedIPs    []FixedIP `json:"external_fixed_ips" api:"max=8"`
	QoSPolicyID string    `json:"qos_policy_id" api:"null"`
}

// Routers are visible only to their project.
var Routers = engine.Declare[Router](engine.Spec{Singular: "router", Quota: true}).
	WithKeys(func(r *Router) []store.Key { return r.GatewayQoS.qosKeys() })

const maxRoutes = 30

var routerRules = engine.Rules[Router]{
	Create: func(_ *Tx, r *Router, _ Input) error { return r.checkKind() },
	Created: func(tx *Tx, r *Router, given Input) error {
		if r.Gateway == nil {
			return nil
		}
		if err := setGateway(tx, r, given); err != nil {
			return err
		}
		return Routers.SaveStatus(tx, r)
	},
	Update: updateRouter,
	Delete: deleteRouter,
	Expand: expandRouter,
}

func logRouter(tx *Tx, before, after *Router) error {
	logObject(tx, verbFor(before, after, rpc.RoutersUpdated, rpc.RoutersUpdated, rpc.RouterDeleted), cmp.Or(before, after).ID)
	return nil
}

func logRouterPort(tx *Tx, before, after *Port) error {
	comesOrGoes := before == nil || after == nil || before.DeviceOwner != after.DeviceOwner
	for _, port := range versions(before, after) {
		if port.IsRouters() {
			logObject(tx, rpc.RoutersUpdated, port.DeviceID)
		}
		if port.DeviceOwner == model.OwnerRouterInterface && comesOrGoes {
			logObject(tx, rpc.NetworkUpdate, port.NetworkID)
		}
	}
	return nil
}

// RouterPorts returns a router's interfaces and its gateway. Any client can write a
// router's id into a port's device_id, so use this and not that key alone.
func RouterPorts(tx *Tx, routerID string) ([]*Port, error) {
	device := store.By("device_id", routerID)
	interfaces, interfacesErr := Ports.FindBoth(tx, device, store.By("device_owner", model.OwnerRouterInterface))
	gateways, err := Ports.FindBoth(tx, device, store.By("device_owner", model.OwnerRouterGateway))
	ports := slices.Concat(interfaces, gateways)
	slices.SortFunc(ports, func(a, b *Port) int { return cmp.Compare(a.ID, b.ID) })
	return ports, cmp.Or(interfacesErr, err)
}

// attachment is one of a router's addresses.
type attachment struct {
	port    *Port
	subnet  *Subnet
	address netip.Addr
}

func attachmentsOf(tx *Tx, routerID string) (attachments []attachment, err error) {
	ports, err := RouterPorts(tx, routerID)
	for _, port := range ports {
		for _, ip := range port.FixedIPs {
			subnet, err := Subnets.Peek(tx, ip.SubnetID)
			if err != nil {
				return nil, err
			}
			attachments = append(attachments, attachment{port, subnet, ip.Address})
		}
	}
	return attachments, err
}

// checkAttachments refuses a router that is on one subnet twice, or on two that overlap.
func checkAttachments(tx *Tx, routerID string) error {
	attachments, err := attachmentsOf(tx, routerID)
	// In this order a prefix comes before those inside it, and no others overlap.
	slices.SortFunc(attachments, func(a, b attachment) int { return a.subnet.CIDR.Compare(b.subnet.CIDR) })
	var outer attachment
	for _, a := range attachments {
		if outer.subnet == nil || !outer.subnet.CIDR.Overlaps(a.subnet.CIDR) {
			outer = a
		} else if outer.port.ID != a.port.ID {
			return engine.BadRequest("Bad router request: Cidr %s of subnet %s overlaps with cidr %s of subnet %s on router %s.",
				a.subnet.CIDR, a.subnet.ID, outer.subnet.CIDR, outer.subnet.ID, routerID)
		}
	}
	return err
}

// unreachableRoute returns a route whose next hop is the router itself or on none of its subnets.
func unreachableRoute(tx *Tx, r *Router) (*model.Route, error) {
	attachments, err := attachmentsOf(tx, r.ID)
	if err != nil {
		return nil, err
	}
	for _, route := range r.Routes {
		onLink := slices.ContainsFunc(attachments, func(a attachment) bool { return a.subnet.CIDR.Contains(route.NextHop) })
		if !onLink || slices.ContainsFunc(attachments, func(a attachment) bool { return a.address == route.NextHop }) {
			return &route, nil
		}
	}
	return nil, nil
}

func checkRouterRoutes(tx *Tx, r *Router) error {
	if err := checkRoutes(r.Routes); err != nil {
		return err
	}
	if len(r.Routes) > maxRoutes {
		return engine.BadRequestAs("RoutesExhausted", "A router can have at most %d routes.", maxRoutes)
	}
	route, err := unreachableRoute(tx, r)
	if route != nil {
		return engine.BadRequestAs("InvalidRoutes",
			"The nexthop %s of the route to %s must be on one of the router's subnets, and not its own address.", route.NextHop, route.Destination)
	}
	return err
}

func (r *Router) checkKind() error {
	if !r.Distributed || !r.HA {
		return engine.BadRequest("Every router is distributed and highly available: leave out distributed and ha, or set them true.")
	}
	return nil
}

func updateRouter(tx *Tx, _, r *Router, given Input) error {
	if err := r.checkKind(); err != nil {
		return err
	}
	if given.Has("external_gateway_info") {
		if err := setGateway(tx, r, given); err != nil {
			return err
		}
	}
	return checkRouterRoutes(tx, r)
}

func editRoutes(add bool) func(*Tx, *Router) (any, error) {
	return func(tx *Tx, r *Router) (any, error) {
		var body struct {
			Router struct {
				Routes []model.Route `json:"routes"`
			} `json:"router" api:"required"`
		}
		if err := tx.Body.Decode(&body); err != nil {
			return nil, err
		}
		for _, route := range body.Router.Routes {
			r.Routes = slices.DeleteFunc(r.Routes, func(held model.Route) bool { return held == route })
			if add {
				r.Routes = append(r.Routes, route)
			}
		}
		if err := checkRouterRoutes(tx, r); err != nil {
			return nil, err
		}
		if err := Routers.Save(tx, r); err != nil {
			return nil, err
		}
		shown, err := Routers.Render(tx, r)
		return Object{"router": shown}, err
	}
}

func expandRouter(tx *Tx, r *Router) error {
	if r.Gateway = nil; r.GatewayPortID == "" {
		return nil
	}
	port, err := Ports.Get(tx, r.GatewayPortID)
	if err == nil {
		r.Gateway = &GatewayInfo{NetworkID: port.NetworkID, EnableSNAT: &r.EnableSNAT, FixedIPs: port.FixedIPs, QoSPolicyID: r.GatewayQoS.QoSPolicyID}
	}
	return err
}

func deleteRouter(tx *Tx, r *Router) error {
	ports, err := RouterPorts(tx, r.ID)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(ports, func(p *Port) bool { return p.ID != r.GatewayPortID }) {
		return engine.Conflict("RouterInUse", "Router %s still has ports: remove its interfaces first.", r.ID)
	}
	return Ports.Remove(tx, r.GatewayPortID)
}
