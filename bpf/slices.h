/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* Which of this host's ports holds each slice of a router's public ports. Packets take slices, and
 * only the agent frees them, since it knows of the flows that are idle.
 *
 * The agent's own programs call these too, and so they leave struct packet alone.
 */
#pragma once

#include "flows.h"

/* Linux keeps TIME_WAIT for 60 seconds, by a timer that can be an eighth late. */
#define TCP_REST_SECONDS 70
/* RFC 4787 asks for this, but lets the clients of well-known services have less. */
#define UDP_REST_SECONDS 120
#define WELL_KNOWN_PORTS 1024

/* What a new entry starts as. */
static const struct snat_holding blank;

INLINE __u32 count_bits(__u64 word)
{
	word -= word >> 1 & 0x5555555555555555;
	word = (word & 0x3333333333333333) + (word >> 2 & 0x3333333333333333);
	return ((word + (word >> 4)) & 0x0f0f0f0f0f0f0f0f) * 0x0101010101010101 >> 56;
}

STAGE __u32 count_slices(const struct slice_set *set)
{
	__u32 count = 0;

#pragma nounroll
	for (int i = 0; set && i < SLICES / 64; i++)
		count += count_bits(set->words[i]);
	return count;
}

/* Returns the slice that has so many of the set before it, or 0. */
STAGE __u32 nth_slice(const struct slice_set *set, __u32 rank)
{
#pragma nounroll
	for (int i = 0; set && i < SLICES / 64; i++) {
		__u64 word = set->words[i];
		__u32 count = count_bits(word), bit = 0;

		if (rank >= count) {
			rank -= count;
			continue;
		}
		/* By halves, with no branch for the verifier to follow. */
#pragma unroll
		for (int width = 32; width; width /= 2) {
			__u32 below = count_bits(word >> bit & ((1ULL << width) - 1));
			__u32 beyond = (below - rank - 1) >> 31;

			OPAQUE(beyond);
			rank -= below * beyond;
			bit += width * beyond;
		}
		return i * 64 + bit;
	}
	return 0;
}

INLINE __u64 *word_of(struct slice_set *set, __u64 slice)
{
	slice /= 64;
	OPAQUE(slice);
	return &set->words[slice % (SLICES / 64)];
}

INLINE struct snat_slot *slot_of(struct snat_slice *slice, __u64 public_port)
{
	OPAQUE(public_port);
	return &slice->slots[public_port % SLICE_SIZE];
}

INLINE struct snat_holding *find_holding(__u32 port, __u32 router)
{
	struct snat_lease_key key = { port, router };

	return bpf_map_lookup_elem(&snat_holdings, &key);
}

INLINE struct snat_holding *make_holding(__u32 port, __u32 router)
{
	struct snat_lease_key key = { port, router };

	return bpf_map_lookup_elem(&snat_holdings, &key) ?:
		       (bpf_map_update_elem(&snat_holdings, &key, &blank, BPF_NOEXIST),
			bpf_map_lookup_elem(&snat_holdings, &key));
}

INLINE struct snat_slice *find_slice(__u32 router, __u32 slice)
{
	struct slice_key key = { router, slice };

	return bpf_map_lookup_elem(&snat_slices, &key);
}

/* The place of the port that holds the slice: on this host, unless it has just left. */
INLINE struct place *find_holder(__u32 router, __u32 number)
{
	struct snat_slice *slice = find_slice(router, number);

	return slice ? bpf_map_lookup_elem(&places, &slice->port) : NULL;
}

/* Gives the port a slice that no port holds. Returns whether it did. */
STAGE bool take_slice(__u32 port, __u32 router, __u32 number, __u32 until)
{
	struct snat_holding *all = make_holding(0, router), *own = make_holding(port, router);
	struct slice_key key = { router, number };
	__u64 bit = 1ULL << number % 64;
	struct snat_slice *slice;

	if (!all || !own || __sync_fetch_and_or(word_of(&all->slices, number), bit) & bit)
		return false;
	bpf_map_update_elem(&snat_slices, &key, &blank, BPF_NOEXIST);
	slice = bpf_map_lookup_elem(&snat_slices, &key);
	if (!slice) {
		__sync_fetch_and_and(word_of(&all->slices, number), ~bit);
		return false;
	}
	slice->port = port;
	slice->until = until;
	own->current = number;
	__sync_fetch_and_or(word_of(&own->slices, number), bit);
	return true;
}

/* Keeps the agent from freeing the slice, unless it has begun to. */
INLINE bool prolong_slice(struct snat_slice *slice, __u32 until)
{
	__u32 was = *(volatile __u32 *)&slice->until;

	return was && (was >= until || __sync_val_compare_and_swap(&slice->until, was, until));
}

INLINE __u32 snat_router(const struct flow *flow)
{
	return flow->object ?: flow->router;
}

INLINE struct snat_socket socket_of(const struct flow *flow)
{
	return (struct snat_socket){ { flow->owner, snat_router(flow) },
				     WORDS(&flow->tuple.local)[3],
				     flow->tuple.local_port,
				     flow->protocol,
				     0 };
}

/* Makes the slot no socket's. Its last one may have got another port since. */
INLINE void unmap_slot(const struct snat_slot *slot, struct snat_lease_key lease, __u16 public_port)
{
	struct snat_socket last = { lease, slot->address, slot->port, slot->protocol, 0 };
	__u16 *mapped = slot->protocol ? bpf_map_lookup_elem(&snat_mappings, &last) : NULL;

	if (mapped && *mapped == public_port)
		bpf_map_delete_elem(&snat_mappings, &last);
}

INLINE void map_slot(struct snat_slot *slot, const struct snat_socket *socket, __u16 public_port)
{
	slot->address = socket->address;
	slot->port = socket->port;
	slot->protocol = socket->protocol;
	bpf_map_update_elem(&snat_mappings, socket, &public_port, BPF_ANY);
}

/* Keeps the flow's public port from other sockets, for as long after now as its far end may
 * remember it.
 */
STAGE bool hold_public_port(__u32 handle, __u32 now)
{
	struct flow *flow = flow_at(handle);
	__u32 rest = settings.timeouts.datagram_opening;
	struct snat_slice *slice;
	struct snat_slot *slot;

	if (!flow)
		return false;
	slice = find_slice(snat_router(flow), flow->wire.local_port / SLICE_SIZE);
	if (flow->protocol == IPPROTO_TCP)
		rest = MAX(settings.timeouts.tcp_opening, TCP_REST_SECONDS);
	else if (flow->protocol == IPPROTO_UDP && flow->wire.remote_port >= WELL_KNOWN_PORTS)
		rest = MAX(rest, UDP_REST_SECONDS);
	if (!slice || slice->port != flow->owner || !prolong_slice(slice, now + rest))
		return false;
	slot = slot_of(slice, flow->wire.local_port);
	slot->until = MAX(slot->until, now + rest);
	slot->flow = handle;
	return true;
}

/* For a flow from an older table or another host, whose slice and mapping may be missing. */
STAGE bool adopt_public_port(__u32 handle)
{
	struct flow *flow = flow_at(handle);
	__u32 now = now_seconds();
	struct snat_socket socket;
	struct snat_slice *slice;
	struct snat_slot *slot;
	__u16 public_port;

	if (!flow || flow->translation != TRANSLATION_SNAT)
		return false;
	socket = socket_of(flow);
	public_port = flow->wire.local_port;
	take_slice(flow->owner, socket.lease.router, public_port / SLICE_SIZE, now + 1);
	slice = find_slice(socket.lease.router, public_port / SLICE_SIZE);
	if (!slice || !hold_public_port(handle, now))
		return false;
	slot = slot_of(slice, public_port);
	if (!slot->protocol)
		map_slot(slot, &socket, public_port);
	return true;
}

/* Frees the slice, unless a packet has prolonged it beyond this second. */
STAGE bool free_slice(__u32 router, __u32 number, __u32 second)
{
	struct slice_key key = { router, number };
	struct snat_slice *slice = bpf_map_lookup_elem(&snat_slices, &key);
	__u32 until = slice ? slice->until : 0, port;
	__u64 bit = 1ULL << number % 64;
	struct snat_holding *holding;

	if (!slice || !until || until >= second ||
	    __sync_val_compare_and_swap(&slice->until, until, 0) != until)
		return false;
	port = slice->port;
#pragma nounroll
	for (int i = 0; i < SLICE_SIZE; i++)
		unmap_slot(&slice->slots[i], (struct snat_lease_key){ port, router },
			   number * SLICE_SIZE + i);
	holding = find_holding(port, router);
	if (holding)
		__sync_fetch_and_and(word_of(&holding->slices, number), ~bit);
	bpf_map_delete_elem(&snat_slices, &key);
	holding = find_holding(0, router);
	if (holding)
		__sync_fetch_and_and(word_of(&holding->slices, number), ~bit);
	return true;
}
