/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* Routes, floating IPs and port forwardings. */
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
	__u32 paths;   /* if the prefix has several routes, their key in multipaths */
	/* The prefix is in the external network's address scope, and crosses the gateway as it is.
	 * On an external route: the router has such a prefix. */
	bool scoped;
	__u8 qos; /* as in the gateway's addresses */
	__u8 pad[2];
};

/* A router's table has its number. A network has one too, under its own number, for what
 * is sent from a VIP or a probe port that has no router.
 */
TABLE(routes, LPM_TRIE, struct prefix_key, struct route, 131072, GROWING);

/* The table of the routed networks has their subnets, each scoped prefix by way of its router's
 * gateway address, and as ROUTE_LOCAL the addresses of hosts and of the bus.
 */
#define FABRIC_TABLE 0

#define MAX_PATHS 30

struct multipath_key {
	__u32 router;
	__u32 paths;
};

struct multipath {
	struct route routes[MAX_PATHS]; /* up to the first of kind ROUTE_NONE */
};

TABLE(multipaths, HASH, struct multipath_key, struct multipath, 8192, GROWING);

struct floating_ip {
	__u32 number;
	__u32 router;
	struct address_key outside;
	__u32 inner_router; /* the port's own, if that is not the one with the floating IP */
	__u8 qos;	    /* as in its address */
	__u8 pad[3];
};

/* By the fixed address. The way in is the floating IP's entry in addresses. */
TABLE(floating_ips, HASH, struct address_key, struct floating_ip, 65536, GROWING);

struct forwarding_key {
	__u32 bits; /* counts from floating_ip onwards */
	__u32 floating_ip;
	__u16 protocol;
	__u8 port[2]; /* the most significant byte first */
};

struct forwarding {
	__u32 number;
	struct place place; /* without one, it follows its inside address */
	struct address_key inside;
	/* The first port of each range. The inside one may be a single port. */
	__u16 outside_port;
	__u16 inside_port;
	bool to_one_port;
	__u8 pad[3];
};

/* What an ADDRESS_FORWARDING leads to. A range of ports is split into prefixes. */
TABLE(forwardings, LPM_TRIE, struct forwarding_key, struct forwarding, 131072, GROWING);

INLINE struct forwarding *find_forwarding(__u32 floating_ip, __u8 protocol, __u16 port)
{
	struct forwarding_key key = {
		WHOLE_KEY(struct forwarding_key), floating_ip, protocol, { port >> 8, port }
	};

	return bpf_map_lookup_elem(&forwardings, &key);
}

/* Of several routes to a prefix, this gives the first; see multipath.h. */
INLINE struct route *find_route(__u32 table, const struct ip *destination)
{
	struct prefix_key key = prefix_key(table, destination);

	return bpf_map_lookup_elem(&routes, &key);
}

INLINE bool is_scoped(__u32 router, const struct ip *address)
{
	struct route *route = find_route(router, address);

	return route && route->scoped && !route->external;
}
