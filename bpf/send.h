/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* Carrying out pkt->path at TC: the checks of a router, the rewrite, and the way out. */
#pragma once

#include "qos.h"
#include "reply.h"
#include "route.h"
#include "fragment.h"

/* Of the IP packet, or of each of its segments. */
INLINE __u32 size_on_wire(struct __sk_buff *skb, const struct packet *pkt)
{
	return skb->gso_size ? pkt->is.l4 - pkt->l3 + pkt->is.l4_header + skb->gso_size :
			       skb->len - pkt->l3;
}

/* After a redirect, an oversize frame would vanish silently, and oversize GSO would get through. */
INLINE enum drop_reason check_size(struct __sk_buff *skb, struct packet *pkt, enum step step)
{
	__u32 size = size_on_wire(skb, pkt), limit = pkt->path.to.mtu;

	if (step == TO_PLACE && !pkt->path.to.ifindex) {
		struct host *peer = find_host(pkt->path.to.host);

		if (!peer)
			return DROP_PEER_UNREACHABLE;
		if (tunnel_mtu(peer) < limit)
			limit = tunnel_mtu(peer);
	}
	if (likely(size <= limit))
		return DROP_NONE;
	pkt->path.mtu = limit;
	pkt->path.must_fragment = can_fragment(skb, pkt);
	return pkt->path.must_fragment ? DROP_NONE : DROP_TOO_BIG;
}

/* Lowers the TTL and translates. After this, pkt describes the new packet. */
INLINE enum drop_reason rewrite_packet(struct __sk_buff *skb, struct packet *pkt)
{
	enum drop_reason reason;

	if (pkt->path.routed && rewrite_ttl(skb, pkt, pkt->is.ttl - pkt->path.routed))
		return DROP_INTERNAL_ERROR;
	if (!pkt->path.translated)
		return DROP_NONE;
	reason = rewrite_ends(skb);
	pkt->ends = pkt->out;
	TRACE(TRACE_REWRITE, event->ends = pkt->ends);
	if (has_ports(pkt->is.protocol))
		pkt->is.service_port = pkt->out.destination_port;
	return reason;
}

INLINE long rewrite_macs(struct __sk_buff *skb, struct packet *pkt)
{
	if (mac_equal(&pkt->ethernet.destination, &pkt->path.to.mac) &&
	    mac_equal(&pkt->ethernet.source, &pkt->path.source))
		return 0;
	pkt->ethernet.destination = pkt->path.to.mac;
	pkt->ethernet.source = pkt->path.source;
	return store_ethernet(skb, &pkt->ethernet);
}

/* Checks everything before it changes anything, and returns step if the packet is ready to go. */
STAGE enum step commit(struct __sk_buff *skb, enum step step)
{
	enum drop_reason reason;

	USE_PACKET;
	if (!is_destination(step))
		return step;
	reason = pkt->path.routed && pkt->is.ttl <= pkt->path.routed ? DROP_TTL_EXCEEDED :
								       check_size(skb, pkt, step);
	if (!reason && unlikely(crosses_public_qos(pkt)))
		reason = apply_public_qos(skb);
	if (!reason && pkt->is.ip_version)
		reason = rewrite_packet(skb, pkt);
	/* A tunnel's inner Ethernet header is written with the rest of it. */
	if (reason || (step == TO_PLACE && !pkt->path.to.ifindex && !pkt->path.must_fragment))
		return unless(pkt, reason, step);
	return rewrite_macs(skb, pkt) ? drop(pkt, DROP_INTERNAL_ERROR) : step;
}

struct flooding {
	struct __sk_buff *skb;
	struct flood_list *list;
	struct packet *pkt;
};

static long copy_to_host(__u64 index, struct flooding *flooding)
{
	enum drop_reason reason;

	index = (__u32)index;
	OPAQUE(index);
	if (index >= MAX_FLOOD_HOSTS)
		return true;
	reason = set_tunnel_peer(flooding->skb, flooding->list->hosts[index]);
	if (reason)
		record_drop(flooding->skb, reason);
	else
		bpf_clone_redirect(flooding->skb, flooding->pkt->exit_ifindex, 0);
	return false;
}

/* Encapsulates once, and sends a copy to each other host on the network. */
STAGE enum drop_reason flood_hosts(struct __sk_buff *skb, bool routers_too)
{
	struct flooding flooding = { .skb = skb };
	enum drop_reason reason;
	__u32 count;

	USE_PACKET;
	flooding.pkt = pkt;
	flooding.list = bpf_map_lookup_elem(&flood_lists, &pkt->path.to.vni);
	if (!flooding.list)
		return DROP_NONE;
	count = routers_too ? flooding.list->total : flooding.list->with_ports;
	reason = count ? encapsulate(skb) : DROP_NONE;
	if (!reason)
		bpf_loop(count, copy_to_host, &flooding, 0);
	return reason;
}

INLINE verdict send_tunnel(struct __sk_buff *skb, const struct packet *pkt)
{
	enum drop_reason reason = set_tunnel_peer(skb, pkt->path.to.host);

	return reason ? stop(skb, reason) : bpf_redirect(pkt->exit_ifindex, 0);
}

STAGE verdict send_by_host_routes(struct __sk_buff *skb)
{
	struct bpf_redir_neigh neighbor;
	struct segment_key *exit;
	long result;

	USE_PACKET;
	/* A trace runs where there are no routes, and asks for them itself. */
	if (tracing)
		return TC_ACT_REDIRECT;
	result = ask_routes(skb, pkt, &pkt->out.source, &pkt->out.destination,
			    tunnel_source_port(pkt));
	exit = !result || result == BPF_FIB_LKUP_RET_NO_NEIGH ? find_exit(pkt) : NULL;
	if (!exit || !pkt->is.ip_version)
		return stop(skb, result == BPF_FIB_LKUP_RET_PROHIBIT ? DROP_HOST_ADDRESS :
								       DROP_NO_HOST_ROUTE);
	pkt->path.to.mac = *(struct mac *)pkt->fib.dmac;
	pkt->path.source = *(struct mac *)pkt->fib.smac;
	if (set_vlan(skb, result ? 0 : exit->vlan) || rewrite_macs(skb, pkt))
		return stop(skb, DROP_INTERNAL_ERROR);
	if (likely(!result))
		return bpf_redirect(exit->ifindex, 0);
	/* The kernel holds the packet while it asks for the next hop's MAC. */
	neighbor.nh_family = pkt->fib.family;
	*(struct ip *)neighbor.ipv6_nh = *(struct ip *)pkt->fib.ipv6_dst;
	return bpf_redirect_neigh(pkt->fib.ifindex, &neighbor, sizeof(neighbor), 0);
}

INLINE verdict send_physical(struct __sk_buff *skb, const struct packet *pkt,
			     const struct network *network)
{
	if (!network->uplink_ifindex)
		return stop(skb, DROP_NO_GATEWAY);
	if (network->routed)
		return send_by_host_routes(skb);
	if (set_vlan(skb, network->vlan))
		return stop(skb, DROP_INTERNAL_ERROR);
	if (mac_is_group(&pkt->ethernet.destination) && network->leg_ifindex && network->local_vlan)
		bpf_clone_redirect(skb, network->leg_ifindex, 0);
	return bpf_redirect(network->uplink_ifindex, 0);
}

INLINE verdict send_everyone(struct __sk_buff *skb, const struct network *network)
{
	if (network->local_vlan && !set_vlan(skb, network->local_vlan))
		bpf_clone_redirect(skb, settings.trunk_ifindex, 0);
	return stop(skb, flood_hosts(skb, false));
}

/* Has from_trunk apply the policy of the port in the mark, and deliver. A frame that was sent to
 * the port's device instead would arrive unfiltered if the device had lost its egress program.
 */
INLINE verdict send_to_port(struct __sk_buff *skb, __u32 mark)
{
	skb->mark = mark;
	return bpf_redirect(settings.trunk_ifindex, BPF_F_INGRESS);
}

/* Only a device can have the kernel segment a packet and complete its checksum. The finisher is a
 * veth with no offloads, whose far end gives the results to to_trunk, with this mark.
 */
INLINE verdict finish(struct __sk_buff *skb, __u32 mark)
{
	skb->mark = mark;
	return settings.finisher_ifindex ? bpf_redirect(settings.finisher_ifindex, 0) :
					   stop(skb, DROP_UNSUPPORTED);
}

/* A flood cannot wait for encapsulate to tell, since some copies have gone by then. */
INLINE bool may_be_tunnel_gso(struct __sk_buff *skb, const struct packet *pkt)
{
	return skb->gso_size && pkt->is.protocol != IPPROTO_TCP;
}

/* Sends a committed packet, or ends one that goes nowhere. */
STAGE verdict send(struct __sk_buff *skb, enum step step)
{
	struct network *network;

	USE_PACKET;
	if (!is_destination(step))
		return stop(skb, step == DROPPED ? pkt->reason : DROP_NONE);
	TRACE(TRACE_SEND, event->step = step, event->place = pkt->path.to);
	skb->mark = 0;
	if (unlikely(step == TO_UNRESOLVED))
		return stop(skb, set_vlan(skb, 0) ? DROP_NO_NEIGHBOR :
						    hold_for_neighbor(skb, PUNT_NEIGHBOR_WANTED));
	if (unlikely(pkt->path.must_fragment) && !may_be_unfinished(skb, pkt))
		return stop(skb, send_fragments(skb));
	if (unlikely(pkt->path.must_fragment) || (step == TO_PLACE && !pkt->path.to.ifindex)) {
		enum drop_reason reason =
			pkt->path.must_fragment ? DROP_UNSUPPORTED : encapsulate(skb);

		if (unlikely(reason == DROP_UNSUPPORTED) && !set_vlan(skb, 0) &&
		    !rewrite_macs(skb, pkt))
			return finish(skb, SKB_INJECT | pkt->path.to.vni);
		return reason ? stop(skb, reason) : send_tunnel(skb, pkt);
	}
	if (step == TO_PLACE)
		return set_vlan(skb, 0) ? stop(skb, DROP_INTERNAL_ERROR) :
					  send_to_port(skb, SKB_TRUSTED | pkt->path.to.ifindex);
	network = find_network(pkt->path.to.vni);
	if (!network)
		return stop(skb, DROP_UNKNOWN_VNI);
	if (step == TO_FLOOD && may_be_tunnel_gso(skb, pkt))
		return finish(skb, SKB_INJECT | pkt->path.to.vni);
	return step == TO_PHYSICAL ? send_physical(skb, pkt, network) : send_everyone(skb, network);
}

/* Prepares the way for an answer whose recipient is not on the other end of this device. */
INLINE enum step address_answer(struct __sk_buff *skb, struct packet *pkt, __u32 vni, __u32 router)
{
	enum drop_reason reason = parse(skb, pkt);

	start_path(pkt);
	pkt->path.vni = vni;
	pkt->path.router = router;
	pkt->path.no_hop = true;
	return unless(pkt, reason, TO_ROUTE);
}
