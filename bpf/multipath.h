/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* Choosing among several routes to one prefix. A flow takes the next hop that scores highest with
 * it, so one that comes or goes moves no other's flows. Both directions score alike, and so does
 * every host.
 */
#pragma once

#include "hash.h"

/* Whose ends choose: those of pkt->out, or of pkt->flow. */
enum chooser {
	BY_PACKET,
	BY_FLOW
};

/* Returns the route's index. Those that leave onto the network vni come first. */
STAGE __u32 choose_path(__u32 router, __u32 paths, enum chooser chooser, __u32 vni)
{
	struct multipath_key key = { router, paths };
	struct multipath *all = bpf_map_lookup_elem(&multipaths, &key);
	struct tuple *tuple;
	__u64 best = 0, hash;

	USE_PACKET;
	tuple = &pkt->flow.tuple;
	if (chooser == BY_FLOW)
		hash = hash_client(&tuple->local, tuple->local_port) +
		       hash_client(&tuple->remote, tuple->remote_port);
	else
		hash = hash_client(&pkt->out.source, pkt->out.source_port) +
		       hash_client(&pkt->out.destination, pkt->out.destination_port);
#pragma nounroll
	for (int i = 0; all && i < MAX_PATHS && all->routes[i].kind; i++) {
		__u64 elsewhere = all->routes[i].vni ^ vni, score;

		OPAQUE(elsewhere);
		score = (elsewhere - 1) >> 63 << 40 |
			(__u64)hash_client(&all->routes[i].next_hop, hash) << 8 | i;
		OPAQUE(score);
		best = MAX(best, score);
	}
	return (__u8)best;
}

/* Counts a hop. The router at which the TTL runs out is the one to say so. */
INLINE void cross_to(struct packet *pkt, __u32 router)
{
	if (router != pkt->path.router && pkt->path.routed && ++pkt->path.routed == pkt->is.ttl)
		pkt->path.speaker = router;
	pkt->path.router = router;
}

INLINE struct route *find_path(__u32 router, const struct ip *address, enum chooser chooser,
			       __u32 vni)
{
	struct route *route = find_route(router, address);
	struct multipath_key key;
	struct multipath *all;
	__u64 index;

	if (!route || likely(!route->paths))
		return route;
	key = (struct multipath_key){ router, route->paths };
	index = choose_path(router, key.paths, chooser, vni);
	all = bpf_map_lookup_elem(&multipaths, &key);
	OPAQUE(index);
	return all && index < MAX_PATHS && all->routes[index].kind ? &all->routes[index] : route;
}
