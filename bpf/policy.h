/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* Evaluating security groups and firewalls for pkt->flow, with its real client. */
#pragma once

#include "flows.h"
#include "groups.h"
#include "multipath.h"

/* The port that the opener called, as the workload sees it, or the ICMP type and code. */
INLINE __u16 judged_port(const struct flow *flow)
{
	bool called_here = flow->opener != OPENER_PORT && flow->translation != TRANSLATION_RELAY;
	__u16 port = called_here ? flow->tuple.local_port : flow->tuple.remote_port;
	__u16 other = called_here ? flow->tuple.remote_port : flow->tuple.local_port;
	bool ipv4 = flow->protocol == IPPROTO_ICMP;

	if (has_ports(flow->protocol) || (!ipv4 && flow->protocol != IPPROTO_ICMPV6))
		return port;
	if (port == PING_PORT)
		return (ipv4 ? ICMP4_ECHO : ICMP6_ECHO) << 8;
	return other == PING_PORT ? (ipv4 ? ICMP4_ECHO_REPLY : ICMP6_ECHO_REPLY) << 8 : port;
}

/* Health checks go straight to a member, never to a frontend. */
STAGE bool is_probe_of_member(void)
{
	struct probe_target target;

	USE_PACKET;
	if (!pkt->query.is_probe || has_frontend(&pkt->flow) || pkt->query.from_stranger)
		return false;
	target = (struct probe_target){
		.vni = pkt->query.peer.vni,
		.project = pkt->project,
		.address = pkt->flow.tuple.local,
		.port = judged_port(&pkt->flow),
		.protocol = pkt->is.protocol,
	};
	/* The targets are written before any port's project. */
	return !pkt->project || bpf_map_lookup_elem(&probe_targets, &target);
}

/* DROP_NO_NEIGHBOR means that the verdict waits for the MAC of pkt->neighbor. */
INLINE enum drop_reason evaluate_groups(struct packet *pkt, enum groups which)
{
	struct query *query = &pkt->query;
	bool allowed, placed;

	/* One of Neutron's fixed rules: IPv6 does not work without it. */
	if (which == GROUPS_EGRESS && pkt->is.protocol == IPPROTO_ICMPV6 && pkt->is.ip_version == 6)
		return DROP_NONE;
	set_remote(pkt, &pkt->flow.wire.remote,
		   which == GROUPS_OF_VIP ? pkt->flow.wire.local_port : judged_port(&pkt->flow));
	query->from_stranger = pkt->flow.opener == OPENER_STRANGER;
	allowed = groups_allow(which);
	if (allowed && !query->by_fixed_address)
		return DROP_NONE;
	placed = place_remote();
	if (allowed && (!query->owner || query->owner == pkt->project))
		return DROP_NONE;
	/* Where an address is depends on the whole way there. */
	pkt->flow.depends = DEPENDS_ON_ALL;
	if (allowed || query->needs_place) {
		TRACE(TRACE_PEER, event->address = query->address,
		      event->place.vni = query->peer.vni, event->place.mac = query->peer.mac);
		query->needs_place = false;
		if (groups_allow(which))
			return DROP_NONE;
		if (query->needs_place && !placed &&
		    worth_awaiting(pkt, bpf_map_lookup_elem(&neighbors, &pkt->neighbor)))
			return DROP_NO_NEIGHBOR;
	}
	if (which != GROUPS_INGRESS)
		return which == GROUPS_EGRESS ? DROP_EGRESS_DENIED : DROP_VIP_DENIED;
	return is_probe_of_member() ? DROP_NONE : DROP_INGRESS_DENIED;
}

/* Firewalls see the addresses inside the router: a fixed address or a VIP, never a public one. */
INLINE void set_firewall_query(struct packet *pkt)
{
	const struct tuple *wire = &pkt->flow.wire;
	struct query *query = &pkt->query;
	bool outbound = pkt->flow.opener == OPENER_PORT;

	query->address = outbound ? pkt->flow.tuple.local : wire->remote;
	query->source_port = outbound ? pkt->flow.tuple.local_port : wire->remote_port;
	query->other_address = outbound ? pkt->flow.tuple.remote : pkt->flow.tuple.local;
	query->destination_port = judged_port(&pkt->flow);
	if (is_balanced(&pkt->flow)) {
		query->other_address = pkt->vip.ip;
		query->destination_port = wire->local_port;
	}
	query->router = pkt->flow.router;
}

INLINE enum action apply_firewall(struct packet *pkt, const struct route *route, __u32 direction)
{
	if (!route || !route->firewall)
		return ACTION_ALLOW;
	depend_on(pkt, route->firewall);
	return classify(route->firewall, direction);
}

/* Rules may trust inside addresses, and no real client of a public address has one that SNAT hides.
 */
INLINE bool poses_as_inside(const struct packet *pkt, __u32 router, const struct route *back)
{
	struct route *entry = back && !back->external && !back->scoped ?
				      find_route(router, &pkt->flow.wire.local) :
				      NULL;

	return entry && entry->masquerade;
}

/* Applies the firewalls of the interfaces by which the flow enters and leaves query.router. That
 * then becomes the next of our routers towards the flow's far end, or 0.
 */
STAGE enum drop_reason evaluate_router(void)
{
	struct route *entry, *exit, *away;
	enum action action = ACTION_ALLOW;
	struct address *next;
	bool inbound;

	USE_PACKET;
	inbound = pkt->flow.opener != OPENER_PORT;
	entry = find_path(pkt->query.router, &pkt->query.address, BY_FLOW,
			  inbound ? 0 : pkt->port_vni);
	exit = find_path(pkt->query.router, &pkt->query.other_address, BY_FLOW,
			 inbound ? pkt->port_vni : 0);
	if (inbound && pkt->query.router == pkt->flow.router) {
		/* A frontend can be in the maps without its router and that one's firewalls. */
		if (!exit)
			return DROP_NO_ROUTE;
		if (has_frontend(&pkt->flow) && pkt->flow.vni != exit->vni &&
		    poses_as_inside(pkt, pkt->flow.router, entry))
			return DROP_SPOOFED_SOURCE;
	}
	/* Only what is forwarded is filtered. */
	if (exit && exit->kind != ROUTE_LOCAL &&
	    !(entry && is_balanced(&pkt->flow) && entry->vni == exit->vni &&
	      ip_equal(&entry->local, &exit->local))) {
		action = apply_firewall(pkt, entry, DIRECTION_EGRESS);
		if (action == ACTION_ALLOW)
			action = apply_firewall(pkt, exit, DIRECTION_INGRESS);
	}
	if (action != ACTION_ALLOW)
		return action == ACTION_REJECT ? DROP_FIREWALL_REJECTED : DROP_FIREWALL_DENIED;
	away = inbound ? entry : exit;
	/* A client beside an inner router has still come by way of the floating IP's. */
	next = inbound && pkt->flow.translation == TRANSLATION_FLOATING && away &&
			       away->kind != ROUTE_VIA && pkt->query.router == pkt->flow.router ?
		       find_address(pkt->flow.vni, &pkt->flow.wire.local) :
		       NULL;
	pkt->query.router = next && next->router != pkt->flow.router ? next->router : 0;
	if (!away || away->kind != ROUTE_VIA || away->masquerade)
		return DROP_NONE;
	next = find_address(away->vni, &away->next_hop);
	if (next || !away->external)
		pkt->flow.depends = DEPENDS_ON_ALL;
	if (next && next->kind == ADDRESS_ROUTER)
		pkt->query.router = next->router;
	return DROP_NONE;
}

INLINE bool has_stateful_groups(const struct packet *pkt)
{
	return pkt->filtered && !pkt->stateless;
}

/* In the packet's order: the sender's groups, firewalls, the VIP's groups, the receiver's. */
STAGE enum drop_reason evaluate_policy(void)
{
	enum drop_reason reason = DROP_NONE;
	bool inbound;

	USE_PACKET;
	inbound = pkt->flow.opener != OPENER_PORT;
	if (has_stateful_groups(pkt) && !inbound)
		reason = evaluate_groups(pkt, GROUPS_EGRESS);
	/* The far end may not be a Neutrino port, so this end evaluates every router on the way. */
	set_firewall_query(pkt);
	for (int i = 0; i < MAX_ROUTERS && !reason && pkt->query.router; i++)
		reason = evaluate_router();
	if (!reason && is_balanced(&pkt->flow) && pkt->vip_filtered)
		reason = evaluate_groups(pkt, GROUPS_OF_VIP);
	if (!reason && has_stateful_groups(pkt) && inbound)
		reason = evaluate_groups(pkt, GROUPS_INGRESS);
	return reason;
}

/* The router that has just forwarded the frame, or 0. It is noted in pkt->flow. */
OWN_FRAME __u32 sending_router(struct packet *pkt)
{
	struct endpoint *sender = find_endpoint(pkt->port_vni, &pkt->ethernet.source);

	if (sender && sender->guest && sender->guest != pkt->project)
		pkt->flow.opener = OPENER_STRANGER;
	return pkt->flow.router = sender ? sender->router : 0;
}

OWN_FRAME bool owns_source(const struct packet *pkt, const struct ip *address)
{
	struct source_key key = {
		.bits = WHOLE_KEY(struct source_key),
		.port = pkt->port,
		.mac = pkt->ethernet.source,
		.ip_version = ip_is_v4(address) ? 4 : 6,
		.address = *address,
	};

	return bpf_map_lookup_elem(&sources, &key);
}
