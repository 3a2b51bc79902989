/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* What every other header needs: addresses, and a way to declare a table. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include <linux/bpf.h>
#include <linux/errno.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <linux/in.h>
#include <linux/in6.h>
#include <linux/pkt_cls.h>

#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#define INLINE		    static __always_inline
#define likely(condition)   __builtin_expect(!!(condition), 1)
#define unlikely(condition) __builtin_expect(!!(condition), 0)

#define MAX(a, b) ((a) > (b) ? (a) : (b))

#define TABLE(name, kind, key_type, value_type, capacity, flags) \
	struct {                                                 \
		__uint(type, BPF_MAP_TYPE_##kind);               \
		__type(key, key_type);                           \
		__type(value, value_type);                       \
		__uint(max_entries, capacity);                   \
		__uint(map_flags, flags);                        \
	} name SEC(".maps")

/* A table with one entry, at key 0. Programs use it as a variable; see loader/specs.go. */
#ifdef TABLES_ALONE
#define SINGLE(name) TABLE(name, ARRAY, __u32, struct name, 1, 0)
#else
#define SINGLE(name) struct name name SEC(".data.table." #name)
#endif

/* Looks up a key that is a number. */
#define lookup(table, number) bpf_map_lookup_elem(&table, &(__u32){ number })

/* Allocates entries on demand, so a large capacity costs only its buckets. */
#define GROWING BPF_F_NO_PREALLOC

/* An IPv6 address, or an IPv4 one as ::ffff:a.b.c.d. Ports and numbers in tables are in
 * host order, so that bpftool prints them as people write them.
 */
struct ip {
	__u8 bytes[16];
} __attribute__((aligned(4)));

struct mac {
	__u8 bytes[6];
} __attribute__((aligned(2)));

/* A prefix in one of several sets or routing tables. bits counts from table onwards. */
struct prefix_key {
	__u32 bits;
	__u32 table;
	__u32 ip_version;
	struct ip address;
};

/* The prefix length of an exact match on an LPM key. */
#define WHOLE_KEY(type) (8 * (sizeof(type) - sizeof(__u32)))

#define WORDS(ip)   ((__be32 *)(ip)->bytes)
#define HALVES(mac) ((__be16 *)(mac)->bytes)

INLINE void ip_from_v4(struct ip *ip, __be32 address)
{
	/* In halves, as it is copied: reading what two stores have just written would stall. */
	((__u64 *)ip)[0] = 0;
	((__u64 *)ip)[1] = (__u64)address << 32 | bpf_htonl(0xffff);
}

INLINE bool ip_is_v4(const struct ip *ip)
{
	return !(WORDS(ip)[0] | WORDS(ip)[1] | (WORDS(ip)[2] ^ bpf_htonl(0xffff)));
}

/* The empty asm keeps clang from turning one comparison into a branch per word. */
INLINE bool is_zero(__u32 bits)
{
	asm volatile("" : "+r"(bits));
	return !bits;
}

INLINE bool ip_is_zero(const struct ip *ip)
{
	return is_zero(WORDS(ip)[0] | WORDS(ip)[1] | WORDS(ip)[2] | WORDS(ip)[3]);
}

INLINE bool ip_equal(const struct ip *a, const struct ip *b)
{
	return is_zero((WORDS(a)[0] ^ WORDS(b)[0]) | (WORDS(a)[1] ^ WORDS(b)[1]) |
		       (WORDS(a)[2] ^ WORDS(b)[2]) | (WORDS(a)[3] ^ WORDS(b)[3]));
}

INLINE bool mac_equal(const struct mac *a, const struct mac *b)
{
	return is_zero((HALVES(a)[0] ^ HALVES(b)[0]) | (HALVES(a)[1] ^ HALVES(b)[1]) |
		       (HALVES(a)[2] ^ HALVES(b)[2]));
}

INLINE bool mac_is_zero(const struct mac *mac)
{
	return is_zero(HALVES(mac)[0] | HALVES(mac)[1] | HALVES(mac)[2]);
}

INLINE bool mac_is_group(const struct mac *mac)
{
	return mac->bytes[0] & 1;
}

INLINE struct prefix_key prefix_key(__u32 table, const struct ip *address)
{
	return (struct prefix_key){
		.bits = WHOLE_KEY(struct prefix_key),
		.table = table,
		.ip_version = ip_is_v4(address) ? 4 : 6,
		.address = *address,
	};
}

/* Seconds since boot. The coarse clock avoids reading the hardware timer. */
INLINE __u32 now_seconds(void)
{
	return bpf_ktime_get_coarse_ns() / 1000000000;
}
