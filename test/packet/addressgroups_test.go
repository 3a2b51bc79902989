//go:build root

package packet

import (
	"fmt"
	"net/netip"
	"testing"

	"neutrino/control/model"
)

// listed returns an address group, and a security group that lets it reach TCP port 80.
func (c *cloud) listed(f family, prefixes ...netip.Prefix) (*model.AddressGroup, *model.SecurityGroup) {
	number := c.number()
	list := &model.AddressGroup{ID: fmt.Sprint("addresses", number), Number: number, Addresses: prefixes}
	c.addressGroups = append(c.addressGroups, list)
	rule := ingress(f, tcp, 80)
	rule.RemoteAddressGroupID = list.ID
	return list, c.group(rule)
}

func TestAddressGroupsFollowTheirPrefixes(t *testing.T) {
	nearAndFar(t, func(c *cloud, f family, a, b *node) {
		list, group := c.listed(f)
		set := func(prefixes ...netip.Prefix) {
			list.Addresses = prefixes
			c.apply()
		}
		b.in(group)
		first, subnet := opening(tcp, a.at(f, 4000), b.at(f, 80)), c.blue.Subnets[f].CIDR
		a.send(first).dropped("ingress_denied")
		set(netip.PrefixFrom(a.addresses[1-f], 0).Masked(), alone(b.addresses[f]))
		a.send(first).dropped("ingress_denied")

		set(subnet, alone(a.addresses[f]))
		v := a.connect(first)
		a.send(first.withTarget(b.at(f, 81))).dropped("ingress_denied")
		for _, remaining := range []netip.Prefix{subnet, alone(a.addresses[f])} {
			set(remaining)
			v.works()
		}
		set(alone(b.addresses[f]))
		a.send(v.request).dropped("ingress_denied")
		b.send(v.response).dropped("ingress_denied")

		set(subnet)
		v.works()
		c.addressGroups = nil
		c.apply()
		a.send(v.request).dropped("ingress_denied")
	})
}

func TestAnAddressGroupDoesNotAskWhoseAnAddressIs(t *testing.T) {
	c := newCloud(t, wiring{})
	a, b := c.port(c.h1, c.blue, 10), c.port(c.h2, c.blue, 11)
	a.ProjectID, b.ProjectID = "one", "another"
	list, group := c.listed(v4, alone(a.addresses[v4]))
	a.connect(opening(tcp, a.at(v4, 4000), b.in(group).at(v4, 80))).works()

	a.in(c.group(model.SecurityGroupRule{Direction: model.Egress, IPVersion: 4, RemoteAddressGroupID: list.ID}))
	second := opening(tcp, a.at(v4, 4001), b.at(v4, 80))
	a.send(second).dropped("egress_denied")
	list.Addresses = append(list.Addresses, alone(b.addresses[v4]))
	c.apply()
	a.connect(second).works()
}

func TestAVIPsAddressGroupCutsOffARemovedClient(t *testing.T) {
	onBothHooks(t, func(c *cloud) {
		x := c.outside
		list, group := c.listed(v4, alone(x.addresses[v4]))
		b := c.balance(c.blue, v4, 100, model.RoundRobin, c.port(c.h2, c.blue, 10))
		b.SecurityGroupIDs = []string{group.ID}
		first := opening(tcp, x.at(v4, 4000), at(b.port.float(20), 80))
		v := x.connect(first)
		v.works()
		list.Addresses = nil
		c.apply()
		x.send(v.request).dropped("vip_denied")
		x.send(first.withSource(x.at(v4, 4001))).dropped("vip_denied")
	})
}
