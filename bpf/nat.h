/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* Choosing a new flow's translation, and revalidating an open flow's. */
#pragma once

#include "policy.h"
#include "snat.h"

INLINE struct floating_ip *find_floating_ip(const struct packet *pkt)
{
	struct address_key fixed = { .vni = pkt->port_vni, .ip = pkt->flow.tuple.local };

	return bpf_map_lookup_elem(&floating_ips, &fixed);
}

INLINE void note_qos(struct packet *pkt, __u8 qos)
{
	pkt->has_qos = qos & QOS_AT_PORT;
}

/* Returns the router of ours that the route leads to, if that could send the flow's replies back.
 * What a guest router brings must be routed back through it, or it could pose as a neighbour.
 */
INLINE __u32 next_router(struct packet *pkt, const struct route *route)
{
	struct address *next = find_address(route->vni, &route->next_hop);
	struct route *back;

	if (!next || next->kind != ADDRESS_ROUTER ||
	    (route->external && find_static_address(route->vni, &pkt->flow.tuple.remote)))
		return 0;
	back = find_path(next->router, &pkt->flow.tuple.local, BY_FLOW, route->vni);
	if (!back || back->external)
		return 0;
	if (back->vni == route->vni && (!route->guest || ip_equal(&back->next_hop, &route->local)))
		return next->router;
	return back->vni == pkt->port_vni ? next->router : 0;
}

/* Picks the translation for a flow that the port opens through flow.router. It is that of the
 * router by whose gateway the flow leaves.
 */
STAGE enum drop_reason plan_outbound(bool may_float)
{
	__u32 router;

	USE_PACKET;
	pkt->flow.translation = TRANSLATION_NONE;
	router = pkt->flow.router;
#pragma nounroll
	for (int i = 0; i < MAX_ROUTERS && router; i++) {
		struct route *route = find_path(router, &pkt->flow.tuple.remote, BY_FLOW, 0);
		struct floating_ip *floating;

		if (!route || route->kind == ROUTE_LOCAL)
			break;
		if (i)
			pkt->flow.depends = DEPENDS_ON_ALL;
		floating = route->external && may_float ? find_floating_ip(pkt) : NULL;
		if (floating && floating->router == router) {
			pkt->flow.translation = TRANSLATION_FLOATING;
			pkt->flow.object = floating->number;
			pkt->flow.wire.local = floating->outside.ip;
			pkt->flow.vni = floating->outside.vni;
			note_qos(pkt, floating->qos);
			break;
		}
		if (route->masquerade &&
		    !(route->scoped && is_scoped(router, &pkt->flow.tuple.local))) {
			pkt->flow.translation = TRANSLATION_SNAT;
			pkt->flow.object = i ? router : 0;
			pkt->flow.vni = route->vni;
			note_qos(pkt, route->qos);
			break;
		}
		router = route->kind == ROUTE_VIA ? next_router(pkt, route) : 0;
	}
	return DROP_NONE;
}

/* Notes what the listener asks of its flows. */
INLINE void note_vip(struct packet *pkt, const struct address *frontend,
		     const struct service *service)
{
	pkt->flow.timeout_bits = service->timeout_bits;
	pkt->watched = service->timeout_bits || service->algorithm == ALGORITHM_LEAST_CONNECTIONS;
	pkt->vip_filtered = service->filtered;
	pkt->vip = frontend->inside;
	note_qos(pkt, frontend->qos);
	depend_on(pkt, vip_number(&pkt->vip));
}

/* Only an agent that runs can tell that connections elsewhere, or idle ones here, have ended. */
INLINE bool is_at_limit(const struct packet *pkt, const struct service *service)
{
	struct counts *counts;
	struct load *load;

	if (likely(service->connection_limit == ~0U) || pkt->is.tcp_flags & TCP_RST)
		return false;
	counts = find_counts(service->listener);
	load = bpf_map_lookup_elem(&loads, &service->listener);
	return !service->connection_limit ||
	       (counts && load && pkt->now <= load->until &&
		counts->open + load->connections >= service->connection_limit);
}

INLINE enum drop_reason plan_member(struct packet *pkt, const struct address *frontend)
{
	struct service *service =
		find_service(&frontend->inside, pkt->is.protocol, pkt->ends.destination_port);
	bool relayed = mark_of(&pkt->ethernet.source) == MARK_RELAYED;
	struct tuple *seen = &pkt->flow.tuple;
	struct member *member;

	if (!service)
		return DROP_NO_LISTENER;
	if (!admits_client(service, &pkt->ends.source))
		return DROP_CLIENT_NOT_ALLOWED;
	pkt->path.listener = service->listener;
	if (is_at_limit(pkt, service))
		return DROP_CONNECTION_LIMIT;
	note_vip(pkt, frontend, service);
	pkt->flow.object = service->listener;
	pkt->flow.member =
		relayed ? mac_number(&pkt->ethernet.destination) : pick_own_member(pkt, service);
	member = find_member(pkt->flow.member);
	if (!member || member->pool != service->pool)
		return DROP_NO_MEMBER;
	if (member->inside_router &&
	    poses_as_inside(pkt, member->inside_router,
			    find_route(member->inside_router, &seen->remote)))
		return DROP_SPOOFED_SOURCE;
	if (relayed) {
		pkt->flow.translation = TRANSLATION_RELAY;
		seen->local = member->relay_source;
		seen->remote = member->address;
		seen->remote_port = member->port;
		return DROP_NONE;
	}
	pkt->flow.translation = TRANSLATION_VIP;
	seen->local = member->address;
	seen->local_port = member->port ?: seen->local_port;
	/* A member that calls its own VIP would answer itself directly, so it is shown the VIP. */
	if (ip_equal(&seen->remote, &member->address))
		seen->remote = frontend->inside.ip;
	return DROP_NONE;
}

INLINE bool is_here(const struct packet *pkt, const struct place *place,
		    const struct address_key *inside)
{
	return inside->vni == pkt->port_vni &&
	       (place->ifindex == pkt->ifindex || (!place->ifindex && !place->host));
}

/* Policy follows a flow outwards from the port's own router. A client must be on the same side of
 * both. */
STAGE enum drop_reason enter_from_afar(void)
{
	struct floating_ip *floating;
	struct route *back;
	bool near;

	USE_PACKET;
	floating = find_floating_ip(pkt);
	if (!floating || !floating->inner_router)
		return DROP_NONE;
	pkt->flow.router = floating->inner_router;
	pkt->flow.depends = DEPENDS_ON_ALL;
	back = find_route(floating->inner_router, &pkt->flow.tuple.remote);
	if (!back)
		return DROP_SPOOFED_SOURCE;
	near = back->kind != ROUTE_VIA;
	back = find_route(floating->router, &pkt->flow.tuple.remote);
	if (near && (!back || back->external))
		return DROP_SPOOFED_SOURCE;
	return poses_as_inside(pkt, floating->router, back) ? DROP_SPOOFED_SOURCE : DROP_NONE;
}

/* Changes pkt->flow's local end from the wire's to the one that the forwarding leads to. */
STAGE enum drop_reason plan_forwarding(void)
{
	struct forwarding *forwarding = NULL;
	struct address *frontend;
	struct flow *flow;

	USE_PACKET;
	flow = &pkt->flow;
	frontend = find_address(flow->vni, &flow->wire.local);
	if (frontend && frontend->kind == ADDRESS_FORWARDING && frontend->router == flow->router)
		forwarding =
			find_forwarding(frontend->number, flow->protocol, flow->wire.local_port);
	if (!forwarding || !is_here(pkt, &forwarding->place, &forwarding->inside))
		return DROP_NOT_ON_THIS_HOST;
	flow->translation = TRANSLATION_FORWARDING;
	flow->object = forwarding->number;
	note_qos(pkt, frontend->qos);
	depend_on(pkt, frontend->number);
	flow->tuple.local = forwarding->inside.ip;
	flow->tuple.local_port = forwarding->inside_port;
	if (!forwarding->to_one_port)
		flow->tuple.local_port += flow->wire.local_port - forwarding->outside_port;
	/* As for a member that calls its own VIP. */
	if (ip_equal(&flow->tuple.remote, &flow->tuple.local))
		flow->tuple.remote = flow->wire.local;
	return DROP_NONE;
}

/* Sets the translation of a steered flow, and changes its tuple to what the workload will see. */
STAGE enum drop_reason plan_inbound(void)
{
	struct address *frontend;

	USE_PACKET;
	pkt->flow.vni = pkt->path.steered;
	frontend = find_address(pkt->flow.vni, &pkt->ends.destination);
	if (!frontend)
		return DROP_NOT_ON_THIS_HOST;
	pkt->flow.router = frontend->router;
	if (frontend->kind == ADDRESS_VIP)
		return plan_member(pkt, frontend);
	if (frontend->kind == ADDRESS_FORWARDING)
		return plan_forwarding();
	/* Nothing may open a flow through SNAT. */
	if (frontend->kind != ADDRESS_FLOATING)
		return DROP_NO_FLOW;
	if (!is_here(pkt, &frontend->place, &frontend->inside))
		return DROP_NOT_ON_THIS_HOST;
	pkt->flow.translation = TRANSLATION_FLOATING;
	pkt->flow.object = frontend->number;
	note_qos(pkt, frontend->qos);
	pkt->flow.tuple.local = frontend->inside.ip;
	return enter_from_afar();
}

INLINE bool member_valid(struct packet *pkt)
{
	const struct flow *flow = &pkt->flow;
	struct address *frontend = find_address(flow->vni, &flow->wire.local);
	struct service *service;

	if (!frontend || frontend->kind != ADDRESS_VIP || frontend->router != flow->router)
		return false;
	service = find_service(&frontend->inside, pkt->is.protocol, flow->wire.local_port);
	if (!service)
		return false;
	note_vip(pkt, frontend, service);
	return service->listener == flow->object && admits_client(service, &flow->wire.remote) &&
	       keeps_member(service, find_member(flow->member), pkt->is.protocol);
}

/* Whether pkt->flow, a copy of an open flow, would be translated the same way today. */
STAGE bool translation_valid(const struct flow *open)
{
	struct floating_ip *floating;
	struct snat_lease *lease;
	struct flow *flow;

	USE_PACKET;
	flow = &pkt->flow;
	if (!open)
		return false;
	if (is_balanced(flow))
		return member_valid(pkt);
	if (flow->translation == TRANSLATION_FORWARDING)
		return !plan_forwarding() && flow->object == open->object &&
		       tuple_equal(&flow->tuple, &open->tuple);
	if (flow->translation == TRANSLATION_FLOATING && flow->opener != OPENER_PORT) {
		floating = find_floating_ip(pkt);
		note_qos(pkt, floating ? floating->qos : 0);
		return floating && floating->number == flow->object &&
		       (floating->inner_router ?: floating->router) == flow->router &&
		       !enter_from_afar();
	}
	if (flow->opener != OPENER_PORT || !flow->router)
		return true;
	/* A floating IP that came later would cost a TCP connection its source, and so end it. */
	plan_outbound(flow->translation != TRANSLATION_SNAT || flow->protocol != IPPROTO_TCP);
	if (flow->translation != open->translation || flow->object != open->object)
		return false;
	lease = flow->translation == TRANSLATION_SNAT ? find_lease(pkt) : NULL;
	return flow->translation != TRANSLATION_SNAT ||
	       (lease && ip_equal(&lease->address, &flow->wire.local));
}
