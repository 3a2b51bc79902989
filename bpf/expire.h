/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* The agent's sweep names suspects; this looks at each again and removes it. */
#pragma once

#include "flows.h"

#define EXPIRE_BATCH 64

/* The "frame" is an Ethernet header and then flow keys. */
INLINE int expire_listed_flows(context *ctx)
{
	USE_PACKET;
	for (__u32 i = 0; i < EXPIRE_BATCH; i++) {
		struct flow *flow;

		if (load_bytes(ctx, ETH_HLEN + i * sizeof(pkt->key), &pkt->key, sizeof(pkt->key)))
			break;
		flow = bpf_map_lookup_elem(&flows, &pkt->key);
		if (flow &&
		    (!find_counts(pkt->key.owner) || flow_expired(&pkt->key, flow, now_seconds())))
			flow_forget();
	}
	return GO_ON;
}
