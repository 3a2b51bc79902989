package dhcp

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

	"github.com/mdlayher/ndp"

	"neutrino/agent/hostnet"
	"neutrino/control/model"
)

// AdvertiseInterval is how often each port should be sent its Advertisements.
const AdvertiseInterval = 100 * time.Second

// routerLifetime is the longest allowed, so that workloads keep their default route through
// a long stop of the agent.
const routerLifetime = 9000 * time.Second

var allNodes = station{mac: model.MAC{0x33, 0x33, 0, 0, 0, 1}, address: netip.IPv6LinkLocalAllNodes()}

// Offer is what one router advertises to a port.
type Offer struct {
	router  model.MAC
	message ndp.RouterAdvertisement
}

// Offers are all that a port is advertised.
type Offers []Offer

// Advertisements returns the router advertisements for a port: one from the link-local
// address of each router on the subnets that it has an address in. A subnet with an RA
// mode and no router is advertised too, with no default route.
func Advertisements(port model.Port, network model.Network, routers Routers) (offers Offers) {
	w := workload{port, network, routers}
	advertised := w.bindings(func(b binding) bool { return w.raMode(b) != "" })
	inMode := func(mode string) bool {
		return slices.ContainsFunc(advertised, func(b binding) bool { return w.raMode(b) == mode })
	}
	// Workloads expect every router of a link to agree on these.
	flags := ndp.RouterAdvertisement{
		CurrentHopLimit: 64, ManagedConfiguration: inMode(modeStateful), OtherConfiguration: inMode(modeStateful) || inMode(modeStateless),
	}
	var senders []model.MAC
	subnets := map[model.MAC][]binding{}
	for _, b := range advertised {
		mac := cmp.Or(routers[b.GatewayIP], serverMAC)
		if subnets[mac] == nil {
			senders = append(senders, mac)
		}
		if !slices.ContainsFunc(subnets[mac], func(other binding) bool { return other.ID == b.ID }) {
			subnets[mac] = append(subnets[mac], b)
		}
	}
	for _, mac := range senders {
		offers = append(offers, w.advertise(flags, mac, subnets[mac]))
	}
	return offers
}

// raMode is the mode that a binding is advertised in, if any. An address mode alone
// leaves advertising to a router that is not ours.
func (w workload) raMode(b binding) string {
	if !b.address.Is6() {
		return ""
	}
	if _, routed := w.routers[b.GatewayIP]; routed && b.IPv6RAMode == "" && b.IPv6AddressMode == "" {
		return b.dhcpMode()
	}
	return b.IPv6RAMode
}

func (w workload) advertise(message ndp.RouterAdvertisement, mac model.MAC, subnets []binding) Offer {
	message.Options = []ndp.Option{&ndp.LinkLayerAddress{Direction: ndp.Source, Addr: mac[:]}, ndp.NewMTU(uint32(w.network.MTU))}
	if mac != serverMAC {
		message.RouterLifetime = routerLifetime
	}
	for _, subnet := range subnets {
		message.Options = append(message.Options, &ndp.PrefixInformation{
			Prefix: subnet.CIDR.Masked().Addr(), PrefixLength: uint8(subnet.CIDR.Bits()), OnLink: true,
			AutonomousAddressConfiguration: w.raMode(subnet) != modeStateful, ValidLifetime: leaseTime, PreferredLifetime: renewTime,
		})
		// An advertisement can only offer routes through its own sender.
		for _, route := range subnet.HostRoutes {
			if w.routers[route.NextHop] == mac && route.Destination.Addr().Is6() {
				message.Options = append(message.Options, &ndp.RouteInformation{
					Prefix: route.Destination.Masked().Addr(), PrefixLength: uint8(route.Destination.Bits()), RouteLifetime: routerLifetime,
				})
			}
		}
	}
	if servers := nameServers(subnets...); len(servers) > 0 {
		message.Options = append(message.Options, &ndp.RecursiveDNSServer{Lifetime: routerLifetime, Servers: servers})
	}
	return Offer{mac, message}
}

// Frames returns the advertisements as they are sent.
func (o Offers) Frames() (frames [][]byte) {
	for _, offer := range o {
		router := station{mac: offer.router, address: hostnet.LinkLocal(offer.router)}
		if encoded, err := ndp.MarshalMessageChecksum(&offer.message, router.address, allNodes.address); err == nil {
			frames = append(frames, icmpFrame(router, allNodes, encoded)...)
		}
	}
	return frames
}
