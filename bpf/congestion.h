/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* Explicit congestion notification (ECN) at the end of a tunnel, as in RFC 6040, 4.2. */
#pragma once

#include "checksum.h"
#include "packet.h"

enum {
	ECN_NOT_CAPABLE,
	ECN_CAPABLE_1,
	ECN_CAPABLE_0,
	ECN_CONGESTED,
	ECN_MASK = 3
};

/* Only these two values of the outer field can change the inner one. */
INLINE bool tells_of_congestion(__u8 traffic_class)
{
	return traffic_class & (ECN_CAPABLE_1 & ECN_CONGESTED);
}

/* pkt->is still describes the outer packet, and pkt->ethernet and l3 the inner frame. */
CALLED enum drop_reason copy_congestion(context *ctx)
{
	__u8 outer, inner = ECN_NOT_CAPABLE;
	struct ipv4 ip; /* or the start of an IPv6 header */
	__be16 *first = (__be16 *)&ip, old;
	bool ipv4;
	int shift;

	USE_PACKET;
	outer = pkt->is.traffic_class & ECN_MASK;
	ipv4 = pkt->ethernet.type == bpf_htons(ETH_P_IP);
	shift = ipv4 ? 0 : IPV6_CLASS_SHIFT - 16;
	if (load_bytes(ctx, pkt->l3, &ip, sizeof(ip)))
		return DROP_MALFORMED;
	old = *first;
	if (ipv4 || pkt->ethernet.type == bpf_htons(ETH_P_IPV6))
		inner = bpf_ntohs(old) >> shift & ECN_MASK;
	/* Its sender would understand nothing but a loss. */
	if (inner == ECN_NOT_CAPABLE)
		return outer == ECN_CONGESTED ? DROP_CONGESTION : DROP_NONE;
	if (inner == ECN_CONGESTED || inner == outer)
		return DROP_NONE;
	*first ^= bpf_htons((inner ^ outer) << shift);
	if (ipv4)
		ip.checksum = updated_checksum(ip.checksum, change16(old, *first));
	return store_summed(ctx, pkt->l3, ip) ? DROP_INTERNAL_ERROR : DROP_NONE;
}
