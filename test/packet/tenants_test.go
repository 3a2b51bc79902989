//go:build root

package packet

import (
	"slices"
	"testing"

	"neutrino/control/model"
	"neutrino/loader"
)

func (n *node) of(project string) *node {
	n.ProjectID = project
	n.c.apply()
	return n
}

func (c *cloud) probePort(h *host, network *model.Network) *node {
	probe := c.port(h, network, 250)
	probe.DeviceOwner = model.OwnerProbe
	return probe.unfiltered()
}

func (b balancer) monitor(project, kind string) {
	b.ProjectID, b.pool.Monitor = project, &model.HealthMonitor{Type: kind}
	b.port.c.apply()
}

func TestAProbePassesOnlyToItsOwnMember(t *testing.T) {
	inBothFamilies(t, func(c *cloud, f family) {
		probe, otherProbe := c.probePort(c.h1, c.blue), c.probePort(c.h1, c.green)
		near, far := c.port(c.h2, c.blue, 10).of("one").in(), c.port(c.h2, c.green, 10).of("one").in()
		bystander := c.port(c.h2, c.blue, 11).of("one").in()
		b := c.balance(c.blue, f, 100, model.RoundRobin, near)
		b.add(c.blue, far.at(f, 8080))
		b.monitor("one", "HTTP")
		var open []conversation
		for _, member := range []*node{near, far} {
			open = append(open, probe.connect(opening(tcp, probe.at(f, 40000), member.at(f, 8080))))
			probe.send(opening(tcp, probe.at(f, 40000), member.at(f, 22))).dropped("ingress_denied")
			probe.send(opening(udp, probe.at(f, 40000), member.at(f, 8080))).dropped("ingress_denied")
			probe.send(opening(f.icmp(), probe.at(f, 40000), member.at(f, 0))).dropped("ingress_denied")
			otherProbe.send(opening(tcp, otherProbe.at(f, 40000), member.at(f, 8080))).dropped("ingress_denied")
		}
		probe.send(opening(tcp, probe.at(f, 40000), bystander.at(f, 8080))).dropped("ingress_denied")

		b.member(near).MonitorAddress, b.member(near).MonitorPort = bystander.addresses[f], 9000
		b.monitor("one", "UDP-CONNECT")
		probe.connect(opening(udp, probe.at(f, 40000), bystander.at(f, 9000))).works()
		probe.connect(opening(f.icmp(), probe.at(f, 40000), bystander.at(f, 0))).works()
		for _, v := range open {
			probe.send(v.request).dropped("ingress_denied")
		}

		bystander.of("two")
		probe.send(opening(udp, probe.at(f, 40001), bystander.at(f, 9000))).dropped("ingress_denied")
	})
}

func TestCoreAVIPsGroupsFilterItsClients(t *testing.T) {
	inBothFamilies(t, func(c *cloud, f family) {
		member, friends := c.port(c.h2, c.blue, 10), c.group()
		friend, stranger := c.port(c.h3, c.green, 10).in(c.open, friends), c.port(c.h1, c.blue, 11)
		b := c.balance(c.blue, f, 100, model.RoundRobin, member)
		outer := b.front
		if f == v4 {
			outer = at(b.port.float(20), 80)
		}
		early := []conversation{
			stranger.connect(opening(tcp, stranger.at(f, 4000), b.front)), c.outside.connect(opening(tcp, c.outside.at(f, 4000), outer)),
		}
		kept := friend.connect(opening(tcp, friend.at(f, 4000), b.front))

		web, ping := ingress(f, tcp, 80), ingress(f, f.icmp(), echo[f])
		web.RemoteGroupID, ping.RemoteGroupID = friends.ID, friends.ID
		b.SecurityGroupIDs = []string{c.group().ID, c.group(web, ping).ID}
		c.apply()
		kept.works()
		friend.connect(opening(tcp, friend.at(f, 4001), b.front)).works()
		friend.send(opening(udp, friend.at(f, 4001), b.front)).dropped("vip_denied")
		friend.send(opening(f.icmp(), friend.at(f, 4001), b.front)).at(friend)
		for _, v := range early {
			v.client.send(v.request).dropped("vip_denied")
			member.send(v.response).dropped("vip_denied")
			// A denied client gets no further than the first host.
			v.client.send(opening(tcp, v.client.at(f, 4001), v.request.to)).dropped("vip_denied").crosses()
			v.client.send(opening(f.icmp(), v.client.at(f, 4001), v.request.to)).dropped("vip_denied")
		}

		// A friend's pair counts at that friend alone.
		friend.pair(anywhere[f])
		stranger.send(opening(tcp, stranger.at(f, 4002), b.front)).dropped("vip_denied")
		c.router.Routes = []model.Route{{Destination: pods[f], NextHop: friend.addresses[f]}}
		c.apply()
		friend.connect(opening(tcp, at(pods[f].Addr().Next(), 4000), b.front)).works()

		b.SecurityGroupIDs = []string{"one that has not arrived"}
		c.apply()
		friend.send(kept.request).dropped("vip_denied")
		b.SecurityGroupIDs = nil
		c.apply()
		c.outside.connect(opening(tcp, c.outside.at(f, 4003), outer)).works()
	})
}

// guestRouter joins a network of the project's own to a shared one, where its addresses end in last.
func (c *cloud) guestRouter(project string, own, shared *model.Network, last byte) *model.Router {
	router := c.addRouter(last, own, shared)
	router.ProjectID, own.ProjectID, router.Gateway, router.Interfaces[1].FixedIPs = project, project, nil, fixedIPs(shared, last)
	return router
}

func TestAnotherProjectsRouterCannotPoseAsAMember(t *testing.T) {
	inBothFamilies(t, func(c *cloud, f family) {
		shared := c.network("shared", "10.5.0.0/24", "fd00:5::/64")
		home, twin := c.network("home", "10.6.0.0/24", "fd00:6::/64"), c.network("twin", "10.6.0.0/24", "fd00:6::/64")
		shared.ProjectID, shared.Shared = "admin", true
		mine, theirs, club := c.guestRouter("one", home, shared, 2), c.guestRouter("two", twin, shared, 3), c.club(f)
		db, member := c.port(c.h1, shared, 10).of("one").in(club), c.port(c.h2, home, 10).of("one").in(club)
		double := c.port(c.h3, twin, 10).of("two").pair(anywhere[f])
		member.send(opening(udp, member.at(f, 4000), db.at(f, 53))).at(db)
		double.send(opening(udp, double.at(f, 4001), db.at(f, 53))).dropped("ingress_denied")
		double.send(opening(udp, db.at(f, 4001), at(address(shared, f, 11), 53))).dropped("spoofed_source")

		// Nor by way of the first project's own load balancer or router.
		inner := c.port(c.h2, home, 11).of("one").in(club)
		b := c.balance(shared, f, 100, model.RoundRobin, inner)
		b.ProjectID, shared.RouterIDs = "one", []string{mine.ID}
		b.port.in(club)
		member.connect(opening(udp, member.at(f, 4003), b.front)).works()
		double.send(opening(udp, double.at(f, 4004), b.front)).dropped("spoofed_source")

		twin.Subnets[f].CIDR = pods[f]
		theirs.Routes = []model.Route{
			{Destination: alone(inner.addresses[f]), NextHop: mine.Interfaces[1].FixedIPs[f].Address},
			{Destination: alone(member.addresses[f]), NextHop: pods[f].Addr().Next().Next()},
			{Destination: alone(db.addresses[f]), NextHop: pods[f].Addr().Next().Next()},
		}
		c.apply()
		for _, posed := range []*node{member, db} {
			double.send(opening(udp, posed.at(f, 4002), inner.at(f, 53)).via(theirs.Interfaces[0].MAC)).dropped("spoofed_source")
		}
	})
}

func TestARouterOnASharedExternalNetworkCannotPoseAsAMember(t *testing.T) {
	onBothHooks(t, func(c *cloud) {
		home, twin := c.network("home", "10.6.0.0/24", "fd00:6::/64"), c.network("twin", "10.6.0.0/24", "fd00:6::/64")
		c.public.ProjectID, c.public.Shared = "admin", true
		c.guestRouter("two", twin, c.public, 30)
		club := c.club(v4)
		c.port(c.h2, home, 10).of("one").in(club)
		db, double := c.port(c.h1, c.blue, 10).of("one").in(club), c.port(c.h1, twin, 10).of("two")
		double.send(opening(udp, double.at(v4, 4000), at(db.float(20), 53))).dropped("spoofed_source")
	})
}

// Projects reuse ranges, so a neighbour can have the address of a member that is somewhere else.
func TestAMembersAddressDoesNotCountAtAnotherProjectsPort(t *testing.T) {
	inBothFamilies(t, func(c *cloud, f family) {
		club, home := c.club(f), c.network("home", c.blue.Subnets[v4].CIDR.String(), c.blue.Subnets[v6].CIDR.String())
		c.blue.Shared = true
		c.port(c.h2, home, 11).of("one").in(club)
		double := c.port(c.h3, c.blue, 11).of("two")
		dbs := []*node{c.port(c.h1, c.blue, 10).of("one").in(club), c.port(c.h1, c.green, 10).of("one").in(club)}
		for _, db := range dbs {
			double.send(opening(udp, double.at(f, 4000), db.at(f, 53))).dropped("ingress_denied")
			db.send(opening(udp, db.at(f, 4000), double.at(f, 53))).dropped("egress_denied")
		}
		// An admin can put its port in the group.
		double.in(club)
		for _, db := range dbs {
			double.connect(opening(udp, double.at(f, 4000), db.at(f, 53))).works()
		}

		// On its own network, the neighbour needs no port to have the address.
		double.in(c.open).of("two")
		c.blue.Shared, c.blue.ProjectID = false, "two"
		absent := c.port(c.h2, home, 12).of("one").in(club)
		double.unfiltered().send(opening(udp, absent.at(f, 4000), dbs[1].at(f, 53))).dropped("ingress_denied")
	})
}

func TestNoiseTakesNoOneElsesErrors(t *testing.T) {
	onBothHooks(t, func(c *cloud) {
		red := c.network("red", "10.0.2.0/24", "fd00:2::/64")
		other, x := c.addRouter(6, red), c.outside
		noisy, quiet := c.port(c.h1, c.blue, 10).float(20), c.port(c.h1, red, 10).float(21)
		closed := func(router *model.Router) packet {
			return opening(udp, x.at(v4, 4000), at(router.Gateway.FixedIPs[v4].Address, 161))
		}
		large, dying := opening(udp, x.at(v4, 4000), at(noisy, 80)), opening(udp, x.at(v4, 4000), at(noisy, 80)).withTTL(1)
		large.payload = make([]byte, 1472)
		answered := func(p packet) bool { return len(x.send(p).framesAt(x.Name)) == 1 }
		for _, step := range []struct {
			noise  packet
			others []packet
		}{
			{closed(c.router), []packet{closed(other), large}},
			{large, []packet{large.withTarget(at(quiet, 80)), dying}},
		} {
			// The allowances begin again each second.
			for second := uint32(0); second != loader.Now(); {
				second = loader.Now()
				for sent := 0; answered(step.noise); sent++ {
					if sent > 10000 {
						c.t.Fatal("errors are not limited")
					}
				}
				if i := slices.IndexFunc(step.others, func(p packet) bool { return !answered(p) }); i >= 0 {
					c.t.Fatalf("after a flood of %v, %v got no answer", step.noise, step.others[i])
				}
			}
		}
	})
}
