/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* What differs between XDP and TC. A program's source defines HOOK_XDP, or not, first. */
#pragma once

#include "headers.h"

#ifdef HOOK_XDP
typedef struct xdp_md context;
/* XDP has one short path, and inlines all of it. */
#define STAGE	  INLINE
#define OWN_FRAME INLINE
/* It only steers, so it sees load balancers' choices but no port's flows. */
#define HOOK_MEETS_PORTS		 false
#define VERDICT_DROP			 XDP_DROP
#define load_bytes			 bpf_xdp_load_bytes
#define frame_length			 bpf_xdp_get_buff_len
#define store_summed(ctx, offset, value) bpf_xdp_store_bytes(ctx, offset, &(value), sizeof(value))
#define device_ifindex(ctx)		 (ctx)->ingress_ifindex
#define dropping_device			 device_ifindex
#define segment_size(ctx)		 0
#else
typedef struct __sk_buff context;
/* The verifier checks a global function once, however many paths call it. Linux 6.1 wants it
 * to return a number, and takes no map key from its arguments: hence USE_PACKET.
 */
#define STAGE		  __noinline
/* Keeps a function's stack out of its caller's frame, which deeper calls would add to. */
#define OWN_FRAME	  static __noinline
#define HOOK_MEETS_PORTS  true
#define VERDICT_DROP	  TC_ACT_SHOT
#define load_bytes	  bpf_skb_load_bytes
#define frame_length(ctx) (ctx)->len
/* For a change that no checksum field cancels out: it also updates skb->csum. */
#define store_summed(skb, offset, value) \
	bpf_skb_store_bytes(skb, offset, &(value), sizeof(value), BPF_F_RECOMPUTE_CSUM)
#define device_ifindex(ctx) (ctx)->ifindex
/* A frame that crosses the flood link for a port counts as dropped at that port. */
#define dropping_device(ctx) \
	(is_marked_for_port((ctx)->mark) ? (ctx)->mark & MAX_MARK_DETAIL : (ctx)->ifindex)
/* The payload size of each segment of a GSO packet, or 0. */
#define segment_size(ctx) (ctx)->gso_size
#endif

/* What a program returns to its hook. */
typedef int verdict;

/* Checked once, and called, on either hook. */
#define CALLED __noinline

/* In asm, so that clang neither caches the pointer across a helper nor narrows it to 32 bits. */
#define CONTEXT_POINTER(ctx, field)                                    \
	({                                                             \
		void *pointer;                                         \
		asm volatile("%0 = *(u32 *)(%1 + %2)"                  \
			     : "=r"(pointer)                           \
			     : "r"(ctx), "i"(offsetof(context, field)) \
			     : "memory");                              \
		pointer;                                               \
	})

/* Hides a value from clang, so that the bounds check that follows reaches the verifier. */
#define OPAQUE(value) asm volatile("" : "+r"(value))

/* No header may start further into a frame. */
#define MAX_HEADER_OFFSET 0x7ff

/* Returns size bytes at offset, in place or copied to spare, or NULL if the frame is shorter. */
INLINE const void *header_at(context *ctx, __u64 offset, void *spare, const __u32 size)
{
	void *header;

	OPAQUE(offset);
	if (offset > MAX_HEADER_OFFSET)
		return NULL;
	header = CONTEXT_POINTER(ctx, data) + offset;
	if (likely(header + size <= CONTEXT_POINTER(ctx, data_end)))
		return header;
#ifndef HOOK_XDP
	if (!bpf_skb_load_bytes(ctx, offset, spare, size))
		return spare;
#endif
	return NULL;
}

/* Declares name as a pointer to the header of that type at offset. */
#define HEADER(type, name, ctx, offset) \
	type name##_spare;              \
	const type *name = header_at(ctx, offset, &name##_spare, sizeof(type))

/* How much of the frame can be reached in place. */
INLINE __u32 linear_length(context *ctx)
{
	return CONTEXT_POINTER(ctx, data_end) - CONTEXT_POINTER(ctx, data);
}

/* The frame's length, if that matters to a reader of so many bytes. Asking costs XDP a call. */
INLINE __u32 length_for(context *ctx, __u32 wanted)
{
#ifdef HOOK_XDP
	__u32 linear = linear_length(ctx);

	if (likely(wanted <= linear))
		return linear;
#endif
	return frame_length(ctx);
}

#ifndef HOOK_XDP
/* Returns size bytes at offset to be changed in place, or NULL if the frame is shorter. The pointer
 * lasts until the next helper that may change the frame. */
INLINE void *writable_at(context *ctx, __u64 offset, const __u32 size)
{
	void *header;

	OPAQUE(offset);
	if (offset > MAX_HEADER_OFFSET)
		return NULL;
	header = CONTEXT_POINTER(ctx, data) + offset;
	if (likely(header + size <= CONTEXT_POINTER(ctx, data_end)))
		return header;
	bpf_skb_pull_data(ctx, offset + size);
	header = CONTEXT_POINTER(ctx, data) + offset;
	return header + size <= CONTEXT_POINTER(ctx, data_end) ? header : NULL;
}
#endif

/* Loads 1 to limit bytes. Linux 6.1 learns nothing from "is not 0", hence the subtraction. */
INLINE long load_some(context *ctx, __u32 offset, void *to, __u64 size, const __u64 limit)
{
	size--;
	OPAQUE(size);
	if (size >= limit)
		return -EINVAL;
	OPAQUE(size);
	return load_bytes(ctx, offset, to, size + 1);
}
