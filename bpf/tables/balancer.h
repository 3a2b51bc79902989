/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* Listeners, pools and members. */
#pragma once

#include "network.h"

struct service_key {
	__u32 vni;
	struct ip address;
	__u16 port;
	__u8 protocol;
	__u8 pad;
};

/* Each algorithm reads its own kind of schedule. */
enum algorithm : __u8 {
	ALGORITHM_SOURCE_IP_PORT,    /* a Maglev table */
	ALGORITHM_SOURCE_IP,	     /* a Maglev table */
	ALGORITHM_ROUND_ROBIN,	     /* one whole weighted cycle */
	ALGORITHM_LEAST_CONNECTIONS, /* each member once */
};

/* Writing this entry switches to a schedule that is already in place under a new version. */
struct service {
	__u32 listener;
	__u32 pool;
	__u32 schedule_version;
	__u32 slots;		   /* 0 when no member accepts connections */
	__u32 connection_limit;	   /* all ones for none */
	__u32 persistence_seconds; /* 0 for none */
	struct ip persistence_mask;
	enum algorithm algorithm;
	bool restricted; /* clients must be in the listener's prefix set */
	bool filtered;	 /* the VIP is in vip_groups */
	/* The agent enforces the next two, which are 0 for the host's own timeouts. So that it can,
	 * flows outlive them: by 2 to this power, in seconds. */
	__u8 timeout_bits;
	__u32 idle_seconds;
	__u32 opening_seconds;
};

TABLE(services, HASH, struct service_key, struct service, 65536, GROWING);

/* With the kernel's own bookkeeping, a page just fits an allocation of 1 KiB. */
#define SLOTS_PER_PAGE 224

struct schedule_key {
	__u32 pool;
	__u32 version;
	__u32 page;
};

struct schedule_page {
	__u32 members[SLOTS_PER_PAGE];
};

TABLE(schedules, HASH, struct schedule_key, struct schedule_page, 262144, GROWING);

enum member_state : __u8 {
	MEMBER_ACCEPTING,
	MEMBER_DRAINING, /* weight 0, or an idle backup: keeps its connections */
	MEMBER_DOWN,	 /* keeps only TCP connections */
};

struct member {
	__u32 pool;
	struct place place; /* its port or, if it is relayed, the probe port that is on duty */
	struct ip address;
	__u16 port; /* 0 for a proxy, which listens on the listener's */
	__u16 weight;
	enum member_state state;
	bool relayed;	  /* it is not a Neutrino port, and is reached by full NAT */
	__u16 next_relay; /* the host to ask about a connection that is not known here (relay.h) */
	__u32 relay_ifindex;	/* this host's own probe port, also if it is not on duty */
	struct ip relay_source; /* that port's address */
	__u32 relay_router;	/* the routing table that leads from there to the member */
	__u32 port_number;	/* its key in places; 0 if it is relayed or down */
	__u32 vip;		/* as vip_number gives it */
	__u32 inside_router;	/* its own, if the VIP is on a physical network beyond that */
};

/* By the member's number. Removing one ends its connections. */
TABLE(members, HASH, __u32, struct member, 131072, GROWING);

/* By a member's port, or one that holds SNAT slices. Cached choices and slices lead here. */
TABLE(places, HASH, __u32, struct place, 32768, GROWING);

#define MAX_PORT_MEMBERS 16

struct port_members_key {
	__u32 pool;
	__u32 port;
};

struct port_members {
	__u32 count;
	__u32 members[MAX_PORT_MEMBERS];
	__u16 weights[MAX_PORT_MEMBERS]; /* 0 for a member that is not accepting */
};

/* The members of a pool that are on one port of this host. Relayed members are not listed. */
TABLE(port_members, HASH, struct port_members_key, struct port_members, 65536, GROWING);

struct affinity_key {
	__u32 pool;
	struct ip client;
};

struct affinity {
	__u32 member;
	__u32 last_seen;
};

/* SOURCE_IP persistence, of this host's ports and of clients whose connections were reported. */
TABLE(affinities, LRU_HASH, struct affinity_key, struct affinity, 65536, 0);

/* What the members' hosts have reported. */
struct load {
	__u32 connections; /* listener: on other hosts. Member: all, half-open ones too. */
	__u32 picks;	   /* member: by this host since then; the programs count them */
	__u32 until;	   /* listener: after this second, its limit admits everyone */
};

/* By number, for listeners with a limit and for members under least connections. */
TABLE(loads, HASH, __u32, struct load, 65536, GROWING);

struct handover {
	__u32 host;
	__u32 until, last; /* the last seconds for any flow, and for one that it has had already */
};

/* By the frontend: the live host that announced it until a moment ago or, on a routed network,
 * that its edges have just changed.
 */
TABLE(handovers, HASH, struct address_key, struct handover, 16384, GROWING);

INLINE struct service *find_service(const struct address_key *vip, __u8 protocol, __u16 port)
{
	struct service_key key = {
		.vni = vip->vni,
		.address = vip->ip,
		.port = port,
		.protocol = protocol,
	};

	return bpf_map_lookup_elem(&services, &key);
}

INLINE struct member *find_member(__u32 number)
{
	return bpf_map_lookup_elem(&members, &number);
}
