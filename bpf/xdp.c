/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* An uplink at XDP: classify, steer and strip tunnels. A frame that needs more, such as an answer,
 * is passed on unchanged, and the TC program behind this one starts it over.
 */
#define HOOK_XDP

#include "edge.h"
#include "intact.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

/* A frame that fills several buffers has more in the first, or else only some of its headers. */
#define SMALL_FRAME 1024

/* Some drivers leave even the headers of a jumbo frame in a further buffer. TC trusts a verdict in
 * any frame that XDP has passed, so these too must not bring their own.
 */
INLINE verdict leave_to_tc(struct xdp_md *ctx)
{
	struct mac destination;

	if (load_bytes(ctx, 0, &destination, sizeof(destination)) || mark_of(&destination))
		return stop(ctx, DROP_RESERVED_MAC);
	return XDP_PASS;
}

INLINE enum drop_reason parse_link(struct xdp_md *ctx, struct packet *pkt)
{
	enum drop_reason reason = parse_ethernet(ctx, pkt, 0);

	pkt->vlan = 0;
	if (reason || pkt->ethernet.type != bpf_htons(ETH_P_8021Q))
		return reason;

	HEADER(struct vlan_tag, tag, ctx, ETH_HLEN);
	if (!tag)
		return DROP_MALFORMED;
	pkt->vlan = bpf_ntohs(tag->id) & VLAN_ID_MASK;
	pkt->ethernet.type = tag->type;
	pkt->l3 += sizeof(*tag);
	return DROP_NONE;
}

/* Leaves the frame to TC with the port's ifindex in place of its MAC, which TC puts back. Returns
 * whether it has.
 */
INLINE bool mark_for_port(struct xdp_md *ctx, const struct packet *pkt, __u32 ifindex,
			  const struct mac *to, const struct mac *from)
{
	struct port *port = find_port(ifindex);
	struct ethernet *ethernet;

	if (!port || !mac_equal(&port->mac, to) || bpf_xdp_adjust_head(ctx, pkt->l3 - ETH_HLEN))
		return false;
	ethernet = CONTEXT_POINTER(ctx, data);
	/* For the verifier: adjusting the head fails unless it leaves this much. */
	if ((void *)(ethernet + 1) > CONTEXT_POINTER(ctx, data_end))
		return false;
	set_mark(&ethernet->destination, MARK_VERDICT, ifindex);
	ethernet->source = *from;
	ethernet->type = pkt->ethernet.type;
	return true;
}

INLINE bool strip_tunnel(struct xdp_md *ctx, const struct packet *pkt)
{
	__u8 mark = mark_of(&pkt->ethernet.source);

	return (!mark || mark == MARK_STEERED) && pkt->recipient && is_intact(ctx) &&
	       mark_for_port(ctx, pkt, pkt->recipient, &pkt->ethernet.destination,
			     &pkt->ethernet.source);
}

INLINE bool write_outer(const struct packet *pkt, const struct host *peer, __u32 inner_length,
			void *cursor, void *end)
{
	APPEND(struct ethernet, outer, cursor, end);
	write_ethernet(outer, &peer->next_hop, &peer->source, underlay_type());
	if (peer->vlan) {
		APPEND(struct vlan_tag, tag, cursor, end);
		*tag = (struct vlan_tag){ bpf_htons(peer->vlan), outer->type };
		outer->type = bpf_htons(ETH_P_8021Q);
	}
	return write_tunnel(pkt, peer, inner_length, cursor, end);
}

/* Returns XDP_PASS if the drivers cannot take the frame there. A bond picks its member itself. */
INLINE verdict find_way_out(struct xdp_md *ctx, struct packet *pkt, __u32 uplink, __u32 length)
{
	const struct uplink_device *inlet = uplink_device_at(pkt->inlet), *outlet;
	bool jumbo = linear_length(ctx) != length;

	if (inlet->uplink == uplink)
		return (jumbo ? inlet->xdp.turns_jumbo : inlet->xdp.turns) ? XDP_TX : XDP_PASS;
	outlet = find_uplink_device(&pkt->outlet, uplink);
	if (!inlet->xdp.redirects || !(jumbo ? outlet->xdp.sends_jumbo : outlet->xdp.sends))
		return XDP_PASS;
	return bpf_redirect_map(&xdp_uplinks, uplink, XDP_PASS);
}

INLINE verdict send_tunnel(struct xdp_md *ctx, struct packet *pkt)
{
	__u32 length = linear_length(ctx) > SMALL_FRAME ? frame_length(ctx) :
							  length_for(ctx, pkt->l3 + pkt->is.length);
	struct host *peer = find_way_to(ctx, pkt, pkt->path.to.host);
	__u32 inner_length = length - pkt->l3 + ETH_HLEN, headers;
	verdict way_out;

	if (!peer || inner_length - ETH_HLEN > tunnel_mtu(peer))
		return XDP_PASS;
	way_out = find_way_out(ctx, pkt, peer->ifindex, length);
	if (way_out == XDP_PASS)
		return XDP_PASS;
	headers = ETH_HLEN + (peer->vlan ? sizeof(struct vlan_tag) : 0) + tunnel_size() + ETH_HLEN;
	if (bpf_xdp_adjust_head(ctx, (int)pkt->l3 - (int)headers))
		return XDP_PASS;
	if (!write_outer(pkt, peer, inner_length, CONTEXT_POINTER(ctx, data),
			 CONTEXT_POINTER(ctx, data_end)))
		return stop(ctx, DROP_INTERNAL_ERROR);
	COUNT_AT_UPLINK(pkt, xdp_steered, 1);
	return way_out;
}

/* TC can answer a packet, and read headers that are not in the first buffer. */
INLINE bool is_for_tc(struct xdp_md *ctx, enum drop_reason reason)
{
	if (reason == DROP_MALFORMED)
		return linear_length(ctx) != frame_length(ctx);
	return reason == DROP_NO_MEMBER || reason == DROP_PORT_CLOSED ||
	       reason == DROP_NO_NEIGHBOR || reason == DROP_NO_ROUTE;
}

SEC("xdp.frags")
int uplink_xdp(struct xdp_md *ctx)
{
	enum step step;

	USE_PACKET;
	if (parse_link(ctx, pkt))
		return leave_to_tc(ctx);
	step = classify_wire(ctx, pkt);
	if (step == FROM_TUNNEL) {
		if (strip_tunnel(ctx, pkt))
			COUNT_AT_UPLINK(pkt, xdp_stripped, 1);
		return XDP_PASS;
	}
	if (step == TO_BALANCER)
		step = balance();
	if (step == DROPPED && !is_for_tc(ctx, pkt->reason)) {
		COUNT_AT_UPLINK(pkt, xdp_dropped, 1);
		return stop(ctx, pkt->reason);
	}
	if (step != TO_PLACE || pkt->is.length > pkt->path.to.mtu)
		return XDP_PASS;
	if (!pkt->path.to.ifindex)
		return send_tunnel(ctx, pkt);
	if (mark_for_port(ctx, pkt, pkt->path.to.ifindex, &pkt->path.to.mac, &pkt->path.source))
		COUNT_AT_UPLINK(pkt, xdp_steered, 1);
	return XDP_PASS;
}
