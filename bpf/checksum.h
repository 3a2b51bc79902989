/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* Checksum arithmetic: the Internet's sum, and SCTP's CRC. */
#pragma once

#include "headers.h"
#include "hook.h"

INLINE __u16 fold(__u64 sum)
{
	sum = (sum & 0xffffffff) + (sum >> 32);
	sum = (sum & 0xffff) + (sum >> 16);
	sum = (sum & 0xffff) + (sum >> 16);
	return sum + (sum >> 16);
}

/* What to add to a sum when old becomes new. */
INLINE __u32 change16(__u16 old, __u16 new)
{
	return (__u32)(__u16)~old + new;
}

INLINE __u16 updated_checksum(__u16 checksum, __u64 change)
{
	return ~fold((__u16)~checksum + change);
}

/* Summed field by field, since reading back the words that were just written would stall. */
INLINE void write_ipv4(struct ipv4 *ip, const struct ip *source, const struct ip *destination,
		       __u8 traffic_class, __u8 protocol, __u32 payload)
{
	*ip = (struct ipv4){
		.version_and_length = 0x45,
		.traffic_class = traffic_class,
		.length = bpf_htons(sizeof(*ip) + payload),
		.fragment = bpf_htons(IPV4_DONT_FRAGMENT),
		.ttl = DEFAULT_TTL,
		.protocol = protocol,
		.source = WORDS(source)[3],
		.destination = WORDS(destination)[3],
	};
	ip->checksum = ~fold((__u64)bpf_htons(0x4500 | traffic_class) + ip->length + ip->fragment +
			     ip->source + ip->destination + bpf_htons(DEFAULT_TTL << 8 | protocol));
}

#define CRC32C_POLYNOMIAL 0x82f63b78
/* CRC32c keeps the lowest power of x in the highest bit. */
#define CRC32C_ONE	0x80000000
#define CRC32C_ONE_BYTE 0x00800000

/* Multiplies modulo the polynomial, without a branch for the verifier to follow. */
STAGE int crc32c_multiply(__u32 a, __u32 b)
{
	__u32 product = 0;

#pragma unroll
	for (int bit = 31; bit >= 0; bit--) {
		__u32 has_term = a >> bit & 1, overflows = b & 1;

		OPAQUE(has_term);
		OPAQUE(overflows);
		product ^= b * has_term;
		b = b >> 1 ^ CRC32C_POLYNOMIAL * overflows;
	}
	return product;
}

/* What a CRC changes by when the first four of length bytes change by the bits in flipped. A CRC is
 * linear, so the other bytes need not be read: the change is flipped times x to the power 8 *
 * length.
 */
STAGE int crc32c_change(__u32 flipped, __u32 length)
{
	__u32 power = CRC32C_ONE_BYTE;

	for (int bit = 0; bit < 16; bit++) {
		__u32 wanted = length >> bit & 1;

		OPAQUE(wanted);
		flipped = crc32c_multiply(flipped, (power ^ CRC32C_ONE) * wanted ^ CRC32C_ONE);
		power = crc32c_multiply(power, power);
	}
	return flipped;
}
