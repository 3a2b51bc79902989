/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* A packet meets its port's flows: it continues one, or is judged and opens one. Either way
 * pkt->out and pkt->path then say how it is translated.
 */
#pragma once

#include "lookup.h"
#include "nat.h"

INLINE const struct mac *peer_mac(const struct packet *pkt)
{
	return pkt->arrival == ARRIVAL_FROM_PORT ? &pkt->ethernet.destination :
						   &pkt->ethernet.source;
}

/* Returns 1 if the flow may carry this packet, 0 if it is forgotten and the packet must be judged
 * afresh, or a drop. That is how a changed rule, pool or floating IP takes effect at once.
 */
INLINE int flow_stands(struct packet *pkt, struct flow *flow)
{
	__u32 generation = read_signal(SIGNAL_GENERATION);
	int refusal;

	if (unlikely(flow_expired(&pkt->key, flow, pkt->now) ||
		     (opens_connection(pkt) && flow->state >= FLOW_CLOSING)))
		goto forget;
	TRACE(TRACE_FLOW_FOUND, event->outcome = flow->translation, event->object = flow->object,
	      event->member = flow->member);
	if (likely(flow->generation == generation))
		return true;
	if (unlikely(mac_is_zero(&flow->peer)))
		flow->peer = *peer_mac(pkt);
	pkt->flow = *flow;
	if (!translation_valid())
		goto forget;
	refusal = evaluate_policy(pkt);
	if (refusal == -DROP_NO_NEIGHBOR)
		return refusal;
	if (!refusal) {
		flow->source_checked = false;
		flow->generation = generation;
		return true;
	}
	/* A revoked flow lingers, or its answerer's next packet would open it the other way. */
	if (!opens_connection(pkt)) {
		if (flow->kept)
			flow_remove(true);
		return refusal;
	}
forget:
	flow_forget();
	return false;
}

INLINE void start_flow(struct packet *pkt, bool inbound)
{
	__builtin_memset(&pkt->flow, 0, sizeof(pkt->flow));
	pkt->flow.other = pkt->key.tuple;
	pkt->flow.generation = read_signal(SIGNAL_GENERATION);
	pkt->flow.last_seen = pkt->now;
	pkt->flow.service_port = pkt->is.service_port;
	pkt->flow.inbound = inbound;
	pkt->flow.peer = inbound ? pkt->ethernet.source : pkt->ethernet.destination;
	pkt->flow.state = pkt->is.tcp_flags & TCP_RST ? FLOW_CLOSED : FLOW_OPENING;
}

INLINE int open_flow(struct packet *pkt)
{
	struct counter *counter;
	int step;

	pkt->flow.aliased = needs_alias(pkt);
	step = flow_store();
	TRACE(TRACE_FLOW_OPENED, event->outcome = pkt->flow.translation,
	      event->object = pkt->flow.object, event->member = pkt->flow.member);
	if (step || !pkt->flow.object || pkt->flow.state == FLOW_CLOSED)
		return step;
	counter = find_counter(pkt->flow.object, pkt->flow.member);
	if (counter)
		counter->connections++;
	return GO_ON;
}

/* The packet leaves as the wire sees the flow, and from the network of the translated address. */
INLINE void translate_to_wire(context *ctx, struct packet *pkt, const struct flow *flow)
{
	if (flow->translation == TRANSLATION_NONE)
		return;
	sent_by(&pkt->out, &flow->other);
	pkt->path.translated = true;
	if (flow->translation != TRANSLATION_REMAP) {
		pkt->path.vni = flow->vni;
		pkt->path.router = flow->router;
	}
	if (flow->object)
		count_traffic(ctx, pkt, flow->object, flow->member, false);
}

STAGE int open_outbound(context *ctx)
{
	int step;

	USE_PACKET;
	if (pkt->is.is_error)
		return pkt->filtered ? -DROP_NO_FLOW : GO_ON;
	start_flow(pkt, false);
	pkt->flow.router = pkt->path.router;
	if (pkt->flow.router)
		plan_outbound();
	step = evaluate_policy(pkt);
	if (step || mac_is_group(&pkt->ethernet.destination))
		return step;
	/* Picking up a connection lets it survive a move between hosts, unless we chose part of it.
	 */
	pkt->path.picked_up = pkt->is.protocol == IPPROTO_TCP && !(pkt->is.tcp_flags & TCP_SYN);
	if (pkt->flow.translation == TRANSLATION_SNAT) {
		if (pkt->path.picked_up)
			return -DROP_NO_FLOW;
		if (pkt->is.protocol != IPPROTO_TCP && pkt->is.protocol != IPPROTO_UDP &&
		    !is_ping(pkt))
			return -DROP_UNTRANSLATED;
		step = claim_snat_port(ctx);
	}
	step = step ?: open_flow(pkt);
	if (!step)
		translate_to_wire(ctx, pkt, &pkt->flow);
	return step;
}

/* The recent table may have evicted one half of a translated flow; the port's next packet mends it.
 */
INLINE void mend_alias(struct packet *pkt, const struct flow *flow)
{
	struct flow_key alias = alias_key(&pkt->key, flow);

	if (bpf_map_lookup_elem(&recent_flows, &alias))
		return;
	pkt->flow = *flow;
	write_alias(pkt, &recent_flows, BPF_NOEXIST);
}

/* path.router is the router that the frame is addressed to, if any. own_mac is whether it comes
 * from the port's main MAC, the only one whose check a flow remembers.
 */
STAGE int track_outbound(context *ctx, __u32 own_mac)
{
	struct flow *flow;
	int stands;

	USE_PACKET;
	set_flow_key(pkt, pkt->port, VIEW_PORT);
	tuple_from_sent(&pkt->key.tuple, &pkt->ends);
	flow = flow_find(&pkt->key);
	if (flow && unlikely(!flow->inbound && flow->router != pkt->path.router)) {
		flow_forget();
		flow = NULL;
	}
	stands = flow ? flow_stands(pkt, flow) : false;
	if (unlikely(stands < 0))
		return stands;
	if (!stands)
		flow = NULL;

	if (pkt->filtered &&
	    unlikely(!flow || !flow->source_checked || !own_mac || pkt->is.is_error)) {
		if (!owns_source(pkt, &pkt->sender))
			return -DROP_SPOOFED_SOURCE;
		if (flow && own_mac && !pkt->is.is_error)
			flow->source_checked = true;
	}
	if (!flow)
		return open_outbound(ctx);
	if (unlikely(flow->translation == TRANSLATION_RELAY))
		return -DROP_UNSUPPORTED;
	if (unlikely(!flow->kept && flow->aliased && flow->state != FLOW_CLOSED))
		mend_alias(pkt, flow);
	translate_to_wire(ctx, pkt, flow);
	flow_advance(pkt, flow, !flow->inbound);
	return GO_ON;
}

/* The packet goes on as the workload sees the flow or, if it is relayed, as the member does. */
INLINE int translate_to_port(context *ctx, struct packet *pkt, const struct flow *flow)
{
	struct member *member;

	if (flow->translation == TRANSLATION_NONE)
		return GO_ON;
	pkt->path.translated = true;
	if (flow->object)
		count_traffic(ctx, pkt, flow->object, flow->member, true);
	if (likely(flow->translation != TRANSLATION_RELAY)) {
		received_by(&pkt->out, &pkt->key.tuple);
		pkt->path.routed = flow->translation == TRANSLATION_FLOATING ||
				   flow->translation == TRANSLATION_SNAT;
		return GO_ON;
	}
	member = find_member(flow->member);
	if (!member)
		return -DROP_NO_MEMBER;
	sent_by(&pkt->out, &pkt->key.tuple);
	pkt->path.vni = pkt->port_vni;
	pkt->path.router = member->relay_router;
	return RELAYED;
}

/* The router that has just forwarded the frame, or 0. */
INLINE __u32 sending_router(const struct packet *pkt)
{
	struct endpoint *sender = find_endpoint(pkt->port_vni, &pkt->ethernet.source);

	return sender ? sender->router : 0;
}

INLINE void note_sender(struct packet *pkt)
{
	struct endpoint *sender = find_endpoint(pkt->port_vni, &pkt->ethernet.source);

	if (!sender)
		return;
	pkt->flow.router = sender->router;
	pkt->flow.via_stranger = sender->guest && sender->guest != pkt->project;
}

STAGE int open_inbound(context *ctx, __u32 steered)
{
	int step = GO_ON;

	USE_PACKET;
	if (pkt->is.is_error)
		return pkt->filtered || steered ? -DROP_NO_FLOW : GO_ON;
	pkt->key.view = VIEW_PORT;
	tuple_from_received(&pkt->key.tuple, &pkt->ends);
	start_flow(pkt, true);
	if (steered)
		step = plan_inbound();
	else
		note_sender(pkt);
	step = step ?: evaluate_policy(pkt);
	if (step || mac_is_group(&pkt->ethernet.destination))
		return step;
	step = avoid_clash() ?: open_flow(pkt);
	return step ?: translate_to_port(ctx, pkt, &pkt->flow);
}

/* steered is the network of the front address that the packet is for, or 0. */
STAGE int track_inbound(context *ctx, __u32 steered)
{
	struct flow *flow;
	bool from_opener;
	int step;

	USE_PACKET;
	set_flow_key(pkt, pkt->port, VIEW_PORT);
	tuple_from_received(&pkt->key.tuple, &pkt->ends);
	flow = steered ? find_steered(pkt, steered) : find_direct(pkt);
	if (!flow)
		return open_inbound(ctx, steered);
	step = flow_stands(pkt, flow);
	if (step <= 0)
		return step ?: open_inbound(ctx, steered);

	from_opener = flow->inbound;
	if (unlikely(flow->translation == TRANSLATION_RELAY && !steered)) {
		translate_to_wire(ctx, pkt, flow);
		from_opener = false;
		step = RELAYED;
	} else {
		step = translate_to_port(ctx, pkt, flow);
	}
	flow_advance(pkt, flow, from_opener);
	return step;
}
