/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* A port whose security groups are stateless. They judge each packet by itself, and its flows, if
 * it has any, answer only for translations, firewalls and a VIP's groups.
 */
#pragma once

#include "nat.h"

/* Has pkt->flow describe a packet of an open flow, as if that packet were opening it. */
OWN_FRAME void pose_as_opener(struct packet *pkt, const struct flow *open)
{
	bool sent = pkt->arrival == ARRIVAL_FROM_PORT;

	copy_flow(&pkt->flow, open);
	pkt->flow.opener = sent ? OPENER_PORT : OPENER_NETWORK;
	pkt->flow.peer = sent ? pkt->ethernet.destination : pkt->ethernet.source;
	pkt->flow.tuple.remote_port = open->wire.remote_port;
	if (has_frontend(open))
		return;
	if (sent)
		pkt->flow.router = pkt->path.router;
	else
		sending_router(pkt);
}

/* Has it describe the packet that this one answers, or that this error quotes. */
INLINE void turn_flow_round(struct packet *pkt)
{
	pkt->flow.opener = pkt->flow.opener == OPENER_PORT ? OPENER_NETWORK : OPENER_PORT;
}

INLINE bool is_too_big(const struct packet *pkt)
{
	return pkt->is.ip_version == 4 ? pkt->is.service_port == (ICMP4_UNREACHABLE << 8 | 4) :
					 pkt->is.service_port >> 8 == ICMP6_TOO_BIG;
}

/* Has it describe an error as the ICMP packet that it is. */
OWN_FRAME void pose_as_icmp(struct packet *pkt)
{
	pkt->flow.protocol = pkt->is.protocol =
		pkt->is.ip_version == 4 ? IPPROTO_ICMP : IPPROTO_ICMPV6;
	pkt->flow.tuple.local_port = pkt->flow.tuple.remote_port = pkt->is.service_port;
	if (pkt->arrival != ARRIVAL_FROM_PORT)
		pkt->flow.wire.remote = pkt->sender;
}

OWN_FRAME void set_flow_aside(struct packet *pkt)
{
	copy_flow(&pkt->judged, &pkt->flow);
}

OWN_FRAME void take_flow_back(struct packet *pkt)
{
	copy_flow(&pkt->flow, &pkt->judged);
	pkt->is.protocol = pkt->flow.protocol;
}

/* Judges a packet of the open flow or, with none, the one that is opening pkt->flow. That is left
 * as it was if the packet is allowed. Two kinds need no rule: "too big", if the packet that it is
 * about would pass, and a member's answer to a health check.
 */
STAGE enum drop_reason judge_packet(const struct flow *open)
{
	enum drop_reason denial = DROP_NONE;

	USE_PACKET;
	if (open)
		pose_as_opener(pkt, open);
	TRACE(TRACE_STATELESS, event->object = pkt->port);
	set_flow_aside(pkt);
	if (unlikely(pkt->is.is_error))
		pose_as_icmp(pkt);
#pragma nounroll
	for (int trial = 0; trial < 2; trial++) {
		enum drop_reason reason;

		/* Or clang would keep the addresses of its fields on the stack. */
		OPAQUE(pkt);
		reason = evaluate_groups(pkt, pkt->flow.opener == OPENER_PORT ? GROUPS_EGRESS :
										GROUPS_INGRESS);
		take_flow_back(pkt);
		if (!reason || reason == DROP_NO_NEIGHBOR)
			return reason;
		denial = denial ?: reason;
		turn_flow_round(pkt);
		if (!pkt->is.is_error || !is_too_big(pkt))
			break;
	}
	if (denial != DROP_EGRESS_DENIED || opens_connection(pkt) || !is_probe_of_member())
		return denial;
	turn_flow_round(pkt);
	return DROP_NONE;
}

INLINE bool is_vip(const struct address *address)
{
	return address && address->kind == ADDRESS_VIP;
}

/* Whether the packet that is opening pkt->flow needs it: for its translation, for a firewall that
 * must know the replies, to keep its member, or to keep its replies from a floating IP.
 */
STAGE bool needs_flow(void)
{
	const struct ip *remote;
	__u32 router;

	USE_PACKET;
	remote = &pkt->flow.tuple.remote;
	router = pkt->flow.router;
	if (pkt->flow.translation != TRANSLATION_NONE ||
	    (pkt->path.vni && is_vip(find_address(pkt->path.vni, remote))))
		return true;
#pragma nounroll
	for (int i = 0; i < MAX_ROUTERS && router; i++) {
		struct route *near =
			find_path(router, &pkt->flow.tuple.local, BY_FLOW, pkt->port_vni);
		struct route *away = find_path(router, remote, BY_FLOW, 0);
		struct address *next;

		/* A router that is not in the maps may have firewalls. */
		if (!near || near->firewall || (away && away->firewall))
			return true;
		if (!away)
			break;
		if (pkt->flow.opener == OPENER_PORT ? is_vip(find_address(away->vni, remote)) :
						      away->external && find_floating_ip(pkt))
			return true;
		next = away->kind == ROUTE_VIA ? find_address(away->vni, &away->next_hop) : NULL;
		router = next && next->kind == ADDRESS_ROUTER ? next->router : 0;
	}
	return false;
}

/* For a packet with no flow. Returns whether that is settled without one, as *reason says. */
INLINE bool is_settled_statelessly(struct packet *pkt, enum drop_reason *reason)
{
	enum drop_reason denial = judge_packet(NULL);

	if (!denial && needs_flow()) {
		if (!pkt->is.is_error)
			return false;
		denial = DROP_NO_FLOW;
	}
	if (!denial)
		TRACE(TRACE_NO_FLOW, event->object = pkt->port);
	pkt->handle = 0;
	*reason = denial;
	return true;
}
