/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* The public ports of a router's address. The server lends each host a share of them, in slices of
 * 16, and the host's programs give those to its workloads as they need them.
 */
#pragma once

#include "network.h"

#define SLICE_SIZE  16
#define SLICES	    4096
#define FIRST_SLICE 64

struct slice_set {
	__u64 words[SLICES / 64];
};

/* In snat_hosts: this host has the slice, or knows the port that does. */
#define SNAT_HERE 0x7fff

struct snat_hosts {
	__u32 vni;			   /* the gateway's */
	__u16 hosts[SLICES - FIRST_SLICE]; /* where each slice's replies go, or 0 */
};

/* By router. */
TABLE(snat_hosts, HASH, __u32, struct snat_hosts, 8192, GROWING);

struct snat_share {
	struct slice_set slices;
	__u32 most;  /* that one workload may hold; 0 while the server lends only blocks */
	__u32 epoch; /* of the database that lent them */
};

/* By router: what this host may give to its workloads. */
TABLE(snat_shares, HASH, __u32, struct snat_share, 8192, GROWING);

/* Hosts of the first release know only blocks, which the server lends to a single port. */
#define SNAT_BLOCK_SIZE 64
#define MAX_SNAT_BLOCKS 1008

struct snat_lease_key {
	__u32 port;
	__u32 router;
};

/* Lets a port of this host use the router's address, with the host's share and its own blocks. */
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

/* The programs write the remaining tables, also on the agent's orders. */

struct snat_holding {
	struct slice_set slices;
	__u32 current; /* the slice that is being filled */
	__u32 turn;    /* where the search among the others goes on */
	/* The agent sets these, for the sake of other projects. For port 0, floor is the number of
	 * workloads that have yet to take their first slice.
	 */
	__u32 limit; /* the most that it may hold, unless 0 */
	__u32 floor; /* how many of the host's slices it must leave free */
	__u64 early_reuses;
};

/* The slices that a port holds. Under port 0 are those of all ports. */
TABLE(snat_holdings, HASH, struct snat_lease_key, struct snat_holding, 16384, GROWING);

/* One public port, and the workload's socket that had it last. */
struct snat_slot {
	__be32 address;
	__u16 port;
	__u8 protocol;
	__u8 pad;
	__u32 until; /* no other socket gets it before this second has passed */
	__u32 flow;  /* nor while this lives; see flows.h */
};

struct slice_key {
	__u32 router;
	__u32 slice;
};

struct snat_slice {
	__u32 port;
	__u32 until; /* the latest of its slots', or 0 while it is being made or freed */
	struct snat_slot slots[SLICE_SIZE];
};

TABLE(snat_slices, HASH, struct slice_key, struct snat_slice, 16384, GROWING);

struct snat_socket {
	struct snat_lease_key lease;
	__be32 address;
	__u16 port;
	__u8 protocol;
	__u8 pad;
};

/* Each socket's public port. There is room for all the slots of snat_slices. */
TABLE(snat_mappings, HASH, struct snat_socket, __u16, 16384 * SLICE_SIZE, GROWING);

enum slice_verb : __u32 {
	SLICE_NONE,
	SLICE_FREE,  /* the slice, if all its ports have rested */
	SLICE_DROP,  /* the same in any case */
	SLICE_GIVE,  /* the slice to the port, with all its ports yet to rest */
	SLICE_LIMIT, /* sets the holding's limit and floor */
};

/* What the agent has the program tend_slices do. */
struct slice_order {
	enum slice_verb verb;
	struct snat_lease_key lease;
	__u32 slice;
	__u32 limit;
	__u32 floor;
};
