/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* Limits on what a port sends. Each is a token bucket, kept as the time at which it is full again.
 */
#pragma once

#include "packet.h"

/* More than all CPUs together can overdraw, in bits or in packets. */
#define MOST_OVERDRAWN_BITS    (1 << 25)
#define MOST_OVERDRAWN_PACKETS (1 << 12)

INLINE __u64 nanoseconds_for(__u64 amount, const struct rate *rate)
{
	return amount * 1000000 / rate->thousands_per_second;
}

/* The last packet may overdraw, so one that is larger than the burst still gets its turn. */
INLINE bool spend(__u64 *full_at, const struct rate *rate, __u64 amount, __u64 most_overdrawn)
{
	__u64 now = bpf_ktime_get_ns(), seen = *full_at, burst = rate->burst_thousands * 1000ULL;

	if (!rate->thousands_per_second)
		return true;
	/* A larger debt is from before the limit was raised. */
	if (seen < now || seen - now > nanoseconds_for(burst + most_overdrawn, rate))
		__sync_val_compare_and_swap(full_at, seen, now);
	else if (seen - now > nanoseconds_for(burst, rate))
		return false;
	__sync_fetch_and_add(full_at, nanoseconds_for(amount, rate));
	return true;
}

INLINE bool is_policed(const struct port *port)
{
	return port->bits.thousands_per_second | port->packets.thousands_per_second;
}

/* Counts a GSO packet as its segments. */
STAGE enum drop_reason police(struct __sk_buff *skb)
{
	struct port *port = find_port(skb->ifindex);
	struct counts *counts = port ? find_counts(port->number) : NULL;
	__u64 bytes = skb->len, packets = 1;

	USE_PACKET;
	if (!port || !counts)
		return DROP_NONE;
	if (skb->gso_size) {
		__u32 headers = pkt->is.l4 + pkt->is.l4_header;

		packets = (bytes - headers + skb->gso_size - 1) / skb->gso_size;
		bytes += (packets - 1) * headers;
	}
	if (spend(&counts->packets_full_at, &port->packets, packets, MOST_OVERDRAWN_PACKETS) &&
	    spend(&counts->bits_full_at, &port->bits, 8 * bytes, MOST_OVERDRAWN_BITS))
		return DROP_NONE;
	return DROP_BANDWIDTH_LIMIT;
}
