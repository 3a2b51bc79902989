/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* The table of flows. Entries are given out in a ring, so the oldest that is not kept goes first.
 * A flow is named by a handle: its place, counted from 1, and above that its entry's serial.
 *
 * The agent's own programs call these too, and then they leave struct packet alone.
 */
#pragma once

#include "drop.h"
#include "index.h"

/* The loader sets this to the size of flows. */
const volatile __u32 block_count = 1;

#define SERIAL_SHIFT 24

INLINE __u32 block_of(__u32 handle)
{
	return (handle % (1 << SERIAL_SHIFT) - 1) / FLOWS_PER_BLOCK;
}

INLINE struct flow *flow_at(__u32 handle)
{
	struct flow_block *block = lookup(flows, block_of(handle));

	if (!block)
		return NULL;
	OPAQUE(block);
	return &block->flows[(handle - 1) % FLOWS_PER_BLOCK];
}

/* An entry can be given to another flow at any time, so this must follow what was read from it. */
INLINE bool flow_is(const struct flow *flow, __u32 handle)
{
	asm volatile("" ::: "memory");
	return flow->status.serial == handle >> SERIAL_SHIFT;
}

INLINE bool tuple_equal(const struct tuple *a, const struct tuple *b)
{
	return a->local_port == b->local_port && a->remote_port == b->remote_port &&
	       ip_equal(&a->local, &b->local) && ip_equal(&a->remote, &b->remote);
}

INLINE bool has_frontend(const struct flow *flow)
{
	return flow->translation != TRANSLATION_NONE && flow->translation != TRANSLATION_REMAP;
}

/* The side from which its tuple is met. A relayed member's packets arrive at the port too. */
INLINE enum side inner_side(const struct flow *flow)
{
	if (flow->translation == TRANSLATION_CHOICE)
		return SIDE_RECORD;
	return flow->translation == TRANSLATION_RELAY ? SIDE_DIRECT : SIDE_SENT;
}

/* The same for its wire. */
INLINE enum side outer_side(const struct flow *flow)
{
	if (flow->translation == TRANSLATION_CHOICE)
		return SIDE_CHOICE;
	return has_frontend(flow) ? SIDE_STEERED : SIDE_DIRECT;
}

/* Returns the handle if it is the key's flow. The cache may not know a closed one's successor. */
INLINE __u32 check_key(__u32 handle, const struct flow_key *key, const bool cached)
{
	struct flow *flow = flow_at(handle);

	if (!flow || flow->owner != key->owner || flow->protocol != key->protocol ||
	    !tuple_equal(key->side == inner_side(flow) ? &flow->tuple : &flow->wire, &key->tuple))
		return 0;
	return !(cached && flow->status.state == FLOW_CLOSED) && flow_is(flow, handle) ? handle : 0;
}

/* Returns the handle of the key's flow, or 0. Only a packet's own key goes by way of the cache. */
STAGE __u32 flow_find(const struct flow_key *key, bool of_packet)
{
	__u32 handle;
	__u64 hash;

	USE_PACKET;
	if (!key)
		return 0;
	hash = hash_flow(key->owner, key->side, key->protocol, &key->tuple);
	handle = of_packet && worth_recalling(pkt) ? check_key(recall(hash, pkt->now), key, true) :
						     0;
	if (likely(handle)) {
		pkt->uncached = 0;
		return handle;
	}
	handle = check_key(follow_way(way_at(find_way(hash)), hash), key, false);
	if (of_packet)
		offer_to_cache(pkt, hash, handle);
	return handle;
}

INLINE bool flow_expired(const struct flow *flow, __u32 now)
{
	enum flow_state state = flow->status.state;
	const struct timeouts *timeouts = &settings.timeouts;
	__u32 timeout;

	if (likely(flow->last_seen == now))
		return false;
	if (flow->protocol != IPPROTO_TCP)
		timeout = state < FLOW_ESTABLISHED ? timeouts->datagram_opening :
						     timeouts->datagram_established;
	else if (state == FLOW_ESTABLISHED || state == FLOW_REVOKED)
		timeout = timeouts->tcp_established;
	else if (state < FLOW_ESTABLISHED)
		timeout = timeouts->tcp_opening;
	else
		timeout = state == FLOW_CLOSED ? timeouts->tcp_closed : timeouts->tcp_closing;
	return (__s32)(now - flow->last_seen) > (__s32)timeout &&
	       (state == FLOW_CLOSED || (now - flow->last_seen) >> flow->timeout_bits);
}

#ifndef HOOK_XDP

/* Has the flow's two ways lead to it, pinned if it is kept. With release, it only unpins those that
 * still do. Returns whether there was room.
 */
STAGE bool flow_index_ways(__u32 handle, bool release)
{
	__u32 stamp = moment_of(bpf_ktime_get_coarse_ns());
	struct flow *flow = flow_at(handle);

	if (!flow)
		return false;
	if (!release && flow->status.kept)
		stamp |= WAY_PINNED;
	for (int outer = 0; outer < 2; outer++) {
		enum side side = outer ? outer_side(flow) : inner_side(flow);
		bool choice = side == SIDE_CHOICE;
		__u64 hash = hash_flow(choice ? flow->vni : flow->owner, side, flow->protocol,
				       outer ? &flow->wire : &flow->tuple);
		__u32 number = find_way(hash), to = choice ? flow->member : handle;
		struct way *way = way_at(number);
		__u32 was = way ? way->stamp : WAY_CLOSED, led_to = follow_way(way, hash);

		/* A report can come after its client has used the same ports again. */
		if (choice && led_to != to && !(was & WAY_CLOSED) && stamp_age(was, stamp) < YOUNG)
			continue;
		if (!release && !put_way(number, hash, to, stamp))
			return false;
		if (release && led_to == to)
			set_way(number, hash, to,
				choice ? (was & ~WAY_PINNED) | WAY_CLOSED : stamp);
	}
	return true;
}

INLINE bool is_open(enum flow_state state)
{
	return state >= FLOW_ESTABLISHED && state < FLOW_REVOKED;
}

/* Over quota, a flow goes on working. Half of recent_flows always stays for new ones. */
OWN_FRAME bool may_keep(__u32 owner)
{
	struct counts *counts = find_counts(owner);
	bool over_quota = counts && (__s32)counts->kept >= (__s32)settings.flow_quota;

	if (!counts)
		return false;
	if (!over_quota &&
	    flow_ring.kept < (flow_ring.capacity + block_count * FLOWS_PER_BLOCK) / 2)
		return true;
	count_overflow(over_quota ? OVERFLOW_FLOW_QUOTA : OVERFLOW_FLOW_TABLE);
	return false;
}

INLINE enum flow_state next_state(enum flow_state state, enum flow_state wanted)
{
	if (wanted <= FLOW_BUSY || (state == FLOW_REVOKED && wanted == FLOW_ESTABLISHED))
		return wanted;
	if ((state == FLOW_OPENER_CLOSED && wanted == FLOW_ANSWERER_CLOSED) ||
	    (state == FLOW_ANSWERER_CLOSED && wanted == FLOW_OPENER_CLOSED))
		return FLOW_CLOSED;
	return wanted > state ? wanted : state;
}

union status_word {
	struct flow_status is;
	__u32 word;
};

/* Keeps the counts in step with a flow. One can have started again from zero while it lived. */
OWN_FRAME void count_move(__u32 handle, __u32 owner, __u32 listener, int kept, int opened)
{
	struct block_note *note = lookup(flow_notes, block_of(handle));
	struct counts *counts = kept ? find_counts(owner) : NULL;

	if (!note)
		return;
	note->changed = true;
	if (counts && (kept > 0 || (__s32)counts->kept > 0))
		__sync_fetch_and_add(&counts->kept, kept);
	if (kept) {
		__sync_fetch_and_add(&note->kept, kept);
		__sync_fetch_and_add(&flow_ring.kept, kept);
	}
	counts = opened && listener ? find_counts(listener) : NULL;
	if (counts && (opened > 0 || (__s32)counts->open > 0))
		__sync_fetch_and_add(&counts->open, opened);
}

/* Moves the flow on to a state. Returns whether it did. */
STAGE bool flow_move(__u32 handle, enum flow_state wanted)
{
	struct flow *flow = flow_at(handle);
	union status_word old, new;
	__u32 owner, listener;
	int opened;

	if (!flow)
		return false;
	old.word = new.word = *(volatile __u32 *)&flow->status;
	owner = flow->owner;
	listener = is_balanced(flow) ? flow->object : 0;
	new.is.state = next_state(old.is.state, wanted);
	new.is.kept = new.is.state >= FLOW_ESTABLISHED &&new.is.state <= FLOW_REVOKED &&
		      (old.is.kept || may_keep(owner));
	if (new.is.state == FLOW_CLOSED && old.is.state != FLOW_CLOSED)
		new.is.used = old.is.state >= FLOW_ESTABLISHED;
	new.is.serial += wanted <= FLOW_BUSY;
	if (old.is.serial != handle >> SERIAL_SHIFT ||
	    __sync_val_compare_and_swap((__u32 *)&flow->status, old.word, new.word) != old.word)
		return false;
	opened = is_open(new.is.state) - is_open(old.is.state);
	if (new.word != old.word &&
	    (old.is.kept || is_open(old.is.state) || is_open(new.is.state) || new.is.kept))
		count_move(handle, owner, listener, new.is.kept - old.is.kept, opened);
	if (new.is.kept != old.is.kept)
		flow_index_ways(handle, !new.is.kept);
	return true;
}

/* Both ends may close at the same moment, on two CPUs. */
INLINE void flow_settle(__u32 handle, enum flow_state wanted)
{
	if (!flow_move(handle, wanted))
		flow_move(handle, wanted);
}

struct cursor {
	__u32 slot;
	__u32 turn; /* of the ring, when this CPU took the slot's block */
};

TABLE(flow_cursors, PERCPU_ARRAY, __u32, struct cursor, 1, 0);

/* Looks at this CPU's next entry, and sets victim if it may go. */
static long try_entry(__u32 attempt, __u32 *victim)
{
	struct cursor *cursor = lookup(flow_cursors, 0);
	bool full = flow_ring.kept > flow_ring.capacity;
	struct flow *flow;
	__u32 slot;

	if (!cursor)
		return true;
	/* Once the ring has come round, a quiet CPU's block holds the newest flows of another. */
	if (cursor->slot % FLOWS_PER_BLOCK == 0 ||
	    flow_ring.turn - cursor->turn > block_count / 2) {
		struct block_note *note;

		cursor->turn = __sync_fetch_and_add(&flow_ring.turn, 1);
		cursor->slot = cursor->turn % block_count * FLOWS_PER_BLOCK;
		note = lookup(flow_notes, cursor->turn % block_count);
		if (!full && note && note->kept == FLOWS_PER_BLOCK)
			return false;
	}
	slot = ++cursor->slot;
	flow = flow_at(slot);
	if (!flow || flow->status.state == FLOW_BUSY)
		return false;
	if (flow->status.kept) {
		struct counts *counts = full ? find_counts(flow->owner) : NULL;

		if (!full || (counts && counts->kept <= read_signal(SIGNAL_FLOW_SHARE)))
			return false;
		count_overflow(OVERFLOW_FLOW_TABLE);
	} else if (flow->status.used && flow->status.state < FLOW_CLOSED) {
		flow->status.used = false;
		return false;
	}
	*victim = flow->status.serial << SERIAL_SHIFT | slot;
	return true;
}

INLINE void copy_flow(struct flow *to, const struct flow *from)
{
	to->owner = from->owner;
#pragma unroll
	for (__u32 i = 1; i < sizeof(*to) / 8; i++)
		((__u64 *)to)[i] = ((const __u64 *)from)[i];
}

/* Stores a new flow, and returns its handle, or 0. */
STAGE __u32 flow_open(const struct flow *wanted)
{
	struct flow *flow = NULL;
	__u32 handle = 0;

	if (!wanted)
		return 0;
	for (int attempt = 0; attempt < 3 && !flow; attempt++) {
		bpf_loop(1 << 23, try_entry, &handle, 0);
		flow = flow_move(handle, FLOW_BUSY) ? flow_at(handle) : NULL;
	}
	if (!flow)
		return 0;
	handle += 1 << SERIAL_SHIFT;
	copy_flow(flow, wanted);
	flow->status.used = false;
	flow->status.state = FLOW_OPENING;
	return flow_index_ways(handle, false) ? handle : 0;
}

#endif
