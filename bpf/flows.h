/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* Finding, ageing and moving flows. The stages act on the flow that pkt->key names. */
#pragma once

#include "drop.h"
#include "short_alias.h"
#include "shortcut.h"

INLINE struct flow *flow_find(const struct flow_key *key)
{
	return bpf_map_lookup_elem(&flows, key) ?: bpf_map_lookup_elem(&recent_flows, key);
}

INLINE void set_flow_key(struct packet *pkt, __u32 owner, enum flow_view view)
{
	pkt->key.owner = owner;
	pkt->key.view = view;
	pkt->key.protocol = pkt->is.protocol;
	pkt->key.pad = 0;
}

/* The tuple of a packet that leaves the local end. */
INLINE void tuple_from_sent(struct tuple *tuple, const struct ends *ends)
{
	tuple->local = ends->source;
	tuple->remote = ends->destination;
	tuple->local_port = ends->source_port;
	tuple->remote_port = ends->destination_port;
}

INLINE void tuple_from_received(struct tuple *tuple, const struct ends *ends)
{
	tuple->local = ends->destination;
	tuple->remote = ends->source;
	tuple->local_port = ends->destination_port;
	tuple->remote_port = ends->source_port;
}

INLINE void sent_by(struct ends *ends, const struct tuple *tuple)
{
	ends->source = tuple->local;
	ends->destination = tuple->remote;
	ends->source_port = tuple->local_port;
	ends->destination_port = tuple->remote_port;
}

INLINE void received_by(struct ends *ends, const struct tuple *tuple)
{
	ends->source = tuple->remote;
	ends->destination = tuple->local;
	ends->source_port = tuple->remote_port;
	ends->destination_port = tuple->local_port;
}

INLINE bool tuple_equal(const struct tuple *a, const struct tuple *b)
{
	return a->local_port == b->local_port && a->remote_port == b->remote_port &&
	       ip_equal(&a->local, &b->local) && ip_equal(&a->remote, &b->remote);
}

INLINE __u32 flow_timeout(const struct timeouts *timeouts, const struct flow_key *key,
			  const struct flow *flow)
{
	if (key->protocol != IPPROTO_TCP)
		return flow->state == FLOW_OPENING ? timeouts->datagram_opening :
						     timeouts->datagram_established;
	/* A choice sees only the client's half, so it cannot tell a real reset from a forged one.
	 */
	if (flow->state == FLOW_ESTABLISHED || key->view == VIEW_CHOICE)
		return timeouts->tcp_established;
	if (flow->state == FLOW_OPENING)
		return timeouts->tcp_opening;
	return flow->state == FLOW_CLOSING ? timeouts->tcp_closing : timeouts->tcp_closed;
}

/* with_slack allows for packets that took a shortcut, and left no trace in the flow. */
INLINE bool flow_idles(const struct flow_key *key, const struct flow *flow, __u32 now,
		       bool with_slack)
{
	struct settings *host;
	__u32 timeout;

	if (likely(flow->last_seen == now))
		return false;
	host = host_settings();
	if (!host)
		return true;
	timeout = flow_timeout(&host->timeouts, key, flow);
	if (with_slack)
		timeout += shortcut_slack(timeout);
	return (__s32)(now - flow->last_seen) > (__s32)timeout;
}

INLINE bool flow_expired(const struct flow_key *key, const struct flow *flow, __u32 now)
{
	return flow_idles(key, flow, now, key->view == VIEW_CHOICE && flow->kept);
}

/* Leaves the cache line shared between CPUs for all but one packet a second. */
INLINE void flow_touch(struct flow *flow, __u32 now)
{
	if (flow->last_seen != now)
		flow->last_seen = now;
}

INLINE bool has_alias(const struct flow_key *key, const struct flow *flow)
{
	return HOOK_MEETS_PORTS && key->view == VIEW_PORT && flow->aliased;
}

INLINE bool has_short_alias(const struct flow_key *key, const struct flow *flow)
{
	return has_alias(key, flow) && flow->short_alias;
}

INLINE struct flow_key alias_key(const struct flow_key *key, const struct flow *flow)
{
	return (struct flow_key){
		.owner = key->owner,
		.view = VIEW_WIRE,
		.protocol = key->protocol,
		.tuple = flow->other,
	};
}

/* Writes the alias of pkt->flow, which is the same value pointing the other way. */
INLINE long write_alias(struct packet *pkt, void *table, __u64 flags)
{
	struct flow_key alias = alias_key(&pkt->key, &pkt->flow);
	long error;

	pkt->flow.other = pkt->key.tuple;
	error = bpf_map_update_elem(table, &alias, &pkt->flow, flags);
	pkt->flow.other = alias.tuple;
	return error;
}

/* Stores pkt->flow among the recent ones. */
STAGE int flow_store(void)
{
	USE_PACKET;
	pkt->flow.kept = pkt->flow.short_alias = false;
	if (bpf_map_update_elem(&recent_flows, &pkt->key, &pkt->flow, BPF_ANY) ||
	    (has_alias(&pkt->key, &pkt->flow) && write_alias(pkt, &recent_flows, BPF_ANY)))
		return -DROP_FLOW_TABLE_FULL;
	return GO_ON;
}

INLINE void count_kept(const struct packet *pkt, int change)
{
	struct counts *counts = find_counts(pkt->key.owner);
	struct counter *counter;

	if (counts)
		__sync_fetch_and_add(&counts->kept, change);
	if (!pkt->flow.member)
		return;
	if (pkt->key.view == VIEW_CHOICE) {
		counts = find_counts(pkt->flow.member);
		if (counts)
			__sync_fetch_and_add(&counts->kept, change);
		return;
	}
	counter = find_counter(pkt->flow.object, pkt->flow.member);
	if (counter)
		counter->active += change;
}

/* Copies an established flow to where no flood can evict it. Over quota, it stays where it is and
 * goes on working. The recent copy is left to age out: deleting it would let another CPU miss both.
 */
STAGE int flow_keep(void)
{
	struct settings *host = host_settings();
	struct counts *counts;
	struct flow *recent;
	int error;

	USE_PACKET;
	counts = find_counts(pkt->key.owner);
	if (!host || !counts)
		return GO_ON;
	if ((__s32)counts->kept >= (__s32)host->flow_quota) {
		count_overflow(OVERFLOW_FLOW_QUOTA);
		return GO_ON;
	}
	recent = bpf_map_lookup_elem(&recent_flows, &pkt->key);
	if (!recent)
		return GO_ON;
	pkt->flow = *recent;
	pkt->flow.kept = true;
	pkt->flow.short_alias = has_alias(&pkt->key, &pkt->flow) &&
				pkt->flow.translation == TRANSLATION_SNAT && claim_short_alias();
	error = bpf_map_update_elem(&flows, &pkt->key, &pkt->flow, BPF_NOEXIST);
	if (has_short_alias(&pkt->key, &pkt->flow)) {
		if (error)
			release_short_alias();
	} else if (!error && has_alias(&pkt->key, &pkt->flow)) {
		error = write_alias(pkt, &flows, BPF_ANY);
		if (error)
			bpf_map_delete_elem(&flows, &pkt->key);
	}
	if (!error)
		count_kept(pkt, +1);
	else if (error != -EEXIST)
		count_overflow(OVERFLOW_FLOW_TABLE);
	return GO_ON;
}

/* Takes a flow out of the kept table. A closed one lingers among the recent, for its last packets.
 */
STAGE int flow_remove(__u32 linger)
{
	struct flow_key alias;
	struct flow *flow;
	bool short_alias;

	USE_PACKET;
	flow = flow_find(&pkt->key);
	if (!flow)
		return GO_ON;
	pkt->flow = *flow;
	short_alias = has_short_alias(&pkt->key, &pkt->flow);
	if (linger)
		flow_store();
	else
		bpf_map_delete_elem(&recent_flows, &pkt->key);
	/* Of several CPUs, only the one whose delete succeeds may count it. */
	if (!bpf_map_delete_elem(&flows, &pkt->key) && pkt->key.view != VIEW_WIRE) {
		count_kept(pkt, -1);
		if (short_alias)
			release_short_alias();
	}
	if (!has_alias(&pkt->key, &pkt->flow))
		return GO_ON;
	alias = alias_key(&pkt->key, &pkt->flow);
	flow = flow_find(&alias);
	/* A newer flow may have taken over the wire's ports. */
	if (!flow || !tuple_equal(&flow->other, &pkt->key.tuple))
		return GO_ON;
	bpf_map_delete_elem(&flows, &alias);
	if (!linger)
		bpf_map_delete_elem(&recent_flows, &alias);
	return GO_ON;
}

INLINE void flow_forget(void)
{
	flow_remove(false);
}

/* Moves the flow to the table that its state calls for. */
INLINE void flow_file(const struct flow *flow)
{
	if (flow->kept) {
		if (unlikely(flow->state == FLOW_CLOSED))
			flow_remove(true);
	} else if (flow->state == FLOW_ESTABLISHED || flow->state == FLOW_CLOSING) {
		flow_keep();
	}
}

/* How far past an end's last acknowledgement we believe a reset, or the end of a handshake. */
#define TCP_TRUST_WINDOW (1 << 20)
/* A flow's two directions run on different CPUs, so it notes acknowledgements only this coarsely.
 */
#define TCP_ACK_STEP (1 << 16)

INLINE void advance_tcp(const struct packet *pkt, struct flow *flow, bool from_opener)
{
	__u8 flags = pkt->is.tcp_flags;
	__u32 *noted;

	if (unlikely(flags & TCP_RST)) {
		__u32 expected = from_opener ? flow->answerer_ack : flow->opener_ack;

		if (flow->state == FLOW_OPENING || pkt->sequence - expected < TCP_TRUST_WINDOW)
			flow->state = FLOW_CLOSED;
		return;
	}
	if (!(flags & TCP_ACK))
		return;
	if (unlikely(flow->state == FLOW_OPENING)) {
		/* Only an opener that hears the answer can acknowledge it, so a forger never gets
		 * kept. */
		if (!from_opener) {
			flow->answered = true;
			flow->opener_ack = pkt->sequence;
		} else if (flow->answered &&
			   pkt->acknowledged - flow->opener_ack < TCP_TRUST_WINDOW) {
			flow->state = FLOW_ESTABLISHED;
		} else {
			return;
		}
	}
	noted = from_opener ? &flow->opener_ack : &flow->answerer_ack;
	if (pkt->acknowledged - *noted >= TCP_ACK_STEP)
		*noted = pkt->acknowledged;
	if (likely(!(flags & TCP_FIN)))
		return;
	if (from_opener)
		flow->opener_finished = true;
	else
		flow->answerer_finished = true;
	if (flow->opener_finished && flow->answerer_finished)
		flow->state = FLOW_CLOSED;
	else if (flow->state == FLOW_ESTABLISHED)
		flow->state = FLOW_CLOSING;
}

/* Notes a packet of the flow. The pointer is not to be used afterwards. */
INLINE void flow_advance(const struct packet *pkt, struct flow *flow, bool from_opener)
{
	if (unlikely(pkt->is.is_error || pkt->is.later_fragment))
		return;
	flow_touch(flow, pkt->now);
	if (pkt->is.protocol == IPPROTO_TCP) {
		advance_tcp(pkt, flow, from_opener);
	} else if (flow->state == FLOW_OPENING) {
		if (!from_opener)
			flow->answered = true;
		else if (flow->answered)
			flow->state = FLOW_ESTABLISHED;
	}
	flow_file(flow);
}
