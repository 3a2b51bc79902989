package lb

import (
	"net/netip"
	"slices"

	"neutrino/agent/haproxy"
	"neutrino/agent/tables"
	"neutrino/control/model"
	"neutrino/loader"
)

// Route sends the connections of TCP listeners to the proxies, as the members of one pool. The programs serve the other listeners themselves.
func (d *proxyDriver) Route(p planner) func(model.Listener) placedPool {
	others := ebpfDriver{}.Route(p)
	front := &model.Pool{Number: p.balancer.Number, Algorithm: model.SourceIPPort, AdminStateUp: true}
	for i := range p.balancer.Pools {
		pool := &p.balancer.Pools[i]
		if pool.Backend != nil && pool.Monitor != nil {
			p.planChecks(pool, p.place(p.balancer, pool))
		}
		// A client's next request could otherwise reach another proxy before the news of its member does.
		if haproxy.Remembers(pool) {
			front.Algorithm = model.SourceIP
		}
	}
	if spec := p.proxySpec(p.balancer); spec != nil {
		p.openProxy(spec)
	}
	members := p.placeProxies(front)
	proxies := p.putMembers(front, members)
	return func(listener model.Listener) placedPool {
		if listener.Frontend != nil {
			return proxies
		}
		return others(listener)
	}
}

// openProxy lets this host's proxy answer from the VIP, and the other proxies share their tables with it.
func (p planner) openProxy(spec *haproxy.Spec) {
	entry, vip := spec.Entry.Port, p.balancer.VIP
	tables.Sources.Put(p.Entries, loader.NewSourceKey(entry.Number, entry.MAC, netip.PrefixFrom(vip, vip.BitLen())), true)
	for _, peer := range spec.Peers {
		tables.PrefixSets.Put(p.Entries, loader.NewPrefixKey(spec.Arms[spec.PeerSubnetID].Port.Number, netip.PrefixFrom(peer, peer.BitLen())), true)
	}
}

// merit is how well a proxy suits new clients. They go to all of the best that there are.
type merit int

const (
	unfit merit = iota
	// doubtful is one whose host cannot be heard or reached. Only its agent may have stopped.
	doubtful
	// leaving is one whose host is no longer the load balancer's.
	leaving
	fit
)

func (p planner) meritOf(proxy model.Proxy, entry *model.Port) merit {
	switch serves := p.Proxies.Get(p.View, entry.ID); {
	case serves == nil && entry.Status == model.StatusDown || serves != nil && !*serves:
		return unfit
	case serves == nil || p.LostHosts.Get(p.View, proxy.Host) != nil:
		return doubtful
	case !slices.Contains(p.balancer.Hosts, proxy.Host):
		return leaving
	}
	return fit
}

// placeProxies adds each to the pool. One that gets no new clients keeps its connections.
func (p planner) placeProxies(pool *model.Pool) (members []placedMember) {
	merits, best := map[model.Number]merit{}, doubtful
	for _, proxy := range p.balancer.Proxies {
		entry := p.Ports.Get(p.View, proxy.PortID)
		if entry == nil {
			continue
		}
		place, placed := p.Place(p.View, entry)
		if placed {
			merits[entry.Number] = p.meritOf(proxy, entry)
			best = max(best, merits[entry.Number])
		}
		// All have the VIP for their address, so the hash tells them apart by their hosts' numbers.
		member := model.Member{ID: entry.ID, Number: entry.Number, Address: p.balancer.VIP, Weight: 1, AdminStateUp: true}
		if host := p.Hosts.Get(p.View, proxy.Host); host != nil {
			member.Port = host.Number
		}
		pool.Members = append(pool.Members, member)
		members = append(members, placedMember{
			Member: &member, port: entry, entry: loader.Member{Pool: pool.Number, Place: place, Address: loader.IPOf(p.balancer.VIP), Weight: 1},
		})
	}
	for i := range members {
		if members[i].entry.State = loader.MemberDown; merits[members[i].Number] == best {
			members[i].entry.State = loader.MemberAccepting
		}
	}
	return members
}

func ownProxy(balancer *model.LoadBalancer, self string) *model.Proxy {
	if i := slices.IndexFunc(balancer.Proxies, func(proxy model.Proxy) bool { return proxy.Host == self }); i >= 0 {
		return &balancer.Proxies[i]
	}
	return nil
}

// link returns a proxy's port, if that and its network have arrived.
func (t topology) link(portID string) (link haproxy.Link, found bool) {
	if link.Port = t.Ports.Get(t.View, portID); link.Port != nil {
		link.Network = t.Networks.Get(t.View, link.Port.NetworkID)
	}
	return link, link.Network != nil
}

// isAdmitted reports whether a port here carries all that it can.
func (t topology) isAdmitted(link haproxy.Link) bool {
	plug := t.Plugs.Get(t.View, link.Port.ID)
	return plug != nil && (plug.Admitted || !link.Network.AdminStateUp || !link.Port.AdminStateUp)
}

// proxySpec returns what this host's proxy should do. It is nil if there is none, or while its entry has yet to arrive.
func (t topology) proxySpec(balancer *model.LoadBalancer) *haproxy.Spec {
	own := ownProxy(balancer, t.Self)
	if own == nil {
		return nil
	}
	entry, found := t.link(own.PortID)
	if !found {
		return nil
	}
	// Other hosts pass on its clients' packets through tunnels, although a physical network allows larger ones.
	if wiring := t.Wiring.Get(t.View, t.Self); wiring != nil && wiring.ExitMTU > 0 && entry.Network.Type.IsPhysical() {
		narrowed := *entry.Network
		narrowed.MTU = min(narrowed.MTU, wiring.ExitMTU-wiring.TunnelType.Overhead(wiring.TunnelIP.Is6()))
		entry.Network = &narrowed
	}
	spec := &haproxy.Spec{Balancer: balancer, Entry: entry, Arms: map[string]haproxy.Link{}, Astray: map[string]bool{}, Down: map[string]bool{}}
	subnets, remembers := map[string]bool{}, false
	for i := range balancer.Pools {
		pool := &balancer.Pools[i]
		remembers = remembers || haproxy.Remembers(pool)
		for _, member := range t.place(balancer, pool) {
			subnets[member.SubnetID], spec.Astray[member.ID], spec.Down[member.ID] = true, member.astray, member.entry.State == loader.MemberDown
		}
	}
	if !t.isAdmitted(entry) {
		spec.Awaited = own.PortID
	}
	for _, port := range slices.Backward(own.MemberPorts) {
		if !subnets[port.SubnetID] {
			continue
		}
		arm, found := t.link(port.PortID)
		if found {
			spec.Arms[port.SubnetID], spec.PeerSubnetID = arm, port.SubnetID
		}
		if !found || !t.isAdmitted(arm) {
			spec.Awaited = port.PortID
		}
	}
	if remembers {
		spec.Peers = peersOn(balancer, spec.PeerSubnetID, t.Self)
	}
	return spec
}

func peersOn(balancer *model.LoadBalancer, subnetID, self string) map[string]netip.Addr {
	peers := map[string]netip.Addr{}
	for _, proxy := range balancer.Proxies {
		for _, port := range proxy.MemberPorts {
			if port.SubnetID == subnetID && proxy.Host != self && proxy.PortID != "" {
				peers[proxy.PortID] = port.Address
			}
		}
	}
	return peers
}
