/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* The policer. Each limit is a token bucket, kept as the time at which it is full again. A burst
 * lasts many ticks, so the coarse clock will do.
 */
#pragma once

#include "drop.h"

INLINE __u64 nanoseconds_for(__u64 amount, const struct rate *rate)
{
	return amount * 1000000 / rate->thousands_per_second;
}

INLINE __u64 empty_until(const struct rate *rate, __u64 now)
{
	return now + nanoseconds_for(rate->burst_thousands * 1000ULL, rate);
}

/* The last packet may overdraw, so one that is larger than the burst still gets its turn. */
INLINE bool is_spent(const __u64 *full_at, const struct rate *rate, __u64 now)
{
	return rate->thousands_per_second && *full_at > empty_until(rate, now);
}

INLINE void spend(__u64 *full_at, const struct rate *rate, __u64 amount, __u64 now)
{
	__u64 seen = *full_at;

	if (!rate->thousands_per_second)
		return;
	if (seen < now)
		__sync_val_compare_and_swap(full_at, seen, now);
	__sync_fetch_and_add(full_at, nanoseconds_for(amount, rate));
}

/* What was overdrawn at a low rate must not hold up a higher one. The bucket stays empty, or
 * changing a limit again and again would lift it.
 */
INLINE void forgive(__u64 *full_at, const struct rate *rate, __u64 now)
{
	if (is_spent(full_at, rate, now))
		*full_at = empty_until(rate, now);
}

INLINE __u32 digest_limits(const struct limits *limits)
{
	return (limits->bits.thousands_per_second * 0x9e3779b1 + limits->bits.burst_thousands) ^
	       (limits->packets.thousands_per_second * 0x85ebca6b +
		limits->packets.burst_thousands * 0xc2b2ae35);
}

/* ARP, neighbour discovery and DHCP have this much beside any limit. More is charged like the rest,
 * or they would be a way round it.
 */
#define LINK_CONTROL_KILOBITS 256

INLINE bool spares_link_control(__u64 *full_at, __u64 bits, __u64 now)
{
	const struct rate spare = { LINK_CONTROL_KILOBITS, LINK_CONTROL_KILOBITS };

	if (is_spent(full_at, &spare, now))
		return false;
	spend(full_at, &spare, bits, now);
	return true;
}

/* Returns what it takes to fill a credit up to a millisecond's worth. */
INLINE __u32 top_up(__u32 *credit, const struct rate *rate)
{
	__u32 had = *credit;

	*credit = rate->thousands_per_second ?: ~0U;
	return *credit > had ? *credit - had : 0;
}

INLINE __u32 frame_bits(context *ctx, const struct packet *pkt)
{
	return 8 * (frame_length(ctx) - pkt->l3 + ETH_HLEN);
}

/* Charges the frame, or each segment of a GSO packet, to a port, a floating IP or a router. Neither
 * bucket pays for what the other refuses. A trace spends nothing, and only notes the verdict.
 */
STAGE enum drop_reason police(context *ctx, __u32 object, enum direction direction,
			      const struct limits *limits)
{
	__u64 bits, packets = 1, now, *bits_full_at, *packets_full_at;
	bool sent = direction == DIRECTION_EGRESS;
	enum drop_reason reason = DROP_NONE;
	__u32 size = segment_size(ctx), *digest;
	struct counter *counter;
	struct counts *counts;

	USE_PACKET;
	counts = limits && has_limit(limits) ? find_counts(object) : NULL;
	if (!counts)
		return DROP_NONE;
	now = pkt->nanoseconds;
	bits = frame_bits(ctx, pkt);
	if (size) {
		__u32 headers = 8 * (pkt->is.l4 - pkt->l3 + ETH_HLEN + pkt->is.l4_header);

		packets = (bits - headers + 8 * size - 1) / (8 * size);
		bits += (packets - 1) * headers;
	}
	if (unlikely(pkt->is.link_control || pkt->is.is_arp) && object == pkt->port &&
	    spares_link_control(sent ? &counts->link_control_full_at :
				       &counts->received_link_control_full_at,
				bits, now))
		return DROP_NONE;
	bits_full_at = sent ? &counts->bits_full_at : &counts->received_bits_full_at;
	packets_full_at = sent ? &counts->packets_full_at : &counts->received_packets_full_at;
	digest = sent ? &counts->limits_digest : &counts->received_limits_digest;
	if (unlikely(*digest != digest_limits(limits))) {
		*digest = digest_limits(limits);
		forgive(bits_full_at, &limits->bits, now);
		forgive(packets_full_at, &limits->packets, now);
	}
	if (is_spent(bits_full_at, &limits->bits, now))
		reason = DROP_BANDWIDTH_LIMIT;
	else if (is_spent(packets_full_at, &limits->packets, now))
		reason = DROP_PACKET_RATE_LIMIT;
	TRACE(TRACE_LIMIT, event->object = object, event->direction = direction,
	      event->outcome = reason, event->limits = *limits);
	if (tracing)
		return DROP_NONE;
	counter = reason || (object == pkt->port && !size) ? find_counter(object, 0) : NULL;
	if (unlikely(reason)) {
		if (counter)
			*(sent ? &counter->policed_out : &counter->policed_in) += packets;
		return reason;
	}
	if (counter) {
		struct credit *credit = sent ? &counter->credit_out : &counter->credit_in;

		credit->limits_digest = *digest;
		bits += top_up(&credit->bits, &limits->bits);
		packets += top_up(&credit->packets, &limits->packets);
	}
	spend(bits_full_at, &limits->bits, bits, now);
	spend(packets_full_at, &limits->packets, packets, now);
	return DROP_NONE;
}

/* Most of a busy port's frames are paid from their CPU's credit, in an entry that is read anyway.
 * That spares them a lookup, and a write to memory that all CPUs share.
 */
INLINE enum drop_reason police_port(context *ctx, const struct packet *pkt, struct counter *counter,
				    const enum direction direction, const struct limits *limits)
{
	__u32 bits = frame_bits(ctx, pkt);

	if (!has_limit(limits))
		return DROP_NONE;
	if (counter && !segment_size(ctx) && !tracing) {
		struct credit *credit =
			direction == DIRECTION_EGRESS ? &counter->credit_out : &counter->credit_in;

		if (credit->bits >= bits && credit->packets &&
		    credit->limits_digest == digest_limits(limits)) {
			credit->bits -= bits;
			credit->packets--;
			return DROP_NONE;
		}
	}
	return police(ctx, pkt->port, direction, limits);
}
