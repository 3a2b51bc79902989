/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* An uplink at TC: what XDP does, for uplinks without it, and the rarer work that XDP passes on. */
#pragma once

#include "discovery.h"
#include "edge.h"
#include "liveness.h"
#include "merge.h"
#include "to_port.h"

/* Whether the inner frame is addressed to a router by its number, rather than to a port. */
INLINE bool is_for_router(const struct packet *pkt)
{
	return mark_of(&pkt->ethernet.source) == MARK_OUTBOUND || is_for_slice(&pkt->ethernet);
}

/* A host has sent this through us, for a limit or for lack of a link to the network, or it is an
 * SNAT reply that needs more than delivery. If it is for another host after all, the outer header
 * is rewritten in place: the kernel cannot segment what was encapsulated twice.
 */
STAGE enum step route_for_peer(struct __sk_buff *skb)
{
	struct mac *to;
	__u32 slice;

	USE_PACKET;
	if (parse_payload(skb) || !pkt->is.ip_version)
		return drop(pkt, DROP_MALFORMED);
	to = &pkt->ethernet.destination;
	start_at_wire(pkt, pkt->port_vni);
	pkt->path.source = settings.mac;
	pkt->path.vni = pkt->port_vni;
	pkt->path.router = pkt->path.speaker = mac_number(to);
	pkt->path.no_hop = true;
	if (!is_for_slice(&pkt->ethernet)) {
		end_detour(pkt);
		return TO_ROUTE;
	}
	slice = slice_of_mac(to);
	/* Nothing is answered that was sent to a group. */
	set_mac_number(to, pkt->path.router);
	pkt->path.last_host = true;
	return reach_slice(pkt->path.router, slice);
}

/* Rewrites the outer header in place, as for route_for_peer. */
STAGE verdict pass_on(struct __sk_buff *skb, bool follows_port)
{
	enum drop_reason reason;

	USE_PACKET;
	/* With no router, it is a question for the next edge. */
	if (mark_of(&pkt->path.source) == MARK_OUTBOUND && mac_number(&pkt->path.to.mac) &&
	    !pkt->path.detour)
		return stop(skb, DROP_NO_GATEWAY);
	if (pkt->inner != ETH_HLEN + tunnel_size())
		return stop(skb, DROP_UNSUPPORTED);
	reason = unlikely(crosses_public_qos(pkt)) ? apply_public_qos(skb) : DROP_NONE;
	reason = reason ?: set_tunnel_peer(skb, pkt->path.to.host);
	if (!reason && follows_port)
		reason = mark_passed_on(skb);
	return reason ? stop(skb, reason) : bpf_redirect(pkt->exit_ifindex, 0);
}

/* The sender has yet to hear that the port has moved. */
OWN_FRAME enum step follow_port(struct __sk_buff *skb, struct packet *pkt)
{
	__u16 host = pkt->path.to.host;

	if (parse_payload(skb))
		return drop(pkt, DROP_MALFORMED);
	start_path(pkt);
	pkt->path.to.vni = pkt->port_vni;
	pkt->path.to.host = host;
	return TO_NEW_HOST;
}

INLINE enum step send_for_peer(struct __sk_buff *skb, struct packet *pkt, enum step step)
{
	enum drop_reason reason = decapsulate(skb) ?: parse_payload(skb);

	if (reason)
		return drop(pkt, reason);
	if (unlikely(pkt->is.is_fragment))
		match_fragments(pkt->port_vni);
	step = answer(skb, pkt, commit(skb, step));
	return step == ANSWERED ? address_answer(skb, pkt, pkt->port_vni, pkt->path.speaker) : step;
}

/* What comes out of a tunnel never goes into another, so a flood cannot loop. */
INLINE enum step receive_tunnel(struct __sk_buff *skb, struct packet *pkt)
{
	enum drop_reason reason = decapsulate(skb) ?: parse_payload(skb);
	__u8 mark = mark_of(&pkt->ethernet.source);

	pkt->path.to.ifindex = pkt->recipient;
	if (unlikely(mark == MARK_RELAYED))
		pkt->path.to.ifindex = own_relay(pkt);
	else if (unlikely(!pkt->recipient) && mark == MARK_STEERED) {
		struct station *station = find_station(pkt->port_vni, &pkt->ethernet.destination);

		pkt->path.to.ifindex = station ? station->ifindex : 0;
	}
	if (unlikely(reason))
		return drop(pkt, reason);
	if (likely(pkt->path.to.ifindex))
		return may_need_merging(skb, pkt) ? prepare_merge(skb) : TO_PORT;
	return pkt->recipient_known || mark ? drop(pkt, DROP_NOT_ON_THIS_HOST) : TO_FLOOD;
}

STAGE verdict flood_here(struct __sk_buff *skb)
{
	struct network *network;

	USE_PACKET;
	network = find_network(pkt->port_vni);
	if (!network || network->physical)
		return stop(skb, DROP_NOT_ON_THIS_HOST);
	if (is_discovery(pkt) && !read_claim(skb))
		learn(skb, pkt->peer_host, 0);
	/* A broadcast that finds no port here has not been lost. */
	if (!network->local_vlan)
		return stop(skb, mac_is_group(&pkt->ethernet.destination) ? DROP_NONE :
									    DROP_NOT_ON_THIS_HOST);
	skb->mark = 0;
	return set_vlan(skb, network->local_vlan) ? stop(skb, DROP_INTERNAL_ERROR) :
						    bpf_redirect(settings.trunk_ifindex, 0);
}

/* A machine on the physical network sends through one of our routers. It has no port to hold a
 * flow, so policy is evaluated at the port that the packet reaches.
 */
OWN_FRAME enum step route_from_wire(struct packet *pkt, __u32 router)
{
	struct route *back = find_path(router, &pkt->sender, BY_PACKET, pkt->port_vni);
	struct route *onward = find_path(router, &pkt->ends.destination, BY_PACKET, 0);
	enum drop_reason reason = check_entry(pkt, back, onward);

	if (reason)
		return drop(pkt, reason);
	pkt->path.router = pkt->path.speaker = router;
	pkt->path.vni = back->external ? pkt->port_vni : 0;
	pkt->path.from_wire = true;
	enter_gateway(pkt, router, back->qos);
	pkt->path.ports_only = back->firewall || (onward && onward->firewall);
	return TO_ROUTE;
}

STAGE enum step enter_for_prefix(void)
{
	USE_PACKET;
	return route_from_wire(pkt, pkt->path.router);
}

/* Returns TO_OVS for whatever is not for a router or a frontend. */
STAGE enum step receive_on_segment(struct __sk_buff *skb)
{
	struct endpoint *recipient;
	struct address *wanted;

	USE_PACKET;
	start_at_wire(pkt, pkt->port_vni);
	if (is_discovery(pkt)) {
		if (read_claim(skb))
			return TO_OVS;
		learn(skb, 0, 0);
		note_upstream(pkt);
		wanted = pkt->claim.asks ? find_address(pkt->port_vni, &pkt->claim.wanted) : NULL;
		if (wanted && wanted->announce && (pkt->is.is_arp || !ip_is_zero(&pkt->claim.ip)))
			return answer_for(skb, wanted);
	}
	recipient = find_endpoint(pkt->port_vni, &pkt->ethernet.destination);
	if (!recipient || recipient->kind == ENDPOINT_PORT)
		return TO_OVS;
	if (!pkt->is.ip_version || is_discovery(pkt))
		return CONSUMED;
	if (recipient->kind != ENDPOINT_ROUTER)
		return drop(pkt, DROP_NOT_ON_THIS_HOST);
	/* A switch that has forgotten the MAC floods to every host, and only one must route. */
	return recipient->announce ? route_from_wire(pkt, recipient->router) : CONSUMED;
}

/* The host keeps what is for its own MAC, and gets a copy of each broadcast. */
INLINE verdict bridge(struct __sk_buff *skb, const struct packet *pkt)
{
	struct network *network = find_network(pkt->port_vni);

	if (!network || !network->leg_ifindex || !network->local_vlan ||
	    skb->pkt_type == PACKET_HOST)
		return LEAVE_TO_HOST;
	skb->mark = 0;
	if (!mac_is_group(&pkt->ethernet.destination))
		return bpf_redirect(network->leg_ifindex, 0);
	bpf_clone_redirect(skb, network->leg_ifindex, 0);
	return LEAVE_TO_HOST;
}

/* XDP or prepare_merge has found the port, and passed the frame on so that GRO could merge it. */
INLINE enum step follow_verdict(struct __sk_buff *skb, struct packet *pkt)
{
	enum drop_reason reason = set_vlan(skb, 0) ? DROP_INTERNAL_ERROR : parse_payload(skb);

	pkt->path.to.ifindex = mark_detail(&pkt->ethernet.destination);
	return unless(pkt, reason, TO_PORT);
}

/* Returns TO_PORT for a frame that XDP or a peer has sent to a port of this host. */
STAGE enum step receive_from_uplink(struct __sk_buff *skb)
{
	enum step step;

	USE_PACKET;
	pkt->at_ingress = true;
	pkt->path.vni = 0;
	pkt->ends.destination_port = 0;
	if (parse_ethernet(skb, pkt, 0) ||
	    (skb->vlan_present && skb->vlan_proto != bpf_htons(ETH_P_8021Q))) {
		pkt->ethernet.type = 0;
		return TO_HOST;
	}
	if (mark_of(&pkt->ethernet.destination) == MARK_VERDICT) {
		bool merged = skb->ifindex == settings.merged_ifindex;

		if (merged)
			note_merged(skb, pkt);
		if (merged || lookup(xdp_uplinks, skb->ifindex))
			return follow_verdict(skb, pkt);
	}
	pkt->vlan = skb->vlan_present ? skb->vlan_tci & VLAN_ID_MASK : 0;
	step = classify_wire(skb, pkt);
	if (step != TO_HOST && step != ON_SEGMENT && step != TO_LIVENESS)
		COUNT_AT_UPLINK(pkt, tc, skb->gso_segs ?: 1);
	if (unlikely(step == TO_NEW_HOST))
		return follow_port(skb, pkt);
	if (step != FROM_TUNNEL || unlikely(is_for_router(pkt)))
		return step;
	return receive_tunnel(skb, pkt);
}

INLINE verdict handle_from_uplink(struct __sk_buff *skb, struct packet *pkt)
{
	enum step step = receive_from_uplink(skb);

	if (step == TO_MERGER)
		return bpf_redirect(settings.merger_ifindex, 0);
	if (step == TO_FLOOD)
		return flood_here(skb);
	if (step == TO_NEW_HOST)
		return pass_on(skb, true);
	if (step == TO_HOST || step == ON_SEGMENT || step == TO_LIVENESS) {
		verdict probed = receive_probe(skb, step == TO_LIVENESS);

		if (probed != LEAVE_TO_HOST || step == TO_HOST)
			return probed;
	}
	if (step == FROM_TUNNEL) {
		step = route_for_peer(skb);
		if (step == TO_ROUTE)
			step = route_packet();
		if (step == TO_PLACE && !pkt->path.to.ifindex &&
		    size_on_wire(skb, pkt) <= pkt->path.to.mtu)
			return pass_on(skb, pkt->path.last_host);
		step = send_for_peer(skb, pkt, step);
	} else if (step != TO_PORT && (step != DROPPED || pkt->path.vni)) {
		if (step == ON_SEGMENT)
			step = receive_on_segment(skb);
		else if (step == FOR_PREFIX)
			step = enter_for_prefix();
		if (step == TO_OVS)
			return bridge(skb, pkt);
		if (step == TO_ROUTE || step == TO_BALANCER)
			step = step == TO_ROUTE ? route_packet() : balance();
		step = answer(skb, pkt, commit(skb, step));
		if (step == ANSWERED)
			return bpf_redirect(skb->ifindex, 0);
	}
	return deliver(skb, pkt, step);
}
