/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* Choosing a public port. A socket keeps the one that it has, whatever its destination. So a port
 * that comes round again comes from the same socket, whose sequence numbers and timestamps the far
 * end's TIME_WAIT accepts, and one UDP socket looks the same to all its peers (RFC 4787).
 */
#pragma once

#include "clash.h"
#include "punt.h"
#include "slices.h"

/* A search tries one slice in each round. */
enum {
	ROUND_TAKE = 5,		       /* before: a few that the port holds. Then a free one. */
	ROUND_EARLY = ROUND_TAKE + 17, /* before: more that it holds */
	ROUNDS = ROUND_EARLY + MAX_PORT_TRIES / SLICE_SIZE, /* before: ports that have not rested */
};

/* A port leaves free an eighth of what it holds, so that a smaller one can still grow. */
#define FREE_PART 8
/* The agent hears of every so many slices that a port takes, and of each of the last ones. */
#define SLICES_PER_NOTICE 16

INLINE struct snat_lease *find_lease(const struct packet *pkt)
{
	struct snat_lease_key key = { pkt->port, snat_router(&pkt->flow) };

	return bpf_map_lookup_elem(&snat_leases, &key);
}

/* Fills pkt->free_slices, and returns how many of them the port must leave, or ~0. */
STAGE __u32 find_free_slices(__u32 held)
{
	struct snat_holding *all, *own;
	struct snat_lease *lease;
	struct snat_share *share;

	USE_PACKET;
	lease = find_lease(pkt);
	share = bpf_map_lookup_elem(&snat_shares, &pkt->socket.lease.router);
	all = make_holding(0, pkt->socket.lease.router);
	own = bpf_map_lookup_elem(&snat_holdings, &pkt->socket.lease);
	if (!lease || !all || !own)
		return ~0U;
#pragma nounroll
	for (int i = 0; i < SLICES / 64; i++)
		pkt->free_slices.words[i] =
			share ? share->slices.words[i] & ~all->slices.words[i] : 0;
	if (share && share->most) {
		if (held >= share->most || (own->limit && held >= own->limit))
			return ~0U;
		return held ? all->floor + MAX(own->floor, held / FREE_PART) : 0;
	}
#pragma nounroll
	for (__u32 i = 0; i < MAX_SNAT_BLOCKS && i < lease->count; i++) {
		const __u32 size = SNAT_BLOCK_SIZE / SLICE_SIZE;
		__u32 first = lease->blocks[i] * size;

		*word_of(&pkt->free_slices, first) |=
			((1ULL << size) - 1) << first % 64 & ~*word_of(&all->slices, first);
	}
	return 0;
}

/* Takes the lowest that is free, of which other hosts have mostly known longest. */
INLINE __u32 take_free_slice(struct packet *pkt, __u32 held)
{
	__u32 floor = find_free_slices(held), spare = count_slices(&pkt->free_slices), slice;

	spare = spare > floor ? spare - floor : 0;
	pkt->search.notify = held % SLICES_PER_NOTICE == 0 || spare < SLICES_PER_NOTICE;
	/* Another CPU may be taking one too. */
	for (__u32 rank = 0; rank < 4 && rank < spare; rank++) {
		slice = nth_slice(&pkt->free_slices, rank);
		if (take_slice(pkt->port, pkt->socket.lease.router, slice, pkt->now + 1))
			return slice;
	}
	return 0;
}

/* Returns the slice to try in this round, or 0. TCP fills one after another. UDP starts anywhere,
 * so that a resolver's ports are hard to guess.
 */
INLINE __u32 next_slice(struct packet *pkt, __u32 round)
{
	struct snat_holding *own = make_holding(pkt->port, pkt->socket.lease.router);
	bool udp = pkt->is.protocol == IPPROTO_UDP;
	struct search *search = &pkt->search;

	if (!own)
		return 0;
	if (round == (udp ? ROUND_TAKE - 1 : 0))
		return own->current;
	if (!search->range) {
		search->range = count_slices(&own->slices);
		search->tries = udp ? bpf_get_prandom_u32() >> 1 : own->turn;
	}
	if (round == ROUND_TAKE)
		return take_free_slice(pkt, search->range);
	search->early = round >= ROUND_EARLY;
	if (search->range <= (search->early	 ? round - ROUND_EARLY :
			      round > ROUND_TAKE ? round - ROUND_TAKE - 1 :
						   round - !udp))
		return 0;
	own->turn = ++search->tries;
	return nth_slice(&own->slices, search->tries % search->range);
}

INLINE bool has_rested(const struct packet *pkt, const struct snat_slot *slot, __u32 until)
{
	struct flow *flow;

	if (until >= pkt->now)
		return false;
	flow = flow_at(slot->flow);
	return !flow || !flow_is(flow, slot->flow) || flow->status.state == FLOW_CLOSED ||
	       flow_expired(flow, pkt->now);
}

STAGE bool give_slot(__u32 until)
{
	struct snat_slice *slice;
	struct snat_slot *slot;
	__u16 public_port;

	USE_PACKET;
	public_port = pkt->flow.wire.local_port;
	slice = find_slice(pkt->socket.lease.router, public_port / SLICE_SIZE);
	if (!slice)
		return false;
	slot = slot_of(slice, public_port);
	if (__sync_val_compare_and_swap(&slot->until, until, pkt->now + 1) != until)
		return false;
	unmap_slot(slot, pkt->socket.lease, public_port);
	map_slot(slot, &pkt->socket, public_port);
	return true;
}

/* An early reuse leaves the slot to the socket that has it. */
static long try_slot(__u32 turn, void *unused)
{
	struct snat_slice *slice;
	struct snat_slot *slot;
	__u32 until;

	USE_PACKET;
	if (turn % SLICE_SIZE == 0)
		pkt->search.slice = next_slice(pkt, turn / SLICE_SIZE);
	slice = pkt->search.slice ? find_slice(pkt->socket.lease.router, pkt->search.slice) : NULL;
	if (!slice || slice->port != pkt->port)
		return false;
	pkt->flow.wire.local_port =
		pkt->search.slice * SLICE_SIZE + (pkt->search.start + turn) % SLICE_SIZE;
	slot = slot_of(slice, pkt->flow.wire.local_port);
	until = slot->until;
	if (!pkt->search.early && !has_rested(pkt, slot, until))
		return false;
	pkt->search.found = prolong_slice(slice, pkt->now + 1) &&
			    claim_port(pkt, SIDE_STEERED, &pkt->flow.wire) &&
			    (pkt->search.early || give_slot(until));
	return pkt->search.found != 0;
}

INLINE bool keep_public_port(struct packet *pkt)
{
	__u16 *mapped = bpf_map_lookup_elem(&snat_mappings, &pkt->socket);
	struct snat_slice *slice;

	if (!mapped)
		return false;
	pkt->flow.wire.local_port = *mapped;
	slice = find_slice(pkt->socket.lease.router, *mapped / SLICE_SIZE);
	return slice && slice->port == pkt->port && prolong_slice(slice, pkt->now + 1) &&
	       !is_taken(pkt, SIDE_STEERED, &pkt->flow.wire);
}

/* Sets the public address and port of pkt->flow. Once that is stored, hold_public_port must follow.
 */
STAGE enum drop_reason claim_snat_port(context *ctx)
{
	struct snat_holding *own;
	struct snat_lease *lease;

	USE_PACKET;
	lease = find_lease(pkt);
	if (!lease)
		return DROP_SNAT_EXHAUSTED;
	pkt->flow.wire.local = lease->address;
	pkt->socket = socket_of(&pkt->flow);
	if (keep_public_port(pkt))
		return DROP_NONE;
	pkt->search = (struct search){ .start = bpf_get_prandom_u32() };
	bpf_loop(ROUNDS * SLICE_SIZE, try_slot, NULL, 0);
	if (pkt->search.notify)
		punt(ctx, PUNT_SNAT_LOW, false);
	if (!pkt->search.found)
		return DROP_SNAT_EXHAUSTED;
	own = pkt->search.early ? bpf_map_lookup_elem(&snat_holdings, &pkt->socket.lease) : NULL;
	if (own)
		__sync_fetch_and_add(&own->early_reuses, 1);
	return DROP_NONE;
}
