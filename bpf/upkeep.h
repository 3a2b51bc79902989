/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* Programs that the agent runs, where a system call would race with packets. A packet may interrupt
 * them, so they leave struct packet alone.
 */
#pragma once

#include "liveness.h"

#define ORDER_BATCH 24

/* Loads each order that the "frame" has after its Ethernet header. */
#define FOR_EACH_ORDER(order)                                                                      \
	for (__u32 i = 0; i < ORDER_BATCH &&                                                       \
			  !load_bytes(skb, ETH_HLEN + i * sizeof(order), &(order), sizeof(order)); \
	     i++)

/* A flow that has had a packet since the agent read it stays. */
SEC("tc")
int end_flows(struct __sk_buff *skb)
{
	struct {
		__u32 handle, last_seen;
	} order;

	FOR_EACH_ORDER (order) {
		struct flow *flow = flow_at(order.handle);

		if (flow && flow->last_seen == order.last_seen)
			flow_settle(order.handle, FLOW_FREE);
	}
	return TC_ACT_OK;
}

struct adoption {
	struct flow flow;
	struct flow_key key;
};

/* The agent runs one program at a time. */
TABLE(adoptions, ARRAY, __u32, struct adoption, 1, 0);

/* Makes the table agree with a flow from another host or from an older table. Where the table has
 * seen a later packet of it, only its state is taken.
 */
OWN_FRAME void adopt_flow(struct adoption *new)
{
	enum flow_state state = new->flow.status.state;
	struct flow *known;
	__u32 handle;

	new->key = (struct flow_key){ new->flow.owner, inner_side(&new->flow), new->flow.protocol,
				      new->flow.tuple };
	handle = flow_find(&new->key, false);
	known = flow_at(handle);
	if (known && (known->member != new->flow.member || known->status.state == FLOW_CLOSED ||
		      !tuple_equal(&known->wire, &new->flow.wire))) {
		if (state == FLOW_FREE || (__s32)(known->last_seen - new->flow.last_seen) > 0)
			return;
		flow_settle(handle, FLOW_FREE);
		known = NULL;
	}
	if (!known && state != FLOW_FREE)
		handle = flow_open(&new->flow);
	else if (known && (__s32)(new->flow.last_seen - known->last_seen) >= 0)
		copy_flow(known, &new->flow);
	flow_settle(handle, state);
	/* A client's SYN may have taken a choice's way since. */
	if (known && state != FLOW_FREE)
		flow_index_ways(handle, false);
}

SEC("tc")
int adopt_flows(struct __sk_buff *skb)
{
	struct adoption *new = lookup(adoptions, 0);

	if (!new)
		return TC_ACT_SHOT;
	FOR_EACH_ORDER (new->flow)
		adopt_flow(new);
	return TC_ACT_OK;
}

SEC("tc")
int adopt_choices(struct __sk_buff *skb)
{
	struct way way;

	FOR_EACH_ORDER (way)
		if (!find_way(way.hash))
			put_way(0, way.hash, way.to, way.stamp & ~WAY_PINNED);
	return TC_ACT_OK;
}

/* Changing an entry in place cannot bring back one that the agent's loop has just deleted. */
SEC("tc")
int mark_addresses(struct __sk_buff *skb)
{
	struct address_mark mark;

	FOR_EACH_ORDER (mark)
		mark_address(&mark.address, mark.announce, mark.forward);
	return TC_ACT_OK;
}
