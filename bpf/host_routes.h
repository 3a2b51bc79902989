/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* Asking the host's own routes for a next hop, so that a routing daemon's change takes effect
 * without the agent.
 */
#pragma once

#include "hash.h"
#include "trace_log.h"

/* The kernel answers only for a device that forwards. The agent lets this one, which is harmless,
 * and rules then match as they do for the host's own packets.
 */
#define LOOPBACK_IFINDEX 1
#define AF_INET		 2
#define AF_INET6	 10

/* Leaves the answer in pkt->fib. Of several next hops, the kernel picks by a hash with the port. */
INLINE long ask_routes(context *ctx, struct packet *pkt, const struct ip *source,
		       const struct ip *destination, __u16 port)
{
	struct bpf_fib_lookup *fib = &pkt->fib;

	/* With no length, the kernel would compare that of a GSO packet with the MTU. */
	*fib = (struct bpf_fib_lookup){
		.l4_protocol = IPPROTO_UDP, .sport = port, .tot_len = 1, .ifindex = LOOPBACK_IFINDEX
	};
	if (ip_is_v4(destination)) {
		fib->family = AF_INET;
		fib->ipv4_src = WORDS(source)[3];
		fib->ipv4_dst = WORDS(destination)[3];
	} else {
		fib->family = AF_INET6;
		*(struct ip *)fib->ipv6_src = *source;
		*(struct ip *)fib->ipv6_dst = *destination;
	}
	return bpf_fib_lookup(ctx, fib, sizeof(*fib), 0);
}

INLINE struct segment_key *find_exit(const struct packet *pkt)
{
	return bpf_map_lookup_elem(&exits, &pkt->fib.ifindex);
}

/* The question costs more than the rest of a packet at the edge. So the flows to each peer are
 * dealt into lanes, and each CPU asks once for a lane in each of the kernel's ticks.
 */
#define LANES_PER_PEER 32
#define LANES	       1024

struct lane {
	struct host peer;
	__u32 key;
	__u32 tick;
};

TABLE(lanes, PERCPU_ARRAY, __u32, struct lane, LANES, 0);

CALLED bool fill_lane(context *ctx, __u32 key)
{
	struct host *peer = lookup(hosts, key / LANES_PER_PEER);
	struct lane *lane = lookup(lanes, key % LANES);
	struct segment_key *exit;

	USE_PACKET;
	if (!peer || !lane)
		return false;
	*lane = (struct lane){ *peer, key, bpf_jiffies64() };
	if (ask_routes(ctx, pkt, &settings.tunnel_ip, &peer->tunnel_ip, key))
		return false;
	exit = find_exit(pkt);
	if (!exit)
		return false;
	lane->peer.ifindex = exit->ifindex;
	lane->peer.vlan = exit->vlan;
	lane->peer.next_hop = *(struct mac *)pkt->fib.dmac;
	lane->peer.source = *(struct mac *)pkt->fib.smac;
	return true;
}

/* How this packet reaches a peer. */
INLINE struct host *find_way_to(context *ctx, const struct packet *pkt, __u32 number)
{
	struct host *peer = lookup(hosts, number);
	struct lane *lane;
	__u32 key;

	if (!peer || !peer->ifindex)
		return NULL;
	if (!peer->by_route || tracing)
		return peer;
	key = number * LANES_PER_PEER + tunnel_source_port(pkt) % LANES_PER_PEER;
	lane = lookup(lanes, key % LANES);
	if (!lane)
		return NULL;
	if (unlikely(lane->key != key || lane->tick != (__u32)bpf_jiffies64()))
		fill_lane(ctx, key);
	return &lane->peer;
}
