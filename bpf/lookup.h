/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* Finding the flow of a packet that arrives translated. A flow is kept as its workload sees it.
 * That can be worked out for a floating IP, and for a VIP whose pool has one member on the port,
 * so these flows take one entry and one lookup. Any other has an alias as the wire sees it, which
 * for an established SNAT flow is nearly always a short one.
 *
 * Each function that finds a flow leaves pkt->key on it.
 */
#pragma once

#include "flows.h"
#include "member_hint.h"

INLINE bool is_seen_on_wire_as(const struct flow *flow, const struct ends *ends)
{
	const struct tuple *wire = &flow->other;

	return flow->translation && wire->local_port == ends->destination_port &&
	       wire->remote_port == ends->source_port &&
	       ip_equal(&wire->local, &ends->destination) && ip_equal(&wire->remote, &ends->source);
}

INLINE struct flow *find_translated(struct packet *pkt)
{
	struct flow *flow = flow_find(&pkt->key);

	return flow && is_seen_on_wire_as(flow, &pkt->ends) ? flow : NULL;
}

/* Sets pkt->key to what the alias points at. Returns whether there is one. */
STAGE int read_alias(void)
{
	struct packet *pkt = current_packet();
	struct flow *alias;

	if (!pkt)
		return false;
	pkt->key.view = VIEW_WIRE;
	tuple_from_received(&pkt->key.tuple, &pkt->ends);
	alias = flow_find(&pkt->key);
	pkt->key.view = VIEW_PORT;
	if (alias)
		pkt->key.tuple = alias->other;
	return alias != NULL;
}

INLINE struct flow *follow_alias(struct packet *pkt)
{
	struct flow *flow;

	if (!read_alias())
		return NULL;
	flow = find_translated(pkt);
	if (likely(flow))
		return flow;
	/* Left behind, a kept one would hide the next flow's. */
	pkt->key.view = VIEW_WIRE;
	tuple_from_received(&pkt->key.tuple, &pkt->ends);
	bpf_map_delete_elem(&flows, &pkt->key);
	return NULL;
}

/* For a packet that is not steered. A translated record only resembles its flow, unless a relayed
 * member is answering. A remapped flow outlives the one that it clashed with.
 */
INLINE struct flow *find_direct(struct packet *pkt)
{
	struct flow *flow = flow_find(&pkt->key);

	if (likely(flow && (!flow->translation || flow->translation == TRANSLATION_RELAY)))
		return flow;
	flow = follow_alias(pkt);
	return flow && flow->translation == TRANSLATION_REMAP ? flow : NULL;
}

INLINE bool aim_at_member(struct packet *pkt, __u32 number)
{
	struct member *member = find_member(number);

	if (!member)
		return false;
	pkt->key.tuple.local = member->address;
	pkt->key.tuple.local_port = member->port;
	return true;
}

STAGE int aim_behind_snat(void)
{
	struct packet *pkt = current_packet();

	return pkt && follow_short_alias(&pkt->key);
}

/* Sets pkt->key to what the workload would see of a packet for a front address on that network.
 * Returns how many ways there are to translate it: pkt->key is of use only if there is one.
 */
INLINE __u32 aim_behind_front(struct packet *pkt, __u32 vni)
{
	struct address *frontend = find_address(vni, &pkt->ends.destination);
	struct port_members *own;
	struct service *service;

	if (frontend && frontend->kind == ADDRESS_FLOATING) {
		pkt->key.tuple.local = frontend->inside.ip;
		return 1;
	}
	if (frontend && frontend->kind == ADDRESS_ROUTER)
		return aim_behind_snat();
	if (!frontend || frontend->kind != ADDRESS_VIP)
		return 0;
	service = find_service(&frontend->inside, pkt->is.protocol, pkt->ends.destination_port);
	own = service ? find_port_members(service->pool, pkt->port) : NULL;
	if (!own)
		return 0;
	pkt->search.pool = service->pool;
	if (own->count != 1)
		return own->count;
	if (!aim_at_member(pkt, own->members[0]))
		return 0;
	leave_hint(pkt);
	return 1;
}

static long try_own_member(__u64 index, void *unused)
{
	struct packet *pkt = current_packet();
	struct port_members *own;

	if (!pkt)
		return true;
	own = find_port_members(pkt->search.pool, pkt->port);
	index = (__u32)index;
	OPAQUE(index);
	if (!own || index >= MAX_PORT_MEMBERS)
		return true;
	pkt->search.found = aim_at_member(pkt, own->members[index]) && find_translated(pkt);
	return pkt->search.found != 0;
}

/* pkt->key is the packet's own tuple, in the port's view. */
INLINE struct flow *find_steered(struct packet *pkt, __u32 vni)
{
	struct flow *flow;
	__u32 ways;

	if (follow_hint(pkt)) {
		flow = find_translated(pkt);
		/* An older one may be that of a member that has since been replaced. */
		if (likely(flow && flow->generation == read_signal(SIGNAL_GENERATION)))
			return flow;
		tuple_from_received(&pkt->key.tuple, &pkt->ends);
	}
	ways = aim_behind_front(pkt, vni);
	flow = ways == 1 ? find_translated(pkt) : NULL;
	flow = flow ?: follow_alias(pkt);
	if (likely(flow) || ways <= 1)
		return flow;
	/* It may have opened while its member was still alone on the port. */
	pkt->key.view = VIEW_PORT;
	pkt->search.found = false;
	bpf_loop(ways, try_own_member, NULL, 0);
	return pkt->search.found ? flow_find(&pkt->key) : NULL;
}

/* Whether find_steered could not work out the new flow in pkt->flow at once. */
INLINE bool needs_alias(const struct packet *pkt)
{
	const struct flow *flow = &pkt->flow;

	if (flow->translation != TRANSLATION_FLOATING && flow->translation != TRANSLATION_VIP)
		return flow->translation != TRANSLATION_NONE;
	return flow->aliased || flow->other.remote_port != pkt->key.tuple.remote_port ||
	       !ip_equal(&flow->other.remote, &pkt->key.tuple.remote);
}
