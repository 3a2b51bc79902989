/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* A cache in front of the remembered choices. Following one costs four hash lookups and as many
 * misses of the CPU's cache; a shortcut costs one line of an array. It lasts for the rest of its
 * second, so each flow still goes the whole way once a second, and is aged as usual.
 */
#pragma once

#include "hash.h"

/* Twice a word: after one round, a change to its top bit could be undone by the next word. */
INLINE __u64 stir_ip(__u64 hash, const struct ip *ip)
{
	hash = stir(stir(hash, (__u64)WORDS(ip)[1] << 32 | WORDS(ip)[0]), 0);
	return stir(stir(hash, (__u64)WORDS(ip)[3] << 32 | WORDS(ip)[2]), 0);
}

/* Names the packet's flow to the front address on path.vni, under today's tables. */
INLINE __u64 shortcut_name(const struct packet *pkt)
{
	__u64 hash = stir(stir(0, read_signal(SIGNAL_SECRET)),
			  (__u64)read_signal(SIGNAL_GENERATION) << 32 | pkt->path.vni);

	hash = stir_ip(stir_ip(hash, &pkt->out.destination), &pkt->out.source);
	return stir(hash, (__u64)pkt->is.protocol << 32 | (__u32)pkt->out.source_port << 16 |
				  pkt->out.destination_port);
}

INLINE __u64 seal_of(__u64 name, const struct shortcut *shortcut)
{
	const __u64 *words = (const __u64 *)shortcut;

	return stir(stir(stir(name, words[1]), words[2]), words[3]);
}

INLINE struct shortcut_pair *find_shortcuts(__u64 name)
{
	__u32 index = (name >> 32) % SHORTCUT_PAIRS;

	return bpf_map_lookup_elem(&shortcuts, &index);
}

/* Sets path.to and returns true if the flow has a shortcut. A packet that opens or closes a
 * connection removes it instead, since the choice is about to change.
 */
INLINE bool take_shortcut(struct packet *pkt, __u64 name)
{
	struct shortcut_pair *pair = find_shortcuts(name);

	if (!pair)
		return false;
	for (int way = 0; way < 2; way++) {
		struct shortcut copy = pair->ways[way];

		barrier();
		if (copy.second != pkt->now || copy.seal != seal_of(name, &copy))
			continue;
		if (likely(!(pkt->is.tcp_flags & TCP_CONTROL))) {
			pkt->path.to = copy.place;
			return true;
		}
		pair->ways[way].second = 0;
	}
	return false;
}

/* With both ways in use this second, the flow goes without. */
INLINE void leave_shortcut(const struct packet *pkt, __u64 name, const struct place *place)
{
	struct shortcut fresh = { .second = pkt->now, .place = *place };
	struct shortcut_pair *pair = find_shortcuts(name);

	if (!pair)
		return;
	fresh.seal = seal_of(name, &fresh);
	if (pair->ways[0].second != pkt->now)
		pair->ways[0] = fresh;
	else if (pair->ways[1].second != pkt->now)
		pair->ways[1] = fresh;
}
