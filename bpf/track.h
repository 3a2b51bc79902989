/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* A packet meets its port's flows: it continues one, or policy lets it open one. Either way
 * pkt->out and pkt->path then say how it is translated.
 */
#pragma once

#include "relay.h"
#include "stateless.h"

/* How far past the other end's last acknowledgement we believe a reset. The workload's own
 * may follow all that it has in flight.
 */
#define RESET_WINDOW	 (1 << 20)
#define OWN_RESET_WINDOW (1 << 25)
/* A flow's directions run on different CPUs, so it notes acknowledgements this coarsely. */
#define TCP_ACK_STEP (1 << 16)

OWN_FRAME enum flow_state state_after_tcp(const struct packet *pkt, struct flow *flow,
					  enum flow_state state, bool from_opener)
{
	__u32 *own_ack = from_opener ? &flow->opener_ack : &flow->answerer_ack;
	__u32 *other_ack = from_opener ? &flow->answerer_ack : &flow->opener_ack;
	__u8 flags = pkt->is.tcp_flags;

	if (unlikely(flags & TCP_RST)) {
		__u32 window = pkt->arrival == ARRIVAL_FROM_PORT ? OWN_RESET_WINDOW : RESET_WINDOW;

		return state < FLOW_ESTABLISHED || pkt->sequence - *other_ack < window ?
			       FLOW_CLOSED :
			       state;
	}
	if (unlikely(!(flags & TCP_ACK))) {
		/* Another attempt from the same port has its own timeout. */
		if (state == FLOW_OPENING && from_opener && *other_ack != pkt->sequence + 1) {
			*other_ack = pkt->sequence + 1;
			flow->last_seen = pkt->now;
		}
		return state;
	}
	if (unlikely(state < FLOW_ESTABLISHED)) {
		if (!from_opener) {
			*own_ack = pkt->acknowledged;
			*other_ack = pkt->sequence;
			return FLOW_ANSWERED;
		}
		/* Only an opener that hears the answer can acknowledge it, so no forger is kept. */
		if (state != FLOW_ANSWERED || pkt->acknowledged - *own_ack >= TCP_ACK_STEP)
			return state;
		state = FLOW_ESTABLISHED;
	}
	/* The agent needs the exact ones for its resets. One that comes late is left out. */
	if (pkt->acknowledged - *own_ack >= (flow->timeout_bits ? 1 : TCP_ACK_STEP) &&
	    *own_ack - pkt->acknowledged > 2 * TCP_ACK_STEP)
		*own_ack = pkt->acknowledged;
	if (likely(!(flags & TCP_FIN)))
		return state;
	return from_opener ? FLOW_OPENER_CLOSED : FLOW_ANSWERER_CLOSED;
}

/* Notes a packet of the flow, with at most one write a second to the line that CPUs share. */
INLINE void advance(const struct packet *pkt, struct flow *flow, bool from_opener)
{
	enum flow_state state = flow->status.state, next = state;

	if (unlikely(pkt->is.is_error || pkt->is.later_fragment))
		return;
	if (pkt->is.protocol == IPPROTO_TCP)
		next = state_after_tcp(pkt, flow, state, from_opener);
	else if (unlikely(state < FLOW_ESTABLISHED) && (!from_opener || state == FLOW_ANSWERED))
		next = from_opener ? FLOW_ESTABLISHED : FLOW_ANSWERED;
	if (unlikely(next != state))
		flow_settle(pkt->handle, next);
	/* The opening timeout counts from the first SYN. */
	if (likely(flow->last_seen == pkt->now) || (next == FLOW_OPENING && opens_connection(pkt)))
		return;
	flow->last_seen = pkt->now;
	if (flow->translation == TRANSLATION_SNAT)
		hold_public_port(pkt->handle, pkt->now);
	if (likely(flow->status.kept) || next == FLOW_CLOSED)
		return;
	/* One that is not kept lives by being used, and there may be room to keep it now. */
	flow->status.used = true;
	if (is_open(next))
		flow_move(pkt->handle, next);
	flow_index_ways(pkt->handle, false);
}

/* An ended flow is not returned, but stays in pkt->handle until policy admits a new one. */
INLINE struct flow *find_live_flow(struct packet *pkt, enum side side)
{
	struct flow *flow;

	tuple_of(&pkt->key.tuple, &pkt->ends, side == SIDE_SENT);
	pkt->key.owner = pkt->port;
	pkt->key.side = side;
	pkt->key.protocol = pkt->is.protocol;
	pkt->handle = flow_find(&pkt->key, true);
	flow = flow_at(pkt->handle);
	if (!flow || unlikely(flow_expired(flow, pkt->now) ||
			      (opens_connection(pkt) && flow->status.state > FLOW_ESTABLISHED)))
		return NULL;
	TRACE(TRACE_FLOW_FOUND, event->outcome = flow->translation, event->object = flow->object,
	      event->member = is_balanced(flow) ? flow->member : 0);
	return flow;
}

/* Has a changed rule, pool or floating IP take effect at the flow's next packet. DROP_NO_FLOW means
 * that it would now be translated otherwise, so that the packet must open another.
 */
INLINE enum drop_reason revalidate(struct packet *pkt, struct flow *flow)
{
	__u32 generation = read_signal(SIGNAL_GENERATION);
	enum drop_reason reason;

	if (likely(flow->generation == generation))
		return DROP_NONE;
	if (flow->status.state == FLOW_REVOKED || concerns_flow(flow, pkt->ifindex)) {
		/* One from the first release has no peer. */
		if (mac_is_zero(&flow->peer))
			flow->peer = pkt->arrival == ARRIVAL_FROM_PORT ? pkt->ethernet.destination :
									 pkt->ethernet.source;
		copy_flow(&pkt->flow, flow);
		pkt->flow.depends = 0;
		pkt->has_qos = false;
		if (!translation_valid(flow)) {
			flow_settle(pkt->handle, FLOW_FREE);
			return DROP_NO_FLOW;
		}
		reason = evaluate_policy();
		if (reason && reason != DROP_NO_NEIGHBOR && flow->status.state > FLOW_OPENING) {
			flow->last_seen = pkt->now;
			flow_settle(pkt->handle, FLOW_REVOKED);
		}
		if (reason)
			return opens_connection(pkt) ? DROP_NO_FLOW : reason;
		if (flow->status.state == FLOW_REVOKED)
			flow_settle(pkt->handle, FLOW_ESTABLISHED);
		flow->depends = pkt->flow.depends | pkt->has_qos * DEPENDS_ON_QOS;
		flow->source_checked = false;
		flow->hop_stamp = 0;
	}
	flow->generation = generation;
	return DROP_NONE;
}

/* pkt->key has the packet's tuple. */
INLINE enum drop_reason start_flow(struct packet *pkt, enum opener opener, const struct mac *peer)
{
	struct flow *flow = &pkt->flow;

	__builtin_memset(flow, 0, sizeof(*flow));
	flow->owner = pkt->port;
	flow->tuple = flow->wire = pkt->key.tuple;
	flow->protocol = pkt->is.protocol;
	flow->opener = opener;
	flow->last_seen = pkt->now;
	flow->answerer_ack = pkt->sequence + 1;
	flow->generation = read_signal(SIGNAL_GENERATION);
	flow->peer = *peer;
	pkt->watched = pkt->has_qos = false;
	pkt->displaced = 0;
	return unlikely(pkt->now < read_signal(SIGNAL_SWAP_UNTIL)) &&
			       !mac_is_group(&pkt->ethernet.destination) ?
		       DROP_MIGRATING :
		       DROP_NONE;
}

INLINE enum drop_reason store_flow(struct packet *pkt)
{
	struct block_note *note;
	struct counter *counter = NULL;

	if (pkt->handle)
		flow_settle(pkt->handle, FLOW_FREE);
	if (pkt->displaced)
		flow_settle(pkt->displaced, FLOW_FREE);
	pkt->flow.depends |= pkt->has_qos * DEPENDS_ON_QOS;
	pkt->handle = flow_open(&pkt->flow);
	TRACE(TRACE_FLOW_OPENED, event->outcome = pkt->flow.translation,
	      event->object = pkt->flow.object, event->member = pkt->flow.member);
	note = lookup(flow_notes, block_of(pkt->handle));
	if (!note)
		return DROP_FLOW_TABLE_FULL;
	if (pkt->flow.translation == TRANSLATION_SNAT)
		hold_public_port(pkt->handle, pkt->now);
	if (pkt->watched)
		note->changed = true;
	if (unlikely(pkt->is.tcp_flags & TCP_RST))
		flow_settle(pkt->handle, FLOW_CLOSED);
	/* One that is picked up has been counted where it began. */
	if (pkt->flow.object && (pkt->is.protocol != IPPROTO_TCP || opens_connection(pkt)))
		counter = find_counter(pkt->flow.object, pkt->flow.member);
	if (counter)
		counter->connections++;
	return DROP_NONE;
}

/* Only a listener's counters are for each member. */
INLINE void count_translated(context *ctx, const struct packet *pkt, const struct flow *flow,
			     bool in)
{
	if (flow->object)
		count_traffic(ctx, pkt,
			      find_counter(flow->object, is_balanced(flow) ? flow->member : 0), in);
}

/* The flow's public address may have a QoS policy, or belong to a router beyond the port's own. */
OWN_FRAME void leave_by_address(struct packet *pkt, const struct flow *flow)
{
	struct address *public = find_address(flow->vni, &flow->wire.local);

	if (!public)
		return;
	if (!is_balanced(flow))
		cross_to(pkt, public->router);
	if (flow->depends & DEPENDS_ON_QOS)
		pkt->path.leaving = qos_number(public);
}

/* The packet leaves as the wire sees the flow, and from the network of the translated address. */
INLINE void translate_to_wire(context *ctx, struct packet *pkt, const struct flow *flow)
{
	if (flow->translation == TRANSLATION_NONE)
		return;
	ends_of(&pkt->out, &flow->wire, true);
	pkt->path.translated = true;
	if (flow->translation != TRANSLATION_REMAP) {
		pkt->path.vni = flow->vni;
		pkt->path.router = flow->router;
		if (unlikely(flow->depends & (DEPENDS_ON_ALL | DEPENDS_ON_QOS)))
			leave_by_address(pkt, flow);
	}
	count_translated(ctx, pkt, flow, false);
}

/* Leaves pkt->handle 0 if the packet passes with no flow. */
INLINE enum drop_reason open_outbound(context *ctx, struct packet *pkt)
{
	enum drop_reason reason;

	/* With no flow to vouch for it, an error must be about a packet for the port's own address.
	 */
	if (pkt->is.is_error && !(pkt->stateless && owns_source(pkt, &pkt->ends.source))) {
		pkt->handle = 0;
		return pkt->filtered ? DROP_NO_FLOW : DROP_NONE;
	}
	reason = start_flow(pkt, OPENER_PORT, &pkt->ethernet.destination);
	pkt->flow.router = pkt->path.router;
	if (pkt->flow.router)
		plan_outbound(true);
	if (unlikely(pkt->stateless) && is_settled_statelessly(pkt, &reason))
		return reason;
	reason = reason ?: evaluate_policy();
	if (reason || mac_is_group(&pkt->ethernet.destination)) {
		pkt->handle = 0;
		return reason;
	}
	/* Picking up a connection lets it survive its port's move, unless we chose part of it. */
	pkt->path.picked_up = pkt->is.protocol == IPPROTO_TCP && !(pkt->is.tcp_flags & TCP_SYN);
	if (pkt->flow.translation == TRANSLATION_SNAT) {
		if (pkt->path.picked_up)
			return DROP_NO_FLOW;
		if (pkt->is.protocol != IPPROTO_TCP && pkt->is.protocol != IPPROTO_UDP &&
		    !is_ping(pkt))
			return DROP_UNTRANSLATED;
		reason = claim_snat_port(ctx);
	}
	return reason ?: store_flow(pkt);
}

/* flow is what find_live_flow gave, and path.router the router that the frame is addressed to.
 * own_mac is whether it comes from the port's main MAC, the only one whose check a flow remembers.
 */
INLINE enum drop_reason track_outbound(context *ctx, struct packet *pkt, struct flow *flow,
				       bool own_mac)
{
	enum drop_reason reason = flow ? revalidate(pkt, flow) : DROP_NO_FLOW;

	if (unlikely(reason && reason != DROP_NO_FLOW))
		return reason;
	if (reason || unlikely(flow->opener == OPENER_PORT && flow->router != pkt->path.router))
		flow = NULL;
	if (pkt->filtered &&
	    unlikely(!flow || !flow->source_checked || !own_mac || pkt->is.is_error)) {
		if (!owns_source(pkt, &pkt->sender))
			return DROP_SPOOFED_SOURCE;
		if (flow && own_mac && !pkt->is.is_error)
			flow->source_checked = true;
	}
	if (likely(flow)) {
		reason = unlikely(pkt->stateless) ? judge_packet(flow) : DROP_NONE;
		if (unlikely(reason))
			return reason;
		advance(pkt, flow, flow->opener == OPENER_PORT);
	} else {
		reason = open_outbound(ctx, pkt);
		flow = flow_at(pkt->handle);
		if (reason || !flow)
			return reason;
	}
	translate_to_wire(ctx, pkt, flow);
	if (flow->opener == OPENER_PORT)
		pkt->path.own_flow = pkt->handle;
	return flow_is(flow, pkt->handle) ? DROP_NONE : DROP_FLOW_TABLE_FULL;
}

/* The packet goes on as the workload sees the flow or, if it is relayed, as the member does. */
INLINE enum step translate_to_port(context *ctx, struct packet *pkt, const struct flow *flow)
{
	struct member *member;

	if (flow->translation == TRANSLATION_NONE)
		return GO_ON;
	pkt->path.translated = true;
	count_translated(ctx, pkt, flow, true);
	if (likely(flow->translation != TRANSLATION_RELAY)) {
		ends_of(&pkt->out, &flow->tuple, false);
		if (unlikely(flow->depends & DEPENDS_ON_QOS) &&
		    flow->translation == TRANSLATION_FLOATING)
			pkt->path.entering = flow->object;
		pkt->path.routed = flow->translation != TRANSLATION_VIP &&
				   flow->translation != TRANSLATION_REMAP;
		return GO_ON;
	}
	member = find_member(flow->member);
	if (!member)
		return drop(pkt, DROP_NO_MEMBER);
	ends_of(&pkt->out, &flow->tuple, true);
	pkt->path.vni = pkt->port_vni;
	pkt->path.router = pkt->path.speaker = member->relay_router;
	return TO_ROUTE;
}

/* Leaves pkt->handle 0 if the packet passes with no flow. */
INLINE enum drop_reason open_inbound(struct packet *pkt)
{
	enum drop_reason reason;
	bool to_group;

	if (pkt->is.is_error && (!pkt->stateless || pkt->path.steered)) {
		pkt->handle = 0;
		return pkt->filtered || pkt->path.steered ? DROP_NO_FLOW : DROP_NONE;
	}
	reason = start_flow(pkt, OPENER_NETWORK, &pkt->ethernet.source);
	if (pkt->path.steered)
		reason = reason ?: plan_inbound();
	else
		sending_router(pkt);
	if (pkt->path.steered && reason)
		return reason;
	to_group = mac_is_group(&pkt->ethernet.destination);
	/* In this order, policy runs while the index is still being read. */
	if (likely(!to_group && !pkt->is.is_error))
		reason = reason ?: avoid_clash();
	if (unlikely(pkt->stateless) && is_settled_statelessly(pkt, &reason))
		return reason;
	reason = reason ?: evaluate_policy();
	if (likely(!to_group))
		return reason ?: store_flow(pkt);
	pkt->handle = 0;
	return reason;
}

/* Returns GO_ON to deliver. For a relayed connection it is TO_ROUTE, by the same port, or TO_PLACE
 * if another host may have it.
 */
INLINE enum step track_inbound(context *ctx, struct packet *pkt)
{
	enum drop_reason reason;
	struct flow *flow;
	bool from_member;
	enum step step = TO_ROUTE;

	flow = find_live_flow(pkt, pkt->path.steered ? SIDE_STEERED : SIDE_DIRECT);
	reason = flow ? revalidate(pkt, flow) : DROP_NO_FLOW;
	from_member =
		!reason && unlikely(flow->translation == TRANSLATION_RELAY) && !pkt->path.steered;
	if (likely(!reason)) {
		reason = unlikely(pkt->stateless) ? judge_packet(flow) : DROP_NONE;
		if (unlikely(reason))
			return drop(pkt, reason);
		advance(pkt, flow, flow->opener != OPENER_PORT && !from_member);
	} else {
		if (unlikely(mark_of(&pkt->ethernet.source) == MARK_RELAYED) && !flow &&
		    ask_other_relay())
			return TO_PLACE;
		reason = reason == DROP_NO_FLOW ? open_inbound(pkt) : reason;
		flow = flow_at(pkt->handle);
		if (reason || !flow)
			return unless(pkt, reason, GO_ON);
	}
	if (from_member)
		translate_to_wire(ctx, pkt, flow);
	else
		step = translate_to_port(ctx, pkt, flow);
	return flow_is(flow, pkt->handle) ? step : drop(pkt, DROP_FLOW_TABLE_FULL);
}
