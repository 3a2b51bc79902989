/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* The addresses that a port may send from, and those that policy names. */
#pragma once

#include "network.h"

struct source_key {
	__u32 bits; /* counts from port onwards */
	__u32 port;
	struct mac mac;
	__u16 ip_version;
	struct ip address;
};

/* What a filtered port may send from: its fixed and link-local addresses, and address pairs. */
TABLE(sources, LPM_TRIE, struct source_key, bool, 131072, GROWING);

/* By their owner's number: a remote group's fixed addresses, an address group's prefixes, and a
 * listener's allowed_cidrs.
 */
TABLE(prefix_sets, LPM_TRIE, struct prefix_key, bool, 524288, GROWING);

struct group_project {
	__u32 group;
	__u32 project;
};

/* The projects that have a port in a remote group. */
TABLE(group_projects, HASH, struct group_project, bool, 65536, GROWING);

struct pair_key {
	__u32 bits; /* counts from group onwards */
	__u32 group;
	__u32 vni;
	struct mac mac;
	__u16 ip_version;
	struct ip address;
};

/* Remote groups' address pairs, under the network and the MACs of their port. Each is also listed
 * with no MAC, and with neither, which tells whether its place is worth finding out.
 */
TABLE(group_pairs, LPM_TRIE, struct pair_key, bool, 131072, GROWING);

struct group_list {
	__u32 groups[MAX_PORT_GROUPS]; /* up to the first 0 */
};

/* By the VIP: the security groups of its port. A VIP that is not here is open to all. */
TABLE(vip_groups, HASH, struct address_key, struct group_list, 16384, GROWING);

struct probe_target {
	__u32 vni;     /* of the probe port */
	__u32 project; /* of the port that has the address */
	struct ip address;
	__u16 port; /* for a ping, type * 256 */
	__u8 protocol;
	__u8 pad;
};

/* What probe ports may reach with no rule: members, for health checks and relayed clients. */
TABLE(probe_targets, HASH, struct probe_target, bool, 131072, GROWING);

INLINE bool in_prefix_set(__u32 set, const struct ip *address)
{
	struct prefix_key key = prefix_key(set, address);

	return bpf_map_lookup_elem(&prefix_sets, &key);
}
