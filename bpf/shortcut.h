/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* A cache in front of the remembered choices. Following one costs a lookup among all flows, which
 * misses the CPU's cache three times in a row; a shortcut costs one line of an array. It runs out
 * within a minute, and the flow then goes the whole way once, and is aged as usual.
 */
#pragma once

#include "hash.h"

/* The loader sets this to the rest of the table. */
const volatile __u32 far_lines = FAR_LINES;

#define MAX_SHORTCUT_SECONDS 60

/* How far a choice with this idle timeout may be behind its flow's last packet. */
INLINE __u32 shortcut_slack(__u32 timeout)
{
	return timeout / 16 < MAX_SHORTCUT_SECONDS ? timeout / 16 : MAX_SHORTCUT_SECONDS;
}

/* Twice a word: after one round, a change to its top bit could be undone by the next word. */
INLINE __u64 stir_pair(__u64 hash, const struct ends *ends, const int word)
{
	return mix(mix(hash,
		       (__u64)WORDS(&ends->source)[word] << 32 | WORDS(&ends->destination)[word]),
		   0);
}

/* Names the packet's flow to the front address on path.vni, under today's tables. */
INLINE __u64 shortcut_name(const struct packet *pkt)
{
	__u64 hash = mix(mix(0, read_signal(SIGNAL_SECRET)),
			 (__u64)read_signal(SIGNAL_GENERATION) << 32 | pkt->path.vni);

	if (pkt->is.ip_version == 6)
		hash = stir_pair(stir_pair(stir_pair(hash, &pkt->out, 0), &pkt->out, 1), &pkt->out,
				 2);
	return mix(stir_pair(hash, &pkt->out, 3), (__u64)pkt->is.protocol << 32 |
							  (__u32)pkt->out.source_port << 16 |
							  pkt->out.destination_port);
}

#define MEMBER_BITS	 28
#define GENERATION_SHIFT (32 + MEMBER_BITS)

/* From the top, a way has four bits of the generation, the member and its last second. The flow's
 * name seals all but the first and the low byte, from which any flow can tell that the way is free.
 * Opened with another name, it gives a second in the next minute and a member that exists less than
 * once in 2^35 times, and that member's port would refuse the packet unless it is of the same pool.
 */
INLINE __u64 seal(__u64 name, __u64 way)
{
	return way ^ (name & ((1ULL << GENERATION_SHIFT) - 0x100));
}

/* A flow has a line among the near ones, and another among the far. It uses the second only if the
 * first is full, so some thousands of flows touch no more memory than a CPU's own cache holds.
 */
INLINE struct shortcut_line *find_shortcuts(__u64 name, const bool far)
{
	__u64 place = mix(name, 0) >> 32;
	__u32 index = far ? NEAR_LINES + (place * far_lines >> 32) : place % NEAR_LINES;

	return bpf_map_lookup_elem(&shortcuts, &index);
}

INLINE __u32 take_from(volatile struct shortcut_line *line, const struct packet *pkt, __u64 name)
{
	for (int way = 0; line && way < SHORTCUT_WAYS; way++) {
		__u64 opened = seal(name, line->ways[way]);

		if ((__u32)opened - pkt->now > MAX_SHORTCUT_SECONDS)
			continue;
		if (likely(!(pkt->is.tcp_flags & TCP_CONTROL)))
			return (opened >> 32) % (1 << MEMBER_BITS);
		line->ways[way] = 0;
	}
	return 0;
}

/* Returns the flow's member, or 0 if it has no shortcut. A packet that opens or closes a
 * connection removes the shortcut instead, since the choice is about to change.
 */
INLINE __u32 take_shortcut(const struct packet *pkt, __u64 name)
{
	return take_from(find_shortcuts(name, false), pkt, name) ?:
		       take_from(find_shortcuts(name, true), pkt, name);
}

INLINE bool leave_in(volatile struct shortcut_line *line, __u64 sealed, __u32 now)
{
	for (int way = 0; line && way < SHORTCUT_WAYS; way++) {
		__u64 old = line->ways[way];

		if (!old || (old ^ sealed) >> GENERATION_SHIFT ||
		    (__u8)(old - now) > MAX_SHORTCUT_SECONDS) {
			line->ways[way] = sealed;
			return true;
		}
	}
	return false;
}

/* With every way in use, the flow goes without. Flows that began together must not all run out
 * together, so the name picks a time in the later half of the slack.
 */
INLINE void leave_shortcut(const struct packet *pkt, __u64 name, __u32 member, __u32 slack)
{
	__u32 until = pkt->now + slack - (__u8)name % (slack / 2 + 1);
	__u64 generation = read_signal(SIGNAL_GENERATION);
	__u64 sealed = seal(name, generation << GENERATION_SHIFT | (__u64)member << 32 | until);

	if (!(member >> MEMBER_BITS) && !leave_in(find_shortcuts(name, false), sealed, pkt->now))
		leave_in(find_shortcuts(name, true), sealed, pkt->now);
}

#define PLACE_SLOTS 4096

/* By a hash of a place, a member that was found there. */
TABLE(usual_members, PERCPU_ARRAY, __u32, __u32, PLACE_SLOTS, 0);

/* A shortcut needs only its member's place. Members that share a port and an address move together,
 * and go by one of their numbers: following shortcuts then reads an entry for each port, not for
 * each member.
 */
INLINE __u32 usual_member(__u32 number, const struct member *member)
{
	const __be16 *mac = HALVES(&member->place.mac);
	__u32 slot =
		mix(member->place.vni, (__u64)mac[1] << 48 | (__u64)mac[2] << 32) % PLACE_SLOTS;
	__u32 *usual = bpf_map_lookup_elem(&usual_members, &slot);
	struct member *other;

	if (!usual || member->relayed)
		return number;
	slot = *usual;
	other = bpf_map_lookup_elem(&members, &slot);
	if (other && !other->relayed && place_equal(&other->place, &member->place) &&
	    ip_equal(&other->address, &member->address))
		return slot;
	*usual = number;
	return number;
}
