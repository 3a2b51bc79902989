/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* What QoS policies ask of public addresses. A port's own entry has its own. */
#pragma once

#include "network.h"

struct public_qos {
	struct limits sent, received;
	struct marking marking;
	/* The routing table whose route to outside names the host that keeps the limits.
	 * Without a table they are kept at the port. */
	__u32 router;
	struct address_key outside;
};

/* By the number of the floating IP, the load balancer or the router. Packets look here only if an
 * address, a route or a floating IP says so.
 */
TABLE(public_qos, HASH, __u32, struct public_qos, 65536, GROWING);

INLINE struct public_qos *find_public_qos(__u32 number)
{
	return bpf_map_lookup_elem(&public_qos, &number);
}

/* The key in public_qos of a floating IP, a VIP or a router's address. */
INLINE __u32 qos_number(const struct address *address)
{
	return address->number ?: address->router;
}

INLINE bool has_limit(const struct limits *limits)
{
	return limits->bits.thousands_per_second | limits->packets.thousands_per_second;
}
