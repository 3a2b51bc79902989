package cni

import (
	"net"
	"net/netip"
	"slices"

	"github.com/containernetworking/cni/pkg/types"
	current "github.com/containernetworking/cni/pkg/types/100"

	"neutrino/agent/local"
	"neutrino/agent/plug"
	"neutrino/control/model"
)

// describe says what plugging has put into the namespace.
func (c *call) describe(plugged local.PortReply) *current.Result {
	port, network := plugged.Port, plugged.Network
	result := &current.Result{
		CNIVersion: current.ImplementedSpecVersion, DNS: *c.config.DNS.Copy(),
		Interfaces: []*current.Interface{
			{Name: c.args.IfName, Mac: port.MAC.String(), Mtu: network.MTU, Sandbox: c.args.Netns},
			{Name: plug.VethOf(port.ID)},
		},
	}
	for _, subnet := range network.Subnets {
		before := len(result.IPs)
		for _, fixed := range port.FixedIPs {
			if fixed.SubnetID == subnet.ID {
				address := ipNet(netip.PrefixFrom(fixed.Address, subnet.CIDR.Bits()))
				result.IPs = append(result.IPs, &current.IPConfig{Interface: new(0), Address: address, Gateway: subnet.GatewayIP.AsSlice()})
			}
		}
		if len(result.IPs) == before {
			continue
		}
		result.Routes = append(result.Routes, c.routesOf(subnet, port)...)
		for _, server := range subnet.DNSNameservers {
			if len(c.config.DNS.Nameservers) == 0 && !slices.Contains(result.DNS.Nameservers, server.String()) {
				result.DNS.Nameservers = append(result.DNS.Nameservers, server.String())
			}
		}
	}
	return result
}

func (c *call) routesOf(subnet model.Subnet, port model.Port) (routes []*types.Route) {
	for _, route := range subnet.WorkloadRoutes() {
		if route.Destination.Bits() == 0 && !c.config.DefaultRoute {
			continue
		}
		if route.NextHop.IsUnspecified() {
			routes = append(routes, &types.Route{Dst: ipNet(route.Destination)})
		} else if !port.FixedIPs.Has(route.NextHop) {
			routes = append(routes, &types.Route{Dst: ipNet(route.Destination), GW: route.NextHop.AsSlice()})
		}
	}
	return routes
}

func ipNet(prefix netip.Prefix) net.IPNet {
	return net.IPNet{IP: prefix.Addr().AsSlice(), Mask: net.CIDRMask(prefix.Bits(), prefix.Addr().BitLen())}
}

// previous returns the result that the runtime has passed, or nil.
func (c *call) previous() (*current.Result, error) {
	if len(c.config.PrevResult) == 0 || string(c.config.PrevResult) == "null" {
		return nil, nil
	}
	result, err := current.NewResult(c.config.PrevResult)
	if err != nil {
		return nil, failf(types.ErrDecodingFailure, "read prevResult: %w", err)
	}
	return current.GetResult(result)
}

func (c *call) printResult(own *current.Result) error {
	all, err := c.afterPrevious(own)
	if err != nil {
		return err
	}
	return types.PrintResult(all, c.config.CNIVersion)
}

// afterPrevious adds a result to that of the plugins before this one in the list.
func (c *call) afterPrevious(own *current.Result) (*current.Result, error) {
	all, err := c.previous()
	if all == nil {
		return own, err
	}
	for _, address := range own.IPs {
		address = address.Copy()
		*address.Interface += len(all.Interfaces)
		all.IPs = append(all.IPs, address)
	}
	all.Interfaces, all.Routes = append(all.Interfaces, own.Interfaces...), append(all.Routes, own.Routes...)
	if !own.DNS.IsEmpty() {
		all.DNS = own.DNS
	}
	return all, nil
}
