/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* Checking a tunnelled packet's checksum at XDP. A NIC judges the outer packet, and its driver
 * tells the kernel that the checksum is good whatever XDP has left of the frame. Nothing would look
 * at the inner one again, so XDP strips only what it has checked. TC withdraws that verdict itself.
 */
#pragma once

#include "checksum.h"
#include "punt.h"

/* The most that Linux 6.1 sums in one call. */
#define SUM_CHUNK 512

/* Up to this size, adding in place is quicker than the calls. */
#define SHORT_SUM 128

INLINE __u16 short_sum(context *ctx, __u64 offset, __u64 size, __u64 sum)
{
	void *end = CONTEXT_POINTER(ctx, data_end), *at;

	OPAQUE(offset);
	if (offset > MAX_HEADER_OFFSET)
		return 0;
	at = CONTEXT_POINTER(ctx, data) + offset;
	for (int i = 0; i < SHORT_SUM / 4 && size >= 4; i++, size -= 4, at += 4) {
		if (at + 4 > end)
			return 0;
		sum += *(__u32 *)at;
	}
	for (__u32 i = 0; i < 3 && i < size; i++) {
		if (at + i + 1 > end)
			return 0;
		sum += ((__u8 *)at)[i] << 8 * i;
	}
	return fold(sum);
}

/* Adds size bytes of the frame, which may fill several buffers, to sum. Returns 0 on failure. */
INLINE __u16 sum_of_bytes(context *ctx, __u32 offset, __u64 size, __u32 sum)
{
	struct large_buffer *copy;

	if (size <= SHORT_SUM)
		return short_sum(ctx, offset, size, sum);
	copy = lookup(large_buffers, BUFFER_PUNT);
	OPAQUE(size);
	if (!copy || size > MAX_FRAME || load_some(ctx, offset, copy->bytes, size, MAX_FRAME))
		return 0;
	__builtin_memset(copy->bytes + size, 0, sizeof(__u32) - 1);
	for (__u32 done = 0; done < MAX_FRAME && done < size; done += SUM_CHUNK) {
		__u64 chunk = (size - done + sizeof(__u32) - 1) & ~(sizeof(__u32) - 1);

		OPAQUE(chunk);
		if (chunk > SUM_CHUNK)
			chunk = SUM_CHUNK;
		sum = bpf_csum_diff(NULL, 0, (__be32 *)(copy->bytes + done), chunk, sum);
	}
	return fold(sum);
}

/* Whether the packet at pkt->l3 is plain TCP or UDP, whole, and with no wrong checksum. */
CALLED int is_intact(context *ctx)
{
	__u32 l4, length, addresses;
	__u8 protocol;

	USE_PACKET;
	if (pkt->ethernet.type == bpf_htons(ETH_P_IP)) {
		HEADER(struct ipv4, ip, ctx, pkt->l3);

		if (!ip || ip->version_and_length != 0x45 ||
		    ip->fragment & bpf_htons(IPV4_MORE_FRAGMENTS | IPV4_OFFSET_MASK))
			return false;
		protocol = ip->protocol;
		length = (__u16)(bpf_ntohs(ip->length) - sizeof(*ip));
		l4 = pkt->l3 + sizeof(*ip);
		addresses = 2 * sizeof(ip->source);
	} else {
		HEADER(struct ipv6, ip, ctx, pkt->l3);

		if (!ip || pkt->ethernet.type != bpf_htons(ETH_P_IPV6))
			return false;
		protocol = ip->next_header;
		length = bpf_ntohs(ip->payload_length);
		l4 = pkt->l3 + sizeof(*ip);
		addresses = 2 * sizeof(ip->source);
	}
	if (protocol == IPPROTO_UDP) {
		HEADER(struct udp, udp, ctx, l4);

		if (!udp || udp->length != bpf_htons(length))
			return false;
		if (!udp->checksum)
			return true;
	} else if (protocol != IPPROTO_TCP) {
		return false;
	}
	/* Either IP header ends with the addresses, which the pseudo-header repeats. */
	return sum_of_bytes(ctx, l4 - addresses, addresses + length,
			    (__u32)bpf_htons(protocol) + bpf_htons(length)) == 0xffff;
}
