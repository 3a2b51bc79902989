/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* The addresses that a port may send from, and those that policy names. */
#pragma once

#include "../base.h"

struct source_key {
	__u32 bits; /* counts from port onwards */
	__u32 port;
	struct mac mac;
	__u16 ip_version;
	struct ip address;
};

/* What a filtered port may send from: its fixed and link-local addresses, and address pairs. */
TABLE(sources, LPM_TRIE, struct source_key, bool, 131072, GROWING);

/* The members of remote groups, by the group's number, and allowed_cidrs, by the listener's. */
TABLE(prefix_sets, LPM_TRIE, struct prefix_key, bool, 524288, GROWING);

INLINE bool in_prefix_set(__u32 set, const struct ip *address)
{
	struct prefix_key key = prefix_key(set, address);

	return bpf_map_lookup_elem(&prefix_sets, &key);
}
