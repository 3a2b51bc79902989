/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* Routes, floating IPs and SNAT. */
#pragma once

#include "network.h"

/* How many of our own routers a packet may cross in one go. */
#define MAX_ROUTERS 4

enum route_kind : __u8 {
	ROUTE_NONE,
	ROUTE_LOCAL, /* one of the router's own addresses */
	ROUTE_CONNECTED,
	ROUTE_VIA,
};

/* Every field but kind and next_hop describes the interface that the route leaves by. */
struct route {
	enum route_kind kind;
	bool external;	 /* the interface is the gateway */
	bool masquerade; /* IPv4 may cross it only translated */
	bool guest;	 /* the router has only joined another project's network */
	__u32 vni;
	struct mac mac;
	__u16 via_host; /* forwards for us if this host has no link to the physical network */
	__u32 firewall;
	struct ip local; /* the interface's address in the route's family */
	struct ip next_hop;
	__u32 project; /* that has the network to itself, or 0 */
};

/* A router's table has its number. A network has one too, under its own number, for what
 * is sent from a VIP or a probe port that has no router.
 */
TABLE(routes, LPM_TRIE, struct prefix_key, struct route, 131072, GROWING);

struct floating_ip {
	__u32 number;
	__u32 router;
	struct address_key outside;
};

/* By the fixed address. The way in is the floating IP's entry in addresses. */
TABLE(floating_ips, HASH, struct address_key, struct floating_ip, 65536, GROWING);

#define SNAT_BLOCK_SIZE 64
#define MAX_SNAT_BLOCKS 1008

struct snat_lease_key {
	__u32 port;
	__u32 router;
};

/* The blocks of the router's source ports that a port of this host may use. */
struct snat_lease {
	struct ip address;
	__u32 count;
	__u16 blocks[MAX_SNAT_BLOCKS];
};

TABLE(snat_leases, HASH, struct snat_lease_key, struct snat_lease, 8192, GROWING);

struct snat_block_key {
	__u32 router;
	__u32 block;
};

/* The port that has leased each block, on whichever host. */
TABLE(snat_blocks, HASH, struct snat_block_key, struct place, 131072, GROWING);

INLINE struct route *find_route(__u32 table, const struct ip *destination)
{
	struct prefix_key key = prefix_key(table, destination);

	return bpf_map_lookup_elem(&routes, &key);
}
