/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* This host, its links and its peers. */
#pragma once

#include "../base.h"

enum tunnel_type : __u8 {
	TUNNEL_NONE,
	TUNNEL_VXLAN,
	TUNNEL_GENEVE,
	TUNNEL_GRE
};

/* How many idle seconds end a flow in each state. */
struct timeouts {
	__u32 tcp_opening;
	__u32 tcp_established;
	__u32 tcp_closing;
	__u32 tcp_closed;
	__u32 datagram_opening;
	__u32 datagram_established;
};

struct settings {
	struct ip tunnel_ip;
	struct mac mac; /* the source of what this host sends to physical networks */
	enum tunnel_type tunnel_type;
	__u8 pad;
	__u32 trunk_ifindex; /* the flood link */
	__u32 flow_quota;    /* established flows that one port or listener may hold */
	struct timeouts timeouts;
	__u32 finisher_ifindex; /* see finish in send.h */
	__u32 merger_ifindex;	/* see merge.h */
	__u32 merged_ifindex;	/* its far end */
};

SINGLE(settings);

enum signal : __u32 {
	SIGNAL_GENERATION,     /* raised when an epoch changes */
	SIGNAL_WATCH_UNTIL,    /* drops are sent as events until this second since boot */
	SIGNAL_LAYOUT,	       /* the version of these tables; only the loader reads it */
	SIGNAL_SECRET,	       /* a random hash seed, so that nobody can craft colliding flows */
	SIGNAL_NEIGHBORS,      /* raised when a neighbour's MAC changes */
	SIGNAL_FLOW_SHARE,     /* the kept flows that an owner is sure of when flows is full */
	SIGNAL_HANDOVER_UNTIL, /* the last second of any entry in handovers */
	SIGNAL_SWAP_UNTIL,     /* no flow opens until then, since some devices use another table */
};

TABLE(signals, ARRAY, __u32, __u32, 8, 0);

/* How to reach a peer through the underlay. */
struct host {
	struct ip tunnel_ip;
	struct mac next_hop;
	struct mac source;
	__u32 ifindex; /* 0 until the next hop is known */
	__u16 vlan;
	__u16 mtu;
	__u8 class_mask; /* the bits of a packet's traffic class that its tunnel header repeats */
	bool by_route; /* the host's routes pick each flow's next hop, and this one is a fallback */
	__u8 pad[2];
};

/* By the number that the server gave the host. */
TABLE(hosts, ARRAY, __u32, struct host, 4096, 0);

/* The addresses that tunnel packets may come from, with their hosts' numbers. */
TABLE(peers, HASH, struct ip, __u32, 4096, GROWING);

struct segment_key {
	__u32 ifindex;
	__u32 vlan; /* 0 for untagged */
};

/* What one VLAN of one uplink carries. Frames on any other are the host's own. */
struct segment {
	__u32 vni; /* of the flat or VLAN network, or 0 */
	bool underlay;
	bool routed;	/* packets of the routed networks arrive here */
	struct mac mac; /* the host's own, to which they are sent */
};

TABLE(segments, HASH, struct segment_key, struct segment, 8192, GROWING);

/* By the ifindex that the host's routes name, which may be a VLAN device's: the uplink and the tag.
 * Nothing is sent by a route through any other device.
 */
TABLE(exits, HASH, __u32, struct segment_key, 256, GROWING);

/* By the ifindex of a leg: that of the port or the uplink for which it stands in OVS. The
 * finisher's far end is listed too, and leads to the flood link.
 */
TABLE(legs, HASH, __u32, __u32, 8192, GROWING);

INLINE __u32 read_signal(__u32 signal)
{
	__u32 *value = bpf_map_lookup_elem(&signals, &signal);

	return value ? *value : 0;
}
