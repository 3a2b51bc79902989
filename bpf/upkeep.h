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

		if (!flow || flow->last_seen != order.last_seen)
			continue;
		/* Its far end has not been told. */
		if (flow->translation == TRANSLATION_SNAT && flow->protocol == IPPROTO_TCP &&
		    is_open(flow->status.state))
			hold_public_port(order.handle, now_seconds());
		flow_settle(order.handle, FLOW_FREE);
	}
	return TC_ACT_OK;
}

struct block_search {
	__u32 port, block;
};

static long try_block(__u32 turn, struct block_search *search)
{
	struct flow_block *block = lookup(flows, search->block);

	for (int i = 0; block && i < FLOWS_PER_BLOCK; i++)
		if (block->flows[i].owner == search->port)
			return true;
	search->block += block != NULL;
	return !block;
}

/* Returns the first block from the given one on that may have a flow of the port. Packets wait
 * while it runs, so it does not go far.
 */
SEC("tc")
int find_flows(struct __sk_buff *skb)
{
	struct block_search search;

	if (load_bytes(skb, ETH_HLEN, &search, sizeof(search)))
		return -1;
	bpf_loop(256, try_block, &search, 0);
	return search.block;
}

/* Off the stack. The agent runs one program at a time. */
static struct flow adopted;
static struct flow_key adopted_key;

/* Makes the table agree with a flow from another host or from an older table. Where the table has
 * seen a later packet of it, only its state is taken.
 */
OWN_FRAME void adopt_flow(void)
{
	enum flow_state state = adopted.status.state;
	struct flow *known;
	__u32 handle;

	adopted_key = (struct flow_key){ adopted.owner, inner_side(&adopted), adopted.protocol,
					 adopted.tuple };
	handle = flow_find(&adopted_key, false);
	known = flow_at(handle);
	if (known && (known->member != adopted.member || known->status.state == FLOW_CLOSED ||
		      !tuple_equal(&known->wire, &adopted.wire))) {
		if (state == FLOW_FREE || (__s32)(known->last_seen - adopted.last_seen) > 0)
			return;
		flow_settle(handle, FLOW_FREE);
		known = NULL;
	}
	if (!known && state != FLOW_FREE)
		handle = flow_open(&adopted);
	else if (known && (__s32)(adopted.last_seen - known->last_seen) >= 0)
		copy_flow(known, &adopted);
	flow_settle(handle, state);
	/* A client's SYN may have taken a choice's way since. */
	if (known && state != FLOW_FREE)
		flow_index_ways(handle, false);
	if (state != FLOW_FREE)
		adopt_public_port(handle);
}

SEC("tc")
int adopt_flows(struct __sk_buff *skb)
{
	FOR_EACH_ORDER (adopted)
		adopt_flow();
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

STAGE bool obey_slice_order(const struct slice_order *order)
{
	__u32 now = now_seconds(), port, router;
	struct snat_holding *holding;
	struct snat_slice *slice;

	if (!order)
		return false;
	port = order->lease.port;
	router = order->lease.router;
	if (order->verb == SLICE_FREE || order->verb == SLICE_DROP)
		return free_slice(router, order->slice, order->verb == SLICE_FREE ? now : ~0U);
	if (order->verb == SLICE_LIMIT) {
		holding = make_holding(port, router);
		if (!holding)
			return false;
		holding->limit = order->limit;
		holding->floor = order->floor;
		return true;
	}
	if (!take_slice(port, router, order->slice, now + TCP_REST_SECONDS))
		return false;
	slice = find_slice(router, order->slice);
	for (int i = 0; slice && i < SLICE_SIZE; i++)
		slice->slots[i].until = now + TCP_REST_SECONDS;
	return true;
}

SEC("tc")
int tend_slices(struct __sk_buff *skb)
{
	struct slice_order order;

	FOR_EACH_ORDER (order)
		obey_slice_order(&order);
	return TC_ACT_OK;
}
