/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* The index of connections. A hash has two buckets. A new way replaces the one there that has gone
 * unused for longest, but never a pinned one, so nothing has to remove a way.
 *
 * Pinned ways are found by this hash, so it is part of the layout.
 */
#pragma once

#include "hash.h"
#include "trace_log.h"

/* The loader sets this to the size of flow_index. */
const volatile __u32 bucket_count = 1;

/* The low bits of a hash say whose it is: the port's or, for a choice, the frontend's. */
#define TAG_BITS 9
#define TAG_MASK ((1 << TAG_BITS) - 1)

INLINE __u64 hash_flow(__u32 owner, enum side side, __u8 protocol, const struct tuple *tuple)
{
	const struct ip *local = &tuple->local, *remote = &tuple->remote;
	bool choice = side == SIDE_CHOICE;
	__u64 hash = mix(read_signal(SIGNAL_SECRET), (__u64)owner << 32 | WORDS(local)[3] * choice);
	__u64 tag = hash >> (64 - TAG_BITS + 1) << 1 | choice;

	/* Twice a word: after one round, a change to its top bit could be undone by the next. */
#pragma unroll
	for (int i = 0; i < 4; i++)
		if (i == 3 || !ip_is_v4(local))
			hash = mix(mix(hash, (__u64)WORDS(local)[i] << 32 | WORDS(remote)[i]), 0);
	hash = mix(hash, (__u64)(side << 8 | protocol) << 32 | (__u32)tuple->local_port << 16 |
				 tuple->remote_port);
	return (hash & ~TAG_MASK) | tag;
}

/* The two are in one page of memory, which spares a miss in the TLB. */
INLINE __u32 bucket_of(__u64 hash, const bool second)
{
	return (hash >> 32) * bucket_count >> 32 ^ (second ? (hash >> TAG_BITS) % 32 ?: 1 : 0);
}

/* Ways are numbered from 1. */
INLINE struct way *way_at(__u32 number)
{
	struct bucket *bucket = lookup(flow_index, (number - 1) / WAYS_PER_BUCKET);

	if (!bucket)
		return NULL;
	OPAQUE(bucket);
	return &bucket->ways[(number - 1) % WAYS_PER_BUCKET];
}

/* Returns the way's number, or 0. */
CALLED __u32 find_way(__u64 hash)
{
#pragma unroll
	for (int second = 0; second < 2; second++) {
		__u32 index = bucket_of(hash, second);
		struct bucket *bucket = lookup(flow_index, index);

		if (!bucket)
			return 0;
#pragma unroll
		for (int i = 0; i < WAYS_PER_BUCKET; i++)
			if (bucket->ways[i].hash == hash)
				return index * WAYS_PER_BUCKET + i + 1;
	}
	return 0;
}

/* Another CPU may be taking the way for another hash, so that is checked after reading. */
INLINE __u32 follow_way(volatile struct way *way, __u64 hash)
{
	__u32 to = way ? way->to : 0;

	return to && way->hash == hash ? to : 0;
}

/* A way that has been used within this time may be cached, and may not be reported yet. */
#define YOUNG (3 * MOMENTS_PER_SECOND)

/* Another CPU's clock may be a little ahead. */
INLINE __u32 stamp_age(__u32 stamp, __u32 moment)
{
	return (moment + 2 - stamp) & MOMENT_MASK;
}

INLINE bool is_ongoing(__u32 stamp)
{
	return (stamp & (WAY_HEARD | WAY_CLOSED)) == WAY_HEARD;
}

/* A flood turns a bucket over before a member's host can report a connection. It must then replace
 * its own ways, so this picks the oldest of the owner that has the most unpinned ones there, and an
 * ongoing connection's last.
 */
INLINE __u32 pick_crowding_way(__u32 index, __u32 oldest, __u32 unpinned, __u32 moment)
{
	volatile struct bucket *bucket = lookup(flow_index, index);
	__u64 best = 0;

	for (int turn = 0; bucket && turn < WAYS_PER_BUCKET; turn++) {
		volatile struct way *way = &bucket->ways[(oldest + turn) % WAYS_PER_BUCKET];
		__u64 hash = way->hash, alike = 0;

#pragma unroll
		for (int i = 0; i < WAYS_PER_BUCKET; i++) {
			__u64 unlike = ((bucket->ways[i].hash ^ hash) & TAG_MASK) |
				       (bucket->ways[i].stamp & WAY_PINNED);

			OPAQUE(unlike);
			unlike--;
			OPAQUE(unlike);
			alike += unlike >> 63;
		}
		if (!turn && 2 * alike >= unpinned && !is_ongoing(way->stamp))
			break;
		alike = alike << 32 | !is_ongoing(way->stamp) << 30 |
			stamp_age(way->stamp, moment) << 3 | turn;
		if (alike > best && !(way->stamp & WAY_PINNED) && way->to)
			best = alike;
	}
	return (oldest + best) % WAYS_PER_BUCKET;
}

/* Returns the number of the way that a new hash should take, or 0 if all are pinned. The first
 * bucket is preferred while it is half free, so that most lookups read only that.
 */
CALLED __u32 pick_way(__u64 hash, __u32 moment)
{
	__u32 picked = 0, fewest = WAYS_PER_BUCKET, way;
	__u64 best = 0;

	for (int second = 0; second < 2 && fewest >= WAYS_PER_BUCKET / 2; second++) {
		__u32 index = bucket_of(hash, second), pinned = 0;
		volatile struct bucket *bucket = lookup(flow_index, index);
		__u64 oldest = 0;

		if (!bucket)
			return 0;
		/* With no branch to guess. */
#pragma unroll
		for (int i = 0; i < WAYS_PER_BUCKET; i++) {
			__u64 stamp = bucket->ways[i].stamp, rank;
			__s64 lead, behind;

			rank = (__u64)stamp_age(stamp, moment) << 4 | (WAYS_PER_BUCKET - i);
			stamp >>= 31;
			OPAQUE(stamp);
			rank &= stamp - 1;
			lead = oldest - rank;
			OPAQUE(lead);
			behind = lead >> 63;
			OPAQUE(behind);
			oldest -= lead & behind;
			pinned += stamp;
			OPAQUE(pinned);
		}
		if (pinned < fewest) {
			fewest = pinned;
			picked = index;
			best = oldest;
		}
	}
	if (!best)
		return 0;
	way = WAYS_PER_BUCKET - best % 16;
	if (unlikely(best / 16 < YOUNG))
		way = pick_crowding_way(picked, way, WAYS_PER_BUCKET - fewest, moment);
	return picked * WAYS_PER_BUCKET + way + 1;
}

/* Fails if another CPU has just changed the way, or pinned it for another hash. */
CALLED bool set_way(__u32 number, __u64 hash, __u32 to, __u32 stamp)
{
	volatile struct way *way = way_at(number);
	__u64 *both, old;
	bool same;

	if (!way)
		return false;
	/* to and stamp as one word. Until the hash is written, the way leads nowhere. */
	both = (__u64 *)&way->to;
	old = *(volatile __u64 *)both;
	same = way->hash == hash;
	if ((!same && ((__s64)old < 0 || (old && !(__u32)old))) ||
	    __sync_val_compare_and_swap(both, old, (__u64)stamp << 32 | (same ? to : 0)) != old)
		return false;
	way->hash = hash;
	way->to = to;
	return true;
}

/* Points the hash at to. number is what find_way has said. Returns whether there was room. */
INLINE bool put_way(__u32 number, __u64 hash, __u32 to, __u32 stamp)
{
	return set_way(number ?: pick_way(hash, stamp), hash, to, stamp) ||
	       set_way(find_way(hash) ?: pick_way(hash, stamp), hash, to, stamp);
}

/* The index is too large for a CPU's own cache, and a read from memory costs as much as the rest of
 * a packet. So each CPU notes where its latest hashes have led, for the rest of that second.
 */
INLINE volatile struct cache_line *cache_line_of(__u64 hash, __u32 cpu)
{
	return lookup(flow_cache, cpu % CACHE_PARTS * CACHE_LINES + (hash >> 32) % CACHE_LINES);
}

/* With more flows than it holds it is only one more read from memory, so it is then sampled. */
INLINE bool worth_recalling(const struct packet *pkt)
{
	return (pkt->uncached < 8 || pkt->uncached % 32 == 0) &&
	       !(pkt->is.tcp_flags & (TCP_SYN | TCP_FIN | TCP_RST)) && !tracing;
}

/* An entry is its target under a seal, whose top bits tell any other hash which second it is of. */
#define SECOND_SHIFT 61

INLINE __u64 seal_of(__u64 hash, __u32 now)
{
	return (__u64)now << SECOND_SHIFT | mix(hash, now) >> (64 - SECOND_SHIFT);
}

/* Returns 0 for a miss, or once in 2^26 times a random number, so the caller checks the result. */
INLINE __u32 recall(__u64 hash, __u32 now)
{
	volatile struct cache_line *line = cache_line_of(hash, bpf_get_smp_processor_id());
	__u64 seal = seal_of(hash, now);

#pragma unroll
	for (int i = 0; line && i < 8; i++) {
		__u64 opened = line->entries[i] ^ seal;

		if (!(opened >> 32))
			return opened;
	}
	return 0;
}

/* The first to come in a second keep their places, which favours the busiest. A to of 0 forgets. */
CALLED bool remember(__u64 hash, __u32 now, __u32 to, __u32 cpu)
{
	volatile struct cache_line *line = cache_line_of(hash, cpu);
	__u64 seal = seal_of(hash, now);

#pragma unroll
	for (int i = 0; line && i < 8; i++) {
		__u64 entry = line->entries[i], opened = entry ^ seal;

		if (!(opened >> 32) || (to && (opened >> SECOND_SHIFT || !entry))) {
			line->entries[i] = seal ^ to;
			return true;
		}
	}
	return false;
}

/* For a packet that the cache has not served. to is where the index has led it, or 0. */
INLINE void offer_to_cache(struct packet *pkt, __u64 hash, __u32 to)
{
	bool taken = to && worth_recalling(pkt) &&
		     remember(hash, pkt->now, to, bpf_get_smp_processor_id());

	pkt->uncached = taken ? 0 : pkt->uncached + 1;
}
