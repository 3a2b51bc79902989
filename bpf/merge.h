/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* Merging tunnelled TCP where no XDP has stripped it, and the kernel has no tunnel socket by which
 * its receive offload (GRO) could do so before TC. Then TC strips each segment, notes its port as
 * XDP would, and sends it across the merger: a veth whose far end has GRO, and then runs
 * from_uplink.
 */
#pragma once

#include "encap.h"
#include "trace_log.h"

#define SMALLEST_MERGED 256
/* A veth's queue holds 256 frames, and the last to go may be dozens of segments. */
#define MOST_MERGING 192
/* What has not come out by then was lost. */
#define MERGING_MOMENTS 4
/* How long a merger is left alone from which nothing has come out, as when it is down. */
#define SHUN_SECONDS 5

INLINE __u32 tcp_payload(const struct packet *pkt)
{
	return pkt->l3 + pkt->is.length - pkt->is.l4 - pkt->is.l4_header;
}

/* A sender pushes the last segment of what it has, so a lone request is not delayed. */
INLINE bool more_segments_follow(struct __sk_buff *skb, const struct packet *pkt)
{
	return (pkt->is.tcp_flags & (TCP_ACK | TCP_PSH)) == TCP_ACK && !skb->gso_size &&
	       tcp_payload(pkt) >= SMALLEST_MERGED;
}

/* While this CPU has segments in the merger, all TCP follows them, or it would overtake. */
INLINE bool may_need_merging(struct __sk_buff *skb, const struct packet *pkt)
{
	return settings.merger_ifindex && pkt->is.protocol == IPPROTO_TCP &&
	       (pkt->merging || more_segments_follow(skb, pkt));
}

/* For a stripped and parsed frame. Returns TO_MERGER, or TO_PORT if it is to go straight there. */
STAGE enum step prepare_merge(struct __sk_buff *skb)
{
	struct port *port;
	bool more;

	USE_PACKET;
	read_clock(pkt);
	if (((pkt->moment - pkt->merged_at) & MOMENT_MASK) > MERGING_MOMENTS) {
		if (pkt->merging && !pkt->merger_answered)
			pkt->merger_shunned_until = pkt->now + SHUN_SECONDS;
		pkt->merging = 0;
	}
	more = more_segments_follow(skb, pkt);
	if (tracing || pkt->now < pkt->merger_shunned_until || pkt->merging >= MOST_MERGING ||
	    (!more && !pkt->merging))
		return TO_PORT;
	port = find_port(pkt->path.to.ifindex);
	if (!port || !mac_equal(&port->mac, &pkt->ethernet.destination))
		return TO_PORT;
	pkt->merger_answered = false;
	if (more)
		pkt->merged_at = pkt->moment;
	pkt->merging += skb->gso_size ? (tcp_payload(pkt) + skb->gso_size - 1) / skb->gso_size : 1;
	/* Each CPU has a queue of its own there, so a segment comes out where it went in. */
	skb->queue_mapping = bpf_get_smp_processor_id() + 1;
	set_mark(&pkt->ethernet.destination, MARK_VERDICT, pkt->path.to.ifindex);
	return store_ethernet(skb, &pkt->ethernet) ? drop(pkt, DROP_INTERNAL_ERROR) : TO_MERGER;
}

INLINE void note_merged(struct __sk_buff *skb, struct packet *pkt)
{
	__u32 segments = skb->gso_segs ?: 1;

	pkt->merging = pkt->merging > segments ? pkt->merging - segments : 0;
	pkt->merger_answered = true;
	pkt->merger_shunned_until = 0;
}
