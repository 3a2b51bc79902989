/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* Hashes of a flow. Every host must get the same result, so there is no random seed. */
#pragma once

#include "packet.h"

INLINE __u64 mix(__u64 hash, __u64 word)
{
	hash = (hash ^ word) * 0x9e3779b97f4a7c15ULL;
	return hash ^ hash >> 32;
}

INLINE __u32 hash_client(const struct ip *address, __u32 ports)
{
	const __be32 *words = WORDS(address);
	__u64 hash = mix(ports, (__u64)words[0] << 32 | words[1]);

	hash = mix(hash, (__u64)words[2] << 32 | words[3]);
	return mix(hash, 0);
}

/* Spreads flows over the underlay's paths, and keeps the fragments of a packet on one. */
INLINE __u16 tunnel_source_port(const struct packet *pkt)
{
	const __u16 first_dynamic_port = 0xc000;
	__u64 ports = (__u32)pkt->out.source_port << 16 | pkt->out.destination_port;
	__u64 addresses = (__u64)WORDS(&pkt->out.source)[3] << 32 | WORDS(&pkt->out.destination)[3];

	if (!pkt->is.ip_version)
		return first_dynamic_port;
	return first_dynamic_port | mix(mix(0, addresses), pkt->is.is_fragment ? 0 : ports) >> 48;
}
