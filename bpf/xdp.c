/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* An uplink at XDP: classify, steer and strip tunnels. A frame that needs more, such as an answer,
 * is passed on unchanged, and the TC program behind this one starts it over.
 */
#define HOOK_XDP

#include "edge.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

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

/* Leaves the frame to TC with the port's ifindex in place of its MAC, which TC puts back. */
INLINE verdict pass_to_port(struct xdp_md *ctx, const struct packet *pkt, __u32 ifindex,
			    const struct mac *to, const struct mac *from)
{
	struct port *port = find_port(ifindex);
	struct ethernet *ethernet;

	if (!port || !mac_equal(&port->mac, to) || ifindex > MAX_MARK_DETAIL ||
	    bpf_xdp_adjust_head(ctx, pkt->l3 - ETH_HLEN))
		return XDP_PASS;
	ethernet = CONTEXT_POINTER(ctx, data);
	if ((void *)(ethernet + 1) > CONTEXT_POINTER(ctx, data_end))
		return stop(ctx, DROP_INTERNAL_ERROR);
	set_mark(&ethernet->destination, MARK_VERDICT, ifindex);
	ethernet->source = *from;
	ethernet->type = pkt->ethernet.type;
	return XDP_PASS;
}

INLINE verdict receive_tunnel(struct xdp_md *ctx, const struct packet *pkt)
{
	__u8 mark = mark_of(&pkt->ethernet.source);

	if ((pkt->ethernet.type != bpf_htons(ETH_P_IP) &&
	     pkt->ethernet.type != bpf_htons(ETH_P_IPV6)) ||
	    (mark && mark != MARK_STEERED) || !pkt->recipient)
		return XDP_PASS;
	return pass_to_port(ctx, pkt, pkt->recipient, &pkt->ethernet.destination,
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

INLINE verdict send_tunnel(struct xdp_md *ctx, const struct packet *pkt)
{
	struct host *peer = find_host(pkt->path.to.host);
	__u32 inner_length = frame_length(ctx) - pkt->l3 + ETH_HLEN, headers;
	verdict way_out = XDP_TX;

	if (!peer || inner_length - ETH_HLEN > tunnel_mtu(peer))
		return XDP_PASS;
	if (peer->ifindex != ctx->ingress_ifindex) {
		way_out = bpf_redirect_map(&xdp_uplinks, peer->ifindex, XDP_PASS);
		if (way_out != XDP_REDIRECT)
			return XDP_PASS;
	}
	headers = ETH_HLEN + (peer->vlan ? sizeof(struct vlan_tag) : 0) + tunnel_size() + ETH_HLEN;
	if (bpf_xdp_adjust_head(ctx, (int)pkt->l3 - (int)headers))
		return XDP_PASS;
	if (!write_outer(pkt, peer, inner_length, CONTEXT_POINTER(ctx, data),
			 CONTEXT_POINTER(ctx, data_end)))
		return stop(ctx, DROP_INTERNAL_ERROR);
	return way_out;
}

INLINE bool needs_answer(enum drop_reason reason)
{
	return reason == DROP_NO_MEMBER || reason == DROP_PORT_CLOSED ||
	       reason == DROP_NO_NEIGHBOR || reason == DROP_NO_ROUTE;
}

SEC("xdp")
int uplink_xdp(struct xdp_md *ctx)
{
	enum step step;

	USE_PACKET;
	if (parse_link(ctx, pkt))
		return XDP_PASS;
	step = classify_wire(ctx, pkt);
	if (step == FROM_TUNNEL)
		return receive_tunnel(ctx, pkt);
	if (step == TO_BALANCER)
		step = balance();
	if (step == DROPPED && !needs_answer(pkt->reason))
		return stop(ctx, pkt->reason);
	if (step != TO_PLACE || pkt->is.length > pkt->path.to.mtu)
		return XDP_PASS;
	if (pkt->path.to.ifindex)
		return pass_to_port(ctx, pkt, pkt->path.to.ifindex, &pkt->path.to.mac,
				    &pkt->path.source);
	return send_tunnel(ctx, pkt);
}
