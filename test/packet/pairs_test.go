//go:build root

package packet

import (
	"net/netip"
	"slices"
	"testing"

	"neutrino/control/model"
	"neutrino/loader"
)

var (
	anywhere = [...]netip.Prefix{cidr("0.0.0.0/0"), cidr("::/0")}
	pods     = [...]netip.Prefix{cidr("172.16.1.0/24"), cidr("fd00:77::/64")}
)

// club is a group that lets its members talk to each other, and to nobody else.
func (c *cloud) club(f family) *model.SecurityGroup {
	group := c.group()
	for _, direction := range []model.Direction{model.Ingress, model.Egress} {
		group.Rules = append(group.Rules, model.SecurityGroupRule{Direction: direction, IPVersion: f.version(), RemoteGroupID: group.ID})
	}
	return group
}

func (n *node) pair(prefix netip.Prefix) *node {
	n.AddressPairs = append(n.AddressPairs, model.AddressPair{Prefix: prefix, MAC: n.MAC})
	n.c.apply()
	return n
}

// revalidate has every open flow meet the rules again.
func (c *cloud) revalidate() {
	c.t.Helper()
	for _, number := range []model.Number{c.number(), c.number()} {
		c.open.Rules[0].Number = number
		c.apply()
	}
}

func TestCoreAWidePairLendsNothingToStrangers(t *testing.T) {
	inBothFamilies(t, func(c *cloud, f family) {
		club := c.club(f)
		db, vpn := c.port(c.h1, c.blue, 10).in(club), c.port(c.h2, c.blue, 11).in(club).pair(anywhere[f])
		far := c.outside.at(f, 4000)
		for _, stranger := range []*node{c.port(c.h1, c.blue, 12), c.port(c.h3, c.blue, 13), c.port(c.h3, c.green, 12)} {
			stranger.send(opening(udp, stranger.at(f, 4000), db.at(f, 53))).dropped("ingress_denied")
			db.send(opening(udp, db.at(f, 4000), stranger.at(f, 53))).dropped("egress_denied")
		}
		public := db.addresses[v6]
		if f == v4 {
			public = db.float(20)
		}
		c.outside.send(opening(udp, far, at(public, 53))).dropped("ingress_denied")
		db.send(opening(udp, db.at(f, 4000), far)).dropped("egress_denied")

		// Through the member itself, the whole world counts.
		in, out := opening(udp, far, db.at(f, 54)).via(db.MAC), opening(udp, db.at(f, 4001), far).via(vpn.MAC)
		vpn.send(in).reaches(db, in)
		db.send(out).reaches(vpn, out)
	})
}

func TestARoutedRangeCountsWhereItsRouteLeads(t *testing.T) {
	inBothFamilies(t, func(c *cloud, f family) {
		club, pod := c.club(f), at(pods[f].Addr().Next(), 4000)
		db := c.port(c.h1, c.green, 10).in(club)
		worker, stranger := c.port(c.h2, c.blue, 11).in(club).pair(pods[f]), c.port(c.h3, c.blue, 12).pair(pods[f])
		c.router.Routes = []model.Route{{Destination: pods[f], NextHop: worker.addresses[f]}}
		c.apply()
		in := worker.connect(opening(tcp, pod, db.at(f, 80)))
		db.connect(opening(tcp, db.at(f, 4000), pod)).works()
		c.revalidate()
		in.works()

		c.router.Routes[0].NextHop = stranger.addresses[f]
		c.apply()
		stranger.send(in.request).dropped("ingress_denied")
		db.send(opening(tcp, db.at(f, 4001), pod)).dropped("egress_denied")
	})
}

// A director forwards its clients' packets unchanged, and the server answers through the router.
func TestAFlowFromAPairOutlivesRepliesByAnotherWay(t *testing.T) {
	inBothFamilies(t, func(c *cloud, f family) {
		club := c.club(f)
		server, director := c.port(c.h1, c.blue, 10).in(club), c.port(c.h2, c.blue, 11).in(club).pair(anywhere[f])
		client, thief := c.port(c.h3, c.green, 10), c.port(c.h3, c.blue, 12).pair(anywhere[f])
		request := opening(udp, client.at(f, 4000), server.at(f, 53)).via(server.MAC)
		director.send(request).at(server)
		c.revalidate()
		server.send(request.reply().via(c.router.Interfaces[0].MAC)).at(client)

		// Nor does the director's pair keep alive what another rule had let in.
		server.in(c.open)
		stolen := request.withSource(client.at(f, 4001))
		thief.send(stolen).at(server)
		server.in(club).send(stolen.reply().via(director.MAC)).dropped("ingress_denied")
	})
}

func TestASharedAddressCountsWhereItWasLastHeard(t *testing.T) {
	inBothFamilies(t, func(c *cloud, f family) {
		club, shared := c.club(f), address(c.blue, f, 50)
		db := c.port(c.h1, c.green, 10).in(club)
		member, stranger := c.port(c.h2, c.blue, 11).in(club).pair(alone(shared)), c.port(c.h3, c.blue, 12).pair(alone(shared))
		key := loader.NewAddressKey(c.blue.VNI, shared)
		heardAt := func(n *node) {
			must(c.t, c.h1.Neighbors().Put(key, loader.Neighbor{Mac: loader.MACOf(n.MAC), Resolved: true}))
		}
		in, out := opening(udp, at(shared, 4000), db.at(f, 53)), opening(udp, db.at(f, 4000), at(shared, 53))

		// Until the host knows, the agent holds the packets, and then they meet the rules again.
		held := []loader.Punt{member.send(in).ends().punted(loader.PuntSenderWanted), db.send(out).ends().punted(loader.PuntReceiverWanted)}
		replay := func(i int) *delivery {
			equal(c.t, "the wanted address", held[i].About, key)
			// Sending fails if the hook drops the frame.
			device, mark := []int{int(c.h1.floodLink.ifindex), held[i].Ifindex}[i], []uint32{loader.TrustedMark(held[i].Ifindex), loader.MarkReturned}[i]
			_ = c.h1.sender.Send(device, held[i].Frame, mark)
			return c.follow(c.h1)
		}
		c.elapse(3)
		member.send(in).dropped("ingress_denied")
		heardAt(stranger)
		replay(0).dropped("ingress_denied")
		replay(1).dropped("egress_denied")
		heardAt(member)
		replay(0).reaches(db, in.hops(1))
		replay(1).reaches(member, out.hops(1))
	})
}

func TestARoutedRangeReachesASharedAddressOnAPhysicalNetwork(t *testing.T) {
	onBothHooks(t, func(c *cloud) {
		club, shared := c.club(v6), address(c.public, v6, 50)
		holder, worker := c.port(c.h1, c.public, 40).in(club).pair(alone(shared)), c.port(c.h2, c.blue, 11).in(club).pair(pods[v6])
		c.router.Routes = []model.Route{{Destination: pods[v6], NextHop: worker.addresses[v6]}}
		c.apply()
		must(c.t, c.h2.Neighbors().Put(loader.NewAddressKey(c.public.VNI, shared), loader.Neighbor{Mac: loader.MACOf(holder.MAC), Resolved: true}))
		worker.send(opening(udp, at(pods[v6].Addr().Next(), 4000), at(shared, 53))).at(holder)
	})
}

func TestKernelAFloatingIPFollowsAVirtualMAC(t *testing.T) {
	onBothHooks(t, func(c *cloud) {
		reserved, virtual := c.port(nil, c.blue, 50), model.MAC{0, 0, 0x5e, 0, 1, 7}
		shared, floating := reserved.addresses[v4], reserved.float(20)
		var holders []*node
		for i, h := range c.hosts {
			holder := c.port(h, c.blue, 10+byte(i))
			holder.AddressPairs = []model.AddressPair{{Prefix: alone(shared), MAC: virtual}}
			holders = append(holders, holder)
		}
		c.apply()
		for i, holder := range slices.Concat(holders, holders[:1]) {
			announcement := question(virtual, shared, shared)
			holder.sendFrame(announcement)
			c.enter(holder.host, holder.host.floodLink, tagged(localVLAN(c.blue), announcement))
			in := opening(udp, c.outside.at(v4, 4000+uint16(i)), at(floating, 53))
			frames := c.outside.send(in).framesAt(holder.Name)
			equal(c.t, "frames at "+holder.Name, len(frames), 1)
			seen, err := parse(frames[0])
			must(c.t, err)
			equal(c.t, "the destination", [2]any{seen.toMAC, seen.to}, [2]any{virtual, at(shared, 53)})
			answer := seen.reply()
			answer.fromMAC = virtual
			holder.send(answer.via(c.router.Interfaces[0].MAC)).reaches(c.outside, in.reply().hops(1))
		}
	})
}
