/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* Waiting for the MAC of pkt->neighbor, an address that is no port's fixed one. */
#pragma once

#include "punt.h"

/* As a host does, ask for a while, then say "unreachable" for a moment, then start over. */
#define NEIGHBOR_TIMEOUT_SECONDS 3
#define NEIGHBOR_RETRY_SECONDS	 5

INLINE bool worth_awaiting(const struct packet *pkt, struct neighbor *neighbor)
{
	__u32 waited;

	if (!neighbor)
		return true;
	waited = pkt->now - neighbor->heard;
	if (!neighbor->used || waited >= NEIGHBOR_RETRY_SECONDS) {
		neighbor->used = true;
		neighbor->heard = pkt->now;
		return true;
	}
	return waited < NEIGHBOR_TIMEOUT_SECONDS;
}

/* Has the agent ask, and hold the frame. The wait is noted only within the sender's rate limit, or
 * one scan would evict everyone's neighbours.
 */
STAGE enum drop_reason hold_for_neighbor(context *ctx, __u32 kind)
{
	struct neighbor asked = { .used = true };
	bool fits = !segment_size(ctx);
	enum drop_reason reason = punt(ctx, kind, fits);

	USE_PACKET;
	if (reason)
		return reason;
	asked.heard = pkt->now;
	bpf_map_update_elem(&neighbors, &pkt->neighbor, &asked, BPF_NOEXIST);
	return fits ? DROP_NONE : DROP_NO_NEIGHBOR;
}
