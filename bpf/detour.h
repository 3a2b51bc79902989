/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* A limit that many ports share is kept by one host: a router's or VIP's active one. Others send
 * it the traffic as a host without an external link would, and it routes each packet again.
 */
#pragma once

#include "flows.h"

/* The detail of such a frame's MARK_OUTBOUND. */
enum detour {
	DETOUR_LEAVING = 1,  /* for the limits of its source's address, or else of the router */
	DETOUR_ENTERING = 2, /* for those of its destination's address, or else of the router */
	/* Its port's flow will not learn of the member that is picked for it. If the limit goes,
	 * the port's host must be able to find the same one. */
	DETOUR_BY_HASH = 4,
};

INLINE bool crosses_public_qos(const struct packet *pkt)
{
	return pkt->path.leaving | pkt->path.entering;
}

/* Sends the packet to the host that keeps the limits, if that is another and can be reached. */
INLINE bool detour_for(struct packet *pkt, __u32 number, enum detour why)
{
	struct public_qos *qos = number ? find_public_qos(number) : NULL;
	struct route *route;
	struct host *keeper;

	if (!qos || !qos->router || !has_limit(why == DETOUR_LEAVING ? &qos->sent : &qos->received))
		return false;
	route = find_route(qos->router, &qos->outside.ip);
	keeper = route ? lookup(hosts, route->via_host) : NULL;
	if (!keeper || !keeper->ifindex)
		return false;
	/* The tunnel's MTU is checked here, and the rest of the way by that host. */
	pkt->path.to =
		(struct place){ .vni = qos->outside.vni, .host = route->via_host, .mtu = 0xffff };
	pkt->path.detour = why | (pkt->path.own_flow || pkt->path.by_hash ? DETOUR_BY_HASH : 0);
	set_outbound_mac(&pkt->path.to.mac, qos->router, route->via_host);
	set_mark(&pkt->path.source, MARK_OUTBOUND, pkt->path.detour);
	TRACE(TRACE_DETOUR, event->object = number, event->place = pkt->path.to);
	return true;
}

/* Its connection is older than the limit, and the keeper might pick another member for it. */
INLINE bool has_own_member(const struct packet *pkt)
{
	struct flow *own = flow_at(pkt->path.own_flow);

	return own && own->member;
}

/* Hosts may disagree on who keeps a limit, so a packet makes at most one detour for each end. */
STAGE bool take_detour(void)
{
	bool from_peer;

	USE_PACKET;
	from_peer = mark_of(&pkt->ethernet.source) == MARK_OUTBOUND;
	if (!from_peer && !has_own_member(pkt) &&
	    detour_for(pkt, pkt->path.leaving, DETOUR_LEAVING))
		return true;
	return (!from_peer || pkt->path.leaving) &&
	       detour_for(pkt, pkt->path.entering, DETOUR_ENTERING);
}

/* At the far end. path.router and path.vni are set. */
INLINE void end_detour(struct packet *pkt)
{
	/* With no router, it is a question for the next edge, and its detail a count. */
	__u32 why = pkt->path.router ? mark_detail(&pkt->ethernet.source) : 0;
	struct address *source;

	pkt->path.by_hash = why & DETOUR_BY_HASH;
	if (why & DETOUR_ENTERING && !find_static_address(pkt->path.vni, &pkt->ends.destination))
		pkt->path.entering = pkt->path.router;
	if (!(why & DETOUR_LEAVING))
		return;
	source = find_address(pkt->path.vni, &pkt->ends.source);
	pkt->path.leaving =
		source && source->kind >= ADDRESS_ROUTER ? qos_number(source) : pkt->path.router;
}
