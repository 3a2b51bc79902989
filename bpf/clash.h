/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* Ports that we choose must not make a new flow look like an open one. */
#pragma once

#include "lb.h"

#define MAX_PORT_TRIES 512

/* Below the ephemeral range, which a probe port's own sockets use. */
#define FIRST_SPARE_PORT 1024
#define SPARE_PORTS	 (32768 - FIRST_SPARE_PORT)

/* Whether a live flow is met by this tuple from that side of the port in hand. An ended one is
 * left in pkt->displaced.
 */
INLINE bool is_taken(struct packet *pkt, enum side side, const struct tuple *tuple)
{
	struct flow *flow;
	__u32 handle;

	pkt->key.side = side;
	pkt->key.tuple = *tuple;
	handle = flow_find(&pkt->key, false);
	flow = flow_at(handle);
	pkt->displaced = handle;
	return flow && handle != pkt->handle && flow->status.state != FLOW_CLOSED &&
	       !flow_expired(flow, pkt->now);
}

/* The ports that CPUs have picked in this tick, whose flows may not be stored yet. */
#define PORT_CLAIMS 512
static __u64 port_claims[PORT_CLAIMS];

INLINE bool claim_port(struct packet *pkt, enum side side, const struct tuple *tuple)
{
	__u64 hash = hash_flow(pkt->port, side, pkt->is.protocol, tuple), mine = hash + pkt->tick;
	__u64 *claim = &port_claims[(hash >> 32) % PORT_CLAIMS];

	pkt->search.found =
		!is_taken(pkt, side, tuple) && __sync_lock_test_and_set(claim, mine) != mine;
	return pkt->search.found != 0;
}

static long try_spare_port(__u32 turn, void *unused)
{
	__u16 port;

	USE_PACKET;
	port = FIRST_SPARE_PORT + (pkt->search.start + turn) % SPARE_PORTS;
	if (pkt->flow.translation == TRANSLATION_RELAY)
		pkt->flow.tuple.local_port = port;
	else
		pkt->flow.tuple.remote_port = port;
	return claim_port(pkt, inner_side(&pkt->flow), &pkt->flow.tuple);
}

/* The workload can tell two connections apart only if their tuples differ. If another flow
 * already looks like this one to it, as when a client uses one port for two VIPs, change a port.
 */
STAGE enum drop_reason avoid_clash(void)
{
	USE_PACKET;
	if (pkt->flow.translation != TRANSLATION_RELAY) {
		if (likely(!is_taken(pkt, SIDE_SENT, &pkt->flow.tuple)))
			return DROP_NONE;
		if (!has_ports(pkt->is.protocol) && !is_ping(pkt))
			return DROP_UNSUPPORTED;
		if (pkt->flow.translation == TRANSLATION_NONE)
			pkt->flow.translation = TRANSLATION_REMAP;
	}
	/* In turn, so that a port comes round as late as it can to the far end's TIME_WAIT. */
	pkt->search.start = next_turn(pkt->port);
	pkt->search.found = false;
	bpf_loop(MAX_PORT_TRIES, try_spare_port, NULL, 0);
	return pkt->search.found ? DROP_NONE : DROP_SNAT_EXHAUSTED;
}
