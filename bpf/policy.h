/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* Evaluating security groups and firewalls for pkt->flow, whose key is pkt->key. */
#pragma once

#include "groups.h"

/* The flow as the network sees it. Policy applies to the real client, before translation. */
INLINE const struct tuple *wire_tuple(const struct packet *pkt)
{
	return pkt->flow.translation == TRANSLATION_NONE ? &pkt->key.tuple : &pkt->flow.other;
}

/* Health checks go straight to a member, never to a frontend. */
STAGE int is_probe_of_member(void)
{
	struct packet *pkt = current_packet();
	struct probe_target target;

	if (!pkt || !pkt->query.is_probe || pkt->flow.vni || pkt->flow.via_stranger)
		return false;
	target = (struct probe_target){
		.vni = pkt->query.peer.vni,
		.project = pkt->project,
		.address = pkt->key.tuple.local,
		.port = pkt->flow.service_port,
		.protocol = pkt->key.protocol,
	};
	/* The targets are written before any port's project. */
	return !pkt->project || bpf_map_lookup_elem(&probe_targets, &target);
}

/* DROP_NO_NEIGHBOR means that the verdict waits for the MAC of pkt->neighbor. */
STAGE int evaluate_groups(enum groups which)
{
	struct query *query;
	bool allowed;
	int placed;

	USE_PACKET;
	query = &pkt->query;
	/* One of Neutron's fixed rules: IPv6 does not work without it. */
	if (which == GROUPS_EGRESS && pkt->key.protocol == IPPROTO_ICMPV6 &&
	    pkt->is.ip_version == 6)
		return GO_ON;
	set_remote(pkt, &wire_tuple(pkt)->remote,
		   which == GROUPS_OF_VIP ? pkt->flow.other.local_port : pkt->flow.service_port);
	query->via_stranger = pkt->flow.via_stranger;
	allowed = groups_allow(which);
	if (allowed && !query->by_fixed_address)
		return GO_ON;
	placed = place_remote();
	if (allowed && (!query->owner || query->owner == pkt->project))
		return GO_ON;
	if (allowed || query->needs_place) {
		TRACE(TRACE_PEER, event->address = query->address,
		      event->place.vni = query->peer.vni, event->place.mac = query->peer.mac);
		query->needs_place = false;
		if (groups_allow(which))
			return GO_ON;
		if (query->needs_place && placed == TO_UNRESOLVED &&
		    await_neighbor(pkt, bpf_map_lookup_elem(&neighbors, &pkt->neighbor)) > 0)
			return -DROP_NO_NEIGHBOR;
	}
	if (which != GROUPS_INGRESS)
		return which == GROUPS_EGRESS ? -DROP_EGRESS_DENIED : -DROP_VIP_DENIED;
	return is_probe_of_member() ? GO_ON : -DROP_INGRESS_DENIED;
}

INLINE bool is_balanced(const struct flow *flow)
{
	return flow->translation == TRANSLATION_VIP || flow->translation == TRANSLATION_RELAY;
}

/* Firewalls see the addresses inside the router: a fixed address or a VIP, never a public one. */
INLINE bool set_firewall_query(struct packet *pkt)
{
	const struct tuple *wire = wire_tuple(pkt);
	struct query *query = &pkt->query;
	struct address *frontend;

	query->destination_port = pkt->flow.service_port;
	if (!pkt->flow.inbound) {
		query->address = pkt->key.tuple.local;
		query->source_port = pkt->key.tuple.local_port;
		query->other_address = pkt->key.tuple.remote;
		return true;
	}
	query->address = wire->remote;
	query->source_port = wire->remote_port;
	query->other_address = pkt->key.tuple.local;
	if (!is_balanced(&pkt->flow))
		return true;
	frontend = find_address(pkt->flow.vni, &wire->local);
	if (!frontend)
		return false;
	query->other_address = frontend->inside.ip;
	query->destination_port = wire->local_port;
	return true;
}

/* Applies the firewalls of the interfaces by which the flow enters and leaves a router. */
INLINE int evaluate_interfaces(const struct packet *pkt, const struct route *entry,
			       const struct route *exit)
{
	int action = ACTION_ALLOW;

	/* Only what is forwarded is filtered. */
	if (!exit || exit->kind == ROUTE_LOCAL)
		return GO_ON;
	if (entry && is_balanced(&pkt->flow) && entry->vni == exit->vni &&
	    ip_equal(&entry->local, &exit->local))
		return GO_ON;
	if (entry && entry->firewall)
		action = classify(entry->firewall, DIRECTION_EGRESS);
	if (action == ACTION_ALLOW && exit->firewall)
		action = classify(exit->firewall, DIRECTION_INGRESS);
	if (action == ACTION_ALLOW)
		return GO_ON;
	return action == ACTION_REJECT ? -DROP_FIREWALL_REJECTED : -DROP_FIREWALL_DENIED;
}

/* Returns a drop, or the next of our routers towards the flow's far end, or 0 if there is none. */
STAGE int evaluate_router(__u32 router)
{
	struct route *entry, *exit, *away;
	struct address *next;
	int step;

	USE_PACKET;
	entry = find_route(router, &pkt->query.address);
	exit = find_route(router, &pkt->query.other_address);
	if (unlikely(!exit) && pkt->query.needs_exit)
		return -DROP_NO_ROUTE;
	step = evaluate_interfaces(pkt, entry, exit);
	away = pkt->flow.inbound ? entry : exit;
	if (step || !away || away->kind != ROUTE_VIA || away->masquerade)
		return step;
	next = find_address(away->vni, &away->next_hop);
	return next && next->kind == ADDRESS_ROUTER ? next->router : 0;
}

/* The far end may not be a Neutrino port, so this end evaluates every router on the way. */
STAGE int evaluate_firewalls(void)
{
	int router;

	USE_PACKET;
	if (!set_firewall_query(pkt))
		return -DROP_NO_LISTENER;
	router = pkt->flow.router;
	for (int i = 0; i < MAX_ROUTERS && router > 0; i++) {
		/* A floating IP or a VIP can be in the maps while its router is not. */
		pkt->query.needs_exit = i == 0 && pkt->flow.inbound;
		router = evaluate_router(router);
	}
	return router < 0 ? router : GO_ON;
}

/* In the packet's order: the sender's groups, the firewalls, the VIP's groups and the receiver's.
 */
INLINE int evaluate_policy(const struct packet *pkt)
{
	int step = GO_ON;

	if (pkt->filtered && !pkt->flow.inbound)
		step = evaluate_groups(GROUPS_EGRESS);
	if (!step && pkt->flow.router)
		step = evaluate_firewalls();
	if (!step && is_balanced(&pkt->flow) && pkt->vip_filtered)
		step = evaluate_groups(GROUPS_OF_VIP);
	if (!step && pkt->filtered && pkt->flow.inbound)
		step = evaluate_groups(GROUPS_INGRESS);
	return step;
}

INLINE bool owns_source(const struct packet *pkt, const struct ip *address)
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
