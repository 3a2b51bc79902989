/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* Working out the member that a VIP stands for on a port takes four lookups, so each CPU notes the
 * last answer. A hint is never withdrawn: a reader checks the flow that it is led to, and works the
 * member out again if there is none.
 */
#pragma once

#include "hash.h"

#define MEMBER_HINTS 1024

struct member_hint {
	__u32 name;
	__u16 port;
	struct ip address;
};

TABLE(member_hints, PERCPU_ARRAY, __u32, struct member_hint, MEMBER_HINTS, 0);

/* Names the port in hand, and the listener that the packet is for. */
INLINE __u32 hint_name(const struct packet *pkt)
{
	return mix(mix(pkt->port, (__u64)WORDS(&pkt->ends.destination)[3] << 32),
		   (__u32)pkt->is.protocol << 16 | pkt->ends.destination_port);
}

INLINE struct member_hint *hint_slot(__u32 name)
{
	__u32 slot = name % MEMBER_HINTS;

	return bpf_map_lookup_elem(&member_hints, &slot);
}

/* Aims pkt->key at the member, if there is a hint. */
INLINE bool follow_hint(struct packet *pkt)
{
	__u32 name = hint_name(pkt);
	struct member_hint *hint = hint_slot(name);

	if (!hint || hint->name != name)
		return false;
	pkt->key.tuple.local = hint->address;
	pkt->key.tuple.local_port = hint->port;
	return true;
}

/* pkt->key is aimed at the member. */
INLINE void leave_hint(const struct packet *pkt)
{
	__u32 name = hint_name(pkt);
	struct member_hint *hint = hint_slot(name);

	if (!hint)
		return;
	hint->name = name;
	hint->port = pkt->key.tuple.local_port;
	hint->address = pkt->key.tuple.local;
}
