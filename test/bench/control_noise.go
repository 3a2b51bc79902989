package main

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"neutrino/test/lab"
)

// The sizes are the API's limits, but for the numbers of routers and of unread lists, which have none.
const (
	noiseBulk, noiseRules, noiseGroups = 1000, 1024, 32
	noiseSLAAC, noiseRouters           = 62, 64
	// noiseUnread is nearly what fills the project's share of memory. More would get its own writes refused.
	noiseUnread = 40
)

// noise is a project without quotas. Its workload is on h1, which therefore fetches all that it changes.
type noise struct {
	t     lab.T
	lab   *lab.Lab
	cloud *lab.Cloud
	// The workload is on home. Its first router leads to slaac, which has a bulk of ports, and to wide, which has one of subnets.
	home, slaac, wide    *lab.Network
	router, firewallRule string
	groups               []string
	members              string

	ctx           context.Context
	stop          func()
	served, ended atomic.Int64
}

func each(count int, fields func(i int) lab.Fields) []lab.Fields {
	all := make([]lab.Fields, count)
	for i := range all {
		all[i] = fields(i)
	}
	return all
}

func idsOf(objects []lab.Fields) (ids []string) {
	for _, object := range objects {
		ids = append(ids, object.ID())
	}
	return ids
}

func groupRules(group, direction string, count int) []lab.Fields {
	return each(count, func(i int) lab.Fields {
		return lab.Fields{"security_group_id": group, "direction": direction, "protocol": "tcp", "port_range_min": i + 1, "port_range_max": i + 1}
	})
}

func plainSubnets(networkID string) []lab.Fields {
	return each(noiseBulk, func(i int) lab.Fields {
		return lab.Fields{"network_id": networkID, "ip_version": 4, "cidr": fmt.Sprintf("10.%d.%d.0/24", 16+i/256, i%256)}
	})
}

func newNoise(t lab.T, l *lab.Lab) *noise {
	c := l.Project(t, "noisy")
	c.Neutron.HTTPClient.Timeout = 10 * lab.Patience() // It may well slow itself down.
	n := &noise{t: t, lab: l, cloud: c, home: c.Network("home", "10.1.0.0/16"), slaac: c.Network("slaac", "10.2.0.0/16"), wide: c.Network("wide")}
	c.CreateAll("ports", slices.Repeat([]lab.Fields{{"network_id": n.slaac.ID}}, noiseBulk))
	n.wide.Subnets = idsOf(c.CreateAll("subnets", plainSubnets(n.wide.ID)))
	n.router = c.Router("first", n.home, n.slaac, &lab.Network{Subnets: n.wide.Subnets[:noiseBulk/4]}).ID

	rules := idsOf(c.CreateAll("fwaas/firewall_rules", each(noiseRules, func(i int) lab.Fields {
		return lab.Fields{"protocol": "tcp", "destination_port": fmt.Sprint(i + 1), "action": "allow"}
	})))
	n.firewallRule = rules[0]
	policy := c.Create("fwaas/firewall_policies", lab.Fields{"firewall_rules": rules}).ID()
	for range noiseRouters {
		port := c.Port(n.home).ID
		c.Put("routers/"+c.Create("routers", lab.Fields{}).ID()+"/add_router_interface", lab.Fields{"port_id": port})
		c.Create("fwaas/firewall_groups", lab.Fields{"ingress_firewall_policy_id": policy, "egress_firewall_policy_id": policy, "ports": []string{port}})
	}

	n.members = c.Group("members")
	c.Rule(n.members, lab.Fields{"direction": "ingress", "remote_group_id": n.members})
	for range noiseGroups - 1 {
		group := c.Group("large")
		const initial = 2 // egress rules
		c.CreateAll("security-group-rules", append(groupRules(group, "ingress", noiseRules), groupRules(group, "egress", noiseRules-initial)...))
		n.groups = append(n.groups, group)
	}
	c.Workload("noisy-vm", "h1", n.home, lab.Groups(append([]string{n.members}, n.groups...)...))
	l.CatchUp(t, l.Node("h1"))
	return n
}

// start runs each kind of request on a connection of its own, over and over, until stop.
func (n *noise) start() {
	var loops sync.WaitGroup
	ctx, cancel := context.WithCancel(context.Background())
	n.ctx, n.stop = ctx, func() {
		cancel()
		loops.Wait()
	}
	for range noiseUnread {
		n.leaveListUnread()
	}
	for _, kind := range []func(int){n.addPorts, n.addSLAAC, n.addSubnets, n.addInterface, n.changeFirewalls, n.addRules, n.touchGroup, n.list} {
		loops.Go(func() {
			for i := 0; ctx.Err() == nil; i++ {
				kind(i)
			}
		})
	}
}

// send reports whether the request was served. Only the deadline may refuse it, or the noise would be less than it seems.
func (n *noise) send(method, path string, body, reply any) bool {
	err := n.cloud.Request(n.ctx, method, path, body, reply)
	switch {
	case err == nil:
		n.served.Add(1)
	case strings.Contains(err.Error(), "DeadlineExceeded"):
		n.ended.Add(1)
	case n.ctx.Err() == nil:
		n.t.Errorf("the noisy project's request failed: %v", err)
		<-n.ctx.Done()
	}
	return err == nil
}

// insist is for a request that the next ones depend on.
func (n *noise) insist(method, path string, body, reply any) {
	for n.ctx.Err() == nil && !n.send(method, path, body, reply) {
	}
}

func (n *noise) addPorts(int) {
	port := lab.Fields{"network_id": n.home.ID, "security_groups": []string{n.members}}
	n.send(http.MethodPost, "ports", lab.Fields{"ports": slices.Repeat([]lab.Fields{port}, noiseBulk)}, nil)
}

// addSLAAC takes turns with the most subnets, which the deadline is likely to end, and with one.
func (n *noise) addSLAAC(round int) {
	subnets := each([]int{noiseSLAAC, 1}[round%2], func(i int) lab.Fields {
		return lab.Fields{"network_id": n.slaac.ID, "ip_version": 6, "cidr": fmt.Sprintf("fd00:%x::/64", i+1), "ipv6_address_mode": "slaac", "ipv6_ra_mode": "slaac"}
	})
	var made struct{ Subnets []lab.Fields }
	n.send(http.MethodPost, "subnets", lab.Fields{"subnets": subnets}, &made)
	for _, id := range idsOf(made.Subnets) {
		n.insist(http.MethodDelete, "subnets/"+id, nil, nil)
	}
}

func (n *noise) addSubnets(int) {
	var made struct{ Network lab.Fields }
	n.insist(http.MethodPost, "networks", lab.Fields{"network": lab.Fields{}}, &made)
	n.send(http.MethodPost, "subnets", lab.Fields{"subnets": plainSubnets(made.Network.ID())}, nil)
	n.send(http.MethodDelete, "networks/"+made.Network.ID(), nil, nil)
}

// addInterface fills the router, and then takes the last interface away and back.
func (n *noise) addInterface(round int) {
	next := noiseBulk/4 + round
	subnet := lab.Fields{"subnet_id": n.wide.Subnets[min(next, noiseBulk-1)]}
	if next >= noiseBulk {
		n.insist(http.MethodPut, "routers/"+n.router+"/remove_router_interface", subnet, nil)
	}
	n.insist(http.MethodPut, "routers/"+n.router+"/add_router_interface", subnet, nil)
}

func (n *noise) changeFirewalls(round int) {
	change := lab.Fields{"action": []string{"deny", "allow"}[round%2]}
	n.send(http.MethodPut, "fwaas/firewall_rules/"+n.firewallRule, lab.Fields{"firewall_rule": change}, nil)
}

func (n *noise) addRules(int) {
	var made struct {
		Group lab.Fields `json:"security_group"`
	}
	n.insist(http.MethodPost, "security-groups", lab.Fields{"security_group": lab.Fields{}}, &made)
	n.send(http.MethodPost, "security-group-rules", lab.Fields{"security_group_rules": groupRules(made.Group.ID(), "ingress", noiseBulk)}, nil)
	n.send(http.MethodDelete, "security-groups/"+made.Group.ID(), nil, nil)
}

// touchGroup has h1 fetch one of the large groups again.
func (n *noise) touchGroup(round int) {
	n.send(http.MethodPut, "security-groups/"+n.groups[round%len(n.groups)], lab.Fields{"security_group": lab.Fields{"description": fmt.Sprint(round)}}, nil)
}

func (n *noise) list(int) { n.send(http.MethodGet, "security-groups", nil, &struct{}{}) }

// leaveListUnread returns once the reply has begun.
func (n *noise) leaveListUnread() {
	request, err := http.NewRequestWithContext(n.ctx, http.MethodGet, n.cloud.Neutron.ServiceURL("security-groups"), nil)
	lab.Must(n.t, err)
	request.Header.Set("X-Auth-Token", n.cloud.Neutron.Token())
	reply, err := n.cloud.Neutron.HTTPClient.Transport.RoundTrip(request) //nolint:bodyclose // stop ends it
	lab.Must(n.t, err)
	if reply.StatusCode != http.StatusOK {
		n.t.Fatalf("a list got %s", reply.Status)
	}
}
