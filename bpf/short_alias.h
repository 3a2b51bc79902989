/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* An established SNAT flow's alias, in one word instead of a whole entry. SNAT changes only an IPv4
 * address and a port, so a word holds those and a tag. Tags can be equal by chance: a reader checks
 * the flow that it is led to, and a flow whose tag or line is taken gets an ordinary alias.
 *
 * Pinned words are found by this hash, so it is part of the layout.
 */
#pragma once

#include "hash.h"

#define TAG_SHIFT 48

/* The top bits are the tag, which is never 0, and the bottom ones pick the line. */
INLINE __u64 hash_wire_tuple(const struct flow_key *key, const struct tuple *wire)
{
	__u64 hash = mix(0, (__u64)WORDS(&wire->local)[3] << 32 | WORDS(&wire->remote)[3]);

	hash = mix(hash,
		   (__u64)key->owner << 32 | (__u32)wire->local_port << 16 | wire->remote_port);
	return mix(hash, key->protocol) | 1ULL << 63;
}

INLINE struct alias_line *find_alias_line(__u64 hash)
{
	__u32 index = hash % ALIAS_LINES;

	return bpf_map_lookup_elem(&short_aliases, &index);
}

INLINE __u64 *way_with_tag(struct alias_line *line, __u64 tagged)
{
	for (int way = 0; line && way < ALIAS_WAYS; way++) {
		if (!((line->ways[way] ^ tagged) >> TAG_SHIFT))
			return &line->ways[way];
	}
	return NULL;
}

INLINE __u64 short_alias_of(const struct tuple *inside, __u64 hash)
{
	return hash >> TAG_SHIFT << TAG_SHIFT | (__u64)inside->local_port << 32 |
	       WORDS(&inside->local)[3];
}

/* key holds a tuple as the wire sees it. If that may be a flow's, changes it to the flow's own. */
INLINE bool follow_short_alias(struct flow_key *key)
{
	__u64 hash = hash_wire_tuple(key, &key->tuple), word;
	volatile __u64 *way = way_with_tag(find_alias_line(hash), hash);

	if (!way)
		return false;
	word = *way;
	key->view = VIEW_PORT;
	key->tuple.local_port = word >> 32;
	ip_from_v4(&key->tuple.local, word);
	return true;
}

/* Returns whether pkt->flow has got one. */
STAGE int claim_short_alias(void)
{
	struct packet *pkt = current_packet();
	struct alias_line *line;
	__u64 hash, *free;

	if (!pkt)
		return false;
	hash = hash_wire_tuple(&pkt->key, &pkt->flow.other);
	line = find_alias_line(hash);
	free = way_with_tag(line, hash) ? NULL : way_with_tag(line, 0);
	return free && !__sync_val_compare_and_swap(free, 0, short_alias_of(&pkt->key.tuple, hash));
}

/* Only for a flow that has got one: another flow's word can be the same. */
STAGE int release_short_alias(void)
{
	__u64 hash, *way;

	USE_PACKET;
	hash = hash_wire_tuple(&pkt->key, &pkt->flow.other);
	way = way_with_tag(find_alias_line(hash), hash);
	if (way)
		__sync_val_compare_and_swap(way, short_alias_of(&pkt->key.tuple, hash), 0);
	return GO_ON;
}
