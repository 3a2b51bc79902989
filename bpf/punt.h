/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* Handing a frame, or just a notice, to the agent. */
#pragma once

#include "drop.h"

#define MAX_FRAME	 9216
#define PUNTS_PER_SECOND 200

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
	if (!within_limit(&counts->punts, PUNTS_PER_SECOND))
		return DROP_RATE_LIMITED;
	OPAQUE(length);
	if (length > MAX_FRAME)
		return DROP_TOO_BIG;
	if (with_frame && load_some(ctx, 0, buffer->bytes, length, MAX_FRAME))
		return DROP_INTERNAL_ERROR;
	buffer->punt = (struct punt){
		.kind = kind,
		.ifindex = pkt->arrival == ARRIVAL_WIRE ? 0 : pkt->ifindex,
		.router = kind == PUNT_SNAT_LOW ? pkt->flow.router : pkt->path.router,
		.about = pkt->neighbor,
		.length = length,
	};
	if (bpf_ringbuf_output(&punts, buffer, sizeof(struct punt) + length, 0))
		return DROP_PUNT_QUEUE_FULL;
	return DROP_NONE;
}
