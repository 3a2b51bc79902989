/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* Handing a frame, or just a notice, to the agent. */
#pragma once

#include "drop.h"

#define MAX_FRAME	     9216
#define PUNTS_PER_SECOND     200
#define FRAGMENTS_PER_SECOND 2000

/* Room for a whole frame at any offset within one, which is all that the verifier can prove. */
struct large_buffer {
	struct punt punt;
	__u8 bytes[2 * MAX_FRAME];
};

/* Other hooks run while a packet is being fragmented, so that has a buffer of its own. */
enum {
	BUFFER_PUNT,
	BUFFER_FRAGMENT
};

TABLE(large_buffers, PERCPU_ARRAY, __u32, struct large_buffer, 2, 0);

STAGE enum drop_reason punt(context *ctx, __u32 kind, __u32 with_frame)
{
	struct large_buffer *buffer = lookup(large_buffers, BUFFER_PUNT);
	__u64 length = with_frame ? frame_length(ctx) : 0;
	struct counts *counts;

	USE_PACKET;
	counts = find_rate_limits(pkt);
	if (!buffer || !counts)
		return DROP_INTERNAL_ERROR;
	if (kind == PUNT_FRAGMENT ? !within_limit(&counts->fragments, FRAGMENTS_PER_SECOND) :
				    !within_limit(&counts->punts, PUNTS_PER_SECOND))
		return DROP_RATE_LIMITED;
	if (with_frame && load_some(ctx, 0, buffer->bytes, length, MAX_FRAME))
		return length > MAX_FRAME ? DROP_TOO_BIG : DROP_INTERNAL_ERROR;
	buffer->punt.kind = kind;
	buffer->punt.ifindex = pkt->arrival == ARRIVAL_WIRE ? 0 : pkt->ifindex;
	buffer->punt.router = kind == PUNT_SNAT_LOW ? pkt->socket.lease.router : pkt->path.router;
	buffer->punt.about = pkt->neighbor;
	buffer->punt.fragment = pkt->fragment;
	buffer->punt.length = length;
	length += sizeof(struct punt);
	OPAQUE(length);
	if (length > sizeof(*buffer) || bpf_ringbuf_output(&punts, buffer, length, 0))
		return DROP_PUNT_QUEUE_FULL;
	return DROP_NONE;
}

/* Has the agent hold a fragment that has overtaken its first. One that another host has passed on
 * for routing could not be given back, and was put in order there.
 */
INLINE bool hold_fragment(context *ctx, const struct packet *pkt, enum drop_reason reason)
{
	return unlikely(reason == DROP_FRAGMENT_OUT_OF_ORDER) && pkt->is.later_fragment &&
	       !pkt->is.first_missed &&
	       (pkt->arrival != ARRIVAL_WIRE || !mark_of(&pkt->ethernet.source)) &&
	       !punt(ctx, PUNT_FRAGMENT, true);
}
